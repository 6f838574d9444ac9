//! A bound on a process's memory that takes in the page cache.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use rustix::fs::{Advice, fadvise};
use rustix::process::Signal;

use crate::support::{Timed, attempt, files, measure};

pub const CAP_MIB: f64 = 512.0;

/// For each version of cgroups: its mark in `/proc/self/cgroup`, its mount, and the files that
/// limit memory and swapping.
const VERSIONS: [[&str; 4]; 2] = [
    [":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.swappiness"],
    ["0::", "/sys/fs/cgroup", "memory.max", "memory.swap.max"],
];

/// A cgroup beneath this process's, so that any limits of that one still hold.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new() -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        VERSIONS.into_iter().find_map(|[mark, mount, limit, swap]| {
            let (_, parent) = own.lines().find_map(|line| line.split_once(mark))?;
            let parent = PathBuf::from(format!("{mount}{parent}"));
            let dir = parent.join(format!("ting-bench-{}", std::process::id()));
            (parent.join("cgroup.procs").exists() && fs::create_dir(&dir).is_ok()).then_some(())?;
            let group = Self(dir);
            fs::write(group.0.join(limit), format!("{CAP_MIB}M")).ok()?;
            // A system without swap may lack this file.
            _ = fs::write(group.0.join(swap), "0");
            Some(group)
        })
    }

    fn around(&self, command: &Command) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo $$ > "$0" && exec "$@""#]).arg(self.0.join("cgroup.procs"));
        shell.arg(command.get_program()).args(command.get_args());
        shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.0);
    }
}

/// How `run` works on this machine.
pub fn method() -> &'static str {
    if Cgroup::new().is_some() { "in a cgroup" } else { "files dropped from the cache each second" }
}

/// Runs a command on the store in `dir`. `None` if it was killed for its memory.
pub fn run(mut command: Command, dir: &Path) -> Option<Timed> {
    if let Some(group) = Cgroup::new() {
        let killed = |status: std::process::ExitStatus| {
            assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "{command:?} failed");
        };
        return attempt(&mut group.around(&command)).map_err(killed).ok();
    }
    let (running, ended) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                // Not `cool`, whose syncs the store would have to wait for.
                for file in files(dir).into_iter().flat_map(File::open) {
                    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
                }
            }
        });
        let _running = running;
        Some(measure(&mut command))
    })
}
