//! The `chain` thread. It takes stop, completions, the operator's commands and blocks, in that
//! order, and steps when none of them waits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use crossbeam::channel::{Receiver, Select, Sender, select};

use crate::api::{BlockBatch, ChainCommand, Chore, PeerCommand, Reply, Shared};
use crate::chain::{Accepted, Chain, Opening, Rebuilt, ReplayJob, Summary, Ticket};
use crate::error::{Result, StorageError};
use crate::protocol::BlockId;
use crate::store::{Append, Reason, Store, SyncedFrame};

/// How often the chain looks at the free space, and at a replay that is backing off.
const TICK: Duration = Duration::from_secs(1);
/// How long a step waits for the next batch of blocks, and how often it looks whether one is
/// still to come.
const BATCH_PATIENCE: Duration = Duration::from_millis(200);
const BATCH_POLL: Duration = Duration::from_millis(2);
/// The longest that a backup holds commits at a time, whatever has become of it.
const HOLD_TIME: Duration = Duration::from_secs(2);
/// How often progress is logged while catching up.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Queues {
    pub commands: Receiver<ChainCommand>,
    pub chores: Receiver<Chore>,
    pub blocks: Receiver<BlockBatch>,
    pub from_peers: Receiver<PeerCommand>,
    /// One batch is out at a time, so neither this thread nor `blockfile` ever waits to send.
    pub appends: Sender<Vec<Append>>,
    pub synced: Receiver<Vec<SyncedFrame>>,
    pub replayed: Receiver<(ReplayJob, Result<Rebuilt>)>,
    pub feeders_done: Receiver<()>,
}

/// An answer that is held back until its blocks are committed.
struct Promise {
    ticket: Ticket,
    results: Vec<(BlockId, Accepted)>,
    reply: Reply<Vec<Accepted>>,
}

struct Loop<'a> {
    chain: Chain,
    queues: &'a Queues,
    shared: &'a Shared,
    promises: VecDeque<Promise>,
    appending: bool,
    /// No step is taken before the first command.
    holding: bool,
    /// A step comes before the next batch, or peers could keep the chain from taking any.
    owes_step: bool,
    /// Likewise, no two chores run in a row.
    did_chore: bool,
    logged_at: Duration,
    disk_checked_at: Duration,
    /// When blocks were last taken, and when the tip last moved or had nowhere to go.
    answered_at: Duration,
    moved_at: Duration,
}

pub(super) fn run(
    chain: Chain,
    opening: Opening,
    queues: &Queues,
    shared: &Shared,
) -> anyhow::Result<Store> {
    let holding = opening == Opening::Hold;
    let mut this = Loop {
        chain,
        queues,
        shared,
        promises: VecDeque::new(),
        appending: false,
        holding,
        owes_step: false,
        did_chore: false,
        logged_at: Duration::ZERO,
        disk_checked_at: Duration::ZERO,
        answered_at: Duration::ZERO,
        moved_at: Duration::ZERO,
    };
    let mut stopped = Ok(());
    while stopped.is_ok() && !shared.stop.is_requested() {
        stopped = this.turn();
    }
    shared.stop.request();
    stopped
        .or_else(
            |error| if matches!(error, StorageError::Interrupted) { Ok(()) } else { Err(error) },
        )
        .map_err(|error| this.chain.reader().with_cause(error))
        .context("the chain stopped")?;

    _ = queues.feeders_done.recv();
    if let Some(frames) = this.appending.then(|| queues.synced.recv().ok()).flatten() {
        this.chain.synced(frames);
    }
    this.chain.force(Reason::Shutdown).context("the last commit failed")?;
    Ok(this.chain.into_store())
}

