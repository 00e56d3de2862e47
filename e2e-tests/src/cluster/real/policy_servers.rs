//! Replaces the kubelet and the Service of the policy server. Each Pod is a local process, and requests go to the
//! newest ready Pod.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::LoggedProcess;
use crate::cluster::{Api, BackgroundLoop, ControlPlane, free_port};
use crate::kwctl;

const SOCKET: &str = "services.sock";
const SERVER: &str = "policy-server-default";

/// Returns the flag that makes the API server send its requests for Services to `SOCKET`.
pub fn route_services(folder: &Path) -> String {
    let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": folder.join(SOCKET)}}});
    let selections = json!([{"name": "cluster", "connection": connection}]);
    let configuration = json!({"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration", "egressSelections": selections});
    fs::write(folder.join("egress.json"), configuration.to_string()).unwrap();
    "--egress-selector-config-file=egress.json".to_owned()
}

pub struct PolicyServers {
    is_running: Arc<AtomicBool>,
    ready_port: Arc<AtomicU16>,
    _kubelet: BackgroundLoop,
}

impl PolicyServers {
    pub(super) fn start(plane: &ControlPlane) -> Self {
        let (is_running, ready_port) = (Arc::new(AtomicBool::new(true)), Arc::<AtomicU16>::default());
        let (listener, port) = (UnixListener::bind(plane.file(SOCKET)).unwrap(), ready_port.clone());
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let port = port.load(Ordering::Relaxed);
                thread::spawn(move || tunnel(caller, port));
            }
        });
        let mut kubelet = Kubelet {
            api: plane.api.clone(),
            folder: plane.file(""),
            ready_port: ready_port.clone(),
            pods: HashMap::new(),
        };
        let is_wanted = is_running.clone();
        let kubelet = BackgroundLoop::every(Duration::from_millis(200), move || {
            kubelet.reconcile(is_wanted.load(Ordering::Relaxed))
        });
        Self { is_running, ready_port, _kubelet: kubelet }
    }

    pub fn set_running(&self, is_running: bool) {
        self.is_running.store(is_running, Ordering::Relaxed);
        crate::cluster::eventually("the policy server follows", || {
            (self.ready_port.load(Ordering::Relaxed) > 0) == is_running
        });
    }
}

/// Connects one CONNECT request to the policy server. The requested address is ignored.
fn tunnel(mut caller: UnixStream, port: u16) -> io::Result<()> {
    BufReader::new(&caller).lines().map_while(Result::ok).find(String::is_empty);
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    server.set_nodelay(true)?;
    caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let (mut from_caller, mut to_server) = (caller.try_clone()?, server.try_clone()?);
    thread::spawn(move || io::copy(&mut from_caller, &mut to_server));
    let copied = io::copy(&mut server, &mut caller);
    copied.and(caller.shutdown(Shutdown::Both))
}

struct Kubelet {
    api: Api,
    folder: PathBuf,
    ready_port: Arc<AtomicU16>,
    pods: HashMap<String, RunningPod>,
}

struct RunningPod {
    process: LoggedProcess,
    port: u16,
    is_ready: bool,
}

impl Kubelet {
    fn reconcile(&mut self, is_running: bool) {
        let pods = self.api.list("Pod", "kubewarden", "kubewarden/policy-server=default");
        let (ending, live): (Vec<_>, Vec<_>) =
            pods.iter().partition(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        let name_of = |pod: &&Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
        let wanted: Vec<_> = live.iter().map(name_of).filter(|_| is_running).collect();
        self.pods.retain(|name, _| wanted.contains(name));
        for name in ending.iter().map(name_of) {
            let _ =
                self.api.send("DELETE", &format!("/api/v1/namespaces/kubewarden/pods/{name}?gracePeriodSeconds=0"), "");
        }
        for name in wanted {
            if !self.pods.contains_key(&name) {
                let started = self.run(&name);
                self.pods.insert(name.clone(), started);
            }
            let pod = self.pods.get_mut(&name).unwrap();
            if !pod.is_ready && pod.process.listens_on(pod.port) {
                pod.is_ready = true;
                let status =
                    json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
                let _ = self.api.try_patch("Pod", "kubewarden", &format!("{name}/status"), &status);
            }
        }
        // `free_port` returns ports in increasing order, so the newest Pod has the highest port.
        let newest = self.pods.values().filter(|pod| pod.is_ready).map(|pod| pod.port).max();
        self.ready_port.store(newest.unwrap_or_default(), Ordering::Relaxed);
    }

    fn run(&self, pod: &str) -> RunningPod {
        let (folder, port) = (self.folder.join(pod), free_port());
        fs::create_dir_all(&folder).unwrap();
        let policies = self.api.get("ConfigMap", "kubewarden", SERVER)["data"]["policies.yml"].take();
        fs::write(folder.join("policies.yml"), policies.as_str().unwrap()).unwrap();
        for (name, content) in self.api.get("Secret", "kubewarden", SERVER)["data"].as_object().unwrap() {
            fs::write(folder.join(name), BASE64_STANDARD.decode(content.as_str().unwrap()).unwrap()).unwrap();
        }
        let mut command = Command::new(kwctl::binary("POLICY_SERVER").unwrap());
        command.current_dir(&folder).env("KUBECONFIG", self.folder.join("kubeconfig")).env("HOME", &folder);
        command.args([
            "--addr=127.0.0.1",
            "--cert-file=tls.crt",
            "--key-file=tls.key",
            "--policies=policies.yml",
            "--log-level=warn",
        ]);
        command.args([format!("--port={port}"), format!("--readiness-probe-port={}", free_port())]);
        kwctl::stay_offline(&mut command, &folder);
        RunningPod { process: LoggedProcess::spawn(&mut command, folder.join("log")), port, is_ready: false }
    }
}
