//! `get`: prints the installed settings.

use anyhow::Result;
use policy_install::cluster::Api;
use policy_install::{Connection, installed};

use crate::flags::InstallationFlag;
use crate::output::{self, Status};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    installation_flag: InstallationFlag,
    /// The output format
    #[arg(short, long, default_value = "yaml", value_parser = ["yaml", "json"])]
    output: String,
}

pub fn run(Arguments { installation_flag, output }: &Arguments, connection: &Connection) -> Result<Status> {
    let api = &Api::connect(connection)?;
    let all = installed::policies(api)?;
    let Some(installed) = installation_flag.among(&all)? else {
        output::note(format_args!(
            "There is no installation {} at {}.",
            installation_flag.name_among(&all)?,
            api.server()
        ));
        all.iter()
            .for_each(|other| output::note(format_args!("There is an installation {0}: use --name {0}.", other.name)));
        return Ok(Status::Found);
    };
    if let Some(command) = installed.unfinished_command() {
        output::warn(format_args!(
            "an earlier `{command}` has not finished, so these settings may be only partly in force"
        ));
    }
    let values = installed.newest().loaded.values();
    if output == "json" { output::print_json(&values) } else { output::print_data(&kube_yaml::to_yaml(&values)) }?;
    Ok(Status::Success)
}
