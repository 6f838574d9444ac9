//! A block and a state give a verdict. Nothing here writes to the disk.

mod genesis;
mod pending;
mod verdict;

pub use genesis::{Network, dev_genesis, production_genesis};
pub use pending::{Before, Change, Effects, Pending, Stored, digest_of};
pub use verdict::{Fault, Verdict, context};
