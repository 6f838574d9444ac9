//! A block's header.

use borsh::{BorshDeserialize, BorshSerialize};

use super::encoding::encode;
use super::hash::{Domain, hash};
use super::ids::{BlockId, ChainId, Hash, Target};
use super::limits::Limits;

pub const HEADER_BYTES: usize = 290;

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Header {
    pub protocol: u16,
    pub chain_id: ChainId,
    pub height: u64,
    pub parent: BlockId,
    pub time_ms: u64,
    pub target: Target,
    /// The limits that the miner wants; 0 is a vote to keep one.
    pub votes: Limits,
    pub producer_hash: Hash,
    pub transactions_root: Hash,
    pub receipts_root: Hash,
    pub state_root: Hash,
    pub nonce: u128,
}

impl Header {
    pub fn id(&self) -> BlockId {
        BlockId(hash(Domain::Block, &encode(self)).0)
    }

    /// Tries `attempts` nonces from the current one. True if it now holds one that meets the target.
    pub fn grind(&mut self, attempts: u64) -> bool {
        let mut bytes = encode(self);
        for _ in 0..attempts {
            if hash(Domain::Block, &bytes).0 <= self.target.0 {
                return true;
            }
            self.nonce = self.nonce.wrapping_add(1);
            bytes[HEADER_BYTES - size_of::<u128>()..].copy_from_slice(&self.nonce.to_le_bytes());
        }
        false
    }
}
