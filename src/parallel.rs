//! A scoped helper thread. Without it, the same work runs in order on the caller's thread.

use std::panic::resume_unwind;
use std::thread::Builder;

use crate::error::Result;

/// Lets a test run the two threads one at a time, in an order that it can repeat.
pub trait Turns: Send + Sync {
    /// Each of the two calls this before its work, and `end` after it.
    fn begin(&self);
    fn end(&self);
    /// The calling thread holds no lock, so the other may go on.
    fn pause(&self);
}

/// Runs `first` and `second`: side by side if `helped`, and otherwise in that order.
pub fn both<A, B: Send>(
    helped: bool,
    turns: Option<&dyn Turns>,
    first: impl FnOnce() -> Result<A>,
    second: impl Fn() -> Result<B> + Sync,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let start =
            || Builder::new().name("helper".into()).spawn_scoped(scope, || in_turn(turns, &second));
        // A helper that the system refuses to start leaves its work to this thread.
        let Some(Ok(helper)) = helped.then(start) else { return Ok((first()?, second()?)) };
        let first = in_turn(turns, first);
        let second = helper.join().unwrap_or_else(|panic| resume_unwind(panic));
        Ok((first?, second?))
    })
}

fn in_turn<T>(turns: Option<&dyn Turns>, work: impl FnOnce() -> T) -> T {
    turns.inspect(|turns| turns.begin());
    let result = work();
    turns.inspect(|turns| turns.end());
    result
}
