//! One client's connection, from one whole request to the next.

use std::io;
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpStream;

use super::http::{self, Answer, Handling, Head};
use super::{BODY_TIME, IDLE_TIME, LINGER_TIME, MAX_HEAD_BYTES, REQUEST_TIME, STALL_TIME};
use crate::buffered::Buffered;
use crate::rest::Hosts;
use crate::rest::reply::Reply;

pub(super) struct Client {
    pub stream: Buffered<TcpStream>,
    hosts: Arc<Hosts>,
    stage: Stage,
    pub handling: Handling,
    /// The request for a worker, from when it is whole until it is answered.
    pub request: Vec<u8>,
    /// The request is for a later part of a reply that has begun.
    continuing: bool,
    /// When the client has taken too long. `None` while it is the node that is being waited for.
    pub deadline: Option<Duration>,
    /// When it connected, or last sent a whole request. The quietest makes way for a newcomer.
    pub heard_at: Duration,
    /// When a request that waits for news stops waiting.
    wait_until: Option<Duration>,
    /// What the gate has counted of this client's buffers.
    pub counted_bytes: usize,
}

enum Stage {
    Head,
    /// With the time by which all of it is due.
    Body(Head, Duration),
    /// In the queue, or with a worker.
    Asking,
    /// Waiting for the tip to move.
    Parked,
    Replying {
        more: Option<Vec<u8>>,
    },
    /// Closing at once could reset the connection before the client has read the reply.
    Lingering,
}

/// What the gate should do about a client.
#[derive(PartialEq, Eq)]
pub(super) enum Next {
    Wait,
    Ask,
    Close,
}

impl Client {
    pub fn new(socket: TcpStream, hosts: Arc<Hosts>, now: Duration) -> Self {
        Self {
            stream: Buffered::new(socket),
            hosts,
            stage: Stage::Head,
            handling: Handling::default(),
            request: vec![],
            continuing: false,
            deadline: Some(now + IDLE_TIME),
            heard_at: now,
            wait_until: None,
            counted_bytes: 0,
        }
    }

    pub fn buffered_bytes(&self) -> usize {
        let head = if let Stage::Body(head, _) = &self.stage { head.forward.len() } else { 0 };
        self.stream.buffered_bytes() + self.request.len() + head
    }

    /// Goes as far as the socket allows.
    pub fn advance(&mut self, now: Duration) -> io::Result<Next> {
        loop {
            let wrote = self.stream.flush()?;
            match &mut self.stage {
                Stage::Head => match http::parse_request(&self.stream.input, &self.hosts) {
                    Ok(Some(head)) => {
                        self.stream.input.drain(..head.length);
                        if head.expects_continue && self.stream.input.len() < head.body.limit() {
                            self.stream.send(b"HTTP/1.1 100 Continue\r\n\r\n".into());
                        }
                        (self.handling, self.stage) =
                            (head.handling, Stage::Body(head, now + BODY_TIME));
                        self.deadline = Some(now + STALL_TIME);
                    }
                    Ok(None) => {
                        let was_idle = self.stream.input.is_empty();
                        if !self.stream.fill(MAX_HEAD_BYTES)? {
                            return Ok(self.wait_for_input());
                        }
                        self.deadline =
                            if was_idle { Some(now + REQUEST_TIME) } else { self.deadline };
                    }
                    Err(refusal) => self.refuse(refusal, now),
                },
                Stage::Body(head, due) => match head.body.whole(&mut self.stream.input) {
                    Ok(Some(length)) => {
                        head.forward.extend(format!("Content-Length: {length}\r\n\r\n").bytes());
                        let next_request = self.stream.input.split_off(length);
                        self.request = std::mem::replace(&mut self.stream.input, next_request);
                        self.request.splice(..0, head.forward.drain(..));
                        (self.continuing, self.wait_until, self.heard_at) = (false, None, now);
                        return Ok(self.ask());
                    }
                    Ok(None) => {
                        if !self.stream.fill(head.body.limit())? {
                            return Ok(self.wait_for_input());
                        }
                        self.deadline = Some((now + STALL_TIME).min(*due));
                    }
                    Err(refusal) => self.refuse(refusal, now),
                },
                Stage::Asking => return Ok(Next::Wait),
                Stage::Parked => {
                    while self.stream.fill(MAX_HEAD_BYTES)? {}
                    if !self.stream.ended {
                        return Ok(Next::Wait);
                    }
                    // It has left, or only closed its own half: an answer now is right for both.
                    self.wait_until = Some(now);
                    return Ok(self.ask());
                }
                Stage::Replying { .. } if !self.stream.is_flushed() => {
                    self.deadline = if wrote { Some(now + STALL_TIME) } else { self.deadline };
                    return Ok(Next::Wait);
                }
                Stage::Replying { more: Some(request) } => {
                    (self.request, self.continuing) = (std::mem::take(request), true);
                    return Ok(self.ask());
                }
                Stage::Replying { more: None } if self.handling.keep_alive => {
                    (self.stage, self.deadline) = (Stage::Head, Some(now + IDLE_TIME));
                }
                Stage::Replying { more: None } => {
                    self.stream.socket.shutdown(Shutdown::Write)?;
                    (self.stage, self.deadline) = (Stage::Lingering, Some(now + LINGER_TIME));
                }
                Stage::Lingering => {
                    // A bounded amount, so that a client which never stops cannot keep the gate here.
                    for _ in 0..64 {
                        self.stream.input = vec![];
                        if !self.stream.fill(usize::MAX)? {
                            break;
                        }
                    }
                    return Ok(self.wait_for_input());
                }
            }
        }
    }

    fn wait_for_input(&self) -> Next {
        if self.stream.ended { Next::Close } else { Next::Wait }
    }

    fn ask(&mut self) -> Next {
        (self.stage, self.deadline) = (Stage::Asking, None);
        Next::Ask
    }

    /// Answers without a worker, and then closes: the rest of the request was not read.
    fn refuse(&mut self, refusal: Reply, now: Duration) {
        (self.handling, self.continuing, self.stream.input) = (Handling::default(), false, vec![]);
        self.answer(refusal.into(), now);
    }

    /// Takes a worker's reply.
    pub fn answer(&mut self, mut answer: Answer, now: Duration) {
        if let Some(wait_secs) = answer.wait_secs
            && now < *self.wait_until.get_or_insert(now + Duration::from_secs(wait_secs))
        {
            (self.stage, self.deadline) = (Stage::Parked, self.wait_until);
            return;
        }
        let more = answer.more.take().filter(|_| !self.handling.head_only);
        match self.continuing {
            false => self.stream.send(answer.into_bytes(self.handling)),
            true if answer.ok => self.stream.send(answer.body),
            // The length is promised, so a short body is the only way left to tell the client.
            true => self.handling.keep_alive = false,
        }
        (self.stage, self.request, self.deadline) =
            (Stage::Replying { more }, vec![], Some(now + STALL_TIME));
    }

    /// The tip has moved.
    pub fn news(&mut self) -> Next {
        if matches!(self.stage, Stage::Parked) { self.ask() } else { Next::Wait }
    }

    /// The deadline has passed.
    pub fn expire(&mut self, now: Duration) -> io::Result<Next> {
        match self.stage {
            Stage::Parked => Ok(self.ask()),
            Stage::Head if self.stream.input.is_empty() => Ok(Next::Close),
            Stage::Head | Stage::Body(..) => {
                self.refuse(Reply::error(408, "the request took too long to arrive"), now);
                self.advance(now)
            }
            _ => Ok(Next::Close),
        }
    }
}
