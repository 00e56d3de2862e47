//! The format that `kubectl placement dump` writes: a [`Head`], the trimmed objects, and a last object that ends it.
//!
//! Users store dumps, so every later release must read format 1.

mod fields;
mod messages;
mod needs;
mod trim;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use trim::{Trimmer, with_writers};

use crate::{Name, Object, Time, kind_name, parse};

const API_VERSION: &str = "taints-and-tolerations/v1";
const HEAD: &str = "Dump";
const END: &str = "EndOfDump";
const FORMAT: u64 = 1;

/// The first object of a dump. Kinds are written as [`kind_name`] writes them.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    pub taken_at: Time,
    /// How many objects are between this object and the last.
    pub objects: usize,
    /// The dump has every object of these kinds.
    pub whole_kinds: BTreeSet<Name>,
    /// The dump has every object of each of these kinds in some namespaces.
    pub whole_in_namespaces: BTreeMap<Name, BTreeSet<Name>>,
    /// Why each kind could not be listed.
    pub unlisted: BTreeMap<String, String>,
    /// Those of `unlisted` that only `why` reads.
    pub only_for_why: BTreeSet<String>,
    /// The annotations that are kept because the installed settings read them.
    pub annotations: BTreeSet<String>,
    pub installations: Vec<Value>,
    /// Why the installations could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installations_error: Option<String>,
}

impl Head {
    /// The objects that go before and after the dump's own.
    pub fn first_and_last(&self) -> [Value; 2] {
        let mut first = json!({"apiVersion": API_VERSION, "kind": HEAD, "format": FORMAT, "whole": true});
        json_patch::merge(&mut first, &json!(self));
        [first, json!({"apiVersion": API_VERSION, "kind": END})]
    }

    /// Whether the dump has every object of this object's kind in its namespace.
    fn covers(&self, object: &Object) -> bool {
        let kind = kind_name(&object.group, &object.identity.kind);
        self.whole_kinds.contains(&kind)
            || self.whole_in_namespaces.get(&kind).is_some_and(|it| it.contains(&object.identity.namespace))
    }

    fn read(first: &Object) -> Result<Self, String> {
        match first.value()["format"].as_u64() {
            Some(format) if format != FORMAT => Err(format!(
                "{}: this dump has the format {format}, and this version reads only the format {FORMAT}: update \
                 `kubectl placement`",
                first.origin
            )),
            _ => parse(&first.json()).map_err(|cause| damaged(first, &format!("cannot be read: {cause}"))),
        }
    }
}

/// Whether the object is the first or the last of a dump.
pub fn is_marker(object: &Object) -> bool {
    object.api_version == API_VERSION
}

fn damaged(marker: &Object, fault: &str) -> String {
    format!("the dump {} {fault}. Take it again: kubectl placement dump > cluster.yaml", marker.origin.source)
}

/// If there is a dump among the objects, checks that it is whole and removes its first and last object. Returns its
/// head, and the range of its objects.
pub fn unwrap(objects: &mut Vec<Object>) -> Result<Option<(Head, std::ops::Range<usize>)>, String> {
    let markers = Vec::from_iter(objects.iter().enumerate().filter(|(_, it)| is_marker(it)));
    let is = |marker: &Object, kind: &str| marker.identity.kind == kind;
    let (start, first, end) = match markers[..] {
        [] => return Ok(None),
        [(_, last), ..] if is(last, END) => return Err(damaged(last, "lacks its beginning")),
        [(start, first), (end, last)] if is(first, HEAD) && is(last, END) => (start, first, end),
        [(_, first), ref later @ ..] => {
            return Err(match later.iter().find(|(_, it)| is(it, HEAD)) {
                Some((_, second)) => format!(
                    "there are two dumps, at {} and at {}. Each is a whole cluster at one time: give only one",
                    first.origin, second.origin
                ),
                None => damaged(first, "was cut off"),
            });
        }
    };
    let (head, found) = (Head::read(first)?, end - start - 1);
    if found != head.objects {
        let fault = format!("is not whole: it was written with {} objects, and now has {found}", head.objects);
        return Err(damaged(first, &fault));
    }
    // Objects of another time would bring back deleted Pods, or count a Pod beside its replacement.
    if let Some(extra) = objects[..start].iter().chain(&objects[end + 1..]).find(|it| it.is_stored && head.covers(it)) {
        return Err(format!(
            "{extra} comes from a cluster, but the dump {} already has every {} of its time. Give only the dump. To \
             try a changed object, run: kubectl placement what-if apply -f FILE --dump DUMP",
            first.origin.source, extra.identity.kind
        ));
    }
    objects.remove(end);
    objects.remove(start);
    Ok(Some((head, start..start + found)))
}
