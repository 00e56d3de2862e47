//! Gates that a plan drops or changes.
//!
//! Removing a gate would leave its nodes held forever, so the gate is first retired until they are released. Changing a
//! gate's taint would release its nodes too early, so for a moment the gate uses both the old and the new taint.

use std::collections::BTreeSet;

use anyhow::Result;
use policy_analysis::Snapshot;
use policy_core::settings::{Gate, NodeSettings};
use policy_core::{Arena, Settings};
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
    /// The held nodes that are ready under the new settings, or that their gate no longer matches.
    pub nodes_no_longer_held: Vec<String>,
    /// The nodes that lose a retired gate's mark `released-by`.
    pub unmarked_nodes: Vec<String>,
    /// A message for each gate that would evict Pods from all of its nodes. If there is any, `apply` needs `--force`.
    pub evictions: Vec<String>,
    #[serde(skip)]
    pub(super) warnings: Vec<String>,
    /// The retired gates, as settings.
    #[serde(skip)]
    pub(super) dropped: Vec<Value>,
    /// The retired and the changed gates, as settings. This includes those of an earlier run that did not finish.
    #[serde(skip)]
    pub(super) former: Vec<Value>,
}

impl GateChanges {
    pub(super) fn new(earlier: &[Target], journaled: &[Value], next: &NodeSettings<'_>, snapshot: &Snapshot) -> Self {
        let (arena, mut changes) = (Arena::new(), Self { former: journaled.to_vec(), ..Self::default() });
        let nodes = || snapshot.of_core_kind("Node").map(|node| (&node.identity.name, node.value()));
        for old in earlier.iter().flat_map(|target| target.acting_settings(&arena).nodes.gates) {
            let Some(mut interim) = interim_gate(&old, next) else { continue };
            if interim.retired {
                changes.retired.insert(old.name.to_owned());
                changes.dropped.push(holds::to_value(&interim));
            } else {
                changes.changed.insert(old.name.to_owned());
                // If the new gate releases a node during the change, the node loses its marks but keeps the old taint.
                // Adopting that taint removes it later. This is safe only if no node has the taint from its pool.
                if !nodes().any(|(_, node)| holds::has_foreign_taint(&node, &old)) {
                    interim.adopt = Some(true);
                }
            }
            let former = holds::to_value(&interim);
            if !changes.former.contains(&former) {
                changes.former.push(former);
            }
        }
        for (name, node) in nodes().take_while(|_| !changes.former.is_empty()) {
            changes
                .released_nodes
                .extend(holds::without_former_holds(&node, &changes.dropped, next).map(|_| name.clone()));
            changes
                .unmarked_nodes
                .extend(holds::without_released_marks(&node, &changes.dropped, next).map(|_| name.clone()));
            let mut changed = changes.changed.iter().filter_map(|gate| successor(next, gate));
            changes.nodes_kept_held.extend(changed.any(|gate| holds::is_still_held(&node, gate)).then(|| name.clone()));
        }
        for (name, node) in nodes().take_while(|_| !next.gates.is_empty()) {
            changes.note_end_of_hold(name, &node, next);
        }
        changes
    }

    fn note_end_of_hold(&mut self, name: &String, node: &Value, next: &NodeSettings<'_>) {
        // When holds are ended, each changed gate has already added its new taints to the node.
        let changed: Vec<_> = self.changed.iter().filter_map(|gate| successor(next, gate)).collect();
        let node = &holds::with_complete_holds(node, &changed).unwrap_or_else(|| node.clone());
        if self.released_nodes.contains(name) || holds::without_ended_holds(node, next).is_none() {
            return;
        }
        self.nodes_kept_held.retain(|held| held != name);
        self.nodes_no_longer_held.push(name.clone());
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

/// Returns the form that `old` must take before `next` can replace it, or `None` if `old` need not change.
fn interim_gate<'a>(old: &Gate<'a>, next: &NodeSettings<'a>) -> Option<Gate<'a>> {
    if next.gates.iter().any(|new| supersedes(new, old)) {
        return None;
    }
    let mut interim = old.clone();
    match successor(next, old.name).filter(|_| !old.retired) {
        None => interim.retired = true,
        Some(new) => {
            interim.taints.extend(new.taints.iter().filter(|taint| !old.taints.iter().any(|own| own.names(taint))));
            interim.cordon |= new.cordon;
            interim.allow_eviction |= new.allow_eviction;
        }
    }
    Some(interim)
}

/// Returns the revision with each gate in its interim form, or `None` if no gate needs an interim form.
pub(super) fn interim_record(record: &Record, next: Option<&Target>) -> Result<Option<Record>> {
    let arena = Arena::new();
    let (old, kept) = (record.loaded.read(&arena)?, next.map(|it| it.acting_settings(&arena)).unwrap_or_default());
    let gates = old.nodes.gates.iter().map(|gate| interim_gate(gate, &kept.nodes).unwrap_or_else(|| gate.clone()));
    let nodes = NodeSettings { gates: gates.collect(), ..old.nodes.clone() };
    if record.loaded.is_monitor() || nodes == old.nodes {
        return Ok(None);
    }
    let mut loaded = Loaded { settings: Settings { nodes, ..old }.to_value(), ..record.loaded.clone() };
    // The interim revision uses the new images, because the old images may be broken.
    if let Some(Target { options, .. }) = next.filter(|next| next.engine == record.engine) {
        json_patch::merge(&mut loaded.chart_values, &json!({"image": options.image}));
        if options.has_controller() && !loaded.chart_values["controller"]["image"].is_null() {
            loaded.chart_values["controller"]["image"] = options.controller.image.as_str().into();
        }
    }
    Ok(Some(Record { loaded, ..record.clone() }))
}
