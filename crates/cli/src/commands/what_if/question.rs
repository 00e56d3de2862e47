//! Parses the arguments of `kubectl taint` and `kubectl drain` in the same way as kubectl.

use anyhow::{Result, bail, ensure};
use policy_analysis::what_if::{Change, TaintEdit};
use policy_analysis::{choose_nodes, shell_word};
use policy_cluster::{Name, Node, NodeTaint, Snapshot};

use crate::flags::selector;

/// A taint that keeps new Pods off a node, like a cordon. Kubernetes' own taint for a cordon would not work, because
/// the prediction ignores that taint on a node that is not cordoned.
const CORDON_TAINT: &str = "cordon:NoSchedule";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verb {
    /// Add a taint (KEY=VALUE:EFFECT) or remove a taint (KEY-)
    Taint,
    /// Cordon the nodes, and evict their Pods
    Drain,
    /// Delete the nodes without a drain, which ignores PodDisruptionBudgets
    Delete,
    /// Accepted only so that the error can suggest a similar taint.
    #[value(hide = true)]
    Cordon,
}

#[derive(clap::Args)]
pub struct KubectlArguments {
    /// The kubectl command whose effect to predict
    verb: Verb,
    /// The names of the nodes. For taint, also the taints to add or remove
    #[arg(value_name = "NODE | TAINT")]
    words: Vec<String>,
    /// Choose the nodes by a label selector, such as agentpool=gpu
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// Choose all nodes
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// For drain: evict only the Pods that match this label selector
    #[arg(long, value_name = "SELECTOR")]
    pod_selector: Option<String>,
    /// For drain: delete the Pods instead of evicting them, which ignores PodDisruptionBudgets
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(hide_possible_values = true, hide_default_value = true, value_name = "BOOL")]
    disable_eviction: bool,
    /// kubectl's other flags are accepted and ignored. The prediction assumes that kubectl gets every flag that it
    /// needs.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(aliases = ["ignore-daemonsets", "delete-emptydir-data", "delete-local-data", "force", "dry-run"])]
    #[arg(aliases = ["wait", "now", "cascade", "ignore-not-found", "interactive"])]
    overwrite: Vec<String>,
    #[arg(long, hide = true, allow_hyphen_values = true)]
    #[arg(aliases = ["timeout", "skip-wait-for-delete-timeout", "chunk-size"])]
    grace_period: Vec<String>,
}

pub struct Question<'w> {
    pub change: Change<'w>,
    names: Vec<String>,
    arguments: &'w KubectlArguments,
}

