//! `get`: prints the installed settings.

use std::path::PathBuf;

use anyhow::Result;
use policy_client::{Api, Connection, unless_refused};
use policy_install::installed;

use crate::flags::InstallationFlag;
use crate::input::{Dumped, files};
use crate::output::{self, Status};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    installation_flag: InstallationFlag,
    /// Read this dump instead of the cluster, or - for standard input
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// The output format
    #[arg(short, long, default_value = "yaml", value_parser = ["yaml", "json"])]
    output: String,
}

pub fn run(Arguments { installation_flag, dump, output }: &Arguments, connection: &Connection) -> Result<Status> {
    let (all, place) = match dump {
        Some(file) => {
            (Dumped::read_cluster(std::slice::from_ref(file), "")?.installed?, format!("in {}", files::name_of(file)))
        }
        None => {
            let api = Api::connect(connection)?;
            // The other objects record the settings too, if a policy was deleted, and may show an unfinished run.
            let all = unless_refused(403, installed::everything(&api))?;
            (all.map_or_else(|| installed::policies(&api), Ok)?, format!("at {}", api.server()))
        }
    };
    let Some(installed) = installation_flag.among(&all)? else {
        output::note(format_args!("There is no installation {} {place}.", installation_flag.name_among(&all)?));
        all.iter()
            .for_each(|other| output::note(format_args!("There is an installation {0}: use --name {0}.", other.name)));
        return Ok(Status::Found);
    };
    if let Some(command) = installed.unfinished_command() {
        output::warn(format_args!(
            "an earlier `{command}` has not finished, so these settings may be only partly in force, and may have \
             gates that it has retired"
        ));
    }
    let values = installed.newest().loaded.values();
    if output == "json" { output::print_json(&values) } else { output::print_data(&kube_yaml::to_yaml(&values)) }?;
    Ok(Status::Success)
}
