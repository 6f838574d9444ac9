//! The gate: one mio loop that holds every HTTP connection, within stated limits.
//!
//! tiny_http gives each connection a thread and limits nothing, so a few slow clients could stop
//! it. Behind the gate it sees one connection for each worker, and only whole requests.

mod body;
mod client;
mod http;
mod queue;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use client::{Client, Next};
use http::Answer;
use mio::net::{TcpListener, UnixStream};
use mio::{Events, Interest, Poll, Token, Waker};
use queue::{Category, Queue};

use super::Hosts;
use crate::api::Api;
use crate::buffered::Buffered;
use crate::socket::SocketPath;
use crate::store::BlockKey;

const BACKLOG: i32 = 4_096;
const MAX_HEAD_BYTES: usize = 32 << 10;
pub(super) const MAX_BODY_BYTES: usize = 32 << 20;
/// Over all connections. Past it, the one that holds the most is closed.
const MAX_BUFFERED_BYTES: usize = 96 << 20;

/// The system doubles this. Unasked, it would hold megabytes for each client that never reads.
const SEND_BUFFER_BYTES: usize = 128 << 10;

/// Between requests.
const IDLE_TIME: Duration = Duration::from_secs(75);
/// From the first byte of a head to its last.
const REQUEST_TIME: Duration = Duration::from_secs(15);
/// For a whole body.
const BODY_TIME: Duration = Duration::from_secs(300);
/// Without progress, in a body or a reply.
const STALL_TIME: Duration = Duration::from_secs(30);
const LINGER_TIME: Duration = Duration::from_secs(2);
/// How often deadlines are looked at.
const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

/// The most clients that share one answer. Each gets a copy at once.
const MAX_SHARING: usize = 16;

const WAKER: Token = Token(usize::MAX);
const LISTENER: Token = Token(usize::MAX - 1);
const BOTH: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// The connection to one of tiny_http's workers. Its token is its index.
struct Worker {
    stream: Buffered<UnixStream>,
    job: Option<Job>,
}

struct Job {
    /// Several, if they were waiting with the same read.
    clients: Vec<Token>,
    post: bool,
    /// The tip when the request was passed on.
    tip: BlockKey,
}

pub struct Gate<'a> {
    api: &'a Api,
    hosts: Arc<Hosts>,
    poll: Poll,
    listener: TcpListener,
    workers: Vec<Worker>,
    clients: BTreeMap<Token, Client>,
    queue: Queue,
    /// The clients whose reply was that there is no news yet.
    parked: BTreeSet<Token>,
    tip: BlockKey,
    max_clients: usize,
    buffered_bytes: usize,
    next_token: usize,
}

impl<'a> Gate<'a> {
    pub fn new(
        listener: std::net::TcpListener,
        server: &SocketPath,
        workers: usize,
        max_clients: usize,
        hosts: Hosts,
        api: &'a Api,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        listener.set_nonblocking(true)?;
        // Connections inherit it.
        rustix::net::sockopt::set_socket_send_buffer_size(&listener, SEND_BUFFER_BYTES)?;
        rustix::net::listen(&listener, BACKLOG)?;
        let mut listener = TcpListener::from_std(listener);
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let connect = |index| {
            let socket = server.connect()?;
            socket.set_nonblocking(true)?;
            let mut socket = UnixStream::from_std(socket);
            poll.registry().register(&mut socket, Token(index), BOTH)?;
            Ok(Worker { stream: Buffered::new(socket), job: None })
        };

        Ok(Self {
            api,
            hosts: Arc::new(hosts),
            next_token: workers,
            workers: (0..workers).map(connect).collect::<io::Result<_>>()?,
            poll,
            listener,
            clients: BTreeMap::new(),
            queue: Queue::default(),
            parked: BTreeSet::new(),
            tip: api.shared.chain.get().metadata.tip,
            max_clients,
            buffered_bytes: 0,
        })
    }

