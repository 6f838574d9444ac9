//! Writing a run of executed blocks: each record once, in key order, and undo data by block.

use super::{connect, put_by_block, write_length, write_tree};
use crate::error::Result;
use crate::execute::{Before, Change};
use crate::parallel;
use crate::store::commit::Store;
use crate::store::engine::{Table, Tables, Transaction};
use crate::store::rows::{Metadata, concat, damaged};
use crate::store::step::Executed;
use crate::store::value::{Home, ValueRow, displace};

/// A previous value up to this size waits in memory for its turn in key order. A larger one is
/// written at once, so memory follows the number of changes, never the size of what they replace.
const WAITING_ROW_BYTES: usize = 96;

/// With fewer changes than this, starting a thread costs more than it saves.
const CHANGES_WORTH_A_HELPER: usize = 64;

/// A record that the run changed: its first change and its last, by index.
#[derive(Clone, Copy)]
struct Span {
    first: u32,
    last: u32,
}

/// The two halves of the work, which share no table.
enum Half<'a> {
    Values,
    Rest(&'a mut u64),
}

pub(super) fn write(
    store: &Store,
    transaction: &Transaction,
    executed: &Executed,
    metadata: &mut Metadata,
) -> Result<()> {
    let changes = &executed.effects.changes;
    let spans = spans(changes);
    let helpers = if changes.len() < CHANGES_WORTH_A_HELPER { 0 } else { store.options.helpers };
    parallel::map(helpers, vec![Half::Values, Half::Rest(&mut metadata.records)], |half| {
        let tables = &mut transaction.tables();
        match half {
            Half::Values => write_values(tables, executed, &spans),
            Half::Rest(records) => write_rest(tables, executed, &spans, records),
        }
    })?;
    metadata.tip = executed.blocks.last().map_or(metadata.tip, |(block, _)| *block);
    metadata.state_root = executed.effects.tree.root();
    Ok(())
}

/// Every changed record, in key order.
fn spans(changes: &[Change]) -> Vec<Span> {
    let mut spans: Vec<Span> = vec![];
    let mut span_of = Vec::with_capacity(changes.len());
    for (change, index) in changes.iter().zip(0..) {
        let span = match change.before {
            Before::Earlier(earlier) => span_of[earlier as usize],
            Before::Stored(_) => {
                spans.push(Span { first: index, last: index });
                spans.len() as u32 - 1
            }
        };
        spans[span as usize].last = index;
        span_of.push(span);
    }
    let key = |span: &Span| &changes[span.first as usize].key.0;
    // The leading bytes nearly always decide, and sorting by them stays in the processor's cache.
    spans.sort_by_cached_key(|span| key(span).first_chunk().map(|lead| u64::from_be_bytes(*lead)));
    spans.sort_by(|a, b| key(a).cmp(key(b)));
    spans
}

fn stored_length(first: &Change) -> Option<u32> {
    if let Before::Stored(length) = first.before { length } else { None }
}

/// `records`, `block_changes` and `value_parts`.
fn write_values(tables: &mut Tables<'_>, executed: &Executed, spans: &[Span]) -> Result<()> {
    let changes = &executed.effects.changes;
    let undo_key = |change: &Change| -> [u8; 72] {
        concat(&[&executed.blocks[change.block as usize].0.to_bytes(), &change.key.0])
    };
    let mut waiting = Waiting { bytes: vec![], rows: vec![(0, 0); changes.len()] };

    for span in spans {
        let (first, value) =
            (&changes[span.first as usize], changes[span.last as usize].value.as_deref());
        let record = Home { table: Table::Records, key: &first.key.0 };
        let undo = Home { table: Table::BlockChanges, key: &undo_key(first) };
        let (old, length) = displace(tables, record, ValueRow::of(value), undo)?;
        if length != stored_length(first) {
            return Err(damaged(
                record.table,
                record.key,
                "does not have the length that the state tree gives",
            ));
        }
        record.write_parts(tables, value)?;
        waiting.keep(tables, undo, span.first as usize, &old)?;
    }
    for (index, change) in changes.iter().enumerate() {
        if let Before::Earlier(earlier) = change.before {
            let undo = Home { table: Table::BlockChanges, key: &undo_key(change) };
            let value = changes[earlier as usize].value.as_deref();
            undo.write_parts(tables, value)?;
            waiting.keep(tables, undo, index, &ValueRow::of(value).encode())?;
        }
    }
    let rows = changes.iter().zip(&waiting.rows).filter(|(_, (_, length))| *length > 0);
    let rows = rows.map(|(change, &(start, length))| {
        (undo_key(change), &waiting.bytes[start..][..length.into()])
    });
    tables.insert_sorted(Table::BlockChanges, rows)
}

/// Small undo rows, by the index of their change.
struct Waiting {
    bytes: Vec<u8>,
    rows: Vec<(usize, u8)>,
}

impl Waiting {
    fn keep(
        &mut self,
        tables: &mut Tables<'_>,
        undo: Home<'_>,
        change: usize,
        row: &[u8],
    ) -> Result<()> {
        if row.len() > WAITING_ROW_BYTES {
            return tables.insert(undo.table, undo.key, row);
        }
        self.rows[change] = (self.bytes.len(), row.len() as u8);
        self.bytes.extend_from_slice(row);
        Ok(())
    }
}

/// The tree, the lengths, and the rows about the blocks themselves.
fn write_rest(
    tables: &mut Tables<'_>,
    executed: &Executed,
    spans: &[Span],
    records: &mut u64,
) -> Result<()> {
    write_tree(tables, &executed.effects.tree)?;
    let changes = &executed.effects.changes;
    for span in spans {
        let (first, last) = (&changes[span.first as usize], &changes[span.last as usize]);
        write_length(
            tables,
            &first.key,
            stored_length(first),
            ValueRow::of(last.value.as_deref()).length(),
            records,
        )?;
    }
    executed.history.write(tables)?;
    put_by_block(
        tables,
        Table::BlockLimits,
        executed.blocks.iter().map(|(block, limits)| (block, limits)),
    )?;
    connect(tables, executed.blocks.iter().map(|(block, _)| block))
}
