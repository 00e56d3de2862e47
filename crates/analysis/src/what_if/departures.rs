//! Which Pods leave their nodes, and what takes their place.

use std::collections::HashMap;

use anyhow::Result;
use rayon::prelude::*;
use serde_json::Value;

use super::change::Cluster;
use super::{Change, Effect, PodOnNode, Predictor, When};
use crate::scheduler::{AntiAffinitySelectors, BoundPod, Pod};
use crate::successor::{Successor, placement_of};
use crate::values::{count, items, text};
use crate::{Identity, Object, QualifiedIdentity};

/// The default `backoffLimit` of a Job.
const BACKOFF_LIMIT: usize = 6;

/// A Pod that needs a node.
pub(super) struct QueuedPod<'s> {
    /// The existing Pod that this Pod is or replaces. For `Origin::NewNode`, the DaemonSet.
    pub object: &'s Object,
    pub workload: QualifiedIdentity,
    pub origin: Origin,
    pub when: When,
    pub pod: Pod,
    /// This text is the same for all Pods that every filter treats alike.
    pub equivalence_key: String,
    pub lost_tolerations: Vec<String>,
}

pub(super) enum Origin {
    /// The Pod replaces a Pod that leaves a changed node.
    Departure,
    /// The Pod exists, and has no node. `fitted` says whether it fitted on a node before the change.
    Unscheduled {
        fitted: bool,
    },
    /// A DaemonSet's Pod, for this host that the DaemonSet gains.
    NewNode(usize),
    PreemptedBy(QualifiedIdentity),
}

impl Origin {
    pub fn note(&self) -> Option<String> {
        match self {
            Self::Departure => None,
            Self::Unscheduled { fitted: true } => Some("The workload's Pod is not yet scheduled.".to_owned()),
            Self::Unscheduled { .. } => Some("The workload's Pending Pod would be scheduled.".to_owned()),
            Self::NewNode(_) => Some(
                "The DaemonSet would create a Pod for a node that it could not use before, but the Pod would not \
                 fit there."
                    .to_owned(),
            ),
            Self::PreemptedBy(workload) => {
                Some(format!("{workload} has a higher priority, and would preempt this workload's Pod."))
            }
        }
    }
}

impl<'s> QueuedPod<'s> {
    pub fn new(object: &'s Object, workload: QualifiedIdentity, origin: Origin, when: When, next: Successor) -> Self {
        let Successor { pod, lost_tolerations, .. } = next;
        let queued = Self { object, workload, origin, when, pod, equivalence_key: String::new(), lost_tolerations };
        Self { equivalence_key: queued.equivalence_key(true), ..queued }
    }

    /// The only host that the Pod can use, if it is a DaemonSet's Pod that does not exist yet.
    pub fn only_host(&self) -> Option<usize> {
        if let Origin::NewNode(host) = self.origin { Some(host) } else { None }
    }

    fn equivalence_key(&self, may_be_repelled: bool) -> String {
        format!("{} {:?}", self.pod.equivalence_key(may_be_repelled), self.only_host())
    }
}

/// Call this when all queued Pods are known. Pods whose labels no anti-affinity selects then share a key, even across
/// workloads.
pub(super) fn merge_equivalence_keys(cluster: &Cluster<'_>, queued_pods: &mut [QueuedPod<'_>]) {
    let selectors = AntiAffinitySelectors::of(&cluster.scheduler, queued_pods.iter().map(|queued| &queued.pod));
    let keys: Vec<_> =
        queued_pods.par_iter().map(|queued| queued.equivalence_key(selectors.select(&queued.pod))).collect();
    queued_pods.iter_mut().zip(keys).for_each(|(queued, equivalence_key)| queued.equivalence_key = equivalence_key);
}

