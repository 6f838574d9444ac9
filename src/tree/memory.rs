//! Rows in memory: changed ones that are never stored, and proved ones that are asked for again.

use foldhash::HashMap;

use super::row::{Digest, Position, Row, Rows};
use super::sweep::{Swept, Update, sweep};
use crate::error::Result;
use crate::protocol::{Hash, RecordKey};

/// The most rows that a [`Lookup`] keeps: a few MiB.
const KEPT_ROWS: usize = 4_096;

/// A stored tree, with changes on top.
pub struct Patched<'a> {
    stored: &'a dyn Rows,
    changed: HashMap<Position, Option<Row>>,
    pub root: Hash,
}

impl<'a> Patched<'a> {
    pub fn new(stored: &'a dyn Rows, root: Hash) -> Self {
        Self { stored, changed: HashMap::default(), root }
    }

    /// Applies updates that are sorted by key and then block.
    pub fn apply(&mut self, updates: &[impl Update]) -> Result<Swept> {
        let mut changed = vec![];
        let swept = sweep(self, &self.root, false, updates, &mut |position, row| {
            changed.push((position, row));
            Ok(())
        })?;
        self.changed.extend(changed);
        self.root = swept.root_after(u32::MAX);
        Ok(swept)
    }
}

impl Rows for Patched<'_> {
    fn row(&self, position: &Position) -> Result<Option<Row>> {
        self.changed.get(position).map_or_else(|| self.stored.row(position), |row| Ok(row.clone()))
    }
}

/// Finds a record in a tree of so many `records`, mostly by one row. That is not proved against
/// the root, but a row that is missing is noticed.
pub fn find(rows: &dyn Rows, root: &Hash, records: u64, key: &RecordKey) -> Result<Option<Digest>> {
    let mut at = Position::likely(key, records);
    let mut row = loop {
        let Some(parent) = at.parent() else { break Row::load(rows, &at, root, None, false)? };
        match rows.row(&at)? {
            Some(row) => break row,
            None => at = parent,
        }
    };
    loop {
        match &row {
            Row::Bucket(leaves) => {
                return Ok(leaves.iter().find(|leaf| leaf.key == *key).map(|leaf| leaf.value));
            }
            Row::Branch(children) => {
                let child = children[at.slot(key)];
                at = at.toward(key);
                row = Row::load(rows, &at, &child.hash, Some(child.count), false)?;
            }
        }
    }
}

/// Finds records in a stored tree, and proves every row on the way against the root.
pub struct Lookup<'a> {
    rows: &'a dyn Rows,
    root: Hash,
    proved: HashMap<Position, Row>,
}

impl<'a> Lookup<'a> {
    pub fn new(rows: &'a dyn Rows, root: Hash) -> Self {
        Self { rows, root, proved: HashMap::default() }
    }

    /// The digest of a record's value, or `None` if it is absent.
    pub fn get(&mut self, key: &RecordKey) -> Result<Option<Digest>> {
        if self.proved.len() >= KEPT_ROWS {
            self.proved.clear();
        }
        let (mut at, mut hash, mut count) = (Position::ROOT, self.root, None);
        loop {
            if !self.proved.contains_key(&at) {
                self.proved.insert(at, Row::load(self.rows, &at, &hash, count, true)?);
            }
            match &self.proved[&at] {
                Row::Bucket(leaves) => {
                    return Ok(leaves.iter().find(|leaf| leaf.key == *key).map(|leaf| leaf.value));
                }
                Row::Branch(children) => {
                    let slot = at.slot(key);
                    (at, hash, count) =
                        (at.child(slot), children[slot].hash, Some(children[slot].count));
                }
            }
        }
    }
}
