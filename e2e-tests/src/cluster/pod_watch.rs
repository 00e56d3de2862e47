//! Follows the Pods of one namespace, so that a test sees every state that they pass through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::Value;

use super::Api;
use crate::items;

pub struct WatchedPod {
    pub name: String,
    pub uid: String,
    /// The label `app`, which is the name of the workload.
    pub app: String,
    pub state: PodState,
    /// When `state` last changed.
    pub since: Instant,
    pub object: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodState {
    pub placement: Placement,
    pub phase: String,
    /// A Terminating Pod is not Ready, whatever its condition says.
    pub is_ready: bool,
    pub is_terminating: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    Gated,
    Untried,
    Unschedulable,
    Nominated(String),
    On(String),
}

impl WatchedPod {
    fn new(object: Value) -> Self {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let has = |key: &str, value: &str, is: &str| {
            items(&status["conditions"]).iter().any(|it| it[key] == value && it["status"] == is)
        };
        let placement = match (spec["nodeName"].as_str(), status["nominatedNodeName"].as_str()) {
            (Some(node), _) => Placement::On(node.into()),
            (None, Some(node)) => Placement::Nominated(node.into()),
            _ if !items(&spec["schedulingGates"]).is_empty() => Placement::Gated,
            _ if has("reason", "Unschedulable", "False") => Placement::Unschedulable,
            _ => Placement::Untried,
        };
        let is_terminating = metadata["deletionTimestamp"].is_string();
        let is_ready = has("type", "Ready", "True") && !is_terminating;
        Self {
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            app: text(&metadata["labels"]["app"]),
            state: PodState { placement, phase: text(&status["phase"]), is_ready, is_terminating },
            since: Instant::now(),
            object,
        }
    }

    pub fn node(&self) -> Option<&str> {
        match &self.state.placement {
            Placement::On(node) => Some(node),
            _ => None,
        }
    }

    pub fn is_on_any(&self, nodes: &[String]) -> bool {
        nodes.iter().any(|node| self.node() == Some(node))
    }

    pub fn has_ended(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.state.phase.as_str())
    }

    /// Whether the Pod counts as one of its workload's replicas.
    pub fn is_active(&self) -> bool {
        !self.state.is_terminating && !self.has_ended()
    }

    /// The first toleration that matches a taint. Values are not compared.
    pub fn toleration(&self, key: &str, effect: &str) -> Option<&Value> {
        let matches = |field: &Value, wanted: &str| field.is_null() || field == wanted;
        let mut tolerations = items(&self.object["spec"]["tolerations"]).iter();
        tolerations.find(|it| matches(&it["key"], key) && matches(&it["effect"], effect))
    }
}

/// The Pods that a workload has lost so far.
#[derive(Clone)]
pub struct Losses {
    pub uids: BTreeSet<String>,
    pub latest: Instant,
}

struct Seen {
    pods: BTreeMap<String, Arc<WatchedPod>>,
    start: Instant,
    last_change: Instant,
    losses: BTreeMap<String, Losses>,
    outages: BTreeSet<String>,
    history: Vec<String>,
}

#[derive(Clone)]
pub struct PodWatch(Arc<Mutex<Seen>>);

impl PodWatch {
    /// The watch lasts until the API server ends.
    pub fn start(api: &Api, namespace: &str) -> Self {
        let now = Instant::now();
        let watch = Self(Arc::new(Mutex::new(Seen {
            pods: BTreeMap::new(),
            start: now,
            last_change: now,
            losses: BTreeMap::new(),
            outages: BTreeSet::new(),
            history: Vec::new(),
        })));
        let (own, lines) = (watch.clone(), api.watch_in("Pod", namespace));
        thread::spawn(move || {
            for mut event in lines.map_while(|line| serde_json::from_str::<Value>(&line).ok()) {
                let pod = WatchedPod::new(event["object"].take());
                own.0.lock().unwrap().record(pod, event["type"] == "DELETED");
            }
        });
        watch
    }

    pub fn pods(&self) -> Vec<Arc<WatchedPod>> {
        self.0.lock().unwrap().pods.values().cloned().collect()
    }

    pub fn get(&self, uid: &str) -> Option<Arc<WatchedPod>> {
        self.0.lock().unwrap().pods.get(uid).cloned()
    }

    pub fn last_change(&self) -> Instant {
        self.0.lock().unwrap().last_change
    }

    pub fn losses(&self, app: &str) -> Option<Losses> {
        self.0.lock().unwrap().losses.get(app).cloned()
    }

    /// The workloads that lost their last Ready Pod at some moment since the previous call.
    pub fn take_outages(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock().unwrap().outages)
    }

    /// Adds a line of the test's own to the history.
    pub fn note(&self, line: &str) {
        self.0.lock().unwrap().note(line);
    }

    /// Each change so far, one to a line.
    pub fn history(&self) -> String {
        self.0.lock().unwrap().history.join("\n")
    }
}

impl Seen {
    fn record(&mut self, mut pod: WatchedPod, is_gone: bool) {
        let old = self.pods.remove(&pod.uid);
        match &old {
            Some(old) if old.state == pod.state && !is_gone => pod.since = old.since,
            _ => self.record_change(&pod, is_gone),
        }
        let stops_serving = old.is_some_and(|old| old.state.is_ready) && (is_gone || !pod.state.is_ready);
        if stops_serving && !self.pods.values().any(|other| other.app == pod.app && other.state.is_ready) {
            self.outages.insert(pod.app.clone());
        }
        if !is_gone {
            self.pods.insert(pod.uid.clone(), Arc::new(pod));
        }
    }

    fn record_change(&mut self, pod: &WatchedPod, is_gone: bool) {
        self.last_change = pod.since;
        if is_gone || !pod.is_active() {
            let none = Losses { uids: BTreeSet::new(), latest: pod.since };
            let losses = self.losses.entry(pod.app.clone()).or_insert(none);
            losses.uids.insert(pod.uid.clone());
            losses.latest = pod.since;
        }
        let PodState { placement, phase, is_ready, is_terminating } = &pod.state;
        let words = [(*is_ready, " Ready"), (*is_terminating, " Terminating"), (is_gone, " gone")];
        let words: String = words.iter().filter(|(applies, _)| *applies).map(|(_, word)| *word).collect();
        self.note(&format!("  {} {placement:?} {phase}{words}", pod.name));
    }

    fn note(&mut self, line: &str) {
        self.history.push(format!("{:6.1} {line}", self.start.elapsed().as_secs_f32()));
    }
}
