//! The Pod that a controller would create next, as admission would leave it.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::scheduler::{Placement, Pod};
use crate::simulation::request_for;
use crate::templates::template_in;
use crate::values::{items, text};
use crate::{Admission, Detail, Object, Snapshot};

/// PodTolerationRestriction gives these to every Pod of a namespace.
const DEFAULT_TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";

pub struct Successor {
    pub pod: Pod,
    /// Why a guard refuses to create the Pod.
    pub rejection: Option<String>,
    /// The keys of the tolerations that the old Pod has and the new Pod lacks.
    pub lost_tolerations: Vec<String>,
}

impl Successor {
    pub fn of(old: &Object, snapshot: &Snapshot, admission: &dyn Admission) -> Result<Self> {
        let mut successor = Self::admit(&before_admission(old, snapshot), snapshot, admission)?;
        let keys =
            items(&old.value()["spec"]["tolerations"]).iter().map(|it| text(&it["key"]).to_owned()).collect::<Vec<_>>();
        let is_lost = |key: &String| successor.pod.placement.tolerations().all(|own| own.key != key);
        successor.lost_tolerations = keys.into_iter().filter(is_lost).collect();
        Ok(successor)
    }

    /// `new` is a Pod that does not exist yet, or a DaemonSet.
    pub fn admit(new: &Object, snapshot: &Snapshot, admission: &dyn Admission) -> Result<Self> {
        let mut request = request_for(new, new.value(), false);
        let verdict = admission.admit(&request, &snapshot.surroundings(new)).with_context(|| new.to_string())?;
        let admitted = verdict.changed.unwrap_or_else(|| request["object"].take());
        Ok(Self { rejection: verdict.rejection, ..Self::without_admission(new, &admitted, snapshot)? })
    }

    /// Reads a Pod or a DaemonSet without sending it through admission. `value` is the JSON of `object`.
    pub fn without_admission(object: &Object, value: &Value, snapshot: &Snapshot) -> Result<Self> {
        let (template, is_daemon) =
            if object.is_core("Pod") { (value, object.is_daemon_pod()) } else { (template_in(value), true) };
        let mut pod = Pod::read(object, template, is_daemon).with_context(|| format!("cannot read {object}"))?;
        if let Some(class) = pod.placement.of_runtime_class(snapshot) {
            pod.placement.extend(&class);
        }
        Ok(Self { pod, rejection: None, lost_tolerations: Vec::new() })
    }
}

/// Reads the placement of an existing Pod.
pub fn placement_of(pod: &Object) -> Result<Placement> {
    Placement::read(&pod.value()["spec"], pod.is_daemon_pod()).with_context(|| format!("cannot read {pod}"))
}

/// Builds the replacement for `old`, as it would reach the policy. It is a copy of the old Pod, because that has what
/// other admission adds: sidecars, default requests and the priority.
///
/// A toleration that comes from neither the template nor Kubernetes is left out, because a removed rule may have added
/// it.
pub fn before_admission(old: &Object, snapshot: &Snapshot) -> Object {
    let mut pod = old.value();
    let owners = snapshot.qualified_lineage(old).into_iter().skip(1).filter(|owner| owner.is_built_in());
    let owner = owners.filter_map(|owner| snapshot.get_qualified(&owner)).map(Object::value).next();
    let template =
        owner.as_ref().map(|owner| &template_in(owner)["spec"]).filter(|spec| spec.is_object() && !old.is_daemon_pod());
    if let Some(template) = template.filter(|_| pod["spec"].is_object()) {
        if old.controller.as_ref().is_some_and(|(owner, _)| owner.kind == "StatefulSet") {
            apply_template_changes(&mut pod["spec"], template);
        }
        let namespace =
            snapshot.built_in("Namespace", "", &old.identity.namespace).map(Object::value).unwrap_or_default();
        let (defaults, containers) =
            (text(&namespace["metadata"]["annotations"][DEFAULT_TOLERATIONS]), pod["spec"]["containers"].to_string());
        let is_given_by_kubernetes = |toleration: &&Value| {
            let key = &toleration["key"];
            // ExtendedResourceToleration tolerates the name of each resource that the Pod asks for.
            let is_requested = text(key).contains('/') && containers.contains(&format!("{key}:"));
            text(key).starts_with("node.kubernetes.io/") || is_requested || defaults.contains(&key.to_string())
        };
        let given = items(&pod["spec"]["tolerations"]).iter().filter(is_given_by_kubernetes);
        pod["spec"]["tolerations"] = items(&template["tolerations"]).iter().chain(given).cloned().collect();
    }
    let of_api_server = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null});
    let node_name = template.map(|template| &template["nodeName"]);
    json_patch::merge(&mut pod, &json!({"metadata": of_api_server, "spec": {"nodeName": node_name}, "status": null}));
    Object::new(&pod, ("v1", "Pod"), &old.identity.namespace, old.origin.clone(), Detail::Everything)
}

/// A StatefulSet's Pod can be older than its template, but its replacement uses the current template.
fn apply_template_changes(spec: &mut Value, template: &Value) {
    for (key, value) in template["nodeSelector"].as_object().into_iter().flatten() {
        json_patch::merge(spec, &json!({"nodeSelector": {key: value}}));
    }
    if template["affinity"].is_object() {
        spec["affinity"] = template["affinity"].clone();
    }
    for container in spec["containers"].as_array_mut().into_iter().flatten().filter(|it| it.is_object()) {
        let own =
            items(&template["containers"]).iter().find(|it| it["name"] == container["name"]).map(|it| &it["resources"]);
        if let Some(resources) = own.filter(|it| it["requests"].is_object() || it["limits"].is_object()) {
            container["resources"] = resources.clone();
        }
    }
}
