//! NOMT and QMDB, each in a process of the package in `tools/rivals`.

use std::process::Command;

use serde_json::Value;

use crate::cap::{self, CAP_MIB};
use crate::homes::copy_with;
use crate::support::process::Home;
use crate::support::{Timed, cool, disk_mib, files, measure};
use crate::workload::Batch;

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/rivals");
const BUILD_DIR: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/rivals");
/// The variable that names a binary to use, in place of building one.
const BUILT: &str = "TING_RIVALS";

const CACHE_MIB: f64 = 256.0;
const LEAST_CACHE_MIB: f64 = 32.0;
/// Left under a cap for the kernel's share, and for the pages of files in use.
const SPARE_MIB: f64 = 32.0;

pub fn build() {
    if std::env::var(BUILT).is_err() {
        let arguments = ["build", "--release", "--locked", "--target-dir", BUILD_DIR];
        measure(Command::new(env!("CARGO")).args(arguments).current_dir(PACKAGE));
    }
}

pub struct Rival {
    pub name: &'static str,
    home: Home,
}

/// Its own timing leaves out opening the store, which the node's takes in.
pub struct Run {
    pub seconds: f64,
    pub peak_mib: f64,
    pub root: String,
}

impl Run {
    fn of(run: Timed) -> Self {
        let report: Value = serde_json::from_str(&run.stdout).unwrap();
        let (seconds, root) = (report["seconds"].as_f64(), report["root"].as_str());
        Self { seconds: seconds.unwrap(), peak_mib: run.peak_mib, root: root.unwrap().into() }
    }
}

impl Rival {
    pub fn load(name: &'static str, load: &Batch, records: u64) -> Self {
        let rival = Self { name, home: Home::empty() };
        rival.run("load", &[&load.changes(), "--records", &records.to_string()]);
        rival
    }

    /// Without holes, since NOMT allocates its table beforehand, and would otherwise pay for that.
    pub fn copy(&self) -> Self {
        Self { name: self.name, home: copy_with(&self.home, "--sparse=never") }
    }

    pub fn cool(&self) {
        cool(&self.home.dir);
    }

    pub fn run(&self, verb: &str, arguments: &[&str]) -> Run {
        Run::of(measure(&mut self.command(verb, arguments)))
    }

    /// Applies changes to a copy under the cap, with as much cache as its peak without one leaves
    /// room for. `None` if it does not fit.
    pub fn apply_capped(&self, changes: &str, peak_mib: f64) -> Option<Run> {
        let cache_mib = (CAP_MIB - SPARE_MIB - (peak_mib - CACHE_MIB)).min(CACHE_MIB);
        let copy = (cache_mib >= LEAST_CACHE_MIB).then(|| self.copy())?;
        copy.cool();
        cool(changes);
        let command = copy.command("apply", &[changes, "--cache-mib", &format!("{cache_mib:.0}")]);
        cap::run(command, &copy.home.dir).map(Run::of)
    }

    fn command(&self, verb: &str, arguments: &[&str]) -> Command {
        let binary = std::env::var(BUILT).unwrap_or(format!("{BUILD_DIR}/release/rivals"));
        let mut command = Command::new(binary);
        command.args([&self.name.to_lowercase(), verb]).arg(&self.home.dir).args(arguments);
        command
    }

    /// Without the files that only a rollback needs.
    pub fn disk_mib(&self) -> f64 {
        let files = files(&self.home.dir).into_iter();
        let kept = files
            .filter(|file| !file.file_name().unwrap().to_string_lossy().starts_with("rollback"));
        kept.map(disk_mib).sum()
    }
}
