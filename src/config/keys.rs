//! Signing keys: `keys/NAME.key` holds 32 secret bytes, as hex.

use anyhow::{Context as _, ensure};

use super::{DEV_NETWORK, FileError, KEYS_DIR, KEYS_LOCK_FILE};
use crate::disk::Dir;
use crate::programs::coin::{CheckedKey, SigningKey};
use crate::protocol::{Genesis, Hash};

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

/// The file of the key with this name.
pub fn key_file(name: &str) -> anyhow::Result<String> {
    let is_plain = (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ensure!(is_plain, "{name:?} is not a key's name: use 1 to 64 letters, digits, `-` and `_`");
    Ok(format!("{KEYS_DIR}/{name}.key"))
}

/// The key with this name. A name that has none is an error too.
pub fn load_key(dir: &Dir, name: &str) -> anyhow::Result<SigningKey> {
    read_key(dir, &key_file(name)?)?.with_context(|| {
        let keys = dir.path(KEYS_DIR);
        format!("there is no key {name:?} in {}; `ting key new {name}` makes one", keys.display())
    })
}

/// The names of all keys, in order.
pub fn list_keys(dir: &Dir) -> crate::error::Result<Vec<String>> {
    let files = dir.list(KEYS_DIR)?;
    Ok(files.iter().filter_map(|file| file.strip_suffix(".key")).map(String::from).collect())
}

/// Why coins that are mined for this key may be lost. A key that was never here is no such reason:
/// it may be kept offline.
pub fn reward_warning(dir: &Dir, genesis: &Genesis, reward_to: CheckedKey) -> Option<String> {
    // `ting init` makes a key on every network but this one, and making a key leaves the lock file.
    let had_keys = genesis.name != DEV_NETWORK || dir.exists(KEYS_LOCK_FILE).unwrap_or(false);
    (had_keys && list_keys(dir).unwrap_or_default().is_empty()).then(|| {
        format!(
            "reward_to is {reward_to}, but {} is gone or empty, so its rewards cannot be spent from here. Restore it \
             from a backup. If the key is kept elsewhere, `ting key new` ends this warning",
            dir.path(KEYS_DIR).display()
        )
    })
}
