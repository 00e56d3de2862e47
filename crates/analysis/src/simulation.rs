//! Sending a snapshot's objects through admission, with its Namespaces and Pods as the cluster.

use anyhow::{Context, Result};
use policy_cluster::{Object, Snapshot};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::{Admission, Surroundings, Verdict};

/// Receives progress reports during long work.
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

    /// Builds the object's admission request. A captured request is used as it is, an existing Node gets an empty
    /// UPDATE, and anything else gets a CREATE.
    pub fn request(&self, object: &Object) -> Value {
        self.request_with(object, object.value())
    }

    /// `value` is the object as its file has it.
    pub fn request_with(&self, object: &Object, value: Value) -> Value {
        let made = || request_for(object, value, self.is_existing_node(object));
        object.request.as_deref().cloned().unwrap_or_else(made)
    }

    pub(crate) fn empty_update(&self, object: &Object) -> Value {
        request_for(object, object.value(), true)
    }

    /// Builds the request that would create the object again. A stored Pod loses its node.
    pub(crate) fn next_creation(&self, object: &Object) -> Value {
        let mut request = self.request(object);
        if let Some(spec) =
            request["object"]["spec"].as_object_mut().filter(|_| object.is_core("Pod") && object.is_stored)
        {
            spec.remove("nodeName");
            if object.is_daemon_pod() {
                // The DaemonSet controller has replaced the template's required affinity with the name of one node.
                spec.remove("affinity");
            }
            // A rule that steers Pods excludes those that have this field.
            request["object"]["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
        }
        request
    }

    pub fn verdict(&self, object: &Object, request: &Value) -> Result<Verdict> {
        if self.excluded_namespaces.contains(&object.identity.namespace.into()) {
            return Ok(Verdict::default());
        }
        let verdict = self.admission.admit(request, &Surroundings::of(self.snapshot, object));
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
}

impl Admission for Simulation<'_> {
    fn admit(&self, request: &Value, surroundings: &Surroundings<'_>) -> Result<Verdict> {
        let is_excluded = self.excluded_namespaces.iter().any(|namespace| request["namespace"] == **namespace);
        if is_excluded { Ok(Verdict::default()) } else { self.admission.admit(request, surroundings) }
    }

    fn matches_met(&self, pod: &Object) -> Option<Vec<bool>> {
        self.admission.matches_met(pod)
    }

    fn acts_on_pods(&self) -> bool {
        self.admission.acts_on_pods()
    }
}

pub(crate) fn request_for(object: &Object, value: Value, is_update: bool) -> Value {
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

/// Restores the original order of keys. The policy writes changed keys last, which would confuse a reader.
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
        // The items can be paired only if none was added or removed.
        (Value::Array(changed), Value::Array(original)) if changed.len() == original.len() => {
            changed.iter_mut().zip(original).for_each(|(after, before)| keep_key_order(after, before));
        }
        _ => {}
    }
}
