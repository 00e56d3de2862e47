//! Makes the scheduler pass over the nodes that it likes as much as the one that an order names.

use e2e_tests::cluster::pod_watch::WatchedPod;
use e2e_tests::items;
use serde_json::{Value, json};

use crate::what_if::stage::Stage;

const TIE: &str = "example.com/tie";

/// Runs `schedule` while the tied nodes are out of the running.
///
/// A PreferNoSchedule taint lowers the score of its node, and changes no other score and no spread. Preemption ignores
/// scores, and some Pods tolerate every taint. For those cases, the node has room for no Pod.
pub fn without<T>(stage: &Stage, tied: &[Value], pod: &WatchedPod, preempts: bool, schedule: impl FnOnce() -> T) -> T {
    let nodes: Vec<_> = tied.iter().filter_map(Value::as_str).map(|name| (name, stage.api.node(name))).collect();
    let needs_closing = preempts || pod.toleration(TIE, "PreferNoSchedule").is_some();
    let set_aside = |is_aside: bool| {
        for (name, node) in &nodes {
            if needs_closing {
                let pods = if is_aside { &json!("0") } else { &node["status"]["allocatable"]["pods"] };
                stage.api.report(name, &json!({"allocatable": {"pods": pods}}));
            } else {
                let mut taints = items(&node["spec"]["taints"]).to_vec();
                taints.extend(is_aside.then(|| json!({"key": TIE, "effect": "PreferNoSchedule"})));
                stage.api.patch("Node", "", name, &json!({"spec": {"taints": taints}}));
            }
        }
        if !nodes.is_empty() {
            stage.shared.catch_up();
        }
    };
    set_aside(true);
    let result = schedule();
    set_aside(false);
    result
}
