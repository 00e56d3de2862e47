//! Drains, budgets, deleted nodes and taints.

use policy_simulator::When;
use serde_json::Value;

use crate::Action::{Delete, Drain, Taint};
use crate::{
    DEPLOYMENT, STATEFUL_SET, cluster, deployment, expect, node, object, requesting, simulate, with, workload,
};

fn budget(rule: &str) -> [Value; 1] {
    [object(
        "policy/v1 PodDisruptionBudget",
        "web",
        &format!("spec: {{selector: {{matchLabels: {{app: web}}}}, {rule}}}"),
    )]
}

#[test]
fn a_budget_recovers_as_replacements_start() {
    let web = deployment("web", "1", &["a", "a"]);
    expect(&cluster(&[&web]), Drain, &["web-0 to b, web-1 to b, web down"]);
    expect(&cluster(&[&web, &budget("maxUnavailable: 1")]), Drain, &["web-0 to b, web-1 to b"]);
    expect(&cluster(&[&web, &budget("minAvailable: 2")]), Drain, &["web-0 kept by a budget, web-1 kept by a budget"]);
}

#[test]
fn a_budget_stays_shut_behind_a_pending_replacement() {
    let snapshot =
        cluster(&[&deployment("web", "1", &["a", "a"]), &deployment("db", "4", &["b"]), &budget("minAvailable: 50%")]);
    expect(&snapshot, Drain, &["web-0 Pending, web-1 kept by a budget", "web-0 kept by a budget, web-1 Pending"]);
}

#[test]
fn a_deletion_and_a_taint_ask_no_budget() {
    let snapshot = cluster(&[&deployment("web", "1", &["a", "a"]), &budget("maxUnavailable: 0")]);
    for action in [Delete, Taint("NoExecute")] {
        expect(&snapshot, action, &["web-0 to b, web-1 to b, web down"]);
    }
}

#[test]
fn a_taint_evicts_when_the_toleration_ends() {
    for (seconds, expected) in [(", tolerationSeconds: 60", vec![When::AfterSeconds(60)]), ("", vec![])] {
        let tolerations = format!("tolerations: [{{key: sku, operator: Exists, effect: NoExecute{seconds}}}]");
        let snapshot = cluster(&[&workload(DEPLOYMENT, "web", &tolerations, &["a"])]);
        simulate(&snapshot, Taint("NoExecute"), |_, outcome| {
            assert_eq!(Vec::from_iter(outcome.departures.iter().map(|it| it.when)), expected);
        });
    }
}

#[test]
fn only_a_deletion_frees_a_stateful_set_from_a_dead_node() {
    let dead = with(node("a"), "status: {conditions: [{type: Ready, status: Unknown}]}");
    let snapshot = cluster(&[&[dead], &workload(STATEFUL_SET, "db", &requesting("1"), &["a"])]);
    expect(&snapshot, Drain, &["db-0 Unreachable"]);
    expect(&snapshot, Delete, &["db-0 to b"]);
}
