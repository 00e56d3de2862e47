//! Tests temporary failures between the command and the API server.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use e2e_tests::cluster::interceptor::{Handling, Request};
use e2e_tests::cluster::{ControlPlane, pod, workload};
use serde_json::json;

use super::{APPLY, gated, installed, is_free, rule};

/// Applies `failure` to the first attempt of each write, and of every tenth other request.
fn fail_first_attempts(failure: fn() -> Handling) -> impl Fn(&Request) -> Handling + Send + Sync {
    let (seen, count) = (Mutex::new(HashSet::new()), AtomicUsize::new(0));
    move |request| {
        let is_chosen = request.is_write() || count.fetch_add(1, Ordering::Relaxed) % 10 == 0;
        let is_first =
            || seen.lock().unwrap().insert([&request.method, &request.path, &request.body].map(String::clone));
        if is_chosen && is_first() { failure() } else { Handling::Pass }
    }
}

#[test]
fn a_500_or_a_lost_answer_to_any_write_ends_no_command() {
    let plane = ControlPlane::start_api_server_only();
    for (node, failure) in
        [("refused", (|| Handling::Refuse(500)) as fn() -> Handling), ("lost", || Handling::LoseAnswer)]
    {
        let through = || plane.intercept(fail_first_attempts(failure));
        plane
            .placement_with_settings(&format!("{APPLY} {}", through()), &gated("a:NoSchedule"))
            .expect(0, &["in force"]);
        plane.api.register(node, &json!({}));
        plane
            .placement_with_settings(&format!("{APPLY} {}", through()), &gated("b:NoSchedule"))
            .expect(0, &["in force"]);
        plane.placement(&format!("status {}", through())).expect(0, &["gates of this installation work", node]);
        plane.placement(&format!("uninstall --yes {}", through())).expect(0, &["removed"]);
        assert!(is_free(&plane.api, node) && installed(&plane).is_empty());
    }
}

#[test]
fn an_expired_continue_token_a_silent_server_and_a_workload_that_is_gone() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    api.add_namespace("many", &json!({}));
    for index in 0..501 {
        api.create(&pod("many", &format!("pod-{index}"), &json!({})));
    }
    let has_expired = std::sync::Arc::new(AtomicBool::new(false));
    let expiry = has_expired.clone();
    let through = plane.intercept(move |request| {
        match request.path.contains("continue=") && !expiry.swap(true, Ordering::Relaxed) {
            true => Handling::Refuse(410),
            false => Handling::Pass,
        }
    });
    let whole = plane.placement("why -A -o json").expect(1, &["pod-500"]);
    assert_eq!(plane.placement(&format!("why -A -o json {through}")).stdout, whole.stdout);
    assert!(has_expired.load(Ordering::Relaxed));

    let silent = plane.intercept(|_| Handling::Hang);
    plane.placement(&format!("status {silent} --request-timeout 1")).expect(2, &["no answer in 1s"]);

    api.create(&workload("DaemonSet", "default", "agent", &json!({})));
    let is_restart = |request: &Request| request.is_write() && request.path.contains("daemonsets/agent");
    let through =
        plane.intercept(move |request| if is_restart(request) { Handling::Refuse(404) } else { Handling::Pass });
    plane
        .placement_with_settings(&format!("{APPLY} --restart {through}"), &rule())
        .expect(0, &["DaemonSet default/agent was not restarted, because it no longer exists"])
        .expect_absent(&["Restarted"]);
    plane
        .placement_with_settings(&format!("{APPLY} --restart"), &rule())
        .expect(0, &["Restarted DaemonSet default/agent."]);
}
