//! `what-if upgrade` and `lose`, and new nodes, on dumps.

use serde_json::{Value, json};

use crate::dumps::dump;
use crate::what_if_workloads::{expect_of, workload};
use crate::{Run, assert_has, folder};

const ZONE: &str = "topology.kubernetes.io/zone";
const THREE_ZONES: &str = "Node a-1: IN z1}}\nNode a-2: IN z2}}\nNode a-3: IN z3}}";
const BUDGET: &str = "PodDisruptionBudget web: spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}";

fn ask(settings: &str, cluster: &str, question: &str) -> Run {
    let cluster = dump(&cluster.replace("IN ", "metadata: {labels: {ZONE: ").replace("ZONE", ZONE));
    folder(settings, cluster).run(&format!("what-if {} --dump -", question.replace("ZONE", ZONE)))
}

#[track_caller]
fn expect(cluster: &str, question: &str, wanted: &[&str]) -> Value {
    expect_of(&ask("", cluster, &format!("{question} -o json")), wanted)
}

/// A Pod of `web` whose disk is in this zone.
fn with_disk(number: u8, node: &str, zone: &str, cpu: u8) -> String {
    let term = format!("{{matchExpressions: [{{key: ZONE, operator: In, values: [{zone}]}}]}}");
    format!(
        "Pod web-{number} {node} {cpu}: metadata: {{OF_STATEFUL_SET}}, spec: {{volumes: [{{name: x, persistentVolumeClaim: {{claimName: d{number}}}}}]}}
        PersistentVolumeClaim d{number}: spec: {{volumeName: d{number}}}
        PersistentVolume d{number}: spec: {{nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}}}"
    )
}

#[test]
fn an_upgrade_stops_at_the_node_whose_drain_does_not_end() {
    let cluster = format!("{THREE_ZONES}\nPod web-1 a-2 1\nPod web-2 a-3 1");
    let strict = format!("{cluster}\n{}", BUDGET.replace("maxUnavailable: 1", "minAvailable: 2"));
    assert_eq!(expect(&strict, "upgrade -l agentpool=a", &["web blocksDrain 2/2"])["upgrade"]["stopsAt"], "a-2");
    let answer = expect(&format!("{cluster}\n{BUDGET}"), "upgrade -l agentpool=a --max-surge 100%", &["web moves 2/2"]);
    assert_eq!(answer["upgrade"]["surges"], json!([{"zones": ["z1", "z2", "z3"], "breaks": false, "stopsAt": null}]));
    expect(&cluster, "upgrade -l agentpool=a --max-surge 100%", &["web down 2/2", "web moves 2/2"]);
    expect(&cluster, "upgrade -l agentpool=a --max-unavailable 1", &["web moves 2/2"]);
}

#[test]
fn the_zone_of_a_surge_node_can_decide_an_upgrade() {
    let nodes = "Node a-1: IN z1}}\nNode a-2: IN z2}}";
    let cluster = format!("{nodes}\n{}\n{}\n{BUDGET}", with_disk(0, "a-1", "z1", 1), with_disk(1, "a-1", "z1", 1));
    let answer =
        expect(&cluster, "upgrade -l agentpool=a", &["web pending 1/2 ?", "web blocksDrain 1/2 ?", "web moves 2/2 ?"]);
    let surges = json!([{"zones": ["z1"], "breaks": false, "stopsAt": null}, {"zones": ["z2"], "breaks": true, "stopsAt": "a-1"}]);
    assert_eq!(answer["upgrade"], json!({"stopsAt": "a-1", "surgeZoneDecides": true, "surges": surges}));
    assert_has(
        &ask("", &cluster, "upgrade -l agentpool=a").out,
        &["may stop at a-1", "if the surge nodes come up in z2"],
    );
    assert_eq!(ask("", &cluster, "upgrade -l agentpool=a --max-surge 2").status, 0);
}

#[test]
fn an_outage_asks_no_budget_and_a_stateful_set_keeps_its_pod() {
    let together = format!("{THREE_ZONES}\nPod web-1 a-1 1\nPod web-2 a-1 1\n{BUDGET}");
    expect(&together, "lose a-1", &["web down 2/2", "web moves 2/2"]);
    expect(&together, "drain a-1", &["web moves 2/2"]);
    let answer =
        expect(&format!("{THREE_ZONES}\n{}", with_disk(0, "a-1", "z1", 1)), "lose -l ZONE=z1", &["web stuck 0/1"]);
    assert_has(&answer["workloads"][0]["notes"].to_string(), &["Its disk d0 is in zone z1"]);
    let tolerant = format!("{THREE_ZONES}\nPod web-1 a-1 1: spec: {{tolerations: [{{operator: Exists}}]}}");
    expect(&format!("{tolerant}\nPod agent-1 a-1 1: metadata: {{OF_DAEMON_SET}}"), "lose a-1", &["web stuck 0/1"]);
}

