//! What `why` looks at.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use policy_analysis::{Object, Scope, Snapshot};
use policy_install::Connection;
use policy_install::cluster::Api;
use policy_install::cluster::snapshot::{Gatherer, Kind, NAMESPACES, NODES, PODS, RUNTIME_CLASSES, WORKLOADS};
use policy_install::installed::{self, Installed};

use super::Arguments;
use super::target::Named;
use crate::dump::Dump;
use crate::inputs::{detail_for, ensure_one_stdin, installed_in};
use crate::settings::{self, Loaded};

const OTHER_WORKLOADS: [Kind<'_>; 2] = [("apps/v1", "ReplicaSet"), ("v1", "ReplicationController")];
const STORAGE: &str = "storage.k8s.io/v1";

pub struct Case {
    pub snapshot: Snapshot,
    pub scope: Scope,
    /// Those of `-s`, which take the place of the installed ones.
    pub given: Option<Loaded>,
    pub installed: Result<Vec<Installed>>,
}

impl Case {
    pub fn all_settings(&self) -> Vec<&Loaded> {
        all_settings(&self.given, &self.installed)
    }
}

pub fn all_settings<'l>(given: &'l Option<Loaded>, installed: &'l Result<Vec<Installed>>) -> Vec<&'l Loaded> {
    given
        .as_ref()
        .map_or_else(|| installed.iter().flatten().map(|it| &it.newest().loaded).collect(), |given| vec![given])
}

pub fn gather(arguments: &Arguments, connection: &Connection) -> Result<Case> {
    let target = arguments.target.as_deref().map(|text| Named::parse(text, arguments.name.as_deref())).transpose()?;
    ensure_one_stdin(&arguments.files, &arguments.settings)?;
    let given = (!arguments.settings.is_empty()).then(|| settings::load(&arguments.settings, None)).transpose()?;
    let (snapshot, namespace, installed) = if arguments.files.is_empty() {
        let api = Api::connect(connection)?;
        let installed = if given.is_some() { Ok(Vec::new()) } else { installed::policies(&api) };
        let namespace = (!arguments.all_namespaces).then(|| api.namespace().to_owned());
        let gatherer = Gatherer::new(&api, detail_for(all_settings(&given, &installed)));
        (from_cluster(gatherer, &api, namespace.as_deref(), target.is_some())?, namespace, installed)
    } else {
        let (_, objects) = Dump::read(&arguments.files, connection.namespace_in_files(), detail_for(&given))?;
        ensure!(
            !objects.is_empty(),
            "there is nothing to look at: dump the cluster with kubectl get nodes,all,events -A -o yaml"
        );
        let installed = if given.is_some() { Ok(Vec::new()) } else { installed_in(&objects) };
        (Snapshot::of_newest(objects), connection.namespace.clone().filter(|_| !arguments.all_namespaces), installed)
    };
    let target = target.map(|target| target.find(&snapshot, namespace.as_deref())).transpose()?;
    let namespace = target.as_ref().map(|target| target.namespace.clone()).or(namespace);
    Ok(Case { snapshot, scope: Scope { namespace, target }, given, installed })
}

fn from_cluster(mut gatherer: Gatherer<'_>, api: &Api, namespace: Option<&str>, has_target: bool) -> Result<Snapshot> {
    ensure!(gatherer.add_everywhere(PODS)?, "you lack the right to list pods in namespace {}", api.namespace());
    let add_in_scope = |gatherer: &mut Gatherer<'_>, kind: Kind<'_>| -> Result<()> {
        if !gatherer.add(kind, namespace.unwrap_or_default())? && namespace.is_none() {
            gatherer.add(kind, api.namespace())?;
        }
        Ok(())
    };
    for kind in WORKLOADS.into_iter().chain(OTHER_WORKLOADS).chain([("v1", "Event")]) {
        add_in_scope(&mut gatherer, kind)?;
    }
    let is_in_scope = |object: &Object| namespace.is_none_or(|namespace| namespace == object.identity.namespace);
    let any_has = |gatherer: &Gatherer<'_>, words: &[&str]| {
        // A running Pod's claims matter only where some other Pod or template has claims too.
        let mut waiting = gatherer.objects.iter().filter(|it| is_in_scope(it) && it.node_name.is_none());
        waiting.any(|it| words.iter().any(|word| it.json.contains(word)))
    };
    // The kinds of custom workloads are known only from the Events of their refusals, and from Kueue's entries.
    for (api_version, kind) in refused_kinds(&gatherer.objects) {
        add_in_scope(&mut gatherer, (&api_version, &kind))?;
    }
    if let Some(version) = api.versions_of("kueue.x-k8s.io")?.first() {
        add_in_scope(&mut gatherer, (version, "Workload"))?;
    }
    gatherer.add_owners(|it| is_in_scope(it) && (has_target || it.node_name.is_none()))?;
    for kind in [NODES, NAMESPACES, RUNTIME_CLASSES] {
        gatherer.add(kind, "")?;
    }
    if let Some(version) = api.versions_of("karpenter.sh")?.first() {
        gatherer.add((version, "NodePool"), "")?;
    }
    if any_has(&gatherer, &["\"persistentVolumeClaim\":", "\"ephemeral\":"]) {
        gatherer.add_everywhere(("v1", "PersistentVolumeClaim"))?;
        gatherer.add(("v1", "PersistentVolume"), "")?;
        for kind in ["StorageClass", "CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment"] {
            gatherer.add((STORAGE, kind), "")?;
        }
    }
    if let Some(version) = api.versions_of("resource.k8s.io")?.first() {
        gatherer.add((version, "DeviceClass"), "")?;
        if any_has(&gatherer, &["\"resourceClaims\":"])
            || gatherer.objects.iter().any(|it| it.identity.kind == "DeviceClass")
        {
            gatherer.add((version, "ResourceSlice"), "")?;
            gatherer.add_everywhere((version, "ResourceClaim"))?;
            add_in_scope(&mut gatherer, (version, "ResourceClaimTemplate"))?;
        }
    }
    let snapshot = gatherer.finish();
    if let Some(name) = namespace.filter(|_| snapshot.gap_in("Namespace").is_none()) {
        ensure!(
            snapshot.find("Namespace", "", name).is_some(),
            "there is no namespace {name}: check -n, or look in all with -A"
        );
    }
    Ok(snapshot)
}

fn refused_kinds(objects: &[Object]) -> BTreeSet<(String, String)> {
    let refusals = objects.iter().filter(|it| it.is_core("Event") && it.json.contains("\"reason\":\"FailedCreat"));
    let kind_of = |event: &Object| {
        let about = event.value()["involvedObject"].take();
        Some((about["apiVersion"].as_str()?.to_owned(), about["kind"].as_str()?.to_owned()))
    };
    refusals.filter_map(kind_of).filter(|(api_version, _)| api_version.contains('.')).collect()
}
