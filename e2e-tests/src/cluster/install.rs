//! Does the work of Kubewarden's controller: turns ClusterAdmissionPolicies into a running webhook.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::server::{ServedPolicy, Server};
use super::{ControlPlane, chart, eventually};
use crate::{MODULE, items, merged, path};

impl ControlPlane {
    /// Replaces the current policies with the policies for these chart values. Returns the manifests.
    pub fn install(&mut self, values: &Value) -> Vec<Value> {
        if self.engine != policy_engines::Engine::Kubewarden {
            return self.install_cel(values);
        }
        let manifests = chart::render(values);
        self.install_manifests(&manifests);
        manifests
    }

    pub fn install_manifests(&mut self, manifests: &[Value]) {
        if let Some(kubewarden) = &self.real_kubewarden {
            return kubewarden.install(manifests);
        }
        let served = chart::of_kind(manifests, "ClusterAdmissionPolicy").map(|policy| ServedPolicy {
            id: format!("clusterwide-{}", policy["metadata"]["name"].as_str().unwrap()),
            module: path(MODULE),
            spec: policy["spec"].clone(),
        });
        let own_webhooks =
            chart::of_kind(manifests, "MutatingWebhookConfiguration").flat_map(|found| items(&found["webhooks"]));
        self.serve(&served.collect::<Vec<_>>(), own_webhooks.cloned().collect());
    }

    /// `own_webhooks` are the chart's webhooks for AKS. If there are any, the other webhooks skip kube-system, as on
    /// AKS.
    pub fn serve(&mut self, policies: &[ServedPolicy], own_webhooks: Vec<Value>) -> u16 {
        self.uninstall();
        let server = Server::start(self, policies);
        let port = server.port;
        self.server = Some(server);
        let ca_bundle = BASE64_STANDARD.encode(std::fs::read(self.file("tls.crt")).unwrap());
        let with_local_url = |webhook: Value, path: &str| {
            let client =
                json!({"service": null, "url": format!("https://127.0.0.1:{port}{path}"), "caBundle": ca_bundle});
            merged(webhook, &json!({"clientConfig": client, "admissionReviewVersions": ["v1"], "sideEffects": "None"}))
        };
        let hidden = if own_webhooks.is_empty() { vec!["kubewarden"] } else { vec!["kubewarden", "kube-system"] };
        let mut webhooks: Vec<_> = policies
            .iter()
            .map(|served| with_local_url(webhook(served, &hidden), &format!("/validate/{}", served.id)))
            .collect();
        webhooks.extend(
            own_webhooks
                .iter()
                .map(|own| with_local_url(own.clone(), own["clientConfig"]["service"]["path"].as_str().unwrap())),
        );

        // The API server needs a moment to load a configuration. When this last webhook refuses a probe, all webhooks
        // are loaded.
        self.installs += 1;
        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
        let sentinel = json!({"name": "sentinel.e2e.test", "rules": [rule], "objectSelector": {"matchLabels": self.probe_labels()}});
        webhooks.push(with_local_url(sentinel, "/nowhere"));
        let (version, kind) = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
        self.api.create(
            &json!({"apiVersion": version, "kind": kind, "metadata": {"name": "policies"}, "webhooks": webhooks}),
        );
        eventually("the webhooks are in use", || self.is_probe_refused());
        port
    }

    pub fn uninstall(&mut self) {
        if self.engine != policy_engines::Engine::Kubewarden {
            return self.uninstall_cel();
        }
        if let Some(kubewarden) = &self.real_kubewarden {
            return kubewarden.uninstall();
        }
        self.api.delete_all("MutatingWebhookConfiguration", "");
        eventually("the webhooks are out of use", || !self.is_probe_refused());
        self.stop_webhook();
    }

    /// Simulates an outage, and keeps the webhook configuration. `native` has no webhook, so its policies are deleted
    /// instead.
    pub fn stop_webhook(&mut self) {
        if self.engine == policy_engines::Engine::Native {
            self.uninstall_cel();
        }
        self.real_kubewarden.iter().for_each(|kubewarden| kubewarden.servers.set_running(false));
        self.server = None;
    }

    /// How often the API server has called the webhook of a ClusterAdmissionPolicy.
    pub fn calls_to(&self, policy: &str) -> u64 {
        self.api.metric("apiserver_admission_webhook_request_total", &[&format!("name=\"clusterwide-{policy}.")])
    }

    fn probe_labels(&self) -> Value {
        json!({"install": self.installs.to_string()})
    }

    fn is_probe_refused(&self) -> bool {
        let metadata = json!({"name": "probe", "namespace": "default", "labels": self.probe_labels()});
        let answer =
            self.api.try_create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}), "?dryRun=All");
        answer.is_err_and(|refusal| refusal.message.contains("sentinel"))
    }
}

pub(super) fn webhook(ServedPolicy { id, spec, .. }: &ServedPolicy, hidden_namespaces: &[&str]) -> Value {
    let mut expressions =
        vec![json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": hidden_namespaces})];
    expressions.extend_from_slice(items(&spec["namespaceSelector"]["matchExpressions"]));
    json!({
        "name": format!("{id}.kubewarden.admission"),
        "rules": spec["rules"],
        "failurePolicy": spec["failurePolicy"],
        "timeoutSeconds": spec["timeoutSeconds"],
        "matchConditions": spec["matchConditions"],
        "namespaceSelector": {"matchExpressions": expressions},
        "objectSelector": spec["objectSelector"],
    })
}
