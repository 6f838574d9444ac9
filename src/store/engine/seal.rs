//! The checksum that ends each row in the file. redb checks none of its own on a read.

use super::TableId;
use crate::error::{Result, StorageError};

pub(in crate::store) fn damaged(table: impl TableId, key: &[u8], problem: &str) -> StorageError {
    StorageError::Damaged(format!("row {} of {} {problem}", const_hex::encode(key), table.name()))
}

/// It covers the table too, since a damaged pointer can lead to another table's page.
fn checksum(table: impl TableId, key: &[u8], payload: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new_with_initial(table.number() as u32);
    crc.update(key);
    crc.update(payload);
    crc.finalize().to_le_bytes()
}

/// Replaces `row` by what the file is to have for `payload`.
pub(super) fn seal(table: impl TableId, key: &[u8], payload: &[u8], row: &mut Vec<u8>) {
    payload.clone_into(row);
    if table.is_sealed() {
        row.extend_from_slice(&checksum(table, key, payload));
    }
}

pub(super) fn unseal<'a>(table: impl TableId, key: &[u8], row: &'a [u8]) -> Result<&'a [u8]> {
    match row.split_last_chunk() {
        _ if !table.is_sealed() => Ok(row),
        Some((payload, found)) if checksum(table, key, payload) == *found => Ok(payload),
        _ => Err(damaged(table, key, "fails its checksum")),
    }
}
