//! The files that a measurement starts from.

use std::fs::File;
use std::process::Command;

use serde_json::json;

use crate::support::process::{Home, eventually};
use crate::support::{files, measure, timed};
use crate::workload::Batch;

const DEFAULT_WINDOW: u64 = 43_200;

/// A node with these blocks, but not their undo data, which would be as large as the state.
pub fn loaded(batches: &[&Batch]) -> Home {
    let (home, last) = (Home::dev(), batches.last().unwrap());
    let files = batches.iter().map(|batch| batch.blocks.as_str());
    let import: Vec<_> = ["import"].into_iter().chain(files).collect();
    timed(home.configure(json!({ "undo_window": 1 })), &import);
    eventually("it is pruned", || (home.status()["undo_pruned"] == last.height - 1).then_some(()));
    home.configure(json!({ "undo_window": DEFAULT_WINDOW }));
    home
}

pub fn assert_at(home: &Home, batch: &Batch) {
    assert_eq!(home.status()["state_root"], batch.root);
}

/// A stopped node's files, with their holes.
pub fn copy(home: &Home) -> Home {
    copy_with(home, "--sparse=auto")
}

/// Syncs the copy, so that its writing does not run on into a measurement.
pub fn copy_with(home: &Home, option: &str) -> Home {
    let copy = Home::empty();
    measure(Command::new("cp").args(["-a", option]).arg(&home.dir).arg(&copy.dir));
    for file in files(&copy.dir) {
        File::open(file).unwrap().sync_all().unwrap();
    }
    copy
}
