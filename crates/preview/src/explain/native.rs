//! Asking the policy's own code what its module does not tell: which rules match, and what a gate waits for.

use std::time::{SystemTime, UNIX_EPOCH};

use bumpalo::Bump;
use policy_host::Objects;
use policy_native::cluster::{Cluster, Metadata, Pod};
use policy_native::json::Json;
use policy_native::model::Request;
use serde::Deserialize;
use serde_json::Value;

use crate::manifests::Manifest;

/// A write that leaves `object` as it is. Unlike a Node's registration, it lets a gate see Pods.
pub fn request<'a>(manifest: &'a Manifest, object: &Value, arena: &'a Bump) -> Request<'a> {
    let object = Json::parse(arena.alloc_str(&object.to_string()), arena).ok();
    Request {
        group: manifest.group_and_version().0,
        kind: &manifest.identity.kind,
        namespace: &manifest.identity.namespace,
        subresource: "",
        is_update: true,
        user_info: None,
        object,
        old_object: object,
    }
}

/// What `Simulation::visible_to` shows.
pub struct Visible(pub Objects);

impl Cluster for Visible {
    fn namespace(&self, _: &str) -> Result<Metadata, String> {
        let namespace = self.0.0.first().ok_or("it is not among the inputs")?;
        Metadata::deserialize(&namespace["metadata"]).map_err(|error| error.to_string())
    }

    fn pods(&self, namespace: &str, _: &str) -> Result<Vec<Pod>, String> {
        let pods = self.0.0.iter().filter(|pod| pod["metadata"]["namespace"] == namespace);
        pods.map(|pod| Pod::deserialize(pod).map_err(|error| error.to_string())).collect()
    }

    fn now(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs().cast_signed())
    }
}