/// Maps the Pods in parallel. `work` runs only once for each equivalence key.
pub(super) fn map_equivalent_once<'s, T: Clone + Send>(
    queued_pods: &[&QueuedPod<'s>],
    work: impl Fn(&QueuedPod<'s>) -> T + Sync,
) -> Vec<T> {
    let firsts: HashMap<_, _> = queued_pods.iter().rev().map(|queued| (&queued.equivalence_key, *queued)).collect();
    let results: HashMap<_, _> =
        firsts.into_par_iter().map(|(equivalence_key, queued)| (equivalence_key, work(queued))).collect();
    queued_pods.iter().map(|queued| results[&queued.equivalence_key].clone()).collect()
}

impl Cluster<'_> {
    /// Whether the Pod may use the node, if there is room.
    pub fn is_open_to(&self, queued: &QueuedPod<'_>, host: usize) -> bool {
        let placement = &queued.pod.placement;
        queued.only_host().is_none_or(|own| own == host)
            && placement.can_use(self.node(host))
            && self.reason_not_to_stay(placement, host).is_none()
    }

    fn has_room_for(&self, queued: &QueuedPod<'_>) -> bool {
        let filters = self.scheduler.filters(&queued.pod, &mut Vec::new());
        self.scheduler
            .hosts
            .iter()
            .enumerate()
            .any(|(index, host)| self.is_open_to(queued, index) && filters.allow(host))
    }

    /// What cannot be judged for the Pod.
    pub fn not_checked_for(&self, queued: &QueuedPod<'_>) -> Vec<String> {
        let mut doubts = Vec::new();
        if queued.pod.has_claims() || queued.pod.other_scheduler().is_some() {
            self.scheduler.filters(&queued.pod, &mut doubts);
        }
        doubts
    }

    /// Returns a note if the scheduler may put the Pod back on a changed node where it cannot stay.
    pub fn note_on_return(&self, queued: &QueuedPod<'_>) -> Option<String> {
        let placement = &queued.pod.placement;
        let (_, changed) = self.changed.iter().find(|(host, _)| placement.can_use(self.node(**host)))?;
        if changed.is_drained {
            return Some(
                "The new Pod can be scheduled on a drained node again. This prediction is for the time after the \
                 drained node is deleted."
                    .to_owned(),
            );
        }
        let seconds = placement.evicted_after(&changed.added_taints)?;
        Some(format!(
            "The workload tolerates the taint for only {seconds}s, so its Pods can be scheduled on a tainted node \
             and evicted again and again."
        ))
    }
}

