//! Creating, opening and closing a database.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::SyncedFrame;
use super::blocks::{
    BlockFiles, BlockReader, Cursor, Location, SEGMENT_HEADER_BYTES, segment_name,
};
use super::commit::{Forcing, Reason, Store};
use super::engine::{Engine, Read, Table};
use super::history::History;
use super::rows::{
    BlockKey, CHAIN_ID_KEY, FORMAT_KEY, Fills, HeaderRow, Metadata, STATE_KEY, Status, damaged,
    seal,
};
use super::segments::{Older, SegmentEnds};
use super::step::{Action, Executed, Step};
use super::view::{Reader, required};
use crate::clock::Clock;
use crate::disk::{Dir, Handle, Mode, Note, Op, Site};
use crate::error::{Result, StorageError};
use crate::execute::Effects;
use crate::meters::Meters;
use crate::protocol::{ChainId, EMPTY_BLOCK_BYTES, Hash, Header, Limits, Work};

pub const DATABASE_FILE: &str = "chain.redb";

/// The storage format that this release reads and writes.
pub const FORMAT: u32 = 1;

/// For what is written between two measurements of the free space.
const SLACK_BYTES: u64 = 2 << 20;

/// The genesis block's frame is always the first.
const GENESIS_FRAME: Location =
    Location { file: 0, offset: SEGMENT_HEADER_BYTES, length: EMPTY_BLOCK_BYTES };

/// A store has no globals: a replay or a reindex runs a second one beside the node's.
#[derive(Clone)]
pub struct Options {
    pub clock: Arc<dyn Clock>,
    pub meters: Arc<Meters>,
    /// The database's name in the data directory.
    pub file: PathBuf,
    /// Shared between redb's cache and the changes of a step.
    pub cache_bytes: usize,
    pub commit_interval: Duration,
    /// With none, the committing thread works alone. A step has work for one.
    pub helpers: usize,
}

impl Options {
    /// What a step's changes may take in memory. The three shares leave over a quarter, for the lists of
    /// pages that redb keeps outside its cache, and for what the allocator has yet to give back.
    pub fn step_bytes(&self) -> usize {
        self.cache_bytes / 32 * 13
    }

    /// What the values that a step replaces may take, while they wait to be written.
    pub(super) fn waiting_bytes(&self) -> usize {
        (self.cache_bytes / 16).min(1 << 30)
    }

    /// Whether the pages that so many changes rewrite may be more than redb holds until a commit.
    pub(super) fn spills(&self, changes: usize) -> bool {
        const BYTES_PER_CHANGE: usize = 8 << 10;
        changes * BYTES_PER_CHANGE > self.page_cache_bytes()
    }

    /// What may be written at `place` with the reserve left free. On the database's disk, the pages
    /// that redb has yet to write are taken off too.
    pub fn spare_bytes(&self, dir: &Dir, place: &Path, reserve_bytes: u64) -> Result<u64> {
        let space = dir.space(place)?;
        let unwritten = match place == self.file || space.device == dir.space(&self.file)?.device {
            true => self.unwritten_bytes(dir.length(&self.file)?),
            false => 0,
        };
        Ok(space.free_bytes.saturating_sub(reserve_bytes.saturating_add(unwritten)))
    }

    /// The most that redb has yet to write: up to half of its cache, and all inside its file.
    pub fn unwritten_bytes(&self, file_bytes: u64) -> u64 {
        file_bytes.min(self.page_cache_bytes() as u64 / 2) + SLACK_BYTES
    }

    /// A long step sweeps more pages than any cache holds, and the system's own is close behind this one.
    fn page_cache_bytes(&self) -> usize {
        self.cache_bytes / 4
    }
}

/// The name of a file that exists while a database is open, and so after a crash or a failure.
fn marker(database: &Path) -> PathBuf {
    database.with_added_extension("open")
}

/// A database that has been found to be this chain's and of this format, with no byte changed.
pub struct Inspected {
    dir: Dir,
    options: Options,
    reader: Reader,
    segment_ends: SegmentEnds,
}

impl Inspected {
    pub fn new(
        dir: &Dir,
        options: &Options,
        chain_id: &ChainId,
        blocks: Arc<BlockReader>,
    ) -> Result<Self> {
        // Dropping a large database from the page cache is slow, so a clean close spares it.
        if !Store::closed_cleanly(dir, &options.file)? {
            open_file(dir, options, Mode::Read)?.sync_and_drop_cache(Site::OpeningDatabase)?;
        }
        let reader = Reader { blocks, ..Reader::inspect(dir, options, chain_id, false)? };
        let segment_ends = SegmentEnds::load(&reader.view()?)?;
        Ok(Self { dir: dir.clone(), options: options.clone(), reader, segment_ends })
    }

    pub fn cursor(&self) -> Result<Cursor> {
        Ok(self.reader.view()?.metadata.cursor)
    }

    /// See [`BlockFiles::foreign`].
    pub fn foreign(&self, files: &BlockFiles, segments: &[u32]) -> Result<BTreeSet<u32>> {
        let view = self.reader.view()?;
        files.foreign(segments, view.metadata.cursor.file, |id| Ok(view.find(id)?.is_some()))
    }

