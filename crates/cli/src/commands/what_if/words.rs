//! The rest of a `kubectl taint` or `kubectl drain` command, read as kubectl reads it.

use anyhow::{Result, ensure};
use policy_analysis::what_if::{Change, TaintEdit};
use policy_analysis::{NodeTaint, choose_nodes, shell_word};
use serde_json::Value;

use crate::node_choice::selector;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verb {
    /// Add taints, as KEY=VALUE:EFFECT, or remove them, as KEY-
    Taint,
    /// Drain the nodes, or delete them
    #[value(alias = "delete")]
    Drain,
}

#[derive(clap::Args)]
pub struct Words {
    verb: Verb,
    /// The nodes by name and, for taint, the taints
    #[arg(value_name = "NODE | TAINT")]
    words: Vec<String>,
    /// The nodes, by their labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// Every node
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// For drain: evict only the Pods with these labels
    #[arg(long, value_name = "SELECTOR")]
    pod_selector: Option<String>,
    /// For drain: delete the Pods, so that no disruption budget counts
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(hide_possible_values = true, hide_default_value = true, value_name = "BOOL")]
    disable_eviction: bool,
    /// kubectl's further flags change nothing here: the prediction is for a command that has what it needs.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(aliases = ["ignore-daemonsets", "delete-emptydir-data", "delete-local-data", "force", "dry-run"])]
    overwrite: Vec<String>,
    #[arg(long, hide = true, allow_hyphen_values = true, aliases = ["timeout", "skip-wait-for-delete-timeout", "chunk-size"])]
    grace_period: Vec<String>,
}

pub struct Question<'w> {
    pub change: Change<'w>,
    names: Vec<String>,
    words: &'w Words,
}

impl Words {
    pub fn read(&self) -> Result<Question<'_>> {
        let is_kind = |word: &&String| ["nodes", "node", "no"].contains(&word.to_lowercase().as_str());
        let rest = &self.words[usize::from(self.words.first().filter(is_kind).is_some())..];
        let is_taint = |word: &&str| self.verb == Verb::Taint && (word.contains([':', '=']) || word.ends_with('-'));
        let (taints, names): (Vec<_>, Vec<_>) = rest.iter().map(String::as_str).partition(is_taint);
        let change = match self.verb {
            Verb::Drain => Change::Drain {
                pods: selector("--pod-selector", self.pod_selector.as_deref())?,
                ignores_budgets: self.disable_eviction,
            },
            Verb::Taint => {
                ensure!(
                    !taints.is_empty(),
                    "name a taint: KEY=VALUE:EFFECT or KEY:EFFECT to add it, KEY- to remove it"
                );
                ensure!(
                    self.pod_selector.is_none() && !self.disable_eviction,
                    "--pod-selector and --disable-eviction are for drain: leave them out"
                );
                Change::Taint(edits(&taints)?)
            }
        };
        let is_by_labels = self.selector.is_some() || self.all;
        ensure!(is_by_labels || !names.is_empty(), "name the nodes: by name, with -l, or with --all");
        ensure!(
            !is_by_labels || names.is_empty(),
            "{} is taken for a node's name, and names cannot go with -l or --all",
            names.join(" ")
        );
        Ok(Question { change, names: names.into_iter().map(str::to_owned).collect(), words: self })
    }
}

fn edits(taints: &[&str]) -> Result<Vec<TaintEdit>> {
    let edits = taints.iter().map(|taint| TaintEdit::parse(taint)).collect::<Result<Vec<_>>>()?;
    let added: Vec<_> = edits.iter().filter_map(TaintEdit::added).collect();
    for (index, taint) in added.iter().enumerate() {
        let is_twin = |other: &&NodeTaint| (&other.key, &other.effect) == (&taint.key, &taint.effect);
        ensure!(
            !added[..index].iter().any(is_twin),
            "a node can have only one taint {}:{}: name one",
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
            "kubectl cannot add and remove the taint {} in one command: name its other effect, or only add it",
            gone.key
        );
    }
    Ok(edits)
}

impl Question<'_> {
    pub fn nodes_among<'n>(&self, all: &'n [Value]) -> Result<Vec<&'n Value>> {
        if self.words.all {
            return Ok(all.iter().collect());
        }
        choose_nodes(all, &self.names, selector("-l", self.words.selector.as_deref())?.as_ref())
    }

    pub fn added_taints(&self) -> Vec<&NodeTaint> {
        match &self.change {
            Change::Taint(edits) => edits.iter().filter_map(TaintEdit::added).collect(),
            Change::Drain { .. } => Vec::new(),
        }
    }

    /// As kubectl takes them, which is only with the effect in its right letter case.
    pub fn taints(&self) -> Vec<String> {
        if let Change::Taint(edits) = &self.change {
            edits.iter().map(TaintEdit::to_string).collect()
        } else {
            Vec::new()
        }
    }

    /// Such as `taint nodes -l a=b c:NoSchedule`, quoted for a shell.
    pub fn taint_command(&self) -> String {
        let taints = self.taints();
        let selector = self.words.selector.iter().flat_map(|selector| ["-l", selector]);
        let nodes = self
            .names
            .iter()
            .map(|name| name.rsplit('/').next().unwrap_or(name))
            .chain(selector)
            .chain(self.words.all.then_some("--all"));
        let words: Vec<_> = ["taint", "nodes"]
            .into_iter()
            .chain(nodes)
            .chain(taints.iter().map(String::as_str))
            .map(shell_word)
            .collect();
        words.join(" ")
    }
}
