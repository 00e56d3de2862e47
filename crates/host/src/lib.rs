//! Runs a built Kubewarden policy as policy-server does: a new instance for each call, look-ups with grants and field
//! masks, and the response turned into a JSON Patch.

pub mod abi;
mod interpreter;
mod lookups;
mod review;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

pub use lookups::{Cluster, Grant, Lookups, Objects, Query};
pub use review::Review;

pub const METADATA_SECTION: &str = "io.kubewarden.metadata";

pub struct Policy(interpreter::Interpreter);

impl Policy {
    pub fn load(wasm: &[u8]) -> Result<Self> {
        interpreter::Interpreter::new(wasm).map(Self)
    }

    /// The annotation that policy-server requires, if the module has one.
    pub fn metadata(&self) -> Result<Option<Value>> {
        let section = self.0.custom_section(METADATA_SECTION);
        section.map(serde_json::from_slice).transpose().context("the module's metadata is not JSON")
    }

    /// One waPC call. An error is a trap or a waPC error, either of which policy-server turns into a denial.
    pub fn call(&self, operation: &str, payload: Vec<u8>, lookups: &Lookups) -> Result<Vec<u8>> {
        self.0.call(abi::Exchange::new(operation, payload, lookups.clone()))
    }

    /// The policy's message if it refuses the settings.
    pub fn settings_problems(&self, settings: &Value) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Verdict {
            valid: bool,
            message: Option<String>,
        }
        let reply = self.call("validate_settings", serde_json::to_vec(settings)?, &Lookups::none())?;
        let verdict: Verdict = serde_json::from_slice(&reply).context("the policy's verdict is malformed")?;
        Ok((!verdict.valid).then(|| verdict.message.unwrap_or_default()))
    }

    /// `request` is the `request` of an AdmissionReview.
    pub fn review(&self, request: &Value, settings: &Value, lookups: &Lookups) -> Result<Review> {
        Review::from_reply(&self.call("validate", payload(request, settings), lookups)?, &request["object"])
    }
}

/// What policy-server passes to `validate`.
pub fn payload(request: &Value, settings: &Value) -> Vec<u8> {
    format!(r#"{{"request":{request},"settings":{settings}}}"#).into_bytes()
}