    /// Checks the segments before the cursor's.
    pub fn check_older(&mut self, files: &BlockFiles) -> Result<Older> {
        self.segment_ends.check(files, &self.reader.view()?, &self.reader.blocks)
    }

    /// Opens it for writing.
    pub fn open(self) -> Result<Store> {
        let Self { dir, options, reader: Reader { engine, blocks }, segment_ends } = self;
        drop(engine);
        let file = open_file(&dir, &options, Mode::Write)?;
        if Store::closed_cleanly(&dir, &options.file)? {
            dir.open(marker(&options.file), Mode::Create)?;
        }
        let engine = Engine::open(file, options.page_cache_bytes(), false)?;
        let mut metadata = required(&engine.snapshot()?, Table::Metadata, STATE_KEY)?;
        restore_tables(&engine, &mut metadata)?;
        let reader = Reader { engine: Arc::new(engine), blocks };
        Ok(Store { segment_ends, ..Store::new(&dir, &options, reader, metadata) })
    }
}

impl Store {
    /// Makes a database that holds the genesis block, whose frame the caller has synced. It is
    /// built under another name, because redb cannot open a file whose creation was cut short.
    pub fn create(
        dir: &Dir,
        options: &Options,
        genesis: Header,
        limits: Limits,
        effects: Effects,
    ) -> Result<()> {
        let beside = dir.resolve(&options.file).with_added_extension("new");
        let engine =
            Engine::open(dir.open(&beside, Mode::Create)?, options.page_cache_bytes(), false)?;
        let key = BlockKey::of(&genesis, genesis.id());
        let metadata = Metadata {
            tip: key,
            state_root: Hash::ZERO,
            records: 0,
            cursor: GENESIS_FRAME.start(),
            undo_pruned: 0,
            settled_height: 0,
            moving_from: None,
            reorganization: None,
            fills: Fills::default(),
        };
        let transaction = engine.begin(None)?;
        let mut tables = transaction.tables();
        Table::ALL.into_iter().try_for_each(|table| tables.create(table))?;
        tables.insert(Table::Metadata, FORMAT_KEY, &FORMAT.to_le_bytes())?;
        tables.insert(Table::Metadata, CHAIN_ID_KEY, &genesis.chain_id.0)?;
        tables.insert(Table::Metadata, STATE_KEY, &seal(STATE_KEY, &metadata))?;
        drop(tables);
        transaction.commit(false)?;

        let blocks = Arc::new(BlockReader::new(dir.clone()));
        let mut store =
            Self::new(dir, options, Reader { engine: Arc::new(engine), blocks }, metadata);
        let row =
            HeaderRow { work: Work::of(&genesis.target), header: genesis, status: Status::Valid };
        let executed = Executed {
            blocks: vec![key],
            limits: vec![limits],
            effects,
            history: History::default(),
        };
        let step = Step {
            frames: [(key, SyncedFrame(GENESIS_FRAME))].into(),
            headers: [(key, row)].into(),
            action: Action::Execute(Box::new(executed)),
            ..Step::default()
        };
        store
            .commit(&step, options.clock.uptime(), Some(Reason::Opening), &|| false)?
            .map_err(|unusable| unusable.cause)?;
        // Genesis is never disconnected, so what it replaced is not kept.
        let prune = Step { action: Action::Prune { height: 0 }, ..Step::default() };
        store
            .commit(&prune, options.clock.uptime(), None, &|| false)?
            .map_err(|unusable| unusable.cause)?;
        store.close()?;
        dir.rename(beside, &options.file)
    }

    /// Opens a database, which must be this chain's and of this format.
    pub fn open(
        dir: &Dir,
        options: &Options,
        chain_id: &ChainId,
        blocks: Arc<BlockReader>,
    ) -> Result<Self> {
        Inspected::new(dir, options, chain_id, blocks)?.open()
    }

    fn new(dir: &Dir, options: &Options, reader: Reader, metadata: Metadata) -> Self {
        let Cursor { file, offset } = metadata.cursor;
        dir.note(|| Note {
            offset: Some(offset),
            to: Some(options.file.to_string_lossy().into()),
            ..Note::on(Op::Open, segment_name(file))
        });
        let forcing = Forcing {
            forced_at: options.clock.uptime(),
            forced_height: metadata.tip.height,
            forced_segment: file,
            ..Forcing::default()
        };
        let (dir, options) = (dir.clone(), options.clone());
        let (indexed, segment_ends) = (metadata.cursor, SegmentEnds::default());
        Self { dir, options, reader, indexed, segment_ends, metadata, forcing, failed: false }
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// A reader that leaves nothing in the database's cache, for use before the first commit.
    /// After that it is the usual one, since an unforced commit lives in that cache.
    pub fn uncached_reader(&self) -> Result<Reader> {
        const CACHE_BYTES: usize = 4 << 20;
        if self.forcing.committed {
            return Ok(self.reader.clone());
        }
        let file = self.dir.open(&self.options.file, Mode::Read)?.unchangeable()?;
        let engine = Arc::new(Engine::open(file, CACHE_BYTES, false)?);
        Ok(Reader { engine, blocks: self.reader.blocks.clone() })
    }

    /// As of the last commit.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn forcing(&self) -> Forcing {
        self.forcing
    }

