//! Finds the Pod templates in a workload.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use policy_cluster::spec::Wishes;
use policy_cluster::{Intern, Object, Placement, QualifiedIdentity, Spec};
use policy_core::Settings;
use policy_core::model::{TemplateKeys, WorkloadKind};
use serde_json::{Value, json};

/// A placeholder for the suffix that a controller appends to a name. A CronJob's Job gets eight digits.
const SUFFIX: &str = "00000000";

/// The paths that the settings give for the object's kind, if that is a custom resource.
pub(crate) fn custom_paths<'s>(object: &Object, settings: &'s Settings<'_>) -> Vec<TemplateKeys<'s>> {
    let (group, kind) = (object.group_and_version().0, object.identity.kind.as_str());
    let entries = settings.pods.custom_resources.iter().filter(|custom| (custom.group, custom.kind) == (group, kind));
    entries.flat_map(|custom| &custom.templates).map(|path| path.keys.as_slice()).collect()
}

/// Returns a JSON Pointer to each pod spec in `value`, which is the JSON of `object`. A custom resource has pod specs
/// only if some settings name its kind.
pub(crate) fn spec_pointers(object: &Object, value: &Value, all_settings: &[&Settings<'_>]) -> BTreeSet<String> {
    let built_in = WorkloadKind::built_in(object.group_and_version().0, &object.identity.kind).map(|(_, keys)| keys);
    let mut found = BTreeSet::new();
    for keys in all_settings.iter().flat_map(|settings| custom_paths(object, settings)).chain(built_in) {
        descend(value, String::new(), keys, &mut found);
    }
    found
}

fn descend(value: &Value, pointer: String, keys: TemplateKeys<'_>, found: &mut BTreeSet<String>) {
    let Some((wanted, below)) = keys.split_first() else {
        return found.extend(value["spec"].is_object().then(|| pointer + "/spec"));
    };
    let members = value.as_object().into_iter().flatten();
    for (key, member) in members.filter(|(key, _)| wanted.is_none_or(|wanted| wanted == *key)) {
        descend(member, format!("{pointer}/{}", pointer_step(key)), below, found);
    }
    for (index, item) in value.as_array().filter(|_| wanted.is_none()).into_iter().flatten().enumerate() {
        descend(item, format!("{pointer}/{index}"), below, found);
    }
}

pub(crate) fn pointer_step(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// The same for all Pods of one template, whatever their claims.
pub(crate) fn template_key(pod: &Object) -> Option<Spec> {
    pod.pod().map(|pod| Spec { mounts: Intern::default(), ..pod.spec })
}

/// Reads the JSON of a pod spec.
pub(crate) fn placement_in(spec: &str, is_daemon: bool) -> Result<Intern<Placement>> {
    let spec: Spec = policy_cluster::parse(spec).map_err(|cause| anyhow!(cause))?;
    Ok(spec.with_placement(|it| it.is_daemon = is_daemon).placement)
}

/// Returns the JSON Pointer to the pod spec of a built-in kind, for use in a patch.
pub fn spec_pointer_of(workload: &QualifiedIdentity) -> Option<String> {
    let (_, keys) = WorkloadKind::built_in(&workload.group, &workload.identity.kind)?;
    Some(keys.iter().flatten().chain(&["spec"]).map(|key| format!("/{key}")).collect())
}

/// Returns the Pod template of a built-in workload, or of a custom resource with the same structure.
pub(crate) fn template_in(workload: &Value) -> &Value {
    &workload["spec"].get("jobTemplate").unwrap_or(workload)["spec"]["template"]
}

/// A new Pod as admission gets it, with this placement. `model` is the Pod that it replaces, or its workload.
pub(crate) fn new_pod_like(model: &Object, placement: &Placement) -> Option<Object> {
    let mut pod = if model.is_core("Pod") { model.value() } else { pod_from_template(model)? };
    let affinity = (placement.required.is_some() || !placement.preferred.is_empty())
        .then(|| Wishes { required: &placement.required, preferred: Vec::from_iter(&placement.preferred) });
    let cleared = json!({
        "metadata": {"uid": null, "resourceVersion": null, "creationTimestamp": null, "deletionTimestamp": null},
        "spec": {"nodeSelector": null, "affinity": {"nodeAffinity": null}},
        "status": null,
    });
    let spec = json!({
        "nodeName": placement.node_name,
        "nodeSelector": Some(&placement.node_selector).filter(|it| !it.is_empty()),
        "affinity": {"nodeAffinity": affinity},
        "tolerations": placement.tolerations,
        "runtimeClassName": placement.runtime_class,
    });
    [cleared, json!({"spec": spec})].iter().for_each(|patch| json_patch::merge(&mut pod, patch));
    if pod["spec"]["affinity"] == json!({}) {
        json_patch::merge(&mut pod, &json!({"spec": {"affinity": null}}));
    }
    Object::from_value(&pod, ("v1", "Pod"), &model.identity.namespace, model.origin)
}

/// With the owner that a rule would see.
fn pod_from_template(workload: &Object) -> Option<Value> {
    let (mut pod, name) = (template_in(&workload.value()).clone(), &workload.identity.name);
    pod["spec"].as_object()?;
    let (kind, owner) = match workload.identity.kind.as_str() {
        "Deployment" => ("ReplicaSet", format!("{name}-{SUFFIX}")),
        "CronJob" => ("Job", format!("{name}-{SUFFIX}")),
        kind => (kind, name.to_string()),
    };
    let owners = json!([{"apiVersion": workload.api_version, "kind": kind, "name": owner, "controller": true}]);
    let hash = (workload.identity.kind == "Deployment").then(|| json!({"labels": {"pod-template-hash": SUFFIX}}));
    for metadata in hash.into_iter().chain([json!({"name": format!("{owner}-next"), "ownerReferences": owners})]) {
        json_patch::merge(&mut pod, &json!({"metadata": metadata}));
    }
    Some(pod)
}
