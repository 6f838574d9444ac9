//! One peer's socket: whole messages in and out, within limits.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::TcpStream;

use crate::buffered::Buffered;
use crate::p2p::wire::{Message, WireError, needed_bytes};

/// More than the answers to all the requests that a peer may have open.
const MAX_UNSENT_BYTES: usize = 4 << 20;
/// A peer that sends faster is not read from until the next second.
const MESSAGES_PER_SECOND: u32 = 2_000;

pub(super) struct Link {
    pub stream: Buffered<TcpStream>,
    /// A dial that has not got through yet.
    pub connecting: bool,
    unsent: VecDeque<Vec<u8>>,
    unsent_bytes: usize,
    awaits_first: bool,
    /// The second in which messages were last read, and how many.
    pace: (u64, u32),
}

impl Link {
    pub fn new(socket: TcpStream, connecting: bool) -> Self {
        _ = socket.set_nodelay(true);
        let (stream, unsent) = (Buffered::new(socket), VecDeque::new());
        Self { stream, connecting, unsent, unsent_bytes: 0, awaits_first: true, pace: (0, 0) }
    }

    /// The other end's address, once a dial has got through.
    pub fn finish_connecting(&mut self) -> io::Result<Option<SocketAddr>> {
        if let Some(error) = self.stream.socket.take_error()? {
            return Err(error);
        }
        let address = self.stream.socket.peer_addr().ok();
        self.connecting = address.is_none();
        Ok(address)
    }

    /// The next message, if all of it has come. No byte past it is read.
    pub fn receive(&mut self, now: Duration) -> io::Result<Option<Result<Message, WireError>>> {
        if self.pace.0 != now.as_secs() {
            self.pace = (now.as_secs(), 0);
        }
        while self.pace.1 < MESSAGES_PER_SECOND && self.stream.readable {
            let needed = match needed_bytes(&self.stream.input, self.awaits_first) {
                Ok(needed) => needed,
                Err(error) => return Ok(Some(Err(error))),
            };
            if self.stream.input.len() == needed {
                (self.awaits_first, self.pace.1) = (false, self.pace.1 + 1);
                return Ok(Some(Message::from_bytes(&std::mem::take(&mut self.stream.input))));
            }
            self.stream.input.reserve_exact(needed - self.stream.input.len());
            if !self.stream.fill(needed)? && self.stream.ended {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection"));
            }
        }
        Ok(None)
    }

    pub fn send(&mut self, message: &Message) -> io::Result<()> {
        let bytes = message.to_bytes();
        self.unsent_bytes += bytes.len();
        self.unsent.push_back(bytes);
        if self.unsent_bytes > MAX_UNSENT_BYTES {
            return Err(io::Error::other("it does not read what it is sent"));
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        while !self.connecting {
            self.stream.flush()?;
            let Some(bytes) = self.unsent.pop_front_if(|_| self.stream.is_flushed()) else { break };
            self.unsent_bytes -= bytes.len();
            self.stream.send(bytes);
        }
        Ok(())
    }
}
