//! Finds the tolerations that match no taint.

use std::collections::BTreeMap;

use policy_cluster::taints::{CLOUD_PROVIDER, is_temporary_taint};
use policy_core::Settings;
use policy_core::model::{Taint, Toleration};
use serde::Serialize;

use super::nodes::NodeReport;

/// A rule's toleration for a taint that no node has.
#[derive(Debug, PartialEq, Serialize)]
pub struct UnmatchedToleration {
    /// By name or path.
    pub rule: String,
    pub toleration: String,
}

/// By key, the taints that the nodes have, and those that any of the settings add.
pub(crate) struct KnownTaints<'a>(BTreeMap<&'a str, Vec<Taint<'a>>>);

impl<'a> KnownTaints<'a> {
    pub fn new(nodes: &'a [NodeReport], all_settings: &[&'a Settings<'a>]) -> Self {
        let added = all_settings.iter().flat_map(|settings| settings.nodes.added_taints()).copied();
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for taint in nodes.iter().flat_map(|node| node.before.taints()).chain(added) {
            // On a node, a missing value means the empty value.
            by_key.entry(taint.key).or_default().push(Taint { value: Some(taint.value.unwrap_or_default()), ..taint });
        }
        Self(by_key)
    }

    /// Whether the toleration matches no known taint. Two kinds are never reported: a toleration for a temporary taint,
    /// which a healthy cluster lacks, and a toleration without a key.
    pub fn has_none_for(&self, toleration: &Toleration<'_>) -> bool {
        let key = toleration.key;
        let is_expected = !key.is_empty() && !is_temporary_taint(key) && !key.starts_with(CLOUD_PROVIDER);
        is_expected && !self.0.get(key).into_iter().flatten().any(|taint| toleration.tolerates(taint))
    }
}
