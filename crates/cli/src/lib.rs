//! The command: arguments, files, the live cluster and printing, around the project's libraries.

mod case;
mod cli;
mod commands;
mod connection;
mod dump;
mod files;
mod inputs;
mod install_flags;
mod module;
mod node_choice;
mod settings;
mod terminal;
mod which;

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::{CommandFactory, FromArgMatches};
use cli::{Cli, Command};
use commands::{
    apply, check, controller, diff, explain, get, import, manifests, pools, release, render, status, uninstall,
    what_if, why,
};
use module::Module;
use policy_install::Connection;
use policy_install::cluster::Refusal;

const ROLES: &str = "To read, you need the ClusterRole placement-diagnoser. To write, you need placement-installer too. \
                     Both are in deploy/roles";

/// The first three are as `kubectl diff` has them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success = 0,
    /// Something would change, is invalid or is wrong.
    Found = 1,
    Error = 2,
    Rejected = 3,
}

pub fn main() -> ExitCode {
    main_as("policy-preview")
}

/// `name` is what its user types.
pub fn main_as(name: &'static str) -> ExitCode {
    let matches = match Cli::command().bin_name(name).try_get_matches() {
        Ok(matches) => matches,
        // clap repeats a wrong argument as it is.
        Err(error)
            if error.use_stderr() && std::env::args_os().any(|it| it.to_string_lossy().contains(char::is_control)) =>
        {
            error.to_string().lines().for_each(terminal::note);
            return ExitCode::from(Status::Error as u8);
        }
        Err(error) => error.exit(),
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    terminal::choose_colour(cli.color);
    let status = run(cli, name).unwrap_or_else(|error| {
        terminal::report(&error);
        Status::Error
    });
    ExitCode::from(status as u8)
}

fn run(Cli { command, policy, connection, .. }: Cli, name: &str) -> Result<Status> {
    ensure!(
        policy.is_none() || command.takes_a_module(),
        "--policy serves only check, diff, render and explain: leave it out"
    );
    let module = policy.as_deref().map(Module::load).transpose()?;
    let (module, connection) = (module.as_ref(), Connection::from(connection));
    let is_installer =
        matches!(command, Command::Apply(_) | Command::Status(_) | Command::Get(_) | Command::Uninstall(_));
    if is_installer && connection.namespace.is_some() {
        terminal::warn("-n chooses nothing here, since an installation is cluster-wide. To choose one, use --name");
    }
    let result = match command {
        Command::Why(arguments) => why::run(&arguments, &connection),
        Command::WhatIf(arguments) => what_if::run(&arguments, &connection),
        Command::Pools(arguments) => pools::run(&arguments, &connection),
        Command::Apply(arguments) => apply::run(&arguments, &connection),
        Command::Status(arguments) => status::run(&arguments, &connection),
        Command::Get(arguments) => get::run(&arguments, &connection),
        Command::Release(arguments) => release::run(&arguments, &connection),
        Command::Import(arguments) => import::run(&arguments, &connection),
        Command::Uninstall(arguments) => uninstall::run(&arguments, &connection),
        Command::Manifests(arguments) => manifests::run(&arguments),
        Command::Check(arguments) => check::run(&arguments, module),
        Command::Diff(arguments) => diff::run(&arguments, &connection, module),
        Command::Render(inputs) => render::run(&inputs, &connection, module),
        Command::Explain(arguments) => explain::run(&arguments, &connection, module),
        Command::Controller(arguments) => controller::run(&arguments, &connection),
        Command::Presets { name } => settings::presets::show(name.as_deref()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), name.replace(' ', "-"), &mut script);
            terminal::print_data(&String::from_utf8(script)?).map(|()| Status::Success)
        }
    };
    result.map_err(|error| if is_installer && lacks_a_right(&error) { anyhow!("{error:#}\n{ROLES}") } else { error })
}

fn lacks_a_right(error: &anyhow::Error) -> bool {
    Refusal::code_of(error) == Some(403) && format!("{error:#}").contains("forbidden: User")
}
