//! Moving the tip by undo and redo data, and the beginning and end of a move.

use super::Chain;
use crate::error::Result;
use crate::store::{Action, BlockKey, Crossing, Origin, Reorganization, Status};

/// A reorganization that replaces this many blocks is a deep one.
const DEEP_BLOCKS: u64 = 6;

impl Chain {
    pub(super) fn disconnect(&mut self, blocks: Vec<Crossing>) -> Result<()> {
        self.begin_move(true);
        if let Err(unusable) = self.try_commit(
            Action::Disconnect(blocks.clone()),
            self.setup.clock.uptime(),
            None,
            &|| false,
        )? {
            return self.undo_is_damaged(unusable);
        }
        let reached = self.store.metadata().tip.height;
        for crossing in blocks.iter().take_while(|crossing| crossing.block.height > reached) {
            self.index.disconnect(crossing.tip);
            self.redo.insert(crossing.block);
            self.reader().blocks.unreadable().renew(crossing.block);
        }
        Ok(())
    }

    pub(super) fn redo(&mut self, blocks: Vec<Crossing>) -> Result<()> {
        let began = self.setup.clock.uptime();
        // Redo data would do without the body, but a canonical block must have one to serve.
        for Crossing { block, .. } in &blocks {
            let location = self.index.entry(block)?.location;
            if location
                .map(|at| self.reader().blocks.bytes(block, &at))
                .transpose()?
                .flatten()
                .is_none()
            {
                return self.forget_body(*block);
            }
        }
        self.begin_move(false);
        if let Err(unusable) =
            self.try_commit(Action::Redo(blocks.clone()), began, None, &|| false)?
        {
            log::warn!("the redo data of {} is damaged, so it is executed again", unusable.block);
            self.redo.remove(&unusable.block);
            return self.commit(Action::DropRedo(unusable.block), began, None);
        }
        let reached = self.store.metadata().tip.height;
        blocks.iter().take_while(|crossing| crossing.block.height <= reached).try_for_each(
            |crossing| {
                self.redo.remove(&crossing.block);
                self.connected(crossing.block)
            },
        )
    }

    pub(super) fn connected(&mut self, block: BlockKey) -> Result<()> {
        self.index.connect(block);
        self.intake.connected(self.index.entry(&block)?.location.map_or(0, |at| at.length));
        Ok(())
    }

    /// Takes note of the frames that any thread has found damaged. A canonical block keeps its rows.
    pub(super) fn hear_of_unreadable(&mut self) {
        let mut unreadable = self.store.reader().blocks.unreadable();
        self.unreadable_side.extend(unreadable.take_news());
        self.unreadable_side.retain(|block| {
            let is_stored_aside = match self.index.get(block) {
                Some(entry) => !entry.canonical && entry.location.is_some(),
                None => self.index.waiting.contains_key(block),
            };
            is_stored_aside && unreadable.contains(block)
        });
    }

    /// Forgets a block whose frame no longer reads back. Its header stays, so it can be fetched again.
    pub(super) fn forget_body(&mut self, block: BlockKey) -> Result<()> {
        log::warn!("forgetting {block} until it is supplied again");
        self.redo.remove(&block);
        self.index.waiting.remove(&block);
        self.index.update(&block, |entry| (entry.status, entry.location) = (Status::Header, None));
        // The next start would not find it, so the move is now measured against what is left.
        if let Some(origin) = &mut self.moving_from {
            let stored = |block| self.index.descend(block, |entry| !entry.complete);
            *origin = Origin { block: stored(origin.block), left: origin.left.map(stored) };
        }
        self.commit(Action::Forget(vec![block]), self.setup.clock.uptime(), None)
    }

    pub(super) fn begin_move(&mut self, disconnecting: bool) {
        let origin = self.moving_from.get_or_insert(Origin { block: self.index.tip, left: None });
        origin.left = origin.left.or(disconnecting.then_some(self.index.tip));
    }

    /// The tip has settled: reports what the move replaced, if anything.
    pub(super) fn end_move(&mut self) -> Result<()> {
        let tip = self.index.tip;
        let left = self.moving_from.take().and_then(|origin| origin.left).unwrap_or(tip);
        let fork_height = self.index.fork(left).height;
        let replaced = left.height - fork_height;
        let (time, deep) = (self.setup.clock.time_ms() / 1000, replaced >= DEEP_BLOCKS);
        let report =
            Reorganization { replaced, fork_height, height: tip.height, tip: tip.id, time, deep };
        self.unwritten.reorganization = (replaced > 0).then_some(report);
        self.deep.move_ended();
        self.commit(Action::None, self.setup.clock.uptime(), None)?;

        let blocks = if replaced == 1 { "block" } else { "blocks" };
        let what = format!(
            "reorganization: replaced {replaced} {blocks} above height {fork_height}; the tip is now {tip}"
        );
        if replaced > 0 {
            self.setup.meters.reorganizations.observe(replaced as f64);
        }
        match replaced {
            0 => {}
            1..DEEP_BLOCKS => log::info!("{what}"),
            _ => log::warn!("deep {what}"),
        }
        Ok(())
    }
}
