//! A new chain: the genesis frame, and then the database that refers to it.

use std::sync::Arc;

use crate::chain::Setup;
use crate::chain::marks::{MARKS_FILE, write_marks};
use crate::config::GENESIS_FILE;
use crate::disk::Mode;
use crate::error::{Result, StorageError};
use crate::execute::Effects;
use crate::protocol::{Block, EMPTY_BLOCK_BYTES, encode};
use crate::store::{
    Append, BLOCKS_DIR, BlockWriter, FRAME_OVERHEAD_BYTES, Marks, SEGMENT_HEADER_BYTES,
    SegmentHeader, Store, segment_name, segment_numbers,
};

/// The length of a first segment that has only the genesis frame.
pub const GENESIS_END: u64 = SEGMENT_HEADER_BYTES + FRAME_OVERHEAD_BYTES + EMPTY_BLOCK_BYTES;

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
        past_genesis |= first.length()? > GENESIS_END;
    }
    let database = &setup.settings.store.file;
    // An empty file is how a mount or a link is made ready for a database.
    if dir.length(database)? > 0 {
        return Ok(());
    }
    if past_genesis {
        let problem = if dir.exists(database)? { "empty" } else { "missing" };
        return Err(StorageError::Damaged(format!(
            "{} is {problem}",
            dir.path(database).display()
        )));
    }
    create_first_segment(setup)?;
    if !dir.exists(MARKS_FILE)? {
        write_marks(dir, &Marks::default())?;
    }
    create_database(setup)
}

/// Writes the genesis frame, in place of any first segment.
pub fn create_first_segment(setup: &Setup) -> Result<()> {
    let (dir, (genesis, _)) = (&setup.dir, genesis_block(setup)?);
    dir.create_dir(BLOCKS_DIR)?;
    let frame = Append { id: genesis.header.id(), bytes: Arc::new(encode(&genesis)) };
    let writer =
        BlockWriter::begin(dir.clone(), setup.network.chain_id, setup.settings.segment_bytes, 0)?;
    writer.append(&[frame]).map(drop)
}

/// Creates a database beside block files that exist.
pub fn create_database(setup: &Setup) -> Result<()> {
    let (genesis, effects) = genesis_block(setup)?;
    Store::create(
        &setup.dir,
        &setup.settings.store,
        genesis.header,
        setup.network.genesis.limits,
        effects,
    )
}

fn genesis_block(setup: &Setup) -> Result<(Block, Effects)> {
    let refused = |error| {
        StorageError::Refused(format!("{}: {error}", setup.dir.path(GENESIS_FILE).display()))
    };
    setup.network.genesis_block(&setup.vm)?.map_err(refused)
}
