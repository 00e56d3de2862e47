//! Small clusters before a change. The first line of each file has the question, and the second has the answer.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{Run, assert_has, folder};

/// For each file: the exit status, each effect as `NAME EFFECT AFTER/WANTED`, and words of the text output.
const CASES: &[(&str, i32, &[&str], &[&str])] = &[
    ("all-replicas", 1, &["api down 2/2", "api moves 2/2", "web moves 1/1"], &["With only one replica"]),
    ("bad-quantity", 2, &[], &["64GB is not a quantity", "kubectl placement dump"]),
    ("crashing-budget", 1, &["gateway blocksDrain 2/2"], &["none of its 2 Pods is Ready", "AlwaysAllow"]),
    ("daemon-preempts", 1, &["web pending 0/1", "agent gainsNodes 1/1"], &["shop/agent has a higher priority"]),
    ("daemon-unreachable", 0, &[], &["no workload would be affected"]),
    ("dead-node", 1, &["db stuck 0/1", "db blocksDrain 0/1"], &["its node a is unreachable", "out-of-service"]),
    ("deleted-zone", 0, &["web moves 3/3"], &["If you delete c without a drain, nothing would break"]),
    ("device-freed", 0, &["web moves 1/1"], &[]),
    ("ephemeral-volume", 1, &["web pending 0/1"], &["no free volume here"]),
    ("eviction-webhook", 1, &["kv blocksDrain 2/2"], &["evictions.kv.example.com"]),
    ("finalizer", 1, &["web blocksDrain 1/1"], &["example.com/gone-controller"]),
    ("full-pool", 1, &["web pending 2/2"], &["at its next rollout", "too little cpu"]),
    ("job-exit-code", 1, &["train lost 0/1"], &["podFailurePolicy"]),
    ("job-work-queue", 1, &["queue lost 0/1"], &["has no completions"]),
    ("ordered-ready", 1, &["db stuck 1/2", "db down 1/2"], &["only once db-0 is Ready"]),
    ("owner-missing", 2, &[], &["Job shop/etl decides", "kubectl placement dump"]),
    ("partition", 1, &["db pending 0/1"], &["The Pod can use only a"]),
    ("pods-missing", 2, &[], &["Deployment team/big counts 1 Pod", "kubectl placement dump"]),
    ("replicas-together", 1, &["web pending 1/2", "web blocksDrain 1/2"], &["pod affinity"]),
    ("resized", 1, &["web pending 0/1"], &["the Pod requests 3"]),
    ("room-soon", 0, &["web moves 1/1"], &[]),
    ("zonal-disks", 1, &["main blocksDrain 3/3", "main moves 3/3"], &["main-primary"]),
];

fn cases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/forecasts")
}

fn dump(name: &str) -> String {
    fs::read_to_string(cases().join(name).with_extension("yaml")).unwrap()
}

