//! Checks that the gates from `import` leave the same taints as the original rules.

use std::time::Duration;

use anyhow::{Result, ensure};
use e2e_tests::cluster::Api;
use e2e_tests::{items, merged, yaml};
use serde_json::{Value, json};

use super::{Contender, rule};

/// `None` is a condition that the node lacks.
const STATUSES: [Option<&str>; 4] = [None, Some("True"), Some("False"), Some("Unknown")];
const NODES: usize = STATUSES.len() * STATUSES.len();
const ROUNDS: usize = 4;

fn rules(is_dry_run: bool) -> Vec<Value> {
    let specs = yaml(
        "all: {conditions: [{type: A, requiredStatus: 'True'}, {type: B, requiredStatus: 'False'}]}
any: {conditions: [{type: A, requiredStatus: 'True'}, {type: B, requiredStatus: 'True', defaultStatus: 'True'}], conditionPolicy: anyOf}
absent-is-good: {conditions: [{type: A, requiredStatus: 'False', defaultStatus: 'False'}]}
absent-is-bad: {conditions: [{type: B, requiredStatus: Unknown, defaultStatus: 'True'}], taint: {effect: NoExecute}}
unknown: {conditions: [{type: B, requiredStatus: Unknown}], taint: {value: pending, effect: PreferNoSchedule}}
once: {conditions: [{type: A, requiredStatus: 'True'}], enforcementMode: bootstrap-only}
selected: {conditions: [{type: B, requiredStatus: 'True'}], nodeSelector: {matchExpressions: [{key: third, operator: NotIn, values: ['0']}]}}",
    );
    let complete = |(name, spec): (&String, &Value)| {
        let taint = json!({"key": format!("readiness.k8s.io/{name}"), "effect": "NoSchedule"});
        let selector = json!({"matchLabels": {"kubernetes.io/os": "linux"}});
        let common =
            json!({"enforcementMode": "continuous", "taint": taint, "nodeSelector": selector, "dryRun": is_dry_run});
        rule(name, merged(common, spec))
    };
    specs.as_object().unwrap().iter().map(complete).collect()
}

pub fn compare(theirs: &Contender) -> Result<()> {
    for is_dry_run in [false, true] {
        let rules = rules(is_dry_run);
        let [ours, theirs] = [&Contender::Ours, theirs].map(|it| taints_after_each_round(&it.start(&rules).plane.api));
        let differences: Vec<_> =
            ours.iter().zip(&theirs).enumerate().filter(|(_, (one, other))| one != other).collect();
        ensure!(differences.is_empty(), "the imported gates differ from the rules: {differences:?}");
        let taints: usize = theirs.iter().map(Vec::len).sum();
        ensure!((taints == 0) == is_dry_run, "the rules have left {taints} taints");
        println!(
            "{} rules, dry run {is_dry_run}: the same {taints} taints in {} states of nodes",
            rules.len(),
            ours.len()
        );
    }
    Ok(())
}

/// In each round, the nodes together cover every pair of statuses, and each node gets a different pair than before.
fn taints_after_each_round(api: &Api) -> Vec<Vec<String>> {
    let mut states = Vec::new();
    for round in 0..ROUNDS {
        for n in 0..NODES {
            let (name, pair) = (format!("node-{n:02}"), (n + round * 5) % NODES);
            let statuses = [("A", STATUSES[pair / STATUSES.len()]), ("B", STATUSES[pair % STATUSES.len()])];
            let conditions =
                statuses.iter().filter_map(|(name, status)| Some(json!({"type": name, "status": (*status)?})));
            let status = json!({"status": {"conditions": Vec::from_iter(conditions)}});
            if round == 0 {
                api.register(&name, &merged(status, &json!({"metadata": {"labels": {"third": (n % 3).to_string()}}})));
            } else {
                let path = format!("/api/v1/nodes/{name}/status");
                api.as_kubelet(&name)
                    .send_as("application/merge-patch+json", "PATCH", &path, &status.to_string())
                    .unwrap();
            }
        }
        api.wait_for_no_node_writes(Duration::from_secs(3));
        states.extend(api.list("Node", "", "").iter().map(readiness_taints));
    }
    states
}

fn readiness_taints(node: &Value) -> Vec<String> {
    let all = items(&node["spec"]["taints"]).iter().map(|it| format!("{} {} {}", it["key"], it["value"], it["effect"]));
    let mut taints: Vec<_> = all.filter(|taint| taint.contains("readiness.k8s.io/")).collect();
    taints.sort();
    taints
}
