//! The requests and settings that are measured.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use e2e_tests::{captured, items, merged, path};
use policy_host::Review;
use serde_json::{Value, json};

use crate::meter::{Cost, Meter};

pub const SPOT_KEY: &str = "kubernetes.azure.com/scalesetpriority";

#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    Pod,
    DaemonSet,
    Registration,
    StatusReport,
}

impl Request {
    pub const ALL: [Self; 4] = [Self::Pod, Self::DaemonSet, Self::Registration, Self::StatusReport];

    pub fn name(self) -> &'static str {
        ["Pod", "DaemonSet", "Node registration", "Status report"][self as usize]
    }

    pub fn is_node(self) -> bool {
        matches!(self, Self::Registration | Self::StatusReport)
    }

    /// The captured request, with its object's bulk repeated until the whole is about `scale` times as large.
    pub fn at_scale(self, scale: usize) -> Value {
        let mut request = match self {
            Self::Pod => captured("pod-create"),
            Self::DaemonSet => as_daemon_set(captured("pod-create")),
            Self::Registration => captured("node-create"),
            Self::StatusReport => captured("node-status"),
        };
        let (pointer, filler) = match self {
            Self::Pod => ("/spec/containers", None),
            Self::DaemonSet => ("/spec/template/spec/containers", None),
            Self::Registration => {
                ("/status/images", Some(captured("node-status")["object"]["status"]["images"].take()))
            }
            Self::StatusReport => ("/status/images", None),
        };
        let extra_bytes = request.to_string().len() * (scale - 1) / if self == Self::StatusReport { 2 } else { 1 };
        if scale > 1 && filler.is_some() {
            request["object"]["status"]["images"] = json!([]);
        }
        for side in ["object", "oldObject"] {
            let Some(list) = request[side].pointer_mut(pointer) else { continue };
            let bulk = filler.clone().unwrap_or_else(|| list.clone());
            let count = extra_bytes * items(&bulk).len() / bulk.to_string().len();
            list.as_array_mut().unwrap().extend(items(&bulk).iter().cycle().take(count).cloned());
        }
        request
    }

    /// Settings with `entries` rules or gates. Only the last entry matches the request.
    pub fn settings(self, entries: usize) -> Value {
        let spot = format!("{SPOT_KEY}=spot:NoSchedule");
        let rule = |matcher| json!({"match": matcher, "tolerations": [spot]});
        let gate = |name: &str| json!({"name": name, "readyWhen": {"conditions": "example.com/Warm"}, "taints": [format!("example.com/{name}:NoSchedule")]});
        let others = (1..entries).map(|n| format!("team-{n}"));
        if self.is_node() {
            let others =
                others.map(|name| merged(gate(&name), &json!({"match": {"labels": format!("agentpool={name}")}})));
            return json!({"nodes": {"gates": others.chain([gate("warm")]).collect::<Value>()}});
        }
        let last = json!({"namespaces": "shop", "labels": "app.kubernetes.io/name=web"});
        json!({"pods": {"rules": others.map(|name| json!({"namespaces": name})).chain([last]).map(rule).collect::<Value>()}})
    }

    /// Counts the instructions of one call of our module, and checks the module's answer.
    pub fn count(self, meter: &Meter, request: &Value, entries: usize) -> Result<Cost> {
        let cost = meter.count(&policy_host::payload(request, &self.settings(entries)))?;
        expect_change(&cost, request, self != Self::StatusReport).map(|()| cost)
    }
}

pub fn expect_change(cost: &Cost, request: &Value, changes: bool) -> Result<()> {
    let review = Review::from_reply(&cost.reply, &request["object"])?;
    ensure!(
        review.rejection.is_none() && review.warnings.is_empty() && review.patch.is_empty() != changes,
        "wrong answer: {review:?}"
    );
    Ok(())
}

fn as_daemon_set(mut request: Value) -> Value {
    let pod = request["object"].take();
    let (labels, fields) = (&pod["metadata"]["labels"], &pod["metadata"]["managedFields"]);
    request["kind"] = json!({"group": "apps", "kind": "DaemonSet", "version": "v1"});
    request["object"] = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"managedFields": fields, "name": "web", "namespace": "shop"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}},
    });
    request
}

fn spot_toleration() -> Value {
    json!({"key": SPOT_KEY, "operator": "Equal", "value": "spot", "effect": "NoSchedule"})
}

/// Each baseline's name, module and settings.
pub fn baselines() -> [(&'static str, PathBuf, Value); 2] {
    let module = |name| path(format!("target/module/wasm32-wasip1/module/baseline_{name}.wasm"));
    [("plain", module("plain"), json!({"toleration": spot_toleration()})), ("nothing", module("nothing"), json!({}))]
}
