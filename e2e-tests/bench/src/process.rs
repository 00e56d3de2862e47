//! Reads the memory and processor time of a process from Linux's `/proc`.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The peak resident memory.
pub fn peak_mebibytes(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? / 1024.0)
}

/// The processor time of all threads of the process.
pub fn processor_seconds(process: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    let accounts = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    accounts.map(|it| it.split(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>() / 1e9
}

/// Runs a command that must end with 0 or 1. Returns its seconds, and its peak in MiB.
pub fn measure(command: &mut Command) -> (f64, f64) {
    let (start, mut child, mut peak) = (Instant::now(), command.spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        peak = peak_mebibytes(child.id()).unwrap_or(peak);
        sleep(Duration::from_millis(10));
    }
    assert!(matches!(child.wait().unwrap().code(), Some(0 | 1)), "{command:?} failed");
    (start.elapsed().as_secs_f64(), peak)
}

pub struct Usage {
    /// The processor time of one run.
    pub seconds: f64,
    pub peak_mebibytes: f64,
}

/// Linux counts processor time in hundredths of a second, so a short command runs many times.
pub fn usage(command: &mut Command) -> Usage {
    let (start, mut runs, mut peak_mebibytes) = (seconds_of_ended_children(), 0.0, 0.0);
    while seconds_of_ended_children() - start < 2.0 {
        peak_mebibytes = measure(command).1.max(peak_mebibytes);
        runs += 1.0;
    }
    Usage { seconds: (seconds_of_ended_children() - start) / runs, peak_mebibytes }
}

/// The fields `cutime` and `cstime`.
fn seconds_of_ended_children() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let after_name = stat.rsplit(") ").next().unwrap();
    after_name.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}
