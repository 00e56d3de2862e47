//! A Pod as the scheduler reads it.

use std::fmt;

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::resources::{self, Amounts};
use super::{Cause, Labels, Placement};
use crate::Object;
use crate::values::{condition, items, text};

#[derive(Default, Deserialize)]
struct Document {
    metadata: Option<Metadata>,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    container_statuses: Option<Vec<ContainerStatus>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    pub name: Option<String>,
    pub resources: Option<Resources>,
    pub allocated_resources: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
struct Metadata {
    labels: Option<Labels>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    pub containers: Option<Vec<Container>>,
    pub init_containers: Option<Vec<Container>>,
    pub overhead: Option<Map<String, Value>>,
    pub resources: Option<Resources>,
    pub topology_spread_constraints: Option<Vec<api::TopologySpreadConstraint>>,
    affinity: Option<api::Affinity>,
    volumes: Option<Vec<Value>>,
    host_network: Option<bool>,
    scheduling_gates: Option<Vec<api::PodSchedulingGate>>,
    scheduler_name: Option<String>,
    priority: Option<i32>,
    preemption_policy: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Container {
    pub name: Option<String>,
    pub resources: Option<Resources>,
    restart_policy: Option<String>,
    ports: Option<Vec<api::ContainerPort>>,
}

impl Container {
    /// Whether an init container keeps running beside the other containers.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

#[derive(Deserialize)]
pub(super) struct Resources {
    pub requests: Option<Map<String, Value>>,
    pub limits: Option<Map<String, Value>>,
}

impl Spec {
    fn ports(&self) -> Vec<HostPort> {
        let sidecars = self.init_containers.iter().flatten().filter(|container| container.is_sidecar());
        let ports =
            self.containers.iter().flatten().chain(sidecars).flat_map(|container| container.ports.iter().flatten());
        let on_host = |port: &api::ContainerPort| {
            let number = port
                .host_port
                .or((self.host_network == Some(true)).then_some(port.container_port))
                .filter(|it| *it > 0)?;
            let address = port.host_ip.clone().filter(|it| !it.is_empty() && it != "0.0.0.0");
            Some(HostPort { number, protocol: port.protocol.clone().unwrap_or_else(|| "TCP".to_owned()), address })
        };
        ports.filter_map(on_host).collect()
    }

    /// An ephemeral volume's claim is named after its Pod, and exists only once that does.
    fn claims(&self, pod: Option<&String>) -> Vec<String> {
        let claim = |volume: &Value| match volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(name) => Some(name.to_owned()),
            None => Some(format!("{}-{}", pod?, volume["name"].as_str().filter(|_| volume["ephemeral"].is_object())?)),
        };
        self.volumes.iter().flatten().filter_map(claim).collect()
    }

    pub fn affinity_terms(&self) -> &[api::PodAffinityTerm] {
        let affinity = self.affinity.as_ref().and_then(|it| it.pod_affinity.as_ref());
        affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_deref()).unwrap_or_default()
    }

    pub fn anti_affinity_terms(&self) -> &[api::PodAffinityTerm] {
        let affinity = self.affinity.as_ref().and_then(|it| it.pod_anti_affinity.as_ref());
        affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_deref()).unwrap_or_default()
    }
}

#[derive(Debug)]
pub(super) struct HostPort {
    number: i32,
    protocol: String,
    /// `None` is every address.
    address: Option<String>,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

/// A Pod that is to be placed.
pub struct Pod {
    pub placement: Placement,
    pub(super) namespace: String,
    pub(super) labels: Labels,
    pub(super) spec: Spec,
    pub requests: Amounts,
    pub(super) ports: Vec<HostPort>,
    pub(super) claims: Vec<String>,
    pub(super) device_claims: Vec<DeviceClaim>,
    /// Why the scheduler refused it, if it has.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeviceClaim {
    Named(String),
    /// The ResourceClaim is still to be made, from this ResourceClaimTemplate.
    FromTemplate(String),
}

fn device_claims(pod: &Value) -> Vec<DeviceClaim> {
    let claim = |entry: &Value| {
        let status = items(&pod["status"]["resourceClaimStatuses"]).iter().find(|it| it["name"] == entry["name"]);
        let name = entry["resourceClaimName"].as_str().or(status.and_then(|it| it["resourceClaimName"].as_str()));
        let template = || DeviceClaim::FromTemplate(text(&entry["resourceClaimTemplateName"]).to_owned());
        name.map_or_else(template, |name| DeviceClaim::Named(name.to_owned()))
    };
    items(&pod["spec"]["resourceClaims"]).iter().map(claim).collect()
}

impl Pod {
    /// `template` is a Pod or a pod template, which `object` is or holds.
    pub fn read(object: &Object, template: &Value, is_daemon: bool) -> Result<Self> {
        let Document { metadata, spec, .. } = Document::deserialize(template)?;
        let spec = spec.unwrap_or_default();
        Ok(Self {
            placement: Placement::read(&template["spec"], is_daemon)?,
            namespace: object.identity.namespace.clone(),
            labels: metadata.and_then(|it| it.labels).unwrap_or_default(),
            requests: resources::requests(&spec, &[]),
            ports: spec.ports(),
            claims: spec.claims(object.is_stored_pod().then_some(&object.identity.name)),
            device_claims: device_claims(template),
            refusal: condition(template, "PodScheduled", "False").map(|it| text(&it["message"]).to_owned()),
            spec,
        })
    }

