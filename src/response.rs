use kubewarden_policy_sdk::settings::SettingsValidationResponse;
use policy_core::{Decision, write_json_string};

/// Writes the SDK's `ValidationResponse`. The SDK's helpers are not used, because they rebuild the object, which drops
/// unknown fields, and they cannot return warnings.
pub fn for_request(decision: &Decision<'_>) -> String {
    let mut out = String::new();
    if let Some(reason) = &decision.rejection {
        out.push_str(r#"{"accepted":false,"code":403,"message":"#);
        write_json_string(&mut out, reason);
    } else {
        out.push_str(r#"{"accepted":true"#);
    }
    if decision.changes_object() {
        out.push_str(r#","mutated_object":"#);
        decision.write_object(&mut out);
        out.push_str(r#","audit_annotations":{"applied":"#);
        write_json_string(&mut out, &decision.applied());
        out.push('}');
    }
    if !decision.warnings.is_empty() {
        out.push_str(r#","warnings":"#);
        out.push_str(&serde_json::to_string(&decision.warnings).unwrap_or_default());
    }
    out.push('}');
    out
}

pub fn for_settings(problems: Option<String>) -> Vec<u8> {
    serde_json::to_vec(&SettingsValidationResponse { valid: problems.is_none(), message: problems }).unwrap_or_default()
}
