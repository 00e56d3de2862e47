//! Upgrades a pool as AKS does: surge nodes join, the old nodes are drained and reimaged a few at a time, and the surge
//! nodes are drained and deleted.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use e2e_tests::cluster::pod_watch::WatchedPod;
use e2e_tests::cluster::provisioner::ZONE;
use e2e_tests::cluster::{eventually, taint_keys};
use e2e_tests::merged;
use serde_json::json;

use super::drain::pods_to_drain;
use crate::what_if::stage::Stage;

const CORDON: &str = "node.kubernetes.io/unschedulable";

/// A named order takes some of the steps, and `finish` takes the rest.
pub struct Upgrade<'a> {
    stage: &'a Stage<'a>,
    surge_nodes: Vec<String>,
    /// The Pods that the current drain found on its nodes. Like kubectl, it does not look for later ones.
    to_drain: Vec<Arc<WatchedPod>>,
    cordoned: BTreeSet<String>,
    done: BTreeSet<String>,
}

impl<'a> Upgrade<'a> {
    pub fn new(stage: &'a Stage) -> Self {
        let (surge_nodes, to_drain, cordoned, done) = Default::default();
        Self { stage, surge_nodes, to_drain, cordoned, done }
    }

    pub fn surge_node(stage: &Stage, index: usize) -> String {
        format!("{}-surge{index}", stage.namespace)
    }

    /// Returns the Pods whose drain does not end. The upgrade stops there. The first surge nodes are in `zones`.
    pub fn finish(&mut self, zones: &[String]) -> Vec<Arc<WatchedPod>> {
        let (stage, blueprint) = (self.stage, self.stage.blueprint);
        let (pool, pace) = (&blueprint.change.nodes, blueprint.change.pace.as_ref().unwrap());
        if pace.surges && self.surge_nodes.is_empty() {
            let in_turn = blueprint.zones_of(pool).into_iter().cycle().skip(blueprint.number);
            zones.iter().cloned().chain(in_turn).take(pace.nodes_at_a_time).for_each(|zone| self.join(&zone));
            stage.wait_for_rest();
        }
        let surge_nodes = self.surge_nodes.clone();
        for batch in pool.chunks(pace.nodes_at_a_time).chain([&surge_nodes[..]]) {
            let batch: Vec<_> = batch.iter().filter(|node| !self.done.contains(*node)).collect();
            if batch.is_empty() {
                continue;
            }
            batch.iter().for_each(|node| self.cordon(node));
            stage.shared.catch_up();
            if !self.drain() {
                return self.left();
            }
            stage.wait_for_rest();
            for node in batch {
                if surge_nodes.contains(node) { self.remove(node) } else { self.reimage(node) }
            }
            stage.wait_for_rest();
        }
        Vec::new()
    }

    pub fn join(&mut self, zone: &str) {
        let (stage, name) = (self.stage, Self::surge_node(self.stage, self.surge_nodes.len()));
        let like = stage.blueprint.node(&stage.blueprint.change.nodes[0]);
        stage.add_node(&name, &merged(like, &json!({"metadata": {"labels": {ZONE: zone}}})));
        self.surge_nodes.push(name);
    }

    pub fn cordon(&mut self, node: &str) {
        if self.cordoned.insert(node.into()) {
            self.set_cordon(node, true);
            self.to_drain.extend(pods_to_drain(self.stage, &[node.into()]));
        }
    }

    pub fn reimage(&mut self, node: &str) {
        // Only Pods that tolerate the cordon have come since the drain.
        for pod in pods_to_drain(self.stage, &[node.into()]) {
            self.stage.api.stop_pod(&pod);
        }
        self.set_cordon(node, false);
        self.done.insert(node.into());
    }

    /// Also does the work of the Pod garbage collector, which takes a minute.
    pub fn remove(&mut self, node: &str) {
        let stage = self.stage;
        stage.watch.note(&format!("{node} is deleted"));
        stage.api.delete("Node", "", node);
        stage.shared.catch_up();
        stage.watch.pods().iter().filter(|pod| pod.node() == Some(node)).for_each(|pod| stage.api.stop_pod(pod));
        self.done.insert(node.into());
    }

    fn set_cordon(&self, node: &str, is_cordoned: bool) {
        let api = self.stage.api;
        self.stage.watch.note(&format!("{node} is {}", if is_cordoned { "cordoned" } else { "reimaged" }));
        api.patch("Node", "", node, &json!({"spec": {"unschedulable": is_cordoned}}));
        eventually("the taint follows the cordon", || taint_keys(&api.node(node)).contains(&CORDON) == is_cordoned);
    }

    /// Returns whether the drain ends.
    fn drain(&self) -> bool {
        let (stage, mut polls) = (self.stage, 0..);
        stage.wait_unless_at_rest(Duration::ZERO, || {
            if polls.next().is_some_and(|it| it % 5 == 0) {
                self.left().iter().filter(|pod| !pod.state.is_terminating).for_each(|pod| _ = stage.evict(pod));
                stage.kubelets.script().lingering.clear();
            }
            self.left().is_empty()
        })
    }

    fn left(&self) -> Vec<Arc<WatchedPod>> {
        self.to_drain.iter().filter_map(|pod| self.stage.watch.get(&pod.uid)).collect()
    }
}
