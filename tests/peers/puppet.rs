//! A peer that speaks the wire protocol straight from a forge, honestly or not.

use fastrand::Rng;
use ting::internals::p2p::wire::{Claim, Hello, MAGIC, MAX_HEADERS, Message, VERSION};
use ting::internals::protocol::{BlockId, Work};
use ting::internals::store::{BlockKey, SLICE_BYTES};

use crate::forge::Forge;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conduct {
    Honest,
    /// Says hello, and no more.
    Silent,
    /// Answers all but requests for bodies.
    Stalls,
    /// Says that it lacks this block, and has all others.
    Withholds(BlockId),
    /// Starts every body with a slice of junk, and leaves the requests for more unanswered.
    Teases,
    /// Claims all the work there can be.
    Boasts,
    /// Asked for its first headers again, it serves the chain to this block.
    Switches(BlockId),
    /// Its bodies do not match their headers.
    Miscopies,
    /// Damages every third message.
    Garbles,
}

#[derive(Clone)]
pub struct Puppet {
    pub conduct: Conduct,
    /// From genesis up.
    chain: Vec<BlockId>,
    first_run: Option<BlockId>,
}

fn chain_to(forge: &Forge, tip: BlockId) -> Vec<BlockId> {
    [vec![forge.genesis], forge.chain_to(tip)].concat()
}

pub fn claim(forge: &Forge, block: BlockId) -> Claim {
    Claim { block: forge.key(block), work: forge.blocks[&block].work }
}

/// Changes a few bytes, and may cut some off or add some.
pub fn garble(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        let reach = if rng.bool() { bytes.len().min(16) } else { bytes.len() };
        bytes[rng.usize(..reach)] = rng.u8(..);
    }
    match rng.u8(..6) {
        0 => bytes.truncate(rng.usize(..bytes.len())),
        1 => bytes.push(rng.u8(..)),
        _ => {}
    }
}

impl Puppet {
    pub fn new(forge: &Forge, tip: BlockId, conduct: Conduct) -> Self {
        Self { conduct, chain: chain_to(forge, tip), first_run: None }
    }

    pub fn hello(&self, forge: &Forge, node: u64) -> Hello {
        let mut tip = claim(forge, *self.chain.last().unwrap());
        if self.conduct == Conduct::Boasts {
            tip.work = Work::MAX;
        }
        let chain_id = forge.network.chain_id;
        Hello { magic: MAGIC, version: VERSION, chain_id, node, port: 0, advertise: false, tip }
    }

    pub fn answer(&mut self, forge: &Forge, message: &Message) -> Option<Message> {
        Some(match (message, self.conduct) {
            (_, Conduct::Silent) => return None,
            (Message::GetBlocks(_) | Message::GetSlice { .. }, Conduct::Stalls) => return None,
            (Message::GetBlocks(_), Conduct::Teases) => slice(&vec![0; 1 << 20], 0),
            (Message::GetSlice { .. }, Conduct::Teases) => return None,
            (Message::Ping(number), _) => Message::Pong(*number),
            (Message::GetAddresses, _) => Message::Addresses(vec![]),
            (Message::GetHeaders(locator), _) => self.headers(forge, locator),
            (Message::GetBlocks(blocks), _) => {
                let (mut bodies, mut room) = (vec![], SLICE_BYTES);
                for bytes in blocks.iter().map_while(|block| self.body(forge, block)) {
                    match room.checked_sub(bytes.len()) {
                        Some(left) => room = left,
                        None if bodies.is_empty() => return Some(slice(&bytes, 0)),
                        None => break,
                    }
                    bodies.push(bytes);
                }
                Message::Blocks(bodies)
            }
            (Message::GetSlice { block, offset }, _) => slice(&self.body(forge, block)?, *offset),
            _ => return None,
        })
    }

    fn has(&self, block: &BlockKey) -> bool {
        self.chain.get(block.height as usize) == Some(&block.id)
    }

    fn body(&self, forge: &Forge, block: &BlockKey) -> Option<Vec<u8>> {
        let has = self.has(block) && self.conduct != Conduct::Withholds(block.id);
        let mut made = has.then(|| forge.blocks[&block.id].block.clone())?;
        if self.conduct == Conduct::Miscopies {
            made.producer_data.push(1);
        }
        Some(ting::internals::protocol::encode(&made))
    }

    fn headers(&mut self, forge: &Forge, locator: &[BlockKey]) -> Message {
        let from = locator.iter().find(|block| self.has(block)).copied();
        if let (Conduct::Switches(other), Some(from)) = (self.conduct, from) {
            match self.first_run {
                Some(first) if first == from.id => self.chain = chain_to(forge, other),
                Some(_) => {}
                None => self.first_run = Some(from.id),
            }
        }
        let above = from.and_then(|from| self.chain.get(from.height as usize + 1..));
        let above = above.unwrap_or_default();
        let headers =
            above.iter().take(MAX_HEADERS).map(|id| forge.blocks[id].block.header.clone());
        Message::Headers { headers: headers.collect(), more: above.len() > MAX_HEADERS }
    }
}

fn slice(bytes: &[u8], offset: u64) -> Message {
    let part = bytes[offset as usize..].iter().take(SLICE_BYTES).copied().collect();
    Message::Slice { length: bytes.len() as u64, bytes: part }
}
