//! The change that is first asked about, and then made.

use super::Dice;

/// The key of the taint that a change adds.
pub const NEW_TAINT: &str = "sku";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    TaintNoExecute,
    TaintNoSchedule,
    Untaint,
    Drain,
    DrainWithoutEviction,
    Delete,
}

impl Verb {
    /// The verbs take turns, so that a small sample has them all.
    pub(super) fn of_cluster(number: usize) -> Self {
        let weights = [
            (Self::TaintNoExecute, 4),
            (Self::TaintNoSchedule, 3),
            (Self::Untaint, 2),
            (Self::Drain, 6),
            (Self::DrainWithoutEviction, 2),
            (Self::Delete, 3),
        ];
        let turns = weights.map(|(verb, weight)| vec![verb; weight]).concat();
        turns[number % turns.len()]
    }

    pub fn is_drain(self) -> bool {
        matches!(self, Self::Drain | Self::DrainWithoutEviction)
    }
}

pub struct Change {
    pub verb: Verb,
    pub nodes: Vec<String>,
    /// The nodes as arguments: their names, or a selector.
    pub target: String,
}

impl Change {
    pub(super) fn any(dice: &mut Dice, verb: Verb, cluster: &str, nodes: &[String]) -> Self {
        let whole_pool = |pool: &str| {
            let nodes = nodes.iter().filter(|node| node.starts_with(&format!("{cluster}-{pool}"))).cloned().collect();
            Self { verb, nodes, target: format!("-l cluster={cluster},agentpool={pool}") }
        };
        if verb == Verb::Untaint {
            whole_pool("c")
        } else if dice.hazard(60) {
            whole_pool("a")
        } else {
            let node = dice.pick(nodes);
            Self { verb, nodes: vec![node.clone()], target: node }
        }
    }

    /// kubectl and `what-if` accept the same arguments.
    pub fn command(&self) -> String {
        let target = &self.target;
        match self.verb {
            Verb::TaintNoExecute => format!("taint nodes {target} {NEW_TAINT}=gpu:NoExecute"),
            Verb::TaintNoSchedule => format!("taint nodes {target} {NEW_TAINT}=gpu:NoSchedule"),
            Verb::Untaint => format!("taint nodes {target} spot-"),
            Verb::Drain => format!("drain {target} --ignore-daemonsets --force"),
            Verb::DrainWithoutEviction => format!("drain {target} --ignore-daemonsets --force --disable-eviction"),
            Verb::Delete => format!("delete nodes {target}"),
        }
    }
}
