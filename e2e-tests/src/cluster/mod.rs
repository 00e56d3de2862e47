//! A real control plane on loopback, with the policy behind it as the chart would install it.

mod api;
mod cel_policies;
pub mod chart;
pub mod controller;
pub mod engines;
mod install;
pub mod interceptor;
pub mod kubelets;
pub mod kubewarden;
pub mod kyverno;
mod objects;
pub mod pod_watch;
pub mod policy_plugins;
pub mod provisioner;
pub mod real;
pub mod recorder;
pub mod roles;
pub mod server;

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

pub use api::{Api, Refusal, collection};
pub use objects::{namespaced_crd, pod, seconds_ago, taint_keys, workload};

use policy_engines::Engine;
use serde_json::{Value, json};

use crate::{output, path, program};

const WAIT_TIMEOUT: Duration = Duration::from_secs(150);

pub struct ControlPlane {
    pub api: Api,
    /// The engine that `install` uses. For Kubewarden, `install` uses the chart.
    pub engine: Engine,
    server: Option<server::Server>,
    real_kubewarden: Option<real::RealKubewarden>,
    real_kyverno: Option<real::LoggedProcess>,
    installs: usize,
    script: Child,
    folder: tempfile::TempDir,
}

impl ControlPlane {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts no controller manager and no scheduler, so only the test changes objects.
    pub fn start_api_server_only() -> Self {
        Self::start_with(&[("API_ONLY", "1")])
    }

    /// `environment` is for `scripts/control-plane`.
    pub fn start_with(environment: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ports = [free_port(), free_port(), free_port()];
        let mut command = Command::new(path("scripts/control-plane"));
        command.arg(folder.path()).args(ports.map(|port| port.to_string())).envs(environment.iter().copied());
        if real::is_available(Engine::Kubewarden) {
            let given = environment.iter().find(|(name, _)| *name == "APISERVER_FLAGS").map_or("", |(_, flags)| flags);
            command.env("APISERVER_FLAGS", format!("{given} {}", real::route_services(folder.path())));
        }
        let mut script = command.stdin(Stdio::piped()).spawn().unwrap();
        eventually("the control plane is ready", || {
            assert_eq!(script.try_wait().unwrap(), None, "the control plane ended; run this through make e2e-tests");
            folder.path().join("ready").exists()
        });
        let plane = Self::of_script(script, Api::new(ports[0], &folder.path().join("tls.crt")), folder);
        plane.api.stand_in_for_the_controllers_kubelet(!environment.contains(&("API_ONLY", "1")));
        plane
    }

    /// Takes over a control plane that `script` runs until its standard input ends. `folder` must have the files that
    /// `scripts/control-plane` writes.
    pub fn of_script(script: Child, api: Api, folder: tempfile::TempDir) -> Self {
        eventually("the built-in namespaces exist", || {
            ["default", "kube-system"].iter().all(|name| api.try_get("Namespace", "", name).is_ok())
        });
        let plane = Self {
            api,
            engine: Engine::Kubewarden,
            server: None,
            real_kubewarden: None,
            real_kyverno: None,
            installs: 0,
            script,
            folder,
        };
        plane.add_users();
        plane
    }

    /// Uses the real Kubewarden if it is available. Kyverno must be available, and runs without resource filters.
    #[must_use]
    pub fn on(mut self, engine: Engine) -> Self {
        self.engine = engine;
        self.real_kubewarden =
            (engine == Engine::Kubewarden && real::is_available(engine)).then(|| real::RealKubewarden::start(&self));
        self.real_kyverno = (engine == Engine::Kyverno).then(|| real::start_kyverno(&self, ""));
        self
    }

    /// Writes `settings` to `settings.yaml`, and runs `kubectl placement`.
    pub fn placement_with_settings(&self, arguments: &str, settings: &Value) -> CommandOutput {
        std::fs::write(self.file("settings.yaml"), kube_yaml::to_yaml(settings)).unwrap();
        self.placement(arguments)
    }

