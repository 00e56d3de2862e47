//! Dynamic resource allocation: which nodes have the devices that a Pod claims.
//!
//! Device selectors are CEL, which is not evaluated here. Only the driver name is read from a selector, so a count of
//! matching devices is an upper bound.

use std::collections::BTreeMap;

use foldhash::HashMap;
use policy_cluster::devices::{self, ClaimTemplate, DeviceClaim, DeviceClass, DeviceSelector, Slice};
use policy_cluster::{Intern, Name, NodeSelector, Snapshot};

use super::placement::close_unselected;
use super::{ClaimKey, Obstacles};
use crate::pod_index::Key;
use crate::{Cause, DeviceFault, Doubt, NodeId, NodeSet, Pod, State};

/// Any DeviceClass can be asked for as a resource with this prefix.
const CLASS_AS_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

struct Device {
    driver: Name,
    /// Where both are `None`, every node can reach the device.
    node: Option<Name>,
    nodes: Option<Intern<NodeSelector>>,
    users: i32,
}

#[derive(Clone, Default)]
pub struct Allocation {
    /// Indexes into the inventory.
    devices: Vec<usize>,
    nodes: Option<Intern<NodeSelector>>,
    /// The Pod that the claim was created for.
    owner: Option<Name>,
}

#[derive(Default)]
pub struct Inventory {
    devices: Vec<Device>,
    allocations: HashMap<ClaimKey, Allocation>,
}

impl Inventory {
    pub fn new(snapshot: &Snapshot) -> Self {
        let (mut inventory, mut places) = (Self::default(), HashMap::default());
        for slice in snapshot.all::<Slice>().map(|it| &it.body.spec) {
            for device in &slice.devices {
                places.insert([slice.driver, slice.pool.name, device.name], inventory.devices.len());
                let (node, nodes) =
                    (slice.node_name.or(device.node_name), slice.node_selector.or(device.node_selector));
                inventory.devices.push(Device { driver: slice.driver, node, nodes, users: 0 });
            }
        }
        for claim in snapshot.all::<DeviceClaim>() {
            let Some(given) = &claim.status.allocation else { continue };
            let exclusive = given.devices.results.iter().filter(|it| it.is_exclusive());
            let devices = exclusive.filter_map(|it| places.get(&[it.driver, it.pool, it.device]).copied()).collect();
            let (nodes, owner) = (given.node_selector, claim.object.controller.map(|it| it.identity.name));
            inventory
                .replace((claim.object.identity.namespace, claim.name()), Some(Allocation { devices, nodes, owner }));
        }
        inventory
    }

    /// Returns the claim's earlier allocation.
    pub fn replace(&mut self, claim: ClaimKey, allocation: Option<Allocation>) -> Option<Allocation> {
        let earlier = self.allocations.remove(&claim);
        for (allocation, sign) in [(&earlier, -1), (&allocation, 1)] {
            allocation.iter().flat_map(|it| &it.devices).for_each(|device| self.devices[*device].users += sign);
        }
        self.allocations.extend(allocation.map(|it| (claim, it)));
        earlier
    }
}

struct Request {
    class: Name,
    driver: Option<&'static str>,
    /// `None` is all that the node has.
    count: Option<usize>,
    is_admin: bool,
}

impl Request {
    fn fault(&self, [all, free]: [usize; 2]) -> Option<DeviceFault> {
        let (class, wanted) = (self.class, self.count.unwrap_or(all));
        if all == 0 {
            Some(DeviceFault::NoSlice { class })
        } else {
            (free < wanted).then_some(DeviceFault::TooFew { class, free, wanted })
        }
    }
}

/// One request of a claim, or one resource that a DeviceClass provides.
pub struct Need {
    name: Name,
    pub claim: ClaimKey,
    owner: Option<Name>,
    /// If a node lists the resource as allocatable, the Pod gets it from there and takes no device.
    nodes: NodeSet,
    alternatives: Vec<Request>,
}

pub fn filter(state: &State<'_>, pod: &Pod<'_>, found: &mut Obstacles) {
    for need in state.needs(pod, found) {
        let counts: Vec<_> = need.alternatives.iter().map(|request| state.count_devices(request)).collect();
        let mut by_fault = BTreeMap::<_, NodeSet>::new();
        for node in need.nodes.iter() {
            let faults = need.alternatives.iter().zip(&counts).map(|(request, counts)| request.fault(counts[node]));
            if let Some(first) = faults.collect::<Option<Vec<_>>>().and_then(|faults| faults.into_iter().next()) {
                by_fault.entry(first).or_default().insert(node);
            }
        }
        by_fault
            .into_iter()
            .for_each(|(fault, nodes)| found.take(&nodes, || Cause::Device { claim: need.name, fault }));
    }
}

