//! What is wrong with each workload that is not running where it should.
//!
//! `demand` says how many Pods each workload wants, and `judge` says what keeps a Pod off each node. `patterns` then
//! recognizes known situations in those causes.

mod advice;
mod bound;
mod daemon_sets;
mod demand;
mod finding;
mod judge;
mod origins;
mod patterns;
mod problems;
mod refusal;
mod scope;
mod situation;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
pub use finding::{Candidate, Finding};
pub use origins::toleration_origins;
use policy_core::Settings;
use policy_core::model::Selector;
pub use problems::{NodeVerdict, Problem, problems};
use rayon::prelude::*;
pub use refusal::Refuser;
pub use scope::Scope;
pub use situation::Situation;

use crate::scheduler::{Node, Scheduler};
use crate::templates::{template_in, template_key};
use crate::{Identity, Object, QualifiedIdentity, Snapshot};

#[non_exhaustive]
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
    let scheduler = Scheduler::new(snapshot)?;
    let mut owned = HashMap::<_, Vec<_>>::new();
    for object in &snapshot.objects {
        if let Some(owner) = snapshot.controller_of(object) {
            owned.entry(owner).or_default().push(object);
        }
    }
    let mut unseen_replica_sets = HashMap::<_, Vec<_>>::new();
    for owner in owned.keys().filter(|it| it.is("apps", "ReplicaSet") && snapshot.get_qualified(it).is_none()) {
        if let Some((name, _)) = owner.identity.name.rsplit_once('-') {
            unseen_replica_sets.entry(owner.sibling("apps", "Deployment", name)).or_default().push(owner.clone());
        }
    }
    let nodes = scheduler.hosts.iter().map(|host| host.node.clone()).collect();
    let diagnoser = Diagnoser { snapshot, scheduler, settings, scope, labels, nodes, owned, unseen_replica_sets };

    let mut findings = diagnoser.of_unscheduled_pods()?;
    let workloads: Vec<_> =
        snapshot.objects.iter().filter(|it| diagnoser.is_workload(it) && diagnoser.is_in_scope(it)).collect();
    let of_workloads = workloads.par_iter().map(|it| diagnoser.of_workload(it).with_context(|| it.to_string()));
    let mut healthy = HashSet::new();
    for (object, finding) in workloads.iter().zip(of_workloads.collect::<Result<Vec<_>>>()?) {
        match finding {
            Some(finding) => findings.push(finding),
            None => {
                healthy.insert(object.qualified_identity());
            }
        }
    }
    findings.extend(diagnoser.of_bound_pods(&healthy)?);
    let mut findings = merged(findings);
    findings.par_iter_mut().for_each(|finding| diagnoser.add_situations(finding));
    Ok(Diagnosis { findings, not_checked: diagnoser.gaps() })
}

/// Merges the finding about a workload into the finding about its Pods. Findings about different templates stay
/// separate.
fn merged(findings: Vec<Finding<'_>>) -> Vec<Finding<'_>> {
    let mut by_workload = BTreeMap::<_, Vec<Finding<'_>>>::new();
    for finding in findings {
        let known = by_workload.entry(finding.workload.clone()).or_default();
        match known.iter_mut().find(|it| it.can_merge(&finding)) {
            Some(first) => first.merge(finding),
            None => known.push(finding),
        }
    }
    by_workload.into_values().flatten().collect()
}

struct Diagnoser<'t, 's> {
    snapshot: &'s Snapshot,
    scheduler: Scheduler<'s>,
    settings: &'t [&'t Settings<'t>],
    scope: &'t Scope,
    labels: Option<&'t Selector<'t>>,
    nodes: Arc<[Arc<Node>]>,
    /// The objects that each controller owns.
    owned: HashMap<QualifiedIdentity, Vec<&'s Object>>,
    /// The ReplicaSets of each Deployment that Pods name but the snapshot lacks, as most dumps do. They are matched by
    /// name.
    unseen_replica_sets: HashMap<QualifiedIdentity, Vec<QualifiedIdentity>>,
}

impl<'s> Diagnoser<'_, 's> {
    fn is_in_scope(&self, object: &Object) -> bool {
        let has_labels = |selector: &Selector<'_>| {
            let members = self.snapshot.qualified_lineage(object);
            let values: Vec<_> =
                members.iter().filter_map(|it| self.snapshot.get_qualified(it)).map(Object::value).collect();
            let mut all = values.iter().flat_map(|it| [it, template_in(it)]).filter(|it| it.is_object());
            all.any(|it| selector.first_unmet(|key| it["metadata"]["labels"][key].as_str()).is_none())
        };
        self.scope.includes(self.snapshot, object) && self.labels.is_none_or(has_labels)
    }

    fn is_named(&self, object: &Identity) -> bool {
        self.scope
            .target
            .as_ref()
            .is_some_and(|it| it.name == object.name && it.kind.split('.').next() == Some(&object.kind))
    }

    fn workload_of(&self, object: &Object) -> QualifiedIdentity {
        self.snapshot.qualified_lineage(object).pop().unwrap_or_else(|| object.qualified_identity())
    }

    fn finding(&self, object: &Object) -> Finding<'s> {
        Finding::new(self.workload_of(object), self.nodes.clone())
    }

    fn of_unscheduled_pods(&self) -> Result<Vec<Finding<'s>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for pod in self.snapshot.objects.iter().filter(|it| it.is_unscheduled_pod() && self.is_in_scope(it)) {
            // A DaemonSet's Pods differ in the node that each is pinned to.
            let daemon_set =
                pod.controller.as_ref().filter(|_| pod.is_daemon_pod()).map(|(owner, _)| owner.name.clone());
            let template = daemon_set.unwrap_or_else(|| template_key(&pod.value()));
            groups.entry((self.workload_of(pod), template)).or_default().push(pod);
        }
        groups.into_par_iter().map(|(_, pods)| self.judge_pods(pods)).collect()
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
        let kinds = workloads.into_iter().chain(["CronJob", "Event"]);
        let forbidden = kinds.filter(|kind| snapshot.missing_rights.contains_key(*kind) && !is_known(kind));
        let mut gaps: Vec<_> = needed.chain(forbidden.filter_map(|kind| snapshot.why_incomplete(kind))).collect();
        if workloads
            .iter()
            .all(|kind| snapshot.why_incomplete(kind).is_some() && !snapshot.missing_rights.contains_key(*kind))
        {
            gaps.push(
                "the inputs have no workload, such as a Deployment, so Pods that were never created cannot be found"
                    .into(),
            );
        }
        let has_choice = self.labels.is_some() || self.scope.namespace.is_some();
        let mut candidates = snapshot.objects.iter().filter(|it| it.is_core("Pod") || self.is_workload(it));
        if has_choice && !candidates.any(|it| self.is_in_scope(it)) {
            gaps.push("no workload or Pod was found: check the namespace and the labels".into());
        }
        gaps.into_iter().map(|gap| format!("problems may be missed, because {gap}")).collect()
    }
}