    /// Runs `kubectl placement`. `arguments` are split at spaces.
    pub fn placement(&self, arguments: &str) -> CommandOutput {
        self.placement_with_input(arguments, "")
    }

    /// Runs `kubectl placement` with `input` on its standard input.
    pub fn placement_with_input(&self, arguments: &str, input: &str) -> CommandOutput {
        output(&mut self.placement_command(arguments), input).into()
    }

    pub fn placement_command(&self, arguments: &str) -> Command {
        let mut command = self.command(program("kubectl-placement").to_str().unwrap());
        command.current_dir(self.folder.path()).env("COLUMNS", "1000").args(arguments.split(' '));
        command.env("KUBECONFIG", self.file(&format!("kubeconfig-{}", roles::user_for(arguments))));
        command
    }

    /// Makes the cluster serve a cluster-wide kind in `v1`, with any content.
    pub fn add_kind(&self, group: &str, kind: &str) {
        let plural = collection(kind, "").rsplit('/').next().unwrap().to_owned();
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        self.api.create(&json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [version]},
        }));
        self.kubectl("wait --for=condition=Established crd --all --timeout=120s", "");
    }

    /// Writes a kubeconfig for a ServiceAccount, and returns its name.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str, port: u16) -> String {
        let token = self.kubectl(&format!("create token {account} -n {namespace}"), "");
        let admin_config = std::fs::read_to_string(self.file("kubeconfig")).unwrap();
        let own = admin_config.replace("token: admin", &format!("token: {}", token.trim()));
        let name = format!("kubeconfig-{account}-{port}");
        std::fs::write(self.file(&name), own.replace(&format!(":{}", self.api.port), &format!(":{port}"))).unwrap();
        name
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A command, such as kubectl or helm, that uses this control plane and keeps its caches in the control plane's
    /// folder.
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
        (self.server, self.real_kubewarden, self.real_kyverno) = (None, None, None);
        // `wait` closes the script's standard input, and the script then exits.
        self.script.wait().unwrap();
    }
}

#[derive(Debug)]
pub struct CommandOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for CommandOutput {
    fn from(result: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: result.status.code().unwrap(), stdout: text(result.stdout), stderr: text(result.stderr) }
    }
}

impl CommandOutput {
    /// Checks that none of the words is in standard output or standard error.
    #[track_caller]
    pub fn expect_absent(self, words: &[&str]) -> Self {
        let found = words.iter().find(|word| self.stdout.contains(*word) || self.stderr.contains(*word));
        assert!(found.is_none(), "did not want {found:?}:\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Checks the exit status, and that each of the words is in standard output or standard error.
    #[track_caller]
    pub fn expect(self, status: i32, words: &[&str]) -> Self {
        let has_all = words.iter().all(|word| self.stdout.contains(word) || self.stderr.contains(word));
        assert!(
            self.status == status && has_all,
            "wanted {status} and {words:?}, got {}:\n{}{}",
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }
}

/// A child process that is killed when the test ends, even if the test panics.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A thread that repeats a function until this value is dropped.
pub struct BackgroundLoop(Option<(Sender<()>, JoinHandle<()>)>);

impl BackgroundLoop {
    pub fn every(pause: Duration, mut work: impl FnMut() + Send + 'static) -> Self {
        let (stop_sender, stop_receiver) = mpsc::channel();
        let thread = thread::spawn(move || {
            work();
            while stop_receiver.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                work();
            }
        });
        Self(Some((stop_sender, thread)))
    }
}

impl Drop for BackgroundLoop {
    fn drop(&mut self) {
        let (stop_sender, thread) = self.0.take().unwrap();
        drop(stop_sender);
        assert!(thread.join().is_ok() || thread::panicking(), "the repeated work failed");
    }
}

/// Returns a port below the ephemeral range, so that no outgoing connection takes the port before its server starts.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let first = 20_000 + u16::try_from(std::process::id() % 100).unwrap() * 100;
    let mut given = GIVEN.lock().unwrap();
    (first..32_000).find(|&port| given.insert(port) && TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WAIT_TIMEOUT, "gave up waiting until {what}");
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(100)));
    }
}
