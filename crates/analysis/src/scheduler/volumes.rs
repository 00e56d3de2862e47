//! Which nodes a Pod's volume claims allow.

use std::collections::HashSet;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use super::neighbours::selects;
use super::placement::{unmet, unmet_in_nearest};
use super::resources::whole_units;
use super::storage::{Disk, Storage, Volume, class_of, driver_of};
use super::{Cause, Node, Pod, Scheduler};
use crate::values::{items, text};
use crate::{Identity, Object};

/// Each label, with its deprecated name.
const ZONE_LABELS: [[&str; 2]; 2] = [
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
];
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// The scheduler writes this on a claim once it has chosen a node, and then waits for the provisioner.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum VolumeFault {
    NoClaim,
    BeingDeleted,
    NoVolume,
    /// The claim is ReadWriteOncePod, and the named Pod uses it.
    InUse(Identity),
    /// What the bound volume needs of a node.
    Elsewhere(String),
    /// `other` is a class that exists.
    NoDefaultClass {
        other: Option<String>,
    },
    NoSuchClass(String),
    /// `on_any_node` is false where only the chosen node lacks the driver.
    NoDriver {
        driver: String,
        on_any_node: bool,
    },
    /// `event` is the claim's latest Event.
    NotProvisioned {
        provisioner: String,
        event: Option<String>,
    },
    /// For a class without a provisioner, or for no class.
    NoFreeVolume {
        class: String,
    },
    Topology {
        class: String,
        unmet: String,
    },
    NoCapacity {
        class: String,
    },
    AttachLimit {
        driver: String,
        limit: usize,
    },
    Unbound,
}

impl fmt::Display for VolumeFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoClaim => f.write_str("the claim does not exist"),
            Self::BeingDeleted => f.write_str("the claim is being deleted"),
            Self::NoVolume => f.write_str("its volume does not exist"),
            Self::InUse(user) => write!(f, "the claim is ReadWriteOncePod, and {} already uses it", user.name),
            Self::Elsewhere(unmet) => write!(f, "its volume needs {unmet}"),
            Self::NoDefaultClass { .. } => {
                f.write_str("the claim names no StorageClass, and no default class was found")
            }
            Self::NoSuchClass(class) => write!(f, "its StorageClass {class} does not exist"),
            Self::NoDriver { driver, on_any_node: true } => {
                write!(f, "the provisioner {driver} has created no volume, and no node has a CSI driver of that name")
            }
            Self::NoDriver { driver, .. } => write!(f, "the chosen node lacks the CSI driver {driver}"),
            Self::NotProvisioned { provisioner, event } => {
                write!(f, "the provisioner {provisioner} has created no volume")?;
                event.iter().try_for_each(|event| write!(f, ": {event}"))
            }
            Self::NoFreeVolume { class } if class.is_empty() => {
                f.write_str("the claim asks for no StorageClass, and no free volume fits the claim")
            }
            Self::NoFreeVolume { class } => {
                write!(f, "StorageClass {class} has no provisioner, and no free volume here fits the claim")
            }
            Self::Topology { class, unmet } => write!(f, "allowedTopologies of StorageClass {class} needs {unmet}"),
            Self::NoCapacity { class } => {
                write!(f, "the driver of StorageClass {class} reports too little free capacity for this node")
            }
            Self::AttachLimit { driver, limit } => {
                write!(f, "the node's attach limit for {driver} is {limit}, and would be exceeded")
            }
            Self::Unbound => f.write_str("the claim is not bound"),
        }
    }
}

#[derive(Default)]
pub struct Volumes<'v> {
    storage: Option<&'v Storage>,
    pub everywhere: Vec<Cause>,
    bound: Vec<(&'v str, &'v Volume)>,
    /// The smallest first, as the scheduler takes them.
    waiting: Vec<Waiting<'v>>,
    disks: Vec<(&'v str, Disk)>,
}

/// A claim that gets its volume only once its Pod has a node.
struct Waiting<'v> {
    claim: &'v str,
    class: Value,
    size: i128,
    /// The free volumes that fit it, the smallest first.
    free: Vec<&'v Volume>,
}

/// Why a claim blocks every node, or cannot be judged.
enum Stop {
    Fault(VolumeFault),
    Unknown(String),
}

impl<'v> Volumes<'v> {
    pub fn of(pod: &'v Pod, scheduler: &'v Scheduler<'_>, notes: &mut Vec<String>) -> Self {
        let mut volumes = Self::default();
        for name in &pod.claims {
            match volumes.add(name, pod, scheduler) {
                Ok(()) => {}
                Err(Stop::Fault(fault)) => volumes.everywhere.push(Cause::Volume { claim: name.clone(), fault }),
                Err(Stop::Unknown(gap)) => notes.push(format!("The claim {name} was not checked, because {gap}.")),
            }
        }
        volumes.waiting.sort_by_key(|it| it.size);
        let unknown = scheduler.snapshot.why_incomplete("CSINode").filter(|_| !volumes.disks.is_empty());
        notes.extend(
            unknown.map(|gap| format!("The nodes' limits on attached volumes were not checked, because {gap}.")),
        );
        volumes
    }

