//! The only interface through which the policy reads the cluster and the clock.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;

use crate::json;
use crate::model::timestamp;

/// Reads objects from the cluster. An error says why the look-up failed, and is shown in a warning.
pub trait Cluster {
    fn namespace(&self, name: &str) -> Result<Metadata, String>;

    /// Returns the Pods of the namespace that match the selector and are on `node`. It may return other Pods too.
    ///
    /// The query sent to the host must never name the node, because Kubewarden starts a watch for each distinct query
    /// and never stops it.
    fn pods(&self, namespace: &str, label_selector: &str, node: &str) -> Result<Vec<Pod>, String>;

    /// Seconds since the Unix epoch.
    fn now(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs().cast_signed())
    }
}

/// A `Cluster` in which every look-up fails.
pub struct NoCluster;

impl Cluster for NoCluster {
    fn namespace(&self, _: &str) -> Result<Metadata, String> {
        Err("there is no cluster".to_owned())
    }

    fn pods(&self, _: &str, _: &str, _: &str) -> Result<Vec<Pod>, String> {
        Err("there is no cluster".to_owned())
    }
}

/// The parts of an object's `metadata` that decisions read.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub labels: Option<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
    pub deletion_timestamp: Option<String>,
}

impl Metadata {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }
}

/// The few fields of a Pod that say whether it is ready on a node.
#[derive(Clone, Deserialize)]
pub struct Pod {
    metadata: Option<Metadata>,
    spec: Option<PodSpec>,
    status: Option<PodStatus>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
}

#[derive(Clone, Deserialize)]
struct PodStatus {
    conditions: Option<Vec<PodCondition>>,
}

#[derive(Clone, Deserialize)]
struct PodCondition {
    r#type: String,
    status: String,
    #[serde(rename = "lastTransitionTime")]
    since: Option<String>,
}

impl Pod {
    /// Reads the Pods of a PodList that may be on `node`. Only Pods whose text contains the node's name are parsed,
    /// because most Pods are on other nodes.
    pub fn in_list(list: &[u8], node: &str) -> Option<Vec<Self>> {
        let name = serde_json::to_vec(node).ok()?;
        let finder = memchr::memmem::Finder::new(&name);
        let naming = json::inner_objects(list)?.into_iter().filter(|pod| finder.find(pod).is_some());
        naming.map(|pod| serde_json::from_slice(pod).ok()).collect()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.as_ref()?.label(key)
    }

    pub fn node_name(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref()
    }

    pub fn is_ready_on(&self, node: &str) -> bool {
        self.node_name() == Some(node)
            && self.metadata.as_ref().is_none_or(|metadata| metadata.deletion_timestamp.is_none())
            && self.ready_condition().is_some()
    }

    /// When the Pod became Ready, in seconds since the Unix epoch.
    pub(crate) fn ready_since(&self) -> Option<i64> {
        timestamp::parse_seconds(self.ready_condition()?.since.as_deref()?)
    }

    fn ready_condition(&self) -> Option<&PodCondition> {
        let conditions = self.status.as_ref()?.conditions.as_deref()?;
        conditions.iter().find(|condition| condition.r#type == "Ready" && condition.status == "True")
    }
}
