//! The control plane that many generated clusters share.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use e2e_tests::cluster::pod_watch::{Placement, PodWatch};
use e2e_tests::cluster::{Api, BackgroundLoop, ControlPlane, eventually, workload};
use e2e_tests::merged;
use serde_json::{Value, json};

use crate::what_if::generate::shared_objects;

/// Each new Pod in a namespace with the label `GATED_NAMESPACE` gets this scheduling gate.
pub const GATE: &str = "example.com/turn";
pub const GATED_NAMESPACE: &str = "gated";
/// In a namespace with this label, a controller can create Pods only for the workload that the label names.
pub const TURN_TO_CREATE: &str = "turn-to-create";
const PULSE: &str = "pulse";

pub struct SharedPlane {
    _pulse: BackgroundLoop,
    /// When each of the last two complete pulses began, the earlier one first.
    pulses: Arc<Mutex<[Instant; 2]>>,
    pub plane: ControlPlane,
}

impl SharedPlane {
    pub fn start() -> Self {
        let plane = ControlPlane::start();
        for object in shared_objects().iter().chain(&gate_policy()).chain(&turn_policy()) {
            plane.api.create(object);
        }
        plane.api.provision_volumes();
        let pulses = Arc::new(Mutex::new([Instant::now(); 2]));
        Self { _pulse: start_pulse(&plane.api, pulses.clone()), pulses, plane }
    }

    /// Whether the controllers and the scheduler have been through their queues twice since then. On a busy machine, no
    /// fixed time can promise that.
    pub fn has_caught_up_with(&self, moment: Instant) -> bool {
        self.pulses.lock().unwrap()[0] > moment
    }

    pub fn catch_up(&self) {
        let now = Instant::now();
        eventually("the control plane has caught up", || self.has_caught_up_with(now));
    }
}

/// A pulse deletes a Pod that fits nowhere, and ends when the scheduler has tried the replacement, which
/// comes last in its queue.
fn start_pulse(api: &Api, pulses: Arc<Mutex<[Instant; 2]>>) -> BackgroundLoop {
    api.add_namespace(PULSE, &json!({}));
    let (api, watch) = (api.clone(), PodWatch::start(api, PULSE));
    let template = json!({"spec": {"nodeSelector": {"cluster": "none"}, "priorityClassName": "lowest"}});
    api.create(&merged(workload("ReplicaSet", PULSE, PULSE, &template), &json!({"spec": {"replicas": 2}})));
    BackgroundLoop::every(Duration::from_millis(300), move || {
        let (start, old) = (Instant::now(), watch.pods().pop());
        old.iter().for_each(|pod| api.delete_pod(pod, 0));
        eventually("the scheduler has tried the new Pod", || {
            let mut pods = watch.pods();
            pods.retain(|pod| old.as_ref().is_none_or(|old| old.uid != pod.uid));
            pods.iter().filter(|pod| pod.state.placement == Placement::Unschedulable).count() == 2
        });
        let mut pulses = pulses.lock().unwrap();
        *pulses = [pulses[1], start];
    })
}

fn gate_policy() -> [Value; 2] {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": kind, "metadata": {"name": "gate"}, "spec": spec});
    let patch = format!("[JSONPatch{{op: 'add', path: '/spec/schedulingGates', value: [{{'name': '{GATE}'}}]}}]");
    let policy = json!({
        "reinvocationPolicy": "Never",
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {GATED_NAMESPACE: "true"}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        },
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    });
    [object("MutatingAdmissionPolicy", policy), object("MutatingAdmissionPolicyBinding", json!({"policyName": "gate"}))]
}

fn turn_policy() -> [Value; 2] {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "turn"}, "spec": spec});
    let has_turn = format!("object.metadata.labels.app == namespaceObject.metadata.labels['{TURN_TO_CREATE}']");
    let policy = json!({
        "matchConstraints": {
            "namespaceSelector": {"matchExpressions": [{"key": TURN_TO_CREATE, "operator": "Exists"}]},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        },
        "validations": [{"expression": format!("!has(object.metadata.ownerReferences) || {has_turn}")}],
    });
    let binding = json!({"policyName": "turn", "validationActions": ["Deny"]});
    [object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)]
}
