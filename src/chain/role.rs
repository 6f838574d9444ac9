//! The `chain` role: one loop that takes a message if there is one, and otherwise a step.
//!
//! The node's thread calls [`Role::run`]. The simulator calls the same [`Role::turn`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam::channel::{Receiver, RecvError, Sender, bounded, never, select, select_biased};

use super::Chain;
use super::index::Tip;
use super::intake::{Accepted, Arrival, Source};
use super::marks::{BlockRef, MarkError};
use super::peers::{PeerBatch, PeerReport};
use super::replays::{Rebuilt, ReplayJob};
use super::restart::Opening;
use super::summary::Summary;
use crate::error::{Result, StorageError};
use crate::protocol::BlockId;
use crate::signal::{Bell, Published, Reply, Stop};
use crate::store::{Append, BlockKey, Cursor, Reason, Signal, SyncedFrame};

/// How many commands of each kind may wait.
const QUEUE: usize = 16;
/// How often the chain looks at the free space, and at a replay that is backing off.
const TICK: Duration = Duration::from_secs(1);
/// How long a step waits for the next batch of blocks, and how often it looks whether one is
/// still to come.
const BATCH_PATIENCE: Duration = Duration::from_millis(200);
const BATCH_POLL: Duration = Duration::from_millis(2);
/// The longest that a backup holds commits at a time, whatever has become of it.
const HOLD_TIME: Duration = Duration::from_secs(2);

/// Blocks for `chain`. A sender waits for the reply before it sends more, and so the queue holds
/// at most one batch, of bounded size, for each of a bounded number of senders.
pub struct BlockBatch {
    pub blocks: Vec<Arrival>,
    pub source: Source,
    pub reply: Reply<Vec<Accepted>>,
}

/// From `net`, which has one out at a time, of bounded size. It does not wait for the reply, so
/// [`Mailbox::reported`] is rung after it.
pub struct PeerCommand {
    pub batch: PeerBatch,
    pub reply: Reply<PeerReport>,
}

/// The operator's: taken before any block, and a long step gives way to one.
pub enum ChainCommand {
    Invalidate(BlockRef, Reply<Result<BlockId, MarkError>>),
    Reconsider(BlockRef, Reply<Result<BlockId, MarkError>>),
    /// Force, and wait a moment for `release`. A message gets through only while the hold lasts.
    HoldCommits {
        release: Receiver<()>,
        reply: Reply<Cursor>,
    },
}

/// Work for `chain` that can wait for the end of a step.
pub enum Chore {
    /// The commit interval has passed.
    Force,
    ListTips(Reply<Arc<[Tip]>>),
}

/// How other threads reach the role.
pub struct Mailbox {
    pub commands: Sender<ChainCommand>,
    pub blocks: Sender<BlockBatch>,
    pub from_peers: Sender<PeerCommand>,
    pub chores: Sender<Chore>,
    pub summary: Arc<Published<Summary>>,
    pub reported: Bell,
    /// Each session that is in the middle of an import holds a clone.
    pub imports: Arc<()>,
    /// The uptime, in seconds, when the role last had nothing holding it up.
    pub ran_at: AtomicU64,
}

/// The channels of `blockfile` and `replay`. One batch of appends is out at a time, so neither
/// `chain` nor `blockfile` ever waits to send.
pub struct Workers {
    pub appends: Receiver<Vec<Append>>,
    pub synced: Sender<Vec<SyncedFrame>>,
    pub replayed: Sender<(ReplayJob, Result<Rebuilt>)>,
}

/// What a turn did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    TookMessage,
    Stepped,
    FoundNoStep,
    /// Nothing came in time.
    Waited(Wait),
}

/// Why no step is taken yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// A sync is about to make the next step longer, and a longer step is a faster one.
    Frames,
    /// A sender that was just answered gets a moment to add more to the same step.
    Batch,
    /// There was no step to take, and nothing has come since.
    Work,
}

pub struct Role {
    mailbox: Arc<Mailbox>,
    stop: Arc<Stop>,
    commands: Receiver<ChainCommand>,
    blocks: Receiver<BlockBatch>,
    from_peers: Receiver<PeerCommand>,
    chores: Receiver<Chore>,
    appends: Sender<Vec<Append>>,
    synced: Receiver<Vec<SyncedFrame>>,
    replayed: Receiver<(ReplayJob, Result<Rebuilt>)>,
    state: State,
}

