//! The objects that one watch has delivered.

use std::collections::{HashMap, HashSet};

use kube::api::DynamicObject;

use crate::watches::Update;

/// The namespace is empty for an object that has none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.unwrap_or_default().to_owned(), name: name.to_owned() }
    }

    fn of(object: &DynamicObject) -> Self {
        Self::new(object.metadata.namespace.as_deref(), object.metadata.name.as_deref().unwrap_or_default())
    }
}

/// An object that was added, changed or deleted.
pub struct Change<T> {
    pub name: ObjectName,
    pub before: Option<T>,
}

pub struct Store<T> {
    pub objects: HashMap<ObjectName, T>,
    /// False from the start of a list, or from an error, until a list has ended.
    pub is_complete: bool,
    pub has_been_complete: bool,
    /// How many lists have begun.
    pub listings: u64,
    /// During a list, the cached objects that the new list has not yet delivered.
    unconfirmed: HashSet<ObjectName>,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        let (objects, unconfirmed) = Default::default();
        Self { objects, is_complete: false, has_been_complete: false, listings: 0, unconfirmed }
    }
}

impl<T> Store<T> {
    /// `keep` returns the part of an object to cache. If it returns `None`, the object counts as absent.
    pub fn apply(&mut self, update: Update, keep: impl FnOnce(DynamicObject) -> Option<T>) -> Vec<Change<T>> {
        match update {
            Update::Listing => {
                self.listings += 1;
                (self.is_complete, self.unconfirmed) = (false, self.objects.keys().cloned().collect());
                Vec::new()
            }
            Update::Listed => {
                (self.is_complete, self.has_been_complete) = (true, true);
                std::mem::take(&mut self.unconfirmed).into_iter().map(|name| self.put(name, None)).collect()
            }
            Update::Stored(object) => vec![self.put(ObjectName::of(&object), keep(*object))],
            Update::Deleted(object) => vec![self.put(ObjectName::of(&object), None)],
        }
    }

    fn put(&mut self, name: ObjectName, kept: Option<T>) -> Change<T> {
        self.unconfirmed.remove(&name);
        let before = match kept {
            Some(kept) => self.objects.insert(name.clone(), kept),
            None => self.objects.remove(&name),
        };
        Change { name, before }
    }
}
