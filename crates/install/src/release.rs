//! Releases held nodes by hand: plans the changes to each node, and makes them in one conditional update.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use policy_analysis::shell_word;
use policy_core::model::marks;
use policy_core::settings::{Gate, Mode};
use policy_core::{Arena, Settings};
use serde_json::{Value, json};

use crate::cluster::{Api, Refusal, items, text};
use crate::installed::Installed;
use crate::{Deadline, holds};

/// The gates of every installation, and which of them the user has chosen.
pub struct Gates<'a> {
    /// Each gate, and whether it acts. A gate in monitor mode does not act.
    known: Vec<(Gate<'a>, bool)>,
    /// The chosen gate. `None` chooses every gate.
    only: Option<&'a str>,
}

/// The plan for releasing one node.
pub struct Release {
    pub node: String,
    pub gates: Vec<String>,
    /// The continuous gates that would hold the node again. Because of them, the node needs the skip annotation.
    pub skipped_for: Vec<String>,
    /// Lines such as `remove the taint a:NoSchedule`. Empty if the node needs no update.
    pub changes: Vec<String>,
    /// What stays on the node, and why.
    pub notes: Vec<String>,
    /// Whether one of the chosen gates still holds the node afterwards.
    pub stays_held: bool,
    before: Value,
    after: Value,
}

impl<'a> Gates<'a> {
    pub fn of(installations: &[Installed], only: Option<&'a str>, arena: &'a Arena) -> Result<Self> {
        let mut known = Vec::new();
        // After an interrupted apply, a node may have the taints of any revision.
        for record in installations.iter().flat_map(|it| &it.records) {
            let Settings { nodes, .. } = record.loaded.read(arena)?;
            known.extend(nodes.gates.into_iter().map(|gate| (gate, !record.loaded.is_monitor())));
        }
        Ok(Self { known, only })
    }

    /// Returns the names of the installed gates, and of the gates in the marks of `nodes`.
    pub fn names<'n>(&'n self, nodes: &'n [Value]) -> BTreeSet<&'n str> {
        self.known.iter().map(|(gate, _)| gate.name).chain(nodes.iter().flat_map(holds::gates_in_marks)).collect()
    }

    /// Returns the gates that have marked the node, or that adopt one of its taints.
    fn holding<'n>(&'n self, node: &'n Value) -> BTreeSet<&'n str> {
        let adopts =
            |gate: &Gate<'_>| holds::state_satisfies(node, gate, |it| it.matches && it.adopts && it.taint.is_some());
        let adopting = self.known.iter().filter(|(gate, acts)| *acts && adopts(gate)).map(|(gate, _)| gate.name);
        holds::gates_in_marks(node).chain(adopting).collect()
    }

    fn is_chosen(&self, gate: &str) -> bool {
        self.only.is_none_or(|only| only == gate)
    }

    pub fn plan(&self, node: &Value) -> Release {
        let (chosen, others): (Vec<_>, Vec<_>) = self.holding(node).into_iter().partition(|gate| self.is_chosen(gate));
        let mut release = Release {
            node: text(&node["metadata"]["name"]).to_owned(),
            gates: chosen.iter().map(|gate| (*gate).to_owned()).collect(),
            skipped_for: chosen
                .iter()
                .filter(|gate| self.would_hold_again(gate, node))
                .map(|gate| (*gate).to_owned())
                .collect(),
            changes: Vec::new(),
            notes: Vec::new(),
            stays_held: false,
            before: node.clone(),
            after: node.clone(),
        };
        if let (Some(gate), Some(other)) = (release.skipped_for.first(), others.first()) {
            let note = format!(
                "Gate {gate} is continuous, so only the skip annotation can release the node. The annotation \
                 would also end the hold of gate {other}. To release the node from both gates, leave out \
                 --gate."
            );
            return Release { notes: vec![note], stays_held: true, skipped_for: Vec::new(), ..release };
        }
        chosen.iter().for_each(|gate| self.remove_hold(gate, &mut release));
        if !release.skipped_for.is_empty() {
            json_patch::merge(&mut release.after, &json!({"metadata": {"annotations": {marks::SKIP: "true"}}}));
        }
        release.changes = changes(node, &release.after);
        release.notes.extend(others.iter().map(|gate| format!("Gate {gate} still holds the node.")));
        self.add_notes_on_leftovers(&mut release);
        release
    }

    fn would_hold_again(&self, name: &str, node: &Value) -> bool {
        let mut continuous =
            self.known.iter().filter(|(gate, acts)| *acts && gate.name == name && gate.mode == Mode::Continuous);
        continuous.any(|(gate, _)| holds::state_satisfies(node, gate, |state| state.matches && state.unmet.is_some()))
    }

