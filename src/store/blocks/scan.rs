//! Finding the frames of a file that no index describes: a segment's tail, or an import.
//!
//! A block can hold any bytes, frames included, so the scan does not look inside a damaged frame if
//! it can tell where that ends: by its length, or else by its block's own encoding. Only with both
//! gone does it search. Whatever a file holds, the time taken is linear in its length.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use borsh::BorshDeserialize;

use super::frame::{FRAME_OVERHEAD_BYTES, SEGMENT_BYTES, SEGMENT_HEADER_BYTES, segment_header};
use crate::disk::Handle;
use crate::error::{Result, StorageError};
use crate::protocol::{Block, ChainId, Domain, EMPTY_BLOCK_BYTES, hash, hasher};

/// How much is read at a time. No more is allocated on the word of a length alone.
const WINDOW_BYTES: u64 = 1 << 20;
/// How much may be decoded in vain for a second time.
const RETRY_BYTES: u64 = 4 << 20;
const LENGTH_BYTES: u64 = 8;
/// Where a frame has its ChainId: after the length and the protocol number.
const CHAIN_ID_OFFSET: u64 = 10;

/// The next thing in a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Found {
    Frame {
        offset: u64,
        block: Vec<u8>,
    },
    /// Bytes that are no frame. `tail` if no good frame follows them.
    Damage {
        offset: u64,
        length: u64,
        tail: bool,
    },
}

/// Reads a file's frames in order, stepping over damage.
pub struct Scan {
    file: Handle,
    chain_id: ChainId,
    stop: Arc<AtomicBool>,
    length: u64,
    offset: u64,
    window: Vec<u8>,
    window_offset: u64,
    /// Damage has been met, so a length may be a lie that is costly to check.
    wary: bool,
    /// How far blocks have been decoded in vain, and how much of that more than once.
    tried_to: u64,
    retried_bytes: u64,
    searched: bool,
}

/// The block in the frame at `offset`, unless the frame has another length or a wrong checksum.
pub fn read_frame(file: &Handle, offset: u64, length: u64) -> Result<Option<Vec<u8>>> {
    if length > WINDOW_BYTES && frame_end(offset, length) > file.length()? {
        return Ok(None);
    }
    let mut frame = vec![0; (length + FRAME_OVERHEAD_BYTES) as usize];
    file.read_at(offset, &mut frame)?;
    if block_in(&frame).is_none() {
        return Ok(None);
    }
    frame.drain(..size_of::<u64>());
    frame.truncate(length as usize);
    Ok(Some(frame))
}

/// The block in these bytes, if they are exactly one good frame.
pub fn block_in(frame: &[u8]) -> Option<&[u8]> {
    let (length, rest) = frame.split_first_chunk()?;
    let (block, checksum) = rest.split_last_chunk()?;
    let whole = u64::from_le_bytes(*length) == block.len() as u64;
    (whole && hash(Domain::NodeBlock, block).0 == *checksum).then_some(block)
}

fn frame_end(offset: u64, length: u64) -> u64 {
    offset.saturating_add(length).saturating_add(FRAME_OVERHEAD_BYTES)
}

impl Scan {
    /// Setting `stop` interrupts it.
    pub fn new(
        file: Handle,
        chain_id: ChainId,
        offset: u64,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        let (window, window_offset, wary, tried_to, retried_bytes, searched) = Default::default();
        let length = file.length()?;
        Ok(Self {
            file,
            chain_id,
            stop,
            length,
            offset,
            window,
            window_offset,
            wary,
            tried_to,
            retried_bytes,
            searched,
        })
    }

    /// How far the scan has come.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether it had to search. The frames after that could, at worst, be bytes of a lost block.
    pub fn has_searched(&self) -> bool {
        self.searched
    }

    pub fn read_next(&mut self) -> Result<Option<Found>> {
        let offset = self.offset;
        if offset >= self.length {
            return Ok(None);
        }
        if let Some(length) = self.good_length(offset)? {
            let block = match length <= WINDOW_BYTES {
                true => self.bytes(offset + LENGTH_BYTES, length)?.into(),
                false => {
                    let mut block = vec![0; length as usize];
                    self.file.read_at(offset + LENGTH_BYTES, &mut block)?;
                    block
                }
            };
            self.offset = frame_end(offset, length);
            return Ok(Some(Found::Frame { offset, block }));
        }
        self.wary = true;
        loop {
            let next = match self.end_of_damaged(self.offset)? {
                Some(end) => end,
                None => self.search(self.offset)?,
            };
            self.offset = next.min(self.length);
            let tail = self.offset == self.length;
            if tail || self.good_length(self.offset)?.is_some() {
                return Ok(Some(Found::Damage { offset, length: self.offset - offset, tail }));
            }
        }
    }

    /// Up to `length` bytes at `offset`: fewer at the end of the file or past a window.
    fn bytes(&mut self, offset: u64, length: u64) -> Result<&[u8]> {
        let offset = offset.min(self.length);
        let available = WINDOW_BYTES.min(self.length - offset);
        let length = length.min(available);
        if offset < self.window_offset
            || offset + length > self.window_offset + self.window.len() as u64
        {
            if self.stop.load(Ordering::Relaxed) {
                return Err(StorageError::Interrupted);
            }
            self.window.resize(available as usize, 0);
            self.window_offset = offset;
            self.file.read_at(offset, &mut self.window)?;
        }
        Ok(&self.window[(offset - self.window_offset) as usize..][..length as usize])
    }

