//! The real chain and a naive model, through the same random history.
//!
//! `TING_MODEL_FIRST` and `TING_MODEL_SEEDS` choose the seeds.

mod compare;
pub mod naive;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use naive::{Model, descends};
use ting::internals::chain::{Accepted, BlockRef, Opening, Refusal, Settings, Source, UndoKept};
use ting::internals::execute::dev_genesis;
use ting::internals::protocol::{BlockId, Genesis, Limits, Transaction, Work};
use ting::internals::store::{Reason, Status, Table};
use ting::programs::kv::Op;

use crate::forge::{Flaw, Forge, Made, Recipe, put};
use crate::rig::{self, Rig, Turn, knob};
use crate::sim_disk::SimDisk;

/// More than a bucket holds, so the tree's rows split and merge.
const KEYS: u8 = 64;
const OPERATIONS: usize = 24;

const PATHS: [&str; 19] = [
    "reorganization",
    "failed block",
    "varying work",
    "margin held",
    "limits changed",
    "early block",
    "held block",
    "arrival during a move",
    "mark",
    "reconsider",
    "restart",
    "restart during a move",
    "power failure",
    "pruning",
    "settling",
    "unsettling",
    "forgetting",
    "redo",
    "replay",
];

type Counts = BTreeMap<&'static str, u64>;

/// The transaction that many blocks share.
fn repeated(forge: &Forge) -> Transaction {
    forge.kv(&[Op::Add { key: "sum".into(), amount: 1 }])
}

struct Run {
    rng: Rng,
    forge: Forge,
    settings: Settings,
    rig: Rig,
    model: Model,
    /// Blocks that were made and not stored: they may come later.
    unsent: Vec<BlockId>,
    /// Blocks whose headers the node has seen since its start.
    seen: BTreeSet<BlockId>,
    counts: Counts,
}

