//! `what-if`, on dumps.

use serde_json::{Value, json};

use crate::dumps::dump;
use crate::{Run, assert_has, folder};

const EVICT: &str = "taint nodes -l agentpool=a sku=gpu:NoExecute";
const KEEP_OFF: &str = "taint nodes a-1 sku=gpu:NoSchedule";
const DRAIN: &str = "drain -l agentpool=a";
const TWO_POOLS: &str = "Node a-1\nNode b-1\n";
const APART: &str = "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}";

fn ask(settings: &str, cluster: &str, question: &str) -> Run {
    folder(settings, dump(cluster)).run(&format!("what-if {question} -f in.yaml"))
}

/// Each entry as `name effect pods`, with its time unless that is now, and with `?` if it depends on the order.
#[track_caller]
fn expect(cluster: &str, question: &str, wanted: &[&str]) -> Value {
    expect_with("", cluster, question, wanted)
}

#[track_caller]
fn expect_with(settings: &str, cluster: &str, question: &str, wanted: &[&str]) -> Value {
    let run =
        ask(settings, cluster, &format!("{question} -o json{}", if settings.is_empty() { "" } else { " -s s.yaml" }));
    let answer: Value = serde_json::from_str(&run.out).unwrap_or_else(|_| panic!("{}", run.err));
    let entry = |it: &Value| {
        let [name, effect, when] = ["name", "effect", "when"].map(|key| it[key].as_str().unwrap());
        let when = match when {
            "now" => String::new(),
            "later" => format!(" {}s", it["afterSeconds"]),
            when => format!(" {when}"),
        };
        format!(
            "{name} {effect} {}{when}{}",
            it["pods"].as_array().unwrap().len(),
            if it["dependsOnOrder"] == true { " ?" } else { "" }
        )
    };
    assert_eq!(Vec::from_iter(answer["workloads"].as_array().unwrap().iter().map(entry)), wanted, "{}", run.out);
    let breaks = wanted.iter().any(|it| !it.contains(" moves ") && !it.contains(" gainsNodes "));
    assert_eq!(run.status, i32::from(breaks));
    answer
}

