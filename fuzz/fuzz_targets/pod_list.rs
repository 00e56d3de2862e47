//! Skimming a look-up's reply finds a Ready Pod exactly where parsing it does.

#![no_main]

use policy_core::Pod;
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    Pod::in_list(bytes, "a");
    let Ok(items @ Value::Array(_)) = serde_json::from_slice(bytes) else { return };
    // serde would also take a list for a struct, which no host sends.
    let are_objects = items.as_array().unwrap().iter().all(Value::is_object);
    let Some(all) = serde_json::from_value::<Vec<Pod>>(items.clone()).ok().filter(|_| are_objects) else { return };
    let skimmed = Pod::in_list(json!({"items": items, "metadata": {}}).to_string().as_bytes(), "a").unwrap();
    let ready = |pods: &[Pod]| pods.iter().filter(|pod| pod.is_ready_on("a")).count();
    assert_eq!(ready(&skimmed), ready(&all));
});
