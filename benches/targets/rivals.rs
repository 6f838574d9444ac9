//! NOMT and QMDB, each in a process of the package in `tools/rivals`.

use std::process::Command;

use serde_json::Value;

use crate::support::process::Home;
use crate::support::{cool, disk_mib, files, measure};
use crate::workload::Batch;

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/rivals");
const BUILD_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/rivals");

pub fn build() {
    let arguments = ["build", "--release", "--locked", "--target-dir", BUILD_DIR];
    measure(Command::new(env!("CARGO")).args(arguments).current_dir(PACKAGE));
}

pub struct Rival {
    name: &'static str,
    home: Home,
}

/// Its own timing leaves out opening the store, which the node's takes in.
pub struct Run {
    pub seconds: f64,
    pub peak_mib: f64,
    pub root: String,
}

impl Rival {
    pub fn load(name: &'static str, load: &Batch, records: u64) -> Self {
        let rival = Self { name, home: Home::empty() };
        rival.run("load", &[&load.changes, "--records", &records.to_string()]);
        rival
    }

    pub fn cool(&self) -> &Self {
        cool(&self.home.dir);
        self
    }

    pub fn run(&self, verb: &str, arguments: &[&str]) -> Run {
        let mut command = Command::new(format!("{BUILD_DIR}/release/rivals"));
        let run = measure(command.args([self.name, verb]).arg(&self.home.dir).args(arguments));
        let report: Value = serde_json::from_str(&run.stdout).unwrap();
        let (seconds, root) = (report["seconds"].as_f64(), report["root"].as_str());
        Run { seconds: seconds.unwrap(), peak_mib: run.peak_mib, root: root.unwrap().into() }
    }

    /// Without its undo data.
    pub fn disk_mib(&self) -> f64 {
        let files = files(&self.home.dir).into_iter();
        let kept = files
            .filter(|file| !file.file_name().unwrap().to_string_lossy().starts_with("rollback"));
        kept.map(disk_mib).sum()
    }
}
