//! A directory on a [`Disk`], and the files in it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::durability_log::{DurabilityLog, Note, Op};
use super::{Disk, File, Mode, OsDisk, Site};
use crate::error::{Result, StorageError};
use crate::meters::{Meters, timed};

/// A directory. Names are relative to it, and `"."` is the directory itself.
#[derive(Clone)]
pub struct Dir {
    disk: Arc<dyn Disk>,
    root: PathBuf,
    log: Option<Arc<DurabilityLog>>,
    meters: Arc<Meters>,
}

impl Dir {
    pub fn new(disk: Arc<dyn Disk>, root: impl Into<PathBuf>) -> Self {
        Self { disk, root: root.into(), log: None, meters: Arc::default() }
    }

    /// A directory of the real machine.
    pub fn os(root: impl Into<PathBuf>) -> Self {
        Self::new(Arc::new(OsDisk), root)
    }

    /// Another directory on the same disk, outside the durability log.
    pub fn at(&self, root: impl Into<PathBuf>) -> Self {
        Self::new(self.disk.clone(), root)
    }

    /// The directory that holds `path`, and the name that `path` has in it.
    pub fn holding(&self, path: &Path) -> (Self, PathBuf) {
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        match path.file_name() {
            Some(name) => (self.at(parent.unwrap_or(Path::new("."))), name.into()),
            None => (self.at(path), ".".into()),
        }
    }

    pub fn with_log(self, log: Arc<DurabilityLog>) -> Self {
        Self { log: Some(log), ..self }
    }

    /// Those of the node that works in this directory.
    pub fn meters(&self) -> &Meters {
        &self.meters
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        // Collecting the components drops a trailing `.`.
        self.root.join(name).components().collect()
    }

    pub fn time_ms(&self) -> u64 {
        self.disk.time_ms()
    }

    pub fn uptime(&self) -> Duration {
        self.disk.uptime()
    }

    /// Adds a line to the durability log, if there is one.
    pub fn note(&self, note: impl FnOnce() -> Note) {
        if let Some(log) = &self.log {
            log.write(note());
        }
    }

    fn call<T>(
        &self,
        operation: &'static str,
        name: impl AsRef<Path>,
        call: impl FnOnce(&dyn Disk, &Path) -> io::Result<T>,
    ) -> Result<T> {
        let path = self.path(name);
        call(&*self.disk, &path).map_err(StorageError::io(operation, &path))
    }

    pub fn open(&self, name: impl AsRef<Path>, mode: Mode) -> Result<Handle> {
        let name = name.as_ref();
        let file = self.call("open", name, |disk, path| disk.open(path, mode))?;
        if matches!(mode, Mode::Create | Mode::CreatePrivate) {
            self.note(|| Note::on(Op::Create, name));
        }
        Ok(Handle { file, dir: self.clone(), name: name.into(), path: self.path(name) })
    }

    pub fn exists(&self, name: impl AsRef<Path>) -> Result<bool> {
        self.call("look for", name, |disk, path| disk.exists(path))
    }

    /// The sorted names in a directory; none if it is absent.
    pub fn list(&self, name: impl AsRef<Path>) -> Result<Vec<String>> {
        if !self.exists(&name)? {
            return Ok(vec![]);
        }
        let mut names = self.call("list", name, |disk, path| disk.list(path))?;
        names.sort_unstable();
        Ok(names)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.call("measure the free space of", ".", |disk, path| disk.free_bytes(path))
    }

    /// Makes a directory and any missing parents, durably.
    pub fn create_dir(&self, name: impl AsRef<Path>) -> Result<()> {
        let path = self.path(&name);
        let (parent, _) = self.holding(&path);
        if !parent.exists(".")? {
            parent.create_dir(".")?;
        }
        if !self.exists(&name)? {
            self.call("create", &name, |disk, path| disk.create_dir(path))?;
        }
        // Also when it exists: a killed process may have made it, and not lived to sync.
        match name.as_ref() == Path::new(".") {
            true => parent.sync_dir(".", Site::NewDirectory),
            false => self.sync_parent(name.as_ref(), Site::NewDirectory),
        }
    }

