use std::cell::RefCell;
use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{JsonPath, Step, evaluate};
use crate::json::Json;
use crate::model::{Budget, Unreadable};

const MAX_DEPTH: usize = 128;
const STEPS_PER_MEMBER: usize = 24;
const STEPS_PER_ITEM: usize = 8;

/// An object as JSONPaths see it. Only the part under a path's first two keys is ever built.
pub struct Document<'a> {
    members: BTreeMap<&'a str, Json<'a>>,
    hidden: Vec<Vec<&'a str>>,
    /// The parts built so far, each with the keys that lead to it.
    built: RefCell<Vec<(Vec<&'a str>, Value)>>,
}

impl<'a> Document<'a> {
    pub fn new(object: Json<'a>, hidden: Vec<Vec<&'a str>>) -> Self {
        Self { members: object.member_map(), hidden, built: RefCell::default() }
    }

    /// Makes paths see `value` instead of the object's own member `key`.
    pub fn with_member(mut self, key: &'a str, value: Option<Json<'a>>) -> Self {
        self.members.remove(key);
        self.members.extend(value.map(|value| (key, value)));
        self
    }

    /// Whether the path selects a value other than `null` and `false`.
    pub fn holds(&self, path: &JsonPath<'a>, budget: &Budget) -> Result<bool, Unreadable> {
        let prefix: Vec<_> = path.steps.iter().take(2).map_while(Step::only_key).collect();
        let mut built = self.built.take();
        budget.spend_each(built.len(), STEPS_PER_ITEM)?;
        if !built.iter().any(|(keys, _)| prefix.starts_with(keys)) {
            built.push((prefix.clone(), self.build(&prefix, budget)?));
        }
        let root = built.iter().find(|(keys, _)| prefix.starts_with(keys)).map_or(&Value::Null, |(_, root)| root);
        let selected = evaluate::select(&path.steps, root, budget)?;
        let holds = selected.iter().any(|value| !matches!(value, Value::Null | Value::Bool(false)));
        self.built.replace(built);
        Ok(holds)
    }

    fn build(&self, prefix: &[&str], budget: &Budget) -> Result<Value, Unreadable> {
        let mut members = self.members.iter().map(|(&key, &value)| (key, value));
        let mut root = object(&mut members, prefix, 1, budget)?;
        for field in &self.hidden {
            budget.spend(STEPS_PER_MEMBER * field.len())?;
            hide(&mut root, field);
        }
        Ok(root)
    }
}

/// Removes `field`. A parent map that becomes empty is removed too, because writing the field may have created it.
fn hide(value: &mut Value, field: &[&str]) {
    let (Value::Object(map), Some((&key, below))) = (value, field.split_first()) else { return };
    let Some(member) = map.get_mut(key) else { return };
    hide(member, below);
    if below.is_empty() || member.as_object().is_some_and(Map::is_empty) {
        map.remove(key);
    }
}

fn object<'a>(
    members: &mut dyn Iterator<Item = (&'a str, Json<'a>)>,
    prefix: &[&str],
    depth: usize,
    budget: &Budget,
) -> Result<Value, Unreadable> {
    let mut map = Map::new();
    for (key, member) in members {
        budget.spend(STEPS_PER_ITEM + (key.len() + if member.is_string() { member.raw().len() } else { 0 }) / 4)?;
        if prefix.first().is_none_or(|wanted| *wanted == key) {
            budget.spend(STEPS_PER_MEMBER)?;
            let value = value(member, prefix.get(1..).unwrap_or_default(), depth + 1, budget);
            let value = value.map_err(|cause| if depth <= 2 { cause.under(key) } else { cause })?;
            map.insert(key.to_owned(), value);
        }
    }
    Ok(Value::Object(map))
}

fn value(json: Json<'_>, prefix: &[&str], depth: usize, budget: &Budget) -> Result<Value, Unreadable> {
    budget.spend(STEPS_PER_ITEM)?;
    if depth > MAX_DEPTH && (json.is_object() || json.is_list()) {
        Err(Unreadable::new("", "is nested more than 128 levels deep"))
    } else if json.is_object() {
        object(&mut json.members(), prefix, depth, budget)
    } else if json.is_list() {
        json.items().map(|item| value(item, &[], depth + 1, budget)).collect()
    } else if let Some(text) = json.as_str() {
        Ok(Value::from(text))
    } else if let Some(flag) = json.as_bool() {
        Ok(Value::Bool(flag))
    } else {
        budget.spend(STEPS_PER_MEMBER)?;
        Ok(serde_json::from_str(json.raw()).map_or(Value::Null, Value::Number))
    }
}
