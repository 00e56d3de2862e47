//! Who replaces each Pod.

use foldhash::{HashMap, HashSet};
use policy_cluster::policies::Quota;
use policy_cluster::{Object, QualifiedIdentity, Snapshot, Typed, Workload};

use super::Outcome;
use crate::{PodId, Stage, State};

/// A controller's place in [`Simulator::controllers`](crate::Simulator::controllers).
pub type ControllerId = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ControllerKind {
    Deployment,
    /// Also a ReplicationController.
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Job,
    /// It is assumed to replace a Pod once that is gone.
    Custom,
    /// The Pod has no controller.
    Nobody,
    /// The Pod is a mirror of one that a kubelet runs from a file.
    Kubelet,
}

/// The object that says how many Pods there are. A Deployment stands for its ReplicaSets.
pub struct Controller<'s> {
    pub identity: QualifiedIdentity,
    pub kind: ControllerKind,
    pub object: Option<Typed<'s, Workload>>,
    /// What it is reported as: itself, or its topmost owner.
    pub workload: QualifiedIdentity,
    /// Its Pods in the snapshot.
    pub pods: Vec<PodId>,
    pub wanted: usize,
    /// How many of `pods` are scheduled.
    pub scheduled: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Replicas {
    pub wanted: usize,
    /// The scheduled Pods.
    pub before: usize,
    pub after: usize,
}

#[derive(Default)]
pub struct Controllers<'s> {
    pub all: Vec<Controller<'s>>,
    pub of_pod: Vec<ControllerId>,
    pub daemon_sets: Vec<ControllerId>,
    /// The Pods that are not Ready although their node is.
    pub crashing: HashSet<PodId>,
    by_identity: HashMap<QualifiedIdentity, ControllerId>,
    /// Only the controllers that another object owns.
    by_workload: HashMap<QualifiedIdentity, Vec<ControllerId>>,
}

fn kind_of(controller: &QualifiedIdentity) -> ControllerKind {
    match (controller.group.as_str(), controller.identity.kind.as_str()) {
        ("apps", "Deployment") => ControllerKind::Deployment,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => ControllerKind::ReplicaSet,
        ("apps", "StatefulSet") => ControllerKind::StatefulSet,
        (_, "DaemonSet") => ControllerKind::DaemonSet,
        ("batch", "Job") => ControllerKind::Job,
        _ => ControllerKind::Custom,
    }
}

impl<'s> Controllers<'s> {
    pub fn new(state: &State<'s>) -> Self {
        let (snapshot, mut controllers, mut by_owner) = (state.snapshot, Self::default(), HashMap::default());
        for (id, pod) in state.pods().iter().enumerate() {
            let (object, own) = (pod.object, pod.object.qualified_identity());
            let controller = match object.controller {
                _ if object.is_mirror_pod() => controllers.find_or_add(snapshot, own, own, ControllerKind::Kubelet),
                None => controllers.find_or_add(snapshot, own, own, ControllerKind::Nobody),
                Some(owner) => *by_owner.entry(owner).or_insert_with(|| {
                    let lineage = snapshot.lineage(object);
                    let identity = *lineage.get(2).filter(|it| it.is("apps", "Deployment")).unwrap_or(&lineage[1]);
                    controllers.find_or_add(snapshot, identity, snapshot.workload_of(object), kind_of(&identity))
                }),
            };
            controllers.of_pod.push(controller);
            if pod.stage == Stage::Unready && pod.node.is_some_and(|node| state.nodes()[node].is_ready()) {
                controllers.crashing.insert(id);
            }
            let controller = &mut controllers.all[controller];
            controller.pods.push(id);
            controller.wanted += usize::from(pod.is_active());
            controller.scheduled += usize::from(pod.is_scheduled());
        }
        // Where no Pod of a controller is Ready and some crash, those that have not started will crash too.
        for Controller { pods, .. } in &controllers.all {
            let crashes = pods.iter().any(|pod| controllers.crashing.contains(pod));
            if crashes && pods.iter().all(|pod| state[*pod].stage != Stage::Ready) {
                controllers.crashing.extend(pods);
            }
        }
        for identity in snapshot.daemon_sets().map(|it| it.object.qualified_identity()) {
            controllers.find_or_add(snapshot, identity, identity, ControllerKind::DaemonSet);
        }
        // A quota may have refused every Pod of a workload.
        let limited = HashSet::from_iter(snapshot.all::<Quota>().map(|it| it.object.identity.namespace));
        for workload in snapshot.all::<Workload>().filter(|it| limited.contains(&it.object.identity.namespace)) {
            let identity = workload.object.qualified_identity();
            let kind = kind_of(&identity);
            if matches!(kind, ControllerKind::Deployment | ControllerKind::StatefulSet | ControllerKind::Job) {
                controllers.find_or_add(snapshot, identity, snapshot.workload_of(workload.object), kind);
            }
        }
        for controller in controllers.all.iter_mut().filter(|it| it.kind != ControllerKind::Custom) {
            controller.wanted =
                controller.object.and_then(|it| it.spec.replicas).map_or(controller.wanted, |it| it as usize);
        }
        controllers
    }

    /// `object` is a stored workload, or the manifest of a workload or a Pod.
    pub fn of_workload(&mut self, snapshot: &'s Snapshot, object: &'s Object) -> ControllerId {
        let (identity, known) = (object.qualified_identity(), self.all.len());
        let kind = if object.pod().is_some() { ControllerKind::Nobody } else { kind_of(&identity) };
        let stored = snapshot.get_qualified(&identity).filter(|_| kind != ControllerKind::DaemonSet);
        let id = self.find_or_add(snapshot, identity, stored.map_or(identity, |it| snapshot.workload_of(it)), kind);
        let controller = &mut self.all[id];
        if id == known {
            controller.wanted = controller.object.and_then(|it| it.spec.replicas).unwrap_or_default() as usize;
        }
        controller.object = controller.object.or(object.get());
        id
    }

    fn find_or_add(
        &mut self,
        snapshot: &'s Snapshot,
        identity: QualifiedIdentity,
        workload: QualifiedIdentity,
        kind: ControllerKind,
    ) -> ControllerId {
        *self.by_identity.entry(identity).or_insert_with(|| {
            let (id, object) = (self.all.len(), snapshot.workload(&identity));
            self.daemon_sets.extend((kind == ControllerKind::DaemonSet).then_some(id));
            if workload != identity {
                self.by_workload.entry(workload).or_default().push(id);
            }
            self.all.push(Controller { identity, kind, object, workload, pods: Vec::new(), wanted: 0, scheduled: 0 });
            id
        })
    }

    pub fn replicas(&self, snapshot: &Snapshot, workload: &QualifiedIdentity, outcome: &Outcome) -> Replicas {
        let own =
            self.by_identity.get(workload).into_iter().chain(self.by_workload.get(workload).into_iter().flatten());
        let of_one = |id: &ControllerId| {
            let Controller { wanted, scheduled, .. } = self.all[*id];
            let [wanted, after] = [(&outcome.wanted, wanted), (&outcome.scheduled, scheduled)]
                .map(|(changed, own)| changed.get(id).copied().unwrap_or(own));
            Replicas { wanted, before: scheduled, after }
        };
        let sum = |a: Replicas, b: Replicas| Replicas {
            wanted: a.wanted + b.wanted,
            before: a.before + b.before,
            after: a.after + b.after,
        };
        let wanted = || snapshot.workload(workload).and_then(|it| it.spec.replicas).unwrap_or(0) as usize;
        own.map(of_one).reduce(sum).unwrap_or_else(|| Replicas { wanted: wanted(), ..Replicas::default() })
    }
}
