//! Writing a run of executed blocks, and checking what they claim of the tree.

use super::state::{Job, Passage};
use super::values::Source;
use super::{connect, put_by_block};
use crate::error::{Result, StorageError};
use crate::execute::Change;
use crate::store::commit::Store;
use crate::store::engine::{Table, Tables, Transaction};
use crate::store::history::History;
use crate::store::rows::Metadata;
use crate::store::step::{Executed, Signal, Unusable};
use crate::store::value::{Home, ValueRow};

pub(super) fn write(
    store: &Store,
    transaction: &Transaction,
    Executed { blocks, limits, effects, history }: &Executed,
    metadata: &mut Metadata,
    give_up: Signal<'_>,
) -> Result<Result<usize, Unusable>> {
    let changes = &effects.changes;
    let passage =
        Passage { blocks, changes, keep: Table::BlockChanges, values_first: false, give_up };
    let [occurrences, events, topics] = History::TABLES.map(|(table, _)| {
        move |tables: &mut Tables<'_>| history.write_table(tables, table, give_up)
    });
    let rows = |tables: &mut Tables<'_>| {
        put_by_block(tables, Table::BlockLimits, blocks.iter().zip(limits))?;
        connect(tables, blocks.iter())
    };
    let jobs: [Job<'_>; 4] = [&topics, &occurrences, &events, &rows];
    let swept = passage.write((store, &store.reader.view()?), transaction, metadata, &jobs)?;
    let wrong = swept.first_wrong_root(&effects.roots).into_iter();
    if let Some(block) = wrong.chain(effects.first_wrong_growth(&swept)).min().map(|at| blocks[at])
    {
        let problem = format!("executing {block} gives another state root or growth than it has");
        return Ok(Err(Unusable { block, cause: StorageError::Damaged(problem) }));
    }
    metadata.tip = blocks.last().copied().unwrap_or(metadata.tip);
    Ok(Ok(changes.len()))
}

impl Source for Change {
    const MAY_REPEAT: bool = true;

    fn length(&self) -> Option<u32> {
        ValueRow::of(self.value()).length()
    }

    fn row(&self, _: &Tables<'_>, row: &mut Vec<u8>) -> Result<()> {
        ValueRow::of(self.value()).encode(row);
        Ok(())
    }

    fn place_parts(&self, tables: &mut Tables<'_>, home: Home<'_>) -> Result<()> {
        home.write_parts(tables, self.value())
    }

    fn repeats(&self, earlier: &Self) -> bool {
        self.value() == earlier.value()
    }
}
