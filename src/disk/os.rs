//! The real machine.

use std::fs::{self, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{OFlags, SeekFrom, seek, syncfs};
use rustix::io::Errno;

use super::{Disk, File, Mode, Site, Space};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// The operating system's files.
#[derive(Debug, Clone, Copy)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        let create = matches!(mode, Mode::Create | Mode::CreatePrivate);
        let file = fs::OpenOptions::new()
            .read(true)
            .write(mode != Mode::Read)
            .create(create)
            .truncate(create)
            .mode(if mode == Mode::CreatePrivate { 0o600 } else { 0o666 })
            // Opening a pipe would wait for its other end. A file is the same either way.
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(path)?;
        match file.metadata()?.file_type().is_fifo() {
            true => Err(io::Error::other("it is a pipe, and must be a file")),
            false => Ok(Arc::new(file)),
        }
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        path.try_exists()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o700).create(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        // A file that is replaced keeps the permissions that its operator gave it.
        if let Some(old) = to.metadata().ok().filter(fs::Metadata::is_file) {
            _ = fs::set_permissions(from, old.permissions());
        }
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if path.symlink_metadata()?.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }
    }

    fn sync_dir(&self, dir: &Path, _: Site) -> io::Result<()> {
        match fs::File::open(dir) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => sync_unreadable(dir),
            dir => dir?.sync_all(),
        }
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let volume = rustix::fs::statvfs(path)?;
        let free_bytes = volume.f_bavail.saturating_mul(volume.f_frsize);
        Ok(Space { device: path.metadata()?.dev(), free_bytes })
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
        std::iter::successors(std::path::absolute(path).ok(), follow).take(MAX_LINKS).skip(1).last()
    }
}

/// A directory that cannot be read cannot be opened, so its whole file system is synced.
fn sync_unreadable(dir: &Path) -> io::Result<()> {
    match rustix::fs::open(dir, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, 0o600.into()) {
        Ok(unnamed) => syncfs(unnamed)?,
        // This user cannot have changed a name in it either.
        Err(Errno::ACCESS | Errno::ROFS) => {}
        Err(_) => rustix::fs::sync(),
    }
    Ok(())
}

impl File for fs::File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self, _: Site) -> io::Result<()> {
        self.sync_data()
    }

    fn drop_cache(&self) -> io::Result<()> {
        Ok(rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed)?)
    }

    fn will_read(&self, offset: u64, length: u64) {
        _ = rustix::fs::fadvise(self, offset, length.try_into().ok(), rustix::fs::Advice::WillNeed);
    }

    fn hole_bytes(&self, end: u64) -> io::Result<u64> {
        let (end, mut at, mut bytes) = (end.min(self.length()?), 0, 0);
        while at < end {
            let hole = seek(self, SeekFrom::Hole(at))?.min(end);
            at = match seek(self, SeekFrom::Data(hole)) {
                Err(Errno::NXIO) => end,
                data => data?.min(end),
            };
            bytes += at - hole;
        }
        Ok(bytes)
    }

    fn try_lock(&self, exclusive: bool) -> io::Result<bool> {
        match if exclusive { fs::File::try_lock(self) } else { self.try_lock_shared() } {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
