//! The state tree: the protocol's binary Merkle trie, packed into rows.
//!
//! ```text
//! depth 0     [ branch: the 16 subtrees 4 levels down, each a hash and a count ]
//!               |                  |
//! depth 4     [ branch ]         [ bucket: the leaves of a subtree of up to 32 records ]
//!               |      |
//! depth 8   [ bucket ] [ bucket ]
//! ```
//!
//! The levels inside a row are hashed again whenever it changes, which costs less than storing
//! them. A bucket that outgrows 32 leaves splits, and a branch that shrinks to 32 merges, so the
//! rows depend on the current records alone.

mod hashing;
mod memory;
mod proof;
mod row;
mod sweep;
mod timeline;
mod walk;

pub use memory::{Lookup, Patched, find};
pub use proof::{Proof, ProofError, ProofLeaf};
#[cfg(feature = "internals")]
pub use row::{BUCKET_LEAVES, Child, LEVELS};
pub use row::{Digest, Half, Leaf, Position, Row, Rows, SHORT_BYTES};
pub use sweep::{Replaced, Sink, Swept, Top, Update, sweep};
pub use walk::walk;