#[test]
fn no_new_node_is_promised_in_a_lost_zone() {
    let spread = "spec: {topologySpreadConstraints: [{maxSkew: 1, topologyKey: ZONE, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]}";
    let cluster =
        format!("{THREE_ZONES}\nPod web-1 a-1 1: {spread}\nPod web-2 a-2 1: {spread}\nPod web-3 a-3 1: {spread}");
    let answer = expect(&cluster, "lose -l ZONE=z1", &["web pending 2/3"]);
    assert_eq!((&answer["nodesNeeded"], &answer["workloads"][0]["autoscalerMayHelp"]), (&json!([]), &json!(false)));
    assert_has(&answer["workloads"][0]["notes"].to_string(), &["No new node"]);
    expect(&cluster, "lose -l ZONE=z1 --add-nodes 1 --like a-1", &["web pending 2/3"]);
    let answer = expect(&cluster, "lose a-1", &["web pending 2/3"]);
    assert_eq!(answer["nodesNeeded"], json!([{"pool": "a", "zone": "z1", "nodes": 1, "like": "a-1"}]));
}

#[test]
fn each_value_is_a_case_with_the_keys_of_one_forecast() {
    let cluster = format!("{THREE_ZONES}\n{}\nPod api-1 a-3 1", with_disk(0, "a-2", "z2", 1));
    let json =
        |question: &str| serde_json::from_str::<Value>(&ask("", &cluster, &format!("{question} -o json")).out).unwrap();
    let mut cases = json("lose --each ZONE")["cases"].take();
    assert_eq!(cases.as_array().unwrap().len(), 3);
    assert_eq!(cases[1].as_object_mut().unwrap().remove("value"), Some(json!("z2")));
    assert_eq!(cases[1], json("lose -l ZONE=z2"));
    let run = ask("", &cluster, "lose --each kubernetes.io/hostname");
    assert_eq!(run.status, 1);
    assert_has(&run.out, &["a-1  a-2                 a-3\nStatefulSet shop/web  ok   0 of 1 left, stuck  ok"]);
    assert_has(
        &ask("", &cluster, "lose --each ZONE -o markdown").out,
        &["| StatefulSet shop/web | ok | 0 of 1 left, stuck | ok |"],
    );
}

#[test]
fn a_new_node_gets_its_daemon_sets_and_the_count_is_the_least() {
    let pods = String::from_iter((1..=6).map(|number| format!("\nPod web-{number} a-{} 1", number % 2 + 1)));
    let cluster = format!("Node a-1\nNode a-2\n{}\n{BUDGET}{pods}", workload("DaemonSet agent", "1", "", ""));
    let count = |flags: &str| {
        let answer =
            expect(&cluster, &format!("drain -l agentpool=a --add-nodes auto --like a-1{flags}"), &["web moves 6/6"]);
        (answer["nodesNeeded"][0]["pool"].clone(), answer["nodesNeeded"][0]["nodes"].clone())
    };
    assert_eq!(count(""), (json!("a"), json!(2)));
    assert_eq!(count(" --allocatable cpu=2,memory=16Gi --node-labels agentpool=new"), (json!("new"), json!(6)));
    let tainted = ask("", &cluster, "drain -l agentpool=a --add-nodes auto --like a-1 --node-taints x=y:NoSchedule");
    assert_has(&tainted.out, &["No new node like the one that you chose"]);
    let apart = workload("Deployment api", "100m", "replicas: 0,", "hostNetwork: true,")
        .replace("name: main,", "name: main, ports: [{containerPort: 80}],");
    let answer =
        expect(&format!("Node a-1\n{apart}"), "scale deploy/api --replicas 12 --add-nodes auto", &["api fits 12/12"]);
    assert_eq!(answer["nodesNeeded"][0]["nodes"], 11);
}

#[test]
fn a_new_node_passes_our_admission() {
    let (cluster, question) =
        ("Node a-1\nPod web-1 a-1 1", "drain a-1 --add-nodes 1 --like a-1 --node-labels sku=gpu -s s.yaml -o json");
    let tainting =
        |label: &str| format!("nodes: {{addTaints: {{match: {{labels: {label}}}, taints: 'gpu:NoSchedule'}}}}");
    expect_of(&ask(&tainting("sku=gpu"), cluster, question), &["web pending 0/1"]);
    expect_of(&ask(&tainting("sku=other"), cluster, question), &["web moves 1/1"]);
}

#[test]
fn a_mistake_names_the_way_out() {
    for (question, words) in [
        ("upgrade", "no node is given"),
        ("upgrade a-1 --max-surge 0", "add --max-unavailable 1"),
        ("upgrade a-1 --max-surge 1 --max-unavailable 1", "only one of"),
        ("upgrade a-1 --max-surge 1.5", "a share of the pool such as 33%"),
        ("lose --each topology.kubernetes.io/zoen", "Did you mean topology.kubernetes.io/zone?"),
        ("lose --each ZONE=z1", "use -l"),
        ("drain a-1 --each ZONE", "only with `what-if lose`"),
        ("drain a-1 --add-nodes 2", "add --like NODE"),
        ("drain a-1 --add-nodes some --like a-1", "write auto"),
        ("drain a-1 --add-nodes 2 --like a-9", "there is no node a-9"),
        ("drain a-1 --add-nodes 2 --like a-1 --allocatable cpus=4", "write cpu"),
        ("drain a-1 --add-nodes 2 --like a-1 --allocatable memory=16GB", "16GB is not a quantity"),
        ("drain a-1 --add-nodes 2 --like a-1 --node-labels gpu", "write KEY=VALUE"),
        ("drain a-1 --add-nodes 2 --like a-1 --node-taints gpu=true", "the effect is missing"),
    ] {
        let run = ask("", THREE_ZONES, question);
        assert_eq!(run.status, 2, "{question}");
        assert_has(&run.err, &[words]);
    }
}
