//! Finds what an installation has added to an existing object. Kubernetes does not record this, so this module removes
//! constraints and sees which of them the installation adds again.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;

use crate::admission::admit_keeping_change;
use crate::constraints::{self, Constraint};
use crate::{Layer, Surroundings};

pub(crate) struct Provenance<'a> {
    layer: &'a Layer<'a>,
    /// Everything that the installation's rules can add, whichever Pods they match.
    listed: HashSet<Constraint>,
}

impl<'a> Provenance<'a> {
    pub fn new(layer: &'a Layer<'a>) -> Self {
        let gate_rules = layer.settings.gate_rules();
        Self {
            layer,
            listed: layer.settings.pods.rules.iter().chain(&gate_rules).flat_map(constraints::in_rule).collect(),
        }
    }

    /// The constraints of one pod spec that the installation gives. `request` creates the object, and `pointer` leads
    /// from the object to the spec.
    pub fn given(&self, request: &Value, pointer: &str, surroundings: &Surroundings<'_>) -> Result<Vec<Constraint>> {
        let mut held = constraints_at(&request["object"], pointer);
        let pods = &self.layer.settings.pods;
        let may_give =
            |it: &Constraint| self.listed.contains(it) || pods.extended_resources || pods.namespace_annotations;
        if !self.layer.sees(request) || !held.iter().any(may_give) {
            return Ok(Vec::new());
        }
        // A rule may match on the Pod's own nodeSelector, so keep a selector that no rule lists. No rule matches on a
        // toleration, so all tolerations can be removed.
        let is_suspect = |it: &Constraint| matches!(it, Constraint::Toleration(_)) || self.listed.contains(it);
        let mut given = self.added_again(request, pointer, surroundings, is_suspect)?;
        if pods.namespace_annotations {
            let is_selector = |it: &Constraint| matches!(it, Constraint::NodeSelector(_));
            given.extend(self.added_again(request, pointer, surroundings, is_selector)?);
        }
        held.retain(|constraint| given.contains(constraint));
        Ok(held)
    }

    fn added_again(
        &self,
        request: &Value,
        pointer: &str,
        surroundings: &Surroundings<'_>,
        is_taken_away: impl Fn(&Constraint) -> bool,
    ) -> Result<Vec<Constraint>> {
        let mut request = request.clone();
        if let Some(spec) = request["object"].pointer_mut(pointer) {
            constraints::remove(spec, &is_taken_away);
        }
        let changed = admit_keeping_change(&request, self.layer.settings, surroundings)?.changed.unwrap_or_default();
        Ok(constraints_at(&changed, pointer).into_iter().filter(is_taken_away).collect())
    }
}

pub(crate) fn constraints_at(object: &Value, pointer: &str) -> Vec<Constraint> {
    object.pointer(pointer).map(constraints::in_spec).unwrap_or_default()
}
