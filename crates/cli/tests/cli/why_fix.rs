//! `why --fix`, on dumps. It must never suggest a harmful rule.

use std::fs;

use serde_json::{Value, json};

use crate::why::{cluster, fixed, node, pending, reported};
use crate::{assert_has, folder};

fn of_owner(name: &str) -> Value {
    let mut pod = pending(&format!("{name}-0"), json!({}));
    pod["metadata"]["ownerReferences"][0]["name"] = name.into();
    pod
}

#[test]
fn it_never_tolerates_a_dying_nodes_taint_and_is_not_offered_for_one() {
    for taint in [
        "aws-node-termination-handler/spot-itn",
        "cloud.google.com/impending-node-termination",
        "remediator.kubernetes.azure.com/unschedulable",
        "medik8s.io/remediation",
        "kubevirt.io/drain",
        "weave.works/kured-node-reboot",
        "node.cluster.x-k8s.io/outdated-revision",
        "ebs.csi.aws.com/agent-not-ready",
        "node.cloudprovider.kubernetes.io/shutdown",
    ] {
        let folder = cluster("", &[node("a", "p", &[taint]), of_owner("db")]);
        assert!(
            fixed(&folder, "--to agentpool=p").is_err() && !folder.run("why -f -").out.contains("--fix"),
            "{taint}"
        );
    }
    let (mut starting, mut deleted) = (node("a", "p", &["warming"]), node("b", "q", &["t"]));
    starting["metadata"]["labels"] = json!({"karpenter.sh/nodepool": "p"});
    deleted["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    let spec = json!({"limits": {"cpu": 0}, "template": {"spec": {"startupTaints": starting["spec"]["taints"]}}});
    let pool = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "p"}, "spec": spec});
    assert_has(
        &fixed(&cluster("", &[starting, deleted, pool, of_owner("db")]), "").unwrap_err(),
        &["no toleration would help"],
    );

    let mut full = node("b", "p", &[]);
    full["status"]["allocatable"]["pods"] = "0".into();
    let folder = cluster("", &[node("a", "p", &["odd"]), full, of_owner("db")]);
    assert_has(&fixed(&folder, "--to agentpool=p").unwrap_err(), &["only some nodes of the pool"]);
}

#[test]
fn alike_workloads_share_a_rule_and_no_name_becomes_a_pattern() {
    let folder = cluster("", &[node("a", "p", &["t"]), of_owner("db"), of_owner("cache"), of_owner("web*")]);
    let rules = fixed(&folder, "").unwrap()["pods"]["rules"].take();
    let matcher = json!({"namespaces": ["shop"], "workloads": ["StatefulSet/cache", "StatefulSet/db"]});
    assert_eq!(rules, json!([{"name": "cache", "match": matcher, "tolerations": ["t=:NoSchedule"]}]));
    assert_has(&folder.run("why -f - --fix").err, &["as a pattern", "was added to the rule cache"]);
}

#[test]
fn it_serves_a_pool_at_zero_and_keeps_a_daemon_set_off_fargate() {
    let rule = |folder| fixed(&folder, "").unwrap()["pods"]["rules"][0].take();
    let dump = fs::read_to_string(reported("pool-at-zero").0.path().join("in.yaml")).unwrap();
    let at_zero = folder("", dump.replace("remediator.kubernetes.azure.com/unschedulable: ", "sku: batch"));
    assert_eq!(rule(at_zero)["tolerations"], json!(["sku=batch"]));
    let template = json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}});
    let pool = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "gpu"}, "spec": {"template": template}});
    let selecting = pending("db-0", json!({"nodeSelector": {"karpenter.sh/nodepool": "gpu"}}));
    assert_eq!(rule(cluster("", &[node("a", "p", &[]), pool, selecting]))["tolerations"], json!(["gpu=:NoSchedule"]));
    assert_eq!(rule(reported("fargate-daemonset"))["requireNodes"], "eks.amazonaws.com/compute-type!=fargate");
}

#[test]
fn write_keeps_the_files_text_and_encoding_and_leaves_it_alone_without_a_fix() {
    let text = "# Ours.\r\nmode: protect  # for now\r\npods:\r\n  rules:\r\n    # Spot.\r\n    - {name: spot, match: {namespaces: a}, tolerations: spot}\r\n";
    let in_utf_16: Vec<_> = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for before in [text.as_bytes(), &in_utf_16, b"# Nothing yet.", b""] {
        for (taint, status) in [("t", 0), ("ToBeDeletedByClusterAutoscaler", 1)] {
            let folder = cluster("", &[node("a", "p", &[taint]), of_owner("db")]).with("s.yaml", before);
            let write = || {
                let run = folder.run("why -f in.yaml --fix --write s.yaml");
                assert_eq!((run.status, run.out.as_str()), (status, ""), "{run:?}");
                fs::read(folder.0.path().join("s.yaml")).unwrap()
            };
            let after = write();
            assert!(after.starts_with(before) && (after.len() > before.len()) == (status == 0));
            assert_eq!(write(), after);
            assert_eq!(folder.run("why -f in.yaml -s s.yaml").out.contains("The rule db solves this"), status == 0);
        }
    }
    let generated = folder("", "").run("manifests --preset spot --engine native").out;
    let run = cluster(&generated, &[node("a", "p", &["t"]), of_owner("db")]).run("why -f - --fix --write s.yaml");
    assert_has(&run.err, &["copy the rule by hand"]);
}

#[test]
fn a_patch_has_the_manifests_own_tolerations_and_the_new_ones() {
    let patch = fixed(&reported("gpu-chain"), "--patch ds/labeller").unwrap();
    let values = patch["spec"]["template"]["spec"]["tolerations"].as_array().unwrap().iter().map(|it| &it["value"]);
    assert_eq!(
        (&patch["kind"], Vec::from_iter(values)),
        (&json!("DaemonSet"), vec![&json!("present"), &json!("true")])
    );
}

#[test]
fn a_rule_that_is_installed_is_not_suggested_again() {
    let settings = "pods: {rules: {name: given, match: {namespaces: shop}, tolerations: t}}";
    for (flag, words) in [("protect", "kubectl delete pod/db-0 -n shop"), ("monitor", "is in monitor mode")] {
        let objects = folder(settings, "").run(&format!("manifests -s s.yaml --engine native --mode {flag}")).out;
        let said = folder("", format!("{objects}---\n{}", json!([node("a", "p", &["t"]), of_owner("db")])))
            .run("why -f -")
            .out;
        assert_has(&said, &["The rule given", words]);
        assert!(!said.contains("--fix"));
    }
}

#[test]
fn a_suggested_apply_is_a_whole_command_for_the_same_installation() {
    let folder = cluster("pods: {rules: {name: own, tolerations: t}}", &[node("a", "p", &["t"]), of_owner("db")]);
    assert_has(&folder.run("why -f - --name team").out, &["kubectl placement apply -s placement.yaml --name team\n"]);
    assert_has(&folder.run("why -f - -s s.yaml").out, &["kubectl placement apply -s s.yaml --restart\n"]);
}
