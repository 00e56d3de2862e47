//! What to do about a finding that a toleration does not fix.

use std::collections::HashSet;

use policy_cluster::taints::{is_startup_taint, is_temporary_taint};
use policy_cluster::{Identity, NodeTaint};
use policy_simulator::{Cause, DeviceFault, VolumeFault};

use super::{Candidate, Finding, Refuser, Situation};
use crate::{Obstacle, Step};

/// Advice is given for at most this many nodes, each with different obstacles.
const MAX_NEAR_MISSES: usize = 2;

impl Finding<'_> {
    /// Lists the steps for the finding's situations. If these do not explain everything, it adds steps for the nodes
    /// with the fewest obstacles.
    pub fn advice(&self) -> Vec<Step> {
        let is_any_selected = self.nodes.iter().any(Candidate::is_selected);
        let steps = self.steps(|_| true, |node| node.is_selected() || !is_any_selected);
        let describe =
            self.pods.first().map(|pod| Step::new("Read the Pod's Events.").on("describe", &pod.identity, &[]));
        if steps.is_empty() { describe.into_iter().collect() } else { steps }
    }

    /// Lists the steps that are still useful when a new toleration would let the Pod use a node.
    pub fn advice_besides_a_rule(&self) -> Vec<Step> {
        let has_lasting_taint =
            |node: &Candidate| node.causes.iter().filter_map(Cause::taint).any(|it| !node.node().is_temporary(it));
        self.steps(
            |it| !matches!(it, Situation::NoSuchNode { .. } | Situation::NotOffered { .. }),
            |node| (node.is_selected() || self.is_of_daemon_set()) && !has_lasting_taint(node),
        )
    }

    fn steps(&self, situation_counts: fn(&Situation) -> bool, node_counts: impl Fn(&Candidate) -> bool) -> Vec<Step> {
        // Karpenter would add the missing node, so what matters is what stops its NodePool.
        let has_node_pool = self.nodes.iter().any(|it| it.is_node_pool && it.is_selected() && !it.causes.is_empty());
        let is_irrelevant = |it: &&Situation| has_node_pool && matches!(it, Situation::NoSuchNode { .. });
        let mut all = self.situations.iter().filter(|it| !is_irrelevant(it));
        let situations = all.clone().filter(|it| situation_counts(it));
        let mut steps: Vec<_> = situations.flat_map(|it| self.steps_for(it)).collect();
        if all.all(Situation::needs_advice_on_nodes) && self.nodes.iter().all(|it| !it.causes.is_empty()) {
            for node in nearest(self.nodes.iter().filter(|node| node_counts(node)).collect()) {
                steps.extend(node.causes.iter().map(|cause| self.step_for(cause, Some(node))));
            }
            steps.extend(self.without_nodes.iter().map(|cause| self.step_for(cause, None)));
        }
        let mut seen = HashSet::new();
        steps.retain(|step| seen.insert(step.text.clone()));
        steps
    }

    fn steps_for(&self, situation: &Situation) -> Vec<Step> {
        let (workload, say) = (&self.workload.with_group_in_kind(), |text: &str| Step::new(text));
        let namespace = workload.namespace.as_str();
        let patch = |step: Step, object: &Identity, json: &str| step.on("patch", object, &["--type=merge", "-p", json]);
        let describe = |text, object| say(text).on("describe", object, &[]);
        vec![match situation {
            Situation::Refused { by, .. } => step_for_refusal(by, namespace),
            Situation::Suspended { object, owner: None } if workload.kind.contains('.') => {
                say("Resume the workload.").on("edit", object, &[])
            }
            Situation::Suspended { object, owner: None } => {
                patch(say("Resume the workload."), object, r#"{"spec":{"suspend":false}}"#)
            }
            Situation::Suspended { owner: Some(owner), .. } => {
                describe("See why the owner suspends the workload.", owner)
            }
            Situation::Queued { .. } => say("See why Kueue does not admit the workload.").kubectl(&[
                "describe",
                "workloads.kueue.x-k8s.io",
                "-n",
                namespace,
            ]),
            Situation::Failed { .. } => {
                describe("Read the workload's Events, and then create the workload again.", workload)
            }
            Situation::OldTemplate { pod } => {
                say("Delete the Pod, so that it is created again from the current template.").on("delete", pod, &[])
            }
            Situation::Paused => say("Resume the workload.").on("rollout resume", workload, &[]),
            Situation::WaitsForPod { pod, .. } => describe("See what that Pod is waiting for.", pod),
            Situation::PodsMissing { .. } => {
                describe("Read the workload's Events, and check that its controller is running.", workload)
            }
            Situation::PodsUnseen { .. } => {
                say("Look at the workload's Pods too.").kubectl(&["get", "pods", "-n", namespace, "-o", "yaml"])
            }
            Situation::NoSuchNode { is_pool: true, .. } => {
                say("Scale the pool up, or correct the pool's name in the workload.").kubectl(&[
                    "get",
                    "nodes",
                    "--show-labels",
                ])
            }
            Situation::NoSuchNode { .. } => {
                say("Add a node with the missing labels, label an existing node, or change the workload's \
                    nodeSelector or node affinity.")
                .kubectl(&["get", "nodes", "--show-labels"])
            }
            Situation::Autoscaler { is_adding: true, .. } => {
                say("Wait for the new node.").kubectl(&["get", "nodes", "--watch"])
            }
            Situation::Autoscaler { taints, .. } => {
                let left_over = taints.iter().filter(|it| is_temporary_taint(&it.key));
                let step = |it| {
                    Step::new(format_args!(
                        "Remove the taint {it} from the pool's template. Do not tolerate this taint: it marks a \
                         node that is not ready or is being removed."
                    ))
                };
                return left_over.map(step).collect();
            }
            Situation::NotOffered { resource, idle } => match idle.first() {
                Some(plugin) => say("See why the device plugin does not run.").on("placement why", plugin, &[]),
                None => Step::new(format_args!(
                    "Check the spelling of {resource}. Then check that a node has this device and runs its device \
                     plugin."
                ))
                .kubectl(&["get", "daemonsets", "-A"]),
            },
            Situation::SelectsNoNode => {
                say("Label the nodes, or change the DaemonSet's nodeSelector or node affinity. If another \
                    DaemonSet sets the label, check that the other DaemonSet is running.")
                .kubectl(&["placement", "why", "-A"])
            }
            Situation::OnVirtualNodes { requirements, .. } => Step::new(format_args!(
                "Keep the DaemonSet off virtual and Fargate nodes with the node affinity {}.",
                requirements.join(",")
            )),
            Situation::NotForFargate { is_kept_on_ec2: true } => patch(
                say("Make sure that a Fargate profile matches the Pod, and remove the annotation \
                    eks.amazonaws.com/compute-type."),
                workload,
                r#"{"spec":{"template":{"metadata":{"annotations":{"eks.amazonaws.com/compute-type":null}}}}}"#,
            ),
            Situation::NotForFargate { .. } => {
                self.restart(say("Make sure that a Fargate profile matches the Pod, and then restart the workload."))
            }
            Situation::RefusedByNode { node, .. } => {
                say("Fix the cause on the node, or keep the workload off this node. Then the refused Pod \
                    must be created again.")
                .kubectl(&["describe", "node", node])
            }
            Situation::NotStarted { pod, .. } => describe("Read the Pod's Events.", pod),
            Situation::BlockedByOldPod { .. } => patch(
                say("Add a node, or set maxUnavailable: 1, so that an old Pod stops first. With one \
                    replica, maxUnavailable: 1 causes a short outage."),
                workload,
                r#"{"spec":{"strategy":{"rollingUpdate":{"maxUnavailable":1}}}}"#,
            ),
            Situation::EvictionLoop { node, taint, .. } => {
                let twin = NodeTaint { effect: "NoSchedule".into(), ..*taint }.to_string();
                say("To let the Pod stay, remove tolerationSeconds from its toleration. To keep the Pod \
                    off the node, add the same taint with the effect NoSchedule.")
                .kubectl(&["taint", "node", node, &twin])
            }
            Situation::LowPriority { .. } => patch(
                say("Give the DaemonSet a higher PriorityClass. The preempted Pods must then find other \
                    nodes."),
                self.pods.first().and_then(|pod| pod.controller.as_deref()).map_or(workload, |owner| &owner.identity),
                r#"{"spec":{"template":{"spec":{"priorityClassName":"system-node-critical"}}}}"#,
            ),
            Situation::StartupTaint { agent, is_ready: true, .. } => {
                say("Restart the agent, so that it removes the taint. To prevent this problem, let a gate \
                    with adopt: true manage the taint.")
                .on("delete", agent, &[])
            }
            Situation::StartupTaint { agent, .. } => describe("See why the agent is not Ready.", agent),
            Situation::HarmedBySettings { .. } => {
                say("Before you install the settings, give the workload a toleration, or add nodes that it can use.")
            }
            Situation::Preempting { .. } => say("Wait until the preempted Pods have terminated."),
            Situation::Missed { .. } => describe(
                "Rely on the scheduler's message, and read the Pod's Events.",
                self.pods.first().map_or(workload, |it| &it.identity),
            ),
            Situation::NotTried { .. } => {
                say("If the Pod was not created just now, check that its scheduler is running.").kubectl(&[
                    "get",
                    "leases",
                    "-n",
                    "kube-system",
                ])
            }
        }]
    }

    /// Adds the command that makes the workload create its Pods again.
    pub fn restart(&self, step: Step) -> Step {
        let workload = &self.workload;
        match (self.daemon_set, self.pods.first()) {
            (Some(daemon_set), _) => step.on("rollout restart", &daemon_set.identity, &[]),
            _ if workload.is("apps", "Deployment") || workload.is("apps", "DaemonSet") => {
                step.on("rollout restart", &workload.identity, &[])
            }
            // A StatefulSet's rollout waits for its Pending Pod, and nothing creates a bare Pod again.
            (_, Some(pod)) if pod.controller.is_some() => step.on("delete", &pod.identity, &[]),
            _ => step,
        }
    }

    fn step_for(&self, cause: &Cause, node: Option<&Candidate>) -> Step {
        let (name, say) = (node.map_or("", Candidate::name), |text: &str| Step::new(text));
        let namespace = &self.workload.identity.namespace;
        let look_at_node = |step: Step| match name.strip_prefix("NodePool/") {
            Some(pool) => step.kubectl(&["edit", "nodepool", pool]),
            None => step.kubectl(&["describe", "node", name]),
        };
        match cause {
            Cause::Taint { taint, .. } if node.is_some_and(|it| it.is_node_pool) && is_startup_taint(&taint.key) => {
                look_at_node(Step::new(format_args!(
                    "Move {taint} from taints to startupTaints in {name}. Karpenter adds no node for a Pod that \
                     does not tolerate its taints."
                )))
            }
            Cause::Taint { taint, .. } if node.is_some_and(|it| it.node().is_leaving()) => {
                look_at_node(Step::new(format_args!(
                    "A node with the taint {taint} is being removed or repaired. Wait for the node's replacement."
                )))
            }
            Cause::Taint { taint, .. } if node.is_some_and(|it| it.node().is_temporary(taint)) => {
                look_at_node(Step::new(format_args!(
                    "The taint {taint} marks a node that is not ready. Wait for the node to become ready, or \
                     repair the node."
                )))
            }
            Cause::Taint { taint, .. } => Step::new(format_args!("The Pod needs a toleration for {taint}.")),
            Cause::Gate { .. } => {
                say("Wait for the gate to release the node. If the gate is waiting for this workload, add \
                    the workload to the gate's toleratedBy.")
                .kubectl(&["placement", "why", &format!("node/{name}")])
            }
            Cause::Cordon => say("Uncordon the node, once its maintenance is over.").kubectl(&["uncordon", name]),
            Cause::NodeName(_)
            | Cause::NodeSelector { .. }
            | Cause::NodeAffinity(_)
            | Cause::NoTopologyLabel { .. } => {
                say("Add the missing label to a node, or change the workload's nodeSelector, affinity or \
                    topology spread.")
                .kubectl(&["get", "nodes", "--show-labels"])
            }
            Cause::TooLittle { resource, allocatable: Some(_), .. } => {
                Step::new(format_args!("Request less {resource}, or add a larger node."))
            }
            Cause::TooLittle { resource, .. } => look_at_node(Step::new(format_args!(
                "Request less {resource}, move other Pods off the node, or add a node."
            ))),
            Cause::NoPodSlot { .. } => say("Add a node, or raise the maximum number of Pods per node in the pool."),
            Cause::HostPort { .. } => say("Use another host port, or add a node."),
            Cause::Device { fault, .. } => step_for_device(fault),
            Cause::Volume { claim, fault } => {
                step_for_volume(&Identity { namespace: *namespace, kind: "pvc".into(), name: *claim }, fault)
            }
            Cause::PodAffinity { .. } => {
                say("Start a Pod that matches the workload's Pod affinity, or relax the Pod affinity.")
            }
            Cause::PodAntiAffinity { .. } => {
                say("Add a node, run fewer replicas, or change the anti-affinity from required to preferred.")
            }
            Cause::MaxSkew { .. } => {
                say("Add capacity in the zone or other topology domain that has the fewest of the \
                    workload's Pods, or relax the workload's topologySpreadConstraints.")
            }
            Cause::SchedulingGate(gate) if gate.starts_with("kueue.") => {
                say("See why Kueue does not admit the workload.").kubectl(&[
                    "describe",
                    "workloads.kueue.x-k8s.io",
                    "-n",
                    namespace,
                ])
            }
            Cause::SchedulingGate(gate) => Step::new(format_args!(
                "Check the controller that set the scheduling gate {gate}. That controller must remove the \
                 scheduling gate."
            )),
            Cause::VirtualNode | Cause::NoNode => say("Add a node that can run the Pod."),
            Cause::NodePoolLimit(_) | Cause::NodePoolNotReady(_) => {
                look_at_node(Step::new(format_args!("Change {name}, so that it can add a node.")))
            }
        }
    }
}

