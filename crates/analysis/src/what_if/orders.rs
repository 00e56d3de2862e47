//! An order that does harm: every step for JSON, and the deciding steps for people.

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashMap;
use policy_cluster::{Name, QualifiedIdentity, ZONE_LABEL};
use policy_simulator::{Action, Nodes, Plan, Simulator, Step};
use serde::{Serialize, Serializer};

use super::{Effect, Impact};

/// How many earlier steps a sentence names.
const STEPS_NAMED: usize = 3;

pub struct Order {
    steps: Vec<Step>,
    /// By controller.
    owners: Vec<QualifiedIdentity>,
    nodes: Arc<Nodes>,
    /// By namespace and Pod, the last step that evicts the Pod or tries to schedule it.
    places: OnceCell<HashMap<(Name, Name), usize>>,
}

impl Order {
    pub(super) fn new(simulator: &Simulator<'_>, plan: &Plan<'_>, mut steps: Vec<Step>) -> Self {
        steps.shrink_to_fit();
        let owners = simulator.controllers().iter().map(|it| it.workload).collect();
        Self { steps, owners, nodes: plan.before.clone(), places: OnceCell::new() }
    }

    /// `pod` is the Pod that shows the harm.
    pub(super) fn in_words(&self, impact: &Impact, pod: Name) -> String {
        let name = |pod: Name| match pod.trim_end_matches('+') {
            old if pod == old => old.to_owned(),
            old => format!("the new {old}"),
        };
        if impact.effect == Effect::Down {
            return format!("This happens if {} is evicted before any new Pod of the workload is Ready.", name(pod));
        }
        if impact.effect == Effect::Refused {
            return "This happens if other Pods of the namespace are created first.".to_owned();
        }
        let places = self.places.get_or_init(|| {
            let deciding = self
                .steps
                .iter()
                .zip(0..)
                .filter(|(it, _)| matches!(it.action, Action::Schedule | Action::Evict | Action::Delete));
            deciding
                .filter_map(|(it, at)| Some(((self.owners[it.controller?].identity.namespace, it.pod?), at)))
                .collect()
        });
        let end = places.get(&(impact.workload.identity.namespace, pod)).copied().unwrap_or(self.steps.len());
        let is_placed = |it: &&Step| it.action == Action::Schedule && it.node.is_some();
        let earlier = self.steps[..end]
            .iter()
            .rev()
            .filter(is_placed)
            .filter_map(|it| Some(format!("{} on {}", name(it.pod?), self.nodes[it.node?].name)));
        let mut earlier: Vec<_> = earlier.take(STEPS_NAMED + 1).collect();
        let after = if earlier.len() > STEPS_NAMED { ", after others that -o json lists" } else { "" };
        earlier.truncate(STEPS_NAMED);
        earlier.reverse();
        match earlier.is_empty() {
            true => format!("This happens if {} comes first.", name(pod)),
            false => {
                format!("This happens if these are scheduled before {}{after}: {}.", name(pod), earlier.join(", then "))
            }
        }
    }
}

impl Serialize for Order {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Written {
            step: &'static str,
            namespace: Option<Name>,
            kind: Option<Name>,
            name: Option<Name>,
            pod: Option<Name>,
            node: Option<Name>,
            tied_nodes: Vec<Name>,
            #[serde(skip_serializing_if = "Option::is_none")]
            zone: Option<Name>,
        }
        serializer.collect_seq(self.steps.iter().map(|it| {
            let step = match it.action {
                Action::Evict => "evict",
                Action::Delete => "delete",
                Action::Gone => "gone",
                Action::Schedule => "schedule",
                Action::Ready => "ready",
                Action::Restart => "restart",
                Action::Join => "join",
                Action::Cordon => "cordon",
                Action::Reimage => "reimage",
                Action::Remove => "remove",
            };
            let (owner, name_of) = (it.controller.map(|id| self.owners[id].identity), |node| self.nodes[node].name);
            Written {
                step,
                namespace: owner.map(|it| it.namespace),
                kind: owner.map(|it| it.kind),
                name: owner.map(|it| it.name),
                zone: it
                    .node
                    .filter(|_| it.action == Action::Join)
                    .and_then(|node| self.nodes[node].labels.get(ZONE_LABEL)),
                pod: it.pod,
                node: it.node.map(name_of),
                tied_nodes: it.tied.iter().copied().map(name_of).collect(),
            }
        }))
    }
}
