//! A scoped helper thread. Without it, the same work runs in order on the caller's thread.

use parking_lot::Mutex;

use crate::error::Result;

/// Runs `first` and `second`: side by side if `helped`, and otherwise in that order.
pub fn both<A, B: Send>(
    helped: bool,
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    let second = Mutex::new(Some(second));
    let run_second = || second.lock().take().map(|second| second());
    std::thread::scope(|scope| {
        // A helper that the system refuses to start leaves its work to this thread.
        let builder = || std::thread::Builder::new().name("helper".into());
        let helper = helped.then(|| builder().spawn_scoped(scope, run_second).ok()).flatten();
        let first = first()?;
        let second = match helper {
            Some(helper) => helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => run_second(),
        };
        Ok((first, second.unwrap_or_else(|| unreachable!("only one thread is given the work"))?))
    })
}
