//! Whether a workload is for Linux or for Windows. The scheduler does not check that, so often only a taint keeps a
//! Linux Pod off a Windows node.

use policy_cluster::{Intern, Name, Node, NodePool, Placement, Requirement, Snapshot};
use policy_core::model::Selector;
use policy_simulator::Nodes;
use serde_json::Value;

const OS_LABEL: &str = "kubernetes.io/os";
const WINDOWS: &str = "windows";
/// A Windows node has the first of these labels, and may have the others.
const WINDOWS_LABELS: [&str; 3] = [OS_LABEL, "beta.kubernetes.io/os", "node.kubernetes.io/windows-build"];

pub(super) struct OperatingSystem<'o> {
    snapshot: &'o Snapshot,
    /// `None` if the Pod has no `spec.os`.
    is_windows: Option<bool>,
    placement: Intern<Placement>,
    to: Option<&'o Selector<'o>>,
}

impl<'o> OperatingSystem<'o> {
    pub fn of(
        spec: &Value,
        placement: Intern<Placement>,
        snapshot: &'o Snapshot,
        to: Option<&'o Selector<'o>>,
    ) -> Self {
        let placement = snapshot.with_runtime_class(placement);
        Self { snapshot, is_windows: spec["os"]["name"].as_str().map(|name| name == WINDOWS), placement, to }
    }

    /// A workload is taken to be for Linux, unless it or `--to` asks for Windows by name.
    pub fn runs_on(&self, node: &Node) -> bool {
        let is_windows_node = self.is_windows_node(node);
        self.is_windows.map_or_else(|| !is_windows_node || self.asks_for_windows(node), |it| it == is_windows_node)
    }

    /// Selects the nodes that have this workload's operating system, if it does not run on all nodes.
    pub fn requirement(&self) -> String {
        format!("{OS_LABEL}{}{WINDOWS}", if self.is_windows == Some(true) { "=" } else { "!=" })
    }

    fn is_windows_node(&self, node: &Node) -> bool {
        let Some(name) = node.name.strip_prefix("NodePool/").filter(|_| node.label(OS_LABEL).is_none()) else {
            return node.label(OS_LABEL) == Some(WINDOWS);
        };
        let pool = self.snapshot.named::<NodePool>(Name::default(), name.into());
        pool.is_some_and(|pool| pool.requirements.contains(&Requirement::equal(OS_LABEL.into(), WINDOWS.into())))
    }

    fn asks_for_windows(&self, node: &Node) -> bool {
        let others = policy_cluster::Labels::from_iter(
            node.labels.iter().filter(|(key, _)| !WINDOWS_LABELS.contains(&key.as_str())),
        );
        let (with_windows, without) = (node.labels.with(OS_LABEL, WINDOWS), others.with(OS_LABEL, "linux"));
        let unmet = |labels| {
            let causes = Nodes::new([Node { labels, ..node.clone() }]).obstacles(self.placement);
            causes.iter().filter(|(cause, _)| cause.is_selection()).count()
        };
        let is_named = self.to.is_some_and(|to| to.0.iter().any(|it| WINDOWS_LABELS.contains(&it.key)));
        is_named || unmet(without) > unmet(with_windows)
    }
}
