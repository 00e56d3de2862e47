//! The steps that write to nodes. Each write names the version that was read, so it undoes nobody else's change.

use std::time::Duration;

use anyhow::Result;
use policy_analysis::fix::some_of;
use policy_core::settings::NodeSettings;
use serde_json::Value;

use super::Execution;
use crate::cluster::snapshot::NODES;
use crate::cluster::{Refusal, text};
use crate::holds;

/// Nodes are freed even where the waiting before has used up the time.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

impl Execution<'_> {
    pub(super) fn lift(&self, former: &[Value], next: &NodeSettings<'_>) -> Result<()> {
        self.change_nodes("a former gate still holds", |node| {
            let lifted = holds::lifted(node, former, next);
            holds::unmarked(lifted.as_ref().unwrap_or(node), former, next).or(lifted)
        })
    }

    pub(super) fn keep_held(&self, names: &[String], next: &NodeSettings<'_>) -> Result<()> {
        let gates: Vec<_> = names.iter().filter_map(|name| holds::successor(next, name)).collect();
        self.change_nodes("a changed gate does not yet hold", |node| holds::held_anew(node, &gates))
    }

    pub(super) fn release(&self, names: &[String], next: &NodeSettings<'_>) -> Result<()> {
        let was_shown = |node: &Value| names.iter().any(|name| node["metadata"]["name"] == *name);
        self.change_nodes("a gate still holds", |node| was_shown(node).then(|| holds::released(node, next))?)
    }

    /// Goes on until a whole list has no node that `change` would change.
    fn change_nodes(&self, lack: &str, change: impl Fn(&Value) -> Option<Value>) -> Result<()> {
        self.deadline.at_least(LEAST_PATIENCE).wait_until(|| {
            let mut changes = Vec::new();
            self.api.for_each(NODES, "", "", |node| changes.extend(change(&node).map(|changed| (node, changed))))?;
            let mut refusal = String::new();
            for (node, changed) in &changes {
                self.ensure_lock()?;
                match self.api.write_difference(node, changed).map(drop) {
                    Err(error) if Refusal::code_of(&error).is_some() => {
                        refusal = format!(", and a write was refused: {error}")
                    }
                    written => written?,
                }
            }
            let names: Vec<_> = changes.iter().map(|(node, _)| text(&node["metadata"]["name"])).collect();
            Ok((!names.is_empty()).then(|| format!("{lack} {}{refusal}", some_of(&names))))
        })
    }
}