fn random_settings(rng: &mut Rng) -> Settings {
    let mut settings = rig::window(rng.choice([0, 1, 3, 8, 8, 30]).unwrap());
    settings.store.cache_bytes = rng.choice([32 << 10, 1 << 20, 16 << 20]).unwrap();
    settings.segment_bytes = rng.choice([16 << 10, 1 << 20]).unwrap();
    settings.store.helper_changes = rng.choice([1, 1, 64]).unwrap();
    settings
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut genesis = Genesis {
            epoch_blocks: rng.u64(1..=4),
            half_life_ms: rng.choice([0, 120_000, 120_000]).unwrap(),
            fork_margin_percent: rng.choice([0, 50, 50, 150, 300]).unwrap(),
            ..dev_genesis()
        };
        genesis.target.0[0] = 0x3f;
        let (forge, settings) = (Forge::new(genesis), random_settings(&mut rng));
        let mut rig = Rig::new(&forge, &settings);
        (rig.rng, rig.ticking) = (rng.fork(), true);
        Self {
            model: Model::new(&forge),
            rng,
            forge,
            settings,
            rig,
            unsent: vec![],
            seen: BTreeSet::new(),
            counts: Counts::new(),
        }
    }

    fn count(&mut self, path: &'static str, happened: bool) {
        assert!(PATHS.contains(&path));
        *self.counts.entry(path).or_default() += u64::from(happened);
    }

    fn recipe(&mut self, flawed: bool) -> Recipe {
        let (rng, forge) = (&mut self.rng, &self.forge);
        let op = |rng: &mut Rng| match rng.u8(..20) {
            0..10 => {
                put([rng.u8(..KEYS)], vec![rng.u8(..3); rng.choice([0, 1, 1, 8, 200]).unwrap()])
            }
            10..16 => Op::Delete { key: vec![rng.u8(..KEYS)] },
            16..18 => Op::Emit {
                payload: [&compare::TOPICS[rng.usize(..2)].0[..], &[rng.u8(..)]].concat(),
            },
            18 => Op::Emit { payload: vec![rng.u8(..)] },
            _ if rng.u8(..4) == 0 => Op::Trap,
            _ => put("same", "same"),
        };
        let transaction = |rng: &mut Rng| match rng.u8(..4) {
            0 => repeated(forge),
            _ => forge.kv(&(0..rng.usize(1..10)).map(|_| op(rng)).collect::<Vec<_>>()),
        };
        let count = rng.choice([0, 0, 1, 2]).unwrap().max(usize::from(flawed));
        Recipe {
            transactions: (0..count).map(|_| transaction(rng)).collect(),
            gap_ms: rng.u64(1..150_000),
            votes: Limits {
                state: rng.choice([0, 1, 1 << 19, u64::MAX]).unwrap(),
                ..Limits::default()
            },
            producer_data: vec![],
            flaw: rng
                .choice([Flaw::StateRoot, Flaw::Receipt, Flaw::MissingReceipt])
                .filter(|_| flawed),
        }
    }

    fn branch(&mut self, mut parent: BlockId, length: u64) -> Vec<BlockId> {
        let flawed_at = (self.rng.u8(..6) == 0).then(|| self.rng.u64(..length));
        let mut next = |index| {
            let recipe = self.recipe(flawed_at == Some(index));
            parent = self.forge.make(parent, recipe);
            parent
        };
        (0..length).map(&mut next).collect()
    }

    fn any_stored(&mut self) -> BlockId {
        self.rng.choice(&self.model.stored).copied().unwrap()
    }

    /// A canonical block, most often near the tip.
    fn any_canonical(&mut self) -> BlockId {
        let depth = if self.rng.u8(..4) == 0 { self.rng.usize(..120) } else { self.rng.usize(..6) };
        self.forge.lineage(self.rig.tip()).take(depth + 1).last().unwrap().key.id
    }

    fn is_moving(&self) -> bool {
        self.rig.chain.summary().is_none_or(|chain| chain.moving || chain.replay.is_some())
    }

    /// The model takes a move whole, once the node has ended it.
    fn end_move(&mut self) {
        if !self.is_moving() {
            let (tip, margin_held) = self.model.choice(&self.forge);
            self.count("margin held", margin_held);
            self.count("reorganization", !descends(&self.forge, tip, self.model.tip));
            self.model.tip = tip;
            // The margin follows the tip's own work, so the new tip may yield where the old did not.
            while self.model.choice(&self.forge).0 != self.model.tip {
                self.model.tip = self.model.choice(&self.forge).0;
            }
            assert_eq!(self.rig.chain.metadata().tip, self.forge.key(self.model.tip));
        }
    }

    /// One turn of the node, with the model following. False if it had nothing to do.
    fn turn(&mut self) -> bool {
        let (before, moving) = (self.rig.view(), self.is_moving());
        let (before, redo_rows, blocks) = (
            before.metadata.clone(),
            before.rows(Table::RedoBlocks).unwrap(),
            { before }.rows(Table::Headers).unwrap(),
        );
        let turn = self.rig.turn().unwrap();
        if let Turn::Synced(blocks) = &turn {
            self.count("arrival during a move", moving);
            self.model.stored.extend(blocks);
        }
        let view = self.rig.view();
        let after = &view.metadata;
        self.count("replay", turn == Turn::ReplayEnded);
        self.count("pruning", after.undo_pruned > before.undo_pruned);
        self.count("settling", after.settled_height > before.settled_height);
        self.count("unsettling", after.settled_height < before.settled_height);
        self.count(
            "redo",
            after.tip.height > before.tip.height
                && view.rows(Table::RedoBlocks).unwrap() < redo_rows,
        );
        if turn == Turn::Stepped && (moving || after.tip != before.tip) {
            self.end_move();
        }
        if view.rows(Table::Headers).unwrap() < blocks {
            self.follow_forgetting(after.settled_height);
        }
        turn != Turn::Idle
    }

    /// The node may forget only what the design lets it.
    fn follow_forgetting(&mut self, settled_height: u64) {
        let view = self.rig.view();
        let forgettable = Model { tip: self.rig.tip(), ..self.model.clone() }
            .forgettable(&self.forge, settled_height);
        let gone: Vec<_> =
            self.model.stored.extract_if(.., |block| view.find(block).unwrap().is_none()).collect();
        assert!(gone.iter().all(|block| forgettable.contains(block)), "blocks were lost");
        self.count("forgetting", !gone.is_empty());
        self.unsent.extend(gone);
    }

    fn send(&mut self, blocks: &[BlockId], source: Source) {
        let mut coming = BTreeSet::new();
        for &block in blocks {
            let answer = self.rig.chain.accept(self.forge.arrival(block), source).unwrap();
            let parent = self.forge.blocks[&block].block.header.parent;
            let has = |block| self.model.stored.contains(block) || coming.contains(block);
            let below = |test: &dyn Fn(&Made) -> bool| self.forge.lineage(block).any(test);
            let justified = match &answer {
                Accepted::Stored => {
                    !has(&block) && !below(&|made| self.model.marks.contains(&made.key.id))
                }
                Accepted::Held => source == Source::Pushed && !has(&block),
                Accepted::Known => has(&block) || self.rig.is_appending(),
                Accepted::Refused(Refusal::UnknownParent(_)) => !has(&parent),
                Accepted::Refused(Refusal::Marked) => {
                    below(&|made| self.model.marks.contains(&made.key.id))
                }
                Accepted::Refused(Refusal::Failed) => below(&|made| made.flawed),
                Accepted::Refused(_) => false,
            };
            assert!(justified, "{answer:?} for {}", self.forge.key(block));
            let early = matches!(answer, Accepted::Refused(Refusal::UnknownParent(_)));
            self.count("early block", early);
            self.count("held block", answer == Accepted::Held);
            self.seen.insert(block);
            match answer {
                Accepted::Stored => _ = coming.insert(block),
                Accepted::Known => {}
                _ => self.unsent.push(block),
            }
        }
        while !self.rig.is_committed() {
            self.turn();
        }
        self.end_move();
    }

    fn operate(&mut self) {
        let source = self
            .rng
            .choice([Source::Imported, Source::Imported, Source::Requested, Source::Pushed])
            .unwrap();
        match self.rng.u8(..20) {
            0..4 => {
                let length = if self.forge.blocks.len() < 200 && self.rng.bool() {
                    self.rng.u64(30..80)
                } else {
                    self.rng.u64(1..5)
                };
                let blocks = self.branch(self.rig.tip(), length);
                self.send(&blocks, source);
            }
            4..11 => {
                let fork =
                    if self.rng.u8(..3) == 0 { self.any_stored() } else { self.any_canonical() };
                let behind = self
                    .rig
                    .chain
                    .metadata()
                    .tip
                    .height
                    .saturating_sub(self.forge.key(fork).height);
                let overtakes =
                    self.forge.blocks.len() + (behind as usize) < 320 && self.rng.u8(..4) > 0;
                let length =
                    if overtakes { behind + self.rng.u64(..4) } else { self.rng.u64(1..4) };
                let mut blocks = self.branch(fork, length.max(1));
                if self.rng.u8(..5) == 0 {
                    self.rng.shuffle(&mut blocks);
                }
                self.send(&blocks, source);
            }
            11..13 => {
                let mut blocks = std::mem::take(&mut self.unsent);
                blocks.sort_by_key(|block| self.forge.key(*block));
                blocks.dedup();
                self.send(&blocks, source);
            }
            13..15 => {
                let block = match self.rng.u8(..4) {
                    0 => self.any_stored(),
                    1 => self.rng.choice(&self.unsent).copied().unwrap_or(self.forge.genesis),
                    _ => self.any_canonical(),
                };
                let marked = self.rig.chain.invalidate(BlockRef::Id(block)).unwrap().is_ok();
                assert_eq!(marked, block != self.forge.genesis);
                self.model.marks.extend(marked.then_some(block));
                self.count("mark", marked);
            }
            15..18 => self.reconsider(),
            _ => self.restart(),
        }
    }

    fn reconsider(&mut self) {
        let any = self.any_stored();
        let block =
            self.rng.choice(&self.model.marks).copied().filter(|_| self.rng.bool()).unwrap_or(any);
        self.rig.chain.reconsider(BlockRef::Id(block)).unwrap().unwrap();
        // How long the node remembers a block that it did not store is its own business.
        let marks: BTreeSet<_> = self.rig.view().marks().unwrap().ids;
        let (mut least, mut most, stored) =
            (self.model.clone(), self.model.clone(), &self.model.stored);
        let whole = |block| self.forge.lineage(block).all(|made| stored.contains(&made.key.id));
        least.reconsider(&self.forge, block, |block| {
            // A refused header names its parent, which may never have been seen.
            let is_parent = |seen: &BlockId| self.forge.blocks[seen].block.header.parent == block;
            stored.contains(&block) || self.seen.contains(&block) || self.seen.iter().any(is_parent)
        });
        most.reconsider(&self.forge, block, whole);
        assert!(least.marks.is_subset(&marks) && marks.is_subset(&most.marks));
        self.count("reconsider", marks != self.model.marks);
        self.model.marks = marks;
    }

    fn restart(&mut self) {
        while self.rig.is_appending() {
            self.turn();
        }
        let (power_fails, moving) = (self.rng.u8(..3) == 0, self.is_moving());
        self.count("restart", true);
        self.count("restart during a move", moving);
        self.count("power failure", power_fails);
        if !power_fails {
            self.rig.chain.force(Reason::Shutdown).unwrap();
        }
        let image = self.rig.disk.image().lose_power(self.rng.u64(..));
        self.settings =
            if self.rng.bool() { random_settings(&mut self.rng) } else { self.settings.clone() };

        let disk = SimDisk::new(image);
        let setup = rig::setup(&self.forge, &disk, &self.settings);
        // Held, so that the model sees every step that follows.
        self.rig = Rig::with(setup, &disk, Opening::Hold, self.rng.u64(..)).unwrap();
        self.rig.ticking = true;
        // It loads the stored headers, and may remember those of blocks that it later forgets.
        self.seen = self.model.stored.iter().copied().collect();

        let view = self.rig.view();
        assert_eq!(view.marks().unwrap().ids, self.model.marks);
        if power_fails {
            // The commits that were lost took the tip with them, and any forgetting that they did.
            self.model.tip =
                view.metadata.current_move.map_or(view.metadata.tip, |origin| origin.from).id;
            let mut stored: Vec<_> = self
                .forge
                .blocks
                .values()
                .filter(|made| view.find(&made.key.id).unwrap().is_some())
                .collect();
            stored.sort_by_key(|made| view.location(&made.key).unwrap());
            let stored: Vec<_> = stored.into_iter().map(|made| made.key.id).collect();
            assert!(
                self.model.stored.iter().all(|block| stored.contains(block)),
                "blocks were lost"
            );
            self.model.stored = stored;
        }
        assert_eq!(view.rows(Table::Headers).unwrap(), self.model.stored.len() as u64);
        drop(view);
        self.end_move();
    }

    fn check_at_rest(&mut self) {
        self.end_move();
        let (view, chain) = (self.rig.view(), self.rig.summary());
        assert!(
            !chain.moving && chain.replay.is_none() && chain.replay_failure.is_none(),
            "{chain:?}"
        );
        compare::compare(&self.forge, &view, self.model.tip, &mut self.rng);

        let (tip, held) = (&self.forge.blocks[&self.model.tip], self.rig.setup.held_blocks());
        assert_eq!((chain.work, chain.limits), (tip.work, tip.limits));
        let unsettled = tip.key.height - view.metadata.settled_height;
        assert!(
            unsettled >= held.min(tip.key.height)
                && (unsettled < held + 64 || chain.best_header != tip.key)
        );
        if let UndoKept::Window(window @ 1..) = self.settings.undo {
            assert!(view.metadata.undo_pruned >= tip.key.height.saturating_sub(window));
        }
        let mut failed = false;
        for block in view
            .side_blocks()
            .unwrap()
            .into_iter()
            .filter(|block| view.header(block).unwrap().status == Status::Failed)
        {
            assert!(self.forge.blocks[&block.id].flawed, "{block} is valid");
            failed = true;
        }
        let (varies, changed) = (
            Work::of(&tip.block.header.target) != Work::of(&self.forge.network.genesis.target),
            tip.limits != Limits::DEV,
        );
        self.count("failed block", failed);
        self.count("varying work", varies);
        self.count("limits changed", changed);
    }
}

