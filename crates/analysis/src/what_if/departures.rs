//! Which Pods leave their nodes, and what takes their place.

use std::collections::HashMap;

use anyhow::Result;
use rayon::prelude::*;
use serde_json::Value;

use super::change::Cluster;
use super::{Change, Effect, PodOnNode, Study, When};
use crate::scheduler::{Pod, Repellers};
use crate::successor::{Successor, placement_of};
use crate::values::{count, items, text};
use crate::{Identity, Object, QualifiedIdentity};

/// A Job's default.
const BACKOFF_LIMIT: usize = 6;

/// A Pod that needs a node.
pub(super) struct Mover<'s> {
    /// The Pod that it replaces or that it is, or else its DaemonSet.
    pub object: &'s Object,
    pub workload: QualifiedIdentity,
    pub origin: Origin,
    pub when: When,
    pub pod: Pod,
    /// The same for movers that every filter treats alike.
    pub likeness: String,
    pub lost_tolerations: Vec<String>,
}

pub(super) enum Origin {
    /// It leaves a node that changes.
    Departure,
    /// It exists, and has no node. `fitted` says whether it fitted on one before the change.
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
            Self::Unscheduled { fitted: true } => Some("Its Pod is not yet scheduled.".to_owned()),
            Self::Unscheduled { .. } => Some("Its Pending Pod would be placed.".to_owned()),
            Self::NewNode(_) => Some("Its Pod for a node that it gains would not fit there.".to_owned()),
            Self::PreemptedBy(workload) => Some(format!("{workload} has a higher priority, and would preempt it.")),
        }
    }
}

impl<'s> Mover<'s> {
    pub fn new(object: &'s Object, workload: QualifiedIdentity, origin: Origin, when: When, next: Successor) -> Self {
        let Successor { pod, lost_tolerations, .. } = next;
        let mover = Self { object, workload, origin, when, pod, likeness: String::new(), lost_tolerations };
        Self { likeness: mover.likeness(true), ..mover }
    }

    /// The one host that it is for, if it is a DaemonSet's Pod that does not exist yet.
    pub fn only_host(&self) -> Option<usize> {
        if let Origin::NewNode(host) = self.origin { Some(host) } else { None }
    }

    fn likeness(&self, may_be_repelled: bool) -> String {
        format!("{} {:?}", self.pod.likeness(may_be_repelled), self.only_host())
    }
}

/// Once all the movers are known, those whose labels nobody minds can be judged together, whatever their workload.
pub(super) fn widen_likenesses(cluster: &Cluster<'_>, movers: &mut [Mover<'_>]) {
    let repellers = Repellers::of(&cluster.scheduler, movers.iter().map(|mover| &mover.pod));
    let likenesses: Vec<_> = movers.par_iter().map(|mover| mover.likeness(repellers.select(&mover.pod))).collect();
    movers.iter_mut().zip(likenesses).for_each(|(mover, likeness)| mover.likeness = likeness);
}

/// Maps the movers on every core. Of those that are alike, only the first is worked out.
pub(super) fn for_each_likeness<'s, T: Clone + Send>(
    movers: &[&Mover<'s>],
    work: impl Fn(&Mover<'s>) -> T + Sync,
) -> Vec<T> {
    let firsts: HashMap<_, _> = movers.iter().rev().map(|mover| (&mover.likeness, *mover)).collect();
    let results: HashMap<_, _> = firsts.into_par_iter().map(|(likeness, mover)| (likeness, work(mover))).collect();
    movers.iter().map(|mover| results[&mover.likeness].clone()).collect()
}

impl Cluster<'_> {
    /// Whether the Pod may use the node, if there is room.
    pub fn is_open_to(&self, mover: &Mover<'_>, host: usize) -> bool {
        let placement = &mover.pod.placement;
        mover.only_host().is_none_or(|own| own == host)
            && placement.can_use(self.node(host))
            && self.short_stay(placement, host).is_none()
    }

    fn has_room_for(&self, mover: &Mover<'_>) -> bool {
        let filters = self.scheduler.filters(&mover.pod, &mut Vec::new());
        self.scheduler
            .hosts
            .iter()
            .enumerate()
            .any(|(index, host)| self.is_open_to(mover, index) && filters.allow(host))
    }

    /// What cannot be judged for the Pod.
    pub fn doubts_about(&self, mover: &Mover<'_>) -> Vec<String> {
        let mut doubts = Vec::new();
        if mover.pod.has_claims() || mover.pod.other_scheduler().is_some() {
            self.scheduler.filters(&mover.pod, &mut doubts);
        }
        doubts
    }

    /// A sentence, if the scheduler may put the Pod back on a changed node where it cannot stay.
    pub fn note_on_return(&self, mover: &Mover<'_>) -> Option<String> {
        let placement = &mover.pod.placement;
        let (_, changed) = self.changed.iter().find(|(host, _)| placement.can_use(self.node(**host)))?;
        if changed.is_drained {
            return Some("It can come back to a drained node. This is what happens once that node is gone.".to_owned());
        }
        let seconds = placement.evicted_after(&changed.added_taints)?;
        Some(format!(
            "It tolerates the taint for only {seconds}s. So it can land on a tainted node, and be evicted again and again."
        ))
    }
}

