//! Changes to the taints of nodes, as `kubectl taint` takes and makes them.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, anyhow, ensure};
use policy_cluster::{Name, Node, NodeTaint};
use policy_core::model::Taint;
use serde_json::{Value, json};

use super::WhatIf;
use crate::simulation::request_for;
use crate::values::items;
use crate::{Surroundings, some_of};

#[derive(Clone, Debug, PartialEq)]
pub enum TaintEdit {
    /// The taint replaces a taint with the same key and effect.
    Add(NodeTaint),
    /// An empty effect matches every effect. The value is ignored.
    Remove(NodeTaint),
}

impl TaintEdit {
    /// Parses kubectl's forms. `key=value:Effect` and `key:Effect` add a taint. Either form, or just `key`, followed by
    /// `-` removes a taint.
    pub fn parse(text: &str) -> Result<Self> {
        let removed = text.strip_suffix('-');
        let taint = Taint::parse(removed.unwrap_or(text)).map_err(|fault| anyhow!("{text} is not a taint: {fault}"))?;
        ensure!(
            removed.is_some() || taint.effect.is_some(),
            "the effect is missing from the taint {text}. Add :NoSchedule, :NoExecute or :PreferNoSchedule"
        );
        let effect = taint.effect.map(|effect| effect.as_str().into()).unwrap_or_default();
        let taint = NodeTaint { key: taint.key.into(), value: taint.value.unwrap_or_default().into(), effect };
        Ok(if removed.is_some() { Self::Remove(taint) } else { Self::Add(taint) })
    }

    /// Whether this removes or replaces that entry of a Node's taints.
    fn names(&self, entry: &Value) -> bool {
        let (Self::Add(taint) | Self::Remove(taint)) = self;
        entry["key"] == *taint.key && (taint.effect.is_empty() || entry["effect"] == *taint.effect)
    }

    pub fn added(&self) -> Option<NodeTaint> {
        if let Self::Add(taint) = *self { Some(taint) } else { None }
    }
}

/// Writes the edit as `kubectl taint` takes it.
impl fmt::Display for TaintEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(taint) => write!(f, "{taint}"),
            Self::Remove(taint) => write!(f, "{taint}-"),
        }
    }
}

/// The nodes once their taints are edited and admission has seen that. Adds to `notes` what kubectl would say.
pub(super) fn tainted_nodes(
    what_if: &WhatIf<'_>,
    edits: &[TaintEdit],
    names: &[Name],
    notes: &mut Vec<String>,
) -> Result<Vec<Node>> {
    let objects = Vec::from_iter(
        names.iter().filter_map(|name| what_if.snapshot.named::<Node>(*name, *name)).map(|it| it.object),
    );
    let values = Vec::from_iter(objects.iter().map(|it| it.value()));
    check_edits(edits, &values, notes)?;
    let (mut nodes, mut overruled) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (object, node) in objects.into_iter().zip(values) {
        let mut request = request_for(object, node, true);
        edit_taints(&mut request["object"], edits);
        let verdict = what_if.admission.admit(&request, &Surroundings::of(what_if.snapshot, object))?;
        let asked = &request["object"];
        if verdict.changed.as_ref().is_some_and(|it| items(&it["spec"]["taints"]) != items(&asked["spec"]["taints"])) {
            overruled.entry(verdict.applied.join(", ")).or_default().push(object.identity.name);
        }
        nodes.push(node_in(verdict.changed.as_ref().unwrap_or(asked))?);
    }
    notes.extend(overruled.into_iter().map(|(entries, nodes)| {
        format!(
            "When you change the taints of {}, the settings change them too, because of {entries}. This prediction \
             includes those changes.",
            some_of(&nodes)
        )
    }));
    Ok(nodes)
}

pub(crate) fn node_in(value: &Value) -> Result<Node> {
    policy_cluster::parse(&value.to_string()).map_err(|cause| anyhow!(cause))
}

/// Removing a taint that no node has is an error, as in kubectl, because it is most likely a typo.
fn check_edits(edits: &[TaintEdit], nodes: &[Value], notes: &mut Vec<String>) -> Result<()> {
    for edit in edits {
        let is_there = nodes.iter().flat_map(|node| items(&node["spec"]["taints"])).any(|entry| edit.names(entry));
        match edit {
            TaintEdit::Remove(taint) => ensure!(
                is_there,
                "none of these nodes has the taint {taint}, so it cannot be removed. To see the taints of the nodes: \
                 kubectl placement pools"
            ),
            TaintEdit::Add(NodeTaint { key, effect, .. }) => {
                let overwrite = || {
                    format!("Some of these nodes have a taint {key}:{effect} already, so kubectl needs --overwrite.")
                };
                notes.extend(is_there.then(overwrite));
                notes.extend(
                    (*effect == "PreferNoSchedule").then(|| "PreferNoSchedule keeps no Pod off a node.".to_owned()),
                );
            }
        }
    }
    Ok(())
}

pub(super) fn edit_taints(node: &mut Value, edits: &[TaintEdit]) {
    let kept = items(&node["spec"]["taints"]).iter().filter(|entry| !edits.iter().any(|edit| edit.names(entry)));
    let added = edits
        .iter()
        .filter_map(TaintEdit::added)
        .map(|it| json!({"key": it.key, "value": it.value, "effect": it.effect}));
    let taints: Vec<_> = kept.cloned().chain(added).collect();
    json_patch::merge(node, &json!({"spec": {"taints": taints}}));
}
