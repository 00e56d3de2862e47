//! The three fields that decide where a Pod runs. The policy changes no other field of a Pod.

use bumpalo::Bump;

use super::tolerations::Tolerations;
use super::view::PodView;
use crate::decision::{Change, Decision};
use crate::json::{self, Edit, Json, Replacement};
use crate::model::Unreadable;
use crate::settings::Source;

#[derive(Clone)]
pub(super) struct Placement<'a> {
    pub tolerations: Tolerations<'a>,
    pub node_selector: SteeringField<'a>,
    pub affinity: SteeringField<'a>,
}

/// `nodeSelector` or `affinity`, which a rule rewrites as a whole.
#[derive(Clone)]
pub(super) struct SteeringField<'a> {
    pub value: Option<Json<'a>>,
    /// Empty until the field changes.
    changes: Vec<Change<'a>>,
}

impl<'a> Placement<'a> {
    pub fn read(pod: &PodView<'a>) -> Result<Self, Unreadable> {
        let steered = |value| SteeringField { value, changes: Vec::new() };
        Ok(Self {
            tolerations: pod.tolerations()?,
            node_selector: steered(pod.node_selector),
            affinity: steered(pod.affinity),
        })
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.tolerations.equals_in_any_order(&other.tolerations) && self.has_same_steering(other)
    }

    pub fn has_same_steering(&self, other: &Self) -> bool {
        self.node_selector.equals(&other.node_selector) && self.affinity.equals(&other.affinity)
    }

    pub fn is_steered_by(&self, source: Source<'a>) -> bool {
        self.node_selector.changes.iter().chain(&self.affinity.changes).any(|change| change.source == source)
    }

    /// The most budget steps that copying and reading this placement can take.
    pub fn cost(&self) -> usize {
        let steered = [&self.node_selector, &self.affinity].map(|field| field.value.map_or(0, |json| json.raw().len()));
        4 * (self.tolerations.iter().count() + steered.iter().sum::<usize>())
    }

    /// Restores each field of `old` that the request changed, if a CREATE of the request (`created`) gives the old
    /// value.
    pub fn restore(&mut self, old: &Self, created: Self, requested: &Self) {
        let is_old = |placement: &Self| placement.tolerations.equals_in_any_order(&old.tolerations);
        if is_old(&created) && !is_old(requested) {
            self.tolerations = old.tolerations.clone();
            self.tolerations.changes = created.tolerations.changes;
        }
        self.node_selector.restore(&old.node_selector, created.node_selector, &requested.node_selector);
        self.affinity.restore(&old.affinity, created.affinity, &requested.affinity);
    }

    /// Adds the fields that changed to the decision.
    pub fn write(self, spec: Json<'a>, decision: &mut Decision<'a>) {
        let mut members = Vec::new();
        if !self.tolerations.changes.is_empty() {
            members.push(("tolerations", self.tolerations.to_edit()));
            decision.changes.extend(self.tolerations.changes);
        }
        for (key, field) in [("nodeSelector", self.node_selector), ("affinity", self.affinity)] {
            if !field.changes.is_empty() {
                members.push((key, field.value.map(Edit::kept)));
                decision.changes.extend(field.changes);
            }
        }
        if !members.is_empty() {
            decision.replacements.push(Replacement { target: spec, edit: Edit::object(Some(spec), members) });
        }
    }
}

impl<'a> SteeringField<'a> {
    /// The new text is parsed again, so that it can be compared like any other value.
    pub fn rewrite(&mut self, edit: &Edit<'a>, changes: Vec<Change<'a>>, arena: &'a Bump) {
        let mut text = String::new();
        edit.write(&mut text);
        if let Ok(value) = Json::parse(arena.alloc_str(&text), arena) {
            *self = Self { value: Some(value), changes };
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
            *self = Self { value: old.value, changes: created.changes };
        }
    }
}
