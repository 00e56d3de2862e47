//! A small client for the API server.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use policy_host::{Cluster, Query};
use serde_json::Value;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, http};

use crate::items;

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    host: &'static str,
    pub port: u16,
    /// The user that this client impersonates, and that user's group.
    user: Option<(String, &'static str)>,
}

#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl Api {
    /// The client also works for a webhook that has the same certificate.
    pub fn new(port: u16, certificate: &Path) -> Self {
        Self::at("127.0.0.1", port, certificate)
    }

    pub fn at(host: &'static str, port: u16, certificate: &Path) -> Self {
        // ring builds quickly, and loopback needs no post-quantum key exchange.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let root = Certificate::from_pem(&std::fs::read(certificate).unwrap()).unwrap();
        let tls = TlsConfig::builder().root_certs(RootCerts::Specific(Arc::new(vec![root]))).build();
        let config = Agent::config_builder().tls_config(tls).proxy(None).http_status_as_error(false);
        let config = config
            .timeout_global(Some(Duration::from_secs(60)))
            .max_idle_connections(32)
            .max_idle_connections_per_host(32);
        Self { agent: config.build().into(), host, port, user: None }
    }

    pub fn as_kubelet(&self, node: &str) -> Self {
        Self { user: Some((format!("system:node:{node}"), "system:nodes")), ..self.clone() }
    }

    pub fn as_user(&self, name: &str) -> Self {
        Self { user: Some((name.to_owned(), "system:authenticated")), ..self.clone() }
    }

    /// A connection that fails is a refusal with code 0.
    pub fn send(&self, method: &str, path: &str, body: &str) -> Result<String, Refusal> {
        let content_type =
            if method == "PATCH" { "application/strategic-merge-patch+json" } else { "application/json" };
        self.send_as(content_type, method, path, body)
    }

    pub fn send_as(&self, content_type: &str, method: &str, path: &str, body: &str) -> Result<String, Refusal> {
        let mut request =
            http::Request::builder().method(method).uri(format!("https://{}:{}{path}", self.host, self.port));
        request = request.header("Authorization", "Bearer admin").header("Content-Type", content_type);
        if let Some((user, group)) = &self.user {
            request = request.header("Impersonate-User", user).header("Impersonate-Group", *group);
        }
        let lost = |error: ureq::Error| Refusal { code: 0, message: error.to_string() };
        let mut response = self.agent.run(request.body(body).unwrap()).map_err(lost)?;
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_string().map_err(lost)?;
        if response.status().is_success() {
            Ok(text)
        } else {
            Err(Refusal { code: response.status().as_u16(), message: text })
        }
    }

    /// The events of a watch on every object of a kind, one to a line, until the API server ends.
    pub fn watch(&self, kind: &str) -> impl Iterator<Item = String> + use<> {
        self.watch_in(kind, "")
    }

    pub fn watch_in(&self, kind: &str, namespace: &str) -> impl Iterator<Item = String> + use<> {
        let path = collection(kind, namespace);
        let url = format!("https://{}:{}{path}?watch=true&resourceVersion=0", self.host, self.port);
        let request = self.agent.get(url).header("Authorization", "Bearer admin").config().timeout_global(None).build();
        BufReader::new(request.call().unwrap().into_body().into_reader()).lines().map_while(Result::ok)
    }

    pub fn send_json(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value, Refusal> {
        self.send(method, path, &body.map(Value::to_string).unwrap_or_default())
            .map(|text| serde_json::from_str(&text).unwrap())
    }

    pub fn try_get(&self, kind: &str, namespace: &str, name: &str) -> Result<Value, Refusal> {
        self.send_json("GET", &format!("{}/{name}", collection(kind, namespace)), None)
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Value {
        self.try_get(kind, namespace, name).unwrap()
    }

    pub fn try_list(&self, kind: &str, namespace: &str, selector: &str) -> Result<Vec<Value>, Refusal> {
        let selector: String = selector.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let list = self.send_json("GET", &format!("{}?labelSelector={selector}", collection(kind, namespace)), None)?;
        Ok(items(&list["items"]).to_vec())
    }

    pub fn list(&self, kind: &str, namespace: &str, selector: &str) -> Vec<Value> {
        self.try_list(kind, namespace, selector).unwrap()
    }

    /// `query` is empty, or starts with `?`.
    pub fn try_create(&self, object: &Value, query: &str) -> Result<Value, Refusal> {
        let path =
            collection(object["kind"].as_str().unwrap(), object["metadata"]["namespace"].as_str().unwrap_or_default());
        self.send_json("POST", &(path + query), Some(object))
    }

    pub fn create(&self, object: &Value) -> Value {
        self.try_create(object, "").unwrap()
    }

    /// `name` may end in a subresource.
    pub fn try_patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Result<Value, Refusal> {
        self.send_json("PATCH", &format!("{}/{name}", collection(kind, namespace)), Some(patch))
    }

    pub fn patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Value {
        self.try_patch(kind, namespace, name, patch).unwrap()
    }

    pub fn delete(&self, kind: &str, namespace: &str, name: &str) {
        self.send("DELETE", &format!("{}/{name}?gracePeriodSeconds=0", collection(kind, namespace)), "").unwrap();
    }

    pub fn delete_all(&self, kind: &str, namespace: &str) {
        self.send("DELETE", &format!("{}?gracePeriodSeconds=0", collection(kind, namespace)), "").unwrap();
    }

    /// The sum of the API server's counters that have this name and all these labels.
    pub fn metric(&self, name: &str, labels: &[&str]) -> u64 {
        let metrics = self.send("GET", "/metrics", "").unwrap();
        let lines = metrics
            .lines()
            .filter(|line| line.starts_with(&format!("{name}{{")) && labels.iter().all(|label| line.contains(label)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}

/// The path under which objects of a kind are listed and created.
pub fn collection(kind: &str, namespace: &str) -> String {
    let group = match kind {
        "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet" | "ControllerRevision" => "/apis/apps/v1",
        "Job" | "CronJob" => "/apis/batch/v1",
        "PodDisruptionBudget" => "/apis/policy/v1",
        "NodeReadinessRule" => "/apis/readiness.node.x-k8s.io/v1alpha1",
        "PriorityClass" => "/apis/scheduling.k8s.io/v1",
        "RuntimeClass" => "/apis/node.k8s.io/v1",
        "StorageClass" => "/apis/storage.k8s.io/v1",
        "PyTorchJob" => "/apis/kubeflow.org/v1",
        "CustomResourceDefinition" => "/apis/apiextensions.k8s.io/v1",
        "ClusterRole" | "ClusterRoleBinding" => "/apis/rbac.authorization.k8s.io/v1",
        "MutatingPolicy" | "ValidatingPolicy" => "/apis/policies.kyverno.io/v1",
        "ClusterAdmissionPolicy" => "/apis/policies.kubewarden.io/v1",
        _ if kind.starts_with("MutatingAdmissionPolicy") => "/apis/admissionregistration.k8s.io/v1beta1",
        _ if kind.starts_with("Mutating") || kind.starts_with("Validating") => "/apis/admissionregistration.k8s.io/v1",
        _ => "/api/v1",
    };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    let plural = (kind.to_lowercase() + "s").replace("policys", "policies").replace("classs", "classes");
    format!("{group}{scope}/{plural}")
}

impl Cluster for Api {
    fn find(&self, query: &Query) -> anyhow::Result<Vec<Value>> {
        let namespace = query.namespace.as_deref().unwrap_or_default();
        match &query.name {
            Some(name) => self.try_get(&query.kind, namespace, name).map(|object| vec![object]),
            None => self.try_list(&query.kind, namespace, query.label_selector.as_deref().unwrap_or_default()),
        }
        .map_err(|refusal| anyhow::anyhow!(refusal.message))
    }
}
