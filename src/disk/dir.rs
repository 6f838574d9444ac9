//! A directory on a [`Disk`], and the files in it.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prometheus_client::metrics::histogram::Histogram;

use super::durability_log::{DurabilityLog, Note, Op};
use super::overlay::Overlay;
use super::{Disk, File, Mode, OsDisk, Site, Space};
use crate::error::{Result, StorageError};
use crate::meters::timed;

const COPY_BYTES: u64 = 1 << 20;
/// What a freshly formatted disk has at its top.
const LOST_AND_FOUND: &str = "lost+found";

/// A directory. Names are relative to it, and `"."` is the directory itself.
#[derive(Clone)]
pub struct Dir {
    disk: Arc<dyn Disk>,
    root: PathBuf,
    log: Option<Arc<DurabilityLog>>,
    sync_seconds: Option<Histogram>,
}

impl Dir {
    pub fn new(disk: Arc<dyn Disk>, root: impl Into<PathBuf>) -> Self {
        Self { disk, root: root.into(), log: None, sync_seconds: None }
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

    pub fn log(&self) -> Option<&DurabilityLog> {
        self.log.as_deref()
    }

    /// Adds the time of each sync to `sync_seconds`.
    pub fn with_sync_times(self, sync_seconds: Histogram) -> Self {
        Self { sync_seconds: Some(sync_seconds), ..self }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        // Collecting the components drops a trailing `.`.
        self.root.join(name).components().collect()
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
        let result = call(&*self.disk, &path);
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            self.check_links(&path)?;
        }
        result.map_err(StorageError::io(operation, &path))
    }

    /// A path that is not there must not pass for absent if that is because a disk is away.
    fn check_links(&self, path: &Path) -> Result<()> {
        for link in path.ancestors() {
            if let Some(target) = self.disk.link_target(link)
                && matches!(self.disk.exists(&target), Ok(false))
            {
                return Err(StorageError::Refused(format!(
                    "{} is a link to {}, which is not there. Mount its disk or put it back; if it is \
                     gone for good, remove the link",
                    link.display(),
                    target.display()
                )));
            }
        }
        Ok(())
    }

    /// Where a file really is: its own name, unless that is a link.
    pub fn resolve(&self, name: impl AsRef<Path>) -> PathBuf {
        self.disk.link_target(&self.path(&name)).unwrap_or_else(|| name.as_ref().into())
    }

    /// The name for a file that belongs on the same disk as `name`. Where a link leads, other
    /// nodes may keep their files too, so there the target's name goes in front.
    pub fn beside(&self, name: impl AsRef<Path>, other: &str) -> PathBuf {
        let target = self.disk.link_target(&self.path(name));
        target.map_or_else(|| other.into(), |target| target.with_added_extension(other))
    }

    pub fn open(&self, name: impl AsRef<Path>, mode: Mode) -> Result<Handle> {
        let name = name.as_ref();
        let file = self.call("open", name, |disk, path| disk.open(path, mode))?;
        if matches!(mode, Mode::Create | Mode::CreatePrivate) {
            self.note(|| Note::on(Op::Create, name));
        }
        Ok(Handle { file, mode, dir: self.clone(), name: name.into(), path: self.path(name) })
    }

    /// A file for the time being, which is gone once it is closed.
    pub fn unnamed_file(&self) -> Result<Handle> {
        let name = format!("unnamed-{}", std::process::id());
        let file = self.at(&self.root).open(&name, Mode::CreatePrivate)?;
        self.remove(name).map(|()| file)
    }

    pub fn exists(&self, name: impl AsRef<Path>) -> Result<bool> {
        let exists = self.call("look for", &name, |disk, path| disk.exists(path))?;
        if !exists {
            self.check_links(&self.path(name))?;
        }
        Ok(exists)
    }

    /// A file's length; 0 if it is absent.
    pub fn length(&self, name: impl AsRef<Path>) -> Result<u64> {
        if self.exists(&name)? { self.open(name, Mode::Read)?.length() } else { Ok(0) }
    }

    /// The sorted names in a directory; none if it is absent.
    pub fn list(&self, name: impl AsRef<Path>) -> Result<Vec<String>> {
        if !self.exists(&name)? {
            return Ok(vec![]);
        }
        let mut names = self.call("list", name, |disk, path| disk.list(path))?;
        names.retain(|name| name != LOST_AND_FOUND);
        names.sort_unstable();
        Ok(names)
    }

