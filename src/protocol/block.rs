//! Blocks, and the check that a body is the one that its header commits to.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};

use super::encoding::{DecodeError, decode, encode};
use super::hash::{Domain, hash, list_root};
use super::header::Header;
use super::ids::{BlockId, Hash, TxId};
use super::limits::Usage;
use super::transaction::{Receipt, Transaction};

/// A header and three empty lists.
pub const EMPTY_BLOCK_BYTES: u64 = 302;

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Block {
    pub header: Header,
    pub producer_data: Vec<u8>,
    pub transactions: Vec<Transaction>,
    pub receipts: Vec<Receipt>,
}

/// Bytes that are not the block they claim to be. The block itself may still be valid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadCopy {
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    #[error("the body does not match the header's {0}")]
    Mismatch(&'static str),
}

impl Block {
    /// Makes the header commit to this body.
    pub fn commit_to_body(&mut self) {
        self.header.producer_hash = hash(Domain::Producer, &self.producer_data);
        self.header.transactions_root = transactions_root(&self.transaction_ids());
        self.header.receipts_root = self.receipts_root();
    }

    fn transaction_ids(&self) -> Vec<TxId> {
        self.transactions.iter().map(Transaction::id).collect()
    }

    fn receipts_root(&self) -> Hash {
        list_root(self.receipts.iter().map(Receipt::hash))
    }
}

fn transactions_root(ids: &[TxId]) -> Hash {
    list_root(ids.iter().map(|id| Hash(id.0)))
}

/// A block whose body matches its header. Nothing else about it has been checked.
#[derive(Debug)]
pub struct CheckedBlock {
    id: BlockId,
    bytes: Arc<Vec<u8>>,
    block: Block,
    transaction_ids: Vec<TxId>,
}

impl CheckedBlock {
    pub fn decode(bytes: impl Into<Arc<Vec<u8>>>) -> Result<Self, BadCopy> {
        let bytes = bytes.into();
        Self::check(decode("block", &bytes)?, bytes)
    }

    pub fn new(block: Block) -> Result<Self, BadCopy> {
        let bytes = Arc::new(encode(&block));
        Self::check(block, bytes)
    }

    fn check(block: Block, bytes: Arc<Vec<u8>>) -> Result<Self, BadCopy> {
        let transaction_ids = block.transaction_ids();
        if block.header.producer_hash != hash(Domain::Producer, &block.producer_data) {
            return Err(BadCopy::Mismatch("producer_hash"));
        }
        if block.header.transactions_root != transactions_root(&transaction_ids) {
            return Err(BadCopy::Mismatch("transactions_root"));
        }
        if block.header.receipts_root != block.receipts_root() {
            return Err(BadCopy::Mismatch("receipts_root"));
        }
        Ok(Self { id: block.header.id(), bytes, block, transaction_ids })
    }

    pub fn id(&self) -> BlockId {
        self.id
    }

    /// The canonical encoding.
    pub fn bytes(&self) -> &Arc<Vec<u8>> {
        &self.bytes
    }

    pub fn transaction_ids(&self) -> &[TxId] {
        &self.transaction_ids
    }

    /// What the block uses of each capacity, by its own receipts.
    pub fn usage(&self) -> Usage {
        let mut usage = Usage { data: self.bytes.len() as u64, ..Usage::default() };
        for receipt in &self.receipts {
            usage.add(receipt);
        }
        usage
    }
}

impl std::ops::Deref for CheckedBlock {
    type Target = Block;

    fn deref(&self) -> &Block {
        &self.block
    }
}
