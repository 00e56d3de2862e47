//! Selects the Pod and workload requests that the settings could change, refuse or warn about. If that is unknown, the
//! request is selected.

use std::collections::BTreeSet;

use policy_core::Settings;
use policy_core::model::{WorkloadKind, names};
use policy_core::needs::Needs;
use serde_json::{Value, json};

use super::kind_group::KindGroup;
use super::matching::{PodFacts, is_extended_resource};
use super::toleration_expr::TolerationExpr;
use super::workloads::{self, Workloads, controllers};
use crate::cel::{Expr, all, any, empty_list, global};
use crate::matching::{IfUnknown, is_create, metadata};
use crate::record::{NAME_LABEL, PROJECT};

/// The parts of the settings that a policy carries out.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Changes,
    Guards,
    Both,
}

/// One match condition for several groups of kinds.
pub fn for_kind_groups(settings: &Settings<'_>, kind_groups: &[KindGroup<'_>]) -> Expr {
    let sent = global("request").field("kind");
    any(kind_groups.iter().map(|kind_group| {
        let kinds =
            kind_group.kinds.iter().map(|own| sent.field("kind").is(own.kind).and(sent.field("group").is(own.group)));
        let purpose = if kind_group.is_only_checked { Purpose::Guards } else { Purpose::Both };
        any(kinds).and(all(conditions(settings, kind_group, purpose).into_iter().map(|(_, test)| test)))
    }))
}

/// The named match conditions for one group of kinds. Only the last condition may select more requests than needed.
pub fn conditions(settings: &Settings<'_>, kind_group: &KindGroup<'_>, purpose: Purpose) -> Vec<(&'static str, Expr)> {
    let (object, old) = (global("object"), global("oldObject"));
    let changes_template =
        || ("has-a-new-template", is_create().or(kind_group.template(&object).is_not(kind_group.template(&old))));
    let mut conditions = match kind_group.class {
        _ if kind_group.is_custom => Vec::new(),
        _ if kind_group.is_only_checked => {
            let tolerations = |of: &Expr| kind_group.template(of).field("spec").optional("tolerations");
            // A controller copies these kinds from a template that has been judged, or that is older than the guard.
            let copies = ["ReplicaSet", "ReplicationController", "Job"].into_iter().filter(|it| kind_group.has(it));
            let is_copy = any(copies.map(|it| object.field("kind").is(it))).and(controllers().is_not_empty());
            // `apply` creates the controller and the waker while the policies that they replace are still installed.
            let is_helper = metadata(&object, "labels").at_or(NAME_LABEL, "").is(PROJECT);
            vec![
                ("has-new-tolerations", is_create().or(tolerations(&object).is_not(tolerations(&old)))),
                ("is-no-copy-by-a-controller", is_copy.not()),
                ("is-no-helper-of-the-policy", is_helper.not()),
            ]
        }
        WorkloadKind::Pod => {
            let is_mirror = metadata(&object, "annotations").has_key("kubernetes.io/config.mirror");
            let read = |pod: &Expr, field: &[&str]| pod.field(field[0]).optional(field[1]);
            let fields = settings.pods.written_fields();
            let moves = any(fields.iter().map(|field| read(&object, field).is_not(read(&old, field))));
            vec![
                ("is-no-mirror-pod", is_mirror.not()),
                ("is-new-pending-or-moved", any([is_create(), is_pending(), moves])),
            ]
        }
        WorkloadKind::Replicating => vec![("has-no-controller", controllers().is_empty()), changes_template()],
        WorkloadKind::Rolling | WorkloadKind::Fixed => vec![changes_template()],
    };
    conditions.push((
        if purpose == Purpose::Guards { "may-break-a-guard" } else { "may-match-a-rule" },
        is_concerned(settings, kind_group, purpose),
    ));
    conditions
}

pub fn is_pending() -> Expr {
    let object = global("object");
    object.field("spec").has("nodeName").or(object.field("metadata").has("deletionTimestamp")).not()
}

fn is_concerned(settings: &Settings<'_>, kind_group: &KindGroup<'_>, purpose: Purpose) -> Expr {
    let pods = &settings.pods;
    // A guard refuses an unreadable custom resource in every namespace.
    if pods.namespace_annotations || (kind_group.is_custom && purpose != Purpose::Changes && pods.has_guards()) {
        return true.into();
    }
    // If the namespace selector allows only one name, the conditions need not check the name again.
    let selected = Needs::of(settings)
        .changed
        .names
        .filter(|it| purpose == Purpose::Changes && it.len() == 1 && can_be_listed(it));
    let only_name = selected.and_then(|mut names| names.pop_first());
    let namespace_name = only_name.map_or_else(|| global("object").field("metadata").field("namespace"), Expr::from);
    workloads::names(settings, kind_group, &mut |_, part| part).bind("workloads", |names| {
        let pod = (!kind_group.is_custom).then(|| kind_group.template(&global("object")));
        let workloads = Workloads { kind_group, names: names.clone(), may_approximate: true };
        let facts = PodFacts { pod, namespace: None, namespace_name, workloads, may_have_nulls: false, settings: pods };
        let reading = |test: &dyn Fn(&Expr) -> Expr| facts.pod.as_ref().map_or(true.into(), test);
        let has_resource = reading(&|pod| facts.requests(pod, is_extended_resource)).and(pods.extended_resources);

        let gate_rules = settings.gate_rules();
        let rules = pods.rules.iter().chain(&gate_rules);
        let has_rule = any(rules.map(|rule| facts.applies(rule.matches(), &rule.exclude, IfUnknown::True)));

        let has_judged = reading(&|pod| {
            let tolerations = facts.in_spec(pod, "tolerations", empty_list());
            tolerations
                .exists("t", |toleration| TolerationExpr::any(toleration).is_added_by_kubernetes(&false.into()).not())
        });
        let reserved = pods.reserved_taints.iter().map(|it| facts.applies(&it.allow, &[], IfUnknown::False).not());
        let allowed = pods.allowed_tolerations.iter();
        let allowed = allowed.map(|it| facts.applies(std::slice::from_ref(&it.matcher), &it.exclude, IfUnknown::True));
        let is_guarded = all([has_judged, any(reserved.chain(allowed))]);
        match purpose {
            Purpose::Changes => has_rule.or(has_resource),
            Purpose::Guards => is_guarded,
            Purpose::Both => any([has_rule, has_resource, is_guarded]),
        }
    })
}

/// The `matchExpressions` that every affected Namespace meets. A selector skips a request faster than a condition does.
pub fn namespace_expressions(settings: &Settings<'_>, purpose: Purpose) -> Vec<Value> {
    let needs = Needs::of(settings);
    let reach = match purpose {
        Purpose::Changes => needs.changed,
        Purpose::Guards => needs.judged,
        Purpose::Both => needs.changed.and(needs.judged),
    };
    let by_name = reach.names.filter(can_be_listed).map(|it| named("In", it.into_iter().map(str::to_owned).collect()));
    by_name.into_iter().chain(reach.labels.iter().map(|it| json!(it.to_api()))).collect()
}

fn can_be_listed(namespaces: &BTreeSet<&str>) -> bool {
    !namespaces.is_empty() && namespaces.iter().all(|name| names::check_value(name).is_ok())
}

pub fn named(operator: &str, mut names: Vec<String>) -> Value {
    names.sort();
    names.dedup();
    json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": names})
}
