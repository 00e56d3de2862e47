//! The policies of each engine, and the webhooks that call Kubewarden.

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{RuleWithOperations, WebhookClientConfig};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use super::Conditions;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct KubewardenPolicy {
    pub spec: KubewardenSpec,
    pub status: KubewardenStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KubewardenSpec {
    pub module: String,
    pub settings: Value,
    pub mode: Option<String>,
    pub policy_server: Option<String>,
    pub timeout_seconds: Option<u32>,
    pub failure_policy: String,
    pub rules: Vec<RuleWithOperations>,
    pub namespace_selector: LabelSelector,
    pub object_selector: LabelSelector,
    pub context_aware_resources: Vec<ReadableKind>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ReadableKind {
    pub kind: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KubewardenStatus {
    pub policy_status: Option<String>,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CelPolicy {
    pub spec: CelSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CelSpec {
    pub match_constraints: MatchConstraints,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MatchConstraints {
    pub object_selector: LabelSelector,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Webhooks {
    pub webhooks: Vec<Webhook>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Webhook {
    pub name: String,
    pub client_config: WebhookClientConfig,
}

impl Webhook {
    pub fn path(&self) -> &str {
        let WebhookClientConfig { service, url, .. } = &self.client_config;
        let in_url = url.as_ref().and_then(|url| url.match_indices('/').nth(2).map(|(at, _)| &url[at..]));
        service.as_ref().and_then(|it| it.path.as_deref()).or(in_url).unwrap_or_default()
    }

    /// A bundle has two certificates while Kubewarden rotates its CA.
    pub fn trusts(&self, ca: &ByteString) -> bool {
        let bundle = self.client_config.ca_bundle.as_ref().map_or(&[][..], |it| &it.0);
        String::from_utf8_lossy(bundle).contains(String::from_utf8_lossy(&ca.0).trim())
    }
}
