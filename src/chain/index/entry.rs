//! What the index knows of one block.

use std::cmp::Reverse;

use crate::protocol::{BlockId, Header, Limits, Work};
use crate::store::{BlockKey, HeaderRow, Location, Status};

/// Every entry knows its ancestor at the last multiple of this, so long branches are walked in strides.
const STRIDE: u64 = 256;

/// Why a block is never connected: its own fault or mark, or one below it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Invalid {
    Failed,
    Marked,
}

/// What can become of a side block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// It and all below it are stored, and none is invalid.
    Connectable,
    /// It or a block below it is only a header.
    Incomplete,
    Failed,
    Marked,
}

/// Orders side blocks by class and work. Of equal ones, that whose frame comes first is greatest.
pub(super) type Rank = (Class, Work, Reverse<Option<Location>>, BlockKey);

#[derive(Debug, Clone)]
pub struct Entry {
    pub header: Header,
    /// Accumulated, from genesis.
    pub work: Work,
    pub limits: Limits,
    pub status: Status,
    pub location: Option<Location>,
    pub canonical: bool,
    pub invalid: Option<Invalid>,
    /// It and all below it are stored.
    pub complete: bool,
    stride: Option<BlockId>,
}

impl Entry {
    pub fn new(
        HeaderRow { header, status, work }: HeaderRow,
        limits: Limits,
        location: Option<Location>,
    ) -> Self {
        Self {
            header,
            work,
            limits,
            status,
            location,
            canonical: false,
            invalid: None,
            complete: false,
            stride: None,
        }
    }

    pub fn row(&self) -> HeaderRow {
        HeaderRow { header: self.header.clone(), status: self.status, work: self.work }
    }

    pub fn parent(&self) -> BlockKey {
        BlockKey::parent_of(&self.header)
    }

    pub fn class(&self) -> Class {
        match self.invalid {
            Some(Invalid::Failed) => Class::Failed,
            Some(Invalid::Marked) => Class::Marked,
            None if self.complete => Class::Connectable,
            None => Class::Incomplete,
        }
    }

    pub(super) fn rank(&self, block: BlockKey) -> Option<Rank> {
        (!self.canonical).then(|| (self.class(), self.work, Reverse(self.location), block))
    }

    /// An ancestor up to a stride below, if one is known.
    pub(super) fn stride(&self) -> Option<BlockKey> {
        self.stride.map(|id| BlockKey {
            height: self.header.height.saturating_sub(1) / STRIDE * STRIDE,
            id,
        })
    }

    pub(super) fn link(&mut self, parent: Option<&Entry>) {
        self.stride = match self.parent() {
            parent if parent.height % STRIDE == 0 => Some(parent.id),
            _ => parent.and_then(|parent| parent.stride),
        };
    }

    /// Works out what follows from the parent, which is settled if it is not given.
    pub(super) fn inherit(&mut self, parent: Option<&Entry>, marked: bool) {
        let below = parent.and_then(|parent| parent.invalid);
        // A mark comes first: that refusal is the operator's, and no sender's fault.
        self.invalid = if marked {
            Some(Invalid::Marked)
        } else {
            below.or((self.status == Status::Failed).then_some(Invalid::Failed))
        };
        self.complete =
            self.status != Status::Header && parent.is_none_or(|parent| parent.complete);
    }
}
