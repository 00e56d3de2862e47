//! `Cluster` through Kubewarden's host calls. Our small types keep k8s-openapi's parsers out of the module.

use std::collections::BTreeSet;

use k8s_openapi::{ListableResource, NamespaceResourceScope, Resource};
use kubewarden_policy_sdk::Error;
use kubewarden_policy_sdk::host_capabilities::kubernetes::{
    GetResourceRequest, ListResourcesByNamespaceRequest, get_resource, list_resources_by_namespace,
};
use policy_core::{Cluster, Metadata, Pod};
use serde::Deserialize;

pub struct Kubewarden;

#[derive(Clone, Deserialize)]
struct Namespace {
    metadata: Metadata,
}

/// The SDK needs its traits on the type that it lists.
#[derive(Clone, Deserialize)]
struct ListedPod(Pod);

impl Cluster for Kubewarden {
    fn namespace(&self, name: &str) -> Result<Metadata, String> {
        let request = GetResourceRequest {
            api_version: "v1".to_owned(),
            kind: "Namespace".to_owned(),
            name: name.to_owned(),
            namespace: None,
            disable_cache: false,
            field_masks: None,
        };
        get_resource::<Namespace>(&request).map(|namespace| namespace.metadata).map_err(cause)
    }

    fn pods(&self, namespace: &str, label_selector: &str) -> Result<Vec<Pod>, String> {
        let mut field_masks = BTreeSet::new();
        field_masks.extend(["spec.nodeName", "status.conditions.type", "status.conditions.status"].map(str::to_owned));
        let request = ListResourcesByNamespaceRequest {
            api_version: ListedPod::API_VERSION.to_owned(),
            kind: ListedPod::KIND.to_owned(),
            namespace: namespace.to_owned(),
            label_selector: Some(label_selector.to_owned()),
            field_selector: None,
            field_masks: Some(field_masks),
        };
        let list = list_resources_by_namespace::<ListedPod>(&request).map_err(cause)?;
        Ok(list.items.into_iter().map(|ListedPod(pod)| pod).collect())
    }
}

/// A parse error could quote the reply, which the sender of this request may have no right to read.
fn cause(error: Error) -> String {
    match error {
        Error::HostCall { source, .. } => source.to_string(),
        _ => "the host's reply cannot be read".to_owned(),
    }
}

impl Resource for ListedPod {
    const API_VERSION: &'static str = "v1";
    const GROUP: &'static str = "";
    const KIND: &'static str = "Pod";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "pods";
    type Scope = NamespaceResourceScope;
}

impl ListableResource for ListedPod {
    const LIST_KIND: &'static str = "PodList";
}
