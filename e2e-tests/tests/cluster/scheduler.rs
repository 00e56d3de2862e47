//! Compares `why` with the real scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::Duration;

use e2e_tests::cluster::{Api, ControlPlane, eventually, pod};
use e2e_tests::{announce, items, merged, seed, yaml};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::preview::{all_merged, any_node, any_template, some_of};

const NODES: usize = 10;
const PODS: usize = 500;
const GATE: &str = "nodes: {gates: {name: warm, readyWhen: {labels: warm}, taints: 'warm:NoSchedule'}}";

/// Each constraint is merged into a Pod's spec.
const CONSTRAINTS: [&str; 27] = [
    "containers: [{name: main, image: a, resources: {requests: {cpu: 1500m}}}]",
    "containers: [{name: main, image: a, resources: {limits: {memory: 3Gi}}}, {name: b, image: a, resources: {requests: {memory: 1e9}}}]",
    "containers: [{name: main, image: a, resources: {limits: {example.com/gpu: 1}}}]",
    "initContainers: [{name: i, image: a, resources: {requests: {cpu: 3}}}]",
    "initContainers: [{name: s, image: a, restartPolicy: Always, resources: {requests: {cpu: 1}}}, {name: i, image: a, resources: {requests: {cpu: 1}}}]",
    "resources: {requests: {cpu: 3}}",
    "containers: [{name: main, image: a, ports: [{containerPort: 80, hostPort: 80}]}]",
    "containers: [{name: main, image: a, ports: [{containerPort: 80, hostPort: 80, protocol: UDP}]}]",
    "containers: [{name: main, image: a, ports: [{containerPort: 81, hostPort: 81, hostIP: 127.0.0.2}]}]",
    "{hostNetwork: true, containers: [{name: main, image: a, ports: [{containerPort: 81}]}]}",
    "volumes: [{name: v, persistentVolumeClaim: {claimName: in-z0}}]",
    "volumes: [{name: v, persistentVolumeClaim: {claimName: in-z1}}]",
    "volumes: [{name: v, persistentVolumeClaim: {claimName: unbound}}]",
    "volumes: [{name: v, persistentVolumeClaim: {claimName: absent}}]",
    "affinity: {podAffinity: {REQUIRED: [{topologyKey: zone, labelSelector: {matchLabels: {role: db}}}]}}",
    "affinity: {podAffinity: {REQUIRED: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {role: web}}}]}}",
    "affinity: {podAffinity: {REQUIRED: [{topologyKey: zone, labelSelector: {matchLabels: {role: first}}}]}}",
    "affinity: {podAffinity: {REQUIRED: [{topologyKey: zone, namespaces: [kube-system], labelSelector: {matchLabels: {role: db}}}]}}",
    "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: zone, labelSelector: {matchLabels: {role: db}}}]}}",
    "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: kubernetes.io/hostname, namespaceSelector: {}, labelSelector: {matchExpressions: [{key: role, operator: Exists}]}}]}}",
    "topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {role: web}}}]",
    "topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, nodeAffinityPolicy: Ignore, labelSelector: {matchLabels: {role: web}}}]",
    "topologySpreadConstraints: [{maxSkew: 1, minDomains: 5, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, nodeTaintsPolicy: Honor, labelSelector: {}, matchLabelKeys: [role]}]",
    "topologySpreadConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway, labelSelector: {}}]",
    "schedulingGates: [{name: example.com/quota}]",
    "runtimeClassName: sandbox",
    "{}",
];

fn spec(text: &str) -> Value {
    yaml(&text.replace("REQUIRED", "requiredDuringSchedulingIgnoredDuringExecution"))
}

fn add_nodes(api: &Api, random: &mut Rng) {
    for n in 0..NODES {
        let room = json!({"cpu": (2 + n % 3).to_string(), "memory": format!("{}Gi", 3 + n % 2 * 2), "pods": if n == 4 { "2" } else { "20" }, "example.com/gpu": (n % 2).to_string()});
        let own = json!({"metadata": {"labels": {"zone": (n < 9).then(|| format!("z{}", n % 3))}}, "status": {"capacity": room, "allocatable": room}});
        let open = json!({"spec": (n % 2 == 0).then(|| json!({"taints": (n == 6).then(|| yaml("[{key: warm, effect: NoSchedule}]")), "unschedulable": n == 8})).unwrap_or(json!({}))});
        api.add_node(&format!("node-{n}"), &merged(merged(any_node(random), &own), &open));
    }
    let existing_pods = [
        (
            0,
            "db",
            "containers: [{name: main, image: a, resources: {requests: {cpu: 1}}, ports: [{containerPort: 80, hostPort: 80}]}]",
        ),
        (
            2,
            "web",
            "containers: [{name: main, image: a, ports: [{containerPort: 81, hostPort: 81, hostIP: 127.0.0.1}]}]",
        ),
        (
            2,
            "web",
            "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: zone, labelSelector: {matchLabels: {role: first}}}]}}",
        ),
        (3, "web", "containers: [{name: main, image: a, resources: {limits: {example.com/gpu: 1, memory: 2Gi}}}]"),
        (4, "web", "{}"),
        (4, "other", "{}"),
    ];
    for (index, (node, role, own)) in existing_pods.into_iter().enumerate() {
        let own =
            merged(spec(own), &json!({"nodeName": format!("node-{node}"), "tolerations": [{"operator": "Exists"}]}));
        api.create(&pod(
            "default",
            &format!("resident-{index}"),
            &json!({"metadata": {"labels": {"role": role}}, "spec": own}),
        ));
    }
}

