//! Chooses nodes by name or label, and suggests a correction for a misspelled name, label or condition.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use policy_core::model::{Relation, Requirement, Selector, nearest};
use serde_json::Value;

use crate::values::{items, text};

#[derive(Default)]
pub struct NodeVocabulary {
    /// The values of each key.
    labels: BTreeMap<String, BTreeSet<String>>,
    conditions: BTreeSet<String>,
}

impl NodeVocabulary {
    pub fn of<'n>(nodes: impl IntoIterator<Item = &'n Value>) -> Self {
        let mut all = Self::default();
        for node in nodes {
            for (key, value) in node["metadata"]["labels"].as_object().into_iter().flatten() {
                all.labels.entry(key.clone()).or_default().insert(text(value).to_owned());
            }
            all.conditions.extend(items(&node["status"]["conditions"]).iter().map(|it| text(&it["type"]).to_owned()));
        }
        all
    }

    /// Returns a message if the requirement asks for a label that no node has.
    pub fn unknown_label(&self, wanted: &Requirement<'_>) -> Option<String> {
        let values = self.labels.get(wanted.key);
        let is_known = match wanted.relation {
            Relation::In => values.is_some_and(|values| wanted.values.iter().any(|value| values.contains(*value))),
            Relation::NotIn | Relation::DoesNotExist => true,
            Relation::Exists | Relation::Gt | Relation::Lt => values.is_some(),
        };
        let meant = || match values {
            Some(values) => Some(format!("{}={}", wanted.key, nearest_of(wanted.values.first()?, values)?)),
            None => {
                Some(Requirement { key: nearest_of(wanted.key, self.labels.keys())?, ..wanted.clone() }.to_string())
            }
        };
        (!is_known).then(|| format!("No node has the label {wanted}.{}", did_you_mean(meant())))
    }

    /// Returns a message if no node reports a condition of this type.
    pub fn unknown_condition(&self, condition: &str) -> Option<String> {
        (!self.conditions.contains(condition)).then(|| {
            format!("No node has the condition {condition}.{}", did_you_mean(nearest_of(condition, &self.conditions)))
        })
    }
}

fn nearest_of<'k>(word: &str, known: impl IntoIterator<Item = &'k String>) -> Option<&'k str> {
    nearest(word, &Vec::from_iter(known.into_iter().map(String::as_str)))
}

fn did_you_mean(meant: Option<impl std::fmt::Display>) -> String {
    meant.map(|meant| format!(" Did you mean {meant}?")).unwrap_or_default()
}

/// Returns the nodes that the selector selects or, without a selector, the nodes with these names. A name may start
/// with `node/`.
///
/// Fails if a name is unknown, or if the selector selects no node.
pub fn choose_nodes<'n>(all: &'n [Value], names: &[String], selector: Option<&Selector<'_>>) -> Result<Vec<&'n Value>> {
    let name_of = |node: &'n Value| text(&node["metadata"]["name"]);
    if let Some(selector) = selector {
        let is_selected =
            |node: &&Value| selector.first_unmet(|key| node["metadata"]["labels"][key].as_str()).is_none();
        let chosen: Vec<_> = all.iter().filter(is_selected).collect();
        if chosen.is_empty() {
            let vocabulary = NodeVocabulary::of(all);
            let cause = selector.0.iter().find_map(|wanted| vocabulary.unknown_label(wanted));
            let cause =
                cause.unwrap_or_else(|| "To see the labels of all nodes: kubectl get nodes --show-labels".to_owned());
            bail!("-l {selector} selects no node. {cause}");
        }
        return Ok(chosen);
    }
    let bare = |name: &'_ str| {
        ["node/", "nodes/", "no/"].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name).to_owned()
    };
    let (wanted, known): (BTreeSet<_>, Vec<_>) =
        (names.iter().map(|it| bare(it)).collect(), all.iter().map(name_of).collect());
    if let Some(name) = wanted.iter().find(|name| !known.contains(&name.as_str())) {
        let hint = match nearest(name, &known) {
            _ if name.contains('=') => "To choose nodes by their labels, use -l".to_owned(),
            Some(meant) => format!("Did you mean {meant}?"),
            None => "To list the nodes: kubectl get nodes".to_owned(),
        };
        bail!("there is no node {name}. {hint}");
    }
    Ok(all.iter().filter(|node| wanted.contains(name_of(node))).collect())
}
