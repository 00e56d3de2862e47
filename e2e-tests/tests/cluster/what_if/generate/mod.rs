//! Generates small clusters that share a control plane. Each has a namespace, and nodes that only its workloads select.

mod change;
mod manifests;
mod mishaps;
mod policies;
mod verb;
mod workloads;

use std::collections::BTreeSet;

use change::Scene;
pub use change::{Change, NEW_TAINT};
use e2e_tests::cluster::provisioner::{DRIVER, ZONE};
use e2e_tests::{merged, yaml};
use fastrand::Rng;
pub use mishaps::Mishap;
use serde_json::{Value, json};
pub use verb::Verb;
pub use workloads::Workload;

pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const FINALIZER: &str = "example.com/keep";

pub struct Blueprint {
    seed: u64,
    pub number: usize,
    pub is_twin: bool,
    /// The name of the cluster and of its namespace. Its nodes and volumes have it as the label `cluster`.
    pub name: String,
    /// Each node's name, and a patch for `Api::add_node`.
    pub nodes: Vec<(String, Value)>,
    /// The objects that exist before the workloads do.
    pub surroundings: Vec<Value>,
    pub workloads: Vec<Workload>,
    /// What happens once the workloads run, before the question is asked.
    pub mishaps: Vec<Mishap>,
    /// The index of a workload with a Pod that is Terminating when the question is asked, and soon gone.
    pub leaving: Option<usize>,
    pub change: Change,
}

/// The random choices for one cluster.
struct Dice {
    random: Rng,
    /// A calm cluster has more room and fewer hazards, so that about half of all changes do no harm.
    is_calm: bool,
}

impl Dice {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn percent(&mut self, chance: u8) -> bool {
        self.random.u8(..100) < chance
    }

    fn hazard(&mut self, chance: u8) -> bool {
        self.percent(if self.is_calm { chance / 2 } else { chance })
    }
}

impl Blueprint {
    /// The same arguments always give the same blueprint.
    pub fn any(seed: u64, number: usize, verb: Verb) -> Self {
        Self::named(format!("c{number}"), seed, number, verb)
    }

    /// The same cluster under another name.
    pub fn twin(&self, suffix: &str) -> Self {
        Self {
            is_twin: true,
            ..Self::named(format!("{}{suffix}", self.name), self.seed, self.number, self.change.verb)
        }
    }

    /// The patch that makes a copy of this node, as it was when it joined.
    pub fn node(&self, name: &str) -> Value {
        self.nodes.iter().find(|(it, _)| it == name).unwrap_or_else(|| panic!("there is no node {name}")).1.clone()
    }

    pub fn zones_of(&self, nodes: &[String]) -> Vec<String> {
        let zone = |name: &String| self.node(name)["metadata"]["labels"][ZONE].as_str().unwrap().to_owned();
        nodes.iter().map(zone).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn named(name: String, seed: u64, number: usize, verb: Verb) -> Self {
        let mut all = Rng::with_seed(seed);
        let mut random = std::iter::repeat_with(|| all.fork()).nth(number).unwrap();
        let dice = &mut Dice { is_calm: random.u8(..10) < 7, random };
        let has_spot = verb == Verb::Untaint || dice.percent(30);
        let mut nodes: Vec<_> =
            (0..dice.random.usize(3..=7)).map(|index| any_node(dice, &name, index, has_spot)).collect();
        let names: Vec<_> = nodes.iter().map(|(name, _)| name.clone()).collect();
        let count = dice.random.usize(3..=if dice.is_calm { 6 } else { 8 });
        let mut workloads: Vec<_> = (0..count).map(|index| Workload::any(dice, &name, index)).collect();
        while verb.changes_workloads() && !workloads.iter().any(|it| verb.accepts(it.kind)) {
            workloads[0] = Workload::any(dice, &name, 0);
        }
        // These changes do harm in nearly every cluster that was not made to bear them.
        let is_well_run = [Verb::Lose, Verb::DrainToNewNodes].contains(&verb) && dice.percent(60);
        for (index, workload) in workloads.iter_mut().enumerate() {
            while is_well_run && !(["Deployment", "DaemonSet"].contains(&workload.kind) && workload.rolls_freely()) {
                *workload = Workload::any(dice, &name, index);
            }
        }
        let mut surroundings =
            if is_well_run { policies::one_at_a_time(&workloads) } else { policies::any_budgets(dice, &workloads) };
        if dice.percent(12) {
            surroundings.push(policies::limit_range(&name, "early", dice.pick(&policies::DEFAULTS)));
        }
        if workloads.iter().any(Workload::uses_local_volumes) {
            let with_disks = names.iter().chain(&names).filter(|_| dice.percent(60));
            surroundings.extend(with_disks.enumerate().map(|(index, node)| local_volume(&name, node, index)));
        }
        let mishaps = mishaps::any(dice, &name, &names, &workloads);
        let leaving = dice.percent(20).then(|| dice.random.usize(..count));
        let scene = Scene {
            cluster: &name,
            nodes: &nodes,
            workloads: &workloads,
            surroundings: &surroundings,
            mishaps: &mishaps,
        };
        let change = Change::any(dice, verb, &scene);
        if dice.is_calm && (dice.percent(60) || verb == Verb::Restart) {
            leave_little_room(dice, &mut nodes, &workloads, &change);
        }
        resize_for_verb(&mut nodes, &change);
        Self { seed, number, is_twin: false, name, nodes, surroundings, workloads, mishaps, leaving, change }
    }
}

/// The objects that all clusters on a control plane use.
pub fn shared_objects() -> Vec<Value> {
    let priority = |name: &str, rest: &str| {
        yaml(&format!("{{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {{name: {name}}}, {rest}}}"))
    };
    let storage = |name: &str, provisioner: &str, topologies: Value| {
        json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
            "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": topologies,
        })
    };
    vec![
        priority("lowest", "value: -20"),
        priority("low", "value: -10"),
        priority("high", "value: 1000"),
        priority("high-and-patient", "value: 1000, preemptionPolicy: Never"),
        priority("highest", "value: 2000"),
        storage("zonal", DRIVER, json!([])),
        storage("first-zone", DRIVER, json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["z0"]}]}])),
        storage("local", "kubernetes.io/no-provisioner", json!([])),
    ]
}

