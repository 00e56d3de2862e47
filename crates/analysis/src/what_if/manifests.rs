//! What `kubectl apply` would make of manifests.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use policy_cluster::workload::StrategyKind;
use policy_cluster::{Identity, Name, Object, QualifiedIdentity, Snapshot, Workload};
use policy_core::model::WorkloadKind;
use policy_simulator::{Count, MOST_PODS, Target};
use serde_json::json;

use super::WhatIf;
use super::revisions::{fingerprint_once_admitted, resumes_rollout, revision_with};
use crate::{counted, some_of};

/// The kinds that decide where Pods go, and that an apply replaces.
const REPLACED: [&str; 9] = [
    "PodDisruptionBudget",
    "ResourceQuota",
    "LimitRange",
    "PriorityClass",
    "RuntimeClass",
    "StorageClass",
    "CSIDriver",
    "DeviceClass",
    "ResourceClaimTemplate",
];
/// Once such an object exists, its status counts for more than its manifest.
const KEPT: [&str; 3] = ["PersistentVolumeClaim", "PersistentVolume", "ResourceClaim"];

#[derive(Default)]
pub struct Manifests {
    workloads: Vec<Changed>,
    /// The CronJobs, and the Jobs that must be deleted first.
    later: Vec<Object>,
    pub(super) notes: Vec<String>,
    pub(super) not_checked: Vec<String>,
}

struct Changed {
    manifest: Object,
    count: Count,
    rolls: bool,
    is_new: bool,
}

impl Manifests {
    /// Puts the objects that surround the workloads into the snapshot, and keeps the workloads that change.
    pub fn apply(snapshot: &mut Snapshot, objects: Vec<Object>) -> Result<Self> {
        objects.iter().try_for_each(check)?;
        let (mut all, mut unchanged, bounds) = (Self::default(), 0, autoscaling_bounds(&objects));
        let last = HashMap::from_iter(objects.iter().map(Object::qualified_identity).zip(0..));
        let (workloads, others): (Vec<_>, Vec<_>) = (objects.into_iter().zip(0..))
            .filter(|(it, at)| last[&it.qualified_identity()] == *at && it.controller.is_none())
            .map(|(it, _)| it)
            .partition(is_workload);
        let mut operated = Vec::new();
        for object in others {
            let (kind, stored) = (object.identity.kind.as_str(), snapshot.get_qualified(&object.qualified_identity()));
            match object.get::<Workload>() {
                Some(custom) if custom.spec.replicas.is_some() || custom.template().is_some() => {
                    operated.push(object.identity.to_string())
                }
                Some(_) => {}
                None if object.is_core("Namespace") => {
                    snapshot.apply(stored.and_then(|it| merged(it, &object)).unwrap_or(object))
                }
                None if REPLACED.contains(&kind) || (KEPT.contains(&kind) && stored.is_none()) => {
                    snapshot.apply(object)
                }
                None => {}
            }
        }
        all.not_checked.extend((!operated.is_empty()).then(|| {
            format!("the Pods that an operator creates for these objects are not counted: {}", some_of(&operated))
        }));
        all.add_namespaces(snapshot, workloads.iter().map(|it| it.identity.namespace).collect());
        for mut manifest in workloads {
            manifest.is_applied = true;
            let bounds = bounds.get(&manifest.identity).copied();
            unchanged += usize::from(!all.add_workload(snapshot, manifest, bounds)?);
        }
        all.notes.extend((unchanged > 0).then(|| format!("{} would stay unchanged.", counted(unchanged, "workload"))));
        if all.workloads.is_empty() && all.later.is_empty() && unchanged == 0 {
            all.notes.push("The manifests have no workload and no Pod.".to_owned());
        }
        Ok(all)
    }

    /// Helm creates a release's namespace outside its manifests.
    fn add_namespaces(&mut self, snapshot: &mut Snapshot, wanted: BTreeSet<Name>) {
        for name in wanted {
            if snapshot.why_incomplete("Namespace").is_none() && snapshot.find("Namespace", "", &name).is_none() {
                self.notes.push(format!("The namespace {name} does not exist, and is assumed to be created."));
                let namespace = json!({"metadata": {"name": name}});
                Object::from_value(&namespace, ("v1", "Namespace"), "", Default::default())
                    .into_iter()
                    .for_each(|it| snapshot.apply(it));
            }
        }
    }

