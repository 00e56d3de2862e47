//! Gates that a plan drops or changes, and what becomes of the nodes that they hold.
//!
//! The new settings end those holds or take them over by themselves, at a node's next update. The plan makes that
//! update at once.

use std::collections::BTreeSet;

use anyhow::Result;
use policy_cluster::Snapshot;
use policy_core::Arena;
use policy_core::settings::NodeSettings;
use serde::Serialize;
use serde_json::{Value, json};

use crate::holds::{self, successor, supersedes};
use crate::installed::Record;
use crate::{Loaded, Target};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GateChanges {
    pub retired: BTreeSet<String>,
    pub released_nodes: Vec<String>,
    /// The gates that stay, but with a different taint, cordon or label.
    pub changed: BTreeSet<String>,
    pub nodes_kept_held: Vec<String>,
    /// The nodes whose hold passes from a retired gate to a new one, as after a rename.
    pub nodes_handed_over: Vec<String>,
    /// The held nodes that have the first format of the marks, and get the current one.
    pub nodes_marked_again: Vec<String>,
    /// The held nodes that are ready under the new settings, or that their gate no longer matches.
    pub nodes_no_longer_held: Vec<String>,
    /// The nodes that lose a retired gate's mark `released-by`.
    pub unmarked_nodes: Vec<String>,
    /// The messages of the harms that evict Pods.
    pub evictions: Vec<String>,
    #[serde(skip)]
    pub(super) warnings: Vec<String>,
    /// Whether a node has a hold of a former gate that only the installed settings can explain.
    #[serde(skip)]
    pub(super) has_unrecorded_holds: bool,
    /// Whether the plan must update nodes.
    #[serde(skip)]
    pub(super) changes_nodes: bool,
    /// The retired and the changed gates, as settings. This includes those of an earlier run that did not finish.
    #[serde(skip)]
    pub(super) former: Vec<Value>,
}

impl GateChanges {
    pub(super) fn new(earlier: &[Target], journaled: &[Value], next: &NodeSettings<'_>, snapshot: &Snapshot) -> Self {
        let (arena, mut changes) = (Arena::new(), Self { former: journaled.to_vec(), ..Self::default() });
        let nodes = || snapshot.of_core_kind("Node").map(|node| (&node.identity.name, node.value()));
        for mut old in earlier.iter().flat_map(|target| target.acting_settings(&arena).nodes.gates) {
            if next.gates.iter().any(|new| supersedes(new, &old)) {
                continue;
            }
            if successor(next, old.name).is_none() || old.retired {
                changes.retired.insert(old.name.to_owned());
            } else {
                changes.changed.insert(old.name.to_owned());
                // A node that an earlier release holds during the change loses its marks, and keeps the old taint.
                // Adopting that taint is safe only if no node has the taint from its pool.
                if !nodes().any(|(_, node)| holds::has_foreign_taint(&node, &old)) {
                    old.adopt = Some(true);
                }
            }
            let former = holds::to_value(&old);
            if !changes.former.contains(&former) {
                changes.former.push(former);
            }
        }
        // A node can get a former gate's hold after the plan is made.
        changes.changes_nodes = !changes.former.is_empty();
        nodes().for_each(|(name, node)| changes.add_node(name, &node, next));
        changes
    }

    fn add_node(&mut self, name: &str, node: &Value, next: &NodeSettings<'_>) {
        let settled = holds::settled(node, &self.former, next);
        if settled == *node {
            return;
        }
        let recorded = holds::with_former_holds_recorded(node, &self.former, next);
        let (before, after) = (holds::holders(&recorded, next), holds::holders(&settled, next));
        let gone = Vec::from_iter(before.iter().filter(|gate| successor(next, gate).is_none()));
        self.retired.extend(gone.iter().map(|gate| (**gate).to_owned()));
        self.has_unrecorded_holds |= recorded != *node;
        self.changes_nodes = true;
        let is_changed = |gate: &&str| self.changed.contains(*gate);
        let list = if !gone.is_empty() && !after.is_subset(&before) {
            &mut self.nodes_handed_over
        } else if !gone.is_empty() || (before.is_empty() && node["spec"] != settled["spec"]) {
            &mut self.released_nodes
        } else if !before.is_subset(&after) {
            self.warn_of_unknown_taints(name, node, next);
            &mut self.nodes_no_longer_held
        } else if after.iter().any(is_changed) {
            &mut self.nodes_kept_held
        } else if after.is_empty() {
            &mut self.unmarked_nodes
        } else {
            &mut self.nodes_marked_again
        };
        list.push(name.to_owned());
    }

    /// The first format of the marks does not say which taint a gate had when it held the node.
    fn warn_of_unknown_taints(&mut self, name: &str, node: &Value, next: &NodeSettings<'_>) {
        let taints = Vec::from_iter(holds::taints_on(node)).join(", ");
        let unchanged = next.gates.iter().filter(|gate| !self.changed.contains(gate.name) && !taints.is_empty());
        for gate in unchanged.filter(|gate| holds::has_only_marks(node, gate)) {
            self.warnings.push(format!(
                "The node {name} is marked as held by gate {}, but has none of the gate's taints. The node \
                 will keep {taints}. If an earlier version of the gate added one of these taints, add that \
                 taint to the gate's `taints`.",
                gate.name
            ));
        }
    }
}

/// If `next` has no gate to take their holds over, returns the revision with its gates retired. They then hold no more
/// nodes while their objects are being deleted.
pub(super) fn interim_record(record: &Record, next: Option<&Target>) -> Result<Option<Record>> {
    let arena = Arena::new();
    let mut settings = record.loaded.read(&arena)?;
    let has_successor = next.is_some_and(|it| !it.acting_settings(&arena).nodes.gates.is_empty());
    if record.loaded.is_monitor() || has_successor || settings.nodes.gates.iter().all(|gate| gate.retired) {
        return Ok(None);
    }
    settings.nodes.gates.iter_mut().for_each(|gate| gate.retired = true);
    let mut loaded = Loaded { settings: settings.to_value(), ..record.loaded.clone() };
    // The plan cleans up by itself, and the installed images may be too old to know the installation's name.
    loaded.chart_values["cleanUpNodes"] = false.into();
    // The interim revision uses the new images, because the old images may be broken.
    if let Some(Target { options, .. }) = next.filter(|next| next.engine == record.engine) {
        json_patch::merge(&mut loaded.chart_values, &json!({"image": options.image}));
        if options.has_controller() && !loaded.chart_values["controller"]["image"].is_null() {
            loaded.chart_values["controller"]["image"] = options.controller.image.as_str().into();
        }
    }
    Ok(Some(Record { loaded, ..record.clone() }))
}
