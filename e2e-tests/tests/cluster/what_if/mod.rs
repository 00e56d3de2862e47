//! `what-if` against a real control plane.

mod claims;
mod comparison;
mod fix;
mod forecast;
mod generate;
mod harm;
mod leaving;
mod nodes_needed;
mod real;
mod score;
mod stage;
mod task_page;
mod trial;

use std::thread;

pub const TASK_PAGE: &str = "docs/taint-or-drain-a-pool.md";

/// Does the work on all items at once. A result is an error if the work panicked.
fn side_by_side<'a, I: Sync, T: Send>(items: &'a [I], work: impl Fn(&'a I) -> T + Sync) -> Vec<thread::Result<T>> {
    thread::scope(|scope| {
        let running: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        running.into_iter().map(thread::ScopedJoinHandle::join).collect()
    })
}
