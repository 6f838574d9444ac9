//! The peer protocol as a state machine: events and time in, actions out, and no I/O.
//!
//! ```text
//! links     dialling, the handshake, pings, offences       book, scope   addresses
//! follow    whom to ask for headers                        relay         transactions
//! download  which bodies to ask of whom                    handover      what goes to the chain
//! listing   what the node shows of its peers               trouble       what they show to be wrong
//! ```
//!
//! Every request has exactly one answer of bounded size, and few are open at a time. So what a
//! node buffers is what it chose to ask for.

mod book;
mod download;
mod follow;
mod handover;
mod links;
mod listing;
mod relay;
mod scope;
mod supply;
mod trouble;
pub mod wire;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use book::Listed;
pub use listing::{Absent, Listing, PeerInfo};
use wire::{Claim, Message, WireError};

use crate::chain::{Needs, PeerBatch, PeerReport, Summary};
use crate::config::PeerAddress;
use crate::protocol::{ChainId, Transaction, TxId};
use crate::store::BlockKey;

/// A request with no answer for this long is put to another peer as well.
const STALL: Duration = Duration::from_secs(3);
/// And after this long its peer is dropped, with no penalty: the fault may be on this side.
const TIMEOUT: Duration = Duration::from_secs(60);

/// One connection. No number is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeerId(pub usize);

#[derive(Debug, Clone)]
pub struct Settings {
    pub chain_id: ChainId,
    /// This node's random number, which also seeds the machine's choices.
    pub node: u64,
    pub listen: Option<SocketAddr>,
    pub max_peers: usize,
    /// Whether addresses are learnt, dialled and passed on.
    pub discover: bool,
}

#[derive(Debug)]
pub enum Event {
    /// A connection came in. Its number is from [`Machine::new_id`].
    Accepted(PeerId, SocketAddr),
    /// A dial got through, to this address.
    Connected(PeerId, SocketAddr),
    Closed(PeerId, String),
    Received(PeerId, Result<Message, WireError>),
    /// The chain committed something.
    Chain(Arc<Summary>),
    /// A reader found a frame that no longer reads back.
    Unreadable,
    /// Answers [`Action::PeerBatch`].
    Report(PeerReport),
    /// Answers [`Action::Submit`], with those that the mempool had no time for yet.
    Submitted(Vec<Transaction>),
    /// These entered the mempool.
    Pooled(Vec<TxId>),
    /// The operator's lists, at the start and whenever they change.
    Listed(Listed),
}

#[derive(Debug)]
pub enum Action {
    /// `attempt` picks among the addresses of a name.
    Dial {
        peer: PeerId,
        address: PeerAddress,
        attempt: u32,
    },
    Send(PeerId, Message),
    /// Send what the node stores, in its turn among the other messages to that peer.
    Serve(PeerId, Read),
    Close(PeerId),
    /// At most one is out at a time, and so is one `Submit`.
    PeerBatch(PeerBatch),
    Submit(Vec<Transaction>),
}

/// A message that takes reading the chain or the mempool.
#[derive(Debug)]
pub enum Read {
    Headers(Vec<BlockKey>),
    Blocks(Vec<BlockKey>),
    Slice(BlockKey, u64),
    Push(BlockKey),
    Transactions(Vec<TxId>),
    /// An announcement of the best that wait.
    Pool,
}

/// What a peer did that no honest node does.
type Offence = String;

fn unasked(what: &str) -> Offence {
    format!("it sent {what} that nobody asked for")
}

/// All that is known of a peer whose hello has come.
struct Peer {
    link: links::Link,
    tip: Claim,
    talk: follow::Talk,
    supply: supply::Supply,
    offers: relay::Offers,
    early: Option<trouble::Early>,
    /// Its tip when it last refused a block of this node's.
    refused_tip: Option<BlockKey>,
}

pub struct Machine {
    settings: Settings,
    now: Duration,
    rng: fastrand::Rng,
    actions: Vec<Action>,
    chain: Arc<Summary>,
    /// From the chain's last report.
    needs: Needs,
    peers: BTreeMap<PeerId, Peer>,
    links: links::Links,
    book: book::Book,
    download: download::Download,
    handover: handover::Handover,
    relay: relay::Relay,
    /// A configured peer has shown what it has.
    heard: bool,
    /// A peer has had time to show what waits in its mempool.
    heard_of_waiting: bool,
    /// What the peers last showed of the clock, and whether this node had dialled them.
    slow_clock: Option<(trouble::Early, bool)>,
}

