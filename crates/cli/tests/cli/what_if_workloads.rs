//! `what-if apply`, `scale` and `rollout restart`, on dumps.

use serde_json::{Value, json};

use crate::dumps::dump;
use crate::{Run, assert_has, folder};

const TWO_NODES: &str = "Node a-1\nNode a-2";
const APART: &str = "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}";
const CLAIMS: &str = "volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: disk, resources: {requests: {storage: 1Gi}}}}]";
const DISK: &str =
    "StorageClass disk: apiVersion: storage.k8s.io/v1, provisioner: x, volumeBindingMode: WaitForFirstConsumer";

/// A line for [`dump`]. `spec` and `pod_spec` are further members, each with a comma at its end.
pub fn workload(head: &str, cpu: &str, spec: &str, pod_spec: &str) -> String {
    let app = head.split(' ').nth(1).unwrap();
    let containers = format!("containers: [{{name: main, resources: {{requests: {{cpu: '{cpu}'}}}}}}]");
    format!(
        "{head}: spec: {{{spec} template: {{metadata: {{labels: {{app: {app}}}}}, spec: {{{pod_spec} {containers}}}}}}}"
    )
}

fn web(cpu: &str, spec: &str) -> String {
    workload("Deployment web", cpu, spec, "")
}

fn ask(cluster: &str, manifests: &str, question: &str) -> Run {
    let manifests = dump(manifests).replace("\"uid\"", "\"generateName\"");
    folder("", manifests).with("cluster.yaml", dump(cluster)).run(&format!("what-if {question} --dump cluster.yaml"))
}

/// Compares each entry as `name effect after/wanted`, with `?` if it depends on the order.
#[track_caller]
pub fn expect_of(run: &Run, wanted: &[&str]) -> Value {
    let answer: Value = serde_json::from_str(&run.out).unwrap_or_else(|_| panic!("{}", run.err));
    let line = |it: &Value| {
        let (replicas, doubt) = (&it["replicas"], if it["dependsOnOrder"] == true { " ?" } else { "" });
        format!("{} {} {}/{}{doubt}", it["name"], it["effect"], replicas["after"], replicas["wanted"]).replace('"', "")
    };
    assert_eq!(Vec::from_iter(answer["workloads"].as_array().unwrap().iter().map(line)), wanted, "{}", run.out);
    let breaks =
        wanted.iter().any(|it| [" fits ", " moves ", " gainsNodes "].iter().all(|effect| !it.contains(effect)));
    assert_eq!(run.status, i32::from(breaks));
    answer
}

#[track_caller]
fn apply(cluster: &str, manifests: &str, wanted: &[&str]) -> Value {
    expect_of(&ask(cluster, manifests, "apply -f - -o json"), wanted)
}

#[track_caller]
fn expect(cluster: &str, question: &str, wanted: &[&str]) -> Value {
    expect_of(&ask(cluster, "", &format!("{question} -o json")), wanted)
}

/// Two Pods of `web`, with this much CPU each.
fn running(cpu: &str, spec: &str) -> String {
    format!("{TWO_NODES}\n{}\nPod web-1 a-1 {cpu}\nPod web-2 a-2 {cpu}", web(cpu, &format!("replicas: 2, {spec}")))
}

#[test]
fn a_new_workload_says_how_many_fit_and_how_many_nodes_the_rest_need() {
    let manifests = format!("Service web\n{}", web("2", "replicas: 20,"));
    let answer = apply(TWO_NODES, &manifests, &["web pending 4/20", "web fits 4/20"]);
    assert_eq!(answer["nodesNeeded"], json!([{"pool": "a", "zone": null, "nodes": 8, "like": "a-1"}]));
    assert_has(&ask(TWO_NODES, &manifests, "apply -f in.yaml").out, &["4 of 20 fit, in the pool a", "8 new nodes"]);
    expect_of(&ask(TWO_NODES, &manifests, "apply -f - -o json --add-nodes 8 --like a-1"), &["web fits 20/20"]);
    assert_eq!(ask(TWO_NODES, &manifests, "apply -f - --add-nodes 7 --like a-1").status, 1);
    apply(TWO_NODES, &web("2", ""), &["web fits 1/1"]);
}

