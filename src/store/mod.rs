//! The two stores: block files and the database.
//!
//! ```text
//! blocks/   BlockWriter ── SyncedFrame ──▶ NewFrames ──▶ Store::commit ──▶ chain.redb
//!           BlockReader ◀── Location ───── View ◀─────── Reader::view ◀────────┘
//! ```

// Each imports only from the groups above its own.
mod database;
mod engine;
mod key;

mod blocks;
mod lineage;

mod layout;

mod commit;
mod segments;

mod open;

mod convert;

pub use blocks::*;
pub use commit::{Committed, Forcing, Outcome, Reason, Store};
pub use convert::Conversion;
pub use database::{DATABASE_FILE, Database, Options, closed_cleanly};
pub use engine::{Signal, WrittenPages, set_panic_hook};
pub use key::BlockKey;
pub use layout::*;
pub use lineage::Lineage;
pub use open::Inspected;
