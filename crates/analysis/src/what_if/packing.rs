//! Placing the successors one after another, as the scheduler would.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::Study;
use super::change::Cluster;
use super::departures::{Mover, Origin};
use super::prediction::When;
use crate::Object;
use crate::scheduler::{Host, Pod, Resident};
use crate::successor::Successor;

/// The scheduler also stops looking once it has found enough nodes.
const ENOUGH_NODES: usize = 100;

impl<'s> Study<'s> {
    /// Returns the host of each mover. The victims of preemption are added to `movers`.
    pub(super) fn place_all(&mut self, movers: &mut Vec<Mover<'s>>) -> Result<Vec<Option<usize>>> {
        // Evicted Pods are scheduled before the Pods of later rollouts. Within each group, the highest priority comes
        // first.
        let turn = |index: usize, mover: &Mover<'_>| {
            (mover.when >= When::NextRollout, Reverse(mover.pod.priority()), mover.when, index)
        };
        let mut queue: BTreeSet<_> = movers.iter().enumerate().map(|(index, mover)| turn(index, mover)).collect();
        let (mut landings, mut first_host) = (vec![None; movers.len()], 0);
        while !queue.is_empty() {
            let (mut stuck, mut again, mut has_placed) = (HashSet::new(), BTreeSet::new(), false);
            while let Some(own_turn @ (.., index)) = queue.pop_first() {
                let mover = &movers[index];
                let landing =
                    (!stuck.contains(&mover.likeness)).then(|| self.cluster.place(mover, &mut first_host)).flatten();
                let Some((host, victims)) = landing else {
                    stuck.insert(mover.likeness.clone());
                    again.extend(mover.pod.follows_others().then_some(own_turn));
                    continue;
                };
                (landings[index], has_placed) = (Some(host), true);
                let (preemptor, when) = (mover.workload.clone(), mover.when);
                for victim in victims {
                    let next = Successor::of(victim, self.what_if.snapshot, self.what_if.admission)?;
                    if let Some(next) = self.replace(victim, 1, Origin::PreemptedBy(preemptor.clone()), when, next) {
                        queue.insert(turn(movers.len(), &next));
                        movers.push(next);
                        landings.push(None);
                    }
                }
            }
            if has_placed {
                queue = again;
            }
        }
        Ok(landings)
    }
}

/// Whether the scheduler may preempt the resident for this Pod.
pub(super) fn gives_way(resident: &Resident<'_>, pod: &Pod) -> bool {
    resident.priority < pod.priority()
        && !resident.is_new
        && !resident.object.is_being_deleted
        && !resident.object.is_mirror_pod()
}

impl<'s> Cluster<'s> {
    /// Binds the mover. Returns its host, and the Pods that it has preempted there.
    fn place(&mut self, mover: &Mover<'s>, first_host: &mut usize) -> Option<(usize, Vec<&'s Object>)> {
        let (host, victims) = match self.emptiest_host(mover, first_host) {
            Some(host) => (host, Vec::new()),
            None => self.cheapest_preemption(mover)?,
        };
        self.scheduler.hosts[host].take_off(|it| victims.iter().any(|victim| std::ptr::eq(*victim, it.object)));
        self.scheduler.bind(host, &mover.pod, mover.object);
        Some((host, victims))
    }

    /// The search starts at `first_host`, and sets `first_host` to where the next search starts.
    fn emptiest_host(&self, mover: &Mover<'_>, first_host: &mut usize) -> Option<usize> {
        let (hosts, filters) = (&self.scheduler.hosts, self.scheduler.filters(&mover.pod, &mut Vec::new()));
        let in_turn = (*first_host..hosts.len()).chain(0..*first_host);
        let fitting = in_turn.filter(|&host| self.is_open_to(mover, host) && filters.allow(&hosts[host]));
        let fitting: Vec<_> = fitting.take(ENOUGH_NODES).collect();
        *first_host = fitting.last().map_or(*first_host, |last| last + 1);
        fitting
            .into_iter()
            .min_by_key(|&host| (Reverse(free_share(&hosts[host], &mover.pod)), hosts[host].residents.len()))
    }

    pub fn could_preempt_on(&self, mover: &Mover<'_>, index: usize) -> bool {
        let (host, pod) = (&self.scheduler.hosts[index], &mover.pod);
        pod.can_preempt()
            && host.residents.iter().any(|resident| gives_way(resident, pod))
            && self.is_open_to(mover, index)
            && host.has_room_above(pod.priority(), pod)
    }

    /// The host whose victims have the lowest priority, and then are fewest.
    fn cheapest_preemption(&mut self, mover: &Mover<'_>) -> Option<(usize, Vec<&'s Object>)> {
        let candidates: Vec<_> =
            (0..self.scheduler.hosts.len()).filter(|&host| self.could_preempt_on(mover, host)).collect();
        let options = candidates.into_iter().filter_map(|host| Some((host, self.victims_on(host, &mover.pod)?)));
        let cost = |victims: &[(i32, &Object)]| (victims.iter().map(|(priority, _)| *priority).max(), victims.len());
        let (host, victims) = options.take(ENOUGH_NODES).min_by_key(|(_, victims)| cost(victims))?;
        Some((host, victims.into_iter().map(|(_, pod)| pod).collect()))
    }

    /// Removes every Pod with a lower priority from the host, and adds back as many as can stay, the highest priority
    /// first. The rest are the victims. The host is restored before this returns.
    fn victims_on(&mut self, host: usize, pod: &Pod) -> Option<Vec<(i32, &'s Object)>> {
        let fits =
            |cluster: &Self| cluster.scheduler.filters(pod, &mut Vec::new()).allow(&cluster.scheduler.hosts[host]);
        let mut lower = self.scheduler.hosts[host].take_off(|resident| gives_way(resident, pod));
        lower.sort_by_key(|resident| Reverse(resident.priority));
        let (can_fit, mut victims) = (fits(self), Vec::new());
        for resident in lower {
            let object = resident.object;
            self.scheduler.hosts[host].put_on(resident);
            if can_fit && !fits(self) {
                victims.extend(self.scheduler.hosts[host].take_off(|it| std::ptr::eq(it.object, object)));
            }
        }
        let found = victims.iter().map(|victim| (victim.priority, victim.object)).collect();
        victims.into_iter().for_each(|victim| self.scheduler.hosts[host].put_on(victim));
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
