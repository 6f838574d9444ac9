//! Requests, and the answers that have no home in `query`.

use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::chain::BlockRef;
use crate::config::PeerAddress;
use crate::mempool::{Instruction, Lookup};
use crate::p2p::{Absent, PeerInfo};
use crate::programs::coin::Coins;
use crate::protocol::{Action, BlockId, ContractId, Hash, Transaction, TxId};
use crate::query::{Answer, Contents, EventFilter, Kind, List, Occurrence, Page, RecordRead};
use crate::store::{BlockKey, Cursor, TableSize};

/// The control channel carries these as they are. `Stop` stays first, so that any release can
/// stop any other.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Request {
    Stop,
    Public(Public),
    /// As `Public::Query`, with all of a block's compute. If that traps, it is tried again after
    /// the operator's waiting transactions.
    Estimate(Action),
    /// Sends, replaces or drops a transaction of the operator's, and answers once that is on disk.
    Obey(Instruction),
    /// Where the operator's transactions stand.
    Report(Lookup),
    /// Mines one block, and answers once it is connected.
    Mine,
    /// Stores blocks, and answers once they are on disk.
    Import(Vec<Vec<u8>>),
    /// What has become of stored blocks, after a short wait for the tip to settle.
    Outcome(Vec<BlockId>),
    /// The frames of some canonical blocks from `from` on, which must follow the block `after`.
    Export {
        from: u64,
        to: u64,
        after: Option<BlockId>,
    },
    Invalidate(BlockRef),
    Reconsider(BlockRef),
    /// From here on the session notes which pages of the database are written.
    TrackWrites,
    /// Forces, and commits nothing more for a moment, or until the session's next request.
    HoldCommits,
    /// Whether the hold has lasted until now.
    EndHold,
    DatabaseStats,
    AddPeer(PeerAddress),
    RemovePeer(PeerAddress),
}

/// What anyone may ask. REST can make no other request.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Public {
    Status,
    Tips(Page),
    Block(BlockRef),
    BlockPart {
        block: BlockRef,
        offset: u64,
    },
    Transaction {
        id: TxId,
        from: u64,
        page: Page,
    },
    Events {
        program: ContractId,
        filter: EventFilter,
        page: Page,
    },
    Record(RecordRead),
    /// The part at offset 0 gives the `pin` that later ones must name.
    RecordPart {
        read: RecordRead,
        pin: Option<Hash>,
        offset: u64,
    },
    Records(Page),
    Feed {
        after: Option<BlockId>,
        page: Page,
    },
    Query(Action),
    Submit(Transaction),
    Mempool(Page),
    Account(Hash),
    Push(Vec<u8>),
    Peers(Page),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Response {
    pub json: String,
    /// Block or record bytes, which `json` describes.
    pub bytes: Vec<u8>,
}

impl Response {
    pub(super) fn of(value: &impl Serialize) -> Answer<Self> {
        let json = serde_json::to_string(value).map_err(|error| Kind::Storage.because(error))?;
        Ok(Self { json, bytes: vec![] })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Answer<T> {
        let mismatch = |error| {
            Kind::Invalid.because(format!(
                "the node's answer is not as expected ({error}); is it another release?"
            ))
        };
        serde_json::from_str(&self.json).map_err(mismatch)
    }
}

/// Describes some bytes out of a block or a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The block's id or the value's pin.
    pub of: Hash,
    /// The length of the whole block or value.
    pub length: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Occurrences {
    #[serde(flatten)]
    pub list: List<Occurrence>,
    /// It waits in the mempool.
    pub pending: bool,
    /// `None` unless it waits, or occurs on this page.
    pub contents: Option<Contents>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccountJson {
    pub key: Hash,
    pub height: u64,
    #[serde(flatten)]
    pub at_tip: Funds,
    /// Once the key's own transactions in the mempool have run.
    pub pending: Funds,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Funds {
    pub balance: Coins,
    pub nonce: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerList {
    /// Those that are connected.
    #[serde(flatten)]
    pub list: List<PeerInfo>,
    /// Those that are configured, and not connected.
    pub unreachable: Vec<Absent>,
    pub kept_away: Vec<Absent>,
}

/// What became of a block: on the canonical chain, stored beside it, held in memory (only if it
/// was pushed), or there already.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PushResult {
    Connected,
    Stored,
    Held,
    Known,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pushed {
    pub result: PushResult,
    pub id: BlockId,
    pub height: u64,
}

/// What became of one imported block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Imported {
    Stored,
    Known,
    /// Send it again after its parent.
    Early,
    /// Its body does not match its header, which says nothing about the block.
    BadCopy(String),
    Refused(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// False while steps or a replay may still connect the blocks.
    pub settled: bool,
    pub tip: BlockKey,
    pub state_root: Hash,
    pub problems: Vec<String>,
}

/// Describes the frames of an export.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exported {
    pub last: BlockKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marked {
    pub id: BlockId,
    /// False if the node is still moving.
    pub settled: bool,
    pub height: u64,
    pub tip: BlockId,
}

/// The database while commits are held.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub cursor: Cursor,
    /// The bytes of its file that were written since the last hold, or since `TrackWrites`.
    pub written: Vec<Range<u64>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatabaseStats {
    pub file_bytes: u64,
    pub tables: Vec<TableSize>,
}
