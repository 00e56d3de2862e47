//! The kinds of dynamic resource allocation.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::spec::Named;
use crate::storage::WithSpec;
use crate::{Intern, Name, NodeSelector};

pub type DeviceClass = WithSpec<ClassSpec>;
pub type Slice = WithSpec<SliceSpec>;
pub type ClaimTemplate = WithSpec<DeviceClaim>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassSpec {
    pub selectors: Vec<DeviceSelector>,
    pub extended_resource_name: Option<Name>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    pub cel: Cel,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Cel {
    pub expression: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpec {
    pub driver: Name,
    pub pool: Named,
    pub node_name: Option<Name>,
    pub node_selector: Option<Intern<NodeSelector>>,
    pub devices: Vec<Device>,
}

/// A device names its nodes only if its slice does not.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub name: Name,
    pub node_name: Option<Name>,
    pub node_selector: Option<Intern<NodeSelector>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClaimSpec {
    pub devices: Devices,
}

/// A spec has requests, and an allocation has results.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Devices {
    pub requests: Vec<Request>,
    pub results: Vec<Allocated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    exactly: Option<Box<Request>>,
    first_available: Vec<Request>,
    pub device_class_name: Name,
    pub selectors: Vec<DeviceSelector>,
    allocation_mode: Name,
    count: Option<usize>,
    pub admin_access: bool,
}

impl Request {
    /// The best first.
    pub fn alternatives(&self) -> &[Self] {
        match self.first_available.as_slice() {
            [] => std::slice::from_ref(self.exactly.as_deref().unwrap_or(self)),
            alternatives => alternatives,
        }
    }

    /// `None` is all that the node has.
    pub fn count(&self) -> Option<usize> {
        (self.allocation_mode != "All").then(|| self.count.unwrap_or(1))
    }
}

#[derive(Default, Deserialize)]
pub struct ClaimStatus {
    pub allocation: Option<Allocation>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allocation {
    pub devices: Devices,
    pub node_selector: Option<Intern<NodeSelector>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allocated {
    pub driver: Name,
    pub pool: Name,
    pub device: Name,
    admin_access: bool,
    #[serde(rename = "shareID")]
    share_id: Option<IgnoredAny>,
}

impl Allocated {
    pub fn is_exclusive(&self) -> bool {
        !self.admin_access && self.share_id.is_none()
    }
}
