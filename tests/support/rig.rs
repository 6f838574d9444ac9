//! The node's roles on one thread and a simulated disk. A seed chooses who runs next.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ting::internals::chain::*;
use ting::internals::config::Config;
use ting::internals::disk::Dir;
use ting::internals::error::Result;
use ting::internals::protocol::BlockId;
use ting::internals::store::{BlockWriter, Reason, SyncedFrame, View};

use crate::forge::Forge;
use crate::image::Image;
use crate::sim_disk::SimDisk;

pub const DATA: &str = "/data";

pub fn settings() -> Settings {
    let mut settings = Settings::new(&Config::default());
    settings.store.helpers = 0;
    settings
}

pub fn window(blocks: u64) -> Settings {
    Settings { undo: Retention::Window(blocks), ..settings() }
}

pub fn setup(forge: &Forge, disk: &SimDisk, settings: &Settings) -> Setup {
    let mut settings = settings.clone();
    settings.store.clock = Arc::new(disk.clone());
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
        let (chain, writer) = Chain::open(setup.clone(), opening)?;
        Ok(Self {
            disk: disk.clone(),
            setup,
            chain,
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
        self.replay.take_if(|(job, _)| Some(*job) != self.chain.wanted_replay());
        let mut roles = [Self::blockfile, Self::step, Self::replay];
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
            self.chain.synced(frames);
            return Ok(Turn::Synced(blocks));
        }
        let appends = self.chain.take_appends();
        if appends.is_empty() {
            return Ok(Turn::Idle);
        }
        let (writer, frames) = self.writer.take().unwrap().append(&appends)?;
        (self.writer, self.synced) =
            (Some(writer), Some((appends.iter().map(|block| block.id).collect(), frames)));
        Ok(Turn::Appended)
    }

    pub fn step(&mut self) -> Result<Turn> {
        let operator_waits = self.ticking && self.rng.u8(..) < 48;
        Ok(if self.chain.step(&|| operator_waits)? { Turn::Stepped } else { Turn::Idle })
    }

    fn replay(&mut self) -> Result<Turn> {
        let Some(job) = self.chain.wanted_replay() else { return Ok(Turn::Idle) };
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
            ended => self.chain.replay_ended(job, ended.map(|(_, replay)| replay.finish())),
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

    /// Offers blocks, and returns once the answers may be given.
    pub fn offer(
        &mut self,
        forge: &Forge,
        blocks: &[BlockId],
        source: Source,
    ) -> Result<Vec<Accepted>> {
        let answers = blocks
            .iter()
            .map(|block| self.chain.accept(forge.arrival(*block), source))
            .collect::<Result<_>>()?;
        let ticket = self.chain.ticket();
        while !self.chain.is_committed(ticket) {
            self.turn()?;
        }
        Ok(answers)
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
        self.chain.invalidate(BlockRef::Id(block)).unwrap().unwrap();
        self.rest().unwrap();
    }

    pub fn reconsider(&mut self, block: BlockId) {
        self.chain.reconsider(BlockRef::Id(block)).unwrap().unwrap();
        self.rest().unwrap();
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
        self.chain.force(Reason::Shutdown)?;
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
