//! Which nodes a rule from `--fix` opens: the chosen nodes, and no others.

use serde_json::{Value, json};

use crate::why::{cluster, fixed, node, pending};
use crate::{Folder, assert_has};

fn labelled(mut node: Value, key: &str, value: &str) -> Value {
    node["metadata"]["labels"][key] = value.into();
    node
}

fn windows(name: &str, pool: &str, taints: &[&str]) -> Value {
    labelled(node(name, pool, taints), "kubernetes.io/os", "windows")
}

fn daemon_set() -> Value {
    let metadata = json!({"name": "logs", "namespace": "shop"});
    json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": {"template": {"spec": {}}}})
}

fn rule(folder: &Folder, arguments: &str) -> Value {
    fixed(folder, arguments).unwrap()["pods"]["rules"][0].take()
}

/// The rule of `what-if --fix` for the taint `t:NoExecute` on the pool `a`.
fn kept(settings: &str, objects: &[Value]) -> Result<Value, String> {
    let run = cluster(settings, objects).run("what-if taint nodes -l agentpool=a t:NoExecute -f - -s s.yaml --fix");
    if run.status != 0 {
        return Err(run.err);
    }
    Ok(kube_yaml::from_str(&run.out).unwrap()["pods"]["rules"][0].take())
}

#[test]
fn a_taint_without_a_value_opens_no_later_pool_that_has_one() {
    let db = || pending("db-0", json!({}));
    let settings = fixed(&cluster("", &[node("a", "a", &["dedicated"]), db()]), "").unwrap();
    let mut payments = node("b", "b", &["dedicated"]);
    payments["spec"]["taints"][0]["value"] = "payments".into();
    let later = cluster(&settings.to_string(), &[payments, db()]).run("why -f - -s s.yaml").out;
    assert!(later.contains("A toleration would help") && !later.contains("solves this"), "{later}");
    assert_eq!(kept("", &[node("a", "a", &[]), daemon_set()]).unwrap()["tolerations"], json!(["t=:NoExecute"]));
}

#[test]
fn to_steers_and_gives_no_toleration_to_a_pod_that_cannot_be_steered() {
    let mut db = pending("db-0", json!({}));
    db["metadata"]["resourceVersion"] = "7".into();
    let alone = rule(&cluster("", &[node("a", "a", &["t"]), db.clone()]), "--to agentpool=a");
    assert_eq!((&alone["requireNodes"], &alone["exclude"]), (&json!("agentpool=a"), &Value::Null));

    let folder = cluster("", &[node("a", "a", &["t"]), node("b", "b", &["t"]), db]);
    let write = |to: &str| folder.run(&format!("why -f - --fix --to {to} --write s.yaml"));
    assert_has(&write("agentpool=a").err, &["on 1 node: a", "kubectl delete pod/db-0 -n shop"]);
    let settings = std::fs::read_to_string(folder.0.path().join("s.yaml")).unwrap();
    assert_eq!(folder.run("diff -s s.yaml in.yaml").status, 0, "the existing Pod must not change");
    let new = cluster(&settings, &[pending("db-0", json!({}))]).run("render -s s.yaml in.yaml").out;
    assert_has(&new, &["tolerations", "requiredDuringScheduling", "agentpool"]);
    assert_has(&folder.run("why -f - -s s.yaml").out, &["solves this", "kubectl delete pod/db-0 -n shop"]);

    assert_has(&folder.run("explain -s s.yaml in.yaml").out, &["kubectl delete pod/db-0 -n shop"]);

    assert_eq!(write("agentpool=a").status, 0);
    assert_has(&folder.run("why -f - -s s.yaml --fix").err, &["on 1 node: a"]);
    assert_has(&write("agentpool=b").err, &["an earlier rule keeps the workload off b"]);
    assert_eq!(std::fs::read_to_string(folder.0.path().join("s.yaml")).unwrap(), settings);

    let patch = fixed(&folder, "--to agentpool=a --patch").unwrap()["spec"]["template"]["spec"].take();
    assert_has(&patch["affinity"].to_string(), &[r#""key":"agentpool","operator":"In","values":["a"]"#]);
}

#[test]
fn a_daemon_set_gains_only_the_named_pool_and_keeps_its_other_nodes() {
    let nodes = [node("a", "a", &["t"]), node("b", "b", &["t"]), node("c", "c", &["t"]), node("open", "open", &[])];
    let folder = cluster("", &[&nodes[..], &[daemon_set()]].concat());
    assert_eq!(rule(&folder, "--to agentpool=a")["requireNodes"], "agentpool notin (b,c)");
    assert_eq!(rule(&folder, "")["requireNodes"], Value::Null);

    let pair = [labelled(node("a", "p", &["t"]), "disk", "ssd"), node("b", "p", &["t"]), daemon_set()];
    assert_has(&fixed(&cluster("", &pair), "--to disk=ssd").unwrap_err(), &["would also let the workload onto b"]);
    let named = [pair[0].clone(), labelled(pair[1].clone(), "kubernetes.io/hostname", "b"), daemon_set()];
    assert_eq!(rule(&cluster("", &named), "--to disk=ssd")["requireNodes"], "kubernetes.io/hostname!=b");
}

#[test]
fn a_workload_stays_on_its_operating_system() {
    let with = |nodes: &[Value], spec: Value| cluster("", &[nodes, &[pending("db-0", spec)]].concat());
    let only_windows = [windows("w", "win", &["t"])];
    for (spec, arguments) in [
        (json!({}), ""),
        (json!({}), "--to agentpool=win"),
        (json!({}), "--patch"),
        (json!({"nodeSelector": {"agentpool": "win"}}), ""),
        (json!({"os": {"name": "linux"}}), "--to kubernetes.io/os=windows"),
    ] {
        assert_has(&fixed(&with(&only_windows, spec), arguments).unwrap_err(), &["w, which has another operating"]);
    }
    for (spec, arguments) in [
        (json!({"os": {"name": "windows"}}), ""),
        (json!({"nodeSelector": {"kubernetes.io/os": "windows"}}), ""),
        (json!({}), "--to kubernetes.io/os=windows"),
    ] {
        assert_eq!(rule(&with(&only_windows, spec), arguments)["tolerations"], json!(["t=:NoSchedule"]));
    }

    let both = [node("l", "linux", &["t"]), windows("w", "win", &["t"]), windows("x", "other", &["os"])];
    let for_linux = rule(&with(&both, json!({})), "");
    assert_eq!(for_linux["tolerations"], json!(["t=:NoSchedule"]));
    assert_eq!(for_linux["requireNodes"], "kubernetes.io/os!=windows");
    let for_windows = rule(&with(&both[..2], json!({"os": {"name": "windows"}})), "");
    assert_eq!(for_windows["requireNodes"], "kubernetes.io/os=windows");
    let for_daemon_set = rule(&cluster("", &[&both[..], &[daemon_set()]].concat()), "");
    assert_eq!(for_daemon_set["tolerations"], json!(["t=:NoSchedule"]));
    assert_eq!(for_daemon_set["requireNodes"], "kubernetes.io/os!=windows");

    let requirement = json!({"key": "kubernetes.io/os", "operator": "In", "values": ["windows"]});
    let template = json!({"spec": {"taints": only_windows[0]["spec"]["taints"], "requirements": [requirement]}});
    let pool = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "win"}, "spec": {"template": template}});
    assert_has(&fixed(&with(&[pool], json!({})), "").unwrap_err(), &["NodePool/win, which has another operating"]);
}

