//! A consistent copy of a data directory, built under another name and renamed when whole.

use std::io;
use std::path::{Path, PathBuf};

use super::Progress;
use crate::chain::MARKS_FILE;
use crate::config::{CONFIG_FILE, GENESIS_FILE, KEYS_DIR, PEERS_FILE};
use crate::disk::{Dir, Mode, Site};
use crate::error::{Result, StorageError};
use crate::mempool::DEFERRED_FILE;
use crate::store::{BLOCKS_DIR, Cursor, DATABASE_FILE, segment_name, segment_numbers};

const COPY_BYTES: u64 = 1 << 20;
const SMALL_FILES: [&str; 5] = [GENESIS_FILE, CONFIG_FILE, MARKS_FILE, DEFERRED_FILE, PEERS_FILE];

/// Call `copy_state` while the node holds its commits, and `finish` once it may go on: the block
/// files do not change below the cursor.
pub struct Backup {
    source: Dir,
    /// The directory that the copy is made in, and the copy's names there.
    parent: Dir,
    partial: PathBuf,
    name: PathBuf,
    bytes: u64,
}

impl Backup {
    pub fn begin(source: &Dir, target: &Path) -> Result<Self> {
        let (parent, name) = source.holding(target);
        if name == Path::new(".") || !parent.list(&name)?.is_empty() {
            return Err(obstacle(target, "it is in use; name a directory that does not exist yet"));
        }
        let partial = name.with_added_extension("partial");
        // Only what an interrupted backup left may be removed.
        let left = parent.list(&partial)?;
        let ours = [BLOCKS_DIR, KEYS_DIR, DATABASE_FILE]
            .iter()
            .chain(&SMALL_FILES)
            .copied()
            .collect::<Vec<_>>();
        if left.iter().any(|file| !ours.contains(&file.as_str())) {
            return Err(obstacle(&parent.path(&partial), "other files are in the way; move them"));
        }
        parent.remove(&partial)?;
        parent.at(parent.path(&partial)).create_dir(".")?;
        Ok(Self { source: source.clone(), parent, partial, name, bytes: 0 })
    }

    pub fn copy_state(&mut self, progress: Progress<'_>) -> Result<()> {
        self.copy(DATABASE_FILE, None, &mut |done, total| {
            progress("copying the database", done, total)
        })?;
        for file in SMALL_FILES {
            if self.source.exists(file)? {
                self.copy(file, None, &mut |_, _| ())?;
            }
        }
        let keys =
            self.source.list(KEYS_DIR)?.into_iter().map(|key| (format!("{KEYS_DIR}/{key}"), None));
        self.copy_dir(KEYS_DIR, keys.collect(), &mut |_, _| ())
    }

    /// Copies the block files up to the cursor that the database had. Returns the bytes copied in all.
    pub fn finish(mut self, cursor: Cursor, progress: Progress<'_>) -> Result<u64> {
        let files = segment_numbers(&self.source)?.into_iter().filter(|&file| file <= cursor.file);
        let files =
            files.map(|file| (segment_name(file), (file == cursor.file).then_some(cursor.offset)));
        self.copy_dir(BLOCKS_DIR, files.collect(), &mut |done, total| {
            progress("copying block files", done, total)
        })?;
        self.parent.sync_dir(&self.partial, Site::CopiedDirectory)?;
        self.parent.rename(&self.partial, &self.name)?;
        Ok(self.bytes)
    }

    fn copy_dir(
        &mut self,
        dir: &str,
        files: Vec<(String, Option<u64>)>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<()> {
        self.parent.create_dir(self.partial.join(dir))?;
        for (done, (file, length)) in files.iter().enumerate() {
            progress(done as u64, files.len() as u64);
            self.copy(file, *length, &mut |_, _| ())?;
        }
        self.parent.sync_dir(self.partial.join(dir), Site::CopiedDirectory)
    }

    fn copy(
        &mut self,
        name: &str,
        length: Option<u64>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<()> {
        let (from, to) = (
            self.source.open(name, Mode::Read)?,
            self.parent.open(self.partial.join(name), Mode::CreatePrivate)?,
        );
        let length = length.map_or_else(|| from.length(), Ok)?;
        to.set_length(length)?;
        let mut buffer = vec![];
        for offset in (0..length).step_by(COPY_BYTES as usize) {
            progress(offset, length);
            buffer.resize(COPY_BYTES.min(length - offset) as usize, 0);
            from.read_at(offset, &mut buffer)?;
            // The database has long stretches that were never written, and they stay holes.
            if buffer.iter().any(|&byte| byte != 0) {
                to.write_at(offset, &buffer)?;
            }
        }
        self.bytes += length;
        to.sync(Site::CopiedFile)
    }
}

fn obstacle(path: &Path, cause: &str) -> StorageError {
    StorageError::io("back up to", path)(io::Error::new(io::ErrorKind::AlreadyExists, cause))
}

impl Drop for Backup {
    fn drop(&mut self) {
        // After the rename there is nothing here. After a failure this frees the room that it took.
        _ = self.parent.remove(&self.partial);
    }
}
