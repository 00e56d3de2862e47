//! What keeps a Pod, or a template, off each node.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use policy_core::model::marks;
use serde_json::Value;

use super::{Candidate, Diagnoser, Finding};
use crate::scheduler::{Host, Pod, Virtual};
use crate::templates::next_pod;
use crate::{Cause, NodeTaint, Object, waits_of};

impl<'s> Diagnoser<'_, 's> {
    /// All of `pods` must come from the same template.
    pub(super) fn judge_pods(&self, pods: Vec<&'s Object>) -> Result<Finding<'s>> {
        let mut finding = self.finding(pods[0]);
        self.judge_all(&pods, &mut finding)?;
        Ok(Finding { pods, ..finding })
    }

    pub(super) fn judge_template(&self, workload: &Object, value: &Value, finding: &mut Finding<'s>) -> Result<()> {
        match next_pod(workload, value) {
            Some(pod) => {
                self.judge_all(&[&pod], finding)?;
                finding.next_pod = Some(pod);
            }
            None => finding.not_checked.push(
                "The workload's Pod templates were not checked, because this command does not know its kind."
                    .to_owned(),
            ),
        }
        Ok(())
    }

    fn judge_all(&self, pods: &[&Object], finding: &mut Finding<'s>) -> Result<()> {
        let snapshot = self.snapshot;
        match (
            snapshot.why_incomplete("Node"),
            snapshot.why_incomplete("Pod").filter(|_| snapshot.missing_rights.contains_key("Pod")),
        ) {
            (Some(gap), _) => finding.not_checked.push(format!("No node was checked, because {gap}.")),
            (_, Some(gap)) => finding.not_checked.push(format!(
                "Pods in other namespaces were not checked, because {gap}. They may use resources and host ports, \
                 and affect Pod affinity."
            )),
            _ => {}
        }
        let (mut judged, mut by_node) = (HashSet::new(), BTreeMap::<String, (usize, Candidate)>::new());
        for object in pods {
            let mut pod = Pod::read(object, &object.value(), object.is_daemon_pod())
                .with_context(|| format!("cannot read {object}"))?;
            finding.message = finding.message.take().or(pod.refusal.clone()).filter(|it| !it.is_empty());
            // Pods of one template differ only in their claims, or in the node that they were made for.
            let target = pod.placement.target().map(str::to_owned);
            if !judged.insert((pod.claims(), target.clone())) {
                continue;
            }
            let hosts =
                self.scheduler.hosts.iter().filter(|host| target.as_ref().is_none_or(|name| *name == host.node.name));
            let hosts: Vec<_> = hosts.collect();
            if hosts.is_empty() {
                let is_empty = snapshot.why_incomplete("Node").is_none();
                finding.without_nodes = pod.scheduling_gates().chain(is_empty.then_some(Cause::NoNode)).collect();
            }
            let mut candidates = self.judge(&mut pod, &hosts, &mut finding.not_checked);
            let node_pools = self.scheduler.node_pools.iter().filter(|_| target.is_none());
            candidates.extend(node_pools.map(|it| Candidate {
                causes: it.causes(&pod),
                is_node_pool: true,
                node: it.node.clone(),
            }));
            candidates.into_iter().for_each(|candidate| keep_nearest(&mut by_node, candidate));
        }
        finding.nodes = by_node.into_values().map(|(_, candidate)| candidate).collect();
        Ok(())
    }

    pub(super) fn judge(&self, pod: &mut Pod, hosts: &[&Host<'_>], notes: &mut Vec<String>) -> Vec<Candidate> {
        let class = pod.placement.of_runtime_class(self.snapshot);
        if let Some(class) = &class {
            pod.placement.extend(class);
        }
        let name = pod.placement.runtime_class_name.clone().filter(|name| !name.is_empty());
        let unknown = name.as_ref().zip(self.snapshot.why_incomplete("RuntimeClass"));
        notes.extend(unknown.map(|(name, gap)| {
            format!("The nodeSelector and tolerations of RuntimeClass {name} were not checked, because {gap}.")
        }));
        let explained = |host: &Host<'_>, cause: Cause| match cause {
            Cause::NodeSelector { label, .. } if class.as_ref().is_some_and(|class| class.selects_by(&label)) => {
                Cause::NodeSelector { label, runtime_class: name.clone() }
            }
            Cause::Cordon => self.as_gate(host, None).unwrap_or(Cause::Cordon),
            Cause::Taint { taint, .. } => self.as_gate(host, Some(&taint)).unwrap_or_else(|| {
                let is_tolerated = class.as_ref().is_some_and(|class| !class.is_stopped_by(&taint.as_taint()));
                Cause::Taint { taint, tolerated_by: name.clone().filter(|_| is_tolerated) }
            }),
            cause => cause,
        };
        let found = self.scheduler.causes(pod, hosts, notes);
        let unknown = hosts.iter().filter_map(|host| host.node.unknown_gate(self.settings));
        notes.extend(unknown.map(|gate| {
            format!(
                "Gate {gate} holds nodes, but no settings with that gate were found. Some of the taints \
                 may belong to this gate."
            )
        }));
        let candidate = |(host, causes): (&&Host<'_>, Vec<Cause>)| {
            // A Fargate node is made for one Pod.
            let is_unfit =
                host.node.virtual_kind().is_some_and(|kind| kind == Virtual::Fargate || pod.placement.is_daemon());
            let causes = causes.into_iter().map(|it| explained(host, it)).chain(is_unfit.then_some(Cause::VirtualNode));
            Candidate { causes: causes.collect(), is_node_pool: false, node: host.node.clone() }
        };
        hosts.iter().zip(found).map(candidate).collect()
    }

    /// Returns the gate that owns the taint, and what the gate waits for. Without a taint, it looks for the owner of
    /// the cordon.
    fn as_gate(&self, host: &Host<'_>, taint: Option<&NodeTaint>) -> Option<Cause> {
        let gates: Vec<String> = if let Some(taint) = taint {
            let gates = self.settings.iter().flat_map(|settings| &settings.nodes.gates);
            let own = gates.filter(|gate| gate.taints.iter().any(|own| own.names(&taint.as_taint())));
            own.map(|gate| gate.name.to_owned()).collect()
        } else {
            let node = host.object.value();
            marks::names_in(node["metadata"]["annotations"][marks::CORDONED_BY].as_str()).map(str::to_owned).collect()
        };
        let gate = gates.first()?;
        let wait = waits_of(self.snapshot, self.settings, host.object).into_iter().find(|wait| wait.gate == *gate);
        // If the gate does not match the node, something else added the same taint.
        let waits_for =
            wait.map(|wait| wait.waits_for).or(taint.is_none().then(|| "the next update of the node".to_owned()))?;
        Some(Cause::Gate { names: gates.join(","), taint: taint.cloned(), waits_for })
    }
}

/// For each node, keeps the causes of the Pods that have the fewest, such as the Pod whose volume is on that node.
fn keep_nearest(by_node: &mut BTreeMap<String, (usize, Candidate)>, candidate: Candidate) {
    match by_node.get_mut(candidate.name()) {
        Some((fewest, _)) if *fewest < candidate.causes.len() => {}
        Some((fewest, known)) if *fewest == candidate.causes.len() => {
            let more: Vec<_> = candidate.causes.into_iter().filter(|it| !known.causes.contains(it)).collect();
            known.causes.extend(more);
        }
        _ => {
            by_node.insert(candidate.name().to_owned(), (candidate.causes.len(), candidate));
        }
    }
}
