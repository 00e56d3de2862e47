//! The filters of Kubernetes' default scheduler. The scheduler reports only the first filter that a node fails, but
//! this module reports all of them.

mod cause;
mod devices;
mod host;
mod neighbours;
mod node;
mod node_pools;
mod obstacle;
mod placement;
mod pod;
mod resources;
mod storage;
mod volumes;

use std::collections::BTreeMap;
use std::iter::once_with;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
pub use cause::{Cause, NodeTaint};
pub use devices::DeviceFault;
use devices::{Devices, Inventory};
pub use host::Host;
use neighbours::Neighbours;
pub use neighbours::{AntiAffinitySelectors, selects};
pub use node::{Node, POOL_LABELS, Virtual};
pub use node_pools::NodePool;
pub use obstacle::{Obstacle, Reason};
pub use placement::Placement;
pub use pod::{BoundPod, Pod};
use rayon::prelude::*;
pub use resources::{Amounts, PODS, show};
use storage::Storage;
pub use volumes::VolumeFault;
use volumes::Volumes;

use crate::events::Events;
use crate::{Object, Snapshot};

pub type Labels = BTreeMap<String, String>;

pub struct Scheduler<'s> {
    pub snapshot: &'s Snapshot,
    pub hosts: Vec<Host<'s>>,
    pub node_pools: Vec<NodePool>,
    pub events: Events,
    storage: OnceLock<Storage>,
    inventory: Inventory,
}

impl<'s> Scheduler<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Result<Self> {
        let nodes: Vec<_> = snapshot.of_core_kind("Node").collect();
        let node_pool = |it: &Object| NodePool::read(it).with_context(|| format!("cannot read {it}"));
        let node_pools: Vec<_> = snapshot.of_kind("karpenter.sh", "NodePool").map(node_pool).collect::<Result<_>>()?;
        let host = |node: &'s Object| {
            let mut host = Host::read(node, snapshot.pods_on(&node.identity.name))?;
            if let Some(pool) = node_pools.iter().find(|pool| pool.node.pool() == host.node.pool()) {
                Arc::make_mut(&mut host.node).startup_keys.clone_from(&pool.node.startup_keys);
            }
            Ok(host)
        };
        Ok(Self {
            snapshot,
            hosts: nodes.into_par_iter().map(host).collect::<Result<_>>()?,
            node_pools,
            events: Events::of(snapshot),
            storage: OnceLock::new(),
            inventory: Inventory::of(snapshot),
        })
    }

    /// Most Pods have no claim, so this is read only when one has.
    fn storage(&self) -> &Storage {
        self.storage.get_or_init(|| Storage::of(self))
    }

    /// What is wrong with the claims of a Pod that already has a node.
    pub fn faulty_claims(&self, pod: &Pod) -> Vec<Cause> {
        let causes = Volumes::of(pod, self, &mut Vec::new()).everywhere;
        causes.into_iter().filter(|cause| cause.other_pod().is_none()).collect()
    }

    /// What keeps the Pod off each of `hosts`. What cannot be judged is added to `notes`.
    pub fn causes(&self, pod: &Pod, hosts: &[&Host<'_>], notes: &mut Vec<String>) -> Vec<Vec<Cause>> {
        let filters = self.filters(pod, notes);
        if hosts.iter().any(|host| host.allocatable.is_none()) {
            notes
                .push("Free resources are not counted on some nodes, because the inputs lack their status.".to_owned());
        }
        hosts.iter().map(|host| filters.causes(host).collect()).collect()
    }

    pub fn filters<'f>(&'f self, pod: &'f Pod, notes: &mut Vec<String>) -> Filters<'f> {
        let (volumes, devices) =
            (Volumes::of(pod, self, notes), Devices::of(pod, &self.inventory, self.snapshot, notes));
        let other = pod.other_scheduler();
        notes.extend(other.map(|name| {
            format!("The Pod uses the scheduler {name}. This command checks only the rules of the default scheduler.")
        }));
        Filters { pod, volumes, devices, neighbours: Neighbours::of(pod, self) }
    }

    /// Puts a Pod that does not exist yet on a host, with its disks and devices. `object` stands for it in causes.
    pub fn bind(&mut self, host: usize, pod: &Pod, object: &'s Object) {
        let disks = Volumes::of(pod, self, &mut Vec::new()).into_disks();
        let needs = Devices::of(pod, &self.inventory, self.snapshot, &mut Vec::new()).into_needs();
        let host = &mut self.hosts[host];
        if let Some(storage) = self.storage.get_mut() {
            storage.attach(&host.node.name, disks);
        }
        self.inventory.allocate(&needs, host);
        host.add_pod(BoundPod::of_new(pod, object));
    }

    /// Whether two Pods with claims can keep each other off a node.
    pub fn limits_claims(&self) -> bool {
        ["CSINode", "ResourceSlice"].iter().any(|kind| self.snapshot.why_incomplete(kind).is_none())
    }
}

/// One Pod's filters, with what they need of the whole cluster worked out once.
pub struct Filters<'f> {
    pod: &'f Pod,
    volumes: Volumes<'f>,
    devices: Devices<'f>,
    neighbours: Neighbours<'f>,
}

impl Filters<'_> {
    /// The iterator is lazy: a filter runs only after the earlier causes have been consumed.
    pub fn causes<'c>(&'c self, host: &'c Host<'_>) -> impl Iterator<Item = Cause> + 'c {
        let Self { pod, volumes, devices, neighbours } = self;
        let room = once_with(|| resources::causes(pod, host, |name| host.lacks(name) && devices.provide(name)));
        let ports = pod.ports.iter().filter_map(|port| {
            let user = host.bound_pods.iter().find(|it| it.ports.iter().any(|other| other.clashes_with(port)))?;
            Some(Cause::HostPort { port: port.to_string(), user: user.object.identity.clone() })
        });
        (pod.scheduling_gates().chain(pod.placement.obstacles(&host.node)))
            .chain(room.flatten())
            .chain(ports)
            .chain(once_with(|| volumes.causes(&host.node)).flatten())
            .chain(once_with(|| devices.causes(host)).flatten())
            .chain(neighbours.causes(&host.node))
    }

    pub fn allow(&self, host: &Host<'_>) -> bool {
        self.causes(host).next().is_none()
    }
}
