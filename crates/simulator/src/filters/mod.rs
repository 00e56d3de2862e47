//! The filters of Kubernetes' default scheduler, one to a file. Each names the set of nodes that it closes. The
//! scheduler reports only the first filter that a node fails, but these report all of them.

mod affinity;
mod devices;
mod node_pools;
mod placement;
mod ports;
mod resources;
mod spread;
mod storage;
mod volumes;

pub(crate) use affinity::terms_between;
pub(crate) use devices::{Allocation, Inventory};
pub use node_pools::node_pool_causes;
use policy_cluster::{Intern, Name, Placement};
pub(crate) use spread::Tally;
pub(crate) use storage::Storage;

use crate::{Cause, Doubt, NodeSet, Nodes, Pod, State};

/// The namespace and the name of a claim.
pub(crate) type ClaimKey = (Name, Name);

const FILTERS: [fn(&State<'_>, &Pod<'_>, &mut Obstacles); 6] =
    [resources::filter, ports::filter, volumes::filter, devices::filter, affinity::filter, spread::filter];

/// What keeps one Pod off the nodes.
#[derive(Default)]
pub struct Obstacles {
    /// The nodes that the Pod is for: all, or the one that its DaemonSet made it for.
    pub nodes: NodeSet,
    /// Each cause with its nodes, in the order of the filters. Empty unless they were asked for.
    pub causes: Vec<(Cause, NodeSet)>,
    pub doubts: Vec<Doubt>,
    explains: bool,
    /// The nodes that stay closed, whichever Pods come and go.
    pub(crate) closed: NodeSet,
    pub(crate) full: NodeSet,
    /// The nodes that are closed because of where other Pods are: by a port, a claim, affinity or spread.
    pub(crate) taken: NodeSet,
    /// The nodes that have such a Pod with a lower priority.
    pub(crate) freeable: NodeSet,
    /// The nodes that anti-affinity closes until a Pod of the same namespace, which cannot be preempted, is gone.
    pub(crate) repelled: NodeSet,
}

impl Obstacles {
    pub fn open(&self) -> NodeSet {
        self.nodes.without(&self.closed).without(&self.full).without(&self.taken)
    }

    fn name(&mut self, nodes: &NodeSet, cause: impl FnOnce() -> Cause) {
        if self.explains && nodes.overlaps(&self.nodes) {
            self.causes.push((cause(), nodes.and(&self.nodes)));
        }
    }

    fn close(&mut self, nodes: &NodeSet, cause: impl FnOnce() -> Cause) {
        self.closed.add(nodes);
        self.name(nodes, cause);
    }

    fn close_all(&mut self, cause: Cause) {
        self.close(&self.nodes.clone(), || cause);
    }

    /// Notes that `other` keeps `pod` off some nodes.
    fn is_in_the_way(&mut self, other: &Pod<'_>, pod: &Pod<'_>) {
        other.node.filter(|_| other.priority() < pod.priority()).into_iter().for_each(|it| self.freeable.insert(it));
    }

    fn take(&mut self, nodes: &NodeSet, cause: impl FnOnce() -> Cause) {
        self.taken.add(nodes);
        self.name(nodes, cause);
    }
}

impl Nodes {
    /// What keeps a Pod off each node, whatever runs there.
    pub fn obstacles(&self, placement: Intern<Placement>) -> Vec<(Cause, NodeSet)> {
        let mut found = Obstacles { nodes: self.all.clone(), explains: true, ..Obstacles::default() };
        placement::filter(self, placement, &mut found);
        found.causes
    }
}

impl State<'_> {
    /// With every cause.
    pub fn obstacles(&self, pod: &Pod<'_>) -> Obstacles {
        self.filter(pod, true)
    }

    /// What cannot be judged about the Pod's claims and its scheduler.
    pub fn doubts(&self, pod: &Pod<'_>) -> Vec<Doubt> {
        let mut found = Obstacles { explains: true, ..Obstacles::default() };
        [volumes::filter, devices::filter].iter().for_each(|filter| filter(self, pod, &mut found));
        found.doubts.into_iter().chain(pod.spec.scheduling.scheduler.map(Doubt::OtherScheduler)).collect()
    }

    pub(crate) fn filter(&self, pod: &Pod<'_>, explains: bool) -> Obstacles {
        let nodes = pod.target.map_or(self.nodes().all.clone(), |name| self.nodes().id_of(name).into_iter().collect());
        let mut found = Obstacles { nodes, explains, ..Obstacles::default() };
        pod.spec.scheduling.gates.iter().for_each(|gate| found.close_all(Cause::SchedulingGate(*gate)));
        placement::filter(self.nodes(), pod.spec.placement, &mut found);
        FILTERS.iter().for_each(|filter| filter(self, pod, &mut found));
        found.doubts.extend(pod.spec.scheduling.scheduler.map(Doubt::OtherScheduler));
        found
    }
}
