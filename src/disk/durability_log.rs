//! The durability log: one JSON line for each write whose order matters.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Site;
use crate::error::{Result, StorageError};
use crate::protocol::BlockId;

/// On each `start` line. Release 0.1.0 wrote none.
const VERSION: u32 = 2;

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
    /// A sum of writes that are no frames: their number, lowest `offset` and total `length`.
    Modify,
    Sync,
    /// A segment was cut at `offset`.
    Truncate,
    /// Another file's length was set to `offset`.
    Resize,
    Rename,
    Remove,
    /// `file` and `offset` are the cursor that the commit left.
    Commit,
    /// A block was reported as stored, or a change of marks or a new transaction as done.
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
    /// The link that leads to `to`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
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
    state: Mutex<State>,
    /// Why the last line could not be written.
    failure: Mutex<Option<String>>,
}

struct State {
    file: fs::File,
    seq: u64,
    /// For each file, the writes that no line has yet: their number, lowest offset and bytes.
    unlogged: BTreeMap<PathBuf, (u64, u64, u64)>,
}

impl DurabilityLog {
    pub fn open(path: PathBuf) -> Result<Self> {
        let state = State { file: append_to(&path)?, seq: 0, unlogged: BTreeMap::new() };
        let log = Self { state: Mutex::new(state), failure: Mutex::default(), path };
        log.write(Note { version: Some(VERSION), ..Note::default() });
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
        state.file = append_to(&self.path)?;
        Ok(())
    }

    /// Adds a finished write to the file's next `modify` line.
    pub(super) fn count(&self, name: &Path, offset: u64, length: u64) {
        let unlogged = &mut self.state.lock().unlogged;
        let (writes, lowest, bytes) = unlogged.get(name).copied().unwrap_or((0, offset, 0));
        unlogged.insert(name.into(), (writes + 1, lowest.min(offset), bytes + length));
    }

    /// Call it before a sync begins. A write that ends during the sync may not be covered by it,
    /// and is left for a later line.
    pub(super) fn before_sync(&self, name: &Path) {
        self.summarize(&mut self.state.lock(), |file| file == name);
    }

    pub(super) fn write(&self, note: Note) {
        let state = &mut *self.state.lock();
        // No line may rely on a file and leave out a write to it. A commit does not name its file.
        self.summarize(state, |file| match note.op {
            Op::Commit => true,
            Op::Sync | Op::Resize => false,
            _ => note.file.as_deref() == file.to_str(),
        });
        self.append(state, note);
    }

    fn summarize(&self, state: &mut State, is_due: impl Fn(&Path) -> bool) {
        let due: Vec<_> = state.unlogged.extract_if(.., |file, _| is_due(file)).collect();
        for (file, (writes, offset, length)) in due {
            let (writes, offset, length) = (Some(writes), Some(offset), Some(length));
            self.append(state, Note { writes, offset, length, ..Note::on(Op::Modify, file) });
        }
    }

    fn append(&self, State { file, seq, .. }: &mut State, note: Note) {
        let thread = std::thread::current().name().unwrap_or("helper").to_owned();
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
