//! Generates settings, Pods and Nodes. It uses few distinct values, so that the settings often match the objects.

use e2e_tests::merged;
use fastrand::Rng;
use serde_json::{Value, json};

pub const NAMESPACES: [(&str, &str); 3] = [("shop", "batch"), ("shed", "web"), ("other", "batch")];
pub const KINDS: [&str; 6] = ["Deployment", "DaemonSet", "Job", "PyTorchJob", "CronJob", "ReplicaSet"];

/// A merge patch for the label and the annotation of the installation `ours`.
pub fn record(label: Value, annotation: Value) -> Value {
    let key = "held-by.taints-and-tolerations/ours";
    json!({"metadata": {"labels": {key: label}, "annotations": {key: annotation}}})
}

pub struct Generator(pub Rng);

impl Generator {
    pub fn one_of(&mut self, choices: Value) -> Value {
        self.0.choice(choices.as_array().unwrap()).unwrap().clone()
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.0.u8(..100) < percent
    }

    fn maybe(&mut self, percent: u8, choices: Value) -> Value {
        if self.chance(percent) { self.one_of(choices) } else { Value::Null }
    }

    fn several(&mut self, range: std::ops::RangeInclusive<usize>, make: impl Fn(&mut Self) -> Value) -> Value {
        (0..self.0.usize(range)).map(|_| make(self)).collect()
    }

    fn toleration(&mut self) -> Value {
        let key = self.maybe(90, json!(["a", "a", "b", "example.com/gpu", "node.kubernetes.io/not-ready"]));
        let value = if key.is_null() { Value::Null } else { self.maybe(40, json!(["", "x", "y"])) };
        let effect = self.maybe(85, json!(["NoSchedule", "NoExecute", "NoExecute"]));
        let seconds = if effect == "NoExecute" { self.maybe(70, json!([0, 30, 300, 600])) } else { Value::Null };
        let operator = if value.is_null() { "Exists" } else { "Equal" };
        merged(
            json!({}),
            &json!({"key": key, "operator": operator, "value": value, "effect": effect, "tolerationSeconds": seconds}),
        )
    }

    fn pod_match(&mut self, percent: u8) -> Value {
        self.maybe(percent, json!([
            {"namespaces": "sh*"}, {"namespaces": "shop, other"}, {"namespaces": "*e*"}, {"labels": "app=web"}, {"labels": "!app"},
            {"namespaceLabels": "tier=batch"}, {"workloads": "deployment/web, DaemonSet"}, {"workloads": "CronJob/w*b, *Job"},
            {"requests": "example.com/*"}, {"annotations": "note notin (x)"}, {"nodeSelector": "disk"},
            {"jsonPath": "$.spec.containers[*].resources.limits"}, {"jsonPath": "$.spec.containers.name"}, {"jsonPath": "$.metadata.labels.app.*"},
        ]))
    }

    pub fn pod_settings(&mut self) -> Value {
        let rules = self.several(0..=4, |it| {
            json!({
                "match": it.pod_match(40), "exclude": it.pod_match(20), "allowWildcard": true,
                "tolerations": it.several(1..=3, Self::toleration),
                "removeTolerations": if it.chance(30) { it.several(1..=2, Self::toleration) } else { Value::Null },
                "onConflict": it.one_of(json!(["extend", "extend", "keep", "replace"])),
                "nodeSelector": it.maybe(25, json!([{"pool": "p"}, {"pool": "q", "os": "linux"}])),
                "requireNodes": it.maybe(25, json!(["zone=a", "zone in (b,a), !slow", {"anyOf": ["zone=a", "cores>8, !slow"]}])),
                "preferNodes": it.maybe(20, json!(["zone=a", "zone in (a,b), !slow", "!slow, zone in (b,a)"])),
            })
        });
        let action = |it: &mut Self| it.one_of(json!(["deny", "deny", "warn"]));
        let reserved = self.several(0..=1, |it| {
            json!({"taint": it.one_of(json!(["a=x:NoSchedule", "b:NoExecute"])), "allow": it.pod_match(60), "action": action(it)})
        });
        let allowed = self.several(1..=2, |it| {
            json!({"match": it.pod_match(80), "tolerations": it.several(0..=4, Self::toleration), "action": action(it)})
        });
        json!({"pods": {
            "rules": rules,
            "reservedTaints": self.maybe(60, json!([reserved])),
            "allowedTolerations": self.maybe(25, json!([allowed])),
            "extendedResources": self.chance(40),
            "customResources": {"group": "kubeflow.org", "kind": "PyTorchJob", "templates": "$.spec.replicas.*.template"},
        }})
    }

