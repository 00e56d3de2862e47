//! Generates a cluster like one on AKS: five pools in three zones, three quarters full, with workloads that all differ.

use fastrand::Rng;
use serde_json::{Value, json};

use super::workload;

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const POOL: &str = "kubernetes.azure.com/agentpool";
pub const DISK: &str = "disk.csi.azure.com";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const NODE_SIZE: Size = Size { millicores: 15_740, mebibytes: 59_000 };
const PODS_PER_NODE: usize = 110;
const STORAGE: &str = "storage.k8s.io/v1";
/// Each pool, and its share of the nodes in percent.
const POOLS: [(&str, usize); 5] = [("system", 5), ("general", 45), ("apps", 20), ("spot", 25), ("gpu", 5)];
const DAEMONS: [&str; 6] =
    ["kube-proxy", "azure-cns", "csi-azuredisk-node", "cloud-node-manager", "node-exporter", "fluent-bit"];

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub millicores: usize,
    pub mebibytes: usize,
}

pub struct Node {
    pub name: String,
    pub zone: String,
    pool: &'static str,
    used: Size,
    pods: usize,
}

/// An object, kept as text because a tree takes ten times the memory.
pub struct Item {
    pub kind: String,
    namespace: String,
    pub json: String,
    /// A budget that allows no disruption.
    pub blocks_drain: bool,
}

pub struct Cluster {
    pub random: Rng,
    pub namespaces: Vec<String>,
    pub nodes: Vec<Node>,
    items: Vec<Item>,
}

/// The objects, in the order of `kubectl get`.
pub fn generate(nodes: usize, seed: u64) -> Vec<Item> {
    let namespaces: Vec<_> = (0..(nodes / 5).max(3)).map(|number| format!("team-{number}")).collect();
    let mut cluster =
        Cluster { random: Rng::with_seed(seed), namespaces: namespaces.clone(), nodes: Vec::new(), items: Vec::new() };
    for name in ["kube-system".to_owned()].iter().chain(&namespaces) {
        let metadata = json!({"name": name, "labels": {"kubernetes.io/metadata.name": name}});
        cluster.add("v1", "Namespace", metadata, json!({}));
    }
    let class = json!({"provisioner": DISK, "volumeBindingMode": "WaitForFirstConsumer"});
    cluster.add(STORAGE, "StorageClass", json!({"name": "disk"}), class);
    for (pool, percent) in POOLS {
        (0..((nodes * percent + 50) / 100).max(3)).for_each(|number| cluster.add_node(pool, number));
    }
    DAEMONS.into_iter().for_each(|name| cluster.add_daemon_set(name));
    for (pool, _) in POOLS {
        let count = cluster.nodes_of(pool).count();
        for number in 0..PODS_PER_NODE * count {
            let used: usize = cluster.nodes_of(pool).map(|(_, node)| node.used.millicores).sum();
            if used * 4 >= 3 * NODE_SIZE.millicores * count {
                break;
            }
            workload::add(&mut cluster, pool, number);
        }
    }
    cluster.items.sort_by(|a, b| (&a.kind, &a.namespace).cmp(&(&b.kind, &b.namespace)));
    cluster.items
}

pub fn taint_of(pool: &str) -> Option<Value> {
    let (key, value) = match pool {
        "system" => ("CriticalAddonsOnly", "true"),
        "gpu" => ("sku", "gpu"),
        "spot" => ("kubernetes.azure.com/scalesetpriority", "spot"),
        _ => return None,
    };
    Some(json!({"key": key, "value": value, "effect": "NoSchedule"}))
}