    pub fn sync_dir(&self, name: impl AsRef<Path>, site: Site) -> Result<()> {
        self.call("sync", &name, |disk, path| {
            timed(&self.meters.syncs, || disk.sync_dir(path, site))
        })?;
        self.note(|| Note { site: Some(site), ..Note::on(Op::Sync, name.as_ref()) });
        Ok(())
    }

    fn sync_parent(&self, name: &Path, site: Site) -> Result<()> {
        let parent = name.parent().filter(|parent| !parent.as_os_str().is_empty());
        self.sync_dir(parent.unwrap_or(Path::new(".")), site)
    }

    /// Gives something that is already synced its name, durably.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        self.call("rename", from, |disk, path| disk.rename(path, &self.path(to)))?;
        self.note(|| Note { to: Some(to.to_string_lossy().into()), ..Note::on(Op::Rename, from) });
        self.sync_parent(to, Site::Rename)
    }

    /// Removes a file or a directory, if it is there. A crash may bring it back.
    pub fn remove(&self, name: impl AsRef<Path>) -> Result<()> {
        match self.exists(&name)? {
            true => self.call("remove", name, |disk, path| disk.remove(path)),
            false => Ok(()),
        }
    }

    /// A small file's contents, or `None` if it is absent.
    pub fn read(&self, name: impl AsRef<Path>, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        match self.exists(&name)? {
            true => self.open(name, Mode::Read)?.read_all(max_bytes).map(Some),
            false => Ok(None),
        }
    }

    /// Replaces a small file whole: a crash leaves the old contents or the new.
    pub fn replace(&self, name: impl AsRef<Path>, mode: Mode, bytes: &[u8]) -> Result<()> {
        let beside = name.as_ref().with_added_extension("new");
        let file = self.open(&beside, mode)?;
        file.write_at(0, bytes)?;
        file.sync(Site::Replacement)?;
        self.rename(beside, name)
    }
}

/// An open file whose errors name it.
pub struct Handle {
    file: Box<dyn File>,
    dir: Dir,
    name: PathBuf,
    path: PathBuf,
}

impl Handle {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A line of the durability log about this file.
    pub fn note(&self, op: Op, fill: impl FnOnce(Note) -> Note) {
        self.dir.note(|| fill(Note::on(op, &self.name)));
    }

    pub fn length(&self) -> Result<u64> {
        self.file.length().map_err(StorageError::io("measure", &self.path))
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read_at(offset, buffer).map_err(StorageError::io("read", &self.path))
    }

    pub fn will_read(&self, offset: u64, length: u64) {
        self.file.will_read(offset, length)
    }

    /// The whole file, refused unread if it is longer than `max_bytes`.
    pub fn read_all(&self, max_bytes: u64) -> Result<Vec<u8>> {
        let length = self.length()?;
        if length > max_bytes {
            let cause = format!("it has {length} bytes, and the limit is {max_bytes}");
            let cause = io::Error::new(io::ErrorKind::FileTooLarge, cause);
            return Err(StorageError::io("read", &self.path)(cause));
        }
        let mut bytes = vec![0; length as usize];
        self.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_at(offset, bytes).map_err(StorageError::io("write", &self.path))
    }

    pub fn set_length(&self, length: u64) -> Result<()> {
        self.file.set_length(length).map_err(StorageError::io("resize", &self.path))
    }

    pub fn sync(&self, site: Site) -> Result<()> {
        timed(&self.dir.meters.syncs, || self.file.sync(site))
            .map_err(StorageError::io("sync", &self.path))?;
        self.note(Op::Sync, |note| Note { site: Some(site), ..note });
        Ok(())
    }

    /// Makes reads show what the disk holds. A failed sync leaves bytes in the page cache that
    /// count as written, and that the disk will never get.
    pub fn drop_cache(&self) -> Result<()> {
        self.file.drop_cache().map_err(StorageError::io("drop the cached pages of", &self.path))
    }

    /// Takes the exclusive lock until this handle is dropped. False if another holds it.
    pub fn try_lock(&self) -> Result<bool> {
        self.file.try_lock().map_err(StorageError::io("lock", &self.path))
    }
}
