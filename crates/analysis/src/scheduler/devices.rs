//! Dynamic resource allocation: which nodes have the devices that a Pod claims.
//!
//! Device selectors are CEL, which is not evaluated here. Only the driver name is read from a selector, so a count of
//! matching devices is an upper bound.

use std::collections::{HashMap, HashSet};
use std::fmt;

use k8s_openapi::api::core::v1 as api;
use serde::Deserialize;
use serde_json::Value;

use super::placement::unmet_in_nearest;
use super::pod::DeviceClaim;
use super::{Cause, Host, Node, Pod};
use crate::Snapshot;
use crate::values::{count, items, text};

const GROUP: &str = "resource.k8s.io";
/// Any DeviceClass can be asked for as a resource with this prefix.
const CLASS_AS_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DeviceFault {
    /// The kind that is missing: the ResourceClaim, or its template.
    Missing(&'static str),
    NoSuchClass(String),
    NoSlice {
        class: String,
    },
    TooFew {
        class: String,
        free: usize,
        wanted: usize,
    },
    /// The node requirement of the devices that are already allocated to the claim.
    Elsewhere(String),
}

impl fmt::Display for DeviceFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(kind) => write!(f, "the {kind} does not exist"),
            Self::NoSuchClass(class) => write!(f, "DeviceClass {class} does not exist"),
            Self::NoSlice { class } => write!(f, "no ResourceSlice offers a device of class {class} here"),
            Self::TooFew { class, free, wanted } => {
                write!(f, "the Pod needs {wanted} of class {class}, and {free} are free")
            }
            Self::Elsewhere(unmet) => write!(f, "the claim's allocated devices need {unmet}"),
        }
    }
}

struct Device {
    driver: String,
    is_free: bool,
    /// `None` is every node.
    nodes: Option<api::NodeSelector>,
}

impl Device {
    fn serves(&self, request: &Request, node: &Node) -> bool {
        request.driver.as_ref().is_none_or(|driver| *driver == self.driver)
            && self.nodes.iter().all(|nodes| unmet_in_nearest(&nodes.node_selector_terms, node).is_empty())
    }
}

/// The cluster's devices and their classes.
pub struct Inventory {
    classes: HashMap<String, Value>,
    /// The devices, by node name. Devices that several nodes can reach are under the empty name.
    devices: HashMap<String, Vec<Device>>,
}

impl Inventory {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut allocated = HashSet::new();
        for claim in snapshot.of_kind(GROUP, "ResourceClaim").map(|it| it.value()) {
            let results = items(&claim["status"]["allocation"]["devices"]["results"]).iter();
            let exclusive = results.filter(|it| it["adminAccess"] != true && it["shareID"].is_null());
            allocated.extend(exclusive.map(|it| ["driver", "pool", "device"].map(|key| text(&it[key]).to_owned())));
        }
        let mut devices = HashMap::<_, Vec<_>>::new();
        for slice in snapshot.of_kind(GROUP, "ResourceSlice").map(|it| it.value()["spec"].take()) {
            for device in items(&slice["devices"]) {
                let place = if slice["perDeviceNodeSelection"] == true { device } else { &slice };
                let id = [&slice["driver"], &slice["pool"]["name"], &device["name"]].map(|it| text(it).to_owned());
                devices.entry(text(&place["nodeName"]).to_owned()).or_default().push(Device {
                    driver: text(&slice["driver"]).to_owned(),
                    is_free: !allocated.contains(&id),
                    nodes: Option::deserialize(&place["nodeSelector"]).unwrap_or_default(),
                });
            }
        }
        let classes =
            snapshot.of_kind(GROUP, "DeviceClass").map(|it| (it.identity.name.clone(), it.value()["spec"].take()));
        Self { classes: classes.collect(), devices }
    }

    fn class_providing<'i>(&'i self, resource: &'i str) -> Option<&'i str> {
        let named = self.classes.iter().find(|(_, spec)| spec["extendedResourceName"] == resource);
        named.map(|(name, _)| name.as_str()).or(resource.strip_prefix(CLASS_AS_RESOURCE))
    }

    /// Takes the devices that a Pod gets on this host.
    pub fn allocate(&mut self, needs: &[Need], host: &Host<'_>) {
        for need in needs.iter().filter(|need| need.takes_devices_on(host)) {
            let met = need.alternatives.iter().find(|request| self.shortage(request, &host.node).is_none());
            let Some(request) = met.filter(|request| !request.is_admin) else { continue };
            let mut wanted = request.count.unwrap_or(usize::MAX);
            for place in [host.node.name.as_str(), ""] {
                let near = self.devices.get_mut(place).into_iter().flatten();
                for device in near.filter(|it| it.is_free && it.serves(request, &host.node)).take(wanted) {
                    (device.is_free, wanted) = (false, wanted - 1);
                }
            }
        }
    }

    fn shortage(&self, request: &Request, node: &Node) -> Option<DeviceFault> {
        let near = [node.name.as_str(), ""].into_iter().filter_map(|name| self.devices.get(name)).flatten();
        let of_class: Vec<_> = near.filter(|device| device.serves(request, node)).collect();
        let (class, free) =
            (request.class.clone(), of_class.iter().filter(|it| it.is_free || request.is_admin).count());
        let wanted = request.count.unwrap_or(of_class.len());
        match of_class.as_slice() {
            [] => Some(DeviceFault::NoSlice { class }),
            _ => (free < wanted).then_some(DeviceFault::TooFew { class, free, wanted }),
        }
    }
}

