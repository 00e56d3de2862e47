//! Creates and watches the objects of a test. The tests have no kubelet, so these helpers also do a kubelet's work.

use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Api, collection, eventually};
use crate::{items, merged};

const NOT_READY: &str = "node.kubernetes.io/not-ready";

fn template(name: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "pause"}]}})
}

/// `patch` is merged into the Pod.
pub fn pod(namespace: &str, name: &str, patch: &Value) -> Value {
    let head = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}});
    merged(merged(head, &template(name)), patch)
}

/// `patch` is merged into the template, whose label `app` is the name.
pub fn workload(kind: &str, namespace: &str, name: &str, patch: &Value) -> Value {
    let (version, spec) = match kind {
        "Job" => ("batch/v1", json!({"template": {"spec": {"restartPolicy": "Never"}}})),
        _ => ("apps/v1", json!({"selector": {"matchLabels": {"app": name}}})),
    };
    let spec = merged(spec, &json!({"template": merged(template(name), patch)}));
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

/// A CustomResourceDefinition for a namespaced kind that accepts any content.
pub fn namespaced_crd(group: &str, version: &str, kind: &str) -> Value {
    let plural = kind.to_lowercase() + "s";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

/// A time in the past, in the format of Kubernetes.
pub fn seconds_ago(seconds: u64) -> String {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    Timestamp::from_second((now - seconds).cast_signed()).unwrap().to_string()
}

pub fn taint_keys(node: &Value) -> Vec<&str> {
    items(&node["spec"]["taints"]).iter().map(|taint| taint["key"].as_str().unwrap()).collect()
}

impl Api {
    pub fn add_namespace(&self, name: &str, metadata: &Value) {
        self.create(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": merged(json!({"name": name}), metadata)}),
        );
    }

    pub fn node(&self, name: &str) -> Value {
        self.get("Node", "", name)
    }

    /// Creates a Node as its kubelet, with `patch` merged in.
    pub fn register(&self, name: &str, patch: &Value) -> Value {
        let resources = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
        let metadata = json!({"name": name, "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": resources, "allocatable": resources}});
        self.as_kubelet(name).create(&merged(node, patch))
    }

    pub fn report(&self, name: &str, status: &Value) -> Value {
        self.as_kubelet(name).patch("Node", "", &format!("{name}/status"), &json!({"status": status}))
    }

    pub fn report_condition(&self, name: &str, condition: &str, status: &str) -> Value {
        self.report(name, &json!({"conditions": [{"type": condition, "status": status}]}))
    }

    /// Registers a node, turns it Ready, and waits until the controller manager has finished with it.
    pub fn add_node(&self, name: &str, patch: &Value) {
        self.register(name, patch);
        self.report_condition(name, "Ready", "True");
        eventually("the node is Ready", || {
            let node = self.node(name);
            !taint_keys(&node).contains(&NOT_READY)
                && node["metadata"]["annotations"]["node.alpha.kubernetes.io/ttl"].is_string()
                && node["metadata"]["labels"]["beta.kubernetes.io/os"].is_string()
        });
    }

    /// Creates a Pod of the app on a node, as a DaemonSet would. The Pod has the same name as the node.
    pub fn add_agent(&self, namespace: &str, app: &str, node: &str) {
        let own = json!({"metadata": {"labels": {"app": app}}, "spec": {"nodeName": node, "tolerations": [{"operator": "Exists"}]}});
        self.create(&pod(namespace, node, &own));
    }

    pub fn report_ready(&self, namespace: &str, pod: &str) {
        self.report_ready_since(namespace, pod, &seconds_ago(0));
    }

    pub fn report_ready_since(&self, namespace: &str, pod: &str, time: &str) {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": time});
        self.patch(
            "Pod",
            namespace,
            &format!("{pod}/status"),
            &json!({"status": {"phase": "Running", "conditions": [ready]}}),
        );
    }

    /// Starts a thread that reports each scheduled Pod as Ready, and finishes deleting each terminating Pod.
    pub fn run_pods(&self) {
        let (api, events) = (self.clone(), self.watch("Pod"));
        thread::spawn(move || {
            events
                .for_each(|event| api.follow_pod(&serde_json::from_str::<Value>(&event).unwrap_or_default()["object"]))
        });
    }

    /// Each request has the Pod's UID, so that it cannot affect a later Pod with the same name.
    pub(super) fn follow_pod(&self, pod: &Value) {
        let (metadata, uid) = (&pod["metadata"], json!({"uid": pod["metadata"]["uid"]}));
        let Some((namespace, name)) = metadata["namespace"].as_str().zip(metadata["name"].as_str()) else { return };
        let path = format!("{}/{name}", collection("Pod", namespace));
        if metadata["deletionGracePeriodSeconds"].as_u64() > Some(0) {
            let _ = self.send("DELETE", &path, &json!({"gracePeriodSeconds": 0, "preconditions": uid}).to_string());
        } else if pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] == "Pending" {
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            let _ =
                self.send("PATCH", &format!("{path}/status"), &json!({"metadata": uid, "status": status}).to_string());
        }
    }

    /// The number of requests so far that create or update a Node or its status.
    pub fn node_writes(&self) -> u64 {
        let count = |verb| self.metric("apiserver_request_total", &["resource=\"nodes\"", &format!("verb=\"{verb}\"")]);
        ["POST", "PUT", "PATCH"].map(count).iter().sum()
    }

    /// Waits until no Node is created or updated for a whole `period`.
    pub fn wait_for_no_node_writes(&self, period: Duration) {
        eventually("the updates of Nodes stop", || {
            let before = self.node_writes();
            thread::sleep(period);
            self.node_writes() == before
        });
    }

    pub fn label_node(&self, name: &str, labels: &Value) -> Value {
        self.patch("Node", "", name, &json!({"metadata": {"labels": labels}}))
    }

    pub fn pods_of(&self, namespace: &str, app: &str) -> Vec<Value> {
        self.list("Pod", namespace, &format!("app={app}"))
    }

    /// Waits until the scheduler has tried every Pod of the app, and found no node.
    #[track_caller]
    pub fn expect_pending(&self, namespace: &str, app: &str) {
        eventually(&format!("{app} is unschedulable"), || {
            let pods = self.pods_of(namespace, app);
            pods.iter().for_each(|pod| assert_eq!(pod["spec"]["nodeName"], Value::Null, "{app} was scheduled"));
            !pods.is_empty() && pods.iter().all(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable")
        });
    }

    /// Waits for a Pod of the app on that node, and returns it.
    #[track_caller]
    pub fn expect_on(&self, namespace: &str, app: &str, node: &str) -> Value {
        let find = || self.pods_of(namespace, app).into_iter().find(|pod| pod["spec"]["nodeName"] == node);
        let mut found = None;
        eventually(&format!("{app} is on {node}"), || {
            found = find();
            found.is_some()
        });
        found.unwrap()
    }

    /// Returns `desiredNumberScheduled`, after the DaemonSet controller has seen the latest template.
    pub fn wanted_by_daemon_set(&self, namespace: &str, name: &str) -> u64 {
        let get = || self.get("DaemonSet", namespace, name);
        eventually("the DaemonSet is observed", || {
            let found = get();
            found["status"]["observedGeneration"] == found["metadata"]["generation"]
        });
        get()["status"]["desiredNumberScheduled"].as_u64().unwrap()
    }
}
