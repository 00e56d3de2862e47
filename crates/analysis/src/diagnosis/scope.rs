//! Which workloads a question is about.

use policy_cluster::{Identity, Object, QualifiedIdentity, Snapshot, shadows_built_in};

#[derive(Default)]
pub struct Scope {
    pub namespace: Option<String>,
    /// A Pod, a workload, or an owner between the two. The kind may include its group, as in `Job.batch.volcano.sh`.
    /// Without a group, the name of a built-in kind means the built-in kind.
    pub target: Option<Identity>,
}

impl Scope {
    pub fn includes(&self, snapshot: &Snapshot, object: &Object) -> bool {
        let is_target = |it: &QualifiedIdentity, target: &Identity| {
            let (kind, is_in_group) = match target.kind.split_once('.') {
                Some((kind, group)) => (kind, group == it.group),
                None => (target.kind.as_str(), !shadows_built_in(&it.group, &it.identity.kind)),
            };
            is_in_group && it.identity.name == target.name && it.identity.kind.eq_ignore_ascii_case(kind)
        };
        let is_of = |target| snapshot.lineage(object).iter().any(|it| is_target(it, target));
        self.namespace.as_ref().is_none_or(|namespace| *namespace == object.identity.namespace)
            && self.target.as_ref().is_none_or(is_of)
    }
}
