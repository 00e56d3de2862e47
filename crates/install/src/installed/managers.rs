//! Detects another tool that manages an object, and that would therefore undo our changes.

use policy_engines::record;

use crate::resource::Resource;

pub fn other_manager(Resource { metadata, .. }: &Resource) -> Option<&'static str> {
    let keys = metadata.labels.keys().chain(metadata.annotations.keys());
    let signs: Vec<_> = keys.chain(metadata.managed_fields.iter().map(|entry| &entry.manager)).collect();
    let tools = [
        (
            "Flux",
            &["kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/", "kustomize-controller", "helm-controller"][..],
        ),
        ("Argo CD", &["argocd.argoproj.io/instance", "argocd.argoproj.io/tracking-id", "argocd-"]),
        ("Fleet", &["objectset.rio.cattle.io/"]),
        ("Config Sync", &["configmanagement.gke.io/managed"]),
        ("Helm", &["meta.helm.sh/"]),
    ];
    let found = tools
        .iter()
        .find(|(_, prefixes)| prefixes.iter().any(|prefix| signs.iter().any(|sign| sign.starts_with(prefix))));
    match found.map(|(tool, _)| *tool) {
        None if metadata.label(record::MANAGER_LABEL) == "Helm" => Some("Helm"),
        None if metadata.label(record::MANAGER_LABEL) != record::MANAGER => Some("somebody else"),
        tool => tool,
    }
}
