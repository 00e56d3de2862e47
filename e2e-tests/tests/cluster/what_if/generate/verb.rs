//! The kinds of change, and whose turn it is.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    TaintNoExecute,
    TaintNoSchedule,
    Untaint,
    Drain,
    DrainWithoutEviction,
    Delete,
    Apply,
    Scale,
    ScaleToMax,
    Restart,
    Upgrade,
    Lose,
    DrainToNewNodes,
}

/// Each verb, the word that chooses it, and how many turns it has in a round.
const ROUND: [(Verb, &str, usize); 13] = [
    (Verb::TaintNoExecute, "taint", 4),
    (Verb::TaintNoSchedule, "taint", 3),
    (Verb::Untaint, "taint", 2),
    (Verb::Drain, "drain", 6),
    (Verb::DrainWithoutEviction, "drain", 2),
    (Verb::Delete, "delete", 3),
    (Verb::Apply, "apply", 5),
    (Verb::Scale, "scale", 3),
    (Verb::ScaleToMax, "scale", 2),
    (Verb::Restart, "restart", 5),
    (Verb::Upgrade, "upgrade", 5),
    (Verb::Lose, "lose", 5),
    (Verb::DrainToNewNodes, "add-nodes", 5),
];

impl Verb {
    /// One round of turns for the verbs that `words` chooses, or for all.
    pub fn turns(words: Option<&str>) -> Vec<Self> {
        let mut known = ROUND.map(|(_, word, _)| word).to_vec();
        known.dedup();
        let chosen = words.map_or(known.clone(), |words| words.split(',').collect());
        assert!(chosen.iter().all(|it| known.contains(it)), "WHAT_IF_VERBS must be some of {}", known.join(","));
        let round = ROUND.into_iter().filter(|(_, word, _)| chosen.contains(word));
        round.flat_map(|(verb, _, turns)| vec![verb; turns]).collect()
    }

    pub fn is_drain(self) -> bool {
        matches!(self, Self::Drain | Self::DrainWithoutEviction | Self::DrainToNewNodes)
    }

    pub fn changes_workloads(self) -> bool {
        matches!(self, Self::Apply | Self::Scale | Self::ScaleToMax | Self::Restart)
    }

    /// Whether the command can name a workload of this kind.
    pub(super) fn accepts(self, kind: &str) -> bool {
        ["Deployment", "StatefulSet"].contains(&kind) || (self == Self::Restart && kind == "DaemonSet")
    }
}
