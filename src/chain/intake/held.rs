//! Blocks in memory only: pushed ones that do not overtake the tip, and the headers of refused
//! ones, which let the blocks above them be refused for the same reason.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::queue::Queue;
use crate::chain::index::{Class, Index};
use crate::store::{BlockKey, Status};

const HELD_BLOCKS: usize = 4_096;
const HELD_BYTES: usize = 32 << 20;

pub(super) type Body = Arc<Vec<u8>>;

#[derive(Default)]
pub(in crate::chain) struct Held {
    /// When each came, and its body if that is kept.
    blocks: BTreeMap<BlockKey, (u64, Option<Body>)>,
    by_age: BTreeMap<u64, BlockKey>,
    arrivals: u64,
    bytes: usize,
}

impl Held {
    /// Holds a block whose header is in the index. Call `trim` afterwards.
    pub(super) fn insert(&mut self, index: &mut Index, block: BlockKey, body: Option<Body>) {
        // A refused header is not worth a block that may yet be wanted.
        if body.is_none() && self.blocks.len() >= HELD_BLOCKS {
            return self.drop_header(index, block);
        }
        self.release(&block);
        self.arrivals += 1;
        self.bytes += body.as_ref().map_or(0, |body| body.len());
        self.by_age.insert(self.arrivals, block);
        self.blocks.insert(block, (self.arrivals, body));
    }

    pub(super) fn trim(&mut self, index: &mut Index) {
        while (self.blocks.len() > HELD_BLOCKS || self.bytes > HELD_BYTES)
            && let Some((_, &oldest)) = self.by_age.first_key_value()
        {
            self.drop_header(index, oldest);
        }
    }

    pub fn release(&mut self, block: &BlockKey) {
        if let Some((age, body)) = self.blocks.remove(block) {
            self.by_age.remove(&age);
            self.bytes -= body.map_or(0, |body| body.len());
        }
    }

    pub fn body(&self, block: &BlockKey) -> Option<&Body> {
        self.blocks.get(block)?.1.as_ref()
    }

    /// Lets go of a held block, and of the held ones above it, unless other blocks rest on them.
    pub(super) fn drop_header(&mut self, index: &mut Index, block: BlockKey) {
        for above in index.descendants(block, |entry| entry.status == Status::Header).iter().rev() {
            let held = *above == block || self.blocks.contains_key(above);
            let bare = index.get(above).is_some_and(|entry| entry.status == Status::Header);
            if held && bare && index.children(above).next().is_none() {
                index.remove(above);
            }
            self.release(above);
        }
    }

    /// A header that was kept only to be refused must not pass for a better tip once it is cleared.
    pub fn drop_cleared_headers(&mut self, index: &mut Index) {
        let bare =
            self.blocks.iter().filter(|(_, (_, body))| body.is_none()).map(|(block, _)| *block);
        let cleared: Vec<_> = bare
            .filter(|block| index.get(block).is_some_and(|entry| entry.invalid.is_none()))
            .collect();
        cleared.into_iter().for_each(|block| self.drop_header(index, block));
    }

    /// The held blocks from `top` down to the first that is not held, oldest first.
    pub(super) fn branch(&self, index: &Index, mut top: BlockKey) -> Vec<(BlockKey, Body)> {
        let mut bodies = vec![];
        while let Some((body, entry)) = self.body(&top).zip(index.get(&top)) {
            bodies.push((std::mem::replace(&mut top, entry.parent()), body.clone()));
        }
        bodies.reverse();
        bodies
    }

    /// The held blocks that have more work than the tip, heaviest first.
    pub(super) fn heavier(&self, index: &Index) -> impl Iterator<Item = BlockKey> {
        let tip_work = index.work(&index.tip);
        let heavier = index
            .side(Class::Incomplete)
            .take_while(move |(work, _)| self.bytes > 0 && *work > tip_work);
        heavier.map(|(_, block)| block).filter(|block| self.body(block).is_some())
    }

    /// A held block and the held ones below it, if storing them lets them be executed at once: for
    /// the block's own work, or for that of stored blocks that wait above it.
    pub(super) fn overtaking(
        &self,
        index: &Index,
        queue: &Queue,
        block: BlockKey,
    ) -> Option<Vec<(BlockKey, Body)>> {
        index.get(&block).filter(|entry| entry.invalid.is_none()).and(self.body(&block))?;
        let above =
            index.descendants(block, |entry| entry.invalid.is_none() && entry.location.is_some());
        index.heaviest(above).filter(|top| index.would_be_chosen(top))?;
        let (complete, mut bodies) = (index.descend(block, |entry| !entry.complete), vec![]);
        for key in index.path(block, complete.height) {
            match self.body(&key) {
                Some(body) => bodies.push((key, body.clone())),
                None if index.get(&key)?.location.is_some() || queue.is_appending(&key) => {}
                None => return None,
            }
        }
        Some(bodies)
    }
}
