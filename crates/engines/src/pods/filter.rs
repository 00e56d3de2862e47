//! Which writes to Pods and workloads the settings could change, refuse or warn of. In doubt, they could.

use policy_core::Settings;
use policy_core::model::{Requirement, WorkloadKind};
use policy_core::settings::PodMatch;
use serde_json::{Value, json};

use super::entry::is_kubernetes_own;
use super::matching::{PodFacts, controllers, is_extended_resource, workloads};
use super::place::Place;
use crate::cel::{Expr, all, any, empty_list, global, list, null};
use crate::matching::{InDoubt, is_create, metadata};

/// The parts of the settings that a policy carries out.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    Changes,
    Guards,
    Both,
}

/// A match condition for the kinds of several places.
pub fn for_places(settings: &Settings<'_>, places: &[Place<'_>]) -> Expr {
    let sent = global("request").field("kind");
    any(places.iter().map(|place| {
        let kinds =
            place.kinds.iter().map(|own| sent.field("kind").is(own.kind).and(sent.field("group").is(own.group)));
        any(kinds).and(is_open(place)).and(is_concerned(settings, place, Duty::Both))
    }))
}

/// False for the writes that are left alone whatever the settings say. Unlike the rest, this is exact.
pub fn is_open(place: &Place<'_>) -> Expr {
    let (object, old) = (global("object"), global("oldObject"));
    let changes_template = || is_create().or(place.template(&object).is_not(place.template(&old)));
    match place.class {
        _ if place.is_custom => true.into(),
        WorkloadKind::Pod => {
            let is_mirror = Expr::from("kubernetes.io/config.mirror").is_in(metadata(&object, "annotations"));
            let moves = list(["tolerations", "nodeSelector", "affinity"]).exists("key", |key| {
                object.field("spec").at_or(key, null()).is_not(old.field("spec").at_or(key, null()))
            });
            any([is_create(), is_pending(), moves]).and(is_mirror.not())
        }
        WorkloadKind::Replicating => controllers().is_empty().and(changes_template()),
        WorkloadKind::Rolling | WorkloadKind::Fixed => changes_template(),
    }
}

pub fn is_pending() -> Expr {
    let object = global("object");
    object.field("spec").has("nodeName").or(object.field("metadata").has("deletionTimestamp")).not()
}

pub fn is_concerned(settings: &Settings<'_>, place: &Place<'_>, duty: Duty) -> Expr {
    let pods = &settings.pods;
    // A custom resource may be unreadable, which a guard refuses wherever it is.
    if pods.namespace_annotations || (place.is_custom && duty != Duty::Changes && pods.has_guards()) {
        return true.into();
    }
    workloads(place).bind("workloads", |workloads| {
        let pod = (!place.is_custom).then(|| place.template(&global("object")));
        let facts =
            PodFacts { pod, namespace: None, workloads: workloads.clone(), may_have_nulls: false, settings: pods };
        let reading = |test: &dyn Fn(&Expr) -> Expr| facts.pod.as_ref().map_or(true.into(), test);
        let has_resource = reading(&|pod| facts.requests(pod, is_extended_resource)).and(pods.extended_resources);

        let gate_rules = settings.gate_rules();
        let rules = pods.rules.iter().chain(&gate_rules);
        let has_rule = any(rules.map(|rule| facts.applies(rule.matches(), &rule.exclude, InDoubt::Holds)));

        let has_judged = reading(&|pod| {
            let tolerations = facts.in_spec(pod, "tolerations", empty_list());
            tolerations.exists("t", |toleration| is_kubernetes_own(toleration, &false.into()).not())
        });
        let reserved = pods.reserved_taints.iter().map(|it| facts.applies(&it.allow, &[], InDoubt::Fails).not());
        let allowed = pods.allowed_tolerations.iter();
        let allowed = allowed.map(|it| facts.applies(std::slice::from_ref(&it.matcher), &it.exclude, InDoubt::Holds));
        let is_guarded = all([has_judged, any(reserved.chain(allowed))]);
        match duty {
            Duty::Changes => has_rule.or(has_resource),
            Duty::Guards => is_guarded,
            Duty::Both => any([has_rule, has_resource, is_guarded]),
        }
    })
}

/// The `matchExpressions` that every concerned Namespace meets. A selector that misses costs less than a condition.
pub fn namespace_expressions(settings: &Settings<'_>, duty: Duty) -> Vec<Value> {
    let pods = &settings.pods;
    let (changes, guards) = (duty != Duty::Guards, duty != Duty::Changes);
    let has_unreadable_kinds = pods.has_guards() && !pods.custom_resources.is_empty();
    if pods.namespace_annotations
        || (changes && pods.extended_resources)
        || (guards && (!pods.reserved_taints.is_empty() || has_unreadable_kinds))
    {
        return Vec::new();
    }
    let gate_rules = settings.gate_rules();
    let of_rules = pods.rules.iter().chain(&gate_rules).filter(|_| changes).flat_map(|rule| rule.matches());
    let of_guards = pods.allowed_tolerations.iter().filter(|_| guards).map(|entry| &entry.matcher);
    let matches: Vec<&PodMatch<'_>> = of_rules.chain(of_guards).collect();

    let literals = |matcher: &&PodMatch<'_>| {
        let names = matcher.namespaces.iter().map(|glob| glob.literal().map(str::to_owned));
        names.collect::<Option<Vec<_>>>().filter(|names| !names.is_empty())
    };
    let names = matches.iter().map(literals).collect::<Option<Vec<_>>>().map(|lists| lists.concat());
    let is_label_value = |name: &String| policy_core::model::names::check_value(name).is_ok();
    let by_name = names.filter(|names| !names.is_empty() && names.iter().all(is_label_value));
    let is_common = |wanted: &&Requirement<'_>| matches.iter().all(|other| other.namespace_labels.0.contains(wanted));
    let by_labels = matches.first().into_iter().flat_map(|first| &first.namespace_labels.0).filter(is_common);
    by_name.map(|names| named("In", names)).into_iter().chain(by_labels.map(|it| json!(it.to_api()))).collect()
}

pub fn named(operator: &str, mut names: Vec<String>) -> Value {
    names.sort();
    names.dedup();
    json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": names})
}
