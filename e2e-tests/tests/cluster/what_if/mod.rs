//! Asks `what-if` about a taint or drain, then runs the real command and compares the result.

mod generate;

use std::collections::{BTreeMap, BTreeSet};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use e2e_tests::cluster::{Api, CommandOutput, ControlPlane, eventually, workload};
use e2e_tests::{announce, items, number_from_env, read, seed, yaml};
use fastrand::Rng;
use generate::{Action, Cluster, HIGH};
use serde_json::{Value, json};

use crate::manual::run_line;

pub const TASK_PAGE: &str = "docs/taint-or-drain-a-pool.md";
const CLUSTERS_AT_ONCE: usize = 20;
/// This is longer than the first back-off of the scheduler and of the Job controller.
const QUIET_PERIOD: Duration = Duration::from_secs(12);

fn start() -> (ControlPlane, Rng) {
    let plane = ControlPlane::start();
    plane.api.create(&json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": HIGH}, "value": 1000}));
    (plane, Rng::with_seed(seed()))
}

fn for_each<T: Send>(clusters: &[Cluster], step: impl Fn(&Cluster) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let running: Vec<_> = clusters.iter().map(|cluster| scope.spawn(|| step(cluster))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Waits until no Pod has been created, deleted or started for a while. Ignores Pods with a short `tolerationSeconds`,
/// because they can be in an eviction loop forever.
fn settle(api: &Api) {
    let state = || {
        let pods = api
            .list("Pod", "", "")
            .into_iter()
            .filter(|pod| !pod["spec"]["tolerations"].to_string().contains("Seconds\":2}"));
        pods.map(|pod| format!("{} {}", pod["metadata"]["uid"], pod["status"]["phase"])).collect::<BTreeSet<_>>()
    };
    let (mut last, mut since) = (state(), Instant::now());
    eventually("the Pods come to rest", || {
        sleep(Duration::from_secs(1));
        if std::mem::replace(&mut last, state()) != last {
            since = Instant::now();
        }
        since.elapsed() > QUIET_PERIOD
    });
}

/// The state of one workload in the cluster.
#[derive(Debug, Default)]
struct State {
    /// For the UID of each scheduled Pod, whether the Pod's node is in the pool `a`.
    scheduled: BTreeMap<String, bool>,
    pending: usize,
    /// The `desiredNumberScheduled` of a DaemonSet.
    wanted_nodes: u64,
}

fn states(api: &Api, cluster: &Cluster) -> BTreeMap<String, State> {
    let mut all = BTreeMap::<_, State>::new();
    for pod in api
        .list("Pod", &cluster.name, "")
        .iter()
        .filter(|pod| pod["status"]["phase"] != "Failed" && pod["metadata"]["deletionTimestamp"].is_null())
    {
        let state = all.entry(text(&pod["metadata"]["labels"]["app"])).or_default();
        match pod["spec"]["nodeName"].as_str() {
            Some(_) => drop(state.scheduled.insert(text(&pod["metadata"]["uid"]), cluster.has_in_pool_a(pod))),
            None => state.pending += 1,
        }
    }
    for daemon_set in api.list("DaemonSet", &cluster.name, "") {
        all.entry(text(&daemon_set["metadata"]["name"])).or_default().wanted_nodes =
            daemon_set["status"]["desiredNumberScheduled"].as_u64().unwrap();
    }
    all
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Runs the real command. After a NoSchedule taint, simulates rollouts by deleting the Pods that do not tolerate it.
fn run_action(plane: &ControlPlane, cluster: &Cluster) {
    let result = plane.try_kubectl(&cluster.command(), "");
    assert!(result.is_ok() || cluster.action == Action::Drain, "{result:?}");
    let tolerates = |it: &Value| it["key"].is_null() || (it["key"] == "sku" && it["effect"] != "NoExecute");
    for pod in plane
        .api
        .list("Pod", &cluster.name, "")
        .iter()
        .filter(|pod| cluster.action == Action::KeepOff && cluster.has_in_pool_a(pod))
    {
        let has_rollouts = ["ReplicaSet", "StatefulSet", "DaemonSet"]
            .iter()
            .any(|kind| pod["metadata"]["ownerReferences"][0]["kind"] == *kind);
        if has_rollouts && !items(&pod["spec"]["tolerations"]).iter().any(tolerates) {
            let _ = plane.try_kubectl(
                &format!("delete pod -n {} {} --wait=false", cluster.name, text(&pod["metadata"]["name"])),
                "",
            );
        }
    }
}

#[derive(Debug, Default)]
struct Score {
    workloads: usize,
    harmed: usize,
    alarms: usize,
    false_alarms: usize,
    /// The workloads without an alarm whose result `what-if` marked as depending on the scheduling order.
    marked: usize,
    /// The marked workloads that were harmed or evicted.
    marked_and_hit: usize,
    missed: Vec<String>,
}

impl Score {
    fn add(&mut self, cluster: &Cluster, answer: &Value, workload: &Value, [before, after]: [&State; 2]) {
        let is_this_workload =
            |it: &&Value| it["namespace"] == cluster.name && it["name"] == workload["metadata"]["name"];
        let entries: Vec<_> = items(&answer["workloads"]).iter().filter(is_this_workload).collect();
        let has = |effects: &[&str]| entries.iter().any(|it| effects.iter().any(|effect| it["effect"] == *effect));
        let is_alarm = has(&["pending", "lost", "missesNodes", "blocksDrain"]);
        let is_marked = entries.iter().any(|it| it["dependsOnOrder"] == true)
            || items(&answer["mayBePreempted"]).iter().any(|it| is_this_workload(&it));

        let was_evicted = before.scheduled.keys().any(|uid| !after.scheduled.contains_key(uid));
        let may_loop = workload.to_string().contains("tolerationSeconds") && cluster.action == Action::Evict;
        let is_harmed = match workload["kind"] == "DaemonSet" {
            true => {
                after.wanted_nodes < before.wanted_nodes || after.pending > before.pending || (may_loop && was_evicted)
            }
            false => {
                let is_blocked = cluster.action == Action::Drain
                    && before
                        .scheduled
                        .iter()
                        .any(|(uid, is_drained)| *is_drained && after.scheduled.contains_key(uid));
                // A Pod in an eviction loop may have no node at this moment.
                is_blocked || (after.scheduled.len() < before.scheduled.len() && (!may_loop || is_alarm))
            }
        };
        let is_surprise = !is_alarm && (is_harmed || (was_evicted && !has(&["moves"])));
        self.workloads += 1;
        self.harmed += usize::from(is_harmed);
        self.alarms += usize::from(is_alarm);
        self.false_alarms += usize::from(is_alarm && !is_harmed);
        self.marked += usize::from(is_marked && !is_alarm);
        self.marked_and_hit += usize::from(is_marked && is_surprise);
        if is_alarm && !is_harmed {
            println!("false alarm: {}: {}", cluster.command(), json!(entries));
        }
        if is_surprise && !is_marked {
            self.missed.push(format!(
                "{}\n  {workload}\n  said {entries:?}\n  from {before:?}\n  to {after:?}",
                cluster.command()
            ));
        }
    }
}

#[test]
fn what_if_never_calls_a_workload_safe_that_ends_pending_or_evicted() {
    let ((plane, mut random), mut score) = (start(), Score::default());
    let api = &plane.api;
    api.run_pods();
    let all: Vec<_> =
        (0..number_from_env("WHAT_IF_CLUSTERS", CLUSTERS_AT_ONCE)).map(|n| Cluster::any(&mut random, n)).collect();
    for clusters in all.chunks(CLUSTERS_AT_ONCE) {
        for_each(clusters, |cluster| cluster.create(api));
        settle(api);
        let ask = |cluster: &Cluster| {
            let result = plane.placement(&format!("what-if {} -o json", cluster.command()));
            assert!(result.status < 2 && result.stderr.is_empty(), "{result:?}");
            (result.json(), states(api, cluster))
        };
        let answers: Vec<_> = clusters.iter().map(ask).collect();
        for_each(clusters, |cluster| run_action(&plane, cluster));
        settle(api);
        for (cluster, (answer, before)) in clusters.iter().zip(answers) {
            let (after, none) = (states(api, cluster), State::default());
            for workload in &cluster.workloads {
                let name = text(&workload["metadata"]["name"]);
                score.add(cluster, &answer, workload, [&before, &after].map(|all| all.get(&name).unwrap_or(&none)));
            }
        }
        for_each(clusters, |cluster| cluster.delete(api));
    }
    let missed = std::mem::take(&mut score.missed);
    announce(&format!("what-if on {} clusters: {} missed; {score:?}", all.len(), missed.len()));
    assert!(missed.is_empty(), "{}", missed.join("\n"));
    assert!(
        score.harmed * 10 > score.workloads
            && score.false_alarms * 4 < score.alarms
            && score.marked * 4 < score.workloads
    );
}

#[test]
fn with_the_fix_applied_first_every_daemon_set_keeps_every_node() {
    let (plane, mut random) = start();
    let api = &plane.api;
    api.run_pods();
    let generated =
        (0..).map(|n| Cluster::any(&mut random, n)).filter(|it| [Action::Evict, Action::KeepOff].contains(&it.action));
    let mut clusters: Vec<_> = generated.take(number_from_env("WHAT_IF_CLUSTERS", CLUSTERS_AT_ONCE) / 2).collect();
    // Other Pods could take the resources that a DaemonSet's new Pod needs, with or without the taint.
    clusters.iter_mut().for_each(Cluster::keep_only_daemon_sets);
    for_each(&clusters, |cluster| cluster.create(api));
    eventually("the DaemonSets are observed", || {
        api.list("DaemonSet", "", "").iter().all(|it| it["status"]["observedGeneration"] == 1)
    });

    let mut restarts = Vec::new();
    for cluster in &clusters {
        let fix = plane.placement(&format!("what-if {} --fix --write fix.yaml", cluster.command())).expect(0, &[]);
        restarts.extend(
            fix.stderr
                .lines()
                .filter_map(|line| line.trim().strip_prefix("kubectl rollout restart "))
                .map(str::to_owned),
        );
    }
    assert!(restarts.len() >= clusters.len() / 2, "{restarts:?}");
    plane.placement("apply -s fix.yaml --yes").expect(0, &[]);
    for daemon_set in restarts.iter() {
        plane.kubectl(&format!("rollout restart {daemon_set}"), "");
    }
    settle(api);

    // A Pod that was already Pending stalls its DaemonSet's rollout. The taint then evicts the older Pods.
    let has_rolled_out = for_each(&clusters, |cluster| {
        let daemon_sets = api.list("DaemonSet", &cluster.name, "");
        let mut stalled = daemon_sets
            .iter()
            .filter(|it| {
                it["status"]["updatedNumberScheduled"].as_u64().unwrap_or(0) != it["status"]["desiredNumberScheduled"]
            })
            .peekable();
        let has_rolled_out = stalled.peek().is_none();
        stalled.for_each(|it| assert!(it["status"]["numberUnavailable"].as_u64() > Some(0), "{it}"));
        has_rolled_out
    });
    let before = for_each(&clusters, |cluster| states(api, cluster));
    for (cluster, has_rolled_out) in clusters.iter().zip(&has_rolled_out) {
        let words: &[_] = if *has_rolled_out { &["No workload would be affected"] } else { &[] };
        plane.placement(&format!("what-if {}", cluster.command())).expect(0, words);
        plane.kubectl(&cluster.command(), "");
    }
    settle(api);
    for ((cluster, before), has_rolled_out) in clusters.iter().zip(before).zip(&has_rolled_out) {
        for (old, new) in before.values().zip(states(api, cluster).values()) {
            assert_eq!(
                (new.wanted_nodes, new.scheduled.len()),
                (old.wanted_nodes, old.scheduled.len()),
                "{}",
                cluster.name
            );
            assert!(!has_rolled_out || new.scheduled == old.scheduled, "a Pod of {} was replaced", cluster.name);
        }
    }
    announce(&format!(
        "With the fix, {} DaemonSets in {} clusters kept every node. In {} of the clusters, a rollout was stalled.",
        restarts.len(),
        clusters.len(),
        has_rolled_out.iter().filter(|it| !**it).count()
    ));
}

#[test]
fn the_commands_of_the_task_page_keep_the_pods_running() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.run_pods();
    let in_pool = |pool: &str| json!({"metadata": {"labels": {"agentpool": pool}}});
    let template = |more: &str| json!({"spec": yaml(more)});
    ["logging", "ml", "shop"].iter().for_each(|name| api.add_namespace(name, &json!({})));
    api.add_node("old-1", &in_pool("old"));
    api.create(&workload("Deployment", "shop", "ledger", &template("{}")));
    api.expect_on("shop", "ledger", "old-1");
    ["general", "gpu"].iter().for_each(|pool| api.add_node(&format!("{pool}-1"), &in_pool(pool)));
    api.create(&workload("DaemonSet", "logging", "log-agent", &template("{}")));
    api.create(&workload("Deployment", "ml", "trainer", &template("nodeSelector: {agentpool: gpu}")));
    api.expect_on("logging", "log-agent", "gpu-1");
    api.expect_on("ml", "trainer", "gpu-1");

    let on_gpu = || {
        BTreeSet::from_iter(
            api.list("Pod", "", "")
                .iter()
                .filter(|it| it["spec"]["nodeName"] == "gpu-1")
                .map(|it| text(&it["metadata"]["uid"])),
        )
    };
    let (page, mut is_fixed, mut kept) = (read(TASK_PAGE), false, BTreeSet::new());
    for line in page.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines()) {
        is_fixed |= line.contains("--fix");
        if line.starts_with("kubectl taint") {
            kept = on_gpu();
        }
        CommandOutput::from(run_line(&plane, line)).expect(i32::from(line.contains("what-if") && !is_fixed), &[]);
    }
    api.expect_on("shop", "ledger", "general-1");
    assert!(kept.len() == 2 && on_gpu() == kept);
}