    /// The length that the frame at `offset` states, if a block can have it.
    fn stated_length(&mut self, offset: u64) -> Result<Option<u64>> {
        let length =
            self.bytes(offset, LENGTH_BYTES)?.first_chunk().copied().map(u64::from_le_bytes);
        Ok(length.filter(|length| *length >= EMPTY_BLOCK_BYTES))
    }

    /// The same, if the ChainId is in its place too.
    fn length_in_head(&mut self, offset: u64) -> Result<Option<u64>> {
        let (length, ours) = (self.stated_length(offset)?, self.chain_id.0);
        let has_chain_id = self.bytes(offset + CHAIN_ID_OFFSET, 32)? == ours;
        Ok(length.filter(|_| has_chain_id))
    }

    /// The same, if the frame is good.
    fn good_length(&mut self, offset: u64) -> Result<Option<u64>> {
        let stated = self.stated_length(offset)?;
        let Some(length) = stated.filter(|length| frame_end(offset, *length) <= self.length) else {
            return Ok(None);
        };
        let worth_hashing = !self.wary || self.decode(offset, length)? == Ok(length);
        Ok((worth_hashing && self.has_checksum(offset, length)?).then_some(length))
    }

    fn has_checksum(&mut self, offset: u64, length: u64) -> Result<bool> {
        let (start, mut checksum) = (offset + LENGTH_BYTES, hasher(Domain::NodeBlock));
        // A frame that fits in a window is read once.
        self.bytes(offset, length + FRAME_OVERHEAD_BYTES)?;
        while checksum.count() < length {
            let done = checksum.count();
            checksum.update(self.bytes(start + done, length - done)?);
        }
        Ok(self.bytes(start + length, 32)? == checksum.finalize().as_bytes())
    }

    /// The length of the block in the frame at `offset` by its own encoding, which may take up to
    /// `most` bytes; or else how many were read in vain.
    fn decode(&mut self, offset: u64, most: u64) -> Result<Result<u64, u64>> {
        let start = offset + LENGTH_BYTES;
        let mut rest = Rest { scan: self, at: start, end: start + most, failure: None };
        let decoded = Block::deserialize_reader(&mut rest).is_ok();
        let length = rest.at - start;
        rest.failure.map_or(Ok(if decoded { Ok(length) } else { Err(length) }), Err)
    }

    /// Where a damaged frame ends, which is past the end of the file if it is torn.
    fn end_of_damaged(&mut self, offset: u64) -> Result<Option<u64>> {
        // As where files were joined with `cat`.
        if segment_header(&self.chain_id) == self.bytes(offset, SEGMENT_HEADER_BYTES)? {
            return Ok(Some(offset + SEGMENT_HEADER_BYTES));
        }
        if offset >= self.tried_to || self.retried_bytes < RETRY_BYTES {
            let (stated, decoded) =
                (self.stated_length(offset)?, self.decode(offset, SEGMENT_BYTES)?);
            if let Ok(length) = decoded {
                let end = frame_end(offset, length);
                if stated == Some(length)
                    || (end <= self.length && self.has_checksum(offset, length)?)
                {
                    return Ok(Some(end));
                }
            }
            let read = decoded.unwrap_or_else(|read| read);
            self.retried_bytes += read.min(self.tried_to.saturating_sub(offset));
            self.tried_to = self.tried_to.max(offset + read);
        }
        Ok(self.length_in_head(offset)?.map(|length| frame_end(offset, length)))
    }

    /// Where the next true frame begins, or else the end of the file. Every frame has the ChainId,
    /// and true ones follow each other. After those in a block comes the rest of that block.
    fn search(&mut self, lost: u64) -> Result<u64> {
        let (needle, mut from) = (self.chain_id.0, lost + 1);
        while from + CHAIN_ID_OFFSET + (needle.len() as u64) < self.length {
            let bytes = self.bytes(from + CHAIN_ID_OFFSET, 1 << 16)?;
            let Some(index) = memchr::memmem::find(bytes, &needle) else {
                from += (bytes.len() + 1 - needle.len()) as u64;
                continue;
            };
            let (first, mut end) = (from + index as u64, from + index as u64);
            while let Some(length) = self.good_length(end)? {
                end = frame_end(end, length);
            }
            let next = self.length_in_head(end)?.map(|length| frame_end(end, length));
            if end > first && (end == self.length || next.is_some()) {
                self.searched = true;
                return Ok(first);
            }
            from = next.filter(|next| *next <= self.length).unwrap_or(end + 1);
        }
        Ok(self.length)
    }
}

/// A span of the file, for the decoder.
struct Rest<'a> {
    scan: &'a mut Scan,
    at: u64,
    end: u64,
    /// A read that failed says nothing about the frame.
    failure: Option<StorageError>,
}

impl io::Read for Rest<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let wanted = (out.len() as u64).min(self.end - self.at).min(1 << 16);
        let bytes = self.scan.bytes(self.at, wanted).unwrap_or_else(|error| {
            self.failure = Some(error);
            &[]
        });
        out[..bytes.len()].copy_from_slice(bytes);
        self.at += bytes.len() as u64;
        Ok(bytes.len())
    }
}
