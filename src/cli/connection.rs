//! Reaching a node: over the control channel if one runs, else by opening its directory.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use serde::de::DeserializeOwned;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::Context;
use crate::api::{Public, Request, Response, Session};
use crate::chain::{Opening, Setup};
use crate::control::Client;
use crate::disk::Dir;
use crate::node::{Home, Lock, Node, Purpose};
use crate::query::Answer;
use crate::signal::Stop;

/// How long to wait for a directory whose holder does not answer: a node that is starting or
/// stopping, or another command.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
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

/// Waits until a node answers or the lock is free, unless `stop` comes first.
pub fn holder(dir: &Dir, stop: &Stop) -> Result<Holder> {
    let (root, deadline) = (dir.root().display(), dir.uptime() + LOCK_PATIENCE);
    loop {
        if let Some(client) = Client::connect(dir)
            .with_context(|| format!("cannot reach the control channel in {root}"))?
        {
            return Ok(Holder::Node(client));
        }
        check_owner(dir)?;
        if let Some(lock) = Lock::try_take(dir)? {
            return Ok(Holder::Us(lock));
        }
        ensure!(
            dir.uptime() < deadline && !stop.is_requested(),
            "{root} is locked by another ting process; try again when that has finished"
        );
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Files that root makes in a service's directory would lock the service out.
pub fn check_owner(dir: &Dir) -> Result<()> {
    let (owner, user) = (rustix::fs::stat(dir.root())?.st_uid, rustix::process::geteuid().as_raw());
    ensure!(
        owner == user,
        "{} belongs to user {owner}, not to user {user}; run this command as its owner",
        dir.root().display()
    );
    Ok(())
}

/// From here on a signal ends the work cleanly, instead of the process at once.
fn catch_signals(stop: &Stop) -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        // Once the stop is under way or over, a signal has its usual effect. That is only a crash.
        signal_hook::flag::register_conditional_default(signal, stop.flag.clone())?;
        signal_hook::flag::register(signal, stop.flag.clone())?;
    }
    Ok(())
}

impl Context {
    pub(super) fn home(&self) -> Result<Home> {
        Home::read(self.dir.clone())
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
        let stop = Arc::new(Stop::default());
        let lock = match holder(&self.dir, &stop)? {
            Holder::Node(client) => return work(&mut Connection::Remote(client)),
            Holder::Us(lock) => lock,
        };
        catch_signals(&stop)?;
        let mut home = home.clone();
        home.open_durability_log(&lock)?;
        let node = Node::start(&home, lock, Purpose::Command(opening), stop)?;
        let result = work(&mut Connection::Local(Box::new(Session::new(node.api().clone()))));
        // If the node failed, that is the cause of whatever `work` saw.
        node.shut_down().and(result)
    }

    /// The running node, for commands that are pointless without one.
    pub(super) fn running_node(&self, why: &str) -> Result<Connection> {
        match holder(&self.dir, &Stop::default())? {
            Holder::Node(client) => Ok(Connection::Remote(client)),
            Holder::Us(_) => bail!("no node is running in {}{why}", self.dir.root().display()),
        }
    }

    /// The directory itself, for commands that need the node stopped.
    pub(super) fn stopped_node(&self, command: &str) -> Result<(Setup, Lock)> {
        let (home, stop) = (self.home()?, Stop::default());
        let Holder::Us(lock) = holder(&self.dir, &stop)? else {
            bail!(
                "a node is running in {}, and `ting {command}` needs it stopped; run `ting stop` first",
                self.dir.root().display()
            );
        };
        catch_signals(&stop)?;
        Ok((home.setup(&stop), lock))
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
}
