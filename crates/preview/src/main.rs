//! Shows what the policy would do to manifests and dumps, without a cluster.

mod advice;
mod check;
mod cli;
mod diff;
mod explain;
mod files;
mod manifests;
mod render;
mod settings;
mod simulation;
mod terminal;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use policy_host::Policy;

use cli::{Cli, Command};
use simulation::Simulation;

const BUILT_IN_MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/policy.wasm"));

/// The first three are as `kubectl diff` has them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success = 0,
    /// Something would change or, for `check`, is invalid.
    Found = 1,
    Error = 2,
    Rejected = 3,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::choose_colour(cli.color);
    let status = run(cli).unwrap_or_else(|error| {
        terminal::report(&error);
        Status::Error
    });
    ExitCode::from(status as u8)
}

fn run(cli: Cli) -> Result<Status> {
    let policy = || load_policy(cli.policy.as_deref());
    match cli.command {
        Command::Check { settings } => check::run(&policy()?, &settings),
        Command::Diff(inputs) => diff::run(&Simulation::new(policy()?, &inputs)?),
        Command::Render(inputs) => render::run(&Simulation::new(policy()?, &inputs)?),
        Command::Explain { inputs, output } => explain::run(&Simulation::new(policy()?, &inputs)?, output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
            terminal::print_data(&String::from_utf8(script)?).map(|()| Status::Success)
        }
    }
}

fn load_policy(path: Option<&Path>) -> Result<Policy> {
    let Some(path) = path else { return Policy::load(BUILT_IN_MODULE) };
    let load = || Policy::load(&files::read_bytes(path, files::MOST_BYTES)?);
    load().with_context(|| format!("cannot load the policy {}", path.display()))
}
