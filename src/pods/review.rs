//! The steps that one Pod or template goes through, in order.

use super::guards::OldTolerations;
use super::matching::Matcher;
use super::placement::Placement;
use super::templates::Template;
use super::tolerations::{Asks, Tolerations};
use super::view::PodView;
use super::{Context, Workload, affinity, stand_ins, steering};
use crate::model::{Decision, Section, Toleration, Unreadable, WorkloadKind};
use crate::settings::{OnConflict, Rule};

/// Putting back sorts both lists several times.
const STEPS_TO_PUT_BACK_AN_ENTRY: usize = 500;

pub(super) struct Review<'r, 'a> {
    pub context: &'r Context<'a>,
    pub workload: &'r Workload<'a>,
    pub old_tolerations: &'r OldTolerations<'r, 'a>,
}

impl<'a> Review<'_, 'a> {
    pub fn run(
        &self,
        template: &Template<'a>,
        old: Option<&Template<'a>>,
        decision: &mut Decision<'a>,
    ) -> Result<(), Unreadable> {
        let Context { request, effort, .. } = self.context;
        let pod = PodView::read(template.pod)?;
        let mut placement = Placement::read(&pod)?;
        let is_pod = self.workload.kind == WorkloadKind::Pod;
        let is_pending = is_pod && !pod.is_bound && !self.workload.is_being_deleted;
        let is_fixed = request.is_update && (is_pod || self.workload.kind == WorkloadKind::Fixed);
        let old = match old.filter(|_| is_fixed).map(read_old).transpose() {
            // A custom resource may have stored anything, and must stay open to repair.
            Err(_) if !is_pod => None,
            old => old?,
        };
        if let Some(old) = &old {
            if !is_pending && placement.equals(old) {
                return Ok(());
            }
            let entries = old.tolerations.iter().count() + placement.tolerations.iter().count();
            effort.spend_each(entries, STEPS_TO_PUT_BACK_AN_ENTRY)?;
        }

        let matcher = Matcher::new(self.context, self.workload, &pod);
        let stand_ins = stand_ins::rules(self.context, &pod)?;
        let mut rules = self.matching_rules(&matcher, &placement, old.as_ref())?;
        let granting = rules.len();
        rules.extend(&stand_ins);
        let asks = Asks { rules: &rules, effort };
        if let Some(old) = &old {
            self.put_back(&mut placement, old, &matcher, asks, &stand_ins, decision)?;
            if is_pod && !self.workload.is_daemon_pod() {
                placement.tolerations.remove_named(&old.tolerations, asks)?;
            }
            if is_pending {
                placement.tolerations.add(&old.tolerations, asks, &mut |_, _| {})?;
            }
        } else if !is_fixed {
            for conflict in self.create(&mut placement, matcher.is_bound, asks, decision)? {
                if request.is_update {
                    decision.warn(format_args!("{conflict}"))
                } else {
                    decision.reject(format_args!("{conflict}"))
                }
            }
        }
        let granted = Asks { rules: rules.get(..granting).unwrap_or_default(), effort };
        self.guard(&placement.tolerations, granted, &matcher, decision)?;
        placement.write(pod.spec, decision);
        Ok(())
    }

    fn matching_rules(
        &self,
        matcher: &Matcher<'_, 'a>,
        requested: &Placement<'a>,
        old: Option<&Placement<'a>>,
    ) -> Result<Vec<&'a Rule<'a>>, Unreadable> {
        let Context { settings, effort, .. } = self.context;
        matcher.rules(|rule, any_takes_away| {
            // Merely by matching, such a rule spares or grants a toleration, or keeps others from a key.
            let speaks_for_others = rule.on_conflict == OnConflict::Replace
                || (!rule.tolerations.is_empty() && (any_takes_away || !settings.reserved_taints.is_empty()));
            if speaks_for_others || settings.namespace_annotations {
                return Ok(false);
            }
            effort.spend(requested.cost())?;
            let (mut alone, asks) = (requested.clone(), Asks { rules: &[rule], effort });
            if let Some(old) = old {
                alone.tolerations.regain(&old.tolerations, asks)?;
            }
            self.create(&mut alone, matcher.is_bound, asks, &mut Decision::default())?;
            let steers = !alone.is_steered_like(requested) && old.is_none_or(|old| !old.is_steered_like(requested));
            Ok(alone.tolerations.changed_by.is_empty() && !steers)
        })
    }

    /// Everything that CREATE does. Returns the conflicts with the namespace's node selector.
    fn create(
        &self,
        placement: &mut Placement<'a>,
        is_bound: bool,
        asks: Asks<'_, 'a>,
        decision: &mut Decision<'a>,
    ) -> Result<Vec<String>, Unreadable> {
        let no_old = Tolerations::default();
        if self.workload.is_daemon_pod() {
            placement.tolerations.add(&no_old, asks, &mut |_, _| {})?;
            return Ok(Vec::new());
        }
        placement.tolerations.remove_named(&no_old, asks)?;
        placement.tolerations.give_way(asks)?;
        placement.tolerations.add(&no_old, asks, &mut |rule, skipped| {
            if !self.context.request.is_update {
                warn_outlasted(rule, skipped, decision);
            }
        })?;
        // A kubelet rejects a bound Pod whose selector it does not meet. For the namespace's, that is the point.
        let steering_rules = if is_bound { &[] } else { asks.rules };
        affinity::steer(&mut placement.affinity, steering_rules, self.context)?;
        steering::select_nodes(&mut placement.node_selector, steering_rules, self.context, decision)
    }

    /// Restores what CREATE gave and a manifest, applied again, lacks: the API server would refuse its loss.
    fn put_back(
        &self,
        placement: &mut Placement<'a>,
        old: &Placement<'a>,
        matcher: &Matcher<'_, 'a>,
        asks: Asks<'_, 'a>,
        stand_ins: &[Rule<'a>],
        decision: &mut Decision<'a>,
    ) -> Result<(), Unreadable> {
        let requested = placement.clone();
        let is_pod = self.workload.kind == WorkloadKind::Pod;
        if is_pod {
            placement.tolerations.regain(&old.tolerations, asks)?;
        }
        let mut try_as_created = |is_bound, asks| -> Result<_, Unreadable> {
            let mut created = requested.clone();
            if is_pod {
                created.tolerations.regain(&old.tolerations, asks)?;
            }
            let conflicts = self.create(&mut created, is_bound, asks, &mut Decision::default())?;
            placement.restore(old, created, &requested);
            Ok(conflicts)
        };
        for conflict in try_as_created(matcher.is_bound, asks)? {
            decision.warn(format_args!("{conflict}"));
        }
        if is_pod && matcher.is_bound {
            let mut rules: Vec<&Rule<'a>> = self.matching_rules(&matcher.without_node_name(), &requested, Some(old))?;
            rules.extend(stand_ins);
            try_as_created(false, Asks { rules: &rules, ..asks })?;
        }
        Ok(())
    }
}

fn read_old<'a>(old: &Template<'a>) -> Result<Placement<'a>, Unreadable> {
    PodView::read(old.pod).and_then(|pod| Placement::read(&pod)).map_err(|cause| cause.under("oldObject"))
}

fn warn_outlasted(rule: &Rule<'_>, skipped: &Toleration<'_>, decision: &mut Decision<'_>) {
    if rule.on_conflict == OnConflict::Extend && rule.source.section == Section::Rules {
        decision.warn(format_args!(
            "rule {}: \"{skipped}\" was not added, since an entry with its key lasts longer; \
             set onConflict: replace to shorten it",
            rule.source
        ));
    }
}