struct Request {
    class: String,
    driver: Option<String>,
    /// `None` is all that the node has.
    count: Option<usize>,
    is_admin: bool,
}

/// One request of a claim, or one resource that a DeviceClass provides.
pub struct Need {
    name: String,
    is_resource: bool,
    alternatives: Vec<Request>,
}

impl Need {
    /// If the node lists the resource as allocatable, the Pod gets it from there and takes no device.
    fn takes_devices_on(&self, host: &Host<'_>) -> bool {
        !self.is_resource || host.lacks(&self.name)
    }
}

pub struct Devices<'d> {
    inventory: &'d Inventory,
    everywhere: Vec<Cause>,
    allocated: Vec<(String, api::NodeSelector)>,
    needs: Vec<Need>,
}

impl<'d> Devices<'d> {
    pub fn of(pod: &Pod, inventory: &'d Inventory, snapshot: &Snapshot, notes: &mut Vec<String>) -> Self {
        let mut devices = Self { inventory, everywhere: Vec::new(), allocated: Vec::new(), needs: Vec::new() };
        for claim in &pod.device_claims {
            let (kind, name) = match claim {
                DeviceClaim::Named(name) => ("ResourceClaim", name),
                DeviceClaim::FromTemplate(name) => ("ResourceClaimTemplate", name),
            };
            match (snapshot.find(kind, &pod.namespace, name), snapshot.gap_in_namespace(kind, &pod.namespace)) {
                (Some(found), _) => devices.add_claim(name, &found.value(), snapshot, notes),
                (None, Some(gap)) => notes.push(format!("The {kind} {name} was not checked, because {gap}.")),
                (None, None) => devices.block(name, DeviceFault::Missing(kind)),
            }
        }
        for (name, amount) in pod.requests.iter().filter(|(name, amount)| *amount > 0 && name.contains('/')) {
            let Some(class) = inventory.class_providing(name) else { continue };
            let request = serde_json::json!({"deviceClassName": class, "count": u64::try_from(amount).ok()});
            let alternatives = vec![devices.request(&request, notes)];
            devices.needs.push(Need { name: name.to_owned(), is_resource: true, alternatives });
        }
        // A dump without ResourceSlices is ambiguous: the cluster has none, or the kind was left out. Assume the former
        // if the dump has DeviceClasses and the scheduler has refused the Pod.
        let was_dumped = !inventory.classes.is_empty() && !snapshot.missing_rights.contains_key("ResourceSlice");
        let gap = snapshot.why_incomplete("ResourceSlice").filter(|_| !(was_dumped && pod.refusal.is_some()));
        if let Some(gap) = gap.filter(|_| !devices.needs.is_empty()) {
            notes.push(format!("Free devices are not counted, because {gap}."));
            devices.needs.iter_mut().for_each(|need| need.alternatives.clear());
        }
        devices
    }

