//! Reading what is committed.

use std::ops::{ControlFlow, Range};
use std::sync::{Arc, OnceLock};

use borsh::BorshDeserialize;

use super::rows::{
    HeaderRow, MARKS_SERIAL_KEY, Marks, Metadata, SEGMENT_ENDS_KEY, STATE_KEY, SegmentEnds,
    decoded, optional, required,
};
use super::table::{Table, TableSize};
use super::value::ValueKey;
use crate::error::{Result, StorageError};
use crate::protocol::{BlockId, CheckedBlock, Header, Limits, RecordKey};
use crate::store::blocks::{BlockReader, Location};
use crate::store::engine::{CommittedTables, Engine, Flow, Read, WrittenPages, damaged};
use crate::store::key::BlockKey;
use crate::store::lineage::Lineage;
use crate::tree::{self, Digest, Half, Position, Row, Rows};
use crate::vm::{Slice, State};

/// Any thread's way to read a store.
#[derive(Clone)]
pub struct Reader {
    pub(in crate::store) engine: Arc<Engine>,
    pub blocks: Arc<BlockReader>,
}

impl Reader {
    /// The last commit. While a view lives, the pages that later commits free cannot be used
    /// again, so none is held across a wait.
    pub fn view(&self) -> Result<View> {
        let tables = self.engine.committed()?;
        let metadata = required(&tables, Table::Metadata, STATE_KEY)?;
        Ok(View { tables, metadata, blocks: self.blocks.clone(), unmarked_tip: OnceLock::new() })
    }

    /// Once one thread's read or write has failed, the others are told only that. This gives the cause.
    pub fn with_cause(&self, error: StorageError) -> StorageError {
        self.engine.with_cause(error)
    }

    /// Fails if any thread's read or write of the database has. It is of no use from then on.
    pub fn check_usable(&self) -> Result<()> {
        self.engine.failure().map_or(Ok(()), Err)
    }

    /// The room that the next forced commit may need for the earlier ones.
    pub fn unforced_disk_bytes(&self) -> u64 {
        self.engine.unforced_disk_bytes()
    }

    /// From now on, for as long as the result lives.
    pub fn track_writes(&self) -> Arc<WrittenPages> {
        self.engine.track_writes()
    }
}

/// One commit, whole, whatever is committed later.
pub struct View {
    pub(super) tables: CommittedTables,
    pub metadata: Metadata,
    pub blocks: Arc<BlockReader>,
    unmarked_tip: OnceLock<BlockKey>,
}

impl View {
    /// The canonical block at a height, unless that is above the tip.
    pub fn canonical(&self, height: u64) -> Result<Option<BlockKey>> {
        if height > self.metadata.tip.height {
            return Ok(None);
        }
        Ok(Some(BlockKey {
            height,
            id: required(&self.tables, Table::Canonical, &height.to_be_bytes())?,
        }))
    }

    /// The canonical block at a height that is known to have one.
    pub fn canonical_at(&self, height: u64) -> Result<BlockKey> {
        self.canonical(height)?
            .ok_or_else(|| damaged(Table::Canonical, &height.to_be_bytes(), "is missing"))
    }

    pub fn is_canonical(&self, block: &BlockKey) -> Result<bool> {
        Ok(self.canonical(block.height)? == Some(*block))
    }

    /// The highest canonical block below every mark. That is the tip, except while the node has yet
    /// to move off a marked block, which can take a whole replay.
    pub fn unmarked_tip(&self) -> Result<BlockKey> {
        if let Some(tip) = self.unmarked_tip.get() {
            return Ok(*tip);
        }
        let mut tip = self.metadata.tip;
        for id in self.marks()?.ids {
            if let Some(marked) =
                self.find(&id)?.filter(|marked| (1..=tip.height).contains(&marked.height))
                && self.is_canonical(&marked)?
            {
                tip = self.canonical_at(marked.height - 1)?;
            }
        }
        Ok(*self.unmarked_tip.get_or_init(|| tip))
    }

    /// Whether a block is canonical, and neither marked nor above one that is.
    pub fn is_confirmed(&self, block: &BlockKey) -> Result<bool> {
        Ok(block.height <= self.unmarked_tip()?.height && self.is_canonical(block)?)
    }

    /// A stored block, by its id alone.
    pub fn find(&self, id: &BlockId) -> Result<Option<BlockKey>> {
        Ok(optional(&self.tables, Table::BlockHeights, &id.0)?
            .map(|height| BlockKey { height, id: *id }))
    }

    /// A block's row, if the block is stored.
    pub fn stored(&self, block: &BlockKey) -> Result<Option<HeaderRow>> {
        optional(&self.tables, Table::Headers, &block.to_bytes())
    }

    /// The row of a block that is known to be stored.
    pub fn header(&self, block: &BlockKey) -> Result<HeaderRow> {
        required(&self.tables, Table::Headers, &block.to_bytes())
    }

    /// Where the frame is of a block that is known to be stored.
    pub fn location(&self, block: &BlockKey) -> Result<Location> {
        required(&self.tables, Table::BlockLocations, &block.to_bytes())
    }

    /// Visits every stored block's location, which takes time in proportion to the chain.
    pub fn locations(&self, mut visit: impl FnMut(BlockKey, Location) -> Result<()>) -> Result<()> {
        self.by_block(Table::BlockLocations, &BlockKey::default(), |block, location| {
            visit(block, location).map(ControlFlow::Continue)
        })
    }