/// Returns the nodes with the fewest causes, one node for each distinct list of causes.
fn nearest(nodes: Vec<&Candidate>) -> impl Iterator<Item = &Candidate> {
    let (fewest, mut seen) = (nodes.iter().map(|it| it.causes.len()).min(), HashSet::new());
    let is_new =
        move |node: &&Candidate| seen.insert(Vec::from_iter(node.causes.iter().map(|it| Obstacle::of(it).detail)));
    nodes.into_iter().filter(move |it| Some(it.causes.len()) == fewest).filter(is_new).take(MAX_NEAR_MISSES)
}

fn step_for_refusal(by: &Refuser, namespace: &str) -> Step {
    let say = |text: &str| Step::new(text);
    match by {
        Refuser::Quota(name) => say("Raise the quota, or change the Pod's requests and limits to fit the quota.")
            .kubectl(&["describe", "resourcequota", name, "-n", namespace]),
        Refuser::MissingQuota => say("In the namespace, add a ResourceQuota whose scopeSelector names the Pod's \
            PriorityClass. Or use another PriorityClass.")
        .kubectl(&["get", "resourcequotas", "-n", namespace, "-o", "yaml"]),
        Refuser::LimitRange => say("Make the Pod's requests and limits fit the LimitRange.").kubectl(&[
            "describe",
            "limitranges",
            "-n",
            namespace,
        ]),
        Refuser::PodSecurity => say("Change the Pod as the message says, or change the namespace's label \
            pod-security.kubernetes.io/enforce.")
        .kubectl(&["get", "namespace", namespace, "--show-labels"]),
        Refuser::Guard => {
            say("Remove the refused toleration from the workload, or change the guard. To see the installed guards:")
                .kubectl(&["placement", "get"])
        }
        Refuser::Webhook { is_down: true, .. } => {
            say("Start the webhook's server. If the server was uninstalled, delete its webhook \
                configuration.")
            .kubectl(&["get", "mutatingwebhookconfigurations,validatingwebhookconfigurations"])
        }
        Refuser::Policy(name) => say("Change the Pod as the message says, or ask for an exception.").kubectl(&[
            "describe",
            "validatingadmissionpolicy",
            name,
        ]),
        Refuser::Missing { kind: "ServiceAccount", name } => {
            say("Create the ServiceAccount.").kubectl(&["create", "serviceaccount", name, "-n", namespace])
        }
        Refuser::Missing { kind, .. } => {
            Step::new(format_args!("Create the missing {kind}, or change the workload to name one that exists."))
                .kubectl(&["get", &kind.to_lowercase()])
        }
        Refuser::Webhook { .. } | Refuser::ApiServer => {
            say("Change the Pod as the message says, or ask for an exception.")
        }
    }
}

