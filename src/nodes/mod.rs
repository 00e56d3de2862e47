//! Nodes: lasting taints, gates, and the writes that must be left alone.

mod gates;
mod readiness;
mod state;
mod view;

use bumpalo::Bump;

use crate::cluster::Cluster;
use crate::model::{Decision, Effort, Request, Source, Unreadable};
use crate::settings::{Gate, NodeSettings};
use readiness::Readiness;
use state::NodeState;
use view::NodeView;

pub use view::Unmet;

/// One write to a Node.
struct Write<'a> {
    settings: &'a NodeSettings<'a>,
    node: NodeView<'a>,
    /// `None` at registration.
    old: Option<NodeView<'a>>,
    /// The API server would refuse a kubelet's change to taints, and discards the spec of a status write.
    is_frozen: bool,
    cluster: &'a dyn Cluster,
    effort: Effort,
}

/// A Node is never rejected.
pub fn decide<'a>(
    request: &Request<'a>,
    settings: &'a NodeSettings<'a>,
    cluster: &'a dyn Cluster,
    arena: &'a Bump,
) -> Decision<'a> {
    let strips = !request.is_update && !settings.remove_taints.is_empty();
    if !strips && settings.add_taints.is_empty() && settings.gates.is_empty() {
        return Decision::default();
    }
    let decision = Write::read(request, settings, cluster).and_then(|write| write.decide(arena));
    decision.unwrap_or_else(|cause| Decision::unreadable(&cause))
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
        let is_frozen = is_status || (request.is_update && request.is_from_kubelet());
        Ok(Self { settings, node, old, is_frozen, cluster, effort: Effort::default() })
    }

    fn decide(&self, arena: &'a Bump) -> Result<Decision<'a>, Unreadable> {
        let mut decision = Decision::default();
        let mut state = NodeState::read(&self.node)?;
        if self.is_frozen && !(self.settings.wake && state.can_wake()) {
            return Ok(decision);
        }
        for list in self.settings.remove_taints.iter().filter(|_| self.old.is_none()) {
            if self.node.matches(&list.matcher, &self.effort)? {
                state.act_for(list.source).remove_taints(&list.taints, &self.effort)?;
            }
        }
        for list in &self.settings.add_taints {
            if self.node.matches(&list.matcher, &self.effort)? {
                state.act_for(list.source).add_taints(&list.taints, &self.effort)?;
            }
        }
        if !self.settings.gates.is_empty() {
            gates::run(self, &mut state, &mut decision)?;
            state.write_marks(arena);
        }
        if self.is_frozen {
            state.wake(&self.node, &mut decision)?;
        } else {
            state.write(&self.node, &mut decision);
        }
        Ok(decision)
    }
}

/// What the settings make of a stored Node.
#[derive(Default)]
pub struct Survey<'a> {
    /// The entries of `removeTaints`, `addTaints` and `gates` that match it.
    pub matching: Vec<Source<'a>>,
    /// Each gate that is not ready on it, with the first thing that the gate waits for.
    pub unmet: Vec<(&'a Gate<'a>, Unmet<'a>)>,
}

pub fn survey<'a>(
    request: &Request<'a>,
    settings: &'a NodeSettings<'a>,
    cluster: &'a dyn Cluster,
) -> Result<Survey<'a>, Unreadable> {
    let write = Write::read(request, settings, cluster)?;
    let lists = settings.remove_taints.iter().chain(&settings.add_taints).map(|list| (list.source, &list.matcher));
    let gates = settings.gates.iter().filter(|gate| !gate.retired).map(|gate| (gate.source, &gate.matcher));
    let mut survey = Survey { matching: Vec::new(), unmet: Vec::new() };
    for (source, matcher) in lists.chain(gates) {
        survey.matching.extend(write.node.matches(matcher, &write.effort)?.then_some(source));
    }
    let mut readiness = Readiness::new(&write);
    for gate in &settings.gates {
        survey.unmet.extend(readiness.first_unmet(gate, &mut Decision::default())?.map(|unmet| (gate, unmet)));
    }
    Ok(survey)
}
