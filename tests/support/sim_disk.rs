//! A [`Disk`] on an [`Image`], which can record every moment, fail operations and leave out syncs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use ting::internals::clock::Clock;
use ting::internals::disk::{self, Disk, Mode, Site, Space};

use crate::image::{Change, Image, Node, name};

/// Later than any test's blocks.
const START_TIME_MS: u64 = 2_000_000_000_000;

#[derive(Debug, Clone, Copy)]
pub struct Fault {
    /// Which operation, counting all of them from 0.
    pub at: u64,
    /// Every operation after it fails too.
    pub for_good: bool,
    /// ENOSPC, which spares reads; else EIO.
    pub no_space: bool,
}

#[derive(Default)]
pub struct Machine {
    pub image: Image,
    pub uptime: Duration,
    /// What each read adds to it.
    pub read_time: Duration,
    pub free_bytes: u64,
    /// What the files take is taken off `free_bytes`.
    pub fills_up: bool,
    /// All operations so far.
    pub operations: u64,
    /// The image before each operation that changes something, with that operation's number.
    pub moments: Option<Vec<(u64, Image)>>,
    /// Keeps only this many of them, picked at random, which spares copying the others.
    pub sample: Option<(usize, Rng)>,
    moments_seen: usize,
    /// Keeps only the moments before syncs, when the most is at stake.
    pub syncs_only: bool,
    /// A line for each operation.
    pub trace: Option<Vec<String>>,
    pub fault: Option<Fault>,
    /// Varies what a failed sync leaves.
    pub seed: u64,
    pub failures: u64,
    /// Writes and syncs through an open file after one had failed.
    pub retries: u64,
    /// Syncs here do nothing.
    pub omit: Option<Site>,
    /// Dropping a file from the page cache does nothing.
    pub keeps_cache: bool,
    pub synced: BTreeSet<Site>,
    pub open_files: usize,
    /// The next sync of a file waits here twice: to say that it hangs, and to be let go.
    pub hang: Option<Arc<Barrier>>,
    /// Each locked file, with how many share the lock; 0 if it is exclusive.
    locked: BTreeMap<usize, usize>,
}

#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

#[derive(PartialEq)]
enum Kind {
    Read,
    Change,
    Sync,
}

impl SimDisk {
    pub fn new(image: Image) -> Self {
        Self(Arc::new(Mutex::new(Machine { image, free_bytes: 1 << 40, ..Machine::default() })))
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock()
    }

    /// The machine as a kill would leave it now.
    pub fn image(&self) -> Image {
        self.machine().image.clone()
    }

    fn begin(
        &self,
        kind: Kind,
        describe: impl FnOnce() -> String,
    ) -> io::Result<MutexGuard<'_, Machine>> {
        let mut guard = self.machine();
        let machine = &mut *guard;
        let number = machine.operations;
        machine.operations += 1;
        if let Some(trace) = &mut machine.trace {
            trace.push(describe());
        }
        if let Some(moments) = machine
            .moments
            .as_mut()
            .filter(|_| kind == Kind::Sync || (kind == Kind::Change && !machine.syncs_only))
        {
            machine.moments_seen += 1;
            let slot = match &mut machine.sample {
                Some((count, rng)) if moments.len() >= *count => {
                    Some(rng.usize(..machine.moments_seen))
                }
                _ => None,
            };
            match slot.map(|slot| moments.get_mut(slot)) {
                None => moments.push((number, machine.image.clone())),
                Some(Some(replaced)) => *replaced = (number, machine.image.clone()),
                Some(None) => {}
            }
        }
        match machine.fault {
            Some(Fault { at, for_good, no_space })
                if (number == at || (for_good && number > at))
                    && (kind != Kind::Read || !no_space) =>
            {
                machine.failures += 1;
                Err(io::Error::from_raw_os_error(if no_space { 28 } else { 5 }))
            }
            _ => Ok(guard),
        }
    }
}

impl Machine {
    fn syncs_at(&mut self, site: Site) -> bool {
        self.synced.insert(site);
        self.omit != Some(site)
    }
}

