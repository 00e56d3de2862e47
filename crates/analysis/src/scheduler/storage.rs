//! A cluster's volumes, classes and CSI drivers, and what each node has attached.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use super::neighbours::selects;
use super::resources::whole_units;
use super::{Node, Scheduler};
use crate::Snapshot;
use crate::values::{count, items, text};

/// Each row has an in-tree provisioner, its volume source, the CSI driver that replaces it, and the source's field for
/// the disk ID.
const MIGRATED: [[&str; 4]; 4] = [
    ["kubernetes.io/aws-ebs", "awsElasticBlockStore", "ebs.csi.aws.com", "volumeID"],
    ["kubernetes.io/azure-disk", "azureDisk", "disk.csi.azure.com", "diskURI"],
    ["kubernetes.io/azure-file", "azureFile", "file.csi.azure.com", "shareName"],
    ["kubernetes.io/gce-pd", "gcePersistentDisk", "pd.csi.storage.gke.io", "pdName"],
];

/// A volume, as its driver knows it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Disk {
    pub driver: String,
    handle: String,
}

pub struct Volume {
    pub value: Value,
    pub affinity: Option<api::NodeSelector>,
    pub size: i128,
}

impl Volume {
    fn disk(&self) -> Option<Disk> {
        let spec = &self.value["spec"];
        let of_csi = spec["csi"]["driver"].as_str().map(|driver| (driver, &spec["csi"]["volumeHandle"]));
        let migrated =
            || MIGRATED.iter().find_map(|[_, source, driver, disk]| Some((*driver, &spec.get(source)?[disk])));
        of_csi.or_else(migrated).map(|(driver, handle)| Disk { driver: driver.into(), handle: text(handle).into() })
    }

    /// The namespace and name of the claim that the volume is reserved for.
    pub fn claim(&self) -> Option<[&str; 2]> {
        self.value["spec"]["claimRef"]
            .as_object()
            .map(|_| ["namespace", "name"].map(|key| text(&self.value["spec"]["claimRef"][key])))
    }
}

#[derive(Default)]
pub struct Storage {
    pub volumes: HashMap<String, Volume>,
    /// By node, each driver with its limit on volumes.
    drivers: HashMap<String, HashMap<String, Option<usize>>>,
    attached: HashMap<String, HashSet<Disk>>,
    /// The drivers that publish how much room they have.
    with_capacity: HashSet<String>,
    /// The class, the nodes and the size of the largest volume that fits.
    capacities: Vec<(String, Option<LabelSelector>, i128)>,
    pub default_class: Option<String>,
}

impl Storage {
    pub fn of(scheduler: &Scheduler<'_>) -> Self {
        let (snapshot, mut storage) = (scheduler.snapshot, Self::default());
        let named = |group, kind| snapshot.of_kind(group, kind).map(|it| (it.identity.name.clone(), it.value()));
        let all = |kind| named("storage.k8s.io", kind);
        for (name, value) in named("", "PersistentVolume") {
            let affinity = Option::deserialize(&value["spec"]["nodeAffinity"]["required"]).unwrap_or_default();
            let size = whole_units(&value["spec"]["capacity"]["storage"]).unwrap_or_default();
            storage.volumes.insert(name, Volume { value, affinity, size });
        }
        for (node, value) in all("CSINode") {
            let limit = |it: &Value| (text(&it["name"]).to_owned(), count(&it["allocatable"]["count"]));
            storage.drivers.insert(node, items(&value["spec"]["drivers"]).iter().map(limit).collect());
        }
        storage.with_capacity =
            all("CSIDriver").filter(|(_, it)| it["spec"]["storageCapacity"] == true).map(|it| it.0).collect();
        for (_, it) in all("CSIStorageCapacity") {
            let size = whole_units(it.get("maximumVolumeSize").unwrap_or(&it["capacity"])).unwrap_or_default();
            let nodes = Option::deserialize(&it["nodeTopology"]).unwrap_or_default();
            storage.capacities.push((text(&it["storageClassName"]).to_owned(), nodes, size));
        }
        let is_default = |class: &Value| {
            let keys =
                ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
            keys.iter().any(|key| class["metadata"]["annotations"][key] == "true")
        };
        storage.default_class = all("StorageClass").find(|(_, class)| is_default(class)).map(|(name, _)| name);
        storage.attached = storage.attachments(scheduler);
        storage
    }