    pub fn scheduling_gates(&self) -> impl Iterator<Item = Cause> {
        self.spec.scheduling_gates.iter().flatten().map(|gate| Cause::SchedulingGate(gate.name.clone()))
    }

    /// What the Pods of one template may differ in, besides the node that each was made for.
    pub fn claims(&self) -> (Vec<String>, Vec<DeviceClaim>) {
        (self.claims.clone(), self.device_claims.clone())
    }

    /// Returns text that is the same for Pods that every filter treats alike.
    ///
    /// `may_be_repelled` says whether another Pod's anti-affinity may select this Pod. If not, the labels matter only
    /// for the Pod's own affinity and topology spread.
    pub fn equivalence_key(&self, may_be_repelled: bool) -> String {
        let Self { placement, namespace, labels, spec, requests, ports, claims, device_claims, refusal } = self;
        let labels = (may_be_repelled || self.has_anti_affinity() || self.depends_on_other_pods()).then_some(labels);
        let namespace = (labels.is_some() || self.has_claims()).then_some(namespace);
        let limits: Vec<_> =
            spec.containers.iter().flatten().filter_map(|it| it.resources.as_ref()?.limits.as_ref()).collect();
        let of_spec = json!([
            spec.affinity,
            spec.topology_spread_constraints,
            spec.scheduling_gates,
            spec.scheduler_name,
            limits
        ]);
        let (priority, can_preempt) = (self.priority(), self.can_preempt());
        format!(
            "{} {of_spec} {:?}",
            json!(placement),
            (namespace, labels, requests, ports, claims, device_claims, refusal, priority, can_preempt)
        )
    }

    pub fn priority(&self) -> i32 {
        self.spec.priority.unwrap_or_default()
    }

    pub fn can_preempt(&self) -> bool {
        self.spec.preemption_policy.as_deref() != Some("Never")
    }

    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty() || !self.device_claims.is_empty()
    }

    pub fn has_host_ports(&self) -> bool {
        !self.ports.is_empty()
    }

    pub fn shares_a_port_with(&self, other: &Self) -> bool {
        self.ports.iter().any(|port| other.ports.iter().any(|its| its.clashes_with(port)))
    }

    pub fn other_scheduler(&self) -> Option<&str> {
        self.spec.scheduler_name.as_deref().filter(|name| !["", "default-scheduler"].contains(name))
    }

    /// A dump cannot show that a kind has no object at all, but the scheduler's message can.
    pub(super) fn was_refused_with(&self, words: &str) -> bool {
        self.refusal.as_ref().is_some_and(|message| message.contains(words))
    }
}

/// A Pod that is on a node.
pub struct BoundPod<'s> {
    pub object: &'s Object,
    pub requests: Amounts,
    pub priority: i32,
    /// Whether a simulation put the Pod on the node. If so, `object` is the Pod that it replaces.
    pub is_new: bool,
    labels: Vec<(Box<str>, Box<str>)>,
    pub(super) ports: Vec<HostPort>,
    pub claims: Vec<String>,
    pub(super) anti_affinity: Vec<api::PodAffinityTerm>,
}

impl<'s> BoundPod<'s> {
    pub(super) fn read(object: &'s Object) -> Result<Self> {
        let Document { metadata, spec, status } = object.read()?;
        let (spec, labels) = (spec.unwrap_or_default(), metadata.and_then(|it| it.labels).unwrap_or_default());
        let statuses = status.and_then(|it| it.container_statuses).unwrap_or_default();
        let (requests, claims) = (resources::requests(&spec, &statuses), spec.claims(Some(&object.identity.name)));
        Ok(Self::new(object, &spec, labels, requests, claims))
    }

    pub(super) fn of_new(pod: &Pod, object: &'s Object) -> Self {
        Self {
            is_new: true,
            ..Self::new(object, &pod.spec, pod.labels.clone(), pod.requests.clone(), pod.claims.clone())
        }
    }

    fn new(object: &'s Object, spec: &Spec, labels: Labels, requests: Amounts, claims: Vec<String>) -> Self {
        Self {
            object,
            requests,
            priority: spec.priority.unwrap_or_default(),
            is_new: false,
            labels: labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            ports: spec.ports(),
            claims,
            anti_affinity: spec.anti_affinity_terms().to_vec(),
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(own, _)| **own == *key).map(|(_, value)| &**value)
    }
}
