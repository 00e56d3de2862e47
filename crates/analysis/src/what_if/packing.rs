//! Schedules the new Pods one after another, as the scheduler would.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::Predictor;
use super::change::Cluster;
use super::departures::{Origin, QueuedPod};
use super::prediction::When;
use crate::Object;
use crate::scheduler::{BoundPod, Host, Pod};
use crate::successor::Successor;

/// The scheduler also stops looking once it has found enough nodes.
const ENOUGH_NODES: usize = 100;

impl<'s> Predictor<'s> {
    /// Returns the host of each queued Pod. The victims of preemption are added to `queued_pods`.
    pub(super) fn place_all(&mut self, queued_pods: &mut Vec<QueuedPod<'s>>) -> Result<Vec<Option<usize>>> {
        // Evicted Pods are scheduled before the Pods of later rollouts. Within each group, the highest priority comes
        // first.
        let turn = |index: usize, queued: &QueuedPod<'_>| {
            (queued.when >= When::NextRollout, Reverse(queued.pod.priority()), queued.when, index)
        };
        let mut queue: BTreeSet<_> =
            queued_pods.iter().enumerate().map(|(index, queued)| turn(index, queued)).collect();
        let (mut assigned_hosts, mut first_host) = (vec![None; queued_pods.len()], 0);
        while !queue.is_empty() {
            let (mut stuck, mut again, mut has_placed) = (HashSet::new(), BTreeSet::new(), false);
            while let Some(own_turn @ (.., index)) = queue.pop_first() {
                let queued = &queued_pods[index];
                let assignment = (!stuck.contains(&queued.equivalence_key))
                    .then(|| self.cluster.place(queued, &mut first_host))
                    .flatten();
                let Some((host, victims)) = assignment else {
                    stuck.insert(queued.equivalence_key.clone());
                    again.extend(queued.pod.depends_on_other_pods().then_some(own_turn));
                    continue;
                };
                (assigned_hosts[index], has_placed) = (Some(host), true);
                let (preemptor, when) = (queued.workload.clone(), queued.when);
                for victim in victims {
                    let next = Successor::of(victim, self.what_if.snapshot, self.what_if.admission)?;
                    if let Some(next) = self.replace(victim, 1, Origin::PreemptedBy(preemptor.clone()), when, next) {
                        queue.insert(turn(queued_pods.len(), &next));
                        queued_pods.push(next);
                        assigned_hosts.push(None);
                    }
                }
            }
            if has_placed {
                queue = again;
            }
        }
        Ok(assigned_hosts)
    }
}

/// Whether the scheduler may preempt the bound Pod for this Pod.
pub(super) fn can_be_preempted(bound: &BoundPod<'_>, pod: &Pod) -> bool {
    bound.priority < pod.priority() && !bound.is_new && !bound.object.is_being_deleted && !bound.object.is_mirror_pod()
}

impl<'s> Cluster<'s> {
    /// Binds the queued Pod. Returns its host, and the Pods that it has preempted there.
    fn place(&mut self, queued: &QueuedPod<'s>, first_host: &mut usize) -> Option<(usize, Vec<&'s Object>)> {
        let (host, victims) = match self.emptiest_host(queued, first_host) {
            Some(host) => (host, Vec::new()),
            None => self.cheapest_preemption(queued)?,
        };
        self.scheduler.hosts[host].remove_pods(|it| victims.iter().any(|victim| std::ptr::eq(*victim, it.object)));
        self.scheduler.bind(host, &queued.pod, queued.object);
        Some((host, victims))
    }

    /// The search starts at `first_host`, and sets `first_host` to where the next search starts.
    fn emptiest_host(&self, queued: &QueuedPod<'_>, first_host: &mut usize) -> Option<usize> {
        let (hosts, filters) = (&self.scheduler.hosts, self.scheduler.filters(&queued.pod, &mut Vec::new()));
        let in_turn = (*first_host..hosts.len()).chain(0..*first_host);
        let fitting = in_turn.filter(|&host| self.is_open_to(queued, host) && filters.allow(&hosts[host]));
        let fitting: Vec<_> = fitting.take(ENOUGH_NODES).collect();
        *first_host = fitting.last().map_or(*first_host, |last| last + 1);
        fitting
            .into_iter()
            .min_by_key(|&host| (Reverse(free_share(&hosts[host], &queued.pod)), hosts[host].bound_pods.len()))
    }

    pub fn could_preempt_on(&self, queued: &QueuedPod<'_>, index: usize) -> bool {
        let (host, pod) = (&self.scheduler.hosts[index], &queued.pod);
        pod.can_preempt()
            && host.bound_pods.iter().any(|bound| can_be_preempted(bound, pod))
            && self.is_open_to(queued, index)
            && host.has_room_above(pod.priority(), pod)
    }

    /// The host whose victims have the lowest priority, and then are fewest.
    fn cheapest_preemption(&mut self, queued: &QueuedPod<'_>) -> Option<(usize, Vec<&'s Object>)> {
        let candidates: Vec<_> =
            (0..self.scheduler.hosts.len()).filter(|&host| self.could_preempt_on(queued, host)).collect();
        let options = candidates.into_iter().filter_map(|host| Some((host, self.victims_on(host, &queued.pod)?)));
        let cost = |victims: &[(i32, &Object)]| (victims.iter().map(|(priority, _)| *priority).max(), victims.len());
        let (host, victims) = options.take(ENOUGH_NODES).min_by_key(|(_, victims)| cost(victims))?;
        Some((host, victims.into_iter().map(|(_, pod)| pod).collect()))
    }

    /// Removes every Pod with a lower priority from the host, and adds back as many as can stay, the highest priority
    /// first. The rest are the victims. The host is restored before this returns.
    fn victims_on(&mut self, host: usize, pod: &Pod) -> Option<Vec<(i32, &'s Object)>> {
        let fits =
            |cluster: &Self| cluster.scheduler.filters(pod, &mut Vec::new()).allow(&cluster.scheduler.hosts[host]);
        let mut lower = self.scheduler.hosts[host].remove_pods(|bound| can_be_preempted(bound, pod));
        lower.sort_by_key(|bound| Reverse(bound.priority));
        let (can_fit, mut victims) = (fits(self), Vec::new());
        for bound in lower {
            let object = bound.object;
            self.scheduler.hosts[host].add_pod(bound);
            if can_fit && !fits(self) {
                victims.extend(self.scheduler.hosts[host].remove_pods(|it| std::ptr::eq(it.object, object)));
            }
        }
        let found = victims.iter().map(|victim| (victim.priority, victim.object)).collect();
        victims.into_iter().for_each(|victim| self.scheduler.hosts[host].add_pod(victim));
        can_fit.then_some(found)
    }
}

/// In thousandths, the CPU and the memory that the host would have left with the Pod. The scheduler prefers the most.
fn free_share(host: &Host<'_>, pod: &Pod) -> i128 {
    let share = |resource| {
        let left = host.free(resource)? - pod.requests.get(resource);
        left.saturating_mul(1000).checked_div(host.allocatable.as_ref()?.get(resource))
    };
    ["cpu", "memory"].into_iter().filter_map(share).sum()
}
