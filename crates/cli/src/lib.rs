//! `kubectl placement`: reads flags, files and the live cluster, calls the project's libraries, and prints the result.

mod cli;
mod cluster;
mod commands;
mod flags;
mod input;
mod interruption;
mod output;
mod settings;
mod simulation;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::FromArgMatches;
use clap::error::{ContextKind, ErrorKind};
use cli::{Cli, Command};
use commands::{
    apply, check, controller, diff, dump, explain, get, import, manifests, pools, presets, release, render, status,
    uninstall, what_if, why,
};
use input::Module;
use output::Status;
use policy_client::{Connection, Refusal};

const ROLES_HINT: &str = "To read an installation, you need the ClusterRole placement-diagnoser. To change an \
     installation, you also need the ClusterRole placement-installer. Both ClusterRoles are in deploy/roles";

pub fn main() -> ExitCode {
    main_as("policy-preview")
}

/// `name` is the program's name as the user types it. The help and the completion scripts show it.
pub fn main_as(name: &'static str) -> ExitCode {
    let matches = match Cli::parser().bin_name(name).try_get_matches().map_err(without_refused_usage) {
        Ok(matches) => matches,
        // clap would print a wrong argument with its control characters, so the message is escaped here.
        Err(error)
            if error.use_stderr() && std::env::args_os().any(|it| it.to_string_lossy().contains(char::is_control)) =>
        {
            error.to_string().lines().for_each(output::note);
            return ExitCode::from(Status::Error as u8);
        }
        Err(error) => error.exit(),
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    output::choose_colour(cli.color);
    let status = run(cli, name).unwrap_or_else(|error| {
        output::report(&error);
        Status::Error
    });
    ExitCode::from(status as u8)
}

/// For arguments that conflict, clap's usage line shows the very form that it has refused.
fn without_refused_usage(mut error: clap::Error) -> clap::Error {
    if error.kind() == ErrorKind::ArgumentConflict {
        error.remove(ContextKind::Usage);
    }
    error
}

fn run(Cli { command, policy, connection, .. }: Cli, name: &str) -> Result<Status> {
    ensure!(
        policy.is_none() || command.accepts_policy_flag(),
        "--policy works only with `check`, `diff`, `render` and `explain`: remove --policy"
    );
    let module = policy.as_deref().map(Module::load).transpose()?;
    let (module, connection) = (module.as_ref(), Connection::from(connection));
    let is_installer = command.manages_an_installation();
    if is_installer && connection.namespace.is_some() {
        output::warn("-n is ignored, because an installation is cluster-wide. To choose an installation, use --name");
    }
    let needs_roles = is_installer || matches!(command, Command::Release(_));
    let result = match command {
        Command::Why(arguments) => why::run(&arguments, &connection),
        Command::WhatIf(arguments) => what_if::run(&arguments, &connection),
        Command::Pools(arguments) => pools::run(&arguments, &connection),
        Command::Dump(arguments) => dump::run(&arguments, &connection),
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
        Command::Presets(arguments) => presets::run(&arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::parser(), name.replace(' ', "-"), &mut script);
            output::print_data(&String::from_utf8(script)?).map(|()| Status::Success)
        }
    };
    match result {
        Err(error) if needs_roles && is_permission_error(&error) => bail!("{error:#}\n{ROLES_HINT}"),
        result => result,
    }
}

fn is_permission_error(error: &anyhow::Error) -> bool {
    Refusal::code_of(error) == Some(403) && format!("{error:#}").contains("forbidden: User")
}
