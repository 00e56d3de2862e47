//! The report on each workload: which nodes it can use before and after the policy.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use policy_cluster::{Identity, Intern, Object, Placement, QualifiedIdentity};
use policy_core::{Arena, Json, Request, Section, Settings, Source, pods};
use serde::Serialize;
use serde_json::Value;

use super::reach::{Reach, ReachCache};
use super::remedies::{Group, Remedy, remedies};
use super::{Entry, Explainer, NodeReport};
use crate::admission::matches_met;
use crate::constraints;
use crate::provenance::{Provenance, constraints_at};
use crate::templates::{custom_paths, placement_in, spec_pointers, template_key};
use crate::what_if::Prediction;
use crate::{Simulation, Surroundings, some_of};

/// One pod template of a workload.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReport {
    #[serde(flatten)]
    pub identity: Identity,
    /// The workload's API group.
    pub group: policy_cluster::Name,
    /// Set only if the workload has several templates: the template's path, or else a Pod that was created from it.
    pub template: Option<String>,
    pub applied: Vec<String>,
    pub before: Arc<Reach>,
    pub after: Arc<Reach>,
    pub rejected: Option<String>,
    pub warnings: Vec<String>,
    pub needs_restart: bool,
    /// The running Pods that a new NoExecute taint, or a change to their node's labels, would evict.
    pub evicted: Vec<String>,
    /// A sentence, if a Pod that the settings move would get no running replacement.
    pub no_room: Option<String>,
    /// The Pods of `evicted`, by what evicts them.
    #[serde(skip)]
    pub(crate) evicted_by: BTreeMap<String, Vec<String>>,
    #[serde(skip)]
    pub remedies: Vec<Remedy>,
    #[serde(skip)]
    pub(crate) placement: Option<Intern<Placement>>,
    /// Like `template`, but also set if the workload has only one template.
    #[serde(skip)]
    pub(crate) source: String,
}

impl WorkloadReport {
    /// False for a workload that cannot be read.
    pub fn is_reach_known(&self) -> bool {
        self.placement.is_some()
    }

    pub fn qualified_identity(&self) -> QualifiedIdentity {
        QualifiedIdentity { identity: self.identity, group: self.group }
    }

    /// Returns the identity. Its kind includes the group if the workload is one of the [`namesakes`].
    pub fn identity_among(&self, namesakes: &HashSet<&Identity>) -> Identity {
        match namesakes.contains(&self.identity) {
            true => self.qualified_identity().with_group_in_kind(),
            false => self.identity,
        }
    }
}

/// The identities that workloads of several API groups share.
pub fn namesakes<'w>(workloads: impl IntoIterator<Item = &'w WorkloadReport>) -> HashSet<&'w Identity> {
    let mut groups = HashMap::new();
    let shared = workloads.into_iter().filter(|it| *groups.entry(&it.identity).or_insert(&it.group) != &it.group);
    shared.map(|workload| &workload.identity).collect()
}

pub(crate) fn rule_path(source: Source<'_>) -> String {
    if source.section == Section::Gates { source.path().key("toleratedBy") } else { source.path() }.to_string()
}

