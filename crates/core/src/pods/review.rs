//! The steps that one Pod or template goes through, in order.

use super::guards::{Guards, OldTolerations};
use super::matching::Matcher;
use super::placement::Placement;
use super::templates::Template;
use super::tolerations::{MatchingRules, Tolerations};
use super::view::{Binding, PodView};
use super::{Context, Workload, admission_plugins, affinity, node_selector};
use crate::decision::Decision;
use crate::model::{Toleration, Unreadable, WorkloadKind};
use crate::settings::{OnConflict, Rule, Section};

/// Restoring tolerations sorts both lists several times.
const STEPS_TO_RESTORE_AN_ENTRY: usize = 500;

/// Classifies a request for a Pod or template, by what the API server lets it change.
enum Operation<'a> {
    /// Everything may change.
    Create,
    /// The request changes a template that rolls out. Everything may change, but a `nodeSelector` conflict only warns.
    Rollout,
    /// An UPDATE of a Pod that is neither bound nor being deleted. It may gain tolerations.
    PendingPod { old: Placement<'a> },
    /// An UPDATE of a Pod that is bound or being deleted.
    BoundOrDeletingPod { old: Placement<'a> },
    /// An UPDATE of a Job's or a custom resource's template, which may be immutable.
    FixedTemplate { old: Placement<'a> },
    /// Like `FixedTemplate`, but the old object has no readable template at this path. Only the guards apply.
    NewFixedTemplate,
}

impl<'a> Operation<'a> {
    fn old(&self) -> Option<&Placement<'a>> {
        match self {
            Self::PendingPod { old } | Self::BoundOrDeletingPod { old } | Self::FixedTemplate { old } => Some(old),
            Self::Create | Self::Rollout | Self::NewFixedTemplate => None,
        }
    }
}

pub(super) struct Review<'r, 'a> {
    pub context: &'r Context<'a>,
    pub workload: &'r Workload<'a>,
    pub old_tolerations: &'r OldTolerations<'r, 'a>,
}

impl<'r, 'a> Review<'r, 'a> {
    pub fn run(
        &self,
        template: &Template<'a>,
        old: Option<&Template<'a>>,
        decision: &mut Decision<'a>,
    ) -> Result<(), Unreadable> {
        let Self { context, workload, old_tolerations } = *self;
        let pod = PodView::read(template.pod)?;
        let mut placement = Placement::read(&pod)?;
        let operation = self.classify(&pod, old)?;
        if let Operation::BoundOrDeletingPod { old } | Operation::FixedTemplate { old } = &operation
            && placement.equals(old)
        {
            return Ok(());
        }
        if let Some(old) = operation.old() {
            let entries = old.tolerations.iter().count() + placement.tolerations.iter().count();
            context.budget.spend_each(entries, STEPS_TO_RESTORE_AN_ENTRY)?;
        }

        let matcher = Matcher::new(context, workload, &pod);
        let undecidable = || context.settings.undecidable_templates(&context.gate_rules, context.request.kind);
        if context.only_checks() && matcher.applies(&undecidable(), &[])? {
            return Ok(());
        }
        let plugin_rules = admission_plugins::rules(context, &pod)?;
        let own_rules = self.matching_rules(&matcher, &plugin_rules, &placement, operation.old())?;
        let all_rules: Vec<_> = own_rules.iter().copied().chain(&plugin_rules).collect();
        let rules = self.matching(&all_rules);
        match &operation {
            Operation::Create => {
                let conflicts = self.create(&mut placement, pod.binding, rules, decision)?;
                conflicts.iter().for_each(|conflict| decision.reject(format_args!("{conflict}")));
            }
            Operation::Rollout => {
                let conflicts = self.create(&mut placement, pod.binding, rules, decision)?;
                warn_of(&conflicts, decision);
            }
            Operation::PendingPod { old } => {
                self.update_pod(&mut placement, old, &matcher, rules, &plugin_rules, decision)?;
                placement.tolerations.add(&old.tolerations, rules, &mut |_, _| {})?;
            }
            Operation::BoundOrDeletingPod { old } => {
                self.update_pod(&mut placement, old, &matcher, rules, &plugin_rules, decision)?;
            }
            Operation::FixedTemplate { old } => {
                let (requested, mut created) = (placement.clone(), placement.clone());
                warn_of(&self.create(&mut created, pod.binding, rules, &mut Decision::default())?, decision);
                placement.restore(old, created, &requested);
            }
            Operation::NewFixedTemplate => {}
        }
        // The admission plugins' rules exempt nothing from the guards, because a tenant may be able to edit its
        // Namespace.
        let granting = MatchingRules { rules: &own_rules, ..rules };
        Guards { context, workload, matcher: &matcher, old_tolerations, granting }
            .judge(&placement.tolerations, decision)?;
        if !context.only_checks() {
            placement.write(pod.spec, decision);
        }
        Ok(())
    }

    fn matching<'m>(&'m self, rules: &'m [&'m Rule<'a>]) -> MatchingRules<'m, 'a> {
        MatchingRules { rules, budget: &self.context.budget, is_for_pod: self.workload.kind == WorkloadKind::Pod }
    }

    fn classify(&self, pod: &PodView<'a>, old: Option<&Template<'a>>) -> Result<Operation<'a>, Unreadable> {
        if !self.context.request.is_update {
            return Ok(Operation::Create);
        }
        let read = |old: &Template<'a>| {
            PodView::read(old.pod).and_then(|pod| Placement::read(&pod)).map_err(|cause| cause.under("oldObject"))
        };
        Ok(match (self.workload.kind, old) {
            (WorkloadKind::Rolling | WorkloadKind::Replicating, _) => Operation::Rollout,
            // What counts is the next Pod, which gets every change.
            _ if self.context.only_checks() => Operation::Rollout,
            (WorkloadKind::Pod, Some(old)) if pod.binding == Binding::Bound || self.workload.is_being_deleted => {
                Operation::BoundOrDeletingPod { old: read(old)? }
            }
            (WorkloadKind::Pod, Some(old)) => Operation::PendingPod { old: read(old)? },
            // A stored custom resource may hold anything, and users must still be able to fix it.
            (_, old) => match old.map(read) {
                Some(Ok(old)) => Operation::FixedTemplate { old },
                _ => Operation::NewFixedTemplate,
            },
        })
    }

    /// The matching rules, in order. The Namespace is not looked up for a rule that would make no difference.
    fn matching_rules(
        &self,
        matcher: &Matcher<'r, 'a>,
        plugin_rules: &[Rule<'a>],
        requested: &Placement<'a>,
        old: Option<&Placement<'a>>,
    ) -> Result<Vec<&'r Rule<'a>>, Unreadable> {
        let settings = self.context.settings;
        let mut candidates = Vec::new();
        for rule in self.context.rules() {
            candidates.extend(matcher.candidate(rule.matches(), &rule.exclude)?.map(|candidate| (rule, candidate)));
        }
        let takes_away = |rule: &Rule<'a>| {
            rule.can_take_tolerations_away()
                || rule.tolerations.iter().any(|it| it.default_that_it_shortens().is_some())
        };
        let listing_matters = settings.has_guards() || candidates.iter().any(|(rule, _)| takes_away(rule));
        let decided = candidates.iter().filter(|(_, candidate)| candidate.is_decided()).map(|(rule, _)| *rule);
        let surely_matching: Vec<_> = decided.chain(plugin_rules).collect();
        let mut matching = Vec::new();
        for (rule, candidate) in candidates {
            // A rule can matter even if it changes nothing itself. The tolerations that it lists are not removed and
            // pass the guards, and other rules cannot change what it replaces.
            let acts_on_others =
                rule.on_conflict == OnConflict::Replace || (listing_matters && !rule.tolerations.is_empty());
            let can_skip_look_up = !candidate.is_decided() && !acts_on_others && !settings.namespace_annotations;
            if can_skip_look_up && !self.would_change(rule, &surely_matching, matcher.binding, requested, old)? {
                continue;
            }
            matching.extend(matcher.resolve(candidate)?.then_some(rule));
        }
        Ok(matching)
    }

    /// Whether this rule would change the request. It cannot remove a toleration that a `surely_matching` rule lists.
    fn would_change(
        &self,
        rule: &Rule<'a>,
        surely_matching: &[&Rule<'a>],
        binding: Binding,
        requested: &Placement<'a>,
        old: Option<&Placement<'a>>,
    ) -> Result<bool, Unreadable> {
        self.context.budget.spend(requested.cost())?;
        let rules =
            [[rule].as_slice(), if rule.remove_tolerations.is_empty() { &[] } else { surely_matching }].concat();
        let (mut trial, rules) = (requested.clone(), self.matching(&rules));
        if let Some(old) = old {
            trial.tolerations.restore_listed(&old.tolerations, rules)?;
        }
        self.create(&mut trial, binding, rules, &mut Decision::default())?;
        let steers = trial.is_steered_by(rule.source) && old.is_none_or(|old| !old.has_same_steering(requested));
        Ok(steers || trial.tolerations.changes.iter().any(|change| change.source == rule.source))
    }

    /// Makes every change of a CREATE. Returns the conflicts with the namespace's node selector.
    fn create(
        &self,
        placement: &mut Placement<'a>,
        binding: Binding,
        rules: MatchingRules<'_, 'a>,
        decision: &mut Decision<'a>,
    ) -> Result<Vec<String>, Unreadable> {
        let no_old = Tolerations::default();
        if self.workload.is_daemon_pod() {
            placement.tolerations.add(&no_old, rules, &mut |_, _| {})?;
            return Ok(Vec::new());
        }
        placement.tolerations.remove_named(&no_old, rules)?;
        placement.tolerations.replace(rules)?;
        placement.tolerations.shorten_defaults(rules)?;
        placement.tolerations.add(&no_old, rules, &mut |rule, skipped| {
            if !self.context.request.is_update {
                warn_not_added(rule, skipped, decision);
            }
        })?;
        // A kubelet rejects a bound Pod whose selector it does not meet, so rules do not steer one. The namespace's
        // selector is still added, precisely so that the kubelet enforces it.
        let steering_rules = match binding {
            Binding::Bound => &[],
            Binding::Unbound => rules.rules,
        };
        affinity::steer(&mut placement.affinity, steering_rules, self.context)?;
        node_selector::steer(&mut placement.node_selector, steering_rules, self.context, decision)
    }

    /// Restores what the policy added on CREATE, if a manifest that is applied again lacks it. The API server would
    /// refuse an update that removes it. Then removes the tolerations that the rules forbid and the old Pod did not
    /// have.
    fn update_pod(
        &self,
        placement: &mut Placement<'a>,
        old: &Placement<'a>,
        matcher: &Matcher<'r, 'a>,
        rules: MatchingRules<'_, 'a>,
        plugin_rules: &[Rule<'a>],
        decision: &mut Decision<'a>,
    ) -> Result<(), Unreadable> {
        let requested = placement.clone();
        placement.tolerations.restore_listed(&old.tolerations, rules)?;
        let mut created = placement.clone();
        warn_of(&self.create(&mut created, matcher.binding, rules, &mut Decision::default())?, decision);
        placement.restore(old, created, &requested);

        // Most bound Pods were created without a node, when other rules may have matched them.
        if matcher.binding == Binding::Bound {
            let mut earlier: Vec<&Rule<'a>> =
                self.matching_rules(&matcher.before_binding(), plugin_rules, &requested, Some(old))?;
            earlier.extend(plugin_rules);
            let (mut created, earlier) = (requested.clone(), MatchingRules { rules: &earlier, ..rules });
            created.tolerations.restore_listed(&old.tolerations, earlier)?;
            self.create(&mut created, Binding::Unbound, earlier, &mut Decision::default())?;
            placement.restore(old, created, &requested);
        }
        if !self.workload.is_daemon_pod() {
            placement.tolerations.remove_named(&old.tolerations, rules)?;
        }
        Ok(())
    }
}

fn warn_of(conflicts: &[String], decision: &mut Decision<'_>) {
    conflicts.iter().for_each(|conflict| decision.warn(format_args!("{conflict}")));
}

fn warn_not_added(rule: &Rule<'_>, skipped: &Toleration<'_>, decision: &mut Decision<'_>) {
    if rule.on_conflict == OnConflict::Extend && rule.source.section == Section::Rules {
        decision.warn(format_args!(
            "rule {}: \"{skipped}\" was not added, because an existing toleration with the same key lasts longer; \
             to use the shorter time, set onConflict: replace",
            rule.source
        ));
    }
}
