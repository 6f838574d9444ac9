//! The node's roles on a simulated disk, one at a time. A seed chooses who runs next.

#[path = "baton.rs"]
pub mod baton;

use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Receiver, bounded};
use fastrand::Rng;
use ting::internals::chain::{self, *};
use ting::internals::config::Config;
use ting::internals::disk::Dir;
use ting::internals::error::Result;
use ting::internals::protocol::BlockId;
use ting::internals::store::{BlockWriter, SyncedFrame, View};

use crate::forge::Forge;
use crate::image::Image;
use crate::sim_disk::SimDisk;

pub const DATA: &str = "/data";

pub fn settings() -> Settings {
    let mut settings = Settings::new(&Config::default());
    // As on two cores, however many this machine has.
    settings.store.helper_changes = 64;
    settings
}

pub fn window(blocks: u64) -> Settings {
    Settings { undo: UndoKept::Window(blocks), ..settings() }
}

pub fn setup(forge: &Forge, disk: &SimDisk, settings: &Settings) -> Setup {
    let mut settings = settings.clone();
    settings.store.turns = Some(Arc::new(baton::Baton::new(disk.machine().seed)));
    Setup {
        clock: Arc::new(disk.clone()),
        meters: Arc::default(),
        dir: Dir::new(Arc::new(disk.clone()), DATA),
        network: forge.network.clone(),
        vm: forge.vm.clone(),
        settings,
    }
}

pub struct Rig {
    pub disk: SimDisk,
    pub setup: Setup,
    pub chain: Chain,
    pub role: Role,
    pub mailbox: Arc<Mailbox>,
    workers: Workers,
    pub writer: Option<BlockWriter>,
    pub rng: Rng,
    /// The blocks that `blockfile` has synced and `chain` has yet to hear of.
    synced: Option<(Vec<BlockId>, Vec<SyncedFrame>)>,
    replay: Option<(ReplayJob, Replay)>,
    /// Whether time passes by itself.
    pub ticking: bool,
}

/// What a turn did.
#[derive(Debug, Clone, PartialEq)]
pub enum Turn {
    Appended,
    /// `chain` has learnt that these blocks are stored.
    Synced(Vec<BlockId>),
    /// `chain` has taken a message.
    Received,
    Stepped,
    Replayed,
    ReplayEnded,
    Idle,
}

impl Rig {
    /// A new chain on a new disk.
    pub fn new(forge: &Forge, settings: &Settings) -> Self {
        let disk = SimDisk::new(Image::default());
        setup(forge, &disk, settings).dir.create_dir(".").unwrap();
        Self::open(forge, &disk, settings, 0).unwrap()
    }

    pub fn on(forge: &Forge, image: Image, settings: &Settings) -> Result<Self> {
        Self::open(forge, &SimDisk::new(image), settings, 0)
    }

    pub fn open(forge: &Forge, disk: &SimDisk, settings: &Settings, seed: u64) -> Result<Self> {
        Self::with(setup(forge, disk, settings), disk, Opening::Connect, seed)
    }

    pub fn with(setup: Setup, disk: &SimDisk, opening: Opening, seed: u64) -> Result<Self> {
        let (mut chain, writer) = chain::open(setup.clone(), opening)?;
        // Tests that open without connecting take their own steps.
        let (role, mailbox, workers) = Role::new(&mut chain, Opening::Connect, Arc::default())?;
        Ok(Self {
            disk: disk.clone(),
            setup,
            chain,
            role,
            mailbox,
            workers,
            writer: Some(writer),
            rng: Rng::with_seed(seed),
            synced: None,
            replay: None,
            ticking: false,
        })
    }

