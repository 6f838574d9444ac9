//! What the node is doing when the crash comes, and what it has promised by then.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use ting::internals::chain::{Accepted, Settings, Source};
use ting::internals::config::GENESIS_FILE;
use ting::internals::disk::Mode;
use ting::internals::error::{Result, StorageError};
use ting::internals::execute::dev_genesis;
use ting::internals::protocol::{BlockId, Genesis};
use ting::internals::repair::{self, Backup};
use ting::internals::store::{Append, PART_BYTES, Reason};
use ting::programs::kv::Op;

use crate::forge::{Flaw, Forge, put};
use crate::image::File;
use crate::rig::{self, Rig, Turn};
use crate::sim_disk::SimDisk;
use crate::tamper::DATABASE;

pub const BACKUP: &str = "/backup";

/// What the node has acknowledged.
#[derive(Clone, Default)]
pub struct Promises {
    pub created: bool,
    pub blocks: BTreeSet<BlockId>,
    pub marks: BTreeSet<BlockId>,
    /// The marks that a command under way leads to. Either set is right.
    pub next_marks: Option<BTreeSet<BlockId>>,
    pub sends: super::sending::Sends,
    /// The operator has discarded the database, and runs `reindex` until that succeeds.
    pub reindexing: bool,
    /// The blocks that a backup must hold if it is there, and whether it must be there.
    pub backup: Option<(BTreeSet<BlockId>, bool)>,
}

pub struct Workload<'a> {
    pub forge: &'a mut Forge,
    pub disk: SimDisk,
    pub settings: Settings,
    pub rng: Rng,
    /// Each version of the promises, with how many operations came before it.
    pub promises: Vec<(u64, Promises)>,
    /// Where the part begins that this workload is about.
    pub from: u64,
}

pub type Script = fn(&mut Workload<'_>) -> Result<()>;

pub const WORKLOADS: [(&str, Script); 16] = [
    ("creation", creation),
    ("mining", mining),
    ("roll-over", roll_over),
    ("out-of-order", out_of_order),
    ("reorganization", reorganization),
    ("replay", replay),
    ("settling", settling),
    ("pruning", pruning),
    ("marks", marks),
    ("sending", super::sending::sending),
    ("parts", parts),
    ("spilling", spilling),
    ("reading", reading),
    ("backup", backup),
    ("reindex", reindex),
    ("compact", compact),
];

pub fn forge() -> Forge {
    Forge::new(Genesis { epoch_blocks: 1, ..dev_genesis() })
}

impl Workload<'_> {
    pub fn promise(&mut self, change: impl FnOnce(&mut Promises)) {
        let mut promises = self.promises.last().unwrap().1.clone();
        change(&mut promises);
        self.promises.push((self.disk.machine().operations, promises));
    }

    /// As `ting init` does it, short of the chain, which opening creates.
    pub fn init(&mut self) -> Result<()> {
        let dir = rig::setup(self.forge, &self.disk, &self.settings).dir;
        dir.create_dir(".")?;
        dir.replace(GENESIS_FILE, Mode::Create, &self.forge.network.chain_id.0)?;
        self.promise(|promises| promises.created = true);
        Ok(())
    }

    /// What the operator does about a file that reads as EIO.
    pub fn remount(&self) {
        self.disk.machine().image.files.iter_mut().for_each(File::remount);
    }

    pub fn open(&mut self) -> Result<Rig> {
        let mut rig = Rig::open(self.forge, &self.disk, &self.settings, self.rng.u64(..))?;
        rig.ticking = true;
        Ok(rig)
    }

    /// A node with a chain of `length` blocks. Crashes are tried from here on.
    pub fn start(&mut self, length: u64) -> Result<(Rig, Vec<BlockId>)> {
        self.init()?;
        let (mut rig, blocks) = (self.open()?, self.forge.grow(self.forge.genesis, length));
        self.send(&mut rig, &blocks)?;
        self.from = self.disk.machine().operations;
        Ok((rig, blocks))
    }

    pub fn send(&mut self, rig: &mut Rig, blocks: &[BlockId]) -> Result<()> {
        let answers = rig.offer(self.forge, blocks, Source::Imported)?;
        let stored = blocks.iter().zip(answers).filter(|(_, answer)| *answer == Accepted::Stored);
        self.promise(|promises| promises.blocks.extend(stored.map(|(block, _)| block)));
        rig.rest()
    }

    /// Sends `count` new blocks on top of `parent`, `batch` at a time.
    fn extend(
        &mut self,
        rig: &mut Rig,
        parent: BlockId,
        count: u64,
        batch: usize,
    ) -> Result<Vec<BlockId>> {
        let blocks = self.forge.grow(parent, count);
        blocks.chunks(batch).try_for_each(|batch| self.send(rig, batch))?;
        Ok(blocks)
    }

    fn mark(
        &mut self,
        rig: &mut Rig,
        block: BlockId,
        invalid: bool,
        marks: &[BlockId],
    ) -> Result<()> {
        self.promise(|promises| promises.next_marks = Some(marks.iter().copied().collect()));
        rig.mark(block, invalid)?.map_err(|refusal| StorageError::Refused(refusal.to_string()))?;
        self.promise(|promises| promises.marks = promises.next_marks.take().unwrap());
        rig.rest()
    }
}

