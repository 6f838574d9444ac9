//! What outlives a block: the decoded programs, and the signal to stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

use super::program::Program;
use crate::error::{Result, StorageError};
use crate::protocol::CodeHash;

/// Shared by every thread that runs programs.
pub struct Vm {
    cache: Mutex<Cache>,
    capacity_bytes: usize,
    stop: Arc<AtomicBool>,
}

struct Cache {
    programs: LruCache<CodeHash, Arc<Program>>,
    bytes: usize,
}

impl Vm {
    /// Keeps up to `cache_bytes` of decoded programs. Setting `stop` interrupts every run.
    pub fn new(cache_bytes: usize, stop: Arc<AtomicBool>) -> Self {
        let cache = Mutex::new(Cache { programs: LruCache::unbounded(), bytes: 0 });
        Self { cache, capacity_bytes: cache_bytes, stop }
    }

    /// The memory that the cached programs are counted as taking.
    pub fn cached_bytes(&self) -> usize {
        self.cache().bytes
    }

    /// Set once the node is stopping.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.stop.clone()
    }

    /// Fails once the node is stopping. Every long loop calls it.
    pub fn check_stop(&self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(StorageError::Interrupted) } else { Ok(()) }
    }

    pub(super) fn cached(&self, hash: &CodeHash) -> Option<Arc<Program>> {
        self.cache().programs.get(hash).cloned()
    }

    pub(super) fn remember(&self, hash: CodeHash, program: Program) -> Arc<Program> {
        let program = Arc::new(program);
        if program.decoded_bytes > self.capacity_bytes {
            return program;
        }
        let mut cache = self.cache();
        if cache.programs.put(hash, program.clone()).is_none() {
            cache.bytes += program.decoded_bytes;
        }
        while cache.bytes > self.capacity_bytes
            && let Some((_, oldest)) = cache.programs.pop_lru()
        {
            cache.bytes -= oldest.decoded_bytes;
        }
        program
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
