//! Reads the nodes and the taints of a question in the same way as kubectl.

use anyhow::{Result, bail, ensure};
use policy_analysis::what_if::{Change, TaintEdit};
use policy_analysis::{NodeVocabulary, choose_nodes, shell_word};
use policy_cluster::{Name, Node, NodeTaint, Snapshot};

use super::arguments::{KubectlArguments, Verb};
use crate::flags::selector;

/// A taint that keeps new Pods off a node, like a cordon. Kubernetes' own taint for a cordon would not work, because
/// the prediction ignores that taint on a node that is not cordoned.
const CORDON_TAINT: &str = "cordon:NoSchedule";

impl KubectlArguments {
    /// `input_flags` is appended to a suggested command, so that it reads the same inputs.
    pub fn change_of_nodes(&self, input_flags: &str) -> Result<Change<'_>> {
        let (taints, names) = self.taints_and_names();
        let change = match self.verb {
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
                    "`what-if` does not take cordon. A cordon evicts no Pod. It acts like a NoSchedule taint, \
                     except that DaemonSets ignore a cordon. To predict the effect on other workloads, run: kubectl \
                     placement what-if {}{input_flags}",
                    self.taint_command(&[CORDON_TAINT])
                );
            }
            Verb::Upgrade => Change::Upgrade(self.pace()?),
            Verb::Lose => Change::Lose,
            _ => Change::Delete,
        };
        if self.each.is_none() || !names.is_empty() {
            self.ensure_one_node_choice(&names)?;
        }
        Ok(change)
    }

    fn taints_and_names(&self) -> (Vec<&str>, Vec<&str>) {
        // As in kubectl, the word `nodes` may come before the names.
        let rest = match self.words.split_first() {
            Some((first, rest)) if ["nodes", "node", "no"].contains(&first.to_lowercase().as_str()) => rest,
            _ => &self.words,
        };
        let is_taint = |word: &&str| self.verb == Verb::Taint && (word.contains([':', '=']) || word.ends_with('-'));
        rest.iter().map(String::as_str).partition(is_taint)
    }

    pub fn nodes_among(&self, snapshot: &Snapshot) -> Result<Vec<Name>> {
        let names = Vec::from_iter(self.taints_and_names().1.into_iter().map(str::to_owned));
        if let Some(label) = &self.each {
            ensure!(
                !label.contains('='),
                "--each takes only a label's key, such as topology.kubernetes.io/zone. To lose the nodes with \
                 {label}, use -l"
            );
            let wanted = selector("--each", Some(label))?.into_iter().flat_map(|it| it.0);
            let vocabulary = NodeVocabulary::of(snapshot);
            wanted.filter_map(|it| vocabulary.unknown_label(&it)).try_for_each(|cause| bail!("--each: {cause}"))?;
        }
        match selector("-l", self.selector.as_deref())? {
            _ if !self.verb.is_about_nodes() => Ok(Vec::new()),
            None if names.is_empty() => Ok(snapshot.all::<Node>().map(|node| node.name).collect()),
            labels => choose_nodes(snapshot, &names, labels.as_ref()),
        }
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
    pub fn taint_command(&self, taints: &[impl AsRef<str>]) -> String {
        let mut words = vec!["taint", "nodes"];
        // A name may be written as `node/NAME`.
        words.extend(self.taints_and_names().1.into_iter().filter_map(|name| name.rsplit('/').next()));
        words.extend(self.selector.iter().flat_map(|selector| ["-l", selector]));
        words.extend(self.all.then_some("--all"));
        words.extend(taints.iter().map(AsRef::as_ref));
        Vec::from_iter(words.into_iter().map(shell_word)).join(" ")
    }
}

pub fn edits(taints: &[&str]) -> Result<Vec<TaintEdit>> {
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

/// The edits of a change to taints.
pub fn edits_in<'c>(change: &'c Change<'_>) -> &'c [TaintEdit] {
    if let Change::Taint(edits) = change { edits } else { &[] }
}

/// The taints as arguments for kubectl, which accepts an effect only in the correct letter case.
pub fn taints_in(change: &Change<'_>) -> Vec<String> {
    edits_in(change).iter().map(TaintEdit::to_string).collect()
}
