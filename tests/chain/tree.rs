//! The packed tree, against the naive one.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use ting::protocol::{Hash, RecordKey};
use ting::tree::{self, Digest, Position, Proof, ProofError, Row, Rows, Tree};

use crate::codecs::seeded;
use crate::forge::{Records, naive_root};

/// Rows as a database would hold them.
#[derive(Debug, Default, PartialEq)]
pub struct Stored {
    pub root: Hash,
    rows: BTreeMap<Position, Vec<u8>>,
}

impl Rows for Stored {
    fn row(&self, position: &Position) -> ting::error::Result<Option<Row>> {
        Ok(self.rows.get(position).map(|bytes| Row::decode(bytes).unwrap()))
    }
}

impl Stored {
    pub fn of(records: &Records) -> Self {
        let (mut stored, mut tree) = (Self::default(), Tree::new(Hash::ZERO, 1));
        let mut changes: Vec<_> =
            records.iter().map(|(key, value)| (*key, Some(Digest::of(value)))).collect();
        tree.swap(&stored, &mut changes).unwrap();
        stored.commit(&tree);
        stored
    }

    fn commit(&mut self, tree: &Tree) {
        self.root = tree.root();
        for (position, row) in tree.changed_rows() {
            self.rows.remove(&position);
            if let Some(row) = row {
                row.encode(self.rows.entry(position).or_default());
            }
        }
    }
}

/// Keys from a small set, in clusters that share none, 64 or 248 of their bits.
fn key() -> impl Strategy<Value = RecordKey> {
    (prop::sample::select(&[0usize, 0, 8, 31][..]), 0..100u8).prop_map(|(shared_bytes, number)| {
        let mut key: [u8; 32] = blake3::hash(&[number]).into();
        key[..shared_bytes].fill(0xa5);
        key[31] = number;
        RecordKey(key)
    })
}

/// Blocks that mostly write, and blocks that mostly delete.
fn block() -> impl Strategy<Value = BTreeMap<RecordKey, Option<Vec<u8>>>> {
    prop::sample::select(&[0.05, 0.9][..]).prop_flat_map(|writes| {
        btree_map(key(), prop::option::weighted(writes, vec(0..2u8, 0..2)), 0..200)
    })
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn roots_rows_and_proofs_depend_on_the_records_alone(steps in vec(vec(block(), 1..4), 1..5), probes in vec(key(), 20)) {
        let (mut stored, mut records) = (Stored::default(), Records::new());
        for step in steps {
            let mut tree = Tree::proving(stored.root);
            for block in step {
                let mut changes: Vec<_> = block.iter().map(|(key, value)| (*key, value.as_deref().map(Digest::of))).collect();
                let root_before = tree.root();
                tree.swap(&stored, &mut changes).unwrap();
                tree.swap(&stored, &mut changes).unwrap();
                prop_assert_eq!(tree.root(), root_before);
                tree.swap(&stored, &mut changes).unwrap();
                for ((key, value), (_, previous)) in block.into_iter().zip(changes) {
                    let replaced = match value {
                        Some(value) => records.insert(key, value.into()),
                        None => records.remove(&key),
                    };
                    prop_assert_eq!(previous, replaced.as_deref().map(Digest::of));
                }
                prop_assert_eq!(tree.root(), naive_root(&records));
            }
            stored.commit(&tree);
            prop_assert_eq!(&stored, &Stored::of(&records));
        }
        for key in probes {
            let (proof, value) = (Proof::read(&stored, &key).unwrap(), records.get(&key).map(|value| &value[..]));
            prop_assert_eq!(proof.verify(&stored.root, &key, value), Ok(()));
            prop_assert_eq!(proof.verify(&stored.root, &key, value.xor(Some(b"other"))), Err(ProofError::Value));

            let mut walked = vec![];
            tree::walk(&stored, &stored.root, &key, &mut |leaf| {
                walked.push(leaf.key);
                Ok(ControlFlow::Continue(()))
            }).unwrap();
            prop_assert!(walked.iter().eq(records.range(key..).map(|(key, _)| key)));
        }
    }

    #[test]
    fn no_altered_proof_shows_another_answer(block in block(), key in key(), other in key(), edit in 0..5u8, at: prop::sample::Index) {
        let records: Records = block.into_iter().filter_map(|(key, value)| Some((key, value?.into()))).collect();
        let stored = Stored::of(&records);
        let mut proof = Proof::read(&stored, &key).unwrap();
        let at = at.index(proof.siblings.len() + 1);
        match edit {
            0 => proof = Proof::read(&stored, &other).unwrap(),
            1 => proof.leaf = None,
            2 => proof.siblings.truncate(at),
            3 => proof.siblings.insert(at, Hash::ZERO),
            // A subtree beside an empty path rises through it, if the verifier lets it.
            _ => proof = Proof { siblings: vec![stored.root], leaf: None },
        }
        let truth = records.get(&key).map(|value| Digest::of(value).hash);
        prop_assert!(proof.value_hash(&stored.root, &key).ok().is_none_or(|shown| shown == truth));
    }

    #[test]
    fn any_bytes_are_a_row_or_refused(bytes in vec(0..3u8, 0..600)) {
        if let Some(row) = Row::decode(&bytes) {
            let mut encoded = vec![];
            row.encode(&mut encoded);
            prop_assert_eq!(encoded, bytes);
        }
    }
}

#[test]
fn a_lone_record_cannot_be_proved_absent() {
    let key = RecordKey([1; 32]);
    let stored = Stored::of(&[(key, [7].into())].into());
    assert_eq!(
        Proof { siblings: vec![stored.root], leaf: None }.verify(&stored.root, &key, None),
        Err(ProofError::Path)
    );
}
