//! Every command as a [`Request`], and the one dispatch that answers them.
//!
//! A read is answered on the caller's thread, from a view or the chain's summary. Anything else
//! is a command to the role that owns it, which carries its own reply channel.

mod blocks;
mod command;
mod dispatch;
mod handle;
mod health;
mod peers;
mod request;
mod transactions;

pub use command::{MineCommand, PoolCommand};
pub use dispatch::Session;
pub use handle::{Api, Roles, Shared};
pub use peers::Peers;
pub use request::*;
