//! Tests two commands that change the same installation at the same time.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use e2e_tests::cluster::{BackgroundLoop, ControlPlane};
use e2e_tests::{announce, merged};
use serde_json::{Value, json};

use super::{APPLY, gated, installed, is_free, rule, taints_of};

const ROUNDS: usize = 50;
/// A round spends most of its time waiting, so this many rounds run in parallel. Each thread has its own installation.
const THREADS: usize = 5;

#[test]
fn a_plan_that_went_stale_at_the_prompt_writes_nothing() {
    let plane = ControlPlane::start_api_server_only();
    let another = merged(rule(), &json!({"pods": {"rules": {"tolerations": "other"}}}));
    std::fs::write(plane.file("first.yaml"), another.to_string()).unwrap();
    for (command, meanwhile) in [
        ("apply -s first.yaml", rule()),
        ("apply -s first.yaml", gated("a:NoSchedule")),
        ("uninstall", gated("b:NoSchedule")),
    ] {
        let mut first = plane.placement_command(command);
        let mut first = first.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut errors = BufReader::new(first.stderr.take().unwrap());
        errors.read_until(b'?', &mut Vec::new()).unwrap();

        plane.placement_with_settings(APPLY, &meanwhile).expect(0, &["in force"]);
        let before = installed(&plane);
        first.stdin.take().unwrap().write_all(b"y\n").unwrap();
        let said = std::io::read_to_string(errors).unwrap();
        assert!(
            first.wait().unwrap().code() == Some(2) && said.contains("nothing was changed, because another run"),
            "{said}"
        );
        assert_eq!(installed(&plane), before);
        plane.placement("status").expect(0, &["No problem was found."]);
    }
}

#[test]
fn of_two_runs_that_start_together_one_wins_and_no_node_is_stranded() {
    let plane = ControlPlane::start_api_server_only();
    let nodes: usize = thread::scope(|scope| {
        let plane = &plane;
        let threads: Vec<_> = (0..THREADS)
            .map(|worker| {
                scope.spawn(move || {
                    (worker..ROUNDS).step_by(THREADS).map(|round| race(plane, worker, round)).sum::<usize>()
                })
            })
            .collect();
        threads.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    announce(&format!(
        "In {ROUNDS} rounds of two runs of apply, one won each, and none of {nodes} joining nodes was stranded"
    ));
}

/// Returns how many nodes joined. In each thread, every second round starts with nothing installed.
fn race(plane: &ControlPlane, worker: usize, round: usize) -> usize {
    let (api, name) = (&plane.api, format!("lane-{worker}"));
    let apply = |side: &str, flags: &str, settings: &Value| {
        std::fs::write(plane.file(&format!("{name}-{side}")), settings.to_string()).unwrap();
        plane.placement(&format!("apply --yes --name {name} -s {name}-{side}{flags}"))
    };
    let base = json!({"nodes": {"removeTaints": {"match": {"labels": name}, "taints": "unused"}}});
    let gating = |side: &str| {
        let key = format!("{name}-{side}");
        let gate = json!({"name": key, "match": {"labels": name}, "readyWhen": {"labels": "warm"}, "taints": format!("{key}:NoSchedule")});
        merged(base.clone(), &json!({"nodes": {"gates": gate}}))
    };
    let (joined, labels) = (Arc::new(Mutex::new(Vec::new())), json!({"metadata": {"labels": {&name: "1"}}}));
    let (registrar, names, own_labels) = (api.clone(), joined.clone(), labels.clone());
    let joining = BackgroundLoop::every(Duration::from_millis(400), move || {
        let node = format!("node-{round}-{}", names.lock().unwrap().len());
        registrar.register(&node, &own_labels);
        names.lock().unwrap().push(node);
    });

    let ends = thread::scope(|scope| {
        ["a", "b"].map(|side| scope.spawn(move || (side, apply(side, "", &gating(side))))).map(|it| it.join().unwrap())
    });
    let (won, lost): (Vec<_>, Vec<_>) = ends.into_iter().partition(|(_, result)| result.status == 0);
    assert_eq!(won.len(), 1, "round {round}: {won:?} {lost:?}");
    lost.into_iter().for_each(|(_, result)| drop(result.expect(2, &[]).expect_absent(&["gave up"])));
    let gate = format!("{name}-{}", won[0].0);
    assert_eq!(plane.placement(&format!("get -o json --name {name}")).json()["nodes"]["gates"][0]["name"], gate);
    assert_eq!(taints_of(&api.register(&format!("node-{round}"), &labels)), [&gate]);

    match (round / THREADS) % 2 {
        0 => apply("base", " --prune", &base),
        _ => plane.placement(&format!("uninstall --yes --name {name}")),
    }
    .expect(0, &[]);
    drop(joining);
    let nodes = [joined.lock().unwrap().clone(), vec![format!("node-{round}")]].concat();
    for node in &nodes {
        assert!(is_free(api, node), "round {round}: {}", api.node(node));
        api.delete("Node", "", node);
    }
    nodes.len()
}
