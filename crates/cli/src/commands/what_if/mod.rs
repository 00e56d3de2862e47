//! What a taint or a drain would do. It writes nothing to the cluster.

mod fix;
mod print;
mod words;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use policy_analysis::Object;
use policy_analysis::what_if::WhatIf;
use policy_install::Connection;
use policy_install::cluster::text;
use words::Words;

use crate::case::{BesideGiven, CaseFlags, gather};
use crate::cli::Format;
use crate::settings::SettingsFile;
use crate::{Status, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    words: Words,
    #[command(flatten)]
    inputs: CaseFlags,
    /// Print the settings, with rules that keep the DaemonSets on the tainted nodes
    #[arg(long, conflicts_with = "output")]
    fix: bool,
    /// Add the rules to this settings file, and keep its other text
    #[arg(long, value_name = "FILE", requires = "fix")]
    write: Option<PathBuf>,
    /// Keep this workload there too; repeat it for more
    #[arg(long, value_name = "[NAMESPACE/]KIND/NAME", requires = "fix", value_delimiter = ',')]
    keep: Vec<String>,
    /// The output format
    #[arg(short, long, default_value = "table")]
    output: Format,
}

pub fn run(arguments: &Arguments, connection: &Connection) -> Result<Status> {
    let question = arguments.words.read()?;
    let file = arguments.write.as_deref().map(SettingsFile::read).transpose()?;
    let case = arguments
        .inputs
        .gather(connection, BesideGiven::Others, |gatherer, api, _| gather::for_a_prediction(gatherer, api))?;
    let nodes: Vec<_> = case.snapshot.of_core_kind("Node").map(Object::value).collect();
    ensure!(
        !nodes.is_empty(),
        "there is no Node to look at. To dump a cluster: kubectl get nodes,namespaces,all,pdb,pv,pvc,csinodes -A -o yaml"
    );
    let names: Vec<_> = question.nodes_among(&nodes)?.into_iter().map(|node| text(&node["metadata"]["name"])).collect();

    // A fix must name every DaemonSet that is not yet safe, even one that only lacks its restart.
    let restarts_daemon_sets = case.given.is_some() && !arguments.fix;
    let mut prediction = case.with_admission(&arguments.inputs.which, |admission| {
        WhatIf { snapshot: &case.snapshot, admission, restarts_daemon_sets }.predict(&question.change, &names)
    })?;
    prediction.not_checked.extend(case.unread_settings());
    prediction.not_checked.iter().for_each(terminal::warn);
    if arguments.fix {
        let fix = fix::Fix { arguments, question: &question, case: &case, file: file.as_ref() };
        return fix.run(&prediction, connection.namespace.as_deref());
    }
    match arguments.output {
        Format::Json => terminal::print_json(&prediction)?,
        Format::Table => print::page(&prediction, &question, &arguments.inputs).print()?,
    }
    Ok(if prediction.breaks_something() { Status::Found } else { Status::Success })
}