    /// Serves until the node stops, and then drops every connection.
    pub fn run(mut self) -> io::Result<()> {
        let (shared, waker) =
            (&self.api.shared, Arc::new(Waker::new(self.poll.registry(), WAKER)?));
        let _listening = [&shared.stop.bell, &shared.chain.changed].map(|bell| {
            let waker = waker.clone();
            bell.listen(move || _ = waker.wake())
        });
        let (mut events, mut swept_at) = (Events::with_capacity(256), self.now());
        while !shared.stop.is_requested() {
            match self.poll.poll(&mut events, Some(SWEEP_INTERVAL)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for event in &events {
                match event.token() {
                    WAKER => self.unpark(),
                    LISTENER => self.accept(),
                    Token(index) if index < self.workers.len() => self.collect(index)?,
                    token => self.drive(token, |client, now| {
                        client.stream.readable = true;
                        client.advance(now)
                    }),
                }
            }
            if self.now() >= swept_at + SWEEP_INTERVAL {
                swept_at = self.now();
                self.sweep();
            }
            let meters = &self.api.setup.meters;
            meters.http_connections.set(self.clients.len() as i64);
            meters.http_buffered_bytes.set(self.buffered_bytes as i64);
            self.assign()?;
        }
        Ok(())
    }

    fn now(&self) -> Duration {
        self.api.setup.clock.uptime()
    }

    /// An error, such as a lack of descriptors, leaves the rest to the next sweep.
    fn accept(&mut self) {
        while let Ok((mut socket, _)) = self.listener.accept() {
            // A newcomer is more likely to be served than whoever has been quiet the longest.
            if self.clients.len() >= self.max_clients {
                let awaited = self.clients.iter().filter(|(_, client)| client.deadline.is_some());
                let quietest = awaited.min_by_key(|(_, client)| client.heard_at);
                let Some((&token, _)) = quietest else { continue };
                self.close(token);
            }
            let token = Token(self.next_token);
            self.next_token += 1;
            if socket
                .set_nodelay(true)
                .and(self.poll.registry().register(&mut socket, token, BOTH))
                .is_ok()
            {
                self.clients.insert(token, Client::new(socket, self.hosts.clone(), self.now()));
                // Its request may be here already, and then the rest of a burst cannot push it out.
                self.drive(token, Client::advance);
            }
        }
    }

    /// Lets a client act, does what it then needs, and keeps the buffers within their limit.
    fn drive(&mut self, token: Token, act: impl FnOnce(&mut Client, Duration) -> io::Result<Next>) {
        let now = self.now();
        let Some(client) = self.clients.get_mut(&token) else { return };
        let next = act(client, now).unwrap_or(Next::Close);
        let bytes = client.buffered_bytes();
        self.buffered_bytes =
            self.buffered_bytes + bytes - std::mem::replace(&mut client.counted_bytes, bytes);
        match next {
            Next::Wait => {}
            Next::Ask => self.queue.push(client.handling.category, token),
            Next::Close => self.close(token),
        }
        while self.buffered_bytes > MAX_BUFFERED_BYTES
            && let Some((&largest, _)) =
                self.clients.iter().max_by_key(|(_, client)| client.counted_bytes)
        {
            self.close(largest);
        }
    }

    fn close(&mut self, token: Token) {
        self.buffered_bytes -= self.clients.remove(&token).map_or(0, |client| client.counted_bytes);
        self.parked.remove(&token);
    }

    /// Gives whole requests to idle workers. A post may take long, so posts leave one worker free.
    fn assign(&mut self) -> io::Result<()> {
        while let Some(index) = self.workers.iter().position(|worker| worker.job.is_none()) {
            let posting = self
                .workers
                .iter()
                .filter(|worker| worker.job.as_ref().is_some_and(|job| job.post))
                .count();
            let may_post = posting < (self.workers.len() - 1).max(1);
            let Some((category, token)) = self.queue.pop(may_post) else { break };
            let Some(client) = self.clients.get_mut(&token) else { continue };
            let (worker, post) = (&mut self.workers[index], category == Category::Post);
            // A read is kept, in case it has to be asked again.
            let request =
                if post { std::mem::take(&mut client.request) } else { client.request.clone() };
            // All of them asked before the worker begins, so its answer is new enough for each.
            let same = |other: &Token| {
                !post && self.clients.get(other).is_some_and(|other| other.request == request)
            };
            let others = std::iter::from_fn(|| self.queue.pop_if(category, same));
            let clients = [token].into_iter().chain(others).take(MAX_SHARING).collect();
            worker.job = Some(Job { clients, post, tip: self.tip });
            worker.stream.send(request);
            worker.stream.flush()?;
        }
        Ok(())
    }

    /// Moves a request on to a worker, or its reply back to the client.
    fn collect(&mut self, index: usize) -> io::Result<()> {
        let worker = &mut self.workers[index];
        worker.stream.readable = true;
        worker.stream.flush()?;
        while worker.stream.fill(usize::MAX)? {}
        if worker.stream.ended {
            return Err(io::Error::other("the REST server hung up on the gate"));
        }
        let Some(answer) = Answer::take(&mut worker.stream.input).map_err(io::Error::other)? else {
            return Ok(());
        };
        let Some(job) = worker.job.take() else { return Ok(()) };
        let (waits, missed_news) = (answer.wait_secs.is_some(), job.tip != self.tip);
        for (answer, token) in std::iter::repeat_n(answer, job.clients.len()).zip(job.clients) {
            self.drive(token, |client, now| {
                client.answer(answer, now);
                if missed_news && client.news() == Next::Ask {
                    Ok(Next::Ask)
                } else {
                    client.advance(now)
                }
            });
            if waits && self.clients.contains_key(&token) {
                self.parked.insert(token);
            }
        }
        Ok(())
    }

    fn unpark(&mut self) {
        let tip = self.api.shared.chain.get().metadata.tip;
        if std::mem::replace(&mut self.tip, tip) != tip {
            std::mem::take(&mut self.parked)
                .into_iter()
                .for_each(|token| self.drive(token, |client, _| Ok(client.news())));
        }
    }

    fn sweep(&mut self) {
        let now = self.now();
        let late = self
            .clients
            .iter()
            .filter(|(_, client)| client.deadline.is_some_and(|deadline| deadline <= now));
        for token in late.map(|(token, _)| *token).collect::<Vec<_>>() {
            self.drive(token, Client::expire);
        }
        self.accept();
    }
}

/// One client with no poll around it, so that the fuzz target decides where each read ends.
#[cfg(feature = "internals")]
pub struct Connection(Client);

#[cfg(feature = "internals")]
impl Connection {
    pub fn new(socket: std::os::fd::OwnedFd, hosts: Hosts) -> Self {
        Self(Client::new(socket.into(), Arc::new(hosts), Duration::ZERO))
    }

    /// Goes as far as the socket allows. `worker` gives the whole reply to a request.
    pub fn advance(&mut self, mut worker: impl FnMut(&[u8]) -> Vec<u8>) -> io::Result<()> {
        self.0.stream.readable = true;
        while self.0.advance(Duration::ZERO)? == Next::Ask {
            let answer = Answer::take(&mut worker(&self.0.request)).map_err(io::Error::other)?;
            self.0.answer(answer.ok_or(ErrorKind::UnexpectedEof)?, Duration::ZERO);
        }
        Ok(())
    }
}