#[test]
fn a_rollout_needs_room_for_its_surge_unless_its_strategy_makes_room() {
    let cluster = running("3", "");
    let answer = apply(&cluster, &web("2500m", ""), &["web pending 2/2"]);
    assert_eq!(answer["workloads"][0]["newPods"]["stalls"], true);
    apply(&cluster, &web("2500m", "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}},"), &["web fits 2/2"]);
    apply(&cluster, &web("2500m", "strategy: {type: Recreate},"), &["web fits 2/2"]);
    apply(&cluster, &web("1", ""), &["web fits 2/2"]);
    expect(&cluster, "rollout restart deployment/web", &["web pending 2/2"]);
    expect(&running("2", ""), "rollout restart deploy web", &["web fits 2/2"]);
}

#[test]
fn an_unchanged_template_is_not_rolled_out_and_absent_replicas_stay() {
    let answer = apply(&running("3", ""), &web("3000m", ""), &[]);
    assert_has(&answer["notes"].to_string(), &["1 workload would stay unchanged"]);
    apply(&running("3", ""), &web("3", "replicas: 3,"), &["web pending 2/3"]);
    apply(&running("3", ""), &web("5", "paused: true,"), &["web pending 2/2"]);
}

#[test]
fn a_stuck_rollout_goes_on_with_another_strategy_and_ends_with_the_old_template() {
    let set = |hash: &str, cpu: &str| {
        let owner = "ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, controller: true}]";
        let head = format!(
            "ReplicaSet web-{hash}: apiVersion: apps/v1, metadata: {{{owner}, labels: {{pod-template-hash: '{hash}'}}}},"
        );
        web(cpu, "")
            .replace("Deployment web:", &head)
            .replace("{app: web}", &format!("{{app: web, pod-template-hash: '{hash}'}}"))
    };
    let new_pod = "metadata: {labels: {pod-template-hash: '2'}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-2, controller: true}]}";
    let stuck = |cpu: &str| {
        let old = format!("{TWO_NODES}\nPod web-1 a-1 3\nPod web-2 a-2 3\n{}", set("1", "3"));
        format!("{old}\n{}\n{}\nPod web-3 - {cpu}: {new_pod}", web(cpu, "replicas: 2,"), set("2", cpu))
    };
    let at_once = "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 2}},";
    assert_eq!(apply(&stuck("5"), &web("5", ""), &[])["alreadyInTrouble"][0]["name"], "web");
    apply(&stuck("5"), &web("5", at_once), &["web pending 0/2"]);
    assert_eq!(apply(&stuck("5"), &web("3", ""), &[])["alreadyInTrouble"], json!([]));
    apply(&stuck("4"), &web("4", at_once), &["web fits 2/2", "web gainsNodes 2/2"]);
}

#[test]
fn a_template_that_takes_effect_only_later_is_tried() {
    let db = |cpu| workload("StatefulSet db", cpu, "replicas: 1, updateStrategy: {type: OnDelete},", "");
    let cluster = format!(
        "Node a-1\n{}\nPod db-0 a-1 3: metadata: {{OF_STATEFUL_SET}}\n{}",
        db("3"),
        workload("Job hook", "1", "", "")
    );
    apply(&cluster, &db("5"), &["db pending 1/1"]);
    apply(&cluster, &db("4"), &["db fits 1/1"]);
    assert_has(
        &apply(&cluster, &workload("Job hook", "2", "", ""), &["hook pending 0/0"])["notes"].to_string(),
        &["delete the Job first"],
    );
}

