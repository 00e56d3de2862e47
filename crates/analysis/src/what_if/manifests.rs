//! What `kubectl apply` would make of manifests.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use policy_cluster::workload::StrategyKind;
use policy_cluster::{Identity, Name, Object, QualifiedIdentity, Snapshot, Workload};
use policy_simulator::{Count, MOST_PODS, Target};
use serde_json::json;

use super::mistakes::{check, is_workload};
use super::revisions::{fingerprint_once_admitted, resumes_rollout, revision_with};
use super::{WhatIf, workloads};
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
    /// The CronJobs, the paused Deployments, and the Jobs that must be deleted first.
    later: Vec<Object>,
    /// The stored workloads that only an autoscaler in the manifests scales.
    autoscaled: Vec<(QualifiedIdentity, usize)>,
    /// The namespaces that get a ResourceQuota or a LimitRange.
    pub(super) limited: BTreeSet<Name>,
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
    /// `is_namespace_chosen` says whether -n or a context has given the namespace of the objects that name none.
    pub fn apply(snapshot: &mut Snapshot, objects: Vec<Object>, is_namespace_chosen: bool) -> Result<Self> {
        objects.iter().try_for_each(check)?;
        let (mut all, mut unchanged, mut bounds) = (Self::default(), 0, autoscaling_bounds(&objects));
        let last = HashMap::from_iter(objects.iter().map(Object::qualified_identity).zip(0..));
        for (object, at) in objects.iter().zip(0..).filter(|(it, _)| is_workload(it)) {
            let later = &objects[last[&object.qualified_identity()]];
            all.notes.extend(
                (last[&object.qualified_identity()] != at)
                    .then(|| format!("{object} is given again in {}, which replaces it.", later.origin)),
            );
        }
        let (workloads, others): (Vec<_>, Vec<_>) = (objects.into_iter().zip(0..))
            .filter(|(it, at)| last[&it.qualified_identity()] == *at && it.controller.is_none())
            .map(|(it, _)| it)
            .partition(is_workload);
        let mut operated = Vec::new();
        for object in others {
            let (kind, stored) = (object.identity.kind.as_str(), snapshot.get_qualified(&object.qualified_identity()));
            all.limited.extend(["ResourceQuota", "LimitRange"].contains(&kind).then_some(object.identity.namespace));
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
            all.check_namespace(snapshot, &manifest, is_namespace_chosen)?;
            let bounds = bounds.remove(&manifest.identity);
            unchanged += usize::from(!all.add_workload(snapshot, manifest, bounds)?);
        }
        for (identity, bounds) in bounds {
            let stored = snapshot
                .get(&identity)
                .and_then(Object::get::<Workload>)
                .filter(|it| it.object.group == "apps" && it.template().is_some());
            let counts = stored
                .and_then(|it| Some((it.object, it.spec.replicas? as usize)))
                .map(|(it, today)| (it, today, within(bounds, today)));
            if let Some((workload, _, count)) = counts.filter(|(_, today, count)| today != count) {
                ensure!(
                    count <= MOST_PODS,
                    "the autoscaler of {workload} wants more than {MOST_PODS} Pods: lower its minReplicas"
                );
                all.autoscaled.push((workload.qualified_identity(), count));
            }
        }
        all.notes.extend((unchanged > 0).then(|| format!("{} would stay unchanged.", counted(unchanged, "workload"))));
        if all.workloads.is_empty() && all.later.is_empty() && all.autoscaled.is_empty() && unchanged == 0 {
            all.notes.push("The manifests have no workload and no Pod.".to_owned());
        }
        Ok(all)
    }

    /// Without -n, an update would look like a new workload in another namespace.
    fn check_namespace(&mut self, snapshot: &Snapshot, manifest: &Object, is_chosen: bool) -> Result<()> {
        let own = manifest.identity;
        if snapshot.get(&own).is_some() || manifest.value()["metadata"]["namespace"].is_string() {
            return Ok(());
        }
        let mut all = snapshot.all::<Workload>().map(|it| it.object.identity);
        if let Some(other) = all.find(|it| (it.kind, it.name) == (own.kind, own.name)) {
            ensure!(
                is_chosen,
                "{manifest} names no namespace, and {other} exists. Add -n {} to update that, or -n {} to create another",
                other.namespace,
                own.namespace
            );
            self.notes.push(format!("{own} would be new. To update {other}, add -n {}.", other.namespace));
        }
        Ok(())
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
        let replicas = bounds.map(|bounds| within(bounds, given.or(today).unwrap_or(1))).or(given);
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
                self.notes.push(format!(
                    "{identity} exists with another template. kubectl cannot change that, \
                    so delete the Job first, as Helm does for a hook."
                ));
                self.later.push(manifest);
            }
            "Pod" | "Job" if stored.is_some() => return Ok(false),
            "Deployment" | "StatefulSet" | "DaemonSet" if (is_new_revision || is_resumed) && !is_paused => {
                self.workloads.push(Changed { manifest, count, rolls: true, is_new });
            }
            "Deployment" if is_new_revision && !is_scaled => {
                self.notes.push(format!("{identity} is paused, so it rolls out only once it is resumed."));
                self.later.push(manifest);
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
        for (workload, count) in &self.autoscaled {
            targets.extend(workloads::scaled(what_if.snapshot, &[*workload], Count::Exactly(*count))?);
        }
        Ok(targets)
    }
}

/// Other tools label a Namespace too, and an apply keeps their labels.
fn merged(stored: &Object, manifest: &Object) -> Option<Object> {
    let mut value = stored.value();
    json_patch::merge(&mut value, &manifest.value());
    Object::from_value(&value, ("v1", "Namespace"), "", manifest.origin)
}

/// An autoscaler leaves a workload alone that is scaled to zero.
fn within([least, most]: [usize; 2], count: usize) -> usize {
    if count == 0 { 0 } else { count.min(most).max(least) }
}

/// The least and the most replicas that each HorizontalPodAutoscaler allows, by its target.
fn autoscaling_bounds(objects: &[Object]) -> BTreeMap<Identity, [usize; 2]> {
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
