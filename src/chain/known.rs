//! The blocks that the node knows: the index, and the settled ones below it in the database.

use std::cell::OnceCell;

use super::index::{Entry, Index};
use super::settings::Setup;
use crate::error::Result;
use crate::protocol::{Ancestry, Genesis, Header, HeaderError, Limits, MEDIAN_SPAN, Work};
use crate::store::{BlockKey, HeaderRow, Lineage, Location, Reader, View};

/// The end of a chain of checked headers, with all that it takes to check the next.
#[derive(Debug, Clone)]
pub(super) struct BranchEnd {
    ancestry: Ancestry,
    pub work: Work,
}

impl BranchEnd {
    /// Applies every rule but the local clock's to the next header, and moves on to it if it passes.
    pub fn advance(
        &mut self,
        genesis: &Genesis,
        key: &BlockKey,
        header: &Header,
    ) -> Result<(), HeaderError> {
        let ancestry = &mut self.ancestry;
        ancestry.check(genesis, header, &key.id)?;
        ancestry.times_ms.truncate(MEDIAN_SPAN - 1);
        ancestry.times_ms.insert(0, header.time_ms);
        ancestry.parent = header.clone();
        self.work = self.work + Work::of(&header.target);
        Ok(())
    }
}

/// The database is opened only if a settled block is needed.
pub(super) struct Known<'a> {
    pub setup: &'a Setup,
    pub index: &'a Index,
    pub reader: &'a Reader,
    view: OnceCell<View>,
}

impl<'a> Known<'a> {
    pub fn new(setup: &'a Setup, index: &'a Index, reader: &'a Reader) -> Self {
        Self { setup, index, reader, view: OnceCell::new() }
    }

    /// What the children of a block are checked against, if it is in the index or settled.
    pub fn end_at(&self, block: &BlockKey) -> Result<Option<BranchEnd>> {
        let end = |work| Ok(BranchEnd { ancestry: self.ancestry(block)?, work });
        self.work(block)?.map(end).transpose()
    }

    /// The entry of a block whose parent is known.
    pub fn entry_for(&self, row: HeaderRow, location: Option<Location>) -> Result<Entry> {
        let limits =
            self.child_limits(&self.setup.network.genesis, &BlockKey::parent_of(&row.header))?;
        Ok(Entry::new(row, limits, location))
    }

    pub fn view(&self) -> Result<&View> {
        match self.view.get() {
            Some(view) => Ok(view),
            None => self.reader.view().map(|view| self.view.get_or_init(|| view)),
        }
    }

    pub fn is_settled(&self, block: &BlockKey) -> Result<bool> {
        Ok(block.height <= self.index.settled.height && self.view()?.is_canonical(block)?)
    }

    /// A block's accumulated work, if it is in the index or settled.
    pub fn work(&self, block: &BlockKey) -> Result<Option<Work>> {
        match self.index.get(block) {
            Some(entry) => Ok(Some(entry.work)),
            None if self.is_settled(block)? => Ok(Some(self.view()?.header(block)?.work)),
            None => Ok(None),
        }
    }
}

impl Lineage for Known<'_> {
    fn with_header<T>(&self, block: &BlockKey, read: impl FnOnce(&Header) -> T) -> Result<T> {
        match self.index.get(block) {
            Some(entry) => Ok(read(&entry.header)),
            None => self.view()?.with_header(block, read),
        }
    }

    fn limits_of(&self, block: &BlockKey) -> Result<Limits> {
        match self.index.get(block) {
            Some(entry) => Ok(entry.limits),
            None => self.view()?.limits_of(block),
        }
    }
}

/// A canonical block's entry, from the database.
pub(super) fn canonical_entry(view: &View, block: &BlockKey) -> Result<Entry> {
    let mut entry =
        Entry::new(view.header(block)?, view.executed_limits(block)?, Some(view.location(block)?));
    entry.canonical = true;
    Ok(entry)
}
