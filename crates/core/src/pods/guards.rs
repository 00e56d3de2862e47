//! The namespace's whitelist, `allowedTolerations` and `reservedTaints`: what a tenant may not tolerate.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::matching::Matcher;
use super::namespace::WHITELIST;
use super::templates::Template;
use super::tolerations::{MatchingRules, Tolerations};
use super::view::PodView;
use super::{Context, Workload, admission_plugins};
use crate::decision::Decision;
use crate::model::messages::Quoted;
use crate::model::{Toleration, Unreadable};
use crate::settings::{AllowedTolerations, Enforcement};

/// The tolerations of the old object, in any of its templates.
pub(super) struct OldTolerations<'t, 'a> {
    templates: &'t [Template<'a>],
    all: OnceCell<BTreeSet<Toleration<'a>>>,
}

impl<'t, 'a> OldTolerations<'t, 'a> {
    pub fn new(templates: &'t [Template<'a>]) -> Self {
        Self { templates, all: OnceCell::new() }
    }

    /// Whether the old object had this toleration, for the same or a longer duration. An unreadable old template counts
    /// as having no tolerations.
    pub fn had(&self, toleration: &Toleration<'a>) -> bool {
        let all = self.all.get_or_init(|| {
            let mut all = BTreeSet::new();
            for template in self.templates {
                all.extend(PodView::read(template.pod).and_then(|pod| pod.tolerations()).unwrap_or_default().iter());
            }
            all
        });
        let next_longer = all.range(*toleration..).next().filter(|_| toleration.seconds.is_some());
        all.contains(&toleration.without_seconds())
            || next_longer.is_some_and(|old| old.without_seconds() == toleration.without_seconds())
    }
}

pub(super) struct Guards<'g, 'a> {
    pub context: &'g Context<'a>,
    pub workload: &'g Workload<'a>,
    pub matcher: &'g Matcher<'g, 'a>,
    pub old_tolerations: &'g OldTolerations<'g, 'a>,
    /// The guards allow every toleration that these rules list, because the operator wrote the rules.
    pub granting: MatchingRules<'g, 'a>,
}

impl<'a> Guards<'_, 'a> {
    pub fn judge(&self, result: &Tolerations<'a>, decision: &mut Decision<'a>) -> Result<(), Unreadable> {
        if !self.context.settings.has_guards() && !self.context.namespace.has_whitelist() {
            return Ok(());
        }
        let mut judged = Vec::new();
        for toleration in result.iter() {
            if !toleration.is_added_by_kubernetes(self.workload.is_daemon())
                && !self.old_tolerations.had(toleration)
                && !self.granting.covers(toleration)?
            {
                judged.push(toleration);
            }
        }
        self.check_whitelist(&judged, decision)?;
        self.check_allowed(&judged, decision)?;
        self.check_reserved(&judged, decision)
    }

    /// The first toleration in `judged` that no list covers. A toleration for an extended resource need not be listed.
    fn first_unlisted<'j>(
        &self,
        judged: &[&'j Toleration<'a>],
        lists: &[&[Toleration<'a>]],
    ) -> Result<Option<&'j Toleration<'a>>, Unreadable> {
        let entries = lists.iter().map(|list| 1 + list.len()).sum();
        for &toleration in judged {
            self.context.budget.spend_each(entries, toleration.cost())?;
            if !lists.iter().copied().flatten().any(|allowed| allowed.covers(toleration))
                && !admission_plugins::is_for_extended_resource(toleration, self.matcher.pod)?
            {
                return Ok(Some(toleration));
            }
        }
        Ok(None)
    }

    fn check_whitelist(&self, judged: &[&Toleration<'a>], decision: &mut Decision<'a>) -> Result<(), Unreadable> {
        let namespace = &self.context.namespace;
        match namespace.annotations().map(|found| &found.whitelist) {
            Some(Ok(whitelist)) if !whitelist.is_empty() => {
                if let Some(toleration) = self.first_unlisted(judged, &[whitelist])? {
                    decision.reject(format_args!(
                        "the toleration \"{toleration}\" is not in {WHITELIST} of namespace {}: \
                         remove it, or ask for it to be listed",
                        Quoted(namespace.name)
                    ));
                }
            }
            Some(Err(cause)) => decision.reject(format_args!("{}", namespace.malformed(cause))),
            _ => {}
        }
        Ok(())
    }

    fn check_allowed(&self, judged: &[&Toleration<'a>], decision: &mut Decision<'a>) -> Result<(), Unreadable> {
        let unlisted = |entries: &[&AllowedTolerations<'a>]| {
            let lists: Vec<_> = entries.iter().map(|entry| entry.tolerations.as_slice()).collect();
            self.first_unlisted(judged, &lists)
        };
        let (mut matching, mut undecided) = (Vec::new(), Vec::new());
        for entry in self.context.settings.allowed_tolerations.iter().filter(|_| !judged.is_empty()) {
            match self.matcher.candidate(std::slice::from_ref(&entry.matcher), &entry.exclude)? {
                Some(candidate) if candidate.is_decided() => matching.push(entry),
                Some(candidate) => undecided.push((entry, candidate)),
                None => {}
            }
        }
        // Another matching entry can only allow more. So the Namespace is looked up only if some set of entries would
        // refuse.
        let mut may_refuse = !matching.is_empty() && unlisted(&matching)?.is_some();
        for (entry, _) in undecided.iter().filter(|_| matching.is_empty()) {
            may_refuse |= unlisted(&[entry])?.is_some();
        }
        if !may_refuse {
            return Ok(());
        }
        let namespace = &self.context.namespace;
        for (entry, candidate) in undecided {
            if self.matcher.resolve(candidate)? {
                matching.push(entry);
            } else if entry.action == Enforcement::Deny && namespace.metadata().is_none() {
                // The entry might apply. If it were skipped, a failed look-up would be a way round the guard.
                matching.push(entry);
                if let Some(toleration) = unlisted(&matching)? {
                    decision.reject(format_args!(
                        "{} may forbid the toleration \"{toleration}\": {}; try again, or remove the toleration",
                        entry.source,
                        namespace.errors().pop().unwrap_or_default()
                    ));
                }
                matching.pop();
            }
        }
        let strictest = matching.iter().find(|entry| entry.action == Enforcement::Deny).or(matching.first());
        if let Some((entry, toleration)) = strictest.zip(unlisted(&matching)?) {
            let message = format_args!(
                "the toleration \"{toleration}\" is not allowed here: remove or narrow it, or ask for it to be listed in {}",
                entry.source
            );
            enforce(entry.action, message, decision);
        }
        Ok(())
    }

    fn check_reserved(&self, judged: &[&Toleration<'a>], decision: &mut Decision<'a>) -> Result<(), Unreadable> {
        for reserved in &self.context.settings.reserved_taints {
            let taint = &reserved.taint;
            self.context.budget.spend_each(1 + judged.len(), 16 + taint.cost())?;
            let Some(toleration) = judged.iter().find(|toleration| toleration.tolerates(taint)) else { continue };
            if !self.matcher.applies(&reserved.allow, &[])? {
                let message = format_args!(
                    "the toleration \"{toleration}\" tolerates the reserved taint \"{taint}\": \
                     remove or narrow it, or ask for this workload to be allowed in {}",
                    reserved.source
                );
                enforce(reserved.action, message, decision);
            }
        }
        Ok(())
    }
}

fn enforce(action: Enforcement, message: std::fmt::Arguments<'_>, decision: &mut Decision<'_>) {
    match action {
        Enforcement::Deny => decision.reject(message),
        Enforcement::Warn => decision.warn(message),
    }
}
