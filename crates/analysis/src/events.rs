//! The Events of a snapshot, in either of their two APIs.

use std::collections::HashMap;

use serde_json::Value;

use crate::values::text;
use crate::{Identity, Object, Snapshot};

pub struct Event {
    pub reason: String,
    pub message: String,
    /// The component that reported the Event.
    pub source: String,
    pub is_warning: bool,
    /// An RFC 3339 time, so that text order is time order.
    pub time: String,
    uid: String,
}

/// For each object, its Events with the latest first.
pub struct Events(HashMap<Identity, Vec<Event>>);

impl Events {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut by_object = HashMap::<_, Vec<_>>::new();
        for object in snapshot.of_kind("", "Event").chain(snapshot.of_kind("events.k8s.io", "Event")) {
            let value = object.value();
            let first = |pointers: &[&str]| {
                let found = pointers.iter().filter_map(|it| value.pointer(it)).map(text).find(|it| !it.is_empty());
                found.unwrap_or_default().to_owned()
            };
            let about: &Value = value.get("involvedObject").unwrap_or(&value["regarding"]);
            let [kind, name] = ["kind", "name"].map(|key| text(&about[key]).to_owned());
            by_object.entry(Identity { namespace: object.identity.namespace.clone(), kind, name }).or_default().push(
                Event {
                    reason: first(&["/reason"]),
                    message: first(&["/message", "/note"]),
                    source: first(&[
                        "/source/component",
                        "/reportingComponent",
                        "/reportingController",
                        "/deprecatedSource/component",
                    ]),
                    is_warning: value["type"] == "Warning",
                    time: first(&[
                        "/series/lastObservedTime",
                        "/lastTimestamp",
                        "/deprecatedLastTimestamp",
                        "/eventTime",
                    ]),
                    uid: text(&about["uid"]).to_owned(),
                },
            );
        }
        by_object.values_mut().for_each(|events| events.sort_by(|a, b| b.time.cmp(&a.time)));
        Self(by_object)
    }

    /// Events about an earlier object of the same name do not count.
    pub fn latest(&self, object: &Object, is_wanted: impl Fn(&Event) -> bool) -> Option<&Event> {
        let events = self.0.get(&object.identity)?;
        let uid = object.value()["metadata"]["uid"].take();
        events.iter().find(|it| is_wanted(it) && (it.uid.is_empty() || uid.is_null() || uid == *it.uid))
    }

    /// Whether a taint has evicted a Pod whose name starts with `prefix`.
    pub fn has_taint_eviction(&self, namespace: &str, prefix: &str) -> bool {
        let mut of_pods = self.0.iter().filter(|(it, _)| it.namespace == namespace && it.name.starts_with(prefix));
        of_pods.any(|(_, events)| events.iter().any(|it| it.reason == "TaintManagerEviction"))
    }
}
