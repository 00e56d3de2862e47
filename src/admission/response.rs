//! Our own writer, because the SDK's rebuilds the object and has no place for warnings.

use std::collections::BTreeSet;

use kubewarden_policy_sdk::settings::SettingsValidationResponse;

use crate::json::{self, Edit, Json};
use crate::model::{Decision, Source};

/// Room for the usual additions, so that the object is copied once.
const SPARE_BYTES: usize = 1024;

pub(super) fn write(decision: Decision<'_>, object: Option<Json<'_>>) -> String {
    let Decision { replacements, applied, warnings, rejection } = decision;
    let changed = object.filter(|_| rejection.is_none() && !replacements.is_empty());
    let mut out = String::with_capacity(changed.map_or(0, |object| object.raw().len()) + SPARE_BYTES);
    if let Some(reason) = rejection {
        out.push_str(r#"{"accepted":false,"code":403,"message":"#);
        json::write_string(&mut out, &reason);
    } else {
        out.push_str(r#"{"accepted":true"#);
    }
    if let Some(object) = changed {
        out.push_str(r#","mutated_object":"#);
        json::splice(&mut out, object, &replacements);
        out.push_str(r#","audit_annotations":{"applied":"#);
        json::write_string(&mut out, &names_in_order(applied));
        out.push('}');
    }
    if !warnings.is_empty() {
        out.push_str(r#","warnings":"#);
        Edit::List(warnings.iter().map(|warning| Edit::String(warning)).collect()).write(&mut out);
    }
    out.push('}');
    out
}

fn names_in_order(applied: Vec<Source<'_>>) -> String {
    let mut sources = BTreeSet::new();
    sources.extend(applied);
    // A rule and a gate may share a name.
    let mut seen = BTreeSet::new();
    let distinct = sources.iter().filter(|source| source.name.is_none_or(|name| seen.insert(name)));
    distinct.map(Source::to_string).collect::<Vec<_>>().join(",")
}

pub(super) fn settings_verdict(problems: Option<String>) -> String {
    let mut out = String::new();
    Edit::serialized(&SettingsValidationResponse { valid: problems.is_none(), message: problems }).write(&mut out);
    out
}
