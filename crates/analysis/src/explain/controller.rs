//! Admission, followed by what a controller does to the nodes when it first runs a gate.

use anyhow::Result;
use policy_core::nodes::{self, Watcher};
use policy_core::settings::{Gate, NodeSettings};
use policy_core::{Arena, Json};
use serde_json::Value;

use crate::{Admission, Surroundings, Verdict};

pub(super) struct WithController<'c> {
    pub admission: &'c dyn Admission,
    pub settings: &'c NodeSettings<'c>,
    /// The nodes already show what a running controller does for any other gate.
    pub new_gates: &'c [&'c str],
}

/// The brake is left out, because nothing says which of the nodes it would leave open.
impl Watcher for WithController<'_> {
    fn may_hold_for_pods(&self, gate: &Gate<'_>) -> bool {
        self.new_gates.contains(&gate.name)
    }

    fn has_not_seen_match(&self, gate: &Gate<'_>) -> bool {
        self.new_gates.contains(&gate.name)
    }
}

impl Admission for WithController<'_> {
    fn admit(&self, request: &Value, surroundings: &Surroundings<'_>) -> Result<Verdict> {
        let mut verdict = self.admission.admit(request, surroundings)?;
        if request["kind"]["kind"] == "Node" && request["kind"]["group"] == "" && !self.new_gates.is_empty() {
            let arena = Arena::new();
            let node = Json::from_value(verdict.changed.as_ref().unwrap_or(&request["object"]), &arena)?;
            let written = nodes::reconcile(node, self.settings, surroundings, self, &arena).decision.changed_object();
            verdict.changed = written.map(|text| serde_json::from_str(&text)).transpose()?.or(verdict.changed);
        }
        Ok(verdict)
    }
}
