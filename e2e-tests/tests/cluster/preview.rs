//! Compares policy-preview with the DaemonSet controller and with kubectl's YAML reader, and runs it from Helm.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use e2e_tests::cluster::{Api, ControlPlane, eventually, workload};
use e2e_tests::{items, merged, path, program, read, run, try_run, yaml, yaml_documents};
use fastrand::Rng;
use serde_json::{Value, json};

const DAEMON_SETS: usize = 48;

pub fn some_of(random: &mut Rng, most: usize, choices: &[&str]) -> Vec<Value> {
    let count = random.usize(..=most);
    random.choose_multiple(choices, count).into_iter().map(|text| yaml(text)).collect()
}

pub fn all_merged(parts: Vec<Value>) -> Value {
    parts.iter().fold(json!({}), merged)
}

pub fn any_node(random: &mut Rng) -> Value {
    let taints = [
        "{key: a, value: one, effect: NoSchedule}",
        "{key: a, value: two, effect: NoExecute}",
        "{key: b, effect: NoSchedule}",
        "{key: c, effect: PreferNoSchedule}",
    ];
    let labels = all_merged(some_of(random, 4, &["pool: p", "pool: q", "size: '4'", "size: '16'", "disk: ssd"]));
    json!({"metadata": {"labels": labels}, "spec": {"taints": some_of(random, 2, &taints), "unschedulable": random.u8(..4) == 0}})
}

pub fn any_template(random: &mut Rng) -> Value {
    let tolerations = [
        "{key: a, value: one}",
        "{key: a, operator: Exists, effect: NoExecute, tolerationSeconds: 9999}",
        "{key: a, operator: Exists}",
        "{key: b, effect: NoSchedule}",
        "{key: b, value: other}",
        "{operator: Exists, effect: NoSchedule}",
    ];
    let terms = [
        "matchExpressions: [{key: pool, operator: In, values: [p, q]}, {key: disk, operator: DoesNotExist}]",
        "matchExpressions: [{key: pool, operator: NotIn, values: [p]}]",
        "matchExpressions: [{key: size, operator: Gt, values: ['8']}]",
        "matchExpressions: [{key: size, operator: Lt, values: ['8']}]",
        "matchFields: [{key: metadata.name, operator: In, values: [node-3]}]",
        "{}",
    ];
    let terms = Some(some_of(random, 2, &terms)).filter(|terms| !terms.is_empty());
    json!({"spec": {
        "tolerations": some_of(random, 2, &tolerations),
        "nodeSelector": all_merged(some_of(random, 1, &["pool: p", "disk: ssd", "{}"])),
        "hostNetwork": random.bool(),
        "affinity": terms.map(|terms| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})),
    }})
}

fn nodes_with_pods(api: &Api, namespace: &str, name: &str) -> BTreeSet<String> {
    let wanted = api.wanted_by_daemon_set(namespace, name);
    eventually("the Pods are created", || api.pods_of(namespace, name).len() as u64 >= wanted);
    let pin = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
    api.pods_of(namespace, name).iter().map(|pod| pod.pointer(pin).unwrap().as_str().unwrap().to_owned()).collect()
}

