//! What the module, the engines, the controller and the command cost. docs/performance.md has the method and the figures.

mod budgets;
mod cluster;
mod cluster_capacity;
mod command;
mod controller;
mod engines;
mod meter;
mod module;
mod process;
mod readiness_controller;
mod workloads;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Instructions, memory and time, with a new instance for each call
    Module,
    /// Fail if an instruction count, the size or the memory is over its budget
    Budgets,
    /// Latency and throughput behind POLICY_SERVER, and the time added to an API server's request
    Cluster,
    /// The time that each engine adds to a write, and the share of writes that reach the webhook
    Engines,
    /// The controller's time to release, writes and memory, beside the waker's command
    Controller,
    /// The controller, and what `import` prints, beside NODE_READINESS_CONTROLLER
    ReadinessController,
    /// The command's time and memory on large dumps, beside those of BASELINE
    Command,
    /// Print such a dump
    Dump(command::DumpArguments),
    /// The count and the processor time of `what-if scale --replicas max`, beside those of CLUSTER_CAPACITY
    ClusterCapacity,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Module => module::run(),
        Task::Budgets => budgets::run(),
        Task::Cluster => cluster::run(),
        Task::Engines => engines::run(),
        Task::Controller => controller::run(),
        Task::ReadinessController => readiness_controller::run(),
        Task::Command => command::run(),
        Task::Dump(arguments) => command::print_dump(arguments),
        Task::ClusterCapacity => cluster_capacity::run(),
    }
}

/// The numbers of nodes to measure: the usual ones, or only that of `NODES`.
fn sizes(usual: [usize; 2]) -> Result<Vec<usize>> {
    let Ok(nodes) = std::env::var("NODES") else { return Ok(usual.into()) };
    Ok(vec![nodes.parse().with_context(|| format!("NODES must be a number, and is {nodes:?}"))?])
}

/// Returns the percentile in microseconds.
fn percentile(times: &mut [Duration], percent: usize) -> u128 {
    times.sort();
    times[(times.len() - 1) * percent / 100].as_micros()
}
