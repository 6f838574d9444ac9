//! Filling `side_blocks`, `block_limits` and the history tables again, if they were missing.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::Recovery;
use crate::chain::{Lineage, Setup};
use crate::error::{Result, StorageError};
use crate::protocol::{Header, Limits};
use crate::store::{Action, BlockKey, Fill, Fills, Status, Step, Store, View};

const BLOCKS_PER_COMMIT: usize = 1_000;

/// Each commit records how far the fills have come, so a restart carries on from there.
pub(super) fn run(setup: &Setup, store: &mut Store, recovery: &mut Recovery) -> Result<()> {
    let Fills { side_blocks, history, limits, .. } = store.metadata().fills;
    let tables = [
        (side_blocks, "side_blocks"),
        (history, "the occurrence and event tables"),
        (limits, "block_limits"),
    ];
    for (_, name) in tables.iter().filter(|(missing, _)| *missing) {
        recovery.repair(format!("filling {name}, which the database lacked"));
    }
    while store.metadata().fills.any() {
        setup.vm.check_stop()?;
        let began = setup.clock.uptime();
        let action = Action::Fill(Box::new(next_fill(setup, &store.reader().view()?, recovery)?));
        let step = Step { action, moving_from: store.metadata().moving_from, ..Step::default() };
        store.commit(&step, began, None, &|| false)?.map_err(|unusable| unusable.cause)?;
    }
    Ok(())
}

fn next_fill(setup: &Setup, view: &View, recovery: &mut Recovery) -> Result<Fill> {
    let (wanted, genesis) = (view.metadata.fills, &setup.network.genesis);
    let (mut fill, mut filled, mut blocks) =
        (Fill::default(), Filled { view, limits: BTreeMap::new() }, 0);
    view.headers(&wanted.next, |block, row| {
        if blocks == BLOCKS_PER_COMMIT
            || fill.history.memory_bytes() > setup.settings.store.step_bytes()
        {
            fill.left = Fills { next: block, ..wanted };
            return Ok(ControlFlow::Break(()));
        }
        blocks += 1;
        if wanted.side_blocks && !view.is_canonical(&block)? {
            fill.side_blocks.push(block);
        }
        let (executed, parent) = (row.status == Status::Valid, BlockKey::parent_of(&row.header));
        if wanted.limits && block.height == 0 {
            filled.limits.insert(block, genesis.limits);
        } else if wanted.limits && executed && filled.has_limits(&parent)? {
            filled.limits.insert(block, filled.child_limits(genesis, &parent)?);
        }
        if wanted.history && executed {
            // Failing here would keep the node from opening, and so from being given the block.
            match view.block(&block) {
                Err(StorageError::Unreadable { .. }) => recovery.repair(format!(
                    "{block} cannot be read, so its history is missing until it is imported and `ting reindex` is run"
                )),
                body => fill.history.add(&body?),
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    fill.limits = filled.limits.into_iter().collect();
    Ok(fill)
}

/// The database, with the limits that the next commit adds.
struct Filled<'a> {
    view: &'a View,
    limits: BTreeMap<BlockKey, Limits>,
}

impl Filled<'_> {
    /// False of a block whose frame was lost, and so of all above it.
    fn has_limits(&self, block: &BlockKey) -> Result<bool> {
        Ok(self.limits.contains_key(block) || self.view.limits(block)?.is_some())
    }
}

impl Lineage for Filled<'_> {
    fn with_header<T>(&self, block: &BlockKey, read: impl FnOnce(&Header) -> T) -> Result<T> {
        self.view.with_header(block, read)
    }

    fn limits_of(&self, block: &BlockKey) -> Result<Limits> {
        self.limits.get(block).map_or_else(|| self.view.limits_of(block), |limits| Ok(*limits))
    }
}
