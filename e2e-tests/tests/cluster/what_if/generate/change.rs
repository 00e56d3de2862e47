//! The change that is first asked about, and then made.

use e2e_tests::cluster::provisioner::ZONE;
use e2e_tests::merged;
use serde_json::{Value, json};

use super::{Dice, Mishap, Verb, Workload, manifests};

/// The key of the taint that a change adds.
pub const NEW_TAINT: &str = "sku";

pub struct Change {
    pub verb: Verb,
    /// The nodes that change, sorted by name.
    pub nodes: Vec<String>,
    /// What changes, as arguments: nodes, a selector, a workload or a file.
    target: String,
    /// The workloads that are changed or created, as they will be.
    pub workloads: Vec<Workload>,
    pub manifests: Vec<Value>,
    pub pace: Option<Pace>,
    pub new_nodes: Option<NewNodes>,
    /// The zone that is lost, if the question is about each zone.
    pub case: Option<String>,
}

/// How an upgrade goes through its pool.
pub struct Pace {
    flag: String,
    pub surges: bool,
    pub nodes_at_a_time: usize,
}

pub struct NewNodes {
    flags: String,
    /// `None` stands for `auto`.
    pub count: Option<usize>,
    pub like: String,
    /// How the new nodes differ from `like`.
    pub patch: Value,
}

/// What a change is chosen for.
pub(super) struct Scene<'a> {
    pub cluster: &'a str,
    pub nodes: &'a [(String, Value)],
    pub workloads: &'a [Workload],
    pub surroundings: &'a [Value],
    pub mishaps: &'a [Mishap],
}

impl Change {
    pub(super) fn any(dice: &mut Dice, verb: Verb, scene: &Scene) -> Self {
        match verb {
            Verb::Untaint => Self::of_label(verb, scene, "agentpool", "c"),
            Verb::Apply => {
                let (workloads, manifests) = manifests::any(dice, scene);
                Self { workloads, manifests, ..Self::of(verb, format!("-f {0}.yaml -n {0}", scene.cluster)) }
            }
            Verb::Scale | Verb::ScaleToMax | Verb::Restart => Self::of_any_workload(dice, verb, scene),
            Verb::Upgrade => {
                let pool = Self::of_label(verb, scene, "agentpool", dice.pick(&["a", "b"]));
                Self { pace: Some(Pace::any(dice, pool.nodes.len())), ..pool }
            }
            Verb::Lose if dice.percent(40) => {
                let (_, node) = dice.pick(scene.nodes);
                let zone = node["metadata"]["labels"][ZONE].as_str().unwrap();
                Self { case: dice.percent(50).then(|| zone.to_owned()), ..Self::of_label(verb, scene, ZONE, zone) }
            }
            Verb::DrainToNewNodes => {
                let pool = Self::of_label(verb, scene, "agentpool", dice.pick(&["a", "b"]));
                Self { new_nodes: Some(NewNodes::any(dice, &pool.nodes)), ..pool }
            }
            _ if dice.hazard(60) => Self::of_label(verb, scene, "agentpool", "a"),
            _ => {
                let (node, _) = dice.pick(scene.nodes);
                Self { nodes: vec![node.clone()], ..Self::of(verb, node) }
            }
        }
    }

    fn of(verb: Verb, target: String) -> Self {
        let (nodes, workloads, manifests) = Default::default();
        Self { verb, nodes, target, workloads, manifests, pace: None, new_nodes: None, case: None }
    }

    fn of_label(verb: Verb, scene: &Scene, key: &str, value: &str) -> Self {
        let labelled = scene.nodes.iter().filter(|(_, node)| node["metadata"]["labels"][key] == value);
        let mut nodes: Vec<_> = labelled.map(|(name, _)| name.clone()).collect();
        nodes.sort();
        Self { nodes, ..Self::of(verb, format!("-l cluster={},{key}={value}", scene.cluster)) }
    }

    fn of_any_workload(dice: &mut Dice, verb: Verb, scene: &Scene) -> Self {
        let mut workload =
            dice.pick(&Vec::from_iter(scene.workloads.iter().filter(|it| verb.accepts(it.kind)))).clone();
        if verb == Verb::Scale {
            workload.replicas = any_other_count(dice, workload.replicas);
        }
        let target = format!("{}/{} -n {}", workload.kind.to_lowercase(), workload.name, scene.cluster);
        Self { workloads: vec![workload], ..Self::of(verb, target) }
    }

