//! `ting key`.

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::json;

use super::Context;
use super::args::Key;
use super::connection::POLL_INTERVAL;
use crate::config::{KEYS_DIR, KEYS_LOCK_FILE, read_key};
use crate::disk::{Dir, Mode};
use crate::node::Lock;
use crate::programs::coin::{SigningKey, public_key};
use crate::protocol::Hash;

pub const DEFAULT_KEY: &str = "default";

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
    Ok(read_key(dir, &file(name)?)?)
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
    let _lock = loop {
        match Lock::try_take_named(dir, KEYS_LOCK_FILE)? {
            Some(lock) => break lock,
            None => std::thread::sleep(POLL_INTERVAL),
        }
    };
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
