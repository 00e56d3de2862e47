//! Whether the controller runs and, if it does not, what Kubernetes says about that.

use anyhow::Result;
use policy_analysis::{shell_word, with_message};
use policy_client::snapshot::PODS;
use policy_client::{Api, describe, text, unless_refused};
use policy_cluster::{Object, Origin, Snapshot, StuckContainer};
use policy_engines::{COMPONENT_LABEL, CONTROLLER};
use serde_json::{Value, json};

use crate::Target;
use crate::installed::Installed;
use crate::resource::{self, Deployment, Event, Metadata, Pod, typed};

/// A kubelet reports these reasons for a Pod that can never start.
const FINAL_REASONS: [&str; 2] = ["InvalidImageName", "ErrImageNeverPull"];

/// How likely a Pod is to start without help, from the most likely to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outlook {
    /// A kubelet is starting the Pod.
    Starting,
    /// No kubelet has reported on the Pod. An autoscaler may still add a node for it.
    NoKubelet,
    /// Kubernetes has failed to create or start the Pod, and tries again.
    Failing,
    Hopeless,
}

/// Why the current Pod template of the controller's Deployment has no Ready Pod.
pub(crate) struct Fault {
    pub outlook: Outlook,
    /// Whole sentences.
    pub cause: String,
}

/// The controller's Deployment, its Pods, and the Events of its namespace.
pub(crate) struct Rollout {
    deployment: Deployment,
    pods: Vec<Replica>,
    events: Vec<Event>,
}

struct Replica {
    pod: Pod,
    stuck_container: Option<StuckContainer>,
}

impl Replica {
    fn new(pod: &Value) -> Result<Self> {
        let object = Object::from_value(pod, PODS, "", Origin::in_cluster());
        Ok(Self { pod: typed(pod)?, stuck_container: object.and_then(|it| it.pod()?.trouble.stuck_container) })
    }
}

impl Rollout {
    /// Reads only the Deployment if its rollout is complete. What the user may not list is left out.
    pub fn read(api: &Api, deployment: &Value) -> Result<Option<Self>> {
        let Some(deployment) = api.get(deployment)? else { return Ok(None) };
        let mut rollout = Self { deployment: typed(&deployment)?, pods: Vec::new(), events: Vec::new() };
        if !rollout.is_complete() {
            let (namespace, labels) =
                (&rollout.deployment.metadata.namespace, format!("{COMPONENT_LABEL}={CONTROLLER}"));
            let pods = unless_refused(403, api.list(PODS, namespace, &labels))?;
            rollout.pods = pods.iter().flatten().map(Replica::new).collect::<Result<_>>()?;
            rollout.events =
                unless_refused(403, resource::list(api, ("v1", "Event"), namespace, ""))?.unwrap_or_default();
        }
        Ok(Some(rollout))
    }

    fn in_dump(snapshot: &Snapshot, deployment: &Value) -> Result<Option<Self>> {
        let [namespace, name] = ["namespace", "name"].map(|key| text(&deployment["metadata"][key]));
        let all = |kind| snapshot.of_core_kind(kind).filter(|it| it.identity.namespace == namespace).map(Object::value);
        let Some(deployment) = snapshot.find("Deployment", namespace, name) else { return Ok(None) };
        Ok(Some(Self {
            deployment: typed(&deployment.value())?,
            pods: all("Pod").map(|it| Replica::new(&it)).collect::<Result<_>>()?,
            events: all("Event").map(|it| typed(&it)).collect::<Result<_>>()?,
        }))
    }

    /// Whether every replica has the current template, and one of them is available. An old replica does not count,
    /// because it runs the old settings.
    pub fn is_complete(&self) -> bool {
        let Deployment { metadata, status, .. } = &self.deployment;
        status.observed_generation >= metadata.generation
            && status.updated_replicas == status.replicas
            && self.deployment.has_available_replica()
    }

    /// Describes the Pod that is the most likely to start, because one replica is enough.
    pub fn fault(&self) -> Fault {
        let Deployment { metadata, spec, status } = &self.deployment;
        let name = format!("Deployment {}/{}", metadata.namespace, metadata.name);
        let unready = self.current_pods().filter(|it| !it.pod.is_ready());
        // A Pod that has ended is replaced, so its successor says more.
        let of_pods = unready.map(|it| (it.pod.status.phase == "Failed", self.fault_of(it)));
        if let Some((_, fault)) = of_pods.min_by_key(|(has_ended, fault)| (*has_ended, fault.outlook)) {
            return fault;
        }
        let (outlook, cause) = match status.conditions.message("ReplicaFailure", "True") {
            Some(failure) => (Outlook::Failing, format!("{name} cannot create a Pod: {failure}")),
            None if spec.replicas == Some(0) => (Outlook::Hopeless, format!("{name} has 0 replicas")),
            None if self.current_pods().next().is_some() => (Outlook::Starting, format!("{name} is still rolling out")),
            None => (Outlook::NoKubelet, format!("{name} has no Pod with the current settings")),
        };
        Fault { outlook, cause: sentence(&cause) }
    }

