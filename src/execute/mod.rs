//! A block and a state give a verdict. Nothing here writes to the disk.

mod effects;
mod genesis;
mod pending;
mod proved;
mod verdict;

pub use effects::{Change, Effects, LongValue, NewValue};
pub use genesis::{Network, dev_genesis, production_genesis};
pub use pending::Pending;
pub use proved::{Proved, digest_of};
pub use verdict::{Fault, Verdict, context};
