//! The addresses to dial: the operator's, and those learnt from peers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use super::links::{Identity, Link};
use super::scope::{Host, Scope, canonical, may_name, provider};
use super::wire::{MAX_ADDRESSES, Message};
use super::{Machine, Offence, PeerId, unasked};
use crate::config::PeerAddress;

const MAX_LEARNT: usize = 1_024;
/// How many addresses that have never answered one peer may add, so that it cannot fill the book.
const LEARNT_PER_SOURCE: usize = 64;
const LEARNT_LINKS: usize = 8;
const LEARNT_DIAL_INTERVAL: Duration = Duration::from_millis(500);
/// The pause before a redial starts here, and doubles up to one of the two below.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const CONFIGURED_PAUSE: Duration = Duration::from_secs(15);
const LEARNT_PAUSE: Duration = Duration::from_secs(600);

/// What the operator has said about addresses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Listed {
    pub configured: BTreeSet<PeerAddress>,
    /// Neither dialled nor learnt again.
    pub removed: BTreeSet<PeerAddress>,
}

#[derive(Default)]
pub(super) struct Book {
    pub configured: BTreeMap<PeerAddress, Entry>,
    pub learnt: BTreeMap<SocketAddr, Entry>,
    removed: BTreeSet<PeerAddress>,
    dial_learnt_at: Duration,
}

#[derive(Default)]
pub(super) struct Entry {
    /// Who answered there last.
    pub identity: Option<Identity>,
    /// Why the last connection failed or ended.
    pub error: Option<String>,
    source: Option<Host>,
    link: Option<PeerId>,
    failures: u32,
    retry_at: Duration,
    /// The operator has just asked for it, which outweighs a ban.
    pardon: bool,
}

impl Book {
    pub fn new(remembered: &[SocketAddr]) -> Self {
        let usable = remembered.iter().filter(|address| Scope::of(address.ip()).is_some());
        let learnt = usable.take(MAX_LEARNT).map(|address| (*address, Entry::default())).collect();
        Self { learnt, ..Self::default() }
    }

    fn entry(&mut self, address: &PeerAddress) -> Option<&mut Entry> {
        self.configured.get_mut(address).or_else(|| self.learnt.get_mut(&address.socket()?))
    }

    pub fn learn(&mut self, address: SocketAddr, source: Host) {
        let name = PeerAddress::from(address);
        if self.removed.contains(&name) || self.entry(&name).is_some() {
            return;
        }
        let unproven = |entry: &&Entry| entry.source == Some(source) && entry.identity.is_none();
        if self.learnt.values().filter(unproven).count() >= LEARNT_PER_SOURCE {
            return;
        }
        if self.learnt.len() >= MAX_LEARNT {
            // The address with the most failures makes way. One that has ever answered is allowed
            // 12 more.
            let badness = |entry: &Entry| {
                entry.failures.saturating_sub(if entry.identity.is_some() { 12 } else { 0 })
            };
            let idle = self.learnt.iter().filter(|(_, entry)| entry.link.is_none());
            match idle.map(|(address, entry)| (badness(entry), *address)).max() {
                Some((1.., worst)) => self.learnt.remove(&worst),
                _ => return,
            };
        }
        self.learnt.insert(address, Entry { source: Some(source), ..Entry::default() });
    }

    pub fn take_pardon(&mut self, address: &PeerAddress) -> bool {
        self.entry(address).is_some_and(|entry| std::mem::take(&mut entry.pardon))
    }

    pub fn reached(&mut self, address: &PeerAddress, identity: Identity) {
        if let Some(entry) = self.entry(address) {
            (entry.identity, entry.failures) = (Some(identity), 0);
        }
    }

    /// Notes that a connection has failed or ended, and when to dial again. `chance`, from 0 to 1,
    /// spreads the redials of nodes that lost a peer together.
    pub fn lost(&mut self, at: &PeerAddress, id: PeerId, cause: &str, now: Duration, chance: f64) {
        let configured = self.configured.contains_key(at);
        let Some(entry) = self.entry(at).filter(|entry| entry.link == Some(id)) else { return };
        if configured && entry.failures == 1 {
            log::info!("cannot connect to peer {at}, and will keep trying: {cause}");
        }
        let longest = if configured { CONFIGURED_PAUSE } else { LEARNT_PAUSE };
        let pause = (FIRST_PAUSE * (1 << entry.failures.min(16))).min(longest);
        entry.retry_at = now + pause.mul_f64(0.75 + chance / 4.0);
        entry.failures = entry.failures.saturating_add(1);
        (entry.link, entry.error) = (None, Some(cause.into()));
    }

    pub fn is_configured(&self, link: &Link) -> bool {
        self.configured.values().any(|entry| entry.identity == Some(link.identity))
    }
}

