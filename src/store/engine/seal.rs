//! The two checksums that end each row in the file. redb checks none of its own on a read.
//!
//! One is of the key alone, so that a row can vouch for an absence beside it whatever its value.

use super::TableId;
use crate::error::{Result, StorageError};

const KEY_CHECK_BYTES: usize = 2;
const SEAL_BYTES: usize = KEY_CHECK_BYTES + 4;

pub(in crate::store) fn damaged(table: impl TableId, key: &[u8], problem: &str) -> StorageError {
    StorageError::Damaged(format!("row {} of {} {problem}", const_hex::encode(key), table.name()))
}

/// They cover the table too, since a damaged pointer can lead to another table's page.
fn checksums(table: impl TableId, key: &[u8], payload: &[u8]) -> [u8; SEAL_BYTES] {
    let mut crc = crc32fast::Hasher::new_with_initial(table.number() as u32);
    crc.update(key);
    let of_key = crc.clone().finalize() as u16;
    crc.update(payload);
    let both = (u64::from(crc.finalize()) << 16 | u64::from(of_key)).to_le_bytes();
    std::array::from_fn(|at| both[at])
}

/// Replaces `row` by what the file is to have for `payload`.
pub(super) fn seal(table: impl TableId, key: &[u8], payload: &[u8], row: &mut Vec<u8>) {
    payload.clone_into(row);
    if table.is_sealed() {
        row.extend_from_slice(&checksums(table, key, payload));
    }
}

pub(super) fn unseal<'a>(table: impl TableId, key: &[u8], row: &'a [u8]) -> Result<&'a [u8]> {
    match row.split_last_chunk() {
        _ if !table.is_sealed() => Ok(row),
        Some((payload, found)) if checksums(table, key, payload) == *found => Ok(payload),
        _ => Err(damaged(table, key, "fails its checksum")),
    }
}

/// Fails unless the key is as it was written, and `is_in_place` among its neighbours.
pub(super) fn check_key(
    table: impl TableId,
    key: &[u8],
    row: &[u8],
    is_in_place: bool,
) -> Result<()> {
    let is_sound = |found: &[u8; SEAL_BYTES]| {
        found.starts_with(&checksums(table, key, &[])[..KEY_CHECK_BYTES])
    };
    match !table.is_sealed() || row.last_chunk().is_some_and(is_sound) {
        true if is_in_place => Ok(()),
        true => Err(damaged(table, key, "is out of place")),
        false => Err(damaged(table, key, "fails its checksum")),
    }
}
