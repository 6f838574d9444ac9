//! The parameters that define a network.

use std::collections::BTreeSet;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::block::Block;
use super::encoding::{Hex, encode};
use super::hash::{Domain, hash};
use super::header::Header;
use super::ids::{BlockId, ChainId, CodeHash, ContractId, Hash, Target};
use super::limits::Limits;

/// The one protocol version there is.
pub const PROTOCOL: u16 = 1;

const MIN_DATA_LIMIT: u64 = 16_384;

/// The fields of `genesis.json`, in the order that the ChainId hashes them.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Genesis {
    pub protocol: u16,
    pub name: String,
    pub time_ms: u64,
    pub target: Target,
    pub block_interval_ms: u64,
    /// 0 keeps the target fixed.
    pub half_life_ms: u64,
    pub epoch_blocks: u64,
    pub fork_margin_percent: u64,
    pub limits: Limits,
    pub programs: Vec<GenesisProgram>,
}

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GenesisProgram {
    pub name: String,
    pub code: Hex,
    pub init: Hex,
}

/// Why no network can start from a genesis.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum GenesisError {
    #[error("protocol is {0}, and this release knows only protocol {PROTOCOL}")]
    Protocol(u16),
    #[error("{0} must not be 0")]
    Zero(&'static str),
    #[error("limits.data is {0}, and must be at least {MIN_DATA_LIMIT}")]
    DataLimit(u64),
    #[error("two programs are named {0:?}")]
    SharedName(String),
    #[error("program {name:?} does not deploy: {cause}")]
    Deploy { name: String, cause: String },
}

impl Genesis {
    pub fn chain_id(&self) -> ChainId {
        ChainId(hash(Domain::Chain, &encode(self)).0)
    }

    /// Every check that needs no program run.
    pub fn check(&self) -> Result<(), GenesisError> {
        if self.protocol != PROTOCOL {
            return Err(GenesisError::Protocol(self.protocol));
        }
        let zeros = [
            ("epoch_blocks", self.epoch_blocks == 0),
            ("block_interval_ms", self.block_interval_ms == 0),
            ("target", self.target == Target::ZERO),
        ];
        if let Some((field, _)) = zeros.into_iter().find(|(_, zero)| *zero) {
            return Err(GenesisError::Zero(field));
        }
        if self.limits.data < MIN_DATA_LIMIT {
            return Err(GenesisError::DataLimit(self.limits.data));
        }
        let mut names = BTreeSet::new();
        match self.programs.iter().find(|program| !names.insert(&program.name)) {
            Some(program) => Err(GenesisError::SharedName(program.name.clone())),
            None => Ok(()),
        }
    }

    /// The genesis block, given the root that deploying `programs` leaves.
    pub fn block(&self, state_root: Hash) -> Block {
        let header = Header {
            protocol: self.protocol,
            chain_id: self.chain_id(),
            height: 0,
            parent: BlockId::ZERO,
            time_ms: self.time_ms,
            target: self.target,
            votes: Limits::default(),
            producer_hash: hash(Domain::Producer, &[]),
            transactions_root: Hash::ZERO,
            receipts_root: Hash::ZERO,
            state_root,
            nonce: 0,
        };
        Block { header, producer_data: vec![], transactions: vec![], receipts: vec![] }
    }
}

impl GenesisProgram {
    pub fn salt(&self) -> Hash {
        hash(Domain::GenesisProgram, self.name.as_bytes())
    }

    pub fn id(&self) -> ContractId {
        ContractId::of(&CodeHash::of(&self.code.0), &self.salt(), &self.init.0)
    }
}