#[test]
fn explain_predicts_where_the_controller_creates_pods() {
    let mut plane = ControlPlane::start();
    let (api, mut random) = (plane.api.clone(), Rng::with_seed(7));
    (0..10).for_each(|n| api.add_node(&format!("node-{n}"), &any_node(&mut random)));
    api.report_condition("node-0", "NetworkUnavailable", "True");
    api.report_condition("node-1", "DiskPressure", "True");
    eventually("the conditions are taints", || {
        ["node-0", "node-1"].iter().all(|node| {
            let taints = api.node(node)["spec"]["taints"].to_string();
            taints.contains("network-unavailable") || taints.contains("disk-pressure")
        })
    });
    let templates: Vec<_> = (0..DAEMON_SETS).map(|_| any_template(&mut random)).collect();
    let create_all = |namespace| {
        api.add_namespace(namespace, &json!({}));
        for (n, template) in templates.iter().enumerate() {
            api.create(&workload("DaemonSet", namespace, &format!("agent-{n}"), template));
        }
    };
    let settings = yaml(
        "pods: {rules: [
          {match: {workloads: 'DaemonSet/*1, DaemonSet/*2, DaemonSet/*3'}, tolerations: op=Exists},
          {match: {workloads: 'DaemonSet/*3, DaemonSet/*4'}, requireNodes: pool=q},
          {match: {workloads: 'DaemonSet/*5, DaemonSet/*6'}, tolerations: 'b:NoSchedule', removeTolerations: 'a, a=one'}]}",
    );
    fs::write(plane.file("settings.json"), settings.to_string()).unwrap();

    create_all("before");
    let dump = plane.kubectl("get nodes,namespaces,daemonsets,deployments,pods -A -o yaml", "");
    let report = yaml(&run(
        Command::new(program("policy-preview")).args(["explain", "-o", "json", "-s"]).arg(plane.file("settings.json")),
        &dump,
    ));
    let mut outcomes = BTreeSet::new();
    let mut compare = |moment: &str| {
        for predicted in items(&report["workloads"]) {
            let name = predicted["name"].as_str().unwrap();
            let nodes: BTreeSet<_> =
                items(&predicted[moment]["nodes"]).iter().map(|node| node.as_str().unwrap().to_owned()).collect();
            assert_eq!(nodes, nodes_with_pods(&api, moment, name), "{name}, {moment}");
            outcomes.insert(nodes);
        }
    };
    compare("before");
    plane.install(&settings);
    create_all("after");
    compare("after");
    assert_eq!(items(&report["workloads"]).len(), DAEMON_SETS);
    assert!(outcomes.len() >= 15, "only {} different sets of nodes", outcomes.len());
}

#[test]
fn yaml_is_read_as_kubectl_reads_it() {
    let text = r#"
apiVersion: example.com/v1
kind: Sample
metadata: {name: a, labels: {b: c}}
scalars: [yes, "yes", y, N, Off, oN, 010, 089, 0x1f, 0o17, 0b11, -0x10, +12, 1_000, 1.0, 1.50, .5, 1e3, 1e, ~, Null, 1:30, 1.2.3,
  2026-01-01, 2026-01-01T10:00:00Z, !!str 7, =, +, 0x, 1_]
keys: {1: a, yes: b, 010: c}
a: &a {k: 1, p: 1}
b: &b {k: 2, q: 2}
merged: [{<<: [*a, *b], p: 3}, {k: 4, <<: *a}]
lenient: [apply, -, "it\'s"]# and a comment
tabs:	[a,	b]
twice: 1
twice: 2
folded: >
  one
  two
"#;
    let theirs = yaml(&run(Command::new("kubectl").args(["label", "--local", "-o", "json", "-f", "-", "a-"]), text));
    assert_eq!(json_patch::diff(&theirs, &yaml(text)).to_string(), "[]");
}

#[test]
fn render_works_as_helms_post_renderer() {
    let folder = tempfile::tempdir().unwrap();
    let chart = folder.path().join("chart");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}").unwrap();
    fs::write(chart.join("templates/proxy.yaml"), read("examples/kube-proxy.yaml")).unwrap();
    fs::write(chart.join("templates/other.yaml"), "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: other\n")
        .unwrap();
    let helm = || {
        let search_path =
            env::join_paths(std::iter::once(program("")).chain(env::split_paths(&env::var_os("PATH").unwrap())));
        let mut helm = Command::new("helm");
        helm.env("HELM_DATA_HOME", folder.path()).env("PATH", search_path.unwrap());
        helm
    };
    // Helm 3 runs a program, and Helm 4 a plugin.
    let is_helm_3 = run(helm().args(["version", "--short"]), "").starts_with("v3");
    if !is_helm_3 {
        run(helm().args(["plugin", "install"]).arg(path("deploy/helm-post-renderer")), "");
    }
    let render = |settings: PathBuf| {
        let mut command = helm();
        command
            .arg("template")
            .arg(&chart)
            .args(["--post-renderer", "policy-preview"])
            .args(is_helm_3.then_some("--post-renderer-args=render"));
        try_run(command.arg(format!("--post-renderer-args=--settings={}", settings.display())), "")
    };
    let rendered = yaml_documents(&render(path("policy-settings/system-daemonsets.yaml")).unwrap());
    assert_eq!(rendered[0]["metadata"], json!({"name": "other"}));
    assert_eq!(items(&rendered[1]["spec"]["template"]["spec"]["tolerations"]).len(), 3);

    fs::write(folder.path().join("strict.yaml"), "pods: {reservedTaints: {taint: 'CriticalAddonsOnly:NoSchedule'}}")
        .unwrap();
    assert!(render(folder.path().join("strict.yaml")).unwrap_err().contains("post render"));
}
