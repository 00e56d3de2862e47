//! A policy's view of the cluster.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

/// A `get_resource` query if it has a name, otherwise a `list_resources_by_namespace` one.
#[derive(Clone, Debug, Deserialize)]
pub struct Query {
    pub api_version: String,
    pub kind: String,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub label_selector: Option<String>,
    pub field_selector: Option<String>,
    pub field_masks: Option<Vec<String>>,
}

pub trait Cluster: Send + Sync {
    /// The objects that the query asks for, whole.
    fn find(&self, query: &Query) -> Result<Vec<Value>>;
}

/// An entry of a policy's `contextAwareResources`.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub api_version: String,
    pub kind: String,
}

impl Grant {
    /// The two kinds that this project's policy can ask for.
    pub fn namespaces_and_pods() -> Vec<Self> {
        ["Namespace", "Pod"].map(|kind| Self { api_version: "v1".into(), kind: kind.into() }).into()
    }
}

#[derive(Clone)]
pub struct Lookups {
    cluster: Arc<dyn Cluster>,
    grants: Arc<[Grant]>,
}

impl Lookups {
    pub fn new(cluster: Arc<dyn Cluster>, grants: Vec<Grant>) -> Self {
        Self { cluster, grants: grants.into() }
    }

    /// Every look-up is refused.
    pub fn none() -> Self {
        Self::new(Arc::new(Objects(Vec::new())), Vec::new())
    }

    pub(crate) fn answer(&self, area: &str, operation: &str, body: &[u8]) -> Result<Value> {
        let is_list = match (area, operation) {
            ("tracing", _) => return Ok(Value::Null),
            ("kubernetes", "get_resource") => false,
            ("kubernetes", "list_resources_by_namespace") => true,
            _ => bail!("this host does not serve {area}/{operation}"),
        };
        let query: Query = serde_json::from_slice(body)?;
        let Query { api_version, kind, .. } = &query;
        let granted = self.grants.iter().any(|grant| grant.api_version == *api_version && grant.kind == *kind);
        ensure!(granted, "the policy has no grant for {api_version}/{kind}: list it in contextAwareResources");
        let mut found = self.cluster.find(&query)?;
        if let Some(masks) = query.field_masks.as_ref().filter(|masks| !masks.is_empty()) {
            let always = ["apiVersion", "kind", "metadata"];
            let paths: Vec<Vec<_>> =
                masks.iter().map(String::as_str).chain(always).map(|mask| mask.split('.').collect()).collect();
            let paths: Vec<_> = paths.iter().map(Vec::as_slice).collect();
            found.iter_mut().for_each(|object| mask(object, &paths));
        }
        if is_list {
            return Ok(
                json!({"apiVersion": api_version, "kind": format!("{kind}List"), "metadata": {}, "items": found}),
            );
        }
        found.pop().with_context(|| format!("cannot find {kind} {}", query.name.as_deref().unwrap_or_default()))
    }
}

/// Keeps only the fields that the paths name. A path applies to each item of a list.
fn mask(value: &mut Value, paths: &[&[&str]]) {
    match value {
        _ if paths.iter().any(|path| path.is_empty()) => {}
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, paths)),
        Value::Object(members) => members.retain(|key, member| {
            let below: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix(&[key.as_str()])).collect();
            mask(member, &below);
            !below.is_empty()
        }),
        _ => {}
    }
}

/// A cluster that is a list of objects. It applies only the `key=value` parts of a label selector, because the policy
/// checks the whole selector again.
pub struct Objects(pub Vec<Value>);

impl Cluster for Objects {
    fn find(&self, query: &Query) -> Result<Vec<Value>> {
        let pairs = query
            .label_selector
            .iter()
            .flat_map(|selector| selector.split(','))
            .filter_map(|part| part.split_once('='));
        let labels: Vec<_> = pairs.filter(|(key, _)| !key.ends_with('!')).collect();
        let is_wanted = |object: &&Value| {
            let metadata = &object["metadata"];
            object["kind"] == *query.kind
                && query.name.as_ref().is_none_or(|name| metadata["name"] == **name)
                && query.namespace.as_ref().is_none_or(|namespace| metadata["namespace"] == **namespace)
                && labels.iter().all(|(key, value)| metadata["labels"][key] == *value)
        };
        Ok(self.0.iter().filter(is_wanted).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_pods(grants: Vec<Grant>) -> Result<Value> {
        let pod = |name, app| {
            json!({
                "kind": "Pod",
                "metadata": {"name": name, "namespace": "games", "labels": {"app": app}},
                "spec": {"nodeName": "a", "containers": []},
                "status": {"conditions": [{"type": "Ready", "reason": "Started"}]},
            })
        };
        let query = json!({
            "api_version": "v1", "kind": "Pod", "namespace": "games", "label_selector": "app=warmer,tier!=db",
            "field_masks": ["spec.nodeName", "status.conditions.type"],
        });
        let lookups = Lookups::new(Arc::new(Objects(vec![pod("w", "warmer"), pod("x", "web")])), grants);
        lookups.answer("kubernetes", "list_resources_by_namespace", query.to_string().as_bytes())
    }

    #[test]
    fn masks_shrink_everything_but_metadata() {
        let expected = json!([{
            "kind": "Pod",
            "metadata": {"name": "w", "namespace": "games", "labels": {"app": "warmer"}},
            "spec": {"nodeName": "a"},
            "status": {"conditions": [{"type": "Ready"}]},
        }]);
        assert_eq!(list_pods(Grant::namespaces_and_pods()).unwrap()["items"], expected);
    }

    #[test]
    fn a_look_up_needs_a_grant() {
        assert!(list_pods(Vec::new()).unwrap_err().to_string().contains("contextAwareResources"));
    }
}
