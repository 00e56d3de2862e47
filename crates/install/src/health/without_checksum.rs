//! Whether somebody has edited a stored object that has no checksum.

use policy_engines::{checksum, record};
use serde_json::{Value, json};

use crate::resource::{Content, Resource};

const CEL: [&str; 4] = ["matchConditions", "variables", "mutations", "validations"];

/// Such an object has different CEL than today's, and a different list of what Kyverno hides from the controller. So
/// those parts count as edited only if another field manager has written them. It also does not tell the module or the
/// controller their installation's name.
pub fn is_intact(stored: &Resource, today: &Resource) -> bool {
    let wrote_other_parts = |fields: &Value| {
        fields.get("f:data").is_some() || CEL.iter().any(|key| fields["f:spec"].get(format!("f:{key}")).is_some())
    };
    let wrote_record =
        |fields: &Value| fields["f:metadata"]["f:annotations"].get(format!("f:{}", record::VALUES)).is_some();
    let mut writers = stored.metadata.managed_fields.iter().map(|it| &it.fields_v1);
    checksum_of_stable_parts(stored) == checksum_of_stable_parts(today)
        && writers.all(|fields| wrote_record(fields) || !wrote_other_parts(fields))
}

fn checksum_of_stable_parts(object: &Resource) -> String {
    let mut rest = object.json().clone();
    rest["spec"].as_object_mut().iter_mut().for_each(|spec| spec.retain(|key, _| !CEL.contains(&key.as_str())));
    match &object.content {
        Content::ConfigMap(config_map) => {
            if let Ok(mut values) = serde_json::from_str::<Value>(config_map.text("values.json")) {
                json_patch::merge(&mut values, &json!({"nodes": {"installation": null}}));
                rest["data"] = Value::from_iter([values["pods"].clone(), values["nodes"].clone()]);
            }
        }
        Content::KubewardenPolicy(_) => rest["spec"]["settings"] = record::settings_in_spec(object.json()),
        Content::Deployment(_) => {
            let arguments = rest.pointer_mut("/spec/template/spec/containers/0/args").and_then(Value::as_array_mut);
            arguments.into_iter().for_each(|arguments| arguments.retain(|it| it != "--no-clean-up"));
        }
        _ => {}
    }
    checksum::of(&rest)
}
