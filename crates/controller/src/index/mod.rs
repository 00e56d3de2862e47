//! What the controller knows of the cluster: only the objects that the settings need, and the fields that it reads.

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
    node_fields: Vec<NodeField<'s>>,
    nodes: Store<Stored>,
    namespaces: Store<Metadata>,
    /// By namespace, where `None` is all of them.
    unscheduled_pods: HashMap<Option<String>, Store<Stored>>,
    /// By namespace and label selector.
    awaited_pods: HashMap<(String, String), AwaitedPods>,
    /// By namespace.
    daemon_sets: HashMap<String, Store<Template>>,
    /// The gates whose awaited DaemonSet does not tolerate them, each with that DaemonSet.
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
        self.watches.iter().all(|watch| self.knows(watch))
    }

    /// Whether this watch's view is complete now.
    pub fn knows(&self, watch: &Watch) -> bool {
        match watch {
            Watch::Nodes => self.nodes.is_complete,
            Watch::Namespaces => self.namespaces.is_complete,
            Watch::UnscheduledPods { namespace } => {
                self.unscheduled_pods.get(namespace).is_some_and(|it| it.is_complete)
            }
            Watch::AwaitedPods { namespace, labels } => self.complete_view_of(namespace, labels).is_some(),
            Watch::DaemonSets { namespace } => self.daemon_sets.get(namespace).is_some_and(|it| it.is_complete),
        }
    }

    fn complete_view_of(&self, namespace: &str, labels: &str) -> Option<&AwaitedPods> {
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

    /// False until the first list of Nodes has ended: what is on those happened before the controller came.
    pub fn has_listed_nodes(&self) -> bool {
        self.nodes.has_been_complete
    }

    pub fn node_listings(&self) -> u64 {
        self.nodes.listings
    }

    pub fn knows_namespaces(&self) -> bool {
        self.namespaces.is_complete || !self.watches.contains(&Watch::Namespaces)
    }

    /// A retired gate waits for nothing, so its Pods are not watched.
    pub fn knows_pods_of(&self, gate: &Gate<'_>) -> bool {
        let knows = |query: &PodQuery<'_>| {
            self.complete_view_of(query.namespace, &query.labels.to_string()).is_some()
                && self.knows(&Watch::DaemonSets { namespace: query.namespace.to_owned() })
        };
        gate.retired || gate.ready_when.pod_queries().all(knows)
    }

    /// The awaited DaemonSet that could not get a Pod on a node that the gate holds.
    pub fn locked_out_by(&self, gate: &Gate<'_>) -> Option<&str> {
        self.locked_out.get(gate.name).map(String::as_str)
    }

    /// Returns the objects that need another look. They are sorted, so that replicas take them in the same order.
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

    /// Takes the answer to a write, unless the watch has brought something newer. Returns whether it is now the latest.
    pub fn store_written(&mut self, write: &Write, object: DynamicObject) -> bool {
        let answer = match write.key {
            Key::Node(_) => pruning::node(object, &self.node_fields),
            Key::Pod { .. } => pruning::unscheduled_pod(object),
        };
        let known = self.get_mut(&write.key).filter(|it| [&write.version, &answer.version].contains(&&it.version));
        known.map(|known| *known = answer).is_some()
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
        Ok(found.ok_or("it is not yet known")?.clone())
    }

    fn pods(&self, namespace: &str, selector: &str, node: &str) -> Result<Vec<Pod>, String> {
        let pods = self.complete_view_of(namespace, selector).ok_or("the view of Pods is incomplete")?;
        Ok(pods.on(node).cloned().collect())
    }
}