#[test]
fn a_sidecar_comes_back_but_a_container_that_the_manifest_drops_does_not() {
    let extra = "initContainers: [{name: extra, restartPolicy: Always, resources: {requests: {cpu: 2}}}]";
    let cluster = |of_template: &str| {
        let set = workload("Deployment web-1", "1", "", of_template).replacen("Deployment web-1: ", "", 1);
        let owner = "ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, controller: true}]";
        format!(
            "Node a-1\n{}\nReplicaSet web-1: apiVersion: apps/v1, metadata: {{{owner}}}, {set}\nPod web-1 a-1 1: spec: {{{extra}}}",
            workload("Deployment web", "1", "replicas: 1,", of_template)
        )
    };
    apply(&cluster(""), &web("500m", ""), &["web pending 1/1"]);
    apply(&cluster(&format!("{extra},")), &web("500m", ""), &["web fits 1/1"]);
}

#[test]
fn the_objects_beside_a_workload_count() {
    let quota = "ResourceQuota all: spec: {hard: {pods: 3}}";
    apply(TWO_NODES, &format!("{}\n{quota}", web("1", "replicas: 5,")), &["web refused 3/5", "web fits 3/5"]);
    let autoscaler = "HorizontalPodAutoscaler web: apiVersion: autoscaling/v2, spec: {scaleTargetRef: {kind: Deployment, name: web}, minReplicas: 3, maxReplicas: 9}";
    apply(TWO_NODES, &format!("{}\n{autoscaler}", web("3", "")), &["web pending 2/3", "web fits 2/3"]);
    let class = "PriorityClass high: apiVersion: scheduling.k8s.io/v1, value: 10";
    let important = workload("Deployment api", "3", "", "priorityClassName: high,");
    apply(&running("3", ""), &format!("{class}\n{important}"), &["web pending 1/2", "api fits 1/1"]);
}

#[test]
fn claims_and_claim_templates_need_their_class_and_their_quota() {
    let (cluster, db) = (
        format!("{TWO_NODES}\n{}", DISK.replace("disk", "other")),
        workload("StatefulSet db", "1", &format!("replicas: 3, {CLAIMS},"), ""),
    );
    let answer = apply(&cluster, &db, &["db pending 0/3"]);
    assert_has(&answer["workloads"][0]["cause"].to_string(), &["data-db-0", "StorageClass disk does not exist"]);
    assert_eq!(answer["nodesNeeded"], json!([]));
    apply(&cluster, &format!("{DISK}\n{db}"), &["db fits 3/3"]);
    let local = DISK.replace("provisioner: x", "provisioner: kubernetes.io/no-provisioner");
    apply(&cluster, &format!("{local}\n{db}"), &["db pending 0/3"]);
    let quota = "ResourceQuota all: spec: {hard: {requests.storage: 2Gi}}";
    apply(&cluster, &format!("{DISK}\n{db}\n{quota}"), &["db refused 2/3", "db fits 2/3"]);
    let user = workload("Deployment web", "1", "", "volumes: [{name: x, persistentVolumeClaim: {claimName: files}}],");
    let claim = format!("{user}\nPersistentVolumeClaim files: spec: {{storageClassName: manual}}");
    apply(&cluster, &claim, &["web pending 0/1"]);
    apply(&cluster, &format!("{claim}\nPersistentVolume files: spec: {{storageClassName: manual}}"), &["web fits 1/1"]);
}

#[test]
fn an_ordered_stateful_set_waits_for_a_pod_that_is_not_ready() {
    let cluster = |policy: &str| {
        let db = workload("StatefulSet db", "1", &format!("replicas: 1, podManagementPolicy: {policy},"), "");
        let crashing = "status: {phase: Running, conditions: [{type: Ready, status: 'False'}]}";
        format!("{TWO_NODES}\n{db}\nPod db-0 a-1 1: metadata: {{OF_STATEFUL_SET}}, {crashing}")
    };
    expect(&cluster("OrderedReady"), "scale sts/db --replicas 3", &["db stuck 1/3"]);
    expect(&cluster("OrderedReady"), "rollout restart sts/db", &["db stuck 1/1"]);
    expect(&cluster("Parallel"), "scale sts/db --replicas 3", &["db fits 3/3"]);
}

