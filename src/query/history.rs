//! Reading history: where a transaction occurs, and what a program has emitted.

use std::ops::ControlFlow;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::error::{Answer, Failure, Kind};
use super::page::{List, Page};
use crate::error::{Result, StorageError};
use crate::programs::coin;
use crate::protocol::{
    BlockId, CheckedBlock, ContractId, Hash, Hex, Receipt, Transaction, TxId, encoded_len,
};
use crate::store::{BlockKey, Place, Subject, View};
use crate::vm::status_name;

/// A page ends early once its payloads, or the blocks read for it, come to this much.
const PAGE_PAYLOAD_BYTES: u64 = 2 << 20;
const PAGE_BLOCK_BYTES: u64 = 256 << 20;
/// A page also ends once it has jumped this often over the rows of side branches.
const PAGE_JUMPS: u64 = 2_000;

/// What a transaction did and used. A `status` other than 0 is a trap code.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiptJson {
    pub status: u8,
    pub status_name: String,
    pub compute: u64,
    pub state: u64,
    pub growth: i64,
    pub events: Vec<EventJson>,
    /// How a paid action ended. The receipt itself is a success either way, since the fee is paid.
    pub action: Option<ActionJson>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionJson {
    pub status: u8,
    pub status_name: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventJson {
    pub program: ContractId,
    pub payload: Hex,
}

impl ReceiptJson {
    /// The trap code of the transaction or of the action that it paid for, if either trapped.
    pub fn trap(&self) -> Option<u8> {
        let status = self.action.as_ref().map_or(self.status, |action| action.status);
        (status != 0).then_some(status)
    }

    pub(super) fn new(
        coin: Option<ContractId>,
        transaction: &Transaction,
        receipt: &Receipt,
    ) -> Self {
        let action = coin
            .filter(|coin| receipt.status == 0 && coin::is_paid_action(coin, transaction))
            .map(|coin| coin::action_trap(&coin, receipt).unwrap_or(0))
            .map(|status| ActionJson { status, status_name: status_name(status).into() });
        let Receipt { status, compute, state, growth, .. } = *receipt;
        let events = receipt
            .events
            .iter()
            .map(|event| EventJson { program: event.program, payload: Hex(event.payload.clone()) });
        Self {
            status,
            status_name: match action.as_ref().filter(|action| action.status != 0) {
                Some(action) => {
                    format!("the fee was paid, and the action trapped: {}", action.status_name)
                }
                None => status_name(status).into(),
            },
            action,
            compute,
            state,
            growth,
            events: events.collect(),
        }
    }
}

/// One place of a transaction on the canonical chain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Occurrence {
    pub height: u64,
    pub block: BlockId,
    pub confirmations: u64,
    pub position: u32,
    pub receipt: ReceiptJson,
}

/// An event on the canonical chain: number `index` of the transaction at `position`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventItem {
    pub height: u64,
    pub block: BlockId,
    pub confirmations: u64,
    pub transaction: TxId,
    pub position: u32,
    pub index: u32,
    pub payload: Hex,
}

/// Which events are wanted: by a payload's first 32 bytes, and by heights, both included.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct EventFilter {
    pub topic: Option<Hash>,
    pub from: Option<u64>,
    pub to: Option<u64>,
}

/// The canonical occurrences of a transaction from a height on, oldest first.
pub fn occurrences(
    view: &View,
    coin: Option<ContractId>,
    id: TxId,
    from: u64,
    page: &Page,
) -> Answer<List<Occurrence>> {
    list(view, Subject::Transaction(id), from..=u64::MAX, page, |block, place, confirmations| {
        let position = place.position as usize;

        let receipt = block.receipts.get(position)?;
        let occurrence = Occurrence {
            height: place.block.height,
            block: place.block.id,
            confirmations,
            position: place.position,
            receipt: ReceiptJson::new(coin, block.transactions.get(position)?, receipt),
        };
        Some((occurrence, encoded_len(receipt)))
    })
}

