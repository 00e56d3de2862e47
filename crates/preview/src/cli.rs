use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Args, ColorChoice, Parser, Subcommand, ValueEnum};

use crate::settings::{Sources, presets};

/// Shows what taints-and-tolerations-policy would do, without a cluster
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  policy-preview check values.yaml
  policy-preview diff -s policy-settings/spot.yaml manifests/
  helm template my-app ./chart | policy-preview render -s values.yaml -n my-app
  kubectl get nodes,namespaces,daemonsets,deployments,pods -A -o yaml | policy-preview explain -s values.yaml"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Decide with this built module, and not with the command's own code
    #[arg(long, global = true, value_name = "FILE.wasm")]
    pub policy: Option<PathBuf>,
    /// When to use colour; auto follows the terminal and NO_COLOR
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    pub color: ColorChoice,
}

#[derive(Subcommand)]
pub enum Command {
    /// Report every problem in settings, and what is legal but will hurt
    #[command(after_help = "\
Exit status: 0 valid; 1 invalid or, with --strict, a warning; 2 a file cannot be read.

Example:
  policy-preview check policy-settings/*.yaml")]
    Check(Check),
    /// Show a diff for each object that would change
    #[command(after_help = "\
Exit status: 0 nothing changes; 1 something does; 2 an error; 3 something is rejected.

Example:
  kubectl get daemonsets -A -o yaml | policy-preview diff -s policy-settings/system-daemonsets.yaml")]
    Diff(Inputs),
    /// Print the manifests as the policy would leave them
    #[command(after_help = "\
Exit status: 0 success; 2 an error; 3 something is rejected. With 2 or 3, nothing is printed.

Example:
  policy-preview render -s policy-settings/spot.yaml -n kubeflow app.yaml | kubectl apply -n kubeflow -f -")]
    Render(Inputs),
    /// Show what would run where, and what each gate waits for
    #[command(after_help = "\
Example:
  kubectl get nodes,namespaces,daemonsets,deployments,pods -A -o yaml > dump.yaml
  policy-preview explain -s values.yaml dump.yaml")]
    Explain {
        #[command(flatten)]
        inputs: Inputs,
        /// The output format
        #[arg(short, long, default_value = "table")]
        output: Format,
    },
    /// List the ready-made settings, or print one
    #[command(after_help = "Example:\n  policy-preview presets spot > placement.yaml")]
    Presets {
        #[arg(value_parser = PossibleValuesParser::new(presets::names()), hide_possible_values = true)]
        name: Option<String>,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(policy-preview completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Check {
    /// Files or folders of settings, each of which is checked alone
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub joined: Sources,
    /// Exit with 1 on a warning too
    #[arg(long)]
    pub strict: bool,
}

#[derive(Args)]
pub struct Inputs {
    #[command(flatten)]
    pub settings: Sources,
    /// The namespace of objects that have none
    #[arg(short, long, default_value = "default")]
    pub namespace: String,
    /// Treat every Node as registering now, also one that comes from a cluster
    #[arg(long)]
    pub new_nodes: bool,
    /// YAML or JSON files, folders of them, or - for standard input [default: -]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Json,
}
