//! Decisions about Nodes: permanent taints, gates, and the writes that must not be changed.

mod gates;
mod missed;
mod readiness;
mod record;
mod state;
mod unmet;
mod view;

use bumpalo::Bump;
pub use readiness::PREDECESSOR_PERIOD;
pub use unmet::Unmet;

use crate::cluster::{Cluster, NoCluster};
use crate::decision::Decision;
use crate::json::Json;
use crate::model::{Budget, Duration, Taint, Unreadable};
use crate::request::Request;
use crate::settings::{Gate, Mode, NodeSettings, Source};
use readiness::{AwaitedPods, ReadinessCheck};
use record::Record;
use state::NodeState;
use view::NodeView;

/// What to do with a write to a Node, which is never rejected.
#[derive(Default)]
pub struct Plan<'a> {
    pub decision: Decision<'a>,
    /// The next time at which the result may change without any write, for example because of a `timeout`. In seconds
    /// since the Unix epoch.
    pub look_again_at: Option<i64>,
}

pub fn plan<'a>(
    request: &Request<'a>,
    settings: &'a NodeSettings<'a>,
    cluster: &'a dyn Cluster,
    arena: &'a Bump,
) -> Plan<'a> {
    plan_with_watcher(request, settings, cluster, None, arena)
}

/// What a watcher of the cluster knows, and admission does not.
pub trait Watcher {
    /// Whether the gate may hold a node because an awaited Pod is missing. It may not while the watcher's view of Pods
    /// is incomplete, if the hold would keep those Pods off the node, or while the watcher's brake is on.
    fn may_hold_for_pods(&self, gate: &Gate<'_>) -> bool;

    /// Whether the watcher has not yet seen this node match this gate.
    fn has_not_seen_match(&self, gate: &Gate<'_>) -> bool;

    /// Whether the watcher has just seen an ordinary write that made this node match this gate.
    fn has_seen_start_of(&self, _gate: &Gate<'_>) -> bool {
        false
    }

    /// Whether the watcher undoes the holds of gates that its settings lack. If admission has newer settings, such a
    /// gate is a new one.
    fn cleans_up(&self) -> bool {
        true
    }
}

/// Plans the controller's update of a stored Node. The result is that of an UPDATE without changes, plus what `watcher`
/// knows.
pub fn reconcile<'a>(
    node: Json<'a>,
    settings: &'a NodeSettings<'a>,
    cluster: &'a dyn Cluster,
    watcher: &'a dyn Watcher,
    arena: &'a Bump,
) -> Plan<'a> {
    plan_with_watcher(&Request::empty_update("", "Node", "", node), settings, cluster, Some(watcher), arena)
}

/// Decides an update without changes of a stored Node, and looks no Pod up. Of the gates that the installation's mark
/// names and `settings` lack, only those that pass `cleans_up_after` lose their hold.
pub fn decide_stored<'a>(
    node: Json<'a>,
    settings: &'a NodeSettings<'a>,
    cleans_up_after: &'a dyn Fn(&str) -> bool,
    arena: &'a Bump,
) -> Result<Decision<'a>, Unreadable> {
    let write = Write::read(&Request::empty_update("", "Node", "", node), settings, &NoCluster)?;
    Ok(Write { cleans_up_after, ..write }.plan(arena)?.decision)
}

fn plan_with_watcher<'a>(
    request: &Request<'a>,
    settings: &'a NodeSettings<'a>,
    cluster: &'a dyn Cluster,
    watcher: Option<&'a dyn Watcher>,
    arena: &'a Bump,
) -> Plan<'a> {
    let removes_taints = !request.is_update && !settings.remove_taints.is_empty();
    if !removes_taints && settings.add_taints.is_empty() && settings.gates.is_empty() && settings.installation.is_none()
    {
        return Plan::default();
    }
    let plan = Write::read(request, settings, cluster).and_then(|mut write| {
        write.watcher = watcher;
        if watcher.is_some_and(|watcher| !watcher.cleans_up()) {
            write.cleans_up_after = &|_| false;
        }
        write.plan(arena)
    });
    plan.unwrap_or_else(|cause| Plan { decision: Decision::unreadable(&cause), look_again_at: None })
}