    fn add(&mut self, name: &'v str, pod: &Pod, scheduler: &'v Scheduler<'_>) -> Result<(), Stop> {
        let (snapshot, storage) = (scheduler.snapshot, *self.storage.insert(scheduler.storage()));
        let Some(object) = snapshot.built_in("PersistentVolumeClaim", &pod.namespace, name) else {
            let gap = snapshot.gap_in_namespace("PersistentVolumeClaim", &pod.namespace);
            let gap = gap.filter(|_| !pod.was_refused_with(&format!("persistentvolumeclaim \"{name}\" not found")));
            return Err(gap.map_or(Stop::Fault(VolumeFault::NoClaim), Stop::Unknown));
        };
        let claim = object.value();
        if object.is_being_deleted {
            return Err(Stop::Fault(VolumeFault::BeingDeleted));
        }
        if claim["status"]["phase"] == "Lost" {
            return Err(Stop::Fault(VolumeFault::NoVolume));
        }
        self.disks.extend(storage.disk_of(snapshot, &pod.namespace, &claim).map(|disk| (name, disk)));
        let volume = text(&claim["spec"]["volumeName"]);
        if volume.is_empty() {
            return waiting(name, object, pod, scheduler).map(|it| self.waiting.push(it));
        }
        if items(&claim["spec"]["accessModes"]).contains(&"ReadWriteOncePod".into()) {
            let mut bound_pods = scheduler.hosts.iter().flat_map(|host| &host.bound_pods);
            let user = bound_pods
                .find(|it| it.object.identity.namespace == pod.namespace && it.claims.iter().any(|own| own == name));
            let fault = user.map(|user| VolumeFault::InUse(user.object.identity.clone()));
            self.everywhere.extend(fault.map(|fault| Cause::Volume { claim: name.to_owned(), fault }));
        }
        let missing =
            || snapshot.why_incomplete("PersistentVolume").map_or(Stop::Fault(VolumeFault::NoVolume), Stop::Unknown);
        self.bound.push((name, storage.volumes.get(volume).ok_or_else(missing)?));
        Ok(())
    }

    pub fn into_disks(self) -> Vec<Disk> {
        self.disks.into_iter().map(|(_, disk)| disk).collect()
    }

    pub fn causes(&self, node: &Node) -> Vec<Cause> {
        let (Some(storage), mut faults) = (self.storage, Vec::new()) else { return Vec::new() };
        for &(claim, volume) in &self.bound {
            let unmet =
                unmet_by(volume, node).into_iter().chain(other_zones(&volume.value["metadata"]["labels"], node));
            faults.extend(unmet.map(|unmet| (claim, VolumeFault::Elsewhere(unmet))));
        }
        let mut taken: Vec<&Volume> = Vec::new();
        for waiting in &self.waiting {
            let is_free = |it: &&&Volume| !taken.iter().any(|other| std::ptr::eq(*other, **it));
            match waiting.free.iter().filter(is_free).find(|it| unmet_by(it, node).is_empty()) {
                Some(volume) => taken.push(volume),
                None => faults.extend(waiting.cannot_be_provisioned(node, storage).map(|fault| (waiting.claim, fault))),
            }
        }
        let disks: HashSet<_> = self.disks.iter().map(|(_, disk)| disk).collect();
        for (claim, Disk { driver, .. }) in &self.disks {
            let limit = storage.exceeded_limit(node, driver, &disks);
            faults.extend(limit.map(|limit| (*claim, VolumeFault::AttachLimit { driver: driver.clone(), limit })));
        }
        faults.dedup();
        let here = faults.into_iter().map(|(claim, fault)| Cause::Volume { claim: claim.to_owned(), fault });
        self.everywhere.iter().cloned().chain(here).collect()
    }
}

