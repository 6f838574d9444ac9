//! Records. Each is proved against the state root before it is served, unless it lies so far in
//! the past that rebuilding its tree would cost too much. Its rows' checksums then vouch for it,
//! and its answer says that it is not proved.

use std::ops::ControlFlow;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::error::{Answer, Kind};
use super::page::{List, Page};
use super::past::Past;
use crate::error::StorageError;
use crate::execute::{Proved, digest_of};
use crate::programs::coin::{Account, PublicKey};
use crate::protocol::{ContractId, Hash, Hex, RecordKey, decode};
use crate::store::{PART_BYTES, View};
use crate::tree::{self, Digest, Proof};
use crate::vm::{Slice, State};

/// A longer value is left out of a JSON answer.
const JSON_VALUE_BYTES: u64 = 1 << 20;
/// How many later changes are undone to prove a past value: for the node's own check, and for a
/// client that asks for the proof.
const CHECK_CHANGES: u64 = 10_000;
const PROOF_CHANGES: u64 = 50_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct RecordRead {
    pub key: RecordKey,
    /// As of this canonical block, instead of the tip.
    pub height: Option<u64>,
    pub proof: bool,
}

/// A record as of one block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub key: RecordKey,
    /// `None` if the record is absent, or if `length` says that it is over 1 MiB.
    pub value: Option<Hex>,
    pub length: Option<u64>,
    pub value_hash: Option<Hash>,
    pub height: u64,
    pub state_root: Hash,
    /// The node has checked the value against `state_root`.
    pub proved: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
}

impl Record {
    /// What must stay the same while the value is read in parts; `None` if it is absent. A past
    /// value has no stored hash to compare, but its block has a root.
    pub(crate) fn pin(&self, read: RecordRead) -> Option<Hash> {
        self.value_hash.map(|hash| if read.height.is_some() { self.state_root } else { hash })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordItem {
    pub key: RecordKey,
    pub length: u64,
    pub value_hash: Hash,
}

pub fn record(view: &View, read: RecordRead) -> Answer<Record> {
    let key = read.key;
    let past = Past::new(view, &key, read.height)?;
    let (value, digest) = match past.read(&key, 0..JSON_VALUE_BYTES)? {
        Some(slice) if slice.length > JSON_VALUE_BYTES => (None, digest_of(&past, &key)?),
        Some(slice) => (Some(Hex(slice.bytes.clone())), Some(Digest::of(&slice.bytes))),
        None => (None, None),
    };
    let value_hash = digest.map(|digest| digest.hash());
    let tree = past.tree(if read.proof { PROOF_CHANGES } else { CHECK_CHANGES })?;
    let proof = tree.map(|tree| Proof::read(&tree, &key)).transpose()?;
    let check = |is_sound| match is_sound {
        true => Ok(()),
        false => Err(StorageError::Damaged(format!("record {key} does not match the state root"))),
    };
    let proves = |proof: &Proof, root| proof.value_hash(root, &key) == Ok(value_hash);
    match &proof {
        Some(proof) => check(proves(proof, &past.state_root))?,
        None if read.proof => {
            let message = format!(
                "a proof reaches back {PROOF_CHANGES} changes, and more have been made since height {}",
                past.height
            );
            return Err(Kind::Invalid.because(message));
        }
        None => check(match past.replaced_by {
            Some((_, kept)) => kept == digest,
            None => proves(&Proof::read(view, &key)?, &view.metadata.state_root),
        })?,
    }
    Ok(Record {
        key,
        value,
        length: digest.map(|digest| digest.length.into()),
        value_hash,
        height: past.height,
        state_root: past.state_root,
        proved: proof.is_some(),
        proof: proof.filter(|_| read.proof),
    })
}

/// One part of a value that `record` has proved, for as long as it still has that `pin`.
pub fn record_part(view: &View, read: RecordRead, pin: Hash, offset: u64) -> Answer<Slice> {
    let past = Past::new(view, &read.key, read.height)?;
    let unchanged = match read.height {
        Some(_) => past.state_root == pin,
        None => {
            Proof::read(view, &read.key)?.value_hash(&past.state_root, &read.key) == Ok(Some(pin))
        }
    };
    let part = past
        .read(&read.key, offset..offset.saturating_add(PART_BYTES as u64))?
        .filter(|_| unchanged);
    part.ok_or_else(|| Kind::Conflict.because("the record changed while it was being read"))
}

/// A value of any length, for a caller that can keep one view while it is read.
pub fn whole_value(view: &View, read: RecordRead) -> Answer<Option<Vec<u8>>> {
    Ok(match record(view, read)? {
        Record { value: None, length: Some(length), .. } => {
            let past = Past::new(view, &read.key, read.height)?;
            past.read(&read.key, 0..length)?.map(|slice| slice.bytes)
        }
        record => record.value.map(|value| value.0),
    })
}

/// The records in key order. The cursor is the first key of the next page.
pub fn records(view: &View, page: &Page) -> Answer<List<RecordItem>> {
    let (limit, from) = (page.limit()?, page.cursor()?.unwrap_or(RecordKey::ZERO));
    let (mut items, mut next) = (vec![], None);
    tree::walk(view, &view.metadata.state_root, &from, &mut |leaf| {
        if items.len() == limit {
            next = Some(leaf.key);
            return Ok(ControlFlow::Break(()));
        }
        let (length, hash) = (leaf.value.length, leaf.value.hash());
        items.push(RecordItem { key: leaf.key, length: length.into(), value_hash: hash });
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(List::new(items, next))
}

/// An account of `coin` at the tip, proved against the state root.
pub fn account(view: &View, coin: &ContractId, key: &PublicKey) -> Result<Account, StorageError> {
    let state = Proved::new(view, view.metadata.state_root);
    let record = state.read(&Account::record_key(coin, key), 0..size_of::<Account>() as u64)?;
    Ok(record.and_then(|record| decode("account", &record.bytes).ok()).unwrap_or_default())
}
