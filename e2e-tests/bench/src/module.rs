use std::fs;

use anyhow::Result;
use e2e_tests::{path, worst_cases};
use policy_host::payload;

use crate::meter::Meter;
use crate::percentile;
use crate::workloads::{Request, baselines, expect_change};

const ROUNDS: usize = 200;

pub fn run() -> Result<()> {
    let ours = Meter::new(&fs::read(path("policy.wasm"))?)?;
    let mut others = Vec::new();
    for (name, module, settings) in baselines() {
        others.push((name, Meter::new(&fs::read(module)?)?, settings));
    }
    println!("Module bytes: ours {}", ours.bytes);
    others.iter().for_each(|(name, meter, _)| println!("Module bytes: {name} {}", meter.bytes));

    println!("\n| Request | Bytes | Module | Instructions | Memory, KiB | Median, µs |\n|---|--:|---|--:|--:|--:|");
    for (kind, scale) in Request::ALL.into_iter().flat_map(|kind| [(kind, 1), (kind, 10)]) {
        let request = kind.at_scale(scale);
        let mut rows = Vec::new();
        for entries in [1, 100, 1000] {
            let name = format!(
                "ours, {entries} {}{}",
                if kind.is_node() { "gate" } else { "rule" },
                if entries > 1 { "s" } else { "" }
            );
            rows.push((
                name,
                &ours,
                payload(&request, &kind.settings(entries)),
                kind.count(&ours, &request, entries)?,
                Vec::new(),
            ));
        }
        for (name, meter, settings) in &others {
            let payload = payload(&request, settings);
            let cost = meter.count(&payload)?;
            expect_change(&cost, &request, *name == "plain" && !kind.is_node())?;
            rows.push((name.to_string(), meter, payload, cost, Vec::new()));
        }
        // Taking turns spreads the machine's noise evenly.
        for _ in 0..ROUNDS {
            for (_, meter, payload, _, times) in &mut rows {
                times.push(meter.time(payload)?);
            }
        }
        for (name, _, _, cost, times) in &mut rows {
            let (bytes, kibibytes, median) = (request.to_string().len(), cost.memory / 1024, percentile(times, 50));
            println!("| {} | {bytes} | {name} | {} | {kibibytes} | {median} |", kind.name(), cost.instructions);
        }
    }

    println!("\n| Worst case | Instructions, millions | Memory, MiB | Median, ms |\n|---|--:|--:|--:|");
    for case in worst_cases::all() {
        let cost = ours.count_case(&case)?;
        let mut times = (0..3)
            .map(|_| ours.time_with(&payload(&case.request, &case.settings), case.lookups.clone()))
            .collect::<Result<Vec<_>>>()?;
        let milliseconds = percentile(&mut times, 50) / 1000;
        println!("| {} | {} | {} | {milliseconds} |", case.name, cost.instructions / 1_000_000, cost.memory >> 20);
    }
    Ok(())
}
