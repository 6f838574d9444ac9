//! Reading frames by position, from any thread.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};

use super::frame::{Location, segment_name};
use super::scan::read_frame;
use crate::byte_cache::ByteCache;
use crate::disk::{Dir, Handle, Mode};
use crate::error::{Result, StorageError};
use crate::protocol::{BlockId, CheckedBlock, Domain, HEADER_BYTES, hash};
use crate::store::key::BlockKey;

/// The most of a block that crosses to a peer in one message.
pub const SLICE_BYTES: usize = 256 << 10;

const READ_HANDLES: NonZeroUsize = NonZeroUsize::new(16).unwrap();
const FILES_NAMED: usize = 8;
const CACHE_BLOCKS: usize = 4_096;
const CACHE_BYTES: usize = 64 << 20;

/// The open read handles and the block cache. No lock is held across a read.
pub struct BlockReader {
    dir: Dir,
    handles: Mutex<LruCache<u32, Arc<Handle>>>,
    cache: Mutex<ByteCache<BlockId, Arc<Vec<u8>>>>,
    unreadable: Mutex<Unreadable>,
}

/// The stored blocks whose frames were found damaged, and that have not been supplied again.
#[derive(Default)]
pub struct Unreadable {
    /// Each one's segment.
    blocks: BTreeMap<BlockKey, u32>,
    /// How many each segment has.
    files: BTreeMap<u32, u64>,
    /// Those that the chain has yet to hear of.
    news: Vec<BlockKey>,
}

impl Unreadable {
    /// False if it was known.
    pub(in crate::store) fn insert(&mut self, block: BlockKey, file: u32) -> bool {
        let is_new = !self.contains(&block);
        if is_new {
            self.blocks.insert(block, file);
            *self.files.entry(file).or_default() += 1;
            self.news.push(block);
        }
        is_new
    }

    fn remove(&mut self, block: &BlockKey) {
        if let Some(file) = self.blocks.remove(block) {
            self.files.entry(file).and_modify(|count| *count -= 1);
            self.files.retain(|_, count| *count > 0);
        }
    }

    pub fn contains(&self, block: &BlockKey) -> bool {
        self.blocks.contains_key(block)
    }

    /// Lowest first.
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = BlockKey> {
        self.blocks.keys().copied()
    }

    pub fn take_news(&mut self) -> Vec<BlockKey> {
        std::mem::take(&mut self.news)
    }

    /// A block has left the canonical chain, which is news if it is unreadable.
    pub fn renew(&mut self, block: BlockKey) {
        self.news.extend(self.blocks.contains_key(&block).then_some(block));
    }

    /// For the operator, if there is any.
    pub fn warning(&self) -> Option<String> {
        let first = self.blocks().next()?;
        let others = match self.blocks.len() - 1 {
            0 => String::new(),
            others => format!(" like {others} more"),
        };
        let files: Vec<_> =
            self.files.keys().take(FILES_NAMED).copied().map(segment_name).collect();
        let block = format!("{first},{others} in {},", files.join(", "));
        Some(StorageError::Unreadable { block }.to_string())
    }
}

impl BlockReader {
    pub fn new(dir: Dir) -> Self {
        Self {
            dir,
            handles: Mutex::new(LruCache::new(READ_HANDLES)),
            cache: Mutex::new(ByteCache::new(CACHE_BYTES, CACHE_BLOCKS)),
            unreadable: Mutex::default(),
        }
    }

    /// Keeps a block in memory, at the expense of those used least recently.
    pub fn remember(&self, id: BlockId, bytes: Arc<Vec<u8>>) {
        let length = bytes.len();
        self.cache.lock().put(id, bytes, length);
    }

    /// How many blocks the cache holds, and their bytes.
    pub fn cached(&self) -> (usize, usize) {
        self.cache.lock().size()
    }

