//! Connections: who is let in, the handshake, pings, and keeping offenders away.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::scope::{Host, Scope, canonical, may_name};
use super::wire::{Hello, MAGIC, Message, VERSION, printable_reason};
use super::{Action, Machine, Offence, Peer, PeerId, Read, TIMEOUT, unasked};
use crate::config::PeerAddress;
use crate::store::BlockKey;

/// From the dial or the accept to the other side's hello.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const INBOUND_PER_HOST: usize = 4;
const BAN_TIME: Duration = Duration::from_secs(600);
const MAX_BANS: usize = 4_096;

/// One running node, by its address and its random number. The number alone could be copied.
pub(super) type Identity = (IpAddr, u64);

#[derive(Default)]
pub(super) struct Links {
    last_id: usize,
    opening: BTreeMap<PeerId, Opening>,
    /// Until when each offender is kept away, and what for.
    pub bans: BTreeMap<Host, (Duration, Offence)>,
}

/// A connection whose hello has not come.
struct Opening {
    dialled: Option<PeerAddress>,
    /// Not known while a dial is under way.
    address: Option<SocketAddr>,
    began: Duration,
}

pub(super) struct Link {
    pub address: SocketAddr,
    /// The address that this node dialled. `None` if the peer dialled in.
    pub dialled: Option<PeerAddress>,
    pub host: Host,
    pub identity: Identity,
    /// Where it listens, if others may know.
    pub advertised: Option<SocketAddr>,
    pub began: Duration,
    pub awaits_addresses: bool,
    pub round_trip: Option<Duration>,
    /// The last block that it refused, and why.
    pub refusal: Option<String>,
    ping_at: Duration,
    ping: Option<(u64, Duration)>,
}

impl Link {
    pub fn pong(&mut self, number: u64, now: Duration) -> Result<(), Offence> {
        let (_, sent) = self.ping.take_if(|ping| ping.0 == number).ok_or(unasked("a pong"))?;
        self.round_trip = Some(now - sent);
        Ok(())
    }

    pub fn refused(&mut self, block: BlockKey, reason: &str) {
        let refusal = format!("{block}: {}", printable_reason(reason));
        // Only the first is logged, or a peer could fill the log.
        if self.refusal.is_none() {
            log::info!("peer {} refuses {refusal}", self.address);
        }
        self.refusal = Some(refusal);
    }

    /// Anyone can dial in as often as they like, so only connections that this node dialled are
    /// worth a line in the log.
    fn log_level(&self) -> log::Level {
        if self.dialled.is_some() { log::Level::Info } else { log::Level::Debug }
    }
}

impl Machine {
    pub fn new_id(&mut self) -> PeerId {
        self.links.last_id += 1;
        PeerId(self.links.last_id)
    }

    pub(super) fn connections(&self) -> usize {
        self.peers.len() + self.links.opening.len()
    }

    pub(super) fn open(&mut self, address: PeerAddress, attempt: u32) -> PeerId {
        let (peer, dialled) = (self.new_id(), Some(address.clone()));
        self.links.opening.insert(peer, Opening { dialled, address: None, began: self.now });
        self.actions.push(Action::Dial { peer, address, attempt });
        peer
    }

    pub(super) fn accepted(&mut self, id: PeerId, address: SocketAddr) {
        let opening = self.links.opening.values().filter(|link| link.dialled.is_none());
        let open = self.peers.values().filter(|peer| peer.link.dialled.is_none());
        let inbound: Vec<_> = (opening.filter_map(|link| link.address.map(Host::of)))
            .chain(open.map(|peer| peer.link.host))
            .collect();
        let (host, most) = (Host::of(canonical(address)), self.settings.max_peers);
        let full = self.connections() >= most || inbound.len() >= most - self.learnt_slots();
        self.links.opening.insert(id, Opening { dialled: None, address: None, began: self.now });
        if full {
            self.close(id, "the node has as many peers as it takes");
        } else if inbound.iter().filter(|other| **other == host).count() >= INBOUND_PER_HOST {
            self.close(id, "too many connections come from one address");
        } else {
            self.connected(id, address);
        }
    }

