//! Where the tolerations of a Pod came from. Kubernetes does not record this, so it is inferred from the settings and
//! the Pod's owner.

use anyhow::Result;
use policy_cluster::{Intern, Object, Placement, Snapshot};
use policy_core::model::{Effect, Toleration, quantity};
use policy_core::{Action, Arena, Json, Request, Section, Settings, decide};
use serde_json::Value;

use crate::Surroundings;

/// Each toleration, with its origin.
pub fn toleration_origins(snapshot: &Snapshot, settings: &[&Settings<'_>], pod: &Object) -> Result<Vec<[String; 2]>> {
    let Some(body) = pod.pod() else { return Ok(Vec::new()) };
    let (mut value, is_daemon, placement) = (pod.value(), pod.is_daemon_pod(), body.spec.placement);
    let (class, owner) = (snapshot.added_by_runtime_class(&placement), snapshot.controller_of(pod));
    let is_template_changed = owner.is_some_and(|owner| owner.is("apps", "DaemonSet"));
    let template = owner.and_then(|owner| Some(snapshot.workload(&owner)?.template()?.1.placement));

    (value["spec"]["tolerations"], value["spec"]["nodeName"]) = (Value::Null, Value::Null);
    let (arena, cluster) = (Arena::new(), Surroundings::of(snapshot, pod));
    let request = Request::create("", "Pod", &pod.identity.namespace, Json::from_value(&value, &arena)?);
    let changes: Vec<_> = settings.iter().flat_map(|it| decide(&request, it, &cluster, &arena).changes).collect();
    let origin = |toleration: Toleration<'_>| {
        let is_in = |placement: &Option<Intern<Placement>>| {
            placement.iter().flat_map(|it| it.tolerations()).any(|it| it == toleration)
        };
        let source = changes.iter().find(|it| it.action == Action::AddToleration(toleration)).map(|it| it.source);
        let is_default = toleration.is_added_by_kubernetes(is_daemon)
            && (is_daemon
                || toleration.effect != Some(Effect::NoExecute)
                || toleration.seconds == Some(Toleration::DEFAULT_SECONDS));
        let is_for_resource = quantity::is_extended(toleration.key)
            && toleration == Toleration::exists(toleration.key, Some(Effect::NoSchedule))
            && body.requests.given(toleration.key).is_some();
        match source {
            // The policy changes a DaemonSet's template too.
            _ if is_in(&template) && (source.is_none() || !is_template_changed) => "its manifest".to_owned(),
            Some(source) if source.section == Section::Rules => format!("rule {source}"),
            Some(source) if source.section == Section::Gates => format!("toleratedBy of gate {source}"),
            Some(source) => source.to_string(),
            None if is_in(&class) => {
                format!("Kubernetes, for RuntimeClass {}", placement.runtime_class.unwrap_or_default())
            }
            None if is_default => "Kubernetes".to_owned(),
            None if template.is_some() && is_for_resource => {
                "Kubernetes, for a resource that the Pod requests".to_owned()
            }
            None if template.is_some() => "an admission webhook or plugin, not these settings".to_owned(),
            None => "its manifest".to_owned(),
        }
    };
    Ok(placement.tolerations().map(|it| [it.to_string(), origin(it)]).collect())
}
