//! The nodes that an installation's gates hold, and whether they are stuck.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;
use policy_analysis::fix::some_of;
use policy_analysis::{Detail, Hold, Inquiry, Object, Snapshot, open_without_pod_note, shell_word, with_gate_states};
use policy_core::model::marks;
use policy_core::{Arena, Settings};
use serde::Serialize;

use crate::cluster::snapshot::NODES;
use crate::cluster::{Api, annotation};
use crate::{Inventory, holds};

/// A pool of one or two nodes is held as a whole at every start.
const FEWEST_NODES_OF_A_STUCK_POOL: usize = 3;
/// As long as cluster-autoscaler waits for a node.
const MINUTES_UNTIL_A_POOL_IS_STUCK: i64 = 15;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldNode {
    pub node: String,
    #[serde(flatten)]
    pub hold: Hold,
}

pub fn held_nodes(api: &Api, snapshot: &Snapshot, settings: &Settings<'_>) -> Result<Vec<HeldNode>> {
    // A snapshot lacks the `managedFields`, which tell since when a node is held.
    let mut in_full = BTreeMap::new();
    if snapshot.gap_in("Node").is_none() {
        api.for_each(NODES, "", marks::WAITING, |node| {
            let node = Object::new(&node, NODES, "", "in the cluster".to_owned(), Detail::Everything);
            in_full.insert(node.identity.name.clone(), node);
        })?;
    }
    let all_settings = [settings];
    let (inquiry, mut held) = (Inquiry::new(snapshot, &all_settings, Timestamp::now()), Vec::new());
    for node in snapshot.of_core_kind("Node") {
        let name = &node.identity.name;
        let holds = inquiry.holds_on(in_full.get(name).unwrap_or(node)).into_iter();
        held.extend(holds.filter(|hold| hold.mode.is_some()).map(|hold| HeldNode { node: name.clone(), hold }));
    }
    Ok(held)
}

/// A sentence for each continuous gate that leaves nodes open though their Pod is not Ready.
pub fn open_without_pod(snapshot: &Snapshot, settings: &Settings<'_>) -> Vec<String> {
    let all_settings = [settings];
    let (inquiry, mut by_gate) =
        (Inquiry::new(snapshot, &all_settings, Timestamp::now()), BTreeMap::<_, Vec<_>>::new());
    for node in snapshot.of_core_kind("Node") {
        inquiry
            .open_without_pod(node)
            .into_iter()
            .for_each(|key| by_gate.entry(key).or_default().push(&node.identity.name));
    }
    by_gate.iter().map(|((gate, lack), nodes)| open_without_pod_note(gate, lack, &some_of(nodes))).collect()
}

pub fn skipped_nodes(snapshot: &Snapshot) -> Vec<String> {
    let skipped = snapshot.of_core_kind("Node").filter(|node| annotation(&node.value(), marks::SKIP) == "true");
    skipped.map(|node| node.identity.name.clone()).collect()
}

/// Nodes that are held past their `timeout`, and gates that have long held every node that they match.
pub fn stuck(held: &[HeldNode], snapshot: &Snapshot, settings: &Settings<'_>) -> Vec<String> {
    let mut matching = BTreeMap::<String, usize>::new();
    for node in snapshot.of_core_kind("Node").take_while(|_| !held.is_empty()) {
        with_gate_states(snapshot, &[settings], node, |gates| {
            gates
                .iter()
                .filter(|it| it.matches)
                .for_each(|it| *matching.entry(it.gate.name.to_owned()).or_default() += 1);
        });
    }
    let mut problems = Vec::new();
    for (gate, matching) in matching {
        let nodes_where = |test: fn(&Hold) -> bool| -> Vec<_> {
            held.iter().filter(|it| it.hold.gate == gate && test(&it.hold)).map(|it| &it.node).collect()
        };
        let overdue = nodes_where(|hold| hold.has_timed_out);
        if let Some(first) = overdue.first() {
            problems.push(format!(
                "gate {gate} holds {} past its timeout, so its waker or controller is not at work. \
                 To free a node now: kubectl placement release {}",
                some_of(&overdue),
                shell_word(first)
            ));
        }
        let long_held = nodes_where(|hold| hold.seconds >= Some(MINUTES_UNTIL_A_POOL_IS_STUCK * 60));
        if long_held.len() >= matching.max(FEWEST_NODES_OF_A_STUCK_POOL) {
            problems.push(format!(
                "gate {gate} holds all {matching} nodes that it matches, and none has been ready for \
                 {MINUTES_UNTIL_A_POOL_IS_STUCK} minutes. Its agent is down, or its readyWhen is wrong. \
                 To see which: kubectl placement why {}",
                shell_word(&format!("node/{}", long_held[0]))
            ));
        }
    }
    problems
}

/// Nothing will ever release a node whose marks name a gate that no installation runs.
pub fn unknown_gates(inventory: &Inventory, snapshot: &Snapshot) -> Vec<String> {
    let (arena, mut known) = (Arena::new(), Vec::new());
    for installed in &inventory.installations {
        let acting = installed.records.iter().filter(|it| !it.loaded.is_monitor());
        let gates = acting.filter_map(|it| it.loaded.read(&arena).ok()).flat_map(|it| it.nodes.gates);
        known.extend(gates.map(|gate| gate.name));
        // The run that did not finish is reported, and releases these.
        known.extend(installed.journal.iter().flat_map(|it| &it.former_gates).filter_map(|it| it["name"].as_str()));
    }
    let mut by_gate = BTreeMap::<_, (BTreeSet<_>, BTreeSet<_>)>::new();
    for node in snapshot.of_core_kind("Node") {
        let value = node.value();
        for gate in holds::marks_on(&value).filter(|gate| !known.contains(gate)) {
            let (nodes, taints) = by_gate.entry(gate.to_owned()).or_default();
            nodes.insert(&node.identity.name);
            taints.extend(holds::taints_on(&value));
        }
    }
    let problem = |(gate, (nodes, taints)): (String, (BTreeSet<_>, BTreeSet<_>))| {
        let taints = if taints.is_empty() { "none".to_owned() } else { Vec::from_iter(taints).join(", ") };
        format!(
            "gate {gate} has marked {}, and no installation runs that gate, so the hold will never end. \
             To clear its marks and its cordon: kubectl placement release -l {} --gate {}. \
             That leaves its taints, which are among these: {taints}",
            some_of(&Vec::from_iter(nodes)),
            marks::WAITING,
            shell_word(&gate)
        )
    };
    by_gate.into_iter().map(problem).collect()
}
