//! Storage format 1, which is read only to be converted. Nothing else knows it.
//!
//! ```text
//! metadata, headers, …   as now, with a CRC-32 of key and value only
//! records                record key → a value row
//! block_changes, _redo   block ‖ record key → a value row
//! value row              0 ‖ the value  |  1 ‖ its length u64  |  2, for absence
//! value_parts            table number ‖ row key ‖ part u32 → the part
//! merkle_nodes           as now, but a leaf is key ‖ value hash ‖ length u32
//! history                the whole subject ‖ block ‖ position u32 ‖ index u32 of an event
//! ```

use std::cell::Cell;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use borsh::BorshDeserialize;

use super::Table;
use super::history::{Subject, write_row};
use super::kept::{Kept, Packer};
use super::rows::{Fills, MARKS_SERIAL_KEY, Marks, Metadata, SEGMENT_ENDS_KEY, STATE_KEY};
use super::value::{PART_BYTES, ValueKey};
use super::view::View;
use crate::clock::Clock;
use crate::error::{Result, StorageError, ensure_sound};
use crate::protocol::{ContractId, Domain, Hash, RecordKey, TxId, hasher};
use crate::store::engine::{Check, CommittedTables, Engine, Plain, Read, TableId, Tables, damaged};
use crate::store::key::BlockKey;
use crate::tree::{Digest, Half, Leaf, Row};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// A table's number and name.
#[derive(Clone, Copy)]
struct Old(usize, &'static str);

impl TableId for Old {
    fn number(self) -> usize {
        self.0
    }

    fn name(self) -> &'static str {
        self.1
    }

    fn is_sealed(self) -> bool {
        false
    }
}

const MARKS: Old = Old(3, "operator_marks");
const RECORDS: Old = Old(7, "records");
const TREE: Old = Old(9, "merkle_nodes");
const KEPT: [(Old, Kept); 2] =
    [(Old(10, "block_changes"), Kept::Undo), (Old(11, "block_redo"), Kept::Redo)];
const PARTS: Old = Old(13, "value_parts");
const HISTORY: [(Old, Table); 3] = [
    (Old(14, "transaction_occurrences"), Table::TransactionOccurrences),
    (Old(15, "program_events"), Table::ProgramEvents),
    (Old(16, "program_event_topics"), Table::ProgramEventTopics),
];
/// Those whose rows stay as they are.
const UNCHANGED: [(Old, Table); 8] = [
    (Old(1, "block_locations"), Table::BlockLocations),
    (Old(2, "headers"), Table::Headers),
    (MARKS, Table::OperatorMarks),
    (Old(4, "block_limits"), Table::BlockLimits),
    (Old(5, "side_blocks"), Table::SideBlocks),
    (Old(6, "canonical"), Table::Canonical),
    (Old(12, "redo_blocks"), Table::RedoBlocks),
    (Old(17, "block_heights"), Table::BlockHeights),
];

fn malformed(table: impl TableId, key: &[u8]) -> StorageError {
    damaged(table, key, "is malformed")
}

fn unseal<'a>(table: impl TableId, key: &[u8], row: &'a [u8]) -> Result<&'a [u8]> {
    let is_sound = |(payload, found): &(&[u8], &[u8; 4])| {
        crc32fast::hash(&[key, payload].concat()).to_le_bytes() == **found
    };
    let payload = row.split_last_chunk().filter(is_sound).map(|(payload, _)| payload);
    payload.ok_or_else(|| damaged(table, key, "fails its checksum"))
}

fn metadata_row<T: BorshDeserialize>(tables: &CommittedTables, key: &[u8]) -> Result<Option<T>> {
    tables.get(Plain, key, |row| {
        T::try_from_slice(unseal(Plain, key, row)?).map_err(|_| malformed(Plain, key))
    })
}

/// A database in format 1.
pub struct Older {
    tables: CommittedTables,
    /// Those that can be filled again may be missing.
    present: Vec<String>,
    pub metadata: Metadata,
    /// Last, since it has to outlive its tables.
    _engine: Engine,
}

impl Older {
    pub(in crate::store) fn new(engine: Engine) -> Result<Self> {
        let (tables, present) = (engine.committed()?, engine.table_names()?);
        let metadata = metadata_row(&tables, STATE_KEY)?
            .ok_or_else(|| damaged(Plain, STATE_KEY, "is missing"))?;
        let mut this = Self { tables, present, metadata, _engine: engine };
        for (_, table) in UNCHANGED.into_iter().chain(HISTORY) {
            if !this.present.iter().any(|name| name == table.name()) {
                this.metadata.fills = Fills::with(this.metadata.fills, table)?;
            }
        }
        Ok(this)
    }

