//! What the API server makes of a template.

use serde_json::json;

use crate::Action::Drain;
use crate::{DEPLOYMENT, cluster, deployment, expect, object, requesting, workload};

#[test]
fn a_quota_refuses_a_replacement_for_good_only_if_the_old_pod_frees_too_little() {
    let web = deployment("web", "2", &["a"]);
    for (hard, expected) in [(2, "web-0 to b"), (1, "web-0 refused by QuotaExceeded")] {
        let members = format!("spec: {{hard: {{cpu: {hard}}}}}, status: {{hard: {{cpu: {hard}}}, used: {{cpu: 2}}}}");
        expect(&cluster(&[&web, &[object("v1 ResourceQuota", "team", &members)]]), Drain, &[expected]);
    }
}

#[test]
fn a_limit_range_gives_defaults_and_refuses() {
    let range =
        |limit: &str| [object("v1 LimitRange", "team", &format!("spec: {{limits: [{{type: Container, {limit}}}]}}"))];
    let plain = workload(DEPLOYMENT, "web", "containers: [{name: main}]", &["a"]);
    expect(&cluster(&[&plain, &range("defaultRequest: {cpu: 4}")]), Drain, &["web-0 to b"]);
    expect(&cluster(&[&plain, &range("defaultRequest: {cpu: 5}")]), Drain, &["web-0 Pending"]);
    let web = deployment("web", "1", &["a"]);
    expect(&cluster(&[&web, &range("min: {cpu: 2}")]), Drain, &["web-0 refused by LimitRange"]);
}

#[test]
fn a_priority_class_is_looked_up_again() {
    let web = workload(DEPLOYMENT, "web", &format!("{}, priorityClassName: gold", requesting("3")), &["a"]);
    let class = |name| [object("scheduling.k8s.io/v1 PriorityClass", name, "value: 9")];
    // Only a list with the system's classes is known to be whole.
    let rest = [
        web,
        deployment("db", "3", &["b"]),
        class("system-node-critical").into(),
        class("system-cluster-critical").into(),
    ]
    .concat();
    expect(&cluster(&[&rest, &class("gold")]), Drain, &["db-0 Pending, web-0 to b"]);
    expect(&cluster(&[&rest, &class("silver")]), Drain, &["web-0 refused by Missing"]);
}

#[test]
fn a_runtime_class_adds_its_selector_and_overhead() {
    let web = workload(DEPLOYMENT, "web", &format!("{}, runtimeClassName: kata", requesting("3")), &["a"]);
    for (members, expected) in [
        ("overhead: {podFixed: {cpu: 1}}", "web-0 to b"),
        ("overhead: {podFixed: {cpu: 2}}", "web-0 Pending"),
        ("scheduling: {nodeSelector: {host: a}}", "web-0 Pending"),
    ] {
        expect(&cluster(&[&web, &[object("node.k8s.io/v1 RuntimeClass", "kata", members)]]), Drain, &[expected]);
    }
    expect(
        &cluster(&[&web, &[object("node.k8s.io/v1 RuntimeClass", "other", "")]]),
        Drain,
        &["web-0 refused by Missing"],
    );
}

#[test]
fn a_refusal_in_the_controllers_status_holds_for_the_replacement() {
    let mut web = deployment("web", "1", &["a"]);
    let failure = json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "violates PodSecurity"});
    web[1]["status"] = json!({"conditions": [failure]});
    expect(&cluster(&[&web]), Drain, &["web-0 refused by Recorded"]);
}

#[test]
fn a_sidecar_that_a_webhook_added_is_added_again() {
    let (mut web, db) = (deployment("web", "1", &["a"]), deployment("db", "2", &["b"]));
    expect(&cluster(&[&web, &db]), Drain, &["web-0 to b"]);
    let sidecar = json!({"name": "proxy", "resources": {"requests": {"cpu": 2}}});
    web[2]["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    expect(&cluster(&[&web, &db]), Drain, &["web-0 Pending"]);
}
