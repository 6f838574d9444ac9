//! Named threads whose end, for whatever reason, stops the node.

use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use anyhow::{Context, Result, anyhow};

use crate::api::Api;
use crate::error::StorageError;
use crate::query::{Failure, Kind};
use crate::signal::Stop;
use crate::vm::THREAD_STACK_BYTES;

/// Any role may come to run a program. Only the pages that it touches take memory.
pub(super) fn builder(name: &str) -> Builder {
    Builder::new().name(name.into()).stack_size(THREAD_STACK_BYTES)
}

/// Runs `work` to its end on a role's thread, before the role's loop starts.
pub(super) fn run<T: Send>(
    name: &str,
    work: impl FnOnce() -> Result<T, StorageError> + Send,
) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = builder(name).spawn_scoped(scope, work).context("cannot start a thread")?;
        Ok(thread.join().map_err(|_| anyhow!("the {name} thread panicked"))??)
    })
}

pub(super) struct Thread<T>(JoinHandle<Result<T>>);

/// Requests the stop when it is dropped, so also in a panic.
struct StopAtEnd(Arc<Stop>);

impl Drop for StopAtEnd {
    fn drop(&mut self) {
        self.0.request();
    }
}

impl<T: Send + 'static> Thread<T> {
    pub fn spawn(
        name: &str,
        stop: &Arc<Stop>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let stop_at_end = StopAtEnd(stop.clone());
        let spawned = builder(name).spawn(move || {
            let _stop_at_end = stop_at_end;
            work()
        });
        spawned.map(Self).with_context(|| {
            format!("cannot start the {name} thread; see `ulimit -v` and `ulimit -u`")
        })
    }

    pub fn join(self) -> Result<T> {
        let name = self.0.thread().name().unwrap_or_default().to_owned();
        self.0.join().map_err(|_| anyhow!("the {name} thread panicked"))?
    }
}

/// Threads that are joined together, in the order that they started.
pub(super) struct Threads {
    api: Api,
    threads: Vec<Thread<()>>,
}

impl Threads {
    pub fn new(api: &Api) -> Self {
        Self { api: api.clone(), threads: vec![] }
    }

    pub fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce(Api) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (api, stop) = (self.api.clone(), self.api.shared.stop.clone());
        let thread = Thread::spawn(name, &self.api.shared.stop, move || match work(api) {
            Err(error) if stop.is_requested() && is_interruption(&error) => Ok(()),
            result => result,
        });
        self.threads.push(thread?);
        Ok(())
    }

    /// Joins all of them, and returns the first error.
    pub fn join(self) -> Result<()> {
        let results: Vec<_> = self.threads.into_iter().map(Thread::join).collect();
        results.into_iter().collect()
    }
}

/// Whether an error only says that the node is stopping.
pub fn is_interruption(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(StorageError::Interrupted))
        || matches!(error.downcast_ref(), Some(Failure { kind: Kind::Unavailable, .. }))
}
