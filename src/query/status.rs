//! The node's status.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::votes::Voting;
use crate::chain::{Recovery, Summary};
use crate::execute::Network;
use crate::protocol::{BlockId, ChainId, Hash, Limits, Work};
use crate::store::{FORMAT, Reorganization};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub running: bool,
    pub version: String,
    pub storage_format: u32,
    pub chain_id: ChainId,
    pub network: String,
    pub marks: Vec<BlockId>,
    pub height: u64,
    pub tip: BlockId,
    pub work: Work,
    pub state_root: Hash,
    pub records: u64,
    pub limits: Limits,
    /// `None` if the headers cannot be read.
    pub votes: Option<Voting>,
    pub best_header_height: u64,
    pub settled_height: u64,
    pub held_headers: u64,
    pub undo_pruned: u64,
    pub replaying: Option<Replaying>,
    pub reorganization: Option<Reorganization>,
    pub warnings: Vec<String>,
    pub peers: u64,
    pub mempool: u64,
    /// What this node asks for a plain transfer.
    pub min_fee: u64,
    pub durability: Durability,
    pub recovery: Recovery,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replaying {
    pub height: u64,
    pub target_height: u64,
    pub fork_height: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durability {
    pub forced_height: u64,
    pub unforced_commits: u64,
    pub seconds_since_forced: u64,
}

/// What the status takes from roles other than the chain.
#[derive(Debug, Clone, Default)]
pub struct Live {
    pub running: bool,
    pub uptime: Duration,
    pub replay_height: u64,
    pub peers: u64,
    pub mempool: u64,
    pub min_fee: u64,
    pub own_votes: Limits,
    /// Every warning, the chain's included.
    pub warnings: Vec<String>,
}

pub fn status(network: &Network, chain: &Summary, live: Live) -> Status {
    let (metadata, forcing) = (&chain.metadata, &chain.forcing);
    Status {
        running: live.running,
        version: env!("CARGO_PKG_VERSION").into(),
        storage_format: FORMAT,
        chain_id: network.chain_id,
        network: network.genesis.name.clone(),
        marks: chain.marks.clone(),
        height: metadata.tip.height,
        tip: metadata.tip.id,
        work: chain.work,
        state_root: metadata.state_root,
        records: metadata.records,
        limits: chain.limits,
        votes: Voting::of(&network.genesis, chain, live.own_votes),
        best_header_height: chain.best_header.height,
        settled_height: metadata.settled_height,
        held_headers: chain.held_headers,
        undo_pruned: metadata.undo_pruned,
        replaying: chain.replay.map(|job| Replaying {
            height: live.replay_height,
            target_height: job.top.height,
            fork_height: job.fork_height,
        }),
        reorganization: metadata.reorganization,
        warnings: live.warnings,
        peers: live.peers,
        mempool: live.mempool,
        min_fee: live.min_fee,
        durability: Durability {
            forced_height: forcing.forced_height,
            unforced_commits: forcing.unforced_commits,
            seconds_since_forced: live.uptime.saturating_sub(forcing.forced_at).as_secs(),
        },
        recovery: chain.recovery.clone(),
    }
}
