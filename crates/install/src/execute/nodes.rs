//! The steps that update nodes. Each update names the resource version that was read, so it overwrites no other change.

use std::time::Duration;

use anyhow::Result;
use policy_analysis::fix::some_of;
use policy_core::settings::NodeSettings;
use serde_json::Value;

use super::Execution;
use crate::cluster::snapshot::NODES;
use crate::cluster::{Refusal, text};
use crate::holds;

/// Nodes get at least this much time to be released, even if earlier steps have used up the timeout.
const MIN_TIMEOUT: Duration = Duration::from_secs(5);

impl Execution<'_> {
    pub(super) fn remove_former_holds(&self, former: &[Value], next: &NodeSettings<'_>) -> Result<()> {
        self.change_nodes("the taints or marks of a retired or changed gate are still on", |node| {
            let lifted = holds::without_former_holds(node, former, next);
            holds::without_released_marks(lifted.as_ref().unwrap_or(node), former, next).or(lifted)
        })
    }

    pub(super) fn keep_held(&self, names: &[String], next: &NodeSettings<'_>) -> Result<()> {
        let gates: Vec<_> = names.iter().filter_map(|name| holds::successor(next, name)).collect();
        self.change_nodes("the new taints of a changed gate are not yet on", |node| {
            holds::with_complete_holds(node, &gates)
        })
    }

    pub(super) fn release(&self, names: &[String], next: &NodeSettings<'_>) -> Result<()> {
        let was_shown = |node: &Value| names.iter().any(|name| node["metadata"]["name"] == *name);
        self.change_nodes("a gate still holds", |node| {
            was_shown(node).then(|| holds::without_ended_holds(node, next))?
        })
    }

    /// Updates nodes until a fresh list has no node that `change` would change. On a timeout, the message is `pending`
    /// followed by the nodes' names.
    fn change_nodes(&self, pending: &str, change: impl Fn(&Value) -> Option<Value>) -> Result<()> {
        self.deadline.at_least(MIN_TIMEOUT).wait_until(|| {
            let mut changes = Vec::new();
            self.api.for_each(NODES, "", "", |node| changes.extend(change(&node).map(|changed| (node, changed))))?;
            let mut refusal = String::new();
            for (node, changed) in &changes {
                self.ensure_lock()?;
                match self.api.write_difference(node, changed).map(drop) {
                    Err(error) if Refusal::code_of(&error).is_some() => {
                        refusal = format!(", and the API server refused an update: {error}")
                    }
                    written => written?,
                }
            }
            let names: Vec<_> = changes.iter().map(|(node, _)| text(&node["metadata"]["name"])).collect();
            Ok((!names.is_empty()).then(|| format!("{pending} {}{refusal}", some_of(&names))))
        })
    }
}
