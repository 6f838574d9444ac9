//! Creating a database, and opening one: first without writing, so that it can be refused unchanged.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::blocks::{BlockFiles, BlockReader, Cursor, SyncedFrame};
use super::commit::{Outcome, Reason, Store};
use super::database::{Database, closed_cleanly, marker};
use super::engine::Engine;
use super::key::BlockKey;
use super::layout::{
    self, Action, Executed, HeaderRow, Marks, Metadata, NewFrames, Older, Reader, SegmentEnds,
    Status, Step,
};
use super::segments::{OlderSegments, check_older};
use crate::disk::{Handle, Mode, Site};
use crate::error::{Result, StorageError};
use crate::execute::Effects;
use crate::protocol::{Genesis, Header, Limits, Work};

/// A database that has been found to be this chain's and of this format, with no byte changed.
pub struct Inspected {
    database: Database,
    reader: Reader,
    segment_ends: SegmentEnds,
}

impl Inspected {
    pub fn new(database: Database, blocks: Arc<BlockReader>) -> Result<Self> {
        // Dropping a large database from the page cache is slow, so a clean close spares it.
        if !closed_cleanly(&database.dir, &database.options.file)? {
            database.open_file(Mode::Read)?.sync_and_drop_cache(Site::OpeningDatabase)?;
        }
        let reader = Reader { blocks, ..database.inspect(false)? };
        let segment_ends = reader.view()?.segment_ends()?;
        Ok(Self { database, reader, segment_ends })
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
    pub fn check_older(&mut self, files: &BlockFiles) -> Result<OlderSegments> {
        check_older(&mut self.segment_ends, files, &self.reader.view()?, &self.reader.blocks)
    }

    /// Opens it for writing.
    pub fn open(self) -> Result<Store> {
        let Self { database, reader: Reader { engine, blocks }, segment_ends } = self;
        drop(engine);
        let (Database { dir, options, .. }, file) = (&database, database.open_file(Mode::Write)?);
        if closed_cleanly(dir, &options.file)? {
            dir.open(marker(&options.file), Mode::Create)?;
        }
        let engine = Arc::new(Engine::open(file, options.page_cache_bytes(), false)?);
        let reader = Reader { engine, blocks };
        let metadata = reader.view()?.metadata;
        let restoration = layout::restoration(&reader.engine, metadata.fills)?;
        let mut store = Store::new(database.clone(), reader, metadata, segment_ends);
        if let Some(action) = restoration {
            database.set_up(&mut store, &NewFrames::default(), || Ok(action))?;
        }
        Ok(store)
    }
}

impl Database {
    /// Makes a database that holds the genesis block. It is built under another name, because redb
    /// cannot open a file whose creation was cut short.
    pub fn create(
        &self,
        frame: SyncedFrame,
        header: Header,
        limits: Limits,
        effects: Effects,
    ) -> Result<()> {
        let beside = self.dir.resolve(&self.options.file).with_added_extension("new");
        let reader = self.reader(
            self.dir.open(&beside, Mode::Create)?,
            self.options.page_cache_bytes(),
            false,
        )?;
        let key = BlockKey::of(&header, header.id());
        let mut store =
            Store::new(self.clone(), reader, layout::first_metadata(key), SegmentEnds::default());
        let row = HeaderRow { work: Work::of(&header.target), header, status: Status::Valid };
        let none = NewFrames::default();
        let genesis = NewFrames {
            frames: [(key, frame)].into(),
            headers: [(key, row)].into(),
            ..NewFrames::default()
        };
        let executed =
            Executed { blocks: vec![key], limits: vec![limits], effects, ..Executed::default() };

        self.set_up(&mut store, &none, || Ok(Action::CreateTables(self.chain_id)))?;
        self.set_up(&mut store, &genesis, || Ok(Action::Execute(Box::new(executed))))?;
        // Genesis is never disconnected, so what it replaced is not kept.
        self.set_up(&mut store, &none, || Ok(Action::Prune(0)))?;
        store.close()?;
        self.dir.rename(beside, &self.options.file)
    }

    /// Fills some more of the tables that were found missing. See [`layout::next_fill`].
    pub fn fill(
        &self,
        store: &mut Store,
        genesis: &Genesis,
        report: &mut dyn FnMut(String),
    ) -> Result<()> {
        let reader = store.reader().clone();
        self.set_up(store, &NewFrames::default(), || {
            let fill =
                layout::next_fill(&reader.view()?, genesis, self.options.step_bytes(), report)?;
            Ok(Action::Fill(Box::new(fill)))
        })
    }

