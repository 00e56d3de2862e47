//! Tests temporary failures between the command and the API server.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use e2e_tests::cluster::interceptor::{Fate, Request};
use e2e_tests::cluster::{pod, workload};
use serde_json::json;

use super::{APPLY, api_server_only, gated, installed, is_free, rule};

/// Applies `failure` to the first attempt of each write, and of every tenth other request.
fn once_each(fate: fn() -> Fate) -> impl Fn(&Request) -> Fate + Send + Sync {
    let (seen, count) = (Mutex::new(HashSet::new()), AtomicUsize::new(0));
    move |request| {
        let is_chosen = request.is_write() || count.fetch_add(1, Ordering::Relaxed) % 10 == 0;
        let is_first =
            || seen.lock().unwrap().insert([&request.method, &request.path, &request.body].map(String::clone));
        if is_chosen && is_first() { fate() } else { Fate::Pass }
    }
}

#[test]
fn a_500_or_a_lost_answer_to_any_write_ends_no_command() {
    let plane = api_server_only();
    for (node, fate) in [("refused", (|| Fate::Refuse(500)) as fn() -> Fate), ("lost", || Fate::LoseAnswer)] {
        let through = || plane.intercept(once_each(fate));
        plane.placement(&format!("{APPLY} {}", through()), &gated("a:NoSchedule")).expect(0, &["in force"]);
        plane.api.register(node, &json!({}));
        plane.placement(&format!("{APPLY} {}", through()), &gated("b:NoSchedule")).expect(0, &["in force"]);
        plane.placement_hearing(&format!("status {}", through()), "").expect(0, &["No problem was found."]);
        plane.placement_hearing(&format!("uninstall --yes {}", through()), "").expect(0, &["removed"]);
        assert!(is_free(&plane.api, node) && installed(&plane).is_empty());
    }
}

#[test]
fn an_expired_continue_token_a_silent_server_and_a_workload_that_is_gone() {
    let plane = api_server_only();
    let api = &plane.api;
    api.add_namespace("many", &json!({}));
    (0..501).for_each(|index| drop(api.create(&pod("many", &format!("pod-{index}"), &json!({})))));
    let has_expired = std::sync::Arc::new(AtomicBool::new(false));
    let expiry = has_expired.clone();
    let through = plane.intercept(move |request| {
        match request.path.contains("continue=") && !expiry.swap(true, Ordering::Relaxed) {
            true => Fate::Refuse(410),
            false => Fate::Pass,
        }
    });
    let whole = plane.placement_hearing("why -A -o json", "").expect(1, &["pod-500"]);
    assert_eq!(plane.placement_hearing(&format!("why -A -o json {through}"), "").out, whole.out);
    assert!(has_expired.load(Ordering::Relaxed));

    let silent = plane.intercept(|_| Fate::Hang);
    plane.placement_hearing(&format!("status {silent} --request-timeout 1"), "").expect(2, &["no answer in 1s"]);

    api.create(&workload("DaemonSet", "default", "agent", &json!({})));
    let is_restart = |request: &Request| request.is_write() && request.path.contains("daemonsets/agent");
    let through = plane.intercept(move |request| if is_restart(request) { Fate::Refuse(404) } else { Fate::Pass });
    plane
        .placement(&format!("{APPLY} --restart {through}"), &rule())
        .expect(0, &["DaemonSet default/agent was not restarted, because it no longer exists"])
        .without(&["Restarted"]);
    plane.placement(&format!("{APPLY} --restart"), &rule()).expect(0, &["Restarted DaemonSet default/agent."]);
}
