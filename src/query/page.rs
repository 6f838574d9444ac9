//! Lists, a page at a time.

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::error::{Answer, Kind};
use crate::protocol::{Hex, decode, encode};

const DEFAULT_ITEMS: u64 = 100;
const MAX_ITEMS: u64 = 1_000;

/// Which part of a list is wanted.
#[derive(Debug, Clone, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Page {
    pub limit: Option<u64>,
    /// The `next` of the page before.
    pub cursor: Option<Hex>,
}

/// A page of a list. `next` is the cursor of the page after it, if there is one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
    pub next: Option<Hex>,
}

impl Page {
    /// As many items as a page may have.
    pub(crate) fn largest(cursor: Option<Hex>) -> Self {
        Self { limit: Some(MAX_ITEMS), cursor }
    }

    pub(crate) fn limit(&self) -> Answer<usize> {
        match self.limit.unwrap_or(DEFAULT_ITEMS) {
            limit @ 1..=MAX_ITEMS => Ok(limit as usize),
            limit => Err(Kind::Invalid
                .because(format!("limit is {limit}, and must be from 1 to {MAX_ITEMS}"))),
        }
    }

    pub(crate) fn cursor<T: BorshDeserialize>(&self) -> Answer<Option<T>> {
        let cursor = self.cursor.as_ref().map(|cursor| decode("cursor", &cursor.0)).transpose();
        cursor.map_err(|_| {
            Kind::Invalid.because("cursor is not the `next` of an earlier page of this list")
        })
    }

    /// A page of a list that is in memory whole.
    pub fn of<T: Clone>(&self, all: &[T]) -> Answer<List<T>> {
        let start = self.cursor::<u32>()?.unwrap_or(0) as usize;
        let items: Vec<_> = all.iter().skip(start).take(self.limit()?).cloned().collect();
        let end = start + items.len();
        Ok(List::new(items, (end < all.len()).then_some(end as u32)))
    }
}

impl<T> List<T> {
    pub(crate) fn new(items: Vec<T>, next: Option<impl BorshSerialize>) -> Self {
        Self { items, next: next.map(|cursor| Hex(encode(&cursor))) }
    }
}
