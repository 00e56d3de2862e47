//! Who owns each taint of a node, and its cordon.

use policy_cluster::taints::{CLOUD_PROVIDER, is_leaving_taint};
use policy_cluster::{Node, NodeTaint, Object};
use policy_core::model::held_by::{Entry, Fact};
use policy_core::model::{Taint, marks};
use policy_core::nodes::GateState;
use serde::Serialize;
use serde_json::Value;

use super::NodeDiagnoser;
use super::times::written_at;
use crate::Step;
use crate::gates::{recorded_holds, unknown_gate, with_gate_states};
use crate::values::items;

/// The taints that Kubernetes sets for a node's conditions.
const CONDITION_TAINTS: [(&str, &str); 6] = [
    ("node.kubernetes.io/not-ready", "Ready"),
    ("node.kubernetes.io/unreachable", "Ready"),
    ("node.kubernetes.io/memory-pressure", "MemoryPressure"),
    ("node.kubernetes.io/disk-pressure", "DiskPressure"),
    ("node.kubernetes.io/pid-pressure", "PIDPressure"),
    ("node.kubernetes.io/network-unavailable", "NetworkUnavailable"),
];

/// A taint, or the cordon.
#[derive(Serialize)]
pub struct Barrier {
    /// `None` for the cordon.
    pub taint: Option<String>,
    /// `gate`, `addTaints`, `kubernetes`, `cloudProvider`, `leaving`, `agent`, `pool` or `other`.
    pub owner: &'static str,
    pub message: String,
    pub advice: Option<Step>,
}

/// Without the stamp, a mark that names the taint may be a kubelet's.
fn is_stamped(taint: &NodeTaint, node: &Value) -> bool {
    items(&node["spec"]["taints"]).iter().any(|it| it["key"] == *taint.key && it["timeAdded"] == marks::STAMP)
}

