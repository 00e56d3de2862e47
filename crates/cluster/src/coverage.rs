//! What a snapshot is known to have, and to lack. Kinds are written as [`kind_name`] writes them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use crate::dump::Head;
use crate::{Name, Object, Snapshot, kind_name};

#[derive(Default)]
pub(crate) struct Coverage {
    /// The pairs of kind and namespace whose objects are all here. The empty namespace means all namespaces.
    listed: HashSet<(Name, Name)>,
    kinds: HashSet<Name>,
    /// Why each kind could not be listed.
    unlisted: BTreeMap<String, String>,
    /// Those of `unlisted` that no forecast reads.
    only_for_why: BTreeSet<String>,
    pub is_live: bool,
}

impl Coverage {
    /// A dump is taken to have all objects of a kind, in each namespace where it has one.
    pub fn of_dump(objects: &[Object]) -> Self {
        let mut distinct: Vec<_> =
            objects.iter().map(|it| (it.group, it.identity.kind, it.identity.namespace)).collect();
        distinct.dedup();
        Self::of(distinct.into_iter().map(|(group, kind, namespace)| (kind_name(&group, &kind), namespace)))
    }

    fn of(listed: impl Iterator<Item = (Name, Name)>) -> Self {
        let listed: HashSet<_> = listed.collect();
        Self { kinds: listed.iter().map(|(kind, _)| *kind).collect(), listed, ..Self::default() }
    }
}

impl Snapshot {
    /// Says that the objects come from a live cluster, and which kinds were listed in which namespaces. The empty
    /// namespace stands for all.
    pub fn set_listed(&mut self, listed: impl IntoIterator<Item = (Name, Name)>) {
        let unlisted = std::mem::take(&mut self.coverage.unlisted);
        self.coverage = Coverage { is_live: true, unlisted, ..Coverage::of(listed.into_iter()) };
        self.now = crate::Time(jiff::Timestamp::now().as_second());
    }

    /// The head of a dump, as far as it says what was listed, and when.
    pub fn head(&self) -> Head {
        let mut head = Head { taken_at: self.now, unlisted: self.unlisted().clone(), ..Head::default() };
        for &(kind, namespace) in &self.coverage.listed {
            match namespace.is_empty() {
                true => head.whole_kinds.insert(kind),
                false => head.whole_in_namespaces.entry(kind).or_default().insert(namespace),
            };
        }
        head
    }

    /// Says that the objects come from the dump with this head.
    pub fn set_head(&mut self, head: &Head) {
        let in_namespaces = head.whole_in_namespaces.iter().flat_map(|(kind, all)| all.iter().map(|it| (*kind, *it)));
        self.set_listed(head.whole_kinds.iter().map(|kind| (*kind, Name::default())).chain(in_namespaces));
        for (kind, cause) in &head.unlisted {
            self.mark_unlisted(kind, cause.replace("you do not have", "the user who took the dump did not have"));
        }
        (self.now, self.coverage.only_for_why) = (head.taken_at, head.only_for_why.clone());
    }

    /// `cause` completes "because …", as in `you do not have permission to list pods`.
    pub fn mark_unlisted(&mut self, kind: &str, cause: String) {
        self.coverage.unlisted.insert(kind.to_owned(), cause);
    }

    /// For each kind that was asked for in vain, why.
    pub fn unlisted(&self) -> &BTreeMap<String, String> {
        &self.coverage.unlisted
    }

    /// Like `unlisted`, without the kinds that a dump has only for `why`.
    pub fn unlisted_for_forecasts(&self) -> impl Iterator<Item = (&String, &String)> {
        self.unlisted().iter().filter(|(kind, _)| !self.coverage.only_for_why.contains(*kind))
    }

    /// Whether this program listed the objects, just now or for a dump. It is then known which kinds are whole.
    pub fn is_live(&self) -> bool {
        self.coverage.is_live
    }

    /// Says why objects of this kind may be missing. Returns `None` if they are all here.
    pub fn why_incomplete(&self, kind: &str) -> Option<String> {
        let absent = || (!self.coverage.kinds.contains(&kind.into())).then(|| format!("the inputs have no {kind}"));
        self.unlisted().get(kind).cloned().or_else(absent)
    }

    /// Like `why_incomplete`, for one namespace.
    pub fn gap_in_namespace(&self, kind: &str, namespace: &str) -> Option<String> {
        let is_listed = ["", namespace].into_iter().any(|it| self.coverage.listed.contains(&(kind.into(), it.into())));
        (!is_listed).then(|| {
            self.why_incomplete(kind).unwrap_or_else(|| format!("the inputs have no {kind} in namespace {namespace}"))
        })
    }
}
