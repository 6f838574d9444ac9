//! The hashing rule of Ting's state tree (docs/protocol.md), in the form that NOMT takes.

use std::sync::LazyLock;

use nomt::hasher::{NodeHasher, ValueHasher, node_kind_by_msb, set_msb, unset_msb};
use nomt::trie::{InternalData, LeafData, Node, NodeKind};

static LEAF: LazyLock<[u8; 32]> = LazyLock::new(|| blake3::hash(b"ting/leaf").into());
static NODE: LazyLock<[u8; 32]> = LazyLock::new(|| blake3::hash(b"ting/node").into());
static VALUE: LazyLock<[u8; 32]> = LazyLock::new(|| blake3::hash(b"ting/value").into());

pub struct TingHash;

impl ValueHasher for TingHash {
    fn hash_value(value: &[u8]) -> [u8; 32] {
        blake3::keyed_hash(&VALUE, value).into()
    }
}

impl NodeHasher for TingHash {
    fn hash_leaf(leaf: &LeafData) -> Node {
        let mut hash = hash_pair(&LEAF, [leaf.key_path, leaf.value_hash]);
        set_msb(&mut hash);
        hash
    }

    fn hash_internal(node: &InternalData) -> Node {
        let mut hash = hash_pair(&NODE, [node.left, node.right]);
        unset_msb(&mut hash);
        hash
    }

    fn node_kind(node: &Node) -> NodeKind {
        node_kind_by_msb(node)
    }
}

fn hash_pair(domain: &[u8; 32], pair: [[u8; 32]; 2]) -> Node {
    blake3::keyed_hash(domain, pair.as_flattened()).into()
}
