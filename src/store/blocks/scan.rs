//! Finding the frames of a file that no index describes: a segment's tail, or an import.

use super::frame::FRAME_OVERHEAD_BYTES;
use crate::disk::Handle;
use crate::error::Result;
use crate::protocol::{ChainId, Domain, EMPTY_BLOCK_BYTES, hash, hasher};

/// How much is read at a time. No more is allocated on the word of a length alone.
const WINDOW_BYTES: u64 = 1 << 20;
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
    length: u64,
    offset: u64,
    window: Vec<u8>,
    window_offset: u64,
}

/// The block in the frame at `offset`, unless the frame has another length or a wrong checksum.
pub fn read_frame(file: &Handle, offset: u64, length: u64) -> Result<Option<Vec<u8>>> {
    let mut frame = vec![0; (length + FRAME_OVERHEAD_BYTES) as usize];
    file.read_at(offset, &mut frame)?;
    if block_in(&frame).is_none() {
        return Ok(None);
    }
    frame.drain(..size_of::<u64>());
    frame.truncate(length as usize);
    Ok(Some(frame))
}

fn block_in(frame: &[u8]) -> Option<&[u8]> {
    let (length, rest) = frame.split_first_chunk()?;
    let (block, checksum) = rest.split_last_chunk()?;
    let whole = u64::from_le_bytes(*length) == block.len() as u64;
    (whole && hash(Domain::NodeBlock, block).0 == *checksum).then_some(block)
}

impl Scan {
    pub fn new(file: Handle, chain_id: ChainId, offset: u64) -> Result<Self> {
        Ok(Self {
            length: file.length()?,
            file,
            chain_id,
            offset,
            window: vec![],
            window_offset: 0,
        })
    }

    pub fn file(&self) -> &Handle {
        &self.file
    }

    /// How far the scan has come.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn read_next(&mut self) -> Result<Option<Found>> {
        let offset = self.offset;
        if offset >= self.length {
            return Ok(None);
        }
        if let Some(block) = self.frame_at(offset)? {
            self.offset += block.len() as u64 + FRAME_OVERHEAD_BYTES;
            return Ok(Some(Found::Frame { offset, block }));
        }
        let good = self.good_frame_after(offset)?;
        self.offset = good.unwrap_or(self.length);
        Ok(Some(Found::Damage { offset, length: self.offset - offset, tail: good.is_none() }))
    }

    /// Up to `length` bytes at `offset`: fewer at the end of the file or past a window.
    fn bytes(&mut self, offset: u64, length: u64) -> Result<&[u8]> {
        let offset = offset.min(self.length);
        let available = WINDOW_BYTES.min(self.length - offset);
        let length = length.min(available);
        if offset < self.window_offset
            || offset + length > self.window_offset + self.window.len() as u64
        {
            self.window.resize(available as usize, 0);
            self.window_offset = offset;
            self.file.read_at(offset, &mut self.window)?;
        }
        Ok(&self.window[(offset - self.window_offset) as usize..][..length as usize])
    }

    fn frame_at(&mut self, offset: u64) -> Result<Option<Vec<u8>>> {
        let Some(&length) = self.bytes(offset, 8)?.first_chunk() else { return Ok(None) };
        let length = u64::from_le_bytes(length);
        let room = (self.length - offset).saturating_sub(FRAME_OVERHEAD_BYTES);
        if !(EMPTY_BLOCK_BYTES..=room).contains(&length) {
            return Ok(None);
        }
        if length + FRAME_OVERHEAD_BYTES <= WINDOW_BYTES {
            return Ok(block_in(self.bytes(offset, length + FRAME_OVERHEAD_BYTES)?).map(Vec::from));
        }
        let mut checksum = hasher(Domain::NodeBlock);
        while checksum.count() < length {
            let done = checksum.count();
            checksum.update(self.bytes(offset + 8 + done, length - done)?);
        }
        match self.bytes(offset + 8 + length, 32)? == checksum.finalize().as_bytes() {
            true => read_frame(&self.file, offset, length),
            false => Ok(None),
        }
    }

    /// A damaged length hides where the next frame is, but every frame has the ChainId.
    fn good_frame_after(&mut self, damaged: u64) -> Result<Option<u64>> {
        let needle = self.chain_id.0;
        let mut from = damaged + CHAIN_ID_OFFSET + 1;
        while from + (needle.len() as u64) < self.length {
            let bytes = self.bytes(from, 1 << 16)?;
            let Some(index) = memchr::memmem::find(bytes, &needle) else {
                from += (bytes.len() + 1 - needle.len()) as u64;
                continue;
            };
            let candidate = from + index as u64 - CHAIN_ID_OFFSET;
            if self.frame_at(candidate)?.is_some() {
                return Ok(Some(candidate));
            }
            from += index as u64 + 1;
        }
        Ok(None)
    }
}
