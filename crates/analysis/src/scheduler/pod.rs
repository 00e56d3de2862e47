//! A Pod as the scheduler reads it.

use std::fmt;

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::resources::{self, Amounts};
use super::{Labels, Obstacle, Placement, Reason};
use crate::Object;

#[derive(Default, Deserialize)]
struct Document {
    metadata: Option<Metadata>,
    spec: Option<Spec>,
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
    resource_claims: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Container {
    pub resources: Option<Resources>,
    restart_policy: Option<String>,
    ports: Option<Vec<api::ContainerPort>>,
}

impl Container {
    /// For an init container: whether it goes on running.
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

    fn claims(&self, pod: &str) -> Vec<String> {
        let claim = |volume: &Value| match volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(name) => Some(name.to_owned()),
            None => {
                volume["name"].as_str().filter(|_| volume["ephemeral"].is_object()).map(|name| format!("{pod}-{name}"))
            }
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
    pub(super) requests: Amounts,
    pub(super) ports: Vec<HostPort>,
    pub(super) claims: Vec<String>,
}

impl Pod {
    /// `template` is a Pod or a pod template, which `object` is or holds.
    pub fn read(object: &Object, template: &Value, is_daemon: bool) -> Result<Self> {
        let Document { metadata, spec } = Document::deserialize(template)?;
        let spec = spec.unwrap_or_default();
        Ok(Self {
            placement: Placement::read(&template["spec"], is_daemon)?,
            namespace: object.identity.namespace.clone(),
            labels: metadata.and_then(|it| it.labels).unwrap_or_default(),
            requests: resources::requests(&spec),
            ports: spec.ports(),
            claims: spec.claims(&object.identity.name),
            spec,
        })
    }

    pub fn scheduling_gates(&self) -> impl Iterator<Item = Obstacle> {
        self.spec.scheduling_gates.iter().flatten().map(|gate| Obstacle::new(Reason::SchedulingGate, &gate.name))
    }

    pub fn claims(&self) -> &[String] {
        &self.claims
    }

    pub(super) fn unjudged(&self) -> impl Iterator<Item = String> {
        let scheduler = self.spec.scheduler_name.as_deref().filter(|name| !["", "default-scheduler"].contains(name));
        let scheduler =
            scheduler.map(|name| format!("The scheduler {name} places it, and may have other rules than these."));
        let has_claims = self.spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty());
        scheduler.into_iter().chain(has_claims.then(|| "Its resource claims are not judged.".to_owned()))
    }
}

/// A Pod that is on a node.
pub(super) struct Resident<'s> {
    pub object: &'s Object,
    pub labels: Vec<(Box<str>, Box<str>)>,
    pub ports: Vec<HostPort>,
    pub claims: Vec<String>,
    pub anti_affinity: Vec<api::PodAffinityTerm>,
}

impl<'s> Resident<'s> {
    /// With its requests.
    pub fn read(object: &'s Object) -> Result<(Self, Amounts)> {
        let Document { metadata, spec } = object.read()?;
        let (spec, labels) = (spec.unwrap_or_default(), metadata.and_then(|it| it.labels).unwrap_or_default());
        let resident = Self {
            object,
            labels: labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            ports: spec.ports(),
            claims: spec.claims(&object.identity.name),
            anti_affinity: spec.anti_affinity_terms().to_vec(),
        };
        Ok((resident, resources::requests(&spec)))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(own, _)| **own == *key).map(|(_, value)| &**value)
    }
}
