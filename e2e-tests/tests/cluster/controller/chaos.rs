//! Tests a controller that is killed, is disconnected, runs twice, or disagrees with the admission policy.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use e2e_tests::cluster::{ControlPlane, eventually, free_port, taint_keys};
use e2e_tests::{announce, items, yaml};
use policy_engines::Engine;
use serde_json::json;

use super::{expect_event, expect_held, labelled, wait_for_updates_to_stop};

/// A TCP proxy to the API server. It holds the open connections, or `None` while it is disconnected.
#[derive(Clone)]
struct Link(Arc<Mutex<Option<Vec<TcpStream>>>>);

impl Link {
    fn open(port: u16, to: u16) -> Self {
        let (link, listener) =
            (Self(Arc::new(Mutex::new(Some(Vec::new())))), TcpListener::bind(("127.0.0.1", port)).unwrap());
        let own = link.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (Some(open), Ok(server)) = (&mut *own.0.lock().unwrap(), TcpStream::connect(("127.0.0.1", to)))
                else {
                    continue;
                };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both)));
                }
                open.extend([client, server]);
            }
        });
        link
    }

    fn set_disconnected(&self, is_disconnected: bool) {
        let mut open = self.0.lock().unwrap();
        if is_disconnected {
            open.take().into_iter().flatten().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        } else {
            open.get_or_insert_default();
        }
    }
}

#[test]
fn two_replicas_that_are_killed_and_disconnected_lose_nothing_and_converge() {
    const NODES: usize = 12;
    let (plane, mut random, port) = (ControlPlane::start_api_server_only(), fastrand::Rng::with_seed(1), free_port());
    let (api, link) = (&plane.api, Link::open(port, plane.api.port));
    plane.prepare_controller(&yaml(
        "nodes: {gates: {name: agent, mode: continuous, readyWhen: {pods: {namespace: default, labels: app=agent}}, taints: 'agent:NoSchedule', cordon: true}}",
    ));
    let name = |n: usize| format!("node-{n}");
    let is_cordoned_by_hand = |n: usize| n.is_multiple_of(4);
    for n in 0..NODES {
        api.register(&name(n), &json!({"spec": {"unschedulable": is_cordoned_by_hand(n)}}));
    }
    let mut replicas = [port, api.port].map(|port| plane.spawn_controller(port, &[]));
    let (mut has_agent, mut foreign_taints) = ([false; NODES], [0; NODES]);
    for step in 0..400 {
        let n = random.usize(..NODES);
        match random.u8(..40) {
            0 | 1 => replicas[step % 2] = plane.spawn_controller([port, api.port][step % 2], &[]),
            2 | 3 => link.set_disconnected(random.bool()),
            4..20 => eventually("somebody's taint is added", || {
                let node = api.node(&name(n));
                let taints = [
                    items(&node["spec"]["taints"]),
                    &[json!({"key": format!("foreign-{step}"), "effect": "NoSchedule"})],
                ]
                .concat();
                let patch = json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": taints}});
                api.try_patch("Node", "", &name(n), &patch).inspect(|_| foreign_taints[n] += 1).is_ok()
            }),
            _ if std::mem::replace(&mut has_agent[n], false) => api.delete("Pod", "default", &name(n)),
            _ => {
                api.add_agent("default", "agent", &name(n));
                api.report_ready("default", &name(n));
                has_agent[n] = true;
            }
        }
        thread::sleep(Duration::from_millis(random.u64(..60)));
    }
    link.set_disconnected(false);
    for n in 0..NODES {
        expect_held(api, &name(n), "agent", !has_agent[n]);
        let node = api.node(&name(n));
        assert_eq!(node["spec"]["unschedulable"] == true, !has_agent[n] || is_cordoned_by_hand(n), "{node}");
        assert_eq!(
            taint_keys(&node).iter().filter(|key| key.starts_with("foreign")).count(),
            foreign_taints[n],
            "{node}"
        );
    }
    eventually("both replicas are ready", || replicas.iter().all(|replica| replica.is_ready()));
    wait_for_updates_to_stop(api);

    // A single disconnected replica reports that it is not ready, and catches up after it reconnects.
    let [cut_off, other] = replicas;
    drop(other);
    link.set_disconnected(true);
    eventually("the disconnected replica is not ready", || !cut_off.is_ready());
    api.register("late", &json!({}));
    link.set_disconnected(false);
    expect_held(api, "late", "agent", true);
}

#[test]
fn against_a_policy_with_other_settings_the_controller_backs_off_and_says_why() {
    let mut plane = ControlPlane::start_api_server_only().on(Engine::Native);
    let api = plane.api.clone();
    let waiting_for = |label: &str| json!({"nodes": {"gates": {"name": "warm", "mode": "continuous", "readyWhen": {"labels": label}, "taints": "warm:NoSchedule"}}});
    plane.install(&waiting_for("theirs"));
    plane.prepare_controller(&waiting_for("ours"));
    api.register("held-by-them", &labelled("ours"));
    api.register("freed-by-them", &labelled("theirs"));
    let (before, controller) = (api.node_writes(), plane.start_controller(&[]));
    ["held-by-them", "freed-by-them"]
        .iter()
        .for_each(|node| expect_event(&api, node, "BackingOff", "admission reverted the change"));
    wait_for_updates_to_stop(&api);
    let writes = api.node_writes() - before;
    announce(&format!(
        "against other settings, the controller wrote two nodes {writes} times before it paused for seconds"
    ));
    assert!(writes <= 10 && controller.metric(&["placement_writes", "undone"]) >= 2.0);
    api.label_node("held-by-them", &json!({"theirs": "1"}));
    expect_held(&api, "held-by-them", "warm", false);
}
