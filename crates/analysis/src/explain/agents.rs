//! Finds gates that keep off the agents that they need, alone or together.

use std::ptr;

use anyhow::Result;
use policy_cluster::{Identity, Intern, Labels, Node, Object, Placement, Typed, Workload};
use policy_core::model::Glob;
use policy_core::settings::{Agent, Gate, NodeMatch, PodQuery, ReadyWhen, circles_of_gates};
use policy_core::{Arena, Json, NoCluster, Request, Settings, pods};

use super::{Harm, HarmKind, NodeReport, Remedy};
use crate::gates::without_taints_of;
use crate::simulation::request_for;
use crate::templates::{placement_in, template_in};
use crate::what_if::node_in;
use crate::{Simulation, Surroundings, admit};

struct DaemonSet<'s> {
    identity: &'s Identity,
    pod_labels: Intern<Labels>,
    /// A DaemonSet picks its nodes by its stored template, which gains tolerations only in a restart.
    stored: Intern<Placement>,
    restarted: Intern<Placement>,
    /// The gates whose `toleratedBy` matches the DaemonSet.
    tolerated_by: Vec<&'s Gate<'s>>,
}

impl<'s> DaemonSet<'s> {
    /// `None` for a DaemonSet that cannot be read. Its report has a warning.
    fn read(workload: Typed<'s, Workload>, simulation: &Simulation<'_>, acting: &[&'s Settings<'s>]) -> Option<Self> {
        let (object, (pod_labels, spec)) = (workload.object, workload.template()?);
        let (text, arena, surroundings) = (object.json(), Arena::new(), Surroundings::of(simulation.snapshot, object));
        let changed = simulation.verdict(object, &simulation.next_creation(object)).ok()?.changed;
        let restarted = changed.map(|it| placement_in(&template_in(&it)["spec"].to_string(), true)).transpose().ok()?;
        let json = Json::parse(&text, &arena).ok()?;
        let request = Request::create("apps", "DaemonSet", &object.identity.namespace, json);
        let mut tolerated_by = Vec::new();
        for settings in acting {
            let matching = pods::inspect(&request, settings, &surroundings, &arena).ok()??.matching;
            tolerated_by.extend(settings.nodes.gates.iter().filter(|gate| matching.contains(&gate.source)));
        }
        Some(Self {
            identity: &object.identity,
            pod_labels,
            stored: spec.placement,
            restarted: restarted.unwrap_or(spec.placement),
            tolerated_by,
        })
    }

    fn is_selected_by(&self, query: &PodQuery<'_>) -> bool {
        self.identity.namespace == query.namespace && self.pod_labels.meet(&query.labels)
    }

    fn is_awaited_by(&self, gate: &Gate<'_>) -> bool {
        gate.ready_when.pod_queries().any(|query| self.is_selected_by(query))
    }

    fn is_tolerated_by(&self, gate: &Gate<'_>) -> bool {
        self.tolerated_by.iter().any(|own| ptr::eq(&own.source, &gate.source))
    }
}

fn stops(gate: &Gate<'_>, pod: &Placement) -> bool {
    gate.taints.iter().any(|taint| pod.is_stopped_by(taint))
}

pub(super) struct Agents<'s> {
    simulation: &'s Simulation<'s>,
    /// The new settings, then those of the other installations.
    acting: &'s [&'s Settings<'s>],
    nodes: &'s [NodeReport],
    daemon_sets: Vec<DaemonSet<'s>>,
}

impl<'s> Agents<'s> {
    pub fn new(simulation: &'s Simulation<'s>, acting: &'s [&'s Settings<'s>], nodes: &'s [NodeReport]) -> Self {
        let has_gates = acting.first().is_some_and(|own| !own.nodes.gates.is_empty());
        let objects = simulation.snapshot.daemon_sets().filter(|_| has_gates);
        let daemon_sets = objects.filter_map(|object| DaemonSet::read(object, simulation, acting)).collect();
        Self { simulation, acting, nodes, daemon_sets }
    }

    /// `restarts` says whether the change restarts the DaemonSets that need it.
    pub fn harms(&self, restarts: bool) -> Result<Vec<Harm>> {
        let mut harms = Vec::new();
        for gate in self.own_gates().iter().filter(|gate| !gate.retired) {
            harms.extend(self.lock_outs(gate, restarts)?);
        }
        let lasting = self.circles(|it| &it.restarted);
        // One restart ends a lock-out and a circle together, so only the lock-out is reported.
        if lasting.is_empty() && harms.is_empty() && !restarts {
            let advice = "Their DaemonSets get the tolerations only in a restart: add --restart.";
            harms.extend(self.circles(|it| &it.stored).iter().map(|circle| circle_harm(circle, advice)));
        }
        harms.extend(
            lasting.iter().map(|circle| circle_harm(circle, "Add each agent to the toleratedBy of each gate.")),
        );
        Ok(harms)
    }

