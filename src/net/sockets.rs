//! The sockets of all peers, on one poll.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, bounded};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};

use super::link::Link;
use crate::config::PeerAddress;
use crate::p2p::wire::Message;
use crate::p2p::{Event, Machine, PeerId};

/// The waker's and the listener's. Peers are numbered from 1.
const NO_PEER: Token = Token(0);
/// So much in one turn, so that no peer keeps the others waiting.
const MESSAGES_PER_TURN: usize = 8;
const ACCEPTS_PER_TURN: usize = 32;
/// Names being looked up at once.
const MAX_LOOKUPS: usize = 64;

type Lookup = (PeerId, io::Result<SocketAddr>);

pub(super) struct Sockets {
    poll: Poll,
    events: Events,
    pub waker: Arc<Waker>,
    listener: Option<TcpListener>,
    links: BTreeMap<PeerId, Link>,
    /// The dials that wait for a name, and how many threads look for one, wanted still or not.
    looking_up: BTreeSet<PeerId>,
    lookup_threads: usize,
    lookups: (Sender<Lookup>, Receiver<Lookup>),
    /// Connections that have failed since the last turn.
    failed: Vec<(PeerId, io::Error)>,
    /// The last turn left something unread.
    behind: bool,
}

impl Sockets {
    pub fn new(listener: Option<std::net::TcpListener>) -> io::Result<Self> {
        let poll = Poll::new()?;
        let register = |listener: std::net::TcpListener| {
            listener.set_nonblocking(true)?;
            let mut listener = TcpListener::from_std(listener);
            poll.registry().register(&mut listener, NO_PEER, Interest::READABLE).map(|()| listener)
        };
        Ok(Self {
            listener: listener.map(register).transpose()?,
            waker: Arc::new(Waker::new(poll.registry(), NO_PEER)?),
            poll,
            events: Events::with_capacity(256),
            links: BTreeMap::new(),
            looking_up: BTreeSet::new(),
            lookup_threads: 0,
            lookups: bounded(MAX_LOOKUPS),
            failed: vec![],
            behind: false,
        })
    }

    /// Writes what it can, and sleeps until there is something to do, or for `longest`.
    pub fn wait(&mut self, longest: Duration) -> io::Result<()> {
        let broken =
            self.links.iter_mut().filter_map(|(id, link)| Some((*id, link.flush().err()?)));
        self.failed.extend(broken);
        let busy = std::mem::take(&mut self.behind) || !self.failed.is_empty();
        match self.poll.poll(&mut self.events, Some(if busy { Duration::ZERO } else { longest })) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        for event in &self.events {
            if let Some(link) = self.links.get_mut(&PeerId(event.token().0)) {
                link.stream.readable = true;
            }
        }
        Ok(())
    }

    /// Tells the machine what has happened. Each message passes through `sift` first.
    pub fn turn(&mut self, machine: &mut Machine, now: Duration, sift: impl Fn(&mut Message)) {
        for accepted in 1..=ACCEPTS_PER_TURN {
            // Whatever the error, as when descriptors run out, the next turn tries again.
            let Some(Ok((socket, address))) = self.listener.as_ref().map(TcpListener::accept)
            else {
                break;
            };
            let id = machine.new_id();
            self.add(id, Ok(socket), false);
            machine.handle(now, Event::Accepted(id, address));
            self.behind |= accepted == ACCEPTS_PER_TURN;
        }
        while let Ok((id, address)) = self.lookups.1.try_recv() {
            self.lookup_threads -= 1;
            if self.looking_up.remove(&id) {
                self.add(id, address.and_then(TcpStream::connect), true);
            }
        }
        for (&id, link) in &mut self.links {
            let mut read = || {
                if link.connecting {
                    let Some(address) = link.finish_connecting()? else { return Ok(false) };
                    machine.handle(now, Event::Connected(id, address));
                }
                for _ in 0..MESSAGES_PER_TURN {
                    let Some(mut message) = link.receive(now)? else { return Ok(false) };
                    let sound = message.as_mut().map(&sift).is_ok();
                    machine.handle(now, Event::Received(id, message));
                    if !sound {
                        return Ok(false);
                    }
                }
                Ok(true)
            };
            match read() {
                Ok(more) => self.behind |= more,
                Err(error) => self.failed.push((id, error)),
            }
        }
        for (id, error) in self.failed.drain(..) {
            self.links.remove(&id);
            machine.handle(now, Event::Closed(id, error.to_string()));
        }
    }

    fn add(&mut self, id: PeerId, socket: io::Result<TcpStream>, connecting: bool) {
        let registered = socket.and_then(|mut socket| {
            let both = Interest::READABLE | Interest::WRITABLE;
            self.poll.registry().register(&mut socket, Token(id.0), both).map(|()| socket)
        });
        match registered {
            Ok(socket) => _ = self.links.insert(id, Link::new(socket, connecting)),
            Err(error) => self.failed.push((id, error)),
        }
    }

    pub fn dial(&mut self, id: PeerId, address: &PeerAddress, attempt: u32) {
        match address.socket() {
            Some(address) => self.add(id, TcpStream::connect(address), true),
            None => {
                let started = self.look_up(id, address.to_string(), attempt);
                self.failed.extend(started.err().map(|error| (id, error)));
            }
        }
    }

    /// The system's resolver blocks and cannot be interrupted, so it gets a thread that owns
    /// nothing and that no shutdown waits for.
    fn look_up(&mut self, id: PeerId, name: String, attempt: u32) -> io::Result<()> {
        if self.lookup_threads >= MAX_LOOKUPS {
            return Err(io::Error::other("too many names are being looked up"));
        }
        let (found, waker) = (self.lookups.0.clone(), self.waker.clone());
        std::thread::Builder::new().name("lookup".into()).spawn(move || {
            let address = name.to_socket_addrs().and_then(|all| {
                let turn = attempt as usize % all.len().max(1);
                all.as_slice().get(turn).copied().ok_or(ErrorKind::NotFound.into())
            });
            _ = found.send((id, address));
            _ = waker.wake();
        })?;
        self.lookup_threads += 1;
        self.looking_up.insert(id);
        Ok(())
    }

    /// `message` is not made for a peer that has gone.
    pub fn send(&mut self, id: PeerId, message: impl FnOnce() -> Option<Message>) {
        if let Some(link) = self.links.get_mut(&id)
            && let Some(Err(error)) = message().map(|message| link.send(&message))
        {
            self.links.remove(&id);
            self.failed.push((id, error));
        }
    }

    pub fn close(&mut self, id: PeerId) {
        self.looking_up.remove(&id);
        if let Some(mut link) = self.links.remove(&id) {
            _ = link.flush();
        }
    }
}
