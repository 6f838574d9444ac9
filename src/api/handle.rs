//! Any thread's handle on a running node.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam::channel::{Sender, bounded, select};
use parking_lot::{Mutex, RwLock};

use super::command::{BlockBatch, ChainCommand, MineCommand, PeerErrand, PoolCommand, Reply};
use super::peers::Peers;
use crate::chain::{Setup, Snapshot};
use crate::error::StorageError;
use crate::mempool::Pool;
use crate::protocol::Limits;
use crate::query::{self, Answer, Failure, Live, Status};
use crate::signal::{Bell, Published, Stop};
use crate::store::Reader;

/// A signal handler can only set a flag, so every wait looks at that this often.
const STOP_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Api {
    pub setup: Setup,
    pub reader: Reader,
    pub shared: Arc<Shared>,
    pub roles: Roles,
}

/// What the roles show to others.
pub struct Shared {
    /// False when a command has opened the directory for itself.
    pub serving: bool,
    pub stop: Arc<Stop>,
    pub chain: Published<Snapshot>,
    pub pool: Arc<RwLock<Pool>>,
    pub pool_changed: Bell,
    pub peers: Peers,
    pub own_votes: Limits,
    /// Each session that is in the middle of an import holds a clone.
    pub imports: Arc<()>,
    pub replay_height: AtomicU64,
    /// The last damage that a query ran into.
    pub damage: Mutex<Option<String>>,
}

/// The queue of each role that takes commands.
#[derive(Clone)]
pub struct Roles {
    pub chain: Sender<ChainCommand>,
    pub blocks: Sender<BlockBatch>,
    pub errands: Sender<PeerErrand>,
    pub mempool: Sender<PoolCommand>,
    pub miner: Sender<MineCommand>,
}

fn stopping() -> Failure {
    StorageError::Interrupted.into()
}

impl Api {
    /// Sends a command and waits for its reply, unless the node stops first.
    pub fn ask<C, T>(&self, role: &Sender<C>, command: impl FnOnce(Reply<T>) -> C) -> Answer<T> {
        let (stop, (reply, answer)) = (&self.shared.stop, bounded(1));
        select! {
            send(role, command(reply)) -> sent => sent.map_err(|_| stopping())?,
            recv(stop.requested) -> _ => return Err(stopping()),
        }
        loop {
            select! {
                recv(answer) -> answer => return answer.map_err(|_| stopping()),
                recv(stop.requested) -> _ => return answer.try_recv().map_err(|_| stopping()),
                default(STOP_POLL) => self.setup.vm.check_stop()?,
            }
        }
    }

    /// Waits until `done` accepts the chain's snapshot. False if that takes over `patience`.
    pub fn wait(
        &self,
        patience: Duration,
        mut done: impl FnMut(&Snapshot) -> Answer<bool>,
    ) -> Answer<bool> {
        let (wakes, deadline) =
            (self.shared.chain.changed.wakes(), self.setup.dir.uptime().saturating_add(patience));
        while !done(&self.shared.chain.get())? {
            self.setup.vm.check_stop()?;
            let Some(left) = deadline.checked_sub(self.setup.dir.uptime()) else {
                return Ok(false);
            };
            _ = wakes.receiver.recv_timeout(left.min(STOP_POLL));
        }
        Ok(true)
    }

    pub fn status(&self) -> Status {
        let shared = &self.shared;
        let unreadable = self.reader.blocks.unreadable();
        let unreadable = unreadable.first().map(|first| {
            let others = if unreadable.len() > 1 {
                format!(", like {} more,", unreadable.len() - 1)
            } else {
                String::new()
            };
            StorageError::Unreadable { block: format!("{first}{others}") }.to_string()
        });
        let live = Live {
            own_votes: shared.own_votes,
            running: shared.serving,
            uptime: self.setup.dir.uptime(),
            replay_height: shared.replay_height.load(Ordering::Relaxed),
            peers: shared.peers.listing.get().peers.len() as u64,
            mempool: shared.pool.read().len() as u64,
            warnings: shared.damage.lock().iter().cloned().chain(unreadable).collect(),
        };
        query::status(&self.setup.network, &shared.chain.get(), live)
    }

    /// Whether the tip is within one block of the best header and, if peers are configured, one of
    /// them has been heard from since the start.
    pub fn is_caught_up(&self) -> bool {
        let (unheard, chain) = (self.shared.peers.listing.get().unheard, self.shared.chain.get());
        !unheard && !chain.behind && chain.replay.is_none()
    }
}
