//! A generated cluster that runs on the shared control plane.

mod dump;
mod mishaps;
mod plane;
mod rest;

use std::sync::{Arc, Mutex};

use e2e_tests::cluster::Api;
use e2e_tests::cluster::kubelets::Kubelets;
use e2e_tests::cluster::pod_watch::{PodWatch, WatchedPod};
pub use plane::{GATE, GATED_NAMESPACE, SharedPlane};
use rest::Departures;
use serde_json::{Value, json};

use super::generate::{Blueprint, Workload};

pub struct Stage<'a> {
    pub shared: &'a SharedPlane,
    pub api: &'a Api,
    pub blueprint: &'a Blueprint,
    pub namespace: &'a str,
    pub watch: PodWatch,
    pub kubelets: Kubelets,
    departures: Mutex<Departures>,
}

impl<'a> Stage<'a> {
    /// Creates the cluster, and waits until it is at rest. The kubelets take no time yet.
    pub fn build(shared: &'a SharedPlane, blueprint: &'a Blueprint) -> Self {
        let (api, namespace) = (&shared.plane.api, blueprint.name.as_str());
        api.add_namespace(namespace, &json!({}));
        let watch = PodWatch::start(api, namespace);
        let kubelets = Kubelets::start(api, &watch);
        blueprint.nodes.iter().for_each(|(name, patch)| api.add_node(name, patch));
        for object in blueprint.surroundings.iter().chain(blueprint.workloads.iter().map(|it| &it.object)) {
            api.create(object);
        }
        let stage = Self { shared, api, blueprint, namespace, watch, kubelets, departures: Mutex::default() };
        stage.wait_for_rest();
        stage
    }

    pub fn kubectl(&self, arguments: &str) {
        self.watch.note(&format!("kubectl {arguments}"));
        self.shared.plane.kubectl(arguments, "");
    }

    /// The workload as it is now.
    pub fn get(&self, workload: &Workload) -> Value {
        self.api.get(workload.kind, self.namespace, &workload.name)
    }

    pub fn active_pods(&self, workload: &str) -> Vec<Arc<WatchedPod>> {
        self.watch.pods().into_iter().filter(|pod| pod.app == workload && pod.is_active()).collect()
    }
}

/// A number in a status, where Kubernetes leaves out a zero.
pub fn count(value: &Value) -> usize {
    value.as_u64().unwrap_or(0).try_into().unwrap()
}
