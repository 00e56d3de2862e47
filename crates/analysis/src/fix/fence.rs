//! Keeps a workload off the nodes that its new tolerations would open by accident, because they have the same taint.

use std::collections::{BTreeMap, BTreeSet};

use policy_cluster::{Node, NodeTaint, Placement};

use super::NoFix;

const OS_AND_HOST: [&str; 2] = ["kubernetes.io/os", "kubernetes.io/hostname"];

/// Whether tolerating `taints` lets the workload onto the node, now or once the node's temporary taints are gone.
pub(super) fn is_opened(node: &Node, current: &Placement, taints: &[NodeTaint]) -> bool {
    let stopping = || node.taints.iter().filter(|taint| current.is_stopped_by(&taint.as_taint()));
    stopping().any(|it| taints.contains(it)) && stopping().all(|it| taints.contains(it) || node.is_temporary(it))
}

/// Requirements that all of `wanted` meet, and none of `unwanted`. Each names the widest group that it can: an
/// operating system, a pool or a node. So it also holds for the nodes that join that group later.
pub(super) fn between(wanted: &[&Node], unwanted: &[&Node]) -> Result<Vec<String>, NoFix> {
    let labels = wanted.iter().flat_map(|node| node.labels.iter());
    let taken: BTreeSet<_> = labels.map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let mut avoided = BTreeMap::<_, BTreeSet<_>>::new();
    for node in unwanted {
        let [os, host] = OS_AND_HOST.map(|key| Some((key, node.label(key)?)));
        let mut labels = [os.filter(|(_, os)| *os != "linux"), node.pool_label(), host].into_iter().flatten();
        let (key, value) =
            labels.find(|it| !taken.contains(it)).ok_or_else(|| NoFix::OpensOtherNode { node: node.name.into() })?;
        avoided.entry(key).or_default().insert(value);
    }
    let requirement = |(key, values): (&str, BTreeSet<&str>)| match Vec::from_iter(values).as_slice() {
        [value] => format!("{key}!={value}"),
        values => format!("{key} notin ({})", values.join(",")),
    };
    Ok(avoided.into_iter().map(requirement).collect())
}
