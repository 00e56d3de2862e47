//! Generates small clusters that share a control plane. Each has a namespace, and nodes that only its workloads select.

use std::iter::once;

use e2e_tests::cluster::{Api, pod, workload};
use e2e_tests::{merged, yaml};
use fastrand::Rng;
use serde_json::{Value, json};

pub const HIGH: &str = "high";
const EXTRAS: [&str; 12] = [
    "tolerations: [{key: sku, operator: Exists}]",
    "tolerations: [{key: sku, operator: Exists, effect: NoSchedule}]",
    "tolerations: [{key: sku, operator: Exists, effect: NoExecute, tolerationSeconds: 2}]",
    "tolerations: [{operator: Exists}]",
    "tolerations: [{key: spot, operator: Exists}]",
    "nodeSelector: {agentpool: a}",
    "nodeSelector: {zone: z0}",
    "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: OWN}}}]}}",
    "affinity: {podAffinity: {REQUIRED: [{topologyKey: zone, labelSelector: {matchLabels: {app: w0}}}]}}",
    "topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: OWN}}}]",
    "hostNetwork: true",
    "priorityClassName: high",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Evict,
    KeepOff,
    Drain,
    Untaint,
}

pub struct Cluster {
    /// The name of the cluster and of its namespace.
    pub name: String,
    pub action: Action,
    /// The Deployments, DaemonSets, bare Pods and so on.
    pub workloads: Vec<Value>,
    budgets: Vec<Value>,
    nodes: Vec<(String, Value)>,
}

impl Cluster {
    pub fn any(random: &mut Rng, number: usize) -> Self {
        use Action::{Drain, Evict, KeepOff, Untaint};
        let (name, action) = (
            format!("c{number}"),
            random.choice([Evict, Evict, Evict, KeepOff, KeepOff, Drain, Drain, Drain, Untaint]).unwrap(),
        );
        let has_spot = action == Untaint || random.bool();
        let pools: Vec<_> = ["a", "b", "c"]
            .into_iter()
            .chain((0..random.usize(..4)).map(|_| random.choice(["a", "b"]).unwrap()))
            .collect();
        let node = |(index, pool): (usize, &str)| {
            let room = json!({"cpu": random.choice(["2", "4", "4", "8"]), "memory": "16Gi", "pods": random.choice(["6", "20", "20"])});
            let labels = json!({"cluster": name, "agentpool": pool, "zone": format!("z{}", random.u8(..2))});
            let taints = (has_spot && pool == "c").then(|| json!([{"key": "spot", "effect": "NoSchedule"}]));
            let own = json!({"metadata": {"labels": labels}, "spec": {"taints": taints}, "status": {"capacity": room, "allocatable": room}});
            (format!("{name}-{pool}{index}"), own)
        };
        let nodes = pools.into_iter().enumerate().map(node).collect();
        let workloads: Vec<_> =
            (0..random.usize(4..9)).map(|index| any_workload(random, &name, &format!("w{index}"))).collect();
        let budgets = workloads.iter().filter_map(|workload| any_budget(random, workload)).collect();
        Self { name, action, workloads, budgets, nodes }
    }

    pub fn keep_only_daemon_sets(&mut self) {
        self.workloads.retain(|workload| workload["kind"] == "DaemonSet");
        self.budgets.clear();
    }

    pub fn create(&self, api: &Api) {
        api.add_namespace(&self.name, &json!({}));
        self.nodes.iter().for_each(|(name, own)| api.add_node(name, own));
        self.workloads.iter().chain(&self.budgets).for_each(|object| drop(api.create(object)));
    }

    pub fn delete(&self, api: &Api) {
        for kind in ["PodDisruptionBudget", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "Pod"] {
            api.delete_all(kind, &self.name);
        }
        self.nodes.iter().for_each(|(name, _)| api.delete("Node", "", name));
    }

    /// The arguments of the action. kubectl and `what-if` accept the same arguments.
    pub fn command(&self) -> String {
        let name = &self.name;
        match self.action {
            Action::Evict => format!("taint nodes -l cluster={name},agentpool=a sku=gpu:NoExecute"),
            Action::KeepOff => format!("taint nodes -l cluster={name},agentpool=a sku=gpu:NoSchedule"),
            Action::Untaint => format!("taint nodes -l cluster={name},agentpool=c spot-"),
            Action::Drain => format!("drain -l cluster={name},agentpool=a --ignore-daemonsets --force --timeout=25s"),
        }
    }

    pub fn has_in_pool_a(&self, pod: &Value) -> bool {
        pod["spec"]["nodeName"].as_str().is_some_and(|node| node.starts_with(&format!("{}-a", self.name)))
    }
}

fn any_workload(random: &mut Rng, cluster: &str, name: &str) -> Value {
    let kind = random
        .choice([
            "Deployment",
            "Deployment",
            "Deployment",
            "Deployment",
            "StatefulSet",
            "DaemonSet",
            "DaemonSet",
            "Job",
            "Pod",
        ])
        .unwrap();
    let cpu = if kind == "DaemonSet" { "100m" } else { random.choice(["250m", "500m", "1", "1500m"]).unwrap() };
    let port = if kind == "DaemonSet" { 9000 + u32::from(name.as_bytes()[1]) } else { 8080 };
    let container = json!({"name": "main", "image": "pause", "ports": [{"containerPort": port}], "resources": {"requests": {"cpu": cpu}}});
    let usual = json!({"containers": [container], "nodeSelector": {"cluster": cluster}});
    let count = random.usize(..3);
    let extras = random.choose_multiple(EXTRAS, count).into_iter();
    let extras = extras
        .map(|it| yaml(&it.replace("OWN", name).replace("REQUIRED", "requiredDuringSchedulingIgnoredDuringExecution")));
    let template = json!({"spec": once(usual).chain(extras).reduce(|spec, extra| merged(spec, &extra))});
    let own = match kind {
        "Pod" => return pod(cluster, name, &template),
        "Deployment" => json!({"replicas": random.u8(1..4)}),
        "StatefulSet" => json!({"replicas": random.u8(1..4), "podManagementPolicy": "Parallel"}),
        "Job" => json!({"backoffLimit": random.choice([0, 6])}),
        _ => json!({}),
    };
    merged(workload(kind, cluster, name, &template), &json!({"spec": own}))
}

fn any_budget(random: &mut Rng, workload: &Value) -> Option<Value> {
    let rule = random.choice(["maxUnavailable: 1", "minAvailable: 1", "minAvailable: 100%"]).unwrap();
    let spec = merged(yaml(rule), &json!({"selector": workload["spec"]["selector"]}));
    let has_one = random.u8(..3) == 0 && workload["spec"]["replicas"].is_number();
    has_one.then(|| json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": workload["metadata"], "spec": spec}))
}