    /// Of the file system that has `name`, or that would get it.
    pub fn space(&self, name: impl AsRef<Path>) -> Result<Space> {
        let path = self.path(name);
        let measure = |path: &Path| {
            self.at(path).call("measure the free space of", ".", |disk, path| disk.space(path))
        };
        match measure(&path) {
            Err(StorageError::Io { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
                measure(self.holding(&path).0.root())
            }
            space => space,
        }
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
            timed(self.sync_seconds.as_ref(), || disk.sync_dir(path, site))
        })?;
        self.note(|| Note { site: Some(site), ..Note::on(Op::Sync, name.as_ref()) });
        Ok(())
    }

    pub fn sync_parent(&self, name: &Path, site: Site) -> Result<()> {
        let parent = name.parent().filter(|parent| !parent.as_os_str().is_empty());
        self.sync_dir(parent.unwrap_or(Path::new(".")), site)
    }

    /// If `name` is a link, syncs the directory that it leads to. A killed process may have renamed
    /// a file there, and not lived to sync that.
    pub fn sync_link(&self, name: impl AsRef<Path>) -> Result<()> {
        match self.disk.link_target(&self.path(&name)) {
            Some(target) if self.exists(name)? => self.sync_parent(&target, Site::OpeningDirectory),
            _ => Ok(()),
        }
    }

    /// Gives something that is already synced its name, durably. If that name is a link, it stays
    /// one, and `from` must lie beside its target.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (from, name, to) = (from.as_ref(), to.as_ref(), &self.resolve(&to));
        match self.call("rename", from, |disk, path| disk.rename(path, &self.path(to))) {
            Err(StorageError::Io { cause, .. }) if cause.kind() == io::ErrorKind::ResourceBusy => {
                return self.move_onto_mount(from, to);
            }
            renamed => renamed?,
        }
        self.note(|| Note {
            to: Some(to.to_string_lossy().into()),
            link: (name != to).then(|| name.to_string_lossy().into()),
            ..Note::on(Op::Rename, from)
        });
        self.sync_parent(to, Site::Rename)
    }

    /// Adds `end` to a file's name, as often as it takes to find a free one, which it returns.
    pub fn set_aside(&self, name: &str, end: &str) -> Result<String> {
        let mut free = format!("{name}{end}");
        while self.exists(&free)? {
            free += end;
        }
        self.rename(name, &free).map(|()| free)
    }

    /// No rename can replace a file that is a mount. Its first page is copied last, so that a copy
    /// which a crash cut short is refused when it is read, and `from` is then still there.
    fn move_onto_mount(&self, from: &Path, to: &Path) -> Result<()> {
        let (old, new) = (self.open(from, Mode::Read)?, self.open(to, Mode::Create)?);
        let (length, first_page) = (old.length()?, old.length()?.min(4096));
        new.set_length(length)?;
        for span in [first_page..length, 0..first_page] {
            new.sync(Site::Replacement)?;
            new.copy_from(&old, span, true, &mut |_| Ok(()))?;
        }
        new.sync(Site::Replacement)?;
        self.remove(from)
    }

    /// Removes a file or a directory, if it is there. A crash may bring it back.
    pub fn remove(&self, name: impl AsRef<Path>) -> Result<()> {
        if self.exists(&name)? {
            self.call("remove", &name, |disk, path| disk.remove(path))?;
            self.note(|| Note::on(Op::Remove, name));
        }
        Ok(())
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
        let beside = self.resolve(&name).with_added_extension("new");
        let file = self.open(&beside, mode)?;
        file.write_at(0, bytes)?;
        file.sync(Site::Replacement)?;
        self.rename(beside, name)
    }
}

/// An open file whose errors name it.
#[derive(Clone)]
pub struct Handle {
    file: Arc<dyn File>,
    mode: Mode,
    dir: Dir,
    name: PathBuf,
    path: PathBuf,
}

impl Handle {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The same file, with every write kept in memory instead.
    pub fn unchangeable(self) -> Result<Self> {
        let file = Overlay::new(self.file).map_err(StorageError::io("measure", &self.path))?;
        Ok(Self { file: Arc::new(file), dir: self.dir.at(self.dir.root()), ..self })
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
        self.file.write_at(offset, bytes).map_err(StorageError::io("write", &self.path))?;
        if let Some(log) = self.dir.log().filter(|_| offset == 0 || !self.is_segment()) {
            log.count(&self.name, offset, bytes.len() as u64);
        }
        Ok(())
    }

    /// Whoever appends a frame or cuts one off logs that.
    fn is_segment(&self) -> bool {
        self.name.starts_with("blocks")
    }

    /// Copies a span of another file to the same place in this one. If this one has only zeros
    /// there, `sparse` leaves holes for the other's. `before` hears of each piece.
    pub fn copy_from(
        &self,
        from: &Self,
        span: Range<u64>,
        sparse: bool,
        before: &mut dyn FnMut(Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = vec![];
        for offset in span.clone().step_by(COPY_BYTES as usize) {
            buffer.resize(COPY_BYTES.min(span.end - offset) as usize, 0);
            from.read_at(offset, &mut buffer)?;
            if !sparse || buffer.iter().any(|&byte| byte != 0) {
                before(offset..offset + buffer.len() as u64)?;
                self.write_at(offset, &buffer)?;
            }
        }
        Ok(())
    }

    /// See [`File::hole_bytes`].
    pub fn hole_bytes(&self, end: u64) -> Result<u64> {
        self.file.hole_bytes(end).map_err(StorageError::io("measure", &self.path))
    }

    pub fn set_length(&self, length: u64) -> Result<()> {
        self.file.set_length(length).map_err(StorageError::io("resize", &self.path))?;
        if !self.is_segment() {
            self.note(Op::Resize, |note| Note { offset: Some(length), ..note });
        }
        Ok(())
    }

    pub fn sync(&self, site: Site) -> Result<()> {
        self.dir.log().inspect(|log| log.before_sync(&self.name));
        timed(self.dir.sync_seconds.as_ref(), || self.file.sync(site))
            .map_err(StorageError::io("sync", &self.path))?;
        self.note(Op::Sync, |note| Note { site: Some(site), ..note });
        Ok(())
    }

    /// Makes reads show what the disk holds. A failed sync leaves bytes in the page cache that
    /// count as written, and that the disk will never get. The sync comes first, because the cache
    /// keeps unsynced pages and their neighbours.
    pub fn sync_and_drop_cache(&self, site: Site) -> Result<()> {
        self.sync(site)?;
        self.file.drop_cache().map_err(StorageError::io("drop the cached pages of", &self.path))
    }

    /// Takes the lock until this handle is dropped: a shared one if the file is open for reading.
    /// False if another's is in the way.
    pub fn try_lock(&self) -> Result<bool> {
        self.file.try_lock(self.mode != Mode::Read).map_err(StorageError::io("lock", &self.path))
    }
}