impl<'s> Predictor<'s> {
    /// Call this before the nodes change.
    pub(super) fn unscheduled_pods(&self) -> Result<Vec<QueuedPod<'s>>> {
        let (snapshot, mut queued_pods) = (self.what_if.snapshot, Vec::new());
        for pod in snapshot.objects.iter().filter(|it| it.is_unscheduled_pod()) {
            let without_admission = Successor::without_admission(pod, &pod.value(), snapshot)?;
            queued_pods.push(QueuedPod::new(
                pod,
                self.workloads.workload_of(pod),
                Origin::Departure,
                When::NOW,
                without_admission,
            ));
        }
        let fitted = map_equivalent_once(&Vec::from_iter(&queued_pods), |queued| self.cluster.has_room_for(queued));
        queued_pods.iter_mut().zip(fitted).for_each(|(queued, fitted)| queued.origin = Origin::Unscheduled { fitted });
        Ok(queued_pods)
    }

    /// Leaves out the unscheduled Pods that fit nowhere, before the change and after it.
    pub(super) fn competing_pods(
        &self,
        unscheduled: Vec<QueuedPod<'s>>,
    ) -> impl Iterator<Item = QueuedPod<'s>> + use<'s> {
        let can_preempt = |queued: &QueuedPod<'_>| {
            self.cluster.changed.keys().any(|&host| self.cluster.could_preempt_on(queued, host))
        };
        let fits = map_equivalent_once(&Vec::from_iter(&unscheduled), |queued| {
            self.cluster.has_room_for(queued) || can_preempt(queued)
        });
        let competes = |(queued, fits): &(QueuedPod<'_>, bool)| {
            *fits || matches!(queued.origin, Origin::Unscheduled { fitted: true })
        };
        unscheduled.into_iter().zip(fits).filter(competes).map(|(queued, _)| queued)
    }

    /// The Pods on the changed nodes that a taint or a drain can evict. DaemonSet Pods are handled in `daemon_sets`.
    pub(super) fn evictable_pods(&self, change: &Change<'_>) -> Vec<(usize, &'s Object)> {
        let is_chosen = |pod: &Object| match change {
            Change::Drain { pods: Some(selector), .. } => {
                let value = pod.value();
                selector.first_unmet(|key| value["metadata"]["labels"][key].as_str()).is_none()
            }
            _ => true,
        };
        let hosts = &self.cluster.scheduler.hosts;
        let all = self
            .cluster
            .changed
            .keys()
            .flat_map(|&host| hosts[host].bound_pods.iter().map(move |it| (host, it.object)));
        all.filter(|(_, pod)| !pod.is_being_deleted && !pod.is_daemon_pod() && !pod.is_mirror_pod() && is_chosen(pod))
            .collect()
    }

    /// Removes the evicted Pods from their nodes, and returns their replacements.
    pub(super) fn evict(
        &mut self,
        change: &Change<'_>,
        evictable: &[(usize, &'s Object)],
    ) -> Result<Vec<QueuedPod<'s>>> {
        let departures: Vec<_> =
            evictable.par_iter().map(|&(host, pod)| self.departure(host, pod)).collect::<Result<_>>()?;
        let leaving: Vec<_> =
            evictable.iter().zip(departures).filter_map(|(pod, departure)| Some((*pod, departure?))).collect();
        let mut failures = HashMap::<&Identity, usize>::new();
        for ((_, pod), _) in &leaving {
            pod.controller.iter().for_each(|(owner, _)| *failures.entry(owner).or_default() += 1);
        }
        for ((host, pod), _) in &leaving {
            self.cluster.scheduler.hosts[*host].remove_pods(|bound| std::ptr::eq(bound.object, *pod));
        }
        let mut queued_pods = Vec::new();
        for ((host, pod), (when, successor)) in leaving {
            if let Change::Drain { .. } = change {
                self.note_empty_dirs(pod);
            }
            if let Some(note) = self.shared_disk(host, pod, &successor.pod).filter(|_| pod.controller.is_some()) {
                let impact = self.impacts.add(Effect::Pending, &self.workloads.workload_of(pod), when);
                impact.pods.insert(pod.identity.name.clone());
                impact.note(note);
                continue;
            }
            let failures = pod.controller.as_ref().map_or(0, |(owner, _)| failures[owner]);
            queued_pods.extend(self.replace(pod, failures, Origin::Departure, when, successor));
        }
        Ok(queued_pods)
    }

    /// The scheduler does not know that a ReadWriteOnce disk attaches to only one node at a time. It schedules the new
    /// Pod on another node, where the Pod never starts.
    fn shared_disk(&self, host: usize, old: &Object, next: &Pod) -> Option<String> {
        let (namespace, host) = (&old.identity.namespace, &self.cluster.scheduler.hosts[host]);
        next.claims().0.into_iter().find_map(|claim| {
            let uses_claim =
                |it: &&BoundPod<'_>| it.object.identity.namespace == *namespace && it.claims.contains(&claim);
            let holder = host.bound_pods.iter().find(uses_claim)?;
            let stored = self.what_if.snapshot.built_in("PersistentVolumeClaim", namespace, &claim)?;
            let modes = stored.value()["spec"]["accessModes"].take();
            (items(&modes) == ["ReadWriteOnce"]).then(|| {
                format!(
                    "The claim {claim} is ReadWriteOnce, and {} keeps the volume attached to {}. The new Pod \
                     cannot start on another node.",
                    holder.object.identity, host.node.name
                )
            })
        })
    }

    /// When the Pod leaves, if it does.
    fn departure(&self, host: usize, pod: &Object) -> Result<Option<(When, Successor)>> {
        let changed = &self.cluster.changed[&host];
        if !changed.is_drained && changed.added_taints.is_empty() {
            return Ok(None);
        }
        let eviction =
            if changed.is_drained { Some(0) } else { placement_of(pod)?.evicted_after(&changed.added_taints) };
        let successor = Successor::of(pod, self.what_if.snapshot, self.what_if.admission)?;
        let placement = &successor.pod.placement;
        let has_rollouts = pod.controller.as_ref().is_some_and(|(owner, _)| owner.kind != "Job");
        let is_kept_off = changed
            .added_taints
            .iter()
            .map(|it| it.as_taint())
            .any(|it| placement.is_stopped_by(&it) || placement.is_evicted_by(&it));
        let when = eviction.map(When::AfterSeconds).or((has_rollouts && is_kept_off).then_some(When::NextRollout));
        Ok(when.map(|when| (when, successor)))
    }

    /// Returns the Pod's replacement, or `None` if nothing replaces it. `failures` is the total number of Pods that its
    /// controller loses.
    pub(super) fn replace(
        &mut self,
        pod: &'s Object,
        failures: usize,
        origin: Origin,
        when: When,
        next: Successor,
    ) -> Option<QueuedPod<'s>> {
        let (snapshot, workload) = (self.what_if.snapshot, self.workloads.workload_of(pod));
        let cause = match snapshot.controller_of(pod) {
            None => Some("The Pod has no controller, so nothing creates it again.".to_owned()),
            Some(owner) => {
                let job = snapshot.get_qualified(&owner).filter(|_| owner.is("batch", "Job"));
                let limit = job.and_then(|job| field_that_fails(&job.value(), failures));
                let failure = limit.map(|field| {
                    format!("The eviction counts as a failure, and {owner} stops retrying because of its {field}.")
                });
                failure.or(next.rejection.as_ref().map(|reason| format!("A guard would refuse the new Pod: {reason}")))
            }
        };
        let Some(cause) = cause else { return Some(QueuedPod::new(pod, workload, origin, when, next)) };
        let impact = self.impacts.add(Effect::Lost, &workload, when);
        impact.pods.insert(pod.identity.name.clone());
        impact.depends_on_order |= matches!(origin, Origin::PreemptedBy(_));
        origin.note().into_iter().chain([cause]).for_each(|note| impact.note(note));
        None
    }

    fn note_empty_dirs(&mut self, pod: &Object) {
        if !pod.json.contains("\"emptyDir\":") {
            return;
        }
        let value = pod.value();
        let volumes = items(&value["spec"]["volumes"]).iter().filter(|volume| volume["emptyDir"].is_object());
        let volumes: Vec<_> = volumes.map(|volume| text(&volume["name"]).to_owned()).collect();
        self.prediction.empty_dirs.extend((!volumes.is_empty()).then(|| PodOnNode { volumes, ..on_its_node(pod) }));
    }

    /// A toleration without a key tolerates a cordon too, so the scheduler may choose the drained node again.
    pub(super) fn note_returning_pods(&mut self, queued_pods: &[QueuedPod<'s>]) {
        let drained =
            || self.cluster.changed.iter().filter(|(_, it)| it.is_drained).map(|(host, _)| self.cluster.node(*host));
        let leaving: Vec<_> = queued_pods.iter().filter(|queued| matches!(queued.origin, Origin::Departure)).collect();
        let can_return =
            map_equivalent_once(&leaving, |queued| drained().any(|node| queued.pod.placement.can_use(node)));
        let returning = leaving.iter().zip(can_return).filter(|(_, can_return)| *can_return);
        self.prediction.come_back = returning.map(|(queued, _)| on_its_node(queued.object)).collect();
    }
}

fn on_its_node(pod: &Object) -> PodOnNode {
    let Identity { namespace, name, .. } = pod.identity.clone();
    PodOnNode { namespace, pod: name, node: pod.node_name.clone().unwrap_or_default(), volumes: Vec::new() }
}

/// Returns the field of the Job that makes this many evictions fail the Job, or one of its indexes.
fn field_that_fails(job: &Value, evictions: usize) -> Option<&'static str> {
    let spec = &job["spec"];
    let is_for_evictions =
        |rule: &&Value| items(&rule["onPodConditions"]).iter().any(|it| it["type"] == "DisruptionTarget");
    let failures = count(&job["status"]["failed"]).unwrap_or(0) + evictions;
    match items(&spec["podFailurePolicy"]["rules"]).iter().find(is_for_evictions).map(|rule| text(&rule["action"])) {
        Some("Ignore") => None,
        Some("FailJob" | "FailIndex") => Some("podFailurePolicy"),
        _ if spec["backoffLimitPerIndex"] == 0 => Some("backoffLimitPerIndex"),
        _ => (failures > count(&spec["backoffLimit"]).unwrap_or(BACKOFF_LIMIT)).then_some("backoffLimit"),
    }
}