impl Cluster {
    /// Returns the `ownerReferences` for what the object controls.
    pub fn add(&mut self, api_version: &str, kind: &str, mut metadata: Value, mut object: Value) -> Value {
        let number = self.items.len() + 1;
        metadata["uid"] = format!("00000000-0000-4000-8000-{number:012x}").into();
        metadata["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
        metadata["resourceVersion"] = number.to_string().into();
        let (name, uid) = (&metadata["name"], &metadata["uid"]);
        let owners = json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}]);
        let namespace = metadata["namespace"].as_str().unwrap_or_default().to_owned();
        (object["apiVersion"], object["kind"], object["metadata"]) = (api_version.into(), kind.into(), metadata);
        let blocks_drain = object["status"]["disruptionsAllowed"] == 0;
        self.items.push(Item { kind: kind.to_owned(), namespace, json: object.to_string(), blocks_drain });
        owners
    }

    /// A Pod without a node is Pending.
    pub fn add_pod(&mut self, metadata: Value, mut spec: Value, node: Option<usize>, size: Size) {
        let mut status = json!({
            "phase": "Pending",
            "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
        });
        if let Some(node) = node.map(|index| &mut self.nodes[index]) {
            node.used.millicores += size.millicores;
            node.used.mebibytes += size.mebibytes;
            node.pods += 1;
            spec["nodeName"] = node.name.as_str().into();
            let conditions =
                ["PodScheduled", "ContainersReady", "Ready"].map(|it| json!({"type": it, "status": "True"}));
            status = json!({"phase": "Running", "conditions": conditions});
        }
        self.add("v1", "Pod", metadata, json!({"spec": spec, "status": status}));
    }

    /// Different nodes, zone after zone, so that a zone spread holds. Stops at the first zone without room.
    pub fn places(&mut self, pool: &str, size: Size, count: usize) -> Vec<usize> {
        let mut by_zone: [Vec<usize>; 3] = Default::default();
        for (number, (index, node)) in self.nodes_of(pool).enumerate() {
            if node.used.millicores + size.millicores <= NODE_SIZE.millicores
                && node.used.mebibytes + size.mebibytes <= NODE_SIZE.mebibytes
                && node.pods < PODS_PER_NODE
            {
                by_zone[number % 3].push(index);
            }
        }
        self.random.shuffle(&mut by_zone);
        let place = |number: usize| {
            let free = &mut by_zone[number % 3];
            let two = [self.random.choice(0..free.len())?, self.random.choice(0..free.len())?];
            let emptier = two.into_iter().min_by_key(|at| self.nodes[free[*at]].used.millicores)?;
            Some(free.swap_remove(emptier))
        };
        (0..count).map_while(place).collect()
    }

    fn nodes_of(&self, pool: &str) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().filter(move |(_, node)| node.pool == pool)
    }

    fn add_node(&mut self, pool: &'static str, number: usize) {
        let (name, zone) = (format!("aks-{pool}-31415926-vmss{number:06}"), format!("westeurope-{}", number % 3 + 1));
        let labels = json!({HOST: name, ZONE: zone, POOL: pool, "agentpool": pool, "kubernetes.io/os": "linux"});
        let mut room = NODE_SIZE.as_resources();
        room["pods"] = PODS_PER_NODE.to_string().into();
        if pool == "gpu" {
            room["nvidia.com/gpu"] = "4".into();
        }
        let status =
            json!({"allocatable": room, "capacity": room, "conditions": [{"type": "Ready", "status": "True"}]});
        let spec = taint_of(pool).map_or(json!({}), |taint| json!({"taints": [taint]}));
        self.add("v1", "Node", json!({"name": name, "labels": labels}), json!({"spec": spec, "status": status}));
        let drivers = json!([{"name": DISK, "nodeID": name, "allocatable": {"count": 32}}]);
        self.add(STORAGE, "CSINode", json!({"name": name}), json!({"spec": {"drivers": drivers}}));
        self.nodes.push(Node { name, zone, pool, used: Size::default(), pods: 0 });
    }

    fn add_daemon_set(&mut self, name: &str) {
        let (size, count, labels) = (Size { millicores: 50, mebibytes: 128 }, self.nodes.len(), json!({"app": name}));
        let mut spec = json!({
            "containers": workload::containers(name, size),
            "tolerations": [{"operator": "Exists"}],
            "priorityClassName": "system-node-critical",
            "priority": 2_000_001_000,
        });
        let status = json!({"desiredNumberScheduled": count, "currentNumberScheduled": count, "numberReady": count});
        let mut metadata = json!({"name": name, "namespace": "kube-system", "labels": labels});
        let body = json!({"spec": workload::outer_spec(&labels, &spec), "status": status});
        metadata["ownerReferences"] = self.add("apps/v1", "DaemonSet", metadata.clone(), body);
        for index in 0..count {
            let field = json!({"key": "metadata.name", "operator": "In", "values": [self.nodes[index].name]});
            spec["affinity"] = json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [field]}]}}});
            metadata["name"] = format!("{name}-{index:05}").into();
            self.add_pod(metadata.clone(), spec.clone(), Some(index), size);
        }
    }
}

impl Size {
    pub fn as_resources(self) -> Value {
        json!({"cpu": format!("{}m", self.millicores), "memory": format!("{}Mi", self.mebibytes)})
    }
}