    fn block(&mut self, claim: &str, fault: DeviceFault) {
        self.everywhere.push(Cause::Device { claim: claim.to_owned(), fault });
    }

    fn add_claim(&mut self, name: &str, claim: &Value, snapshot: &Snapshot, notes: &mut Vec<String>) {
        if let Some(allocation) = claim["status"].get("allocation") {
            let nodes = Option::deserialize(&allocation["nodeSelector"]).unwrap_or_default();
            return self.allocated.extend(nodes.map(|nodes| (name.to_owned(), nodes)));
        }
        let spec = claim["spec"].get("spec").unwrap_or(&claim["spec"]);
        for request in items(&spec["devices"]["requests"]) {
            let only = std::slice::from_ref(request.get("exactly").unwrap_or(request));
            let alternatives = request["firstAvailable"].as_array().map_or(only, Vec::as_slice);
            let alternatives: Vec<_> = alternatives.iter().map(|it| self.request(it, notes)).collect();
            let is_unknown = |it: &&Request| !self.inventory.classes.contains_key(&it.class);
            match alternatives.iter().find(is_unknown).filter(|_| snapshot.why_incomplete("DeviceClass").is_none()) {
                Some(unknown) => self.block(name, DeviceFault::NoSuchClass(unknown.class.clone())),
                None => self.needs.push(Need { name: name.to_owned(), is_resource: false, alternatives }),
            }
        }
    }

    fn request(&self, request: &Value, notes: &mut Vec<String>) -> Request {
        let class = text(&request["deviceClassName"]).to_owned();
        let of_class = self.inventory.classes.get(&class).map_or(&[][..], |spec| items(&spec["selectors"]));
        let expressions = of_class.iter().chain(items(&request["selectors"])).map(|it| text(&it["cel"]["expression"]));
        let tests: Vec<_> =
            expressions.flat_map(|it| if it.contains("||") { vec![it] } else { it.split("&&").collect() }).collect();
        if tests.iter().any(|test| driver_in(test).is_none()) {
            notes.push(format!("Selectors on the attributes of devices of class {class} were not checked."));
        }
        Request {
            driver: tests.into_iter().find_map(driver_in).map(str::to_owned),
            count: (request["allocationMode"] != "All").then(|| count(&request["count"]).unwrap_or(1)),
            is_admin: request["adminAccess"] == true,
            class,
        }
    }

    pub fn into_needs(self) -> Vec<Need> {
        self.needs
    }

    /// Whether a DeviceClass provides this resource, on a node that does not have it as allocatable.
    pub fn provide(&self, resource: &str) -> bool {
        self.needs.iter().any(|need| need.is_resource && need.name == resource)
    }

    pub fn causes(&self, host: &Host<'_>) -> Vec<Cause> {
        let elsewhere = self.allocated.iter().flat_map(|(claim, nodes)| {
            let unmet = unmet_in_nearest(&nodes.node_selector_terms, &host.node);
            unmet.into_iter().map(move |unmet| (claim, DeviceFault::Elsewhere(unmet)))
        });
        let short = self.needs.iter().filter(|need| need.takes_devices_on(host)).filter_map(|need| {
            let faults: Option<Vec<_>> =
                need.alternatives.iter().map(|it| self.inventory.shortage(it, &host.node)).collect();
            Some((&need.name, faults?.into_iter().next()?))
        });
        let here = elsewhere.chain(short).map(|(claim, fault)| Cause::Device { claim: claim.clone(), fault });
        self.everywhere.iter().cloned().chain(here).collect()
    }
}

/// The name in `device.driver == "name"`.
fn driver_in(test: &str) -> Option<&str> {
    let quoted = test.trim().strip_prefix("device.driver")?.trim_start().strip_prefix("==")?.trim_start();
    quoted.strip_prefix(['"', '\''])?.strip_suffix(['"', '\'']).filter(|name| !name.contains(['"', '\'']))
}