impl State<'_> {
    pub(super) fn class_providing(&self, resource: Name) -> Option<Name> {
        let mut classes = resource.contains('/').then(|| self.snapshot.all::<DeviceClass>())?;
        let named = classes.find(|class| class.spec.extended_resource_name == Some(resource)).map(|it| it.name());
        named.or(resource.strip_prefix(CLASS_AS_RESOURCE).map(Name::from))
    }

    pub(crate) fn device_needs(&self, pod: &Pod<'_>) -> Vec<Need> {
        self.needs(pod, &mut Obstacles::default())
    }

    /// What the Pod still has to be allocated. What is wrong or settled already goes to `found`.
    fn needs(&self, pod: &Pod<'_>, found: &mut Obstacles) -> Vec<Need> {
        let (snapshot, namespace, mut needs) = (self.snapshot, pod.namespace(), Vec::new());
        let of_pod = |name| (namespace, format!("{}-{name}", pod.name).into());
        for entry in &pod.spec.mounts.devices {
            let (kind, name, stored) =
                match (entry.resource_claim_name, entry.resource_claim_template_name.unwrap_or_default()) {
                    (Some(name), _) => {
                        ("ResourceClaim", name, snapshot.named::<DeviceClaim>(namespace, name).map(|it| it.body))
                    }
                    (None, name) => (
                        "ResourceClaimTemplate",
                        name,
                        snapshot.named::<ClaimTemplate>(namespace, name).map(|it| &it.body.spec),
                    ),
                };
            let claim = entry.resource_claim_name.map_or_else(|| of_pod(entry.name), |name| (namespace, name));
            let cause = |fault| Cause::Device { claim: name, fault };
            if let Some(allocation) = self.inventory.allocations.get(&claim) {
                let elsewhere = |unmet| cause(DeviceFault::Elsewhere(unmet));
                allocation.nodes.iter().for_each(|it| close_unselected(self.nodes(), it, elsewhere, found));
                continue;
            }
            match (stored, snapshot.gap_in_namespace(kind, &namespace)) {
                (None, Some(gap)) => found.doubts.push(Doubt::DeviceClaim { kind, name, gap }),
                (None, None) => found.close_all(cause(DeviceFault::Missing(kind))),
                (Some(_), _) => {}
            }
            for wanted in stored.iter().flat_map(|it| &it.spec.devices.requests) {
                let read = |it: &devices::Request| Request {
                    count: it.count(),
                    is_admin: it.admin_access,
                    ..self.request(it.device_class_name, &it.selectors, &mut found.doubts)
                };
                let alternatives: Vec<_> = wanted.alternatives().iter().map(read).collect();
                let is_unknown = |it: &&Request| snapshot.named::<DeviceClass>(namespace, it.class).is_none();
                let owner = entry.resource_claim_template_name.map(|_| pod.name);
                match alternatives.iter().find(is_unknown).filter(|_| snapshot.why_incomplete("DeviceClass").is_none())
                {
                    Some(unknown) => found.close_all(cause(DeviceFault::NoSuchClass(unknown.class))),
                    None => needs.push(Need { name, claim, owner, nodes: self.nodes().all.clone(), alternatives }),
                }
            }
        }
        for (name, amount) in pod.requests.iter().filter(|(_, amount)| *amount > 0) {
            let Some(class) = self.class_providing(name) else { continue };
            let alternatives =
                vec![Request { count: Some(amount as usize), ..self.request(class, &[], &mut found.doubts) }];
            needs.push(Need {
                name,
                claim: of_pod(name),
                owner: Some(pod.name),
                nodes: self.lacking(name),
                alternatives,
            });
        }
        // A dump without ResourceSlices is ambiguous: the cluster has none, or the kind was left out. Assume the former
        // if the dump has DeviceClasses and the scheduler has refused the Pod.
        let was_dumped =
            || snapshot.all::<DeviceClass>().next().is_some() && !snapshot.unlisted().contains_key("ResourceSlice");
        if !needs.is_empty()
            && let Some(gap) = snapshot.why_incomplete("ResourceSlice")
            && !(was_dumped() && pod.refusal().is_some())
        {
            found.doubts.push(Doubt::FreeDevices { gap });
            needs.clear();
        }
        needs
    }

    fn request(&self, class: Name, own: &[DeviceSelector], doubts: &mut Vec<Doubt>) -> Request {
        let of_class = self.snapshot.named::<DeviceClass>(class, class).map_or(&[][..], |it| &it.body.spec.selectors);
        let expressions = of_class.iter().chain(own).map(|it| it.cel.expression.as_str());
        let tests = expressions.flat_map(|it| if it.contains("||") { vec![it] } else { it.split("&&").collect() });
        let drivers: Vec<_> = tests.map(driver_in).collect();
        doubts.extend(drivers.contains(&None).then_some(Doubt::DeviceAttributes { class }));
        Request { class, driver: drivers.into_iter().flatten().next(), count: None, is_admin: false }
    }

    fn devices_for<'a>(&'a self, request: &'a Request) -> impl Iterator<Item = (usize, &'a Device)> {
        self.inventory
            .devices
            .iter()
            .enumerate()
            .filter(|(_, it)| request.driver.is_none_or(|driver| it.driver == driver))
    }

    /// By node: how many devices suit the request, and how many of those are free.
    fn count_devices(&self, request: &Request) -> Vec<[usize; 2]> {
        let (nodes, mut by_place) = (self.nodes(), HashMap::<_, [usize; 2]>::default());
        for (_, device) in self.devices_for(request) {
            let [all, free] = by_place.entry((device.node, device.nodes)).or_default();
            (*all, *free) = (*all + 1, *free + usize::from(device.users == 0 || request.is_admin));
        }
        let mut counts = vec![[0; 2]; nodes.places()];
        for (place, [all, free]) in by_place {
            let reach = match place {
                (Some(name), _) => nodes.id_of(name).into_iter().collect(),
                (None, selector) => selector.map_or(nodes.all.clone(), |it| nodes.selected_by(&it)),
            };
            reach.iter().for_each(|node| counts[node] = [counts[node][0] + all, counts[node][1] + free]);
        }
        counts
    }

    /// The claim's allocation once the need is met on this node.
    pub(crate) fn allocation_for(&self, need: &Need, id: NodeId) -> Option<Allocation> {
        let node = &self.nodes()[id];
        let is_met =
            |request: &&Request| need.nodes.contains(id) && request.fault(self.count_devices(request)[id]).is_none();
        let request = need.alternatives.iter().find(is_met).filter(|request| !request.is_admin)?;
        let is_near =
            |it: &Device| it.node.is_none_or(|it| it == node.name) && it.nodes.is_none_or(|it| it.selects(node));
        let mut allocation = self.inventory.allocations.get(&need.claim).cloned().unwrap_or_default();
        let free = self.devices_for(request).filter(|(_, it)| it.users == 0 && is_near(it));
        for (index, device) in free.take(request.count.unwrap_or(usize::MAX)) {
            allocation.devices.push(index);
            allocation.nodes =
                device.node.map(|name| NodeSelector::of_node(name).into()).or(allocation.nodes).or(device.nodes);
        }
        Some(Allocation { owner: need.owner, ..allocation })
    }

    /// The claims that no Pod uses any more, now that this Pod is gone.
    pub(crate) fn claims_freed_by(&self, pod: &Pod<'_>) -> Vec<ClaimKey> {
        let (namespace, mounts) = (pod.namespace(), &pod.spec.mounts);
        if mounts.devices.is_empty() && pod.requests.iter().all(|(name, _)| self.class_providing(name).is_none()) {
            return Vec::new();
        }
        let is_freed = |&(&(home, name), allocation): &(&ClaimKey, &Allocation)| {
            let is_its = allocation.owner == Some(pod.name)
                || mounts.devices.iter().any(|it| it.resource_claim_name == Some(name));
            home == namespace
                && is_its
                && self.index.get(Key::DeviceClaim(home, name)).all(|user| self[user].occupied().is_none())
        };
        self.inventory.allocations.iter().filter(is_freed).map(|(claim, _)| *claim).collect()
    }
}

/// The name in `device.driver == "name"`.
fn driver_in(test: &str) -> Option<&str> {
    let quoted = test.trim().strip_prefix("device.driver")?.trim_start().strip_prefix("==")?.trim_start();
    quoted.strip_prefix(['"', '\''])?.strip_suffix(['"', '\'']).filter(|name| !name.contains(['"', '\'']))
}