    /// Gives free pages back, and with `pack` fills the others. There must be no other [`Reader`].
    pub fn compact(&mut self, pack: bool) -> Result<()> {
        Arc::get_mut(&mut self.reader.engine).ok_or_else(in_use)?.compact(pack)
    }

    /// Closes the database and checks that it closed. Every other [`Reader`] must be gone.
    pub fn close(self) -> Result<()> {
        Arc::into_inner(self.reader.engine).ok_or_else(in_use)?.close()?;
        if self.failed { Ok(()) } else { self.dir.remove(marker(&self.options.file)) }
    }

    /// Removes a database that is not open, and whatever lies beside it under its name.
    pub fn remove(dir: &Dir, file: &Path) -> Result<()> {
        [file.with_added_extension("new"), file.into(), marker(file)]
            .into_iter()
            .try_for_each(|name| dir.remove(name))
    }

    /// Whether a database that is not open now was closed without a failure.
    pub fn closed_cleanly(dir: &Dir, file: &Path) -> Result<bool> {
        Ok(!dir.exists(marker(file))?)
    }
}

impl Reader {
    /// Opens a database without changing a byte of it. `check_pages` reads all of it first.
    pub fn inspect(
        dir: &Dir,
        options: &Options,
        chain_id: &ChainId,
        check_pages: bool,
    ) -> Result<Self> {
        // redb writes even to open a database.
        let file = open_file(dir, options, Mode::Read)?.unchangeable()?;
        let engine = Engine::open(file, options.page_cache_bytes(), check_pages)?;
        identify(&engine, dir, options, chain_id)?;
        Ok(Self { engine: Arc::new(engine), blocks: Arc::new(BlockReader::new(dir.clone())) })
    }
}

fn in_use() -> StorageError {
    StorageError::Database("it is still being read".into())
}

fn open_file(dir: &Dir, options: &Options, mode: Mode) -> Result<Handle> {
    let damaged = |problem| {
        StorageError::Damaged(format!("{} is {problem}", dir.path(&options.file).display()))
    };
    if !dir.exists(&options.file)? {
        return Err(damaged("missing"));
    }
    let file = dir.open(&options.file, mode)?;
    // The directory's lock is a file that someone may have deleted.
    if !file.try_lock()? {
        return Err(StorageError::Database("another process has it open".into()));
    }
    // redb would take an empty file for a new database.
    if file.length()? == 0 { Err(damaged("empty")) } else { Ok(file) }
}

fn identify(engine: &Engine, dir: &Dir, options: &Options, chain_id: &ChainId) -> Result<()> {
    fn plain<const N: usize>(rows: &impl Read, key: &[u8]) -> Result<[u8; N]> {
        let row = rows.get(Table::Metadata, key, |row| Ok(row.try_into().ok()))?;
        row.flatten().ok_or_else(|| damaged(Table::Metadata, key, "is missing"))
    }
    let snapshot = engine.snapshot()?;
    let refuse = |problem: String| {
        Err(StorageError::Refused(format!(
            "{} {problem}; nothing was changed",
            dir.path(&options.file).display()
        )))
    };
    let format = u32::from_le_bytes(plain(&snapshot, FORMAT_KEY)?);
    if format != FORMAT {
        return refuse(format!(
            "has storage format {format}, and this release reads format {FORMAT}. Run the release that \
             wrote it, or `ting reindex`"
        ));
    }
    let stored = ChainId(plain(&snapshot, CHAIN_ID_KEY)?);
    if stored != *chain_id {
        return refuse(format!(
            "belongs to chain {stored}, but genesis.json describes chain {chain_id}. Put back the files \
             that belong together, or run `ting reindex`"
        ));
    }
    Ok(())
}

/// Makes those missing tables that can be filled again, and notes that they must be.
fn restore_tables(engine: &Engine, metadata: &mut Metadata) -> Result<()> {
    let missing = engine.missing_tables()?;
    if missing.is_empty() {
        return Ok(());
    }
    let transaction = engine.begin(None)?;
    let mut tables = transaction.tables();
    for table in missing {
        let fills = &mut metadata.fills;
        match table {
            Table::SideBlocks => fills.side_blocks = true,
            Table::BlockLimits => fills.limits = true,
            Table::TransactionOccurrences | Table::ProgramEvents | Table::ProgramEventTopics => {
                fills.history = true
            }
            _ => {
                return Err(StorageError::Damaged(format!(
                    "chain.redb has no table {}",
                    table.name()
                )));
            }
        }
        fills.next = BlockKey::default();
        tables.create(table)?;
    }
    tables.insert(Table::Metadata, STATE_KEY, &seal(STATE_KEY, metadata))?;
    drop(tables);
    // If this is lost, the tables are missing again.
    transaction.commit(false)
}
