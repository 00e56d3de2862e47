//! The controller's cache. It has only the objects that the settings need, and only the fields that the settings read.

mod awaited_pods;
mod store;
#[cfg(test)]
pub mod tests;

use std::collections::HashMap;

use awaited_pods::AwaitedPods;
use kube::api::DynamicObject;
use policy_core::model::Toleration;
use policy_core::needs::{Needs, NodeField};
use policy_core::settings::{Gate, PodQuery};
use policy_core::{Cluster, Metadata, Pod, Settings};
use store::{ObjectName, Store};

use crate::pruning::{self, Template};
use crate::stored::{Key, Stored};
use crate::watches::{Update, Watch};
use crate::writes::Write;

/// There is one store for each watch.
pub struct Index<'s> {
    pub settings: &'s Settings<'s>,
    pub excluded_namespaces: &'s [String],
    pub watches: Vec<Watch>,
    pub cleans_up: bool,
    node_fields: Vec<NodeField<'s>>,
    nodes: Store<Stored>,
    namespaces: Store<Metadata>,
    /// By namespace, where `None` is all of them.
    unscheduled_pods: HashMap<Option<String>, Store<Stored>>,
    /// By namespace and label selector.
    awaited_pods: HashMap<(String, String), AwaitedPods>,
    /// By namespace.
    daemon_sets: HashMap<String, Store<Template>>,
    /// Maps a gate to a DaemonSet that the gate waits for, but that does not tolerate the gate's taints.
    locked_out: HashMap<&'s str, String>,
}

impl<'s> Index<'s> {
    pub fn new(settings: &'s Settings<'s>, excluded_namespaces: &'s [String]) -> Self {
        let needs = Needs::of(settings);
        let (nodes, namespaces, unscheduled_pods, awaited_pods, daemon_sets, locked_out) = Default::default();
        Self {
            settings,
            excluded_namespaces,
            watches: needs.watches(),
            cleans_up: true,
            node_fields: needs.node_fields,
            nodes,
            namespaces,
            unscheduled_pods,
            awaited_pods,
            daemon_sets,
            locked_out,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.watches.iter().all(|watch| self.has_synced(watch))
    }

    /// Whether this watch has finished listing and has not failed since.
    pub fn has_synced(&self, watch: &Watch) -> bool {
        match watch {
            Watch::Nodes => self.nodes.is_complete,
            Watch::Namespaces => self.namespaces.is_complete,
            Watch::UnscheduledPods { namespace } => {
                self.unscheduled_pods.get(namespace).is_some_and(|it| it.is_complete)
            }
            Watch::AwaitedPods { namespace, labels } => self.synced_pods(namespace, labels).is_some(),
            Watch::DaemonSets { namespace } => self.daemon_sets.get(namespace).is_some_and(|it| it.is_complete),
        }
    }

    fn synced_pods(&self, namespace: &str, labels: &str) -> Option<&AwaitedPods> {
        self.awaited_pods.get(&(namespace.to_owned(), labels.to_owned())).filter(|pods| pods.is_complete())
    }

    pub fn get(&self, key: &Key) -> Option<&Stored> {
        let name = ObjectName::new(key.namespace(), key.name());
        match key {
            Key::Node(_) => self.nodes.objects.get(&name),
            Key::Pod { .. } => self.unscheduled_pods.values().find_map(|store| store.objects.get(&name)),
        }
    }

    fn get_mut(&mut self, key: &Key) -> Option<&mut Stored> {
        let name = ObjectName::new(key.namespace(), key.name());
        match key {
            Key::Node(_) => self.nodes.objects.get_mut(&name),
            Key::Pod { .. } => self.unscheduled_pods.values_mut().find_map(|store| store.objects.get_mut(&name)),
        }
    }

    /// False until the first list of Nodes has ended. The holds in that list began before the controller started.
    pub fn has_listed_nodes(&self) -> bool {
        self.nodes.has_been_complete
    }

    pub fn node_listings(&self) -> u64 {
        self.nodes.listings
    }

    pub fn has_synced_namespaces(&self) -> bool {
        self.namespaces.is_complete || !self.watches.contains(&Watch::Namespaces)
    }

    /// A retired gate waits for nothing, so its Pods are not watched.
    pub fn has_synced_pods_of(&self, gate: &Gate<'_>) -> bool {
        let has_synced = |query: &PodQuery<'_>| {
            self.synced_pods(query.namespace, &query.labels.to_string()).is_some()
                && self.has_synced(&Watch::DaemonSets { namespace: query.namespace.to_owned() })
        };
        gate.retired || gate.ready_when.pod_queries().all(has_synced)
    }

