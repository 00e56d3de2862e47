//! Chooses nodes by name or label, and suggests a correction for a misspelled name, label or condition.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use policy_cluster::{Name, Node, Snapshot};
use policy_core::model::{Relation, Requirement, Selector, nearest};

#[derive(Default)]
pub struct NodeVocabulary {
    /// The values of each key.
    labels: BTreeMap<&'static str, BTreeSet<&'static str>>,
    conditions: BTreeSet<&'static str>,
}

impl NodeVocabulary {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut all = Self::default();
        for node in snapshot.all::<Node>() {
            for (key, value) in node.labels.iter() {
                all.labels.entry(key.as_str()).or_default().insert(value.as_str());
            }
            all.conditions.extend(node.conditions.iter().map(|it| it.kind.as_str()));
        }
        all
    }

    /// Returns a message if the requirement asks for a label that no node has.
    pub fn unknown_label(&self, wanted: &Requirement<'_>) -> Option<String> {
        let values = self.labels.get(wanted.key);
        let is_known = match wanted.relation {
            Relation::In => values.is_some_and(|values| wanted.values.iter().any(|value| values.contains(value))),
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

fn nearest_of<'k>(word: &str, known: impl IntoIterator<Item = &'k &'static str>) -> Option<&'static str> {
    nearest(word, &Vec::from_iter(known.into_iter().copied()))
}

fn did_you_mean(meant: Option<impl std::fmt::Display>) -> String {
    meant.map(|meant| format!(" Did you mean {meant}?")).unwrap_or_default()
}

/// Returns the nodes that the selector selects or, without a selector, the nodes with these names. A name may start
/// with `node/`.
///
/// Fails if a name is unknown, or if the selector selects no node. The order is the one in which kubectl goes through them.
pub fn choose_nodes(snapshot: &Snapshot, names: &[String], selector: Option<&Selector<'_>>) -> Result<Vec<Name>> {
    let all = snapshot.all::<Node>();
    if let Some(selector) = selector {
        let chosen = BTreeSet::from_iter(all.filter(|node| node.labels.meet(selector)).map(|node| node.name));
        if chosen.is_empty() {
            let vocabulary = NodeVocabulary::of(snapshot);
            let cause = selector.0.iter().find_map(|wanted| vocabulary.unknown_label(wanted));
            let cause =
                cause.unwrap_or_else(|| "To see the labels of all nodes: kubectl get nodes --show-labels".to_owned());
            bail!("-l {selector} selects no node. {cause}");
        }
        return Ok(chosen.into_iter().collect());
    }
    let bare = |name: &String| {
        Name::from(["node/", "nodes/", "no/"].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name))
    };
    let mut seen = BTreeSet::new();
    let wanted = Vec::from_iter(names.iter().map(bare).filter(|name| seen.insert(*name)));
    if let Some(name) = wanted.iter().find(|name| snapshot.named::<Node>(**name, **name).is_none()) {
        let hint = match nearest(name, &Vec::from_iter(all.map(|node| node.name.as_str()))) {
            _ if name.contains('=') => "To choose nodes by their labels, use -l".to_owned(),
            Some(meant) => format!("Did you mean {meant}?"),
            None => "To list the nodes: kubectl get nodes".to_owned(),
        };
        bail!("there is no node {name}. {hint}");
    }
    Ok(wanted)
}
