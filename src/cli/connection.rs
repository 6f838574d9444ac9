//! Reaching a node: over the control channel if one runs, else by opening its directory.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use rustix::fs::Access;
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::Context;
use crate::api::{Public, Request, Response, Session};
use crate::chain::Opening;
use crate::clock::{Clock, SystemClock};
use crate::control::Client;
use crate::disk::Dir;
use crate::mempool::{Lookup, Report};
use crate::node::{Home, LOCK_FILE, Lock, Node, Purpose, check_memory};
use crate::query::Answer;
use crate::signal::Stop;
use crate::store::{BLOCKS_DIR, DATABASE_FILE};

/// How long to wait for a directory whose holder does not answer: a node that is starting or
/// stopping, or another command.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
/// After this long, the command says what it waits for.
const LOCK_SILENCE: Duration = Duration::from_secs(3);
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub enum Connection {
    Remote(Client),
    Local(Box<Session>),
}

/// Who has a data directory.
pub enum Holder {
    Node(Client),
    Us(Lock),
}

/// Waits until a node answers or the lock is free, unless a signal comes first.
pub fn holder(context: &Context) -> Result<Holder> {
    let (dir, stop) = (&context.dir, &context.stop);
    let (root, deadline) = (dir.root().display(), SystemClock.uptime() + LOCK_PATIENCE);
    let mut said_at = Some(SystemClock.uptime() + LOCK_SILENCE);
    loop {
        if said_at.take_if(|at| SystemClock.uptime() >= *at).is_some() {
            log::info!("waiting for another ting process, which has locked {root}");
        }
        let unreachable = || format!("cannot reach the control channel in {root}");
        if let Some(client) = Client::connect(dir).with_context(unreachable)? {
            return Ok(Holder::Node(client));
        }
        if !context.is_read_only {
            check_owner(dir)?;
        }
        if let Some(lock) = Lock::try_take(dir)? {
            return Ok(Holder::Us(lock));
        }
        ensure!(
            SystemClock.uptime() < deadline && !stop.is_requested(),
            "{root} is locked by another ting process; try again when that has finished"
        );
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Files that root makes in a service's directory would lock the service out. Any other user is
/// held to the permissions, as on a volume that root owns and a group may write.
pub fn check_owner(dir: &Dir) -> Result<()> {
    let user = rustix::process::geteuid();
    let owners =
        [LOCK_FILE, "."].into_iter().filter_map(|name| rustix::fs::stat(dir.path(name)).ok());
    let other =
        owners.map(|found| found.st_uid).find(|&owner| owner != 0 && owner != user.as_raw());
    match other.filter(|_| user.is_root() || !may_write(dir, LOCK_FILE)) {
        Some(owner) => bail!(
            "{} belongs to user {owner}, not to user {}; run this command as its owner",
            dir.root().display(),
            user.as_raw()
        ),
        None => Ok(()),
    }
}

/// Whether a file may be written. True if it does not exist.
fn may_write(dir: &Dir, name: &str) -> bool {
    !matches!(
        rustix::fs::access(dir.path(name), Access::WRITE_OK),
        Err(Errno::ROFS | Errno::ACCESS | Errno::PERM)
    )
}

pub fn is_read_only(dir: &Dir) -> bool {
    // After an error, ext4 refuses to open a file for writing, and yet says that it may be written.
    let is_refused = |name| {
        let opened = std::fs::File::options().write(true).open(dir.path(name));
        opened.is_err_and(|error| error.kind() == std::io::ErrorKind::ReadOnlyFilesystem)
    };
    ![".", BLOCKS_DIR, DATABASE_FILE].into_iter().all(|name| may_write(dir, name))
        || is_refused(LOCK_FILE)
}

/// From here on a signal ends the work cleanly, instead of the process at once.
pub(super) fn catch_signals(stop: &Stop) -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        // Once the stop is under way or over, a signal has its usual effect. That is only a crash.
        signal_hook::flag::register_conditional_default(signal, stop.flag.clone())?;
        signal_hook::flag::register(signal, stop.flag.clone())?;
    }
    Ok(())
}

impl Context {
    /// A copy of this context with a `Stop` of its own, which no signal sets. Closing a node
    /// requests its stop, so each opening in one command needs a new one.
    pub(super) fn apart(&self) -> Self {
        Self {
            dir: self.dir.clone(),
            stop: Default::default(),
            takes_signals: false,
            pipes_read: Default::default(),
            ..*self
        }
    }

    pub(super) fn home(&self) -> Result<Home> {
        let mut home = Home::read(self.dir.clone())?;
        if self.is_read_only {
            home.config = home.config.for_reading();
        }
        Ok(home)
    }

    /// For a command that makes one request, and needs nothing else of the directory.
    pub(super) fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.connect(&self.home()?, |node| node.ask(request))
    }

    /// Runs `work` against the running node, or against one opened for the purpose.
    pub(super) fn connect<T>(
        &self,
        home: &Home,
        work: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        self.connect_as(home, Opening::Connect, work)
    }

    pub(super) fn connect_as<T>(
        &self,
        home: &Home,
        opening: Opening,
        work: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let lock = match holder(self)? {
            Holder::Node(client) => return work(&mut Connection::Remote(client)),
            Holder::Us(lock) => lock,
        };
        check_memory(&home.config)?;
        if self.takes_signals {
            catch_signals(&self.stop)?;
        }
        let mut home = home.clone();
        home.open_durability_log(&lock)?;
        let node = Node::start(&home, lock, Purpose::Command(opening), self.stop.clone())?;
        let result = work(&mut Connection::Local(Box::new(Session::new(node.api().clone()))));
        // If the node failed, that is the cause of whatever `work` saw.
        node.shut_down().and(result)
    }

    /// The running node, for commands that are pointless without one.
    pub(super) fn running_node(&self, why: &str) -> Result<Connection> {
        match holder(self)? {
            Holder::Node(client) => Ok(Connection::Remote(client)),
            Holder::Us(_) => bail!("no node is running in {}{why}", self.dir.root().display()),
        }
    }

    /// The directory itself, for commands that need the node stopped.
    pub(super) fn stopped_node(&self, command: &str) -> Result<(Home, Lock)> {
        let home = self.home()?;
        let Holder::Us(lock) = holder(self)? else {
            bail!(
                "a node is running in {}, and `ting {command}` needs it stopped; run `ting stop` first",
                self.dir.root().display()
            );
        };
        check_memory(&home.config)?;
        catch_signals(&self.stop)?;
        Ok((home, lock))
    }
}

impl Connection {
    pub fn request(&mut self, request: Request) -> Answer<Response> {
        match self {
            Self::Remote(client) => client.ask(&request),
            Self::Local(session) => session.dispatch(request),
        }
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        Ok(self.request(request)?.parse()?)
    }

    pub fn read<T: DeserializeOwned>(&mut self, request: Public) -> Result<T> {
        self.ask(Request::Public(request))
    }

    /// Where one of the operator's transactions stands, if the node follows it.
    pub fn report(&mut self, lookup: Lookup) -> Result<Option<Report>> {
        Ok(self.ask::<Vec<Report>>(Request::Report(lookup))?.pop())
    }
}