#[derive(Default)]
struct State {
    /// `blockfile` has a batch.
    appending: bool,
    /// No step is taken before the first mark.
    holding: bool,
    found_no_step: bool,
    /// Since the last step. Peers and chores get one turn each, or they could prevent any step.
    heard_peers: bool,
    did_chore: bool,
    disk_checked_at: Duration,
    /// When blocks were last taken, and when the tip last moved or had nowhere to go.
    answered_at: Duration,
    moved_at: Duration,
    tip: BlockKey,
}

/// A sender goes only when the node stops.
impl From<RecvError> for StorageError {
    fn from(_: RecvError) -> Self {
        Self::Interrupted
    }
}

impl Role {
    pub fn new(
        chain: &mut Chain,
        opening: Opening,
        stop: Arc<Stop>,
    ) -> Result<(Self, Arc<Mailbox>, Workers)> {
        let (commands, blocks, from_peers, chores) =
            (bounded(QUEUE), bounded(QUEUE), bounded(1), bounded(QUEUE));
        let (appends, synced, replayed) = (bounded(1), bounded(1), bounded(1));
        let uncommitted = || StorageError::Bug("opening left frames uncommitted".into());
        let mailbox = Arc::new(Mailbox {
            commands: commands.0,
            blocks: blocks.0,
            from_peers: from_peers.0,
            chores: chores.0,
            summary: chain.start_publishing().ok_or_else(uncommitted)?,
            reported: Bell::default(),
            imports: Arc::default(),
            ran_at: chain.setup.clock.uptime().as_secs().into(),
        });
        let role = Self {
            mailbox: mailbox.clone(),
            stop,
            commands: commands.1,
            blocks: blocks.1,
            from_peers: from_peers.1,
            chores: chores.1,
            appends: appends.0,
            synced: synced.1,
            replayed: replayed.1,
            state: State { holding: opening == Opening::Hold, ..State::default() },
        };
        Ok((role, mailbox, Workers { appends: appends.1, synced: synced.0, replayed: replayed.0 }))
    }

    /// Takes turns until the node stops.
    pub fn run(&mut self, chain: &mut Chain) -> Result<()> {
        let (commands, stop) = (self.commands.clone(), self.stop.clone());
        let operator_waits = || !commands.is_empty() || stop.is_requested();
        while !stop.is_requested() {
            match self.turn(chain, TICK, &operator_waits) {
                Ok(_) => {}
                Err(StorageError::Interrupted) => break,
                Err(error) => return Err(chain.reader().with_cause(error)),
            }
        }
        Ok(())
    }

    /// The last commit, with the frames that `blockfile` is still syncing.
    pub fn finish(&mut self, chain: &mut Chain) -> Result<()> {
        if let Some(frames) = self.state.appending.then(|| self.synced.recv().ok()).flatten() {
            chain.synced(frames)?;
        }
        chain.force(Reason::Shutdown)
    }

    /// Takes one message or one step. It sleeps for `longest_sleep` at most.
    pub fn turn(
        &mut self,
        chain: &mut Chain,
        longest_sleep: Duration,
        operator_waits: Signal<'_>,
    ) -> Result<Turn> {
        let (clock, unanswered) = (chain.setup.clock.clone(), chain.unanswered.len());
        chain.retention.expects_frames = Arc::strong_count(&self.mailbox.imports) > 1;
        if clock.uptime() >= self.state.disk_checked_at + TICK {
            self.state.disk_checked_at = clock.uptime();
            chain.check_disk()?;
        }

        let wait = self.reason_to_wait(chain);
        let sleep =
            wait.map_or(Duration::ZERO, |wait| if wait == Wait::Batch { BATCH_POLL } else { TICK });
        // While a step is due, only so much may come before it.
        let takes_blocks = wait.is_some() || chain.wants_blocks();
        let blocks = only_if(takes_blocks, &self.blocks);
        let from_peers =
            only_if(wait.is_some() || (takes_blocks && !self.state.heard_peers), &self.from_peers);
        let chores = only_if(wait.is_some() || !self.state.did_chore, &self.chores);
        let mut turn = Turn::TookMessage;
        select_biased! {
            recv(self.stop.requested) -> _ => {}
            recv(self.synced) -> frames => {
                self.state.appending = false;
                chain.synced(frames?)?;
            }
            recv(self.replayed) -> ended => {
                let (job, result) = ended?;
                chain.replays.ended(job, result, clock.uptime());
            }
            recv(self.commands) -> command => self.obey(chain, command?)?,
            recv(chores) -> chore => self.do_chore(chain, chore?)?,
            recv(blocks) -> batch => {
                let BlockBatch { blocks, source, reply } = batch?;
                chain.receive(blocks, source, reply)?;
                self.state.answered_at = clock.uptime();
            }
            recv(from_peers) -> command => self.hear_peers(chain, command?)?,

            default(sleep.min(longest_sleep)) => turn = match wait {
                Some(wait) => Turn::Waited(wait),
                None => self.step(chain, operator_waits)?,
            },
        }

        self.state.found_no_step = turn == Turn::FoundNoStep;
        chain.publish();
        self.note_progress(chain, chain.unanswered.len() < unanswered);
        self.send_appends(chain);
        Ok(turn)
    }