#[test]
fn a_daemon_set_needs_room_on_each_node_and_keeps_its_nodes() {
    let full = format!("{TWO_NODES}\nPod web-1 a-1 4");
    apply(&full, &workload("DaemonSet agent", "1", "", ""), &["agent pending 1/2", "agent fits 1/2"]);
    let tolerant = workload("DaemonSet agent", "1", "", "tolerations: [{key: gpu}],");
    let cluster = format!(
        "Node a-1\nNode b-1: spec: {{taints: [{{key: gpu, effect: NoSchedule}}]}}\n{tolerant}
        Pod agent-1 a-1 1: metadata: {{OF_DAEMON_SET}}\nPod agent-2 b-1 1: metadata: {{OF_DAEMON_SET}}"
    );
    apply(&cluster, &workload("DaemonSet agent", "1", "", ""), &["agent missesNodes 1/2", "agent fits 1/1"]);
    apply(&cluster, &tolerant.replace("'1'", "'4'"), &["agent fits 2/2"]);
    let surging = "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}},";
    apply(&cluster, &workload("DaemonSet agent", "4", surging, "tolerations: [{key: gpu}],"), &["agent pending 2/2"]);
}

#[test]
fn jobs_cron_jobs_and_single_pods_are_tried() {
    apply(TWO_NODES, &workload("Job once", "3", "parallelism: 3,", ""), &["once pending 2/3", "once fits 2/3"]);
    let nightly = |cpu| {
        format!("CronJob nightly: spec: {{jobTemplate: {{{}}}}}", workload("Job x", cpu, "", "").replace("Job x: ", ""))
    };
    apply(TWO_NODES, &nightly("5"), &["nightly pending 0/0"]);
    apply(TWO_NODES, &nightly("4"), &["nightly fits 0/0"]);
    apply(TWO_NODES, "Pod probe - 5: metadata: {ownerReferences: null}", &["probe pending 0/1"]);
}

#[test]
fn the_most_replicas_are_those_that_fit_without_preemption() {
    let apart = format!(
        "{TWO_NODES}\nNode a-3\n{}\nPod web-1 a-1 1",
        workload("Deployment web", "1", "replicas: 1,", &format!("{APART},"))
    );
    let answer = expect(&apart, "scale deployment/web --replicas max", &["web fits 3/3"]);
    assert_eq!((&answer["maxReplicas"], &answer["nodesNeeded"]), (&json!(3), &json!([])));
    assert_has(&answer["workloads"][0]["cause"].to_string(), &["anti-affinity"]);
    let low = format!("{}\nPod batch-1 a-1 3: spec: {{priority: -5}}", running("1", ""));
    expect(&low, "scale deployment/web --replicas max", &["web fits 5/5"]);
    let limited = format!("{}\nResourceQuota all: spec: {{hard: {{requests.cpu: 3}}}}", running("1", ""));
    let answer = expect(&limited, "scale deployment/web --replicas max", &["web fits 3/3"]);
    assert_has(&answer["workloads"][0]["cause"].to_string(), &["ResourceQuota all"]);
    let leaving = |due: &str| {
        let now = "Node a-3: metadata: {creationTimestamp: '2030-01-01T12:00:00Z'}";
        format!(
            "{limited}\n{now}\nPod old-1 a-4 1: metadata: {{deletionTimestamp: '2030-01-01T{due}:00Z'}}\nNode a-4: status: {{conditions: [{{type: Ready, status: Unknown}}]}}"
        )
    };
    expect(&leaving("11:59"), "scale deployment/web --replicas max", &["web fits 2/2"]);
    expect(&leaving("11:00"), "scale deployment/web --replicas max", &["web fits 3/3"]);
}

#[test]
fn scaling_down_frees_room_for_the_rest_of_the_manifests() {
    let api = workload("Deployment api", "3", "", "");
    apply(&running("3", ""), &api, &["api pending 0/1"]);
    apply(&running("3", ""), &format!("{api}\n{}", web("3", "replicas: 1,")), &["api fits 1/1"]);
}

