//! The manual's commands, run as they are written.

use std::process::{Command, Output};
use std::{env, fs};

use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{CommandOutput, ControlPlane, eventually, free_port, workload};
use e2e_tests::{files, merged, output, path, program, read, run};
use serde_json::json;

use crate::forecast_pages;
use crate::what_if::TASK_PAGE;

/// Other tests run these.
const ELSEWHERE: [&str; 5] = ["cargo ", "make ", "kwctl ", "helm plugin ", "helm template "];
const VARIABLES: [(&str, &str); 4] = [
    ("IMAGE", "127.0.0.1/policy:test"),
    ("CONTROLLER_IMAGE", "127.0.0.1/controller:test"),
    ("NODE_NAME", "spare"),
    ("TAINT_KEY", "example.com/warm"),
];

/// Runs a line of the manual in a shell, and answers yes to its question.
pub fn run_line(plane: &ControlPlane, line: &str) -> Output {
    let search_path =
        env::join_paths([program("")].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    output(
        plane.command("sh").current_dir(plane.file("")).env("PATH", &search_path).envs(VARIABLES).args(["-c", line]),
        "y\n",
    )
}

#[test]
fn every_command_of_the_manual_runs() {
    let plane = ControlPlane::start();
    let (api, _kubewarden) = (&plane.api, Kubewarden::start(&plane, &["kubewarden"]));
    let tainted = |key: &str| json!({"spec": {"taints": [{"key": key, "value": "true", "effect": "NoSchedule"}]}});
    api.add_node("system", &tainted("CriticalAddonsOnly"));
    api.add_node("spare", &merged(tainted("example.com/warm"), &json!({"spec": {"unschedulable": true}})));
    api.add_namespace("batch", &json!({}));
    api.create(&workload("DaemonSet", "kube-system", "kube-proxy", &json!({})));
    std::os::unix::fs::symlink(path("deploy"), plane.file("deploy")).unwrap();
    let shell = |line: &str| run_line(&plane, line);

    let (mut count, mut has_seen_outcome) = (0, false);
    let pages = [vec![path("README.md")], files("docs", "md")].concat();
    let with_own_tests = [&forecast_pages::PAGES[..], &[TASK_PAGE]].concat();
    for page in pages.into_iter().filter(|page| !with_own_tests.iter().any(|own| page.ends_with(own))) {
        let text = read(&page).replace("\\\n", "");
        ["placement.yaml", "old.yaml"]
            .iter()
            .for_each(|name| fs::write(plane.file(name), read("policy-settings/spot.yaml")).unwrap());
        if text.contains("deployment/extension-agent") {
            shell("kubectl delete deployment extension-agent -n kube-system");
            eventually("its ReplicaSet is gone", || api.list("ReplicaSet", "kube-system", "").is_empty());
            api.delete_all("Pod", "kube-system");
            api.create(&workload("Deployment", "kube-system", "extension-agent", &json!({})));
            api.expect_pending("kube-system", "extension-agent");
        }
        // A new controller would hold these young nodes if the Pod that the page's gate waits for did not run yet.
        if page.ends_with("gate-new-nodes.md") {
            api.add_namespace("games", &json!({}));
            for node in ["system", "spare"] {
                api.add_agent("games", "image-warmer", node);
                api.report_ready("games", node);
            }
        }
        if page.ends_with("free-a-stuck-node.md") {
            let gate = json!({"name": "warm", "readyWhen": {"labels": "warm"}, "taints": "example.com/warm:NoSchedule", "mode": "continuous"});
            plane
                .placement_with_settings("apply -s settings.yaml --yes --force", &json!({"nodes": {"gates": gate}}))
                .expect(0, &[]);
            api.label_node("spare", &json!({"written": "once"}));
        }
        for (language, block) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
            // Each way to free a node starts from a held node.
            if block.contains("$TAINT_KEY") {
                plane.kubectl("annotate node spare taints-and-tolerations/released-by-", "");
            }
            if language == "yaml" {
                fs::write(plane.file("placement.yaml"), block).unwrap();
            }
            for line in
                block.lines().filter(|line| language == "sh" && !ELSEWHERE.iter().any(|start| line.starts_with(start)))
            {
                // `why` has found something, and a policy takes a moment to act.
                let expected = i32::from(line.contains(" why ") && !line.contains("--fix"));
                let mut tries = 0..if line.ends_with("status") { 50 } else { 0 };
                eventually(line, || {
                    let ended = shell(line);
                    let has_passed = ended.status.code() == Some(expected);
                    assert!(has_passed || tries.next().is_some(), "{}: {line}: {ended:?}", page.display());
                    if page.ends_with("README.md") && line.ends_with("apply -s placement.yaml") {
                        CommandOutput::from(ended).expect(0, &["1 of 1 Pods scheduled."]);
                        has_seen_outcome = true;
                    }
                    has_passed
                });
                count += 1;
            }
        }
        assert!(
            shell("helm uninstall placement --ignore-not-found && kubectl placement uninstall --yes --force")
                .status
                .success()
        );
        // No kubelet ends the controller's Pod, without which its Namespace would never go.
        eventually("the controller's Namespace is gone", || {
            api.delete_all("Pod", "placement-controller");
            api.try_get("Namespace", "", "placement-controller").is_err()
        });
    }
    assert!(count >= 30, "only {count} commands were found");
    assert!(has_seen_outcome);
}

#[test]
fn the_readmes_picture_shows_todays_output() {
    // The last five characters of the Pod's name are random.
    let without_pod_name = |picture: String| {
        let mut parts = picture.split("extension-agent-");
        let before = parts.next().unwrap().to_owned();
        before
            + &parts.map(|rest| rest.trim_start_matches(|c: char| c.is_alphanumeric() || c == '-')).collect::<String>()
    };
    let folder = tempfile::tempdir().unwrap();
    let drawn = folder.path().join("picture.svg");
    let ports = [free_port(), free_port(), free_port()].map(|port| port.to_string());
    run(Command::new(path("scripts/picture")).arg(&drawn).args(&ports), "");
    let drawn = read(drawn).replace(&format!("127.0.0.1:{}", ports[0]), "127.0.0.1:16443");
    let [drawn, committed] = [drawn, read("docs/fix-a-pending-pod.svg")].map(without_pod_name);
    assert!(drawn.contains("1 of 1 Pods scheduled."), "{drawn}");
    assert!(drawn == committed, "run `make picture`. The output is now:\n{drawn}");
}
