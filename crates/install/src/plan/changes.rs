//! Describes for the user how a plan changes the settings, the images and the permissions.

use std::collections::BTreeSet;

use anyhow::Result;
use policy_client::{items, text};
use policy_core::Arena;
use policy_engines::options::CHART_DEFAULTS;
use policy_engines::record;
use serde::Serialize;
use serde_json::Value;

use super::lost_values::{self, LostValue};
use crate::Loaded;
use crate::resource::{Content, PodTemplate, Resource, RoleSubject};

#[derive(Debug, Default, Serialize)]
pub struct Changes {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub dropped: Vec<String>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.changed.is_empty() && self.dropped.is_empty()
    }

    /// `earlier` has the newest revision last. After an interrupted run, entries of any revision may still be in force.
    pub(super) fn of_settings(earlier: &[&Loaded], new: &Loaded) -> Result<Self> {
        let lost: Vec<_> = earlier.iter().flat_map(|old| lost_values::between(old, new)).collect();
        let (mut old, new, mut changes) = (Vec::<Entry>::new(), entries(new)?, Self::default());
        for loaded in earlier.iter().rev() {
            for entry in entries(loaded)? {
                match old.iter_mut().find(|known| known.name == entry.name) {
                    Some(known) => known.does_something |= entry.does_something,
                    None => old.push(entry),
                }
            }
        }
        for entry in &new {
            match old.iter().find(|other| other.name == entry.name) {
                None => changes.added.push(entry.shown()),
                Some(other) if other.value != entry.value => changes.changed.push(entry.shown()),
                Some(_) => {}
            }
        }
        for entry in old.iter().filter(|entry| new.iter().all(|other| other.name != entry.name)) {
            // Removing a retired gate, or resetting a setting to its default, does not count as dropping an entry.
            if entry.does_something {
                changes.dropped.push(entry.shown())
            } else if !lost.iter().any(|it| it.key.split('.').next() == Some(&entry.name)) {
                changes.changed.push(entry.describe_removal())
            }
        }
        for LostValue { key, value } in lost {
            let line = format!("{key}: {}", kube_yaml::to_flow(&value));
            if !changes.dropped.contains(&line) {
                changes.dropped.push(line);
            }
        }
        Ok(changes)
    }

    /// Records each image and permission that differs between a stored object and its replacement.
    pub(super) fn add_privileges(&mut self, stored: Option<&Resource>, written: Option<&Resource>) {
        let [before, after] = [stored, written].map(|object| object.map(privileges).unwrap_or_default());
        for (lines, found) in
            [(&mut self.added, after.difference(&before)), (&mut self.dropped, before.difference(&after))]
        {
            lines.extend(found.filter(|line| !lines.contains(line)).cloned().collect::<Vec<_>>());
        }
    }
}

/// Describes the code that an object runs, and the permissions that it grants.
fn privileges(object: &Resource) -> BTreeSet<String> {
    let images = |template: &PodTemplate| template.images().map(|it| format!("{object} runs the image {it}")).collect();
    match &object.content {
        Content::Deployment(deployment) => images(&deployment.spec.template),
        Content::CronJob(cron_job) => images(&cron_job.spec.job_template.spec.template),
        Content::KubewardenPolicy(policy) => {
            let kinds = policy.spec.context_aware_resources.iter();
            let reads = kinds.map(|it| format!("{object} may read every {}", it.kind));
            reads.chain([format!("{object} runs the module {}", policy.spec.module)]).collect()
        }
        Content::Role(role) => role
            .rules
            .iter()
            .map(|it| format!("{object} may {} {}", it.verbs.join(", "), it.resources.join(", ")))
            .collect(),
        Content::Binding(binding) => {
            let grant = |RoleSubject { kind, namespace, name }: &RoleSubject| {
                let slash = if namespace.is_empty() { "" } else { "/" };
                format!("{kind} {namespace}{slash}{name} has the permissions of ClusterRole {}", binding.role_ref.name)
            };
            binding.subjects.iter().map(grant).collect()
        }
        _ => BTreeSet::new(),
    }
}

/// An item of a list in the settings, or any other key of the values.
struct Entry {
    /// Such as `rule spot`. An unnamed item has its whole content here, because nothing else identifies it.
    name: String,
    value: String,
    does_something: bool,
}

impl Entry {
    fn describe_removal(&self) -> String {
        match CHART_DEFAULTS.get(&self.name).filter(|default| !default.is_object()) {
            Some(_) if self.name == "mode" => {
                format!("{} -> protect (the policy will start to change objects)", self.shown())
            }
            Some(default) => format!("{} -> {} (the default)", self.shown(), kube_yaml::to_flow(default)),
            None if self.name.contains(' ') => format!("{} is removed", self.name),
            None => format!("{} -> the default", self.shown()),
        }
    }

    /// `key` names the list that has the item, such as `rules`.
    fn of_item(key: &str, item: &Value) -> Self {
        let mut content = item.clone();
        let own_name = content.as_object_mut().and_then(|map| map.shift_remove("name"));
        let noun = if item["name"].is_null() { key } else { key.trim_end_matches('s') };
        let content = kube_yaml::to_flow(&content);
        let (name, value) = match own_name.as_ref().or(item.get("taint")) {
            Some(own_name) => (format!("{noun} {}", text(own_name)), content),
            None => (format!("{noun} {content}"), String::new()),
        };
        Self { name, value, does_something: item["retired"] != true }
    }

    fn shown(&self) -> String {
        if self.value.is_empty() { self.name.clone() } else { format!("{}: {}", self.name, self.value) }
    }
}

fn entries(loaded: &Loaded) -> Result<Vec<Entry>> {
    let (settings, mut entries) = (loaded.read(&Arena::new())?.to_value(), Vec::new());
    for (section, keys) in settings.as_object().into_iter().flatten() {
        for (key, value) in keys.as_object().into_iter().flatten() {
            if !value.is_array() {
                entries.push(Entry {
                    name: format!("{section}.{key}"),
                    value: value.to_string(),
                    does_something: *value == true,
                });
            }
            entries.extend(items(value).iter().map(|item| Entry::of_item(key, item)));
        }
    }
    let options = record::changed_options(&loaded.chart_values);
    let options = options.as_object().into_iter().flatten();
    entries.extend(options.map(|(key, value)| Entry {
        name: key.clone(),
        value: kube_yaml::to_flow(value),
        does_something: false,
    }));
    Ok(entries)
}
