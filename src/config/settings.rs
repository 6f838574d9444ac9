//! The keys of `config.json`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use borsh::{BorshDeserialize, BorshSerialize};
use derive_more::Display;
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::DeserializeFromStr;

use super::DEV_NETWORK;
use crate::programs::coin::CheckedKey;
use crate::protocol::{Genesis, Limits};

const REST_PORT: u16 = 7341;
const P2P_PORT: u16 = 7340;
const PRODUCTION_MIN_FEE: u64 = 1;

/// A tebibyte in MiB: past any machine, and far from overflowing a byte count.
const MAX_MIB: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub db_cache_mib: Ranged<4, MAX_MIB>,
    pub undo_window: u64,
    pub commit_interval_secs: Ranged<1, 300>,
    pub min_free_disk_mib: Ranged<0, { MAX_MIB << 10 }>,
    pub program_cache_mib: Ranged<0, MAX_MIB>,
    pub mempool_mib: Ranged<1, 2048>,
    pub max_peers: Ranged<0, 512>,
    /// `None` leaves it to the network.
    min_fee: Option<u64>,
    #[serde(deserialize_with = "listen_address")]
    pub rest_listen: Option<SocketAddr>,
    pub rest_threads: Ranged<1, 64>,
    /// Names under which a browser may reach a node that listens on loopback.
    pub rest_hosts: Vec<String>,
    /// `None` leaves it to the network; `Some(None)` is `null`, which turns it off.
    #[serde(deserialize_with = "given_listen_address")]
    p2p_listen: Option<Option<SocketAddr>>,
    pub peers: Vec<PeerAddress>,
    /// `None` leaves it to the network.
    discover_peers: Option<bool>,
    pub mine: bool,
    /// An Ed25519 public key.
    pub reward_to: Option<CheckedKey>,
    pub votes: Votes,
    pub durability_log: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            db_cache_mib: Ranged(256),
            undo_window: 43_200,
            commit_interval_secs: Ranged(300),
            min_free_disk_mib: Ranged(512),
            program_cache_mib: Ranged(256),
            mempool_mib: Ranged(32),
            max_peers: Ranged(64),
            min_fee: None,
            rest_listen: Some((Ipv4Addr::LOCALHOST, REST_PORT).into()),
            rest_threads: Ranged(2),
            rest_hosts: vec![],
            p2p_listen: None,
            peers: vec![],
            discover_peers: None,
            mine: false,
            reward_to: None,
            votes: Votes::default(),
            durability_log: None,
        }
    }
}

impl Config {
    /// For a directory that nothing is written to.
    pub fn for_reading(self) -> Self {
        Self { min_free_disk_mib: Ranged(0), durability_log: None, ..self }
    }

    pub fn min_fee(&self, genesis: &Genesis) -> u64 {
        self.min_fee.unwrap_or(if genesis.name == DEV_NETWORK { 0 } else { PRODUCTION_MIN_FEE })
    }

    /// Whether addresses are learnt from peers, dialled and passed on.
    pub fn discover_peers(&self, genesis: &Genesis) -> bool {
        self.discover_peers.unwrap_or(genesis.name != DEV_NETWORK)
    }

    pub fn p2p_listen(&self, genesis: &Genesis) -> Option<SocketAddr> {
        let host =
            if genesis.name == DEV_NETWORK { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
        self.p2p_listen.unwrap_or(Some((host, P2P_PORT).into()))
    }
}

fn listen_address<'de, D: Deserializer<'de>>(json: D) -> Result<Option<SocketAddr>, D::Error> {
    let parse = |text: String| {
        text.replace("localhost:", "127.0.0.1:").parse().map_err(|_| {
            let advice = "give an IP address and a port, such as \"127.0.0.1:7341\", or null";
            serde::de::Error::custom(format!("{text:?} is not an address to listen on; {advice}"))
        })
    };
    <Option<String> as Deserialize>::deserialize(json)?.map(parse).transpose()
}

fn given_listen_address<'de, D: Deserializer<'de>>(
    json: D,
) -> Result<Option<Option<SocketAddr>>, D::Error> {
    listen_address(json).map(Some)
}

/// A whole number from `MIN` to `MAX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct Ranged<const MIN: u64, const MAX: u64>(u64);

impl<const MIN: u64, const MAX: u64> Ranged<MIN, MAX> {
    pub fn get(self) -> u64 {
        self.0
    }

    /// The number, taken as MiB.
    pub fn bytes(self) -> u64 {
        self.0 << 20
    }
}

impl<const MIN: u64, const MAX: u64> TryFrom<u64> for Ranged<MIN, MAX> {
    type Error = String;

    fn try_from(number: u64) -> Result<Self, String> {
        match (MIN..=MAX).contains(&number) {
            true => Ok(Self(number)),
            false => Err(format!("{number} is outside its range, {MIN} to {MAX}")),
        }
    }
}

/// The limits that this node's blocks vote for. One left out is 0, a vote to keep it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Votes {
    pub compute: u64,
    pub state: u64,
    pub data: u64,
    pub growth: u64,
}

impl From<Votes> for Limits {
    fn from(Votes { compute, state, data, growth }: Votes) -> Self {
        Self { compute, state, data, growth }
    }
}

/// `host:port`, where the host is a name or an IP address.
#[derive(
    Debug,
    Clone,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Display,
    Serialize,
    DeserializeFromStr,
    BorshSerialize,
    BorshDeserialize,
)]
pub struct PeerAddress(String);

impl PeerAddress {
    /// `None` if the host is a name.
    pub fn socket(&self) -> Option<SocketAddr> {
        self.0.parse().ok()
    }
}

impl FromStr for PeerAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let named = text.rsplit_once(':').is_some_and(|(host, port)| {
            let letter = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            (1..=253).contains(&host.len())
                && host.chars().all(letter)
                && port.parse::<u16>().is_ok()
        });
        match named || text.parse::<SocketAddr>().is_ok() {
            true => Ok(Self(text)),
            false => Err(format!("{text:?} is not HOST:PORT, such as \"node.example:{P2P_PORT}\"")),
        }
    }
}

impl From<SocketAddr> for PeerAddress {
    fn from(address: SocketAddr) -> Self {
        Self(address.to_string())
    }
}
