//! `allowedTolerations` and `reservedTaints`, in CEL. They judge the object as every mutation has left it.

use policy_core::model::{Effect, Taint};
use policy_core::settings::{AllowedTolerations, Enforcement};

use super::Review;
use super::entry::{self, covers, is_kubernetes_own, same, seconds};
use super::matching::is_extended_resource;
use super::tolerations::Listed;
use crate::cel::{Expr, Program, all, any, list, null};
use crate::matching::InDoubt;
use crate::policy::Validation;

pub fn validations(program: &mut Program, review: &Review<'_>, action: Enforcement) -> Vec<Validation> {
    let (facts, settings) = (&review.facts, review.facts.settings);
    let listed = Listed::new(program, review).entries;
    // What stands in for an admission plugin grants nothing.
    let granted =
        listed.filter("t", |entry| entry.field("rule").below(review.rules.len()).or(!settings.extended_resources));
    let granted = program.define("granted", granted);
    let is_judged = |entry: &Expr| {
        let is_had = |old: &Expr| {
            let [before, now] = [old, entry].map(|it| seconds(&it.field("json")));
            same(old, entry, "name").and(before.is(null()).or(now.is_not(null()).and(before.at_least(&now))))
        };
        all([
            is_kubernetes_own(&entry.field("json"), &facts.is_daemon()).not(),
            review.any_old_tolerations.exists("old", is_had).not(),
            granted.exists("grant", |grant| covers(grant, entry)).not(),
        ])
    };
    let judged = program.define("judged", review.tolerations.filter("t", is_judged));

    let mut faults = Vec::new();
    if settings.allowed_tolerations.iter().any(|allowed| allowed.action == action) {
        let advice = "is not allowed here: remove or narrow it, or ask for it to be listed in pods.allowedTolerations";
        faults.push((unlisted(program, review, &judged, action), advice.to_owned()));
    }
    for reserved in settings.reserved_taints.iter().filter(|reserved| reserved.action == action) {
        let is_allowed = facts.applies(&reserved.allow, &[], InDoubt::Fails);
        let advice = format!(
            "tolerates the reserved taint \"{}\": remove or narrow it, or ask for this workload to be allowed in {}",
            reserved.taint, reserved.source
        );
        faults.push((judged.filter("t", |entry| tolerates(entry, &reserved.taint).and(is_allowed.not())), advice));
    }
    let validation = |(entries, advice): (Expr, String)| {
        let entries = program.define("faults", entries);
        let entries = program.concatenated(entries);
        let first = entries.at(0).bind("t", entry::describe);
        Validation {
            holds: entries.is_empty(),
            message: Expr::from("the toleration \"").plus(first).plus(format!("\" {advice}")),
        }
    };
    faults.into_iter().map(validation).filter(|validation| validation.holds.as_bool() != Some(true)).collect()
}

/// Those of `judged` that the matching entries do not list, where the strictest of these has `action`.
fn unlisted(program: &mut Program, review: &Review<'_>, judged: &Expr, action: Enforcement) -> Expr {
    let entries = &review.facts.settings.allowed_tolerations;
    let applies = |it: &AllowedTolerations<'_>| {
        review.facts.applies(std::slice::from_ref(&it.matcher), &it.exclude, InDoubt::Fails)
    };
    let matched = program.define("limited", list(entries.iter().map(applies)));
    let any_says = |action| any((0..entries.len()).filter(|&at| entries[at].action == action).map(|at| matched.at(at)));
    let is_due = any_says(action).and(any_says(Enforcement::Deny).not().or(action == Enforcement::Deny));

    let rows =
        entries.iter().enumerate().flat_map(|(at, it)| it.tolerations.iter().map(move |it| (at, entry::to_json(it))));
    let (entry_of, tolerations): (Vec<_>, Vec<_>) = rows.unzip();
    let allowed =
        list(tolerations).select("t", |at, json| (matched.at(list(entry_of).at(at)), entry::read(json, -1, &[])));
    let allowed = program.define("allowed", allowed);
    judged.filter("t", |entry| {
        let key = entry.field("key");
        let is_for_resource = all([
            entry.field("id").is(key.plus(" Exists  NoSchedule")),
            is_extended_resource(&key),
            review.facts.requests(&review.pod, |name| name.is(&key)),
        ]);
        all([is_due, allowed.exists("other", |other| covers(other, entry)).not(), is_for_resource.not()])
    })
}

fn tolerates(entry: &Expr, taint: &Taint<'_>) -> Expr {
    let effect = taint.effect.map(Effect::as_str).map(|effect| entry.field("effect").is_in(list(["", effect])));
    let value = taint.value.map(|value| entry::tolerates_value(entry, &value.into(), value.parse::<i64>().is_ok()));
    all([entry.field("key").is_in(list(["", taint.key]))].into_iter().chain(effect).chain(value))
}
