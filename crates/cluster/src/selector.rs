//! Labels, and the selectors that read them.

use std::collections::BTreeMap;
use std::fmt;

use policy_core::model::{self, Relation};
use serde::{Deserialize, Serialize};

use crate::{Name, Node};

/// Sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(from = "BTreeMap<Name, Name>", into = "BTreeMap<Name, Name>")]
pub struct Labels(Box<[(Name, Name)]>);

impl From<BTreeMap<Name, Name>> for Labels {
    fn from(labels: BTreeMap<Name, Name>) -> Self {
        Self(labels.into_iter().collect())
    }
}

impl From<Labels> for BTreeMap<Name, Name> {
    fn from(labels: Labels) -> Self {
        labels.iter().collect()
    }
}

/// Of two values for one key, the later is kept.
impl FromIterator<(Name, Name)> for Labels {
    fn from_iter<I: IntoIterator<Item = (Name, Name)>>(labels: I) -> Self {
        BTreeMap::from_iter(labels).into()
    }
}

impl Labels {
    pub fn get(&self, key: impl PartialEq<Name>) -> Option<Name> {
        self.iter().find(|(own, _)| key == *own).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Name, Name)> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[must_use]
    pub fn with(&self, key: &str, value: &str) -> Self {
        self.iter().chain([(key.into(), value.into())]).collect()
    }

    /// Whether they meet a selector that a user has typed.
    pub fn meet(&self, selector: &model::Selector<'_>) -> bool {
        selector.first_unmet(|key| self.get(key).map(Into::into)).is_none()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub enum Operator {
    #[default]
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Requirement {
    pub key: Name,
    /// A StorageClass's topology has no operator.
    #[serde(default)]
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Name>,
}

impl Requirement {
    pub fn equal(key: Name, value: Name) -> Self {
        Self { key, operator: Operator::In, values: vec![value] }
    }

    /// `found` is the value of the requirement's key.
    pub fn holds(&self, found: Option<Name>) -> bool {
        let is_listed = || found.is_some_and(|value| self.values.contains(&value));
        let numbers = || Some((found?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => found.is_some(),
            Operator::DoesNotExist => found.is_none(),
            Operator::Gt => numbers().is_some_and(|(found, limit)| found > limit),
            Operator::Lt => numbers().is_some_and(|(found, limit)| found < limit),
        }
    }
}

/// As kubectl's `-l` takes it.
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<_> = self.values.iter().map(Name::as_str).collect();
        let relation = match self.operator {
            Operator::In => Relation::In,
            Operator::NotIn => Relation::NotIn,
            Operator::Exists => Relation::Exists,
            Operator::DoesNotExist => Relation::DoesNotExist,
            Operator::Gt | Operator::Lt => return write!(f, "{} {:?} {}", self.key, self.operator, values.join(",")),
        };
        model::Requirement { key: &self.key, relation, values }.fmt(f)
    }
}

/// A label selector. An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WireSelector")]
pub struct Selector(pub Vec<Requirement>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<WireSelector> for Selector {
    fn from(wire: WireSelector) -> Self {
        Self([Self::of(&wire.match_labels).0, wire.match_expressions].concat())
    }
}

impl Selector {
    pub fn of(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| Requirement::equal(key, value)).collect())
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.0.iter().all(|it| it.holds(labels.get(it.key)))
    }

    /// The labels that every selected object has.
    pub fn fixed_labels(&self) -> impl Iterator<Item = (Name, Name)> {
        let fixed = self.0.iter().filter(|it| it.operator == Operator::In && it.values.len() == 1);
        fixed.map(|it| (it.key, it.values[0]))
    }

    /// Adds what `matchLabelKeys` or, with `NotIn`, `mismatchLabelKeys` asks for a Pod with these labels.
    #[must_use]
    pub fn with_keys(mut self, keys: &[Name], operator: Operator, own: &Labels) -> Self {
        self.0.extend(keys.iter().filter_map(|&key| Some(Requirement { key, operator, values: vec![own.get(key)?] })));
        self
    }
}

/// A node must meet one of the terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct NodeSelector {
    #[serde(default, rename = "nodeSelectorTerms")]
    pub terms: Vec<NodeTerm>,
}

impl NodeSelector {
    pub fn of_node(name: Name) -> Self {
        let match_fields = vec![Requirement::equal("metadata.name".into(), name)];
        Self { terms: vec![NodeTerm { match_fields, ..NodeTerm::default() }] }
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.selects(node))
    }
}

/// An empty term selects no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    #[serde(alias = "matchLabelExpressions", skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
    /// The only field is the node's name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<Requirement>,
}

impl NodeTerm {
    pub fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
    }

    pub fn selects(&self, node: &Node) -> bool {
        !self.is_empty()
            && self.match_expressions.iter().all(|it| it.holds(node.labels.get(it.key)))
            && self.match_fields.iter().all(|it| it.holds(Some(node.name)))
    }
}
