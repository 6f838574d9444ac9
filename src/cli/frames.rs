//! The frames of one file that is being imported, whether it is a regular file or a pipe.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};

use super::Context;
use super::files::{Stream, is_regular, read_up_to};
use crate::chain::Setup;
use crate::config::compression;
use crate::disk::{Dir, Handle, Mode};
use crate::protocol::EMPTY_BLOCK_BYTES;
use crate::repair::OutputRoom;
use crate::store::{
    FRAME_OVERHEAD_BYTES, Found, SEGMENT_HEADER_BYTES, Scan, SegmentHeader, block_in, push_frame,
    read_frame, segment_header,
};

/// A piped frame that claims more than this goes to the spool, and not into memory: its length may
/// be damaged.
const PIPED_FRAME_BYTES: u64 = 64 << 20;
const READ_BYTES: u64 = 1 << 20;

pub struct Frames {
    path: PathBuf,
    /// A pipe's frames cannot be read again, unless `keep` has saved them.
    pub is_pipe: bool,
    node: Setup,
    /// How far it has been read.
    pub offset: u64,
    reading: Reading,
    /// A temporary file with the parts of a pipe that have to be read again, each at its offset in
    /// the pipe.
    spool: Option<Handle>,
}

enum Reading {
    File(Box<Scan>),
    /// A pipe is read frame by frame until one is damaged. The rest is then scanned in the spool.
    Pipe(BufReader<Stream>),
    Done,
}

impl Frames {
    /// Refuses a file that does not begin as this chain's do.
    pub fn open(context: &Context, node: &Setup, path: &Path) -> Result<Self> {
        let (name, chain_id) = (path.display(), node.network.chain_id);
        if path.is_dir() {
            bail!("{name} is a directory; name the files in it, as in blocks/*.dat");
        }
        let (mut input, mut start) =
            (BufReader::with_capacity(64 << 10, context.open_input(path)?), vec![]);
        read_up_to(&mut input, SEGMENT_HEADER_BYTES, path, &mut start)?;
        match SegmentHeader::of(&start, &chain_id) {
            SegmentHeader::Ours => {}
            SegmentHeader::OtherChain(other) => {
                bail!("{name} belongs to chain {other}, and this node to chain {chain_id}")
            }
            _ => match compression(&[&start, input.buffer()].concat()) {
                Some(packed) => {
                    bail!("{name}: {packed}, or pipe it in, as in `zcat FILE | ting import -`")
                }
                None => bail!(
                    "{name} is neither an export nor a block file: it does not begin with their 40-byte header"
                ),
            },
        }
        let mut frames = Self {
            path: path.into(),
            is_pipe: !is_regular(path),
            node: node.clone(),
            offset: SEGMENT_HEADER_BYTES,
            reading: Reading::Pipe(input),
            spool: None,
        };
        if !frames.is_pipe {
            frames.scan(Dir::os("").open(path, Mode::Read)?)?;
        }
        Ok(frames)
    }

    fn scan(&mut self, file: Handle) -> Result<()> {
        let scan =
            Scan::new(file, self.node.network.chain_id, self.offset, self.node.vm.stop_flag())?;
        self.reading = Reading::File(Box::new(scan));
        Ok(())
    }

    /// The next frame, or stretch of damage. A further segment header, as where files were joined
    /// with `cat`, is passed over.
    pub fn next(&mut self) -> Result<Option<Found>> {
        let header = segment_header(&self.node.network.chain_id);
        loop {
            let offset = self.offset;
            match &mut self.reading {
                Reading::File(scan) => {
                    let found = scan.read_next()?;
                    self.offset = scan.offset();
                    match found {
                        Some(Found::Damage { length, .. })
                            if self.has_only(&header, offset, length)? => {}
                        Some(found) => return Ok(Some(found)),
                        None => self.reading = Reading::Done,
                    }
                }
                Reading::Pipe(input) => {
                    let mut frame = vec![];
                    read_up_to(&mut *input, FRAME_OVERHEAD_BYTES, &self.path, &mut frame)?;
                    let length =
                        frame.first_chunk().map_or(0, |length| u64::from_le_bytes(*length));
                    if (EMPTY_BLOCK_BYTES..=PIPED_FRAME_BYTES).contains(&length) {
                        read_up_to(&mut *input, length, &self.path, &mut frame)?;
                    }
                    if let Some(block) = block_in(&frame).filter(|block| !block.is_empty()) {
                        self.offset += frame.len() as u64;
                        return Ok(Some(Found::Frame { offset, block: block.into() }));
                    } else if frame == header {
                        self.offset += SEGMENT_HEADER_BYTES;
                    } else {
                        self.spool_rest(frame)?;
                    }
                }
                Reading::Done => return Ok(None),
            }
        }
    }

    fn spool_rest(&mut self, mut bytes: Vec<u8>) -> Result<()> {
        let Reading::Pipe(mut input) = std::mem::replace(&mut self.reading, Reading::Done) else {
            return Ok(());
        };
        let mut end = self.offset;
        while !bytes.is_empty() {
            self.write_spool(end, &bytes)?;
            end += bytes.len() as u64;
            bytes.clear();
            read_up_to(&mut input, READ_BYTES, &self.path, &mut bytes)?;
        }
        if end > self.offset { self.scan(self.reopen()?) } else { Ok(()) }
    }

    fn write_spool(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let dir = &self.node.dir;
        OutputRoom::new(&self.node, dir)?.check(bytes.len() as u64)?;
        let spool = self.spool.take().map_or_else(|| dir.unnamed_file(), Ok)?;
        Ok(self.spool.insert(spool).write_at(offset, bytes)?)
    }

    /// Keeps a block of a pipe, for `read_again`.
    pub fn keep(&mut self, offset: u64, block: &[u8]) -> Result<()> {
        let mut frame = vec![];
        push_frame(&mut frame, block);
        self.write_spool(offset, &frame)
    }

    fn reopen(&self) -> Result<Handle> {
        Ok(self.spool.clone().map_or_else(|| Dir::os("").open(&self.path, Mode::Read), Ok)?)
    }

    fn has_only(&self, header: &[u8], offset: u64, length: u64) -> Result<bool> {
        let mut found = vec![0; length.min(READ_BYTES) as usize];
        self.reopen()?.read_at(offset, &mut found)?;
        Ok(length <= READ_BYTES && found.chunks(header.len()).all(|found| found == header))
    }

    pub fn read_again(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        let block = read_frame(&self.reopen()?, offset, length)?;
        block
            .with_context(|| format!("{} changed while it was being imported", self.path.display()))
    }
}
