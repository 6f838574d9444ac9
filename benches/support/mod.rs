//! What the benchmarks share. Each runs the real binary, and reads its memory from `/proc`.

#![allow(dead_code)]

pub mod churn;
pub mod maker;
#[path = "../../tests/support/process.rs"]
pub mod process;

use std::fs;
use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use process::{Home, Running};
use serde_json::Value;
use ting::internals::store::SEGMENT_HEADER_BYTES;

/// The numbers after `--` on the command line, or these.
pub fn sizes(default: &[u64]) -> Vec<u64> {
    let given: Vec<u64> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    if given.is_empty() { default.into() } else { given }
}

/// Whether the command line has this word.
pub fn named(name: &str) -> bool {
    std::env::args().any(|argument| argument == name)
}

/// Runs the parts that the command line names, or all if it names none.
pub fn run_named(parts: &[(&str, fn())]) {
    let all = !parts.iter().any(|(name, _)| named(name));
    parts.iter().filter(|(name, _)| all || named(name)).for_each(|(_, run)| run());
}

/// A figure of `/proc/PID/status`: `VmRSS` is the resident memory now, and `VmHWM` its peak.
pub fn memory_mib(process: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.trim_start_matches(':').trim().trim_end_matches(" kB").parse::<f64>().ok()? / 1024.0)
}

/// The files at or under a path.
pub fn files(path: impl AsRef<Path>) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => path.as_ref().is_file().then(|| path.as_ref().into()).into_iter().collect(),
    }
}

/// The space that a file takes, which leaves out its holes.
pub fn disk_mib(path: impl AsRef<Path>) -> f64 {
    fs::metadata(path).unwrap().blocks() as f64 / 2048.0
}

/// Writes out the files under a path, and drops them from the system's page cache.
pub fn cool(path: impl AsRef<Path>) {
    for file in files(path).into_iter().map(|path| fs::File::open(path).unwrap()) {
        file.sync_all().unwrap();
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    }
}

/// The blocks in a file of the segment format.
pub fn blocks_in(path: impl AsRef<Path>) -> Vec<Vec<u8>> {
    let (bytes, mut blocks) = (fs::read(path).unwrap(), vec![]);
    let mut rest = &bytes[SEGMENT_HEADER_BYTES as usize..];
    while let Some((length, frame)) = rest.split_first_chunk() {
        let (block, checksum_on) = frame.split_at(u64::from_le_bytes(*length) as usize);
        blocks.push(block.into());
        rest = &checksum_on[32..];
    }
    blocks
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

pub struct Timed {
    pub seconds: f64,
    pub peak_mib: f64,
    pub stdout: String,
}

/// Runs a process to its end.
pub fn measure(command: &mut Command) -> Timed {
    attempt(command).unwrap_or_else(|status| panic!("{command:?} failed: {status}"))
}

/// As `measure`, for a process that may fail.
pub fn attempt(command: &mut Command) -> Result<Timed, ExitStatus> {
    let (began, mut peak_mib, mut stdout) = (Instant::now(), 0.0, tempfile::tempfile().unwrap());
    let mut child = command.stdout(stdout.try_clone().unwrap()).spawn().unwrap();
    loop {
        peak_mib = memory_mib(child.id(), "VmHWM").unwrap_or(peak_mib);
        if let Some(status) = child.try_wait().unwrap() {
            if !status.success() {
                return Err(status);
            }
            let (seconds, mut output) = (began.elapsed().as_secs_f64(), vec![]);
            stdout.rewind().and_then(|()| stdout.read_to_end(&mut output)).unwrap();
            let stdout = String::from_utf8_lossy(&output).into();
            return Ok(Timed { seconds, peak_mib, stdout });
        }
        std::thread::sleep(
            Duration::from_millis(1) + began.elapsed().min(Duration::from_secs(1)) / 200,
        );
    }
}

/// Runs a command of the node. With none running, that takes in opening and the forced close.
pub fn timed(home: &Home, args: &[&str]) -> Timed {
    measure(home.command(args).env("TING_LOG", std::env::var("TING_LOG").unwrap_or("error".into())))
}

/// Starts a node and asks for its status. Gives the seconds up to the answer too.
pub fn start(home: &Home) -> (Running, Value, f64) {
    let began = Instant::now();
    let node = home.spawn(&[]);
    while !node.log().contains("ready, with the tip") && began.elapsed() < Duration::from_secs(1) {
        std::thread::sleep(Duration::from_micros(200));
    }
    let node = node.ready();
    let status = node.get("/v1/status").ok();
    (node, status, began.elapsed().as_secs_f64())
}
