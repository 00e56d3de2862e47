//! How many Pods a workload wants, and why it has not created them.

use anyhow::Result;
use policy_core::{Arena, Json, Request, decide};
use serde_json::Value;

use super::bound::is_refused_by_node;
use super::{Diagnoser, Finding, Refuser, Situation};
use crate::templates::next_pod;
use crate::values::{condition, count, items, text};
use crate::{Object, QualifiedIdentity, group_of};

const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

/// How many Pods the workload wants now. Returns `None` for a CronJob or a custom resource.
fn wanted_by(workload: &QualifiedIdentity, value: &Value) -> Option<usize> {
    let spec = &value["spec"];
    if !workload.is("batch", "Job") {
        let replicates = workload.is_built_in() && workload.identity.kind != "CronJob";
        return replicates.then(|| count(&spec["replicas"]).unwrap_or(1));
    }
    let (parallel, done) =
        (count(&spec["parallelism"]).unwrap_or(1), count(&value["status"]["succeeded"]).unwrap_or(0));
    Some(match count(&spec["completions"]) {
        Some(completions) => completions.saturating_sub(done).min(parallel),
        None if done > 0 => 0,
        None => parallel,
    })
}

/// Whether the workload comes from a file, and has never been in a cluster.
fn is_manifest(object: &Object, value: &Value) -> bool {
    !object.is_stored && value["status"].as_object().is_none_or(|it| it.is_empty())
}

fn has_finished(workload: &Value) -> bool {
    let endings = ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet", "Succeeded"];
    endings.iter().any(|kind| condition(workload, kind, "True").is_some())
}

/// How many of a workload's Pods there are.
pub struct Count {
    pub wanted: usize,
    pub created: usize,
    pub placed: usize,
}

