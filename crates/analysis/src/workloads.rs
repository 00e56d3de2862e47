//! Each workload's reach before and after the policy.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use policy_core::model::{Effect, Taint};
use policy_core::{Arena, Json, Request, Section, Settings, Source, pods};
use serde::Serialize;

use crate::fix::some_of;
use crate::problems::template_of;
use crate::reach::ReachCache;
use crate::remedies::remedies;
use crate::scheduler::Placement;
use crate::{Identity, NodeReport, Object, Reach, Remedy, Simulation};

/// One pod template of a workload.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReport {
    #[serde(flatten)]
    pub identity: Identity,
    /// Where the workload has several: its path, or else a Pod that was made from it.
    pub template: Option<String>,
    pub applied: Vec<String>,
    pub before: Arc<Reach>,
    pub after: Arc<Reach>,
    pub rejected: Option<String>,
    pub warnings: Vec<String>,
    pub needs_restart: bool,
    /// The running Pods that a new NoExecute taint would evict.
    pub evicted: Vec<String>,
    #[serde(skip)]
    pub remedies: Vec<Remedy>,
    #[serde(skip)]
    pub(crate) placement: Option<Box<Placement>>,
}

impl WorkloadReport {
    /// False for a workload that cannot be read.
    pub fn is_reach_known(&self) -> bool {
        self.placement.is_some()
    }
}

/// The objects that stand for one workload.
#[derive(Default)]
pub(crate) struct Group<'a> {
    pub own: Option<&'a Object>,
    pub pods: Vec<&'a Object>,
    /// A CronJob's.
    jobs: Vec<&'a Object>,
}

pub(crate) fn rule_path(source: Source<'_>) -> String {
    if source.section == Section::Gates { source.path().key("toleratedBy") } else { source.path() }.to_string()
}

pub(crate) fn study(
    simulation: &Simulation<'_>,
    settings: &Settings<'_>,
    nodes: &[NodeReport],
    matched: &mut BTreeSet<String>,
) -> Result<Vec<WorkloadReport>> {
    let is_new = |node: &NodeReport, taint: &Taint<'_>| {
        taint.effect == Some(Effect::NoExecute) && node.before.taints().all(|old| old != *taint)
    };
    let study = Study {
        simulation,
        settings,
        before: ReachCache::new(nodes.iter().map(|node| &node.before)),
        after: ReachCache::new(nodes.iter().map(|node| &node.after)),
        evicting: nodes
            .iter()
            .map(|node| (node.name.as_str(), node.after.taints().filter(|it| is_new(node, it)).collect()))
            .collect(),
    };
    let inspections =
        simulation.in_parallel("matching rules", &simulation.snapshot.objects, |member| Ok(study.identify(member)))?;
    let mut groups: BTreeMap<Identity, Group<'_>> = BTreeMap::new();
    for (member, (names, matching)) in simulation.snapshot.objects.iter().zip(inspections) {
        matched.extend(matching);
        // A CronJob among the inputs speaks for its Jobs.
        let Some(identity) = names.iter().rfind(|name| simulation.snapshot.get(name).is_some()).or(names.first())
        else {
            continue;
        };
        let group = groups.entry(identity.clone()).or_default();
        match member.is_core("Pod") {
            _ if *identity == member.identity => group.own = Some(member),
            true => group.pods.push(member),
            false => group.jobs.push(member),
        }
    }
    let groups: Vec<_> = groups.into_iter().collect();
    let reports =
        simulation.in_parallel("studying workloads", &groups, |(identity, group)| study.reports(identity, group))?;
    Ok(reports.into_iter().flatten().collect())
}

struct Study<'a> {
    simulation: &'a Simulation<'a>,
    settings: &'a Settings<'a>,
    before: ReachCache<'a>,
    after: ReachCache<'a>,
    /// By node, the NoExecute taints that the policy would add.
    evicting: HashMap<&'a str, Vec<Taint<'a>>>,
}

