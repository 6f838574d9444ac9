//! `H(domain, x)` and the list root.

use std::sync::LazyLock;

use blake3::platform::{Platform, words_from_le_bytes_32};

use super::ids::Hash;

macro_rules! domains {
    ($($variant:ident = $name:literal,)*) => {
        /// What a hash is of. Equal bytes hash differently in each domain.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Domain { $($variant,)* }

        impl Domain {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

domains! {
    Block = "block",
    Chain = "chain",
    Code = "code",
    CodeRecord = "code-record",
    Contract = "contract",
    GenesisProgram = "genesis-program",
    Leaf = "leaf",
    List = "list",
    Manifest = "manifest",
    Node = "node",
    NodeBlock = "node-block",
    Producer = "producer",
    Receipt = "receipt",
    Record = "record",
    Transaction = "transaction",
    Value = "value",
}

impl Domain {
    fn key(self) -> &'static [u8; 32] {
        static KEYS: LazyLock<Vec<[u8; 32]>> = LazyLock::new(|| {
            let key = |domain: &Domain| blake3::hash(format!("ting/{}", domain.name()).as_bytes());
            Domain::ALL.iter().map(|domain| key(domain).into()).collect()
        });
        &KEYS[self as usize]
    }
}

/// `H(domain, input)`.
pub fn hash(domain: Domain, input: &[u8]) -> Hash {
    Hash(blake3::keyed_hash(domain.key(), input).into())
}

/// `H(domain, x)` for an `x` that arrives in pieces.
pub fn hasher(domain: Domain) -> blake3::Hasher {
    blake3::Hasher::new_keyed(domain.key())
}

/// `H(domain, parts[0] ‖ parts[1] ‖ …)`.
pub fn hash_parts(domain: Domain, parts: &[&[u8]]) -> Hash {
    let mut hasher = hasher(domain);
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize().into()
}

/// `H(domain, input)` of many 64-byte inputs, in SIMD lanes: several times faster than one by one.
pub fn hash_pairs(domain: Domain, inputs: &[[u8; 64]]) -> Vec<[u8; 32]> {
    const CHUNK_START: u8 = 1;
    const CHUNK_END: u8 = 2;
    const ROOT: u8 = 8;
    const KEYED_HASH: u8 = 16;

    let inputs: Vec<&[u8; 64]> = inputs.iter().collect();
    let mut hashes = vec![[0; 32]; inputs.len()];
    Platform::detect().hash_many(
        &inputs,
        &words_from_le_bytes_32(domain.key()),
        0,
        blake3::IncrementCounter::No,
        KEYED_HASH,
        CHUNK_START,
        CHUNK_END | ROOT,
        hashes.as_flattened_mut(),
    );
    hashes
}

/// The root that commits to a list of hashes and their order.
pub fn list_root(hashes: impl IntoIterator<Item = Hash>) -> Hash {
    // Pairing neighbours and carrying an odd last one up splits at the largest power of two.
    let mut level: Vec<[u8; 32]> = hashes.into_iter().map(|hash| hash.0).collect();
    while level.len() > 1 {
        let (pairs, odd) = level.as_flattened().as_chunks::<64>();
        let mut above = hash_pairs(Domain::List, pairs);
        above.extend(odd.as_chunks::<32>().0);
        level = above;
    }
    level.first().map_or(Hash::ZERO, |root| Hash(*root))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashing_in_lanes_equals_hashing_one_by_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in 0..70 {
            let inputs: Vec<[u8; 64]> =
                (0..count).map(|_| std::array::from_fn(|_| rng.u8(..))).collect();
            let expected: Vec<_> = inputs.iter().map(|input| hash(Domain::Node, input).0).collect();
            assert_eq!(hash_pairs(Domain::Node, &inputs), expected);
        }
    }
}
