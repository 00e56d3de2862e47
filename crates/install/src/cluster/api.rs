//! Finding and reading objects of any kind.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use anyhow::Result;
use http::Method;
use serde_json::Value;

use super::transport::{Transport, unless_refused};
use super::{Refusal, items, text};
use crate::Connection;

const PAGE: &str = "500";
/// How often a list starts again because its continue token has expired.
const MAX_RESTARTS: usize = 3;

pub struct Api {
    pub(super) transport: Transport,
    /// What discovery says of each API version.
    resources: Mutex<HashMap<String, Value>>,
}

fn root(api_version: &str) -> String {
    let steps: Vec<_> = api_version.split('/').map(escaped).collect();
    format!("/{}/{}", if steps.len() == 1 { "api" } else { "apis" }, steps.join("/"))
}

fn escaped(step: &str) -> String {
    form_urlencoded::byte_serialize(step.as_bytes()).collect()
}

impl Api {
    pub fn connect(connection: &Connection) -> Result<Self> {
        Ok(Self { transport: Transport::connect(connection)?, resources: Mutex::default() })
    }

    /// The API server's address.
    pub fn server(&self) -> &str {
        &self.transport.server
    }

    /// Returns the namespace from `-n`, or else from the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        self.transport.client.default_namespace()
    }

    fn read(&self, path: &str, query: &[(&str, &str)]) -> Result<Value> {
        Ok(self.transport.send(&Method::GET, path, query, None)?.object)
    }

    /// The kind's plural; `None` if the cluster does not serve it.
    pub fn plural(&self, api_version: &str, kind: &str) -> Result<Option<String>> {
        let known = || self.resources.lock().expect("no thread panics while it holds the mutex");
        if !known().contains_key(api_version) {
            let found = unless_refused(404, self.read(&root(api_version), &[]))?;
            known().insert(api_version.to_owned(), found.unwrap_or_default());
        }
        let is_match = |it: &&Value| it["kind"] == kind && !text(&it["name"]).contains('/');
        Ok(items(&known()[api_version]["resources"]).iter().find(is_match).map(|it| text(&it["name"]).to_owned()))
    }

    /// The API versions of a group, the preferred one first.
    pub fn versions_of(&self, group: &str) -> Result<Vec<String>> {
        let found = unless_refused(404, self.read(&format!("/apis/{}", escaped(group)), &[]))?.unwrap_or_default();
        Ok(items(&found["versions"]).iter().map(|it| text(&it["groupVersion"]).to_owned()).collect())
    }

    /// Returns the URL path of a kind. `namespace` is empty for all namespaces, and for a cluster-wide kind.
    fn collection(&self, api_version: &str, kind: &str, namespace: &str) -> Result<String> {
        let unserved = || Refusal { code: 404, message: format!("the cluster does not serve {kind} in {api_version}") };
        let plural = self.plural(api_version, kind)?.ok_or_else(unserved)?;
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escaped(namespace)) };
        Ok(format!("{}{scope}/{plural}", root(api_version)))
    }

    pub(super) fn collection_of(&self, object: &Value) -> Result<String> {
        self.collection(text(&object["apiVersion"]), text(&object["kind"]), text(&object["metadata"]["namespace"]))
    }

    pub(super) fn path_of(&self, object: &Value) -> Result<String> {
        Ok(format!("{}/{}", self.collection_of(object)?, escaped(text(&object["metadata"]["name"]))))
    }

    /// Reads a page at a time. A kind that is not served has no objects.
    pub fn for_each(
        &self,
        (api_version, kind): (&str, &str),
        namespace: &str,
        labels: &str,
        mut take: impl FnMut(Value),
    ) -> Result<()> {
        let Some(path) = unless_refused(404, self.collection(api_version, kind, namespace))? else { return Ok(()) };
        let (mut next, mut taken, mut restarts) = (String::new(), HashSet::new(), 0);
        loop {
            let mut page = match self.read(&path, &[("limit", PAGE), ("labelSelector", labels), ("continue", &next)]) {
                Err(error) if Refusal::code_of(&error) == Some(410) && restarts < MAX_RESTARTS => {
                    (next, restarts) = (String::new(), restarts + 1);
                    continue;
                }
                page => page?,
            };
            for mut item in page["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
                if taken.insert(["namespace", "name"].map(|key| text(&item["metadata"][key]).to_owned())) {
                    (item["apiVersion"], item["kind"]) = (api_version.into(), kind.into());
                    take(item);
                }
            }
            next = text(&page["metadata"]["continue"]).to_owned();
            if next.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn list(&self, kind: (&str, &str), namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let mut found = Vec::new();
        self.for_each(kind, namespace, labels, |object| found.push(object)).map(|()| found)
    }

    /// Reads one object by name, like `get`, but needs only the permission to list.
    pub(crate) fn list_named(
        &self,
        (api_version, kind): (&str, &str),
        namespace: &str,
        name: &str,
    ) -> Result<Vec<Value>> {
        let path = self.collection(api_version, kind, namespace)?;
        let mut page = self.read(&path, &[("fieldSelector", &format!("metadata.name={name}"))])?;
        let mut found = page["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        for item in &mut found {
            (item["apiVersion"], item["kind"]) = (api_version.into(), kind.into());
        }
        Ok(found)
    }

    /// Reads the stored object that has the same kind and name as `object`.
    pub fn get(&self, object: &Value) -> Result<Option<Value>> {
        unless_refused(404, self.path_of(object).and_then(|path| self.read(&path, &[])))
    }
}
