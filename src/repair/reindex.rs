//! Replacing the database with one rebuilt from the block files, or packing the one there is.

use std::sync::Arc;

use serde::Serialize;

use super::Progress;
use crate::chain::{Chain, Recovery, Setup, read_marks, write_marks};
use crate::disk::Mode;
use crate::error::{Result, StorageError};
use crate::protocol::{BlockId, Hash};
use crate::store::{
    BlockKey, BlockReader, Reader, SegmentHeader, Store, Table, segment_name, segment_numbers,
};

const REINDEX_FILE: &str = "reindex.redb";

#[derive(Debug, Serialize)]
pub struct Reindexed {
    pub height: u64,
    pub tip: BlockId,
    pub state_root: Hash,
    /// The old database's tip, if that was another.
    pub previous_tip: Option<BlockId>,
    #[serde(flatten)]
    pub recovery: Recovery,
}

/// Builds a new database beside the old one, which it replaces only when done. An interrupted
/// run is resumed. `discard` removes the old one first. The caller holds the directory's lock.
pub fn reindex(setup: &Setup, discard: bool, progress: Progress<'_>) -> Result<Reindexed> {
    let (dir, database) = (&setup.dir, &setup.settings.store.file);
    let files = segment_numbers(dir)?;
    if !files.contains(&0) {
        let path = dir.path(segment_name(0));
        return Err(StorageError::Refused(format!(
            "{} is missing, and every chain starts there; put it back",
            path.display()
        )));
    }
    let mut block_bytes = 0;
    for file in files {
        let segment = dir.open(segment_name(file), Mode::Read)?;
        SegmentHeader::check(&segment, &setup.network.chain_id)?;
        block_bytes += segment.length()?;
    }
    // Without an old database to go by, the block files are the best guess.
    let (old_bytes, resumed) = (length(setup, database)?, length(setup, REINDEX_FILE)?);
    let needed = if old_bytes > 0 { old_bytes } else { block_bytes };
    setup.check_room(
        "a reindex",
        needed.saturating_sub(resumed + if discard { old_bytes } else { 0 }),
    )?;

    let old = read_old(setup)?;
    if let Err(problem) = read_marks(dir)? {
        if old.is_none() {
            log::warn!(
                "{problem}, and the old database cannot be read: any marks have to be made again"
            );
        }
        write_marks(dir, &old.iter().flat_map(|(_, marks)| marks).copied().collect())?;
    }
    if discard {
        Store::remove(dir, database)?;
    }

    let mut beside = setup.clone();
    beside.settings.store.file = REINDEX_FILE.into();
    let mut rebuild = || {
        Chain::rebuild(beside.clone(), &mut |done, total| {
            progress("reading block files", done, total)
        })
    };
    let chain = match rebuild() {
        Err(StorageError::Damaged(problem) | StorageError::Refused(problem))
            if resumed > 0 && setup.check_room("a reindex", 0).is_ok() =>
        {
            log::warn!("starting over, since the interrupted reindex cannot be resumed: {problem}");
            Store::remove(dir, REINDEX_FILE)?;
            rebuild()?
        }
        chain => chain?,
    };
    let recovery = chain.recovery().clone();
    let store = chain.into_store();
    let (tip, state_root) = (store.metadata().tip, store.metadata().state_root);
    let old_tip = old.map(|(tip, _)| tip);
    let left_out = old_tip.filter(|_| recovery.passed_over_frames > 0 && !discard);
    let left_out = left_out
        .map(|old| store.reader().view()?.stored(&old))
        .transpose()?
        .is_some_and(|row| row.is_none());
    store.close()?;
    if left_out {
        Store::remove(dir, REINDEX_FILE)?;
        return Err(StorageError::Refused(format!(
            "a damaged frame cuts the chain off at height {}, below the old database's tip, so the old \
             database was kept. `ting verify` names the block and `ting import` mends it; `ting reindex \
             --discard` goes on without it",
            tip.height
        )));
    }
    dir.rename(REINDEX_FILE, database)?;
    let previous_tip = old_tip.map(|old| old.id).filter(|old| *old != tip.id);
    Ok(Reindexed { height: tip.height, tip: tip.id, state_root, previous_tip, recovery })
}

/// The old database's tip and marks, if it can still be read.
fn read_old(setup: &Setup) -> Result<Option<(BlockKey, Vec<BlockId>)>> {
    let old = Reader::inspect(&setup.dir, &setup.settings.store, &setup.network.chain_id, false);
    match old
        .and_then(|reader| reader.view().and_then(|view| Ok((view.metadata.tip, view.marks()?))))
    {
        Err(StorageError::Damaged(_) | StorageError::Refused(_)) => Ok(None),
        old => old.map(Some),
    }
}

fn length(setup: &Setup, file: &str) -> Result<u64> {
    if setup.dir.exists(file)? { setup.dir.open(file, Mode::Read)?.length() } else { Ok(0) }
}

#[derive(Debug, Serialize)]
pub struct Compacted {
    pub bytes_before: u64,
    pub bytes_after: u64,
}

/// Gives the database's free space back. The caller holds the directory's lock.
pub fn compact(setup: &Setup) -> Result<Compacted> {
    let (dir, options) = (&setup.dir, &setup.settings.store);
    let bytes_before = length(setup, &options.file)?;
    let mut store = Store::open(
        dir,
        options,
        &setup.network.chain_id,
        Arc::new(BlockReader::new(dir.clone())),
    )?;
    let view = store.reader().view()?;
    let sizes = Table::ALL
        .into_iter()
        .map(|table| Ok(view.size(table)?.stored_bytes))
        .collect::<Result<Vec<_>>>()?;
    drop(view);
    // A table is packed by writing it again, before its old pages are free.
    let compacted = setup
        .check_room("compacting", sizes.into_iter().max().unwrap_or(0))
        .and_then(|()| store.compact());
    let closed = store.close();
    compacted.and(closed)?;
    Ok(Compacted { bytes_before, bytes_after: length(setup, &options.file)? })
}