#[test]
fn harm_that_the_cluster_has_is_shown_apart_and_does_not_fail_the_check() {
    let cluster = format!("{TWO_NODES}\nPod huge-1 - 9");
    let answer = apply(&cluster, &web("1", ""), &["web fits 1/1"]);
    assert_eq!((&answer["alreadyInTrouble"][0]["name"], &answer["nodesNeeded"]), (&json!("huge"), &json!([])));
    let run = ask(&cluster, &web("1", ""), "apply -f - -o markdown");
    assert_has(
        &run.out,
        &["### The placement check passes", "<details><summary>In trouble already", "- Deployment shop/huge: Pending"],
    );
    let short = format!("{}\nPod web-3 - 3", running("3", "").replace("replicas: 2", "replicas: 3"));
    apply(&short, &web("3500m", "strategy: {type: Recreate},"), &["web fits 2/3"]);
    expect(&short, "scale deployment/web --replicas 4", &["web pending 2/4"]);
}

#[test]
fn what_changes_a_workload_from_outside_is_counted_or_noted() {
    let cluster = running("1", "");
    let autoscaler = "HorizontalPodAutoscaler web: apiVersion: autoscaling/v2, spec: {scaleTargetRef: {kind: Deployment, name: web}, minReplicas: 9, maxReplicas: 9}";
    apply(&cluster, autoscaler, &["web pending 8/9", "web fits 8/9"]);
    let range = "LimitRange small: spec: {limits: [{type: Container, max: {cpu: 200m}}]}";
    assert_has(
        &apply(&cluster, range, &[])["notes"].to_string(),
        &["shop/web keeps running, but could not replace a Pod"],
    );
    let secured = format!(
        "Namespace shop: metadata: {{labels: {{pod-security.kubernetes.io/enforce: restricted}}}}\n{}",
        web("2", "strategy: {rollingUpdate: {maxUnavailable: 100%}},")
    );
    let answer = apply(&cluster, &secured, &["web fits 2/2"]);
    assert_has(&answer.to_string(), &["Pod Security is enforced in shop", "lets all its Pods stop at once"]);
}

#[test]
fn the_pods_of_new_nodes_count_for_a_quota_that_comes_with_the_manifests() {
    let cluster = format!(
        "Node a-1\n{}\nPod agent-1 a-1 1: metadata: {{OF_DAEMON_SET}}",
        workload("DaemonSet agent", "1", "", "")
    );
    let manifests = format!("ResourceQuota all: spec: {{hard: {{pods: 3}}}}\n{}", web("3", "replicas: 2,"));
    let answer = apply(&cluster, &manifests, &["web pending 1/2", "web fits 1/2"]);
    assert_eq!((&answer["nodesNeeded"], &answer["workloads"][0]["autoscalerMayHelp"]), (&json!([]), &json!(false)));
}

#[test]
fn a_folder_is_read_as_kubectl_reads_it() {
    let files = folder("", dump(TWO_NODES)).with("all/web.yaml", dump(&web("1", "replicas: 20,")));
    let files = files.with("all/zone/web.yaml", dump(&web("1", "replicas: 1,")));
    let flat = files.run("what-if apply -f all/ --dump in.yaml");
    assert_has(&(flat.out + &flat.err), &["8 of 20 fit", "read only with -R"]);
    assert_has(
        &files.run("what-if apply -R -f all --dump in.yaml").out,
        &["1 of 1 fit", "is given again in all/zone/web.yaml"],
    );
    let run = files.with("all/kustomization.yaml", "resources: [web.yaml]").run("what-if apply -f all --dump in.yaml");
    assert_eq!(run.status, 2);
    assert_has(&run.err, &["kubectl kustomize FOLDER"]);
}