#[test]
fn it_counts_capacity_and_says_where_an_autoscaler_would_help() {
    let cluster = "Node a-1\nNode a-2\nNode b-1\nPod web-1 a-1 2\nPod web-2 a-1 2\nPod web-3 a-2 2";
    let answer = expect(cluster, EVICT, &["web pending 1", "web down 3", "web moves 2"]);
    let pending = &answer["workloads"][0];
    let obstacles: Vec<_> = pending["obstacles"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["detail"], it["nodeCount"]))
        .collect();
    assert_eq!(obstacles, [r#""sku=gpu:NoExecute" 2"#, r#""cpu" 1"#]);
    assert_eq!(answer["nodesNeeded"], json!([{"pool": "b", "zone": null, "nodes": 1, "like": "b-1"}]));
    expect(
        cluster,
        "taint nodes -l agentpool=a sku=gpu:NoSchedule",
        &["web pending 1 nextRollout", "web moves 2 nextRollout"],
    );
    expect(cluster, "taint nodes a-2 sku=gpu:PreferNoSchedule", &[]);
}

#[test]
fn only_what_can_go_either_way_depends_on_the_order() {
    let leaving = "Node a-1\nNode b-1\nNode b-2\nPod big-1 a-1 3\nPod small-1 a-1 500m\n";
    expect(leaving, DRAIN, &["big moves 1", "small moves 1"]);
    // If the small Pods take one node each, the big one fits on neither.
    let crowded = format!("{leaving}Pod small-2 a-1 500m\nPod stays-1 b-1 1\nPod stays-2 b-2 1");
    expect(&crowded, DRAIN, &["big pending 1 ?", "small down 2", "big moves 1 ?", "small moves 2"]);
    let apart = format!(
        "Node a-1\nNode a-2\nNode b-1\nPod web-1 a-1 1: spec: {{{APART}}}\nPod web-2 a-2 1: spec: {{{APART}}}\n"
    );
    expect(&apart, DRAIN, &["web pending 1", "web down 2 ?", "web moves 1 ?"]);
    expect(&format!("{apart}Node b-2"), DRAIN, &["web down 2 ?", "web moves 2 ?"]);
}

#[test]
fn it_evicts_what_kubernetes_evicts_and_says_when() {
    let cluster = format!(
        "{TWO_POOLS}Pod bare a-1 0: metadata: {{ownerReferences: null}}
        Pod tolerant-1 a-1 0: spec: {{tolerations: [{{key: sku, operator: Exists}}]}}
        Pod timed-1 a-1 0: spec: {{tolerations: [{{key: sku, operator: Exists, effect: NoExecute, tolerationSeconds: 60}}]}}
        Pod static-1 a-1 0: metadata: {{ownerReferences: null, annotations: {{kubernetes.io/config.mirror: x}}}}
        Pod done-1 a-1 0: status: {{phase: Succeeded}}
        Job once: spec: {{backoffLimit: 0, template: {{spec: {{}}}}}}
        Pod once-1 a-1 0: metadata: {{OF_JOB}}
        Job again: spec: {{template: {{spec: {{}}}}}}
        Pod again-1 a-1 0: metadata: {{OF_JOB}}
        CronJob nightly: spec: {{jobTemplate: {{spec: {{template: {{spec: {{nodeSelector: {{agentpool: a}}}}}}}}}}}}"
    );
    expect(
        &cluster,
        EVICT,
        &["nightly pending 0 nextPod", "once lost 1", "bare lost 1", "again moves 1", "timed moves 1 60s"],
    );
    expect(&cluster, KEEP_OFF, &["nightly pending 0 nextPod", "timed moves 1 nextRollout"]);
}

#[test]
fn a_higher_priority_preempts_and_its_possible_victims_are_named() {
    let cluster =
        "Node a-1\nNode b-1\nNode b-2\nPod vital-1 a-1 3: spec: {priority: 10}\nPod low-1 b-1 3\nPod other-1 b-2 3";
    let answer = expect(cluster, DRAIN, &["low pending 1 ?", "other pending 1 ?", "vital moves 1"]);
    assert_eq!(
        Vec::from_iter(answer["mayBePreempted"].as_array().unwrap().iter().map(|it| &it["name"])),
        ["low", "other"]
    );
    expect(&cluster.replace("priority: 10", "priority: 10, preemptionPolicy: Never"), DRAIN, &["vital pending 1"]);
}

#[test]
fn replacement_pods_take_disks_and_devices() {
    let volume = |n| {
        format!(
            "PersistentVolume v{n}: spec: {{csi: {{driver: d, volumeHandle: v{n}}}}}
            PersistentVolumeClaim c{n}: spec: {{volumeName: v{n}}}
            Pod db-{n} a-1 0: spec: {{volumes: [{{name: data, persistentVolumeClaim: {{claimName: c{n}}}}}]}}\n"
        )
    };
    let disks = format!(
        "{TWO_POOLS}CSINode b-1: spec: {{drivers: [{{name: d, allocatable: {{count: 1}}}}]}}\n{}{}",
        volume(1),
        volume(2)
    );
    expect(&disks, DRAIN, &["db pending 1", "db down 2", "db moves 1"]);
    let claim = "spec: {resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]}";
    let devices = format!(
        "{TWO_POOLS}DeviceClass gpu\nResourceSlice one: spec: {{driver: d, nodeName: b-1, devices: [{{name: gpu-0}}]}}
        ResourceClaimTemplate gpu: spec: {{spec: {{devices: {{requests: [{{exactly: {{deviceClassName: gpu}}}}]}}}}}}
        Pod ml-1 a-1 0: {claim}\nPod ml-2 a-1 0: {claim}"
    );
    expect(&devices, DRAIN, &["ml pending 1", "ml down 2", "ml moves 1"]);
}

#[test]
fn a_daemon_set_goes_by_its_template_and_a_removal_opens_nodes() {
    let cluster = format!(
        "{TWO_POOLS}DaemonSet logs\nPod logs-1 a-1 0: metadata: {{OF_DAEMON_SET}}, spec: {{tolerations: [{{operator: Exists}}]}}
        DaemonSet proxy: spec: {{template: {{spec: {{tolerations: [{{operator: Exists}}]}}}}}}
        Pod unseen-1 a-1 0: metadata: {{OF_DAEMON_SET}}"
    );
    expect(&cluster, EVICT, &["logs missesNodes 1", "unseen missesNodes 1"]);
    expect(&cluster, KEEP_OFF, &["logs missesNodes 1 nextRollout", "unseen missesNodes 1 nextRollout"]);
    expect(&cluster, DRAIN, &[]);

    let tainted = "Node a-1: spec: {taints: [{key: sku, value: gpu, effect: NoSchedule}]}\nNode b-1\nDaemonSet logs\nPod full-1 b-1 4\nPod waits-1 - 1";
    for removal in ["sku-", "sku:NoSchedule-", "sku=gpu:NoSchedule-"] {
        expect(
            tainted,
            &format!("taint node a-1 {removal}"),
            &["waits gainsNodes 1", "logs gainsNodes 0", "full gainsNodes 0"],
        );
    }
    let put_back = "nodes: {addTaints: {match: {labels: agentpool=a}, taints: 'sku=gpu:NoSchedule'}}";
    let other = "nodes: {gates: {name: g, readyWhen: {labels: agentpool}, taints: 'g:NoSchedule'}}";
    assert_has(
        &expect_with(put_back, tainted, "taint node a-1 sku-", &[])["notes"].to_string(),
        &["When you change the taints of a-1, the settings change them too"],
    );
    expect_with(
        other,
        tainted,
        "taint node a-1 sku-",
        &["waits gainsNodes 1", "logs gainsNodes 0", "full gainsNodes 0"],
    );
}

#[test]
fn a_replacement_pod_has_its_templates_tolerations_and_those_of_the_settings() {
    let pod = "Pod web-1 a-1 1: spec: {tolerations: [{key: spot, operator: Exists}]}";
    let cluster =
        format!("Node a-1\nNode b-1: spec: {{taints: [{{key: spot, effect: NoSchedule}}]}}\nDeployment web\n{pod}");
    assert_has(
        &expect(&cluster, DRAIN, &["web pending 1"]).to_string(),
        &["comes from neither its template nor the settings"],
    );
    expect_with("pods: {rules: {tolerations: spot}}", &cluster, DRAIN, &["web moves 1"]);
    let guarded = cluster.replace("Deployment web\n", "");
    expect_with("pods: {reservedTaints: {taint: 'spot:NoSchedule'}}", &guarded, DRAIN, &["web lost 1"]);
}

#[test]
fn a_budget_blocks_a_drain_that_it_would_never_let_end() {
    let budget = |name: &str, rule: &str| {
        format!("PodDisruptionBudget {name}: spec: {{selector: {{matchLabels: {{app: web}}}}, {rule}}}\n")
    };
    let (roomy, tight) =
        (format!("{TWO_POOLS}Pod web-1 a-1 1\nPod web-2 a-1 1\n"), "Node a-1\nPod web-1 a-1 1\nPod web-2 a-1 1\n");
    expect(&(roomy.clone() + &budget("one", "maxUnavailable: 1")), DRAIN, &["web moves 2"]);
    let blocked = expect(&(roomy.clone() + &budget("all", "minAvailable: 100%")), DRAIN, &["web blocksDrain 2"]);
    assert_eq!(blocked["workloads"][0]["disruptionBudgets"][0], "all");
    expect(
        &(roomy.clone() + &budget("all", "minAvailable: 2")),
        &format!("{DRAIN} --disable-eviction"),
        &["web down 2", "web moves 2"],
    );
    expect(
        &(roomy + &budget("one", "maxUnavailable: 1") + &budget("two", "maxUnavailable: 2")),
        DRAIN,
        &["web blocksDrain 2"],
    );
    expect(&(tight.to_owned() + &budget("one", "maxUnavailable: 1")), DRAIN, &["web pending 1", "web blocksDrain 1"]);
}

#[test]
fn a_drain_names_empty_dirs_and_pods_that_come_back_and_takes_kubectls_flags() {
    let cluster = format!(
        "{TWO_POOLS}Pod web-1 a-1 1: spec: {{volumes: [{{name: cache, emptyDir: {{}}}}]}}\nPod any-1 a-1 1: spec: {{tolerations: [{{operator: Exists}}]}}"
    );
    let run = ask(
        "",
        &cluster,
        "drain node/a-1 --ignore-daemonsets --delete-emptydir-data=true --force --grace-period -1 --timeout=5m",
    );
    assert_has(&run.out, &["deleted:\n  shop/web-1 on a-1: cache", "drained node:\n  shop/any-1 on a-1"]);
    expect(&cluster, "drain a-1 --pod-selector app=web", &["web moves 1"]);
}

#[test]
fn the_fix_keeps_the_daemon_sets_and_the_named_workloads_and_gives_the_order() {
    let timed = "spec: {template: {spec: {tolerations: [{key: sku, operator: Exists, effect: NoExecute, tolerationSeconds: 5}]}}}";
    let cluster = format!(
        "{TWO_POOLS}DaemonSet logs\nDaemonSet timed: {timed}\nPod logs-1 a-1 0: metadata: {{OF_DAEMON_SET}}\nPod web-1 a-1 1: spec: {{nodeSelector: {{agentpool: a}}}}"
    );
    assert_has(&ask("", &cluster, &format!("{EVICT} --fix")).err, &["may still be harmed: Deployment shop/web"]);
    let fix = ask("", &cluster, &format!("{EVICT} --fix --keep shop/deploy/web"));
    let places = [
        "placement apply",
        "rollout restart daemonset/logs -n shop",
        "rollout restart deployment/web",
        "kubectl taint nodes",
    ]
    .map(|it| fix.err.find(it).unwrap());
    assert!(fix.status == 0 && places.is_sorted(), "{}", fix.err);
    expect_with(&fix.out, &cluster, EVICT, &["web moves 1"]);

    let written = folder("# mine\npods:\n  rules:\n  - {name: own, tolerations: a}\n", dump(&cluster));
    assert_eq!(written.run(&format!("what-if {EVICT} -f in.yaml --fix --write s.yaml")).status, 0);
    assert_has(
        &std::fs::read_to_string(written.0.path().join("s.yaml")).unwrap(),
        &["# mine", "name: own", "DaemonSet/logs"],
    );
    let dying = ask("", &cluster, "taint node a-1 node.kubernetes.io/out-of-service:NoExecute --fix");
    assert_eq!((dying.status, dying.out.as_str()), (1, ""));
}

#[test]
fn each_mistake_gets_its_cause_and_the_next_step() {
    for (question, words) in [
        ("taint nodes a-1", "name a taint"),
        ("taint nodes a-1 sku=gpu", "the effect is missing"),
        ("taint nodes a-1 sku=gpu:NoExec", "NoExecute"),
        ("taint nodes sku:NoSchedule", "name the nodes"),
        ("taint nodes a-1 sku-", "none of these nodes has the taint sku"),
        ("taint nodes a-1 k=1:NoSchedule k=2:NoSchedule", "only one taint"),
        ("drain -l agentpol=a", "Did you mean agentpool=a?"),
        ("drain agentpool=a", "use -l"),
        ("drain a-1 --pod-selector app=legder", "selects no Pod"),
        ("taint nodes a-1 k- k:NoSchedule", "cannot add and remove"),
        ("delete node a1", "Did you mean a-1?"),
        ("drain a-1 --fix", "remove --fix"),
        ("taint nodes a-1 sku:NoSchedule --fix --keep web", "deployment/web"),
    ] {
        let run = ask("", TWO_POOLS, question);
        assert_eq!(run.status, 2, "{question}");
        assert_has(&run.err, &[words]);
    }
}

#[test]
fn a_next_pod_needs_its_templates_room_and_its_volumes() {
    let volume = "PersistentVolume v: spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: agentpool, operator: In, values: [a]}]}]}}}";
    let scaled = "StatefulSet db: spec: {replicas: 0, volumeClaimTemplates: [{metadata: {name: data}}]}";
    expect(
        &format!("{TWO_POOLS}{volume}\nPersistentVolumeClaim data-db-0: spec: {{volumeName: v}}\n{scaled}"),
        DRAIN,
        &["db pending 0 nextPod"],
    );

    let large = "template: {spec: {containers: [{name: main, resources: {requests: {cpu: 8}}}]}}";
    let nodes = "Node a-1: status: {allocatable: {cpu: 16}}\nNode b-1\n";
    expect(
        &format!("{nodes}CronJob big: spec: {{jobTemplate: {{spec: {{{large}}}}}}}"),
        DRAIN,
        &["big pending 0 nextPod"],
    );
    expect(
        &format!("{nodes}StatefulSet db: spec: {{{large}}}\nPod db-0 a-1 1: metadata: {{OF_STATEFUL_SET}}"),
        DRAIN,
        &["db pending 1"],
    );

    let user = "volumes: [{name: data, persistentVolumeClaim: {claimName: shared}}]";
    let pods = format!(
        "{TWO_POOLS}Pod goes-1 a-1 1: spec: {{{user}}}\nPod stays-1 a-1 1: spec: {{{user}, tolerations: [{{operator: Exists}}]}}"
    );
    assert_has(
        &expect(&pods, EVICT, &["goes moves 1"])["notChecked"].to_string(),
        &["some checks were not possible for Deployment shop/goes"],
    );
    expect(
        &format!("{pods}\nPersistentVolumeClaim shared: spec: {{accessModes: [ReadWriteOnce]}}"),
        EVICT,
        &["goes pending 1"],
    );
}

#[test]
fn the_steps_of_a_fix_can_be_run_as_they_are_printed() {
    let run = ask(
        "",
        &format!("{TWO_POOLS}DaemonSet logs: spec: {{updateStrategy: {{type: OnDelete}}}}"),
        "taint node a-1 sku:noexecute --fix",
    );
    assert_has(
        &run.err,
        &["A restart does not replace the Pods of DaemonSet shop/logs", "kubectl taint nodes a-1 'sku:NoExecute'"],
    );
    assert!(!run.err.contains("rollout status"));
}

#[test]
fn a_misspelt_workload_to_keep_gets_a_suggestion() {
    let cluster = format!("{TWO_POOLS}Pod ledger-1 a-1 1");
    let keep = |name: &str| ask("", &cluster, &format!("{EVICT} --fix --keep {name}"));
    let misspelt = keep("deployment/legder");
    assert_eq!(misspelt.status, 2);
    assert_has(&misspelt.err, &["there is no deployment legder. Did you mean ledger?"]);
    // Only workloads of the same kind and namespace are suggested.
    for name in ["deployment/frontend", "statefulset/legder", "other/deployment/legder"] {
        assert_has(&keep(name).err, &["Check the kind and the name"]);
    }
}

#[test]
fn a_cordon_gets_the_command_that_predicts_its_effect() {
    let cluster = format!("{TWO_POOLS}Pod web-1 a-1 1: spec: {{nodeSelector: {{agentpool: a}}}}");
    for nodes in ["a-1", "node/a-1", "--all"] {
        let run = ask("", &cluster, &format!("cordon {nodes}"));
        assert_eq!(run.status, 2);
        let (_, command) = run.err.trim_end().split_once("kubectl placement ").unwrap();
        let suggested = folder("", dump(&cluster)).run(&command.replace('\'', ""));
        assert_has(&suggested.out, &["Would be Pending", "Deployment shop/web: 1 Pod, at its next rollout"]);
    }
    assert_has(&ask("", &cluster, "cordon").err, &["name the nodes"]);
}
