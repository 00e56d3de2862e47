//! Each workload's reach before and after the policy.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use policy_core::{Arena, Json, Request, Section, Settings, Source, pods};
use serde::Serialize;
use serde_json::Value;

use crate::reach::{Node, Placement};
use crate::{Identity, NodeReport, Object, Simulation};

const RESTARTABLE: [&str; 3] = ["DaemonSet", "Deployment", "StatefulSet"];

/// One pod template of a workload.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReport {
    #[serde(flatten)]
    pub identity: Identity,
    /// Its path, where the workload has several.
    pub template: Option<String>,
    pub applied: Vec<String>,
    pub before: Arc<Reach>,
    pub after: Arc<Reach>,
    pub rejected: Option<String>,
    pub warnings: Vec<String>,
    pub needs_restart: bool,
    #[serde(skip)]
    pub(crate) placement: Option<Placement>,
}

impl WorkloadReport {
    /// False for a workload that cannot be read.
    pub fn is_reach_known(&self) -> bool {
        self.placement.is_some()
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reach {
    pub nodes: Vec<Arc<str>>,
    /// The other nodes, by the first thing that blocks each.
    pub blocked_by: BTreeMap<String, Vec<Arc<str>>>,
}

/// Most workloads of a cluster are placed alike, so reach is worked out once for each placement.
struct ReachCache<'a> {
    nodes: Vec<(Arc<str>, &'a Node)>,
    known: Mutex<HashMap<String, Arc<Reach>>>,
}

impl<'a> ReachCache<'a> {
    fn new(nodes: impl Iterator<Item = &'a Node>) -> Self {
        Self { nodes: nodes.map(|node| (node.name.as_str().into(), node)).collect(), known: Mutex::default() }
    }

    fn reach(&self, placement: &Placement) -> Result<Arc<Reach>> {
        let mut known = self.known.lock().expect("no holder panics");
        let reach = known.entry(serde_json::to_string(placement)?).or_insert_with(|| {
            let mut reach = Reach::default();
            for (name, node) in &self.nodes {
                match placement.obstacle(node) {
                    None => reach.nodes.push(name.clone()),
                    Some(obstacle) => reach.blocked_by.entry(obstacle).or_default().push(name.clone()),
                }
            }
            reach.into()
        });
        Ok(reach.clone())
    }
}

/// The objects that stand for one workload.
#[derive(Default)]
struct Group<'a> {
    own: Option<&'a Object<'a>>,
    /// One Pod for each owner, since a rollout that is under way has two.
    pods: BTreeMap<String, &'a Object<'a>>,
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
    let study = Study {
        simulation,
        settings,
        before: ReachCache::new(nodes.iter().map(|node| &node.before)),
        after: ReachCache::new(nodes.iter().map(|node| &node.after)),
    };
    let inspections =
        simulation.in_parallel("matching rules", &simulation.snapshot.objects, |member| Ok(study.identify(member)))?;
    let given: HashSet<_> = simulation.snapshot.objects.iter().map(|member| &member.identity).collect();
    let mut groups: BTreeMap<Identity, Group<'_>> = BTreeMap::new();
    for (member, (names, matching)) in simulation.snapshot.objects.iter().zip(inspections) {
        matched.extend(matching);
        // A CronJob among the inputs speaks for its Jobs.
        let Some(identity) = names.iter().rfind(|name| given.contains(name)).or(names.first()) else { continue };
        let group = groups.entry(identity.clone()).or_default();
        if *identity == member.identity {
            group.own = Some(member);
        } else {
            group.pods.entry(member.value["metadata"]["ownerReferences"].to_string()).or_insert(member);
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
}

impl Study<'_> {
    /// `None` for an object that the policy never changes.
    fn inspect<T>(
        &self,
        member: &Object<'_>,
        object: &Value,
        take: impl FnOnce(pods::Inspection<'_>) -> T,
    ) -> Result<Option<T>> {
        let (arena, surroundings) = (Arena::new(), self.simulation.snapshot.surroundings(member));
        let Identity { namespace, kind, .. } = &member.identity;
        let request = Request::create(member.group_and_version().0, kind, namespace, Json::from_value(object, &arena)?);
        Ok(pods::inspect(&request, self.settings, &surroundings, &arena)?.map(take))
    }

    /// The workloads that the object counts as, and the paths of the rules that match it.
    fn identify(&self, member: &Object<'_>) -> (Vec<Identity>, Vec<String>) {
        let named =
            |&(kind, name): &(&str, &str)| Identity { kind: kind.into(), name: name.into(), ..member.identity.clone() };
        let found = self.inspect(member, member.value, |inspection| {
            (inspection.workloads.iter().map(named).collect(), inspection.matching.into_iter().map(rule_path).collect())
        });
        // An unreadable object stands for itself, so that its report can say what is wrong.
        found.map_or_else(|_| (vec![member.identity.clone()], Vec::new()), Option::unwrap_or_default)
    }

    /// The object as it would be created next: a Pod that comes from a cluster is not yet on its node.
    fn next_creation(&self, member: &Object<'_>, identity: &Identity) -> Value {
        let mut request = self.simulation.request(member);
        if member.is_core("Pod")
            && member.is_stored()
            && let Some(spec) = request["object"]["spec"].as_object_mut()
        {
            spec.remove("nodeName");
            if identity.kind == "DaemonSet" {
                // The controller has put its pin in place of the template's required affinity.
                spec.remove("affinity");
            }
        }
        request
    }

    fn reports(&self, identity: &Identity, group: &Group<'_>) -> Result<Vec<WorkloadReport>> {
        let Some(member) = group.own.or(group.pods.values().next().copied()) else { return Ok(Vec::new()) };
        let request = self.next_creation(member, identity);
        let verdict = self.simulation.verdict(member, &request)?;
        let changes = verdict.changed.is_some();
        let needs_restart =
            RESTARTABLE.contains(&identity.kind.as_str()) && changes && self.is_out_of_line(identity, group)?;
        let report = |template, before, after, placement| WorkloadReport {
            identity: identity.clone(),
            template,
            applied: verdict.applied.clone(),
            before,
            after,
            rejected: verdict.rejection.clone(),
            warnings: verdict.warnings.clone(),
            needs_restart,
            placement,
        };
        let object = &request["object"];
        let placements = [object, verdict.changed.as_ref().unwrap_or(object)]
            .map(|object| self.placements(member, object, identity));
        let (before, after) = match placements {
            [Ok(before), Ok(after)] => (before, after),
            [Err(cause), _] | [_, Err(cause)] => {
                let mut unknown = report(None, Arc::default(), Arc::default(), None);
                unknown.warnings.push(format!("its reach is unknown: {cause:#}"));
                return Ok(vec![unknown]);
            }
        };
        let has_several = before.len() > 1;
        let reports = before.into_iter().zip(after).map(|((path, before), (_, after))| {
            let reach_after = if verdict.rejection.is_some() { Arc::default() } else { self.after.reach(&after)? };
            Ok(report(has_several.then_some(path), self.before.reach(&before)?, reach_after, Some(after)))
        });
        reports.collect()
    }

    /// For a workload whose template would change. A DaemonSet needs that change; another needs it only in its Pods.
    fn is_out_of_line(&self, identity: &Identity, group: &Group<'_>) -> Result<bool> {
        if identity.kind == "DaemonSet" || group.pods.is_empty() {
            return Ok(true);
        }
        for pod in group.pods.values() {
            if self.simulation.verdict(pod, &self.next_creation(pod, identity))?.changed.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn placements(&self, member: &Object<'_>, object: &Value, identity: &Identity) -> Result<Vec<(String, Placement)>> {
        let read = |template: pods::Template<'_>| {
            let spec = template.pod.get("spec").context("it has no spec")?;
            Ok((template.path, Placement::read(spec.raw(), identity.kind == "DaemonSet")?))
        };
        self.inspect(member, object, |inspection| inspection.templates.into_iter().map(read).collect())?
            .unwrap_or(Ok(Vec::new()))
    }
}

pub(crate) fn restart_commands(workloads: &[WorkloadReport]) -> Vec<String> {
    let command = |WorkloadReport { identity, .. }: &WorkloadReport| {
        let target = format!("{}/{}", identity.kind.to_lowercase(), identity.name);
        format!("kubectl rollout restart {} -n {}", shell_word(&target), shell_word(&identity.namespace))
    };
    workloads.iter().filter(|workload| workload.needs_restart).map(command).collect()
}

/// People paste these commands, and the names come from a file.
pub(crate) fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-./".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
