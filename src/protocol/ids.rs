//! The 32-byte values of the protocol, each with a type of its own.

use std::cmp::Ordering;

use std::str::FromStr;

use borsh::{BorshDeserialize, BorshSerialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::hash::{Domain, hash, hash_parts};

/// The order of the bytes. In hashes the first word nearly always decides it, without a call.
#[inline]
fn compare(a: &[u8; 32], b: &[u8; 32]) -> Ordering {
    let lead = |bytes: &[u8; 32]| bytes.first_chunk().map(|lead| u64::from_be_bytes(*lead));
    lead(a).cmp(&lead(b)).then_with(|| a.cmp(b))
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, std::hash::Hash)]
        #[derive(BorshSerialize, BorshDeserialize, SerializeDisplay, DeserializeFromStr)]
        #[derive(derive_more::Debug, derive_more::Display)]
        #[debug("{self}")]
        #[display("{}", const_hex::encode(self.0))]
        pub struct $name(pub [u8; 32]);

        impl $name {
            pub const ZERO: Self = Self([0; 32]);
        }

        impl Ord for $name {
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                compare(&self.0, &other.0)
            }
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                const_hex::decode_to_array(text)
                    .map(Self)
                    .map_err(|error| format!("expected 64 hex digits: {error}"))
            }
        }
    )*};
}

ids! {
    /// A hash or a root with no more particular type.
    Hash,
    /// The hash of a block's header.
    BlockId,
    /// The hash of a network's genesis parameters.
    ChainId,
    /// The hash of a WebAssembly module.
    CodeHash,
    /// A deployed program.
    ContractId,
    /// A record's place in the state tree.
    RecordKey,
    /// The greatest block id that counts as proof of work, big-endian.
    Target,
    /// The hash of a transaction.
    TxId,
}

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl CodeHash {
    pub fn of(module: &[u8]) -> Self {
        Self(hash(Domain::Code, module).0)
    }
}

impl ContractId {
    pub fn of(code: &CodeHash, salt: &Hash, init: &[u8]) -> Self {
        Self(hash_parts(Domain::Contract, &[&code.0, &salt.0, init]).0)
    }
}

impl RecordKey {
    /// Where the record that `program` calls `key` lies.
    pub fn of(program: &ContractId, key: &[u8]) -> Self {
        Self(hash_parts(Domain::Record, &[&program.0, key]).0)
    }

    /// The record that holds a program's [`CodeHash`].
    pub fn manifest(program: &ContractId) -> Self {
        Self(hash(Domain::Manifest, &program.0).0)
    }

    /// The record that holds a module.
    pub fn code(code: &CodeHash) -> Self {
        Self(hash(Domain::CodeRecord, &code.0).0)
    }
}
