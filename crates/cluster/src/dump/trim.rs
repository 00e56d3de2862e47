//! Cuts objects down to what a dump has, and says which settings read more than that.

use std::collections::BTreeSet;

use policy_core::Settings;
use policy_core::model::marks;
use serde_json::{Map, Value, json};

use super::fields::{self, ANNOTATIONS, POD_SPEC, Rule, TEMPLATE};
use super::messages;
use super::needs::{Field, read_by};
use crate::identity::is_custom;
use crate::{Event, Object, Snapshot, TEMPLATE_FINGERPRINT};

/// On a Node: who last set its labels, marks, taints and cordon, and when. `why` reads that from the `managedFields`.
const WRITERS: &str = "taints-and-tolerations/writers";
/// Tools copy a whole manifest into an annotation with one of these words in its key.
const COPIES: [&str; 4] = ["applied", "original", "kopf", "objectset"];

pub struct Trimmer {
    /// The annotations that are kept besides the usual ones.
    pub annotations: BTreeSet<String>,
}

impl Trimmer {
    /// Keeps the annotations that these settings read.
    pub fn for_settings(all: &[Settings<'_>]) -> Self {
        let keys = all.iter().flat_map(read_by).filter_map(|field| field.annotation);
        let keys = keys.filter(|key| !COPIES.iter().any(|it| key.contains(it)));
        Self { annotations: keys.map(str::to_owned).collect() }
    }

    /// Whether a dump has objects of this kind.
    pub fn keeps_kind(group: &str, kind: &str) -> bool {
        fields::of_kind(group, kind).is_some()
    }

    pub fn keeps(object: &Object, snapshot: &Snapshot) -> bool {
        Self::keeps_kind(&object.group, &object.identity.kind)
            && object.get::<Event>().is_none_or(|event| messages::is_read(event, snapshot))
    }

    /// What a dump has of the object.
    pub fn trim(&self, object: &Object, snapshot: &Snapshot) -> Value {
        let whole = object.value();
        let mut kept = json!({"apiVersion": object.api_version, "kind": object.identity.kind});
        let rule = fields::of_kind(&object.group, &object.identity.kind);
        if let (Value::Object(kept), Some(Value::Object(rest))) = (&mut kept, rule.and_then(|it| self.part(it, &whole)))
        {
            kept.extend(rest);
        }
        if let Some(spec) = is_custom(&object.group).then(|| self.templates_in(&whole["spec"])).flatten() {
            json_patch::merge(&mut kept["spec"], &spec);
        }
        messages::clean(&mut kept, object, &whole, snapshot);
        if let Some((of_whole, of_part)) = object.fingerprint_in(&whole).zip(object.fingerprint_in(&kept)) {
            kept["metadata"]["annotations"][TEMPLATE_FINGERPRINT] = format!("{of_whole}/{of_part}").into();
        }
        kept
    }

    /// `None` if the value is not of the rule's type, which happens in a custom resource.
    fn part(&self, rule: &Rule, value: &Value) -> Option<Value> {
        let kept: Map<_, _> = match rule {
            Rule::List(of_item) => {
                return Some(value.as_array()?.iter().filter_map(|it| self.part(of_item, it)).collect());
            }
            Rule::Annotations => {
                let kept = value.as_object()?.iter().filter(|(key, _)| self.keeps_annotation(key));
                Some(Map::from_iter(kept.map(|(key, it)| (key.clone(), it.clone())))).filter(|it| !it.is_empty())?
            }
            Rule::Map(whole, parts) => {
                let member = |(key, member): (&String, &Value)| match rule_for(key, parts) {
                    Some(rule) => Some((key.clone(), self.part(rule, member)?)),
                    None => has(whole, key).then(|| (key.clone(), member.clone())),
                };
                value.as_object()?.iter().filter_map(member).collect()
            }
        };
        Some(kept.into())
    }

    /// A custom resource may keep its Pod templates anywhere. Returns them, with the keys that lead to them.
    fn templates_in(&self, value: &Value) -> Option<Value> {
        let is_pod_spec =
            |it: &Value| ["containers", "tolerations", "nodeSelector", "affinity"].iter().any(|key| !it[key].is_null());
        if let Some(items) = value.as_array() {
            let found = Vec::from_iter(items.iter().map(|it| self.templates_in(it)));
            let has_any = found.iter().any(Option::is_some);
            return has_any.then(|| found.into_iter().map(|it| it.unwrap_or_else(|| json!({}))).collect());
        }
        if is_pod_spec(&value["spec"]) {
            return self.part(&TEMPLATE, value);
        }
        let mut found = is_pod_spec(value).then(|| self.part(&POD_SPEC, value)).flatten();
        for (key, member) in value.as_object()? {
            self.templates_in(member).into_iter().for_each(|it| found.get_or_insert_default()[key] = it);
        }
        found
    }

    fn keeps_annotation(&self, key: &str) -> bool {
        ANNOTATIONS.contains(&key) || key.starts_with(marks::HELD_BY) || self.annotations.contains(key)
    }

    /// What `why` reads of the `managedFields` of a Node, as an annotation's key and value.
    pub fn writers_of(&self, node: &Value) -> (&'static str, String) {
        const ENTRY: Rule = Rule::Map(
            "manager operation subresource time",
            &[(
                "fieldsV1",
                Rule::Map(
                    "",
                    &[
                        ("f:metadata", Rule::Map("f:labels f:annotations", &[])),
                        ("f:spec", Rule::Map("f:taints f:unschedulable", &[])),
                    ],
                ),
            )],
        );
        let mut entries = self.part(&Rule::List(&ENTRY), &node["metadata"]["managedFields"]).unwrap_or_default();
        for entry in entries.as_array_mut().into_iter().flatten() {
            if let Some(Value::Object(keys)) = entry.pointer_mut("/fieldsV1/f:metadata/f:annotations") {
                keys.retain(|key, _| self.keeps_annotation(key.trim_start_matches("f:")));
            }
        }
        (WRITERS, entries.to_string())
    }

    /// Names what the settings read, and a dump may lack.
    pub fn left_out(&self, settings: &Settings<'_>) -> BTreeSet<String> {
        let lacking = read_by(settings).into_iter().filter(|field| !self.keeps_field(field));
        lacking.map(|field| field.name).collect()
    }

    fn keeps_field(&self, Field { object, keys, .. }: &Field<'_>) -> bool {
        let mut rule = *object;
        for &step in keys {
            rule = match (rule, step) {
                (Rule::List(of_item), None) => of_item,
                (Rule::Annotations, Some(key)) => return self.keeps_annotation(key),
                (Rule::Map(whole, parts), Some(key)) => match rule_for(key, parts) {
                    Some(rule) => rule,
                    None => return key != "message" && has(whole, key),
                },
                _ => return false,
            };
        }
        false
    }
}

/// A Node of a dump, with the `managedFields` that the dump has noted.
pub fn with_writers(node: &Object) -> Option<Value> {
    let mut node = node.value();
    node["metadata"]["managedFields"] =
        serde_json::from_str(node["metadata"]["annotations"][WRITERS].as_str()?).ok()?;
    Some(node)
}

fn has(keys: &str, key: &str) -> bool {
    keys.split_ascii_whitespace().any(|it| it == key)
}

fn rule_for(key: &str, parts: &'static [(&str, Rule)]) -> Option<&'static Rule> {
    parts.iter().find(|(keys, _)| has(keys, key)).map(|(_, rule)| rule)
}
