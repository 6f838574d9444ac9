//! A simulated file system: what programs see, what stable storage holds, and what lies between.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;

const PAGE: usize = 4096;
/// The least that a drive writes whole. A drive with larger sectors tears in fewer ways.
const SECTOR: u64 = 512;
/// The page cache keeps or drops this many neighbouring pages together.
const FOLIO_PAGES: usize = 16;

/// A file's bytes. Pages are shared between copies, so a snapshot is cheap.
#[derive(Clone, Default)]
pub struct Content {
    pub length: u64,
    pages: Vec<Option<Arc<[u8; PAGE]>>>,
}

impl Content {
    pub fn read(&self, offset: u64, mut out: &mut [u8]) -> io::Result<()> {
        if offset.saturating_add(out.len() as u64) > self.length && !out.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut at = offset as usize;
        while !out.is_empty() {
            let piece = out.split_off_mut(..out.len().min(PAGE - at % PAGE)).unwrap();
            match self.pages.get(at / PAGE) {
                Some(Some(page)) => piece.copy_from_slice(&page[at % PAGE..][..piece.len()]),
                _ => piece.fill(0),
            }
            at += piece.len();
        }
        Ok(())
    }

    pub fn write(&mut self, offset: u64, mut bytes: &[u8]) {
        let mut at = offset as usize;
        self.length = self.length.max(offset + bytes.len() as u64);
        self.pages.resize(self.pages.len().max((at + bytes.len()).div_ceil(PAGE)), None);
        while !bytes.is_empty() {
            let piece = bytes.split_off(..bytes.len().min(PAGE - at % PAGE)).unwrap();
            let page = self.pages[at / PAGE].get_or_insert_with(|| Arc::new([0; PAGE]));
            Arc::make_mut(page)[at % PAGE..][..piece.len()].copy_from_slice(piece);
            at += piece.len();
        }
    }

    pub fn resize(&mut self, length: u64) {
        self.pages.truncate((length as usize).div_ceil(PAGE));
        if let Some(Some(page)) = self.pages.get_mut(length as usize / PAGE) {
            Arc::make_mut(page)[length as usize % PAGE..].fill(0);
        }
        self.length = length;
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.length as usize];
        self.read(0, &mut bytes).unwrap();
        bytes
    }

    fn page(&self, number: usize) -> Option<&Arc<[u8; PAGE]>> {
        self.pages.get(number)?.as_ref()
    }

    /// Takes a whole page from another copy, and leaves the length alone.
    fn take_page(&mut self, from: &Self, number: usize) {
        self.pages.resize(self.pages.len().max(number + 1), None);
        self.pages[number] = from.page(number).cloned();
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(offset, bytes) => self.write(*offset, bytes),
            Change::Resize(length) => self.resize(*length),
        }
    }
}

#[derive(Clone)]
pub enum Change {
    Write(u64, Arc<[u8]>),
    Resize(u64),
}

fn pages(offset: u64, length: usize) -> std::ops::Range<usize> {
    offset as usize / PAGE..(offset as usize + length).div_ceil(PAGE)
}

#[derive(Clone, Default)]
pub struct File {
    /// The page cache.
    pub seen: Content,
    stable: Content,
    unsynced: Vec<Change>,
    /// New pages whose writeback failed. As on ext4, once they have left the cache they read as
    /// EIO, until they are written or the disk is mounted again.
    failed: BTreeSet<usize>,
    unreadable: BTreeSet<usize>,
}

