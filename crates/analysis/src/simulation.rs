//! Sending a snapshot's objects through admission, with its Namespaces and Pods as the cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use policy_core::model::WorkloadKind;
use policy_core::{Arena, Json, NoCluster, Request, Settings, pods};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::problems::is_daemon_pod;
use crate::{Admission, Object, Snapshot, Verdict};

/// Hears how long work is getting on.
pub trait Progress: Sync {
    fn start(&self, activity: &str, steps: usize);
    fn advance(&self);
    fn finish(&self);
}

pub struct Simulation<'s> {
    pub snapshot: &'s Snapshot,
    pub admission: &'s dyn Admission,
    /// Namespaces that are never sent to admission.
    pub excluded_namespaces: &'s [String],
    /// Treats every Node as registering now, also one that comes from a cluster.
    pub new_nodes: bool,
    pub progress: &'s dyn Progress,
}

impl Simulation<'_> {
    pub fn is_existing_node(&self, object: &Object) -> bool {
        object.is_core("Node") && object.is_stored && !self.new_nodes
    }

    pub fn has_existing_nodes(&self) -> bool {
        self.snapshot.objects.iter().any(|object| self.is_existing_node(object))
    }

    /// A captured request as it is; an empty write to a Node that exists; and the creation of anything else.
    pub fn request(&self, object: &Object) -> Value {
        self.request_in_full(object, object.value())
    }

    /// As `request`, with the whole object in the place of what the snapshot keeps of it.
    pub fn request_in_full(&self, object: &Object, whole: Value) -> Value {
        let made = || request_for(object, whole, self.is_existing_node(object));
        object.request.as_deref().cloned().unwrap_or_else(made)
    }

    pub(crate) fn empty_update(&self, object: &Object) -> Value {
        request_for(object, object.value(), true)
    }

    /// The object as it would be created next: a Pod that comes from a cluster is not yet on its node.
    pub(crate) fn next_creation(&self, object: &Object) -> Value {
        let mut request = self.request(object);
        if let Some(spec) =
            request["object"]["spec"].as_object_mut().filter(|_| object.is_core("Pod") && object.is_stored)
        {
            spec.remove("nodeName");
            if is_daemon_pod(object) {
                // The controller has put its pin in place of the template's required affinity.
                spec.remove("affinity");
            }
        }
        request
    }

    pub fn verdict(&self, object: &Object, request: &Value) -> Result<Verdict> {
        if self.excluded_namespaces.contains(&object.identity.namespace) {
            return Ok(Verdict::default());
        }
        let verdict = self.admission.admit(request, &self.snapshot.surroundings(object));
        let mut verdict = verdict.with_context(|| object.to_string())?;
        verdict.changed.take_if(|changed| *changed == request["object"]);
        if let Some(changed) = &mut verdict.changed {
            keep_key_order(changed, &request["object"]);
        }
        Ok(verdict)
    }

    /// Maps `items` on every core, keeping their order.
    pub fn in_parallel<T: Sync, R: Send>(
        &self,
        activity: &str,
        items: &[T],
        work: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.progress.start(activity, items.len());
        let results: Vec<_> = items.par_iter().map(|item| work(item).inspect(|_| self.progress.advance())).collect();
        self.progress.finish();
        results.into_iter().collect()
    }

    /// Warnings of objects that were surely meant to be changed, and that the policy passes over in silence.
    pub fn passed_over(&self, settings: &Settings<'_>) -> Vec<String> {
        let built_in = WorkloadKind::BUILT_IN.iter().map(|&(group, kind, ..)| (group, kind)).chain([("", "Node")]);
        let custom = settings.pods.custom_resources.iter().map(|custom| (custom.group, custom.kind));
        let known: Vec<_> = built_in.chain(custom).collect();
        let mut warnings = Vec::new();
        for object in &self.snapshot.objects {
            let (group, kind) = (object.group_and_version().0, object.identity.kind.as_str());
            // A custom resource may share a built-in kind's name, but its group has a dot.
            let is_meant = |(own, name): &&(&str, &str)| {
                name.eq_ignore_ascii_case(kind) && (*own == group || !group.contains('.'))
            };
            if let Some((group, kind)) = known.iter().find(is_meant).filter(|_| !known.contains(&(group, kind))) {
                let group =
                    if group.is_empty() { "apiVersion: v1".to_owned() } else { format!("the API group {group}") };
                warnings.push(format!("{object} is no kind that the policy knows: write kind: {kind}, with {group}"));
            }
        }
        warnings.extend(self.unused_template_paths(settings));
        warnings
    }

    /// A custom resource may leave a template out, so a path counts as unused only if no object has it.
    fn unused_template_paths(&self, settings: &Settings<'_>) -> Vec<String> {
        let mut warnings = Vec::new();
        for custom in &settings.pods.custom_resources {
            let is_of_kind =
                |object: &&Object| object.identity.kind == custom.kind && object.group_and_version().0 == custom.group;
            let objects: Vec<_> = self.snapshot.objects.iter().filter(is_of_kind).collect();
            let mut unused: BTreeSet<_> = custom.templates.iter().map(|path| (path.text, &path.keys)).collect();
            for object in &objects {
                let arena = Arena::new();
                let Ok(json) = Json::parse(&object.json, &arena) else { continue };
                let request = Request::create(custom.group, custom.kind, &object.identity.namespace, json);
                // An unreadable object gets a warning of its own.
                let in_use = pods::inspect(&request, settings, &NoCluster, &arena)
                    .ok()
                    .flatten()
                    .map(|found| found.paths_in_use);
                unused.retain(|(_, keys)| in_use.as_ref().is_some_and(|in_use| !in_use.contains(&keys.as_slice())));
            }
            warnings.extend(objects.first().into_iter().flat_map(|first| {
                unused.iter().map(move |(path, _)| {
                    format!(
                        "{first}: the path {path} of {} finds no Pod spec in any {}: \
                         it must lead to a template, which is the map that has the Pod's spec",
                        custom.source, custom.kind
                    )
                })
            }));
        }
        warnings
    }
}

fn request_for(object: &Object, value: Value, is_update: bool) -> Value {
    let (group, version) = object.group_and_version();
    let mut request = json!({
        "uid": "policy-preview",
        "kind": {"group": group, "version": version, "kind": object.identity.kind},
        "name": object.identity.name,
        "namespace": object.identity.namespace,
        "operation": if is_update { "UPDATE" } else { "CREATE" },
        "userInfo": {"username": "policy-preview", "groups": ["system:authenticated"]},
    });
    request["object"] = value;
    if is_update {
        request["oldObject"] = request["object"].clone();
    }
    request
}

/// The policy writes changed keys last. People expect them where they were.
fn keep_key_order(changed: &mut Value, original: &Value) {
    match (changed, original) {
        (Value::Object(changed), Value::Object(original)) => {
            let mut ordered = serde_json::Map::new();
            for (key, before) in original {
                if let Some(after) = changed.get_mut(key) {
                    keep_key_order(after, before);
                    ordered.insert(key.clone(), after.take());
                }
            }
            ordered.extend(std::mem::take(changed).into_iter().filter(|(key, _)| !original.contains_key(key)));
            *changed = ordered;
        }
        // Only where nothing was added or removed do the items pair up.
        (Value::Array(changed), Value::Array(original)) if changed.len() == original.len() => {
            changed.iter_mut().zip(original).for_each(|(after, before)| keep_key_order(after, before));
        }
        _ => {}
    }
}
