//! Generates disruption budgets and LimitRanges.

use e2e_tests::{merged, yaml};
use serde_json::{Value, json};

use super::{Dice, Workload};

const LENIENT_BUDGETS: [&str; 4] = [
    "maxUnavailable: 1",
    "maxUnavailable: 50%",
    "minAvailable: 1",
    "{maxUnavailable: 1, unhealthyPodEvictionPolicy: AlwaysAllow}",
];
const STRICT_BUDGETS: [&str; 3] = ["minAvailable: 100%", "minAvailable: 2", "maxUnavailable: 0"];
pub(super) const DEFAULTS: [&str; 3] =
    ["defaultRequest: {cpu: 200m, memory: 128Mi}", "defaultRequest: {cpu: 1500m}", "default: {memory: 4Gi}"];
/// This refuses the Pods of some workloads.
pub(super) const MAXIMUM: &str = "{max: {cpu: 1}, defaultRequest: {cpu: 100m}}";

pub(super) fn any_budgets(dice: &mut Dice, workloads: &[Workload]) -> Vec<Value> {
    let budget = |name: &str, apps: &[&str], rule: &str| budget(&workloads[0], name, apps, rule);
    let mut budgets = Vec::new();
    for Workload { kind, name, .. } in workloads {
        if dice.percent(if ["Deployment", "StatefulSet"].contains(kind) { 40 } else { 8 }) {
            let rule = if dice.hazard(25) { dice.pick(&STRICT_BUDGETS) } else { dice.pick(&LENIENT_BUDGETS) };
            budgets.push(budget(name, &[name], rule));
        }
    }
    if dice.hazard(10) {
        budgets.push(budget("shared", &["w0", "w1"], dice.pick(&LENIENT_BUDGETS)));
    }
    budgets
}

pub(super) fn one_at_a_time(workloads: &[Workload]) -> Vec<Value> {
    let deployments = workloads.iter().filter(|it| it.kind == "Deployment");
    deployments.map(|it| budget(it, &it.name, &[&it.name], "maxUnavailable: 1")).collect()
}

fn budget(beside: &Workload, name: &str, apps: &[&str], rule: &str) -> Value {
    let namespace = &beside.object["metadata"]["namespace"];
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]});
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name, "namespace": namespace},
        "spec": merged(yaml(rule), &json!({"selector": selector})),
    })
}

pub(super) fn limit_range(namespace: &str, name: &str, limit: &str) -> Value {
    let limit = merged(yaml(limit), &json!({"type": "Container"}));
    json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": name, "namespace": namespace}, "spec": {"limits": [limit]}})
}
