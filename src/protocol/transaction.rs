//! Transactions, and the receipts that executing them leaves.

use borsh::{BorshDeserialize, BorshSerialize};

use super::encoding::encode;
use super::hash::{Domain, hash};
use super::ids::{ContractId, Hash, TxId};

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Transaction {
    pub compute_limit: u64,
    pub state_limit: u64,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Action {
    Call { program: ContractId, input: Vec<u8> },
    Deploy { code: Vec<u8>, salt: Hash, init: Vec<u8> },
}

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Receipt {
    /// 0 for success, else a trap code.
    pub status: u8,
    pub compute: u64,
    pub state: u64,
    pub growth: i64,
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Event {
    pub program: ContractId,
    pub payload: Vec<u8>,
}

impl Transaction {
    pub fn id(&self) -> TxId {
        TxId(hash(Domain::Transaction, &encode(self)).0)
    }
}

impl Receipt {
    pub fn hash(&self) -> Hash {
        hash(Domain::Receipt, &encode(self))
    }
}

impl Event {
    /// The payload's first 32 bytes, if it has that many.
    pub fn topic(&self) -> Option<Hash> {
        self.payload.first_chunk().copied().map(Hash)
    }
}