impl NodeDiagnoser<'_> {
    pub(super) fn barriers(&self, object: &Object, node: &Node, value: &Value) -> Vec<Barrier> {
        let mut barriers: Vec<_> = with_gate_states(self.snapshot, self.settings, object, |gates| {
            node.taints.iter().map(|taint| self.of_taint(taint, node, value, gates)).collect()
        });
        barriers.extend((value["spec"]["unschedulable"] == true).then(|| self.of_cordon(node, value)));
        barriers
    }

    fn of_taint(&self, taint: &NodeTaint, node: &Node, value: &Value, gates: &[GateState<'_>]) -> Barrier {
        let barrier = |owner, message: String| Barrier { taint: Some(taint.to_string()), owner, message, advice: None };
        let describe = |text: &str| Some(Step::new(text).kubectl(&["describe", "node", &node.name]));
        let is_named_by = |taints: &[Taint<'_>]| taints.iter().any(|own| own.names(&taint.as_taint()));
        let is_its = |state: &&GateState<'_>| {
            (state.is_marked || (state.matches && state.adopts)) && is_named_by(&state.gate.taints)
        };
        let mut additions = self.settings.iter().flat_map(|it| &it.nodes.add_taints);

        let mut recorded = recorded_holds(value).filter(|_| is_stamped(taint, value));
        let is_recorded = |entry: &Entry<'_>| matches!(entry.fact, Fact::Taint(own) if is_named_by(&[own]));

        if let Some(state) = gates.iter().find(is_its) {
            barrier("gate", format!("This taint belongs to gate {}.", state.gate.name))
        } else if let Some((installation, entry)) = recorded.find(|(_, entry)| is_recorded(entry)) {
            barrier("gate", format!("This taint belongs to gate {} of the installation {installation}.", entry.gate))
        } else if let Some(state) = gates.iter().find(|state| state.matches && is_named_by(&state.gate.taints)) {
            barrier(
                "other",
                format!(
                    "Gate {} uses the same taint, but did not add it: the node already had the taint.",
                    state.gate.name
                ),
            )
        } else if let Some(entry) = additions.find(|entry| is_named_by(&entry.taints)) {
            barrier("addTaints", format!("The settings add this taint permanently, in {}.", entry.source))
        } else if let Some((_, condition)) = CONDITION_TAINTS.iter().find(|(key, _)| *key == taint.key) {
            let message = format!("Kubernetes sets this taint. {}", self.condition_of(value, condition).0);
            Barrier { advice: describe("See the node's conditions and Events."), ..barrier("kubernetes", message) }
        } else if is_leaving_taint(&taint.key) {
            barrier("leaving", "This taint marks a node that is being removed, rebooted or repaired.".to_owned())
        } else if taint.key.starts_with(CLOUD_PROVIDER) {
            barrier(
                "cloudProvider",
                "The cloud controller manager removes this taint after it has initialized the node.".to_owned(),
            )
        } else if let Some(gate) = unknown_gate(node, self.settings)
            .filter(|gate| !recorded_holds(value).any(|(_, entry)| entry.gate == *gate))
        {
            barrier(
                "other",
                format!("This taint may belong to gate {gate}, but no settings with that gate were found."),
            )
        } else if node.is_startup_taint(taint) {
            let on_node = format!("spec.nodeName={}", node.name);
            let step = Step::new("Look for the agent among the node's Pods.").kubectl(&[
                "get",
                "pods",
                "-A",
                "--field-selector",
                &on_node,
            ]);
            let message = "This is a startup taint, and no known gate owns it. An agent on the node should \
                remove the taint."
                .to_owned();
            Barrier { advice: Some(step), ..barrier("agent", message) }
        } else {
            let (owner, message) = self.share_of_pool(taint, node);
            let writer = self.last_writer(value, "taints").filter(|_| owner == "other");
            barrier(
                owner,
                message
                    + &writer.map(|it| format!(" The node's taints were last changed by {it}.")).unwrap_or_default(),
            )
        }
    }

    /// The cluster does not record a pool's taints, so a taint that all nodes of the pool have is assumed to come from
    /// the pool.
    fn share_of_pool(&self, taint: &NodeTaint, node: &Node) -> (&'static str, String) {
        let Some(pool) = node.pool() else { return ("other", "No known gate owns this taint.".to_owned()) };
        let all = self.snapshot.all::<Node>();
        let siblings: Vec<_> = all.filter(|other| other.pool().as_ref() == Some(&pool)).collect();
        let tainted = siblings.iter().filter(|other| other.taints.contains(taint)).count();
        match siblings.len() {
            0 | 1 => (
                "other",
                format!(
                    "No known gate owns this taint. It may come from the node pool, but {pool} has no other node \
                     to compare with."
                ),
            ),
            all if all == tainted => {
                ("pool", format!("This taint probably comes from the node pool: all {all} nodes of {pool} have it."))
            }
            all => (
                "other",
                format!("No known gate owns this taint, and it is on only {tainted} of the {all} nodes of {pool}."),
            ),
        }
    }

    fn of_cordon(&self, node: &Node, value: &Value) -> Barrier {
        let barrier = |owner, message: String| Barrier { taint: None, owner, message, advice: None };
        let claims: Vec<_> = marks::names_in(value["metadata"]["annotations"][marks::CORDONED_BY].as_str()).collect();
        if node.is_leaving() {
            return barrier(
                "leaving",
                "The node is being removed, rebooted or repaired, so the cordon stays.".to_owned(),
            );
        }
        if !claims.is_empty() {
            return barrier("gate", format!("The cordon belongs to gate {}.", claims.join(" and gate ")));
        }
        let writer = self
            .last_writer(value, "unschedulable")
            .map(|it| format!(" The node was cordoned by {it}."))
            .unwrap_or_default();
        let step = Step::new("Uncordon the node, once its maintenance is over.").kubectl(&["uncordon", &node.name]);
        Barrier {
            advice: Some(step),
            ..barrier("other", format!("No gate owns the cordon, so no gate will uncordon the node.{writer}"))
        }
    }

    /// Names the field manager of a field of the spec, and says when that manager last changed the node.
    fn last_writer(&self, node: &Value, field: &str) -> Option<String> {
        written_at(node, &["spec", field]).map(|(manager, time)| format!("{manager}, {} ago", self.time_since(time)))
    }
}