impl Loop<'_> {
    fn turn(&mut self) -> Result<()> {
        let queues = self.queues;
        let stop = &self.shared.stop;
        let is_called = || !queues.commands.is_empty() || stop.is_requested();
        let importing = Arc::strong_count(&self.shared.imports) > 1;
        self.chain.expect_frames(importing);
        if self.chain.setup().clock.uptime() >= self.disk_checked_at + TICK {
            self.disk_checked_at = self.chain.setup().clock.uptime();
            self.chain.check_disk()?;
        }
        if let Ok(frames) = queues.synced.try_recv() {
            self.appending = false;
            self.chain.synced(frames);
        } else if let Ok((job, result)) = queues.replayed.try_recv() {
            self.chain.replay_ended(job, result);
        } else if let Ok(command) = queues.commands.try_recv() {
            self.obey(command)?;
        } else if !self.did_chore
            && let Ok(chore) = queues.chores.try_recv()
        {
            return self.do_chore(chore);
        } else if let Some(batch) =
            self.chain.wants_blocks().then(|| queues.blocks.try_recv().ok()).flatten()
        {
            self.accept(batch)?;
        } else if self.chain.wants_blocks()
            && (self.appending || !std::mem::take(&mut self.owes_step))
            && let Ok(batch) = queues.from_peers.try_recv()
        {
            self.accept_from_peers(batch)?;
        } else if self.appending && self.chain.wants_blocks() {
            // The sync is about to make the next step longer, and a longer step is a faster one.
            self.sleep(TICK);
        } else if self.awaits_batch() && (importing || self.chain.lacks_bodies()) {
            self.sleep(BATCH_POLL);
        } else if self.holding || !self.chain.step(&is_called)? {
            self.publish();
            self.rest()?;
        }
        self.did_chore = false;
        if !self.appending {
            self.shared
                .chain_ran_at
                .store(self.chain.setup().clock.uptime().as_secs(), Ordering::Relaxed);
        }
        if !self.appending && self.chain.is_appending() {
            self.appending = queues.appends.send(self.chain.take_appends()).is_ok();
        }
        self.publish();
        Ok(())
    }

    /// With no step left to take, blocks are welcome whatever the backlog.
    fn rest(&mut self) -> Result<()> {
        if let Ok(batch) = self.queues.from_peers.try_recv() {
            return self.accept_from_peers(batch);
        }
        match self.queues.blocks.try_recv() {
            Ok(batch) => self.accept(batch),
            Err(_) => {
                self.sleep(TICK);
                Ok(())
            }
        }
    }

    /// Whether a sender that was just answered gets a moment to add more to the same step.
    fn awaits_batch(&self) -> bool {
        let deadline = (self.answered_at + BATCH_PATIENCE).min(self.moved_at + TICK);
        self.promises.is_empty()
            && self.chain.wants_blocks()
            && self.chain.setup().clock.uptime() < deadline
    }

    /// Waits until some queue has something, or `patience` is over.
    fn sleep(&self, patience: Duration) {
        let (mut any, queues) = (Select::new(), self.queues);
        any.recv(&self.shared.stop.requested);
        any.recv(&queues.synced);
        any.recv(&queues.replayed);
        any.recv(&queues.commands);
        any.recv(&queues.chores);
        any.recv(&queues.blocks);
        any.recv(&queues.from_peers);
        _ = any.ready_timeout(patience);
    }

    fn obey(&mut self, command: ChainCommand) -> Result<()> {
        let (result, reply) = match command {
            ChainCommand::Invalidate(block, reply) => (self.chain.invalidate(block)?, reply),
            ChainCommand::Reconsider(block, reply) => (self.chain.reconsider(block)?, reply),

            ChainCommand::HoldCommits { release, reply } => {
                self.chain.force(Reason::Backup)?;
                self.publish();
                _ = reply.send(self.chain.metadata().cursor);
                select! {
                    recv(release) -> _ => return Ok(()),
                    recv(self.shared.stop.requested) -> _ => return Ok(()),
                    default(HOLD_TIME) => return Ok(()),
                }
            }
        };
        self.holding &= result.is_err();
        self.publish();
        _ = reply.send(result);
        Ok(())
    }

    fn do_chore(&mut self, chore: Chore) -> Result<()> {
        match chore {
            Chore::Force => self.chain.force(Reason::Interval)?,
            Chore::ListTips(reply) => _ = reply.send(self.chain.list_tips()),
        }
        self.did_chore = true;
        self.publish();
        Ok(())
    }

    fn accept(&mut self, BlockBatch { blocks, source, reply }: BlockBatch) -> Result<()> {
        self.chain.check_disk()?;
        let accepted =
            blocks.into_iter().map(|block| Ok((block.key().id, self.chain.accept(block, source)?)));
        let results = accepted.collect::<Result<_>>()?;
        self.promises.push_back(Promise { ticket: self.chain.ticket(), results, reply });
        Ok(())
    }

    fn accept_from_peers(&mut self, PeerCommand { batch, reply }: PeerCommand) -> Result<()> {
        let report = self.chain.accept_from_peers(batch)?;
        self.owes_step = true;
        if report.blocks.contains(&Accepted::Stored) {
            self.answered_at = self.chain.setup().clock.uptime();
        }
        // First, so that the node is not taken for caught up by an older best header.
        self.publish();
        _ = reply.send(report);
        self.shared.peers.answered.ring();
        Ok(())
    }

    /// Shows what is committed, and only then answers those who waited for it.
    fn publish(&mut self) {
        let Some(snapshot) = self.chain.summary() else { return };
        let shown = self.shared.chain.get();
        if snapshot.metadata.tip != shown.metadata.tip || !snapshot.moving {
            self.moved_at = self.chain.setup().clock.uptime();
        }
        if snapshot != *shown {
            self.log_progress(&shown, &snapshot);
            self.shared.chain.set(snapshot);
        }
        while let Some(Promise { results, reply, .. }) =
            self.promises.pop_front_if(|promise| self.chain.is_committed(promise.ticket))
        {
            self.answered_at = self.chain.setup().clock.uptime();
            _ = reply.send(results.into_iter().map(|(_, accepted)| accepted).collect());
        }
    }

    fn log_progress(&mut self, shown: &Summary, now: &Summary) {
        let (before, tip, uptime) =
            (shown.metadata.tip, now.metadata.tip, self.chain.setup().clock.uptime());
        if tip != before && now.best_header == tip {
            // A move that disconnected blocks has a report of its own.
            if now.metadata.moving_from.is_none_or(|origin| origin.left.is_none()) {
                log::info!("connected {tip}");
            }
        } else if tip != before && uptime >= self.logged_at + PROGRESS_INTERVAL {
            log::info!("at height {}, heading for height {}", tip.height, now.best_header.height);
            self.logged_at = uptime;
        }
    }
}
