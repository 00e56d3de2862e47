//! The parts of a pod spec that a rule can add: tolerations, selectors and node affinity.

use std::collections::HashSet;
use std::fmt;

use k8s_openapi::api::core::v1 as api;
use policy_core::model::{Requirement, Toleration};
use policy_core::settings::Rule;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::values::text;

const TERMS: &str = "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
const PREFERENCES: &str = "/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";

/// Each variant holds normalized text, so that two spellings of one constraint are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Constraint {
    Toleration(String),
    NodeSelector(String),
    /// One expression, in any term of the required node affinity.
    Requirement(String),
    Preference(String),
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Toleration(text) => write!(f, "toleration {text}"),
            Self::NodeSelector(text) => write!(f, "nodeSelector {text}"),
            Self::Requirement(text) => write!(f, "required node affinity {text}"),
            Self::Preference(text) => write!(f, "preferred node affinity {text}"),
        }
    }
}

impl Constraint {
    pub fn toleration(entry: &Value) -> Self {
        let read = api::Toleration::deserialize(entry);
        Self::Toleration(read.map_or_else(|_| entry.to_string(), |it| Toleration::from_api(&it).to_string()))
    }

    pub fn node_selector(key: &str, value: &Value) -> Self {
        Self::NodeSelector(format!("{key}={}", text(value)))
    }

    fn requirement(expression: &Value) -> Self {
        Self::Requirement(expression_text(expression))
    }

    fn preference(weighted: &Value) -> Self {
        let expressions: Vec<_> =
            items(weighted.pointer("/preference/matchExpressions")).map(expression_text).collect();
        Self::Preference(format!("{} with weight {}", expressions.join(" and "), weighted["weight"]))
    }
}

fn items(list: Option<&Value>) -> impl Iterator<Item = &Value> {
    list.and_then(Value::as_array).into_iter().flatten()
}

/// Such as `pool In a,b`.
fn expression_text(expression: &Value) -> String {
    let mut values: Vec<_> = items(expression.get("values")).map(text).collect();
    values.sort_unstable();
    format!("{} {} {}", text(&expression["key"]), text(&expression["operator"]), values.join(",")).trim_end().to_owned()
}

/// Lists each constraint once, in the order of the spec.
pub(crate) fn in_spec(spec: &Value) -> Vec<Constraint> {
    let selector = spec["nodeSelector"].as_object().into_iter().flatten();
    let expressions = items(spec.pointer(TERMS)).flat_map(|term| items(term.get("matchExpressions")));
    let mut seen = HashSet::new();
    (items(spec.get("tolerations")).map(Constraint::toleration))
        .chain(selector.map(|(key, value)| Constraint::node_selector(key, value)))
        .chain(expressions.map(Constraint::requirement))
        .chain(items(spec.pointer(PREFERENCES)).map(Constraint::preference))
        .filter(|constraint| seen.insert(constraint.clone()))
        .collect()
}

/// Lists everything that the rule could add to a Pod that it matches.
pub(crate) fn in_rule(rule: &Rule<'_>) -> Vec<Constraint> {
    let written = |requirement: &Requirement<'_>| json!(requirement.to_api());
    let required = rule.require_nodes.iter().flat_map(|selector| &selector.0).map(written);
    let preferred: Vec<_> = rule.prefer_nodes.0.iter().map(written).collect();
    let weighted = json!({"weight": rule.prefer_weight, "preference": {"matchExpressions": preferred}});
    (rule.tolerations.iter().map(|toleration| Constraint::Toleration(toleration.to_string())))
        .chain(rule.node_selector.iter().map(|(key, value)| Constraint::node_selector(key, &json!(value))))
        .chain(required.map(|expression| Constraint::requirement(&expression)))
        .chain((!preferred.is_empty()).then(|| Constraint::preference(&weighted)))
        .collect()
}

/// Removes constraints from a spec, and also each list or map that becomes empty.
pub(crate) fn remove(spec: &mut Value, is_unwanted: impl Fn(&Constraint) -> bool) {
    retain(spec, "/tolerations", |entry| !is_unwanted(&Constraint::toleration(entry)));
    retain(spec, PREFERENCES, |weighted| !is_unwanted(&Constraint::preference(weighted)));
    if let Some(selector) = spec.get_mut("nodeSelector").and_then(Value::as_object_mut).filter(|it| !it.is_empty()) {
        selector.retain(|key, value| !is_unwanted(&Constraint::node_selector(key, value)));
        remove_if_empty(spec, "/nodeSelector");
    }
    // A rule with alternatives makes a copy of each term, and an empty term would match no node.
    let mut seen = HashSet::new();
    retain(spec, TERMS, |term| {
        let is_changed = retain(term, "/matchExpressions", |it| !is_unwanted(&Constraint::requirement(it)));
        !is_changed || (*term != json!({}) && seen.insert(term.to_string()))
    });
}

/// Returns whether the list at `pointer` lost an item.
fn retain(root: &mut Value, pointer: &str, is_kept: impl FnMut(&mut Value) -> bool) -> bool {
    let Some(list) = root.pointer_mut(pointer).and_then(Value::as_array_mut) else { return false };
    let length = list.len();
    list.retain_mut(is_kept);
    let is_changed = list.len() < length;
    if is_changed {
        remove_if_empty(root, pointer);
    }
    is_changed
}

/// Also removes the parent, if the parent becomes empty.
fn remove_if_empty(root: &mut Value, pointer: &str) {
    let is_empty = root.pointer(pointer).is_some_and(|value| *value == json!([]) || *value == json!({}));
    let Some((parent, key)) = pointer.rsplit_once('/').filter(|_| is_empty) else { return };
    if let Some(members) = root.pointer_mut(parent).and_then(Value::as_object_mut) {
        members.shift_remove(key);
        remove_if_empty(root, parent);
    }
}
