//! Small clusters, written one object to a line.

use serde_json::{Value, json};

/// Each line is `KIND NAME: members`, and the members are merged into the object.
///
/// A name's prefix is the part before the first `-`. A Node has 4 CPUs, and its prefix is its `agentpool` label.
/// A Pod is written `Pod NAME NODE CPUS`. Its prefix is its `app` label and the name of its Deployment.
/// Every object except a Node is in the namespace `shop`.
pub fn dump(lines: &str) -> String {
    let lines = lines.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| format!("---\n{}\n", object(line))).collect()
}

fn object(line: &str) -> Value {
    let (head, members) = line.split_once(':').unwrap_or((line, ""));
    let words: Vec<_> = head.split(' ').collect();
    let (kind, name) = (words[0], words[1]);
    let stem = name.split('-').next().unwrap();
    let version = match kind {
        "DaemonSet" | "Deployment" | "StatefulSet" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "PodDisruptionBudget" => "policy/v1",
        "CSINode" => "storage.k8s.io/v1",
        "ResourceSlice" | "ResourceClaimTemplate" | "DeviceClass" => "resource.k8s.io/v1",
        _ => "v1",
    };
    let mut object =
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "shop", "uid": name}});
    let usual = match kind {
        "Node" => json!({
            "metadata": {"namespace": null, "labels": {"agentpool": stem, "kubernetes.io/hostname": name}},
            "status": {"allocatable": {"cpu": 4, "pods": 10}},
        }),
        "Pod" => {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{stem}-1"), "controller": true});
            let containers = json!([{"name": "main", "resources": {"requests": {"cpu": words[3]}}}]);
            json!({
                "metadata": {"labels": {"app": stem, "pod-template-hash": "1"}, "ownerReferences": [owner]},
                "spec": {"nodeName": Some(words[2]).filter(|node| *node != "-"), "containers": containers},
            })
        }
        "DaemonSet" | "Deployment" | "StatefulSet" => json!({"spec": {"template": {"spec": {"containers": []}}}}),
        _ => json!({}),
    };
    let owner = |kind: &str| format!("ownerReferences: [{{apiVersion: {kind}, name: {stem}, controller: true}}]");
    let members = members
        .replace("REQUIRED", "requiredDuringSchedulingIgnoredDuringExecution")
        .replace("OF_DAEMON_SET", &owner("apps/v1, kind: DaemonSet"))
        .replace("OF_STATEFUL_SET", &owner("apps/v1, kind: StatefulSet"))
        .replace("OF_JOB", &owner("batch/v1, kind: Job"));
    json_patch::merge(&mut object, &usual);
    json_patch::merge(&mut object, &kube_yaml::from_str(&format!("{{{members}}}")).unwrap());
    object
}
