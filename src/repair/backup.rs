//! A consistent copy of a data directory, verified before it counts as one.
//!
//! `genesis.json` is written first under another name, and gets its own last. Until then no node
//! starts from the copy, and the next backup knows that it may replace it. A directory that does
//! not exist yet is also built under another name.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{OutputRoom, Progress, verify};
use crate::chain::{MARKS_FILE, Setup};
use crate::config::{CONFIG_FILE, GENESIS_FILE, KEYS_DIR, KEYS_LOCK_FILE, PEERS_FILE};
use crate::disk::{Dir, Handle, Mode, Site};
use crate::error::{Result, StorageError};
use crate::mempool::{DEFERRED_FILE, MAX_DEFERRED_FILE_BYTES, set_aside_warning};
use crate::store::{BLOCKS_DIR, Cursor, DATABASE_FILE, segment_name, segment_numbers};

pub const UNFINISHED_FILE: &str = "genesis.json.partial";

/// The last tells that there were keys, should they be gone.
const SMALL_FILES: [&str; 5] = [CONFIG_FILE, MARKS_FILE, DEFERRED_FILE, PEERS_FILE, KEYS_LOCK_FILE];

/// Call `copy_database` while the node runs on, `catch_up` until the node has held its commits
/// from start to end of that, and then `finish`. Block files do not change below the cursor.
pub struct Backup {
    source: Setup,
    copy: Unfinished,
    room: OutputRoom,
    /// The node's, and the copy.
    database: (Handle, Handle),
    /// As they were during the last hold.
    small_files: Vec<(String, Vec<u8>)>,
}

/// The directory that a copy is made in. Dropping this frees the room that a failed one took.
struct Unfinished {
    dir: Dir,
    /// The name that it gets in the end, if that is another.
    name: Option<PathBuf>,
    /// Locked, so that no second backup takes this one for a leftover.
    _marker: Handle,
    is_whole: bool,
}

fn obstacle(dir: &Dir, cause: &str) -> StorageError {
    StorageError::io("back up to", dir.root())(io::Error::new(io::ErrorKind::AlreadyExists, cause))
}

/// All that a copy has, but for `genesis.json`.
fn contents() -> impl Iterator<Item = &'static str> {
    // `verify` makes the last of these from a copy in an older format.
    [BLOCKS_DIR, KEYS_DIR, DATABASE_FILE, "replay-converted.redb"].into_iter().chain(SMALL_FILES)
}

impl Unfinished {
    fn begin(target: &Dir) -> Result<Self> {
        // One that exists may be a mount point or a link, which no rename can replace.
        let (dir, name) = match target.exists(".")? {
            true => (target.clone(), None),
            false => {
                let (parent, name) = target.holding(target.root());
                (parent.at(parent.path(name.with_added_extension("partial"))), Some(name))
            }
        };
        let found = dir.list(".")?;
        let was_interrupted = found.iter().any(|file| file == UNFINISHED_FILE);
        let is_ours = |file: &String| {
            contents().chain([UNFINISHED_FILE, GENESIS_FILE]).any(|ours| ours == file)
        };
        if !found.iter().all(|file| was_interrupted && is_ours(file)) {
            return Err(obstacle(
                &dir,
                match name {
                    Some(_) => {
                        "the copy would be built there, and it is in use; move it, or choose another name"
                    }
                    None => "it is in use; name a directory that is empty or does not exist yet",
                },
            ));
        }
        dir.create_dir(".")?;
        let marker = dir.open(
            UNFINISHED_FILE,
            if dir.exists(UNFINISHED_FILE)? { Mode::Write } else { Mode::CreatePrivate },
        )?;
        if !marker.try_lock()? {
            return Err(obstacle(&dir, "another backup is being made there"));
        }
        contents().chain([GENESIS_FILE]).try_for_each(|name| dir.remove(name))?;
        dir.sync_dir(".", Site::CopiedDirectory)?;
        Ok(Self { dir, name, _marker: marker, is_whole: false })
    }

    fn complete(mut self) -> Result<()> {
        if let Some(name) = &self.name {
            let (parent, partial) = self.dir.holding(self.dir.root());
            parent.rename(partial, name)?;
            self.dir = parent.at(parent.path(name));
        }
        self.dir.rename(UNFINISHED_FILE, GENESIS_FILE)?;
        self.is_whole = true;
        Ok(())
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if self.is_whole {
            return;
        }
        // The marker goes last, so that what a crash leaves is still known as unfinished.
        let all = [GENESIS_FILE].into_iter().chain(contents()).chain([UNFINISHED_FILE]);
        _ = all
            .chain(self.name.is_some().then_some("."))
            .try_for_each(|name| self.dir.remove(name));
    }
}

impl Backup {
    pub fn begin(source: &Setup, target: &Dir) -> Result<Self> {
        // A copy without those transactions could take the place of the last one that has them.
        if let Some(lack) = set_aside_warning(&source.dir)? {
            return Err(StorageError::Refused(format!("no backup was made, since {lack}")));
        }
        let copy = Unfinished::begin(target)?;
        let room = OutputRoom::new(source, &copy.dir)?;
        let database = (
            source.dir.open(DATABASE_FILE, Mode::Read)?,
            copy.dir.open(DATABASE_FILE, Mode::CreatePrivate)?,
        );
        Ok(Self { source: source.clone(), copy, room, database, small_files: vec![] })
    }

