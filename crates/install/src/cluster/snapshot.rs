//! A snapshot of the current cluster, as far as its user may see it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use policy_cluster::{Name, Object, ObjectReader, Origin, QualifiedIdentity, Snapshot, Workload, group_of, kind_name};
use policy_core::Settings;
use serde_json::{Value, json};

use super::{Api, Refusal};

pub type Kind<'k> = (&'k str, &'k str);

pub const NODES: Kind<'_> = ("v1", "Node");
pub const PODS: Kind<'_> = ("v1", "Pod");
pub(crate) const CONFIG_MAPS: Kind<'static> = ("v1", "ConfigMap");
pub const NAMESPACES: Kind<'_> = ("v1", "Namespace");
pub const DAEMON_SETS: Kind<'_> = ("apps/v1", "DaemonSet");
pub const RUNTIME_CLASSES: Kind<'_> = ("node.k8s.io/v1", "RuntimeClass");
pub const WORKLOADS: [Kind<'_>; 5] =
    [DAEMON_SETS, ("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"), ("batch/v1", "Job"), ("batch/v1", "CronJob")];
pub const OTHER_WORKLOADS: [Kind<'_>; 2] = [("apps/v1", "ReplicaSet"), ("v1", "ReplicationController")];
pub const DISRUPTION_BUDGETS: Kind<'_> = ("policy/v1", "PodDisruptionBudget");
const LIMITS: [Kind<'_>; 3] = [DISRUPTION_BUDGETS, ("v1", "ResourceQuota"), ("v1", "LimitRange")];
const ADMISSION: [Kind<'_>; 3] = [
    ("scheduling.k8s.io/v1", "PriorityClass"),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
];

pub struct SnapshotBuilder<'g> {
    api: &'g Api,
    pub objects: Vec<Object>,
    /// Whether the user may list each requested group, kind and namespace. An empty namespace means all namespaces.
    asked: BTreeMap<[String; 3], bool>,
    listed: HashSet<(Name, Name)>,
    missing_rights: BTreeMap<Name, String>,
}

impl<'g> SnapshotBuilder<'g> {
    pub fn new(api: &'g Api) -> Self {
        let (objects, asked, listed, missing_rights) = Default::default();
        Self { api, objects, asked, listed, missing_rights }
    }

    /// Lists the objects of a kind, and returns whether the user has permission to list them.
    pub fn add(&mut self, kind: Kind<'_>, namespace: &str) -> Result<bool> {
        let (group, name) = (group_of(kind.0), kind_name(group_of(kind.0), kind.1));
        let key = |namespace| [group, kind.1, namespace].map(str::to_owned);
        let has_all = self.asked.get(&key("")).filter(|is_allowed| **is_allowed);
        if let Some(&is_allowed) = has_all.or(self.asked.get(&key(namespace))) {
            return Ok(is_allowed);
        }
        let mut reader = ObjectReader::new("");
        let listed = self.api.for_each(kind, namespace, "", |mut value| {
            value["metadata"].as_object_mut().and_then(|metadata| metadata.shift_remove("managedFields"));
            (value["apiVersion"], value["kind"]) = (kind.0.into(), kind.1.into());
            reader.read(&value.to_string(), None, Origin::in_cluster());
        });
        self.objects.extend(reader.finish());
        let is_forbidden = listed.as_ref().is_err_and(|error| Refusal::code_of(error) == Some(403));
        self.asked.insert(key(namespace), !is_forbidden);
        if is_forbidden {
            // This gives `jobs.batch.volcano.sh`, for example, if the kind's name includes its group.
            let plural = self.api.plural(kind.0, kind.1)?.unwrap_or_default() + &name[kind.1.len()..];
            let scope = if namespace.is_empty() {
                "in the whole cluster".to_owned()
            } else {
                format!("in namespace {namespace}")
            };
            self.missing_rights.insert(name, format!("you do not have permission to list {plural} {scope}"));
            return Ok(false);
        }
        self.listed.insert((name, namespace.into()));
        // An owner, such as an operator's custom resource, may be cluster-wide. Listing it in a namespace gives a 404.
        listed.or_else(|error| if Refusal::code_of(&error) == Some(404) { Ok(()) } else { Err(error) }).map(|()| true)
    }

    /// Lists a namespaced kind in all namespaces or, if that is forbidden, in the user's namespace.
    pub fn add_everywhere(&mut self, kind: Kind<'_>) -> Result<bool> {
        Ok(self.add(kind, "")? || self.add(kind, self.api.namespace())?)
    }

    /// Adds the controllers of the objects that are wanted, then theirs, and so on.
    pub fn add_owners(&mut self, is_wanted: impl Fn(&Object) -> bool) -> Result<()> {
        let owner_of = |object: &Object| object.controller.map(|it| (it.identity, it.api_version));
        let mut owners: BTreeSet<_> = self.objects.iter().filter(|it| is_wanted(it)).filter_map(owner_of).collect();
        let mut seen = BTreeSet::new();
        while !owners.is_empty() {
            // A mirror Pod's owner is its Node.
            for (owner, api_version) in owners.iter().filter(|(owner, version)| (&**version, &*owner.kind) != NODES) {
                self.add((api_version, &owner.kind), &owner.namespace)?;
            }
            let qualified = |(identity, api_version): (_, Name)| QualifiedIdentity {
                identity,
                group: group_of(&api_version).into(),
            };
            let current: BTreeSet<_> = owners.into_iter().map(qualified).filter(|it| seen.insert(*it)).collect();
            let found = self.objects.iter().filter(|it| current.contains(&it.qualified_identity()));
            owners = found.filter_map(owner_of).collect();
        }
        Ok(())
    }

    /// Lists the cluster-wide kinds that scheduling depends on, and calls `add` for each kind that the settings could
    /// change.
    fn add_workloads(
        &mut self,
        settings: &[&Settings<'_>],
        add: impl Fn(&mut Self, Kind<'_>) -> Result<bool>,
    ) -> Result<()> {
        for kind in [NODES, NAMESPACES, RUNTIME_CLASSES] {
            self.add(kind, "")?;
        }
        for kind in WORKLOADS.into_iter().chain([PODS]) {
            add(self, kind)?;
        }
        for custom in settings.iter().flat_map(|settings| &settings.pods.custom_resources) {
            // A group need not serve each of its kinds in its preferred version.
            for version in self.api.versions_of(custom.group)? {
                if self.api.plural(&version, custom.kind)?.is_some() {
                    add(self, (&version, custom.kind))?;
                    break;
                }
            }
        }
        Ok(())
    }

    /// Lists what decides whether a Pod may leave, and whether its replacement is created and finds a node.
    pub fn add_for_forecast(&mut self) -> Result<()> {
        for kind in OTHER_WORKLOADS.into_iter().chain(LIMITS).chain(ADMISSION) {
            self.add(kind, "")?;
        }
        self.add_for_scheduler(None, |_| true)
    }

    /// `None` means all namespaces. If the user may not list in all namespaces, it means the user's own namespace.
    pub fn add_in(&mut self, kind: Kind<'_>, namespace: Option<&str>) -> Result<bool> {
        match namespace {
            Some(namespace) => self.add(kind, namespace),
            None => self.add_everywhere(kind),
        }
    }

    /// Volumes and devices are listed only if an object that `may_be_placed` has a claim.
    pub fn add_for_scheduler(
        &mut self,
        namespace: Option<&str>,
        may_be_placed: impl Fn(&Object) -> bool,
    ) -> Result<()> {
        let specs = self
            .objects
            .iter()
            .filter(|it| may_be_placed(it))
            .filter_map(|it| it.pod().map(|pod| pod.spec).or_else(|| Some(it.get::<Workload>()?.template()?.1)));
        let (has_volumes, has_devices) = specs.fold((false, false), |(volumes, devices), spec| {
            (
                volumes || !spec.mounts.claims.is_empty() || !spec.mounts.ephemeral.is_empty(),
                devices || !spec.mounts.devices.is_empty(),
            )
        });
        for kind in [NODES, NAMESPACES, RUNTIME_CLASSES] {
            self.add(kind, "")?;
        }
        if let Some(version) = self.api.versions_of("karpenter.sh")?.first() {
            self.add((version, "NodePool"), "")?;
        }
        if has_volumes {
            self.add_everywhere(("v1", "PersistentVolumeClaim"))?;
            self.add(("v1", "PersistentVolume"), "")?;
            for kind in ["StorageClass", "CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment"] {
                self.add(("storage.k8s.io/v1", kind), "")?;
            }
        }
        if let Some(version) = self.api.versions_of("resource.k8s.io")?.first() {
            self.add((version, "DeviceClass"), "")?;
            if has_devices || self.objects.iter().any(|it| it.identity.kind == "DeviceClass") {
                self.add((version, "ResourceSlice"), "")?;
                self.add_everywhere((version, "ResourceClaim"))?;
                self.add_in((version, "ResourceClaimTemplate"), namespace)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Snapshot {
        self.finish_with(Snapshot::new)
    }

    fn finish_with(self, make: impl FnOnce(Vec<Object>) -> Snapshot) -> Snapshot {
        let mut snapshot = make(self.objects);
        snapshot.set_listed(self.listed);
        self.missing_rights.into_iter().for_each(|(kind, cause)| snapshot.mark_unlisted(&kind, cause));
        snapshot
    }
}

/// Lists the nodes, and every object that these settings could change.
pub fn of_workloads(api: &Api, settings: &[&Settings<'_>]) -> Result<Snapshot> {
    let mut builder = SnapshotBuilder::new(api);
    builder.add_workloads(settings, |builder, kind| builder.add_everywhere(kind))?;
    Ok(builder.finish())
}

/// Like `of_workloads`, with all that a forecast needs.
pub fn for_forecast(api: &Api, settings: &[&Settings<'_>]) -> Result<Snapshot> {
    let mut builder = SnapshotBuilder::new(api);
    builder.add_workloads(settings, |builder, kind| builder.add_everywhere(kind))?;
    builder.add_for_forecast()?;
    Ok(builder.finish())
}

/// Like `of_workloads`, but for one namespace. The Pods that gates wait for are included from any namespace.
pub fn of_namespace(api: &Api, settings: &[&Settings<'_>], namespace: &str) -> Result<Snapshot> {
    let mut builder = SnapshotBuilder::new(api);
    builder.add_workloads(settings, |builder, kind| builder.add(kind, namespace))?;
    let gates = settings.iter().flat_map(|settings| &settings.nodes.gates);
    for awaited in gates.flat_map(|gate| gate.readiness()).flat_map(|(_, readiness)| &readiness.pods) {
        builder.add(PODS, awaited.namespace)?;
    }
    Ok(builder.finish_with(|objects| Snapshot::of_namespace(objects, namespace)))
}

/// Enough of an object to name it in a request.
pub fn reference(object: &Object) -> Value {
    let identity = &object.identity;
    json!({"apiVersion": object.api_version, "kind": identity.kind, "metadata": {"name": identity.name, "namespace": identity.namespace}})
}