/// The first three nodes are in the pools `a`, `b` and `c`. Only `c` can have a taint.
fn any_node(dice: &mut Dice, cluster: &str, index: usize, has_spot: bool) -> (String, Value) {
    let pool = ["a", "b", "c"].get(index).copied().unwrap_or_else(|| dice.pick(&["a", "b", "b"]));
    let cpu = dice.pick(if dice.is_calm { &["4", "4", "8"] } else { &["2", "4", "4"] });
    let room = json!({"cpu": cpu, "memory": dice.pick(&["8Gi", "16Gi"]), "pods": dice.pick(&["6", "20", "20"])});
    let zone = if index == 0 { "z0" } else { dice.pick(&["z0", "z0", "z1", "z1", "z2"]) };
    let labels = json!({"cluster": cluster, "agentpool": pool, ZONE: zone});
    let taints = (has_spot && pool == "c").then(|| json!([{"key": "spot", "effect": "NoSchedule"}]));
    let status = json!({"capacity": room, "allocatable": room});
    (
        format!("{cluster}-{pool}{index}"),
        json!({"metadata": {"labels": labels}, "spec": {"taints": taints}, "status": status}),
    )
}

/// Sizes the nodes so that those which do not change can just about hold all Pods. The order then often decides.
fn leave_little_room(dice: &mut Dice, nodes: &mut [(String, Value)], workloads: &[Workload], change: &Change) {
    let (daemons, others): (Vec<_>, Vec<_>) = workloads.iter().partition(|it| it.kind == "DaemonSet");
    let demand = |all: &[&Workload]| all.iter().map(|it| it.millicores * it.replicas).sum::<usize>();
    let share = demand(&others) / (nodes.len() - change.nodes.len()).max(1);
    let largest = others.iter().map(|it| it.millicores).max().unwrap_or(0);
    let each = (share * dice.random.usize(100..130) / 100).max(largest).next_multiple_of(250) + demand(&daemons);
    for (_, node) in nodes {
        let room = json!({"cpu": format!("{}m", each + dice.pick(&[0, 0, 250, 500])), "memory": "16Gi", "pods": "20"});
        node["status"] = json!({"capacity": room, "allocatable": room});
    }
}

fn resize_for_verb(nodes: &mut [(String, Value)], change: &Change) {
    let first = nodes.iter().find(|(name, _)| change.nodes.contains(name)).map(|(_, node)| node["status"].clone());
    for (name, node) in nodes {
        let room = match (change.verb, change.nodes.contains(name)) {
            // The nodes of a pool in AKS have one size.
            (Verb::Upgrade, true) => first.as_ref().unwrap()["allocatable"].clone(),
            // The other nodes are small, so that new ones are often needed.
            (Verb::DrainToNewNodes, false) => json!({"cpu": "1500m"}),
            // Filling the cluster must not take long.
            (Verb::ScaleToMax, _) => json!({"pods": "7"}),
            _ => continue,
        };
        *node = merged(node.take(), &json!({"status": {"capacity": room, "allocatable": room}}));
    }
}

fn local_volume(cluster: &str, node: &str, index: usize) -> Value {
    let on_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": format!("{node}-disk{index}"), "labels": {"cluster": cluster}},
        "spec": {
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "local",
            "local": {"path": "/mnt/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        },
    })
}
