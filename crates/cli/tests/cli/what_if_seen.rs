//! Small forms of what generated clusters showed on a real control plane.

use serde_json::Value;

use crate::dumps::dump;
use crate::folder;

const TWO_NODES: &str = "Node a-1\nNode b-1";
/// The deletion is newer than any other time in the dump.
const HELD: &str =
    "deletionTimestamp: '2030-01-01T00:00:00Z', deletionGracePeriodSeconds: 0, finalizers: [example.com/keep]";

/// Each harm as `name effect`, with `?` if it depends on the order.
#[track_caller]
fn harms(cluster: &str, question: &str) -> Vec<String> {
    let run = folder("", dump(cluster)).run(&format!("what-if {question} -f in.yaml -o json"));
    let answer: Value = serde_json::from_str(&run.out).unwrap_or_else(|_| panic!("{}", run.err));
    let entries = answer["workloads"].as_array().unwrap().iter().filter(|it| it["effect"] != "moves");
    let line = |it: &Value| {
        let doubt = if it["dependsOnOrder"] == true { " ?" } else { "" };
        format!("{} {}{doubt}", it["name"], it["effect"]).replace('"', "")
    };
    entries.map(line).collect()
}

#[test]
fn a_pod_that_has_stopped_and_that_a_finalizer_keeps_blocks_a_drain_and_takes_no_room() {
    let cluster = format!(
        "{TWO_NODES}
        Pod old-1 a-1 4: metadata: {{{HELD}}}, status: {{phase: Failed}}
        Pod web-1 b-1 4"
    );
    assert_eq!(harms(&cluster, "drain a-1"), ["old blocksDrain"]);
    assert_eq!(harms(&cluster, "drain b-1"), [""; 0]);
}

#[test]
fn a_pod_that_a_quota_has_refused_can_take_what_a_replacement_needs() {
    let cluster = |replicas: u8| {
        format!(
            "{TWO_NODES}
            ResourceQuota all: spec: {{hard: {{pods: 2}}}}
            Pod web-1 a-1 1
            StatefulSet db: spec: {{replicas: {replicas}}}
            Pod db-0 b-1 1: metadata: {{OF_STATEFUL_SET}}"
        )
    };
    assert_eq!(harms(&cluster(1), "drain a-1"), [""; 0]);
    assert_eq!(harms(&cluster(2), "drain a-1"), ["web refused ?"]);
}

#[test]
fn a_pod_cannot_preempt_on_the_node_of_a_lower_pod_that_it_must_be_near() {
    let near = "{topologyKey: zone, labelSelector: {matchLabels: {app: cache}}}";
    let cluster = |priority: u8| {
        format!(
            "Node a-1: metadata: {{labels: {{zone: z}}}}
            Node b-1: metadata: {{labels: {{zone: z}}}}
            Pod web-1 a-1 2: spec: {{priority: 10, affinity: {{podAffinity: {{REQUIRED: [{near}]}}}}}}
            Pod cache-1 b-1 1: spec: {{priority: {priority}}}
            Pod filler-1 b-1 3"
        )
    };
    assert_eq!(harms(&cluster(5), "drain a-1"), ["web pending"]);
    assert_eq!(harms(&cluster(10), "drain a-1"), ["filler pending"]);
}

#[test]
fn a_job_whose_pod_comes_back_to_a_taint_fails_a_second_time() {
    let brief = "tolerations: [{key: sku, operator: Exists, effect: NoExecute, tolerationSeconds: 60}]";
    let cluster = |limit: u8| {
        format!(
            "{TWO_NODES}
            Pod filler-1 b-1 2
            Job etl: spec: {{backoffLimit: {limit}, template: {{spec: {{{brief}}}}}}}
            Pod etl-1 a-1 1: metadata: {{OF_JOB}}, spec: {{{brief}}}"
        )
    };
    assert_eq!(harms(&cluster(1), "taint nodes a-1 sku:NoExecute"), ["etl lost"]);
    assert_eq!(harms(&cluster(2), "taint nodes a-1 sku:NoExecute"), [""; 0]);
}

#[test]
fn a_pending_pod_can_start_before_the_pods_of_a_deleted_node_are_removed() {
    let apart = "{topologyKey: zone, labelSelector: {matchLabels: {app: web}}}";
    let spec = format!("spec: {{affinity: {{podAntiAffinity: {{REQUIRED: [{apart}]}}}}}}");
    let cluster = format!(
        "Node a-1: metadata: {{labels: {{zone: z}}}}
        Node b-1: metadata: {{labels: {{zone: z}}}}
        Deployment web: spec: {{replicas: 2, template: {{{spec}}}}}
        Pod web-1 a-1 1: {spec}
        Pod web-2 - 1: {spec}"
    );
    assert_eq!(harms(&cluster, "delete nodes a-1"), ["web down ?", "web gainsNodes"]);
}

