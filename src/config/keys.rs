//! Signing keys: `keys/NAME.key` holds 32 secret bytes, as hex.

use super::FileError;
use crate::disk::Dir;
use crate::programs::coin::SigningKey;
use crate::protocol::Hash;

const MAX_FILE_BYTES: u64 = 1 << 10;

/// `None` if there is no such file.
pub fn read_key(dir: &Dir, file: &str) -> Result<Option<SigningKey>, FileError> {
    let Some(bytes) = dir.read(file, MAX_FILE_BYTES)? else { return Ok(None) };
    // The parser's own message could repeat part of the secret.
    let secret = encoding_rs::UTF_8.decode(&bytes).0.trim().parse::<Hash>().map_err(|_| {
        FileError::Malformed {
            path: dir.path(file),
            cause: "it does not hold 64 hex digits; restore it from a backup".into(),
        }
    })?;
    Ok(Some(SigningKey::from(secret.0)))
}
