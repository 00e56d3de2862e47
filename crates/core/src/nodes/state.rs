//! The parts of a Node that the policy changes, and the rules for the marks and for who owns the cordon.

use std::collections::BTreeSet;

use bumpalo::Bump;

use super::view::{NodeView, is_stamped};
use crate::decision::{Action, Change, Decision};
use crate::json::{Edit, Json, Replacement};
use crate::model::held_by::{Entry, Fact};
use crate::model::{Budget, StringMap, Taint, Unreadable, marks};
use crate::settings::{Gate, Section, Source};

pub(super) struct NodeState<'a> {
    pub unschedulable: bool,
    was_unschedulable: bool,
    is_being_deleted: bool,
    taints: Vec<NodeTaint<'a>>,
    taints_changed: bool,
    labels: StringMap<'a>,
    annotations: StringMap<'a>,
    waiting_for: BTreeSet<&'a str>,
    claims: BTreeSet<&'a str>,
    /// The names in those two marks that other installations have put there.
    others_waiting_for: BTreeSet<&'a str>,
    others_claims: BTreeSet<&'a str>,
    released_by: BTreeSet<&'a str>,
    released_by_changed: bool,
    record_changed: bool,
    source: Source<'a>,
    changes: Vec<Change<'a>>,
}

struct NodeTaint<'a> {
    taint: Taint<'a>,
    /// The original JSON. A taint that the policy adds has `None`.
    written: Option<Json<'a>>,
    gains_stamp: bool,
}

impl<'a> NodeTaint<'a> {
    fn to_edit(&self) -> Edit<'a> {
        match self.written {
            None => self.taint.to_edit(self.gains_stamp.then_some(marks::STAMP)),
            Some(_) if self.gains_stamp => {
                Edit::object(self.written, [("timeAdded", Some(Edit::String(marks::STAMP)))])
            }
            Some(written) => Edit::kept(written),
        }
    }
}

impl<'a> NodeState<'a> {
    pub fn read(node: &NodeView<'a>) -> Result<Self, Unreadable> {
        let stored = |&(taint, written)| NodeTaint { taint, written: Some(written), gains_stamp: false };
        let taints = node.taints()?.iter().map(stored).collect();
        let (unschedulable, annotations) = (node.is_unschedulable()?, node.annotations()?.clone());
        Ok(Self {
            unschedulable,
            was_unschedulable: unschedulable,
            is_being_deleted: node.is_being_deleted,
            taints,
            taints_changed: false,
            labels: node.labels()?.clone(),
            waiting_for: node.names_in(marks::WAITING_FOR)?,
            claims: node.names_in(marks::CORDONED_BY)?,
            others_waiting_for: BTreeSet::new(),
            others_claims: BTreeSet::new(),
            released_by: node.names_in(marks::RELEASED_BY)?,
            released_by_changed: false,
            record_changed: false,
            annotations,
            source: Source::whole(Section::Gates),
            changes: Vec::new(),
        })
    }

    /// Sets the entry of the settings to which the next changes are attributed.
    pub fn attribute_to(&mut self, source: Source<'a>) -> &mut Self {
        self.source = source;
        self
    }

    fn note(&mut self, action: Action<'a>) {
        self.changes.push(Change { source: self.source, action });
    }

