//! What programs need of the records that a block starts from.

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::protocol::RecordKey;

/// A record's value, shared rather than copied.
pub type Value = Arc<[u8]>;

/// The records before a block. `None` means absent; a failure to find out is an error.
pub trait State {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>>;

    /// The part of a value that lies in `range`, and the length of the whole.
    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>>;
}

/// Part of a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slice {
    pub bytes: Vec<u8>,
    /// The length of the whole value.
    pub length: u64,
}

impl Slice {
    /// The part of `value` that lies in `range`.
    pub fn of(value: &[u8], range: Range<u64>) -> Self {
        Self { bytes: clip(value, range).to_vec(), length: value.len() as u64 }
    }
}

pub(super) fn clip(value: &[u8], range: Range<u64>) -> &[u8] {
    let end = range.end.min(value.len() as u64);
    &value[range.start.min(end) as usize..end as usize]
}
