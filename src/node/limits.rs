//! Living within the process's own limits, or refusing to start under them.

use anyhow::{Result, ensure};
use rustix::process::{Resource, getrlimit};

use crate::config::Config;

/// For the database, the segments, polls, listeners and a burst of peers that are turned away.
const OWN_DESCRIPTORS: u64 = 88;
/// Between the gate and each REST worker.
const WORKER_DESCRIPTORS: u64 = 3;
const FEWEST_CONNECTIONS: u64 = 24;
const MOST_HTTP_CLIENTS: u64 = 4_096;
const MOST_CONTROL_CLIENTS: u64 = 256;

/// Besides the caches: the program, stacks, buffers, a running program's memory and a large block.
const OWN_MEMORY_BYTES: u64 = 640 << 20;

/// How many connections of each kind may be open, so that no crowd can take the descriptors that
/// the chain or the operator needs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Connections {
    pub control: usize,
    pub peers: usize,
    pub http: usize,
}

impl Connections {
    pub fn allowed(config: &Config) -> Result<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let own = OWN_DESCRIPTORS
            + WORKER_DESCRIPTORS * config.rest_threads.get()
            + config.peers.len() as u64;
        let (spare, needed) = (limit.saturating_sub(own), own + FEWEST_CONNECTIONS);
        ensure!(
            limit >= needed,
            "the node needs {needed} open files, and may have {limit}; raise that limit (`ulimit -n`)"
        );
        let control = MOST_CONTROL_CLIENTS.min(spare / 4);
        let peers = config.max_peers.get().min((spare - control) * 3 / 4);
        if peers < config.max_peers.get() {
            log::warn!(
                "the limit on open files (`ulimit -n`), {limit}, leaves room for only {peers} peers"
            );
        }
        let http = MOST_HTTP_CLIENTS.min(spare - control - peers);
        Ok(Self { control: control as usize, peers: peers as usize, http: http as usize })
    }
}

/// A process that cannot allocate can only abort, so that is ruled out beforehand.
pub fn check_memory(config: &Config) -> Result<()> {
    let caches =
        config.db_cache_mib.bytes() + config.program_cache_mib.bytes() + config.mempool_mib.bytes();
    let needed = caches + OWN_MEMORY_BYTES;
    for (resource, name) in [(Resource::As, "ulimit -v"), (Resource::Data, "ulimit -d")] {
        let limit = getrlimit(resource).current.unwrap_or(u64::MAX);
        ensure!(
            limit >= needed,
            "with these settings ting needs {} MiB of address space, and may have {} MiB; raise that limit \
             (`{name}`), or lower db_cache_mib and program_cache_mib",
            needed >> 20,
            limit >> 20
        );
    }
    Ok(())
}
