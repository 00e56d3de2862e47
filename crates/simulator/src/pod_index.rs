//! Finds Pods by what never changes about them. Whether a Pod is on a node is left to the caller.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use policy_cluster::spec::Neighbours;
use policy_cluster::{Intern, Labels, Name, Selector};

use crate::crowd::Crowd;
use crate::{Pod, PodId};

/// Something that single Pods use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    HostPort(i32),
    /// With the namespace first.
    Claim(Name, Name),
    DeviceClaim(Name, Name),
    InlineDisk(Name),
}

/// Something that all Pods of a crowd have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Trait {
    Any,
    Namespace(Name),
    Label(Name, Name),
    /// An affinity term that needs this label, in the Pod's own namespace or, with `None`, in others.
    Term(Option<Name>, Name, Name),
    /// An affinity term that needs no one label.
    LooseTerm,
}

/// What makes a crowd: the namespace, the labels, the terms and the priority.
type Likeness = (Name, Intern<Labels>, Intern<Neighbours>, i32);

#[derive(Default)]
pub(crate) struct PodIndex {
    by_key: HashMap<Key, Vec<u32>>,
    crowds: Vec<Crowd>,
    by_likeness: HashMap<Likeness, u32>,
    by_trait: HashMap<Trait, Vec<u32>>,
    /// By Pod.
    crowd_of: Vec<u32>,
}

fn likeness_of(pod: &Pod<'_>) -> Likeness {
    (pod.namespace(), pod.labels, pod.spec.neighbours, pod.priority())
}

fn traits_of(pod: &Pod<'_>) -> impl Iterator<Item = Trait> {
    let namespace = pod.namespace();
    let terms = pod.spec.neighbours.as_ref().terms.iter().filter_map(move |(_, term)| {
        let (home, label) =
            (term.is_for_own_namespace().then_some(namespace), term.label_selector?.fixed_labels().next());
        Some(label.map_or(Trait::LooseTerm, |(key, value)| Trait::Term(home, key, value)))
    });
    let labels = pod.labels.as_ref().iter().map(|(key, value)| Trait::Label(key, value));
    [Trait::Any, Trait::Namespace(namespace)].into_iter().chain(labels).chain(terms)
}

fn keys_of(pod: &Pod<'_>) -> impl Iterator<Item = Key> {
    let (namespace, mounts) = (pod.namespace(), pod.spec.mounts.as_ref());
    (pod.spec.host_ports().map(|port| Key::HostPort(port.number)))
        .chain(mounts.claims.iter().map(move |claim| Key::Claim(namespace, *claim)))
        .chain(mounts.devices.iter().filter_map(move |it| Some(Key::DeviceClaim(namespace, it.resource_claim_name?))))
        .chain(mounts.inline_disks.iter().map(|(disk, _)| Key::InlineDisk(*disk)))
}

impl PodIndex {
    pub fn add(&mut self, id: PodId, pod: &Pod<'_>) {
        keys_of(pod).for_each(|key| self.by_key.entry(key).or_default().push(id as u32));
        let crowd = match self.by_likeness.entry(likeness_of(pod)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let crowd = *new.insert(self.crowds.len() as u32);
                self.crowds.push(Crowd::default());
                traits_of(pod).for_each(|it| self.by_trait.entry(it).or_default().push(crowd));
                crowd
            }
        };
        self.crowd_of.push(crowd);
        self.crowd_mut(id).members.push(id);
        self.crowd_mut(id).update(None, Some(pod));
    }

    /// Undoes the last `add`.
    pub fn remove_last(&mut self, pod: &Pod<'_>) {
        for key in keys_of(pod) {
            self.by_key.get_mut(&key).and_then(Vec::pop);
        }
        let Some(crowd) = self.crowd_of.pop().map(|at| &mut self.crowds[at as usize]) else { return };
        crowd.update(Some(pod), None);
        crowd.members.pop();
        if crowd.members.is_empty() {
            self.crowds.pop();
            self.by_likeness.remove(&likeness_of(pod));
            for it in traits_of(pod) {
                self.by_trait.get_mut(&it).and_then(Vec::pop);
            }
        }
    }

    pub fn crowd_mut(&mut self, pod: PodId) -> &mut Crowd {
        &mut self.crowds[self.crowd_of[pod] as usize]
    }

    pub fn get(&self, key: Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.by_key.get(&key).into_iter().flatten().map(|id| *id as PodId)
    }

    pub fn in_namespace(&self, namespace: Name) -> impl Iterator<Item = PodId> + use<'_> {
        self.with(Trait::Namespace(namespace)).iter().flat_map(|at| &self.crowds[*at as usize].members).copied()
    }

    fn with(&self, wanted: Trait) -> &[u32] {
        self.by_trait.get(&wanted).map_or(&[], Vec::as_slice)
    }

    /// A short list that has every crowd which the selector selects, in the namespace or else anywhere.
    pub fn candidates(&self, namespace: Option<Name>, selector: &Selector) -> impl Iterator<Item = &Crowd> + use<'_> {
        let by_label = selector.fixed_labels().map(|(key, value)| self.with(Trait::Label(key, value)));
        let all = self.with(namespace.map_or(Trait::Any, Trait::Namespace));
        by_label.fold(all, |a, b| if b.len() < a.len() { b } else { a }).iter().map(|at| &self.crowds[*at as usize])
    }

    /// The crowds with an affinity term that may select this Pod, each once.
    pub fn with_terms_for(&self, pod: &Pod<'_>) -> impl Iterator<Item = &Crowd> + use<'_> {
        let homes = [Some(pod.namespace()), None];
        let traits = pod.labels.iter().flat_map(|(key, value)| homes.map(|home| Trait::Term(home, key, value)));
        let mut found: Vec<_> = traits.chain([Trait::LooseTerm]).flat_map(|it| self.with(it)).collect();
        found.sort_unstable();
        found.dedup();
        found.into_iter().map(|at| &self.crowds[*at as usize])
    }
}