    fn has(&self, table: Old) -> bool {
        self.present.iter().any(|name| name == table.1)
    }

    fn rows(&self, table: Old) -> Result<u64> {
        if self.has(table) { self.tables.rows(table) } else { Ok(0) }
    }

    pub fn marks(&self) -> Result<Marks> {
        let serial = metadata_row(&self.tables, MARKS_SERIAL_KEY)?.unwrap_or(0);
        let mut marks = Marks { serial, ..Marks::default() };
        self.tables.scan(MARKS, &[], &[], |key, row| {
            unseal(MARKS, key, row)?;
            marks
                .ids
                .insert(BorshDeserialize::try_from_slice(key).map_err(|_| malformed(MARKS, key))?);
            Ok(Continue(()))
        })?;
        Ok(marks)
    }

    /// About what the converted database takes.
    pub fn converted_bytes(&self) -> Result<u64> {
        const HISTORY_ROW_BYTES: u64 = 48;
        // What each value may need besides itself.
        const DIGEST_BYTES: u64 = 70;
        let mut bytes = (self.rows(RECORDS)? + self.rows(KEPT[0].0)?) * DIGEST_BYTES;
        let same_size =
            UNCHANGED.map(|(old, _)| old).into_iter().chain([RECORDS, PARTS, KEPT[0].0, KEPT[1].0]);
        for table in same_size.filter(|table| self.has(*table)) {
            bytes += self.tables.bytes(table)?.0 * 3 / 2;
        }
        HISTORY
            .into_iter()
            .try_fold(bytes, |bytes, (old, _)| Ok(bytes + self.rows(old)? * HISTORY_ROW_BYTES))
    }

    /// Writes all of it to the tables of a new database, but for its `metadata`.
    pub(super) fn convert(&self, to: &mut Tables<'_>, clock: &dyn Clock) -> Result<()> {
        let all = UNCHANGED
            .into_iter()
            .chain(HISTORY)
            .map(|(old, _)| old)
            .chain([TREE, KEPT[0].0, KEPT[1].0]);
        let total = all.map(|table| self.rows(table)).sum::<Result<u64>>()?;
        let conversion = Conversion {
            old: self,
            clock,
            total,
            done: 0.into(),
            logged_at: clock.uptime().into(),
        };
        for key in [SEGMENT_ENDS_KEY, MARKS_SERIAL_KEY] {
            self.tables
                .get(Plain, key, |row| to.insert(Table::Metadata, key, unseal(Plain, key, row)?))?;
        }
        for (old, table) in UNCHANGED {
            conversion.each(old, &[], |key, row| to.insert(table, key, unseal(old, key, row)?))?;
        }
        conversion.tree(to)?;
        KEPT.into_iter().try_for_each(|(old, kept)| conversion.kept(to, old, kept))?;
        HISTORY.into_iter().try_for_each(|(old, table)| conversion.history(to, old, table))
    }

    /// Checks that the converted database has as many blocks, and as much undo and redo data. The
    /// caller checks its state.
    pub(in crate::store) fn compare(&self, new: &View) -> Result<()> {
        ensure_sound!(
            new.metadata == self.metadata && new.marks()? == self.marks()?,
            "the converted database stands elsewhere"
        );
        Table::ALL.into_iter().try_for_each(|table| new.tables.check(table))?;
        for (old, table) in UNCHANGED {
            ensure_sound!(
                self.rows(old)? == new.rows(table)?,
                "{} lost rows in the conversion",
                old.1
            );
        }
        for (old, kept) in KEPT {
            ensure_sound!(
                self.rows(old)? == kept.count(new)?,
                "{} lost rows in the conversion",
                old.1
            );
        }
        Ok(())
    }
}

struct Conversion<'a> {
    old: &'a Older,
    clock: &'a dyn Clock,
    /// Of the old rows.
    total: u64,
    done: Cell<u64>,
    logged_at: Cell<Duration>,
}

