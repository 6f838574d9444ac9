//! The messages and their limits, as `docs/peers.md` states them.
//!
//! ```text
//! u32 length ‖ u8 tag ‖ fields          the length counts the tag and the fields
//! ```

use std::net::SocketAddr;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::protocol::{
    ChainId, DecodeError, HEADER_BYTES, Header, Transaction, TxId, Work, decode, encode,
    encoded_len,
};
use crate::store::{BlockKey, SLICE_BYTES};

pub const MAGIC: [u8; 4] = *b"TING";
pub const VERSION: u16 = 1;

/// The length and the tag, which are enough to refuse a message.
pub const PREFIX_BYTES: usize = 5;
pub const MAX_ADDRESSES: usize = 256;
pub const MAX_HEADERS: usize = 2_048;
pub const MAX_BLOCKS: usize = 512;
pub const MAX_ANNOUNCED: usize = 1_024;
pub const MAX_TRANSACTIONS: usize = 256;
/// Of one transaction, and of all in a message: the largest module, and room for its input.
pub const MAX_TRANSACTION_BYTES: usize = (1 << 20) + (64 << 10);
pub const MAX_REASON_BYTES: usize = 256;
const MAX_LOCATOR: usize = 64;
/// Leaves later versions room to say more.
const MAX_HELLO_BYTES: usize = 512;

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Message {
    Hello(Hello),
    /// Why the sender is closing the connection.
    Goodbye(String),
    Ping(u64),
    Pong(u64),
    GetAddresses,
    Addresses(Vec<SocketAddr>),
    Tip(Claim),
    /// Asks for the canonical headers above the first of these blocks that is canonical.
    GetHeaders(Vec<BlockKey>),
    Headers {
        headers: Vec<Header>,
        more: bool,
    },
    /// Answered by `Blocks`, or by the first `Slice` of the first block if that is larger than one.
    GetBlocks(Vec<BlockKey>),
    /// As many of those asked for as fit in a slice, from the first on. None if that is lacking.
    Blocks(Vec<Vec<u8>>),
    GetSlice {
        block: BlockKey,
        offset: u64,
    },
    Slice {
        length: u64,
        bytes: Vec<u8>,
    },
    /// The sender's new tip, unasked.
    Push(Vec<u8>),
    /// A refusal that is the sender's own, and held against nobody.
    Refused {
        block: BlockKey,
        reason: String,
    },
    Announce(Vec<TxId>),
    GetTransactions(Vec<TxId>),
    /// Answers for one or more of those asked for, from the first on.
    Transactions(Vec<Option<Transaction>>),
}

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Hello {
    pub magic: [u8; 4],
    pub version: u16,
    pub chain_id: ChainId,
    /// Random at each start. It shows up a second connection to one node, and one to oneself.
    pub node: u64,
    /// Where the sender listens, or 0.
    pub port: u16,
    /// Whether others may be told that address.
    pub advertise: bool,
    pub tip: Claim,
}

/// What a node says its tip is. It decides only whom to ask: work counts once headers prove it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Claim {
    pub block: BlockKey,
    pub work: Work,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("a message has the unknown tag {0}")]
    Tag(u8),
    #[error("a message of tag {tag} has {length} bytes, outside its limits of 1 to {limit}")]
    Length { tag: u8, length: usize, limit: usize },
    #[error("a message lists more items than it may")]
    Count,
    #[error("the first message is not a hello")]
    NoHello,
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    /// The only one that is no offence.
    #[error("it speaks version {0} of the wire protocol, and this node version {VERSION}")]
    Version(u16),
}

/// The most bytes that may follow a tag.
fn max_field_bytes(tag: u8) -> Option<usize> {
    const KEY: usize = 40;
    let list = |count, item_bytes| 4 + count * item_bytes;
    Some(match tag {
        0 => MAX_HELLO_BYTES,
        1 => list(MAX_REASON_BYTES, 1),
        2 | 3 => 8,
        4 => 0,
        5 => list(MAX_ADDRESSES, 19),
        6 => KEY + 40,
        7 => list(MAX_LOCATOR, KEY),
        8 => list(MAX_HEADERS, HEADER_BYTES) + 1,
        9 => list(MAX_BLOCKS, KEY),
        10 => list(MAX_BLOCKS, 4) + SLICE_BYTES,
        11 => KEY + 8,
        12 => 8 + list(SLICE_BYTES, 1),
        13 => list(SLICE_BYTES, 1),
        14 => KEY + list(MAX_REASON_BYTES, 1),
        15 => list(MAX_ANNOUNCED, 32),
        16 => list(MAX_TRANSACTIONS, 32),
        17 => list(MAX_TRANSACTIONS, 1) + MAX_TRANSACTION_BYTES,
        _ => return None,
    })
}

/// How many bytes the message that `input` begins with has, as far as that shows yet. So nothing
/// past its prefix is read of a message that is refused. `first` is for a connection's first.
pub fn needed_bytes(input: &[u8], first: bool) -> Result<usize, WireError> {
    let Some(&[a, b, c, d, tag]) = input.first_chunk() else { return Ok(PREFIX_BYTES) };
    let length = u32::from_le_bytes([a, b, c, d]) as usize;
    let limit = 1 + max_field_bytes(tag).ok_or(WireError::Tag(tag))?;
    if !(1..=limit).contains(&length) {
        return Err(WireError::Length { tag, length, limit });
    }
    if first && tag > 1 { Err(WireError::NoHello) } else { Ok(4 + length) }
}

impl Message {
    pub fn to_bytes(&self) -> Vec<u8> {
        encode(&(encoded_len(self) as u32, self))
    }

    /// Decodes one whole message, as measured by [`needed_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, WireError> {
        let bytes = bytes.get(4..).unwrap_or_default();
        if let [0, rest @ ..] = bytes {
            let version = rest.strip_prefix(&MAGIC).and_then(|rest| rest.first_chunk());
            match u16::from_le_bytes(*version.ok_or(WireError::NoHello)?) {
                VERSION => {}
                other => return Err(WireError::Version(other)),
            }
        }
        // Items of varying size can be small, and so more than the limit in bytes allows for.
        if let [tag, a, b, c, d, ..] = *bytes {
            let most = match tag {
                5 => MAX_ADDRESSES,
                10 => MAX_BLOCKS,
                17 => MAX_TRANSACTIONS,
                _ => usize::MAX,
            };
            if u32::from_le_bytes([a, b, c, d]) as usize > most {
                return Err(WireError::Count);
            }
        }
        Ok(decode("message", bytes)?)
    }
}

/// A reason as it may be sent or logged: one line of printable ASCII, within the limit.
pub fn printable_reason(text: &str) -> String {
    text.chars().filter(|c| matches!(c, ' '..='~')).take(MAX_REASON_BYTES).collect()
}
