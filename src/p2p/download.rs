//! Fetching the bodies that the chain wants: from several peers at once, and in any order.

use std::time::Duration;

use foldhash::HashSet;

use super::supply::{Assembly, Request};
use super::wire::MAX_BLOCKS;
use super::{Action, Machine, Offence, Peer, PeerId};
use crate::chain::{Arrival, Needs, Source, Want};
use crate::protocol::CheckedBlock;
use crate::store::{BlockKey, SLICE_BYTES};

/// The limit on bodies that are asked for, on their way or waiting for the chain. One block at a
/// time may pass it, or a block larger than this could never come.
const WINDOW_BYTES: usize = 16 << 20;
/// A branch is abandoned when its first missing block has made no progress for this long, or
/// for the shorter time if every peer lacks it.
const ABANDON_TIME: Duration = Duration::from_secs(60);
const ABANDON_TIME_IF_LACKED: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Download {
    /// The blocks that a peer is counted on for, or that have come and are not yet reported on.
    taken: HashSet<BlockKey>,
    /// An index into `Needs::wanted`. All blocks before it are taken.
    cursor: usize,
    /// How many blocks the last answer suggests will fit in one.
    per_request: usize,
    /// The first missing block, and when it last made progress.
    front: Option<(BlockKey, Duration)>,
    /// The most bytes of the first missing block that any peer has sent, and `usize::MAX` once it
    /// has come. A slice cannot be checked, so only more bytes count as progress.
    front_bytes: usize,
}

impl Download {
    /// The first missing block, and when it last made progress, unless it has come.
    pub fn waits_for(&self) -> Option<(BlockKey, Duration)> {
        self.front.filter(|_| self.front_bytes < usize::MAX)
    }

    pub fn release(&mut self, blocks: impl IntoIterator<Item = BlockKey>) {
        for block in blocks {
            self.taken.remove(&block);
            self.cursor = 0;
        }
    }

    /// Takes the next blocks for a peer to bring: one that is wanted alone, or a run.
    fn assign(&mut self, needs: &Needs, Peer { tip, supply, .. }: &mut Peer) -> Option<Request> {
        let untried = |want: &&Want| {
            want.block.height <= tip.block.height
                && !self.taken.contains(&want.block)
                && !supply.tried.contains(&want.block)
        };
        let wants: Vec<_> = if let Some(single) = needs.singles.iter().find(untried) {
            supply.tried.insert(single.block);
            vec![*single]
        } else {
            let is_taken = |want: &Want| self.taken.contains(&want.block);
            while needs.wanted.get(self.cursor).is_some_and(is_taken) {
                self.cursor += 1;
            }
            let rest = needs.wanted.iter().skip(self.cursor);
            let had = rest.take_while(|want| may_have(tip.block, supply.lacks, &want.block));
            had.filter(|want| !is_taken(want)).take(self.per_request.max(1)).copied().collect()
        };
        self.taken.extend(wants.iter().map(|want| want.block));
        (!wants.is_empty()).then_some(Request::Blocks(wants))
    }

    fn progressed(&mut self, block: BlockKey, bytes: usize, now: Duration) {
        if let Some((_, since)) = self.front.as_mut().filter(|(front, _)| *front == block)
            && bytes > self.front_bytes
        {
            (*since, self.front_bytes) = (now, bytes);
        }
    }
}

/// Whether to ask a peer for a block. Any that is high enough is asked, since saying no costs it
/// one small message.
fn may_have(tip: BlockKey, lacks: Option<BlockKey>, block: &BlockKey) -> bool {
    block.height <= tip.height && lacks.is_none_or(|lacks| block.height < lacks.height)
}

fn is_on_branch(needs: &Needs, block: &BlockKey) -> bool {
    needs.wanted.binary_search_by_key(block, |want| want.block).is_ok()
}

fn is_wanted(needs: &Needs, block: &BlockKey) -> bool {
    is_on_branch(needs, block) || needs.singles.iter().any(|want| want.block == *block)
}

pub(super) fn check(bytes: Vec<u8>) -> Result<Arrival, Offence> {
    let block = CheckedBlock::decode(bytes);
    block.map(Arrival::from).map_err(|error| format!("it sent a bad copy of a block: {error}"))
}

impl Machine {
    /// The bytes that count toward the download window.
    pub fn window_bytes(&self) -> usize {
        self.handover.bytes() + self.peers.values().map(|peer| peer.supply.bytes()).sum::<usize>()
    }

    pub(super) fn ask_for_bodies(&mut self) {
        for Peer { supply, link, .. } in self.peers.values_mut() {
            if supply.is_stalling(self.now) {
                log::debug!("peer {} is slow, so others are asked for its blocks", link.address);
                self.download.release(supply.give_up());
            }
        }
        let assemblies = self.peers.values().flat_map(|peer| &peer.supply.assemblies);
        let furthest = assemblies.max_by_key(|open| open.bytes.len()).map(|open| open.block);
        let exempt = furthest.filter(|_| self.handover.bytes() == 0);
        let mut bytes = self.window_bytes();

        // Each peer gets one request in turn. The promptest comes first, and so gets the lowest
        // blocks.
        let mut peers: Vec<_> = self.peers.iter_mut().collect();
        peers.sort_by_key(|(_, peer)| (peer.supply.doublings, peer.link.round_trip.is_none()));
        while !peers.is_empty() {
            peers.retain_mut(|(id, peer)| {
                if !peer.supply.has_room() || peer.talk.is_slow(self.now) {
                    return false;
                }
                let room = bytes + SLICE_BYTES <= WINDOW_BYTES;
                let slice = peer.supply.next_slice(|block| room || exempt == Some(*block));
                let blocks = || room.then(|| self.download.assign(&self.needs, peer)).flatten();
                let Some(request) = slice.or_else(blocks) else { return false };
                bytes += SLICE_BYTES;
                self.actions.push(Action::Send(**id, peer.supply.ask(request, self.now)));
                true
            });
        }
    }