    fn reason_to_wait(&self, chain: &Chain) -> Option<Wait> {
        let State { appending, found_no_step, answered_at, moved_at, .. } = self.state;
        let has_patience =
            chain.setup.clock.uptime() < (answered_at + BATCH_PATIENCE).min(moved_at + TICK);
        let expects_more = || chain.retention.expects_frames || chain.index.lacks_bodies();
        match chain.wants_blocks() {
            true if appending => Some(Wait::Frames),
            true if has_patience && chain.unanswered.is_empty() && expects_more() => {
                Some(Wait::Batch)
            }
            _ => found_no_step.then_some(Wait::Work),
        }
    }

    fn step(&mut self, chain: &mut Chain, operator_waits: Signal<'_>) -> Result<Turn> {
        (self.state.heard_peers, self.state.did_chore) = (false, false);
        let stepped = !self.state.holding && chain.step(operator_waits)?;
        Ok(if stepped { Turn::Stepped } else { Turn::FoundNoStep })
    }

    fn obey(&mut self, chain: &mut Chain, command: ChainCommand) -> Result<()> {
        let (result, reply) = match command {
            ChainCommand::Invalidate(block, reply) => (chain.invalidate(block)?, reply),
            ChainCommand::Reconsider(block, reply) => (chain.reconsider(block)?, reply),
            ChainCommand::HoldCommits { release, reply } => {
                chain.force(Reason::Backup)?;
                _ = reply.send(chain.metadata().cursor);
                select! {
                    recv(release) -> _ => return Ok(()),
                    recv(self.stop.requested) -> _ => return Ok(()),
                    default(HOLD_TIME) => return Ok(()),
                }
            }
        };
        self.state.holding &= result.is_err();
        _ = reply.send(result);
        Ok(())
    }

    fn hear_peers(
        &mut self,
        chain: &mut Chain,
        PeerCommand { batch, reply }: PeerCommand,
    ) -> Result<()> {
        let report = chain.accept_from_peers(batch)?;
        self.state.heard_peers = true;
        if report.blocks.contains(&Accepted::Stored) {
            self.state.answered_at = chain.setup.clock.uptime();
        }
        // First, so that the node is not taken for caught up by an older best header.
        chain.publish();
        _ = reply.send(report);
        self.mailbox.reported.ring();
        Ok(())
    }

    fn do_chore(&mut self, chain: &mut Chain, chore: Chore) -> Result<()> {
        self.state.did_chore = true;
        match chore {
            Chore::Force => chain.force(Reason::Interval)?,
            Chore::ListTips(reply) => _ = reply.send(chain.list_tips()),
        }
        Ok(())
    }

    fn note_progress(&mut self, chain: &Chain, has_answered: bool) {
        let (now, tip, state) = (chain.setup.clock.uptime(), chain.metadata().tip, &mut self.state);
        // While frames wait for their commit, the summary is an old one.
        let is_at_rest = !chain.has_uncommitted_frames() && !self.mailbox.summary.get().moving;
        if std::mem::replace(&mut state.tip, tip) != tip || is_at_rest {
            state.moved_at = now;
        }
        if has_answered {
            state.answered_at = now;
        }
        if !state.appending {
            self.mailbox.ran_at.store(now.as_secs(), Ordering::Relaxed);
        }
    }

    /// Gives `blockfile` the blocks that wait, unless it is busy.
    pub fn send_appends(&mut self, chain: &mut Chain) {
        if !self.state.appending {
            let appends = chain.take_appends();
            self.state.appending = !appends.is_empty() && self.appends.send(appends).is_ok();
        }
    }
}

fn only_if<T>(is_open: bool, queue: &Receiver<T>) -> Receiver<T> {
    if is_open { queue.clone() } else { never() }
}
