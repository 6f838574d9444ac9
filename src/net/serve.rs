//! The messages that take reading the chain or the mempool.

use parking_lot::RwLock;

use crate::error::Result;
use crate::mempool::Pool;
use crate::p2p::Read;
use crate::p2p::wire::{MAX_ANNOUNCED, MAX_HEADERS, MAX_TRANSACTION_BYTES, Message};
use crate::protocol::{Transaction, TxId, encoded_len};
use crate::store::{BlockKey, Location, Reader, SLICE_BYTES, Status, View};

/// The message for `read`, if there is anything to say. A failure to read is this node's own, so
/// the peer only hears that it has nothing, and `failed` hears why.
pub fn serve(
    reader: &Reader,
    pool: &RwLock<Pool>,
    read: &Read,
    failed: impl FnOnce(crate::error::StorageError),
) -> Option<Message> {
    let (no_blocks, view) = (Some(Message::Blocks(vec![])), || reader.view());
    let (found, otherwise) = match read {
        Read::Headers(locator) => (
            view().and_then(|view| headers(&view, locator)),
            Some(Message::Headers { headers: vec![], more: false }),
        ),
        Read::Blocks(keys) => (view().and_then(|view| blocks(&view, keys)), no_blocks),
        Read::Slice(block, at) => (view().and_then(|view| slice(&view, block, *at)), no_blocks),
        Read::Push(block) => (view().and_then(|view| push(&view, block)), None),
        Read::Transactions(ids) => return Some(transactions(&pool.read(), ids)),
        Read::Pool => {
            let ids = pool.read().to_announce(0, MAX_ANNOUNCED);
            return (!ids.is_empty()).then_some(Message::Announce(ids));
        }
    };
    found.map_err(failed).ok().flatten().or(otherwise)
}

fn headers(view: &View, locator: &[BlockKey]) -> Result<Option<Message>> {
    for block in locator {
        if view.is_canonical(block)? {
            let tip = view.metadata.tip.height;
            let last = tip.min(block.height + MAX_HEADERS as u64);
            let header = |height| Ok(view.header(&view.canonical_at(height)?)?.header);
            let headers = (block.height + 1..=last).map(header).collect::<Result<_>>()?;
            return Ok(Some(Message::Headers { headers, more: last < tip }));
        }
    }
    Ok(None)
}

/// Only a block that this node has executed is passed on, so an honest node never sends an
/// invalid one.
fn location(view: &View, block: &BlockKey) -> Result<Option<Location>> {
    let valid = view.stored(block)?.is_some_and(|row| row.status == Status::Valid);
    valid.then(|| view.location(block)).transpose()
}

/// A block, if it is here and no longer than `room`.
fn whole(view: &View, block: &BlockKey, room: usize) -> Result<Option<Vec<u8>>> {
    let Some(location) = location(view, block)?.filter(|at| at.length <= room as u64) else {
        return Ok(None);
    };
    Ok(view.blocks.bytes(block, &location)?.map(std::sync::Arc::unwrap_or_clone))
}

fn blocks(view: &View, keys: &[BlockKey]) -> Result<Option<Message>> {
    let (mut blocks, mut room) = (vec![], SLICE_BYTES);
    for key in keys {
        let Some(bytes) = whole(view, key, room)? else { break };
        room -= bytes.len();
        blocks.push(bytes);
    }
    match keys.first() {
        Some(first) if blocks.is_empty() => slice(view, first, 0),
        _ => Ok(Some(Message::Blocks(blocks))),
    }
}

fn slice(view: &View, block: &BlockKey, offset: u64) -> Result<Option<Message>> {
    let Some(location) = location(view, block)?.filter(|at| at.length > SLICE_BYTES as u64) else {
        return Ok(None);
    };
    let bytes = view.blocks.slice(block, &location, offset, SLICE_BYTES)?;
    Ok(bytes.map(|bytes| Message::Slice { length: location.length, bytes }))
}

fn push(view: &View, block: &BlockKey) -> Result<Option<Message>> {
    Ok(whole(view, block, SLICE_BYTES)?.map(Message::Push))
}

fn transactions(pool: &Pool, ids: &[TxId]) -> Message {
    let (mut answers, mut room) = (vec![], MAX_TRANSACTION_BYTES as u64);
    for id in ids {
        let found =
            pool.get(id).filter(|found| encoded_len(&**found) <= MAX_TRANSACTION_BYTES as u64);
        let Some(left) = room.checked_sub(found.as_deref().map_or(0, encoded_len)) else { break };
        room = left;
        answers.push(found.map(|found| Transaction::clone(&found)));
    }
    Message::Transactions(answers)
}
