//! Any bytes get a well-formed answer and, under valid settings, a result that needs no further change.

#![no_main]

use policy_native::admission::{validate, validate_settings};
use policy_native::cluster::{Cluster, Metadata, Pod};
use serde::de::IgnoredAny;
use serde_json::Value;

/// Answers look-ups from the payload's own `namespace` and `pods`, so that the fuzzer varies those too.
struct InPayload(Value);

impl Cluster for InPayload {
    fn namespace(&self, _: &str) -> Result<Metadata, String> {
        serde_json::from_value(self.0["namespace"].clone()).map_err(|error| error.to_string())
    }

    fn pods(&self, _: &str, _: &str) -> Result<Vec<Pod>, String> {
        serde_json::from_value(self.0["pods"].clone()).map_err(|error| error.to_string())
    }

    fn now(&self) -> i64 {
        1_800_000_000
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let cluster = InPayload(serde_json::from_slice(bytes).unwrap_or_default());
    let response = validate(bytes, &cluster);
    serde_json::from_str::<IgnoredAny>(&response).unwrap();
    let verdict: Value =
        serde_json::from_str(&validate_settings(cluster.0["settings"].to_string().as_bytes())).unwrap();
    let Ok(mut response) = serde_json::from_str::<Value>(&response) else { return };
    if cluster.0.is_object() && verdict["valid"] == true && response["mutated_object"].is_object() {
        let mut payload = cluster.0.clone();
        payload["request"]["object"] = response["mutated_object"].take();
        let again: Value = serde_json::from_str(&validate(payload.to_string().as_bytes(), &cluster)).unwrap();
        assert!(again["accepted"] == true && again["mutated_object"].is_null(), "{again}");
    }
});
