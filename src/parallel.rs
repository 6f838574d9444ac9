//! Scoped helper threads. With none, the same work runs in order on the caller's thread.

use parking_lot::Mutex;

use crate::error::Result;

/// Runs `work` on every job, on this thread and up to `helpers` more. Results are in no order.
pub fn map<J: Send, T: Send>(
    helpers: usize,
    jobs: Vec<J>,
    work: impl Fn(J) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let helpers = helpers.min(jobs.len().saturating_sub(1));
    let jobs = Mutex::new(jobs.into_iter());
    let drain = || std::iter::from_fn(|| jobs.lock().next()).map(&work).collect::<Result<Vec<T>>>();
    std::thread::scope(|scope| {
        // A helper that the system refuses to start leaves its share to the others.
        let start = || std::thread::Builder::new().name("helper".into()).spawn_scoped(scope, drain);
        let started: Vec<_> = (0..helpers).filter_map(|_| start().ok()).collect();
        let mut results = drain()?;
        for helper in started {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })
}
