//! Generates a workload.

use e2e_tests::cluster::kubelets::NEVER_READY;
use e2e_tests::cluster::provisioner::ZONE;
use e2e_tests::cluster::{pod, workload};
use e2e_tests::{merged, yaml};
use serde_json::{Value, json};

use super::{Dice, FINALIZER, UNREACHABLE};

const KINDS: [(&str, usize); 5] = [("Deployment", 9), ("StatefulSet", 5), ("DaemonSet", 2), ("Job", 3), ("Pod", 1)];
const TOLERATIONS: [&str; 6] = [
    "{key: sku, operator: Exists}",
    "{key: sku, operator: Exists, effect: NoSchedule}",
    "{key: sku, operator: Exists, effect: NoExecute, tolerationSeconds: 4}",
    "{key: spot, operator: Exists}",
    "{key: spot, operator: Exists}",
    "{operator: Exists}",
];
/// `constraint` writes out the words in capitals.
const CONSTRAINTS: [&str; 15] = [
    "nodeSelector: {agentpool: a}",
    "nodeSelector: {ZONE: z0}",
    "affinity: {nodeAffinity: {REQUIRED: {nodeSelectorTerms: [{matchExpressions: [{key: agentpool, operator: In, values: [a, c]}]}]}}}",
    "affinity: {nodeAffinity: {PREFERRED: [{weight: 50, preference: {matchExpressions: [{key: agentpool, operator: In, values: [a]}]}}]}}",
    "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: HOST, OWN}]}}",
    "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: ZONE, OWN}]}}",
    "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: HOST, FIRST}]}}",
    "affinity: {podAntiAffinity: {PREFERRED: [{weight: 100, podAffinityTerm: {topologyKey: HOST, OWN}}]}}",
    "affinity: {podAffinity: {REQUIRED: [{topologyKey: ZONE, FIRST}]}}",
    "affinity: {podAffinity: {PREFERRED: [{weight: 30, podAffinityTerm: {topologyKey: HOST, FIRST}}]}}",
    "topologySpreadConstraints: [{maxSkew: 1, topologyKey: ZONE, whenUnsatisfiable: DoNotSchedule, OWN}]",
    "topologySpreadConstraints: [{maxSkew: 1, topologyKey: ZONE, whenUnsatisfiable: DoNotSchedule, nodeTaintsPolicy: Honor, OWN}]",
    "topologySpreadConstraints: [{maxSkew: 1, topologyKey: HOST, whenUnsatisfiable: DoNotSchedule, OWN}]",
    "topologySpreadConstraints: [{maxSkew: 1, topologyKey: ZONE, whenUnsatisfiable: ScheduleAnyway, OWN}]",
    "hostNetwork: true",
];
const STRATEGIES: [&str; 6] = [
    "{}",
    "{}",
    "rollingUpdate: {maxSurge: 0, maxUnavailable: 1}",
    "rollingUpdate: {maxSurge: 1, maxUnavailable: 1}",
    "rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}",
    "type: Recreate",
];
const FAILURE_RULES: [&str; 4] = [
    "[{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]",
    "[{action: Ignore, onExitCodes: {operator: In, values: [143]}}]",
    "[{action: FailJob, onPodConditions: [{type: DisruptionTarget}]}]",
    "[{action: FailJob, onExitCodes: {operator: NotIn, values: [1]}}, {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]",
];

#[derive(Clone)]
pub struct Workload {
    pub kind: &'static str,
    pub name: String,
    /// How many Pods the workload wants at a time. It means nothing for a DaemonSet.
    pub replicas: usize,
    /// The CPU that each Pod requests, or 0.
    pub millicores: usize,
    pub object: Value,
}

