//! A seeded network with no sockets. Each node is the real state machine, chain and mempool on a
//! simulated disk, and every message crosses as bytes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ting::internals::chain::{PeerBatch, Summary};
use ting::internals::config::Config;
use ting::internals::mempool::Mempool;
use ting::internals::p2p::wire::{Message, WireError, needed_bytes};
use ting::internals::p2p::{Action, Event, Listed, Listing, Machine, PeerId, Settings};
use ting::internals::protocol::BlockId;

use crate::forge::Forge;
use crate::puppet::{Conduct, Puppet, garble};
use crate::rig::{Rig, settings};

const TICK: Duration = Duration::from_millis(50);

pub struct Node {
    pub rig: Rig,
    pub machine: Machine,
    pub mempool: Mempool,
    pub shown: Arc<Summary>,
    /// The chain takes no batch before this.
    pub busy_until: Duration,
    batch: Option<PeerBatch>,
    arrivals: u64,
}

pub enum Member {
    Node(Box<Node>),
    Puppet(Puppet),
}

/// One end of a connection: a member, and its number for it.
type End = (usize, PeerId);

/// Bytes on their way to an end. `None` is the end of the connection.
type Flight = (End, Option<Vec<u8>>);

pub struct World<'a> {
    pub forge: &'a Forge,
    pub rng: Rng,
    pub now: Duration,
    pub members: Vec<Member>,
    pub addresses: Vec<SocketAddr>,
    /// Each end's other end, and when its last bytes arrive there.
    wires: BTreeMap<End, (End, Duration)>,
    /// By time of arrival.
    flights: BTreeMap<(Duration, usize), Flight>,
    serial: usize,
    pub max_delay_ms: u64,
    /// Runs of headers are cut to this many, so that short chains take several.
    pub max_run: usize,
    /// Who sent what to whom, and when.
    pub sent: Vec<(usize, usize, Duration, Message)>,
    pub dialled: Vec<(usize, Duration, SocketAddr)>,
}

/// As a socket reads them, if the bytes are one whole message.
fn parse(bytes: &[u8]) -> Option<Result<Message, WireError>> {
    match needed_bytes(bytes, false) {
        Ok(needed) => bytes.get(..needed).map(Message::from_bytes),
        Err(error) => Some(Err(error)),
    }
}

impl<'a> World<'a> {
    pub fn new(forge: &'a Forge, seed: u64) -> Self {
        let (members, addresses, wires, flights, sent, dialled) = Default::default();
        let (rng, now) = (Rng::with_seed(seed), Duration::ZERO);
        let (serial, max_delay_ms, max_run) = (0, 0, usize::MAX);
        Self {
            forge,
            rng,
            now,
            members,
            addresses,
            wires,
            flights,
            serial,
            max_delay_ms,
            max_run,
            sent,
            dialled,
        }
    }

    /// An address of the next member's own, in a range of its own. Nothing is ever sent to it.
    fn next_address(&self) -> SocketAddr {
        ([11, self.members.len() as u8, 0, 1], 7340).into()
    }

    pub fn add_node(&mut self, tip: BlockId) -> usize {
        self.add_node_with(tip, |_| ())
    }

    pub fn add_node_with(&mut self, tip: BlockId, change: impl FnOnce(&mut Settings)) -> usize {
        let mut rig = Rig::new(self.forge, &settings());
        rig.import(self.forge, &self.forge.chain_to(tip));
        let mut settings = Settings {
            chain_id: self.forge.network.chain_id,
            node: self.rng.u64(..),
            listen: Some(self.next_address()),
            max_peers: 64,
            discover: false,
        };
        change(&mut settings);
        self.addresses.push(settings.listen.unwrap());
        let shown = Arc::new(rig.summary());
        let mempool =
            Mempool::open(rig.setup.clone(), rig.chain.reader().clone(), &Config::default());
        self.members.push(Member::Node(Box::new(Node {
            machine: Machine::new(settings, shown.clone(), &[]),
            mempool: mempool.unwrap(),
            rig,
            shown,
            busy_until: Duration::ZERO,
            batch: None,
            arrivals: 0,
        })));
        self.members.len() - 1
    }

    pub fn add_puppet(&mut self, tip: BlockId, conduct: Conduct) -> usize {
        self.addresses.push(self.next_address());
        self.members.push(Member::Puppet(Puppet::new(self.forge, tip, conduct)));
        self.members.len() - 1
    }

