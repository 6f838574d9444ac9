//! Telling the node's segments from other files that are named as they are.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::frame::{
    FRAME_OVERHEAD_BYTES, SEGMENT_HEADER_BYTES, SegmentHeader, segment_name, segment_numbers,
};
use super::scan::{Found, Scan};
use crate::disk::{Dir, Mode};
use crate::error::Result;
use crate::protocol::{BlockId, ChainId, Domain, HEADER_BYTES, Header, decode, hash};

/// A chain's block files, and what it takes to read them.
#[derive(Clone)]
pub struct BlockFiles {
    pub dir: Dir,
    pub chain_id: ChainId,
    pub segment_bytes: u64,
    pub stop: Arc<AtomicBool>,
}

/// The numbered files in `blocks/`, in order.
#[derive(Debug, Default)]
pub struct Numbered {
    pub segments: Vec<u32>,
    /// Such as an export, or a copy of a segment. They are neither read nor written.
    pub strays: Vec<u32>,
}

/// What to tell the operator about a stray file.
pub fn describe_stray(dir: &Dir, file: u32) -> String {
    format!(
        "{} does not continue this node's block files, and is left alone. If a file before it is \
         missing, stop the node and put that back. Otherwise move this one out of blocks/; `ting \
         import` takes its blocks",
        dir.path(segment_name(file)).display()
    )
}

impl BlockFiles {
    pub fn scan(&self, file: u32, offset: u64) -> Result<Scan> {
        let segment = self.dir.open(segment_name(file), Mode::Read)?;
        Scan::new(segment, self.chain_id, offset, self.stop.clone())
    }

    /// Those up to `indexed`, the file of a database's cursor, are the node's own. A later one has
    /// to follow them without a gap, unless there is no database to tell that one has gone.
    pub fn list(&self, indexed: Option<u32>) -> Result<Numbered> {
        let mut numbered = Numbered::default();
        for file in segment_numbers(&self.dir)? {
            let follows = file.checked_sub(1).as_ref() == numbered.segments.last();
            let is_ours = file <= indexed.unwrap_or(0)
                || ((follows || indexed.is_none())
                    && !self.is_copy(file, follows, &numbered.segments)?);
            if is_ours { numbered.segments.push(file) } else { numbered.strays.push(file) }
        }
        Ok(numbered)
    }

    /// The block in a file's first frame, if that and the header are good.
    fn first_block(&self, file: u32) -> Result<Option<Vec<u8>>> {
        let segment = self.dir.open(segment_name(file), Mode::Read)?;
        if SegmentHeader::read(&segment, &self.chain_id)? != SegmentHeader::Ours {
            return Ok(None);
        }
        Ok(match self.scan(file, SEGMENT_HEADER_BYTES)?.read_next()? {
            Some(Found::Frame { block, .. }) => Some(block),
            _ => None,
        })
    }

    /// The node begins a segment only for a frame that does not fit in the one before.
    fn is_roll_over(&self, file: u32, first: &[u8]) -> Result<bool> {
        let frame_bytes = first.len() as u64 + FRAME_OVERHEAD_BYTES;
        Ok(self.dir.length(segment_name(file - 1))? + frame_bytes > self.segment_bytes)
    }

    /// The first of `segments` after the `indexed` one that this node cannot have begun. It may have
    /// blocks that are nowhere else, so it is read, but neither trusted nor appended to.
    pub fn first_foreign(
        &self,
        segments: &[u32],
        indexed: u32,
        is_stored: impl Fn(&BlockId) -> Result<bool>,
    ) -> Result<Option<u32>> {
        for &file in segments.iter().filter(|&&file| file > indexed) {
            let Some(first) = self.first_block(file)? else { continue };
            let id = BlockId(hash(Domain::Block, &first[..HEADER_BYTES]).0);
            if !self.is_roll_over(file, &first)? || is_stored(&id)? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// Whether a file begins with a block that already has a good frame.
    fn is_copy(&self, file: u32, follows: bool, earlier: &[u32]) -> Result<bool> {
        let Some(first) = self.first_block(file)? else { return Ok(false) };
        if follows && self.is_roll_over(file, &first)? {
            return Ok(false);
        }
        if decode::<Header>("header", &first[..HEADER_BYTES]).is_ok_and(|header| header.height == 0)
        {
            return Ok(true);
        }
        for &earlier in earlier.iter().rev() {
            let mut scan = self.scan(earlier, SEGMENT_HEADER_BYTES)?;
            while let Some(found) = scan.read_next()? {
                if matches!(found, Found::Frame { block, .. } if block == first) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
