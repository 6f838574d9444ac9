//! The bytes of segments and frames, and places in them.

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::disk::{Dir, Handle, Note, Op};
use crate::error::{Result, StorageError};
use crate::protocol::{BlockId, ChainId, Domain, EMPTY_BLOCK_BYTES, hash};

pub const BLOCKS_DIR: &str = "blocks";
/// A segment ends where its next frame would pass this.
pub const SEGMENT_BYTES: u64 = 128 << 20;
pub const SEGMENT_HEADER_BYTES: u64 = 40;
/// The length before a block and the checksum after it.
pub const FRAME_OVERHEAD_BYTES: u64 = 40;

/// The genesis block's frame is always the first.
pub const GENESIS_FRAME: Location =
    Location { file: 0, offset: SEGMENT_HEADER_BYTES, length: EMPTY_BLOCK_BYTES };

const MAGIC: &[u8; 8] = b"TINGBLK\0";

/// Where a frame is. Ordered as the frames were written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub struct Location {
    pub file: u32,
    /// Of the frame's first byte.
    pub offset: u64,
    /// Of the block inside it.
    pub length: u64,
}

/// A place between two frames.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    BorshSerialize,
    BorshDeserialize,
    Serialize,
    Deserialize,
)]
pub struct Cursor {
    pub file: u32,
    pub offset: u64,
}

impl Location {
    pub fn start(&self) -> Cursor {
        Cursor { file: self.file, offset: self.offset }
    }

    /// A line of the durability log about this frame.
    pub fn note(&self, op: Op, block: BlockId) -> Note {
        Note {
            length: Some(self.length + FRAME_OVERHEAD_BYTES),
            block: Some(block),
            ..self.start().note(op)
        }
    }

    pub fn end(&self) -> Cursor {
        let offset = self.offset.saturating_add(self.length).saturating_add(FRAME_OVERHEAD_BYTES);
        Cursor { file: self.file, offset }
    }
}

impl Cursor {
    /// A line of the durability log about this place.
    pub fn note(&self, op: Op) -> Note {
        Note { offset: Some(self.offset), ..Note::on(op, segment_name(self.file)) }
    }
}

/// A segment's name in the data directory.
pub fn segment_name(number: u32) -> String {
    format!("{BLOCKS_DIR}/{number:08}.dat")
}

/// The number of a file that is named as a segment is.
pub fn segment_number(name: &str) -> Option<u32> {
    let number = name.strip_suffix(".dat")?.parse().ok()?;
    (name == format!("{number:08}.dat")).then_some(number)
}

/// The numbered files present, in order.
pub fn segment_numbers(dir: &Dir) -> Result<Vec<u32>> {
    let mut numbers: Vec<u32> =
        dir.list(BLOCKS_DIR)?.iter().filter_map(|name| segment_number(name)).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

pub fn segment_header(chain_id: &ChainId) -> Vec<u8> {
    [&MAGIC[..], &chain_id.0].concat()
}

pub fn push_frame(bytes: &mut Vec<u8>, block: &[u8]) {
    bytes.extend_from_slice(&(block.len() as u64).to_le_bytes());
    bytes.extend_from_slice(block);
    bytes.extend_from_slice(&hash(Domain::NodeBlock, block).0);
}

/// What a file begins with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SegmentHeader {
    Ours,
    /// Cut short or zero-filled, as a crash can leave it.
    Lost,
    OtherChain(ChainId),
    Foreign,
}

impl SegmentHeader {
    pub fn read(file: &Handle, chain_id: &ChainId) -> Result<Self> {
        let mut found = vec![0; file.length()?.min(SEGMENT_HEADER_BYTES) as usize];
        file.read_at(0, &mut found)?;
        Ok(Self::of(&found, chain_id))
    }

    /// `found` is a file's first 40 bytes, or all of a shorter one.
    pub fn of(found: &[u8], chain_id: &ChainId) -> Self {
        let ours = segment_header(chain_id);
        let written = found.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        if found == ours {
            Self::Ours
        } else if ours.starts_with(&found[..written]) {
            Self::Lost
        } else if let Some(Ok(other)) = found.strip_prefix(MAGIC).map(TryFrom::try_from) {
            Self::OtherChain(ChainId(other))
        } else {
            Self::Foreign
        }
    }

    /// Reads the header of one of the node's segments, and refuses one that was never this chain's.
    pub fn check(file: &Handle, chain_id: &ChainId) -> Result<Self> {
        let problem = match Self::read(file, chain_id)? {
            Self::OtherChain(other) => {
                format!("belongs to chain {other}, but genesis.json describes chain {chain_id}")
            }
            Self::Foreign => "does not begin as a block file of this storage format does".into(),
            header => return Ok(header),
        };
        Err(StorageError::Refused(format!(
            "{} {problem}; nothing was changed. Put back the files that belong together. If this one \
             alone is wrong, move it out of blocks/",
            file.path().display()
        )))
    }
}
