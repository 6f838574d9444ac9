//! Replacing the database with one rebuilt from the block files, or packing the one there is.

use serde::Serialize;

use super::Progress;
use crate::chain::{
    self, Recovery, Setup, create_first_segment, newer_marks, read_marks, write_marks,
};
use crate::disk::{Mode, Site};
use crate::error::{Result, StorageError};
use crate::protocol::{BlockId, Hash};
use crate::store::{
    GENESIS_FRAME, Marks, Metadata, SegmentHeader, describe_stray, segment_name, sizes,
};

pub const REINDEX_FILE: &str = "reindex.redb";

/// For redb's own pages, while it compacts.
const COMMIT_BYTES: u64 = 4 << 20;
/// The most that redb packs in one transaction.
const PACKED_BYTES: u64 = 4 << 30;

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
    let mut beside = setup.for_repair();
    beside.settings.store.file = dir.beside(database, REINDEX_FILE);

    let new_file = &beside.settings.store.file;

    let old = read_old(setup)?;
    let files = setup.block_files().list(old.as_ref().map(|(old, _)| old.cursor.file))?;
    files.strays.iter().for_each(|file| log::warn!("{}", describe_stray(dir, *file)));
    let (mut segments, mut block_bytes) = (files.segments, 0);
    for file in &segments {
        let segment = dir.open(segment_name(*file), Mode::Read)?;
        SegmentHeader::check(&segment, &setup.network.chain_id)?;
        block_bytes += segment.length()?;
    }
    let lacks_genesis = dir.length(segment_name(0))? < GENESIS_FRAME.end().offset;
    if lacks_genesis && !discard {
        return Err(StorageError::Refused(format!(
            "{} is missing or cut short, and every chain starts there. Put it back, or run `ting reindex \
             --discard` to write genesis again and go on from the blocks that are left",
            dir.path(segment_name(0)).display()
        )));
    }
    let resumed = dir.length(new_file)?;
    check_room(setup, &beside, block_bytes, discard)?;

    let file = read_marks(dir)?;
    if let (Err(problem), None) = (&file, &old) {
        log::warn!(
            "{problem}, and the old database cannot be read: any marks have to be made again"
        );
    }
    let (marks, _) =
        newer_marks(file.clone(), old.as_ref().map(|(_, marks)| marks.clone()).unwrap_or_default());
    if file.as_ref() != Ok(&marks) {
        write_marks(dir, &marks)?;
    }
    if discard && dir.exists(database)? {
        // Emptied and not removed, since it may be a link or a mount.
        dir.open(database, Mode::Create)?.sync(Site::Replacement)?;
    }
    if lacks_genesis {
        create_first_segment(setup)?;
        segments = [0].into_iter().chain(segments.into_iter().filter(|&file| file > 0)).collect();
    }

    let mut rebuild = || {
        chain::rebuild(beside.clone(), &segments, &mut |done, total| {
            progress("reading block files", done, total)
        })
    };
    let chain = match rebuild() {
        Err(
            problem @ (StorageError::Damaged(_)
            | StorageError::Refused(_)
            | StorageError::OlderFormat),
        ) if resumed > 0 && beside.check_room("a reindex", 0).is_ok() => {
            log::warn!("starting over, since the interrupted reindex cannot be resumed");
            log::debug!("{problem}");
            beside.database().remove()?;
            rebuild()?
        }
        Err(StorageError::NoRoom) => {
            return Err(StorageError::Refused("the disk is too full to go on; make room, and run `ting reindex` again, which resumes".into()));
        }
        chain => chain?,
    };
    let recovery = chain.recovery().clone();
    let store = chain.into_store();
    let (tip, state_root) = (store.metadata().tip, store.metadata().state_root);
    let old_tip = old.map(|(old, _)| old.tip);
    let left_out = match old_tip {
        Some(old) if !discard => store.reader().view()?.stored(&old)?.is_none(),
        _ => false,
    };
    store.close()?;
    if left_out {
        beside.database().remove()?;
        return Err(StorageError::Refused(format!(
            "a damaged or missing frame cuts the chain off at height {}, below the old database's tip, so the old \
             database was kept. `ting verify` names it. Put back a file that is missing or short, `ting \
             import` a damaged block, or go on without it by `ting reindex --discard`",
            tip.height
        )));
    }
    dir.rename(new_file, database)?;
    let previous_tip = old_tip.map(|old| old.id).filter(|old| *old != tip.id);
    Ok(Reindexed { height: tip.height, tip: tip.id, state_root, previous_tip, recovery })
}

