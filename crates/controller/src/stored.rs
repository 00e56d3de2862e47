//! The objects that the controller may write: Nodes, and Pods that are not yet scheduled.

use std::fmt;

/// An object that the controller may write.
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
    /// Text takes a tenth of the memory of a tree, and is what `core` reads.
    pub json: Box<str>,
    /// For a Node: see `pruning::reported`.
    pub reported: Vec<u64>,
}
