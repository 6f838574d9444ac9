//! Fork choice: which block the tip should be.

use std::cmp::Reverse;

use super::{Class, Index};
use crate::protocol::{Work, clears_margin};
use crate::store::BlockKey;

/// Where the chain is heading.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Target {
    /// The block that the steps lead to.
    pub block: BlockKey,
    /// The fork of a better branch that is out of reach, for want of undo data. The move to it
    /// lasts until then.
    pub deep_fork: Option<u64>,
}

impl Index {
    pub fn target(&self) -> Target {
        let best = self.best();
        let out_of_reach = |block| {
            let fork = self.fork(block).height;
            (fork < self.tip.height && fork < self.undo_floor()).then_some(fork)
        };
        let Some(fork) = out_of_reach(best) else {
            return Target { block: best, deep_fork: None };
        };
        // Until a replay brings that branch in reach, the old tip is kept, and may grow.
        let own = self.best_above(self.reference());
        let block = if out_of_reach(own).is_some() { self.tip } else { own };
        Target { block, deep_fork: Some(fork) }
    }

    /// Canonical blocks up to this height cannot be disconnected.
    pub fn undo_floor(&self) -> u64 {
        self.undo_pruned.max(self.damaged_undo.unwrap_or(0))
    }

    /// What every choice is measured against: the tip that the move began from, or as much of
    /// its branch as can still be connected.
    fn reference(&self) -> BlockKey {
        self.connectable(self.current_move.map_or(self.tip, |current| current.from))
    }

    /// The heaviest connectable block that grows the reference or clears the margin against it.
    fn best(&self) -> BlockKey {
        let heaviest_side = self.side(Class::Connectable).take(1).map(|(_, block)| block);
        let reference = self.reference();
        match self.heaviest(heaviest_side.chain([self.connectable(self.tip)])) {
            Some(heaviest) if self.clears_margin(self.work(&heaviest), &reference) => heaviest,
            // Then nothing clears the margin, so few blocks lie above the reference.
            _ => self.best_above(reference),
        }
    }

    fn best_above(&self, block: BlockKey) -> BlockKey {
        let above = self.descendants(block, |entry| entry.class() == Class::Connectable);
        self.heaviest(above).unwrap_or(block)
    }

    /// Of equal blocks, the one whose frame comes first.
    pub fn heaviest(&self, blocks: impl IntoIterator<Item = BlockKey>) -> Option<BlockKey> {
        blocks
            .into_iter()
            .max_by_key(|block| self.get(block).map(|entry| (entry.work, Reverse(entry.location))))
    }

    pub fn clears_margin(&self, work: Work, reference: &BlockKey) -> bool {
        self.get(reference).is_some_and(|tip| {
            clears_margin(&self.network.genesis, work, tip.work, &tip.header.target)
        })
    }

    /// Whether `block` would become the tip if its branch were stored.
    pub fn would_be_chosen(&self, block: &BlockKey) -> bool {
        // While a replay runs, the old tip still grows.
        let rival = if self.grows_reference(block) { self.target().block } else { self.best() };
        self.work(block) > self.work(&rival) && self.is_eligible(block)
    }

    /// Whether the branch that the tip is going to follow has blocks still to be stored.
    pub fn lacks_bodies(&self) -> bool {
        let best = self.best_header();
        self.connectable(best) != best && self.is_eligible(&best)
    }

    /// Whether the margin would let the tip move to `block`.
    pub fn is_eligible(&self, block: &BlockKey) -> bool {
        self.grows_reference(block) || self.clears_margin(self.work(block), &self.reference())
    }

    fn grows_reference(&self, block: &BlockKey) -> bool {
        let reference = self.reference();
        self.ancestor(*block, reference.height) == reference
    }

    /// The heaviest block that is not known to be invalid, stored or not.
    pub fn best_header(&self) -> BlockKey {
        let own = self.connectable(self.tip);
        let heaviest = [Class::Connectable, Class::Incomplete].map(|class| self.side(class).next());
        let heavier = heaviest.into_iter().flatten().filter(|(work, _)| *work > self.work(&own));
        heavier.max().map_or(own, |(_, block)| block)
    }

    pub fn work(&self, block: &BlockKey) -> Work {
        self.get(block).map_or_else(Work::default, |entry| entry.work)
    }
}
