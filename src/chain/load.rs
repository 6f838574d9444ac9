//! Loading the index, and the checks that come before anything is served. It reads the held
//! blocks' rows and no others, so it takes no longer on a longer chain.

use super::index::Index;
use super::known::{Known, canonical_entry};
use super::settings::Setup;
use crate::error::{Result, ensure_sound};
use crate::protocol::Work;
use crate::store::{BlockKey, Move, Reader, Status, Store, View};

/// The rows of more blocks than this are read past redb's cache, which would keep them for good.
const CACHED_BLOCKS: u64 = 8_192;

pub(super) fn index(setup: &Setup, store: &Store) -> Result<Index> {
    let view = store.reader().view()?;
    view.check_tip()?;
    let many = view.metadata.tip.height > view.metadata.settled_height + CACHED_BLOCKS;
    let reader =
        if many { setup.database().uncached_reader(store)? } else { store.reader().clone() };
    let mut index = load_canonical(setup, &reader.view()?)?;
    load_side(setup, store.reader(), &view, &mut index)?;
    if let Some(Move { from, .. }) = index.current_move {
        ensure_sound!(index.get(&from).is_some(), "a move began from {from}, which is not stored");
    }
    Ok(index)
}

fn load_canonical(setup: &Setup, view: &View) -> Result<Index> {
    let (tip, settled_height) = (view.metadata.tip, view.metadata.settled_height);
    ensure_sound!(
        settled_height <= tip.height,
        "the settled height, {settled_height}, is above the tip"
    );
    let settled = view.canonical_at(settled_height)?;
    let mut index = Index::new(setup.network.clone(), &view.metadata, settled, view.marks()?.ids);
    let mut below: Option<(BlockKey, Work)> = None;
    for height in settled_height..=tip.height {
        let block = view.canonical_at(height)?;
        let entry = canonical_entry(view, &block)?;
        entry.row().check(&block, &setup.network.chain_id, below.map(|(_, work)| work))?;
        ensure_sound!(
            below.is_none_or(|(parent, _)| entry.parent() == parent),
            "canonical {block} does not have the one before it as its parent"
        );
        ensure_sound!(entry.status == Status::Valid, "canonical {block} is not stored as valid");
        below = Some((block, entry.work));
        index.insert(block, entry);
    }
    Ok(index)
}

fn load_side(setup: &Setup, reader: &Reader, view: &View, index: &mut Index) -> Result<()> {
    for block in view.side_blocks()? {
        ensure_sound!(
            !view.is_canonical(&block)?,
            "{block} is listed both as canonical and as a side block"
        );
        let (row, location) = (view.header(&block)?, view.location(&block)?);
        let parent_work =
            Known::new(setup, index, reader).work(&BlockKey::parent_of(&row.header))?;
        row.check(&block, &setup.network.chain_id, parent_work)?;
        if parent_work.is_some() {
            let entry = Known::new(setup, index, reader).entry_for(row, Some(location))?;
            index.insert(block, entry);
        } else {
            index.waiting.insert(block, (row, location));
        }
    }
    Ok(())
}