impl Workload {
    pub(super) fn any(dice: &mut Dice, cluster: &str, index: usize) -> Self {
        let (kind, name) = (dice.pick(&KINDS.map(|(kind, weight)| vec![kind; weight]).concat()), format!("w{index}"));
        let sizes = if kind == "DaemonSet" { [100, 100, 100, 500] } else { [250, 500, 1000, 1500] };
        let millicores = if dice.percent(90) { dice.pick(&sizes) } else { 0 };
        let template = any_template(dice, cluster, kind, index, millicores);
        let replicas = match kind {
            "Deployment" | "StatefulSet" => dice.pick(&[1, 2, 2, 3, 3, 4]),
            "Job" => dice.pick(&[1, 1, 2]),
            _ => 1,
        };
        let spec = match kind {
            "Deployment" => json!({"replicas": replicas, "strategy": yaml(dice.pick(&STRATEGIES))}),
            "StatefulSet" => json!({
                "replicas": replicas,
                "podManagementPolicy": dice.pick(&["OrderedReady", "Parallel"]),
                "volumeClaimTemplates": dice.hazard(50).then(|| {
                    [json!({"metadata": {"name": "data"}, "spec": claim(dice.pick(&["zonal", "zonal", "local"]))})]
                }),
            }),
            "Job" => json!({
                "parallelism": replicas,
                "completions": dice.percent(60).then_some(replicas),
                "backoffLimit": if dice.hazard(40) { dice.pick(&[0, 1]) } else { 6 },
                "podFailurePolicy": dice.percent(40).then(|| json!({"rules": yaml(dice.pick(&FAILURE_RULES))})),
            }),
            _ => json!({}),
        };
        let object = match kind {
            "Pod" => pod(cluster, &name, &template),
            _ => merged(workload(kind, cluster, &name, &template), &json!({"spec": spec})),
        };
        Self { kind, name, replicas, millicores, object }
    }

    /// Whether the Pods turn Ready, and go away when they are deleted.
    pub fn rolls_freely(&self) -> bool {
        let metadata = &self.object["spec"]["template"]["metadata"];
        metadata["labels"][NEVER_READY].is_null() && metadata["finalizers"].is_null()
    }

    pub fn tolerates_everything(&self) -> bool {
        self.object["spec"]["template"]["spec"]["tolerations"][0] == json!({"operator": "Exists"})
    }

    pub(super) fn uses_local_volumes(&self) -> bool {
        self.object["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"] == "local"
    }
}

pub(super) fn any_template(dice: &mut Dice, cluster: &str, kind: &str, index: usize, millicores: usize) -> Value {
    let is_daemon = kind == "DaemonSet";
    let memory = dice.pick(&["128Mi", "512Mi", "2Gi"]);
    let requests = (millicores > 0).then(|| json!({"cpu": format!("{millicores}m"), "memory": memory}));
    let port = if is_daemon { 9000 + index } else { 8080 };
    let container = json!({"name": "main", "image": "pause", "ports": [{"containerPort": port}], "resources": {"requests": requests}});
    let mut spec = json!({
        "containers": [container],
        "nodeSelector": {"cluster": cluster},
        "tolerations": any_tolerations(dice, is_daemon),
        "priorityClassName": dice.percent(30).then(|| dice.pick(&["low", "high", "high", "high-and-patient", "highest"])),
    });
    for chance in [60, 25] {
        if dice.hazard(if is_daemon { chance / 3 } else { chance }) {
            spec = merged(spec, &constraint(dice.pick(&CONSTRAINTS), &format!("w{index}")));
        }
    }
    if !is_daemon && dice.percent(8) {
        let claim = claim(dice.pick(&["zonal", "first-zone"]));
        spec["volumes"] = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]);
    }
    let labels = json!({NEVER_READY: dice.hazard(8).then_some("true")});
    json!({"metadata": {"labels": labels, "finalizers": dice.percent(8).then_some([FINALIZER])}, "spec": spec})
}

fn any_tolerations(dice: &mut Dice, is_daemon: bool) -> Vec<Value> {
    if is_daemon && !dice.hazard(70) {
        return vec![yaml("{operator: Exists}")];
    }
    let own = dice.percent(35).then(|| yaml(dice.pick(&TOLERATIONS)));
    // Pods leave a dead node at once, so that this is over before the question is asked.
    let brief = json!({"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
    let stays = is_daemon || own.as_ref().is_some_and(|it| it["key"].is_null());
    own.into_iter().chain((!stays).then_some(brief)).collect()
}

fn constraint(text: &str, app: &str) -> Value {
    let selector = |app: &str| format!("labelSelector: {{matchLabels: {{app: {app}}}}}");
    let words = [
        ("REQUIRED", "requiredDuringSchedulingIgnoredDuringExecution"),
        ("PREFERRED", "preferredDuringSchedulingIgnoredDuringExecution"),
        ("HOST", "kubernetes.io/hostname"),
        ("ZONE", ZONE),
        ("OWN", &selector(app)),
        ("FIRST", &selector("w0")),
    ];
    yaml(&words.iter().fold(text.to_owned(), |text, (word, meaning)| text.replace(word, meaning)))
}

pub(super) fn claim(class: &str) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}
