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

pub use block::{Block, CheckedBlock, EMPTY_BLOCK_BYTES};
pub use encoding::{DecodeError, Hex, decode, encode, encoded_len};
pub use genesis::{Genesis, GenesisError, GenesisProgram, PROTOCOL};
pub use hash::{Domain, hash, hash_pairs, hasher};
pub use header::{HEADER_BYTES, Header};
pub use ids::{BlockId, ChainId, CodeHash, ContractId, Hash, RecordKey, Target, TxId};
pub use limits::{Ballots, Capacity, Limits, Usage, epoch_limits};
pub use rules::{
    Ancestry, HeaderError, MAX_CLOCK_LEAD_MS, MEDIAN_SPAN, check_clock, clears_margin,
};
pub use transaction::{Action, Event, Receipt, Transaction};
pub use work::Work;
#[cfg(feature = "internals")]
pub use {hash::list_root, limits::next_limit, work::retarget};