fn step_for_device(fault: &DeviceFault) -> Step {
    let (text, kind) = match fault {
        DeviceFault::Missing(kind) => {
            ("Create the missing ResourceClaim or ResourceClaimTemplate, or correct its name in the Pod.", *kind)
        }
        DeviceFault::NoSuchClass(_) => {
            ("Install the device's driver, or correct the name of the DeviceClass.", "DeviceClass")
        }
        DeviceFault::NoSlice { .. } => {
            ("Check that a node has the device, and that its DRA driver runs there.", "ResourceSlice")
        }
        DeviceFault::TooFew { .. } | DeviceFault::Elsewhere(_) => {
            ("Free a device, request fewer devices, or add a node that has such devices.", "ResourceClaim")
        }
    };
    Step::new(text).kubectl(&["get", &kind.to_lowercase(), "-A"])
}

fn step_for_volume(claim: &Identity, fault: &VolumeFault) -> Step {
    let say = |text: &str| Step::new(text);
    match fault {
        VolumeFault::NoClaim => {
            say("Create the claim, or correct its name.").kubectl(&["get", "pvc", "-n", &claim.namespace])
        }
        VolumeFault::BeingDeleted => {
            say("Delete the Pods that still use the claim, and then create the claim again.").on("describe", claim, &[])
        }
        VolumeFault::NotOwned => {
            say("Delete the claim if nothing needs it, or rename the Pod or its volume.").on("describe", claim, &[])
        }
        VolumeFault::DiskInUse(_) => say("Stop the other Pod, or add a node."),
        VolumeFault::InUse(_) => say("Stop the other Pod, or give each Pod a claim of its own."),
        VolumeFault::Elsewhere(_) => {
            say("Add a node that can reach the volume, for example in the volume's zone, and that the \
                workload selects.")
        }
        VolumeFault::NoDefaultClass { other: Some(class) } => {
            say("Name a StorageClass in the claim, or make a StorageClass the default, for example \
                with this command.")
            .kubectl(&["annotate", "storageclass", class, "storageclass.kubernetes.io/is-default-class=true"])
        }
        VolumeFault::NoDefaultClass { .. } => {
            say("Install a provisioner with a default StorageClass, or create a volume for the claim.")
                .kubectl(&["get", "storageclasses"])
        }
        VolumeFault::NoSuchClass(_) => {
            say("Create the missing StorageClass, or create the claim again with a StorageClass that \
                exists.")
            .kubectl(&["get", "storageclasses"])
        }
        VolumeFault::NoDriver { .. } => {
            say("Install the CSI driver or provisioner, or see why its Pods are not running.").kubectl(&[
                "placement",
                "why",
                "-A",
            ])
        }
        VolumeFault::NoFreeVolume { .. } => {
            say("Create a PersistentVolume that fits the claim, or make a Released PersistentVolume \
                available again.")
            .kubectl(&["get", "pv"])
        }
        VolumeFault::Topology { unmet, .. } => {
            Step::new(format_args!("Add a node with {unmet}, or use a StorageClass with wider allowedTopologies."))
        }
        VolumeFault::NoCapacity { .. } => {
            say("Request a smaller volume, or add storage.").kubectl(&["get", "csistoragecapacities", "-A"])
        }
        VolumeFault::AttachLimit { .. } => say("Add a node, or use a larger node size that can attach more disks."),
        VolumeFault::NoVolume | VolumeFault::NotProvisioned { .. } | VolumeFault::Unbound => {
            say("Read the claim's Events.").on("describe", claim, &[])
        }
    }
}