    /// Lets one role that has work do a piece of it.
    pub fn turn(&mut self) -> Result<Turn> {
        if self.ticking && self.rng.u8(..) < 24 {
            self.disk.machine().uptime += Duration::from_secs(self.rng.u64(..400));
        }
        self.replay.take_if(|(job, _)| Some(*job) != self.mailbox.summary.get().replay);
        let mut roles = [Self::blockfile, Self::chain_role, Self::replay];
        self.rng.shuffle(&mut roles);
        // A step that finds nothing to do may still have asked for a replay.
        for role in roles.into_iter().chain([Self::replay as fn(&mut Self) -> _]) {
            match role(self)? {
                Turn::Idle => {}
                turn => return Ok(turn),
            }
        }
        Ok(Turn::Idle)
    }

    pub fn blockfile(&mut self) -> Result<Turn> {
        if let Some((blocks, frames)) = self.synced.take() {
            self.workers.synced.send(frames).unwrap();
            self.deliver()?;
            return Ok(Turn::Synced(blocks));
        }
        self.role.send_appends(&mut self.chain);
        let Ok(appends) = self.workers.appends.try_recv() else { return Ok(Turn::Idle) };
        let (writer, frames) = self.writer.take().unwrap().append(&appends)?;
        (self.writer, self.synced) =
            (Some(writer), Some((appends.iter().map(|block| block.id).collect(), frames)));
        Ok(Turn::Appended)
    }

    /// The loop of the `chain` thread, up to its next message or step.
    fn chain_role(&mut self) -> Result<Turn> {
        let operator_waits = self.ticking && self.rng.u8(..) < 48;
        loop {
            match self.role.turn(&mut self.chain, Duration::ZERO, &|| operator_waits)? {
                chain::Turn::TookMessage => return Ok(Turn::Received),
                chain::Turn::Stepped => return Ok(Turn::Stepped),
                chain::Turn::FoundNoStep => return Ok(Turn::Idle),
                // With a long backlog the node does step while `blockfile` works.
                chain::Turn::Waited(Wait::Frames) => return self.step(),
                chain::Turn::Waited(Wait::Batch) => {
                    self.disk.machine().uptime += Duration::from_millis(50)
                }
                chain::Turn::Waited(Wait::Work) => {}
            }
        }
    }

    /// Has `chain` take a message of a kind that comes before any step.
    fn deliver(&mut self) -> Result<()> {
        let turn = self.role.turn(&mut self.chain, Duration::ZERO, &|| false)?;
        assert_eq!(turn, chain::Turn::TookMessage);
        Ok(())
    }

    pub fn wanted_replay(&self) -> Option<ReplayJob> {
        self.mailbox.summary.get().replay
    }

    pub fn end_replay(&mut self, job: ReplayJob, result: Result<Rebuilt>) -> Result<()> {
        self.workers.replayed.send((job, result)).ok().unwrap();
        self.deliver()
    }

    pub fn step(&mut self) -> Result<Turn> {
        let operator_waits = self.ticking && self.rng.u8(..) < 48;
        Ok(if self.chain.step(&|| operator_waits)? { Turn::Stepped } else { Turn::Idle })
    }

    fn replay(&mut self) -> Result<Turn> {
        let Some(job) = self.wanted_replay() else { return Ok(Turn::Idle) };
        let advance = || {
            let mut replay = match self.replay.take().filter(|(running, _)| *running == job) {
                Some((_, replay)) => replay,
                None => Replay::start(&self.setup, self.chain.reader().clone(), job)?,
            };
            replay.advance(&|| false).map(|done| (done, replay))
        };
        match { advance }() {
            Ok((false, replay)) => {
                self.replay = Some((job, replay));
                return Ok(Turn::Replayed);
            }
            ended => self.end_replay(job, ended.map(|(_, replay)| replay.finish()))?,
        }
        Ok(Turn::ReplayEnded)
    }

    /// Takes turns until nobody has work.
    pub fn rest(&mut self) -> Result<()> {
        for _ in 0..1_000_000 {
            if self.turn()? == Turn::Idle {
                return Ok(());
            }
        }
        panic!("the node never comes to rest");
    }