#[test]
fn no_key_of_kubernetes_is_taken_for_a_misspelling() {
    let keys = |names: &str| String::from_iter(names.split_whitespace().map(|key| format!("{key}: [], ")));
    let of_workload = keys(
        "minReadySeconds ordinals persistentVolumeClaimRetentionPolicy progressDeadlineSeconds revisionHistoryLimit selector serviceName completionMode managedBy manualSelector successPolicy ttlSecondsAfterFinished",
    );
    let of_pod = keys(
        "automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers hostAliases hostIPC hostPID hostUsers hostname imagePullSecrets readinessGates resourceClaims restartPolicy schedulingGates securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds",
    );
    let of_container = keys(
        "args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy securityContext startupProbe stdin tty volumeDevices volumeMounts workingDir",
    );
    let more =
        "priority: 0, nodeName: '', schedulerName: '', preemptionPolicy: Never, hostNetwork: false, overhead: {},";
    let manifest = workload("Deployment web", "1", &of_workload, &(of_pod + more));
    let manifest = manifest.replace("resources: {", &format!("image: x, {of_container} resources: {{claims: [], "));
    apply(TWO_NODES, &manifest, &["web fits 1/1"]);
}

#[test]
fn names_stay_text_in_markdown() {
    let odd = workload("Deployment web", "1", "", "nodeSelector: {a: \"x|<img src=y>[z](http://h) @all\\n# `w`\"},");
    let run = ask(TWO_NODES, &odd, "apply -f - -o markdown");
    assert_has(&run.out, &[r"x\|&lt;img src=y&gt;\[z\](http:<!-- -->//h) @<!-- -->all\\u000a#<!-- --> \`w\`"]);
    assert_eq!(run.out.lines().filter(|line| line.starts_with('|')).count(), 3);
}

#[test]
fn a_mistake_names_its_place_and_the_way_out() {
    let cluster = running("1", "");
    for (manifests, question, words) in [
        (format!("Service web\n{}", web("2GB", "")), "apply -f in.yaml", &["in.yaml:4", "2GB is not a quantity"][..]),
        (web("1", "replicas: many,"), "apply -f -", &["<stdin>:2", "spec.replicas"]),
        (web("1", "replicas: 900000,"), "apply -f -", &["more than 150000 Pods"]),
        (web("1", "") + ", apiVersion: extensions/v1beta1", "apply -f -", &["write apiVersion: apps/v1"]),
        ("Deployment web".to_owned(), "apply -f -", &["has no container"]),
        (web("1", "replica: 20,"), "apply -f -", &["no spec.replica: write replicas"]),
        (
            web("1", "").replace("requests", "request"),
            "apply -f -",
            &["containers.0.resources.request: write requests"],
        ),
        (web("1", "nodeSelector: {a: b},"), "apply -f -", &["check the indentation of nodeSelector"]),
        (web("1", "") + ", kind: Deploymnet", "apply -f -", &["write Deployment"]),
        (format!("Service web\n{}, apiVersion: null", web("1", "")), "apply -f -", &["<stdin>:4", "no apiVersion"]),
        ("List all: item: []".to_owned(), "apply -f -", &["check the key items"]),
        (web("1", "") + ", metadata: {namespace: null}", "apply -f -", &["Add -n shop to update that"]),
        (String::new(), "apply -f -", &["nothing to apply"]),
        (String::new(), "apply -f cluster.yaml", &["name a dump with --dump"]),
        (String::new(), "apply in.yaml", &["write -f before"]),
        (String::new(), "apply", &["add -f FILE"]),
        (String::new(), "scale deployment/web", &["add --replicas"]),
        (String::new(), "scale deployment/wbe --replicas 2", &["Did you mean web?"]),
        (String::new(), "scale deployment/web --replicas -1", &["expected max"]),
        (String::new(), "scale pod/web-1 --replicas 2", &["does not take Pod"]),
        (String::new(), "rollout undo deployment/web", &["only restart"]),
        (String::new(), "rollout restart web", &["write deployment/web"]),
        (String::new(), "drain a-1 --replicas 2", &["only with `what-if scale`"]),
    ] {
        let run = ask(&cluster, &manifests, question);
        assert_eq!((run.status, run.out.as_str()), (2, ""), "{question}");
        assert_has(&run.err, words);
    }
}
