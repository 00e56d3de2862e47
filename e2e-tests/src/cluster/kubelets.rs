//! Scripted kubelets for the Pods of one namespace. They take time to start and to stop a Pod, as real ones do.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::{Value, json};

use super::pod_watch::{PodWatch, WatchedPod};
use super::{Api, BackgroundLoop, collection, seconds_ago};

/// A Pod with this label runs, but never turns Ready.
pub const NEVER_READY: &str = "never-ready";
/// The exit code of a process that SIGTERM ended.
const TERMINATED: u8 = 143;

/// What the kubelets do. A test may change it at any time.
#[derive(Default)]
pub struct Script {
    pub time_to_start: Duration,
    pub time_to_stop: Duration,
    /// While this is set, only the test starts and stops Pods.
    pub is_paused: bool,
    /// Nothing happens on these nodes.
    pub dead_nodes: Vec<String>,
    /// The UIDs of Pods that stay Terminating for now.
    pub lingering: BTreeSet<String>,
}

impl Script {
    /// How long the kubelet takes for the work that it has on this Pod, if it has any.
    pub fn work_on(&self, pod: &WatchedPod) -> Option<Duration> {
        if self.is_paused || pod.node().is_none() || pod.is_on_any(&self.dead_nodes) {
            None
        } else if pod.state.is_terminating {
            let is_stopped = pod.has_ended() && pod.object["metadata"]["deletionGracePeriodSeconds"] == 0;
            (!is_stopped && !self.lingering.contains(&pod.uid)).then_some(self.time_to_stop)
        } else {
            (pod.state.phase == "Pending").then_some(self.time_to_start)
        }
    }
}

/// The kubelets work until this value is dropped.
pub struct Kubelets {
    script: Arc<Mutex<Script>>,
    _work: BackgroundLoop,
}

impl Kubelets {
    pub fn start(api: &Api, watch: &PodWatch) -> Self {
        let script = Arc::new(Mutex::new(Script::default()));
        let (api, watch, shared) = (api.clone(), watch.clone(), script.clone());
        let work = BackgroundLoop::every(Duration::from_millis(200), move || {
            for pod in watch.pods() {
                let is_due = shared.lock().unwrap().work_on(&pod).is_some_and(|time| pod.since.elapsed() >= time);
                match (is_due, pod.state.is_terminating) {
                    (true, true) => api.stop_pod(&pod),
                    (true, false) => api.start_pod(&pod),
                    (false, _) => {}
                }
            }
        });
        Self { script, _work: work }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }
}

/// Each request has the Pod's UID, so that it cannot affect a later Pod with the same name. It fails if the Pod is gone.
impl Api {
    pub fn start_pod(&self, pod: &WatchedPod) {
        let (now, is_ready) = (seconds_ago(0), pod.object["metadata"]["labels"][NEVER_READY].is_null());
        let container = container_status(is_ready, &json!({"running": {"startedAt": now}}));
        self.report_pod(pod, is_ready, json!({"phase": "Running", "startTime": now, "containerStatuses": [container]}));
    }

    pub fn end_pod(&self, pod: &WatchedPod, exit_code: u8) {
        let phase = if exit_code == 0 { "Succeeded" } else { "Failed" };
        let state = json!({"terminated": {"exitCode": exit_code, "finishedAt": seconds_ago(0)}});
        self.report_pod(pod, false, json!({"phase": phase, "containerStatuses": [container_status(false, &state)]}));
    }

    /// Finishes a Terminating Pod. A finalizer still keeps the object.
    pub fn stop_pod(&self, pod: &WatchedPod) {
        if !pod.has_ended() {
            self.end_pod(pod, TERMINATED);
        }
        self.delete_pod(pod, 0);
    }

    pub fn delete_pod(&self, pod: &WatchedPod, grace_seconds: u32) {
        let options = json!({"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": pod.uid}});
        let _ = self.send("DELETE", &path_of(pod), &options.to_string());
    }

    pub fn report_pod(&self, pod: &WatchedPod, is_ready: bool, mut status: Value) {
        let ready = if is_ready { "True" } else { "False" };
        status["conditions"] = json!([{"type": "Ready", "status": ready, "lastTransitionTime": seconds_ago(0)}]);
        let patch = json!({"metadata": {"uid": pod.uid}, "status": status});
        let _ = self.send("PATCH", &format!("{}/status", path_of(pod)), &patch.to_string());
    }
}

pub fn path_of(pod: &WatchedPod) -> String {
    format!("{}/{}", collection("Pod", pod.object["metadata"]["namespace"].as_str().unwrap()), pod.name)
}

fn container_status(is_ready: bool, state: &Value) -> Value {
    json!({"name": "main", "image": "pause", "imageID": "", "restartCount": 0, "ready": is_ready, "state": state})
}
