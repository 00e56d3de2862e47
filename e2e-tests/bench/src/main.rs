//! What the module costs, beside two baselines. docs/performance.md has the method and the figures.

mod budgets;
mod cluster;
mod meter;
mod module;
mod workloads;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Instructions, memory and time, on a fresh instance a call
    Module,
    /// Fail if an instruction count, the size or the memory is over its budget
    Budgets,
    /// Latency and throughput behind POLICY_SERVER, and the time added to an API server's request
    Cluster,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Module => module::run(),
        Task::Budgets => budgets::run(),
        Task::Cluster => cluster::run(),
    }
}

/// In microseconds.
fn percentile(times: &mut [Duration], percent: usize) -> u128 {
    times.sort();
    times[(times.len() - 1) * percent / 100].as_micros()
}
