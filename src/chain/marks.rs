//! Overriding validity: the operator's marks.
//!
//! No frame could replay a mark, so each change is made durable before it is answered: first in
//! `marks.json`, which outlives the database, and then in a forced commit.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::Chain;
use crate::config::{self, FileError};
use crate::disk::{Dir, Mode, Note, Op};
use crate::error::Result;
use crate::protocol::{BlockId, encode};
use crate::store::{Action, BlockKey, DATABASE_FILE, Marks, Reason, Status};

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
    #[error(
        "block {0} is neither known here nor marked, so nothing was changed; `ting status` lists the marks, and `ting tips` the branches"
    )]
    Unknown(BlockId),
    #[error("{0}; nothing was changed. Make room, and try again")]
    DiskFull(String),
}

/// The checksum catches a flipped digit, which would still be a well-formed id.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct MarksFile {
    marks: BTreeSet<BlockId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    serial: Option<u64>,
    crc32: u32,
}

fn checksum(marks: &BTreeSet<BlockId>, serial: Option<u64>) -> u32 {
    crc32fast::hash(&[encode(marks), serial.iter().flat_map(encode).collect()].concat())
}

/// The marks in `marks.json`, or what is wrong with it.
pub fn read_marks(dir: &Dir) -> Result<Result<Marks, String>> {
    let path = dir.path(MARKS_FILE);
    Ok(match config::read::<MarksFile>(dir, MARKS_FILE) {
        Ok(Some(MarksFile { marks, serial, crc32 })) if crc32 == checksum(&marks, serial) => {
            Ok(Marks { ids: marks, serial: serial.unwrap_or(0) })
        }
        Ok(Some(_)) => Err(format!("{} fails its checksum", path.display())),
        Ok(None) => Err(format!("{} is missing", path.display())),
        Err(FileError::Storage(error)) => return Err(error),
        Err(malformed) => Err(malformed.to_string()),
    })
}

/// Replaces `marks.json`, durably.
pub fn write_marks(dir: &Dir, marks: &Marks) -> Result<()> {
    let serial = Some(marks.serial).filter(|serial| *serial > 0);
    let file = MarksFile { marks: marks.ids.clone(), serial, crc32: checksum(&marks.ids, serial) };
    dir.replace(MARKS_FILE, Mode::Create, &config::pretty(&file))
}

/// The newer of `marks.json` and the database's marks, and what to tell the operator if they differ.
pub fn newer_marks(file: Result<Marks, String>, table: Marks) -> (Marks, Option<String>) {
    let file = match file {
        Ok(file) if file.ids == table.ids => {
            return (Marks { serial: file.serial.max(table.serial), ..table }, None);
        }
        Ok(file) => file,
        Err(problem) => {
            return (table, Some(format!("{problem}: written again from the database")));
        }
    };
    let (marks, outcome) = match file.serial.cmp(&table.serial) {
        Ordering::Greater => (file, "is newer than the database's marks: it replaces them"),
        Ordering::Less => {
            (table, "is older than the database's marks: written again from the database")
        }
        Ordering::Equal => (
            Marks { ids: &file.ids | &table.ids, serial: table.serial.saturating_add(1) },
            "differs from the database's marks, and neither is newer: the marks of both are kept",
        ),
    };
    (marks, Some(format!("{MARKS_FILE} {outcome}")))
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
        Ok(self.change_marks(marks, &BTreeSet::new())?.map(|()| id))
    }

    /// Clears the marks and failures of a block, of all above it and of all below it.
    pub fn reconsider(&mut self, block: BlockRef) -> Result<Result<BlockId, MarkError>> {
        let id = match self.resolve(block)? {
            Ok(id) => id,
            refused => return Ok(refused),
        };
        let Some(related) = self.relatives(id)? else { return Ok(Err(MarkError::Unknown(id))) };
        Ok(self.change_marks(self.index.marks() - &related, &related)?.map(|()| id))
    }

    /// A block and all that are known to lie above or below it: in the index, waiting for a parent,
    /// or lately refused. `None` if the block itself is not known.
    fn relatives(&mut self, id: BlockId) -> Result<Option<BTreeSet<BlockId>>> {
        let stored = self.hold_again(&id)?;
        let indexed =
            self.index.between(0, u64::MAX).map(|(block, entry)| (block.id, entry.header.parent));
        let waiting =
            self.index.waiting.iter().map(|(block, (row, _))| (block.id, row.header.parent));
        let below: BTreeMap<_, _> = self.refused.links().chain(waiting).chain(indexed).collect();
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
        retried: &BTreeSet<BlockId>,
    ) -> Result<Result<(), MarkError>> {
        let marks = Marks { ids, serial: self.reader().view()?.marks()?.serial.saturating_add(1) };
        match write_marks(&self.setup.dir, &marks) {
            Err(error) if error.is_disk_full() => {
                return Ok(Err(MarkError::DiskFull(error.to_string())));
            }
            written => written?,
        }
        self.apply_marks(marks)?;
        self.clear_failures(retried);
        self.drop_cleared_headers();
        self.review_refused()?;
        self.room.try_again();
        self.commit(Action::None, self.setup.clock.uptime(), Some(Reason::Operator))?;
        self.setup.dir.note(|| Note::on(Op::Ack, self.setup.dir.resolve(MARKS_FILE)));
        Ok(Ok(()))
    }

    fn clear_failures(&mut self, blocks: &BTreeSet<BlockId>) {
        let is_cleared =
            |block: &BlockKey, status| status == Status::Failed && blocks.contains(&block.id);
        let indexed = self
            .index
            .between(0, u64::MAX)
            .filter(|(block, entry)| is_cleared(block, entry.status));
        for block in indexed.map(|(block, _)| *block).collect::<Vec<_>>() {
            self.index.update(&block, |entry| {
                entry.status = Status::Stored;
                self.unwritten.headers.insert(block, entry.row());
            });
        }
        for (block, (row, _)) in &mut self.index.waiting {
            if is_cleared(block, row.status) {
                row.status = Status::Stored;
                self.unwritten.headers.insert(*block, row.clone());
            }
        }
    }

    /// At opening, brings the older of the file and the table up to the newer.
    pub(super) fn load_marks(&mut self) -> Result<()> {
        let (file, table) = (read_marks(&self.setup.dir)?, self.reader().view()?.marks()?);
        let (marks, repair) = newer_marks(file.clone(), table.clone());
        // A database that is being rebuilt has no marks yet, which is no repair.
        let is_rebuilt = self.setup.settings.store.file != Path::new(DATABASE_FILE);
        repair.into_iter().filter(|_| !is_rebuilt).for_each(|repair| self.recovery.repair(repair));
        if file.as_ref() != Ok(&marks) {
            write_marks(&self.setup.dir, &marks)?;
        }
        if table != marks {
            self.apply_marks(marks)?;
            self.commit(Action::None, self.setup.clock.uptime(), None)?;
        }
        self.review_refused()
    }

    /// Puts marks in the index and in the next commit.
    fn apply_marks(&mut self, mut marks: Marks) -> Result<()> {
        for id in marks.ids.difference(self.index.marks()).copied().collect::<Vec<_>>() {
            if self.hold_again(&id)?.is_some_and(|block| block.height == 0) {
                marks.ids.remove(&id);
            }
        }
        self.index.set_marks(marks.ids.clone());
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
