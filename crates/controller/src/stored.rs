//! The objects that the controller may update: Nodes, and Pods that are not yet scheduled.

use std::fmt;

/// Identifies an object that the controller may update.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Node(String),
    Pod { namespace: String, name: String },
}

impl Key {
    pub fn kind(&self) -> &'static str {
        if matches!(self, Self::Node(_)) { "Node" } else { "Pod" }
    }

    pub fn name(&self) -> &str {
        let (Self::Node(name) | Self::Pod { name, .. }) = self;
        name
    }

    pub fn namespace(&self) -> Option<&str> {
        if let Self::Pod { namespace, .. } = self { Some(namespace) } else { None }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace().map(|it| format!("{it}/")).unwrap_or_default();
        write!(f, "{} {namespace}{}", self.kind(), self.name())
    }
}

pub struct Stored {
    pub key: Key,
    pub uid: String,
    pub version: String,
    /// JSON text needs a tenth of the memory of a parsed tree, and `core` reads text.
    pub json: Box<str>,
    /// Empty for a Pod. For a Node, see `pruning::kubelet_hashes`.
    pub kubelet_hashes: Vec<u64>,
}
