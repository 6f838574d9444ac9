//! The `net` role: one mio loop that carries events to the peer protocol, and its actions out.
//!
//! It waits for no other role. What it asks of `chain` and `mempool` is answered on a channel
//! with room for the one answer, and a bell wakes the loop.

mod link;
mod serve;
mod sockets;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, TrySendError, bounded};
pub use serve::serve;
use sockets::Sockets;

use crate::api::{Api, PoolCommand};
use crate::chain::{PeerCommand, PeerReport, Summary};
use crate::config::Config;
use crate::p2p::wire::{MAX_ANNOUNCED, Message};
use crate::p2p::{Action, Event, Listed, Machine, Settings};
use crate::protocol::Transaction;

/// How often the machine sees the time, the listing is renewed, and transactions are announced.
const TICK: Duration = Duration::from_millis(100);
/// New transactions past this many in a tick wait for the announcement that goes with a ping.
const ANNOUNCED_PER_TICK: usize = 4 * MAX_ANNOUNCED;

type Channel<T> = (Sender<T>, Receiver<T>);

pub(crate) struct Net {
    api: Api,
    machine: Machine,
    sockets: Sockets,
    reports: Channel<PeerReport>,
    submitted: Channel<Vec<Transaction>>,
    /// What the machine was last told.
    chain: Arc<Summary>,
    listed: Arc<Listed>,
    unreadable: usize,
    arrivals: u64,
}

impl Net {
    pub fn new(
        listener: Option<TcpListener>,
        config: &Config,
        max_peers: usize,
        api: Api,
    ) -> io::Result<Self> {
        let (network, shared) = (&api.setup.network, &api.shared);
        let settings = Settings {
            chain_id: network.chain_id,
            node: getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?,
            listen: listener.as_ref().map(TcpListener::local_addr).transpose()?,
            max_peers,
            discover: config.discover_peers(&network.genesis),
        };
        let chain = shared.chain.get();
        Ok(Self {
            machine: Machine::new(settings, chain.clone(), &shared.peers.listing.get().learnt),
            sockets: Sockets::new(listener)?,
            reports: bounded(1),
            submitted: bounded(1),
            chain,
            listed: Arc::default(),
            unreadable: 0,
            arrivals: 0,
            api,
        })
    }

    /// Serves until the node stops, and then drops every connection.
    pub fn run(mut self) -> io::Result<()> {
        let shared = self.api.shared.clone();
        let (peers, chain) = (&shared.peers, self.api.roles.chain.clone());
        let bells = [
            &shared.stop.bell,
            &shared.chain.changed,
            &chain.reported,
            &peers.answered,
            &peers.listed.changed,
        ];
        let _listening = bells.map(|bell| {
            let waker = self.sockets.waker.clone();
            bell.listen(move || _ = waker.wake())
        });
        let mut tick_at = Duration::ZERO;
        while !shared.stop.is_requested() {
            let now = self.api.setup.clock.uptime();
            self.gather(now);
            self.sockets.turn(&mut self.machine, now, |message| {
                if let Message::Announce(ids) = message {
                    let pool = shared.pool.read();
                    ids.retain(|id| pool.get(id).is_none());
                }
            });
            let ticks = now >= tick_at;
            if ticks {
                tick_at = now + TICK;
                self.tick(now);
            }
            self.machine.poll(now).into_iter().for_each(|action| self.perform(action, now));
            if let Some(listing) = ticks.then(|| self.machine.listing())
                && listing != *peers.listing.get()
            {
                peers.listing.set(listing);
            }
            self.sockets.wait(tick_at - now)?;
        }
        Ok(())
    }

    /// Tells the machine what the other roles have to say.
    fn gather(&mut self, now: Duration) {
        let (chain, listed) = (self.api.shared.chain.get(), self.api.shared.peers.listed.get());
        if !Arc::ptr_eq(&chain, &self.chain) {
            self.chain = chain.clone();
            self.machine.handle(now, Event::Chain(chain));
        }
        if !Arc::ptr_eq(&listed, &self.listed) {
            self.machine.handle(now, Event::Listed(Listed::clone(&listed)));
            self.listed = listed;
        }
        let reports = self.reports.1.try_iter().map(Event::Report);
        for event in reports.chain(self.submitted.1.try_iter().map(Event::Submitted)) {
            self.machine.handle(now, event);
        }
    }

    fn tick(&mut self, now: Duration) {
        let unreadable = self.api.reader.blocks.unreadable().blocks().len();
        if std::mem::replace(&mut self.unreadable, unreadable) != unreadable {
            self.machine.handle(now, Event::Unreadable);
        }
        let pool = self.api.shared.pool.read();
        let since = std::mem::replace(&mut self.arrivals, pool.arrivals());
        if since != self.arrivals {
            self.machine.handle(now, Event::Pooled(pool.to_announce(since, ANNOUNCED_PER_TICK)));
        }
    }

    fn perform(&mut self, action: Action, now: Duration) {
        let api = &self.api;
        match action {
            Action::Dial { peer, address, attempt } => self.sockets.dial(peer, &address, attempt),
            Action::Send(peer, message) => self.sockets.send(peer, || Some(message)),
            Action::Serve(peer, read) => self.sockets.send(peer, || {
                serve(&api.reader, &api.shared.pool, &read, |error| api.note_damage(&error.into()))
            }),
            Action::Close(peer) => self.sockets.close(peer),
            // The queue is this role's alone and has room for its one batch.
            Action::PeerBatch(batch) => {
                _ = api
                    .roles
                    .chain
                    .from_peers
                    .try_send(PeerCommand { batch, reply: self.reports.0.clone() });
            }
            Action::Submit(batch) => {
                let command = PoolCommand::Relayed(batch, self.submitted.0.clone());
                if let Err(TrySendError::Full(PoolCommand::Relayed(batch, _))) =
                    api.roles.mempool.try_send(command)
                {
                    self.machine.handle(now, Event::Submitted(batch));
                }
            }
        }
    }
}
