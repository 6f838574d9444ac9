//! Overriding validity: the operator's marks.
//!
//! No frame could replay a mark, so each change is made durable before it is answered: first in
//! `marks.json`, which outlives the database, and then in a forced commit.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::Chain;
use crate::config::{self, FileError};
use crate::disk::{Dir, Mode, Note, Op};
use crate::error::Result;
use crate::protocol::{BlockId, encode};
use crate::store::{Action, BlockKey, Reason, Status};

pub const MARKS_FILE: &str = "marks.json";

const MAX_MARKS: usize = 10_000;

/// A block as a person names it: by id, or by the height of a connected one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum BlockRef {
    Id(BlockId),
    Height(u64),
}

impl FromStr for BlockRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // An id can consist of decimal digits, but no height is as long.
        let height = text.parse().ok().filter(|_| text.len() < 64).map(Self::Height);
        height
            .or(text.parse().ok().map(Self::Id))
            .ok_or_else(|| "expected a height, or a block id of 64 hex digits".into())
    }
}

impl fmt::Display for BlockRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "{id}"),
            Self::Height(height) => write!(f, "at height {height}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MarkError {
    #[error("the genesis block cannot be marked")]
    Genesis,
    #[error(
        "no block is connected at height {height}: the tip is at height {tip}. Give the block's id"
    )]
    NoSuchHeight { height: u64, tip: u64 },
    #[error(
        "height {height} already has a mark, on block {id}; give the id of the block that you mean"
    )]
    Ambiguous { height: u64, id: BlockId },
    #[error(
        "the node has not connected its blocks since it stopped, and has several at height {0}; give the \
         id of the one that you mean, or run `ting status` first, which connects them"
    )]
    Unconnected(u64),
    #[error("there are {MAX_MARKS} marks already, which is the limit; reconsider some first")]
    TooMany,
}

/// The checksum catches a flipped digit, which would still be a well-formed id.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct MarksFile {
    marks: BTreeSet<BlockId>,
    crc32: u32,
}

/// The marks in `marks.json`, or what is wrong with it.
pub fn read_marks(dir: &Dir) -> Result<Result<BTreeSet<BlockId>, String>> {
    let path = dir.path(MARKS_FILE);
    Ok(match config::read::<MarksFile>(dir, MARKS_FILE) {
        Ok(Some(file)) if file.crc32 == crc32fast::hash(&encode(&file.marks)) => Ok(file.marks),
        Ok(Some(_)) => Err(format!("{} fails its checksum", path.display())),
        Ok(None) => Err(format!("{} is missing", path.display())),
        Err(FileError::Storage(error)) => return Err(error),
        Err(malformed) => Err(malformed.to_string()),
    })
}

/// Replaces `marks.json`, durably.
pub fn write_marks(dir: &Dir, marks: &BTreeSet<BlockId>) -> Result<()> {
    let file = MarksFile { marks: marks.clone(), crc32: crc32fast::hash(&encode(marks)) };
    dir.replace(MARKS_FILE, Mode::Create, &config::pretty(&file))
}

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
        self.change_marks(marks, &[])?;
        Ok(Ok(id))
    }

    /// Clears the marks and failures of a block, of all above it and of all below it.
    pub fn reconsider(&mut self, block: BlockRef) -> Result<Result<BlockId, MarkError>> {
        let id = match self.resolve(block)? {
            Ok(id) => id,
            refused => return Ok(refused),
        };
        let mut related = vec![];
        if let Some(block) = self.hold_again(&id)? {
            related.extend(self.index.path(block, 0));
            related.extend(self.index.descendants(block, |_| true));
        }
        let mut marks = self.index.marks().clone();
        marks.remove(&id);
        related.iter().for_each(|block| _ = marks.remove(&block.id));
        related.retain(|block| {
            self.index.get(block).is_some_and(|entry| entry.status == Status::Failed)
        });
        self.change_marks(marks, &related)?;
        Ok(Ok(id))
    }

    fn change_marks(&mut self, marks: BTreeSet<BlockId>, retried: &[BlockKey]) -> Result<()> {
        write_marks(&self.setup.dir, &marks)?;
        self.apply_marks(marks)?;
        for block in retried {
            self.index.update(block, |entry| {
                entry.status = Status::Stored;
                self.unwritten.headers.insert(*block, entry.row());
            });
        }
        self.drop_cleared_headers();
        self.commit(Action::None, self.setup.dir.uptime(), Some(Reason::Operator))?;
        self.setup.dir.note(|| Note::on(Op::Ack, MARKS_FILE));
        Ok(())
    }

    /// At opening the file wins, since it is written first. The table only stands in for a lost one.
    pub(super) fn load_marks(&mut self) -> Result<()> {
        match read_marks(&self.setup.dir)? {
            Ok(marks) if marks == *self.index.marks() => Ok(()),
            Ok(marks) => {
                self.apply_marks(marks)?;
                self.commit(Action::None, self.setup.dir.uptime(), None)
            }
            Err(problem) => {
                self.recovery.repair(format!("{problem}: written again from the database"));
                write_marks(&self.setup.dir, self.index.marks())
            }
        }
    }

    /// Puts marks in the index and in the next commit.
    fn apply_marks(&mut self, mut marks: BTreeSet<BlockId>) -> Result<()> {
        for id in marks.difference(self.index.marks()).copied().collect::<Vec<_>>() {
            if self.hold_again(&id)?.is_some_and(|block| block.height == 0) {
                marks.remove(&id);
            }
        }
        self.index.set_marks(marks.clone());
        self.unwritten.marks = Some(marks);
        Ok(())
    }

    /// Finds a block, and makes sure that it is not settled.
    fn hold_again(&mut self, id: &BlockId) -> Result<Option<BlockKey>> {
        let found = self.find(id)?;
        while let Some(below) = found.map(|block| block.height.saturating_sub(1))
            && below < self.index.settled.height
        {
            self.unsettle(below)?;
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
        let target = self.course().target;
        if !self.stepped && height > self.index.fork(target).height && height <= target.height {
            let mut rivals =
                self.index.between(height, height).filter(|(_, entry)| entry.bar.is_none());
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
