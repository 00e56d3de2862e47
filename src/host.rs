//! `Cluster` through Kubewarden's host calls. Our small types keep k8s-openapi's parsers out of the module.

use std::collections::BTreeSet;

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1 as api;
use kubewarden_policy_sdk::Error;
use kubewarden_policy_sdk::host_capabilities::kubernetes::{
    GetResourceRequest, ListResourcesByNamespaceRequest, get_resource,
};
use policy_core::{Cluster, Metadata, Pod};
use serde::Deserialize;

/// Replaces a parse error, which could quote a reply that the sender of this request has no permission to read.
const UNREADABLE: &str = "the reply from Kubewarden's policy-server cannot be parsed";

/// The fields of a Pod that the policy reads, besides the metadata, which the host always sends.
const POD_FIELD_MASKS: [&str; 4] =
    ["spec.nodeName", "status.conditions.type", "status.conditions.status", "status.conditions.lastTransitionTime"];

pub struct Kubewarden;

#[derive(Clone, Deserialize)]
struct Namespace {
    metadata: Metadata,
}

impl Cluster for Kubewarden {
    fn namespace(&self, name: &str) -> Result<Metadata, String> {
        let request = GetResourceRequest {
            api_version: api::Namespace::API_VERSION.to_owned(),
            kind: api::Namespace::KIND.to_owned(),
            name: name.to_owned(),
            namespace: None,
            disable_cache: false,
            field_masks: None,
        };
        get_resource::<Namespace>(&request).map(|namespace| namespace.metadata).map_err(|error| match error {
            Error::HostCall { source, .. } => source.to_string(),
            _ => UNREADABLE.to_owned(),
        })
    }

    fn pods(&self, namespace: &str, label_selector: &str, node: &str) -> Result<Vec<Pod>, String> {
        let mut field_masks = BTreeSet::new();
        field_masks.extend(POD_FIELD_MASKS.map(str::to_owned));
        let request = ListResourcesByNamespaceRequest {
            api_version: api::Pod::API_VERSION.to_owned(),
            kind: api::Pod::KIND.to_owned(),
            namespace: namespace.to_owned(),
            label_selector: Some(label_selector.to_owned()),
            field_selector: None,
            field_masks: Some(field_masks),
        };
        // The SDK's own call would parse every Pod of the reply.
        let request = serde_json::to_vec(&request).map_err(|error| error.to_string())?;
        let list = wapc_guest::host_call("kubewarden", "kubernetes", "list_resources_by_namespace", &request);
        Pod::in_list(&list.map_err(|error| error.to_string())?, node).ok_or_else(|| UNREADABLE.to_owned())
    }
}
