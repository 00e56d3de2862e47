//! The wire: a payload in, a response out. Any bytes at all get a well-formed answer.

mod request;
mod response;

use bumpalo::Bump;

use crate::cluster::Cluster;
use crate::json::Json;
use crate::model::Decision;
use crate::settings::{NodeSettings, PodSettings, Problems, Settings};
use crate::{nodes, pods};

/// Answers `{"request": …, "settings": …}` with the SDK's `ValidationResponse`.
pub fn validate(payload: &[u8], cluster: &dyn Cluster) -> String {
    let arena = Bump::new();
    let unchanged = |decision| response::write(decision, None);
    let [request, settings] = match Json::parse_bytes(payload, &arena) {
        Ok(payload) => payload.pick(["request", "settings"]),
        Err(error) => return unchanged(Decision::unchanged_because(format_args!("the request {error}"))),
    };
    let request = match request::read(request) {
        Ok(Some(request)) => request,
        Ok(None) => return unchanged(Decision::default()),
        Err(cause) => return unchanged(Decision::unreadable(&cause)),
    };
    let answer = match (request.group, request.kind, request.subresource) {
        ("", "Node", "" | "status") => NodeSettings::read(settings)
            .map(|settings| response::write(nodes::decide(&request, &settings, cluster, &arena), request.object)),
        (_, _, "") => PodSettings::read(settings, request.namespace)
            .map(|settings| response::write(pods::decide(&request, &settings, cluster, &arena), request.object)),
        _ => Ok(unchanged(Decision::default())),
    };
    answer.unwrap_or_else(|problems: Problems| {
        unchanged(Decision::unchanged_because(format_args!("the policy's settings are invalid: {}", problems.first())))
    })
}

/// Answers the settings with the SDK's `SettingsValidationResponse`.
pub fn validate_settings(payload: &[u8]) -> String {
    let arena = Bump::new();
    response::settings_verdict(match Json::parse_bytes(payload, &arena) {
        Ok(settings) => Settings::read(settings).err().map(|problems| problems.to_string()),
        Err(error) => Some(format!("settings: the text {error}")),
    })
}
