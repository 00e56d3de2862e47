//! Mistakes in manifests and settings that make the policy ignore an object silently.

use std::collections::BTreeSet;

use policy_cluster::{Object, Snapshot};
use policy_core::model::WorkloadKind;
use policy_core::{Arena, Json, NoCluster, Request, Settings, pods};

/// Warns about objects that were clearly meant to be changed, but that the policy would ignore.
pub fn ignored_objects(snapshot: &Snapshot, settings: &Settings<'_>) -> Vec<String> {
    let built_in = WorkloadKind::BUILT_IN.iter().map(|&(group, kind, ..)| (group, kind)).chain([("", "Node")]);
    let custom = settings.pods.custom_resources.iter().map(|custom| (custom.group, custom.kind));
    let known: Vec<_> = built_in.chain(custom).collect();
    let mut warnings = Vec::new();
    for object in &snapshot.objects {
        let (group, kind) = (object.group_and_version().0, object.identity.kind.as_str());
        // A custom resource may share a built-in kind's name, but its group has a dot.
        let is_meant =
            |(own, name): &&(&str, &str)| name.eq_ignore_ascii_case(kind) && (*own == group || !group.contains('.'));
        if let Some((group, kind)) = known.iter().find(is_meant).filter(|_| !known.contains(&(group, kind))) {
            let group = if group.is_empty() { "apiVersion: v1".to_owned() } else { format!("the API group {group}") };
            warnings.push(format!(
                "{object} is not a kind that the policy knows, so the policy ignores it: write kind: {kind}, with \
                 {group}"
            ));
        }
    }
    warnings.extend(unused_template_paths(snapshot, settings));
    warnings
}

/// A custom resource may leave a template out, so a path counts as unused only if no object has it.
fn unused_template_paths(snapshot: &Snapshot, settings: &Settings<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for custom in &settings.pods.custom_resources {
        let is_of_kind =
            |object: &&Object| object.identity.kind == custom.kind && object.group_and_version().0 == custom.group;
        let objects: Vec<_> = snapshot.objects.iter().filter(is_of_kind).collect();
        let mut unused: BTreeSet<_> = custom.templates.iter().map(|path| (path.text, &path.keys)).collect();
        for object in &objects {
            let arena = Arena::new();
            let text = object.json();
            let Ok(json) = Json::parse(&text, &arena) else { continue };
            let request = Request::create(custom.group, custom.kind, &object.identity.namespace, json);
            // An unreadable object gets a warning of its own.
            let in_use =
                pods::inspect(&request, settings, &NoCluster, &arena).ok().flatten().map(|found| found.paths_in_use);
            unused.retain(|(_, keys)| in_use.as_ref().is_some_and(|in_use| !in_use.contains(&keys.as_slice())));
        }
        warnings.extend(objects.first().into_iter().flat_map(|first| {
            unused.iter().map(move |(path, _)| {
                format!(
                    "{first}: the path {path} of {} finds no Pod spec in any {}: the path must lead to a Pod \
                     template, which is the map that contains the Pod's `spec`",
                    custom.source, custom.kind
                )
            })
        }));
    }
    warnings
}
