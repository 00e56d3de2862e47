//! The usual way to write this policy: the SDK's request, k8s-openapi's typed Pod, and the whole object written again.

#![cfg(target_arch = "wasm32")]

use k8s_openapi::api::core::v1::Toleration;
use kubewarden_policy_sdk::request::ValidationRequest;
use kubewarden_policy_sdk::settings::Validatable;
use kubewarden_policy_sdk::{accept_request, mutate_pod_spec_from_request, protocol_version_guest, validate_settings};
use serde::{Deserialize, Serialize};
use wapc_guest::{CallResult, register_function};

#[derive(Clone, Default, Deserialize, Serialize)]
struct Settings {
    toleration: Toleration,
}

impl Validatable for Settings {
    fn validate(&self) -> Result<(), String> {
        self.toleration.key.as_ref().map(drop).ok_or_else(|| "the toleration needs a key".to_owned())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn wapc_init() {
    register_function("validate", validate);
    register_function("validate_settings", validate_settings::<Settings>);
    register_function("protocol_version", protocol_version_guest);
}

fn validate(payload: &[u8]) -> CallResult {
    let request = ValidationRequest::<Settings>::new(payload)?;
    let Ok(Some(mut spec)) = request.extract_pod_spec_from_object() else { return accept_request() };
    let tolerations = spec.tolerations.get_or_insert_default();
    if tolerations.contains(&request.settings.toleration) {
        return accept_request();
    }
    tolerations.push(request.settings.toleration.clone());
    mutate_pod_spec_from_request(request, spec)
}