    fn attachments(&self, scheduler: &Scheduler<'_>) -> HashMap<String, HashSet<Disk>> {
        let (snapshot, mut attached) = (scheduler.snapshot, HashMap::<_, HashSet<_>>::new());
        // A volume names its claim, so other namespaces' claims need not be known.
        let by_claim: HashMap<_, _> = self.volumes.values().filter_map(|it| Some((it.claim()?, it))).collect();
        for host in &scheduler.hosts {
            let claims = host
                .bound_pods
                .iter()
                .flat_map(|it| it.claims.iter().map(|name| (&it.object.identity.namespace, name)));
            let disks = claims.filter_map(|(namespace, name)| {
                match snapshot.built_in("PersistentVolumeClaim", namespace, name) {
                    Some(claim) => self.disk_of(snapshot, namespace, &claim.value()),
                    None => by_claim.get(&[namespace.as_str(), name])?.disk(),
                }
            });
            attached.insert(host.node.name.clone(), disks.collect());
        }
        for attachment in snapshot.of_kind("storage.k8s.io", "VolumeAttachment") {
            let spec = attachment.value()["spec"].take();
            let disk = self.volumes.get(text(&spec["source"]["persistentVolumeName"])).and_then(Volume::disk);
            attached.entry(text(&spec["nodeName"]).to_owned()).or_default().extend(disk);
        }
        attached
    }

    pub fn attach(&mut self, node: &str, disks: Vec<Disk>) {
        self.attached.entry(node.to_owned()).or_default().extend(disks);
    }

    /// A claim without a volume counts as one more disk of its class's driver.
    pub fn disk_of(&self, snapshot: &Snapshot, namespace: &str, claim: &Value) -> Option<Disk> {
        if let Some(volume) = self.volumes.get(text(&claim["spec"]["volumeName"])) {
            return volume.disk();
        }
        let class = snapshot.built_in("StorageClass", "", class_of(claim)?)?.value();
        Some(Disk { driver: driver_of(&class).into(), handle: format!("{namespace}/{}", claim["metadata"]["name"]) })
    }

    /// The driver's limit, if the node cannot attach these disks too.
    pub fn exceeded_limit(&self, node: &Node, driver: &str, disks: &HashSet<&Disk>) -> Option<usize> {
        let (limit, attached) = ((*self.drivers.get(&node.name)?.get(driver)?)?, self.attached.get(&node.name)?);
        let more = disks.iter().filter(|it| it.driver == driver && !attached.contains(it)).count();
        (more > 0 && attached.iter().filter(|it| it.driver == driver).count() + more > limit).then_some(limit)
    }

    /// `None` where the snapshot has no CSINode for the node.
    pub fn has_driver(&self, node: &str, driver: &str) -> Option<bool> {
        self.drivers.get(node).map(|drivers| drivers.contains_key(driver))
    }

    pub fn is_on_no_node(&self, driver: &str) -> bool {
        !self.drivers.is_empty() && self.drivers.values().all(|drivers| !drivers.contains_key(driver))
    }

    pub fn has_room(&self, node: &Node, class: &Value, size: i128) -> bool {
        let is_enough = |(name, nodes, room): &(String, Option<LabelSelector>, i128)| {
            class["metadata"]["name"] == **name && *room >= size && selects(nodes.as_ref(), |key| node.label(key))
        };
        !self.with_capacity.contains(driver_of(class)) || self.capacities.iter().any(is_enough)
    }
}

/// The class of a claim or a volume. An empty name asks for no class, and `None` for the default.
pub fn class_of(object: &Value) -> Option<&str> {
    let older = object["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
    older.or(object["spec"]["storageClassName"].as_str())
}

pub fn driver_of(class: &Value) -> &str {
    let provisioner = text(&class["provisioner"]);
    MIGRATED.iter().find(|[own, ..]| *own == provisioner).map_or(provisioner, |[_, _, driver, _]| driver)
}
