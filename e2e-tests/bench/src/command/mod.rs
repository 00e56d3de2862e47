//! Measures the command on large dumps.

mod cluster;
mod dump;
mod workload;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use cluster::Item;
pub use cluster::ZONE;
use dump::Format;
use e2e_tests::program;
use serde_json::json;

use crate::process::{Usage, usage};

/// Each size is compared with one that has a tenth of its nodes.
const SIZES: [usize; 2] = [1000, 5000];
/// `drainable` is the dump without the budgets that block a drain. They would stop an upgrade after a few nodes.
const COMMANDS: [(&str, &str); 10] = [
    ("`pools`", "pools -f dump"),
    ("`why -A`", "why -A -f dump"),
    ("`explain`", "explain -s ../settings.json dump"),
    ("a pool's drain", "what-if drain -l agentpool=apps -f dump"),
    ("a zone's drain", "what-if drain -l topology.kubernetes.io/zone=westeurope-1 -f dump"),
    ("a zone's taint", "what-if taint nodes -l topology.kubernetes.io/zone=westeurope-1 a=b:NoSchedule -f dump"),
    ("a chart", "what-if apply -f ../chart.yaml --dump dump"),
    ("a pool's upgrade", "what-if upgrade -l agentpool=apps -f drainable"),
    ("a pool's upgrade, a third at a time", "what-if upgrade -l agentpool=apps --max-surge 33% -f drainable"),
    ("each zone's loss", "what-if lose --each topology.kubernetes.io/zone -f dump"),
];

#[derive(clap::Args)]
pub struct DumpArguments {
    nodes: usize,
    #[arg(long, default_value = "1")]
    seed: u64,
    #[arg(short, long, default_value = "json")]
    output: Format,
    /// Give each Pod the size of a real one
    #[arg(long)]
    padded: bool,
}

pub fn print_dump(DumpArguments { nodes, seed, output, padded }: DumpArguments) -> Result<()> {
    dump::write(&cluster::generate(nodes, seed), output, padded, io::stdout().lock())
}

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let seed = std::env::var("SEED").map_or(Ok(fastrand::u64(..1_000_000)), |seed| seed.parse())?;
    let rule = json!({"match": {"labels": "tier=worker"}, "tolerations": "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"});
    fs::write(folder.path().join("settings.json"), json!({"pods": {"rules": rule}}).to_string())?;
    fs::write(folder.path().join("chart.yaml"), include_str!("chart.yaml"))?;
    println!("SEED={seed}");
    crate::sizes(SIZES)?.into_iter().try_for_each(|nodes| compare(folder.path(), nodes, seed))
}

fn compare(folder: &Path, nodes: usize, seed: u64) -> Result<()> {
    let (small, large) = (cluster::generate(nodes / 10, seed), cluster::generate(nodes, seed));
    let (pods, mut json_mebibytes) = (large.iter().filter(|item| item.kind == "Pod").count(), None);
    for format in [Format::Json, Format::Yaml] {
        write_dumps(&small, format, &folder.join("small"))?;
        write_dumps(&large, format, &folder.join("large"))?;
        let mebibytes = fs::metadata(folder.join("large/dump"))?.len() as f64 / f64::from(1 << 20);
        let json_mebibytes = *json_mebibytes.get_or_insert(mebibytes);
        println!("\n{nodes} nodes and {pods} Pods: {mebibytes:.0} MiB of {format:?}\n");
        println!(
            "| Command | Seconds | ÷ `pools` | ÷ a tenth of the nodes | Peak, MiB | ÷ the JSON |\n|---|--:|--:|--:|--:|--:|"
        );
        let mut of_pools = None;
        for (name, words) in COMMANDS {
            let [tenth, Usage { seconds, peak_mebibytes }] =
                ["small", "large"].map(|size| usage_of(program("kubectl-placement"), words, &folder.join(size)));
            println!(
                "| {name} | {seconds:.2} | {:.2} | {:.1} | {peak_mebibytes:.0} | {:.2} |",
                seconds / *of_pools.get_or_insert(seconds),
                seconds / tenth.seconds,
                peak_mebibytes / json_mebibytes
            );
        }
        if let Some(baseline) = std::env::var_os("BASELINE").filter(|_| nodes == SIZES[0]) {
            let Usage { seconds, peak_mebibytes } =
                usage_of(fs::canonicalize(baseline)?, COMMANDS[0].1, &folder.join("large"));
            let (time, memory) = (seconds / of_pools.unwrap_or(seconds), peak_mebibytes / json_mebibytes);
            println!("| `pools` of BASELINE | {seconds:.2} | {time:.2} | | {peak_mebibytes:.0} | {memory:.2} |");
        }
    }
    Ok(())
}

fn write_dumps(cluster: &[Item], format: Format, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    dump::write(cluster, format, false, File::create(folder.join("dump"))?)?;
    let drainable = cluster.iter().filter(|item| !item.blocks_drain);
    dump::write(drainable, format, false, File::create(folder.join("drainable"))?)
}

fn usage_of(program: PathBuf, words: &str, folder: &Path) -> Usage {
    let mut command = Command::new(program);
    usage(command.args(words.split(' ')).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null()))
}
