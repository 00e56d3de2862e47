//! What is wrong with each workload that is not running where it should.
//!
//! `demand` says how many Pods each workload wants, and `judge` says what keeps a Pod off each node. `bound` and
//! `refused_by_node` follow the Pods that have a node. `patterns` then recognizes known situations in those causes.

mod acknowledged;
mod advice;
mod bound;
mod daemon_sets;
mod demand;
mod finding;
mod judge;
mod obstacle_advice;
mod origins;
mod patterns;
mod refusal;
mod refused_by_node;
mod scope;
mod situation;

use std::collections::{BTreeMap, HashMap, HashSet};

pub use acknowledged::Acknowledgement;
use anyhow::Result;
pub use finding::{Candidate, Finding};
pub use origins::{Injector, toleration_origins};
pub(crate) use patterns::SPOT_LABELS;
use policy_cluster::{Identity, Object, Phase, Pod, QualifiedIdentity, Snapshot, Typed, Workload};
use policy_core::Settings;
use policy_core::model::Selector;
use policy_simulator::{NoPolicy, PodMaker, State};
pub use refusal::Refuser;
pub use refusal::is_refusal_by_quota;
pub use scope::Scope;
pub use situation::{Eviction, Situation};

use crate::templates::template_key;
use crate::what_if::{Effect, Prediction, ensure_readable};

pub struct Diagnosis<'s> {
    /// In the order of their workloads.
    pub findings: Vec<Finding<'s>>,
    /// Why there may be problems that were not found.
    pub not_checked: Vec<String>,
}

/// `settings` are those of every installation. They are needed to recognize a gate's taint and a guard's refusal.
///
/// With `labels`, a workload is checked only if it or its Pods have those labels.
pub fn diagnose<'s>(
    snapshot: &'s Snapshot,
    settings: &[&Settings<'_>],
    scope: &Scope,
    labels: Option<&Selector<'_>>,
) -> Result<Diagnosis<'s>> {
    ensure_readable(snapshot)?;
    let state = State::new(snapshot);
    let (classes, maker) = (judge::classes(snapshot, settings, state.nodes()), PodMaker::new(snapshot, &NoPolicy));
    let diagnoser = Diagnoser { snapshot, state, maker, classes, settings, scope, labels };

    let mut findings = diagnoser.of_unscheduled_pods();
    for workload in
        snapshot.all::<Workload>().filter(|it| diagnoser.is_workload(it.object) && diagnoser.is_in_scope(it.object))
    {
        findings.extend([diagnoser.of_workload(workload), diagnoser.of_stuck_rollout(workload)].into_iter().flatten());
    }
    findings.extend(diagnoser.of_bound_pods());
    let mut refused = diagnoser.of_refusals_by_nodes();
    // What else such a workload shows depends on the moment, unless the scheduler has refused a Pod.
    let in_a_loop = HashSet::<_>::from_iter(refused.iter().map(|it| it.workload));
    findings.retain(|it| !in_a_loop.contains(&it.workload) || it.message.is_some() || it.daemon_set.is_some());
    findings.append(&mut refused);
    let mut findings = merged(findings);
    findings.iter_mut().for_each(|finding| diagnoser.add_situations(finding));
    Ok(Diagnosis { findings, not_checked: diagnoser.gaps() })
}

impl Diagnosis<'_> {
    /// Adds the workloads that new settings would harm. `prediction` is for those settings.
    pub fn add_harms_of_settings(
        &mut self,
        snapshot: &Snapshot,
        prediction: &Prediction,
        scope: &Scope,
        labels: Option<&Selector<'_>>,
    ) {
        for impact in prediction.workloads.iter().filter(|it| it.effect.is_harm() && it.effect != Effect::Down) {
            let pod =
                impact.pods.first().map(|&name| Identity { kind: "Pod".into(), name, ..impact.workload.identity });
            let object = pod.and_then(|pod| snapshot.get(&pod)).or(snapshot.get_qualified(&impact.workload));
            if object.is_some_and(|it| scope.includes(snapshot, it) && has_labels(snapshot, it, labels)) {
                let situations = vec![Situation::HarmedBySettings { summary: impact.summary() }];
                self.findings.push(Finding { situations, ..Finding::new(impact.workload, Default::default()) });
            }
        }
        self.findings = merged(std::mem::take(&mut self.findings));
    }
}

/// Whether the object, an owner of it, or one of their templates meets the selector.
fn has_labels(snapshot: &Snapshot, object: &Object, selector: Option<&Selector<'_>>) -> bool {
    selector.is_none_or(|selector| {
        let members = snapshot.lineage(object).into_iter().filter_map(|it| snapshot.get_qualified(&it));
        let of_template = |it: &Object| Some(it.get::<Workload>()?.template()?.0);
        members.flat_map(|it| [Some(it.labels), of_template(it)]).flatten().any(|labels| labels.meet(selector))
    })
}

