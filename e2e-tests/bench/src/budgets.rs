//! The counts are deterministic. A count over its budget comes from a change in the code or the compiler, never from
//! noise.

use std::fs;

use anyhow::{Result, ensure};
use e2e_tests::{path, worst_cases};

use crate::meter::Meter;
use crate::workloads::Request::{Pod, StatusReport};

/// The instructions that Kubewarden's pod-ndots 1.0.12 takes on the same requests. It was built as it ships, with Rust
/// 1.95.
const PEER_POD: u64 = 2_381_400;
const PEER_STATUS_REPORT: u64 = 1_698_168;
/// The host compiles the module once, so the module's size does not slow down a request.
const MAX_MODULE_BYTES: u64 = 620_000;
/// This keeps a request far below the timeout. docs/performance.md shows how long such counts take.
const MAX_INSTRUCTIONS: u64 = 2_000_000_000;

pub fn run() -> Result<()> {
    let meter = Meter::new(&fs::read(path("policy.wasm"))?)?;
    let pod = |scale, rules| Pod.count(&meter, &Pod.at_scale(scale), rules);
    let worst = worst_cases::all().into_iter().map(|case| meter.count_case(&case));
    let worst = worst.map(|cost| Ok(cost?.instructions)).collect::<Result<Vec<_>>>()?.into_iter().max();
    let report = |gates| StatusReport.count(&meter, &StatusReport.at_scale(1), gates);
    let look_up = |agents| meter.count_case(&worst_cases::look_up(agents));
    let rows = [
        ("the costliest request: instructions", worst.unwrap_or(u64::MAX), MAX_INSTRUCTIONS),
        ("Pod, one rule: instructions", pod(1, 1)?.instructions, PEER_POD / 12),
        ("status report, one gate: instructions", report(1)?.instructions, PEER_STATUS_REPORT / 7),
        ("a rule that misses: instructions", (pod(1, 101)?.instructions - pod(1, 1)?.instructions) / 100, 3000),
        ("a gate that misses: instructions", (report(101)?.instructions - report(1)?.instructions) / 100, 8000),
        (
            "a Pod in a look-up's reply: instructions",
            (look_up(110)?.instructions - look_up(10)?.instructions) / 100,
            48_000,
        ),
        ("module: bytes", meter.bytes as u64, MAX_MODULE_BYTES),
        ("ten times the rules: cost in percent", 100 * pod(1, 1000)?.instructions / pod(1, 100)?.instructions, 1100),
        ("ten times the object: cost in percent", 100 * pod(160, 1)?.instructions / pod(16, 1)?.instructions, 1100),
        ("a Pod of 1.4 MB: bytes of memory", pod(160, 1)?.memory as u64, 8 << 20),
    ];
    for (name, measured, budget) in rows {
        println!("{name:42}{measured:>10}  budget {budget:>10}{}", if measured > budget { "  OVER" } else { "" });
    }
    ensure!(rows.iter().all(|(_, measured, budget)| measured <= budget), "the module is over a budget");
    Ok(())
}
