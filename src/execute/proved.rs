//! Reading a committed state so that damage is an error, never a value.

use std::cell::RefCell;
use std::ops::Range;

use foldhash::HashSet;

use crate::error::{Result, StorageError};
use crate::protocol::{Domain, Hash, RecordKey, hasher};
use crate::tree::{Digest, Lookup, Rows, sweep};
use crate::vm::{Slice, State, Value};

/// A committed state: its records and its tree.
pub trait Stored: State + Rows {}

impl<T: State + Rows> Stored for T {}

/// A committed state, of which all that is read is proved against its root.
pub struct Proved<'a> {
    stored: &'a dyn Stored,
    root: Hash,
    tree: RefCell<Lookup<'a>>,
    /// The records whose values have been proved.
    values: RefCell<HashSet<RecordKey>>,
}

impl<'a> Proved<'a> {
    pub fn new(stored: &'a dyn Stored, root: Hash) -> Self {
        Self { stored, root, tree: Lookup::new(stored, root).into(), values: RefCell::default() }
    }

    /// The root that a block's final values, sorted by key, lead to.
    pub fn root_after(&self, values: &[(RecordKey, Option<Value>)]) -> Result<Hash> {
        let digest = |(key, value): &(_, Option<Value>)| (*key, value.as_deref().map(Digest::of));
        let updates: Vec<_> = values.iter().map(digest).collect();
        Ok(sweep(self.stored, &self.root, true, &updates, &mut |_, _| Ok(()))?.root_after(0))
    }
}

impl State for Proved<'_> {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        Ok(self.tree.borrow_mut().get(key)?.map(|digest| digest.length.into()))
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        if !self.values.borrow().contains(key) {
            if self.tree.borrow_mut().get(key)? != digest_of(self.stored, key)? {
                let problem = format!("record {key} does not match the state root");
                return Err(StorageError::Damaged(problem));
            }
            self.values.borrow_mut().insert(*key);
        }
        self.stored.read(key, range)
    }
}

/// Hashes a record's value a piece at a time, whatever its size.
pub fn digest_of(state: &dyn State, key: &RecordKey) -> Result<Option<Digest>> {
    const PIECE_BYTES: u64 = 4 << 20;
    let mut hasher = hasher(Domain::Value);
    loop {
        let start = hasher.count();
        let Some(piece) = state.read(key, start..start + PIECE_BYTES)? else { return Ok(None) };
        if piece.length <= PIECE_BYTES {
            return Ok(Some(Digest::of(&piece.bytes)));
        }
        hasher.update(&piece.bytes);
        if piece.bytes.is_empty() || hasher.count() >= piece.length {
            return Ok(Some(Digest::of_long(hasher.finalize().into(), piece.length as u32)));
        }
    }
}
