//! Freeing held nodes by hand: what each one loses, and the one conditional write that takes it.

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

/// The gates of every installation, and which of them to lift.
pub struct Gates<'a> {
    /// Each with whether it acts, which it does not in monitor mode.
    known: Vec<(Gate<'a>, bool)>,
    /// `None` is every gate.
    only: Option<&'a str>,
}

/// What freeing one node does.
pub struct Release {
    pub node: String,
    pub gates: Vec<String>,
    /// The continuous gates that would hold the node again, so that it needs the skip annotation.
    pub skipped_for: Vec<String>,
    /// Such as `remove the taint a:NoSchedule`. Empty if there is nothing to write.
    pub changes: Vec<String>,
    /// What stays on the node, and why.
    pub notes: Vec<String>,
    /// Whether one of the chosen gates cannot be lifted.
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

    /// The names of the installed gates, and of those in the marks of `nodes`.
    pub fn names<'n>(&'n self, nodes: &'n [Value]) -> BTreeSet<&'n str> {
        self.known.iter().map(|(gate, _)| gate.name).chain(nodes.iter().flat_map(holds::marks_on)).collect()
    }

    /// The gates that have marked the node, or that take one of its taints for their own.
    fn holding<'n>(&'n self, node: &'n Value) -> BTreeSet<&'n str> {
        let adopts = |gate: &Gate<'_>| holds::state_of(node, gate, |it| it.matches && it.adopts && it.taint.is_some());
        let adopting = self.known.iter().filter(|(gate, acts)| *acts && adopts(gate)).map(|(gate, _)| gate.name);
        holds::marks_on(node).chain(adopting).collect()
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
                "Gate {gate} is continuous, so only the skip annotation frees the node. That would lift gate {other} too. \
                 To do both, leave out --gate."
            );
            return Release { notes: vec![note], stays_held: true, skipped_for: Vec::new(), ..release };
        }
        chosen.iter().for_each(|gate| self.lift(gate, &mut release));
        if !release.skipped_for.is_empty() {
            json_patch::merge(&mut release.after, &json!({"metadata": {"annotations": {marks::SKIP: "true"}}}));
        }
        release.changes = changes(node, &release.after);
        release.notes.extend(others.iter().map(|gate| format!("Gate {gate} goes on holding it.")));
        self.note_what_stays(&mut release);
        release
    }

    fn would_hold_again(&self, name: &str, node: &Value) -> bool {
        let mut continuous =
            self.known.iter().filter(|(gate, acts)| *acts && gate.name == name && gate.mode == Mode::Continuous);
        continuous.any(|(gate, _)| holds::state_of(node, gate, |state| state.matches && state.unmet.is_some()))
    }

    fn lift(&self, name: &str, release: &mut Release) {
        let (arena, before) = (Arena::new(), release.after.clone());
        let revisions: Vec<_> = self.known.iter().map(|(gate, _)| gate).filter(|gate| gate.name == name).collect();
        // Of a gate that no installation knows, only the marks and the cordon can be told from anybody else's.
        let mut lifted =
            revisions.last().map_or_else(|| Gate { name, ..holds::never_ready(&arena) }, |gate| (*gate).clone());
        lifted.taints = revisions.iter().flat_map(|gate| gate.taints.clone()).collect();
        // A node that is ready gets the gate's `labels.ready`, as its next write would give them.
        let is_ready = holds::state_of(&before, &lifted, |state| state.matches && state.unmet.is_none());
        let needs_mark = !revisions.is_empty() && lifted.mode == Mode::Startup && !lifted.retired;
        lifted.retired |= !is_ready;
        release.after = holds::after_write(&before, lifted).unwrap_or(before);
        if needs_mark {
            holds::set_released(&mut release.after, name, true);
        }
        let taints = Vec::from_iter(holds::taints_on(&release.after));
        if revisions.is_empty() && !taints.is_empty() {
            release.notes.push(format!(
                "No installation knows gate {name}, so its taints are not known. The node keeps {}. \
                 To remove one: kubectl taint node {} TAINT-",
                taints.join(", "),
                shell_word(&release.node)
            ));
        }
    }

    fn note_what_stays(&self, release: &mut Release) {
        let node = &release.after;
        if holds::marks_on(node).any(|gate| self.is_chosen(gate)) {
            release.stays_held = true;
            release.notes.push("It stays cordoned, since it is being removed.".to_owned());
        } else if node["spec"]["unschedulable"] == true && node["metadata"]["annotations"][marks::CORDONED_BY].is_null()
        {
            let node = shell_word(&release.node);
            release
                .notes
                .push(format!("Its cordon is somebody else's, and stays. To lift it: kubectl uncordon {node}"));
        }
        for (gate, _) in self
            .known
            .iter()
            .filter(|(gate, _)| self.is_chosen(gate.name) && holds::has_foreign_taint(&release.before, gate))
        {
            release.stays_held = true;
            release.notes.push(format!(
                "It came with the taint of gate {}, which may be its pool's. Remove the taint from the pool, or set adopt: true.",
                gate.name
            ));
        }
    }

    /// Writes what was shown. Returns the gates that admission has put back, which is none if all went well.
    pub fn carry_out(&self, api: &Api, shown: &Release, deadline: Deadline) -> Result<Vec<String>> {
        let mut release = self.plan(&shown.before);
        let attempt = || {
            let conflict = match api.write_difference(&release.before, &release.after) {
                Ok(stored) => return Ok(Ok(stored)),
                // A patch that removes what is gone is invalid before its version is compared.
                Err(error) if matches!(Refusal::code_of(&error), Some(409 | 422)) => error,
                Err(error) => return Err(error),
            };
            let newer = api.get(&release.before)?.context("the node is gone")?;
            if newer["metadata"]["resourceVersion"] == release.before["metadata"]["resourceVersion"] {
                return Err(conflict);
            }
            release = self.plan(&newer);
            if release.gates.is_empty() {
                return Ok(Ok(newer));
            }
            if release.changes != shown.changes || newer["metadata"]["uid"] != shown.before["metadata"]["uid"] {
                bail!("its hold has changed since it was shown: run this command again");
            }
            Ok(Err(conflict))
        };
        let stored = deadline.poll(attempt, Result::is_ok)??;
        let before = self.holding(&shown.after);
        Ok(self.holding(&stored).into_iter().filter(|gate| !before.contains(gate)).map(str::to_owned).collect())
    }
}

/// What differs between two versions of a node, for people.
fn changes(before: &Value, after: &Value) -> Vec<String> {
    let gone = items(&before["spec"]["taints"]).iter().filter(|taint| !items(&after["spec"]["taints"]).contains(taint));
    let mut lines: Vec<_> =
        gone.map(|it| format!("remove the taint {}:{}", text(&it["key"]), text(&it["effect"]))).collect();
    lines.extend(
        (before["spec"]["unschedulable"] != after["spec"]["unschedulable"]).then(|| "lift the cordon".to_owned()),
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
