//! The files that people edit: `config.json` and `genesis.json`.

mod json;
mod settings;

pub use json::{FileError, parse, pretty, read, read_or_set_aside};
pub use settings::{Config, PeerAddress, Ranged, Votes};

pub const CONFIG_FILE: &str = "config.json";
pub const GENESIS_FILE: &str = "genesis.json";
pub const KEYS_DIR: &str = "keys";
pub const PEERS_FILE: &str = "peers.json";

/// The network that needs no setup: fixed target, open store, no fees.
pub const DEV_NETWORK: &str = "dev";
