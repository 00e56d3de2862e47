//! Stands in for the driver of a cloud's disks, each of which can be used in one zone.

use std::thread;

use serde_json::{Value, json};

use super::Api;

pub const DRIVER: &str = "disk.example.com";
pub const ZONE: &str = "topology.kubernetes.io/zone";

impl Api {
    /// Starts a thread that makes a volume for each claim, in the zone of the node that the scheduler selects. The
    /// volume gets the node's labels.
    pub fn provision_volumes(&self) {
        let (api, lines) = (self.clone(), self.watch("PersistentVolumeClaim"));
        thread::spawn(move || {
            for event in lines.map_while(|line| serde_json::from_str::<Value>(&line).ok()) {
                api.provision(&event["object"]);
            }
        });
    }

    fn provision(&self, claim: &Value) -> Option<Value> {
        let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
        let selected = metadata["annotations"]["volume.kubernetes.io/selected-node"].as_str();
        let node = self.try_get("Node", "", selected.filter(|_| spec["volumeName"].is_null())?).ok()?;
        let (name, labels) = (format!("pvc-{}", metadata["uid"].as_str()?), &node["metadata"]["labels"]);
        let in_zone = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [labels[ZONE]]}]});
        let volume = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name, "labels": labels},
            "spec": {
                "capacity": spec["resources"]["requests"], "accessModes": spec["accessModes"],
                "storageClassName": spec["storageClassName"], "csi": {"driver": DRIVER, "volumeHandle": name},
                "claimRef": {"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
            },
        });
        // A claim has several events before it is bound, so the volume may exist.
        self.try_create(&volume, "").ok()
    }
}