    /// Offers blocks, and returns once they are answered.
    pub fn offer(
        &mut self,
        forge: &Forge,
        blocks: &[BlockId],
        source: Source,
    ) -> Result<Vec<Accepted>> {
        let (blocks, (reply, answer)) =
            (blocks.iter().map(|block| forge.arrival(*block)).collect(), bounded(1));
        self.mailbox.blocks.send(BlockBatch { blocks, source, reply }).unwrap();
        self.wait_for(&answer)
    }

    /// Marks a block or reconsiders it, and returns once that is answered.
    pub fn mark(&mut self, block: BlockId, invalid: bool) -> Result<Result<BlockId, MarkError>> {
        let command = if invalid { ChainCommand::Invalidate } else { ChainCommand::Reconsider };
        let (reply, answer) = bounded(1);
        self.mailbox.commands.send(command(BlockRef::Id(block), reply)).unwrap();
        self.wait_for(&answer)
    }

    fn wait_for<T>(&mut self, answer: &Receiver<T>) -> Result<T> {
        while answer.is_empty() {
            self.turn()?;
        }
        Ok(answer.recv().unwrap())
    }

    /// Whether every block that was accepted is committed.
    pub fn is_committed(&mut self) -> bool {
        !self.is_appending() && self.chain.summary().is_some()
    }

    pub fn is_appending(&mut self) -> bool {
        self.role.send_appends(&mut self.chain);
        self.synced.is_some() || !self.workers.appends.is_empty()
    }

    /// Imports new blocks, and connects what follows from that.
    #[track_caller]
    pub fn import(&mut self, forge: &Forge, blocks: &[BlockId]) {
        assert_eq!(
            self.offer(forge, blocks, Source::Imported).unwrap(),
            vec![Accepted::Stored; blocks.len()]
        );
        self.rest().unwrap();
    }

    /// Offers one block, and connects what follows from that.
    pub fn send(&mut self, forge: &Forge, block: BlockId, source: Source) -> Accepted {
        let answer = self.offer(forge, &[block], source).unwrap().remove(0);
        self.rest().unwrap();
        answer
    }

    pub fn invalidate(&mut self, block: BlockId) {
        self.mark(block, true).unwrap().unwrap();
        self.rest().unwrap();
    }

    pub fn reconsider(&mut self, block: BlockId) {
        self.mark(block, false).unwrap().unwrap();
        self.rest().unwrap();
    }

    pub fn send_headers(&mut self, forge: &Forge, blocks: &[BlockId]) -> Followed {
        let headers = blocks.iter().map(|block| forge.blocks[block].block.header.clone()).collect();
        let headers = vec![(HeaderRun::new(headers).unwrap(), None)];
        let batch = PeerBatch { headers, ..PeerBatch::default() };
        self.chain.accept_from_peers(batch).unwrap().headers.remove(0)
    }

    pub fn tip(&self) -> BlockId {
        self.chain.metadata().tip.id
    }

    pub fn summary(&self) -> Summary {
        self.chain.summary().unwrap()
    }

    pub fn view(&self) -> View {
        self.chain.reader().view().unwrap()
    }

    /// A clean shutdown.
    pub fn close(mut self) -> Result<SimDisk> {
        self.replay = None;
        while self.blockfile()? != Turn::Idle {}
        self.role.finish(&mut self.chain)?;
        self.chain.into_store().close()?;
        Ok(self.disk)
    }

    pub fn closed(self) -> Image {
        self.close().unwrap().image()
    }

    pub fn restart(self, forge: &Forge, settings: &Settings) -> Self {
        let mut rig = Self::on(forge, self.closed(), settings).unwrap();
        rig.rest().unwrap();
        rig
    }
}

/// The damage that `ting verify` finds.
pub fn damage(forge: &Forge, image: &Image, deep: bool) -> Vec<String> {
    let setup = setup(forge, &SimDisk::new(image.clone()), &settings());
    ting::internals::repair::verify(&setup, deep, &mut |_, _, _| ()).unwrap().damage
}

/// A count from the environment, for the long runs that `tools/` makes.
pub fn knob(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}
