//! What each installed object says of its installation. Clusters store these: never rename one.

use serde_json::{Map, Value, json};

use crate::cel::{Expr, empty_map, global};
use crate::options::CHART_DEFAULTS;
use crate::{Installation, checksum};

pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const PROJECT: &str = "taints-and-tolerations-policy";
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
pub const MANAGER_LABEL: &str = "app.kubernetes.io/managed-by";
pub const MANAGER: &str = "kubectl-placement";
pub const ENGINE_LABEL: &str = "taints-and-tolerations/engine";
/// The installation's name. Argo CD may overwrite the label that has it too.
pub const NAME: &str = "taints-and-tolerations/installation";
/// The settings, and those of the chart's values that differ from its defaults, as JSON.
pub const VALUES: &str = "taints-and-tolerations/values";
/// A checksum of the engine and the values.
pub const REVISION: &str = "taints-and-tolerations/revision";
/// A checksum of what the object does, by which an edit shows. Objects of the first release have none.
pub const CHECKSUM: &str = "taints-and-tolerations/checksum";
/// On a dry run, names the one revision that is to act on it, so that a probe can tell who answered.
pub const PROBE: &str = "taints-and-tolerations/probe";

impl Installation<'_> {
    /// What [`VALUES`] holds. It serves as the chart's values, and as settings for any command.
    pub fn recorded_values(&self) -> Value {
        let mut values = self.settings.to_value();
        json_patch::merge(&mut values, &changed_options(self.values));
        values.sort_all_objects();
        values
    }

    pub fn revision(&self) -> String {
        let text = format!("{} {} {} {}", env!("CARGO_PKG_VERSION"), self.name, self.engine, self.recorded_values());
        format!("{:08x}", crc32fast::hash(text.as_bytes()))
    }

    /// Each object has the record, so that any one that an interruption leaves tells the whole.
    pub(crate) fn add_record(&self, objects: &mut [Value]) {
        let (values, revision) = (self.recorded_values().to_string(), self.revision());
        for object in objects {
            object["metadata"]["annotations"][NAME] = self.name.into();
            object["metadata"]["annotations"][REVISION] = revision.as_str().into();
            object["metadata"]["annotations"][VALUES] = values.as_str().into();
            checksum::stamp(object);
        }
    }

    /// An object with its labels, and the members of `body`. An empty namespace is none.
    pub(crate) fn object(&self, api_version: &str, kind: &str, suffix: &str, namespace: &str, body: Value) -> Value {
        let mut metadata = json!({"name": format!("{}-{suffix}", self.name)});
        if !namespace.is_empty() {
            metadata["namespace"] = namespace.into();
        }
        metadata["labels"] = json!({NAME_LABEL: PROJECT, INSTANCE_LABEL: self.name, MANAGER_LABEL: MANAGER, ENGINE_LABEL: self.engine.to_string()});
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        // The merge also leaves out each `null` in a map.
        json_patch::merge(&mut object, &body);
        object
    }

    /// False only for a dry run that probes another revision.
    pub(crate) fn is_addressed(&self) -> Expr {
        let annotations = global("object").field("metadata").field_or("annotations", empty_map());
        let revision = self.revision();
        let is_dry_run = global("request").field_or("dryRun", false);
        is_dry_run.not().or(annotations.at_or(PROBE, revision.as_str()).is(revision))
    }
}

/// Those of the chart's values that are not settings, and that differ from its defaults.
pub fn changed_options(values: &Value) -> Value {
    // The default for `replicas` was 1, so a record may have today's default, and must still give its own revision.
    let mut defaults = CHART_DEFAULTS.clone();
    if values["controller"]["image"].as_str().is_some_and(|image| !image.is_empty()) {
        defaults["controller"]["replicas"].take();
    }
    let mut changed = without_defaults(values, &defaults).filter(Value::is_object).unwrap_or_else(|| json!({}));
    json_patch::merge(&mut changed, &json!({"pods": null, "nodes": null, "global": null}));
    changed
}

fn without_defaults(value: &Value, default: &Value) -> Option<Value> {
    let (Value::Object(members), Value::Object(_)) = (value, default) else {
        return (value != default).then(|| value.clone());
    };
    let changed =
        members.iter().filter_map(|(key, member)| Some((key.clone(), without_defaults(member, &default[key])?)));
    Some(changed.collect::<Map<_, _>>()).filter(|changed| !changed.is_empty()).map(Value::Object)
}
