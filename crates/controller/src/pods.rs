//! One Pending Pod, which may have been created while admission was down.

use policy_core::{Arena, Json, Request, decide};

use crate::index::Index;
use crate::stored::Stored;
use crate::writes::Write;

/// What an empty UPDATE would give it, which can only be more tolerations.
pub fn plan(index: &Index<'_>, pod: &Stored) -> Option<Write> {
    let namespace = pod.key.namespace().filter(|own| index.excluded_namespaces.iter().all(|other| other != own))?;
    let arena = Arena::new();
    let json = Json::parse(&pod.json, &arena).ok().filter(|_| index.knows_namespaces())?;
    let request = Request::empty_update("", "Pod", namespace, json);
    Write::of(pod, &decide(&request, index.settings, index, &arena))
}
