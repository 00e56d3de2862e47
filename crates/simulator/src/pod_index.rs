//! Finds Pods by what never changes about them. Whether a Pod is on a node is left to the caller.

use foldhash::HashMap;
use policy_cluster::{Name, Selector};

use crate::{Pod, PodId};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Any,
    Namespace(Name),
    Label(Name, Name),
    /// The Pod has an affinity term that needs this label, in the Pod's own namespace or, with `None`, in others.
    Term(Option<Name>, Name, Name),
    /// The Pod has an affinity term that needs no one label.
    LooseTerm,
    HostPort(i32),
    /// With the namespace first.
    Claim(Name, Name),
    DeviceClaim(Name, Name),
    InlineDisk(Name),
}

#[derive(Default)]
pub(crate) struct PodIndex(HashMap<Key, Vec<u32>>);

fn keys_of(pod: &Pod<'_>) -> impl Iterator<Item = Key> {
    let (namespace, mounts) = (pod.namespace(), pod.spec.mounts.as_ref());
    let terms = pod.spec.neighbours.as_ref().terms.iter().filter_map(move |(_, term)| {
        let home = term.is_for_own_namespace().then_some(namespace);
        Some(
            term.label_selector?
                .fixed_labels()
                .next()
                .map_or(Key::LooseTerm, |(key, value)| Key::Term(home, key, value)),
        )
    });
    ([Key::Any, Key::Namespace(namespace)].into_iter())
        .chain(pod.labels.as_ref().iter().map(|(key, value)| Key::Label(key, value)))
        .chain(terms)
        .chain(pod.spec.host_ports().map(|port| Key::HostPort(port.number)))
        .chain(mounts.claims.iter().map(move |claim| Key::Claim(namespace, *claim)))
        .chain(mounts.devices.iter().filter_map(move |it| Some(Key::DeviceClaim(namespace, it.resource_claim_name?))))
        .chain(mounts.inline_disks.iter().map(|(disk, _)| Key::InlineDisk(*disk)))
}

impl PodIndex {
    pub fn add(&mut self, id: PodId, pod: &Pod<'_>) {
        keys_of(pod).for_each(|key| self.0.entry(key).or_default().push(id as u32));
    }

    /// Undoes the last `add`.
    pub fn remove_last(&mut self, pod: &Pod<'_>) {
        for key in keys_of(pod) {
            self.0.get_mut(&key).and_then(Vec::pop);
        }
    }

    pub fn get(&self, key: Key) -> impl ExactSizeIterator<Item = PodId> + use<'_> {
        self.0.get(&key).map_or(&[][..], Vec::as_slice).iter().map(|id| *id as PodId)
    }

    /// A short list that has every Pod which the selector selects, in the namespace or else anywhere.
    pub fn candidates(&self, namespace: Option<Name>, selector: &Selector) -> impl Iterator<Item = PodId> + use<'_> {
        let by_label = selector.fixed_labels().map(|(key, value)| self.get(Key::Label(key, value)));
        by_label
            .fold(self.get(namespace.map_or(Key::Any, Key::Namespace)), |a, b| if b.len() < a.len() { b } else { a })
    }

    /// The Pods with an affinity term that may select this Pod, each once.
    pub fn with_terms_for(&self, pod: &Pod<'_>) -> Vec<PodId> {
        let homes = [Some(pod.namespace()), None];
        let keys = pod.labels.iter().flat_map(|(key, value)| homes.map(|home| Key::Term(home, key, value)));
        let mut found: Vec<_> = keys.chain([Key::LooseTerm]).flat_map(|key| self.get(key)).collect();
        found.sort_unstable();
        found.dedup();
        found
    }
}