fn effects(run: &Run) -> Vec<String> {
    let answer: Value = serde_json::from_str(&run.out).unwrap_or(json!({"workloads": []}));
    let line = |it: &Value| {
        let ([name, effect], replicas) = ([&it["name"], &it["effect"]].map(|it| it.as_str().unwrap()), &it["replicas"]);
        format!("{name} {effect} {}/{}", replicas["after"], replicas["wanted"])
    };
    answer["workloads"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn each_forecast_is_what_happened() {
    for (name, status, expected, words) in CASES {
        let dump = dump(name);
        let question = dump.lines().next().unwrap().trim_start_matches("# Ask: ").split(',').next().unwrap();
        let folder = folder("", &dump);
        let [text, json] = ["table", "json"].map(|format| folder.run(&format!("{question} -f in.yaml -o {format}")));
        assert_eq!((text.status, json.status), (*status, *status), "{name}: {text:?}");
        assert_eq!(effects(&json), *expected, "{name}");
        assert_has(&Vec::from_iter((text.out + &text.err).split_whitespace()).join(" "), words);
    }
}

#[test]
fn every_file_is_a_case() {
    let files = fs::read_dir(cases()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: BTreeSet<_> = files.filter_map(|file| Some(file.strip_suffix(".yaml")?.to_owned())).collect();
    assert_eq!(names, CASES.iter().map(|case| case.0.to_owned()).collect());
}

#[test]
fn a_drained_zone_still_counts_for_a_spread() {
    let run = folder("", dump("deleted-zone")).run("what-if drain c -f in.yaml -o json");
    assert_eq!((run.status, effects(&run)), (1, vec!["web pending 2/3".to_owned()]));
}

#[test]
fn a_budget_that_gives_up_broken_pods_lets_the_drain_end() {
    let dump =
        dump("crashing-budget").replace("minAvailable:", "unhealthyPodEvictionPolicy: AlwaysAllow\n    minAvailable:");
    let run = folder("", dump).run("what-if drain worker-1 -f in.yaml -o json");
    assert_eq!((run.status, effects(&run)), (0, vec!["gateway moves 2/2".to_owned()]));
}

#[test]
fn every_command_sees_that_a_pool_is_full() {
    let settings = "nodes: {addTaints: {match: {labels: pool=a}, taints: 'dedicated=x:NoSchedule'}}";
    let folder = folder(settings, dump("full-pool"));
    for command in ["explain -s s.yaml in.yaml --fail-on no-nodes", "why -A -s s.yaml -f in.yaml"] {
        let run = folder.run(command);
        assert_eq!(run.status, 1, "{command}: {run:?}");
        let text = Vec::from_iter(run.out.split_whitespace()).join(" ");
        assert_has(&text, &["shop/web", "1 Pod would be Pending at the next rollout", "too little cpu"]);
    }
}

#[test]
fn missing_pods_are_refused_where_that_is_plain_and_named_where_it_may_be_a_skew() {
    let nodes = "Node a-1: metadata: {creationTimestamp: '2026-01-01T00:00:00Z'}
        Node b-1: metadata: {creationTimestamp: '2026-01-01T00:00:00Z'}
        Pod web-1 a-1 1: metadata: {creationTimestamp: '2026-02-01T00:00:00Z'}";
    let ask =
        |more: &str| folder("", crate::dumps::dump(&format!("{nodes}\n{more}"))).run("what-if drain a-1 -f in.yaml");
    let skewed = ask("StatefulSet db: status: {readyReplicas: 2}");
    assert_eq!(skewed.status, 0);
    assert_has(&skewed.err, &["the input lacks 2 Ready Pods of StatefulSet shop/db"]);
    let of_one_node = ask("DaemonSet logs: status: {numberReady: 2}\nPod logs-1 a-1 0: metadata: {OF_DAEMON_SET}");
    assert_eq!(of_one_node.status, 2);
    assert_has(&of_one_node.err, &["no Pod on b-1"]);

    let without_pods = folder("{}", crate::dumps::dump("Node a-1\nStatefulSet db: status: {readyReplicas: 2}"));
    let [eviction, no_nodes] =
        ["eviction", "no-nodes"].map(|harm| without_pods.run(&format!("explain --fail-on {harm}")));
    assert_eq!((eviction.status, no_nodes.status), (2, 0));
    assert_has(&no_nodes.err, &["a lack of room may be missed"]);
}

#[test]
fn a_deletion_takes_kubectls_flags_and_names_a_cordon_that_is_in_the_way() {
    let cluster = crate::dumps::dump("Node a-1\nNode b-1: spec: {unschedulable: true}\nPod web-1 a-1 1");
    let run = folder("", cluster).run("what-if delete node a-1 --wait=false --now --ignore-not-found -f in.yaml");
    assert_eq!(run.status, 1);
    assert_has(&run.out, &["which would be deleted. On b-1: cordon."]);
}

#[test]
fn a_rule_that_matches_one_replica_changes_only_that_replica() {
    let node = |name, taints: &[Value]| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "uid": name}, "spec": {"taints": taints}});
    let pod = |name: &str| {
        let owners = [json!({"apiVersion": "example.com/v1", "kind": "Database", "name": "db", "controller": true})];
        let own = json!({"replica": name});
        let metadata = json!({"name": name, "uid": name, "labels": own, "annotations": own, "ownerReferences": owners});
        let spec = json!({"nodeName": "a", "hostname": name, "containers": [{"name": "main"}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Running"}})
    };
    let items =
        [node("a", &[]), node("b", &[json!({"key": "spot", "effect": "NoSchedule"})]), pod("db-0"), pod("db-1")];
    let dump = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    for (matched, other) in [("db-0", "db-1"), ("db-1", "db-0")] {
        let by_path = json!({"jsonPath": format!("$.spec[?(@.hostname == '{matched}')]")});
        for matcher in [json!({"labels": {"replica": matched}}), json!({"annotations": {"replica": matched}}), by_path]
        {
            let folder =
                folder(&json!({"pods": {"rules": {"match": matcher, "tolerations": "spot"}}}).to_string(), &dump);
            let answer =
                |command: &str| serde_json::from_str::<Value>(&folder.run(command).out).unwrap()["workloads"].take();
            let drained = answer("what-if drain a -f in.yaml -s s.yaml -o json");
            let pending = drained.as_array().unwrap().iter().find(|it| it["effect"] == "pending");
            assert_eq!(pending.map(|it| &it["pods"]), Some(&json!([other])), "{matcher}: {drained:#}");

            let explained = answer("explain in.yaml -s s.yaml -o json");
            let reach = explained.as_array().unwrap().iter().map(|it| it["after"]["nodes"].to_string());
            assert_eq!(BTreeSet::from_iter(reach), [r#"["a"]"#, r#"["a","b"]"#].map(String::from).into(), "{matcher}");
        }
    }
}