impl File {
    pub fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        match self.unreadable.range(pages(offset, out.len())).next() {
            Some(_) => Err(io::Error::from_raw_os_error(5)),
            None => self.seen.read(offset, out),
        }
    }

    pub fn change(&mut self, change: Change) {
        let healed = match &change {
            Change::Write(offset, bytes) => pages(*offset, bytes.len()),
            Change::Resize(length) => (*length as usize).div_ceil(PAGE)..usize::MAX,
        };
        self.failed.retain(|page| !healed.contains(page));
        self.unreadable.retain(|page| !healed.contains(page));
        self.seen.apply(&change);
        self.unsynced.push(change);
    }

    fn dirty(&self) -> BTreeSet<usize> {
        let written = self.unsynced.iter().flat_map(|change| match change {
            Change::Write(offset, bytes) => pages(*offset, bytes.len()),
            Change::Resize(_) => 0..0,
        });
        written.filter(|page| ((page * PAGE) as u64) < self.seen.length).collect()
    }

    /// Writes the length and the dirty pages that `reaches` accepts, each whole.
    fn write_back(&mut self, mut reaches: impl FnMut(usize) -> bool) {
        let dirty = self.dirty();
        for change in self.unsynced.drain(..) {
            if let Change::Resize(length) = change {
                self.stable.resize(length);
            }
        }
        for page in dirty.into_iter().filter(|page| reaches(*page)) {
            self.stable.take_page(&self.seen, page);
        }
        self.stable.resize(self.seen.length);
    }

    pub fn sync(&mut self) {
        self.write_back(|_| true);
    }

    /// As on Linux: the pages are marked clean, whether or not they reached the disk, and go on
    /// showing in the cache. No later sync writes them. Some were written again meanwhile, and
    /// are still dirty.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        let (loss, reads_fail, rewritten) = (Loss::pick(rng), rng.bool(), rng.bool());
        let mut lost = vec![];
        self.write_back(|page| {
            let reaches = loss.keeps(rng);
            lost.extend((!reaches).then_some(page));
            reaches
        });
        for page in lost {
            if rewritten && rng.u8(..4) == 0 {
                let offset = (page * PAGE) as u64;
                let mut bytes = vec![0; PAGE.min((self.seen.length - offset) as usize)];
                self.seen.read(offset, &mut bytes).unwrap();
                self.change(Change::Write(offset, bytes.into()));
            } else if reads_fail && self.stable.page(page).is_none() {
                self.failed.insert(page);
            }
        }
    }

    /// Clean pages go. A dirty one cannot, and keeps its clean neighbours with it.
    pub fn drop_cache(&mut self) {
        let kept: BTreeSet<_> = self.dirty().into_iter().map(|page| page / FOLIO_PAGES).collect();
        let cached = std::mem::replace(&mut self.seen, self.stable.clone());
        self.unsynced.iter().for_each(|change| self.seen.apply(change));
        for page in kept.iter().flat_map(|folio| folio * FOLIO_PAGES..(folio + 1) * FOLIO_PAGES) {
            self.seen.take_page(&cached, page);
        }
        self.seen.resize(cached.length);
        let dropped = self.failed.extract_if(.., |page| !kept.contains(&(page / FOLIO_PAGES)));
        self.unreadable.extend(dropped);
    }

    /// Unmounts the disk and mounts it again.
    pub fn remount(&mut self) {
        self.sync();
        *self = Self { seen: self.stable.clone(), stable: self.stable.clone(), ..Self::default() };
    }

    fn lose_power(&mut self, rng: &mut Rng, loss: Loss) {
        (self.failed, self.unreadable) = Default::default();
        // The length is metadata: it reaches the disk before its data, after it, or in part.
        let mut lengths = vec![self.stable.length];
        for change in std::mem::take(&mut self.unsynced) {
            let last = *lengths.last().unwrap();
            match change {
                Change::Write(offset, bytes) => {
                    let end = offset + bytes.len() as u64;
                    lengths.extend(
                        (end > last).then(|| [rng.u64(last..end), end]).into_iter().flatten(),
                    );
                    loss.write(rng, &mut self.stable, offset, &bytes);
                }
                Change::Resize(length) => {
                    lengths.push(length);
                    if loss.keeps(rng) {
                        self.stable.resize(length);
                    }
                }
            }
        }
        let reached = match loss {
            Loss::All => 0,
            _ if loss.keeps(rng) || rng.bool() => lengths.len() - 1,
            _ => rng.usize(..lengths.len()),
        };
        self.stable.resize(lengths[reached]);
        self.seen = self.stable.clone();
    }
}

/// What a power failure does to changes that were never synced.
#[derive(Debug, Clone, Copy)]
enum Loss {
    All,
    /// Each change is kept with this chance in 100, so a later one may outlive an earlier.
    Writes(u8),
    /// The same for each sector, so writes tear. A sector lost from a file's new part reads as zeros.
    Sectors(u8),
}

impl Loss {
    fn pick(rng: &mut Rng) -> Self {
        let chance = *rng.choice(&[10, 50, 90, 100]).unwrap();
        *rng.choice(&[
            Self::All,
            Self::Writes(chance),
            Self::Writes(chance),
            Self::Sectors(chance),
            Self::Sectors(chance),
        ])
        .unwrap()
    }

    fn keeps(self, rng: &mut Rng) -> bool {
        matches!(self, Self::Writes(chance) | Self::Sectors(chance) if rng.u8(..100) < chance)
    }

