//! The annotations that `apply` or `uninstall` keeps on one of the installation's objects until it has finished.
//!
//! The run may update that object anyway, so the annotations need no extra permission. No tenant can forge them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::resource::Resource;

/// Identifies the run that holds the lock. A run that was killed leaves this annotation behind.
pub const HOLDER: &str = "taints-and-tolerations/lock-holder";
/// Changes every second while that run is alive.
pub const HEARTBEAT: &str = "taints-and-tolerations/lock-heartbeat";
/// A [`Journal`], as JSON.
pub const UNFINISHED: &str = "taints-and-tolerations/unfinished";

/// Returns a merge patch that removes the lock and the journal from an object.
pub fn unlock_patch() -> Value {
    json!({"metadata": {"annotations": {HOLDER: null, HEARTBEAT: null, UNFINISHED: null}}})
}

/// What a run needs to know about an earlier run that did not finish.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Journal {
    /// The revision that `apply` was installing; `None` for `uninstall`.
    pub revision: Option<String>,
    /// Gates that were dropped or changed, as settings. Their taints may still be on nodes after their record is
    /// deleted.
    pub former_gates: Vec<Value>,
}

impl Journal {
    /// Reads the object's journal. Even a journal that cannot be parsed shows that a run did not finish.
    pub(super) fn on(object: &Resource) -> Option<Self> {
        let written = Some(object.metadata.annotation(UNFINISHED)).filter(|text| !text.is_empty())?;
        Some(
            serde_json::from_str(written).unwrap_or_else(|_| Self { revision: Some(String::new()), ..Self::default() }),
        )
    }

    pub fn command(&self) -> &'static str {
        if self.revision.is_some() { "apply" } else { "uninstall" }
    }
}