/// One create or update of a Node.
struct Write<'a> {
    settings: &'a NodeSettings<'a>,
    node: NodeView<'a>,
    /// `None` at registration.
    old: Option<NodeView<'a>>,
    /// Whether this write cannot change taints. The API server refuses a change to taints in a kubelet's UPDATE, and
    /// ignores the spec of a status update.
    is_restricted: bool,
    cluster: &'a dyn Cluster,
    /// `None` in admission.
    watcher: Option<&'a dyn Watcher>,
    /// Whether to undo the hold of a gate that the settings lack.
    cleans_up_after: &'a dyn Fn(&str) -> bool,
    budget: Budget,
}

impl<'a> Write<'a> {
    fn read(
        request: &Request<'a>,
        settings: &'a NodeSettings<'a>,
        cluster: &'a dyn Cluster,
    ) -> Result<Self, Unreadable> {
        let is_status = request.subresource == "status";
        let mut node = NodeView::read(request.object()?, settings)?;
        let old = request.old_object()?.map(|old| NodeView::read(old, settings)).transpose();
        let old = old.map_err(|cause| cause.under("oldObject"))?;
        if let Some(old) = &old {
            node.take_stored_fields(old, is_status);
        }
        let is_restricted = is_status || (request.is_update && request.is_from_kubelet());
        let budget = Budget::default();
        Ok(Self { settings, node, old, is_restricted, cluster, watcher: None, cleans_up_after: &|_| true, budget })
    }