fn run(seed: u64) -> Counts {
    let mut run = Run::new(seed);
    for _ in 0..OPERATIONS {
        run.operate();
        // Now and then the next operation comes in the middle of what this one set off.
        let turns = if run.rng.u8(..4) == 0 { run.rng.usize(..4) } else { 100_000 };
        let rested = (0..turns).any(|_| !run.turn());
        assert!(rested || turns < 4, "the node never comes to rest");
        if rested {
            run.check_at_rest();
        }
    }
    let mut rig = run.rig.restart(&run.forge, &run.settings);
    rig.rest().unwrap();
    let view = rig.view();
    let left = Model {
        tip: rig.tip(),
        stored: run
            .model
            .stored
            .into_iter()
            .filter(|block| view.find(block).unwrap().is_some())
            .collect(),
        ..run.model
    };
    assert_eq!(left.forgettable(&run.forge, view.metadata.settled_height), BTreeSet::new());
    drop(view);
    assert_eq!(rig::damage(&run.forge, &rig.closed(), seed.is_multiple_of(8)), [""; 0]);
    run.counts
}

fn run_all(seeds: impl Iterator<Item = u64>) -> Counts {
    let (mut counts, mut failed) = (Counts::new(), vec![]);
    for seed in seeds {
        match std::panic::catch_unwind(|| run(seed)) {
            Ok(found) => found
                .into_iter()
                .for_each(|(path, count)| *counts.entry(path).or_default() += count),
            Err(_) => {
                eprintln!("seed {seed} failed");
                failed.push(seed);
            }
        }
    }
    assert_eq!(failed, [0; 0], "these seeds fail");
    counts
}

