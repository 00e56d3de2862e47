//! The three fields that decide where a Pod runs: all that the policy ever changes in one.

use bumpalo::Bump;

use super::tolerations::Tolerations;
use super::view::PodView;
use crate::json::{self, Edit, Json, Replacement};
use crate::model::{Decision, Source, Unreadable};

#[derive(Clone)]
pub(super) struct Placement<'a> {
    pub tolerations: Tolerations<'a>,
    pub node_selector: Steered<'a>,
    pub affinity: Steered<'a>,
}

/// A field that steering rewrites whole.
#[derive(Clone)]
pub(super) struct Steered<'a> {
    pub value: Option<Json<'a>>,
    /// Empty until the field changes.
    changed_by: Vec<Source<'a>>,
}

impl<'a> Placement<'a> {
    pub fn read(pod: &PodView<'a>) -> Result<Self, Unreadable> {
        let steered = |value| Steered { value, changed_by: Vec::new() };
        Ok(Self {
            tolerations: pod.tolerations()?,
            node_selector: steered(pod.node_selector),
            affinity: steered(pod.affinity),
        })
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.tolerations.equals_in_any_order(&other.tolerations) && self.is_steered_like(other)
    }

    pub fn is_steered_like(&self, other: &Self) -> bool {
        self.node_selector.equals(&other.node_selector) && self.affinity.equals(&other.affinity)
    }

    /// The steps that copying and reading it can take.
    pub fn cost(&self) -> usize {
        let steered = [&self.node_selector, &self.affinity].map(|field| field.value.map_or(0, |json| json.raw().len()));
        4 * (self.tolerations.iter().count() + steered.iter().sum::<usize>())
    }

    /// Puts back each field of `old` that `created` equals and `requested` does not.
    pub fn restore(&mut self, old: &Self, created: Self, requested: &Self) {
        let is_old = |placement: &Self| placement.tolerations.equals_in_any_order(&old.tolerations);
        if is_old(&created) && !is_old(requested) {
            self.tolerations = old.tolerations.clone();
            self.tolerations.changed_by = created.tolerations.changed_by;
        }
        self.node_selector.restore(&old.node_selector, created.node_selector, &requested.node_selector);
        self.affinity.restore(&old.affinity, created.affinity, &requested.affinity);
    }

    /// Adds the fields that changed to the decision.
    pub fn write(self, spec: Json<'a>, decision: &mut Decision<'a>) {
        let mut changes = Vec::new();
        if !self.tolerations.changed_by.is_empty() {
            changes.push(("tolerations", self.tolerations.to_edit()));
            decision.applied.extend(self.tolerations.changed_by);
        }
        for (key, field) in [("nodeSelector", self.node_selector), ("affinity", self.affinity)] {
            if !field.changed_by.is_empty() {
                changes.push((key, field.value.map(Edit::kept)));
                decision.applied.extend(field.changed_by);
            }
        }
        if !changes.is_empty() {
            decision.replacements.push(Replacement { target: spec, edit: Edit::object(Some(spec), changes) });
        }
    }
}

impl<'a> Steered<'a> {
    /// Reading the new text back lets "put back" compare it as it does any other value.
    pub fn rewrite(&mut self, edit: &Edit<'a>, changed_by: Vec<Source<'a>>, arena: &'a Bump) {
        let mut text = String::new();
        edit.write(&mut text);
        if let Ok(value) = Json::parse(arena.alloc_str(&text), arena) {
            *self = Self { value: Some(value), changed_by };
        }
    }

    fn equals(&self, other: &Self) -> bool {
        match [self, other].map(|field| field.value.filter(|value| !value.is_empty())) {
            [Some(ours), Some(theirs)] => json::same(ours, theirs),
            [ours, theirs] => ours.is_none() && theirs.is_none(),
        }
    }

    fn restore(&mut self, old: &Self, created: Self, requested: &Self) {
        if created.equals(old) && !requested.equals(old) {
            *self = Self { value: old.value, changed_by: created.changed_by };
        }
    }
}
