//! Sends each object of a target as a dry run, so that nothing is changed unless the API server accepts every object.

use anyhow::{Context, Result, ensure};
use policy_client::{Api, Refusal, Run, side_by_side};
use policy_engines::{Engine, record};
use serde_json::{Value, json};

use crate::installed::Installed;
use crate::resource::Resource;

#[derive(Default)]
pub struct DryRun {
    /// The target's objects that an update would not change.
    pub unchanged: Vec<Resource>,
    /// Stored objects that have the name of one of the target's objects, but do not belong to this installation.
    pub foreign: Vec<Resource>,
}

enum Finding {
    Changes,
    Unchanged,
    Foreign(Box<Resource>),
}

impl DryRun {
    pub fn of(api: &Api, objects: &[Resource], installed: Option<&Installed>) -> Result<Self> {
        let mut result = Self::default();
        for (object, finding) in objects.iter().zip(side_by_side(objects, |it| send(api, it, objects, installed))) {
            match finding? {
                Finding::Changes => {}
                Finding::Unchanged => result.unchanged.push(object.clone()),
                Finding::Foreign(stored) => result.foreign.push(*stored),
            }
        }
        Ok(result)
    }
}

fn send(api: &Api, object: &Resource, all: &[Resource], installed: Option<&Installed>) -> Result<Finding> {
    let is_served = api.plural(&object.api_version, &object.kind)?.is_some();
    ensure!(is_served, "the cluster does not serve {}: {}", object.kind, how_to_get_engine(object));
    let refused = || format!("nothing was changed, because the API server refused a dry run of {object}");
    let is_ours = installed.is_some_and(|it| it.stored(object).is_some());
    match object.read_again(api)? {
        Some(stored) if stored.metadata.is_being_deleted() => Ok(Finding::Changes),
        Some(stored) if !is_ours => Ok(Finding::Foreign(stored.into())),
        Some(stored) => {
            let updated = api.replace(object.json(), Run::Dry).with_context(refused)?;
            let is_unchanged = without_server_fields(stored.json().clone()) == without_server_fields(updated);
            Ok(if is_unchanged { Finding::Unchanged } else { Finding::Changes })
        }
        None => match api.dry_run_create(object.json()) {
            Err(error) if !is_expected(&error, object, all) => Err(error.context(refused())),
            _ => Ok(Finding::Changes),
        },
    }
}

/// Whether the real run can still succeed after this error from a dry-run creation of `object`. `all` has every object
/// of the target.
fn is_expected(error: &anyhow::Error, object: &Resource, all: &[Resource]) -> bool {
    let needs_our_namespace = all.iter().any(|it| it.is_namespace() && it.metadata.name == object.metadata.namespace);
    let is_our_role = |name: &str| all.iter().any(|it| it.is_role() && it.metadata.name == name);
    match Refusal::code_of(error) {
        // The controller's Namespace, or the ClusterRole of this binding, does not exist yet.
        Some(404) => needs_our_namespace || object.binding().is_some_and(|it| is_our_role(&it.role_ref.name)),
        // An earlier Namespace of that name may still be terminating.
        Some(403) => needs_our_namespace,
        // Another run has just created the object. Taking the lock will report that run.
        Some(409) => true,
        _ => false,
    }
}

fn how_to_get_engine(object: &Resource) -> &'static str {
    match object.metadata.label(record::ENGINE_LABEL).parse() {
        Ok(Engine::Kubewarden) => "install Kubewarden, or choose another --engine",
        Ok(Engine::Kyverno) => "install Kyverno 1.17 or later, or choose another --engine",
        _ => {
            "use Kubernetes 1.36 or later, enable the MutatingAdmissionPolicy feature gate and API in 1.34 \
             or 1.35, or choose another --engine"
        }
    }
}

/// Removes the fields that the API server and controllers maintain.
fn without_server_fields(mut object: Value) -> Value {
    let server_fields =
        json!({"status": null, "metadata": {"managedFields": null, "resourceVersion": null, "generation": null}});
    json_patch::merge(&mut object, &server_fields);
    object
}