    pub fn has_any_taint(&self, wanted: &[Taint<'a>], budget: &Budget) -> Result<bool, Unreadable> {
        Taint::any_named(wanted, self.taints.iter().map(|entry| &entry.taint), budget)
    }

    pub fn add_taints(&mut self, taints: &[Taint<'a>], budget: &Budget) -> Result<(), Unreadable> {
        for taint in taints {
            if !self.has_any_taint(&[*taint], budget)? {
                self.taints.push(NodeTaint { taint: *taint, written: None, gains_stamp: false });
                self.taints_changed = true;
                self.note(Action::AddTaint(*taint));
            }
        }
        Ok(())
    }

    pub fn remove_taints(&mut self, patterns: &[Taint<'a>], budget: &Budget) -> Result<(), Unreadable> {
        if self.has_any_taint(patterns, budget)? {
            for entry in std::mem::take(&mut self.taints) {
                if patterns.iter().any(|pattern| pattern.names(&entry.taint)) {
                    self.note(Action::RemoveTaint(entry.taint));
                } else {
                    self.taints.push(entry);
                }
            }
            self.taints_changed = true;
        }
        Ok(())
    }

    /// Puts `STAMP` on the taint. Returns whether the node has the taint.
    pub fn stamp(&mut self, taint: &Taint<'a>, budget: &Budget) -> Result<bool, Unreadable> {
        budget.spend_each(self.taints.len(), taint.cost())?;
        let Some(entry) = self.taints.iter_mut().find(|entry| taint.names(&entry.taint)) else { return Ok(false) };
        entry.gains_stamp = !entry.written.is_some_and(is_stamped);
        if entry.gains_stamp && entry.written.is_some() {
            self.taints_changed = true;
            self.note(Action::StampTaint(*taint));
        }
        Ok(true)
    }

    pub fn labels(&self) -> &StringMap<'a> {
        &self.labels
    }

    /// Sets the labels in `wanted`, and removes the keys of `unwanted` that are not in `wanted`.
    pub fn set_labels(
        &mut self,
        wanted: &[(&'a str, &'a str)],
        unwanted: &[(&'a str, &'a str)],
        budget: &Budget,
    ) -> Result<(), Unreadable> {
        budget.spend_each(wanted.len().saturating_mul(unwanted.len()), 16)?;
        let others = unwanted.iter().filter(|(key, _)| !wanted.iter().any(|(kept, _)| kept == key));
        let removals = others.map(|&(key, _)| (key, None));
        let additions = wanted.iter().map(|&(key, value)| (key, Some(value)));
        for (key, value) in removals.chain(additions) {
            if self.labels.set(key, value) {
                self.note(Action::SetLabel { key, value });
            }
        }
        Ok(())
    }

    pub fn is_waiting_for(&self, gate: &str) -> bool {
        self.waiting_for.contains(gate)
    }

    pub fn set_waiting(&mut self, gate: &'a str, waiting: bool) {
        let changed = if waiting { self.waiting_for.insert(gate) } else { self.waiting_for.remove(gate) };
        if changed {
            self.note(Action::SetMarks);
        }
    }

    /// Keeps the gate's name in the marks for another installation's entry. Unless the entry `is_shared`, this
    /// installation no longer sees the name.
    pub fn leave_to_others(&mut self, entry: Entry<'a>, is_shared: bool) {
        let (own, others) = match entry.fact {
            Fact::Holds => (&mut self.waiting_for, &mut self.others_waiting_for),
            Fact::Cordon => (&mut self.claims, &mut self.others_claims),
            _ => return,
        };
        if if is_shared { own.contains(entry.gate) } else { own.remove(entry.gate) } {
            others.insert(entry.gate);
        }
    }

    /// Sets the installation's `HELD_BY` annotation and label.
    pub fn set_record(&mut self, key: &'a str, entries: Option<&'a str>) {
        self.record_changed = self.annotations.set(key, entries);
        self.labels.set(key, entries.and(Some("true")));
    }

    pub fn is_released_from(&self, gate: &str) -> bool {
        self.released_by.contains(gate)
    }

    pub fn set_released(&mut self, gate: &'a str, is_released: bool) {
        let changed = if is_released { self.released_by.insert(gate) } else { self.released_by.remove(gate) };
        if changed {
            self.released_by_changed = true;
            self.note(if is_released { Action::SetMarks } else { Action::EndRelease });
        }
    }

    pub fn has_claim(&self, gate: &str) -> bool {
        self.claims.contains(gate)
    }

    /// Cordons the node and records the gate's claim. An existing cordon without any claim is somebody else's, so the
    /// gate never claims it.
    pub fn cordon(&mut self, gate: &'a str) {
        if !self.unschedulable {
            self.unschedulable = true;
            self.claims.insert(gate);
            self.note(Action::Cordon);
        } else if self.is_claimed() && self.claims.insert(gate) {
            self.note(Action::SetMarks);
        }
    }

    /// Removes the gate's claim, and uncordons the node if no claim is left. A node that is being removed keeps both.
    pub fn release_claim(&mut self, gate: &str) {
        if !self.has_claim(gate) || self.is_being_removed() {
            return;
        }
        self.drop_claim_only(gate);
        if !self.is_claimed() {
            self.unschedulable = false;
            self.note(Action::Uncordon);
        }
    }

    pub fn is_claimed(&self) -> bool {
        !self.claims.is_empty() || !self.others_claims.is_empty()
    }

    fn is_being_removed(&self) -> bool {
        self.is_being_deleted || self.taints.iter().any(|entry| marks::LEAVING_TAINTS.contains(&entry.taint.key))
    }

    /// Removes the gate's claim, but never the cordon.
    pub fn drop_claim_only(&mut self, gate: &str) {
        if self.claims.remove(gate) {
            self.note(Action::SetMarks);
        }
    }

    pub fn drop_all_claims(&mut self, gates: &[Gate<'a>]) {
        for gate in gates {
            self.attribute_to(gate.source).drop_claim_only(gate.name);
        }
        self.claims.clear();
        self.others_claims.clear();
    }

    pub fn write_marks(&mut self, arena: &'a Bump) {
        self.waiting_for.extend(std::mem::take(&mut self.others_waiting_for));
        self.claims.extend(std::mem::take(&mut self.others_claims));
        let hold_marks = [(marks::WAITING_FOR, &self.waiting_for), (marks::CORDONED_BY, &self.claims)];
        let release_mark = self.released_by_changed.then_some((marks::RELEASED_BY, &self.released_by));
        for (key, names) in hold_marks.into_iter().chain(release_mark) {
            let text = names.iter().copied().collect::<Vec<_>>().join(",");
            self.annotations.set(key, (!text.is_empty()).then(|| &*arena.alloc_str(&text)));
        }
        self.labels.set(marks::WAITING, (!self.waiting_for.is_empty()).then_some("true"));
    }

    pub fn can_wake(&self) -> bool {
        self.annotations.get(marks::TTL).is_some()
    }

    /// Discards every change. If the taints, the cordon, `RELEASED_BY` or `HELD_BY` needed a change, removes the TTL
    /// annotation, which triggers an update that can make that change.
    pub fn wake(mut self, node: &NodeView<'a>, decision: &mut Decision<'a>) -> Result<(), Unreadable> {
        let marks_matter = self.released_by_changed || self.record_changed;
        if self.taints_changed || self.unschedulable != self.was_unschedulable || marks_matter {
            (self.taints_changed, self.unschedulable) = (false, self.was_unschedulable);
            (self.labels, self.annotations) = (StringMap::default(), node.annotations()?.clone());
            self.annotations.set(marks::TTL, None);
            self.changes.retain(|change| !matches!(change.action, Action::SetMarks | Action::SetLabel { .. }));
            self.changes.iter_mut().for_each(|change| change.action = Action::Wake);
            self.write(node, decision);
        }
        Ok(())
    }

    /// Adds the fields that changed to the decision.
    pub fn write(self, node: &NodeView<'a>, decision: &mut Decision<'a>) {
        let maps = [("labels", &self.labels), ("annotations", &self.annotations)];
        let metadata: Vec<_> =
            maps.iter().filter(|(_, map)| map.is_changed()).map(|(key, map)| (*key, map.to_edit())).collect();
        let mut spec = Vec::new();
        if self.taints_changed {
            spec.push(("taints", Edit::list_unless_empty(self.taints.iter().map(NodeTaint::to_edit).collect())));
        }
        if self.unschedulable != self.was_unschedulable {
            spec.push(("unschedulable", self.unschedulable.then_some(Edit::Raw("true"))));
        }
        if metadata.is_empty() && spec.is_empty() {
            return;
        }
        let parts = [("metadata", node.metadata, metadata), ("spec", node.spec, spec)];
        let changed = parts.into_iter().filter(|(.., changes)| !changes.is_empty());
        let changes = changed.map(|(key, base, changes)| (key, Some(Edit::object(base, changes))));
        decision.replacements.push(Replacement { target: node.object, edit: Edit::object(Some(node.object), changes) });
        decision.changes = self.changes;
        if decision.changes.is_empty() {
            // The marks were only normalised, which cannot be attributed to one gate.
            decision.changes.push(Change { source: Source::whole(Section::Gates), action: Action::SetMarks });
        }
    }
}