#[test]
fn a_stateful_set_that_cannot_begin_its_rollout_loses_no_pod() {
    let on_a = "nodeSelector: {agentpool: a}";
    let cluster = |policy: &str, broken: u8| {
        let pod = |number: u8| {
            let (deletion, phase) = if number == broken { (HELD, "Failed") } else { ("", "Running") };
            format!(
                "Pod db-{number} a-1 1: metadata: {{OF_STATEFUL_SET, {deletion}}}, spec: {{{on_a}}}, status: {{phase: {phase}}}"
            )
        };
        let spec = format!("replicas: 2, podManagementPolicy: {policy}, template: {{spec: {{{on_a}}}}}");
        format!("{TWO_NODES}\nStatefulSet db: spec: {{{spec}}}\n{}\n{}", pod(0), pod(1))
    };
    let taint = "taint nodes a-1 sku:NoSchedule";
    assert_eq!(harms(&cluster("OrderedReady", 0), taint), [""; 0]);
    assert_eq!(harms(&cluster("Parallel", 1), taint), [""; 0]);
    assert_eq!(harms(&cluster("Parallel", 0), taint), ["db pending"]);
}

#[test]
fn a_pod_that_moves_can_take_the_room_that_another_deployment_needs_to_surge() {
    let on_b = "nodeSelector: {agentpool: b}";
    let cluster = format!(
        "{TWO_NODES}
        Pod api-1 a-1 1
        Pod web-1 b-1 2: spec: {{{on_b}}}
        Pod web-2 b-1 0: metadata: {{{HELD}}}, spec: {{{on_b}}}, status: {{phase: Failed}}"
    );
    assert_eq!(harms(&cluster, "taint nodes a-1 sku:NoSchedule"), ["web pending"]);
}

#[test]
fn a_deployment_whose_pods_are_refused_already_loses_nothing_at_its_next_rollout() {
    let cluster = |replicas: u8| {
        format!(
            "{TWO_NODES}
            ResourceQuota all: spec: {{hard: {{pods: 1}}}}
            Deployment web: spec: {{replicas: {replicas}}}
            Pod web-1 a-1 1"
        )
    };
    assert_eq!(harms(&cluster(2), "taint nodes a-1 sku:NoSchedule"), [""; 0]);
    assert_eq!(harms(&cluster(1), "taint nodes a-1 sku:NoSchedule"), ["web refused"]);
}

#[test]
fn a_deployment_that_recreates_waits_for_its_pod_on_a_dead_node() {
    let cluster = |strategy: &str| {
        format!(
            "{TWO_NODES}
            Node c-1: status: {{conditions: [{{type: Ready, status: Unknown}}]}}
            Deployment web: spec: {{replicas: 1, strategy: {{type: {strategy}}}}}
            Pod web-1 a-1 1
            Pod web-2 c-1 1: metadata: {{deletionTimestamp: '2030-01-01T00:00:00Z'}}"
        )
    };
    assert_eq!(harms(&cluster("Recreate"), "taint nodes a-1 sku:NoSchedule"), ["web stuck"]);
    assert_eq!(harms(&cluster("RollingUpdate"), "taint nodes a-1 sku:NoSchedule"), [""; 0]);
}

#[test]
fn a_budget_that_shares_a_pod_with_another_goes_by_its_stale_status() {
    let budget = |name: &str, apps: &str| {
        let selector = format!("selector: {{matchExpressions: [{{key: app, operator: In, values: [{apps}]}}]}}");
        format!("PodDisruptionBudget {name}: spec: {{minAvailable: 1, {selector}}}, status: {{currentHealthy: 1}}")
    };
    let cluster = format!("{TWO_NODES}\nPod web-1 a-1 1\nPod db-1 b-1 1\n{}", budget("shared", "web, db"));
    assert_eq!(harms(&cluster, "drain a-1"), [""; 0]);
    assert_eq!(harms(&format!("{cluster}\n{}", budget("own", "db")), "drain a-1"), ["web blocksDrain"]);
}

#[test]
fn a_workload_that_had_no_scheduled_pod_cannot_go_down() {
    let pinned = "spec: {tolerations: [{operator: Exists}]}";
    let cluster = format!("Node a-1\nPod web-1 - 1: {pinned}\nPod web-2 - 9: {pinned}");
    assert_eq!(harms(&cluster, "upgrade a-1 --max-unavailable 1"), [""; 0]);
}

#[test]
fn a_workload_that_loses_its_only_place_is_harmed_whichever_of_its_pods_would_have_got_it() {
    let cluster = "Node a-1
        Node b-1
        Pod web-1 b-1 4
        StatefulSet db: spec: {replicas: 2, podManagementPolicy: Parallel}
        Pod db-0 a-1 3: metadata: {OF_STATEFUL_SET, deletionTimestamp: '2030-01-01T00:00:00Z'}
        Pod db-1 - 3: metadata: {OF_STATEFUL_SET}";
    assert_eq!(harms(cluster, "delete nodes a-1"), ["db pending"]);
}

#[test]
fn the_room_that_a_terminating_pod_leaves_counts_as_room_to_surge() {
    let cluster = format!(
        "{TWO_NODES}
        Pod web-1 b-1 3
        Pod old-1 a-1 3: metadata: {{deletionTimestamp: '2030-01-01T00:00:00Z', deletionGracePeriodSeconds: 30}}"
    );
    assert_eq!(harms(&cluster, "taint nodes a-1 sku:NoSchedule"), ["web pending"]);
}
