//! Signing keys: `keys/NAME.key` holds 32 secret bytes, as hex.

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::json;

use super::Context;
use super::args::Key;
use super::connection::POLL_INTERVAL;
use crate::config::KEYS_DIR;
use crate::disk::{Dir, Mode};
use crate::programs::coin::{SigningKey, public_key};
use crate::protocol::Hash;

pub const DEFAULT_KEY: &str = "default";

const MAX_FILE_BYTES: u64 = 1 << 10;

pub fn key(context: &Context, command: &Key) -> Result<()> {
    let dir = &context.home()?.dir;
    let (name, key) = match command {
        Key::New { name } => (name, create(dir, name)?),
        Key::Show { name } => (name, load(dir, name)?),
    };
    let public_key = Hash(public_key(&key));
    context
        .output
        .report(&json!({ "name": name, "public_key": public_key }), |_| public_key.to_string())
}

fn file(name: &str) -> Result<String> {
    let plain = (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ensure!(plain, "{name:?} is not a key's name: use 1 to 64 letters, digits, `-` and `_`");
    Ok(format!("{KEYS_DIR}/{name}.key"))
}

pub fn read(dir: &Dir, name: &str) -> Result<Option<SigningKey>> {
    let file = file(name)?;
    let Some(bytes) = dir.read(&file, MAX_FILE_BYTES)? else { return Ok(None) };
    // The parser's own message could repeat part of the secret.
    let secret = encoding_rs::UTF_8.decode(&bytes).0.trim().parse::<Hash>();
    let secret = secret.map_err(|_| {
        anyhow!(
            "{} does not hold 64 hex digits; restore it from a backup",
            dir.path(file).display()
        )
    })?;
    Ok(Some(SigningKey::from(secret.0)))
}

pub fn load(dir: &Dir, name: &str) -> Result<SigningKey> {
    read(dir, name)?.with_context(|| {
        format!(
            "there is no key {name:?} in {}; `ting key new {name}` makes one",
            dir.path(KEYS_DIR).display()
        )
    })
}

pub fn create(dir: &Dir, name: &str) -> Result<SigningKey> {
    let file = file(name)?;
    super::connection::check_owner(dir)?;
    dir.create_dir(KEYS_DIR)?;
    // A node may hold the directory's lock, so two of these commands exclude each other here.
    let keys = dir.open(KEYS_DIR, Mode::Read)?;
    while !keys.try_lock()? {
        std::thread::sleep(POLL_INTERVAL);
    }
    ensure!(
        !dir.exists(&file)?,
        "{} exists, and a key is never overwritten; give another name",
        dir.path(&file).display()
    );
    let mut secret = Hash::ZERO;
    getrandom::fill(&mut secret.0)
        .map_err(|error| anyhow!("the system gives no random bytes: {error}"))?;
    dir.replace(file, Mode::CreatePrivate, format!("{secret}\n").as_bytes())?;
    Ok(SigningKey::from(secret.0))
}
