//! A real control plane on loopback, with the policy behind it as the chart would install it.

mod api;
pub mod chart;
pub mod engines;
mod install;
mod objects;
pub mod recorder;
pub mod server;

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use api::{Api, Refusal, collection};
pub use objects::{pod, taint_keys, workload};

use crate::path;

const PATIENCE: Duration = Duration::from_secs(150);

pub struct ControlPlane {
    pub api: Api,
    server: Option<server::Server>,
    installs: usize,
    script: Child,
    folder: tempfile::TempDir,
}

impl ControlPlane {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// `environment` is for `scripts/control-plane`.
    pub fn start_with(environment: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ports = [free_port(), free_port(), free_port()];
        let mut command = Command::new(path("scripts/control-plane"));
        command.arg(folder.path()).args(ports.map(|port| port.to_string())).envs(environment.iter().copied());
        let mut script = command.stdin(Stdio::piped()).spawn().unwrap();
        eventually("the control plane is ready", || {
            assert_eq!(script.try_wait().unwrap(), None, "the control plane ended; run this through make e2e-tests");
            folder.path().join("ready").exists()
        });
        let api = Api::new(ports[0], &folder.path().join("tls.crt"));
        eventually("the built-in namespaces exist", || {
            ["default", "kube-system"].iter().all(|name| api.try_get("Namespace", "", name).is_ok())
        });
        Self { api, server: None, installs: 0, script, folder }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// kubectl or helm, aimed at this control plane and keeping its caches in its folder.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", self.file("kubeconfig")).env("HOME", self.folder.path());
        command
    }

    /// `arguments` are split at spaces.
    pub fn try_kubectl(&self, arguments: &str, input: &str) -> Result<String, String> {
        crate::try_run(self.command("kubectl").args(arguments.split(' ')), input)
    }

    pub fn kubectl(&self, arguments: &str, input: &str) -> String {
        self.try_kubectl(arguments, input).unwrap_or_else(|error| panic!("kubectl {arguments}: {error}"))
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.server = None;
        // Waiting closes the script's input, which ends it.
        self.script.wait().unwrap();
    }
}

/// A child that is killed when the test ends, however it ends.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Below the range that outgoing connections use, so that none takes the port before its server has started.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let first = 20_000 + u16::try_from(std::process::id() % 100).unwrap() * 100;
    let mut given = GIVEN.lock().unwrap();
    (first..32_000).find(|&port| given.insert(port) && TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(Duration::from_millis(100));
    }
}
