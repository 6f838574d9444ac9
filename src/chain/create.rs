//! A new chain: the genesis frame, and then the database that refers to it. Also a new database in
//! place of one in an older format.

use std::path::Path;
use std::sync::Arc;

use super::marks::{MARKS_FILE, write_marks};
use super::settings::Setup;
use crate::config::GENESIS_FILE;
use crate::disk::Mode;
use crate::error::{Result, StorageError};
use crate::execute::Effects;
use crate::protocol::{Block, encode};
use crate::store::{
    Append, BLOCKS_DIR, BlockWriter, Conversion, FORMAT, GENESIS_FRAME, Marks, SegmentHeader,
    SyncedFrame, segment_name, segment_numbers,
};

/// Creates the block files and the database, unless the database is there. It comes last, so
/// creation starts over for as long as the block files hold no more than genesis.
pub fn create(setup: &Setup) -> Result<()> {
    let (dir, chain_id) = (&setup.dir, setup.network.chain_id);
    let segments = segment_numbers(dir)?;
    let mut past_genesis = segments.iter().any(|&number| number > 0);
    if segments.contains(&0) {
        // Before the database is opened, which writes to it.
        let first = dir.open(segment_name(0), Mode::Read)?;
        SegmentHeader::check(&first, &chain_id)?;
        past_genesis |= first.length()? > GENESIS_FRAME.end().offset;
    }
    let file = &setup.settings.store.file;
    finish_move(setup)?;
    // An empty file is how a mount or a link is made ready for a database.
    if dir.length(file)? > 0 {
        return Ok(());
    }
    if past_genesis {
        let problem = if dir.exists(file)? { "empty" } else { "missing" };
        return Err(StorageError::Damaged(format!("{} is {problem}", dir.path(file).display())));
    }
    let frame = create_first_segment(setup)?;
    if !dir.exists(MARKS_FILE)? {
        write_marks(dir, &Marks::default())?;
    }
    database(setup, frame)
}

/// A database that is a mount is overwritten by its replacement, the first page last. If a crash
/// cut that short, this does it again.
fn finish_move(setup: &Setup) -> Result<()> {
    let (dir, file, mut new) = (&setup.dir, &setup.settings.store.file, setup.database());
    new.options.file = dir.resolve(file).with_added_extension("new");
    if !dir.exists(&new.options.file)? || !dir.exists(file)? {
        return Ok(());
    }
    let (old, mut start) = (dir.open(file, Mode::Read)?, [0; 8]);
    if old.length()? >= start.len() as u64 {
        old.read_at(0, &mut start)?;
    }
    match (start == [0; 8]).then(|| new.inspect(true).map(drop)) {
        Some(Ok(())) => dir.rename(&new.options.file, file),
        Some(Err(error)) if !error.needs_operator() => Err(error),
        _ => Ok(()),
    }
}

/// Writes the genesis frame, in place of any first segment.
pub fn create_first_segment(setup: &Setup) -> Result<SyncedFrame> {
    let (dir, (genesis, _)) = (&setup.dir, genesis_block(setup)?);
    dir.create_dir(BLOCKS_DIR)?;
    let frame = Append { id: genesis.header.id(), bytes: Arc::new(encode(&genesis)) };
    Ok(BlockWriter::begin(setup.block_files(), 0)?.append(&[frame])?.1[0])
}

/// Creates a database beside block files that have the genesis block in `frame`.
pub(super) fn database(setup: &Setup, frame: SyncedFrame) -> Result<()> {
    let (genesis, effects) = genesis_block(setup)?;
    setup.database().create(frame, genesis.header, setup.network.genesis.limits, effects)
}

/// Runs `open`, and again after replacing a database of an older format.
pub fn converting<T>(setup: &Setup, open: impl Fn() -> Result<T>) -> Result<T> {
    match open() {
        Err(StorageError::OlderFormat) => {}
        opened => return opened,
    }
    let (dir, file) = (&setup.dir, &setup.settings.store.file);
    let (beside, path) = (dir.resolve(file).with_added_extension("new"), dir.path(file));
    log::warn!("converting {} to storage format {FORMAT}, which happens once", path.display());
    dir.remove(&beside)?;
    convert(setup, &beside).inspect_err(|_| _ = dir.remove(&beside))?;
    dir.rename(beside, file)?;
    log::warn!("converted {}", path.display());
    open()
}

/// Writes a checked copy of the database, in the present format, to `file`.
pub fn convert(setup: &Setup, file: &Path) -> Result<()> {
    let (conversion, setup) = (Conversion::begin(setup.database())?, setup.for_repair());
    setup.check_room("converting the database", conversion.needed_bytes()?)?;
    conversion.run(file, setup.settings.min_free_bytes, &|| setup.vm.check_stop().is_err())
}

fn genesis_block(setup: &Setup) -> Result<(Block, Effects)> {
    let refused = |error| {
        StorageError::Refused(format!("{}: {error}", setup.dir.path(GENESIS_FILE).display()))
    };
    setup.network.genesis_block(&setup.vm)?.map_err(refused)
}
