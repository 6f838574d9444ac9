//! Loading the index, and the checks that come before anything is served. It reads the held
//! blocks' rows and no others, so it takes no longer on a longer chain.

use std::collections::VecDeque;

use crate::chain::index::{Entry, Index};
use crate::chain::lineage::{Known, Lineage};
use crate::chain::tidy::canonical_entry;
use crate::chain::{Chain, Setup};
use crate::error::{Result, StorageError};
use crate::protocol::{Hash, Work};
use crate::store::{BlockKey, HeaderRow, Reader, Status, Step, Store, Table, View};
use crate::tree::{Position, Rows};

/// The rows of more blocks than this are read past redb's cache, which would keep them for good.
const CACHED_BLOCKS: u64 = 8_192;

/// Unless `holds`, fails with the message.
macro_rules! check {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(StorageError::Damaged(format!($($message)*)));
        }
    };
}

impl Chain {
    pub(in crate::chain) fn load(setup: Setup, store: Store) -> Result<Self> {
        let view = store.reader().view()?;
        let many = view.metadata.tip.height > view.metadata.settled_height + CACHED_BLOCKS;
        let reader = if many { store.uncached_reader()? } else { store.reader().clone() };
        let mut index = load_canonical(&setup, &reader.view()?)?;
        check_state(&view, index.entry(&index.tip)?)?;
        load_side(&setup, store.reader(), &view, &mut index)?;
        let moving_from = view.metadata.moving_from;
        if let Some(origin) = moving_from {
            check!(
                index.get(&origin.block).is_some(),
                "a move began from {}, which is not stored",
                origin.block
            );
        }
        Ok(Self {
            redo: view.redo_blocks()?.into_iter().collect(),
            setup,
            store,
            index,
            intake: Default::default(),
            held: Default::default(),
            unwritten: Step::default(),
            moving_from,
            pace: Default::default(),
            tally: Default::default(),
            suspect: None,
            faults: VecDeque::new(),
            deep: Default::default(),
            forget_due: true,
            expecting_frames: false,
            stepped: false,
            recovery: Default::default(),
            room: Default::default(),
            strays: vec![],
            failure_logged: false,
            listed_tips: None,
            refused: Default::default(),
            unreadable_side: vec![],
            withheld: Default::default(),
        })
    }
}

fn load_canonical(setup: &Setup, view: &View) -> Result<Index> {
    let (tip, settled_height) = (view.metadata.tip, view.metadata.settled_height);
    check!(
        view.canonical_at(tip.height)? == tip,
        "the stored tip, {tip}, is not the canonical block at its height"
    );
    let rows = view.rows(Table::Canonical)?;
    check!(
        rows == tip.height + 1,
        "the canonical mapping has {rows} rows for a tip at height {}",
        tip.height
    );
    check!(settled_height <= tip.height, "the settled height, {settled_height}, is above the tip");

    let mut index = Index::new(view.canonical_at(settled_height)?, tip, view.marks()?.ids);
    let mut below: Option<(BlockKey, Work)> = None;
    for height in settled_height..=tip.height {
        let block = view.canonical_at(height)?;
        let entry = canonical_entry(view, &block)?;
        check_header(setup, &block, &entry.row(), below.map(|(_, work)| work))?;
        if let Some((parent, _)) = below {
            check!(
                entry.parent() == parent,
                "canonical {block} does not have the one before it as its parent"
            );
        }
        check!(entry.status == Status::Valid, "canonical {block} is not stored as valid");
        below = Some((block, entry.work));
        index.insert(block, entry);
    }
    Ok(index)
}

fn load_side(setup: &Setup, reader: &Reader, view: &View, index: &mut Index) -> Result<()> {
    for block in view.side_blocks()? {
        check!(
            !view.is_canonical(&block)?,
            "{block} is listed both as canonical and as a side block"
        );
        let (row, location) = (view.header(&block)?, view.frame(&block)?.location());
        let (known, parent) = (Known::new(index, reader), BlockKey::parent_of(&row.header));
        let parent_work = known.work(&parent)?;
        check_header(setup, &block, &row, parent_work)?;
        let limits =
            parent_work.map(|_| known.child_limits(&setup.network.genesis, &parent)).transpose()?;
        drop(known);
        match limits {
            Some(limits) => index.insert(block, Entry::new(row, limits, Some(location))),
            None => _ = index.waiting.insert(block, (row, location)),
        }
    }
    Ok(())
}

fn check_header(
    setup: &Setup,
    block: &BlockKey,
    row: &HeaderRow,
    parent_work: Option<Work>,
) -> Result<()> {
    let header = &row.header;
    check!(header.id() == block.id, "the header of {block} does not hash to its id");
    check!(header.chain_id == setup.network.chain_id, "the header of {block} is of another chain");
    check!(header.height == block.height, "the header of {block} has height {}", header.height);
    check!(block.height == 0 || block.id.0 <= header.target.0, "{block} has no proof of work");
    let follows = |parent_work| row.work == parent_work + Work::of(&header.target);
    check!(
        parent_work.is_none_or(follows),
        "the accumulated work of {block} does not follow from its parent's"
    );
    Ok(())
}

fn check_state(view: &View, tip: &Entry) -> Result<()> {
    let (records, root) = (view.metadata.records, view.metadata.state_root);
    for table in [Table::Records, Table::RecordLengths] {
        let rows = view.rows(table)?;
        check!(
            rows == records,
            "the record count is {records}, but {} has {rows} rows",
            table.name()
        );
    }
    check!(
        root == tip.header.state_root,
        "the stored state root, {root}, is not the one in the tip's header"
    );
    let top = view.row(&Position::ROOT)?.map_or(Hash::ZERO, |row| row.hash(0));
    check!(root == top, "the stored state root, {root}, is not the hash of the tree's root node");
    Ok(())
}
