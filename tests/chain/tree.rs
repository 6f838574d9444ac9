//! The packed tree, against the naive one.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use ting::internals::protocol::{Hash, RecordKey};
use ting::internals::tree::{
    self, Digest, Lookup, Position, Proof, ProofError, Row, Rows, Swept, Update,
};

use crate::codecs::seeded;
use crate::forge::{Records, naive_root};

/// Rows as a database would hold them.
#[derive(Debug, Default, PartialEq)]
pub struct Stored {
    pub root: Hash,
    rows: BTreeMap<Position, Vec<u8>>,
}

impl Rows for Stored {
    fn row(&self, position: &Position) -> ting::internals::error::Result<Option<Row>> {
        Ok(self.rows.get(position).map(|bytes| Row::decode(bytes).unwrap()))
    }
}

impl Stored {
    pub fn of(records: &Records) -> Self {
        let mut stored = Self::default();
        let updates: Vec<_> =
            records.iter().map(|(key, value)| (*key, Some(Digest::of(value)))).collect();
        stored.sweep(&updates);
        stored
    }

    fn sweep(&mut self, updates: &[impl Update]) -> Swept {
        let mut written = BTreeMap::new();
        let swept = tree::sweep(self, &self.root, true, updates, &mut |position, row| {
            assert!(written.insert(position, row).is_none(), "a row is written twice");
            Ok(())
        })
        .unwrap();
        self.root = swept.root_after(u32::MAX);
        for (position, row) in written {
            self.rows.remove(&position);
            if let Some(row) = row {
                row.encode(self.rows.entry(position).or_default());
            }
        }
        swept
    }

    /// Applies blocks in one sweep, and compares all that it gives with doing so naively.
    fn check_step(&mut self, records: &mut Records, blocks: Vec<Block>) {
        let (mut updates, mut roots) = (vec![], vec![]);
        for (block, number) in blocks.into_iter().zip(0..) {
            for (key, value) in block {
                let digest = value.as_deref().map(Digest::of);
                let replaced = match value {
                    Some(value) => records.insert(key, value.into()),
                    None => records.remove(&key),
                };
                let replaced = replaced.map(|value| value.len() as u32);
                updates.push(Timed { key, block: number, digest, replaced });
            }
            roots.push(naive_root(records));
        }
        updates.sort_by_key(|update| (update.key, update.block));
        let swept = self.sweep(&updates);
        assert_eq!(swept.first_wrong_root(&roots), None);
        assert!(swept.replaced.iter().eq(updates.iter().map(|update| &update.replaced)));
        assert_eq!(self, &Stored::of(records));
    }
}

type Block = BTreeMap<RecordKey, Option<Vec<u8>>>;

struct Timed {
    key: RecordKey,
    block: u32,
    digest: Option<Digest>,
    replaced: Option<u32>,
}

impl Update for Timed {
    fn key(&self) -> &RecordKey {
        &self.key
    }

    fn block(&self) -> u32 {
        self.block
    }

    fn digest(&self) -> Option<Digest> {
        self.digest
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
fn block() -> impl Strategy<Value = Block> {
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
            stored.check_step(&mut records, step);
        }
        for key in probes {
            let (proof, value) = (Proof::read(&stored, &key).unwrap(), records.get(&key).map(|value| &value[..]));
            prop_assert_eq!(proof.verify(&stored.root, &key, value), Ok(()));
            prop_assert_eq!(proof.verify(&stored.root, &key, value.xor(Some(b"other"))), Err(ProofError::Value));

            prop_assert_eq!(Lookup::new(&stored, stored.root).get(&key).unwrap(), value.map(Digest::of));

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
        let truth = records.get(&key).map(|value| Digest::of(value).hash());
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

#[test]
fn a_step_too_large_to_hash_at_once_gives_every_root() {
    let (mut stored, mut records) = (Stored::default(), Records::new());
    let mut rng = fastrand::Rng::with_seed(1);
    // It grows from nothing, churns, and shrinks until all merges again.
    for writes in [1.0, 0.5, 0.0] {
        let mut change = |_| {
            let mut key: [u8; 32] = blake3::hash(&rng.u16(..3_000).to_le_bytes()).into();
            // Most keys share a subtree, so that one below the top is large too.
            key[0] &= if key[1] < 200 { 0x0f } else { 0xff };
            (RecordKey(key), (rng.f64() < writes).then(|| vec![rng.u8(..2); rng.usize(..3)]))
        };
        let blocks = (0..12).map(|_| (0..1_500).map(&mut change).collect()).collect();
        stored.check_step(&mut records, blocks);
    }
    assert!(records.len() <= tree::BUCKET_LEAVES);
}