    fn own_gates(&self) -> &'s [Gate<'s>] {
        self.acting.first().map_or(&[], |own| &own.nodes.gates)
    }

    fn lock_outs(&self, gate: &Gate<'s>, restarts: bool) -> Result<Vec<Harm>> {
        let mut agents: Vec<_> =
            self.daemon_sets.iter().filter(|it| it.is_awaited_by(gate) || it.is_tolerated_by(gate)).collect();
        if gate.labels.ready.is_empty()
            && !agents.iter().any(|it| stops(gate, &it.stored) || stops(gate, &it.restarted))
        {
            return Ok(Vec::new());
        }
        let (held, released) = (self.nodes_of(gate, false)?, self.nodes_of(gate, true)?);
        let runs_on = |agent: &DaemonSet<'_>, nodes: &[Node]| nodes.iter().any(|node| agent.restarted.can_use(node));
        let mut harms = Vec::new();
        let mut add = |agent: &DaemonSet<'_>, cause: String| {
            let (gate, name) = (gate.name, agent.identity);
            let message = format!(
                "Gate {gate} would keep {name} off the nodes that it holds, and so may never open them. {cause}"
            );
            harms.push(Harm::new(HarmKind::AgentLockedOut, message).to(name));
        };
        for agent in agents.iter().filter(|it| it.is_awaited_by(gate) && runs_on(it, &released) && !runs_on(it, &held))
        {
            add(
                agent,
                "The DaemonSet selects a label that the gate sets only on a ready node. Remove that selector.".into(),
            );
        }
        // A pool at zero has no node to judge by.
        agents.retain(|agent| held.is_empty() || runs_on(agent, &held));
        // Any of the Pods of `toleratedBy` may be the one that makes the node ready.
        let has_no_agent = !gate.ready_when.has_pods() && agents.iter().all(|it| stops(gate, &it.restarted));
        for agent in agents {
            if !stops(gate, &agent.restarted) {
                if stops(gate, &agent.stored) && !restarts {
                    let restart = Remedy::Restart(*agent.identity);
                    add(
                        agent,
                        format!(
                            "The DaemonSet gets the gate's toleration only in a restart. Add --restart, which runs: {restart}"
                        ),
                    );
                }
            } else if agent.is_awaited_by(gate) || has_no_agent {
                let cause = match agent.is_tolerated_by(gate) {
                    true => {
                        "The policy cannot give the DaemonSet the gate's toleration, for example because its namespace \
                             is excluded. Add the toleration to the DaemonSet's own manifest."
                    }
                    false => "Add the DaemonSet to the gate's toleratedBy.",
                };
                add(agent, cause.to_owned());
            }
        }
        Ok(harms)
    }

    /// The gate's nodes as they would register, ready or not. Only their lasting taints are kept.
    fn nodes_of(&self, gate: &Gate<'s>, is_ready: bool) -> Result<Vec<Node>> {
        let mut ready_when = ReadyWhen::default();
        // No node can have this name.
        ready_when.all.node.names.extend((!is_ready).then(|| Glob::new("-")));
        let mut settings = Settings::default();
        settings.nodes.gates = vec![Gate { ready_when, adopt: Some(true), ..gate.clone() }];
        let all_gates: Vec<_> = self.acting.iter().flat_map(|it| it.nodes.gates.iter().cloned()).collect();
        let matching = self.nodes.iter().filter(|node| node.is_matched_by(0, gate));
        let register = |(report, object): (&NodeReport, &Object)| {
            let request = request_for(object, object.value(), false);
            let changed = admit(&request, &settings, &NoCluster)?.changed;
            let mut node = without_taints_of(&all_gates, &report.after);
            node.labels = node_in(changed.as_ref().unwrap_or(&request["object"]))?.labels;
            node.taints.retain(|taint| !report.after.is_temporary(taint));
            Ok(node)
        };
        let snapshot = self.simulation.snapshot;
        matching.filter_map(|node| Some((node, snapshot.find("Node", "", &node.name)?))).map(register).collect()
    }

    /// Only the circles that have one of the new gates. An agent that is not installed yet is judged by the settings.
    fn circles(&self, placement: impl for<'d> Fn(&'d DaemonSet<'s>) -> &'d Placement) -> Vec<Vec<&'s Gate<'s>>> {
        let gates: Vec<_> = self.acting.iter().flat_map(|it| &it.nodes.gates).collect();
        let rules: Vec<_> =
            self.acting.iter().flat_map(|it| [it.pods.rules.clone(), it.gate_rules()].concat()).collect();
        let mut circles = circles_of_gates(&gates, |gate, agent, holder| {
            let is_agent = |it: &&DaemonSet<'_>| match agent {
                Agent::Awaited(query) => it.is_selected_by(query),
                Agent::Tolerated(gate) => it.is_tolerated_by(gate),
            };
            let mut installed = self.daemon_sets.iter().filter(is_agent).peekable();
            let is_kept_off = match installed.peek() {
                Some(_) => installed.all(|it| stops(holder, placement(it))),
                None => agent.gets_no_toleration(holder, &rules),
            };
            is_kept_off && self.share_a_node(gate, holder)
        });
        circles.retain(|circle| circle.iter().any(|gate| self.place_of(gate) == Some(0)));
        circles
    }

    /// Two matches that could both hold do not show that any node will ever meet both.
    fn share_a_node(&self, a: &Gate<'s>, b: &Gate<'s>) -> bool {
        let (any_node, places) = (NodeMatch::default(), self.place_of(a).zip(self.place_of(b)));
        let has_both = |node: &NodeReport| {
            places.is_some_and(|(of_a, of_b)| node.is_matched_by(of_a, a) && node.is_matched_by(of_b, b))
        };
        a.matcher == b.matcher || a.matcher == any_node || b.matcher == any_node || self.nodes.iter().any(has_both)
    }

    /// The index in `acting` of the settings that have the gate.
    fn place_of(&self, gate: &Gate<'s>) -> Option<usize> {
        self.acting.iter().position(|it| it.nodes.gates.iter().any(|own| ptr::eq(own, gate)))
    }
}

fn circle_harm(circle: &[&Gate<'_>], advice: &str) -> Harm {
    let names: Vec<_> = circle.iter().map(|gate| gate.name).collect();
    let message = format!(
        "The gates {} would never open a node that they hold together, because each gate's agent is kept off by \
         another gate's taints. {advice}",
        names.join(" and ")
    );
    Harm::new(HarmKind::GatesWaitForEachOther, message)
}
