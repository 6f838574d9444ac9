//! Peers as the other roles see them, and `peers.json`: what the operator added and removed, and
//! the addresses that the node has learnt.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::handle::Api;
use super::request::PeerList;
use crate::chain::Setup;
use crate::config::{self, Config, PEERS_FILE, PeerAddress};
use crate::disk::{Dir, Mode};
use crate::error::Result;
use crate::p2p::{Listed, Listing};
use crate::query::{Answer, Kind, Page};
use crate::signal::{Bell, Published};

const MAX_ADDED: usize = 256;
const MAX_REMOVED: usize = 1_024;

/// After a start, a peer that dials this node has tried again within this time.
const REDIAL_TIME: Duration = Duration::from_secs(16);

pub struct Peers {
    /// For `net`, from the operator.
    pub listed: Published<Listed>,
    /// From `net`, for everyone.
    pub listing: Published<Listing>,
    /// Rings when a role has answered `net`.
    pub answered: Bell,
    in_config: BTreeSet<PeerAddress>,
    /// The uptime until which a peer of the last run may yet come back.
    expected_until: Duration,
    /// Locked while the file is written, so `net`, which must not wait for the disk, never takes
    /// it.
    file: Mutex<PeersFile>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PeersFile {
    added: BTreeSet<PeerAddress>,
    /// Peers that the operator removed. They stay removed even if `config.json` lists them.
    removed: BTreeSet<PeerAddress>,
    learnt: Vec<SocketAddr>,
    /// The node's last run had a peer. With none configured, only this tells a new start that it
    /// may be behind.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    had_peers: bool,
}

impl PeersFile {
    fn listed(&self, in_config: &BTreeSet<PeerAddress>) -> Listed {
        let configured = &(in_config | &self.added) - &self.removed;
        Listed { configured, removed: self.removed.clone() }
    }
}

impl Peers {
    pub fn open(Setup { dir, clock, .. }: &Setup, config: &Config) -> Result<Self> {
        let read = config::read(dir, PEERS_FILE);
        let file: PeersFile = config::or_set_aside(dir, PEERS_FILE, read)?.unwrap_or_default();
        let in_config: BTreeSet<_> = config.peers.iter().cloned().collect();
        for address in in_config.intersection(&file.removed) {
            log::info!("peer {address} is in config.json, but removed until `ting peers add`");
        }
        let listed = file.listed(&in_config);
        let unheard = !listed.configured.is_empty();
        let listing = Listing { learnt: file.learnt.clone(), unheard, ..Listing::default() };
        let soon = clock.uptime() + REDIAL_TIME;
        Ok(Self {
            listed: Published::new(listed),
            listing: Published::new(listing),
            answered: Bell::default(),
            in_config,
            expected_until: if file.had_peers { soon } else { Duration::ZERO },
            file: Mutex::new(file),
        })
    }

    /// A change takes effect only once it is on disk.
    fn edit(&self, dir: &Dir, change: impl FnOnce(&mut PeersFile) -> Answer<()>) -> Answer<()> {
        let mut file = self.file.lock();
        let mut new = file.clone();
        change(&mut new)?;
        if new != *file {
            dir.replace(PEERS_FILE, Mode::Create, &config::pretty(&new))?;
            *file = new;
        }
        let listed = file.listed(&self.in_config);
        if listed != *self.listed.get() {
            self.listed.set(listed);
        }
        Ok(())
    }
}

fn insert(list: &mut BTreeSet<PeerAddress>, address: PeerAddress, limit: usize) -> Answer<()> {
    if list.insert(address) && list.len() > limit {
        let advice = format!("{PEERS_FILE} lists {limit} such peers already, which is the limit");
        return Err(Kind::Invalid.because(advice));
    }
    Ok(())
}

impl Api {
    pub(super) fn peers(&self, page: &Page) -> Answer<PeerList> {
        let listing = self.shared.peers.listing.get();
        Ok(PeerList {
            list: page.of(&listing.peers)?,
            unreachable: listing.unreachable.clone(),
            kept_away: listing.kept_away.clone(),
        })
    }

    pub(super) fn add_peer(&self, address: PeerAddress) -> Answer<()> {
        self.shared.peers.edit(&self.setup.dir, |file| {
            file.removed.remove(&address);
            insert(&mut file.added, address, MAX_ADDED)
        })
    }

    pub(super) fn remove_peer(&self, address: PeerAddress) -> Answer<()> {
        let (peers, listing) = (&self.shared.peers, self.shared.peers.listing.get());
        let met = address.socket().is_some_and(|address| {
            listing.learnt.contains(&address)
                || listing.peers.iter().any(|peer| peer.address == address)
        });
        peers.edit(&self.setup.dir, |file| {
            let listed = peers.in_config.contains(&address) || file.removed.contains(&address);
            if !(file.added.remove(&address) || listed || met) {
                let advice = format!("{address} is not a peer; `ting peers` shows which are");
                return Err(Kind::NotFound.because(advice));
            }
            insert(&mut file.removed, address, MAX_REMOVED)
        })
    }

    /// Whether a peer should soon show transactions that this node lacks.
    pub(super) fn expects_a_peer(&self) -> bool {
        let (peers, listing) = (&self.shared.peers, self.shared.peers.listing.get());
        !listing.heard_of_waiting
            && (!listing.peers.is_empty() || self.setup.clock.uptime() < peers.expected_until)
    }

    /// Writes the learnt addresses, if they have changed.
    pub fn remember_addresses(&self) -> Answer<()> {
        let peers = &self.shared.peers;
        peers.edit(&self.setup.dir, |file| {
            file.learnt.clone_from(&peers.listing.get().learnt);
            file.had_peers = peers.listing.get().heard_of_waiting || self.expects_a_peer();
            Ok(())
        })
    }
}
