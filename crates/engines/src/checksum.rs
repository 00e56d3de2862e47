//! Detects whether somebody has edited an installed object, whichever release created the object.
//!
//! Clusters store these checksums, so the input of a checksum must never change.

use serde_json::{Map, Value, json};

/// The annotation with the checksum of the object's behaviour. Objects of the first release do not have it.
pub const CHECKSUM: &str = "taints-and-tolerations/checksum";
/// The annotation with the settings, and with the chart values that differ from the defaults, as JSON.
pub const VALUES: &str = "taints-and-tolerations/values";

/// The fields that decide what an object does. Images are left out, because some platforms point them at a mirror.
const FIELDS: [&str; 26] = [
    "/data",
    "/roleRef",
    "/rules",
    "/spec/contextAwareResources",
    "/spec/evaluation/admission",
    "/spec/failurePolicy",
    "/spec/jobTemplate/spec/template/spec/containers/0/command",
    "/spec/matchConditions",
    "/spec/matchConstraints",
    "/spec/matchResources",
    "/spec/mode",
    "/spec/mutating",
    "/spec/mutations",
    "/spec/namespaceSelector",
    "/spec/objectSelector",
    "/spec/paramKind",
    "/spec/paramRef",
    "/spec/policyName",
    "/spec/policyServer",
    "/spec/rules",
    "/spec/settings",
    "/spec/template/spec/containers/0/args",
    "/spec/validationActions",
    "/spec/validations",
    "/spec/variables",
    "/subjects",
];
/// Whether this is a default that the API server fills in.
fn is_default(key: &str, value: &Value) -> bool {
    matches!((key, value.as_str()), ("scope", Some("*")) | ("matchPolicy", Some("Equivalent")))
        || (key == "enabled" && *value == true)
}

/// The checksum is the same before and after the API server fills in its defaults.
pub fn of(object: &Value) -> String {
    let fields =
        FIELDS.iter().filter_map(|field| Some(((*field).to_owned(), without_defaults(object.pointer(field)?)?)));
    let mut essence = json!([fields.collect::<Map<_, _>>(), object["metadata"]["annotations"][VALUES]]);
    essence.sort_all_objects();
    format!("{:08x}", crc32fast::hash(essence.to_string().as_bytes()))
}

/// The first checksummed field in which two objects differ, such as `spec.failurePolicy`.
pub fn first_difference(one: &Value, other: &Value) -> Option<String> {
    let differs = |field: &&str| {
        let [one, other] = [one, other].map(|object| object.pointer(field).and_then(without_defaults));
        one != other
    };
    FIELDS.into_iter().find(differs).map(|field| field.trim_start_matches('/').replace('/', "."))
}

pub fn stamp(object: &mut Value) {
    object["metadata"]["annotations"][CHECKSUM] = of(object).into();
}

/// Returns `None` for an object that has no checksum.
pub fn is_intact(stored: &Value) -> Option<bool> {
    stored["metadata"]["annotations"][CHECKSUM].as_str().map(|written| written == of(stored))
}

/// Returns `None` if the value is empty without its defaults.
fn without_defaults(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Array(items) => {
            (!items.is_empty()).then(|| items.iter().map(|item| without_defaults(item).unwrap_or_default()).collect())
        }
        Value::Object(members) => {
            let given = members.iter().filter(|(key, value)| !is_default(key, value));
            let kept: Map<_, _> = given.filter_map(|(key, it)| Some((key.clone(), without_defaults(it)?))).collect();
            (!kept.is_empty()).then_some(kept.into())
        }
        scalar => Some(scalar.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_leave_a_checksum_intact_and_an_edit_does_not() {
        let rules = json!({"resourceRules": [{"resources": ["pods"]}]});
        let mut written = json!({"metadata": {}, "spec": {"matchConstraints": rules, "failurePolicy": "Ignore"}});
        assert_eq!(is_intact(&written), None);
        stamp(&mut written);
        // Clusters store this value.
        assert_eq!(of(&written), "32680bca");
        for (key, value, is_still) in [
            ("matchPolicy", json!("Equivalent"), true),
            ("objectSelector", json!({}), true),
            ("matchPolicy", json!("Exact"), false),
            ("objectSelector", json!({"matchLabels": {"a": "b"}}), false),
        ] {
            let mut stored = written.clone();
            stored["spec"]["matchConstraints"][key] = value;
            assert_eq!(is_intact(&stored), Some(is_still), "{stored}");
        }
    }
}