fn creation(work: &mut Workload<'_>) -> Result<()> {
    let (rig, _) = work.start(1)?;
    work.from = 0;
    rig.close().map(drop)
}

fn mining(work: &mut Workload<'_>) -> Result<()> {
    let (mut rig, blocks) = work.start(1)?;
    let blocks = work.extend(&mut rig, blocks[0], 6, 1)?;
    rig.close()?;
    let mut rig = work.open()?;
    work.extend(&mut rig, blocks[5], 3, 1).map(drop)
}

fn roll_over(work: &mut Workload<'_>) -> Result<()> {
    work.settings.segment_bytes = 1_500;
    let (mut rig, blocks) = work.start(1)?;
    let blocks = work.extend(&mut rig, blocks[0], 3, 1)?;
    let oversized = work.forge.child(blocks[2], &[put("large", [7; 2_000])]);
    work.send(&mut rig, &[oversized])?;
    work.extend(&mut rig, oversized, 7, 7).map(drop)
}

/// Frames as peers can leave them: before their parents, and with rival branches between.
fn out_of_order(work: &mut Workload<'_>) -> Result<()> {
    let (mut rig, base) = work.start(2)?;
    let mut blocks = work.forge.grow(base[1], 6);
    for (fork, length) in [(base[0], 2), (base[1], 1), (base[1], 2), (blocks[1], 1)] {
        blocks.extend(work.forge.grow(fork, length));
    }
    work.rng.shuffle(&mut blocks);
    let appends: Vec<_> =
        blocks.iter().map(|&id| Append { id, bytes: Arc::new(work.forge.bytes(id)) }).collect();
    rig.writer.take().unwrap().append(&appends)?;
    work.promise(|promises| promises.blocks.extend(blocks));
    rig.close()?;
    // Forcing every commit shows whether one moves the cursor past a frame that still waits.
    work.settings.store.commit_interval = std::time::Duration::ZERO;
    work.open()?.rest()
}

fn reorganization(work: &mut Workload<'_>) -> Result<()> {
    let (mut rig, first) = work.start(5)?;
    let second = work.extend(&mut rig, first[1], 4, 4)?;
    work.extend(&mut rig, first[4], 2, 1)?;
    let failing = work.forge.flawed(second[3], Flaw::StateRoot);
    let branch = [vec![failing], work.forge.grow(failing, 2)].concat();
    work.send(&mut rig, &branch)
}

fn replay(work: &mut Workload<'_>) -> Result<()> {
    work.settings.undo = rig::window(2).undo;
    let (mut rig, first) = work.start(7)?;
    work.extend(&mut rig, first[1], 6, 6).map(drop)
}

fn settling(work: &mut Workload<'_>) -> Result<()> {
    work.settings.undo = rig::window(14).undo;
    let (mut rig, base) = work.start(3)?;
    work.extend(&mut rig, base[0], 2, 2)?;
    let mut blocks = base;
    while blocks.len() < 76 {
        blocks.push(work.forge.child(*blocks.last().unwrap(), &[]));
    }
    work.send(&mut rig, &blocks[3..])?;
    work.from = work.disk.machine().operations;
    let top = work.extend(&mut rig, blocks[75], 3, 1)?;
    assert!(rig.chain.metadata().settled_height == 64 && rig.chain.metadata().tip.id == top[2]);
    work.extend(&mut rig, blocks[62], 17, 17).map(drop)
}

fn pruning(work: &mut Workload<'_>) -> Result<()> {
    let (rig, blocks) = work.start(8)?;
    rig.close()?;
    work.settings.undo = rig::window(2).undo;
    let mut rig = work.open()?;
    work.extend(&mut rig, blocks[7], 3, 1).map(drop)
}

fn marks(work: &mut Workload<'_>) -> Result<()> {
    let (mut rig, blocks) = work.start(5)?;
    let unseen = work.forge.child(blocks[0], &[]);
    work.mark(&mut rig, blocks[3], true, &[blocks[3]])?;
    work.extend(&mut rig, blocks[2], 1, 1)?;
    work.mark(&mut rig, unseen, true, &[blocks[3], unseen])?;
    work.mark(&mut rig, blocks[4], false, &[unseen])
}

