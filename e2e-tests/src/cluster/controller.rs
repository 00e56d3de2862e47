//! Runs the controller as a process, with the permissions that `manifests` gives it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use policy_engines::{COMPONENT_LABEL, CONTROLLER, Engine};
use serde_json::{Value, json};

use super::{Api, ControlPlane, Process, engines, eventually, free_port};
use crate::merged;

pub const NAMESPACE: &str = "placement-controller";
pub const SETTINGS: &str = "controller.json";
/// The stand-in for a kubelet never starts a controller whose image has this prefix.
pub const BROKEN_IMAGE: &str = "127.0.0.1/broken";

pub fn with_controller(values: &Value) -> Value {
    merged(values.clone(), &json!({"controller": {"image": "127.0.0.1/controller:test"}}))
}

pub struct Controller {
    pub process: Process,
    port: u16,
    log: std::path::PathBuf,
}

/// Whether the stand-in starts this Pod, or the Pods of this template.
fn is_working_controller(pod: &Value) -> bool {
    let image = pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
    pod["metadata"]["labels"][COMPONENT_LABEL] == CONTROLLER && !image.starts_with(BROKEN_IMAGE)
}

impl Api {
    /// Starts a thread that stands in for the controller's kubelet, because `apply` waits for the controller. Without a
    /// controller manager there is no Pod, so the thread reports on the Deployment instead.
    pub(super) fn stand_in_for_the_controllers_kubelet(&self, has_controller_manager: bool) {
        let objects = |api: &Self, kind| {
            api.watch(kind).map(|event| serde_json::from_str::<Value>(&event).unwrap_or_default()["object"].take())
        };
        let mut controllers = objects(self, "Deployment").filter(|it| is_working_controller(&it["spec"]["template"]));
        let api = self.clone();
        thread::spawn(move || {
            if !has_controller_manager {
                controllers.for_each(|deployment| api.roll_out(&deployment));
            } else if controllers.next().is_some() {
                objects(&api, "Pod").filter(is_working_controller).for_each(|pod| api.follow_pod(&pod));
            }
        });
    }

    fn roll_out(&self, deployment: &Value) {
        let generation = &deployment["metadata"]["generation"];
        if deployment["status"]["observedGeneration"] != *generation {
            let [namespace, name] = ["namespace", "name"].map(|key| deployment["metadata"][key].as_str().unwrap());
            let status = json!({
                "observedGeneration": generation,
                "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
            });
            // The Deployment may have been deleted since the event.
            let _ = self.try_patch("Deployment", namespace, &format!("{name}/status"), &json!({"status": status}));
        }
    }
}

impl ControlPlane {
    /// Installs the controller's account, and its settings as the file `SETTINGS`.
    pub fn prepare_controller(&self, values: &Value) {
        for object in engines::compile(Engine::Native, "placement", &with_controller(values)).unwrap() {
            match object["kind"].as_str().unwrap() {
                "ConfigMap" => fs::write(self.file(SETTINGS), object["data"]["values.json"].as_str().unwrap()).unwrap(),
                "Namespace" | "ServiceAccount" | "ClusterRole" | "ClusterRoleBinding" => {
                    drop(self.kubectl("apply -f -", &object.to_string()))
                }
                _ => {}
            }
        }
    }

    /// Starts a controller that connects to the API server at `api_port`. Does not wait until the controller is ready.
    pub fn spawn_controller(&self, api_port: u16, flags: &[&str]) -> Controller {
        let (kubeconfig, port) = (self.kubeconfig_of(NAMESPACE, NAMESPACE, api_port), free_port());
        let log = self.file(&format!("controller-{port}.log"));
        let mut command = self.placement_command(&format!(
            "controller -s {SETTINGS} --kubeconfig {kubeconfig} --address 127.0.0.1 --port {port}"
        ));
        Controller {
            process: Process(command.args(flags).stderr(File::create(&log).unwrap()).spawn().unwrap()),
            port,
            log,
        }
    }

    pub fn start_controller(&self, flags: &[&str]) -> Controller {
        let controller = self.spawn_controller(self.api.port, flags);
        eventually("the controller is ready", || controller.is_ready());
        controller
    }
}

impl Controller {
    /// Returns the whole HTTP response, or an empty string if the request fails.
    pub fn get(&self, path: &str) -> String {
        let mut response = String::new();
        let _ = TcpStream::connect(("127.0.0.1", self.port)).and_then(|mut stream| {
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            stream.read_to_string(&mut response)
        });
        response
    }

    pub fn is_ready(&self) -> bool {
        self.get("/readyz").contains("200 OK")
    }

    /// The sum of the samples whose lines have all these words.
    pub fn metric(&self, words: &[&str]) -> f64 {
        let metrics = self.get("/metrics");
        let lines =
            metrics.lines().filter(|line| !line.starts_with('#') && words.iter().all(|word| line.contains(word)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log().lines().rev().take(10).collect::<Vec<_>>().join("\n"));
        }
    }
}
