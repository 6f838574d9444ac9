//! `ting key`.

use anyhow::{Result, anyhow, ensure};
use serde_json::json;

use super::Context;
use super::args::Key;
use super::connection::POLL_INTERVAL;
use super::output::table;
use crate::config::{
    KEYS_DIR, KEYS_LOCK_FILE, key_file, list_keys, load_key, read_key, reward_warning,
};
use crate::disk::{Dir, Mode};
use crate::node::{Home, Lock};
use crate::programs::coin::{CheckedKey, SigningKey, public_key};
use crate::protocol::Hash;

pub const DEFAULT_KEY: &str = "default";

pub fn key(context: &Context, command: &Key) -> Result<()> {
    let Home { dir, config, network, .. } = &context.home()?;
    let (name, key) = match command {
        Key::List => return list(context, dir),
        Key::New { name } => {
            if let Some(key) = config.reward_to
                && reward_warning(dir, &network.genesis, key).is_some()
            {
                log::warn!("rewards still go to {key} (reward_to), which is not in keys/");
            }
            (name, create(dir, name)?)
        }
        Key::Show { name } => (name, public(dir, name)?),
    };
    context.output.report(&json!({ "name": name, "public_key": key }), |_| key.to_string())
}

fn list(context: &Context, dir: &Dir) -> Result<()> {
    let keys = list_keys(dir)?.into_iter().map(|name| Ok((public(dir, &name)?, name)));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let items: Vec<_> =
        keys.iter().map(|(key, name)| json!({ "name": name, "public_key": key })).collect();
    let rows = keys.iter().map(|(key, name)| [name.clone(), key.to_string()]);
    let report = json!({ "items": items, "next": null });
    context.output.report(&report, |_| table(["NAME", "PUBLIC KEY"], rows))
}

pub fn public(dir: &Dir, name: &str) -> Result<CheckedKey> {
    Ok(CheckedKey(public_key(&load_key(dir, name)?)))
}

/// A public key, or the name of one of the node's own.
pub fn resolve(dir: &Dir, text: &str) -> Result<CheckedKey> {
    let text = text.trim();
    let not_a_key = match text.parse() {
        Ok(key) => return Ok(key),
        Err(problem) => problem,
    };
    match key_file(text).ok().map(|file| read_key(dir, &file)).transpose()?.flatten() {
        Some(key) => Ok(CheckedKey(public_key(&key))),
        None if text.len() < 48 => {
            Err(anyhow!("{text:?} is neither a public key nor a name that `ting key list` shows"))
        }
        None => Err(anyhow!("{text:?} is no public key: {not_a_key}")),
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow!("the system gives no random bytes: {error}"))?;
    Ok(bytes)
}

pub fn create(dir: &Dir, name: &str) -> Result<CheckedKey> {
    let file = key_file(name)?;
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
    let secret = Hash(random()?);
    dir.replace(file, Mode::CreatePrivate, format!("{secret}\n").as_bytes())?;
    Ok(CheckedKey(public_key(&SigningKey::from(secret.0))))
}