impl Conversion<'_> {
    fn each(
        &self,
        table: Old,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        if !self.old.has(table) && self.old.metadata.fills.names().next().is_some() {
            return Ok(());
        }
        // Its pages have been checked.
        self.old.tables.scan_with(Check::Nothing, table, (prefix, &[]), |key, row| {
            let done = self.done.replace(self.done.get() + 1);
            if done.is_multiple_of(256)
                && self.clock.uptime() >= self.logged_at.get() + PROGRESS_INTERVAL
            {
                self.logged_at.set(self.clock.uptime());
                log::warn!("converting chain.redb: {}%", done * 100 / self.total.max(1));
            }
            visit(key, row).map(Continue)
        })
    }

    /// The digest of the value in a row. A long value is also written to `place`.
    fn value(
        &self,
        to: &mut Tables<'_>,
        (table, key, row): (Old, &[u8], &[u8]),
        place: impl FnOnce() -> ValueKey,
    ) -> Result<Option<Digest>> {
        let length = match row {
            [0, value @ ..] => {
                let digest = Digest::of(value);
                if digest.short().is_none() {
                    place().write(to, value)?;
                }
                return Ok(Some(digest));
            }
            [1, length @ ..] => {
                u64::try_from_slice(length).ok().and_then(|length| u32::try_from(length).ok())
            }
            [2] => return Ok(None),
            _ => None,
        };
        let length = length
            .filter(|length| *length as usize > PART_BYTES)
            .ok_or_else(|| malformed(table, key))?;
        let (place, mut hasher) = (place(), hasher(Domain::Value));
        for part in 0..length.div_ceil(PART_BYTES as u32) {
            let key = [&[table.0 as u8], key, &part.to_be_bytes()].concat();
            let copied = self.old.tables.get_expected(PARTS, &key, |bytes| {
                hasher.update(bytes);
                place.write_part(to, part, bytes)
            })?;
            copied.ok_or_else(|| damaged(PARTS, &key, "is missing"))?;
        }
        Ok(Some(Digest::of_long(hasher.finalize().into(), length)))
    }

    /// The tree keeps its shape.
    fn tree(&self, to: &mut Tables<'_>) -> Result<()> {
        const LEAF_BYTES: usize = 68;
        let mut bytes = vec![];
        self.each(TREE, &[], |key, row| {
            let half = if key.get(1).is_some_and(|first| *first >= 0x80) {
                Half::Right
            } else {
                Half::Left
            };
            let (row, mut leaves) = (unseal(TREE, key, row)?, vec![]);
            let [0, bucket @ ..] = row else { return to.insert(Table::tree(half), key, row) };
            for leaf in bucket.as_chunks::<LEAF_BYTES>().0 {
                let key = RecordKey(std::array::from_fn(|at| leaf[at]));
                let value = self.old.tables.get_expected(RECORDS, &key.0, |row| {
                    self.value(to, (RECORDS, &key.0, row), || ValueKey::record(&key))
                })?;
                leaves.push(Leaf {
                    key,
                    value: value.flatten().ok_or_else(|| damaged(RECORDS, &key.0, "is missing"))?,
                });
            }
            bytes.clear();
            Row::Bucket(leaves).encode(&mut bytes);
            to.insert(Table::tree(half), key, &bytes)
        })
    }

    fn kept(&self, to: &mut Tables<'_>, old: Old, kept: Kept) -> Result<()> {
        let mut from = vec![];
        loop {
            let mut next = None;
            self.old.tables.scan(old, &[], &from, |key, _| {
                next = Some([BlockKey::split(key).ok_or_else(|| malformed(old, key))?.0]);
                Ok(Break(()))
            })?;
            let Some(block) = next else { return Ok(()) };
            let mut packers =
                Half::BOTH.map(|half| Packer::new(kept.table(half), &block, usize::MAX));
            self.each(old, &block[0].to_bytes(), |row_key, row| {
                let key = RecordKey::try_from_slice(&row_key[BlockKey::BYTES..])
                    .map_err(|_| malformed(old, row_key))?;
                let digest =
                    self.value(to, (old, row_key, row), || kept.value_key(&block[0], &key))?;
                packers[Half::of(&key) as usize].add(to, 0, &key, digest.as_ref())
            })?;
            packers.into_iter().try_for_each(|packer| packer.finish(to))?;
            from = [&block[0].to_bytes()[..], &[0xff; 33]].concat();
        }
    }

    fn history(&self, to: &mut Tables<'_>, old: Old, table: Table) -> Result<()> {
        let row = |key: &[u8]| {
            let (id, rest) = key.split_first_chunk()?;
            let (subject, rest) = match table {
                Table::TransactionOccurrences => (Subject::Transaction(TxId(*id)), rest),
                Table::ProgramEvents => (Subject::Events(ContractId(*id), None), rest),
                _ => (
                    Subject::Events(ContractId(*id), Some(Hash(*rest.first_chunk()?))),
                    &rest[32..],
                ),
            };
            let (block, rest) = BlockKey::split(rest)?;
            // An event's row has an index too, and keeps neither.
            Some((subject.key(&block), rest.try_into().map_or(0, u32::from_be_bytes)))
        };
        let mut last = None;
        self.each(old, &[], |old_key, _| {
            let (key, position) = row(old_key).ok_or_else(|| malformed(old, old_key))?;
            if last.replace(key) == Some(key) {
                Ok(())
            } else {
                write_row(to, table, &key, position)
            }
        })
    }
}
