//! Reconciles a Pending Pod, which may have been created while admission was down.

use policy_core::{Arena, Json, Request, decide};

use crate::index::Index;
use crate::stored::Stored;
use crate::writes::Write;

/// Returns the change that admission would make on an empty UPDATE. That change can only add tolerations.
pub fn plan(index: &Index<'_>, pod: &Stored) -> Option<Write> {
    let namespace = pod.key.namespace()?;
    if index.excluded_namespaces.iter().any(|excluded| excluded == namespace) || !index.has_synced_namespaces() {
        return None;
    }
    let arena = Arena::new();
    let json = Json::parse(&pod.json, &arena).ok()?;
    let request = Request::empty_update("", "Pod", namespace, json);
    Write::of(pod, &decide(&request, index.settings, index, &arena))
}
