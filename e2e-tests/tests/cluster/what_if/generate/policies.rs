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
    let namespace = &workloads[0].object["metadata"]["namespace"];
    let budget = |name: &str, apps: &[&str], rule: &str| {
        let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]});
        json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name, "namespace": namespace},
            "spec": merged(yaml(rule), &json!({"selector": selector})),
        })
    };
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

pub(super) fn limit_range(namespace: &str, name: &str, limit: &str) -> Value {
    let limit = merged(yaml(limit), &json!({"type": "Container"}));
    json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": name, "namespace": namespace}, "spec": {"limits": [limit]}})
}
