//! Joins several sets of settings. Lists are concatenated in order. Any other key must have the same value everywhere.

use std::collections::HashMap;

use policy_core::settings::{Path, Shape, Step};
use policy_core::{Diagnostic, Settings};
use serde_json::{Value, json};

use super::{Finding, FoundSettings};

#[derive(Default)]
pub struct Joined<'f> {
    pub settings: Value,
    /// Where each entry of a list, and each other value, was written.
    origins: HashMap<Path, (&'f FoundSettings, Path)>,
    pub clashes: Vec<Finding>,
}

impl<'f> Joined<'f> {
    /// `parts` must each be valid.
    pub fn of(parts: &'f [FoundSettings]) -> Self {
        let mut joined = Self { settings: json!({}), ..Self::default() };
        for part in parts {
            for (section, keys) in part.settings.as_object().into_iter().flatten() {
                let present = keys.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
                present.for_each(|(key, value)| joined.add(part, section, key, value));
            }
        }
        joined
    }

    fn add(&mut self, part: &'f FoundSettings, section: &str, key: &str, value: &Value) {
        let (path, slot) = (Path::default().key(section).key(key), &mut self.settings[section][key]);
        if value.is_array() || is_list(section, key) {
            let mut list = slot.take().as_array().cloned().unwrap_or_default();
            for (index, item) in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().enumerate()
            {
                self.origins.insert(path.clone().index(list.len()), (part, path.clone().index(index)));
                list.push(item.clone());
            }
            *slot = list.into();
        } else if slot.is_null() {
            *slot = value.clone();
            self.origins.insert(path.clone(), (part, path));
        } else if slot != value {
            let message = format!("is {value} here, but {slot} in {}", self.origins[&path].0.location(&path));
            self.clashes.push(Finding::at(
                part,
                &Diagnostic::error(path, &message, &"use the same value in both places, or remove one of the two"),
            ));
        }
    }

    /// Finds the file and line that a diagnostic of the joined settings is about.
    pub fn locate(&self, diagnostic: &Diagnostic, first: &FoundSettings) -> Finding {
        let (part, path) = self.origin(&diagnostic.path).unwrap_or((first, diagnostic.path.clone()));
        let mut finding = Finding::at(part, &Diagnostic { path, ..diagnostic.clone() });
        if let Some((other, path)) = diagnostic.clashes_with.as_ref().and_then(|path| self.origin(path)) {
            finding.message += &format!(" (the other is at {})", other.location(&path));
        }
        finding
    }

    fn origin(&self, path: &Path) -> Option<(&'f FoundSettings, Path)> {
        let depth = if matches!(path.0.get(2), Some(Step::Index(_))) { 3 } else { 2 };
        let (entry, below) = path.0.split_at_checked(depth)?;
        let (part, origin) = self.origins.get(&Path(entry.to_vec()))?;
        Some((part, Path([&origin.0, below].concat())))
    }
}

fn is_list(section: &str, key: &str) -> bool {
    let member = |shape, name: &str| match shape {
        Shape::Map { keys, .. } => keys.into_iter().find(|key| key.name == name).map(|key| key.shape),
        _ => None,
    };
    matches!(member(Settings::shape(), section).and_then(|section| member(section, key)), Some(Shape::List { .. }))
}
