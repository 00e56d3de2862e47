//! The words after `what-if`. They are kubectl's, wherever kubectl has such a command.

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use policy_analysis::what_if::{Count, KUSTOMIZE, MOST_PODS, Pace};
use policy_cluster::CountOrPercent;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Verb {
    /// Create or update the objects in the manifests of -f
    Apply,
    /// Change the number of replicas of a workload
    Scale,
    /// With restart: replace the Pods of a workload
    Rollout,
    /// Add a taint (KEY=VALUE:EFFECT) or remove a taint (KEY-)
    Taint,
    /// Cordon the nodes, and evict their Pods
    Drain,
    /// Delete the nodes without a drain, which ignores PodDisruptionBudgets
    Delete,
    /// Drain and reimage the nodes in steps, as AKS does
    Upgrade,
    /// Let the nodes turn unreachable, as in an outage
    Lose,
    /// Accepted only so that the error can suggest a similar taint.
    #[value(hide = true)]
    Cordon,
}

impl Verb {
    pub fn is_about_nodes(self) -> bool {
        !matches!(self, Self::Apply | Self::Scale | Self::Rollout)
    }
}

#[derive(clap::Args)]
pub struct KubectlArguments {
    /// The change whose effect to predict
    pub verb: Verb,
    /// The nodes or the workloads. For taint, also the taints to add or remove
    #[arg(value_name = "NODE | TAINT | KIND/NAME")]
    pub words: Vec<String>,
    /// Choose the nodes or the workloads by a label selector, such as agentpool=gpu
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<String>,
    /// Choose all nodes, or all workloads of a kind
    #[arg(long, conflicts_with = "selector")]
    pub all: bool,
    /// For apply: also read the subfolders of a folder
    #[arg(short = 'R', long)]
    pub recursive: bool,
    /// For scale: the number of replicas, or max for as many as fit
    #[arg(long, value_name = "COUNT | max", value_parser = replicas, allow_negative_numbers = true)]
    pub replicas: Option<Count>,
    /// For upgrade: how many extra nodes each pool gets, such as 3 or 33% [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = nodes)]
    max_surge: Option<CountOrPercent>,
    /// For upgrade: how many nodes are drained at a time, without extra nodes
    #[arg(long, value_name = "COUNT", value_parser = nodes)]
    max_unavailable: Option<CountOrPercent>,
    /// For lose: try the nodes with each value of this label in turn, such as topology.kubernetes.io/zone
    #[arg(long, value_name = "LABEL")]
    pub each: Option<String>,
    /// For drain: evict only the Pods that match this label selector
    #[arg(long, value_name = "SELECTOR")]
    pub pod_selector: Option<String>,
    /// For drain: delete the Pods instead of evicting them, which ignores PodDisruptionBudgets
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(hide_possible_values = true, hide_default_value = true, value_name = "BOOL")]
    pub disable_eviction: bool,
    /// kubectl's other flags are accepted and ignored. The prediction assumes that kubectl gets every flag that it
    /// needs.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(aliases = ["ignore-daemonsets", "delete-emptydir-data", "delete-local-data", "force", "dry-run"])]
    #[arg(aliases = ["wait", "now", "cascade", "ignore-not-found", "interactive"])]
    #[arg(aliases = ["server-side", "force-conflicts", "validate"])]
    overwrite: Vec<String>,
    #[arg(long, hide = true, allow_hyphen_values = true)]
    #[arg(aliases = ["timeout", "skip-wait-for-delete-timeout", "chunk-size", "field-manager", "current-replicas"])]
    grace_period: Vec<String>,
    /// Accepted only so that the error can name the way.
    #[arg(short = 'k', long, hide = true)]
    kustomize: Option<String>,
}

fn replicas(text: &str) -> Result<Count, String> {
    match text.parse() {
        _ if text.eq_ignore_ascii_case("max") => Ok(Count::Most),
        Ok(count @ ..=MOST_PODS) => Ok(Count::Exactly(count)),
        _ => Err(format!("expected max, or a whole number from 0 to {MOST_PODS}")),
    }
}

fn nodes(text: &str) -> Result<CountOrPercent, String> {
    match policy_cluster::parse(&serde_json::Value::from(text).to_string()) {
        Ok(count @ (CountOrPercent::Count(_) | CountOrPercent::Percent(..=100))) => Ok(count),
        _ => Err("expected a number of nodes such as 3, or a share of the pool such as 33%".to_owned()),
    }
}

impl KubectlArguments {
    /// A flag that was ignored would give the answer to another question.
    pub fn ensure_flags_fit(&self) -> Result<()> {
        ensure!(
            self.verb == Verb::Drain || (self.pod_selector.is_none() && !self.disable_eviction),
            "--pod-selector and --disable-eviction work only with `what-if drain`: remove these flags"
        );
        ensure!(self.kustomize.is_none(), KUSTOMIZE);
        let flags = [
            (self.replicas.is_some(), "--replicas", Verb::Scale, "scale"),
            (self.max_surge.is_some(), "--max-surge", Verb::Upgrade, "upgrade"),
            (self.max_unavailable.is_some(), "--max-unavailable", Verb::Upgrade, "upgrade"),
            (self.each.is_some(), "--each", Verb::Lose, "lose"),
        ];
        match flags.iter().find(|(is_given, _, verb, _)| *is_given && *verb != self.verb) {
            Some((_, flag, _, verb)) => bail!("{flag} works only with `what-if {verb}`: remove the flag"),
            None => Ok(()),
        }
    }

    pub fn pace(&self) -> Result<Pace> {
        match [self.max_surge, self.max_unavailable].map(|count| count.filter(|it| it.rounded_up(1) > 0)) {
            [Some(_), Some(_)] => bail!(
                "AKS upgrades a pool either with surge nodes or without: give only one of --max-surge and \
                 --max-unavailable"
            ),
            [Some(surge), None] => Ok(Pace::Surge(surge)),
            [None, Some(unavailable)] => Ok(Pace::Unavailable(unavailable)),
            [None, None] if self.max_surge.is_some() => {
                bail!("with --max-surge 0, no node would be upgraded: add --max-unavailable 1")
            }
            [None, None] => Ok(Pace::Surge(CountOrPercent::Count(1))),
        }
    }
}
