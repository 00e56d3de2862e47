//! The change to the nodes, and the cluster once it is made.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use policy_core::model::{Selector, Taint};
use serde_json::{Value, json};

use super::Predictor;
use crate::messages::some_of;
use crate::scheduler::{Node, Placement, Scheduler, Virtual};
use crate::simulation::request_for;
use crate::values::items;
use crate::{Cause, NodeTaint, Snapshot};

pub enum Change<'c> {
    Taint(Vec<TaintEdit>),
    /// A drain also stands for deleting the nodes, so no new Pod is scheduled on them.
    Drain {
        pods: Option<Selector<'c>>,
        ignores_budgets: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum TaintEdit {
    /// The taint replaces a taint with the same key and effect.
    Add(NodeTaint),
    /// An empty effect matches every effect. The value is ignored.
    Remove(NodeTaint),
}

impl TaintEdit {
    /// Parses kubectl's forms. `key=value:Effect` and `key:Effect` add a taint. Either form, or just `key`, followed by
    /// `-` removes a taint.
    pub fn parse(text: &str) -> Result<Self> {
        let removed = text.strip_suffix('-');
        let taint = Taint::parse(removed.unwrap_or(text)).map_err(|fault| anyhow!("{text} is not a taint: {fault}"))?;
        ensure!(
            removed.is_some() || taint.effect.is_some(),
            "the effect is missing from the taint {text}. Add :NoSchedule, :NoExecute or :PreferNoSchedule"
        );
        let effect = taint.effect.map(|effect| effect.as_str().to_owned()).unwrap_or_default();
        let taint = NodeTaint { key: taint.key.to_owned(), value: taint.value.unwrap_or_default().to_owned(), effect };
        Ok(if removed.is_some() { Self::Remove(taint) } else { Self::Add(taint) })
    }

    /// Whether this removes or replaces that entry of a Node's taints.
    fn names(&self, entry: &Value) -> bool {
        let (Self::Add(taint) | Self::Remove(taint)) = self;
        entry["key"] == taint.key && (taint.effect.is_empty() || entry["effect"] == taint.effect)
    }

    pub fn added(&self) -> Option<&NodeTaint> {
        if let Self::Add(taint) = self { Some(taint) } else { None }
    }
}

/// Writes the edit as `kubectl taint` takes it.
impl fmt::Display for TaintEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(taint) => write!(f, "{taint}"),
            Self::Remove(taint) => write!(f, "{taint}-"),
        }
    }
}

pub(super) struct Cluster<'s> {
    pub scheduler: Scheduler<'s>,
    /// The changed nodes, by index into `scheduler.hosts`.
    pub changed: BTreeMap<usize, ChangedNode>,
}

pub(super) struct ChangedNode {
    pub before: Arc<Node>,
    pub added_taints: Vec<NodeTaint>,
    pub is_drained: bool,
}

impl<'s> Cluster<'s> {
    pub fn read(snapshot: &'s Snapshot) -> Result<Self> {
        Ok(Self { scheduler: Scheduler::new(snapshot)?, changed: BTreeMap::new() })
    }

    pub fn node(&self, host: usize) -> &Node {
        &self.scheduler.hosts[host].node
    }

    pub fn name_of(&self, host: usize) -> &str {
        &self.node(host).name
    }

    /// Why a Pod could not stay on a node that the scheduler may give it.
    pub fn reason_not_to_stay(&self, placement: &Placement, host: usize) -> Option<Cause> {
        let is_unfit = |kind| kind == Virtual::Fargate || placement.is_daemon();
        let Some(changed) = self.changed.get(&host) else {
            return self.node(host).virtual_kind().is_some_and(is_unfit).then_some(Cause::VirtualNode);
        };
        let evicting = changed.added_taints.iter().find(|taint| placement.is_evicted_by(&taint.as_taint()));
        let evicting = evicting.map(|taint| Cause::Taint { taint: taint.clone(), tolerated_by: None });
        changed.is_drained.then_some(Cause::Cordon).or(evicting)
    }
}

