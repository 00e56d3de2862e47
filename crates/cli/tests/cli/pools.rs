//! `pools`, on dumps.

use serde_json::{Value, json};

use crate::dumps::dump;
use crate::{Run, assert_has, folder};

const CLUSTER: &str = "
    Node gpu-1: spec: {taints: [{key: sku, effect: NoSchedule}]}, status: {allocatable: {nvidia.com/gpu: 1}}
    Node gpu-2: spec: {taints: [{key: sku, effect: NoSchedule}, {key: repair, effect: NoSchedule}]}
    Node gpu-3: spec: {unschedulable: true}
    Node eks-1: metadata: {labels: {agentpool: null, eks.amazonaws.com/nodegroup: workers, zone: z}}
    Node gke-1: metadata: {labels: {agentpool: null, cloud.google.com/gke-nodepool: default-pool, zone: z}}
    Node karpenter-1: metadata: {labels: {karpenter.sh/nodepool: spot}}
    Node bare-1: metadata: {labels: {agentpool: null}}
    DaemonSet logs
    Pod any-1 gpu-1 3: spec: {tolerations: [{operator: Exists}]}
    Pod proxy-1 gpu-1 0: metadata: {OF_DAEMON_SET}, spec: {tolerations: [{operator: Exists}]}
    Pod web-1 eks-1 1: spec: {nodeSelector: {zone: z}}
    Pod api-1 eks-1 1";

fn pools(flags: &str) -> Run {
    folder("", dump(CLUSTER)).run(format!("pools -f in.yaml {flags}").trim())
}

fn names(list: &Value) -> Value {
    list.as_array().unwrap().iter().map(|it| it["name"].clone()).collect()
}

#[test]
fn it_knows_each_clouds_label_and_points_out_what_is_odd() {
    let answer: Value = serde_json::from_str(&pools("-o json").out).unwrap();
    assert_eq!(names(&answer["pools"]), json!(["default-pool", "gpu", "spot", "workers", null]));
    assert_eq!(names(&answer["tolerateEverything"]), json!(["any"]));
    let gpu = &answer["pools"][1];
    assert_eq!(gpu["taints"], json!(["sku:NoSchedule"]));
    assert_eq!(gpu["resources"][0], json!({"resource": "cpu", "requested": "3", "allocatable": "12", "percent": 25}));
    assert_eq!(
        ["workloads", "withoutGpu", "missingDaemonSets"].map(|key| names(&gpu[key])),
        [json!(["proxy", "any"]), json!(["any"]), json!(["logs"])]
    );
    let odd = json!([{"node": "gpu-2", "extra": ["repair:NoSchedule"], "missing": []}, {"node": "gpu-3", "extra": [], "missing": ["sku:NoSchedule"]}]);
    assert_eq!(gpu["oddNodes"], odd);

    let by_zone: Value = serde_json::from_str(&pools("--by zone -o json").out).unwrap();
    assert_eq!(by_zone["pools"][0]["nodes"], json!(["eks-1", "gke-1"]));
    let spot: Value = serde_json::from_str(&pools("spot -o json").out).unwrap();
    assert_eq!(names(&spot["pools"][0]["mayRun"]), json!(["logs", "any", "api"]));
}

#[test]
fn it_draws_bars_within_80_columns_and_suggests_a_misspelt_name() {
    let overview = pools("").out;
    assert_has(&overview, &["█████░░░░░░░░░░░░░░░  25%  3 of 12"]);
    assert!(overview.lines().all(|line| line.chars().count() <= 80), "{overview}");
    for (flags, words) in [("gpus", "Did you mean gpu?"), ("--by zoen", "Did you mean zone?")] {
        assert_eq!(pools(flags).status, 2);
        assert_has(&pools(flags).err, &[words]);
    }
}
