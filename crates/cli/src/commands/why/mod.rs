//! From a Pending Pod to its causes, or to its fix. From a node to what keeps Pods off it.

mod fix;
mod json;
mod node;
mod print;
mod steps;

use std::path::PathBuf;

use anyhow::Result;
use policy_analysis::fix::Fixer;
use policy_analysis::{Scope, diagnose, passed_over};
use policy_core::{Arena, Settings};
use policy_install::Connection;

use crate::Status;
use crate::case::{BesideGiven, Case, CaseFlags, Named, gather};
use crate::cli::Format;
use crate::node_choice::selector;
use crate::settings::{self, SettingsFile};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Pod, a workload such as deployment/web, or node/NAME [default: everything in the namespace]
    #[arg(value_name = "POD | KIND/NAME | KIND")]
    target: Option<String>,
    /// The workload's name, after its KIND
    #[arg(id = "workload", value_name = "NAME")]
    name: Option<String>,
    /// Look only at the workloads and Pods with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "target")]
    selector: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    inputs: CaseFlags,
    /// Print the settings, with a rule that lets the workload in
    #[arg(long, conflicts_with = "output")]
    fix: bool,
    /// Add the rule to this settings file, and keep its other text
    #[arg(long, value_name = "FILE", requires = "fix")]
    write: Option<PathBuf>,
    /// Print the tolerations for the workload's own manifest, and no settings
    #[arg(long, requires = "fix", conflicts_with = "write")]
    patch: bool,
    /// The nodes that the fix is for, as a label selector
    #[arg(long, value_name = "SELECTOR", requires = "fix")]
    to: Option<String>,
    /// The output format
    #[arg(short, long, default_value = "table")]
    output: Format,
}

pub fn run(arguments: &Arguments, connection: &Connection) -> Result<Status> {
    if let Some(name) = node::named_in(arguments)? {
        return node::run(name, arguments, connection);
    }
    let labels = selector("-l", arguments.selector.as_deref())?;
    let to = selector("--to", arguments.to.as_deref())?;
    let file = arguments.write.as_deref().map(SettingsFile::read).transpose()?;
    let ((case, scope), arena) = (case_and_scope(arguments, connection)?, Arena::new());
    // The file's gates and guards count too, since it is what will be applied.
    let loaded: Vec<_> = case.all_settings().into_iter().chain(file.iter().flat_map(|it| &it.loaded)).collect();
    let settings = settings::read_all(&loaded, &arena);
    let settings: Vec<_> = settings.iter().collect();
    passed_over(&case.snapshot, &Settings::default()).into_iter().for_each(terminal::warn);
    let mut diagnosis = diagnose(&case.snapshot, &settings, &scope, labels.as_ref())?;
    diagnosis.not_checked.extend(case.unread_settings());
    // With problems to show, a dump's gaps are named where they matter.
    let are_gaps_worth_saying = diagnosis.findings.is_empty() || arguments.inputs.files.is_empty();
    diagnosis.not_checked.iter().filter(|_| are_gaps_worth_saying).for_each(terminal::warn);

    let fixer = Fixer { snapshot: &case.snapshot, all_settings: &settings, to: to.as_ref() };
    if arguments.fix {
        return fix::run(arguments, &case, &fixer, &diagnosis.findings, file.as_ref());
    }
    let steps = steps::for_each(arguments, &case, &fixer, &diagnosis.findings);
    match arguments.output {
        Format::Json => json::print(&diagnosis, &steps)?,
        Format::Table if diagnosis.findings.is_empty() => {
            print::all_clear(&case.snapshot, &scope, &settings, &diagnosis, labels.as_ref())?
        }
        Format::Table => print::findings(&diagnosis.findings, &steps, scope.target.is_some())?,
    }
    Ok(if diagnosis.findings.is_empty() { Status::Success } else { Status::Found })
}

fn case_and_scope(arguments: &Arguments, connection: &Connection) -> Result<(Case, Scope)> {
    let target = arguments.target.as_deref().map(|text| Named::parse(text, arguments.name.as_deref())).transpose()?;
    let case = arguments.inputs.gather(connection, BesideGiven::None, |gatherer, api, _| {
        gather::for_workloads(gatherer, api, (!arguments.all_namespaces).then(|| api.namespace()), target.is_some())
    })?;
    // In dumps, only -n chooses a namespace.
    let namespace = case.api.as_ref().map(|api| api.namespace().to_owned()).or(connection.namespace.clone());
    let namespace = namespace.filter(|_| !arguments.all_namespaces);
    let target = target.map(|target| target.find(&case.snapshot, namespace.as_deref())).transpose()?;
    let namespace = target.as_ref().map(|target| target.namespace.clone()).or(namespace);
    Ok((case, Scope { namespace, target }))
}