impl Predictor<'_> {
    pub(super) fn change_nodes(&mut self, change: &Change<'_>, names: &[&str]) -> Result<()> {
        let (names, hosts) = (HashSet::<&str>::from_iter(names.iter().copied()), &self.cluster.scheduler.hosts);
        let chosen: Vec<_> = (0..hosts.len()).filter(|&host| names.contains(self.cluster.name_of(host))).collect();
        if let Change::Taint(edits) = change {
            self.check_edits(edits, &chosen)?;
        }
        let mut overruled = BTreeMap::<_, Vec<_>>::new();
        for index in chosen {
            let host = &mut self.cluster.scheduler.hosts[index];
            let (object, mut node) = (host.object, host.object.value());
            match change {
                Change::Drain { .. } => json_patch::merge(&mut node, &json!({"spec": {"unschedulable": true}})),
                Change::Taint(edits) => {
                    let mut request = request_for(object, node, true);
                    edit_taints(&mut request["object"], edits);
                    let verdict =
                        self.what_if.admission.admit(&request, &self.what_if.snapshot.surroundings(object))?;
                    let asked = request["object"].take();
                    if verdict
                        .changed
                        .as_ref()
                        .is_some_and(|it| items(&it["spec"]["taints"]) != items(&asked["spec"]["taints"]))
                    {
                        overruled.entry(verdict.applied.join(", ")).or_default().push(&object.identity.name);
                    }
                    node = verdict.changed.unwrap_or(asked);
                }
            }
            let before = host.change_node(&node)?;
            let added_taints =
                host.node.taints.iter().filter(|taint| !before.taints.contains(taint)).cloned().collect();
            let is_drained = matches!(change, Change::Drain { .. });
            self.cluster.changed.insert(index, ChangedNode { before, added_taints, is_drained });
            self.prediction.nodes.push(object.identity.name.clone());
        }
        for (entries, nodes) in overruled {
            let note = format!(
                "When you change the taints of {}, the settings change them too, because of {entries}. This \
                 prediction includes those changes.",
                some_of(&nodes)
            );
            self.prediction.notes.push(note);
        }
        Ok(())
    }

    /// Removing a taint that no node has is an error, as in kubectl, because it is most likely a typo.
    fn check_edits(&mut self, edits: &[TaintEdit], hosts: &[usize]) -> Result<()> {
        let nodes = hosts.iter().map(|&host| self.cluster.scheduler.hosts[host].object.value());
        let present: Vec<_> = nodes.flat_map(|node| items(&node["spec"]["taints"]).to_vec()).collect();
        for edit in edits {
            let is_there = present.iter().any(|entry| edit.names(entry));
            match edit {
                TaintEdit::Remove(taint) => ensure!(
                    is_there,
                    "none of these nodes has the taint {taint}, so it cannot be removed. To see the taints of the \
                     nodes: kubectl placement pools"
                ),
                TaintEdit::Add(NodeTaint { key, effect, .. }) => {
                    let notes = &mut self.prediction.notes;
                    notes.extend(is_there.then(|| {
                        format!(
                            "Some of these nodes have a taint {key}:{effect} already, so kubectl needs --overwrite."
                        )
                    }));
                    notes.extend(
                        (effect == "PreferNoSchedule").then(|| "PreferNoSchedule keeps no Pod off a node.".to_owned()),
                    );
                }
            }
        }
        Ok(())
    }
}

fn edit_taints(node: &mut Value, edits: &[TaintEdit]) {
    let kept = items(&node["spec"]["taints"]).iter().filter(|entry| !edits.iter().any(|edit| edit.names(entry)));
    let added = edits
        .iter()
        .filter_map(TaintEdit::added)
        .map(|it| json!({"key": it.key, "value": it.value, "effect": it.effect}));
    let taints: Vec<_> = kept.cloned().chain(added).collect();
    json_patch::merge(node, &json!({"spec": {"taints": taints}}));
}