pub(crate) fn report_all(
    simulation: &Simulation<'_>,
    explainer: &Explainer<'_, '_>,
    nodes: &[NodeReport],
    matched: &mut BTreeSet<Entry>,
) -> Result<Vec<WorkloadReport>> {
    let reporter = Reporter {
        simulation,
        acting: explainer.acting(),
        reported: explainer.reported().len(),
        involved: explainer.involved(),
        from_old: explainer.old.map(Provenance::new),
        before: ReachCache::new(nodes.iter().map(|node| &node.before)),
        after: ReachCache::new(nodes.iter().map(|node| &node.after)),
    };
    let inspections = simulation
        .in_parallel("matching rules", &simulation.snapshot.objects, |member| Ok(reporter.identify(member)))?;
    let mut groups: BTreeMap<QualifiedIdentity, Group<'_>> = BTreeMap::new();
    for (member, (names, matching)) in simulation.snapshot.objects.iter().zip(inspections) {
        matched.extend(matching);
        // If a CronJob is among the inputs, its Jobs are reported under it.
        let Some(identity) =
            names.iter().rfind(|name| simulation.snapshot.get_qualified(name).is_some()).or(names.first())
        else {
            continue;
        };
        let group = groups.entry(*identity).or_default();
        match member.is_core("Pod") {
            _ if identity.identity == member.identity && identity.group == member.group_and_version().0 => {
                group.own = Some(member)
            }
            true => group.pods.push(member),
            false => group.jobs.push(member),
        }
    }
    let groups: Vec<_> = groups.into_iter().collect();
    let mut reports =
        simulation.in_parallel("studying workloads", &groups, |(identity, group)| reporter.reports(identity, group))?;
    let loses_nodes = reports.iter().flatten().any(|it| !it.before.without(&it.after).is_empty());
    let changes_nodes =
        nodes.iter().any(|it| it.before.taints != it.after.taints || it.before.labels != it.after.labels);
    if loses_nodes || changes_nodes || explainer.old.is_some() {
        let prediction = explainer.predict(simulation, nodes)?;
        let no_room = without_room(&prediction);
        for (first, (_, group)) in
            reports.iter_mut().zip(&groups).filter_map(|(it, group)| Some((it.first_mut()?, group)))
        {
            let members = || group.pods.iter().copied().chain(group.own).map(|it| &it.identity);
            first.no_room = members().find_map(|it| no_room.get(it)).map(|impact| impact.summary());
            first.warnings.extend(first.no_room.clone());
            for (pod, cause) in members().filter_map(|it| Some((it.name, prediction.evictions.get(it)?))) {
                first.evicted_by.entry(cause.clone()).or_default().push(pod.into());
                first.evicted.push(pod.into());
            }
            first
                .warnings
                .extend(first.evicted_by.iter().map(|(cause, pods)| format!("{cause} will evict {}", some_of(pods))));
        }
    }
    Ok(reports.into_iter().flatten().collect())
}

/// By Pod, and by workload.
fn without_room(prediction: &Prediction) -> HashMap<Identity, &crate::what_if::Impact> {
    let impacts = prediction.workloads.iter().filter(|it| it.effect.leaves_no_room());
    let members = impacts.rev().flat_map(|impact| {
        let pods = impact.pods.iter().map(|&name| Identity { kind: "Pod".into(), name, ..impact.workload.identity });
        pods.chain([impact.workload.identity]).map(move |member| (member, impact))
    });
    members.collect()
}

struct Reporter<'a> {
    simulation: &'a Simulation<'a>,
    acting: Vec<&'a Settings<'a>>,
    /// Matching rules are recorded for this many settings at the start of `acting`.
    reported: usize,
    involved: Vec<&'a Settings<'a>>,
    /// In a comparison, this finds what the old settings added.
    from_old: Option<Provenance<'a>>,
    before: ReachCache,
    after: ReachCache,
}

