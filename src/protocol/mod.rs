//! The rules that every node shares, as `docs/protocol.md` states them. No I/O.

mod block;
mod encoding;
mod genesis;
mod hash;
mod header;
mod ids;
mod limits;
mod rules;
mod transaction;
mod work;

pub use block::{BadCopy, Block, CheckedBlock, EMPTY_BLOCK_BYTES};
pub use encoding::{DecodeError, Hex, decode, encode, encoded_len};
pub use genesis::{Genesis, GenesisError, GenesisProgram, PROTOCOL};
pub use hash::{Domain, hash, hash_pairs, hash_parts, hasher, list_root};
pub use header::{HEADER_BYTES, Header};
pub use ids::{BlockId, ChainId, CodeHash, ContractId, Hash, RecordKey, Target, TxId};
pub use limits::{Ballots, Capacity, Limits, Usage, epoch_limits, next_limit};
pub use rules::{
    Ancestry, HeaderError, MAX_CLOCK_LEAD_MS, MEDIAN_SPAN, check_clock, clears_margin,
};
pub use transaction::{Action, Event, Receipt, Transaction};
pub use work::{Work, retarget};