/// Merges the finding about a workload into the finding about its Pods. Findings about different templates stay
/// separate.
fn merged(findings: Vec<Finding<'_>>) -> Vec<Finding<'_>> {
    let mut by_workload = BTreeMap::<_, Vec<Finding<'_>>>::new();
    for finding in findings {
        let known = by_workload.entry(finding.workload).or_default();
        match known.iter_mut().find(|it| it.can_merge(&finding)) {
            Some(first) => first.merge(finding),
            None => known.push(finding),
        }
    }
    by_workload.into_values().flatten().collect()
}

struct Diagnoser<'t, 's> {
    snapshot: &'s Snapshot,
    state: State<'s>,
    /// It gives the Pods as they are before our admission.
    maker: PodMaker<'s>,
    classes: Vec<judge::Class>,
    settings: &'t [&'t Settings<'t>],
    scope: &'t Scope,
    labels: Option<&'t Selector<'t>>,
}

impl<'s> Diagnoser<'_, 's> {
    fn is_in_scope(&self, object: &Object) -> bool {
        self.scope.includes(self.snapshot, object) && has_labels(self.snapshot, object, self.labels)
    }

    fn is_named(&self, object: &Identity) -> bool {
        self.scope
            .target
            .as_ref()
            .is_some_and(|it| it.name == object.name && it.kind.split('.').next() == Some(&object.kind))
    }

    /// The object's topmost owner, or else itself.
    fn top_of(&self, object: &Object) -> QualifiedIdentity {
        self.snapshot.lineage(object).pop().unwrap_or_else(|| object.qualified_identity())
    }

    fn finding(&self, object: &Object) -> Finding<'s> {
        Finding::new(self.top_of(object), self.state.nodes().clone())
    }

    fn of_unscheduled_pods(&self) -> Vec<Finding<'s>> {
        let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<_>>::new());
        for pod in self.snapshot.all::<Pod>().filter(|it| it.object.is_unscheduled_pod() && self.is_in_scope(it.object))
        {
            // A DaemonSet's Pods are one finding, whatever their revisions.
            let daemon_set = pod.object.controller.filter(|_| pod.object.is_daemon_pod());
            let template = template_key(pod.object).filter(|_| daemon_set.is_none());
            let place = *places.entry((self.top_of(pod.object), daemon_set, template)).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(pod);
        }
        groups.into_iter().map(|pods| self.judge_pods(pods)).collect()
    }

    /// Lists the objects that the snapshot lacks, and that could hide a problem.
    fn gaps(&self) -> Vec<String> {
        let snapshot = self.snapshot;
        let is_known = |kind: &str| match &self.scope.namespace {
            Some(namespace) => snapshot.gap_in_namespace(kind, namespace).is_none(),
            None => false,
        };
        let needed =
            ["Node", "Pod"].into_iter().filter(|kind| !is_known(kind)).filter_map(|kind| snapshot.why_incomplete(kind));
        let workloads = ["DaemonSet", "Deployment", "StatefulSet", "ReplicaSet", "Job"];
        let kinds = workloads.into_iter().chain(["CronJob", "Event", "NodePool", "Workload"]);
        let forbidden = kinds.filter(|kind| snapshot.unlisted().contains_key(*kind) && !is_known(kind));
        let mut gaps: Vec<_> = needed.chain(forbidden.filter_map(|kind| snapshot.why_incomplete(kind))).collect();
        if workloads
            .iter()
            .all(|kind| snapshot.why_incomplete(kind).is_some() && !snapshot.unlisted().contains_key(*kind))
        {
            gaps.push(
                "the inputs have no workload, such as a Deployment, so Pods that were never created cannot be found"
                    .into(),
            );
        }
        let is_starting =
            |pod: &Typed<'_, Pod>| pod.phase == Phase::Pending && pod.node.is_some() && self.is_in_scope(pod.object);
        if let Some(pod) = snapshot.all::<Pod>().find(is_starting)
            && !snapshot.unlisted().contains_key("Event")
        {
            let gap = snapshot.gap_in_namespace("Event", &pod.object.identity.namespace);
            gaps.extend(gap.map(|gap| format!("{gap}, so the Events of {} were not checked", pod.object.identity)));
        }
        let has_choice = self.labels.is_some() || self.scope.namespace.is_some();
        let mut candidates = snapshot.objects.iter().filter(|it| it.is_core("Pod") || self.is_workload(it));
        if has_choice && !candidates.any(|it| self.is_in_scope(it)) {
            gaps.push("no workload or Pod was found: check the namespace and the labels".into());
        }
        gaps.into_iter().map(|gap| format!("problems may be missed, because {gap}")).collect()
    }
}
