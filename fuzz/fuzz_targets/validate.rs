//! Any payload gets a well-formed result. With valid settings, the result needs no further change, and the settings can
//! be written and read back.

#![no_main]

use policy_core::{Arena, Cluster, Json, Metadata, Pod, Request, Settings, decide};
use serde::de::IgnoredAny;
use serde_json::Value;

/// Answers look-ups from the payload's own `namespace` and `pods`, so that the fuzzer varies those too.
struct InPayload(Value);

impl Cluster for InPayload {
    fn namespace(&self, _: &str) -> Result<Metadata, String> {
        serde_json::from_value(self.0["namespace"].clone()).map_err(|error| error.to_string())
    }

    fn pods(&self, _: &str, _: &str, _: &str) -> Result<Vec<Pod>, String> {
        serde_json::from_value(self.0["pods"].clone()).map_err(|error| error.to_string())
    }

    fn now(&self) -> i64 {
        1_800_000_000
    }
}

/// Whether the request is accepted, and the changed object.
fn answer(payload: &[u8], cluster: &InPayload) -> Option<(bool, Option<String>)> {
    let arena = Arena::new();
    let [request, settings] = Json::parse_bytes(payload, &arena).ok()?.pick(["request", "settings"]);
    let request = Request::read(request).ok()??;
    let settings = Settings::read_for(settings, &request).ok()?;
    let decision = decide(&request, &settings, cluster, &arena);
    Some((decision.rejection.is_none(), decision.changed_object()))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (arena, cluster) = (Arena::new(), InPayload(serde_json::from_slice(bytes).unwrap_or_default()));
    let changed = answer(bytes, &cluster).and_then(|(_, changed)| changed);
    assert!(changed.iter().all(|text| serde_json::from_str::<IgnoredAny>(text).is_ok()));

    let written = Json::from_value(&cluster.0["settings"], &arena).unwrap();
    Settings::check(written);
    let Ok(settings) = Settings::read(written) else { return };
    let canonical = settings.to_value();
    assert_eq!(
        Settings::read(Json::from_value(&canonical, &arena).unwrap()).map(|read| read.to_value()),
        Ok(canonical)
    );

    if let Some(object) = changed.and_then(|text| serde_json::from_str(&text).ok()).filter(|_| cluster.0.is_object()) {
        let mut payload = cluster.0.clone();
        payload["request"]["object"] = object;
        assert_eq!(answer(payload.to_string().as_bytes(), &cluster), Some((true, None)));
    }
});
