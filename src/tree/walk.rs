//! Visiting the leaves in key order, with every row proved against the root on the way.

use std::ops::ControlFlow;

use super::row::{Leaf, Position, Row, Rows};
use crate::error::Result;
use crate::protocol::{Hash, RecordKey};

type Visit<'a> = dyn FnMut(&Leaf) -> Result<ControlFlow<()>> + 'a;

/// Visits the leaves from the key `from` on. Returns how many rows it read.
pub fn walk(rows: &dyn Rows, root: &Hash, from: &RecordKey, visit: &mut Visit<'_>) -> Result<u64> {
    let mut walk = Walk { rows, visit, rows_read: 0 };
    _ = walk.subtree(&Position::ROOT, root, None, Some(from))?;
    Ok(walk.rows_read)
}

struct Walk<'a, 'v> {
    rows: &'a dyn Rows,
    visit: &'a mut Visit<'v>,
    rows_read: u64,
}

impl Walk<'_, '_> {
    /// `from` is given while the subtree lies on its path.
    fn subtree(
        &mut self,
        at: &Position,
        hash: &Hash,
        count: Option<u8>,
        from: Option<&RecordKey>,
    ) -> Result<ControlFlow<()>> {
        self.rows_read += u64::from(*hash != Hash::ZERO);
        match Row::load(self.rows, at, hash, count, true)? {
            Row::Bucket(leaves) => {
                for leaf in leaves.iter().filter(|leaf| from.is_none_or(|from| leaf.key >= *from)) {
                    if (self.visit)(leaf)?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            Row::Branch(children) => {
                let first = from.map_or(0, |from| at.slot(from));
                for (slot, child) in children.iter().enumerate().skip(first) {
                    let from = from.filter(|_| slot == first);
                    if self
                        .subtree(&at.child(slot), &child.hash, Some(child.count), from)?
                        .is_break()
                    {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
