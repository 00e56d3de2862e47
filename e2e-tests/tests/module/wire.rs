//! The module answers any bytes with a response that the SDK can read.

use e2e_tests::{POLICY, captured, merged, preset};
use kubewarden_policy_sdk::response::ValidationResponse;
use kubewarden_policy_sdk::settings::SettingsValidationResponse;
use policy_host::{Lookups, payload};
use serde_json::{Value, json};

fn validate(payload: &[u8]) -> ValidationResponse {
    serde_json::from_slice(&POLICY.call("validate", payload.to_vec(), &Lookups::none()).unwrap()).unwrap()
}

fn spot_payload() -> Vec<u8> {
    payload(&merged(captured("pod-create"), &json!({"namespace": "kubeflow"})), &preset("spot"))
}

#[test]
fn the_protocol_version_is_v1() {
    assert_eq!(POLICY.call("protocol_version", Vec::new(), &Lookups::none()).unwrap(), br#""v1""#);
}

#[test]
fn what_is_not_a_request_is_let_through_with_a_warning() {
    let deep = "[".repeat(1 << 20);
    for bytes in [
        &b""[..],
        b"null",
        b"[]",
        b"{}",
        b"\xff\xfe",
        br#"{"request":7}"#,
        br#"{"request":{"operation":"CREATE"}}"#,
        deep.as_bytes(),
    ] {
        let response = validate(bytes);
        assert!(response.accepted && response.mutated_object.is_none() && response.warnings.is_some());
    }
}

#[test]
fn what_is_not_settings_is_refused() {
    for bytes in [&b""[..], b"7", b"[]", b"\xff", b"{\"pods\":"] {
        let reply = POLICY.call("validate_settings", bytes.to_vec(), &Lookups::none()).unwrap();
        let verdict: SettingsValidationResponse = serde_json::from_slice(&reply).unwrap();
        assert!(!verdict.valid && verdict.message.unwrap().starts_with("settings: "));
    }
}

#[test]
fn invalid_settings_change_nothing() {
    let response = validate(&payload(&captured("pod-create"), &json!({"pods": {"rules": {"tolerations": "a, b c"}}})));
    assert!(response.accepted && response.mutated_object.is_none());
    assert!(response.warnings.unwrap()[0].contains("pods.rules[0].tolerations[1]"));
}

/// The module finds the ends of strings with WebAssembly's SIMD instructions, which no native test reaches.
#[test]
fn the_module_and_serde_json_agree_on_what_is_json() {
    let whole = spot_payload();
    let mut random = fastrand::Rng::with_seed(1);
    let (mut malformed, mut changed) = (0, 0);
    for _ in 0..1500 {
        let mut bytes = whole.clone();
        bytes[random.usize(..whole.len())] = *random.choice(b"\"\\\x00\x02\x1f\x20\x21\x23\x7f\xc3{}[],:0a").unwrap();
        let response = validate(&bytes);
        let is_refused = response.warnings.iter().flatten().any(|warning| warning.contains("not valid JSON"));
        assert_eq!(is_refused, serde_json::from_slice::<Value>(&bytes).is_err(), "{}", String::from_utf8_lossy(&bytes));
        malformed += usize::from(is_refused);
        changed += usize::from(response.mutated_object.is_some());
    }
    assert!(malformed > 100 && changed > 100, "{malformed} malformed, {changed} changed");
}

#[test]
fn an_escape_survives_at_any_offset() {
    let texts: Vec<_> =
        (0..40).flat_map(|offset| ["\"", "\\", "\n", "é"].map(|special| "x".repeat(offset) + special + "y")).collect();
    let request =
        merged(captured("pod-create"), &json!({"namespace": "kubeflow", "object": {"spec": {"texts": texts}}}));
    assert_eq!(validate(&payload(&request, &preset("spot"))).mutated_object.unwrap()["spec"]["texts"], json!(texts));
}