impl Disk for SimDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn disk::File>> {
        let create = matches!(mode, Mode::Create | Mode::CreatePrivate);
        let mut machine = self.begin(if create { Kind::Change } else { Kind::Read }, || {
            format!("open {path:?} {mode:?}")
        })?;
        let image = &mut machine.image;
        let file = match image.find(path) {
            Ok(Node::File(file)) if create => {
                image.files[file].change(Change::Resize(0));
                file
            }
            Ok(Node::File(file)) => file,
            Ok(Node::Dir(_)) => return Err(ErrorKind::IsADirectory.into()),
            Err(_) if create => {
                image.link(path, Some(Node::File(image.files.len())))?;
                image.files.push(Default::default());
                image.files.len() - 1
            }
            Err(error) => return Err(error),
        };
        machine.open_files += 1;
        Ok(Arc::new(SimFile {
            disk: self.clone(),
            file,
            path: path.into(),
            mode,
            locks: Mutex::new(false),
            has_failed: Mutex::new(false),
        }))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.begin(Kind::Read, || format!("exists {path:?}"))?.image.find(path).is_ok())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        Ok(self
            .begin(Kind::Read, || format!("list {dir:?}"))?
            .image
            .dir(dir)?
            .seen
            .keys()
            .cloned()
            .collect())
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let image = &mut self.begin(Kind::Change, || format!("mkdir {dir:?}"))?.image;
        image.link(dir, Some(Node::Dir(image.dirs.len())))?;
        image.dirs.push(Default::default());
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(
            from.parent(),
            to.parent(),
            "only a rename within a directory is assumed to be atomic"
        );
        let image = &mut self.begin(Kind::Change, || format!("rename {from:?} {to:?}"))?.image;
        let node = image.find(from)?;
        image.dir(from.parent().unwrap())?.change(vec![(name(from), None), (name(to), Some(node))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.begin(Kind::Change, || format!("remove {path:?}"))?.image.link(path, None)
    }

    fn sync_dir(&self, dir: &Path, site: Site) -> io::Result<()> {
        let mut machine = self.begin(Kind::Sync, || format!("sync {dir:?} {site:?}"))?;
        if machine.syncs_at(site) {
            machine.image.dir(dir)?.sync();
        }
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let machine = self.begin(Kind::Read, || "free".into())?;
        let used = if machine.fills_up { machine.image.used_bytes() } else { 0 };
        Ok(Space { device: 0, free_bytes: machine.free_bytes.saturating_sub(used) })
    }
}

impl Clock for SimDisk {
    fn time_ms(&self) -> u64 {
        START_TIME_MS + self.uptime().as_millis() as u64
    }

    fn uptime(&self) -> Duration {
        self.machine().uptime
    }
}

struct SimFile {
    disk: SimDisk,
    file: usize,
    path: PathBuf,
    mode: Mode,
    locks: Mutex<bool>,
    has_failed: Mutex<bool>,
}

impl SimFile {
    fn change(&self, change: Change, describe: impl FnOnce() -> String) -> io::Result<()> {
        assert_ne!(self.mode, Mode::Read, "{:?} is open for reading", self.path);
        self.begin(Kind::Change, describe)?.image.files[self.file].change(change);
        Ok(())
    }

    fn begin(
        &self,
        kind: Kind,
        describe: impl FnOnce() -> String,
    ) -> io::Result<MutexGuard<'_, Machine>> {
        self.disk.machine().retries += u64::from(*self.has_failed.lock());
        self.disk.begin(kind, describe).inspect_err(|_| *self.has_failed.lock() = true)
    }
}

impl disk::File for SimFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.disk.begin(Kind::Read, || format!("length {:?}", self.path))?.image.files
            [self.file]
            .seen
            .length)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut machine = self
            .disk
            .begin(Kind::Read, || format!("read {:?} {offset} {}", self.path, buffer.len()))?;
        machine.uptime = machine.uptime + machine.read_time;
        machine.image.files[self.file].read(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let describe =
            || format!("write {:?} {offset} {} {}", self.path, bytes.len(), blake3::hash(bytes));
        self.change(Change::Write(offset, bytes.into()), describe).inspect_err(|_| {
            // A write that fails may have been done in part, in whole sectors.
            let mut machine = self.disk.machine();
            let end = Rng::with_seed(machine.operations).u64(offset..=offset + bytes.len() as u64)
                / 512
                * 512;
            if end > offset {
                machine.image.files[self.file]
                    .change(Change::Write(offset, bytes[..(end - offset) as usize].into()));
            }
        })
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.change(Change::Resize(length), || format!("resize {:?} {length}", self.path))
    }

    fn sync(&self, site: Site) -> io::Result<()> {
        let hang = self.disk.machine().hang.take();
        if let Some(barrier) = hang {
            barrier.wait();
            barrier.wait();
        }
        let failed = |_: &io::Error| {
            let mut machine = self.disk.machine();
            let rng = &mut Rng::with_seed(machine.operations ^ machine.seed << 32);
            machine.image.files[self.file].fail_sync(rng);
        };
        let mut machine = self
            .begin(Kind::Sync, || format!("sync {:?} {site:?}", self.path))
            .inspect_err(failed)?;
        if machine.syncs_at(site) {
            machine.image.files[self.file].sync();
        }
        Ok(())
    }

    fn drop_cache(&self) -> io::Result<()> {
        let mut machine = self.disk.begin(Kind::Read, || format!("drop cache {:?}", self.path))?;
        if !machine.keeps_cache {
            machine.image.files[self.file].drop_cache();
        }
        Ok(())
    }

    fn try_lock(&self, exclusive: bool) -> io::Result<bool> {
        assert!(!exclusive || self.mode != Mode::Read, "NFS would refuse to lock {:?}", self.path);
        let mut machine = self.disk.begin(Kind::Read, || format!("lock {:?}", self.path))?;
        let taken = machine.locked.get(&self.file).is_none_or(|sharers| *sharers > 0 && !exclusive);
        if taken {
            *machine.locked.entry(self.file).or_default() += usize::from(!exclusive);
        }
        *self.locks.lock() |= taken;
        Ok(taken)
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        let mut machine = self.disk.machine();
        machine.open_files -= 1;
        if *self.locks.lock()
            && let Some(sharers @ 2..) = machine.locked.remove(&self.file)
        {
            machine.locked.insert(self.file, sharers - 1);
        }
    }
}