    /// Forces a step that comes before any chain is loaded.
    fn set_up(
        &self,
        store: &mut Store,
        new: &NewFrames,
        action: impl FnOnce() -> Result<Action>,
    ) -> Result<()> {
        let (began, current_move) = (self.clock.uptime(), store.metadata().current_move);
        let step = Step { action: action()?, current_move, ..Step::default() };
        match store.commit((new, &step), Some(Reason::Opening), began, &|| false) {
            Ok(Outcome::Committed(_)) => Ok(()),
            Ok(Outcome::Unusable(unusable)) => Err(unusable.cause),
            Ok(Outcome::GaveWay | Outcome::NoRoom) => Err(StorageError::NoRoom),
            Err(error) => Err(store.reader().with_cause(error)),
        }
    }

    /// Opens it for writing, if it is this chain's and of this format.
    pub fn open(self) -> Result<Store> {
        let blocks = Arc::new(BlockReader::new(self.dir.clone()));
        Inspected::new(self, blocks)?.open()
    }

    /// Opens it without changing a byte of it. `check_pages` reads all of it first.
    pub fn inspect(&self, check_pages: bool) -> Result<Reader> {
        match self.identify(check_pages)? {
            (engine, layout::FORMAT) => Ok(self.reader_of(engine)),
            _ => Err(StorageError::OlderFormat),
        }
    }

    /// Where it stands, and its marks, in whichever format.
    pub fn standing(&self) -> Result<(Metadata, Marks)> {
        match self.identify(false)? {
            (engine, layout::FORMAT) => self
                .reader_of(engine)
                .view()
                .and_then(|view| Ok((view.metadata.clone(), view.marks()?))),
            (engine, _) => {
                Older::new(engine).and_then(|older| Ok((older.metadata.clone(), older.marks()?)))
            }
        }
    }

    /// Opens it unchanged, and gives its format.
    pub(super) fn identify(&self, check_pages: bool) -> Result<(Engine, u32)> {
        // redb writes even to open a database.
        let file = self.open_file(Mode::Read)?.unchangeable()?;
        let engine = Engine::open(file, self.options.page_cache_bytes(), check_pages)?;
        let path = self.dir.path(&self.options.file);
        let refused = |problem| {
            StorageError::Refused(format!("{} {problem}; nothing was changed", path.display()))
        };
        let format = layout::identify(&engine, &self.chain_id)?.map_err(refused)?;
        Ok((engine, format))
    }

    /// A reader that leaves nothing in the store's cache, for use before the first commit.
    /// After that it is the usual one, since the file changes under any other.
    pub fn uncached_reader(&self, store: &Store) -> Result<Reader> {
        const CACHE_BYTES: usize = 4 << 20;
        if store.forcing().committed {
            return Ok(store.reader().clone());
        }
        let file = self.dir.open(&self.options.file, Mode::Read)?.unchangeable()?;
        self.reader(file, CACHE_BYTES, false)
    }

    /// Removes a database that is not open, and whatever lies beside it under its name.
    pub fn remove(&self) -> Result<()> {
        let file = &self.options.file;
        [file.with_added_extension("new"), file.into(), marker(file)]
            .into_iter()
            .try_for_each(|name| self.dir.remove(name))
    }

    pub(super) fn reader(
        &self,
        file: Handle,
        cache_bytes: usize,
        check_pages: bool,
    ) -> Result<Reader> {
        Ok(self.reader_of(Engine::open(file, cache_bytes, check_pages)?))
    }

    fn reader_of(&self, engine: Engine) -> Reader {
        Reader { engine: Arc::new(engine), blocks: Arc::new(BlockReader::new(self.dir.clone())) }
    }

    fn open_file(&self, mode: Mode) -> Result<Handle> {
        let (dir, name) = (&self.dir, &self.options.file);
        let damaged =
            |problem| StorageError::Damaged(format!("{} is {problem}", dir.path(name).display()));
        if !dir.exists(name)? {
            return Err(damaged("missing"));
        }
        let file = dir.open(name, mode)?;
        // The directory's lock is a file that someone may have deleted.
        if !file.try_lock()? {
            return Err(StorageError::Database("another process has it open".into()));
        }
        // redb would take an empty file for a new database.
        if file.length()? == 0 { Err(damaged("empty")) } else { Ok(file) }
    }
}
