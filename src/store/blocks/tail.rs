//! The block files past the cursor: frames whose commits a crash took, and what it tore.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;

use super::files::BlockFiles;
use super::frame::{
    BLOCKS_DIR, Cursor, Location, SEGMENT_HEADER_BYTES, SegmentHeader, segment_header, segment_name,
};
use super::scan::{Found, Scan};
use super::writer::{BlockWriter, SyncedFrame, SyncedSegments};
use crate::disk::{Mode, Note, Op, Site};
use crate::error::{Result, StorageError};

/// Damage that a [`Tail`] came across.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mend {
    /// A segment lost its header.
    Header { file: u32 },
    /// A segment ends in something that is no frame.
    Truncate { at: Cursor, bytes: u64 },
    /// No crash left it, so the damage stays where it is.
    Skip { at: Cursor, bytes: u64 },
}

impl Mend {
    pub fn apply(&self, BlockFiles { dir, chain_id, .. }: &BlockFiles) -> Result<()> {
        let segment = match *self {
            Self::Header { file } => {
                let segment = dir.open(segment_name(file), Mode::Write)?;
                segment.write_at(0, &segment_header(chain_id))?;
                segment
            }
            Self::Truncate { at, .. } => {
                let segment = dir.open(segment_name(at.file), Mode::Write)?;
                segment.set_length(at.offset)?;
                segment.note(Op::Truncate, |note| Note { offset: Some(at.offset), ..note });
                segment
            }
            Self::Skip { .. } => return Ok(()),
        };
        segment.sync(Site::Mended)
    }
}

impl fmt::Display for Mend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header { file } => write!(f, "{} had lost its header", segment_name(*file)),
            Self::Truncate { at, bytes } | Self::Skip { at, bytes } => {
                let name = segment_name(at.file);
                write!(f, "{name} had {bytes} bytes at offset {} that are no frame", at.offset)
            }
        }
    }
}

/// Reads every frame from a cursor to the end of the last segment. It writes only in `mend`.
pub struct Tail {
    files: BlockFiles,
    synced: SyncedSegments,
    /// The segments that another program may have put there.
    pub foreign: BTreeSet<u32>,
    unread: VecDeque<Cursor>,
    scan: Option<(u32, Scan)>,
    last_file: u32,
    total_bytes: u64,
    finished_bytes: u64,
    mends: Vec<Mend>,
}

impl Tail {
    /// Checks and syncs those of `segments` from `cursor` on, before any frame of theirs is read.
    pub fn open(files: &BlockFiles, segments: &[u32], cursor: Cursor) -> Result<Self> {
        let (dir, chain_id) = (&files.dir, files.chain_id);
        let (mut unread, mut mends, mut total_bytes) = (VecDeque::new(), vec![], 0);
        let (mut synced, mut cursor_file_bytes) = (SyncedSegments::new(dir.clone()), 0);
        for &file in segments.iter().filter(|&&file| file >= cursor.file) {
            let segment = synced.open(file)?;
            if SegmentHeader::check(&segment, &chain_id)? == SegmentHeader::Lost {
                mends.push(Mend::Header { file });
            }
            let length = segment.length()?;
            let mut offset = SEGMENT_HEADER_BYTES;
            if file == cursor.file {
                (offset, cursor_file_bytes) = (cursor.offset.max(offset), length);
            }
            unread.push_back(Cursor { file, offset });
            total_bytes += length;
        }
        if cursor_file_bytes < cursor.offset {
            return Err(StorageError::Refused(format!(
                "{} has {cursor_file_bytes} bytes, but chain.redb has indexed it up to {}. If its \
                 disk is not mounted, mount it. Otherwise put back the whole file, or run `ting reindex \
                 --discard` to go on from the blocks that are left",
                dir.path(segment_name(cursor.file)).display(),
                cursor.offset
            )));
        }
        dir.sync_dir(BLOCKS_DIR, Site::OpeningBlocks)?;
        let last_file = segments.last().copied().unwrap_or(cursor.file);
        Ok(Self {
            files: files.clone(),
            synced,
            foreign: BTreeSet::new(),
            unread,
            scan: None,
            last_file,
            total_bytes,
            finished_bytes: 0,
            mends,
        })
    }

    /// Bytes passed so far, and in all.
    pub fn progress(&self) -> (u64, u64) {
        let offset = self.scan.as_ref().map_or(0, |(_, scan)| scan.offset());
        (self.finished_bytes + offset, self.total_bytes)
    }

    /// The next good frame and its block.
    pub fn next_frame(&mut self) -> Result<Option<(SyncedFrame, Vec<u8>)>> {
        loop {
            let Some((file, scan)) = &mut self.scan else {
                let Some(start) = self.unread.pop_front() else { return Ok(None) };
                self.scan = Some((start.file, self.files.scan(start.file, start.offset)?));
                continue;
            };
            let file = *file;
            match scan.read_next()? {
                Some(Found::Frame { offset, block }) => {
                    let location = Location { file, offset, length: block.len() as u64 };
                    return Ok(Some((self.synced.frame(location)?, block)));
                }
                Some(Found::Damage { offset, length: bytes, tail }) => {
                    let at = Cursor { file, offset };
                    // A crash tears only the last segment.
                    let is_torn = tail && file == self.last_file && !self.foreign.contains(&file);
                    self.mends.push(if is_torn {
                        Mend::Truncate { at, bytes }
                    } else {
                        Mend::Skip { at, bytes }
                    });
                }
                None => {
                    self.finished_bytes += scan.offset();
                    self.scan = None;
                }
            }
        }
    }

    /// Whether the last frame may be none of this node's: it was found by searching past damage,
    /// or lies in a foreign file.
    pub fn is_in_doubt(&self) -> bool {
        self.scan
            .as_ref()
            .is_some_and(|(file, scan)| scan.has_searched() || self.foreign.contains(file))
    }

    /// The damage found so far.
    pub fn damage(&self) -> &[Mend] {
        &self.mends
    }

    /// Reads to the end, mends what can be, durably, and opens the last segment for appending.
    /// The frames are then still to be read. A read that fails leaves every file as it is.
    pub fn mend(&self) -> Result<(BlockWriter, Vec<Mend>)> {
        let (files, unread, mends) = (self.files.clone(), self.unread.clone(), self.mends.clone());
        let mut ahead = Self {
            files,
            synced: self.synced.clone(),
            foreign: self.foreign.clone(),
            unread,
            mends,
            scan: None,
            ..*self
        };
        while ahead.next_frame()?.is_some() {}
        ahead.mends.iter().try_for_each(|mend| mend.apply(&self.files))?;
        Ok((self.writer()?, ahead.mends))
    }

    /// Opens the last segment for appending, or begins the next if that one may be foreign.
    pub fn writer(&self) -> Result<BlockWriter> {
        match self.foreign.contains(&self.last_file) {
            true => BlockWriter::begin(self.files.clone(), self.files.clear_next(self.last_file)?),
            false => BlockWriter::resume(self.files.clone(), self.last_file),
        }
    }
}
