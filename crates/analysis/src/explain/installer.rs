//! What happens to the nodes during an install, besides admission: the installer's own updates, and the first pass of a
//! new controller.

use anyhow::Result;
use policy_cluster::Object;
use policy_core::nodes::{self, Watcher};
use policy_core::settings::{Gate, NodeSettings};
use policy_core::{Arena, Json};
use serde_json::Value;

use crate::{Admission, Surroundings, Verdict};

/// What the installer does besides changing the settings.
pub struct Installer<'i> {
    /// Whether it restarts the workloads that need a restart.
    pub restarts: bool,
    /// The gates that it starts a controller for, and that no controller runs yet. The nodes already show what a
    /// running controller does for any other gate.
    pub gates_new_to_controller: Vec<&'i str>,
    /// Returns a Node as the installer leaves it, after the holds of former gates have ended or passed on.
    pub update_node: &'i (dyn Fn(&Value) -> Value + Sync),
}

impl Default for Installer<'_> {
    fn default() -> Self {
        Self { restarts: false, gates_new_to_controller: Vec::new(), update_node: &Value::clone }
    }
}

/// The brake is left out, because nothing says which of the nodes it would leave open.
impl Watcher for Installer<'_> {
    fn may_hold_for_pods(&self, gate: &Gate<'_>) -> bool {
        self.gates_new_to_controller.contains(&gate.name)
    }

    fn has_not_seen_match(&self, gate: &Gate<'_>) -> bool {
        self.gates_new_to_controller.contains(&gate.name)
    }
}

pub(super) struct AfterInstall<'a> {
    pub installer: &'a Installer<'a>,
    pub admission: &'a dyn Admission,
    pub settings: &'a NodeSettings<'a>,
}

impl Admission for AfterInstall<'_> {
    fn matches_met(&self, pod: &Object) -> Option<Vec<bool>> {
        self.admission.matches_met(pod)
    }

    fn acts_on_pods(&self) -> bool {
        self.admission.acts_on_pods()
    }

    fn admit(&self, request: &Value, surroundings: &Surroundings<'_>) -> Result<Verdict> {
        if request["kind"]["kind"] != "Node" || request["kind"]["group"] != "" || request["operation"] != "UPDATE" {
            return self.admission.admit(request, surroundings);
        }
        let (mut node, mut request) = ((self.installer.update_node)(&request["object"]), request.clone());
        (request["object"], request["oldObject"]) = (node.clone(), node.clone());
        let mut verdict = self.admission.admit(&request, surroundings)?;
        node = verdict.changed.take().unwrap_or(node);
        if !self.installer.gates_new_to_controller.is_empty() {
            let arena = Arena::new();
            let plan =
                nodes::reconcile(Json::from_value(&node, &arena)?, self.settings, surroundings, self.installer, &arena);
            if let Some(written) = plan.decision.changed_object() {
                node = serde_json::from_str(&written)?;
            }
        }
        Ok(Verdict { changed: Some(node), ..verdict })
    }
}
