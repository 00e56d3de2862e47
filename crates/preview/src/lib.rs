//! The command: arguments, files and printing, around `policy_core` and `policy_analysis`.

mod check;
mod cli;
mod diff;
mod explain;
mod files;
mod inputs;
mod module;
mod objects;
mod render;
mod settings;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use cli::{Cli, Command};
use module::Module;

/// The first three are as `kubectl diff` has them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success = 0,
    /// Something would change or, for `check`, is invalid.
    Found = 1,
    Error = 2,
    Rejected = 3,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::choose_colour(cli.color);
    let status = run(cli).unwrap_or_else(|error| {
        terminal::report(&error);
        Status::Error
    });
    ExitCode::from(status as u8)
}

fn run(cli: Cli) -> Result<Status> {
    let module = cli.policy.as_deref().map(Module::load).transpose()?;
    let module = module.as_ref();
    match cli.command {
        Command::Check(arguments) => check::run(&arguments, module),
        Command::Diff(inputs) => inputs::simulate(&inputs, module, diff::run),
        Command::Render(inputs) => inputs::simulate(&inputs, module, render::run),
        Command::Explain { inputs, output } => inputs::simulate(&inputs, module, |run| explain::run(run, output)),
        Command::Presets { name } => settings::presets::show(name.as_deref()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "policy-preview", &mut script);
            terminal::print_data(&String::from_utf8(script)?).map(|()| Status::Success)
        }
    }
}
