//! What the machine shows of itself.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Machine, Peer};
use crate::protocol::BlockId;
use crate::warning::Warning;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Listing {
    pub peers: Vec<PeerInfo>,
    /// The configured peers that are not connected.
    pub unreachable: Vec<Absent>,
    pub kept_away: Vec<Absent>,
    /// The addresses to remember.
    pub learnt: Vec<SocketAddr>,
    /// Peers are configured, and none of them has yet shown what it has.
    pub unheard: bool,
    /// Some peer has had time to show what waits in its mempool.
    pub heard_of_waiting: bool,
    /// By the peers that this node dialled, its clock is slow.
    pub slow_clock: bool,
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerInfo {
    pub address: SocketAddr,
    pub inbound: bool,
    pub configured: bool,
    /// The height of the tip that the peer claims.
    pub height: u64,
    pub tip: BlockId,
    pub ping_ms: Option<u64>,
    pub connected_secs: u64,
    pub blocks_received: u64,
    /// The last block of this node's that it refused, and why.
    pub refusal: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absent {
    pub address: String,
    pub reason: String,
}

impl Machine {
    pub fn listing(&self) -> Listing {
        let info = |Peer { link, tip, supply, .. }: &Peer| PeerInfo {
            address: link.address,
            inbound: link.dialled.is_none(),
            configured: self.book.is_configured(link),
            height: tip.block.height,
            tip: tip.block.id,
            ping_ms: link.round_trip.map(|time| time.as_millis() as u64),
            connected_secs: (self.now - link.began).as_secs(),
            blocks_received: supply.delivered_blocks,
            refusal: link.refusal.clone(),
        };
        let unreachable = self.book.configured.iter().filter(|(_, entry)| !self.is_linked(entry));
        let unreachable = unreachable.map(|(address, entry)| Absent {
            address: address.to_string(),
            reason: entry.error.clone().unwrap_or_else(|| "it is being dialled".into()),
        });
        let bans = self.links.bans.iter().filter(|(_, (until, _))| *until > self.now);
        let bans =
            bans.map(|(host, (_, why))| Absent { address: host.to_string(), reason: why.clone() });
        Listing {
            peers: self.peers.values().map(info).collect(),
            unreachable: unreachable.collect(),
            kept_away: bans.collect(),
            learnt: self.book.learnt.keys().copied().collect(),
            unheard: !self.heard && self.configured_others().next().is_some(),
            heard_of_waiting: self.heard_of_waiting,
            slow_clock: self.slow_clock.is_some_and(|(_, dialled)| dialled),
            warnings: self.warnings(),
        }
    }
}
