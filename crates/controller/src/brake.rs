//! Limits how many nodes a gate holds for lost Pods. If a Pod fails on every node, the nodes are seldom the cause.

use std::collections::{BTreeSet, HashMap, HashSet};

use policy_core::model::CountOrPercent;
use policy_core::nodes::GateState;

pub const DEFAULT_MAX_HELD: CountOrPercent = CountOrPercent::Percent(50);

pub struct Brake {
    pub limit: CountOrPercent,
    /// By gate name.
    by_gate: HashMap<String, GateNodes>,
}

/// The names of one gate's nodes. A node is in at most one of `held`, `allowed` and `kept_open`.
#[derive(Default)]
struct GateNodes {
    matching: HashSet<String>,
    held: HashSet<String>,
    /// The nodes whose hold was allowed but is not yet visible. They count as held, or a burst of updates would exceed
    /// the limit.
    allowed: HashSet<String>,
    kept_open: BTreeSet<String>,
}

impl GateNodes {
    fn room(&self, limit: CountOrPercent) -> usize {
        limit.of(self.matching.len()).saturating_sub(self.held.len() + self.allowed.len())
    }

    fn withdraw(&mut self, node: &str) {
        self.allowed.remove(node);
        self.kept_open.remove(node);
    }
}

impl Brake {
    pub fn new(limit: CountOrPercent) -> Self {
        Self { limit, by_gate: HashMap::new() }
    }

    /// Records a node's latest state.
    pub fn count(&mut self, node: &str, state: &GateState<'_>) {
        let gate_nodes = self.by_gate.entry(state.gate.name.to_owned()).or_default();
        for (set, is_member) in [(&mut gate_nodes.matching, state.matches), (&mut gate_nodes.held, state.is_marked)] {
            if is_member {
                set.insert(node.to_owned());
            } else {
                set.remove(node);
            }
        }
        if state.is_marked {
            gate_nodes.withdraw(node);
        }
    }

    /// Forgets a node that was deleted.
    pub fn forget(&mut self, node: &str) {
        for gate_nodes in self.by_gate.values_mut() {
            gate_nodes.matching.remove(node);
            gate_nodes.held.remove(node);
            gate_nodes.withdraw(node);
        }
    }

    /// Whether the gate may hold this node, which has lost its Pod. No new hold is allowed until all Nodes are listed.
    pub fn allows(&mut self, gate: &str, node: &str, has_synced_nodes: bool) -> bool {
        let Some(gate_nodes) = self.by_gate.get_mut(gate) else { return true };
        let is_allowed = gate_nodes.allowed.contains(node) || (has_synced_nodes && gate_nodes.room(self.limit) > 0);
        gate_nodes.withdraw(node);
        if is_allowed {
            gate_nodes.allowed.insert(node.to_owned());
        } else {
            gate_nodes.kept_open.insert(node.to_owned());
        }
        is_allowed
    }

    /// Records that the gate no longer needs to hold this node for a lost Pod.
    pub fn withdraw(&mut self, gate: &str, node: &str) {
        if let Some(gate_nodes) = self.by_gate.get_mut(gate) {
            gate_nodes.withdraw(node);
        }
    }

    /// The nodes that were kept open and that now fit under the limit.
    pub fn next_in_line(&self) -> impl Iterator<Item = &String> {
        self.by_gate.values().flat_map(|gate_nodes| gate_nodes.kept_open.iter().take(gate_nodes.room(self.limit)))
    }

    /// For each gate, how many nodes the brake keeps open.
    pub fn kept_open(&self) -> impl Iterator<Item = (&str, usize)> {
        self.by_gate.iter().map(|(gate, gate_nodes)| (gate.as_str(), gate_nodes.kept_open.len()))
    }
}
