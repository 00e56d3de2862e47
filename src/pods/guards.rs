//! The namespace's whitelist and `reservedTaints`: what a tenant may not tolerate.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::matching::Matcher;
use super::namespace::WHITELIST;
use super::review::Review;
use super::stand_ins;
use super::templates::Template;
use super::tolerations::{Asks, Tolerations};
use super::view::PodView;
use crate::model::wording::Quoted;
use crate::model::{Decision, Toleration, Unreadable};
use crate::settings::Response;

/// The tolerations of the old object, in any of its templates.
pub(super) struct OldTolerations<'t, 'a> {
    templates: &'t [Template<'a>],
    all: OnceCell<BTreeSet<Toleration<'a>>>,
}

impl<'t, 'a> OldTolerations<'t, 'a> {
    pub fn new(templates: &'t [Template<'a>]) -> Self {
        Self { templates, all: OnceCell::new() }
    }

    /// Shortening a stay asks for nothing new. An unreadable old template had nothing.
    pub fn had(&self, toleration: &Toleration<'a>) -> bool {
        let all = self.all.get_or_init(|| {
            let mut all = BTreeSet::new();
            for template in self.templates {
                all.extend(PodView::read(template.pod).and_then(|pod| pod.tolerations()).unwrap_or_default().iter());
            }
            all
        });
        let next_longer = all.range(*toleration..).next().filter(|_| toleration.seconds.is_some());
        all.contains(&toleration.untimed()) || next_longer.is_some_and(|old| old.untimed() == toleration.untimed())
    }
}

impl<'a> Review<'_, 'a> {
    /// `granted` are the matching rules, without the stand-ins: a tenant may be able to edit its Namespace.
    pub(super) fn guard(
        &self,
        result: &Tolerations<'a>,
        granted: Asks<'_, 'a>,
        matcher: &Matcher<'_, 'a>,
        decision: &mut Decision<'a>,
    ) -> Result<(), Unreadable> {
        let context = self.context;
        if context.settings.reserved_taints.is_empty() && !context.namespace.has_whitelist() {
            return Ok(());
        }
        let mut judged = Vec::new();
        for toleration in result.iter() {
            if !toleration.is_kubernetes_own(self.workload.is_daemon())
                && !self.old_tolerations.had(toleration)
                && !granted.covers(toleration)?
            {
                judged.push(toleration);
            }
        }
        self.check_whitelist(&judged, matcher.pod, decision)?;
        self.check_reserved(&judged, matcher, decision)
    }

    fn check_whitelist(
        &self,
        judged: &[&Toleration<'a>],
        pod: &PodView<'a>,
        decision: &mut Decision<'a>,
    ) -> Result<(), Unreadable> {
        let namespace = &self.context.namespace;
        match namespace.annotations().map(|found| &found.whitelist) {
            Some(Ok(whitelist)) if !whitelist.is_empty() => {
                for toleration in judged {
                    self.context.effort.spend_each(whitelist.len(), toleration.cost())?;
                    if !whitelist.iter().any(|allowed| allowed.covers(toleration))
                        && !stand_ins::is_for_extended_resource(toleration, pod)?
                    {
                        decision.reject(format_args!(
                            "the toleration \"{toleration}\" is not in {WHITELIST} of namespace {}: \
                             remove it, or ask for it to be listed",
                            Quoted(namespace.name)
                        ));
                    }
                }
            }
            Some(Err(cause)) => decision.reject(format_args!("{}", namespace.malformed(cause))),
            _ => {}
        }
        Ok(())
    }

    fn check_reserved(
        &self,
        judged: &[&Toleration<'a>],
        matcher: &Matcher<'_, 'a>,
        decision: &mut Decision<'a>,
    ) -> Result<(), Unreadable> {
        for reserved in &self.context.settings.reserved_taints {
            let taint = &reserved.taint;
            self.context.effort.spend_each(1 + judged.len(), 16 + taint.cost())?;
            let Some(toleration) = judged.iter().find(|toleration| toleration.tolerates(taint)) else { continue };
            if matcher.any(&reserved.allow)? {
                continue;
            }
            let message = format_args!(
                "the toleration \"{toleration}\" tolerates the reserved taint \"{taint}\": \
                 remove or narrow it, or ask for this workload to be allowed in pods.reservedTaints[{}]",
                reserved.index
            );
            match reserved.action {
                Response::Deny => decision.reject(message),
                Response::Warn => decision.warn(message),
            }
        }
        Ok(())
    }
}
