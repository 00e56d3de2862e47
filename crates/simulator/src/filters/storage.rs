//! Which volumes are free, and which disks each node has attached.

use std::cell::RefCell;

use foldhash::HashMap;
use policy_cluster::storage::{Attachment, Claim, ClaimRef, CsiNode, Disk, StorageClass, Volume};
use policy_cluster::{Name, Snapshot, Typed};

use super::ClaimKey;
use crate::room::{Room, UNLIMITED};
use crate::{NodeId, NodeSet, Nodes, Pod};

/// One CSI driver.
pub struct Driver {
    /// By node.
    pub limits: Vec<i64>,
    /// How many more disks each node can attach.
    pub room: RefCell<Room>,
}

pub struct Storage<'s> {
    snapshot: &'s Snapshot,
    /// The volumes that may still serve a claim, the smallest first.
    unbound: Vec<Typed<'s, Volume>>,
    /// The volumes that name a claim which the snapshot lacks.
    without_claim: HashMap<ClaimRef, Typed<'s, Volume>>,
    /// The claims that have got a volume in the simulation.
    bound: HashMap<ClaimKey, Typed<'s, Volume>>,
    pub drivers: HashMap<Name, Driver>,
    /// A node is listed once for each of its Pods that uses the disk.
    attached: HashMap<Disk, Vec<NodeId>>,
    pub default_class: Option<Name>,
}

impl<'s> Storage<'s> {
    pub fn new(snapshot: &'s Snapshot, nodes: &Nodes) -> Self {
        let mut limits = HashMap::<_, Vec<_>>::default();
        for (node, csi) in snapshot.all::<CsiNode>().filter_map(|it| Some((nodes.id_of(it.name())?, it))) {
            for driver in &csi.spec.drivers {
                let of_driver = limits.entry(driver.name).or_insert_with(|| vec![UNLIMITED; nodes.places()]);
                of_driver[node] = driver.allocatable.count.unwrap_or(UNLIMITED);
            }
        }
        let driver = |limits: Vec<_>| Driver { room: Room::new(limits.clone()).into(), limits };
        let volumes = snapshot.all::<Volume>();
        let mut unbound =
            Vec::from_iter(volumes.clone().filter(|it| it.status.phase.is_none_or(|it| it == "Available")));
        unbound.sort_by_key(|volume| volume.spec.capacity.storage);
        let reserved = volumes.filter_map(|volume| Some((volume.spec.claim_ref?, volume)));
        Self {
            snapshot,
            unbound,
            without_claim: reserved
                .filter(|(it, _)| snapshot.named::<Claim>(it.namespace, it.name).is_none())
                .collect(),
            bound: HashMap::default(),
            drivers: limits.into_iter().map(|(name, limits)| (name, driver(limits))).collect(),
            attached: HashMap::default(),
            default_class: (snapshot.all::<StorageClass>().filter(|class| class.is_default()))
                .max_by_key(|class| (class.object.is_applied, class.object.created))
                .map(|it| it.name()),
        }
    }

    /// A node that does not exist yet has the limits of the node that it is like.
    pub fn resize(&mut self, nodes: &Nodes) {
        for (name, Driver { limits, room }) in &mut self.drivers {
            let limit = |node: NodeId| {
                let csi = self.snapshot.named::<CsiNode>(Name::default(), nodes[node].copy_of?)?;
                csi.spec.drivers.iter().find(|it| it.name == *name)?.allocatable.count
            };
            limits.truncate(nodes.places());
            limits.extend((limits.len()..nodes.places()).map(|node| limit(node).unwrap_or(UNLIMITED)));
            room.get_mut().resize(limits.len(), |node| limits[node]);
        }
    }

    /// Call this once the Pods are counted. An attachment that a Pod uses ends with that Pod.
    pub fn add_attachments_without_pod(&mut self, nodes: &Nodes) {
        for attachment in self.snapshot.all::<Attachment>() {
            let volume = self.snapshot.named::<Volume>(Name::default(), attachment.spec.source.persistent_volume_name);
            if let Some((node, disk)) = nodes.id_of(attachment.spec.node_name).zip(volume.and_then(|it| it.disk()))
                && !self.nodes_with(disk).contains(node)
            {
                self.count(node, disk, 1);
            }
        }
    }

    pub fn free_volumes(&self) -> impl Iterator<Item = Typed<'s, Volume>> {
        let is_taken = |volume: &Typed<'_, Volume>| self.bound.values().any(|it| it.name() == volume.name());
        self.unbound.iter().copied().filter(move |volume| !is_taken(volume))
    }

    pub fn volume_given_to(&self, claim: ClaimKey) -> Option<Typed<'s, Volume>> {
        self.bound.get(&claim).copied()
    }

    pub fn bind(&mut self, claim: ClaimKey, volume: Typed<'s, Volume>) {
        self.bound.insert(claim, volume);
    }

    pub fn unbind(&mut self, claim: ClaimKey) {
        self.bound.remove(&claim);
    }

    /// The claim of this name or, if it is still to be created, its template.
    pub fn claim_of(&self, pod: &Pod<'_>, name: Name) -> Option<&'s Claim> {
        let mounts = pod.spec.mounts.as_ref();
        let ephemeral = || mounts.ephemeral.iter().find(|(volume, _)| pod.ephemeral_claim(*volume) == name);
        let of_stateful_set = || mounts.new_claims.iter().find(|(own, _)| *own == name);
        let template = || ephemeral().filter(|_| pod.is_new || !pod.object.is_stored).or_else(of_stateful_set);
        self.snapshot.named(pod.namespace(), name).map(|it| it.body).or_else(|| Some(template()?.1.as_ref()))
    }

    /// Each with its claim. A claim without a volume counts as one more disk of its class's driver.
    pub fn disks_of(&self, pod: &Pod<'_>) -> Vec<(Name, Disk)> {
        let (snapshot, namespace) = (self.snapshot, pod.namespace());
        let disk = |name: Name| {
            let Some(claim) = self.claim_of(pod, name) else {
                return self.without_claim.get(&ClaimRef { namespace, name })?.disk();
            };
            if let Some(volume) = claim.volume().and_then(|it| snapshot.named::<Volume>(namespace, it)) {
                return volume.disk();
            }
            let driver = snapshot.named::<StorageClass>(namespace, claim.class().or(self.default_class)?)?.driver();
            Some(Disk { driver, volume_handle: format!("{namespace}/{name}").into() })
        };
        pod.claims().filter_map(|name| Some((name, disk(name)?))).collect()
    }

    pub fn nodes_with(&self, disk: Disk) -> NodeSet {
        self.attached.get(&disk).into_iter().flatten().copied().collect()
    }

    /// Counts one more user of the disk on the node or, with the sign -1, one less.
    pub fn count(&mut self, node: NodeId, disk: Disk, sign: i64) {
        let Some(driver) = self.drivers.get_mut(&disk.driver) else { return };
        let users = self.attached.entry(disk).or_default();
        if let Some(at) = users.iter().position(|it| *it == node).filter(|_| sign < 0) {
            users.swap_remove(at);
        }
        if !users.contains(&node) {
            driver.room.get_mut().take(node, sign);
        }
        users.extend((sign > 0).then_some(node));
    }
}