    pub fn placement(&mut self) -> Value {
        let zone = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]});
        let named = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]});
        json!({
            "tolerations": self.several(0..=4, Self::toleration),
            "nodeSelector": self.maybe(40, json!([{"pool": "p"}, {"pool": "r"}, {"disk": "ssd"}])),
            "affinity": self.maybe(40, json!([
                {"podAffinity": {}},
                {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone, {}, named]}}},
                {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": zone}]}},
            ])),
        })
    }

    fn template(&mut self) -> Value {
        let limits = self.maybe(50, json!([{"example.com/gpu": "1"}, {"example.com/gpu": "0"}, {"z.io/b": "2", "example.com/gpu": "1", "cpu": "1"}]));
        let container = json!({"name": "main", "image": "web", "resources": {"limits": limits}});
        let metadata = json!({"labels": self.maybe(60, json!([{"app": "web", "pod-template-hash": "5d"}])), "annotations": self.maybe(30, json!([{"note": "x"}]))});
        let spec =
            json!({"containers": [merged(json!({}), &container)], "nodeName": self.maybe(20, json!(["node-1"]))});
        merged(json!({}), &json!({"metadata": metadata, "spec": merged(spec, &self.placement())}))
    }

    /// Returns a workload, and the JSON Pointer to one of its Pod specs.
    pub fn workload(&mut self, kind: &str) -> (Value, &'static str) {
        let template = self.template();
        let (version, body, pointer) = match kind {
            "Pod" => ("v1", template, "/spec"),
            "Job" => ("batch/v1", json!({"spec": {"template": template}}), "/spec/template/spec"),
            "CronJob" => (
                "batch/v1",
                json!({"spec": {"jobTemplate": {"spec": {"template": template}}}}),
                "/spec/jobTemplate/spec/template/spec",
            ),
            "PyTorchJob" => {
                let replicas =
                    json!({"a/b": {"template": self.template()}, "Worker": {"template": template}, "none": {}});
                ("kubeflow.org/v1", json!({"spec": {"replicas": replicas}}), "/spec/replicas/Worker/template/spec")
            }
            _ => ("apps/v1", json!({"spec": {"template": template}}), "/spec/template/spec"),
        };
        let owner = |kind, name| json!([{"kind": kind, "name": name, "controller": true}]);
        let owners = json!([owner("ReplicaSet", "web-5d"), owner("DaemonSet", "agent"), owner("Job", "web-29000000")]);
        let metadata = json!({"name": "web", "namespace": self.0.choice(NAMESPACES).unwrap().0, "ownerReferences": self.maybe(50, owners)});
        (merged(body, &json!({"apiVersion": version, "kind": kind, "metadata": metadata})), pointer)
    }

    pub fn node_settings(&mut self) -> Value {
        let matcher = |it: &mut Self| {
            it.maybe(
                60,
                json!([{"labels": "pool=gpu"}, {"names": "node-*"}, {"conditions": "!Broken"}, {"labels": "!pool"}]),
            )
        };
        let gate = |it: &mut Self, name: &str, key: &str| {
            let cordon = it.chance(50);
            json!({
                "name": name, "match": matcher(it), "cordon": cordon,
                "mode": it.one_of(json!(["startup", "continuous"])),
                "readyWhen": it.one_of(json!([
                    {"labels": "warm"}, {"conditions": "Warm"}, {"allocatable": "example.com/*"}, {"jsonPath": "$.status.nodeInfo.osImage"},
                    {"anyOf": [{"labels": "warm=yes"}, {"conditions": "Warm, !Broken"}]},
                ])),
                "taints": it.maybe(if cordon { 50 } else { 100 }, json!([format!("{key}:NoSchedule"), format!("{key}=v:NoSchedule, {key}:PreferNoSchedule")])),
                "labels": it.maybe(40, json!([{"waiting": {name: "no", format!("x/{name}"): "1"}, "ready": {name: "yes"}}, {"ready": {name: ""}}])),
                "adopt": it.maybe(30, json!([true, false])),
                "retired": it.chance(10),
            })
        };
        // A node passes from one set of settings to the next, so its gates are renamed, changed and deleted.
        let [mut names, mut keys] = [["one", "two", "three"]; 2];
        self.0.shuffle(&mut names);
        self.0.shuffle(&mut keys);
        let gates: Vec<_> = (0..self.0.usize(0..=3)).map(|at| gate(self, names[at], keys[at])).collect();
        let additions = json!([{"match": {"labels": "pool=gpu"}, "taints": "gpu=1:NoSchedule"}, {"match": {"conditions": "Broken"}, "taints": "gpu=2:NoSchedule, broken:NoSchedule"}]);
        json!({"nodes": {
            "gates": gates,
            "addTaints": self.maybe(30, json!([additions])),
            "installation": self.one_of(json!(["ours", "ours", "ours", "theirs"])),
            "removeTaints": self.maybe(30, json!([{"taints": "spot"}, {"match": {"labels": "pool"}, "taints": "spot:NoSchedule"}])),
            "wake": self.chance(90),
        }})
    }

    /// A merge patch for a Node, as from a person, an agent or a client with a stale copy.
    pub fn node_edit(&mut self) -> Value {
        let keys = ["one", "two", "three", "spot", "own", "karpenter.sh/disrupted"];
        let taints: Vec<_> =
            keys.iter().filter(|_| self.chance(25)).map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
        let label = |key: &str, value: Value| json!({"metadata": {"labels": {key: value}}});
        let mark = |key: &str, value: Value| json!({"metadata": {"annotations": {format!("taints-and-tolerations/{key}"): value}}});
        let names = self.maybe(80, json!(["one", "one, other,,two", "other", "three,two"]));
        let forged = self.maybe(
            80,
            json!([
                "gone holds,gone taint own:NoSchedule,gone cordon",
                "one holds,one taint one:NoSchedule,one label pool=gpu",
            ]),
        );
        let choices = json!([
            record("true".into(), forged), mark("released-by", names.clone()),
            label("pool", self.maybe(60, json!(["gpu"]))), label("warm", self.maybe(50, json!(["yes", "no"]))),
            label("kubernetes.azure.com/cluster", self.maybe(60, json!(["c"]))), label("one", Value::Null),
            {"spec": {"taints": taints}}, {"spec": {"taints": taints}}, {"spec": {"unschedulable": self.chance(50)}},
            mark("skip", self.maybe(40, json!(["true"]))), mark("waiting-for", names.clone()), mark("cordoned-by", names),
        ]);
        self.one_of(choices)
    }

    pub fn status(&mut self) -> Value {
        let mut condition = |kind| json!({"type": kind, "status": self.one_of(json!(["True", "False", "False"]))});
        let conditions = json!([condition("Warm"), condition("Broken")]);
        let amounts = json!({"example.com/gpu": self.one_of(json!(["0", "2"]))});
        json!({"status": {"conditions": conditions, "allocatable": amounts, "capacity": amounts}})
    }
}
