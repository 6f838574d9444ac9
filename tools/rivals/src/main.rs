//! Drives other state stores on changes read from a file, to compare them with Ting's.

mod changes;
mod nomt;
mod qmdb;
mod ting_hash;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};

use changes::Blocks;

/// Runs one step on one store, and prints its time (without opening the store) and root as JSON.
#[derive(Parser)]
enum Store {
    /// NOMT with Ting's hash, so that its root is Ting's state root
    #[command(subcommand)]
    Nomt(NomtStep),
    /// Commonware's QMDB, whose root depends on the history
    #[command(subcommand)]
    Qmdb(Step),
}

#[derive(Subcommand)]
enum Step {
    /// Create the store in DIR and fill it from FILE
    Load {
        dir: PathBuf,
        file: PathBuf,
        /// How many records FILE has, which sizes NOMT's hash table
        #[arg(long, value_name = "N")]
        records: u32,
    },
    /// Apply and durably commit each block of FILE in turn
    Apply { dir: PathBuf, file: PathBuf },
}

#[derive(Subcommand)]
enum NomtStep {
    #[command(flatten)]
    Common(Step),
    /// Durably undo the last BLOCKS commits
    Rollback { dir: PathBuf, blocks: usize },
}

struct Outcome {
    time: Duration,
    root: [u8; 32],
}

fn main() -> Result<()> {
    let Outcome { time, root } = match Store::parse() {
        Store::Nomt(NomtStep::Common(Step::Load { dir, file, records })) => {
            nomt::load(vacant(&dir)?, Blocks::open(&file)?, records)
        }
        Store::Nomt(NomtStep::Common(Step::Apply { dir, file })) => {
            nomt::apply(loaded(&dir, nomt::MARKER)?, Blocks::open(&file)?)
        }
        Store::Nomt(NomtStep::Rollback { dir, blocks }) => {
            nomt::rollback(loaded(&dir, nomt::MARKER)?, blocks)
        }
        Store::Qmdb(Step::Load { dir, file, .. }) => {
            qmdb::load(vacant(&dir)?, Blocks::open(&file)?)
        }
        Store::Qmdb(Step::Apply { dir, file }) => {
            qmdb::apply(loaded(&dir, qmdb::MARKER)?, Blocks::open(&file)?)
        }
    }?;
    println!(r#"{{"seconds": {}, "root": "{}"}}"#, time.as_secs_f64(), const_hex::encode(root));
    Ok(())
}

/// Both stores would load on top of an earlier run's records.
fn vacant(dir: &Path) -> Result<&Path> {
    if dir.exists() {
        let mut entries = dir.read_dir().with_context(|| format!("reading {}", dir.display()))?;
        ensure!(entries.next().is_none(), "{} is not empty", dir.display());
    }
    Ok(dir)
}

/// Both stores would start empty in a wrong directory, and so look faster than they are.
fn loaded<'a>(dir: &'a Path, marker: &str) -> Result<&'a Path> {
    ensure!(dir.join(marker).exists(), "{} has no such store: run `load` first", dir.display());
    Ok(dir)
}
