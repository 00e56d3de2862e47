//! Runs the real Kubewarden and Kyverno as local processes, if environment variables have the paths of their binaries.

mod kubewarden;
mod kyverno;
mod policy_servers;

use std::fs::File;
use std::process::Command;

pub use kubewarden::RealKubewarden;
pub use kyverno::{DEFAULT_FILTERS, start_kyverno};
use policy_engines::Engine;
pub(super) use policy_servers::route_services;

use super::{ControlPlane, Process};
use crate::kwctl;

/// `build.rs` lists the variables that each engine needs.
pub fn is_available(engine: Engine) -> bool {
    match engine {
        Engine::Kubewarden => cfg!(has_kubewarden),
        Engine::Kyverno => cfg!(has_kyverno),
        Engine::Native => true,
    }
}

/// A command for the program that `variable` names, configured to use the control plane.
fn command_of(plane: &ControlPlane, variable: &str) -> Command {
    let mut command = plane.command(kwctl::binary(variable).unwrap().to_str().unwrap());
    command.current_dir(plane.file("")).env("TMPDIR", plane.file(""));
    command
}

/// A process with a log file. If the test fails, the last lines of the log are printed.
pub struct LoggedProcess {
    process: Process,
    log: std::path::PathBuf,
}

impl LoggedProcess {
    fn spawn(command: &mut Command, log: std::path::PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        Self { process: Process(command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap()), log }
    }

    #[track_caller]
    fn listens_on(&mut self, port: u16) -> bool {
        assert_eq!(self.process.0.try_wait().unwrap(), None, "{} has ended", self.log.display());
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    }
}

impl Drop for LoggedProcess {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = std::fs::read_to_string(&self.log).unwrap_or_default();
            eprintln!("{}", log.lines().rev().take(8).collect::<Vec<_>>().join("\n"));
        }
    }
}
