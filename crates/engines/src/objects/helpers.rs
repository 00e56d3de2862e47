//! The objects of the controller. On Kubewarden without the controller, the objects of the waker.

use std::collections::BTreeMap;

use policy_core::Settings;
use policy_core::model::{Effect, Toleration, marks};
use policy_core::needs::{Needs, Watch};
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::installation::Installation;
use crate::options::{ControllerLimits, Mode};
use crate::record::{INSTANCE_LABEL, REVISION};

const RBAC: &str = "rbac.authorization.k8s.io";
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
/// The value of [`COMPONENT_LABEL`] on the controller's Pods.
pub const CONTROLLER: &str = "placement-controller";
const METRICS_PORT: u16 = 8080;
/// The labels that AKS, Karpenter, EKS and GKE put on spot nodes, which can be removed at any time.
const SPOT_LABELS: [(&str, &str); 6] = [
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("kubernetes.azure.com/priority", "spot"),
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
];

pub fn objects(installation: &Installation<'_>) -> Vec<Value> {
    let Installation { settings, options, engine, .. } = installation;
    // A retired gate keeps its waker, because the waker releases the nodes that the gate still holds.
    let needs_waking = settings.nodes.gates.iter().any(|gate| gate.ready_when.has_pods() || gate.timeout.is_some());
    if options.has_controller() {
        controller(installation)
    } else if *engine == Engine::Kubewarden && needs_waking && options.waker.enabled {
        waker(installation)
    } else {
        Vec::new()
    }
}

/// The tolerations that let a Pod start while these settings hold every node.
pub fn tolerations_for(settings: &Settings<'_>) -> Vec<Value> {
    let cordons = settings.nodes.gates.iter().any(|gate| gate.cordon);
    let for_cordon =
        cordons.then_some(Toleration::exists("node.kubernetes.io/unschedulable", Some(Effect::NoSchedule)));
    let for_taints = settings.nodes.added_taints().map(|taint| Toleration::exists(taint.key, taint.effect));
    for_taints.chain(for_cordon).map(|toleration| json!(toleration.to_api())).collect()
}

fn waker(installation: &Installation<'_>) -> Vec<Value> {
    let (waker, namespace) = (&installation.options.waker, installation.helper_namespace());
    let container = json!({
        "name": "wake",
        "image": waker.image,
        // Removing an annotation that does not exist sends an empty patch, which runs admission.
        "command": ["kubectl", "annotate", "nodes", "--selector", marks::WAITING, "taints-and-tolerations/wake-"],
        "resources": waker.resources,
    });
    let mut pod = pod_spec(installation, "waker", &waker.tolerations, container);
    pod["restartPolicy"] = "Never".into();
    let spec = json!({
        "schedule": waker.schedule,
        "concurrencyPolicy": "Forbid",
        "successfulJobsHistoryLimit": 1,
        // The next run is the retry.
        "jobTemplate": {"spec": {"activeDeadlineSeconds": 300, "backoffLimit": 0, "template": {"spec": pod}}},
    });
    let mut objects = account(installation, "waker", &[permission("", "nodes", &["list", "patch"])]);
    objects.push(installation.object("batch/v1", "CronJob", "waker", &namespace, json!({"spec": spec})));
    objects
}

/// The smallest set of permissions that the controller needs for these settings.
fn controller_permissions(settings: &Settings<'_>, may_write: bool) -> Vec<Value> {
    // Maps each resource to whether the controller updates it. The number in the key fixes the order of the rules.
    let mut resources = BTreeMap::new();
    for watch in Needs::of(settings).watches() {
        let (resource, is_written) = match watch {
            Watch::Nodes => ((0, "", "nodes"), true),
            Watch::AwaitedPods { .. } => ((1, "", "pods"), false),
            Watch::UnscheduledPods { .. } => ((1, "", "pods"), true),
            Watch::Namespaces => ((2, "", "namespaces"), false),
            Watch::DaemonSets { .. } => ((3, "apps", "daemonsets"), false),
        };
        *resources.entry(resource).or_default() |= is_written && may_write;
    }
    let verbs = |writes: bool| if writes { &["list", "watch", "patch"][..] } else { &["list", "watch"] };
    let events = resources.values().any(|writes| *writes).then(|| permission("events.k8s.io", "events", &["create"]));
    resources
        .into_iter()
        .map(|((_, group, resource), writes)| permission(group, resource, verbs(writes)))
        .chain(events)
        .collect()
}

fn controller(installation: &Installation<'_>) -> Vec<Value> {
    let (settings, options) = (&installation.controller_settings(), installation.options);
    let (namespace, may_write) = (installation.helper_namespace(), options.mode == Mode::Protect);
    let spec = deployment_spec(installation, may_write);
    let mut values = settings.to_value();
    values["excludeNamespaces"] = installation.unseen_namespaces().into();
    let mut objects = Vec::new();
    if installation.engine != Engine::Kubewarden {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        objects.push(installation.object("v1", "Namespace", "controller", "", json!({"metadata": {"labels": labels}})));
    }
    objects.extend(account(installation, "controller", &controller_permissions(settings, may_write)));
    let data = json!({"data": {"values.json": values.to_string()}});
    objects.push(installation.object("v1", "ConfigMap", "controller", &namespace, data));
    let budget =
        json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": spec["selector"]});
    objects.push(installation.object(
        "policy/v1",
        "PodDisruptionBudget",
        "controller",
        &namespace,
        json!({"spec": budget}),
    ));
    objects.push(installation.object("apps/v1", "Deployment", "controller", &namespace, json!({"spec": spec})));
    objects
}

