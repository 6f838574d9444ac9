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

/// What a store may cache, as Ting may by default.
const CACHE_MIB: usize = 256;

/// Runs one step on one store, and prints its time (without opening the store) and root as JSON.
#[derive(Parser)]
enum Store {
    /// NOMT with Ting's hash, so that its root is Ting's state root
    #[command(subcommand)]
    Nomt(Step),
    /// Commonware's QMDB, whose root depends on the history
    #[command(subcommand)]
    Qmdb(QmdbStep),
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
    Apply {
        dir: PathBuf,
        file: PathBuf,
        /// The size of the store's caches, together
        #[arg(long, value_name = "N", default_value_t = CACHE_MIB)]
        cache_mib: usize,
    },
    /// Durably undo the last BLOCKS commits. QMDB does that by opening, so its time takes that in
    Rollback { dir: PathBuf, blocks: usize },
}

#[derive(Subcommand)]
enum QmdbStep {
    #[command(flatten)]
    Common(Step),
    /// Delete as much of the log as the present state can do without
    Prune { dir: PathBuf },
}

struct Outcome {
    time: Duration,
    root: [u8; 32],
}

fn main() -> Result<()> {
    let Outcome { time, root } = match Store::parse() {
        Store::Nomt(Step::Load { dir, file, records }) => {
            nomt::load(vacant(&dir)?, Blocks::open(&file)?, records)
        }
        Store::Nomt(Step::Apply { dir, file, cache_mib }) => {
            nomt::apply(loaded(&dir, nomt::MARKER)?, Blocks::open(&file)?, cache_mib)
        }
        Store::Nomt(Step::Rollback { dir, blocks }) => {
            nomt::rollback(loaded(&dir, nomt::MARKER)?, blocks)
        }
        Store::Qmdb(QmdbStep::Common(Step::Load { dir, file, .. })) => {
            qmdb::load(vacant(&dir)?, Blocks::open(&file)?)
        }
        Store::Qmdb(QmdbStep::Common(Step::Apply { dir, file, cache_mib })) => {
            qmdb::apply(loaded(&dir, qmdb::MARKER)?, Blocks::open(&file)?, cache_mib)
        }
        Store::Qmdb(QmdbStep::Common(Step::Rollback { dir, blocks })) => {
            qmdb::rollback(loaded(&dir, qmdb::MARKER)?, blocks)
        }
        Store::Qmdb(QmdbStep::Prune { dir }) => qmdb::prune(loaded(&dir, qmdb::MARKER)?),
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
