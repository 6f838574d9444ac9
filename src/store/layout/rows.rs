//! The rows that describe blocks and the chain.

use std::collections::{BTreeMap, BTreeSet};

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::Table;
use crate::error::Result;
use crate::protocol::{BlockId, Hash, Header, Work, encode};
use crate::store::blocks::Cursor;
use crate::store::engine::{Read, Tables, damaged};
use crate::store::key::BlockKey;

/// The keys of `chain_metadata`.
pub(super) const STATE_KEY: &[u8] = b"state";
pub(super) const SEGMENT_ENDS_KEY: &[u8] = b"segment_ends";
pub(super) const MARKS_SERIAL_KEY: &[u8] = b"marks_serial";

/// Every per-block table has the height first in its keys, so that new rows append.
impl BlockKey {
    pub(super) const BYTES: usize = 40;

    pub(super) fn to_bytes(self) -> [u8; Self::BYTES] {
        concat(&[&self.height.to_be_bytes(), &self.id.0])
    }

    /// The key that `bytes` begin with, and the rest of them.
    pub(super) fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (height, rest) = bytes.split_first_chunk()?;
        let (id, rest) = rest.split_first_chunk()?;
        Some((Self { height: u64::from_be_bytes(*height), id: BlockId(*id) }, rest))
    }
}

/// Joins the fields of a key of fixed length.
pub(super) fn concat<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let (mut key, mut at) = ([0; N], 0);
    for field in fields {
        key[at..][..field.len()].copy_from_slice(field);
        at += field.len();
    }
    key
}

/// What the node holds of a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Status {
    /// Its body is in a block file, not yet executed.
    Stored,
    Valid,
    /// Its own execution failed. That the blocks above it are invalid follows, and is not stored.
    Failed,
    /// Its header alone. Only the index has this status, never a row.
    Header,
}

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct HeaderRow {
    pub header: Header,
    pub status: Status,
    /// Accumulated, from genesis.
    pub work: Work,
}

/// Where the chain stands. Every commit writes it.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Metadata {
    pub tip: BlockKey,
    pub state_root: Hash,
    pub records: u64,
    /// The end of the last indexed frame.
    pub cursor: Cursor,
    /// Canonical blocks up to this height have no undo data.
    pub undo_pruned: u64,
    pub settled_height: u64,
    pub current_move: Option<Move>,
    pub reorganization: Option<Reorganization>,
    pub fills: Fills,
}

/// The blocks that the operator marked invalid.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Marks {
    pub ids: BTreeSet<BlockId>,
    /// Counts the changes, so that the newer of two copies can be told.
    pub serial: u64,
}

/// The steps from one tip to the next. Every choice until it ends is measured against `from`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Move {
    pub from: BlockKey,
    /// The tip at its first disconnect. That is higher, if the tip grew while a replay ran.
    pub left: Option<BlockKey>,
}

impl Move {
    /// The move after a step away from `tip`: `current` if one is under way, or else a new one.
    pub fn leaving(current: Option<Self>, tip: BlockKey, disconnecting: bool) -> Self {
        let Self { from, left } = current.unwrap_or(Self { from: tip, left: None });
        Self { from, left: left.or(disconnecting.then_some(tip)) }
    }

    /// False while it has only grown the tip.
    pub fn has_disconnected(self) -> bool {
        self.left.is_some()
    }
}

/// The report of the last reorganization.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize, Serialize, Deserialize,
)]
pub struct Reorganization {
    pub replaced: u64,
    pub fork_height: u64,
    pub height: u64,
    pub tip: BlockId,
    /// Seconds since the Unix epoch.
    pub time: u64,
    pub deep: bool,
}

/// Tables that were found missing and are being filled again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Fills {
    pub side_blocks: bool,
    pub history: bool,
    pub limits: bool,
    /// The first stored block that they have yet to cover.
    pub next: BlockKey,
}

pub(super) fn decoded<T: BorshDeserialize>(table: Table, key: &[u8], row: &[u8]) -> Result<T> {
    T::try_from_slice(row).map_err(|_| damaged(table, key, "is malformed"))
}

pub(super) fn optional<T: BorshDeserialize>(
    rows: &impl Read,
    table: Table,
    key: &[u8],
) -> Result<Option<T>> {
    rows.get(table, key, |row| decoded(table, key, row))
}

/// A row that other rows promise. Its absence is damage, never an answer.
pub(super) fn required<T: BorshDeserialize>(
    rows: &impl Read,
    table: Table,
    key: &[u8],
) -> Result<T> {
    let row = rows.get_expected(table, key, |row| decoded(table, key, row))?;
    row.ok_or_else(|| damaged(table, key, "is missing"))
}

pub(super) fn put(
    tables: &mut Tables<'_>,
    table: Table,
    key: &[u8],
    value: &impl BorshSerialize,
) -> Result<()> {
    tables.insert(table, key, &encode(value))
}

/// Writes a row for each of these blocks.
pub(super) fn put_by_block<'a>(
    tables: &mut Tables<'_>,
    table: Table,
    rows: impl IntoIterator<Item = (&'a BlockKey, impl BorshSerialize)>,
) -> Result<()> {
    rows.into_iter().try_for_each(|(block, value)| put(tables, table, &block.to_bytes(), &value))
}

pub(super) fn put_canonical(tables: &mut Tables<'_>, blocks: &[BlockKey]) -> Result<()> {
    blocks.iter().try_for_each(|block| {
        tables.remove(Table::SideBlocks, &block.to_bytes())?;
        put(tables, Table::Canonical, &block.height.to_be_bytes(), &block.id)
    })
}

/// The end of the last indexed frame in each segment.
#[derive(Debug, Clone, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct SegmentEnds {
    pub ends: BTreeMap<u32, u64>,
    /// The row needs writing. The growth of the last segment does not count.
    #[borsh(skip)]
    pub changed: bool,
}

impl SegmentEnds {
    pub fn last_file(&self) -> u32 {
        self.ends.last_key_value().map_or(0, |(file, _)| *file)
    }

    /// A frame that ends here is indexed.
    pub fn add(&mut self, Cursor { file, offset }: Cursor) {
        let (last_file, end) = (self.last_file(), self.ends.entry(file).or_default());
        self.changed |= offset > *end && file != last_file;
        *end = offset.max(*end);
    }
}
