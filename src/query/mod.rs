//! Answers from one committed view. REST, the control channel and the offline command share them.

mod blocks;
mod call;
mod contents;
mod error;
mod feed;
mod history;
mod page;
mod past;
mod records;
mod status;
mod votes;

pub use blocks::{BlockStatus, BlockSummary, Fate, Fates, block, block_slice, resolve};
pub use call::{Allowance, CallResult, call};
pub use contents::{Contents, Does};
pub use error::{Answer, Failure, Kind, STOPPING};
pub use feed::{FeedItem, FeedKind, feed};
pub use history::{EventFilter, EventItem, Occurrence, ReceiptJson, events, occurrences};
pub use page::{List, Page};
pub use records::{Record, RecordRead, account, record, record_part, records, whole_value};
pub use status::{Live, Status, status};
pub use votes::Voting;