    fn remove_hold(&self, name: &str, release: &mut Release) {
        let (arena, before) = (Arena::new(), release.after.clone());
        let revisions: Vec<_> = self.known.iter().map(|(gate, _)| gate).filter(|gate| gate.name == name).collect();
        // If no installation has the gate, its taints are unknown. Only its marks and its cordon can be recognised.
        let mut gate =
            revisions.last().map_or_else(|| Gate { name, ..holds::never_ready(&arena) }, |gate| (*gate).clone());
        gate.taints = revisions.iter().flat_map(|gate| gate.taints.clone()).collect();
        // A node that is ready gets the gate's `labels.ready`, as it would on its next update.
        let is_ready = holds::state_satisfies(&before, &gate, |state| state.matches && state.unmet.is_none());
        let needs_mark = !revisions.is_empty() && gate.mode == Mode::Startup && !gate.retired;
        gate.retired |= !is_ready;
        release.after = holds::after_empty_update(&before, gate).unwrap_or(before);
        if needs_mark {
            holds::set_released(&mut release.after, name, true);
        }
        let taints = Vec::from_iter(holds::taints_on(&release.after));
        if revisions.is_empty() && !taints.is_empty() {
            release.notes.push(format!(
                "No installation has a gate named {name}, so this command cannot tell which taints the gate \
                 added. The node keeps {}. To remove a taint: kubectl taint node {} TAINT-",
                taints.join(", "),
                shell_word(&release.node)
            ));
        }
    }

    fn add_notes_on_leftovers(&self, release: &mut Release) {
        let node = &release.after;
        if holds::gates_in_marks(node).any(|gate| self.is_chosen(gate)) {
            release.stays_held = true;
            release.notes.push("The node stays cordoned, because it is being removed from the cluster.".to_owned());
        } else if node["spec"]["unschedulable"] == true && node["metadata"]["annotations"][marks::CORDONED_BY].is_null()
        {
            let node = shell_word(&release.node);
            release.notes.push(format!(
                "The node stays cordoned, because no gate added the cordon. To uncordon the node: kubectl \
                 uncordon {node}"
            ));
        }
        let chosen = self.known.iter().map(|(gate, _)| gate).filter(|gate| self.is_chosen(gate.name));
        for gate in chosen.filter(|gate| holds::has_foreign_taint(&release.before, gate)) {
            release.stays_held = true;
            release.notes.push(format!(
                "The node has a taint of gate {}, but the gate did not add the taint. The taint may come \
                 from the node's pool. Remove the taint from the pool, or set `adopt: true` on the gate.",
                gate.name
            ));
        }
    }

    /// Makes the changes that were shown. Returns the gates whose hold admission has put back, normally none.
    pub fn execute_plan(&self, api: &Api, shown: &Release, deadline: Deadline) -> Result<Vec<String>> {
        let mut release = self.plan(&shown.before);
        let attempt = || {
            let conflict = match api.write_difference(&release.before, &release.after) {
                Ok(stored) => return Ok(Ok(stored)),
                // A patch that removes a missing field gets a 422 before the API server compares resource versions.
                Err(error) if matches!(Refusal::code_of(&error), Some(409 | 422)) => error,
                Err(error) => return Err(error),
            };
            let newer = api.get(&release.before)?.context("the node no longer exists")?;
            if newer["metadata"]["resourceVersion"] == release.before["metadata"]["resourceVersion"] {
                return Err(conflict);
            }
            release = self.plan(&newer);
            if release.gates.is_empty() {
                return Ok(Ok(newer));
            }
            if release.changes != shown.changes || newer["metadata"]["uid"] != shown.before["metadata"]["uid"] {
                bail!("the node has changed after the plan was shown. Run this command again to see the new plan");
            }
            Ok(Err(conflict))
        };
        let stored = deadline.poll(attempt, Result::is_ok)??;
        let before = self.holding(&shown.after);
        Ok(self.holding(&stored).into_iter().filter(|gate| !before.contains(gate)).map(str::to_owned).collect())
    }
}

/// Describes each difference between two versions of a node, for the user.
fn changes(before: &Value, after: &Value) -> Vec<String> {
    let gone = items(&before["spec"]["taints"]).iter().filter(|taint| !items(&after["spec"]["taints"]).contains(taint));
    let mut lines: Vec<_> =
        gone.map(|it| format!("remove the taint {}:{}", text(&it["key"]), text(&it["effect"]))).collect();
    lines.extend(
        (before["spec"]["unschedulable"] != after["spec"]["unschedulable"]).then(|| "uncordon the node".to_owned()),
    );
    for noun in ["label", "annotation"] {
        let [old, new] = [before, after].map(|node| &node["metadata"][format!("{noun}s")]);
        let keys: BTreeSet<_> =
            [old, new].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
        lines.extend(keys.into_iter().filter(|key| old[key] != new[key]).map(|key| match new[key].as_str() {
            Some(value) => format!("set the {noun} {key}={value}"),
            None => format!("remove the {noun} {key}"),
        }));
    }
    lines
}