/// For a claim that has no volume.
fn waiting<'v>(name: &'v str, object: &Object, pod: &Pod, scheduler: &'v Scheduler<'_>) -> Result<Waiting<'v>, Stop> {
    let (snapshot, storage, claim) = (scheduler.snapshot, scheduler.storage(), object.value());
    let fault = |fault| Err(Stop::Fault(fault));
    let event = scheduler.events.latest(object, |it| it.reason == "ProvisioningFailed");
    let event = event.or(scheduler.events.latest(object, |it| it.reason == "ExternalProvisioning"));
    let class_name = match class_of(&claim) {
        None if storage.default_class.is_some() || snapshot.missing_rights.contains_key("StorageClass") => {
            return fault(VolumeFault::Unbound);
        }
        None => {
            let other = snapshot.of_kind("storage.k8s.io", "StorageClass").next().map(|it| it.identity.name.clone());
            return fault(VolumeFault::NoDefaultClass { other });
        }
        Some("") => return fault(VolumeFault::NoFreeVolume { class: String::new() }),
        Some(name) => name,
    };
    let Some(class) = snapshot.built_in("StorageClass", "", class_name).map(Object::value) else {
        return match snapshot
            .why_incomplete("StorageClass")
            .filter(|_| event.is_none_or(|it| !it.message.ends_with("not found")))
        {
            None => fault(VolumeFault::NoSuchClass(class_name.to_owned())),
            Some(_) if pod.was_refused_with("unbound immediate") => fault(VolumeFault::Unbound),
            Some(gap) => Err(Stop::Unknown(gap)),
        };
    };
    let (driver, chosen) = (driver_of(&class).to_owned(), claim["metadata"]["annotations"][SELECTED_NODE].as_str());
    // The class may have been created since an Event said that it was not found.
    let event = event.filter(|it| !(it.message.starts_with("storageclass") && it.message.ends_with("not found")));
    let has_failed = event.is_some_and(|it| it.reason == "ProvisioningFailed");
    if class["volumeBindingMode"] != "WaitForFirstConsumer" || chosen.is_some() || has_failed {
        let is_on_no_node = storage.is_on_no_node(&driver);
        return fault(match chosen.and_then(|node| storage.has_driver(node, &driver)) {
            _ if driver == NO_PROVISIONER => VolumeFault::NoFreeVolume { class: class_name.to_owned() },
            _ if is_on_no_node && !has_failed => VolumeFault::NoDriver { driver, on_any_node: true },
            Some(false) if !is_on_no_node => VolumeFault::NoDriver { driver, on_any_node: false },
            _ => VolumeFault::NotProvisioned { provisioner: driver, event: event.map(|it| it.message.clone()) },
        });
    }
    let gap = snapshot
        .why_incomplete("PersistentVolume")
        .filter(|_| !pod.was_refused_with("find available persistent volumes"));
    if let Some(gap) = gap.filter(|_| driver == NO_PROVISIONER) {
        return Err(Stop::Unknown(gap));
    }
    let size = whole_units(&claim["spec"]["resources"]["requests"]["storage"]).unwrap_or_default();
    let fitting = storage.volumes.values().filter(|it| it.size >= size && can_serve(it, &claim, &pod.namespace));
    let mut free: Vec<_> = fitting.collect();
    free.sort_by_key(|it| it.size);
    Ok(Waiting { claim: name, class, size, free })
}

fn can_serve(volume: &Volume, claim: &Value, namespace: &str) -> bool {
    let (metadata, spec, wanted) = (&volume.value["metadata"], &volume.value["spec"], &claim["spec"]);
    let is_block = |spec: &Value| spec["volumeMode"] == "Block";
    let is_selected = match Option::deserialize(&wanted["selector"]).unwrap_or_default() {
        Some(selector) => selects(Some(&selector), |key| metadata["labels"][key].as_str()),
        None => true,
    };
    let is_free = match volume.claim() {
        Some(reserved) => reserved == [namespace, text(&claim["metadata"]["name"])],
        None => is_selected && volume.value["status"]["phase"].as_str().is_none_or(|phase| phase == "Available"),
    };
    is_free
        && metadata["deletionTimestamp"].is_null()
        && class_of(&volume.value) == class_of(claim)
        && is_block(spec) == is_block(wanted)
        && items(&wanted["accessModes"]).iter().all(|mode| items(&spec["accessModes"]).contains(mode))
}

impl Waiting<'_> {
    fn cannot_be_provisioned(&self, node: &Node, storage: &Storage) -> Option<VolumeFault> {
        let class = text(&self.class["metadata"]["name"]).to_owned();
        if driver_of(&self.class) == NO_PROVISIONER {
            return Some(VolumeFault::NoFreeVolume { class });
        }
        let unmet_in = |term: &Value| {
            items(&term["matchLabelExpressions"]).iter().find_map(|it| {
                let (key, values) = (text(&it["key"]), Vec::deserialize(&it["values"]).unwrap_or_default());
                unmet(key, "In", Some(&values), node.labels.get(key))
            })
        };
        let unmet: Option<Vec<_>> = items(&self.class["allowedTopologies"]).iter().map(unmet_in).collect();
        match unmet.filter(|unmet| !unmet.is_empty()) {
            Some(unmet) => Some(VolumeFault::Topology { class, unmet: unmet.join(" or ") }),
            None => (!storage.has_room(node, &self.class, self.size)).then_some(VolumeFault::NoCapacity { class }),
        }
    }
}

fn unmet_by(volume: &Volume, node: &Node) -> Vec<String> {
    volume.affinity.iter().flat_map(|it| unmet_in_nearest(&it.node_selector_terms, node)).collect()
}

/// Older volumes name their zones by label. A node without any such label takes every volume.
fn other_zones(of_volume: &Value, node: &Node) -> Vec<String> {
    let has_zone = ZONE_LABELS.as_flattened().iter().any(|key| node.labels.contains_key(*key));
    let keys = ZONE_LABELS.iter().filter(|_| has_zone).flat_map(|[new, old]| [(*new, *new), (*old, *new)]);
    let unmet = keys.filter_map(|(key, newer)| {
        let (zones, own) = (of_volume[key].as_str()?, node.labels.get(key).or(node.labels.get(newer)));
        own.is_none_or(|own| zones.split("__").all(|zone| zone != own)).then(|| format!("{key}={zones}"))
    });
    unmet.collect()
}