    /// The awaited DaemonSet that could not get a Pod on a node that the gate holds.
    pub fn locked_out_by(&self, gate: &Gate<'_>) -> Option<&str> {
        self.locked_out.get(gate.name).map(String::as_str)
    }

    /// Returns the objects to reconcile. They are sorted, so that all replicas handle them in the same order.
    pub fn apply(&mut self, watch: &Watch, update: Update) -> Vec<Key> {
        let is_listed = matches!(update, Update::Listed);
        let mut keys: Vec<_> = match watch {
            Watch::Nodes => {
                let changes = self.nodes.apply(update, |node| Some(pruning::node(node, &self.node_fields)));
                changes.into_iter().map(|change| Key::Node(change.name.name)).collect()
            }
            Watch::UnscheduledPods { namespace } => {
                let store = self.unscheduled_pods.entry(namespace.clone()).or_default();
                let changes = store.apply(update, |pod| Some(pruning::unscheduled_pod(pod)));
                changes.into_iter().map(|it| Key::Pod { namespace: it.name.namespace, name: it.name.name }).collect()
            }
            Watch::AwaitedPods { namespace, labels } => {
                let nodes = self.awaited_pods.entry((namespace.clone(), labels.clone())).or_default().apply(update);
                if is_listed { self.all_nodes() } else { nodes.into_iter().map(Key::Node).collect() }
            }
            Watch::DaemonSets { namespace } => {
                self.daemon_sets.entry(namespace.clone()).or_default().apply(update, pruning::template);
                let locked_out = self.find_locked_out();
                let before = std::mem::replace(&mut self.locked_out, locked_out);
                if is_listed || before != self.locked_out { self.all_nodes() } else { Vec::new() }
            }
            Watch::Namespaces => {
                let changes = self.namespaces.apply(update, pruning::namespace);
                let is_changed = |namespace: &str| is_listed || changes.iter().any(|it| it.name.name == namespace);
                let pods = self.unscheduled_pods.values().flat_map(|store| &store.objects);
                pods.filter(|(name, _)| is_changed(&name.namespace)).map(|(_, pod)| pod.key.clone()).collect()
            }
        };
        keys.sort();
        keys
    }

    fn all_nodes(&self) -> Vec<Key> {
        self.nodes.objects.values().map(|node| node.key.clone()).collect()
    }

    /// Stores the response to an update, unless the watch has delivered a newer version. Returns whether it was stored.
    pub fn store_written(&mut self, write: &Write, object: DynamicObject) -> bool {
        let answer = match write.key {
            Key::Node(_) => pruning::node(object, &self.node_fields),
            Key::Pod { .. } => pruning::unscheduled_pod(object),
        };
        match self.get_mut(&write.key) {
            Some(known) if known.version == write.version || known.version == answer.version => {
                *known = answer;
                true
            }
            _ => false,
        }
    }

    fn find_locked_out(&self) -> HashMap<&'s str, String> {
        let is_locked_out = |gate: &Gate<'_>, namespace: &str, Template { labels, tolerations }: &Template| {
            let mut queries = gate.ready_when.pod_queries().filter(|query| query.namespace == namespace);
            let tolerations: Vec<_> = tolerations.iter().map(Toleration::from_api).collect();
            queries.any(|query| query.labels.first_unmet(|key| labels.get(key).map(String::as_str)).is_none())
                && gate.first_untolerated(&tolerations).is_some()
        };
        let first = |gate: &Gate<'s>| {
            let all = self.daemon_sets.values().flat_map(|store| &store.objects);
            let locked_out = all.filter(|(name, template)| is_locked_out(gate, &name.namespace, template));
            let ObjectName { namespace, name } = locked_out.map(|(name, _)| name).min()?;
            Some((gate.name, format!("daemonset/{name} -n {namespace}")))
        };
        self.settings.nodes.gates.iter().filter_map(first).collect()
    }
}

impl Cluster for Index<'_> {
    fn namespace(&self, name: &str) -> Result<Metadata, String> {
        let found = self.namespaces.objects.get(&ObjectName::new(None, name));
        Ok(found.ok_or("the controller has not seen this namespace yet")?.clone())
    }

    fn pods(&self, namespace: &str, selector: &str, node: &str) -> Result<Vec<Pod>, String> {
        let pods = self.synced_pods(namespace, selector).ok_or("the controller has not finished listing Pods")?;
        Ok(pods.on(node).cloned().collect())
    }
}