impl<'s> Diagnoser<'_, 's> {
    /// A ReplicaSet is reported under its Deployment, unless the user asked for the ReplicaSet.
    pub(super) fn is_workload(&self, object: &Object) -> bool {
        let (group, kind) = (group_of(&object.api_version), object.identity.kind.as_str());
        let is_custom = group.contains('.') && !group.ends_with(".k8s.io") && !["NodePool", "Workload"].contains(&kind);
        let has_deployment = || {
            let owner = self.snapshot.controller_of(object).filter(|it| it.is("apps", "Deployment"));
            owner.is_some_and(|it| self.snapshot.get_qualified(&it).is_some())
        };
        !object.is_being_deleted
            && match (group, kind) {
                ("apps", "ReplicaSet") => self.is_named(&object.identity) || !has_deployment(),
                ("apps", "Deployment" | "StatefulSet" | "DaemonSet") | ("batch", "Job" | "CronJob") => true,
                _ => is_custom || object.is_core("ReplicationController"),
            }
    }

    pub(super) fn owned_by(&self, owner: &QualifiedIdentity) -> &[&'s Object] {
        self.owned.get(owner).map_or(&[], Vec::as_slice)
    }

    /// The Pods that have not ended, of the workload and of what it owns.
    pub(super) fn pods_of(&self, workload: &QualifiedIdentity) -> Vec<&'s Object> {
        let between = self.owned_by(workload).iter().filter(|it| !it.is_core("Pod")).map(|it| it.qualified_identity());
        let unseen = self.unseen_replica_sets.get(workload).into_iter().flatten().cloned();
        let owners = between.chain(unseen).chain([workload.clone()]);
        owners
            .flat_map(|owner| self.owned_by(&owner))
            .copied()
            .filter(|it| it.is_core("Pod") && !it.has_ended)
            .collect()
    }

    pub(super) fn of_workload(&self, object: &'s Object) -> Result<Option<Finding<'s>>> {
        let (workload, value) = (object.qualified_identity(), object.value());
        if workload.is("apps", "DaemonSet") {
            return self.of_daemon_set(object, &value);
        }
        if has_finished(&value) {
            return Ok(self.of_finished(object, &value));
        }
        let wanted = wanted_by(&workload, &value);
        if let Some(suspension) = self.suspension(object, &value) {
            return self.of_suspended(object, &value, wanted, suspension);
        }
        match wanted.filter(|_| !is_manifest(object, &value)) {
            Some(wanted) => self.of_replicas(object, &value, wanted),
            None => self.of_uncounted(object, &value, wanted),
        }
    }

    /// Whether the user named the object, or the workload that owns it.
    fn is_asked_for(&self, object: &Object) -> bool {
        self.is_named(&object.identity) || self.is_named(&self.workload_of(object).identity)
    }

    /// A workload that has finished is a problem only if it failed and the user named it.
    fn of_finished(&self, object: &Object, value: &Value) -> Option<Finding<'s>> {
        let failure = condition(value, "Failed", "True").filter(|_| self.is_named(&object.identity))?;
        let reason = format!("{} {}", text(&failure["reason"]), text(&failure["message"]));
        Some(Finding { situations: vec![Situation::Failed { reason }], ..self.finding(object) })
    }

    /// A workload that a person has suspended is a problem only if the user asked for it.
    fn of_suspended(
        &self,
        object: &Object,
        value: &Value,
        wanted: Option<usize>,
        suspension: Situation,
    ) -> Result<Option<Finding<'s>>> {
        if matches!(suspension, Situation::Suspended { owner: None, .. }) && !self.is_asked_for(object) {
            return Ok(None);
        }
        let mut finding = self.finding(object);
        finding.placed_and_wanted = wanted.map(|wanted| (0, wanted));
        finding.situations.push(suspension);
        self.judge_template(object, value, &mut finding)?;
        Ok(Some(finding))
    }

    /// Checks a workload whose Pods cannot be counted: a manifest, a CronJob or a custom resource.
    fn of_uncounted(&self, object: &Object, value: &Value, wanted: Option<usize>) -> Result<Option<Finding<'s>>> {
        let workload = object.qualified_identity();
        let (mut finding, pods) = (self.finding(object), self.pods_of(&workload));
        let last_creation = || {
            let of_pods = pods.iter().map(|it| text(&it.value()["metadata"]["creationTimestamp"]).to_owned());
            of_pods.chain([text(&value["status"]["lastScheduleTime"]).to_owned()]).max().unwrap_or_default()
        };
        finding.situations.extend(self.refusal(object, value, last_creation));
        // A manifest has no Pods yet, and a CronJob has none between its runs. Their next Pod must fit somewhere.
        let is_still_to_run = pods.is_empty() && wanted != Some(0) && workload.is_built_in();
        if is_still_to_run && (is_manifest(object, value) || self.is_asked_for(object)) {
            self.judge_template(object, value, &mut finding)?;
        }
        let fits_nowhere = !finding.nodes.is_empty() && finding.nodes.iter().all(|it| !it.causes.is_empty());
        Ok((fits_nowhere || !finding.situations.is_empty()).then_some(finding))
    }

    /// Compares the Pods that the workload has with the number that it wants.
    fn of_replicas(&self, object: &Object, value: &Value, wanted: usize) -> Result<Option<Finding<'s>>> {
        let pods = self.pods_of(&object.qualified_identity());
        let reported = |keys: [&str; 2]| keys.iter().find_map(|key| count(&value["status"][key])).unwrap_or(0);
        let counted =
            self.count(wanted, &pods, [reported(["replicas", "active"]), reported(["readyReplicas", "ready"])]);
        let is_rollout_refused = condition(value, "ReplicaFailure", "True").is_some();
        if counted.placed >= wanted && counted.created == counted.placed && !is_rollout_refused {
            return Ok(None);
        }
        let mut finding = self.finding(object);
        finding.placed_and_wanted = Some((counted.placed, wanted));
        finding.situations.extend(self.shortfall(object, value, &counted, &pods));
        if !finding.situations.is_empty() && pods.iter().all(|pod| !pod.is_unscheduled_pod()) {
            self.judge_template(object, value, &mut finding)?;
            // The nodes matter only if they would be the next obstacle.
            if finding.nodes.iter().any(|it| it.causes.is_empty()) {
                finding.nodes.clear();
            }
        }
        Ok(Some(finding))
    }

    /// If the snapshot has none of the Pods, the counts `existing` and `ready` from the workload's status are used.
    pub(super) fn count(&self, wanted: usize, pods: &[&Object], [existing, ready]: [usize; 2]) -> Count {
        let staying = || pods.iter().filter(|pod| !pod.is_being_deleted);
        let placed = staying().filter(|pod| pod.node_name.is_some() && !is_refused_by_node(pod)).count();
        match pods {
            [] => Count { wanted, created: existing.max(ready), placed: ready },
            _ => Count { wanted, created: staying().count(), placed },
        }
    }

    /// Says why Pods do not exist. A Pod that exists and is Pending gets its own finding.
    pub(super) fn shortfall(
        &self,
        object: &Object,
        value: &Value,
        counted: &Count,
        pods: &[&Object],
    ) -> Option<Situation> {
        let Count { wanted, created, placed } = *counted;
        if created >= wanted && condition(value, "ReplicaFailure", "True").is_none() {
            let gap = self.snapshot.gap_in_namespace("Pod", &object.identity.namespace);
            let gap = gap.unwrap_or_else(|| "the Pods are not among the inputs".to_owned());
            return (pods.is_empty() && placed < wanted).then_some(Situation::PodsUnseen { gap });
        }
        let (spec, is_stateful) = (&value["spec"], object.identity.kind == "StatefulSet");
        let is_ordered = is_stateful && spec["podManagementPolicy"] != "Parallel";
        let waits_for_deletion =
            is_stateful || spec["strategy"]["type"] == "Recreate" || object.identity.kind == "DaemonSet";
        let awaited = pods.iter().find(|pod| match pod.is_being_deleted {
            true => waits_for_deletion,
            false => is_ordered && condition(&pod.value(), "Ready", "True").is_none(),
        });
        if let Some(pod) = awaited {
            let situation =
                Situation::WaitsForPod { pod: pod.identity.clone(), is_being_deleted: pod.is_being_deleted };
            return (!pod.is_unscheduled_pod()).then_some(situation);
        }
        let unexplained = || {
            let event = self.scheduler.events.latest(object, |it| it.is_warning).map(|it| it.message.clone());
            if spec["paused"] == true { Situation::Paused } else { Situation::PodsMissing { event } }
        };
        Some(
            self.refusal(object, value, String::new)
                .or_else(|| self.refusal_by_guard(object, value))
                .unwrap_or_else(unexplained),
        )
    }

    /// An Event counts only if it is not older than `since`.
    fn refusal(&self, object: &Object, value: &Value, since: impl FnOnce() -> String) -> Option<Situation> {
        let refused = |message: &str, source| {
            let message =
                message.trim_start_matches("(combined from similar events): ").trim_start_matches("Error creating: ");
            Situation::Refused { by: Refuser::of(message), message: message.to_owned(), source }
        };
        if let Some(failure) = condition(value, "ReplicaFailure", "True") {
            return Some(refused(
                text(&failure["message"]),
                format!("the condition ReplicaFailure of {}", object.identity),
            ));
        }
        let replica_sets =
            self.owned_by(&object.qualified_identity()).iter().filter(|it| it.identity.kind == "ReplicaSet");
        let events = replica_sets.copied().chain([object]).filter_map(|it| {
            Some((
                it,
                self.scheduler
                    .events
                    .latest(it, |event| event.is_warning && event.reason.starts_with("FailedCreat"))?,
            ))
        });
        let (about, event) = events.max_by_key(|(_, event)| &event.time)?;
        (event.time.is_empty() || event.time >= since())
            .then(|| refused(&event.message, format!("the Event {} of {}", event.reason, about.identity)))
    }

    /// Simulates the guards, because the Event of a refusal lasts only an hour and may not be among the inputs.
    fn refusal_by_guard(&self, object: &Object, value: &Value) -> Option<Situation> {
        let (pod, arena) = (next_pod(object, value)?, Arena::new());
        let cluster = self.snapshot.surroundings(&pod);
        let request = Request::create("", "Pod", &pod.identity.namespace, Json::parse(&pod.json, &arena).ok()?);
        let message =
            self.settings.iter().find_map(|settings| decide(&request, settings, &cluster, &arena).rejection)?;
        Some(Situation::Refused { by: Refuser::Guard, message, source: "a simulation of the settings".to_owned() })
    }

    fn suspension(&self, object: &Object, value: &Value) -> Option<Situation> {
        let spec = &value["spec"];
        // Flux and others suspend things that make no Pods.
        let makes_pods = object.qualified_identity().is_built_in() || object.json.contains("\"containers\":");
        if !makes_pods || (spec["suspend"] != true && spec["runPolicy"]["suspend"] != true) {
            return None;
        }
        let lineage = self.snapshot.qualified_lineage(object);
        let queued = lineage.iter().find_map(|member| {
            Some((
                member,
                self.snapshot.get_qualified(member)?.value()["metadata"]["labels"][QUEUE_LABEL].as_str()?.to_owned(),
            ))
        });
        let Some((member, queue)) = queued.filter(|_| object.identity.kind != "CronJob") else {
            let owner = lineage.get(1).filter(|it| !it.is("batch", "CronJob")).map(QualifiedIdentity::for_display);
            return Some(Situation::Suspended { object: object.identity.clone(), owner });
        };
        let entry = self.owned_by(member).iter().find(|it| it.identity.kind == "Workload").map(|it| it.value());
        let unmet = entry.iter().flat_map(|it| items(&it["status"]["conditions"])).find(|it| it["status"] == "False");
        Some(Situation::Queued { queue, reason: unmet.map(|it| text(&it["message"]).to_owned()) })
    }
}
