//! A non-blocking socket with a buffer each way.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read, Write};

const READ_BYTES: usize = 64 << 10;

thread_local! {
    /// Zeroing a new one would take longer than most reads.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

pub struct Buffered<S> {
    pub socket: S,
    pub input: Vec<u8>,
    output: Vec<u8>,
    written: usize,
    /// The poll reports only changes, so this remembers that there may be more to read.
    pub readable: bool,
    /// The other end will send no more.
    pub ended: bool,
}

impl<S: Read + Write> Buffered<S> {
    pub fn new(socket: S) -> Self {
        Self { socket, input: vec![], output: vec![], written: 0, readable: true, ended: false }
    }

    /// Reads once, unless `input` has `limit` bytes already. True if anything came.
    pub fn fill(&mut self, limit: usize) -> io::Result<bool> {
        BUFFER.with_borrow_mut(|buffer| self.fill_through(buffer, limit))
    }

    fn fill_through(&mut self, buffer: &mut [u8], limit: usize) -> io::Result<bool> {
        let room = limit.saturating_sub(self.input.len()).min(READ_BYTES);
        while room > 0 && self.readable && !self.ended {
            match self.socket.read(&mut buffer[..room]) {
                Ok(0) => self.ended = true,
                Ok(count) => {
                    self.input.extend_from_slice(&buffer[..count]);
                    return Ok(true);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    pub fn send(&mut self, mut bytes: Vec<u8>) {
        if self.output.is_empty() { self.output = bytes } else { self.output.append(&mut bytes) }
    }

    /// Writes what the socket will take. True if it took anything.
    pub fn flush(&mut self) -> io::Result<bool> {
        let before = self.written;
        while self.written < self.output.len() {
            match self.socket.write(&self.output[self.written..]) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => self.written += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Ok(self.written > before);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.output = vec![];
        Ok(std::mem::take(&mut self.written) > before)
    }

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.input.len() + self.output.len()
    }
}
