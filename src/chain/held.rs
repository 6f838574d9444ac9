//! Blocks in memory only: pushed ones that do not overtake the tip, and the headers of refused
//! ones, which let the blocks above them be refused for the same reason.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Chain;
use super::accept::Source;
use super::index::Class;
use crate::protocol::Header;
use crate::store::{BlockKey, Status};

const HELD_BLOCKS: usize = 4_096;
const HELD_BYTES: usize = 32 << 20;

type Body = Arc<Vec<u8>>;

#[derive(Default)]
pub(super) struct Held {
    /// When each came, and its body if that is kept.
    blocks: BTreeMap<BlockKey, (u64, Option<Body>)>,
    by_age: BTreeMap<u64, BlockKey>,
    arrivals: u64,
    bytes: usize,
}

impl Held {
    pub fn release(&mut self, block: &BlockKey) {
        if let Some((age, body)) = self.blocks.remove(block) {
            self.by_age.remove(&age);
            self.bytes -= body.map_or(0, |body| body.len());
        }
    }

    pub fn body(&self, block: &BlockKey) -> Option<&Body> {
        self.blocks.get(block)?.1.as_ref()
    }
}

impl Chain {
    /// Holds a block whose header is in the index, or stores it if its branch now overtakes the tip.
    pub(super) fn hold(&mut self, block: BlockKey, body: Option<Body>) {
        // A refused header is not worth a block that may yet be wanted.
        if body.is_none() && self.held.blocks.len() >= HELD_BLOCKS {
            return self.drop_header(block);
        }
        let held = &mut self.held;
        held.release(&block);
        held.arrivals += 1;
        held.bytes += body.as_ref().map_or(0, |body| body.len());
        held.by_age.insert(held.arrivals, block);
        held.blocks.insert(block, (held.arrivals, body));

        self.promote(block);
        while (self.held.blocks.len() > HELD_BLOCKS || self.held.bytes > HELD_BYTES)
            && let Some((_, &oldest)) = self.held.by_age.first_key_value()
        {
            self.drop_header(oldest);
        }
    }

    /// Lets go of a held block, and of the held ones above it, unless other blocks rest on them.
    pub(super) fn drop_header(&mut self, block: BlockKey) {
        for above in
            self.index.descendants(block, |entry| entry.status == Status::Header).iter().rev()
        {
            let held = *above == block || self.held.blocks.contains_key(above);
            let bare = self.index.get(above).is_some_and(|entry| entry.status == Status::Header);
            if held && bare && self.index.children(above).next().is_none() {
                self.index.remove(above);
            }
            self.held.release(above);
        }
    }

    /// A header that was kept to be refused must not pass for a better tip once nothing bars it.
    pub(super) fn drop_cleared_headers(&mut self) {
        let bare = self
            .held
            .blocks
            .iter()
            .filter(|(_, (_, body))| body.is_none())
            .map(|(block, _)| *block);
        let cleared: Vec<_> = bare
            .filter(|block| self.index.get(block).is_some_and(|entry| entry.bar.is_none()))
            .collect();
        cleared.into_iter().for_each(|block| self.drop_header(block));
    }

    /// Stores the held blocks that a block about to be stored rests on.
    pub(super) fn store_held_below(&mut self, header: &Header) {
        let (mut below, mut bodies) = (BlockKey::parent_of(header), vec![]);
        while let Some((body, entry)) = self.held.body(&below).zip(self.index.get(&below)) {
            bodies.push((below, body.clone()));
            below = entry.parent();
        }
        bodies.into_iter().rev().for_each(|(key, body)| self.store_body(key, body, Source::Pushed));
    }

    /// Stores the heaviest held branch that has come to overtake the tip. True if there is one.
    pub(super) fn promote_held(&mut self) -> bool {
        if self.held.bytes == 0 {
            return false;
        }
        let tip_work = self.work(&self.index.tip);
        let heavier = self.index.side(Class::Incomplete).take_while(|(work, _)| *work > tip_work);
        let held: Vec<_> = heavier
            .map(|(_, block)| block)
            .filter(|block| self.held.body(block).is_some())
            .collect();
        held.into_iter().any(|block| self.promote(block))
    }

    /// Stores a held block and those below it, if that lets them be executed at once: for its own
    /// work, or for that of stored blocks that wait above it.
    fn promote(&mut self, block: BlockKey) -> bool {
        let eligible = self.index.get(&block).is_some_and(|entry| entry.bar.is_none());
        if !eligible || self.held.body(&block).is_none() || !self.room.is_storing() {
            return false;
        }
        let above =
            self.index.descendants(block, |entry| entry.bar.is_none() && entry.location.is_some());
        if !self.heaviest(above).is_some_and(|top| self.would_be_chosen(&top)) {
            return false;
        }
        let complete = self.index.descend(block, |entry| !entry.complete);
        let mut bodies = vec![];
        for key in self.index.path(block, complete.height) {
            let stored = self.index.get(&key).is_some_and(|entry| entry.location.is_some());
            match self.held.body(&key) {
                Some(body) => bodies.push((key, body.clone())),
                None if stored || self.intake.is_appending(&key) => {}
                None => return false,
            }
        }
        bodies.into_iter().for_each(|(key, body)| self.store_body(key, body, Source::Pushed));
        true
    }
}