    fn write(self, rng: &mut Rng, content: &mut Content, mut offset: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let unit = if matches!(self, Self::Sectors(_)) {
                (SECTOR - offset % SECTOR) as usize
            } else {
                usize::MAX
            };
            let piece = bytes.split_off(..bytes.len().min(unit)).unwrap();
            if self.keeps(rng) {
                content.write(offset, piece);
            }
            offset += piece.len() as u64;
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Node {
    File(usize),
    Dir(usize),
}

/// Changes of names that happen together or not at all, as the two halves of a rename do.
type Relink = Vec<(String, Option<Node>)>;

#[derive(Clone, Default)]
pub struct Directory {
    pub seen: BTreeMap<String, Node>,
    stable: BTreeMap<String, Node>,
    unsynced: Vec<Relink>,
}

fn relink(names: &mut BTreeMap<String, Node>, change: &Relink) {
    for (name, node) in change {
        match node {
            Some(node) => names.insert(name.clone(), *node),
            None => names.remove(name),
        };
    }
}

impl Directory {
    pub fn change(&mut self, change: Relink) {
        relink(&mut self.seen, &change);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        (self.stable, self.unsynced) = (self.seen.clone(), vec![]);
    }
}

/// A whole machine's storage. A clone of it is the machine after its processes were killed.
#[derive(Clone)]
pub struct Image {
    pub files: Vec<File>,
    pub dirs: Vec<Directory>,
}

impl Default for Image {
    fn default() -> Self {
        Self { files: vec![], dirs: vec![Directory::default()] }
    }
}

impl Image {
    pub fn lose_power(mut self, seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        // Syncing one file says nothing about another, nor about its own name.
        for file in &mut self.files {
            let loss = Loss::pick(rng);
            file.lose_power(rng, loss);
        }
        for dir in &mut self.dirs {
            let loss = Loss::pick(rng);
            dir.unsynced
                .drain(..)
                .filter(|_| loss.keeps(rng))
                .for_each(|change| relink(&mut dir.stable, &change));
            dir.seen = dir.stable.clone();
        }
        self
    }

    /// What all files take, holes aside.
    pub fn used_bytes(&self) -> u64 {
        let named = self.dirs.iter().flat_map(|dir| dir.seen.values());
        let pages = named.map(|node| match node {
            Node::File(file) => self.files[*file].seen.pages.iter().flatten().count(),
            Node::Dir(_) => 0,
        });
        (pages.sum::<usize>() * PAGE) as u64
    }

    pub fn find(&self, path: &Path) -> io::Result<Node> {
        path.iter().skip(1).try_fold(Node::Dir(0), |node, name| match node {
            Node::Dir(dir) => self.dirs[dir]
                .seen
                .get(name.to_str().unwrap())
                .copied()
                .ok_or(ErrorKind::NotFound.into()),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        })
    }

    pub fn dir(&mut self, path: &Path) -> io::Result<&mut Directory> {
        match self.find(path)? {
            Node::Dir(dir) => Ok(&mut self.dirs[dir]),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub fn link(&mut self, path: &Path, node: Option<Node>) -> io::Result<()> {
        self.dir(path.parent().unwrap())?.change(vec![(name(path), node)]);
        Ok(())
    }

    /// Every file under a directory, by its path.
    pub fn paths(&self, dir: &str) -> Vec<String> {
        let Ok(Node::Dir(index)) = self.find(Path::new(dir)) else { return vec![dir.into()] };
        self.dirs[index].seen.keys().flat_map(|name| self.paths(&format!("{dir}/{name}"))).collect()
    }

    pub fn bytes(&self, path: &str) -> Vec<u8> {
        let Ok(Node::File(file)) = self.find(Path::new(path)) else {
            panic!("{path} is not a file")
        };
        self.files[file].seen.bytes()
    }

    /// Makes or replaces a file, durably, behind the node's back.
    pub fn put(&mut self, path: &str, bytes: &[u8]) {
        let mut file = File::default();
        file.change(Change::Write(0, bytes.into()));
        file.sync();
        self.files.push(file);
        self.link(Path::new(path), Some(Node::File(self.files.len() - 1))).unwrap();
        self.dir(Path::new(path).parent().unwrap()).unwrap().sync();
    }

    pub fn edit(&mut self, path: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.bytes(path);
        edit(&mut bytes);
        self.put(path, &bytes);
    }

    pub fn delete(&mut self, path: &str) {
        self.link(Path::new(path), None).unwrap();
        self.dir(Path::new(path).parent().unwrap()).unwrap().sync();
    }
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().into()
}