    /// Returns whether the manifest changes anything. `bounds` are those of its HorizontalPodAutoscaler.
    fn add_workload(&mut self, snapshot: &Snapshot, manifest: Object, bounds: Option<[usize; 2]>) -> Result<bool> {
        let (identity, stored) = (manifest.identity, snapshot.get_qualified(&manifest.qualified_identity()));
        let (new, old) = (manifest.get::<Workload>(), stored.and_then(Object::get::<Workload>));
        let is_new_revision = stored.is_none_or(|it| it.template_fingerprint() != manifest.template_fingerprint());
        let is_resumed = new.zip(old).is_some_and(|(new, old)| resumes_rollout(snapshot, new, old));
        let [given, today] = [new, old].map(|it| it.and_then(|it| it.spec.replicas).map(|count| count as usize));
        // An autoscaler leaves a workload alone that is scaled to zero.
        let bounded = bounds.zip(Some(given.or(today).unwrap_or(1)).filter(|it| *it > 0));
        let replicas = bounded.map(|([least, most], count)| count.min(most).max(least)).or(given);
        let most = replicas.max(new.filter(|_| identity.kind == "Job").map(|it| it.wanted_by_job()));
        ensure!(
            most <= Some(MOST_PODS),
            "{manifest} wants more than {MOST_PODS} Pods, which is the most that a cluster can have: lower its replicas"
        );
        let is_scaled = replicas.is_some_and(|count| Some(count) != today);
        let (is_paused, is_suspended) = new.map_or((false, false), |it| (it.spec.paused, it.is_suspended()));
        let (count, is_new) = (replicas.map_or(Count::Unchanged, Count::Exactly), stored.is_none());
        match identity.kind.as_str() {
            _ if is_suspended || (is_paused && stored.is_none()) => {
                self.notes.push(format!(
                    "{identity} is {}, so it creates no Pod.",
                    if is_paused { "paused" } else { "suspended" }
                ));
            }
            "CronJob" if is_new_revision || old.is_some_and(|it| it.is_suspended()) => self.later.push(manifest),
            "Job" if old.is_some_and(|it| it.is_suspended()) => {
                self.workloads.push(Changed { manifest, count, rolls: false, is_new })
            }
            "Job" if stored.is_some() && is_new_revision => {
                self.notes.push(format!("{identity} exists with another template. kubectl cannot change that, so delete the Job first, as Helm does for a hook."));
                self.later.push(manifest);
            }
            "Pod" | "Job" if stored.is_some() => return Ok(false),
            "Deployment" | "StatefulSet" | "DaemonSet" if (is_new_revision || is_resumed) && !is_paused => {
                self.workloads.push(Changed { manifest, count, rolls: true, is_new });
            }
            _ if stored.is_none() || is_scaled => {
                self.workloads.push(Changed { manifest, count, rolls: false, is_new })
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The workloads whose new Pods come only later: by a schedule, or once somebody deletes the old ones.
    pub(super) fn only_tried(&self) -> Vec<&Object> {
        let waits =
            |it: &&Object| it.get::<Workload>().is_some_and(|it| it.spec.strategy.kind == StrategyKind::OnDelete);
        self.workloads
            .iter()
            .filter(|it| it.rolls && !it.is_new)
            .map(|it| &it.manifest)
            .filter(waits)
            .chain(&self.later)
            .collect()
    }

    pub(super) fn targets<'s>(&'s self, what_if: &WhatIf<'s>) -> Result<Vec<Target<'s>>> {
        let mut targets = Vec::new();
        for Changed { manifest, count, rolls, .. } in &self.workloads {
            let stored = what_if.snapshot.get_qualified(&manifest.qualified_identity());
            let fingerprint = fingerprint_once_admitted(what_if, manifest)?;
            let is_resumed = manifest
                .get()
                .zip(stored.and_then(Object::get))
                .is_some_and(|(new, old)| resumes_rollout(what_if.snapshot, new, old));
            let rolls = *rolls && (is_resumed || stored.is_none_or(|it| it.template_fingerprint() != fingerprint));
            let revision = stored.and_then(|it| revision_with(what_if.snapshot, it.get()?, fingerprint.as_deref()?));
            // More Pods of a workload that does not roll come from the template that it has.
            let object = stored.filter(|it| !rolls && it.identity.kind != "Job").unwrap_or(manifest);
            targets.extend((rolls || object.identity.kind != "DaemonSet").then_some(Target {
                object,
                count: *count,
                rolls,
                revision,
            }));
        }
        Ok(targets)
    }
}

fn is_workload(object: &Object) -> bool {
    let QualifiedIdentity { identity, group } = object.qualified_identity();
    object.is_core("Pod")
        || (WorkloadKind::built_in(&group, &identity.kind).is_some() && object.get::<Workload>().is_some())
}

/// Refuses what the API server would refuse, where going on would drop a workload in silence.
fn check(object: &Object) -> Result<()> {
    ensure!(
        !object.is_core("Node"),
        "{object} is a Node. After `what-if apply`, -f names manifests: name a dump with --dump, and ask about new nodes with --add-nodes"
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
    if is_workload(object) {
        ensure!(
            !object.identity.name.is_empty(),
            "{}: the {} has no metadata.name: give it one",
            object.origin,
            object.identity.kind
        );
        let spec = object.pod().map(|pod| pod.spec).or_else(|| Some(object.get::<Workload>()?.template()?.1));
        ensure!(
            spec.is_some_and(|it| !it.containers.main.is_empty()),
            "{object} has no container: check the indentation of its Pod spec. If this is a patch, give the whole manifest"
        );
    }
    Ok(())
}

/// Other tools label a Namespace too, and an apply keeps their labels.
fn merged(stored: &Object, manifest: &Object) -> Option<Object> {
    let mut value = stored.value();
    json_patch::merge(&mut value, &manifest.value());
    Object::from_value(&value, ("v1", "Namespace"), "", manifest.origin)
}

/// The least and the most replicas that each HorizontalPodAutoscaler allows, by its target.
fn autoscaling_bounds(objects: &[Object]) -> HashMap<Identity, [usize; 2]> {
    let bounds = |object: &Object| {
        let spec = object.value()["spec"].take();
        let [kind, name] = ["kind", "name"].map(|key| spec["scaleTargetRef"][key].as_str().map(Name::from));
        let (least, most) = (spec["minReplicas"].as_u64().unwrap_or(1), spec["maxReplicas"].as_u64()?);
        Some((Identity { kind: kind?, name: name?, ..object.identity }, [least as usize, most as usize]))
    };
    objects
        .iter()
        .filter(|it| it.qualified_identity().is("autoscaling", "HorizontalPodAutoscaler"))
        .filter_map(bounds)
        .collect()
}