fn add_volumes_and_class(api: &Api) {
    let claim = |name: &str, volume: Option<&str>| {
        let spec = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": "", "volumeName": volume});
        api.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "default"}, "spec": spec}));
    };
    for zone in ["z0", "z1"] {
        let (name, terms) = (
            format!("in-{zone}"),
            json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]),
        );
        let spec = json!({"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}});
        api.create(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}));
        claim(&name, Some(&name));
        eventually("the claim is bound", || {
            api.get("PersistentVolumeClaim", "default", &name)["status"]["phase"] == "Bound"
        });
    }
    claim("unbound", None);
    api.create(&yaml(
        "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandbox}, handler: a, overhead: {podFixed: {cpu: 1}},
          scheduling: {nodeSelector: {zone: z1}, tolerations: [{key: a, operator: Exists}]}}",
    ));
}

fn any_pod(random: &mut Rng, name: &str) -> Value {
    let mut own = if random.u8(..3) == 0 {
        any_template(random)
    } else {
        json!({"spec": {"tolerations": some_of(random, 1, &["{operator: Exists}"])}})
    };
    let chosen = random.choose_multiple(CONSTRAINTS, 2).into_iter().map(spec).collect();
    // Selecting a single node tests the answer of `why` for that node alone.
    let pin = json!({"nodeSelector": {"kubernetes.io/hostname": random.bool().then(|| format!("node-{}", random.usize(..NODES)))}});
    own["spec"] = all_merged(vec![own["spec"].take(), all_merged(chosen), pin]);
    own["metadata"] = json!({"labels": {"role": random.choice(["web", "first", "other"])}});
    pod("default", name, &own)
}

/// Creates the Pod, returns it once the scheduler has tried it, and deletes it.
fn as_scheduled(api: &Api, manifest: &Value) -> Value {
    let (mut stored, name) = (api.create(manifest), manifest["metadata"]["name"].as_str().unwrap());
    eventually("the scheduler has tried the Pod", || {
        stored = api.get("Pod", "default", name);
        stored["status"]["conditions"][0]["type"] == "PodScheduled"
    });
    api.delete("Pod", "default", name);
    stored
}

#[test]
fn why_says_that_a_pod_fits_exactly_when_the_scheduler_places_it() {
    let (plane, mut random) = (ControlPlane::start(), Rng::with_seed(seed()));
    let api = &plane.api;
    add_nodes(api, &mut random);
    add_volumes_and_class(api);
    // A dry run gives each Pod as the scheduler would get it, and drops the few that are invalid.
    let generated = (0..).map(|n| any_pod(&mut random, &format!("pod-{n}")));
    let mut pods: Vec<_> =
        generated.filter_map(|pod| Some((api.try_create(&pod, "?dryRun=All").ok()?, pod))).take(PODS).collect();
    let pin = spec(
        "affinity: {nodeAffinity: {REQUIRED: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [gone]}]}]}}}",
    );
    let owner = json!([{"apiVersion": "example.com/v1", "kind": "DaemonSet", "name": "pinned", "uid": "1", "controller": true}]);
    let pinned = pod("default", "pinned", &json!({"metadata": {"ownerReferences": owner}, "spec": pin}));
    pods.push((pinned.clone(), pinned));

    let mut dump = plane
        .kubectl("get nodes,namespaces,pods,persistentvolumes,persistentvolumeclaims,runtimeclasses -A -o yaml", "");
    dump.extend(pods.iter().map(|(as_stored, _)| format!("---\n{}", kube_yaml::to_yaml(as_stored))));
    std::fs::write(plane.file("dump.yaml"), dump).unwrap();
    let report = yaml(
        &plane.placement_with_settings("why -f dump.yaml -s settings.yaml -o json", &yaml(GATE)).expect(1, &[]).stdout,
    );

    let (mut placed, mut reasons, mut faults) = (0, BTreeMap::<_, usize>::new(), Vec::new());
    for (_, manifest) in &pods {
        let name = manifest["metadata"]["name"].as_str().unwrap();
        let obstacles =
            items(&items(&report["problems"]).iter().find(|problem| problem["name"] == name).unwrap()["obstacles"]);
        let blocks = |obstacle: &Value, node: &String| {
            items(&obstacle["nodes"]).is_empty() || items(&obstacle["nodes"]).contains(&node.as_str().into())
        };
        let fitting: Vec<_> = (0..NODES)
            .map(|n| format!("node-{n}"))
            .filter(|node| !obstacles.iter().any(|it| blocks(it, node)))
            .collect();
        obstacles
            .iter()
            .map(|it| it["reason"].as_str().unwrap())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .for_each(|it| *reasons.entry(it).or_default() += 1);

        let agrees = |stored: &Value| {
            stored["spec"]["nodeName"].as_str().map_or(fitting.is_empty(), |node| fitting.iter().any(|it| it == node))
        };
        let mut stored = as_scheduled(api, manifest);
        // The scheduler's cache may still have had the previous Pod, which can block this one or meet its affinity.
        if !agrees(&stored) {
            sleep(Duration::from_secs(3));
            stored = as_scheduled(api, manifest);
        }
        let node = stored["spec"]["nodeName"].as_str();
        placed += usize::from(node.is_some());
        if !agrees(&stored) {
            faults.push(format!(
                "it fits {fitting:?} and went to {node:?}: {} {}",
                manifest["spec"], stored["status"]["conditions"][0]["message"]
            ));
        }
    }
    announce(&format!(
        "of {} Pods the scheduler placed {placed}, and why differed on {}; Pods with each reason: {reasons:?}",
        pods.len(),
        faults.len()
    ));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(reasons.len() == 12 && (PODS / 5..PODS * 4 / 5).contains(&placed));
}
