//! The state after some blocks that are executed but not yet committed.

use std::cell::RefCell;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::error::{Result, StorageError};
use crate::protocol::{Domain, Hash, RecordKey, hasher};
use crate::tree::{Digest, Rows, Tree};
use crate::vm::{Slice, State, Value};

/// A committed state: its records and its tree.
pub trait Stored: State + Rows {}

impl<T: State + Rows> Stored for T {}

/// A record that a block changed, with the value that it has now.
pub struct Change {
    pub key: RecordKey,
    pub value: Option<Value>,
    /// Which of the blocks it was, counting from 0.
    pub block: u32,
    pub before: Before,
}

/// Where the value is that a change replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Before {
    /// In the database, with this length, or absent from it.
    Stored(Option<u32>),
    /// In the change at this index.
    Earlier(u32),
}

/// What a run of blocks did to the state.
pub struct Effects {
    pub tree: Tree,
    /// By block, and then by key.
    pub changes: Vec<Change>,
}

/// A committed state with the changes of later blocks on top.
pub struct Pending<'a> {
    stored: &'a dyn Stored,
    tree: RefCell<Tree>,
    changes: Vec<Change>,
    /// Each changed record's last change.
    latest: HashMap<RecordKey, u32>,
    blocks: u32,
    value_bytes: usize,
    /// The stored values proved so far, if reads are proved.
    proved: Option<RefCell<HashSet<RecordKey>>>,
}

impl<'a> Pending<'a> {
    pub fn new(stored: &'a dyn Stored, root: Hash, helpers: usize) -> Self {
        Self {
            stored,
            tree: Tree::new(root, helpers).into(),
            changes: vec![],
            latest: HashMap::default(),
            blocks: 0,
            value_bytes: 0,
            proved: None,
        }
    }

    /// As `new`, but all that is read is proved against `root`: damage is an error, never a value.
    pub fn proving(stored: &'a dyn Stored, root: Hash) -> Self {
        let proved = Some(RefCell::default());
        Self { tree: Tree::proving(root).into(), proved, ..Self::new(stored, root, 0) }
    }

    pub fn root(&self) -> Hash {
        self.tree.borrow().root()
    }

    /// About how much memory this takes, and will take while it is written.
    pub fn memory_bytes(&self) -> usize {
        const BYTES_PER_CHANGE: usize = size_of::<Change>() + 112;
        self.tree.borrow().memory_bytes() + self.changes.len() * BYTES_PER_CHANGE + self.value_bytes
    }

    /// Applies the next block's final values, sorted by key, and returns the root they lead to.
    /// If that is not the `expected` one, the block is taken back.
    pub fn apply(
        &mut self,
        values: Vec<(RecordKey, Option<Value>)>,
        expected: Option<&Hash>,
    ) -> Result<Hash> {
        let digest = |(key, value): &(_, Option<Value>)| (*key, value.as_deref().map(Digest::of));
        let new: Vec<_> = values.iter().map(digest).collect();
        let mut old = new.clone();
        let tree = self.tree.get_mut();
        let parent_root = tree.root();
        tree.swap(self.stored, &mut old)?;
        let root = tree.root();
        if expected.is_some_and(|expected| *expected != root) {
            tree.swap(self.stored, &mut old)?;
            if tree.root() != parent_root {
                return Err(StorageError::Damaged(
                    "the state tree does not hash to its root".into(),
                ));
            }
            return Ok(root);
        }
        for ((key, value), ((_, old), (_, new))) in values.into_iter().zip(old.into_iter().zip(new))
        {
            // A record that ends where it started needs no undo data.
            if old == new {
                continue;
            }
            let before = match self.latest.insert(key, self.changes.len() as u32) {
                Some(earlier) => Before::Earlier(earlier),
                None => Before::Stored(old.map(|digest| digest.length)),
            };
            self.value_bytes += value.as_ref().map_or(0, |value| value.len());
            self.changes.push(Change { key, value, block: self.blocks, before });
        }
        self.blocks += 1;
        Ok(root)
    }

    pub fn into_effects(self) -> Effects {
        Effects { tree: self.tree.into_inner(), changes: self.changes }
    }

    fn prove(&self, key: &RecordKey, proved: &mut HashSet<RecordKey>) -> Result<()> {
        if !proved.contains(key) {
            if self.tree.borrow_mut().get(self.stored, key)? != digest_of(self.stored, key)? {
                return Err(StorageError::Damaged(format!(
                    "record {key} does not match the state root"
                )));
            }
            proved.insert(*key);
        }
        Ok(())
    }
}

impl State for Pending<'_> {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        // Most lengths are asked before a write, whose leaf has to be read anyway.
        let digest = self.tree.borrow_mut().get(self.stored, key)?;
        Ok(digest.map(|digest| digest.length.into()))
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        if let Some(&index) = self.latest.get(key) {
            return Ok(self.changes[index as usize]
                .value
                .as_ref()
                .map(|value| Slice::of(value, range)));
        }
        if let Some(proved) = &self.proved {
            self.prove(key, &mut proved.borrow_mut())?;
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
        hasher.update(&piece.bytes);
        if piece.bytes.is_empty() || hasher.count() >= piece.length {
            return Ok(Some(Digest {
                hash: hasher.finalize().into(),
                length: piece.length as u32,
            }));
        }
    }
}
