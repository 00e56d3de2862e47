//! Finding and reading objects of any kind.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use http::Method;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::transport::{Transport, unless_refused};
use crate::{Connection, Deadline, Refusal, items, side_by_side, text};

const PAGE: &str = "500";
/// How often a list starts again because its continue token has expired.
const MAX_RESTARTS: usize = 3;

pub struct Api {
    pub(crate) transport: Transport,
    /// The answer for each path of discovery. Each has its own lock, so that threads share one request.
    discovered: Mutex<HashMap<String, Arc<Discovered>>>,
}

type Discovered = Mutex<Option<Arc<Value>>>;

/// The items of a page as JSON text. Those of a built-in kind have no `apiVersion` and no `kind`.
pub(crate) struct Page<'p> {
    pub items: Vec<&'p str>,
    /// True again if the list has to start over, because it took too long.
    pub is_first: bool,
}

#[derive(Deserialize)]
struct ListBody<'b> {
    /// This may be null, but an answer without it is not a list.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'b RawValue>>,
    #[serde(default)]
    metadata: Value,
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
        Ok(Self { transport: Transport::connect(connection)?, discovered: Mutex::default() })
    }

    /// From now on, no request waits much beyond this time.
    pub fn set_deadline(&self, deadline: Deadline) {
        self.transport.set_deadline(deadline);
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

    /// Null if the cluster does not serve the path.
    fn discover(&self, path: &str) -> Result<Arc<Value>> {
        const NO_PANIC: &str = "no thread panics while it holds the mutex";
        let slot = self.discovered.lock().expect(NO_PANIC).entry(path.to_owned()).or_default().clone();
        let mut slot = slot.lock().expect(NO_PANIC);
        if let Some(known) = &*slot {
            return Ok(known.clone());
        }
        Ok(slot.insert(unless_refused(404, self.read(path, &[]))?.unwrap_or_default().into()).clone())
    }

    /// Asks about several API versions at once, to save round trips later.
    pub fn discover_ahead(&self, api_versions: &[&str]) -> Result<()> {
        side_by_side(api_versions, |it| self.discover(&root(it)).map(drop)).into_iter().collect()
    }

    /// The kind's plural; `None` if the cluster does not serve it.
    pub fn plural(&self, api_version: &str, kind: &str) -> Result<Option<String>> {
        let is_match = |it: &&Value| it["kind"] == kind && !text(&it["name"]).contains('/');
        let found = self.discover(&root(api_version))?;
        Ok(items(&found["resources"]).iter().find(is_match).map(|it| text(&it["name"]).to_owned()))
    }

    /// The API versions of a group, the preferred one first.
    pub fn versions_of(&self, group: &str) -> Result<Vec<String>> {
        let found = self.discover(&format!("/apis/{}", escaped(group)))?;
        Ok(items(&found["versions"]).iter().map(|it| text(&it["groupVersion"]).to_owned()).collect())
    }

    /// Returns the URL path of a kind. `namespace` is empty for all namespaces, and for a cluster-wide kind.
    fn collection(&self, api_version: &str, kind: &str, namespace: &str) -> Result<String> {
        let message = format!("the cluster does not serve {kind} in {api_version}");
        let unserved = Refusal { code: 404, message, retry_after: Duration::ZERO };
        let plural = self.plural(api_version, kind)?.ok_or(unserved)?;
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escaped(namespace)) };
        Ok(format!("{}{scope}/{plural}", root(api_version)))
    }

    pub(crate) fn collection_of(&self, object: &Value) -> Result<String> {
        self.collection(text(&object["apiVersion"]), text(&object["kind"]), text(&object["metadata"]["namespace"]))
    }

    pub(crate) fn path_of(&self, object: &Value) -> Result<String> {
        Ok(format!("{}/{}", self.collection_of(object)?, escaped(text(&object["metadata"]["name"]))))
    }

    /// Reads a page at a time. A kind that is not served has no objects.
    pub(crate) fn for_each_page(
        &self,
        (api_version, kind): (&str, &str),
        namespace: &str,
        labels: &str,
        mut take: impl FnMut(Page<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(path) = unless_refused(404, self.collection(api_version, kind, namespace))? else { return Ok(()) };
        let (mut next, mut restarts) = (String::new(), 0);
        loop {
            let query = [("limit", PAGE), ("labelSelector", labels), ("continue", &next)];
            let read = self.transport.send_and_read(&Method::GET, &path, &query, None, |_, body| {
                let ListBody { items, metadata } = serde_json::from_str(body)?;
                let items = items.into_iter().flatten().map(RawValue::get).collect();
                Ok(take(Page { items, is_first: next.is_empty() }).map(|()| text(&metadata["continue"]).to_owned()))
            });
            match read {
                Err(error) if Refusal::code_of(&error) == Some(410) && restarts < MAX_RESTARTS => {
                    (next, restarts) = (String::new(), restarts + 1);
                }
                read => match read?? {
                    token if token.is_empty() => return Ok(()),
                    token => next = token,
                },
            }
        }
    }

    /// Calls `take` once for each object.
    pub fn for_each(
        &self,
        kind: (&str, &str),
        namespace: &str,
        labels: &str,
        mut take: impl FnMut(Value),
    ) -> Result<()> {
        let mut taken = HashSet::new();
        self.for_each_page(kind, namespace, labels, |page| {
            for json in page.items {
                let mut item = Value::Object(serde_json::from_str(json)?);
                if taken.insert(["namespace", "name"].map(|key| text(&item["metadata"][key]).to_owned())) {
                    (item["apiVersion"], item["kind"]) = (kind.0.into(), kind.1.into());
                    take(item);
                }
            }
            Ok(())
        })
    }

    pub fn list(&self, kind: (&str, &str), namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let mut found = Vec::new();
        self.for_each(kind, namespace, labels, |object| found.push(object)).map(|()| found)
    }

    /// Reads one object by name, like `get`, but needs only the permission to list.
    pub fn list_named(&self, (api_version, kind): (&str, &str), namespace: &str, name: &str) -> Result<Vec<Value>> {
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
