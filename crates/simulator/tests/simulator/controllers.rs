//! Whether and when a controller replaces a Pod.

use crate::Action::{Drain, Taint};
use crate::{STATEFUL_SET, cluster, deployment, expect, object, requesting, with, workload};

#[test]
fn a_bare_pod_is_lost() {
    expect(&cluster(&[&[object("v1 Pod", "bare", "spec: {nodeName: a}")]]), Drain, &["bare NoController"]);
}

#[test]
fn a_job_retries_until_its_limit() {
    let ignoring = "podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}";
    for (spec, expected) in [
        ("backoffLimit: 1".to_owned(), "etl-0 to b"),
        ("backoffLimit: 0".to_owned(), "etl-0 JobFails(\"backoffLimit\")"),
        (format!("backoffLimit: 0, {ignoring}"), "etl-0 to b"),
    ] {
        let mut job = workload("batch/v1 Job", "etl", &requesting("1"), &["a"]);
        job[0] = with(job[0].clone(), &format!("spec: {{{spec}}}"));
        expect(&cluster(&[&job]), Drain, &[expected]);
    }
}

#[test]
fn only_an_ordered_stateful_set_waits_for_an_earlier_pod() {
    for (policy, expected) in [("OrderedReady", "db-1 WaitsFor, db down"), ("Parallel", "db-1 to b, db down")] {
        let mut db = workload(STATEFUL_SET, "db", &requesting("1"), &["b", "a"]);
        db[0] = with(db[0].clone(), &format!("spec: {{podManagementPolicy: {policy}}}"));
        db[1] = with(db[1].clone(), "status: {conditions: [{type: Ready, status: 'False'}]}");
        expect(&cluster(&[&db]), Drain, &[expected]);
    }
}

#[test]
fn a_rollout_needs_room_for_its_surge() {
    let mut web = deployment("web", "3", &["b"]);
    expect(&cluster(&[&web]), Taint("NoSchedule"), &["web-0 Pending"]);
    for strategy in ["{type: Recreate}", "{rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}"] {
        web[0]["spec"]["strategy"] = kube_yaml::from_str(strategy).unwrap();
        expect(&cluster(&[&web]), Taint("NoSchedule"), &[""]);
    }
}
