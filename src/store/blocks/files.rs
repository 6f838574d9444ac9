//! Telling the node's segments from other files that are named as they are.

use std::collections::BTreeSet;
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

    /// The number after `file`. A stray file that has it is moved out of the way.
    pub(super) fn clear_next(&self, file: u32) -> Result<u32> {
        let name = segment_name(file + 1);
        if self.dir.exists(&name)? {
            let free = self.dir.set_aside(&name, ".stray")?;
            log::warn!("{name} was in the way of the next block file, and is now {free}");
        }
        Ok(file + 1)
    }

    /// Those up to `indexed`, the file of a database's cursor, are the node's own. A later one has
    /// to follow them without a gap, unless there is no database to tell that one has gone.
    pub fn list(&self, indexed: Option<u32>) -> Result<Numbered> {
        let mut numbered = Numbered::default();
        for file in segment_numbers(&self.dir)? {
            let follows = file.checked_sub(1).as_ref() == numbered.segments.last();
            let is_ours = file <= indexed.unwrap_or(0)
                || match indexed {
                    Some(_) => follows && !self.begins_as_copy(file, &numbered.segments)?,
                    None => !self.is_copy(file, &numbered.segments)?,
                };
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
    fn is_roll_over(&self, file: u32, first: &[u8], segments: &[u32]) -> Result<bool> {
        let frame_bytes = first.len() as u64 + FRAME_OVERHEAD_BYTES;
        Ok(segments.binary_search(&(file - 1)).is_ok()
            && self.dir.length(segment_name(file - 1))? + frame_bytes > self.segment_bytes)
    }

    /// Those of `segments` after the `indexed` one, from the first that this node cannot have begun.
    /// They may have blocks that are nowhere else, so they are read, but neither trusted nor written.
    pub fn foreign(
        &self,
        segments: &[u32],
        indexed: u32,
        is_stored: impl Fn(&BlockId) -> Result<bool>,
    ) -> Result<BTreeSet<u32>> {
        let mut foreign = BTreeSet::new();
        for &file in segments.iter().filter(|&&file| file > indexed) {
            let Some(first) = self.first_block(file)? else { continue };
            let id = BlockId(hash(Domain::Block, &first[..HEADER_BYTES]).0);
            if !foreign.is_empty() || !self.is_roll_over(file, &first, segments)? || is_stored(&id)?
            {
                foreign.insert(file);
            }
        }
        // An earlier start may have left the cursor in one, before frames that it refused.
        if segments.last() > Some(&indexed) && self.is_break(indexed, segments)? {
            foreign.insert(indexed);
        }
        Ok(foreign)
    }

    /// With no database to go by, any of these may be foreign.
    pub fn breaks(&self, segments: &[u32]) -> Result<BTreeSet<u32>> {
        let mut breaks = BTreeSet::new();
        for &file in segments {
            breaks.extend(self.is_break(file, segments)?.then_some(file));
        }
        Ok(breaks)
    }

    /// Whether a file has a block, and does not continue the one before.
    fn is_break(&self, file: u32, segments: &[u32]) -> Result<bool> {
        match self.first_block(file)?.filter(|_| file > 0) {
            Some(first) => Ok(!self.is_roll_over(file, &first, segments)?),
            None => Ok(false),
        }
    }

    /// Whether a file begins with a block that already has a good frame.
    fn begins_as_copy(&self, file: u32, earlier: &[u32]) -> Result<bool> {
        let Some(first) = self.first_block(file)? else { return Ok(false) };
        let is_genesis = decode::<Header>("header", &first[..HEADER_BYTES])
            .is_ok_and(|header| header.height == 0);
        Ok(!self.is_roll_over(file, &first, earlier)?
            && (is_genesis || self.has_frame(earlier, &first)?))
    }

    /// Whether it also ends with one. The node's own may begin with a block that a foreign file has.
    fn is_copy(&self, file: u32, earlier: &[u32]) -> Result<bool> {
        if !self.begins_as_copy(file, earlier)? {
            return Ok(false);
        }
        let (mut scan, mut last) = (self.scan(file, SEGMENT_HEADER_BYTES)?, vec![]);
        while let Some(found) = scan.read_next()? {
            if let Found::Frame { block, .. } = found {
                last = block;
            }
        }
        self.has_frame(earlier, &last)
    }

    fn has_frame(&self, files: &[u32], wanted: &[u8]) -> Result<bool> {
        for &file in files.iter().rev() {
            let mut scan = self.scan(file, SEGMENT_HEADER_BYTES)?;
            while let Some(found) = scan.read_next()? {
                if matches!(found, Found::Frame { block, .. } if block == wanted) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