impl<'s> Study<'s> {
    /// Call it before the nodes change.
    pub(super) fn unscheduled_pods(&self) -> Result<Vec<Mover<'s>>> {
        let (snapshot, mut movers) = (self.what_if.snapshot, Vec::new());
        for pod in snapshot.objects.iter().filter(|it| it.is_unscheduled_pod()) {
            let as_it_is = Successor::as_it_is(pod, &pod.value(), snapshot)?;
            movers.push(Mover::new(pod, self.workloads.workload_of(pod), Origin::Departure, When::NOW, as_it_is));
        }
        let fitted = for_each_likeness(&Vec::from_iter(&movers), |mover| self.cluster.has_room_for(mover));
        movers.iter_mut().zip(fitted).for_each(|(mover, fitted)| mover.origin = Origin::Unscheduled { fitted });
        Ok(movers)
    }

    /// Leaves out the unscheduled Pods that fit nowhere, before the change and after it.
    pub(super) fn those_that_compete(&self, unscheduled: Vec<Mover<'s>>) -> impl Iterator<Item = Mover<'s>> + use<'s> {
        let can_preempt =
            |mover: &Mover<'_>| self.cluster.changed.keys().any(|&host| self.cluster.could_preempt_on(mover, host));
        let fits = for_each_likeness(&Vec::from_iter(&unscheduled), |mover| {
            self.cluster.has_room_for(mover) || can_preempt(mover)
        });
        let competes =
            |(mover, fits): &(Mover<'_>, bool)| *fits || matches!(mover.origin, Origin::Unscheduled { fitted: true });
        unscheduled.into_iter().zip(fits).filter(competes).map(|(mover, _)| mover)
    }

    /// The Pods on the changed nodes that a taint or a drain can take away. A DaemonSet's are followed apart.
    pub(super) fn exposed_pods(&self, change: &Change<'_>) -> Vec<(usize, &'s Object)> {
        let is_chosen = |pod: &Object| match change {
            Change::Drain { pods: Some(selector), .. } => {
                let value = pod.value();
                selector.first_unmet(|key| value["metadata"]["labels"][key].as_str()).is_none()
            }
            _ => true,
        };
        let hosts = &self.cluster.scheduler.hosts;
        let all =
            self.cluster.changed.keys().flat_map(|&host| hosts[host].residents.iter().map(move |it| (host, it.object)));
        all.filter(|(_, pod)| !pod.is_being_deleted && !pod.is_daemon_pod() && !pod.is_mirror_pod() && is_chosen(pod))
            .collect()
    }

    /// Takes the Pods that leave off their nodes, and returns their successors.
    pub(super) fn depart(&mut self, change: &Change<'_>, exposed: &[(usize, &'s Object)]) -> Result<Vec<Mover<'s>>> {
        let departures: Vec<_> =
            exposed.par_iter().map(|&(host, pod)| self.departure(host, pod)).collect::<Result<_>>()?;
        let leaving: Vec<_> =
            exposed.iter().zip(departures).filter_map(|(pod, departure)| Some((*pod, departure?))).collect();
        let mut failures = HashMap::<&Identity, usize>::new();
        for ((_, pod), _) in &leaving {
            pod.controller.iter().for_each(|(owner, _)| *failures.entry(owner).or_default() += 1);
        }
        for ((host, pod), _) in &leaving {
            self.cluster.scheduler.hosts[*host].take_off(|resident| std::ptr::eq(resident.object, *pod));
        }
        let mut movers = Vec::new();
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
            movers.extend(self.replace(pod, failures, Origin::Departure, when, successor));
        }
        Ok(movers)
    }

    /// The scheduler does not know that a ReadWriteOnce disk is attached to one node at a time. So it places such a Pod,
    /// which then never starts.
    fn shared_disk(&self, host: usize, old: &Object, next: &Pod) -> Option<String> {
        let (namespace, host) = (&old.identity.namespace, &self.cluster.scheduler.hosts[host]);
        next.claims().0.into_iter().find_map(|claim| {
            let holder = host.residents.iter().find(|it| it.object.identity.namespace == *namespace && it.claims.contains(&claim))?;
            let modes = self.what_if.snapshot.built_in("PersistentVolumeClaim", namespace, &claim)?.value()["spec"]["accessModes"].take();
            (items(&modes) == ["ReadWriteOnce"]).then(|| {
                format!("Its claim {claim} is ReadWriteOnce, and {} keeps it on {}. On another node, it cannot start.", holder.object.identity, host.node.name)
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

    /// The mover that takes the Pod's place; `None` if the Pod is lost. Its controller loses `failures` Pods in all.
    pub(super) fn replace(
        &mut self,
        pod: &'s Object,
        failures: usize,
        origin: Origin,
        when: When,
        next: Successor,
    ) -> Option<Mover<'s>> {
        let (snapshot, workload) = (self.what_if.snapshot, self.workloads.workload_of(pod));
        let cause = match snapshot.controller_of(pod) {
            None => Some("It has no controller, so nothing makes it again.".to_owned()),
            Some(owner) => {
                let job = snapshot.get_qualified(&owner).filter(|_| owner.is("batch", "Job"));
                let limit = job.and_then(|job| field_that_fails(&job.value(), failures));
                let failure = limit
                    .map(|field| format!("The eviction counts as a failure, and {owner} gives up by its {field}."));
                failure.or(next.rejection.as_ref().map(|reason| format!("A guard would refuse its next Pod: {reason}")))
            }
        };
        let Some(cause) = cause else { return Some(Mover::new(pod, workload, origin, when, next)) };
        let impact = self.impacts.add(Effect::Lost, &workload, when);
        impact.pods.insert(pod.identity.name.clone());
        impact.depends_on_order |= matches!(origin, Origin::PreemptedBy(_));
        origin.note().into_iter().chain([cause]).for_each(|note| impact.note(note));
        None
    }

    fn note_empty_dirs(&mut self, pod: &Object) {
        let value = if pod.json.contains("\"emptyDir\":") { pod.value() } else { return };
        let volumes = items(&value["spec"]["volumes"]).iter().filter(|volume| volume["emptyDir"].is_object());
        let volumes: Vec<_> = volumes.map(|volume| text(&volume["name"]).to_owned()).collect();
        self.prediction.empty_dirs.extend((!volumes.is_empty()).then(|| PodOnNode { volumes, ..on_its_node(pod) }));
    }

    /// A toleration without a key tolerates a cordon too, so the scheduler may choose the drained node again.
    pub(super) fn note_returning_pods(&mut self, movers: &[Mover<'s>]) {
        let drained =
            || self.cluster.changed.iter().filter(|(_, it)| it.is_drained).map(|(host, _)| self.cluster.node(*host));
        let leaving: Vec<_> = movers.iter().filter(|mover| matches!(mover.origin, Origin::Departure)).collect();
        let can_return = for_each_likeness(&leaving, |mover| drained().any(|node| mover.pod.placement.can_use(node)));
        let returning = leaving.iter().zip(can_return).filter(|(_, can_return)| *can_return);
        self.prediction.come_back = returning.map(|(mover, _)| on_its_node(mover.object)).collect();
    }
}

fn on_its_node(pod: &Object) -> PodOnNode {
    let Identity { namespace, name, .. } = pod.identity.clone();
    PodOnNode { namespace, pod: name, node: pod.node_name.clone().unwrap_or_default(), volumes: Vec::new() }
}

/// The field of the Job by which that many evictions fail it, or one of its indexes.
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