#[test]
fn what_if_opens_no_other_pool_with_the_same_taint_and_no_reserved_taint() {
    let evicting = |mut node: Value| {
        node["spec"]["taints"] = json!([{"key": "t", "effect": "NoExecute"}]);
        node
    };
    let objects =
        [node("a", "a", &[]), evicting(node("b", "b", &[])), evicting(windows("w", "win", &[])), daemon_set()];
    assert_eq!(kept("", &objects).unwrap()["requireNodes"], "agentpool!=b,kubernetes.io/os!=windows");
    let reserved = kept("pods: {reservedTaints: {taint: 't:NoExecute'}}", &objects);
    assert_has(&reserved.unwrap_err(), &["the settings reserve the taint t:NoExecute"]);
}

#[test]
fn no_rule_tolerates_a_taint_that_says_that_the_node_is_impaired() {
    for taint in [
        "NodeWithImpairedVolumes=true",
        "remediator.aks.microsoft.com/unschedulable=",
        "eks.amazonaws.com/nodegroup=unschedulable",
        "sagemaker.amazonaws.com/node-health-status=UnschedulablePendingReplacement",
        "example.com/gpu-unhealthy=",
        "example.com/NetworkNotReady=",
    ] {
        let (mut tainted, (key, value)) = (node("a", "a", &[]), taint.split_once('=').unwrap());
        tainted["spec"]["taints"] = json!([{"key": key, "value": value, "effect": "NoSchedule"}]);
        let folder = cluster("", &[tainted, pending("db-0", json!({}))]);
        assert!(fixed(&folder, "--to agentpool=a").is_err(), "{taint}");
        let run = cluster("", &[node("a", "a", &[]), daemon_set()])
            .run(&format!("what-if taint nodes a {taint}:NoExecute -f - --fix"));
        assert_has(&run.err, &["a permanent toleration would do harm"]);
    }
    for lasting in ["cloud.google.com/gke-preemptible", "CriticalAddonsOnly", "drainage.example.com/team"] {
        assert!(
            fixed(&cluster("", &[node("a", "a", &[lasting]), pending("db-0", json!({}))]), "").is_ok(),
            "{lasting}"
        );
    }
}
