//! The storage format: which tables there are, the bytes and sizes of their rows, and how an older
//! database is brought up to date. Code outside asks a [`View`], or hands in a [`Step`].

mod check;
mod fills;
mod format;
mod format_1;
mod history;
mod kept;
mod rows;
pub mod sizes;
mod step;
mod table;
mod value;
mod view;
mod write;

pub use check::RowCounts;
pub(super) use fills::next_fill;
pub use format::FORMAT;
pub(super) use format::{first_metadata, identify, restoration};
pub(super) use format_1::Older;
pub use history::{History, Place, Subject};
pub(super) use rows::SegmentEnds;
pub use rows::{HeaderRow, Marks, Metadata, Move, Reorganization, Status};
pub use step::{Action, Executed, NewFrames, Step, Ticket, TipChange, Unusable};
#[cfg(not(feature = "internals"))]
use table::Table;
#[cfg(feature = "internals")]
pub use table::Table;
pub use table::TableSize;
pub use value::PART_BYTES;
pub use view::{Reader, View};
pub(super) use write::Writing;
