//! The operator's marks, and `marks.json`, the copy of them that outlives the database.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::config::{self, FileError};
use crate::disk::{Dir, Mode};
use crate::error::Result;
use crate::protocol::{BlockId, encode};
use crate::store::Marks;

pub const MARKS_FILE: &str = "marks.json";

pub(super) const MAX_MARKS: usize = 10_000;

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
