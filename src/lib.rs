//! The Kubewarden module: three waPC calls around `policy_core`. Every input, however malformed, gets a well-formed
//! answer.

#![cfg(target_arch = "wasm32")]
// The host turns a panic into a denial, whatever the failure policy is.
#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::string_slice,
    clippy::panic,
    clippy::unreachable,
    unsafe_code
)]

mod host;
mod response;

use policy_core::{Arena, Decision, Json, Request, Settings};
use wapc_guest::register_function;

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub extern "C" fn wapc_init() {
    register_function("validate", |payload| Ok(validate(payload).into_bytes()));
    register_function("validate_settings", |payload| Ok(response::for_settings(problems_in_settings(payload))));
    register_function("protocol_version", kubewarden_policy_sdk::protocol_version_guest);
}

/// Answers `{"request": …, "settings": …}`.
fn validate(payload: &[u8]) -> String {
    let arena = Arena::new();
    let unchanged = |reason: std::fmt::Arguments<'_>| response::for_request(&Decision::unchanged_because(reason));
    let [request, settings] = match Json::parse_bytes(payload, &arena) {
        Ok(payload) => payload.pick(["request", "settings"]),
        Err(error) => return unchanged(format_args!("the request {error}")),
    };
    let request = match Request::read(request) {
        Ok(Some(request)) => request,
        Ok(None) => return response::for_request(&Decision::default()),
        Err(cause) => return response::for_request(&Decision::unreadable(&cause)),
    };
    match Settings::read_for(settings, &request) {
        Ok(settings) => response::for_request(&policy_core::decide(&request, &settings, &host::Kubewarden, &arena)),
        Err(problems) => {
            let first = problems.first().map(ToString::to_string).unwrap_or_default();
            unchanged(format_args!("the policy's settings are invalid: {first}"))
        }
    }
}

/// Returns the problems, one on each line, or `None` for valid settings.
fn problems_in_settings(payload: &[u8]) -> Option<String> {
    let arena = Arena::new();
    let problems = match Json::parse_bytes(payload, &arena) {
        Ok(settings) => Settings::read(settings).err()?,
        Err(error) => return Some(format!("settings: the text {error}")),
    };
    Some(problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}
