//! The order of writes, part 1 of 3: appending and syncing frames.
//!
//! ```text
//! append ─▶ sync ─ SyncedFrame ─▶ commit ─ Committed ─▶ acknowledge
//! this file                       store/commit.rs       chain/step.rs
//! ```
//!
//! 1. A frame is synced before anything may refer to it. So is the name of a new segment.
//! 2. A segment is synced before the next is begun, so only the last can be torn.
//! 3. Nothing is retried. After a failure nobody knows what the disk holds; recovery finds out.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::files::BlockFiles;
use super::frame::{
    BLOCKS_DIR, Cursor, FRAME_OVERHEAD_BYTES, Location, SEGMENT_HEADER_BYTES, push_frame,
    segment_header, segment_name,
};
use crate::disk::{Dir, Handle, Mode, Op, Site};
use crate::error::{Result, ensure_sound};
use crate::protocol::BlockId;

/// Small frames are gathered into writes of about this size.
const WRITE_BYTES: usize = 1 << 20;

/// A frame on stable storage, which is what makes a block durable. Only this file can make one,
/// and it does so only after a sync.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SyncedFrame(Location);

impl SyncedFrame {
    pub fn location(&self) -> Location {
        self.0
    }
}

/// A block to append.
#[derive(Debug, Clone)]
pub struct Append {
    pub id: BlockId,
    pub bytes: Arc<Vec<u8>>,
}

/// The open end of the block files. The `blockfile` thread gives it each batch that the chain has
/// accepted, and sends the frames back.
pub struct BlockWriter {
    files: BlockFiles,
    segment: Handle,
    end: Cursor,
}

impl BlockWriter {
    /// Continues after the last byte of segment `file`.
    pub(super) fn resume(files: BlockFiles, file: u32) -> Result<Self> {
        let segment = files.dir.open(segment_name(file), Mode::Write)?;
        Ok(Self { end: Cursor { file, offset: segment.length()? }, files, segment })
    }

    /// Begins segment `file`.
    pub fn begin(files: BlockFiles, file: u32) -> Result<Self> {
        let segment = files.dir.open(segment_name(file), Mode::Create)?;
        segment.write_at(0, &segment_header(&files.chain_id))?;
        files.dir.sync_dir(BLOCKS_DIR, Site::NewSegment)?;
        Ok(Self { files, segment, end: Cursor { file, offset: SEGMENT_HEADER_BYTES } })
    }

    /// Appends the blocks under one sync. A failure takes the writer with it.
    pub fn append(mut self, blocks: &[Append]) -> Result<(Self, Vec<SyncedFrame>)> {
        let mut locations = Vec::with_capacity(blocks.len());
        let mut unwritten = vec![];
        for block in blocks {
            let length = block.bytes.len() as u64;
            // An empty segment takes a frame of any size, which is then alone in it.
            let fits = self.end.offset + length + FRAME_OVERHEAD_BYTES <= self.files.segment_bytes;
            if !fits && self.end.offset > SEGMENT_HEADER_BYTES {
                self.write(&mut unwritten)?;
                self.segment.sync(Site::FullSegment)?;
                self = Self::begin(self.files.clone(), self.files.clear_next(self.end.file)?)?;
            }
            let location = Location { file: self.end.file, offset: self.end.offset, length };
            self.end = location.end();
            unwritten.push((block, location));
            locations.push(location);
            if self.end.offset - unwritten[0].1.offset >= WRITE_BYTES as u64 {
                self.write(&mut unwritten)?;
            }
        }
        self.write(&mut unwritten)?;
        self.segment.sync(Site::Frames)?;
        Ok((self, locations.into_iter().map(SyncedFrame).collect()))
    }

    /// Writes neighbouring frames in one call.
    fn write(&self, frames: &mut Vec<(&Append, Location)>) -> Result<()> {
        let Some(&(_, first)) = frames.first() else { return Ok(()) };
        let mut bytes = Vec::with_capacity((self.end.offset - first.offset) as usize);
        for (block, _) in frames.iter() {
            push_frame(&mut bytes, &block.bytes);
        }
        self.segment.write_at(first.offset, &bytes)?;
        for (block, at) in frames.drain(..) {
            self.files.dir.note(|| at.note(Op::Write, block.id));
        }
        Ok(())
    }
}

/// For frames that are in the files already, as recovery finds them. A killed node may have left
/// them in the page cache alone, so their segments are synced again.
#[derive(Clone)]
pub struct SyncedSegments {
    dir: Dir,
    lengths: BTreeMap<u32, u64>,
}

impl SyncedSegments {
    pub fn new(dir: Dir) -> Self {
        Self { dir, lengths: BTreeMap::new() }
    }

    /// Syncs a segment, and makes reads show what the disk has of it.
    pub fn open(&mut self, file: u32) -> Result<Handle> {
        let segment = self.dir.open(segment_name(file), Mode::Read)?;
        let length = segment.length()?;
        segment.sync_and_drop_cache(Site::OpeningSegment)?;
        self.lengths.insert(file, length);
        Ok(segment)
    }

    pub fn frame(&mut self, at: Location) -> Result<SyncedFrame> {
        let is_synced = |this: &Self| this.lengths.get(&at.file) >= Some(&at.end().offset);
        if !is_synced(self) {
            self.open(at.file)?;
        }
        ensure_sound!(is_synced(self), "{} ends before a frame does", segment_name(at.file));
        Ok(SyncedFrame(at))
    }
}
