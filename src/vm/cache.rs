//! What outlives a block: the decoded programs, and the signal to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::program::Program;
use crate::byte_cache::ByteCache;
use crate::error::{Result, StorageError};
use crate::protocol::CodeHash;

/// Shared by every thread that runs programs.
pub struct Vm {
    cache: Mutex<ByteCache<CodeHash, Arc<Program>>>,
    stop: Arc<AtomicBool>,
}

impl Vm {
    /// Keeps up to `cache_bytes` of decoded programs. Setting `stop` interrupts every run.
    pub fn new(cache_bytes: usize, stop: Arc<AtomicBool>) -> Self {
        Self { cache: Mutex::new(ByteCache::new(cache_bytes, usize::MAX)), stop }
    }

    /// The memory that the cached programs are counted as taking.
    pub fn cached_bytes(&self) -> usize {
        self.cache.lock().size().1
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
        self.cache.lock().get(hash)
    }

    pub(super) fn remember(&self, hash: CodeHash, program: Program) -> Arc<Program> {
        let program = Arc::new(program);
        self.cache.lock().put(hash, program.clone(), program.decoded_bytes);
        program
    }
}