    pub(super) fn got_blocks(&mut self, id: PeerId, blocks: Vec<Vec<u8>>) -> Result<(), Offence> {
        let Some(Peer { supply, .. }) = self.peers.get_mut(&id) else { return Ok(()) };
        let asked: Vec<_> = match supply.answered(self.now)? {
            (Request::Blocks(wants), late) => {
                let asked = wants.iter().map(|want| want.block);
                self.download.release(asked.clone().filter(|_| !late));
                asked.collect()
            }
            (Request::Slice { block, .. }, _) if blocks.is_empty() => {
                let broken = supply.assemblies.extract_if(.., |open| open.block == block);
                self.download.release(broken.map(|open| open.block));
                vec![block]
            }
            (Request::Slice { .. }, _) => return Err("it sent blocks in place of a slice".into()),
        };
        if blocks.len() > asked.len() {
            return Err("it sent more blocks than were asked for".into());
        }
        let bytes: usize = blocks.iter().map(Vec::len).sum();
        match (SLICE_BYTES * blocks.len()).checked_div(bytes) {
            Some(fit) => self.download.per_request = fit.min(MAX_BLOCKS),
            None if blocks.is_empty() => {
                let lacked = asked.first().filter(|block| is_on_branch(&self.needs, block));
                supply.lacks = supply.lacks.iter().chain(lacked).min().copied();
            }
            None => {}
        }
        // Only a late answer can find the window full, since room was kept for any other.
        let room = self.window_bytes() + bytes <= WINDOW_BYTES + SLICE_BYTES;
        for (block, bytes) in asked.into_iter().zip(blocks).filter(|_| room) {
            self.delivered(id, block, bytes)?;
        }
        Ok(())
    }

    pub(super) fn got_slice(
        &mut self,
        id: PeerId,
        length: u64,
        bytes: Vec<u8>,
    ) -> Result<(), Offence> {
        let Some(Peer { supply, .. }) = self.peers.get_mut(&id) else { return Ok(()) };
        let (block, offset) = match supply.answered(self.now)? {
            (_, true) => return Ok(()),
            (Request::Slice { block, offset }, _) => (block, offset),
            (Request::Blocks(wants), _) => {
                let Some((&Want { block, max_bytes }, rest)) = wants.split_first() else {
                    return Ok(());
                };
                self.download.release(rest.iter().map(|want| want.block));
                self.download.per_request = 1;
                let asked = SLICE_BYTES as u64;
                supply.assemblies.push(Assembly { block, length, bytes: vec![], asked });
                if length <= asked || length > max_bytes {
                    return Err(format!("it gives {block} a length of {length}, which cannot be"));
                }
                (block, 0)
            }
        };
        let is_next = |open: &Assembly| open.block == block && open.bytes.len() as u64 == offset;
        let Some(position) = supply.assemblies.iter().position(is_next) else { return Ok(()) };
        let open = &mut supply.assemblies[position];
        if length != open.length || bytes.len() as u64 != (length - offset).min(SLICE_BYTES as u64)
        {
            return Err(format!("it sent a slice of {block} that does not fit"));
        }
        open.bytes.extend(bytes);
        self.download.progressed(block, open.bytes.len(), self.now);
        if open.bytes.len() as u64 == length {
            let mut bytes = supply.assemblies.remove(position).bytes;
            bytes.shrink_to_fit();
            self.download.release([block]);
            self.delivered(id, block, bytes)?;
        }
        Ok(())
    }

    fn delivered(&mut self, id: PeerId, block: BlockKey, bytes: Vec<u8>) -> Result<(), Offence> {
        let arrival = check(bytes)?;
        if arrival.key != block {
            return Err(format!("it sent {} in place of {block}", arrival.key));
        }
        if is_wanted(&self.needs, &block) && self.download.taken.insert(block) {
            self.download.progressed(block, usize::MAX, self.now);
            self.queue_block(id, arrival, Source::Requested);
        }
        Ok(())
    }

    /// Brings what is being fetched in line with what the chain now needs.
    pub(super) fn follow_needs(&mut self) {
        let (needs, download) = (&self.needs, &mut self.download);
        download.cursor = 0;
        if download.front.map(|(front, _)| front) != needs.wanted.first().map(|want| want.block) {
            download.front_bytes = 0;
        }
        download.front = needs.wanted.first().map(|Want { block, .. }| {
            download.front.filter(|(front, _)| front == block).unwrap_or((*block, self.now))
        });
        for Peer { supply, .. } in self.peers.values_mut() {
            supply.lacks.take_if(|block| !is_on_branch(needs, block));
            supply.tried.retain(|block| is_wanted(needs, block));
            let unwanted = supply.assemblies.extract_if(.., |open| !is_wanted(needs, &open.block));
            download.release(unwanted.map(|open| open.block));
        }
    }

    /// The first missing block, if it is time to stop waiting for it.
    pub(super) fn hopeless(&mut self) -> Option<BlockKey> {
        let (block, since) = self.download.front?;
        let lacked = !self.peers.is_empty()
            && !self.peers.values().any(|peer| may_have(peer.tip.block, peer.supply.lacks, &block));
        let patience = if lacked { ABANDON_TIME_IF_LACKED } else { ABANDON_TIME };
        (self.now >= since + patience).then(|| {
            self.download.front = None;
            block
        })
    }
}
