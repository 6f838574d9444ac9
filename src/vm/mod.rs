//! Runs programs, as `docs/programs.md` describes them. No I/O: records come through [`State`].
//!
//! Each module imports only from lines above its own:
//!
//! ```text
//! state  trap  costs  bounds  abi     the vocabulary and the numbers
//! meter  overlay  signatures          what a block's transactions charge, change and check
//! body  instrument  program  cache    a module's way from bytes to something that can run
//! machine                             what one transaction's calls share
//! frame  host  invoke                 one running program, and calls between programs
//! run                                 transactions in, receipts out
//! ```

mod abi;
mod body;
pub mod bounds;
mod cache;
pub mod costs;
mod frame;
mod host;
pub mod instrument;
mod invoke;
mod machine;
mod meter;
mod overlay;
mod program;
mod run;
mod signatures;
mod state;
mod trap;

pub use cache::Vm;
pub use invoke::THREAD_STACK_BYTES;
pub use machine::BlockContext;
pub use overlay::{Written, footprint};
#[cfg(feature = "internals")]
pub use program::engine;
pub use run::{Applied, Outcome, Run};
pub use state::{Slice, State, Value};
pub use trap::{Trap, status_name};