/// A program's canonical events, oldest first.
pub fn events(
    view: &View,
    program: ContractId,
    filter: EventFilter,
    page: &Page,
) -> Answer<List<EventItem>> {
    let heights = filter.from.unwrap_or(0)..=filter.to.unwrap_or(u64::MAX);
    let subject = Subject::Events(program, filter.topic);
    list(view, subject, heights, page, |block, place, confirmations| {
        let position = place.position as usize;
        let event = block.receipts.get(position)?.events.get(place.index as usize)?;
        let item = EventItem {
            height: place.block.height,
            block: place.block.id,
            confirmations,
            transaction: *block.transaction_ids().get(position)?,
            position: place.position,
            index: place.index,
            payload: Hex(event.payload.clone()),
        };
        Some((item, event.payload.len() as u64))
    })
}

/// A page of the places of `subject`, each block read once. `item` is given the block, the place
/// and its confirmations. It returns the item and its size. The cursor is the place after the last item's.
fn list<T>(
    view: &View,
    subject: Subject,
    heights: std::ops::RangeInclusive<u64>,
    page: &Page,
    item: impl Fn(&CheckedBlock, &Place, u64) -> Option<(T, u64)>,
) -> Answer<List<T>> {
    let (limit, cursor) = (page.limit()?, page.cursor::<Place>()?);
    if let Some(cursor) = cursor
        && !view.is_confirmed(&cursor.block)?
    {
        return Err(overtaken(view, cursor.block)?);
    }
    let first = Place { block: BlockKey::first_at(*heights.start()), ..Place::default() };
    let (first, tip) = (first.max(cursor.unwrap_or(first)), view.unmarked_tip()?);
    let (mut items, mut last, mut more) = (vec![], None::<Place>, false);
    let (mut payload_bytes, mut block_bytes, mut unread) = (0, 0, None);
    let heights = (first.block.height, *heights.end());
    let unscanned = view.blocks_with(&subject, heights, PAGE_JUMPS, |key, _| {
        // Blocks that turn out to lack the subject count too.
        if block_bytes >= PAGE_BLOCK_BYTES {
            unread = Some(key);
            return Ok(ControlFlow::Break(()));
        }
        let block = view.block(&key)?;
        block_bytes += block.bytes().len() as u64;
        for place in subject.places(&block).skip_while(|place| *place < first) {
            more = items.len() == limit || payload_bytes >= PAGE_PAYLOAD_BYTES;
            if more {
                return Ok(ControlFlow::Break(()));
            }
            let missing = || StorageError::Bug(format!("{key} lacks a place that was found in it"));
            let (item, bytes) =
                item(&block, &place, tip.height - key.height + 1).ok_or_else(missing)?;
            items.push(item);
            (payload_bytes, last) = (payload_bytes + bytes, Some(place));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let unscanned = unscanned.or(unread).map(|block| Place { block, ..Place::default() });
    let next = last.filter(|_| more).map(|place| match subject {
        Subject::Transaction(_) => Place { position: place.position + 1, ..place },
        Subject::Events(..) => Place { index: place.index + 1, ..place },
    });
    Ok(List::new(items, next.or(unscanned)))
}

/// The failure for a cursor whose block is no longer canonical.
fn overtaken(view: &View, mut block: BlockKey) -> Result<Failure> {
    // If the branch is forgotten, nobody knows any more where it forked.
    let resume = loop {
        match view.stored(&block)? {
            Some(_) if view.is_confirmed(&block)? => break block.height + 1,
            Some(row) => block = BlockKey::parent_of(&row.header),
            None => break 0,
        }
    };
    let message = format!(
        "a reorganization overtook this cursor: drop what you have from height {resume} on, and read from there"
    );
    Ok(Failure { resume_height: Some(resume), ..Kind::Conflict.coded("overtaken", message) })
}
