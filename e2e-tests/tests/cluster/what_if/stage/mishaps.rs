//! Makes a blueprint's mishaps happen.

use std::sync::Arc;

use e2e_tests::cluster::pod_watch::WatchedPod;
use e2e_tests::cluster::{eventually, seconds_ago, taint_keys};
use e2e_tests::items;
use serde_json::json;

use super::Stage;
use crate::what_if::generate::{FINALIZER, Mishap, UNREACHABLE};

impl Stage<'_> {
    pub fn suffer_mishaps(&self) {
        for mishap in &self.blueprint.mishaps {
            self.suffer(mishap);
        }
        if !self.blueprint.mishaps.is_empty() {
            self.wait_for_rest();
        }
    }

    fn suffer(&self, mishap: &Mishap) {
        let api = self.api;
        match mishap {
            Mishap::Create(object) => drop(api.create(object)),
            Mishap::Quota { resource, slack } => self.add_quota(resource, *slack),
            Mishap::PartialUpdate { workload, patch } => {
                drop(api.patch("StatefulSet", self.namespace, workload, patch))
            }
            Mishap::DeadNode(node) => self.lose_nodes(std::slice::from_ref(node)),
            Mishap::Success(job) => self.running_pod(job).iter().for_each(|pod| api.end_pod(pod, 0)),
            Mishap::StuckPod(workload) => {
                if let Some(pod) = self.running_pod(workload) {
                    self.break_finalizer(workload);
                    let patch = json!({"metadata": {"finalizers": [FINALIZER]}});
                    let _ = api.try_patch("Pod", self.namespace, &pod.name, &patch);
                    api.delete_pod(&pod, 30);
                }
            }
        }
    }

    /// The workload's newest Pod on a live node.
    pub fn running_pod(&self, workload: &str) -> Option<Arc<WatchedPod>> {
        let dead_nodes = self.kubelets.script().dead_nodes.clone();
        let pods = self.active_pods(workload).into_iter();
        pods.filter(|pod| pod.state.phase == "Running" && !pod.is_on_any(&dead_nodes)).max_by_key(|pod| pod.since)
    }

    fn add_quota(&self, resource: &str, slack: i64) {
        let millicores = |text: &str| match text.strip_suffix('m') {
            Some(digits) => digits.parse::<i64>().unwrap(),
            None => text.parse::<i64>().unwrap() * 1000,
        };
        let request = |pod: &WatchedPod| {
            pod.object["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str().map_or(0, millicores)
        };
        let pods = self.watch.pods().into_iter().filter(|pod| pod.is_active());
        let hard = match resource {
            "pods" => (i64::try_from(pods.count()).unwrap() + slack).max(0).to_string(),
            _ => format!("{}m", (pods.map(|pod| request(&pod)).sum::<i64>() + slack).max(0)),
        };
        self.api.create(&json!({
            "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "quota", "namespace": self.namespace},
            "spec": {"hard": {resource: hard}},
        }));
        eventually("the quota is in force", || {
            self.api.get("ResourceQuota", self.namespace, "quota")["status"]["used"].is_object()
        });
    }

    /// Does what the node controller does when heartbeats stop. That controller taints only one node in ten seconds.
    pub fn lose_nodes(&self, nodes: &[String]) {
        let (api, now) = (self.api, seconds_ago(0));
        let mut nodes = nodes.to_vec();
        nodes.retain(|it| !self.kubelets.script().dead_nodes.contains(it));
        self.watch.note(&format!("{nodes:?} die"));
        self.kubelets.script().dead_nodes.extend_from_slice(&nodes);
        let ready =
            json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "lastTransitionTime": now});
        for name in &nodes {
            api.report(name, &json!({"conditions": [ready]}));
        }
        for pod in self.watch.pods().iter().filter(|pod| pod.is_on_any(&nodes)) {
            api.report_pod(pod, false, json!({}));
        }
        eventually("the nodes have the NoSchedule taint", || {
            nodes.iter().all(|name| taint_keys(&api.node(name)).contains(&UNREACHABLE))
        });
        for name in &nodes {
            eventually("the node has the NoExecute taint", || {
                let node = api.node(name);
                let mut taints = items(&node["spec"]["taints"]).to_vec();
                taints.retain(|it| it["effect"] != "NoExecute");
                taints.push(json!({"key": UNREACHABLE, "effect": "NoExecute", "timeAdded": now}));
                let version = json!({"resourceVersion": node["metadata"]["resourceVersion"]});
                api.try_patch("Node", "", name, &json!({"metadata": version, "spec": {"taints": taints}})).is_ok()
            });
        }
        self.expect_evictions(&nodes, UNREACHABLE);
    }
}