    /// A message for `status`, if no replica runs or the rollout is stuck.
    pub fn problem(&self) -> Option<String> {
        let Fault { outlook, cause } = self.fault();
        let has_current_replica = self.current_pods().any(|it| it.pod.is_ready());
        if !self.deployment.has_available_replica() {
            Some(format!("the controller is not running. {cause}"))
        } else {
            (outlook >= Outlook::Failing && !self.is_complete() && !has_current_replica)
                .then(|| format!("the controller still runs with older settings. {cause}"))
        }
    }

    fn current_pods(&self) -> impl Iterator<Item = &Replica> {
        let Metadata { labels, annotations, .. } = &self.deployment.spec.template.metadata;
        self.pods.iter().filter(move |Replica { pod: Pod { metadata, .. }, .. }| {
            !metadata.is_being_deleted()
                && labels.iter().all(|(key, value)| metadata.labels.get(key) == Some(value))
                && annotations.iter().all(|(key, value)| metadata.annotations.get(key) == Some(value))
        })
    }

    fn fault_of(&self, Replica { pod, stuck_container }: &Replica) -> Fault {
        let (name, status) = (pod.to_string(), &pod.status);
        let (outlook, cause) = if let Some(stuck) = stuck_container {
            let outlook =
                if FINAL_REASONS.contains(&stuck.reason.as_str()) { Outlook::Hopeless } else { Outlook::Failing };
            (outlook, format!("The kubelet cannot start {name}: {}", with_message(&stuck.reason, &stuck.message)))
        } else if status.phase == "Failed" {
            let reason = with_message(&status.reason, &status.message);
            (Outlook::Failing, format!("{name} has failed: {reason}"))
        } else if let Some(code) = pod.last_exit_code() {
            (Outlook::Failing, format!("The container of {name} exited with the status {code}"))
        } else if let Some(refusal) = status.conditions.message("PodScheduled", "False") {
            (Outlook::NoKubelet, format!("The scheduler cannot place {name}: {refusal}"))
        } else if status.container_statuses.is_empty() && status.phase != "Running" {
            (Outlook::NoKubelet, format!("No kubelet has reported on {name}"))
        } else {
            (Outlook::Starting, with_message(&format!("{name} is not Ready"), &self.last_warning_about(pod)))
        };
        let mut cause = sentence(&cause);
        if pod.last_exit_code().is_some() {
            let [namespace, name] = [&pod.metadata.namespace, &pod.metadata.name].map(|it| shell_word(it));
            cause += &format!(" To see why the container exits: kubectl logs {name} -n {namespace} --previous");
        }
        Fault { outlook, cause }
    }

    /// A kubelet reports a missing network or volume, and a failed probe, only in an Event.
    fn last_warning_about(&self, pod: &Pod) -> String {
        let is_of_kubelet = |event: &&Event| {
            event.involved_object.uid == pod.metadata.uid
                && event.r#type == "Warning"
                && event.reason != "FailedScheduling"
        };
        let last = self.events.iter().filter(is_of_kubelet).max_by_key(|event| event.last_timestamp);
        last.map(|event| with_message(&event.reason, &event.message)).unwrap_or_default()
    }
}

/// Says why the installation's controller does not work, if it has one. Without `api`, the answer comes from the dump.
pub fn controller_problem(api: Option<&Api>, dump: &Snapshot, installed: &Installed) -> Result<Option<String>> {
    let record = installed.newest();
    let target = Target::new(&installed.name, record.engine, record.loaded.clone())?;
    let Some(deployment) = deployment_of(&target) else { return Ok(None) };
    let rollout = api.map_or_else(|| Rollout::in_dump(dump, &deployment), |api| Rollout::read(api, &deployment))?;
    Ok(match rollout {
        Some(rollout) => rollout.problem(),
        None if api.is_none() && (!dump.is_live() || dump.why_incomplete("Deployment").is_some()) => None,
        None => Some(format!("the controller is not running. {} does not exist.", describe(&deployment))),
    })
}

/// Enough of the controller's Deployment to name it in a request.
pub(crate) fn deployment_of(target: &Target) -> Option<Value> {
    let metadata = json!({"name": target.helper_name()?, "namespace": target.with(|it| it.helper_namespace())});
    target
        .options
        .has_controller()
        .then(|| json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}))
}

fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end().trim_end_matches('.'))
}
