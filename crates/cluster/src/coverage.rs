//! What a snapshot is known to have, and to lack. Kinds are written as [`kind_name`] writes them.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::{Name, Object, Snapshot, kind_name};

#[derive(Default)]
pub(crate) struct Coverage {
    /// The pairs of kind and namespace whose objects are all here. The empty namespace means all namespaces.
    listed: HashSet<(Name, Name)>,
    kinds: HashSet<Name>,
    /// Why each kind could not be listed.
    unlisted: BTreeMap<String, String>,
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

    /// `cause` completes "because …", as in `you do not have permission to list pods`.
    pub fn mark_unlisted(&mut self, kind: &str, cause: String) {
        self.coverage.unlisted.insert(kind.to_owned(), cause);
    }

    /// For each kind that was asked for in vain, why.
    pub fn unlisted(&self) -> &BTreeMap<String, String> {
        &self.coverage.unlisted
    }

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
