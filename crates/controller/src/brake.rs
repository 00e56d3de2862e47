//! The limit on how many nodes a gate holds for lost Pods. A fault that is on every node is seldom the nodes' own.

use std::collections::{BTreeSet, HashMap, HashSet};

use policy_core::model::CountOrPercent;
use policy_core::nodes::GateState;

/// Without a limit it keeps nothing, and allows every hold.
#[derive(Default)]
pub struct Brake {
    pub limit: Option<CountOrPercent>,
    /// By gate.
    tallies: HashMap<String, Tally>,
}

/// The names of one gate's nodes. No node is in two of the last three sets.
#[derive(Default)]
struct Tally {
    matching: HashSet<String>,
    held: HashSet<String>,
    /// Those whose hold was allowed, and has not been seen yet. They count, or a burst of writes would pass the limit.
    allowed: HashSet<String>,
    kept_open: BTreeSet<String>,
}

impl Tally {
    fn room(&self, limit: CountOrPercent) -> usize {
        limit.of(self.matching.len()).saturating_sub(self.held.len() + self.allowed.len())
    }

    fn withdraw(&mut self, node: &str) {
        self.allowed.remove(node);
        self.kept_open.remove(node);
    }
}

impl Brake {
    pub fn new(limit: Option<CountOrPercent>) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Takes in a node's latest state.
    pub fn count(&mut self, node: &str, state: &GateState<'_>) {
        if self.limit.is_none() {
            return;
        }
        let tally = self.tallies.entry(state.gate.name.to_owned()).or_default();
        for (set, is_member) in [(&mut tally.matching, state.matches), (&mut tally.held, state.is_marked)] {
            if is_member {
                set.insert(node.to_owned());
            } else {
                set.remove(node);
            }
        }
        if state.is_marked {
            tally.withdraw(node);
        }
    }

    /// The node is gone.
    pub fn forget(&mut self, node: &str) {
        for tally in self.tallies.values_mut() {
            tally.matching.remove(node);
            tally.held.remove(node);
            tally.withdraw(node);
        }
    }

    /// Whether the gate may hold this open node, which has lost its Pod. Nodes cannot be counted until all are known.
    pub fn allows(&mut self, gate: &str, node: &str, knows_all_nodes: bool) -> bool {
        let Some((limit, tally)) = self.limit.zip(self.tallies.get_mut(gate)) else { return true };
        let is_allowed = tally.allowed.contains(node) || (knows_all_nodes && tally.room(limit) > 0);
        tally.withdraw(node);
        if is_allowed {
            tally.allowed.insert(node.to_owned());
        } else {
            tally.kept_open.insert(node.to_owned());
        }
        is_allowed
    }

    /// The gate no longer asks to hold this node for a lost Pod.
    pub fn withdraw(&mut self, gate: &str, node: &str) {
        if let Some(tally) = self.tallies.get_mut(gate) {
            tally.withdraw(node);
        }
    }

    /// The nodes that were kept open, as far as there is room for them now.
    pub fn next_in_line(&self) -> impl Iterator<Item = &String> {
        let room = |tally: &Tally| self.limit.map_or(0, |limit| tally.room(limit));
        self.tallies.values().flat_map(move |tally| tally.kept_open.iter().take(room(tally)))
    }

    /// For each gate, how many nodes the brake keeps open.
    pub fn kept_open(&self) -> impl Iterator<Item = (&str, usize)> {
        self.tallies.iter().map(|(gate, tally)| (gate.as_str(), tally.kept_open.len()))
    }
}
