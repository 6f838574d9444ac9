//! The files that a command is given. Each may be a pipe, and `-` is standard input or output.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Context;
use crate::error::StorageError;
use crate::signal::Stop;

const STOP_POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// A pipe that has room takes this much without waiting.
const PIPE_BYTES: usize = 4096;

/// A file that is read or written in order. While the other end is idle, a signal still ends the wait.
pub struct Stream {
    pub file: File,
    stop: Arc<Stop>,
}

/// Whether a path names "stdin" or "stdout".
pub fn is_standard(path: &Path, stream: &str) -> bool {
    let number = if stream == "stdin" { 0 } else { 1 };
    let names = [
        "-",
        &format!("/dev/{stream}"),
        &format!("/dev/fd/{number}"),
        &format!("/proc/self/fd/{number}"),
    ];
    names.iter().any(|name| path == Path::new(name))
}

/// Whether it is a file that can be read by position.
pub fn is_regular(path: &Path) -> bool {
    !is_standard(path, "stdin") && path.is_file()
}

/// Appends `count` bytes of the file at `path` to `bytes`, or as many as are left.
pub fn read_up_to(input: impl Read, count: u64, path: &Path, bytes: &mut Vec<u8>) -> Result<usize> {
    Ok(input.take(count).read_to_end(bytes).map_err(StorageError::io("read", path))?)
}

impl Context {
    pub(super) fn open_input(&self, path: &Path) -> Result<Stream> {
        // Without this flag, opening a named pipe would wait for its writer.
        let no_wait = OFlags::NONBLOCK.bits() as i32;
        let file = match is_standard(path, "stdin") {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::options().read(true).custom_flags(no_wait).open(path),
        };
        let file = file.map_err(StorageError::io("open", path))?;
        let found = file.metadata().map_err(StorageError::io("open", path))?;
        // The second reader of a pipe would find it empty.
        let is_new = is_regular(path)
            || path == Path::new("/dev/null")
            || self.pipes_read.lock().insert((found.dev(), found.ino()));
        ensure!(is_new, "{} is given for two inputs, and can be read only once", path.display());
        Ok(Stream { file, stop: self.stop.clone() })
    }

    /// A whole file, refused if it is longer than `max_bytes`.
    pub(super) fn read_input(&self, path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
        let (input, name, mut bytes) = (self.open_input(path)?, path.display(), vec![]);
        let too_long =
            || format!("cannot read {name}: it has over {max_bytes} bytes, which is the limit");
        ensure!(input.file.metadata()?.len() <= max_bytes, too_long());
        read_up_to(input, max_bytes + 1, path, &mut bytes)?;
        ensure!(bytes.len() as u64 <= max_bytes, too_long());
        Ok(bytes)
    }

    /// `None` for a regular file or a new one, which the caller replaces whole.
    pub(super) fn open_output(&self, path: &Path) -> Result<Option<Stream>> {
        let name = path.display();
        let file = if is_standard(path, "stdout") {
            io::stdout().as_fd().try_clone_to_owned()?.into()
        } else if path.metadata().is_ok_and(|found| !found.is_file()) {
            let file = File::options().write(true).open(path);
            file.with_context(|| format!("cannot write to {name}"))?
        } else {
            return Ok(None);
        };
        ensure!(!file.is_terminal(), "{name} is a terminal; name a file, or redirect the output");
        Ok(Some(Stream { file, stop: self.stop.clone() }))
    }
}

impl Stream {
    fn when_ready(
        &self,
        ready: PollFlags,
        mut call: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        while !self.stop.is_requested() {
            match poll(&mut [PollFd::new(&self.file, ready)], Some(&STOP_POLL)) {
                Ok(0) | Err(Errno::INTR) => {}
                polled => match polled.map_err(io::Error::from).and_then(|_| call(&self.file)) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    done => return done,
                },
            }
        }
        Err(io::Error::other("a signal ended the command"))
    }

    /// Makes it durable, if it has turned out to be a file.
    pub fn sync(&self) -> io::Result<()> {
        if self.file.metadata()?.is_file() { self.file.sync_data() } else { Ok(()) }
    }
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, |mut file| file.read(out))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(PIPE_BYTES)];
        self.when_ready(PollFlags::OUT, |mut file| file.write(part))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