impl Study<'_> {
    /// `None` for an object that the policy never changes.
    fn inspect<T>(
        &self,
        member: &Object,
        json: &str,
        take: impl FnOnce(pods::Inspection<'_>) -> T,
    ) -> Result<Option<T>> {
        let (arena, surroundings) = (Arena::new(), self.simulation.snapshot.surroundings(member));
        let Identity { namespace, kind, .. } = &member.identity;
        let request = Request::create(member.group_and_version().0, kind, namespace, Json::parse(json, &arena)?);
        Ok(pods::inspect(&request, self.settings, &surroundings, &arena)?.map(take))
    }

    /// The workloads that the object counts as, and the paths of the rules that match it.
    fn identify(&self, member: &Object) -> (Vec<Identity>, Vec<String>) {
        let named =
            |&(kind, name): &(&str, &str)| Identity { kind: kind.into(), name: name.into(), ..member.identity.clone() };
        let found = self.inspect(member, &member.json, |inspection| {
            (inspection.workloads.iter().map(named).collect(), inspection.matching.into_iter().map(rule_path).collect())
        });
        // An unreadable object stands for itself, so that its report can say what is wrong.
        found.map_or_else(|_| (vec![member.identity.clone()], Vec::new()), Option::unwrap_or_default)
    }

    fn reports(&self, identity: &Identity, group: &Group<'_>) -> Result<Vec<WorkloadReport>> {
        let own = group.own.or(group.jobs.first().copied());
        let mut reports = own.map(|own| self.reports_of(own, identity, group)).transpose()?.unwrap_or_default();
        // Beside the templates, a Pod counts only if it waits and was placed otherwise than they say.
        let is_telling = |pod: &&&Object| {
            own.is_none() || (pod.is_stored && pod.is_unscheduled_pod() && identity.kind != "DaemonSet")
        };
        let mut templates = HashSet::new();
        let is_new = |pod: &&&Object| templates.insert(template_of(&self.simulation.next_creation(pod)["object"]));
        for pod in group.pods.iter().filter(is_telling).filter(is_new) {
            for report in self.reports_of(pod, identity, group)? {
                let is_known = |other: &WorkloadReport| {
                    [&other.before, &other.after].iter().any(|it| it.nodes == report.before.nodes)
                };
                if own.is_none() || !reports.iter().any(is_known) {
                    reports.push(WorkloadReport { template: Some(format!("pod/{}", pod.identity.name)), ..report });
                }
            }
        }
        if let [only] = reports.as_mut_slice() {
            only.template = None;
        }
        let changes = reports.iter().any(|report| !report.applied.is_empty());
        let Some(first) = reports.first_mut() else { return Ok(reports) };
        if changes {
            first.remedies = remedies(self.simulation, identity, group, &mut first.warnings)?;
        }
        self.note_evictions(first, group)?;
        let needs_restart = first.remedies.iter().any(|remedy| matches!(remedy, Remedy::Restart(_)));
        reports.iter_mut().for_each(|report| report.needs_restart = needs_restart);
        Ok(reports)
    }

    /// One for each template of `member`.
    fn reports_of(&self, member: &Object, identity: &Identity, group: &Group<'_>) -> Result<Vec<WorkloadReport>> {
        let request = self.simulation.next_creation(member);
        let verdict = self.simulation.verdict(member, &request)?;
        let report = |template, before, after, placement| WorkloadReport {
            identity: identity.clone(),
            template,
            applied: verdict.applied.clone(),
            before,
            after,
            rejected: verdict.rejection.clone(),
            warnings: verdict.warnings.clone(),
            needs_restart: false,
            evicted: Vec::new(),
            remedies: Vec::new(),
            placement,
        };
        let object = &request["object"];
        let placements = [object, verdict.changed.as_ref().unwrap_or(object)]
            .map(|object| self.placements(member, &object.to_string(), identity, group));
        let (before, after) = match placements {
            [Ok(before), Ok(after)] => (before, after),
            [Err(cause), _] | [_, Err(cause)] => {
                let mut unknown = report(None, Arc::default(), Arc::default(), None);
                unknown.warnings.push(format!("its reach is unknown: {cause:#}"));
                return Ok(vec![unknown]);
            }
        };
        let reports = before.into_iter().zip(after).map(|((path, before), (_, after))| {
            let reach_after = if verdict.rejection.is_some() { Arc::default() } else { self.after.reach(&after)? };
            Ok(report(Some(path), self.before.reach(&before)?, reach_after, Some(after.into())))
        });
        reports.collect()
    }

    fn placements(
        &self,
        member: &Object,
        json: &str,
        identity: &Identity,
        group: &Group<'_>,
    ) -> Result<Vec<(String, Placement)>> {
        let read = |template: pods::Template<'_>| {
            let spec = serde_json::from_str(template.pod.get("spec").context("it has no spec")?.raw())?;
            let mut placement = Placement::read(&spec, identity.kind == "DaemonSet")?;
            // Without the RuntimeClass itself, a live Pod shows what it adds.
            let live = || {
                let pods = group.pods.iter().filter(|_| placement.runtime_class_name.is_some());
                let mut pods = pods.filter_map(|pod| Placement::read(&pod.value()["spec"], false).ok());
                pods.find(|pod| pod.runtime_class_name == placement.runtime_class_name)
            };
            let added = placement.of_runtime_class(self.simulation.snapshot).or_else(live);
            added.iter().for_each(|added| placement.extend(added));
            Ok((template.path, placement))
        };
        self.inspect(member, json, |inspection| inspection.templates.into_iter().map(read).collect())?
            .unwrap_or(Ok(Vec::new()))
    }

    fn note_evictions(&self, report: &mut WorkloadReport, group: &Group<'_>) -> Result<()> {
        let mut by_taint: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for pod in group.pods.iter().copied().chain(group.own).filter(|pod| !pod.has_ended) {
            let Some(taints) =
                pod.node_name.as_deref().and_then(|node| self.evicting.get(node)).filter(|it| !it.is_empty())
            else {
                continue;
            };
            let placement = Placement::read(&pod.value()["spec"], false).with_context(|| pod.to_string())?;
            if let Some(taint) = taints.iter().find(|taint| placement.is_evicted_by(taint)) {
                by_taint.entry(taint.to_string()).or_default().push(&pod.identity.name);
                report.evicted.push(pod.identity.name.clone());
            }
        }
        report
            .warnings
            .extend(by_taint.iter().map(|(taint, pods)| format!("the taint {taint} will evict {}", some_of(pods))));
        Ok(())
    }
}
