//! The commands. Each one's flags are beside its code.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{ColorChoice, Parser, Subcommand, ValueEnum};

use crate::commands::{
    apply, check, controller, diff, explain, get, import, manifests, pools, release, status, uninstall, what_if, why,
};
use crate::connection::ConnectionFlags;
use crate::inputs::Inputs;
use crate::settings::presets;

/// Finds why a Pod is Pending, and previews, installs and proves the settings that fix it
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  kubectl placement why -A
  kubectl placement why deployment/web -n shop --fix --write placement.yaml
  kubectl placement apply -s placement.yaml
  kubectl placement diff --preset spot manifests/"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub connection: ConnectionFlags,
    /// Decide with this built module, and not with the command's own code
    #[arg(long, global = true, value_name = "FILE.wasm", help_heading = "Global options")]
    pub policy: Option<PathBuf>,
    /// When to use colour; auto follows the terminal and NO_COLOR
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto", help_heading = "Global options")]
    pub color: ColorChoice,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say why a workload lacks Pods, or they are Pending, and write the fix; or say what holds a node
    #[command(after_help = "\
Exit status: 0 nothing is wrong; 1 something is; 2 an error. With --fix: 0 only if there was a fix.
For a node: 1 if a gate holds it.

Examples:
  kubectl placement why deployment/extension-agent -n kube-system --fix --write placement.yaml
  kubectl placement why node/gpu-1")]
    Why(why::Arguments),
    /// Say what a taint or a drain would break, and write nothing
    #[command(after_help = "\
Exit status: 0 nothing breaks; 1 a Pod would be Pending or lost, a DaemonSet would miss nodes, or a budget would
block the drain; 2 an error. With --fix: 1 if a rule could not be written.

Examples:
  kubectl placement what-if taint nodes -l agentpool=gpu sku=gpu:NoExecute
  kubectl placement what-if taint nodes -l agentpool=gpu sku=gpu:NoExecute --fix --write placement.yaml
  kubectl placement what-if drain -l agentpool=old")]
    WhatIf(what_if::Arguments),
    /// List the node pools: their taints, how full they are, and who runs there
    #[command(after_help = "\
Examples:
  kubectl placement pools
  kubectl placement pools gpu
  kubectl placement pools --by topology.kubernetes.io/zone")]
    Pools(pools::Arguments),
    /// Install settings in the current cluster, and wait until they act
    #[command(after_help = "\
Exit status: 0 done; 1 you said no; 2 an error. After an error or an interruption, run it again.

Example:
  kubectl placement apply -s placement.yaml --restart")]
    Apply(apply::Arguments),
    /// Prove by dry runs that what is installed acts, and show held nodes
    #[command(
        after_help = "Exit status: 0 no check failed; 1 one did, or nothing is installed; 2 an error.\n\nExample:\n  kubectl placement status"
    )]
    Status(status::Arguments),
    /// Free nodes that a gate holds, without waiting until they are ready
    #[command(after_help = "\
Exit status: 0 the nodes are free; 1 you said no, or a node stays held; 2 an error.

Examples:
  kubectl placement release gpu-1
  kubectl placement release -l agentpool=gpu --gate driver --yes")]
    Release(release::Arguments),
    /// Print the installed settings, as apply takes them
    #[command(after_help = "\
Exit status: 0 printed; 1 nothing is installed; 2 an error.

Example:
  kubectl placement get > placement.yaml")]
    Get(get::Arguments),
    /// Release every held node, then remove the installation
    #[command(
        after_help = "Exit status: 0 done; 1 you said no; 2 an error.\n\nExample:\n  kubectl placement uninstall"
    )]
    Uninstall(uninstall::Arguments),
    /// Print the objects that install settings, without a cluster
    #[command(
        after_help = "Example:\n  kubectl placement manifests -s placement.yaml --engine native --kube-version 1.36"
    )]
    Manifests(manifests::Arguments),
    /// Report every problem in settings, and what is legal but will hurt
    #[command(after_help = "\
Exit status: 0 valid; 1 invalid or, with --strict, a warning; 2 a file cannot be read.

Example:
  kubectl placement check policy-settings/*.yaml")]
    Check(check::Arguments),
    /// Show a diff for each object that would change
    #[command(after_help = "\
Exit status: 0 nothing changes; 1 something does; 2 an error; 3 something is rejected.

Example:
  kubectl get daemonsets -A -o yaml | kubectl placement diff --preset system-daemonsets")]
    Diff(diff::Arguments),
    /// Print the manifests as the policy would leave them
    #[command(after_help = "\
Exit status: 0 success; 2 an error; 3 something is rejected. With 2 or 3, nothing is printed.

Example:
  kubectl placement render --preset spot -n kubeflow app.yaml | kubectl apply -n kubeflow -f -")]
    Render(Inputs),
    /// Show what would run where, and what each gate waits for
    #[command(after_help = "\
Exit status: 0 success; 1 something that --fail-on names would happen; 2 an error.

Examples:
  kubectl placement explain -s placement.yaml --live
  kubectl placement explain -s new.yaml --against old.yaml --fail-on no-nodes,eviction dump.yaml")]
    Explain(explain::Arguments),
    /// Watch Nodes and Pods, and write what the settings decide for them
    #[command(after_help = "Example:\n  kubectl placement controller -s placement.yaml --dry-run")]
    Controller(controller::Arguments),
    /// Print settings that do what node-readiness-controller's rules, or nidhogg's configuration, do
    #[command(after_help = "\
Exit status: 0 printed; 1 something cannot be said exactly, and nothing is printed; 2 an error.

Examples:
  kubectl placement import rules/ > placement.yaml
  kubectl placement import --live > placement.yaml")]
    Import(import::Arguments),
    /// List the ready-made settings, or print one
    #[command(after_help = "Example:\n  kubectl placement presets spot > placement.yaml")]
    Presets {
        #[arg(value_parser = PossibleValuesParser::new(presets::names()), hide_possible_values = true)]
        name: Option<String>,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(kubectl-placement completions bash)")]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn takes_a_module(&self) -> bool {
        matches!(
            self,
            Self::Check(_)
                | Self::Diff(_)
                | Self::Render(_)
                | Self::Explain(_)
                | Self::Presets { .. }
                | Self::Completions { .. }
        )
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}