    fn plan(&self, arena: &'a Bump) -> Result<Plan<'a>, Unreadable> {
        let mut plan = Plan { decision: Decision::about(self.node.object), look_again_at: None };
        let mut state = NodeState::read(&self.node)?;
        if self.is_restricted && !(self.settings.wake && state.can_wake()) {
            return Ok(plan);
        }
        let has_holds = self.has_holds()?;
        let record = if has_holds { self.read_holds(&mut state)? } else { Record::default() };
        record.lift_former_taints(self, &mut state)?;
        for entry in self.settings.remove_taints.iter().filter(|_| self.old.is_none()) {
            if self.node.matches(&entry.matcher, &self.budget)? {
                state.attribute_to(entry.source).remove_taints(&entry.taints, &self.budget)?;
            }
        }
        for entry in &self.settings.add_taints {
            if self.node.matches(&entry.matcher, &self.budget)? {
                state.attribute_to(entry.source).add_taints(&entry.taints, &self.budget)?;
            }
        }
        if has_holds {
            plan.look_again_at = gates::run(self, &record, &mut state, &mut plan.decision)?;
            record.update(self, &mut state, arena)?;
            state.write_marks(arena);
        }
        if self.is_restricted {
            state.wake(&self.node, &mut plan.decision)?;
        } else {
            state.write(&self.node, &mut plan.decision);
        }
        Ok(plan)
    }

    /// Whether there is a gate, or a former gate's mark on the node.
    fn has_holds(&self) -> Result<bool, Unreadable> {
        let Some(key) = self.settings.held_by_key().filter(|_| self.settings.gates.is_empty()) else {
            return Ok(!self.settings.gates.is_empty());
        };
        Ok(self.node.labels()?.get(key).is_some() || self.node.annotations()?.get(key).is_some())
    }

    /// Leaves in `state` only the holds and claims that are valid, and that belong to these settings.
    fn read_holds(&self, state: &mut NodeState<'a>) -> Result<Record<'a>, Unreadable> {
        if !state.unschedulable || (state.is_claimed() && self.node.is_cordon_of_another_manager()) {
            state.drop_all_claims(&self.settings.gates);
        }
        Record::read(self, state)
    }

    /// The stored Node counts too, since some clients send taints back without their `timeAdded`.
    fn has_stamp_on(&self, taint: &Taint<'a>) -> Result<bool, Unreadable> {
        let had_stamp = |old: &NodeView<'a>| old.has_stamp_on(taint, &self.budget) == Ok(true);
        Ok(self.node.has_stamp_on(taint, &self.budget)? || self.old.as_ref().is_some_and(had_stamp))
    }

    /// The first second at which the node is older than `age`.
    fn older_than_at(&self, age: Option<Duration>) -> Result<Option<i64>, Unreadable> {
        let Some(age) = age else { return Ok(None) };
        Ok(self.node.created_at()?.map(|created| created.saturating_add(age.seconds).saturating_add(1)))
    }

    fn is_older_than(&self, age: Option<Duration>) -> Result<bool, Unreadable> {
        Ok(self.old.is_some() && self.older_than_at(age)?.is_some_and(|at| self.cluster.now() >= at))
    }

    fn has_timed_out(&self, gate: &Gate<'a>) -> Result<bool, Unreadable> {
        self.is_older_than(gate.timeout)
    }

    fn stored_taints(&self) -> Result<&[(Taint<'a>, Json<'a>)], Unreadable> {
        let taints = self.old.as_ref().map(NodeView::taints).transpose();
        Ok(taints.map_err(|cause| cause.under("oldObject"))?.unwrap_or_default())
    }

    /// Whether the request has a taint that the stored Node lacks.
    ///
    /// Taints that these settings add do not count, so that a changed object that is sent again gets the same decision.
    fn adds_a_foreign_taint(&self) -> Result<bool, Unreadable> {
        let stored = self.stored_taints()?;
        for (taint, _) in self.node.taints()? {
            self.budget.spend_each(stored.len(), taint.cost())?;
            if !stored.iter().any(|(old, _)| old == taint) {
                self.budget.spend_each(self.settings.added_taints().count(), taint.cost())?;
                if !self.settings.added_taints().any(|own| own.names(taint)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// How the settings apply to a stored Node, whether or not they would change it.
#[derive(Default)]
pub struct Inspection<'a> {
    /// The entries of `removeTaints`, `addTaints` and `gates` that match the Node.
    pub matching: Vec<Source<'a>>,
    pub gates: Vec<GateState<'a>>,
}

pub struct GateState<'a> {
    pub gate: &'a Gate<'a>,
    pub matches: bool,
    /// Whether the node's marks name the gate.
    pub is_marked: bool,
    /// Whether the node was released from this continuous gate by hand, and has not been ready since.
    pub is_released: bool,
    /// The first of the gate's taints that the node has.
    pub taint: Option<Taint<'a>>,
    /// The first thing that the gate waits for; `None` on a node that is ready.
    pub unmet: Option<Unmet<'a>>,
    pub has_timed_out: bool,
    /// Whether the gate treats its taints on this node as its own, whoever added them.
    pub adopts: bool,
}

impl<'a> GateState<'a> {
    /// What a matching node lacks, if the gate does not hold the node and a Ready Pod would make it ready.
    pub fn missing_pod_on_unheld_node(&self) -> Option<&Unmet<'a>> {
        let is_open = !self.is_marked && !self.is_released && self.taint.is_none();
        self.unmet.as_ref().filter(|unmet| self.matches && is_open && unmet.needs_only_a_pod())
    }
}

/// Inspects a stored Node. `request` should be [`Request::empty_update`], because a gate sees no Pods at registration.
pub fn inspect<'a>(
    request: &Request<'a>,
    settings: &'a NodeSettings<'a>,
    cluster: &'a dyn Cluster,
) -> Result<Inspection<'a>, Unreadable> {
    let write = Write::read(request, settings, cluster)?;
    let (node, mut inspection) = (&write.node, Inspection::default());
    let is_retired = |source| settings.gates.iter().any(|gate| gate.retired && gate.source == source);
    for (source, matcher, _) in settings.entries() {
        inspection.matching.extend((node.matches(matcher, &write.budget)? && !is_retired(source)).then_some(source));
    }
    let (mut state, taints) = (NodeState::read(node)?, node.taints()?);
    Record::read(&write, &mut state)?;
    let mut readiness = ReadinessCheck::new(&write);
    for gate in &settings.gates {
        inspection.gates.push(GateState {
            gate,
            matches: inspection.matching.contains(&gate.source),
            is_marked: state.is_waiting_for(gate.name) || state.has_claim(gate.name),
            is_released: gate.mode == Mode::Continuous && state.is_released_from(gate.name),
            taint: gate.taints.iter().copied().find(|own| taints.iter().any(|(taint, _)| own.names(taint))),
            adopts: gates::adopts(gate, node.is_in_aks_pool()?),
            has_timed_out: write.has_timed_out(gate)?,
            unmet: readiness.first_unmet(gate, AwaitedPods::LookUp, &mut Decision::default())?,
        });
    }
    Ok(inspection)
}