    /// A database whose row is missing or behind its cursor has it worked out again, once.
    pub fn segment_ends(&self) -> Result<SegmentEnds> {
        let mut ends: SegmentEnds =
            optional(&self.tables, Table::Metadata, SEGMENT_ENDS_KEY)?.unwrap_or_default();
        if ends.last_file() < self.metadata.cursor.file {
            self.locations(|_, location| {
                ends.add(location.end());
                Ok(())
            })?;
        }
        ends.add(self.metadata.cursor);
        Ok(ends)
    }

    /// The limits that a block was executed under, if it was.
    pub fn limits(&self, block: &BlockKey) -> Result<Option<Limits>> {
        optional(&self.tables, Table::BlockLimits, &block.to_bytes())
    }

    /// The limits of a block that is known to be valid.
    pub fn executed_limits(&self, block: &BlockKey) -> Result<Limits> {
        required(&self.tables, Table::BlockLimits, &block.to_bytes())
    }

    /// A stored block's bytes. That its frame no longer reads back is an error here.
    pub fn block_bytes(&self, block: &BlockKey) -> Result<Arc<Vec<u8>>> {
        let location = self.location(block)?;
        self.blocks
            .serve(block, &location)?
            .ok_or(StorageError::Unreadable { block: block.to_string() })
    }

    /// As `block_bytes`, decoded.
    pub fn block(&self, block: &BlockKey) -> Result<CheckedBlock> {
        CheckedBlock::decode(self.block_bytes(block)?)
            .map_err(|_| StorageError::Unreadable { block: block.to_string() })
    }

    /// Visits the stored blocks from `from` on, by height and then id.
    pub fn headers(
        &self,
        from: &BlockKey,
        mut visit: impl FnMut(BlockKey, HeaderRow) -> Flow,
    ) -> Result<()> {
        self.by_block(Table::Headers, from, &mut visit)
    }

    fn by_block<T: BorshDeserialize>(
        &self,
        table: Table,
        from: &BlockKey,
        mut visit: impl FnMut(BlockKey, T) -> Flow,
    ) -> Result<()> {
        self.tables.scan(table, &[], &from.to_bytes(), |key, row| {
            let value = decoded(table, key, row)?;
            visit(BlockKey::split(key).ok_or_else(|| damaged(table, key, "is malformed"))?.0, value)
        })
    }

    fn listed_blocks(&self, table: Table) -> Result<Vec<BlockKey>> {
        let mut blocks = vec![];
        self.by_block(table, &BlockKey::default(), |block, ()| {
            blocks.push(block);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(blocks)
    }

    /// Every stored block off the canonical chain, by height.
    pub fn side_blocks(&self) -> Result<Vec<BlockKey>> {
        self.listed_blocks(Table::SideBlocks)
    }

    /// The disconnected blocks that have redo data.
    pub fn redo_blocks(&self) -> Result<Vec<BlockKey>> {
        self.listed_blocks(Table::RedoBlocks)
    }

    /// The blocks that the operator marked invalid.
    pub fn marks(&self) -> Result<Marks> {
        let serial = optional(&self.tables, Table::Metadata, MARKS_SERIAL_KEY)?.unwrap_or(0);
        let mut marks = Marks { serial, ..Marks::default() };
        self.tables.scan(Table::OperatorMarks, &[], &[], |key, _| {
            marks.ids.insert(decoded(Table::OperatorMarks, key, key)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(marks)
    }

    /// What the tree has for a record, or `None` if that is absent.
    pub fn digest(&self, key: &RecordKey) -> Result<Option<Digest>> {
        tree::find(self, &self.metadata.state_root, self.metadata.records, key)
    }

    /// The memory that the rows of unforced commits take.
    pub fn unforced_bytes(&self) -> usize {
        self.tables.unforced_bytes()
    }

    pub fn stored_blocks(&self) -> Result<u64> {
        self.rows(Table::Headers)
    }

    /// How many rows a table has.
    pub fn rows(&self, table: Table) -> Result<u64> {
        self.tables.rows(table)
    }

    /// Reads every page of every table to measure it.
    pub fn table_sizes(&self) -> Result<Vec<TableSize>> {
        let size = |table: Table| {
            let (stored_bytes, disk_bytes) = self.tables.bytes(table)?;
            Ok(TableSize {
                name: table.name().into(),
                rows: self.rows(table)?,
                stored_bytes,
                disk_bytes,
            })
        };
        Table::ALL.into_iter().map(size).collect()
    }

    /// Visits a table's rows, less their checksums, from the key `from` on.
    #[cfg(feature = "internals")]
    pub fn raw_rows(
        &self,
        table: Table,
        from: &[u8],
        visit: impl FnMut(&[u8], &[u8]) -> Flow,
    ) -> Result<()> {
        self.tables.scan(table, &[], from, visit)
    }
}

impl State for View {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        Ok(self.digest(key)?.map(|digest| digest.length.into()))
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        self.digest(key)?
            .map(|digest| ValueKey::record(key).read(&self.tables, &digest, range))
            .transpose()
    }
}

impl Rows for View {
    fn row(&self, position: &Position) -> Result<Option<Row>> {
        let (table, key) = (Table::tree(Half::of(&position.first_key())), position.to_key());
        self.tables.get_expected(table, &key, |row| {
            Row::decode(row).ok_or_else(|| damaged(table, &key, "is malformed"))
        })
    }
}

/// For the children of valid blocks.
impl Lineage for View {
    fn with_header<T>(&self, block: &BlockKey, read: impl FnOnce(&Header) -> T) -> Result<T> {
        Ok(read(&self.header(block)?.header))
    }

    fn limits_of(&self, block: &BlockKey) -> Result<Limits> {
        self.executed_limits(block)
    }
}