    /// The first pass. What the node writes meanwhile has to be copied again.
    pub fn copy_database(&mut self, progress: Progress<'_>) -> Result<()> {
        let (length, piece_bytes) = (self.database.0.length()?, 1 << 20);
        for start in (0..length).step_by(piece_bytes as usize) {
            progress("copying the database", start, length);
            // It has long stretches that were never written, and they stay holes.
            self.copy_pages(start..start + piece_bytes, true)?;
        }
        Ok(())
    }

    /// Copies again what the node has `written`, and reads the small files.
    pub fn catch_up(&mut self, written: Vec<Range<u64>>) -> Result<()> {
        self.database.1.set_length(self.database.0.length()?)?;
        written.into_iter().try_for_each(|span| self.copy_pages(span, false))?;
        let dir = &self.source.dir;
        let mut names: Vec<_> =
            SMALL_FILES.into_iter().chain([GENESIS_FILE]).map(String::from).collect();
        names.extend(dir.list(KEYS_DIR)?.into_iter().map(|key| format!("{KEYS_DIR}/{key}")));
        self.small_files.clear();
        while let Some(name) = names.pop() {
            if dir.path(&name).is_dir() {
                names.extend(dir.list(&name)?.into_iter().map(|inner| format!("{name}/{inner}")));
            } else if let Some(bytes) = dir.read(&name, MAX_DEFERRED_FILE_BYTES)? {
                self.small_files.push((name, bytes));
            }
        }
        Ok(())
    }

    /// The file may shrink meanwhile. Pages that come back are written again.
    fn copy_pages(&self, span: Range<u64>, sparse: bool) -> Result<()> {
        let (from, to) = &self.database;
        loop {
            let end = span.end.min(from.length()?);
            match self.copy_span((from, to), span.start..end, sparse) {
                Err(StorageError::Io { cause, .. })
                    if cause.kind() == io::ErrorKind::UnexpectedEof => {}
                copied => return copied,
            }
        }
    }

    fn copy_span(
        &self,
        (from, to): (&Handle, &Handle),
        span: Range<u64>,
        sparse: bool,
    ) -> Result<()> {
        to.copy_from(from, span, sparse, &mut |piece| {
            self.source.vm.check_stop()?;
            self.room.check(piece.end - piece.start)
        })
    }

    /// Copies the block files up to the cursor that the database had, and verifies the copy as the
    /// disk has it. Returns its bytes.
    pub fn finish(self, cursor: Cursor, progress: Progress<'_>) -> Result<u64> {
        let dir = &self.copy.dir;
        self.database.1.sync(Site::CopiedFile)?;
        let bytes = self.database.1.length()?
            + self.copy_blocks(cursor, progress)?
            + self.write_small_files()?;
        [BLOCKS_DIR, KEYS_DIR, "."]
            .into_iter()
            .try_for_each(|name| dir.sync_dir(name, Site::CopiedDirectory))?;

        let report = verify(&Setup { dir: dir.clone(), ..self.source.clone() }, false, progress)?;
        if let Some(damage) = report.damage.first() {
            return Err(StorageError::Refused(format!(
                "the copy is damaged, and was removed: {damage}. If `ting verify` finds the same in the \
                 node's own files, mend those first; if not, the target's disk is at fault"
            )));
        }
        self.copy.complete().map(|()| bytes)
    }

    fn copy_blocks(&self, cursor: Cursor, progress: Progress<'_>) -> Result<u64> {
        let (source, mut files) = (&self.source.dir, vec![]);
        for file in segment_numbers(source)?.into_iter().filter(|&file| file <= cursor.file) {
            let length = if file == cursor.file {
                cursor.offset
            } else {
                source.length(segment_name(file))?
            };
            files.push((segment_name(file), length));
        }
        let (total, mut done) = (files.iter().map(|(_, length)| length).sum(), 0);
        self.room.check(total)?;
        self.copy.dir.create_dir(BLOCKS_DIR)?;
        for (name, length) in files {
            progress("copying block files", done, total);
            let (from, to) =
                (source.open(&name, Mode::Read)?, self.copy.dir.open(&name, Mode::CreatePrivate)?);
            self.copy_span((&from, &to), 0..length, false)?;
            to.sync(Site::CopiedFile)?;
            done += length;
        }
        Ok(total)
    }

    /// They have no checksums, so each is read back.
    fn write_small_files(&self) -> Result<u64> {
        self.copy.dir.create_dir(KEYS_DIR)?;
        for (name, bytes) in &self.small_files {
            let name = if name == GENESIS_FILE { UNFINISHED_FILE } else { name };
            let inner = Path::new(name).parent().filter(|inner| inner.components().count() > 1);
            inner.map(|inner| self.copy.dir.create_dir(inner)).transpose()?;
            let file = self.copy.dir.open(name, Mode::CreatePrivate)?;
            inner.map(|inner| self.copy.dir.sync_dir(inner, Site::CopiedDirectory)).transpose()?;
            file.write_at(0, bytes)?;
            file.sync_and_drop_cache(Site::CopiedFile)?;
            if file.read_all(MAX_DEFERRED_FILE_BYTES)? != *bytes {
                return Err(StorageError::Refused(format!(
                    "{} does not read back as it was written",
                    file.path().display()
                )));
            }
        }
        Ok(self.small_files.iter().map(|(_, bytes)| bytes.len() as u64).sum())
    }
}
