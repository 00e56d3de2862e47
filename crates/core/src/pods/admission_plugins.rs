//! Emulates ExtendedResourceToleration and the defaults of PodTolerationRestriction, as rules that apply after all
//! other rules.

use super::Context;
use super::view::PodView;
use crate::model::{Effect, Toleration, Unreadable, quantity};
use crate::settings::{Rule, Section, Source};

pub(super) fn rules<'a>(context: &Context<'a>, pod: &PodView<'a>) -> Result<Vec<Rule<'a>>, Unreadable> {
    let mut rules = Vec::new();
    let mut add = |section, tolerations| rules.push(Rule::adding(Source::whole(section), tolerations));
    if context.settings.extended_resources {
        let extended = pod.resources()?.iter().filter(|name| quantity::is_extended(name));
        add(Section::ExtendedResources, extended.map(|name| for_resource(name)).collect());
    }
    if let Some(Ok(defaults)) = context.namespace.annotations().map(|found| &found.default_tolerations) {
        context.budget.spend(defaults.len())?;
        add(Section::NamespaceAnnotations, defaults.clone());
    }
    Ok(rules)
}

/// Whether `extendedResources` would add exactly this toleration.
pub(super) fn is_for_extended_resource(toleration: &Toleration<'_>, pod: &PodView<'_>) -> Result<bool, Unreadable> {
    let key = toleration.key;
    Ok(*toleration == for_resource(key) && quantity::is_extended(key) && pod.resources()?.contains(key))
}

fn for_resource(name: &str) -> Toleration<'_> {
    Toleration::exists(name, Some(Effect::NoSchedule))
}