impl Machine {
    pub fn new(settings: Settings, chain: Arc<Summary>, remembered: &[SocketAddr]) -> Self {
        let (actions, needs, peers, links, download, handover, relay) = Default::default();
        Self {
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(settings.node),
            book: book::Book::new(if settings.discover { remembered } else { &[] }),
            heard: false,
            heard_of_waiting: false,
            slow_clock: None,
            settings,
            chain,
            actions,
            needs,
            peers,
            links,
            download,
            handover,
            relay,
        }
    }

    /// `now` is any clock that never goes back.
    pub fn handle(&mut self, now: Duration, event: Event) {
        self.now = now;
        match event {
            Event::Accepted(id, address) => self.accepted(id, address),
            Event::Connected(id, address) => self.connected(id, address),
            Event::Closed(id, cause) => self.forget(id, &cause),
            Event::Received(id, Err(error @ WireError::Version(_))) => {
                self.close(id, &error.to_string());
            }
            Event::Received(id, message) => {
                let message = message.map_err(|error| error.to_string());
                if let Err(offence) = message.and_then(|message| self.receive(id, message)) {
                    self.punish(id, &offence);
                }
            }
            Event::Chain(chain) => self.chain_changed(chain),
            Event::Unreadable => self.handover.renew_needs(),
            Event::Report(report) => self.reported(report),
            Event::Submitted(busy) => self.submitted(busy),
            Event::Pooled(ids) => self.announce(&ids),
            Event::Listed(listed) => self.relist(listed),
        }
    }

    /// What to do now. Call it after some events, and every tenth of a second without any.
    pub fn poll(&mut self, now: Duration) -> Vec<Action> {
        self.now = now;
        self.keep_links();
        self.judge_clock();
        self.dial();
        self.ask_for_headers();
        self.ask_for_bodies();
        self.hand_over();
        self.ask_for_transactions();
        std::mem::take(&mut self.actions)
    }

    fn receive(&mut self, id: PeerId, message: Message) -> Result<(), Offence> {
        let Some(peer) = self.peers.get_mut(&id) else { return self.greeted(id, message) };
        match message {
            Message::Hello(_) => return Err("it said hello twice".into()),
            Message::Goodbye(reason) => self.dismissed(id, &reason),
            Message::Ping(number) => self.send(id, Message::Pong(number)),
            Message::Pong(number) => peer.link.pong(number, self.now)?,
            Message::GetAddresses => self.share_addresses(id),
            Message::Addresses(addresses) => self.learn_addresses(id, &addresses)?,
            Message::Tip(tip) => {
                peer.tip = tip;
                peer.talk.renew();
            }
            Message::GetHeaders(locator) => self.serve(id, Read::Headers(locator)),
            Message::Headers { headers, more } => self.got_headers(id, headers, more)?,
            Message::GetBlocks(blocks) => self.serve(id, Read::Blocks(blocks)),
            Message::Blocks(blocks) => self.got_blocks(id, blocks)?,
            Message::GetSlice { block, offset } => self.serve(id, Read::Slice(block, offset)),
            Message::Slice { length, bytes } => self.got_slice(id, length, bytes)?,
            Message::Push(bytes) => self.got_push(id, bytes)?,
            Message::Refused { block, reason } => {
                peer.link.refused(block, &reason);
                peer.refused_tip = Some(peer.tip.block);
            }
            Message::Announce(ids) => peer.offers.add(ids),
            Message::GetTransactions(ids) => self.serve(id, Read::Transactions(ids)),
            Message::Transactions(answers) => self.got_transactions(id, answers)?,
        }
        Ok(())
    }

    fn send(&mut self, id: PeerId, message: Message) {
        self.actions.push(Action::Send(id, message));
    }

    fn serve(&mut self, id: PeerId, read: Read) {
        self.actions.push(Action::Serve(id, read));
    }

    fn own_tip(&self) -> Claim {
        Claim { block: self.chain.metadata.tip, work: self.chain.work }
    }
}
