//! Block files.
//!
//! ```text
//! blocks/00000000.dat   "TINGBLK\0" ‖ ChainId ‖ frame ‖ frame ‖ …
//! frame                 length u64 ‖ block ‖ H("node-block", block)
//! ```

mod files;
mod frame;
mod reader;
mod scan;
mod tail;
mod writer;

pub use files::{BlockFiles, Numbered, describe_stray};
pub use frame::{
    BLOCKS_DIR, Cursor, FRAME_OVERHEAD_BYTES, GENESIS_FRAME, Location, SEGMENT_BYTES,
    SEGMENT_HEADER_BYTES, SegmentHeader, push_frame, segment_header, segment_name, segment_number,
    segment_numbers,
};
pub use reader::{BlockReader, SLICE_BYTES};
pub use scan::{Found, Scan, block_in, read_frame};
pub use tail::{Mend, Tail};
pub use writer::{Append, BlockWriter, SyncedFrame, SyncedSegments};
