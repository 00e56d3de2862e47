//! The objects that the installer reads and writes, as types. Each type has only the fields that the installer reads.

mod helpers;
mod metadata;
mod policies;

use std::fmt;

use anyhow::{Result, anyhow};
pub use helpers::{Binding, ConfigMap, CronJob, Deployment, Event, Pod, PodTemplate, Role, RoleSubject};
pub use metadata::{Conditions, Metadata};
pub use policies::{CelPolicy, KubewardenPolicy, Webhook, Webhooks};
use policy_client::snapshot::Kind;
use policy_client::{Api, describe};
use policy_cluster::group_of;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// An object of any kind. It prints like `Deployment shop/web`.
#[derive(Clone, Debug)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub metadata: Metadata,
    pub content: Content,
    json: Value,
}

#[derive(Clone, Debug)]
pub enum Content {
    KubewardenPolicy(Box<KubewardenPolicy>),
    /// A policy of `native` or of Kyverno.
    CelPolicy(CelPolicy),
    Webhooks(Webhooks),
    Namespace,
    Role(Role),
    Binding(Binding),
    ConfigMap(ConfigMap),
    Deployment(Box<Deployment>),
    CronJob(Box<CronJob>),
    /// A kind of which only the metadata is read.
    Other,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Head {
    api_version: String,
    kind: String,
    metadata: Metadata,
}

pub fn typed<T: DeserializeOwned>(object: &Value) -> Result<T> {
    policy_cluster::parse(&object.to_string()).map_err(|cause| anyhow!("cannot read {}: {cause}", describe(object)))
}

pub fn list<T: DeserializeOwned>(api: &Api, kind: Kind<'_>, namespace: &str, labels: &str) -> Result<Vec<T>> {
    api.list(kind, namespace, labels)?.iter().map(typed).collect()
}

impl Resource {
    pub fn new(json: Value) -> Result<Self> {
        let Head { api_version, kind, metadata } = typed(&json)?;
        let content = match kind.as_str() {
            "ClusterAdmissionPolicy" => Content::KubewardenPolicy(typed(&json)?),
            "MutatingAdmissionPolicy" | "ValidatingAdmissionPolicy" | "MutatingPolicy" | "ValidatingPolicy" => {
                Content::CelPolicy(typed(&json)?)
            }
            "MutatingWebhookConfiguration" => Content::Webhooks(typed(&json)?),
            "Namespace" => Content::Namespace,
            "ClusterRole" => Content::Role(typed(&json)?),
            "ClusterRoleBinding" => Content::Binding(typed(&json)?),
            "ConfigMap" => Content::ConfigMap(typed(&json)?),
            "Deployment" => Content::Deployment(typed(&json)?),
            "CronJob" => Content::CronJob(typed(&json)?),
            _ => Content::Other,
        };
        Ok(Self { api_version, kind, metadata, content, json })
    }

    pub fn all(objects: impl IntoIterator<Item = Value>) -> Result<Vec<Self>> {
        objects.into_iter().map(Self::new).collect()
    }

    /// The whole object, for a request or a checksum.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Reads the stored object that has this kind and name.
    pub fn read_again(&self, api: &Api) -> Result<Option<Self>> {
        api.get(&self.json)?.map(Self::new).transpose()
    }

    /// Returns the object after this merge patch.
    pub fn patched(&self, patch: &Value) -> Result<Self> {
        let mut json = self.json.clone();
        json_patch::merge(&mut json, patch);
        Self::new(json)
    }

    pub fn annotated(&self, key: &str, value: &str) -> Result<Self> {
        self.patched(&json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Whether both have the same API group, kind, namespace and name.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    fn identity(&self) -> [&str; 4] {
        [group_of(&self.api_version), &self.kind, &self.metadata.namespace, &self.metadata.name]
    }

    pub fn is_namespace(&self) -> bool {
        matches!(self.content, Content::Namespace)
    }

    pub fn is_role(&self) -> bool {
        matches!(self.content, Content::Role(_))
    }

    pub fn is_deployment(&self) -> bool {
        matches!(self.content, Content::Deployment(_))
    }

    pub fn is_policy(&self) -> bool {
        matches!(self.content, Content::KubewardenPolicy(_) | Content::CelPolicy(_))
    }

    pub fn kubewarden_policy(&self) -> Option<&KubewardenPolicy> {
        if let Content::KubewardenPolicy(policy) = &self.content { Some(policy) } else { None }
    }

    pub fn binding(&self) -> Option<&Binding> {
        if let Content::Binding(binding) = &self.content { Some(binding) } else { None }
    }

    /// Empty unless this is a MutatingWebhookConfiguration.
    pub fn webhooks(&self) -> &[Webhook] {
        if let Content::Webhooks(configuration) = &self.content { &configuration.webhooks } else { &[] }
    }

    /// Whether this is a Deployment with an available replica.
    pub fn has_available_replica(&self) -> bool {
        matches!(&self.content, Content::Deployment(deployment) if deployment.has_available_replica())
    }
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(&self.json))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_means_not_given_and_a_wrong_type_is_named() {
        let role = |rules| json!({"kind": "ClusterRole", "metadata": {"name": "a", "labels": null}, "rules": rules});
        assert!(Resource::new(role(Value::Null)).unwrap().is_role());
        let error = Resource::new(role(json!([{"verbs": "get"}]))).unwrap_err().to_string();
        assert!(error.starts_with("cannot read ClusterRole a: rules[0].verbs"), "{error}");
    }
}