/// A value in parts goes through the records, undo data and redo data.
fn parts(work: &mut Workload<'_>) -> Result<()> {
    let (mut rig, blocks) = work.start(1)?;
    let written = work.forge.child(
        blocks[0],
        &[Op::Fill { key: "large".into(), length: PART_BYTES as u32 + 1, byte: 1 }],
    );
    let deleted = work.forge.child(written, &[Op::Delete { key: "large".into() }]);
    work.send(&mut rig, &[written, deleted])?;
    work.mark(&mut rig, written, true, &[written])
}

fn wide_block(work: &mut Workload<'_>, parent: BlockId) -> BlockId {
    let puts: Vec<_> = (0..60u8).map(|key| put([key], [parent.0[0]; 1_500])).collect();
    work.forge.child(parent, &puts)
}

/// A recovery, whose one large step the next recovery takes again, page for page.
fn spilling(work: &mut Workload<'_>) -> Result<()> {
    // The step counts as one that spills, though most of its pages are first written as it commits.
    work.settings.store.cache_bytes = 1 << 20;
    // Whether the two pick the same pages depends on which are free, so the past varies.
    let length = work.rng.u64(1..6);
    let (mut rig, _) = work.start(length)?;
    let id = wide_block(work, rig.tip());
    rig.chain.accept(work.forge.arrival(id), Source::Imported)?;
    while rig.blockfile()? != Turn::Idle {}
    rig.chain.force(Reason::Interval)?;
    work.promise(|promises| _ = promises.blocks.insert(id));
    // Both recoveries find the database killed, the block stored, and room for its step.
    let mut killed = work.disk.image();
    drop(rig);
    killed.edit(DATABASE, |bytes| bytes.resize(4 * bytes.len(), 0));
    work.disk.machine().image = killed;
    work.from = work.disk.machine().operations;
    work.open().map(drop)
}

/// To make room in its cache, redb has a reader write the pages of unforced commits.
fn reading(work: &mut Workload<'_>) -> Result<()> {
    work.settings.store.cache_bytes = 512 << 10;
    let (mut rig, blocks) = work.start(1)?;
    let block = wide_block(work, blocks[0]);
    work.send(&mut rig, &[block])?;
    rig.ticking = false;
    let blocks = work.extend(&mut rig, block, 1, 1)?;
    work.from = work.disk.machine().operations;
    let view = rig.chain.reader().view()?;
    view.table_sizes()?;
    drop(view);
    work.extend(&mut rig, blocks[0], 1, 1)?;
    rig.close().map(drop)
}

fn backup(work: &mut Workload<'_>) -> Result<()> {
    work.settings.segment_bytes = 1_500;
    let (mut rig, blocks) = work.start(4)?;
    // One that exists is filled in place.
    let target = rig.setup.dir.at(BACKUP);
    if work.rng.bool() {
        target.create_dir(".")?;
    }
    let (mut backup, written) =
        (Backup::begin(&rig.setup, &target)?, rig.chain.reader().track_writes());
    backup.copy_database(&mut |_, _, _| ())?;
    let blocks = work.extend(&mut rig, blocks[3], 1, 1)?;
    rig.chain.force(Reason::Backup)?;
    let cursor = rig.chain.metadata().cursor;
    work.promise(|promises| promises.backup = Some((promises.blocks.clone(), false)));
    backup.catch_up(written.take())?;
    work.extend(&mut rig, blocks[0], 1, 1)?;
    backup.finish(cursor, &mut |_, _, _| ())?;
    work.promise(|promises| promises.backup.as_mut().unwrap().1 = true);
    Ok(())
}

fn reindex(work: &mut Workload<'_>) -> Result<()> {
    work.settings.segment_bytes = 1_500;
    let (mut rig, blocks) = work.start(5)?;
    work.extend(&mut rig, blocks[1], 1, 1)?;
    work.mark(&mut rig, blocks[4], true, &[blocks[4]])?;
    let setup = rig.setup.clone();
    rig.close()?;
    work.from = work.disk.machine().operations;
    let discard = work.rng.bool();
    work.promise(|promises| promises.reindexing = discard);
    repair::reindex(&setup, discard, &mut |_, _, _| ())?;
    work.promise(|promises| promises.reindexing = false);
    let mut rig = work.open()?;
    work.extend(&mut rig, blocks[3], 1, 1).map(drop)
}

fn compact(work: &mut Workload<'_>) -> Result<()> {
    let (rig, _) = work.start(12)?;
    let setup = rig.setup.clone();
    rig.close()?;
    work.from = work.disk.machine().operations;
    repair::compact(&setup).map(drop)
}
