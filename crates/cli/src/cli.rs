//! The list of commands, with their examples and exit statuses. Each command defines its flags in its own module.

use std::path::PathBuf;

use clap::{ColorChoice, CommandFactory, Parser, Subcommand};

use crate::commands::{
    apply, check, controller, diff, dump, explain, get, import, manifests, pools, presets, release, status, uninstall,
    what_if, why,
};
use crate::flags::ConnectionFlags;
use crate::simulation::Inputs;

/// The summary, the examples (`before_help`), the usage, the flags, and the exit statuses (`after_help`).
const HELP_TEMPLATE: &str = "{about-with-newline}\n{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}";

/// The commands by task, as `--help` lists them.
const TASKS: [(&str, &[&str]); 6] = [
    ("Find out", &["why", "pools", "dump"]),
    ("Foretell", &["what-if", "explain", "diff", "render"]),
    ("Write settings", &["presets", "import", "check"]),
    ("Install", &["apply", "status", "get", "uninstall", "manifests"]),
    ("Nodes", &["release", "controller"]),
    ("Shell", &["completions"]),
];

/// Find out why a Pod is Pending, then preview, install and check the settings that fix it
#[derive(Parser)]
#[command(version)]
#[command(before_help = "\
Examples:
  kubectl placement why -A
  kubectl placement why deployment/web -n shop --fix --write placement.yaml
  kubectl placement apply -s placement.yaml
  kubectl placement diff --preset spot manifests/")]
#[command(after_help = "\
Exit status:
  0  The command succeeded.
  1  The command found a problem or a change. `kubectl placement COMMAND --help` gives the details.
  2  An error occurred.
  3  An object would be rejected (only `diff` and `render`).
  After SIGINT or SIGTERM, a command that changes the cluster lists what it has done, and exits with 130 or 143.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub connection: ConnectionFlags,
    /// For check, diff, render and explain: run this policy module instead of the built-in policy
    #[arg(long, global = true, value_name = "FILE.wasm", help_heading = "Global options")]
    pub policy: Option<PathBuf>,
    /// When to use colour. auto means on a terminal, unless NO_COLOR is set
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto", help_heading = "Global options")]
    pub color: ColorChoice,
}

impl Cli {
    /// The parser of the command line, in which every command's help starts with its examples.
    pub fn parser() -> clap::Command {
        let parser = Self::command().mut_subcommands(|command| command.help_template(HELP_TEMPLATE));
        let template = HELP_TEMPLATE.replace("{all-args}", &commands_and_options(&parser));
        parser.help_template(template)
    }
}

/// A part of a help template. clap itself can only list all commands under one heading.
fn commands_and_options(parser: &clap::Command) -> String {
    let (heading, literal) = (parser.get_styles().get_header(), parser.get_styles().get_literal());
    let mut text = String::new();
    for (task, names) in TASKS {
        text += &format!("{heading}{task}:{heading:#}\n");
        for command in names.iter().filter_map(|name| parser.find_subcommand(name)) {
            let (name, summary) = (command.get_name(), command.get_about().cloned().unwrap_or_default());
            text += &format!("  {literal}{name:13}{literal:#}{summary}\n");
        }
        text += "\n";
    }
    text + &format!("{heading}Options:{heading:#}\n{{options}}")
}