    /// The arguments of `what-if`.
    pub fn question(&self) -> String {
        match (&self.new_nodes, &self.case) {
            (Some(new_nodes), _) => format!("{} {}", self.command_for(&self.target), new_nodes.flags),
            (_, Some(_)) => format!("lose --each {ZONE} {}", self.target.split(',').next().unwrap()),
            _ => self.command_for(&self.target),
        }
    }

    /// The arguments of kubectl, which `what-if` accepts too. They name each node, since a selector would also match the
    /// nodes that are added first.
    pub fn command(&self) -> String {
        if self.nodes.is_empty() { self.command_for(&self.target) } else { self.command_for(&self.nodes.join(" ")) }
    }

    pub fn manifests_as_yaml(&self) -> String {
        Vec::from_iter(self.manifests.iter().map(kube_yaml::to_yaml)).join("---\n")
    }

    pub fn scale_command(&self, replicas: impl std::fmt::Display) -> String {
        format!("scale {} --replicas {replicas}", self.target)
    }

    fn command_for(&self, target: &str) -> String {
        match self.verb {
            Verb::TaintNoExecute => format!("taint nodes {target} {NEW_TAINT}=gpu:NoExecute"),
            Verb::TaintNoSchedule => format!("taint nodes {target} {NEW_TAINT}=gpu:NoSchedule"),
            Verb::Untaint => format!("taint nodes {target} spot-"),
            Verb::Drain | Verb::DrainToNewNodes => format!("drain {target} --ignore-daemonsets --force"),
            Verb::DrainWithoutEviction => format!("drain {target} --ignore-daemonsets --force --disable-eviction"),
            Verb::Delete => format!("delete nodes {target}"),
            Verb::Apply => format!("apply {target}"),
            Verb::Scale => self.scale_command(self.workloads[0].replicas),
            Verb::ScaleToMax => self.scale_command("max"),
            Verb::Restart => format!("rollout restart {target}"),
            Verb::Upgrade => format!("upgrade {target}{}", self.pace.as_ref().unwrap().flag),
            Verb::Lose => format!("lose {target}"),
        }
    }
}

pub(super) fn any_other_count(dice: &mut Dice, replicas: usize) -> usize {
    if dice.percent(20) { dice.random.usize(..replicas) } else { replicas + dice.pick(&[1, 1, 2, 3, 5, 9]) }
}

impl Pace {
    fn any(dice: &mut Dice, pool: usize) -> Self {
        // AKS rounds a percentage up.
        let (amount, nodes) = dice.pick(&[("1", 1), ("2", 2), ("33%", (pool * 33).div_ceil(100)), ("100%", pool)]);
        let (flag, surges, nodes) = match dice.random.u8(..10) {
            0..2 => (String::new(), true, 1),
            2..7 => (format!(" --max-surge {amount}"), true, nodes),
            _ => (format!(" --max-unavailable {amount}"), false, nodes),
        };
        Self { flag, surges, nodes_at_a_time: nodes.min(pool) }
    }
}

impl NewNodes {
    fn any(dice: &mut Dice, pool: &[String]) -> Self {
        let (count, like) = (dice.percent(40).then(|| dice.random.usize(1..=3)), dice.pick(pool));
        let mut flags = format!("--add-nodes {} --like {like}", count.map_or("auto".into(), |it| it.to_string()));
        let room = json!({"cpu": "2", "memory": "8Gi"});
        let differences = [
            (40, "--allocatable cpu=2,memory=8Gi".into(), json!({"status": {"capacity": room, "allocatable": room}})),
            (
                40,
                format!("--node-labels agentpool=new,{ZONE}=z1"),
                json!({"metadata": {"labels": {"agentpool": "new", ZONE: "z1"}}}),
            ),
            (
                10,
                "--node-taints spot:NoSchedule".into(),
                json!({"spec": {"taints": [{"key": "spot", "effect": "NoSchedule"}]}}),
            ),
        ];
        let mut patch = json!({});
        for (_, flag, difference) in differences.iter().filter(|(chance, ..)| dice.percent(*chance)) {
            flags = format!("{flags} {flag}");
            patch = merged(patch, difference);
        }
        Self { flags, count, like, patch }
    }
}
