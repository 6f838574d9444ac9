//! The durability log: one JSON line for each write whose order matters.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Site;
use crate::error::{Result, StorageError};
use crate::protocol::BlockId;

/// What happened. A line is written once it has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// A process began to log; `seq` starts again from 0.
    #[default]
    Start,
    /// The database was opened, with its cursor at `file` and `offset`.
    Open,
    Create,
    /// A frame was appended.
    Write,
    /// Recovery read a whole frame past the cursor.
    Found,
    Sync,
    Truncate,
    Rename,
    /// `file` and `offset` are the cursor that the commit left.
    Commit,
    /// A block was reported as stored, or a change of marks as done.
    Ack,
}

/// An operation, with those details that apply to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub op: Op,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<BlockId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forced: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The segment and offset where the furthest indexed frame ends, if that is past the cursor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub indexed: Option<(String, u64)>,
}

impl Note {
    pub fn on(op: Op, file: impl AsRef<Path>) -> Self {
        Self { op, file: Some(file.as_ref().to_string_lossy().into()), ..Self::default() }
    }
}

/// One line of the log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub seq: u64,
    pub thread: String,
    #[serde(flatten)]
    pub note: Note,
}

/// The log's file. It watches the [`Disk`](super::Disk) from outside, so it is a plain file,
/// appended to and never synced.
pub struct DurabilityLog {
    path: PathBuf,
    state: Mutex<(fs::File, u64)>,
    /// Why the last line could not be written.
    failure: Mutex<Option<String>>,
}

impl DurabilityLog {
    pub fn open(path: PathBuf) -> Result<Self> {
        let log =
            Self { state: Mutex::new((append_to(&path)?, 0)), failure: Mutex::default(), path };
        log.write(Note::default());
        Ok(log)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    /// Follows the name to a new file, after the old one was rotated away.
    pub fn reopen(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.0 = append_to(&self.path)?;
        Ok(())
    }

    pub(super) fn write(&self, note: Note) {
        let thread = std::thread::current().name().unwrap_or("helper").to_owned();
        let (file, seq) = &mut *self.state.lock();
        let mut line = serde_json::to_vec(&Line { seq: *seq, thread, note }).unwrap_or_default();
        line.push(b'\n');
        // A lost line leaves a gap in `seq`, which an audit reports. It is no reason to stop.
        *seq += 1;
        *self.failure.lock() = file.write_all(&line).err().map(|error| {
            format!(
                "the durability log is losing lines: cannot write {}: {error}",
                self.path.display()
            )
        });
    }
}

/// Opens the file at its end, on a fresh line even if a crash tore the last one.
fn append_to(path: &Path) -> Result<fs::File> {
    let open = || {
        // It may be a pipe, whose reader must not be able to hold the node up.
        let never_waits = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        let mut file = fs::OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .custom_flags(never_waits)
            .open(path)?;
        let mut last = [b'\n'];
        if let Some(offset) = file.metadata()?.len().checked_sub(1) {
            std::os::unix::fs::FileExt::read_exact_at(&file, &mut last, offset)?;
        }
        if last != [b'\n'] {
            file.write_all(b"\n")?;
        }
        Ok(file)
    };
    open().map_err(StorageError::io("open the durability log", path))
}
