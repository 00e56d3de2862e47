use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Budget, Selector, Unreadable, unreadable};
use crate::json::{Edit, Json};

/// Labels, annotations or a node selector, with the changes made to them.
#[derive(Clone, Default)]
pub struct StringMap<'a> {
    source: Option<Json<'a>>,
    /// Sorted by the key's length first, because many keys share a long prefix that is slow to compare. Clones share
    /// this map.
    original: Rc<BTreeMap<(usize, &'a str), &'a str>>,
    /// Only what differs from the original; `None` is a removal.
    changes: BTreeMap<&'a str, Option<&'a str>>,
}

impl<'a> StringMap<'a> {
    pub fn read(source: Option<Json<'a>>, field: &str) -> Result<Self, Unreadable> {
        let mut original = BTreeMap::new();
        for (key, value) in unreadable::object(source, field)?.into_iter().flat_map(Json::members) {
            // The API server reads `null` as the empty string.
            let text = value.as_str().or(value.is_null().then_some(""));
            original.insert(
                (key.len(), key),
                text.ok_or_else(|| Unreadable::new(field, "has a value that is not a string"))?,
            );
        }
        Ok(Self { source, original: Rc::new(original), changes: BTreeMap::new() })
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.changes.get(key).copied().unwrap_or_else(|| self.original_value(key))
    }

    fn original_value(&self, key: &str) -> Option<&'a str> {
        let original: &BTreeMap<(usize, &str), &'a str> = &self.original;
        original.get(&(key.len(), key)).copied()
    }

    pub fn had_key_with_prefix(&self, prefix: &str) -> bool {
        self.with_prefix(prefix).next().is_some()
    }

    /// The original members whose keys have this prefix.
    pub fn with_prefix(&self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.original.iter().map(|(&(_, key), &value)| (key, value)).filter(move |(key, _)| key.starts_with(prefix))
    }

    pub fn satisfies(&self, selector: &Selector<'_>, budget: &Budget) -> Result<bool, Unreadable> {
        budget.spend(selector.cost())?;
        Ok(selector.first_unmet(|key| self.get(key)).is_none())
    }

    /// Sets a value or, for `None`, removes it. Returns whether that changed anything.
    pub fn set(&mut self, key: &'a str, value: Option<&'a str>) -> bool {
        if self.get(key) == value {
            return false;
        }
        if self.original_value(key) == value {
            self.changes.remove(key);
        } else {
            self.changes.insert(key, value);
        }
        true
    }

    pub fn is_changed(&self) -> bool {
        !self.changes.is_empty()
    }

    /// The map with its changes. Returns `None` for an empty map, because Kubernetes omits empty maps.
    pub fn to_edit(&self) -> Option<Edit<'a>> {
        let is_empty = self.changes.len() == self.original.len() && self.changes.values().all(Option::is_none);
        let changes = self.changes.iter().map(|(&key, value)| (key, value.map(Edit::String)));
        (!is_empty).then(|| Edit::object(self.source, changes))
    }
}