fn deployment_spec(installation: &Installation<'_>, may_write: bool) -> Value {
    let controller = &installation.options.controller;
    // `Options::read` has refused invalid values.
    let safety = ControllerLimits::read(installation.values).unwrap_or_default();
    let (port, brake) = (format!("--port={METRICS_PORT}"), safety.max_held.map(|limit| format!("--max-held={limit}")));
    let arguments = ["controller", "--settings=/settings/values.json", &port].into_iter().chain(brake.as_deref());
    // During a change, a replica with the old settings would take a new gate for a deleted one.
    let leaves_clean_up =
        installation.engine != Engine::Kyverno && installation.controller_settings().nodes.installation.is_some();
    let arguments = arguments.chain(leaves_clean_up.then_some("--no-clean-up"));
    let probe = |path| json!({"httpGet": {"path": path, "port": "metrics"}});
    let container = json!({
        "name": "controller",
        "image": controller.image,
        "args": arguments.chain((!may_write).then_some("--dry-run")).collect::<Vec<_>>(),
        "ports": [{"name": "metrics", "containerPort": METRICS_PORT}],
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        "volumeMounts": [{"name": "settings", "mountPath": "/settings", "readOnly": true}],
        "resources": controller.resources,
    });
    let tolerations = [controller.tolerations.as_slice(), installation.foreign_tolerations].concat();
    let mut pod = pod_spec(installation, "controller", &tolerations, container);
    pod["volumes"] = json!([{"name": "settings", "configMap": {"name": format!("{}-controller", installation.name)}}]);
    let labels = json!({INSTANCE_LABEL: installation.name, COMPONENT_LABEL: CONTROLLER});
    pod["priorityClassName"] = safety.priority_class_name.into();
    avoid_spot_nodes_and_spread(&mut pod["affinity"], &labels);
    // A kubelet can take minutes to refresh a ConfigMap, so a new revision gets new Pods.
    let metadata = json!({"labels": labels, "annotations": {REVISION: installation.revision()}});
    json!({
        "replicas": controller.replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": metadata, "spec": pod},
    })
}

/// These are only preferences, so the controller can still run in a cluster with one node or with only spot nodes.
///
/// Topology spread constraints would not work here. On nodes without a zone label, the scheduler would ignore the
/// spread by zone and also the spread by node.
fn avoid_spot_nodes_and_spread(affinity: &mut Value, labels: &Value) {
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    let not_spot = SPOT_LABELS.map(|(key, value)| json!({"key": key, "operator": "NotIn", "values": [value]}));
    if let Some(terms) = affinity["nodeAffinity"][PREFERRED].as_array_mut() {
        terms.push(json!({"weight": 100, "preference": {"matchExpressions": not_spot}}));
    }
    let apart = |(key, weight)| json!({"weight": weight, "podAffinityTerm": {"labelSelector": {"matchLabels": labels}, "topologyKey": key}});
    affinity["podAntiAffinity"][PREFERRED] =
        [("kubernetes.io/hostname", 100), ("topology.kubernetes.io/zone", 50)].map(apart).into();
}

fn permission(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
}

fn account(installation: &Installation<'_>, suffix: &str, permissions: &[Value]) -> Vec<Value> {
    let (name, namespace, version) =
        (format!("{}-{suffix}", installation.name), installation.helper_namespace(), format!("{RBAC}/v1"));
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    });
    vec![
        installation.object("v1", "ServiceAccount", suffix, &namespace, json!({})),
        installation.object(
            &version,
            "ClusterRole",
            suffix,
            "",
            json!({"rules": (!permissions.is_empty()).then_some(permissions)}),
        ),
        installation.object(&version, "ClusterRoleBinding", suffix, "", binding),
    ]
}

fn pod_spec(installation: &Installation<'_>, suffix: &str, more: &[Value], mut container: Value) -> Value {
    let mut tolerations = Vec::new();
    for toleration in tolerations_for(installation.settings).iter().chain(more) {
        if !tolerations.contains(toleration) {
            tolerations.push(toleration.clone());
        }
    }
    let confined =
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    json_patch::merge(&mut container, &json!({"securityContext": confined}));
    // The Pod must be able to run while every node is held. It prefers other nodes, as a held node may lack a network.
    let open_nodes = json!({"weight": 100, "preference": {"matchExpressions": [{"key": marks::WAITING, "operator": "DoesNotExist"}]}});
    json!({
        "serviceAccountName": format!("{}-{suffix}", installation.name),
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [open_nodes]}},
        "tolerations": tolerations,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
    })
}
