//! One commit, as the library shows it.

use super::Chain;
use crate::chain::BlockRef;
use crate::protocol::{BlockId, ContractId, Hash, RecordKey, TxId};
use crate::query::{
    self, BlockSummary, EventFilter, EventItem, Failure, List, Occurrence, Page, Record, RecordRead,
};
use crate::store;

/// One commit, whole, whatever is committed later. Drop it soon: while it lives, the database
/// cannot reuse the pages that later commits free.
pub struct View<'a> {
    view: store::View,
    chain: &'a Chain,
}

/// Makes the borrow last until the view is gone, so that no chain can be closed under one.
impl Drop for View<'_> {
    fn drop(&mut self) {}
}

impl<'a> View<'a> {
    pub(super) fn new(view: store::View, chain: &'a Chain) -> Self {
        Self { view, chain }
    }

    /// The last canonical block.
    pub fn tip(&self) -> BlockId {
        self.view.metadata.tip.id
    }

    /// The tip's height.
    pub fn height(&self) -> u64 {
        self.view.metadata.tip.height
    }

    /// The tip's state root.
    pub fn state_root(&self) -> Hash {
        self.view.metadata.state_root
    }

    /// Describes a stored block.
    pub fn block(&self, block: BlockRef) -> Result<BlockSummary, Failure> {
        query::block(&self.view, block)
    }

    /// A stored block's encoding, as [`Chain::submit`] takes it.
    pub fn block_bytes(&self, block: BlockRef) -> Result<Vec<u8>, Failure> {
        Ok(self.view.block_bytes(&query::resolve(&self.view, block)?)?.to_vec())
    }

    /// A record's whole value, or `None` if it is absent. `height` reads as of a block inside the
    /// undo window, instead of the tip.
    pub fn value(&self, key: RecordKey, height: Option<u64>) -> Result<Option<Vec<u8>>, Failure> {
        query::whole_value(&self.view, RecordRead { key, height, proof: false })
    }

    /// A record with the proof of its value, or of its absence.
    pub fn prove(&self, key: RecordKey, height: Option<u64>) -> Result<Record, Failure> {
        query::record(&self.view, RecordRead { key, height, proof: true })
    }

    /// A page of a transaction's canonical occurrences, oldest first.
    pub fn occurrences(&self, id: TxId, page: &Page) -> Result<List<Occurrence>, Failure> {
        query::occurrences(&self.view, self.chain.program("coin"), id, 0, page)
    }

    /// A page of a program's canonical events, oldest first.
    pub fn events(
        &self,
        program: ContractId,
        filter: EventFilter,
        page: &Page,
    ) -> Result<List<EventItem>, Failure> {
        query::events(&self.view, program, filter, page)
    }
}