impl Machine {
    /// The connections that are kept for learnt addresses, so that those who dial in cannot take all.
    pub(super) fn learnt_slots(&self) -> usize {
        if self.settings.discover { LEARNT_LINKS.min(self.settings.max_peers / 2) } else { 0 }
    }

    /// Whether an entry leads to a peer that is connected, in either direction, or to this node.
    pub(super) fn is_linked(&self, entry: &Entry) -> bool {
        entry.identity.is_some_and(|identity| {
            identity.1 == self.settings.node
                || self.peers.values().any(|peer| peer.link.identity == identity)
        })
    }

    /// The configured addresses, but for this node's own: one list may serve a whole network.
    pub(super) fn configured_others(&self) -> impl Iterator<Item = (&PeerAddress, &Entry)> {
        let is_own = |entry: &Entry| entry.identity.is_some_and(|it| it.1 == self.settings.node);
        self.book.configured.iter().filter(move |(_, entry)| !is_own(entry))
    }

    pub(super) fn dial(&mut self) {
        let learnt_is_due = self.now >= self.book.dial_learnt_at;
        if learnt_is_due {
            self.book.dial_learnt_at = self.now + LEARNT_DIAL_INTERVAL;
        }
        let is_due = |entry: &Entry| {
            entry.link.is_none() && self.now >= entry.retry_at && !self.is_linked(entry)
        };
        let configured = self.book.configured.iter().filter(|(_, entry)| is_due(entry));
        let mut due: Vec<_> = configured.map(|(address, _)| address.clone()).collect();

        if learnt_is_due {
            let learnt = || self.book.learnt.iter();
            let open: Vec<_> = learnt().filter(|(_, entry)| entry.link.is_some()).collect();
            let is_new = |address: SocketAddr| {
                let range = provider(address.ip());
                open.iter().all(|(other, _)| range.is_none() || provider(other.ip()) != range)
                    && self.peers.values().all(|peer| peer.link.advertised != Some(address))
            };
            if open.len() < self.learnt_slots()
                && self.connections() + due.len() < self.settings.max_peers
            {
                let choices = learnt().filter(|(at, entry)| is_due(entry) && is_new(**at));
                let choices: Vec<_> = choices.map(|(address, _)| *address).collect();
                due.extend(self.rng.choice(choices).map(PeerAddress::from));
            }
        }
        for address in due {
            let attempt = self.book.entry(&address).map_or(0, |entry| entry.failures);
            let id = self.open(address.clone(), attempt);
            if let Some(entry) = self.book.entry(&address) {
                entry.link = Some(id);
            }
        }
    }

    pub(super) fn relist(&mut self, Listed { configured, removed }: Listed) {
        let reason = "the operator removed the peer";
        let book = &mut self.book;
        let newly: Vec<_> =
            removed.difference(&book.removed).filter_map(|at| at.socket()).collect();
        let mut gone: Vec<_> = newly.iter().filter_map(|at| book.learnt.remove(at)).collect();
        let dropped = book.configured.extract_if(.., |address, _| !configured.contains(address));
        gone.extend(dropped.map(|(_, entry)| entry));
        book.removed = removed;
        for address in configured {
            let learnt = address.socket().and_then(|address| book.learnt.remove(&address));
            book.configured.entry(address).or_insert_with(|| Entry {
                pardon: true,
                retry_at: Duration::ZERO,
                failures: 0,
                ..learnt.unwrap_or_default()
            });
        }
        gone.iter().filter_map(|entry| entry.link).for_each(|id| self.close(id, reason));
        let unwanted = |link: &Link| {
            gone.iter().any(|entry| entry.identity == Some(link.identity))
                || newly.iter().any(|at| *at == link.address || Some(*at) == link.advertised)
        };
        self.close_all(unwanted, reason);
    }

    /// Answers a request for addresses, with only those of connected nodes that have agreed to it.
    pub(super) fn share_addresses(&mut self, id: PeerId) {
        let Some(asker) = self.peers.get(&id).map(|peer| &peer.link) else { return };
        let others = self.peers.values().filter(|peer| peer.link.identity != asker.identity);
        let addresses = others
            .filter_map(|peer| peer.link.advertised)
            .filter(|address| self.settings.discover && may_name(asker.address.ip(), address));
        self.send(id, Message::Addresses(addresses.take(MAX_ADDRESSES).collect()));
    }

    pub(super) fn learn_addresses(
        &mut self,
        id: PeerId,
        addresses: &[SocketAddr],
    ) -> Result<(), Offence> {
        let Some(link) = self.peers.get_mut(&id).map(|peer| &mut peer.link) else { return Ok(()) };
        if !std::mem::take(&mut link.awaits_addresses) {
            return Err(unasked("addresses"));
        }
        for address in addresses.iter().filter(|address| may_name(link.address.ip(), address)) {
            self.book.learn(canonical(*address), link.host);
        }
        Ok(())
    }
}