    pub fn node(&mut self, index: usize) -> &mut Node {
        let Member::Node(node) = &mut self.members[index] else { panic!("{index} is a puppet") };
        node
    }

    pub fn listing(&mut self, index: usize) -> Listing {
        self.node(index).machine.listing()
    }

    pub fn configure(&mut self, index: usize, peers: &[usize]) {
        let configured = peers.iter().map(|peer| self.addresses[*peer].into()).collect();
        self.tell(index, Event::Listed(Listed { configured, ..Listed::default() }));
    }

    pub fn tell(&mut self, index: usize, event: Event) {
        if let Member::Node(node) = &mut self.members[index] {
            node.machine.handle(self.now, event);
        }
    }

    fn new_end(&mut self, index: usize) -> End {
        self.serial += 1;
        match &mut self.members[index] {
            Member::Node(node) => (index, node.machine.new_id()),
            Member::Puppet(_) => (index, PeerId(self.serial)),
        }
    }

    pub fn dial_in(&mut self, puppet: usize, node: usize) {
        let end = self.new_end(puppet);
        self.join(end, node);
    }

    fn join(&mut self, from: End, to: usize) {
        let to = self.new_end(to);
        self.wires.extend([(from, (to, self.now)), (to, (from, self.now))]);
        let source = (self.addresses[from.0].ip(), 40_000 + self.serial as u16 % 20_000);
        self.tell(to.0, Event::Accepted(to.1, source.into()));
        self.tell(from.0, Event::Connected(from.1, self.addresses[to.0]));
        for end in [from, to] {
            if let Member::Puppet(puppet) = &self.members[end.0] {
                self.send(end, Message::Hello(puppet.hello(self.forge, end.0 as u64)));
            }
        }
    }

    pub fn links(&self, from: usize, to: usize) -> Vec<End> {
        let between = self.wires.iter().filter(|(end, (other, _))| end.0 == from && other.0 == to);
        between.map(|(end, _)| *end).collect()
    }

    /// Sends a message that its sender's own logic did not.
    pub fn inject(&mut self, from: usize, to: usize, message: Message) {
        self.send(self.links(from, to)[0], message);
    }

    /// Breaks a connection, losing what is on its way.
    pub fn cut_any(&mut self) {
        if let Some((&end, &(other, _))) = self.rng.choice(&self.wires) {
            [end, other].into_iter().for_each(|end| self.lose(end));
        }
    }

    fn lose(&mut self, end: End) {
        self.wires.remove(&end);
        self.tell(end.0, Event::Closed(end.1, "the connection broke".into()));
    }

    fn send(&mut self, from: End, mut message: Message) {
        let Some(&(to, _)) = self.wires.get(&from) else { return };
        if let Message::Headers { headers, more } = &mut message {
            *more |= headers.len() > self.max_run;
            headers.truncate(self.max_run);
        }
        let mut bytes = message.to_bytes();
        if matches!(&self.members[from.0], Member::Puppet(it) if it.conduct == Conduct::Garbles)
            && self.rng.u8(..3) == 0
        {
            garble(&mut bytes, &mut self.rng);
        }
        self.sent.push((from.0, to.0, self.now, message));
        self.carry(from, Some(bytes));
    }

    pub fn carry(&mut self, from: End, bytes: Option<Vec<u8>>) {
        let Some((to, last)) = self.wires.get_mut(&from) else { return };
        *last = (*last).max(self.now + Duration::from_millis(self.rng.u64(..=self.max_delay_ms)));
        self.serial += 1;
        self.flights.insert((*last, self.serial), (*to, bytes));
    }

    pub fn tick(&mut self) {
        self.now += TICK;
        let later = self.flights.split_off(&(self.now, 0));
        for (to, bytes) in std::mem::replace(&mut self.flights, later).into_values() {
            match (bytes.map(|bytes| parse(&bytes)), &mut self.members[to.0]) {
                _ if !self.wires.contains_key(&to) => {}
                (None, _) => self.lose(to),
                (Some(None), _) => {}
                (Some(Some(message)), Member::Puppet(puppet)) => {
                    let answer = puppet.answer(self.forge, &message.unwrap());
                    answer.into_iter().for_each(|answer| self.send(to, answer));
                }
                (Some(Some(message)), _) => self.tell(to.0, Event::Received(to.1, message)),
            }
        }
        for index in 0..self.members.len() {
            if let Member::Node(node) = &mut self.members[index] {
                let actions = node.turn(self.now);
                actions.into_iter().for_each(|action| self.perform(index, action));
            }
        }
    }

