//! A stand-in for Kubewarden's controller, which gives each ClusterAdmissionPolicy a webhook as it comes and goes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::server::{Host, Served};
use super::{Api, ControlPlane, collection, free_port, install};
use crate::{MODULE, merged, path, run};

const POLICY: &str = "ClusterAdmissionPolicy";
const WEBHOOKS: &str = "MutatingWebhookConfiguration";

pub struct Kubewarden {
    pub port: u16,
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    _running: tokio::runtime::Runtime,
}

impl Kubewarden {
    /// Its webhooks never see the `hidden` namespaces.
    pub fn start(plane: &ControlPlane, hidden: &'static [&'static str]) -> Self {
        add_crd(plane);
        plane.api.add_namespace("kubewarden", &json!({}));
        plane.kubectl(
            &format!(
                "create secret generic kubewarden-ca -n kubewarden --from-file=ca.crt={}",
                plane.file("tls.crt").display()
            ),
            "",
        );
        let (host, port, is_over) = (Host::new(plane.api.clone()), free_port(), Arc::new(AtomicBool::new(false)));
        let running = host.listen(plane, port);
        let client = json!({"url": format!("https://127.0.0.1:{port}"), "caBundle": BASE64_STANDARD.encode(std::fs::read(plane.file("tls.crt")).unwrap())});
        let (api, over) = (plane.api.clone(), is_over.clone());
        let thread = thread::spawn(move || {
            let mut served = HashMap::new();
            while !over.load(Ordering::Relaxed) {
                reconcile(&api, &host, &client, hidden, &mut served);
                thread::sleep(Duration::from_millis(200));
            }
        });
        Self { port, is_over, thread: Some(thread), _running: running }
    }
}

impl Drop for Kubewarden {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        let _ = self.thread.take().unwrap().join();
    }
}

/// Kubewarden's own, where `KUBEWARDEN_CRDS` names them.
fn add_crd(plane: &ControlPlane) {
    if let Some(folder) = std::env::var("KUBEWARDEN_CRDS").ok().filter(|folder| !folder.is_empty()) {
        run(plane.command("kubectl").args(["create", "-f", &folder]), "");
    } else {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        plane.api.create(&json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "clusteradmissionpolicies.policies.kubewarden.io"},
            "spec": {"group": "policies.kubewarden.io", "scope": "Cluster", "names": {"kind": POLICY, "plural": "clusteradmissionpolicies"},
                     "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]},
        }));
    }
    plane.kubectl("wait --for=condition=Established crd --all --timeout=120s", "");
}

/// `served` has the spec that each policy was last served with.
fn reconcile(api: &Api, host: &Host, client: &Value, hidden: &[&str], served: &mut HashMap<String, Value>) {
    let policies = api.list(POLICY, "", "");
    let id_of = |policy: &Value| format!("clusterwide-{}", policy["metadata"]["name"].as_str().unwrap());
    for (id, _) in served.extract_if(|id, _| policies.iter().all(|policy| id_of(policy) != *id)) {
        api.delete(WEBHOOKS, "", &id);
    }
    for policy in policies {
        let own = Served { id: id_of(&policy), module: path(MODULE), spec: policy["spec"].clone() };
        if served.insert(own.id.clone(), own.spec.clone()).as_ref() != Some(&own.spec) {
            host.serve(&own);
            let client = merged(
                client.clone(),
                &json!({"url": format!("{}/validate/{}", client["url"].as_str().unwrap(), own.id)}),
            );
            let webhook = merged(
                install::webhook(&own, hidden),
                &json!({"clientConfig": client, "admissionReviewVersions": ["v1"], "sideEffects": "None"}),
            );
            let version =
                api.try_get(WEBHOOKS, "", &own.id).ok().map(|mut it| it["metadata"]["resourceVersion"].take());
            let metadata = json!({"name": own.id, "resourceVersion": version});
            let wanted = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": WEBHOOKS, "metadata": metadata, "webhooks": [webhook]});
            match version {
                Some(_) => {
                    api.send_json("PUT", &format!("{}/{}", collection(WEBHOOKS, ""), own.id), Some(&wanted)).unwrap()
                }
                None => api.create(&wanted),
            };
        }
        if policy["status"].is_null() {
            let status = format!("{}/{}/status", collection(POLICY, ""), policy["metadata"]["name"].as_str().unwrap());
            // After a conflict, the next round tries again.
            let _ =
                api.send_json("PUT", &status, Some(&merged(policy, &json!({"status": {"policyStatus": "active"}}))));
        }
    }
}
