//! Asks `what-if`, and then makes the change where real kubelets start and stop the Pods.

use std::collections::BTreeSet;

use e2e_tests::cluster::pod_watch::{Placement, PodWatch};
use e2e_tests::cluster::{eventually, workload};
use e2e_tests::{items, merged};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::objects::sleeper;

const NAMESPACE: &str = "forecast";
const NODES: [&str; 2] = ["forecast-a", "forecast-b"];

on_kubelets![two_drains_and_a_taint_end_as_what_if_says];

fn two_drains_and_a_taint_end_as_what_if_says(cluster: &Cluster) {
    let (api, [a, b]) = (&cluster.api, NODES);
    let kubectl = |arguments: &str| cluster.plane.kubectl(arguments, "");
    api.add_namespace(NAMESPACE, &json!({}));
    let watch = PodWatch::start(api, NAMESPACE);
    let pool = ["agentpool=forecast".to_owned()];
    cluster.add_node(a, &pool);
    api.create(&deployment("web", 2, &json!({})));
    kubectl(&format!("create pdb web -n {NAMESPACE} --selector app=web --max-unavailable 1"));
    cluster.add_node(b, &pool);
    expect_ready(&watch, "web", &[a, a]);
    kubectl(&format!("wait pdb/web -n {NAMESPACE} --for jsonpath={{.status.disruptionsAllowed}}=1"));

    // The budget makes the drain move one Pod after the other.
    let drain = format!("drain {a} --ignore-daemonsets --timeout=90s");
    assert_eq!(forecast(cluster, &drain, 0), ["web moves"]);
    kubectl(&drain);
    expect_ready(&watch, "web", &[b, b]);
    assert_eq!(watch.take_outages(), BTreeSet::new());

    kubectl(&format!("uncordon {a}"));
    kubectl(&format!("delete pdb web -n {NAMESPACE}"));
    let drain = format!("drain {b} --ignore-daemonsets --timeout=90s");
    assert!(forecast(cluster, &drain, 1).contains(&"web down".into()));
    kubectl(&drain);
    expect_ready(&watch, "web", &[a, a]);
    assert_eq!(watch.take_outages(), BTreeSet::from(["web".into()]));

    // The other node is still cordoned, so only a Pod that tolerates the taint has a place.
    api.create(&deployment("tolerant", 1, &json!({"tolerations": [{"key": "repair", "operator": "Exists"}]})));
    expect_ready(&watch, "tolerant", &[a]);
    let taint = format!("taint nodes {a} repair:NoExecute");
    let effects = forecast(cluster, &taint, 1);
    assert!(effects.contains(&"web pending".into()) && effects.iter().all(|it| it.starts_with("web ")), "{effects:?}");
    kubectl(&taint);
    eventually("both replacements are Pending", || {
        let pods = watch.pods().into_iter().filter(|pod| pod.app == "web");
        pods.map(|pod| pod.state.placement.clone()).eq([Placement::Unschedulable, Placement::Unschedulable])
    });
    assert_eq!(watch.take_outages(), BTreeSet::from(["web".into()]));

    kubectl(&format!("delete deployments --all -n {NAMESPACE}"));
    eventually("the Pods are gone", || watch.pods().is_empty());
    NODES.iter().for_each(|node| cluster.remove_node(node));
}

/// Its Pods take longer to turn Ready than kubectl takes to evict them all.
fn deployment(name: &str, replicas: usize, spec: &Value) -> Value {
    let probe =
        json!({"exec": {"command": ["true"]}, "initialDelaySeconds": 2, "periodSeconds": 1, "timeoutSeconds": 30});
    let spec = merged(json!({"nodeSelector": {"agentpool": "forecast"}}), spec);
    let template = merged(sleeper(&json!({"readinessProbe": probe})), &json!({"spec": spec}));
    merged(workload("Deployment", NAMESPACE, name, &template), &json!({"spec": {"replicas": replicas}}))
}

/// Returns each entry as `WORKLOAD EFFECT`.
#[track_caller]
fn forecast(cluster: &Cluster, change: &str, status: i32) -> Vec<String> {
    let answer = cluster.plane.placement(&format!("what-if {change} -o json")).expect(status, &[]).json();
    items(&answer["workloads"]).iter().map(|it| format!("{} {}", it["name"], it["effect"]).replace('"', "")).collect()
}

/// Waits until the workload has exactly one Pod for each of `nodes`, and all are Ready.
#[track_caller]
fn expect_ready(watch: &PodWatch, app: &str, nodes: &[&str]) {
    eventually(&format!("{app} is Ready on {nodes:?}"), || {
        let mut pods = watch.pods();
        pods.retain(|pod| pod.app == app);
        pods.iter().all(|pod| pod.state.is_ready) && pods.iter().filter_map(|pod| pod.node()).eq(nodes.iter().copied())
    });
}