#[test]
fn the_chain_agrees_with_a_naive_model() {
    let first = knob("TING_MODEL_FIRST", 0);
    let counts = run_all(first..first + knob("TING_MODEL_SEEDS", 100));
    println!("{counts:#?}");
    if knob("TING_MODEL_SEEDS", 100) >= 100 {
        PATHS.iter().for_each(|path| {
            assert!(counts.get(path).is_some_and(|&count| count > 0), "{path} never ran")
        });
    }
}

#[test]
fn seeds_that_once_failed() {
    run_all([1301, 1420, 7423].into_iter());
}

#[test]
fn one_seed_gives_the_same_io_every_time() {
    let trace = |seed| {
        let mut run = Run::new(seed);
        let mut trace = vec![];
        for _ in 0..OPERATIONS {
            let disk = run.rig.disk.clone();
            disk.machine().trace = Some(vec![]);
            run.operate();
            while run.turn() {}
            trace.append(&mut disk.machine().trace.take().unwrap());
        }
        trace
    };
    for seed in 0..3 {
        let (first, second) = (trace(seed), trace(seed));
        assert!(first.iter().any(|line| line.starts_with("write \"/data/chain.redb\"")));
        assert_eq!(first.iter().zip(&second).find(|(a, b)| a != b), None);
        assert_eq!(first.len(), second.len());
        assert_ne!(first, trace(seed + 100));
    }
}