    pub(super) fn connected(&mut self, id: PeerId, address: SocketAddr) {
        let Some(opening) = self.links.opening.get_mut(&id) else { return };
        let address = *opening.address.insert(canonical(address));
        if opening.dialled.as_ref().is_some_and(|dialled| self.book.take_pardon(dialled)) {
            self.links.bans.remove(&Host::of(address));
        }
        if self.turn_away(id, Host::of(address)) {
            return;
        }
        let listen = self.settings.listen;
        let reachable = |at: SocketAddr| at.ip().is_unspecified() || may_name(address.ip(), &at);
        let hello = Hello {
            magic: MAGIC,
            version: VERSION,
            chain_id: self.settings.chain_id,
            node: self.settings.node,
            port: listen.map_or(0, |at| at.port()),
            advertise: self.settings.discover && listen.is_some_and(reachable),
            tip: self.own_tip(),
        };
        self.send(id, Message::Hello(hello));
    }

    /// The connections that this node has sent its hello to. That named a tip, so they must hear of
    /// a new one even before their own hello has come.
    pub(super) fn greeted_ids(&self) -> impl Iterator<Item = PeerId> {
        let opening = self.links.opening.iter().filter(|(_, link)| link.address.is_some());
        opening.map(|(id, _)| *id).chain(self.peers.keys().copied())
    }

    /// Closes a connection if its host is being kept away.
    fn turn_away(&mut self, id: PeerId, host: Host) -> bool {
        let ban = self.links.bans.get(&host).filter(|(until, _)| *until > self.now);
        let reason = ban.map(|(_, offence)| format!("kept away for a while: {offence}"));
        reason.inspect(|reason| self.close(id, reason)).is_some()
    }

    /// Takes a connection's first message.
    pub(super) fn greeted(&mut self, id: PeerId, message: Message) -> Result<(), Offence> {
        let Some(Opening { dialled, address: Some(address), .. }) = self.links.opening.get(&id)
        else {
            return Ok(());
        };
        let (dialled, address) = (dialled.clone(), *address);
        match message {
            Message::Hello(hello) if hello.chain_id != self.settings.chain_id => {
                let (ours, theirs) = (self.settings.chain_id, hello.chain_id);
                let reason = format!("the two nodes are on different chains, {ours} and {theirs}");
                self.close(id, &reason);
            }
            Message::Hello(hello) => self.welcome(id, dialled, address, &hello),
            Message::Goodbye(reason) => self.dismissed(id, &reason),
            _ => return Err("its first message is not a hello".into()),
        }
        Ok(())
    }

    fn welcome(&mut self, id: PeerId, dialled: Option<PeerAddress>, at: SocketAddr, hello: &Hello) {
        let (identity, mut listens) = ((at.ip(), hello.node), at);
        if let Some(dialled) = &dialled {
            self.book.reached(dialled, identity);
        } else if hello.port != 0 {
            listens.set_port(hello.port);
        }
        if hello.node == self.settings.node {
            return self.close(id, "the node has dialled itself");
        }
        let host = Host::of(listens);
        if self.turn_away(id, host) {
            return;
        }
        let may_be_named = hello.advertise && hello.port != 0 && Scope::of(at.ip()).is_some();
        let link = Link {
            address: at,
            dialled,
            host,
            identity,
            advertised: may_be_named.then_some(listens),
            began: self.now,
            awaits_addresses: false,
            round_trip: None,
            refusal: None,
            ping_at: self.now,
            ping: None,
        };
        log::log!(link.log_level(), "peer {at} is connected, at height {}", hello.tip.block.height);
        if let Some(address) = link.advertised.filter(|_| self.settings.discover) {
            self.book.learn(address, host);
        }
        let (talk, supply, offers, early, refused_tip) = Default::default();
        let peer = Peer { link, tip: hello.tip, talk, supply, offers, early, refused_tip };
        self.links.opening.remove(&id);
        self.peers.insert(id, peer);
        self.close_twin(identity);
    }

    /// Of two connections to one node, the dialler closes one. If each dialled the other, the
    /// node with the higher number does, so that they do not both.
    fn close_twin(&mut self, identity: Identity) {
        let twins = || self.peers.iter().filter(|(_, peer)| peer.link.identity == identity);
        let dialled: Vec<_> =
            twins().filter(|(_, peer)| peer.link.dialled.is_some()).map(|(id, _)| *id).collect();
        let yields = twins().count() > dialled.len() && self.settings.node > identity.1;
        for id in dialled.into_iter().skip(usize::from(!yields)) {
            self.close(id, "the two nodes are connected already");
        }
    }

