//! `what-if`: predicts what a taint, a drain or a deletion of nodes would do. It changes nothing in the cluster.

mod fix;
mod print;
mod question;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use policy_analysis::what_if::{WHOLE_DUMP, WhatIf};
use policy_install::Connection;
use question::KubectlArguments;

use crate::cluster::{ClusterFlags, InstalledSettings, gather};
use crate::flags::Format;
use crate::output::{self, Status};
use crate::settings::SettingsFile;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    kubectl: KubectlArguments,
    #[command(flatten)]
    inputs: ClusterFlags,
    /// Print the settings with new rules that keep the DaemonSets on the tainted nodes
    #[arg(long, conflicts_with = "output")]
    fix: bool,
    /// With --fix: add the rules to this settings file instead of printing them. The rest of the file is kept
    #[arg(long, value_name = "FILE", requires = "fix")]
    write: Option<PathBuf>,
    /// With --fix: also keep this workload on the tainted nodes. Can be repeated
    #[arg(long, value_name = "[NAMESPACE/]KIND/NAME", requires = "fix", value_delimiter = ',')]
    keep: Vec<String>,
    /// The output format
    #[arg(short, long, default_value = "table")]
    output: Format,
}

pub fn run(arguments: &Arguments, connection: &Connection) -> Result<Status> {
    let question = arguments.kubectl.read(&arguments.inputs.as_command_line())?;
    let file = arguments.write.as_deref().map(SettingsFile::read).transpose()?;
    let cluster = arguments.inputs.gather(connection, InstalledSettings::CountOthers, |builder, _, _| {
        gather::for_a_prediction(builder, |nodes| question.nodes_among(nodes).map(drop))
    })?;
    ensure!(
        cluster.snapshot.of_core_kind("Node").next().is_some(),
        "no Node was found. To dump a cluster for -f, run `{WHOLE_DUMP}`"
    );
    let names = question.nodes_among(&cluster.snapshot)?;

    // `--fix` must list every DaemonSet that is not safe yet, even a DaemonSet that has a rule and only needs a
    // restart.
    let restarts_daemon_sets = cluster.given.is_some() && !arguments.fix;
    let mut prediction = cluster.with_admission(&arguments.inputs.installation_flag, |what_if, _| {
        WhatIf { restarts_daemon_sets, ..what_if }.predict(&question.change, &names)
    })?;
    prediction.not_checked.extend(cluster.unread_settings_warning());
    prediction.not_checked.iter().for_each(output::warn);
    if arguments.fix {
        let fix = fix::Fix { arguments, question: &question, nodes: &names, cluster: &cluster, file: file.as_ref() };
        return fix.run(&prediction, connection.namespace.as_deref());
    }
    match arguments.output {
        Format::Json => output::print_json(&prediction)?,
        Format::Table => print::page(&prediction, &question, &arguments.inputs).print()?,
    }
    Ok(if prediction.breaks_something() { Status::Found } else { Status::Success })
}
