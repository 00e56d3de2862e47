//! A fake Kubewarden controller, which creates and deletes the webhook of each ClusterAdmissionPolicy.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::server::{Host, ServedPolicy};
use super::{Api, BackgroundLoop, ControlPlane, collection, free_port, install, pod};
use crate::{MODULE, merged, path, run};

const POLICY: &str = "ClusterAdmissionPolicy";
const SERVER: &str = "policy-server-default";
const WEBHOOKS: &str = "MutatingWebhookConfiguration";

pub struct Kubewarden {
    pub port: u16,
    is_rollout_stuck: Arc<AtomicBool>,
    _controller: BackgroundLoop,
    _running: tokio::runtime::Runtime,
}

impl Kubewarden {
    /// The webhooks never get requests from the `hidden` namespaces.
    pub fn start(plane: &ControlPlane, hidden: &'static [&'static str]) -> Self {
        add_crd(plane);
        plane.api.add_namespace("kubewarden", &json!({}));
        let certificate = plane.file("tls.crt");
        plane.kubectl(
            &format!("create secret generic kubewarden-ca -n kubewarden --from-file=ca.crt={}", certificate.display()),
            "",
        );
        plane.kubectl(&format!("create configmap {SERVER} -n kubewarden"), "");
        let (host, port) = (Host::new(plane.api.clone()), free_port());
        let running = host.listen(plane, port);
        let client = json!({"url": format!("https://127.0.0.1:{port}"), "caBundle": BASE64_STANDARD.encode(std::fs::read(certificate).unwrap())});
        let is_rollout_stuck = Arc::<AtomicBool>::default();
        let (api, is_stuck) = (plane.api.clone(), is_rollout_stuck.clone());
        let mut controller =
            Controller { api, host, client, hidden, webhook_specs: HashMap::new(), served_specs: HashMap::new() };
        let controller = BackgroundLoop::every(Duration::from_millis(200), move || {
            controller.reconcile(is_stuck.load(Ordering::Relaxed))
        });
        Self { port, is_rollout_stuck, _controller: controller, _running: running }
    }

    /// While a rollout is stuck, webhooks are still updated, but the policy server keeps its old settings.
    pub fn set_rollout_stuck(&self, is_stuck: bool) {
        self.is_rollout_stuck.store(is_stuck, Ordering::Relaxed);
    }
}

/// Adds Kubewarden's real CRDs if `KUBEWARDEN_CRDS` is set, and otherwise a CRD without a schema.
pub(super) fn add_crd(plane: &ControlPlane) {
    if let Some(folder) = std::env::var("KUBEWARDEN_CRDS").ok().filter(|folder| !folder.is_empty()) {
        run(plane.command("kubectl").args(["create", "-f", &folder]), "");
        plane.kubectl("wait --for=condition=Established crd --all --timeout=120s", "");
    } else {
        plane.add_kind("policies.kubewarden.io", POLICY);
    }
}

struct Controller {
    api: Api,
    host: Host,
    client: Value,
    hidden: &'static [&'static str],
    /// The spec that each policy's webhook was made from.
    webhook_specs: HashMap<String, Value>,
    /// The spec that each policy is served with.
    served_specs: HashMap<String, Value>,
}

impl Controller {
    fn reconcile(&mut self, is_rollout_stuck: bool) {
        let policies = self.api.list(POLICY, "", "");
        let to_serve = |policy: &Value| {
            let id = format!("clusterwide-{}", policy["metadata"]["name"].as_str().unwrap());
            ServedPolicy { id, module: path(MODULE), spec: policy["spec"].clone() }
        };
        let wanted: Vec<_> = policies.iter().map(to_serve).collect();
        for (id, _) in self.webhook_specs.extract_if(|id, _| wanted.iter().all(|policy| policy.id != *id)) {
            self.api.delete(WEBHOOKS, "", &id);
        }
        let version = self.configure(&wanted);
        if !is_rollout_stuck {
            self.roll_out(&wanted, &version);
        }
        for policy in &wanted {
            if self.webhook_specs.insert(policy.id.clone(), policy.spec.clone()).as_ref() != Some(&policy.spec) {
                self.write_webhook(policy);
            }
        }
        for policy in policies.into_iter().filter(|policy| policy["status"].is_null()) {
            let status = format!("{}/{}/status", collection(POLICY, ""), policy["metadata"]["name"].as_str().unwrap());
            let active = merged(policy, &json!({"status": {"policyStatus": "active"}}));
            // After a conflict, the next round tries again.
            let _ = self.api.send_json("PUT", &status, Some(&active));
        }
    }

    /// Returns the ConfigMap's version.
    fn configure(&self, policies: &[ServedPolicy]) -> Value {
        let entry = |ServedPolicy { id, spec, .. }: &ServedPolicy| {
            (id.clone(), json!({"module": spec["module"], "policyMode": spec["mode"], "settings": spec["settings"]}))
        };
        let data = json!({"data": {"policies.yml": policies.iter().map(entry).collect::<Value>().to_string()}});
        self.api.patch("ConfigMap", "kubewarden", SERVER, &data)["metadata"]["resourceVersion"].take()
    }

    fn roll_out(&mut self, policies: &[ServedPolicy], version: &Value) {
        for policy in policies {
            if self.served_specs.insert(policy.id.clone(), policy.spec.clone()).as_ref() != Some(&policy.spec) {
                self.host.serve(policy);
            }
        }
        let labels = json!({"kubewarden/policy-server": "default", "kubewarden/config-version": version});
        let patch = json!({"metadata": {"labels": labels}, "spec": {"nodeName": "elsewhere"}});
        match self.api.try_get("Pod", "kubewarden", SERVER) {
            Ok(pod) if pod["metadata"]["labels"]["kubewarden/config-version"] == *version => {}
            Ok(_) => drop(self.api.try_patch("Pod", "kubewarden", SERVER, &patch)),
            // A test's own policy may refuse the Pod.
            Err(_) if self.api.try_create(&pod("kubewarden", SERVER, &patch), "").is_err() => {}
            Err(_) => self.api.report_ready("kubewarden", SERVER),
        }
    }

    fn write_webhook(&self, policy: &ServedPolicy) {
        let url = format!("{}/validate/{}", self.client["url"].as_str().unwrap(), policy.id);
        let client = merged(self.client.clone(), &json!({"url": url}));
        let calling = json!({"clientConfig": client, "admissionReviewVersions": ["v1"], "sideEffects": "None"});
        let webhook = merged(install::webhook(policy, self.hidden), &calling);
        let version =
            self.api.try_get(WEBHOOKS, "", &policy.id).ok().map(|mut it| it["metadata"]["resourceVersion"].take());
        let metadata = json!({"name": policy.id, "resourceVersion": version});
        let wanted = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": WEBHOOKS, "metadata": metadata, "webhooks": [webhook]});
        match version {
            Some(_) => self
                .api
                .send_json("PUT", &format!("{}/{}", collection(WEBHOOKS, ""), policy.id), Some(&wanted))
                .unwrap(),
            None => self.api.create(&wanted),
        };
    }
}
