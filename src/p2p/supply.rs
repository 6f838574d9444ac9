//! The bodies that one peer has been asked for.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::wire::Message;
use super::{Offence, STALL, unasked};
use crate::chain::Want;
use crate::store::{BlockKey, SLICE_BYTES};

const OPEN_REQUESTS: usize = 4;
/// Each stall doubles a peer's time to answer, this many times at most, so a slow link still works.
const MAX_DOUBLINGS: u32 = 4;

#[derive(Default)]
pub(super) struct Supply {
    /// Answered in this order.
    requests: VecDeque<Request>,
    /// When the wait for the next answer began.
    since: Duration,
    /// All its requests have been given up on. It gets no more until it has answered them.
    pub stalled: bool,
    pub doublings: u32,
    pub assemblies: Vec<Assembly>,
    /// The lowest wanted block that the peer has said it lacks. It is asked for none from there up.
    pub lacks: Option<BlockKey>,
    /// The single blocks that it was lately asked for.
    pub tried: BTreeSet<BlockKey>,
    pub delivered_blocks: u64,
}

pub(super) enum Request {
    Blocks(Vec<Want>),
    Slice { block: BlockKey, offset: u64 },
}

/// A block larger than a slice, on its way. Its memory grows with what has come, not with the
/// length that is claimed.
pub(super) struct Assembly {
    pub block: BlockKey,
    pub length: u64,
    pub bytes: Vec<u8>,
    /// Up to where it has been asked for.
    pub asked: u64,
}

impl Supply {
    pub fn waits_since(&self) -> Option<Duration> {
        (!self.requests.is_empty()).then_some(self.since)
    }

    pub fn has_room(&self) -> bool {
        !self.stalled && self.requests.len() < OPEN_REQUESTS
    }

    /// This peer's share of the download window: its unfinished blocks, and what its open requests
    /// may bring.
    pub fn bytes(&self) -> usize {
        let expected = if self.stalled { 0 } else { self.requests.len() * SLICE_BYTES };
        expected + self.assemblies.iter().map(|assembly| assembly.bytes.len()).sum::<usize>()
    }

    pub fn ask(&mut self, request: Request, now: Duration) -> Message {
        if self.requests.is_empty() {
            self.since = now;
        }
        let message = match request {
            Request::Blocks(ref wants) => {
                Message::GetBlocks(wants.iter().map(|want| want.block).collect())
            }
            Request::Slice { block, offset } => Message::GetSlice { block, offset },
        };
        self.requests.push_back(request);
        message
    }

    /// The next slice of the first assembly that `may_grow` accepts.
    pub fn next_slice(&mut self, may_grow: impl Fn(&BlockKey) -> bool) -> Option<Request> {
        let mut open = self.assemblies.iter_mut();
        let assembly = open.find(|open| open.asked < open.length && may_grow(&open.block))?;
        let offset = assembly.asked;
        assembly.asked += SLICE_BYTES as u64;
        Some(Request::Slice { block: assembly.block, offset })
    }

    /// The request that an answer is to, and whether it had been given up on.
    pub fn answered(&mut self, now: Duration) -> Result<(Request, bool), Offence> {
        let (request, late) = (self.requests.pop_front().ok_or(unasked("blocks"))?, self.stalled);
        if !late && now < self.since + self.patience() / 4 {
            self.doublings = self.doublings.saturating_sub(1);
        }
        self.since = now;
        self.stalled &= !self.requests.is_empty();
        Ok((request, late))
    }

    fn patience(&self) -> Duration {
        STALL * (1 << self.doublings)
    }

    pub fn is_stalling(&self, now: Duration) -> bool {
        !self.stalled && self.waits_since().is_some_and(|since| now >= since + self.patience())
    }

    /// Stops counting on this peer, and returns the blocks that were its to bring.
    pub fn give_up(&mut self) -> Vec<BlockKey> {
        let mut blocks: Vec<_> = self.assemblies.drain(..).map(|open| open.block).collect();
        for request in self.requests.iter().filter(|_| !self.stalled) {
            if let Request::Blocks(wants) = request {
                blocks.extend(wants.iter().map(|want| want.block));
            }
        }
        (self.stalled, self.doublings) = (true, MAX_DOUBLINGS.min(self.doublings + 1));
        blocks
    }
}