impl Reporter<'_> {
    /// `None` for an object that these settings never change.
    fn inspect<T>(
        &self,
        member: &Object,
        json: &str,
        settings: &Settings<'_>,
        take: impl FnOnce(pods::Inspection<'_>) -> T,
    ) -> Result<Option<T>> {
        let (arena, surroundings) = (Arena::new(), Surroundings::of(self.simulation.snapshot, member));
        let Identity { namespace, kind, .. } = &member.identity;
        let request = Request::create(member.group_and_version().0, kind, namespace, Json::parse(json, &arena)?);
        Ok(pods::inspect(&request, settings, &surroundings, &arena)?.map(take))
    }

    /// Returns the index in `acting` of the settings that know where the object's templates are, or else 0.
    fn reader_of(&self, member: &Object) -> usize {
        self.acting.iter().position(|settings| !custom_paths(member, settings).is_empty()).unwrap_or_default()
    }

    /// The workloads that the object counts as, and the rules that match it.
    fn identify(&self, member: &Object) -> (Vec<QualifiedIdentity>, Vec<Entry>) {
        let (reader, mut names, mut matching) = (self.reader_of(member), Vec::new(), Vec::new());
        for (place, settings) in self.acting.iter().enumerate().filter(|(at, _)| *at < self.reported || *at == reader) {
            let inspected = self.inspect(member, &member.json(), settings, |inspection| {
                matching.extend(inspection.matching.into_iter().map(|source| (place, rule_path(source))));
                names = self.with_groups(member, &inspection.workloads);
            });
            // An unreadable object is its own workload, so that its report can say what is wrong.
            if inspected.is_err() {
                names = vec![member.qualified_identity()];
            }
        }
        (names, matching)
    }

    /// Adds the API groups. The policy guesses a Deployment or a CronJob from names alone, which is right only for
    /// built-in kinds.
    fn with_groups(&self, member: &Object, names: &[(&str, &str)]) -> Vec<QualifiedIdentity> {
        let controller = self.simulation.snapshot.controller_of(member).filter(|_| member.is_core("Pod"));
        let direct = controller.unwrap_or_else(|| member.qualified_identity());
        match names {
            [("Deployment", name)] if direct.is("apps", "ReplicaSet") => {
                vec![direct.sibling("apps", "Deployment", name)]
            }
            [_, (kind, name)] if direct.is("batch", "Job") => vec![direct, direct.sibling("batch", kind, name)],
            _ => vec![direct],
        }
    }

    /// Whether some settings do not name this custom resource. They still change its Pods, which its templates would
    /// not show.
    fn is_hidden_from_some(&self, own: &Object) -> bool {
        let mut for_pods = self.involved.iter().filter(|it| it.changes_pods() || it.pods.has_guards());
        !own.qualified_identity().is_built_in() && for_pods.any(|settings| custom_paths(own, settings).is_empty())
    }

    /// Builds the request for a live Pod's replacement, without what the old settings added to the Pod. What a template
    /// in the snapshot also has is kept. Returns `None` if the old settings added nothing.
    fn successor(&self, pod: &Object, request: &Value, group: &Group<'_>) -> Result<Option<Value>> {
        let is_live = pod.is_core("Pod") && pod.is_stored && pod.request.is_none();
        let Some(from_old) = self.from_old.as_ref().filter(|_| is_live) else { return Ok(None) };
        let snapshot = self.simulation.snapshot;
        let mut given = from_old.given(request, "/spec", &Surroundings::of(snapshot, pod))?;
        if given.is_empty() {
            return Ok(None);
        }
        let controller = snapshot.controller_of(pod).and_then(|owner| snapshot.get_qualified(&owner));
        for owner in group.own.into_iter().chain(controller).filter(|owner| !owner.is_core("Pod")) {
            let value = owner.value();
            let pointers = spec_pointers(owner, &value, &self.involved);
            let own: Vec<_> = pointers.iter().flat_map(|pointer| constraints_at(&value, pointer)).collect();
            given.retain(|constraint| !own.contains(constraint));
        }
        let mut request = request.clone();
        constraints::remove(&mut request["object"]["spec"], |constraint| given.contains(constraint));
        Ok(Some(request))
    }

    fn reports(&self, workload: &QualifiedIdentity, group: &Group<'_>) -> Result<Vec<WorkloadReport>> {
        let own = group.own.or(group.jobs.first().copied());
        let own = own.filter(|own| group.pods.is_empty() || !self.is_hidden_from_some(own));
        let mut reports = own.map(|own| self.reports_of(own, workload, group)).transpose()?.unwrap_or_default();
        // If the workload's templates are known, a Pod gets its own report only if it is Pending and can use other
        // nodes than the templates can.
        let needs_own_report = |pod: &&&Object| {
            own.is_none() || (pod.is_stored && pod.is_unscheduled_pod() && workload.identity.kind != "DaemonSet")
        };
        let mut templates = HashSet::new();
        let is_new =
            |pod: &&&Object| templates.insert((template_key(pod), matches_met(self.involved.iter().copied(), pod)));
        for pod in group.pods.iter().filter(needs_own_report).filter(is_new) {
            for report in self.reports_of(pod, workload, group)? {
                // In a comparison, a Pod that the old settings changed is replaced by a Pod that matches its template.
                let is_known = |other: &WorkloadReport| {
                    [&other.before, &other.after].iter().any(|it| it.has_same_nodes(&report.before))
                        || (self.from_old.is_some() && other.after.has_same_nodes(&report.after))
                };
                if own.is_none() || !reports.iter().any(is_known) {
                    let source = format!("pod/{}", pod.identity.name);
                    reports.push(WorkloadReport { template: Some(source.clone()), source, ..report });
                }
            }
        }
        if let [only] = reports.as_mut_slice() {
            only.template = None;
        }
        let changes = reports.iter().any(|report| !report.applied.is_empty());
        let Some(first) = reports.first_mut() else { return Ok(reports) };
        if changes {
            first.remedies = remedies(self.simulation, workload, group, &mut first.warnings)?;
        }
        let needs_restart = first.remedies.iter().any(|remedy| matches!(remedy, Remedy::Restart(_)));
        reports.iter_mut().for_each(|report| report.needs_restart = needs_restart);
        Ok(reports)
    }

    /// Returns one report for each template of `member`.
    fn reports_of(
        &self,
        member: &Object,
        workload: &QualifiedIdentity,
        group: &Group<'_>,
    ) -> Result<Vec<WorkloadReport>> {
        let (request, identity) = (self.simulation.next_creation(member), &workload.identity);
        let successor = self.successor(member, &request, group)?;
        let next = successor.as_ref().unwrap_or(&request);
        let mut verdict = self.simulation.verdict(member, next)?;
        if successor.is_some() && !verdict.applied.is_empty() {
            // No restart is needed for a rule that only adds what the Pod already has.
            verdict.applied = self.simulation.verdict(member, &request)?.applied;
        }
        let report = |template: Option<String>, before, after, placement| WorkloadReport {
            identity: *identity,
            group: workload.group,
            source: template.clone().unwrap_or_default(),
            template,
            applied: verdict.applied.clone(),
            before,
            after,
            rejected: verdict.rejection.clone(),
            warnings: verdict.warnings.clone(),
            needs_restart: false,
            evicted: Vec::new(),
            no_room: None,
            evicted_by: BTreeMap::new(),
            remedies: Vec::new(),
            placement,
        };
        let placements = [&request["object"], verdict.changed.as_ref().unwrap_or(&next["object"])]
            .map(|object| self.placements(member, &object.to_string(), identity, group));
        let (before, after) = match placements {
            [Ok(before), Ok(after)] => (before, after),
            [Err(cause), _] | [_, Err(cause)] => {
                let mut unknown = report(None, Arc::default(), Arc::default(), None);
                unknown.warnings.push(format!("cannot tell which nodes the workload can use: {cause:#}"));
                return Ok(vec![unknown]);
            }
        };
        let reports = before.into_iter().zip(after).map(|((path, before), (_, after))| {
            let reach_after = if verdict.rejection.is_some() { Arc::default() } else { self.after.reach(after) };
            Ok(report(Some(path), self.before.reach(before), reach_after, Some(after)))
        });
        reports.collect()
    }

    fn placements(
        &self,
        member: &Object,
        json: &str,
        identity: &Identity,
        group: &Group<'_>,
    ) -> Result<Vec<(String, Intern<Placement>)>> {
        let read = |template: pods::Template<'_>| {
            let spec = template.pod.get("spec").context("the Pod template has no spec")?;
            let placement = placement_in(spec.raw(), identity.kind == "DaemonSet")?;
            // Without the RuntimeClass itself, a live Pod shows what it adds.
            let mut of_pods = group.pods.iter().filter_map(|pod| pod.pod()).map(|pod| pod.spec.placement);
            let live =
                || of_pods.find(|it| placement.runtime_class.is_some() && it.runtime_class == placement.runtime_class);
            let added = self.simulation.snapshot.added_by_runtime_class(&placement).or_else(live);
            Ok((template.path, added.map_or(placement, |added| placement.extended(&added).into())))
        };
        let settings = self.acting[self.reader_of(member)];
        self.inspect(member, json, settings, |inspection| inspection.templates.into_iter().map(read).collect())?
            .unwrap_or(Ok(Vec::new()))
    }
}
