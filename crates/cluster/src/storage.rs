//! Claims, volumes, their classes and their CSI drivers.

use serde::Deserialize;

use crate::{Labels, Name, NodeSelector, NodeTerm, Quantity, Selector};

/// Each in-tree provisioner, with the CSI driver that replaces it.
const MIGRATED: [[&str; 2]; 4] = [
    ["kubernetes.io/aws-ebs", "ebs.csi.aws.com"],
    ["kubernetes.io/azure-disk", "disk.csi.azure.com"],
    ["kubernetes.io/azure-file", "file.csi.azure.com"],
    ["kubernetes.io/gce-pd", "pd.csi.storage.gke.io"],
];

#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: Name,
    pub annotations: Annotations,
}

#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Annotations {
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    older_class: Option<Name>,
    /// The scheduler writes this on a claim once it has chosen a node, and then waits for the provisioner.
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    pub selected_node: Option<Name>,
    #[serde(rename = "storageclass.kubernetes.io/is-default-class")]
    is_default: Option<Name>,
    #[serde(rename = "storageclass.beta.kubernetes.io/is-default-class")]
    is_older_default: Option<Name>,
}

#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Status {
    pub phase: Option<Name>,
}

#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Size {
    pub storage: Quantity,
}

#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub metadata: Metadata,
    pub spec: ClaimSpec,
    pub status: Status,
}

#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    storage_class_name: Option<Name>,
    volume_name: Option<Name>,
    pub access_modes: Box<[Name]>,
    pub volume_mode: VolumeMode,
    pub selector: Option<Selector>,
    pub resources: Requests,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Requests {
    pub requests: Size,
}

impl Claim {
    /// An empty name asks for no class, and `None` for the default.
    pub fn class(&self) -> Option<Name> {
        self.metadata.annotations.older_class.or(self.spec.storage_class_name)
    }

    pub fn volume(&self) -> Option<Name> {
        self.spec.volume_name.filter(|name| !name.is_empty())
    }

    pub fn is_in_phase(&self, phase: &str) -> bool {
        self.status.phase.is_some_and(|own| own == phase)
    }

    pub fn has_only_mode(&self, mode: &str) -> bool {
        matches!(*self.spec.access_modes, [only] if only == mode)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    metadata: Metadata,
    pub spec: VolumeSpec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    storage_class_name: Option<Name>,
    pub capacity: Size,
    pub access_modes: Box<[Name]>,
    pub volume_mode: VolumeMode,
    pub claim_ref: Option<ClaimRef>,
    pub node_affinity: VolumeAffinity,
    csi: Option<Disk>,
    aws_elastic_block_store: Option<InlineDisk>,
    azure_disk: Option<InlineDisk>,
    azure_file: Option<InlineDisk>,
    gce_persistent_disk: Option<InlineDisk>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    pub namespace: Name,
    pub name: Name,
}

#[derive(Default, Deserialize)]
pub struct VolumeAffinity {
    pub required: Option<crate::Intern<NodeSelector>>,
}

/// A volume, as its driver knows it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    pub driver: Name,
    pub volume_handle: Name,
}

/// An in-tree volume source.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct InlineDisk {
    #[serde(
        alias = "volumeID",
        alias = "diskURI",
        alias = "shareName",
        alias = "pdName",
        alias = "iqn",
        alias = "image"
    )]
    pub id: Name,
    pub read_only: bool,
}

impl Volume {
    pub fn class(&self) -> Option<Name> {
        self.metadata.annotations.older_class.or(self.spec.storage_class_name)
    }

    pub fn disk(&self) -> Option<Disk> {
        let spec = &self.spec;
        let sources = [spec.aws_elastic_block_store, spec.azure_disk, spec.azure_file, spec.gce_persistent_disk];
        let migrated = |(source, [_, driver]): (Option<InlineDisk>, [&str; 2])| {
            source.map(|source| Disk { driver: driver.into(), volume_handle: source.id })
        };
        spec.csi.or_else(|| sources.into_iter().zip(MIGRATED).find_map(migrated))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    metadata: Metadata,
    provisioner: Name,
    volume_binding_mode: Name,
    pub allowed_topologies: Vec<NodeTerm>,
}

impl StorageClass {
    pub fn driver(&self) -> Name {
        MIGRATED.iter().find(|[own, _]| *own == self.provisioner).map_or(self.provisioner, |[_, new]| (*new).into())
    }

    pub fn has_provisioner(&self) -> bool {
        self.provisioner != "kubernetes.io/no-provisioner"
    }

    pub fn waits_for_pod(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    pub fn is_default(&self) -> bool {
        let Annotations { is_default, is_older_default, .. } = self.metadata.annotations;
        [is_default, is_older_default].iter().flatten().any(|it| *it == "true")
    }
}

/// The many kinds of which only the spec is read.
#[derive(Default, Deserialize)]
pub struct WithSpec<T> {
    #[serde(default)]
    pub spec: T,
}

pub type CsiNode = WithSpec<NodeDrivers>;
pub type CsiDriver = WithSpec<DriverSpec>;
pub type Attachment = WithSpec<AttachmentSpec>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeDrivers {
    pub drivers: Vec<NodeDriver>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeDriver {
    pub name: Name,
    pub allocatable: DriverLimit,
}

#[derive(Default, Deserialize)]
pub struct DriverLimit {
    pub count: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DriverSpec {
    /// Whether the driver publishes how much room it has.
    pub storage_capacity: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSpec {
    pub node_name: Name,
    pub source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSource {
    pub persistent_volume_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    pub storage_class_name: Name,
    pub node_topology: Option<Selector>,
    capacity: Quantity,
    maximum_volume_size: Option<Quantity>,
}

impl Capacity {
    pub fn largest_volume(&self) -> Quantity {
        self.maximum_volume_size.unwrap_or(self.capacity)
    }
}

/// Each label, with its deprecated name.
pub const ZONE_LABELS: [[&str; 2]; 2] = [
    [crate::ZONE_LABEL, "failure-domain.beta.kubernetes.io/zone"],
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
];

/// Older volumes name their zones by label. Returns each such label, with the newer name of its key.
pub fn zones_in(labels: &Labels) -> impl Iterator<Item = (Name, Name, &'static str)> {
    labels.iter().filter_map(|(key, zones)| Some((key, zones, ZONE_LABELS.iter().find(|it| it.contains(&&*key))?[0])))
}
