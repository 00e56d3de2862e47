//! `allowedTolerations` and `reservedTaints`, in CEL. Guards check the object after all mutations.

use policy_core::model::{Effect, Taint};
use policy_core::settings::Enforcement;

use super::listed::Listed;
use super::matching::is_extended_resource;
use super::toleration_expr::{self, TolerationExpr};
use super::{Review, tolerations};
use crate::cel::patch::PlainList;
use crate::cel::{Expr, Program, all, any, list};
use crate::limits::MAX_TOLERATIONS_OF_A_POD;
use crate::matching::IfUnknown;
use crate::policy::{Validation, variable_of};

/// The tolerations that violate one guard.
struct Violation {
    name: String,
    /// Whether the guard applies to this object.
    applies: Expr,
    tolerations: PlainList,
    /// The cause and the advice. The message puts them after the first violating toleration.
    words: [String; 2],
}

pub fn validations(program: &mut Program, review: &Review<'_>, action: Enforcement) -> Vec<Validation> {
    let judged = judged(program, review);
    let mut violations = vec![unlisted(program, review, &judged, action)];
    for reserved in review.facts.settings.reserved_taints.iter().filter(|reserved| reserved.action == action) {
        let (name, is_allowed) =
            (variable_of(reserved.source), review.facts.applies(&reserved.allow, &[], IfUnknown::False));
        violations.push(Violation {
            applies: program.define_part(&format!("{name}_applies"), is_allowed.not()),
            tolerations: judged.keep("t", |it| tolerates(TolerationExpr::any(it), &reserved.taint)),
            words: [
                format!("tolerates the reserved taint \"{}\": ", reserved.taint),
                format!("remove or narrow it, or ask for this workload to be allowed in {}", reserved.source),
            ],
            name: format!("{name}_brokenBy"),
        });
    }
    if let Some(is_undecidable) = &review.is_undecidable {
        let is_decidable = program.define("isDecidable", is_undecidable.not());
        violations.iter_mut().for_each(|it| it.applies = is_decidable.and(&it.applies));
    }
    violations.retain(|it| it.applies.as_bool() != Some(false));
    let too_many = (!violations.is_empty()).then(|| too_many(program, review, &violations));
    let validation = |Violation { name, applies, tolerations, words: [fault, advice] }| {
        let offenders = program.define_part(&name, (&tolerations.only_if(&applies)).into());
        let offenders = program.concatenated(offenders);
        let first = offenders.at(0).bind("t", |it| TolerationExpr::any(it).described());
        let message = list(["the toleration \"".into(), first, format!("\" {fault}").into(), advice.into()]);
        Validation { holds: offenders.is_empty(), message: message.method("join", []) }
    };
    violations.into_iter().map(validation).chain(too_many).collect()
}

/// The tolerations to check: those that do not come from Kubernetes, from the old object or from a rule.
fn judged(program: &mut Program, review: &Review<'_>) -> PlainList {
    // Only rules count here. `extendedResources` replaces an admission plugin, and allows no toleration.
    let (listed, old) = (Listed::new(program, review, false), &review.any_old_tolerations);
    let (granted, possible) = (listed.all.clone(), listed.possible.clone());
    // No rule has changed a template that is only checked, but its Pods lose what the rules remove.
    let of_pods = match review.is_undecidable {
        Some(_) => tolerations::left_by_rules(program, review, listed),
        None => review.tolerations.clone(),
    };
    let is_daemon = program.define("isDaemon", review.facts.is_daemon());
    let is_judged = |expr: &Expr| {
        let it = TolerationExpr::any(expr);
        all([
            it.is_added_by_kubernetes(&is_daemon).not(),
            expr.is_in(old).not(),
            expr.is_in(&granted).not(),
            expr.has("tolerationSeconds")
                .and(old.exists("old", |old| TolerationExpr::any(old).is_longer_copy_of(it)))
                .not(),
            granted.exists("grant", |grant| TolerationExpr::one_of(grant, &possible).covers(it)).not(),
        ])
    };
    of_pods.keep("t", is_judged).only_if(&review.has_too_many_tolerations().not()).named(program, "judged")
}

/// Checking a longer list could exceed the API server's cost limit. An object may keep such a list, but not extend it.
fn too_many(program: &mut Program, review: &Review<'_>, violations: &[Violation]) -> Validation {
    let grows = review.written.size().above(review.old_written.size());
    let is_refused =
        all([review.has_too_many_tolerations(), grows, any(violations.iter().map(|it| it.applies.clone()))]);
    let message = format!(
        "a guard cannot judge more than {MAX_TOLERATIONS_OF_A_POD} tolerations, with those that admission adds: remove some"
    );
    Validation { holds: program.in_any_template(is_refused).not(), message: message.into() }
}

/// The tolerations of `judged` that no matching entry lists. This applies if the strictest matching entry has `action`.
fn unlisted(program: &mut Program, review: &Review<'_>, judged: &PlainList, action: Enforcement) -> Violation {
    let entries = &review.facts.settings.allowed_tolerations;
    let (mut matching, mut lists) = (Vec::new(), Vec::new());
    for it in entries {
        let (name, matches) = (variable_of(it.source), std::slice::from_ref(&it.matcher));
        let matches = review.facts.applies(matches, &it.exclude, IfUnknown::False);
        let matches = program.define_part(&format!("{name}_matches"), matches);
        lists.push(toleration_expr::literals(&it.tolerations).only_if(&matches).named_part(program, &name));
        matching.push((it.action, matches));
    }
    let any_says = |action| any(matching.iter().filter(|(own, _)| *own == action).map(|(_, matches)| matches.clone()));
    let allowed = PlainList::joined(lists).named(program, "allowed");
    let possible: Vec<_> = entries.iter().flat_map(|it| it.tolerations.clone()).collect();
    let is_unlisted = |expr: &Expr| {
        let (it, key) = (TolerationExpr::any(expr), TolerationExpr::any(expr).key());
        let is_for_resource = all([
            expr.is(&toleration_expr::for_resource(&key)),
            is_extended_resource(&key),
            review.facts.requests(&review.pod, |name| name.is(&key)),
        ]);
        allowed.exists("other", |other| TolerationExpr::one_of(other, &possible).covers(it)).or(is_for_resource).not()
    };
    Violation {
        name: "unlisted".to_owned(),
        applies: any_says(action).and(any_says(Enforcement::Deny).not().or(action == Enforcement::Deny)),
        tolerations: judged.keep("t", is_unlisted),
        words: ["is not allowed here: ", "remove or narrow it, or ask for it to be listed in pods.allowedTolerations"]
            .map(str::to_owned),
    }
}

fn tolerates(entry: TolerationExpr<'_>, taint: &Taint<'_>) -> Expr {
    let effect = taint.effect.map(Effect::as_str).map(|effect| entry.matches_effect(effect.into()));
    let value = taint.value.map(|value| entry.tolerates_value(&value.into(), value.parse::<i64>().is_ok()));
    all([entry.matches_key(taint.key.into())].into_iter().chain(effect).chain(value))
}
