//! What the benchmarks share. Each runs the real binary, and reads its memory from `/proc`.

#![allow(dead_code)]

pub mod churn;
pub mod maker;
#[path = "../../tests/support/process.rs"]
pub mod process;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use process::Home;

/// The numbers after `--` on the command line, or these.
pub fn sizes(default: &[u64]) -> Vec<u64> {
    let given: Vec<u64> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    if given.is_empty() { default.into() } else { given }
}

/// A figure of `/proc/PID/status`: `VmRSS` is the resident memory now, and `VmHWM` its peak.
pub fn memory_mib(process: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.trim_start_matches(':').trim().trim_end_matches(" kB").parse::<f64>().ok()? / 1024.0)
}

/// The space that a file takes, which leaves out its holes.
pub fn disk_mib(path: impl AsRef<Path>) -> f64 {
    fs::metadata(path).unwrap().blocks() as f64 / 2048.0
}

pub struct Timed {
    pub seconds: f64,
    pub peak_mib: f64,
}

/// Runs a command to its end. With no node running, that takes in opening and the forced close.
pub fn timed(home: &Home, args: &[&str]) -> Timed {
    let (began, mut peak_mib) = (Instant::now(), 0.0);
    let mut child =
        home.command(args).env("TING_LOG", "error").stdout(Stdio::null()).spawn().unwrap();
    loop {
        peak_mib = memory_mib(child.id(), "VmHWM").unwrap_or(peak_mib);
        if let Some(status) = child.try_wait().unwrap() {
            assert!(status.success(), "{args:?} failed");
            return Timed { seconds: began.elapsed().as_secs_f64(), peak_mib };
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
