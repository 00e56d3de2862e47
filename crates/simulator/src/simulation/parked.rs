//! The Pods that found no node, by what could help each. Trying all of them after every change would cost more than
//! the changes.

use std::collections::BTreeMap;

use foldhash::HashMap;
use policy_cluster::Name;

use crate::PodId;

/// Up to this many waiting Pods are tried again after every change. More wait for as many changes as there are of them.
const FEW: usize = 64;

/// Orders the times at which Pods fall asleep.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(usize);

#[derive(Default)]
pub struct Parked {
    /// Any Pod that comes or goes may help these. Each has the number of changes at its last try.
    waiting: Vec<(PodId, usize)>,
    /// Only a change to the nodes can help these, unless they are in `repelled`.
    asleep: BTreeMap<Moment, PodId>,
    /// The sleepers that wake up when a Pod of their namespace is gone.
    repelled: HashMap<Name, Vec<Moment>>,
    now: Moment,
    changes: usize,
    changes_at_retry: usize,
    is_retry_due: bool,
}

impl Parked {
    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn wait(&mut self, pod: PodId) {
        self.waiting.push((pod, self.changes));
    }

    /// `repelled_in` is the Pod's namespace, if anti-affinity to Pods there keeps it off a node.
    pub fn sleep(&mut self, pod: PodId, repelled_in: Option<Name>) {
        self.asleep.insert(self.now, pod);
        repelled_in.into_iter().for_each(|namespace| self.repelled.entry(namespace).or_default().push(self.now));
        self.now.0 += 1;
    }

    /// Call this when a Pod of the namespace is gone, before `note_change`.
    pub fn note_gone(&mut self, namespace: Name) {
        let woken = self.repelled.remove(&namespace).into_iter().flatten().filter_map(|it| self.asleep.remove(&it));
        self.waiting.extend(woken.map(|pod| (pod, self.changes)));
    }

    /// Returns whether a retry is due now, and was not before.
    pub fn note_change(&mut self) -> bool {
        self.changes += 1;
        let is_worth_it = self.waiting.len() <= FEW.max(self.changes - self.changes_at_retry);
        is_worth_it && !self.waiting.is_empty() && !std::mem::replace(&mut self.is_retry_due, true)
    }

    /// Takes the waiting Pods that a change may have helped. Of many, it takes only those that are `wanted`, if given.
    pub fn take_due(&mut self, wanted: Option<impl Fn(PodId) -> bool>) -> Vec<PodId> {
        let wanted = wanted.filter(|_| self.waiting.len() > FEW);
        if wanted.is_none() {
            (self.changes_at_retry, self.is_retry_due) = (self.changes, false);
        }
        let is_due =
            |(pod, tried): &mut (PodId, usize)| *tried < self.changes && wanted.as_ref().is_none_or(|is| is(*pod));
        self.waiting.extract_if(.., is_due).map(|(pod, _)| pod).collect()
    }

    /// The waiting Pods, and those that have fallen asleep since this moment.
    pub fn since(&self, moment: Moment) -> impl Iterator<Item = PodId> {
        self.waiting.iter().map(|(pod, _)| *pod).chain(self.asleep.range(moment..).map(|(_, pod)| *pod))
    }

    pub fn take_since(&mut self, moment: Moment) -> Vec<PodId> {
        let pods = self.since(moment).collect();
        self.waiting.clear();
        self.asleep.split_off(&moment);
        pods
    }
}