    fn perform(&mut self, index: usize, action: Action) {
        match action {
            Action::Dial { peer, address, .. } => {
                let address = address.socket().unwrap();
                self.dialled.push((index, self.now, address));
                match self.addresses.iter().position(|other| *other == address) {
                    Some(to) => self.join((index, peer), to),
                    None => self.lose((index, peer)),
                }
            }
            Action::Send(peer, message) => self.send((index, peer), message),
            Action::Serve(peer, read) => {
                let node = self.node(index);
                let message = ting::internals::net::serve(
                    node.rig.chain.reader(),
                    &node.mempool.pool(),
                    &read,
                    drop,
                );
                message.into_iter().for_each(|message| self.send((index, peer), message));
            }
            Action::Close(peer) => {
                self.carry((index, peer), None);
                self.wires.remove(&(index, peer));
            }
            Action::PeerBatch(batch) => assert!(self.node(index).batch.replace(batch).is_none()),
            Action::Submit(transactions) => {
                let busy = self.node(index).mempool.relayed(transactions).unwrap();
                self.tell(index, Event::Submitted(busy));
            }
        }
    }

    pub fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            self.tick();
        }
    }

    /// Runs until `done`, which has to be within so many simulated seconds.
    #[track_caller]
    pub fn until(&mut self, seconds: u64, mut done: impl FnMut(&mut Self) -> bool) {
        let end = self.now + Duration::from_secs(seconds);
        while !done(self) {
            assert!(self.now < end, "not within {seconds} s:\n{}", self.describe());
            self.tick();
        }
    }

    #[track_caller]
    pub fn until_tip(&mut self, seconds: u64, index: usize, tip: BlockId) {
        self.until(seconds, |world| world.node(index).rig.tip() == tip);
    }

    fn describe(&self) -> String {
        let describe = |member: &Member| match member {
            Member::Node(node) => format!("{:?} {:?}\n", node.shown.tips, node.machine.listing()),
            Member::Puppet(puppet) => format!("{:?}\n", puppet.conduct),
        };
        self.members.iter().map(describe).collect()
    }

    pub fn messages(&self, from: usize, to: usize) -> impl Iterator<Item = &Message> {
        let between = self.sent.iter().filter(move |sent| (sent.0, sent.1) == (from, to));
        between.map(|(.., message)| message)
    }

    /// Whether a node keeps a member away for an offence with these words.
    pub fn bans(&mut self, index: usize, offender: usize, words: &str) -> bool {
        let host = self.addresses[offender].ip().to_string();
        let bans = self.listing(index).kept_away;
        bans.iter().any(|ban| ban.address == host && ban.reason.contains(words))
    }
}

impl Node {
    /// What the `chain` and `net` threads would do.
    fn turn(&mut self, now: Duration) -> Vec<Action> {
        self.rig.disk.machine().uptime = now;
        if let Some(batch) = self.batch.take_if(|_| now >= self.busy_until) {
            let report = self.rig.chain.accept_from_peers(batch).unwrap();
            self.machine.handle(now, Event::Report(report));
        }
        self.rig.turn().unwrap();
        if let Some(summary) = self.rig.chain.summary().filter(|new| *new != *self.shown) {
            self.shown = Arc::new(summary);
            self.machine.handle(now, Event::Chain(self.shown.clone()));
        }
        let pool = self.mempool.pool();
        let since = std::mem::replace(&mut self.arrivals, pool.read().arrivals());
        if since != self.arrivals {
            self.machine.handle(now, Event::Pooled(pool.read().to_announce(since, usize::MAX)));
        }
        self.machine.poll(now)
    }
}

/// Blocks with no transactions, each with so many bytes of producer data.
pub fn pad(forge: &mut Forge, mut parent: BlockId, count: usize, bytes: usize) -> Vec<BlockId> {
    let recipe = crate::forge::Recipe { producer_data: vec![7; bytes], ..Default::default() };
    let next = |_| {
        parent = forge.make(parent, recipe.clone());
        parent
    };
    (0..count).map(next).collect()
}

/// The last of so many empty blocks.
pub fn extend(forge: &mut Forge, parent: BlockId, count: usize) -> BlockId {
    *pad(forge, parent, count, 0).last().unwrap()
}