    /// A block's bytes, or `None` if its frame no longer reads back.
    pub fn bytes(&self, block: &BlockKey, location: &Location) -> Result<Option<Arc<Vec<u8>>>> {
        let cached = self.cache.lock().get(&block.id);
        match cached {
            Some(bytes) => Ok(Some(bytes)),
            None => Ok(self.read_back(block, location)?.map(Arc::new)),
        }
    }

    /// As `bytes`, for a reader that may come back for more of a large block.
    pub fn serve(&self, block: &BlockKey, location: &Location) -> Result<Option<Arc<Vec<u8>>>> {
        let bytes = self.bytes(block, location)?;
        if let Some(bytes) = bytes.as_ref().filter(|bytes| bytes.len() > SLICE_BYTES) {
            self.remember(block.id, bytes.clone());
        }
        Ok(bytes)
    }

    /// Up to `length` bytes of a block from `offset` on. The slice at 0 reads and checks the whole
    /// frame. Later ones come from the cache, or by position if the block is too large for that.
    pub fn slice(
        &self,
        block: &BlockKey,
        location: &Location,
        offset: u64,
        length: usize,
    ) -> Result<Option<Vec<u8>>> {
        let start = offset.min(location.length);
        let end = location.length.min(start + length as u64);
        if start == 0 || location.length <= CACHE_BYTES as u64 {
            return Ok(self
                .serve(block, location)?
                .and_then(|bytes| bytes.get(start as usize..end as usize).map(Vec::from)));
        }
        let mut slice = vec![0; (end - start) as usize];
        self.handle(location.file)?
            .read_at(location.offset + size_of::<u64>() as u64 + start, &mut slice)?;
        Ok(Some(slice))
    }

    /// As `bytes`, decoded.
    pub fn block(&self, block: &BlockKey, location: &Location) -> Result<Option<CheckedBlock>> {
        Ok(self.bytes(block, location)?.and_then(|bytes| CheckedBlock::decode(bytes).ok()))
    }

    /// Reads a block from its file, past the cache. A missing file, a short one and a wrong
    /// checksum give `None`. Any other failure may pass, so it says nothing about the frame.
    pub fn read_back(&self, block: &BlockKey, location: &Location) -> Result<Option<Vec<u8>>> {
        let bytes = self.read(block, location)?;
        if bytes.is_none() && self.unreadable.lock().insert(*block, location.file) {
            let path = self.dir.path(segment_name(location.file));
            log::warn!(
                "{block} no longer reads back from {} at offset {}",
                path.display(),
                location.offset
            );
        }
        Ok(bytes)
    }

    /// Whether a block reads back. It notes nothing.
    pub(in crate::store) fn is_sound(&self, block: &BlockKey, location: &Location) -> Result<bool> {
        Ok(self.read(block, location)?.is_some())
    }

    fn read(&self, block: &BlockKey, location: &Location) -> Result<Option<Vec<u8>>> {
        let frame = self
            .handle(location.file)
            .and_then(|file| read_frame(&file, location.offset, location.length));
        let bytes = match frame {
            Err(StorageError::Io { cause, .. })
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) =>
            {
                None
            }
            frame => frame?,
        };
        let id = |bytes: &Vec<u8>| Some(hash(Domain::Block, bytes.get(..HEADER_BYTES)?).0);
        Ok(bytes.filter(|bytes| id(bytes) == Some(block.id.0)))
    }

    /// No frame can be read while this is held.
    pub fn unreadable(&self) -> MutexGuard<'_, Unreadable> {
        self.unreadable.lock()
    }

    /// The block has a good frame again, or is no longer stored.
    pub(in crate::store) fn clear_unreadable(&self, block: &BlockKey) {
        self.unreadable.lock().remove(block);
    }

    fn handle(&self, file: u32) -> Result<Arc<Handle>> {
        let open = self.handles.lock().get(&file).cloned();
        if let Some(handle) = open {
            return Ok(handle);
        }
        let handle = Arc::new(self.dir.open(segment_name(file), Mode::Read)?);
        self.handles.lock().put(file, handle.clone());
        Ok(handle)
    }
}
