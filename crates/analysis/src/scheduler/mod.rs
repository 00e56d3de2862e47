//! The filters of Kubernetes' default scheduler. It reports only the first that a node fails; this reports them all.

mod neighbours;
mod placement;
mod pod;
mod resources;
mod volumes;

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::{Context, Result};
use neighbours::Neighbours;
pub use placement::{Node, Placement};
pub use pod::Pod;
use pod::Resident;
use rayon::prelude::*;
use resources::Amounts;
use serde::Serialize;
use volumes::Volumes;

use crate::{Object, Snapshot};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    Taint,
    Cordon,
    Gate,
    NodeSelector,
    NodeAffinity,
    Resources,
    HostPort,
    Volume,
    PodAffinity,
    TopologySpread,
    SchedulingGate,
    Other,
}

/// One thing that keeps a Pod off a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Obstacle {
    pub reason: Reason,
    /// The taint, key, port or resource.
    pub detail: String,
    /// More about it, for people.
    pub remark: Option<String>,
}

impl Obstacle {
    pub(crate) fn new(reason: Reason, detail: impl Display) -> Self {
        Self { reason, detail: detail.to_string(), remark: None }
    }

    pub(crate) fn with(self, remark: impl Display) -> Self {
        Self { remark: Some(remark.to_string()), ..self }
    }
}

impl Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let detail = &self.detail;
        match self.reason {
            Reason::Taint => write!(f, "taint {detail}"),
            Reason::Cordon => f.write_str("cordon"),
            Reason::Gate => write!(f, "gate {detail}"),
            Reason::NodeSelector => write!(f, "nodeSelector {detail}"),
            Reason::NodeAffinity => write!(f, "affinity {detail}"),
            Reason::Resources if detail == "pods" => f.write_str("no room for more pods"),
            Reason::Resources => write!(f, "too little {detail}"),
            Reason::HostPort => write!(f, "host port {detail}"),
            Reason::Volume => write!(f, "volume claim {detail}"),
            Reason::PodAffinity => write!(f, "pod affinity by {detail}"),
            Reason::TopologySpread => write!(f, "topology spread by {detail}"),
            Reason::SchedulingGate => write!(f, "scheduling gate {detail}"),
            Reason::Other => f.write_str(detail),
        }?;
        self.remark.as_ref().map_or(Ok(()), |remark| write!(f, " ({remark})"))
    }
}

/// A node, with the Pods that take up room on it.
pub struct Host<'s> {
    pub object: &'s Object,
    pub node: Node,
    /// `None` where the snapshot lacks the node's status.
    allocatable: Option<Amounts>,
    used: Amounts,
    residents: Vec<Resident<'s>>,
}

pub struct Scheduler<'s> {
    pub snapshot: &'s Snapshot,
    pub hosts: Vec<Host<'s>>,
}

impl<'s> Scheduler<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Result<Self> {
        let host = |object: &'s Object| {
            let (value, name) = (object.value(), &object.identity.name);
            let pods = snapshot.pods_on(name).filter(|pod| !pod.has_ended);
            let (mut used, mut residents) = (Amounts::default(), Vec::new());
            for pod in pods {
                let (resident, requests) = Resident::read(pod)?;
                used.add(&requests);
                residents.push(resident);
            }
            let allocatable = value["status"]["allocatable"].as_object().map(Amounts::read);
            Ok(Host {
                object,
                node: Node::read(name, &value).with_context(|| object.to_string())?,
                allocatable,
                used,
                residents,
            })
        };
        let nodes: Vec<_> = snapshot.of_core_kind("Node").collect();
        Ok(Self { snapshot, hosts: nodes.into_par_iter().map(host).collect::<Result<_>>()? })
    }

    /// The obstacles on each of `hosts`. What cannot be judged is added to `notes`.
    pub fn obstacles(&self, pod: &Pod, hosts: &[&Host<'_>], notes: &mut Vec<String>) -> Vec<Vec<Obstacle>> {
        let (volumes, neighbours) = (Volumes::of(pod, self, notes), Neighbours::of(pod, self));
        notes.extend(pod.unjudged());
        if hosts.iter().any(|host| host.allocatable.is_none()) {
            notes.push("Free resources are not counted on nodes that came without their status.".to_owned());
        }
        let on = |host: &&Host<'_>| {
            let mut found: Vec<_> = pod.scheduling_gates().chain(pod.placement.obstacles(&host.node)).collect();
            found.extend(resources::obstacles(pod, host));
            for port in &pod.ports {
                let user =
                    host.residents.iter().find(|resident| resident.ports.iter().any(|other| other.clashes_with(port)));
                found.extend(user.map(|user| {
                    Obstacle::new(Reason::HostPort, port).with(format_args!("taken by {}", user.object.identity))
                }));
            }
            found.extend(volumes.obstacles(&host.node).chain(neighbours.obstacles(&host.node)));
            found
        };
        hosts.iter().map(on).collect()
    }
}
