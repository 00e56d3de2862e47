//! The settings and options that an installation's objects record.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use policy_core::model::WorkloadKind;
use policy_core::{Arena, Settings};
use policy_engines::{Engine, checksum, record};
use serde_json::{Value, json};

use crate::Loaded;
use crate::resource::{Content, KubewardenPolicy, Resource};

/// One revision of an installation.
#[derive(Clone)]
pub struct Record {
    /// Empty if the chart installed the revision, or if the policy was written by hand.
    pub revision: String,
    pub engine: Engine,
    pub loaded: Loaded,
}

/// Returns the revisions, newest last. `objects` must have only objects that no tenant can write.
pub(super) fn read_all(objects: &[Resource]) -> Result<Vec<Record>> {
    let mut by_revision: BTreeMap<&str, Vec<&Resource>> = BTreeMap::new();
    for object in objects {
        by_revision.entry(object.metadata.annotation(record::REVISION)).or_default().push(object);
    }
    let mut groups: Vec<_> = by_revision.into_iter().collect();
    groups.sort_by_key(|(_, objects)| objects.iter().copied().map(written_at).max());
    groups.into_iter().map(|(revision, objects)| read(revision, &objects)).collect()
}

/// Times are in whole seconds, so the resource version decides between two writes in one second.
fn written_at(object: &Resource) -> (Option<Timestamp>, Option<u128>) {
    (object.metadata.last_applied(), object.metadata.resource_version.parse().ok())
}

fn read(revision: &str, objects: &[&Resource]) -> Result<Record> {
    let recorded: Vec<_> = objects.iter().filter(|it| !it.metadata.annotation(record::VALUES).is_empty()).collect();
    // Every object has the same record, so a broken copy does not matter while another copy is readable.
    let intact_first = recorded.iter().filter(|it| checksum::is_intact(it.json()) == Some(true)).chain(&recorded);
    let mut readable = intact_first.filter_map(|it| serde_json::from_str(it.metadata.annotation(record::VALUES)).ok());
    let values = if recorded.is_empty() { options_of_chart(objects) } else { readable.find(Value::is_object).into() };
    ensure!(
        values.is_object(),
        "the annotation {} of {} is not a valid JSON object. Delete the annotated object, and run `kubectl \
         placement apply` again",
        record::VALUES,
        objects[0]
    );
    // Kubewarden runs the settings in the spec, which somebody may have edited. If the edited settings are invalid, the
    // recorded settings are used.
    let mut running = values.clone();
    let edited =
        || objects.iter().filter(|it| it.kubewarden_policy().is_some() && checksum::is_intact(it.json()) != Some(true));
    for section in ["pods", "nodes"] {
        let mut given =
            edited().map(|policy| record::settings_in_spec(policy.json()).get(section).cloned().unwrap_or_default());
        if let Some(given) = given.find(|it| !it.is_null()) {
            running[section] = given;
        }
    }
    Settings::remove_blanks(&mut running);
    let is_usable = revision.is_empty() || Loaded::from_values(&running).read(&Arena::new()).is_ok();
    let engine = objects[0].metadata.label(record::ENGINE_LABEL).parse().unwrap_or(Engine::Kubewarden);
    let loaded = Loaded::from_values(if is_usable { &running } else { &values });
    Ok(Record { revision: revision.to_owned(), engine, loaded })
}

/// Infers the values from objects that have no record, such as a policy that was written by hand.
fn options_of_chart(objects: &[&Resource]) -> Value {
    let mut values = json!({});
    for object in objects {
        let found = match &object.content {
            Content::KubewardenPolicy(policy) => options_of_policy(policy, &values),
            Content::Webhooks(it) => {
                let service = it.webhooks.first().and_then(|it| it.client_config.service.as_ref());
                json!({"aks": {"enabled": true}, "kubewarden": {"namespace": service.map(|it| &it.namespace)}})
            }
            Content::CronJob(_) => json!({"kubewarden": {"namespace": object.metadata.namespace}}),
            _ => continue,
        };
        json_patch::merge(&mut values, &found);
    }
    values
}

/// `known` has the values that the installation's other policies have shown.
fn options_of_policy(KubewardenPolicy { spec, .. }: &KubewardenPolicy, known: &Value) -> Value {
    let resources: Vec<_> = spec.rules.iter().flat_map(|rule| rule.resources.iter().flatten()).collect();
    let kinds =
        WorkloadKind::BUILT_IN.iter().map(|(_, kind, ..)| *kind).filter(|kind| !["Pod", "DaemonSet"].contains(kind));
    let kinds: Vec<_> = kinds.filter(|kind| resources.contains(&&(kind.to_lowercase() + "s"))).collect();
    let left_out = spec.namespace_selector.match_expressions.iter().flatten().filter(|it| it.operator == "NotIn");
    // The chart itself leaves kube-system out of a policy that fails closed.
    let excluded: Vec<_> = left_out
        .flat_map(|it| it.values.iter().flatten())
        .filter(|it| *it != "kube-system" || spec.failure_policy != "Fail")
        .collect();
    json!({
        "image": spec.module.trim_start_matches("registry://"),
        "mode": spec.mode,
        "timeoutSeconds": spec.timeout_seconds,
        "kubewarden": {"policyServer": spec.policy_server},
        "kinds": if kinds.is_empty() { known["kinds"].clone() } else { json!(kinds) },
        "excludeNamespaces": if excluded.is_empty() { known["excludeNamespaces"].clone() } else { json!(excluded) },
    })
}
