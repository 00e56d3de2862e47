//! The mistakes in a manifest that kubectl refuses, and that would make a forecast wrong in silence.

use anyhow::{Result, bail, ensure};
use policy_cluster::{Object, QualifiedIdentity, Workload};
use policy_core::model::{WorkloadKind, nearest};
use serde_json::Value;

use crate::templates::spec_pointer_of;
use crate::values::items;

pub const KUSTOMIZE: &str =
    "`what-if` does not run kustomize: write kubectl kustomize FOLDER | kubectl placement what-if apply -f -";

// The keys that decide where Pods go, by the map that they belong in.
const OF_WORKLOAD: &[&str] = &["replicas", "strategy", "updateStrategy", "volumeClaimTemplates", "parallelism"];
const OF_POD: &[&str] = &[
    "containers",
    "initContainers",
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "priorityClassName",
    "runtimeClassName",
    "volumes",
    "resources",
];
const OF_CONTAINER: &[&str] = &["resources", "ports"];
const OF_RESOURCES: &[&str] = &["requests", "limits"];

pub(super) fn is_workload(object: &Object) -> bool {
    let QualifiedIdentity { identity, group } = object.qualified_identity();
    object.is_core("Pod")
        || (WorkloadKind::built_in(&group, &identity.kind).is_some() && object.get::<Workload>().is_some())
}

pub(super) fn check(object: &Object) -> Result<()> {
    ensure!(
        !object.is_core("Node"),
        "{object} is a Node. After `what-if apply`, -f names manifests: name a dump with --dump, and ask about \
         new nodes with --add-nodes"
    );
    let (kind, group) = (object.identity.kind.as_str(), object.group.as_str());
    ensure!(group != "kustomize.config.k8s.io", "{}: {KUSTOMIZE}", object.origin);
    ensure!(
        !kind.ends_with("List") || group.contains('.'),
        "{}: the {kind} has no list of items: check the key items",
        object.origin
    );
    if let Some(cause) = object.why_unreadable() {
        bail!("cannot read {object}: {cause}");
    }
    // A custom resource may share a built-in kind's name, but its group has a dot.
    let is_meant = |kind: &str| kind.eq_ignore_ascii_case(&object.identity.kind) && !object.group.contains('.');
    if let Some(&(group, kind, ..)) = WorkloadKind::BUILT_IN.iter().find(|(_, kind, ..)| is_meant(kind)) {
        let version = format!("{group}/v1").trim_start_matches('/').to_owned();
        ensure!(
            object.api_version == version && object.identity.kind == kind,
            "{object}: Kubernetes has no {} in {}: write apiVersion: {version} and kind: {kind}",
            object.identity.kind,
            object.api_version
        );
    }
    let of_group = Vec::from_iter(WorkloadKind::BUILT_IN.iter().filter(|it| it.0 == group).map(|it| it.1));
    if ["apps", "batch"].contains(&group) && !of_group.contains(&kind) && kind != "ControllerRevision" {
        let meant = nearest(kind, &of_group).map_or(of_group.join(" or "), str::to_owned);
        bail!("{}: Kubernetes has no {kind} in {}: write {meant}", object.origin, object.api_version);
    }
    if is_workload(object) {
        check_keys(object)?;
        ensure!(
            !object.identity.name.is_empty(),
            "{}: the {} has no metadata.name: give it one",
            object.origin,
            object.identity.kind
        );
        let spec = object.pod().map(|pod| pod.spec).or_else(|| Some(object.get::<Workload>()?.template()?.1));
        ensure!(
            spec.is_some_and(|it| !it.containers.main.is_empty()),
            "{object} has no container: check the indentation of its Pod spec. If this is a patch, give the \
             whole manifest"
        );
    }
    Ok(())
}

/// Newer versions of Kubernetes have more keys, so only one of ours that is misplaced or misspelled is a mistake.
fn check_keys(object: &Object) -> Result<()> {
    let (value, pod) = (object.value(), spec_pointer_of(&object.qualified_identity()).unwrap_or_default());
    let mut maps = vec![(String::new(), &[][..]), (pod.clone(), OF_POD)];
    if let Some(template) = pod.strip_suffix("/spec").filter(|it| !it.is_empty()) {
        maps.extend([(template.to_owned(), &[][..]), (template.trim_end_matches("/template").to_owned(), OF_WORKLOAD)]);
    }
    for list in ["containers", "initContainers"].map(|list| format!("{pod}/{list}")) {
        for at in 0..value.pointer(&list).map_or(0, |it| items(it).len()) {
            maps.extend([(format!("{list}/{at}"), OF_CONTAINER), (format!("{list}/{at}/resources"), OF_RESOURCES)]);
        }
    }
    for (pointer, own) in maps {
        let members = value.pointer(&pointer).and_then(Value::as_object).into_iter().flatten();
        for (key, _) in members.filter(|(key, value)| !own.contains(&key.as_str()) && !value.is_null()) {
            let path = format!("{pointer}/{key}")[1..].replace('/', ".");
            let is_misplaced = [OF_WORKLOAD, OF_POD, OF_CONTAINER, OF_RESOURCES].concat().contains(&key.as_str());
            ensure!(!is_misplaced, "{object}: Kubernetes has no {path}: check the indentation of {key}");
            let is_close = |it: &&str| it.len().abs_diff(key.len()) <= 1 && key.to_lowercase().starts_with(&it[..2]);
            if let Some(meant) = nearest(key, own).filter(is_close) {
                bail!("{object}: Kubernetes has no {path}: write {meant}");
            }
        }
    }
    Ok(())
}