    pub(super) fn keep_links(&mut self) {
        let now = self.now;
        let slow = self.links.opening.iter().filter(|(_, link)| now >= link.began + HANDSHAKE_TIME);
        let silent = self.peers.iter().filter(|(_, peer)| {
            let ping = peer.link.ping.map(|(_, sent)| sent);
            [ping, peer.talk.waits_since(), peer.supply.waits_since(), peer.offers.waits_since()]
                .into_iter()
                .any(|since| since.is_some_and(|since| now >= since + TIMEOUT))
        });
        let late: Vec<_> = slow.map(|(id, _)| *id).chain(silent.map(|(id, _)| *id)).collect();
        late.into_iter().for_each(|id| self.close(id, "no answer came in time"));

        // With each ping, the node also repeats what may have been missed: it announces its pool,
        // asks for addresses, and may ask for single blocks again.
        let due = |peer: &Peer| peer.link.ping.is_none() && now >= peer.link.ping_at;
        for (&id, peer) in self.peers.iter_mut().filter(|(_, peer)| due(peer)) {
            let (link, number) = (&mut peer.link, self.rng.u64(..));
            (link.ping, link.ping_at) = (Some((number, now)), now + PING_INTERVAL);
            self.actions.push(Action::Send(id, Message::Ping(number)));
            self.actions.push(Action::Serve(id, Read::Pool));
            if self.settings.discover && link.dialled.is_some() && !link.awaits_addresses {
                link.awaits_addresses = true;
                self.actions.push(Action::Send(id, Message::GetAddresses));
            }
            peer.supply.tried.clear();
        }
    }

    pub(super) fn punish(&mut self, id: PeerId, offence: &str) {
        let opening = self.links.opening.get(&id).and_then(|link| link.address).map(Host::of);
        if let Some(host) = self.peers.get(&id).map(|peer| peer.link.host).or(opening) {
            self.ban(host, offence);
            self.close(id, offence);
        }
    }

    /// Drops a host's connections, and keeps it away.
    pub(super) fn ban(&mut self, host: Host, offence: &str) {
        let (bans, now) = (&mut self.links.bans, self.now);
        bans.retain(|_, (until, _)| *until > now);
        if bans.insert(host, (now + BAN_TIME, printable_reason(offence))).is_none() {
            log::warn!("peer {host} is dropped, and kept away for 10 minutes: {offence}");
        }
        let oldest = bans.iter().min_by_key(|(_, (until, _))| *until).map(|(host, _)| *host);
        if let Some(oldest) = oldest.filter(|_| bans.len() > MAX_BANS) {
            bans.remove(&oldest);
        }
        self.close_all(|link| link.host == host, &format!("kept away for a while: {offence}"));
    }

    pub(super) fn close_all(&mut self, unwanted: impl Fn(&Link) -> bool, reason: &str) {
        let peers = self.peers.iter().filter(|(_, peer)| unwanted(&peer.link));
        let ids: Vec<_> = peers.map(|(id, _)| *id).collect();
        ids.into_iter().for_each(|id| self.close(id, reason));
    }

    pub(super) fn close(&mut self, id: PeerId, reason: &str) {
        if self.peers.contains_key(&id) || self.links.opening.contains_key(&id) {
            self.send(id, Message::Goodbye(printable_reason(reason)));
            self.actions.push(Action::Close(id));
            self.forget(id, reason);
        }
    }

    pub(super) fn dismissed(&mut self, id: PeerId, reason: &str) {
        self.actions.push(Action::Close(id));
        self.forget(id, &format!("it says: {}", printable_reason(reason)));
    }

    /// A connection is gone. What was asked of it is free to be asked of others.
    pub(super) fn forget(&mut self, id: PeerId, cause: &str) {
        let mut dialled = self.links.opening.remove(&id).and_then(|link| link.dialled);
        if let Some(Peer { link, mut supply, mut offers, .. }) = self.peers.remove(&id) {
            log::log!(link.log_level(), "peer {} is disconnected: {cause}", link.address);
            self.download.release(supply.give_up());
            self.relay.release(&mut offers);
            dialled = link.dialled;
        }
        if let Some(address) = dialled {
            self.book.lost(&address, id, cause, self.now, self.rng.f64());
        }
    }
}