#[derive(Subcommand)]
pub enum Command {
    /// Show why Pods do not run, why a node is held or its drain does not end, and what to do
    #[command(before_help = "\
Examples:
  kubectl placement why deployment/web -n shop
  kubectl placement why deployment/extension-agent -n kube-system --fix --write placement.yaml
  kubectl placement why -A --acknowledged intended.yaml
  kubectl placement why node/gpu-1
  kubectl placement why pdb/web -n shop")]
    #[command(after_help = "\
Exit status:
  0  No problem was found. With --fix: there is a fix.
  1  A problem was found. With --fix: there is no fix. For a node: a gate holds the node, or it is cordoned and its
     drain does not end. For a budget: it refuses an eviction.
  2  An error occurred.")]
    Why(why::Arguments),
    /// Predict what a deployment, an upgrade, an outage, a taint or a drain would break, without changing the cluster
    #[command(before_help = "\
Examples:
  kubectl placement what-if apply -f manifests/
  kubectl placement what-if scale deployment/web --replicas max
  kubectl placement what-if rollout restart deployment/web
  kubectl placement what-if upgrade -l agentpool=apps --max-surge 33%
  kubectl placement what-if lose --each topology.kubernetes.io/zone
  kubectl placement what-if taint nodes -l agentpool=gpu sku=gpu:NoExecute --fix --write placement.yaml
  kubectl placement what-if drain -l agentpool=old --add-nodes auto --like old-1 --allocatable cpu=8")]
    #[command(after_help = "\
Exit status:
  0  Nothing would break. With --fix: every rule that is needed was generated.
  1  A Pod would be Pending, lost, refused or stuck, a workload would have no Ready Pod, a DaemonSet would miss nodes,
     or a drain would not end. It is enough if that happens in some order of events.
     With --fix: a rule could not be generated.
  2  An error occurred, or the input is only a part of a cluster.")]
    WhatIf(Box<what_if::Arguments>),
    /// List the node pools with their taints, resource requests and workloads
    #[command(before_help = "\
Examples:
  kubectl placement pools
  kubectl placement pools gpu
  kubectl placement pools --by topology.kubernetes.io/zone")]
    #[command(after_help = "\
Exit status:
  0  The pools were listed.
  2  An error occurred.")]
    Pools(pools::Arguments),
    /// Print what the other commands read of the cluster, without secrets, for their flag --dump
    #[command(before_help = "\
Examples:
  kubectl placement dump > cluster.yaml
  kubectl placement why -A --dump cluster.yaml")]
    #[command(after_help = "\
Exit status:
  0  The dump was printed. A warning names each kind that could not be listed.
  2  An error occurred. No command accepts what was printed.")]
    Dump(dump::Arguments),
    /// Install settings in the current cluster, and wait until they take effect
    #[command(before_help = "\
Examples:
  kubectl placement apply -s placement.yaml --dry-run
  kubectl placement apply -s placement.yaml --restart")]
    #[command(after_help = "\
Exit status:
  0  The settings are installed, or the dry run finished.
  1  You answered no.
  2  An error occurred, or the plan was refused. It is always safe to run the command again.")]
    Apply(apply::Arguments),
    /// Check with dry runs that the installed settings work, and list the held nodes
    #[command(before_help = "\
Example:
  kubectl placement status")]
    #[command(after_help = "\
Exit status:
  0  No check failed.
  1  A check failed, or nothing is installed.
  2  An error occurred.")]
    Status(status::Arguments),
    /// Release nodes that a gate holds, without waiting until they are ready
    #[command(before_help = "\
Examples:
  kubectl placement release gpu-1
  kubectl placement release -l agentpool=gpu --gate driver --yes")]
    #[command(after_help = "\
Exit status:
  0  The nodes are released, or the dry run finished.
  1  You answered no, or a node is still held.
  2  An error occurred.")]
    Release(release::Arguments),
    /// Print the installed settings, in the format that `apply` reads
    #[command(before_help = "\
Example:
  kubectl placement get > placement.yaml")]
    #[command(after_help = "\
Exit status:
  0  The settings were printed.
  1  The installation does not exist.
  2  An error occurred.")]
    Get(get::Arguments),
    /// Release the nodes that an installation holds, then remove the installation
    #[command(before_help = "\
Examples:
  kubectl placement uninstall --dry-run
  kubectl placement uninstall")]
    #[command(after_help = "\
Exit status:
  0  The installation is removed or did not exist, or the dry run finished.
  1  You answered no.
  2  An error occurred.")]
    Uninstall(uninstall::Arguments),
    /// Print the Kubernetes objects that install the settings, without contacting a cluster
    #[command(before_help = "\
Example:
  kubectl placement manifests -s placement.yaml --engine native --kube-version 1.36")]
    #[command(after_help = "\
Exit status:
  0  The objects were printed.
  2  An error occurred.")]
    Manifests(manifests::Arguments),
    /// Check settings for errors, and warn about valid settings that are likely to cause problems
    #[command(before_help = "\
Examples:
  kubectl placement check placement.yaml
  kubectl placement check --strict -s base.yaml -s production.yaml")]
    #[command(after_help = "\
Exit status:
  0  The settings are valid.
  1  The settings are invalid. With --strict: the settings are invalid or have a warning.
  2  A file cannot be read.")]
    Check(check::Arguments),
    /// Show a diff for each object that the settings would change
    #[command(before_help = "\
Examples:
  kubectl placement diff -s placement.yaml manifests/
  kubectl get daemonsets -A -o yaml | kubectl placement diff --preset system-daemonsets")]
    #[command(after_help = "\
Exit status:
  0  No object would change.
  1  An object would change.
  2  An error occurred.
  3  An object would be rejected.")]
    Diff(diff::Arguments),
    /// Print manifests with the changes that the settings would make
    #[command(before_help = "\
Example:
  kubectl placement render --preset spot -n kubeflow app.yaml | kubectl apply -n kubeflow -f -")]
    #[command(after_help = "\
Exit status:
  0  The manifests were printed.
  2  An error occurred. No manifest is printed.
  3  An object would be rejected. No manifest is printed.")]
    Render(Inputs),
    /// Show which workloads could run on which nodes, and what each gate waits for
    #[command(before_help = "\
Examples:
  kubectl placement explain -s placement.yaml --live
  kubectl placement explain -s new.yaml --against old.yaml --fail-on no-nodes,eviction dump.yaml")]
    #[command(after_help = "\
Exit status:
  0  The report was printed, and --fail-on found nothing.
  1  The settings would harm a workload in a way that --fail-on names.
  2  An error occurred.")]
    Explain(explain::Arguments),
    /// Run the controller, which watches Nodes and Pods and updates them according to the settings
    #[command(before_help = "\
Example:
  kubectl placement controller -s placement.yaml --dry-run")]
    #[command(after_help = "\
Exit status:
  0  The controller was stopped by SIGTERM or SIGINT.
  2  An error occurred.")]
    Controller(controller::Arguments),
    /// Convert the configuration of node-readiness-controller or nidhogg to settings
    #[command(before_help = "\
Examples:
  kubectl placement import rules/ > placement.yaml
  kubectl placement import --live > placement.yaml")]
    #[command(after_help = "\
Exit status:
  0  The settings were printed.
  1  Part of the configuration cannot be converted exactly. No settings are printed.
  2  An error occurred.")]
    Import(import::Arguments),
    /// List the presets (ready-made settings), or print a preset
    #[command(before_help = "\
Examples:
  kubectl placement presets
  kubectl placement presets spot > placement.yaml")]
    #[command(after_help = "\
Exit status:
  0  The list or the preset was printed.
  2  An error occurred.")]
    Presets(presets::Arguments),
    /// Print the completion script for a shell
    #[command(before_help = "\
Example:
  source <(kubectl-placement completions bash)")]
    #[command(after_help = "\
Exit status:
  0  The script was printed.
  2  An error occurred.")]
    Completions {
        /// The shell that will load the script
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn accepts_policy_flag(&self) -> bool {
        matches!(
            self,
            Self::Check(_)
                | Self::Diff(_)
                | Self::Render(_)
                | Self::Explain(_)
                | Self::Presets(_)
                | Self::Completions { .. }
        )
    }

    pub fn manages_an_installation(&self) -> bool {
        matches!(self, Self::Apply(_) | Self::Status(_) | Self::Get(_) | Self::Uninstall(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_lists_every_command_once() {
        let parser = Cli::command();
        let mut all = Vec::from_iter(parser.get_subcommands().map(clap::Command::get_name));
        let mut listed = TASKS.map(|(_, names)| names).concat();
        all.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, all);
    }
}