impl KubectlArguments {
    /// `input_flags` is appended to a suggested command, so that it reads the same inputs.
    pub fn read(&self, input_flags: &str) -> Result<Question<'_>> {
        // As in kubectl, the word `nodes` may come before the names.
        let rest = match self.words.split_first() {
            Some((first, rest)) if ["nodes", "node", "no"].contains(&first.to_lowercase().as_str()) => rest,
            _ => &self.words,
        };
        let is_taint = |word: &&str| self.verb == Verb::Taint && (word.contains([':', '=']) || word.ends_with('-'));
        let (taints, names): (Vec<_>, Vec<_>) = rest.iter().map(String::as_str).partition(is_taint);
        ensure!(
            self.verb == Verb::Drain || (self.pod_selector.is_none() && !self.disable_eviction),
            "--pod-selector and --disable-eviction work only with `what-if drain`: remove these flags"
        );
        let change = match self.verb {
            Verb::Delete => Change::Delete,
            Verb::Drain => Change::Drain {
                pods: selector("--pod-selector", self.pod_selector.as_deref())?,
                ignores_budgets: self.disable_eviction,
            },
            Verb::Taint => {
                ensure!(
                    !taints.is_empty(),
                    "no taint is given, so name a taint: KEY=VALUE:EFFECT or KEY:EFFECT to add it, KEY- to remove it"
                );
                Change::Taint(edits(&taints)?)
            }
            Verb::Cordon => {
                self.ensure_one_node_choice(&names)?;
                bail!(
                    "`what-if` takes only taint, drain or delete. A cordon evicts no Pod. It acts like a NoSchedule taint, \
                     except that DaemonSets ignore a cordon. To predict the effect on other workloads, run: kubectl \
                     placement what-if {}{input_flags}",
                    self.taint_command(&names, &[CORDON_TAINT])
                );
            }
        };
        self.ensure_one_node_choice(&names)?;
        Ok(Question { change, names: names.into_iter().map(str::to_owned).collect(), arguments: self })
    }

    fn ensure_one_node_choice(&self, names: &[&str]) -> Result<()> {
        let is_by_labels = self.selector.is_some() || self.all;
        ensure!(
            is_by_labels || !names.is_empty(),
            "no node is given, so name the nodes: by name, with -l, or with --all"
        );
        ensure!(
            !is_by_labels || names.is_empty(),
            "{} is read as a node name, and node names cannot be combined with -l or --all: remove either the names \
             or the flag",
            names.join(" ")
        );
        Ok(())
    }

    /// Such as `taint nodes -l a=b c:NoSchedule`, quoted for a shell.
    fn taint_command(&self, names: &[impl AsRef<str>], taints: &[impl AsRef<str>]) -> String {
        let mut words = vec!["taint", "nodes"];
        // A name may be written as `node/NAME`.
        words.extend(names.iter().filter_map(|name| name.as_ref().rsplit('/').next()));
        words.extend(self.selector.iter().flat_map(|selector| ["-l", selector]));
        words.extend(self.all.then_some("--all"));
        words.extend(taints.iter().map(AsRef::as_ref));
        Vec::from_iter(words.into_iter().map(shell_word)).join(" ")
    }
}

fn edits(taints: &[&str]) -> Result<Vec<TaintEdit>> {
    let edits = taints.iter().map(|taint| TaintEdit::parse(taint)).collect::<Result<Vec<_>>>()?;
    let added: Vec<_> = edits.iter().filter_map(TaintEdit::added).collect();
    for (index, taint) in added.iter().enumerate() {
        let has_same_key_and_effect = |other: &NodeTaint| (&other.key, &other.effect) == (&taint.key, &taint.effect);
        ensure!(
            !added[..index].iter().any(has_same_key_and_effect),
            "a node can have only one taint {}:{}: give this key and effect only once",
            taint.key,
            taint.effect
        );
    }
    for edit in &edits {
        let TaintEdit::Remove(gone) = edit else { continue };
        let is_added =
            added.iter().any(|it| it.key == gone.key && (gone.effect.is_empty() || it.effect == gone.effect));
        ensure!(
            !is_added,
            "kubectl cannot add and remove the taint {} in one command: write the removal as KEY:EFFECT- with the old \
             effect, or only add the taint",
            gone.key
        );
    }
    Ok(edits)
}

impl Question<'_> {
    pub fn nodes_among(&self, snapshot: &Snapshot) -> Result<Vec<Name>> {
        if self.arguments.all {
            return Ok(snapshot.all::<Node>().map(|node| node.name).collect());
        }
        choose_nodes(snapshot, &self.names, selector("-l", self.arguments.selector.as_deref())?.as_ref())
    }

    pub fn added_taints(&self) -> Vec<NodeTaint> {
        match &self.change {
            Change::Taint(edits) => edits.iter().filter_map(TaintEdit::added).collect(),
            Change::Drain { .. } | Change::Delete => Vec::new(),
        }
    }

    /// The taints as arguments for kubectl, which accepts an effect only in the correct letter case.
    pub fn taints(&self) -> Vec<String> {
        if let Change::Taint(edits) = &self.change {
            edits.iter().map(TaintEdit::to_string).collect()
        } else {
            Vec::new()
        }
    }

    /// Such as `taint nodes -l a=b c:NoSchedule`, quoted for a shell.
    pub fn taint_command(&self) -> String {
        self.arguments.taint_command(&self.names, &self.taints())
    }
}
