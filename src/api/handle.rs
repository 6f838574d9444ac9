//! Any thread's handle on a running node.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam::channel::{SendTimeoutError, Sender, bounded, select};
use parking_lot::{Mutex, RwLock};

use super::command::{MineCommand, PoolCommand};
use super::peers::Peers;
use crate::chain::{Mailbox, Setup, Summary};
use crate::error::StorageError;
use crate::mempool::Pool;
use crate::programs::coin::CheckedKey;
use crate::protocol::Limits;
use crate::query::{self, Answer, Failure, Kind, Live, Status};
use crate::signal::{Bell, Published, Reply, Stop};
use crate::store::{BlockKey, Reader};

/// A signal handler can only set a flag, so every wait looks at that this often.
const STOP_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Api {
    pub setup: Setup,
    pub reader: Reader,
    pub shared: Arc<Shared>,
    pub roles: Roles,
    /// Tells whether the client has left, if it can. Nothing then waits on its behalf.
    pub has_left: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

/// What the roles show to others.
pub struct Shared {
    /// False when a command has opened the directory for itself.
    pub serving: bool,
    pub stop: Arc<Stop>,
    pub chain: Arc<Published<Summary>>,
    pub pool: Arc<RwLock<Pool>>,
    pub pool_changed: Bell,
    pub peers: Peers,
    pub own_votes: Limits,
    pub min_fee: u64,
    pub reward_to: Option<CheckedKey>,
    /// About keys that are gone, and transactions that were set aside.
    pub file_warnings: Mutex<Vec<String>>,
    /// About the operator's transactions.
    pub pool_warnings: Arc<RwLock<Vec<String>>>,

    pub replay_height: AtomicU64,

    /// The last damage that a query ran into.
    pub damage: Mutex<Option<String>>,
}

/// The queue of each role that takes commands.
#[derive(Clone)]
pub struct Roles {
    pub chain: Arc<Mailbox>,
    pub mempool: Sender<PoolCommand>,
    pub miner: Sender<MineCommand>,
}

fn stopping() -> Failure {
    StorageError::Interrupted.into()
}

impl Api {
    /// Sends a command and waits for its reply, unless the node stops first.
    pub fn ask<C, T>(&self, role: &Sender<C>, command: impl FnOnce(Reply<T>) -> C) -> Answer<T> {
        self.ask_within(Duration::MAX, role, command)
    }

    /// As `ask`, for a caller that has others to serve.
    pub fn ask_within<C, T>(
        &self,
        patience: Duration,
        role: &Sender<C>,
        command: impl FnOnce(Reply<T>) -> C,
    ) -> Answer<T> {
        let (stop, (reply, answer)) = (&self.shared.stop, bounded(1));
        let deadline = self.setup.clock.uptime().saturating_add(patience);
        let go_on = || match self.setup.clock.uptime() < deadline {
            true => self.check_wanted(),
            false => Err(Kind::Unavailable.because("the node is busy; try again in a moment")),
        };
        let mut unsent = command(reply);
        while let Err(error) = role.send_timeout(unsent, STOP_POLL) {
            let SendTimeoutError::Timeout(command) = error else { return Err(stopping()) };
            go_on()?;
            unsent = command;
        }
        loop {
            select! {
                recv(answer) -> answer => return answer.map_err(|_| stopping()),
                recv(stop.requested) -> _ => return answer.try_recv().map_err(|_| stopping()),
                default(STOP_POLL) => go_on()?,
            }
        }
    }

    /// Fails once the node is stopping or the client has left.
    pub fn check_wanted(&self) -> Answer<()> {
        self.setup.vm.check_stop()?;
        match self.has_left.as_ref().is_some_and(|has_left| has_left()) {
            true => Err(Kind::Unavailable.because("the client has left")),
            false => Ok(()),
        }
    }

    /// Mines one block, and returns once it is connected.
    pub fn mine(&self) -> Answer<BlockKey> {
        let asker = Arc::new(());
        let block = self.ask(&self.roles.miner, |reply| MineCommand {
            reply,
            asker: Arc::downgrade(&asker),
        })??;
        // So that what the block has no longer shows as waiting. The block stands whatever comes of this.
        _ = self.catch_up_mempool();
        Ok(block)
    }

    /// Waits until `done` accepts the chain's summary. False if that takes over `patience`.
    pub fn wait(
        &self,
        patience: Duration,
        mut done: impl FnMut(&Summary) -> Answer<bool>,
    ) -> Answer<bool> {
        let (wakes, deadline) =
            (self.shared.chain.changed.wakes(), self.setup.clock.uptime().saturating_add(patience));
        while !done(&self.shared.chain.get())? {
            self.check_wanted()?;
            let Some(left) = deadline.checked_sub(self.setup.clock.uptime()) else {
                return Ok(false);
            };
            _ = wakes.receiver.recv_timeout(left.min(STOP_POLL));
        }
        Ok(true)
    }

    pub fn status(&self) -> Status {
        let shared = &self.shared;
        let live = Live {
            own_votes: shared.own_votes,
            min_fee: shared.min_fee,
            running: shared.serving,
            uptime: self.setup.clock.uptime(),
            replay_height: shared.replay_height.load(Ordering::Relaxed),
            peers: shared.peers.listing.get().peers.len() as u64,
            mempool: shared.pool.read().len() as u64,
            warnings: self.warnings().into_iter().map(|warning| warning.text).collect(),
        };
        query::status(&self.setup.network, &shared.chain.get(), live)
    }
}
