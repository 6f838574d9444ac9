//! NOMT: one session and one durable commit for each block.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use nomt::{IoUringPermission, KeyReadWrite, Nomt, Options, SessionParams};

use crate::changes::{Block, Blocks};
use crate::ting_hash::TingHash;
use crate::{CACHE_MIB, Outcome};

/// A file that every NOMT directory has.
pub const MARKER: &str = "meta";

const LOAD_COMMIT_CHANGES: usize = 250_000;
/// The upper pages, which NOMT always keeps.
const PINNED_MIB: usize = 16;

/// Loads in key order, so that each page is written about once. Large blocks of random keys would
/// rewrite most leaves each time, which is slower and leaves the old copies as free space in `ln`.
pub fn load(dir: &Path, blocks: Blocks, records: u32) -> Result<Outcome> {
    let mut options = options(dir);
    options.hashtable_buckets(buckets(records));
    let store = open(options)?;
    timed(&store, || {
        let mut changes = blocks.merged()?.into_iter().peekable();
        while changes.peek().is_some() {
            commit(&store, changes.by_ref().take(LOAD_COMMIT_CHANGES).collect())?;
        }
        Ok(())
    })
}

pub fn apply(dir: &Path, mut blocks: Blocks, cache_mib: usize) -> Result<Outcome> {
    ensure!(cache_mib >= 2 * PINNED_MIB, "NOMT needs {} MiB of caches", 2 * PINNED_MIB);
    let store = open(measured_options(dir, cache_mib))?;
    timed(&store, || {
        while let Some(block) = blocks.read()? {
            commit(&store, block)?;
        }
        Ok(())
    })
}

pub fn rollback(dir: &Path, blocks: usize) -> Result<Outcome> {
    let store = open(measured_options(dir, CACHE_MIB))?;
    timed(&store, || store.rollback(blocks))
}

fn timed(store: &Nomt<TingHash>, work: impl FnOnce() -> Result<()>) -> Result<Outcome> {
    let start = Instant::now();
    work()?;
    Ok(Outcome { time: start.elapsed(), root: store.root().into_inner() })
}

fn commit(store: &Nomt<TingHash>, block: Block) -> Result<()> {
    // `warm_up` and `preserve_prior_value` overlap reads with a block's execution. There is none
    // here, and they gain nothing.
    let writes = block.into_iter().map(|(key, value)| (key, KeyReadWrite::Write(value)));
    store.begin_session(SessionParams::default()).finish(writes.collect())?.commit(store)
}

fn open(options: Options) -> Result<Nomt<TingHash>> {
    // Without it, NOMT's I/O threads panic.
    let allowed = matches!(nomt::check_iou_permissions(), IoUringPermission::Allowed);
    ensure!(allowed || !cfg!(target_os = "linux"), "NOMT needs io_uring, which is not available");
    Nomt::open(options)
}

fn options(dir: &Path) -> Options {
    let mut options = Options::new();
    options.path(dir);
    // For two cores: a second I/O worker only competes with the commit workers.
    options.commit_concurrency(2);
    options.io_workers(1);
    // The default seed is random, which would lay out each run's table differently.
    options.bitbox_seed([0; 16]);
    options
}

fn measured_options(dir: &Path, cache_mib: usize) -> Options {
    let mut options = options(dir);
    // Leaves get most: up to a few million records, lower pages are not stored but rebuilt from
    // leaves, and beyond that a miss costs one read in either cache.
    options.page_cache_size(cache_mib / 8);
    options.leaf_cache_size(cache_mib - cache_mib / 8 - PINNED_MIB);
    options.prepopulate_page_cache(true);
    // Ting can undo every block of a run, so NOMT must too.
    options.rollback(true);
    options.max_rollback_log_len(10_000);
    options
}

/// A hash table, which does not grow by itself, that `records` random keys fill to about 75%.
fn buckets(records: u32) -> u32 {
    // Each page has 64 children. Below the top two levels, NOMT stores those with 20 records.
    let stored = |level: i32| {
        let pages = 64_f64.powi(level);
        pages * poisson_at_least(20, f64::from(records) / pages)
    };
    let pages = 1.0 + 64.0 + (2..6).map(stored).sum::<f64>();
    // The floor leaves a small store room to grow, and costs 32 MiB.
    ((pages / 0.75) as u32).max(8192)
}

fn poisson_at_least(count: u32, mean: f64) -> f64 {
    let (mut exactly, mut fewer) = ((-mean).exp(), 0.0);
    for next in 1..=count {
        fewer += exactly;
        exactly *= mean / f64::from(next);
    }
    1.0 - fewer
}
