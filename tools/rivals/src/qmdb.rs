//! Commonware's QMDB: one merkleized batch and one durable commit for each block.

use std::num::NonZero;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use commonware_cryptography::{Sha256, sha256::Digest};
use commonware_parallel::Rayon;
use commonware_runtime::buffer::paged::{CacheRef, page_size};
use commonware_runtime::{Runner as _, tokio};
use commonware_storage::journal::contiguous::fixed;
use commonware_storage::merkle::{Location, full, mmb};
use commonware_storage::qmdb::{current, floor::Proportional};
use commonware_storage::translator::EightCap;

use crate::changes::{Block, Blocks};
use crate::{CACHE_MIB, Outcome};

/// A directory that every store made here has.
pub const MARKER: &str = "log-blobs";
/// The log's length and the root before each block of the last `apply`. QMDB counts no blocks.
const COMMITS: &str = "rollback-commits";

const THREADS: NonZero<usize> = NonZero::new(2).unwrap();
const PAGE_BYTES: u32 = 4096;
const BUFFER_BYTES: NonZero<usize> = NonZero::new(2 << 20).unwrap();
const ITEMS_PER_FILE: NonZero<u64> = NonZero::new(1 << 20).unwrap();

/// `current` proves a key's present value, as Ting does; `any` proves only that it once had it.
/// `unordered` cannot prove absence, but is faster. SHA-256 beats BLAKE3 given SHA instructions.
type Db = current::unordered::fixed::Db<
    mmb::Family,
    tokio::Context,
    Digest,
    Digest,
    Sha256,
    EightCap,
    32,
    Rayon,
>;

pub fn load(dir: &Path, mut blocks: Blocks) -> Result<Outcome> {
    runner(dir).start(|context| async move {
        let mut db = Db::init(context, config(CACHE_MIB)?, None).await?;
        let start = Instant::now();
        while let Some(block) = blocks.read()? {
            db = write(db, block).await?;
        }
        finish(db, start).await
    })
}

/// Prunes nothing: the log is QMDB's undo data, and Ting keeps its own for every block of a run.
pub fn apply(dir: &Path, mut blocks: Blocks, cache_mib: usize) -> Result<Outcome> {
    runner(dir).start(|context| async move {
        let mut db = Db::init(context, config(cache_mib)?, None).await?;
        let (start, mut commits) = (Instant::now(), vec![]);
        while let Some(block) = blocks.read()? {
            commits.push((*db.bounds().end, db.root().0));
            db = write(db, block).await?.commit().await?;
        }
        let outcome = finish(db, start).await?;
        std::fs::write(dir.join(COMMITS), borsh::to_vec(&commits)?)?;
        Ok(outcome)
    })
}

/// An open QMDB cannot rewind. It is opened at an earlier commit, which builds its index again.
pub fn rollback(dir: &Path, blocks: usize) -> Result<Outcome> {
    let commits = std::fs::read(dir.join(COMMITS)).context("run `apply` first")?;
    let commits: Vec<(u64, [u8; 32])> = borsh::from_slice(&commits)?;
    let earlier = commits.len().checked_sub(blocks).and_then(|kept| commits.get(kept));
    let &(length, root) = earlier.context("only blocks of the last `apply` can be undone")?;
    std::fs::remove_file(dir.join(COMMITS))?;
    runner(dir).start(|context| async move {
        let start = Instant::now();
        let db = Db::init(context, config(CACHE_MIB)?, Some(Location::new(length))).await?;
        ensure!(db.root().0 == root, "the root is not the earlier one");
        finish(db, start).await
    })
}

pub fn prune(dir: &Path) -> Result<Outcome> {
    runner(dir).start(|context| async move {
        let db = Db::init(context, config(CACHE_MIB)?, None).await?;
        let (start, boundary) = (Instant::now(), db.sync_boundary());
        finish(db.prune(boundary).await?, start).await
    })
}

fn runner(dir: &Path) -> tokio::Runner {
    let runtime = tokio::Config::new().with_worker_threads(THREADS.get());
    tokio::Runner::new(runtime.with_storage_directory(dir))
}

/// A commit syncs only the log, from which recovery rebuilds the tree. This syncs the rest.
async fn finish(db: Db, start: Instant) -> Result<Outcome> {
    let db = db.sync().await?;
    Ok(Outcome { time: start.elapsed(), root: db.root().0 })
}

async fn write(db: Db, block: Block) -> Result<Db> {
    let mut batch = db.new_batch();
    for (key, value) in block {
        batch = batch.write(Digest(key), value.as_deref().map(fixed_size));
    }
    let batch = batch.merkleize(&db, None, &mut Proportional).await?;
    Ok(db.apply_batch(batch).await?)
}

/// The few values of another length, which are genesis programs, are stored as their hash.
fn fixed_size(value: &[u8]) -> Digest {
    Digest(value.try_into().unwrap_or_else(|_| blake3::hash(value).into()))
}

/// Both journals share the cache. The index of keys is in memory besides, and has no bound.
fn config(cache_mib: usize) -> Result<current::FixedConfig<EightCap, Rayon>> {
    let pages = NonZero::new((cache_mib << 20) / PAGE_BYTES as usize).context("no cache")?;
    let page_cache = CacheRef::new(page_size(PAGE_BYTES), pages);
    Ok(current::FixedConfig {
        merkle_config: full::Config {
            journal_partition: "merkle".into(),
            metadata_partition: "merkle-pins".into(),
            items_per_blob: ITEMS_PER_FILE,
            write_buffer: BUFFER_BYTES,
            replay_buffer: BUFFER_BYTES,
            strategy: Rayon::new(THREADS)?,
            page_cache: page_cache.clone(),
        },
        journal_config: fixed::Config {
            partition: "log".into(),
            items_per_blob: ITEMS_PER_FILE,
            page_cache,
            write_buffer: BUFFER_BYTES,
            replay_buffer: BUFFER_BYTES,
        },
        grafted_metadata_partition: "grafted".into(),
        translator: EightCap,
        init_cache: NonZero::new(1 << 18),
        init_buffer: BUFFER_BYTES,
        init_concurrency: (),
    })
}
