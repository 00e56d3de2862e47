//! One Kubernetes object: what every kind has, the typed fields of its own kind, and its JSON.

use std::any::Any;
use std::fmt;
use std::ops::Deref;

use serde_json::Value;

use crate::document::Document;
use crate::{Identity, Intern, Labels, Name, Pod, QualifiedIdentity, Time, shadows_built_in};

/// Where an object comes from, for messages.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// A file, or words such as `in the cluster`.
    pub source: Name,
    /// Counted from 1; 0 where there are no lines.
    pub line: u32,
    /// For an item of a list that shares its line with another, its number from 1. Otherwise 0.
    pub item: u32,
}

impl Origin {
    pub fn in_cluster() -> Self {
        Self { source: "in the cluster".into(), ..Self::default() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { source, line: 0, .. } => write!(f, "{source}"),
            Self { source, line, item: 0 } => write!(f, "{source}:{line}"),
            Self { source, line, item } => write!(f, "{source}:{line}, item {item}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub identity: Identity,
    pub api_version: Name,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Deletion {
    /// When the object's grace period ends. `None` if nobody has deleted the object.
    pub due: Option<Time>,
    /// Whether the grace period has been set to 0, as a kubelet does once it has stopped a Pod.
    pub has_no_grace: bool,
    pub finalizers: Vec<Name>,
}

/// Why the fields of an object's kind cannot be read.
pub(crate) struct Unreadable(pub String);

/// A Kubernetes object from a manifest, a dump or a cluster.
pub struct Object {
    pub identity: Identity,
    pub api_version: Name,
    pub group: Name,
    pub labels: Intern<Labels>,
    /// The owner that controls the object.
    pub controller: Option<Intern<Owner>>,
    pub created: Option<Time>,
    pub deletion: Intern<Deletion>,
    /// Whether the object comes from a cluster, and not from a manifest.
    pub is_stored: bool,
    /// Whether the object is a manifest that a forecast has put among the objects of a cluster.
    pub is_applied: bool,
    /// The admission request that the object was captured in, if any.
    pub request: Option<Box<Value>>,
    pub origin: Origin,
    pub(crate) has_name: bool,
    pub(crate) is_mirror: bool,
    /// A hash of the UID, or 0.
    pub(crate) uid: u32,
    pub(crate) resource_version: u64,
    pub(crate) body: Box<dyn Any + Send + Sync>,
    pub(crate) document: Document,
}

/// An object, with the fields of its kind.
pub struct Typed<'s, T> {
    pub object: &'s Object,
    pub body: &'s T,
}

impl<T> Clone for Typed<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Typed<'_, T> {}

impl<T> Deref for Typed<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.body
    }
}

impl<T> Typed<'_, T> {
    pub fn name(&self) -> Name {
        self.object.identity.name
    }
}

impl Object {
    /// `None` if the object is of another kind, or cannot be read.
    pub fn get<T: Any>(&self) -> Option<Typed<'_, T>> {
        Some(Typed { object: self, body: self.body.downcast_ref()? })
    }

    pub fn pod(&self) -> Option<&Pod> {
        self.body.downcast_ref()
    }

    pub fn why_unreadable(&self) -> Option<&str> {
        self.body.downcast_ref().map(|Unreadable(cause)| cause.as_str())
    }

    /// The whole object, for admission and for showing it. The items of a typed list have no apiVersion and kind.
    pub fn json(&self) -> String {
        self.document.text()
    }

    pub fn value(&self) -> Value {
        // Parsing fails only for JSON that is nested too deeply, and every reader rejects such JSON earlier.
        serde_json::from_str(&self.json()).unwrap_or_default()
    }

    pub fn is_core(&self, kind: &str) -> bool {
        self.identity.kind == kind && self.api_version == "v1"
    }

    pub fn is_being_deleted(&self) -> bool {
        self.deletion.due.is_some()
    }

    /// The node of a Pod that is bound.
    pub fn node_name(&self) -> Option<Name> {
        self.pod()?.node
    }

    /// Whether the object is a Pod that has succeeded or failed.
    pub fn has_ended(&self) -> bool {
        self.pod().is_some_and(Pod::has_ended)
    }

    /// The owner's API group is ignored, as in the policy, because OpenKruise's DaemonSet pins its Pods to nodes in the
    /// same way.
    pub fn is_daemon_pod(&self) -> bool {
        self.controller.is_some_and(|owner| owner.identity.kind == "DaemonSet")
    }

    /// A kubelet runs such a Pod from a file, whatever the API server says.
    pub fn is_mirror_pod(&self) -> bool {
        self.controller.map_or(self.is_mirror, |owner| owner.identity.kind == "Node")
    }

    pub fn is_stored_pod(&self) -> bool {
        self.is_core("Pod") && self.is_stored
    }

    pub fn is_unscheduled_pod(&self) -> bool {
        self.pod().is_some_and(|pod| pod.node.is_none() && !pod.has_ended()) && !self.is_being_deleted()
    }

    pub fn group_and_version(&self) -> (&'static str, &'static str) {
        let api_version = self.api_version.as_str();
        api_version.split_once('/').unwrap_or(("", api_version))
    }

    pub fn qualified_identity(&self) -> QualifiedIdentity {
        QualifiedIdentity { identity: self.identity, group: self.group }
    }

    /// Whether the object is a custom resource with the name of a built-in kind.
    pub fn shadows_built_in(&self) -> bool {
        shadows_built_in(&self.group, &self.identity.kind)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.qualified_identity(), self.origin)
    }
}
