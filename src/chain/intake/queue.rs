//! Accepted blocks on their way into the block files, and from there into a commit.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::chain::index::Index;
use crate::error::{Result, StorageError};
use crate::store::{Append, BlockKey, NewFrames, Status, SyncedFrame, sizes};

/// With this much stored and not yet executed, executing comes before taking more.
const BACKLOG_BLOCKS: u64 = 16_384;
const BACKLOG_BYTES: u64 = 56 << 20;

#[derive(Default)]
pub(in crate::chain) struct Queue {
    /// For `blockfile` to take.
    appends: Vec<Append>,
    /// Appended or about to be, and not yet synced, in order.
    unsynced: VecDeque<BlockKey>,
    /// The same, with their lengths.
    unsynced_lengths: BTreeMap<BlockKey, u64>,
    pub synced: NewFrames,
    backlog_blocks: u64,
    backlog_bytes: u64,
}

impl Queue {
    pub fn append(&mut self, block: BlockKey, bytes: Arc<Vec<u8>>) {
        self.add_to_backlog(bytes.len());
        self.unsynced_lengths.insert(block, bytes.len() as u64);
        self.unsynced.push_back(block);
        self.appends.push(Append { id: block.id, bytes });
    }

    /// For a block that is in the files already.
    pub fn add_found(&mut self, index: &mut Index, block: BlockKey, frame: SyncedFrame) {
        self.add_to_backlog(frame.location().length as usize);
        self.add_synced(index, block, frame);
    }

    pub fn take_appends(&mut self) -> Vec<Append> {
        std::mem::take(&mut self.appends)
    }

    /// Takes the frames of the oldest appends.
    pub fn appended(&mut self, index: &mut Index, frames: Vec<SyncedFrame>) -> Result<()> {
        for frame in frames {
            let unasked = || StorageError::Bug("a frame was synced for no block".into());
            let block = self.unsynced.pop_front().ok_or_else(unasked)?;
            self.unsynced_lengths.remove(&block);

            self.add_synced(index, block, frame);
        }
        Ok(())
    }

    /// The index has the frame at once, so that one commit can both store and execute its block.
    fn add_synced(&mut self, index: &mut Index, block: BlockKey, frame: SyncedFrame) {
        self.synced.frames.insert(block, frame);
        index.update(&block, |entry| {
            entry.location = Some(frame.location());
            if entry.status == Status::Header {
                entry.status = Status::Stored;
                self.synced.headers.insert(block, entry.row());
            }
        });
    }

    pub fn committed(&mut self) {
        self.synced.frames.clear();
        self.synced.headers.clear();
    }

    /// How many blocks have no synced frame yet.
    pub fn unsynced(&self) -> u64 {
        self.unsynced.len() as u64
    }

    pub fn is_appending(&self, block: &BlockKey) -> bool {
        self.unsynced_lengths.contains_key(block)
    }

    pub fn contains(&self, block: &BlockKey) -> bool {
        self.is_appending(block) || self.synced.frames.contains_key(block)
    }

    /// The disk space that these blocks have yet to take.
    pub fn unwritten_bytes(&self) -> u64 {
        let blocks = (self.unsynced.len() + self.synced.frames.len()) as u64;
        self.unsynced_lengths.values().sum::<u64>() + blocks * sizes::STORED_BLOCK_BYTES
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog_blocks >= BACKLOG_BLOCKS || self.backlog_bytes >= BACKLOG_BYTES
    }

    fn add_to_backlog(&mut self, bytes: usize) {
        self.backlog_blocks += 1;
        self.backlog_bytes += bytes as u64;
    }

    pub fn connected(&mut self, bytes: u64) {
        self.backlog_blocks = self.backlog_blocks.saturating_sub(1);
        self.backlog_bytes = self.backlog_bytes.saturating_sub(bytes);
    }

    /// With no step left to take, the blocks that are not connected are not going to be.
    pub fn clear_backlog(&mut self) {
        (self.backlog_blocks, self.backlog_bytes) = (0, 0);
    }
}
