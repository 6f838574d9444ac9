//! Overriding validity: `invalidate` and `reconsider`.
//!
//! No frame could repeat a mark, so each change is made durable before it is answered: first in
//! `marks.json`, and then in a forced commit.

use std::collections::{BTreeMap, BTreeSet};

use super::Chain;
use super::marks::{BlockRef, MARKS_FILE, MAX_MARKS, MarkError, write_marks};
use super::plan::Plan;
use crate::disk::{Note, Op};
use crate::error::Result;
use crate::protocol::BlockId;
use crate::store::{BlockKey, Marks, Reason};

impl Chain {
    /// Marks a block invalid, known or not. The steps that follow move the tip off it.
    pub fn invalidate(&mut self, block: BlockRef) -> Result<Result<BlockId, MarkError>> {
        let id = match self.resolve(block)? {
            Ok(id) => id,
            refused => return Ok(refused),
        };
        if self.find(&id)?.is_some_and(|block| block.height == 0) {
            return Ok(Err(MarkError::Genesis));
        }
        let mut marks = self.index.marks().clone();
        if marks.insert(id) && marks.len() > MAX_MARKS {
            return Ok(Err(MarkError::TooMany));
        }
        Ok(self.change_marks(marks, BTreeSet::new())?.map(|()| id))
    }

    /// Clears the marks and failures of a block, of all above it and of all below it.
    pub fn reconsider(&mut self, block: BlockRef) -> Result<Result<BlockId, MarkError>> {
        let id = match self.resolve(block)? {
            Ok(id) => id,
            refused => return Ok(refused),
        };
        let Some(related) = self.relatives(id)? else { return Ok(Err(MarkError::Unknown(id))) };
        Ok(self.change_marks(self.index.marks() - &related, related)?.map(|()| id))
    }

    /// A block and all that are known to lie above or below it: in the index, waiting for a parent,
    /// or lately refused. `None` if the block itself is not known.
    fn relatives(&mut self, id: BlockId) -> Result<Option<BTreeSet<BlockId>>> {
        let stored = self.hold_again(&id)?;
        let indexed = self.index.all().map(|(block, parent, _)| (block.id, parent.id));
        let below: BTreeMap<_, _> = self.intake.refused.links().chain(indexed).collect();
        let above: BTreeSet<_> = below.iter().map(|(block, below)| (*below, *block)).collect();
        let children = |id| {
            above.range((id, BlockId::ZERO)..=(id, BlockId([0xff; 32]))).map(|(_, child)| *child)
        };

        let is_known = stored.is_some() || below.contains_key(&id) || children(id).next().is_some();
        if !is_known && !self.index.marks().contains(&id) {
            return Ok(None);
        }
        let mut related: BTreeSet<_> = std::iter::successors(Some(id), |id| below.get(id).copied())
            .take(below.len() + 1)
            .collect();
        let mut unvisited = vec![id];
        while let Some(block) = unvisited.pop() {
            unvisited.extend(children(block).filter(|child| related.insert(*child)));
        }
        Ok(Some(related))
    }

    /// The failed blocks among `retried` are executed again.
    fn change_marks(
        &mut self,
        ids: BTreeSet<BlockId>,
        retried: BTreeSet<BlockId>,
    ) -> Result<Result<(), MarkError>> {
        let marks = Marks { ids, serial: self.reader().view()?.marks()?.serial.saturating_add(1) };
        match write_marks(&self.setup.dir, &marks) {
            Err(error) if error.is_disk_full() => {
                return Ok(Err(MarkError::DiskFull(error.to_string())));
            }
            written => written?,
        }
        self.commit_marks(marks, retried, Some(Reason::Operator))?;
        self.setup.dir.note(|| Note::on(Op::Ack, self.setup.dir.resolve(MARKS_FILE)));
        Ok(Ok(()))
    }

    pub(super) fn commit_marks(
        &mut self,
        mut marks: Marks,
        retried: BTreeSet<BlockId>,
        force: Option<Reason>,
    ) -> Result<()> {
        for id in marks.ids.difference(self.index.marks()).copied().collect::<Vec<_>>() {
            if self.hold_again(&id)?.is_some_and(|block| block.height == 0) {
                marks.ids.remove(&id);
            }
        }
        self.take_step(Some(Plan::Mark(marks, retried)), force, &|| false).map(drop)
    }

    /// Finds a block, and makes sure that it is not settled.
    fn hold_again(&mut self, id: &BlockId) -> Result<Option<BlockKey>> {
        let found = self.find(id)?;
        while let Some(below) = found.map(|block| block.height.saturating_sub(1))
            && below < self.index.settled.height
        {
            self.take_step(Some(Plan::unsettle(&self.index, below)), None, &|| false)?;
        }
        Ok(found)
    }

    fn find(&self, id: &BlockId) -> Result<Option<BlockKey>> {
        let stored = self.reader().view()?.find(id)?;
        Ok(stored.or_else(|| {
            self.index.between(0, u64::MAX).map(|(block, _)| *block).find(|block| block.id == *id)
        }))
    }

    fn resolve(&self, block: BlockRef) -> Result<Result<BlockId, MarkError>> {
        let height = match block {
            BlockRef::Id(id) => return Ok(Ok(id)),
            BlockRef::Height(height) => height,
        };
        // Another block took that height when it was marked, so repeating the command would mark that one.
        let marked = self
            .index
            .between(height, height)
            .find(|(block, _)| self.index.marks().contains(&block.id));
        if let Some((block, _)) = marked {
            return Ok(Err(MarkError::Ambiguous { height, id: block.id }));
        }
        // Before the first step, the database may be at a tip that the node had long left.
        let target = self.index.target().block;
        if !self.has_stepped && height > self.index.fork(target).height && height <= target.height {
            let mut rivals =
                self.index.between(height, height).filter(|(_, entry)| entry.invalid.is_none());
            return Ok(match (rivals.next(), rivals.next()) {
                (Some((only, _)), None) => Ok(only.id),
                _ => Err(MarkError::Unconnected(height)),
            });
        }
        let connected = self.reader().view()?.canonical(height)?;
        Ok(connected
            .map(|block| block.id)
            .ok_or(MarkError::NoSuchHeight { height, tip: self.index.tip.height }))
    }
}
