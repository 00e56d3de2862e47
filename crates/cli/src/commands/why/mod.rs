//! `why`: finds why a Pod is Pending and how to fix that, or what keeps Pods off a node.

mod fix;
mod json;
mod node;
mod print;
mod steps;

use std::path::PathBuf;

use anyhow::Result;
use policy_analysis::fix::Fixer;
use policy_analysis::{Scope, diagnose, ignored_objects};
use policy_core::{Arena, Settings};
use policy_install::Connection;

use crate::cluster::{ClusterFlags, ClusterState, InstalledSettings, ResourceName, gather};
use crate::flags::{Format, selector};
use crate::output::{self, Status};
use crate::settings::{self, SettingsFile};

#[derive(clap::Args)]
pub struct Arguments {
    /// A Pod, a workload such as deployment/web, or node/NAME [default: everything in the namespace]
    #[arg(value_name = "POD | KIND/NAME | KIND")]
    target: Option<String>,
    /// The name, if the first argument is only a kind, as in `why deployment web`
    #[arg(id = "workload", value_name = "NAME")]
    name: Option<String>,
    /// Look only at the workloads and Pods that match this label selector
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "target")]
    selector: Option<String>,
    /// Look in all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    inputs: ClusterFlags,
    /// Print the settings with a new rule that lets the workload's Pods be scheduled
    #[arg(long, conflicts_with = "output")]
    fix: bool,
    /// With --fix: add the rule to this settings file instead of printing it. The rest of the file is kept
    #[arg(long, value_name = "FILE", requires = "fix")]
    write: Option<PathBuf>,
    /// With --fix: print a patch for the workload's own manifest instead of settings
    #[arg(long, requires = "fix", conflicts_with = "write")]
    patch: bool,
    /// With --fix: tolerate the taints of the nodes with these labels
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
    let ((cluster, scope), arena) = (cluster_and_scope(arguments, connection)?, Arena::new());
    // The gates and guards in the file of `--write` count too, because the user will apply that file.
    let loaded: Vec<_> = cluster.all_settings().into_iter().chain(file.iter().flat_map(|it| &it.loaded)).collect();
    let settings = settings::read_all(&loaded, &arena);
    let settings: Vec<_> = settings.iter().collect();
    ignored_objects(&cluster.snapshot, &Settings::default()).into_iter().for_each(output::warn);
    let mut diagnosis = diagnose(&cluster.snapshot, &settings, &scope, labels.as_ref())?;
    if cluster.given.is_some() && !arguments.fix {
        let prediction = cluster.with_admission(&arguments.inputs.installation_flag, |what_if, earlier| {
            what_if.predict_settings(earlier)
        })?;
        diagnosis.add_harms_of_settings(&cluster.snapshot, &prediction, &scope, labels.as_ref());
    }
    // Each finding already says which objects a partial dump lacks for it, so general warnings would repeat that.
    let should_warn_of_gaps = diagnosis.findings.is_empty() || cluster.snapshot.is_live();
    diagnosis.not_checked.iter().filter(|_| should_warn_of_gaps).for_each(output::warn);
    diagnosis.not_checked.extend(cluster.warnings().into_iter().inspect(|it| output::warn(it)));

    let fixer = Fixer { snapshot: &cluster.snapshot, all_settings: &settings, to: to.as_ref() };
    if arguments.fix {
        return fix::run(arguments, &cluster, &fixer, &diagnosis.findings, file.as_ref());
    }
    let steps = steps::for_each(arguments, &cluster, &fixer, &diagnosis.findings);
    match arguments.output {
        Format::Json => json::print(&diagnosis, &steps)?,
        Format::Table if diagnosis.findings.is_empty() => {
            print::no_problems(&cluster.snapshot, &scope, &settings, &diagnosis, labels.as_ref())?
        }
        Format::Table => print::findings(&diagnosis.findings, &steps, scope.target.is_some())?,
    }
    Ok(if diagnosis.findings.is_empty() { Status::Success } else { Status::Found })
}

fn cluster_and_scope(arguments: &Arguments, connection: &Connection) -> Result<(ClusterState, Scope)> {
    let target =
        arguments.target.as_deref().map(|text| ResourceName::parse(text, arguments.name.as_deref())).transpose()?;
    let cluster = arguments.inputs.gather(connection, InstalledSettings::Ignore, |builder, api, settings| {
        let (namespace, forecasts) =
            ((!arguments.all_namespaces).then(|| api.namespace()), !arguments.inputs.settings.is_empty());
        gather::for_workloads(builder, api, settings, &gather::WhyQuestion { namespace, target, forecasts })
    })?;
    // In dumps, only -n chooses a namespace.
    let namespace = cluster.api.as_ref().map(|api| api.namespace().to_owned()).or(connection.namespace.clone());
    let namespace = namespace.filter(|_| !arguments.all_namespaces);
    let target = target.map(|target| target.find(&cluster.snapshot, namespace.as_deref())).transpose()?;
    let namespace = target.as_ref().map(|target| target.namespace.to_string()).or(namespace);
    Ok((cluster, Scope { namespace, target }))
}