/// Refuses a reindex that would not fit. With `discard` that would leave no database at all.
fn check_room(setup: &Setup, beside: &Setup, block_bytes: u64, discard: bool) -> Result<()> {
    let (dir, options) = (&setup.dir, &setup.settings.store);
    // With no old one to go by, the blocks are the best guess.
    let by_old =
        table_bytes(setup).ok().map(|(stored_bytes, _)| sizes::rebuilt_bytes(stored_bytes));
    let estimate = by_old.unwrap_or(block_bytes);
    let margin = options.unwritten_bytes(estimate.saturating_mul(2));
    let old_bytes = match dir.length(&options.file)? {
        0 => 0,
        length => length - dir.open(&options.file, Mode::Read)?.hole_bytes(length)?,
    };
    // An old one that cannot be read is no loss, however far the new one gets.
    let with_discard =
        beside.check_room("a reindex", by_old.unwrap_or(0).saturating_sub(old_bytes) + margin);
    if discard {
        return with_discard;
    }
    let needed = estimate.saturating_sub(dir.length(&beside.settings.store.file)?) + margin;
    beside.check_room("a reindex", needed).map_err(|error| match error {
        StorageError::Refused(lack) if old_bytes > 0 && with_discard.is_ok() => {
            StorageError::Refused(format!(
                "{lack}, or add --discard, which deletes the old database first"
            ))
        }
        error => error,
    })
}

/// Of all keys and values, and of the pages that have them.
fn table_bytes(setup: &Setup) -> Result<(u64, u64)> {
    let tables = setup.database().inspect(false)?.view()?.table_sizes()?;
    Ok(tables.iter().fold((0, 0), |(stored, pages), table| {
        (stored + table.stored_bytes, pages + table.disk_bytes)
    }))
}

/// Where the old database stands, and its marks, if it can still be read.
fn read_old(setup: &Setup) -> Result<Option<(Metadata, Marks)>> {
    match setup.database().standing() {
        Err(
            StorageError::Damaged(_)
            | StorageError::Refused(_)
            | StorageError::Io { operation: "read", .. },
        ) => Ok(None),
        old => old.map(Some),
    }
}

#[derive(Debug, Serialize)]
pub struct Compacted {
    pub bytes_before: u64,
    pub bytes_after: u64,
    /// False if there was room only to give free pages back, and not to fill the others.
    pub packed: bool,
}

/// Gives the database's free space back. The caller holds the directory's lock.
pub fn compact(setup: &Setup) -> Result<Compacted> {
    let (dir, options) = (&setup.dir, &setup.settings.store);
    let bytes_before = dir.length(&options.file)?;

    let (stored_bytes, page_bytes) = chain::converting(setup, || table_bytes(setup))?;

    // Moving pages down takes only the room that the holes in the file were spared. Packing writes
    // them all again before the old ones are free.
    let holes = dir.open(&options.file, Mode::Read)?.hole_bytes(page_bytes + page_bytes / 2)?;
    let mut unreserved = setup.clone();
    unreserved.settings.min_free_bytes = 0;
    unreserved.check_room("compacting", holes + COMMIT_BYTES)?;
    let (mut store, stored_bytes) = (setup.database().open()?, stored_bytes.min(PACKED_BYTES));
    let packed = store.compact(false).and_then(|()| {
        let fits = setup.database_free_bytes()? >= stored_bytes + stored_bytes / 2 + (1 << 20);
        if fits { store.compact(true).map(|()| true) } else { Ok(false) }
    });
    let closed = store.close();
    let packed = packed.and_then(|packed| closed.map(|()| packed))?;
    Ok(Compacted { bytes_before, bytes_after: dir.length(&options.file)?, packed })
}
