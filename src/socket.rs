//! Unix sockets in the data directory, for its owner alone.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::disk::Dir;

const BACKLOG: i32 = 128;

/// A socket's address holds about a hundred bytes, and a data directory's path may be longer.
/// So the socket is reached through an open descriptor of the directory.
pub struct SocketPath {
    _dir: File,
    path: PathBuf,
}

impl SocketPath {
    pub fn new(dir: &Dir, name: &str) -> io::Result<Self> {
        let dir = File::open(dir.root())?;
        Ok(Self { path: format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()).into(), _dir: dir })
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(&self.path)
    }

    /// Listens, in place of any socket that a killed node left. The caller holds the directory's lock.
    pub fn listen(&self) -> io::Result<UnixListener> {
        self.remove();
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        net::bind(&socket, &SocketAddrUnix::new(&self.path)?)?;
        // Nobody can connect before `listen`, so there is no moment at which others could.
        fs::set_permissions(&self.path, fs::Permissions::from_mode(0o600))?;
        net::listen(&socket, BACKLOG)?;
        Ok(socket.into())
    }

    pub fn remove(&self) {
        _ = fs::remove_file(&self.path);
    }
}
