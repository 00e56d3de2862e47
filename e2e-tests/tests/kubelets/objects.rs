//! Pods that really run, and what to wait for.

use e2e_tests::cluster::{Api, eventually};
use e2e_tests::{items, merged};
use serde_json::{Value, json};

/// A patch for `pod` or `workload`. The container sleeps, and `container` is merged into it.
pub fn sleeper(container: &Value) -> Value {
    let container = merged(json!({"name": "main", "image": "localhost/busybox:test"}), container);
    json!({"spec": {"containers": [container], "terminationGracePeriodSeconds": 1}})
}

/// A patch for a Pod that the scheduler may place only on this node.
pub fn sleeper_for(node: &str) -> Value {
    merged(sleeper(&json!({})), &json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}))
}

pub fn has_condition(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["type"] == condition && it["status"] == "True")
}

/// Each taint as `key:Effect`.
pub fn taints(node: &Value) -> Vec<String> {
    let text = |taint: &Value| format!("{}:{}", taint["key"].as_str().unwrap(), taint["effect"].as_str().unwrap());
    items(&node["spec"]["taints"]).iter().map(text).collect()
}

/// Waits until a kubelet runs a Pod with these labels on the node, and returns the Pod.
#[track_caller]
pub fn expect_running(api: &Api, namespace: &str, labels: &str, node: &str) -> Value {
    let runs = |pod: &Value| pod["spec"]["nodeName"] == node && pod["status"]["phase"] == "Running";
    let mut found = None;
    eventually(&format!("{labels} runs on {node}"), || {
        found = api.list("Pod", namespace, labels).into_iter().find(runs);
        found.is_some()
    });
    found.unwrap()
}

/// Waits until a Job whose name starts like this has completed. Helm deletes a hook's Job, but its Events stay.
#[track_caller]
pub fn expect_completed_job(api: &Api, prefix: &str, earlier_events: &[Value]) {
    eventually(&format!("the Job {prefix} completes"), || {
        api.list("Event", "kubewarden", "").iter().filter(|event| !earlier_events.contains(event)).any(|event| {
            let object = &event["involvedObject"];
            event["reason"] == "Completed" && object["name"].as_str().is_some_and(|name| name.starts_with(prefix))
        })
    });
}
