//! A mutating Kubewarden policy: tolerations for Pods and their templates, taints and cordons for Nodes.

// The host turns a panic into a denial, which no failure policy rescues.
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::string_slice,
        clippy::panic,
        clippy::unreachable
    )
)]
#![deny(unsafe_code)]

pub mod admission;
pub mod cluster;
pub mod json;
pub mod model;
pub mod nodes;
pub mod pods;
pub mod settings;

#[cfg(target_arch = "wasm32")]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub extern "C" fn wapc_init() {
    use wapc_guest::register_function;

    register_function("validate", |payload| Ok(admission::validate(payload, &cluster::Kubewarden).into_bytes()));
    register_function("validate_settings", |payload| Ok(admission::validate_settings(payload).into_bytes()));
    register_function("protocol_version", kubewarden_policy_sdk::protocol_version_guest);
}
