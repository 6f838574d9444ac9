//! The files that people edit: `config.json` and `genesis.json`.

mod json;
mod keys;
mod settings;

pub use json::{
    CORRUPT, FileError, MAX_FILE_BYTES, compression, or_set_aside, parse, pretty, read, set_aside,
};
pub use keys::{key_file, list_keys, load_key, read_key, reward_warning};
pub use settings::{Config, PeerAddress};

pub const CONFIG_FILE: &str = "config.json";
pub const GENESIS_FILE: &str = "genesis.json";
pub const KEYS_DIR: &str = "keys";
pub const KEYS_LOCK_FILE: &str = "keys.lock";
pub const PEERS_FILE: &str = "peers.json";

/// The network that needs no setup: fixed target, open store, no fees.
pub const DEV_NETWORK: &str = "dev";
