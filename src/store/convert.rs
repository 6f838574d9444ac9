//! Converting a database of an older format. It is only read, and the new one is built beside it.

use std::path::Path;

use super::commit::{Outcome, Reason, Store};
use super::database::Database;
use super::engine::Signal;
use super::layout::{Action, NewFrames, Older, RowCounts, SegmentEnds, Step};
use crate::disk::{Mode, Site};
use crate::error::{Result, StorageError};

/// A database of an older format, whose every page has been found sound.
pub struct Conversion {
    database: Database,
    older: Older,
}

impl Conversion {
    pub fn begin(database: Database) -> Result<Self> {
        // Not every old row has a checksum, and the new one must not vouch for damage.
        let older = Older::new(database.identify(true)?.0)?;
        Ok(Self { database, older })
    }

    /// About what the new database takes.
    pub fn needed_bytes(&self) -> Result<u64> {
        let bytes = self.older.converted_bytes()?;
        Ok(bytes + self.database.options.unwritten_bytes(bytes))
    }

    /// Writes the new database to `file`, in one forced commit, and checks what the disk then has.
    pub fn run(self, file: &Path, reserve_bytes: u64, stop: Signal<'_>) -> Result<()> {
        let (mut new, metadata) = (self.database, self.older.metadata.clone());
        new.options.file = file.into();
        let reader =
            new.reader(new.dir.open(file, Mode::Create)?, new.options.page_cache_bytes(), false)?;
        let step = Step {
            action: Action::Convert(Box::new(self.older)),
            current_move: metadata.current_move,
            reserve_bytes: Some(reserve_bytes),
            ..Step::default()
        };
        let mut store = Store::new(new.clone(), reader, metadata, SegmentEnds::default());
        let (frames, began) = (NewFrames::default(), new.clock.uptime());
        let outcome = store.commit((&frames, &step), Some(Reason::Opening), began, stop);
        match outcome.map_err(|error| store.reader().with_cause(error))? {
            Outcome::Committed(_) => store.close()?,
            Outcome::Unusable(unusable) => return Err(unusable.cause),
            Outcome::GaveWay => return Err(StorageError::Interrupted),
            Outcome::NoRoom => return Err(StorageError::NoRoom),
        }

        log::warn!("checking the converted database");
        new.dir.open(file, Mode::Read)?.sync_and_drop_cache(Site::OpeningDatabase)?;
        let reader = new.inspect(true)?;
        let view = reader.view()?;
        let go_on = |_| if stop() { Err(StorageError::Interrupted) } else { Ok(()) };
        RowCounts::default().check_state(&view, go_on)?;
        if let Action::Convert(older) = &step.action { older.compare(&view) } else { Ok(()) }
    }
}
