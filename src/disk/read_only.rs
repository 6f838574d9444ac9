//! A disk for reading a data directory that cannot be written, such as a backup on a read-only mount.
//!
//! Opening a chain writes, if only to recover it. Here those writes last as long as the process:
//! in memory for a file that exists, and in the system's temporary directory for a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::overlay::Overlay;
use super::{Disk, File, Mode, OsDisk, Site, Space};

#[derive(Default)]
pub struct ReadOnlyDisk {
    /// The files that were opened for writing, and `None` for those removed.
    changed: Mutex<BTreeMap<PathBuf, Option<Arc<dyn File>>>>,
}

impl Disk for ReadOnlyDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        let mut changed = self.changed.lock();
        let file: Arc<dyn File> = match (mode, changed.get(path)) {
            (Mode::Create | Mode::CreatePrivate, _) => Arc::new(tempfile::tempfile()?),
            (_, Some(file)) => file.clone().ok_or(io::ErrorKind::NotFound)?,
            (_, None) => Arc::new(Overlay::new(OsDisk.open(path, Mode::Read)?)?),
        };
        if mode != Mode::Read {
            changed.insert(path.into(), Some(file.clone()));
        }
        Ok(file)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        self.changed.lock().get(path).map_or_else(|| OsDisk.exists(path), |file| Ok(file.is_some()))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = BTreeSet::from_iter(OsDisk.list(dir)?);
        for (path, file) in
            self.changed.lock().iter().filter(|(path, _)| path.parent() == Some(dir))
        {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into();
            _ = if file.is_some() { names.insert(name) } else { names.remove(&name) };
        }
        Ok(names.into_iter().collect())
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.open(from, Mode::Write)?;
        let mut changed = self.changed.lock();
        let file = changed.insert(from.into(), None).flatten();
        changed.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.changed.lock().insert(path.into(), None);
        Ok(())
    }

    fn sync_dir(&self, _: &Path, _: Site) -> io::Result<()> {
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        OsDisk.space(&tempfile::env::temp_dir())
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        OsDisk.link_target(path)
    }
}
