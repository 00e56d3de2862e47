//! A generated cluster that runs on the shared control plane.

mod dump;
mod mishaps;
mod plane;
mod rest;

use std::sync::{Arc, Mutex};

use e2e_tests::cluster::Api;
use e2e_tests::cluster::kubelets::{Kubelets, path_of};
use e2e_tests::cluster::pod_watch::{PodWatch, WatchedPod};
use e2e_tests::merged;
pub use plane::{GATE, GATED_NAMESPACE, SharedPlane, TURN_TO_CREATE};
use rest::Departures;
use serde_json::{Value, json};

use super::generate::{Blueprint, Verb, Workload};

pub struct Stage<'a> {
    pub shared: &'a SharedPlane,
    pub api: &'a Api,
    pub blueprint: &'a Blueprint,
    pub namespace: &'a str,
    pub watch: PodWatch,
    pub kubelets: Kubelets,
    departures: Mutex<Departures>,
    workloads: Mutex<Vec<Workload>>,
}

impl<'a> Stage<'a> {
    /// Creates the cluster, and waits until it is at rest. The kubelets take no time yet.
    pub fn build(shared: &'a SharedPlane, blueprint: &'a Blueprint) -> Self {
        let (api, namespace) = (&shared.plane.api, blueprint.name.as_str());
        api.add_namespace(namespace, &json!({}));
        let watch = PodWatch::start(api, namespace);
        let kubelets = Kubelets::start(api, &watch);
        blueprint.nodes.iter().for_each(|(name, patch)| api.add_node(name, patch));
        for object in &blueprint.surroundings {
            api.create(object);
        }
        for Workload { object, .. } in &blueprint.workloads {
            api.create(&if blueprint.change.verb == Verb::Apply { as_applied(object) } else { object.clone() });
        }
        let workloads = Mutex::new(blueprint.workloads.clone());
        let stage =
            Self { shared, api, blueprint, namespace, watch, kubelets, departures: Mutex::default(), workloads };
        stage.wait_for_rest();
        stage
    }

    pub fn kubectl(&self, arguments: &str) {
        self.watch.note(&format!("kubectl {arguments}"));
        self.shared.plane.kubectl(arguments, "");
    }

    pub fn add_node(&self, name: &str, patch: &Value) {
        self.watch.note(&format!("{name} joins: {} {}", patch["metadata"]["labels"], patch["status"]["allocatable"]));
        self.api.add_node(name, patch);
    }

    /// Returns whether the eviction is granted.
    pub fn evict(&self, pod: &WatchedPod) -> bool {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        self.api.send("POST", &format!("{}/eviction", path_of(pod)), &eviction.to_string()).is_ok()
    }

    /// The blueprint's workloads as they are wanted now, and then the new ones.
    pub fn workloads(&self) -> Vec<Workload> {
        self.workloads.lock().unwrap().clone()
    }

    pub fn expect_workloads(&self, changed: &[Workload]) {
        let mut all = self.workloads.lock().unwrap();
        for workload in changed {
            match all.iter_mut().find(|it| it.name == workload.name) {
                Some(old) => *old = workload.clone(),
                None => all.push(workload.clone()),
            }
        }
    }

    /// The workload as it is now.
    pub fn get(&self, workload: &Workload) -> Value {
        self.api.get(workload.kind, self.namespace, &workload.name)
    }

    pub fn active_pods(&self, workload: &str) -> Vec<Arc<WatchedPod>> {
        self.watch.pods().into_iter().filter(|pod| pod.app == workload && pod.is_active()).collect()
    }
}

/// The object as `kubectl apply` leaves it, if an autoscaler has set the replicas. A later `apply` then removes the other
/// fields that its manifest lacks.
fn as_applied(object: &Value) -> Value {
    let manifest = merged(object.clone(), &json!({"spec": {"replicas": null}}));
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": manifest.to_string()});
    merged(object.clone(), &json!({"metadata": {"annotations": annotations}}))
}

/// A number in a status, where Kubernetes leaves out a zero.
pub fn count(value: &Value) -> usize {
    value.as_u64().unwrap_or(0).try_into().unwrap()
}
