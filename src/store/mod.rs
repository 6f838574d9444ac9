//! The two stores: block files and the database.
//!
//! ```text
//! blocks/   BlockWriter ── SyncedFrame ──▶ Step ──▶ Store::commit ──▶ chain.redb
//!           BlockReader ◀── Location ───── View ◀── Reader::view ◀───────┘
//! ```
//!
//! The order of writes is in two short files: `blocks/writer.rs` and `commit.rs`.

mod blocks;
mod check;
mod commit;
mod engine;
mod history;
mod open;
mod rows;
mod segments;
mod step;
mod value;
mod view;
mod write;

pub use blocks::*;
pub use check::RowCounts;
pub use commit::{Forcing, Reason, Store};
pub use engine::{Table, TableSize, WrittenPages, set_panic_hook};
pub use history::{History, Place, Subject};
pub use open::{DATABASE_FILE, FORMAT, Inspected, Options};
pub use rows::{BlockKey, Fills, HeaderRow, Marks, Metadata, Origin, Reorganization, Status};
pub use step::{Action, Crossing, Executed, Fill, Signal, Step, Unusable};
pub use value::PART_BYTES;
pub use view::{Reader, View};
