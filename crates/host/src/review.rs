use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use json_patch::Patch;
use serde::Deserialize;
use serde_json::Value;

/// A policy's answer to one admission request.
#[derive(Debug, Default)]
pub struct Review {
    /// The message, if the request was rejected.
    pub rejection: Option<String>,
    pub code: Option<u16>,
    pub mutated_object: Option<Value>,
    /// From the request's object to `mutated_object`.
    pub patch: Patch,
    pub warnings: Vec<String>,
    pub audit_annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Reply {
    accepted: bool,
    message: Option<String>,
    code: Option<u16>,
    mutated_object: Option<Value>,
    warnings: Option<Vec<String>>,
    audit_annotations: Option<BTreeMap<String, String>>,
}

impl Review {
    pub fn from_reply(reply: &[u8], object: &Value) -> Result<Self> {
        let reply: Reply = serde_json::from_slice(reply).context("the policy's response is malformed")?;
        ensure!(reply.mutated_object.is_none() || !object.is_null(), "the policy mutated a request without an object");
        Ok(Self {
            rejection: (!reply.accepted).then(|| reply.message.unwrap_or_default()),
            code: reply.code,
            patch: reply.mutated_object.as_ref().map(|mutated| json_patch::diff(object, mutated)).unwrap_or_default(),
            mutated_object: reply.mutated_object,
            warnings: reply.warnings.unwrap_or_default(),
            audit_annotations: reply.audit_annotations.unwrap_or_default(),
        })
    }

    /// The rules and gates behind the change.
    pub fn applied(&self) -> Option<&str> {
        self.audit_annotations.get("applied").map(String::as_str)
    }
}
