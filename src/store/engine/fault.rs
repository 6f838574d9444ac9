//! Turning redb's errors, and its panics on damaged pages, into ours.

use std::any::Any;
use std::cell::Cell;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Result, StorageError};

/// Whose code a thread is running.
#[derive(Clone, Copy, PartialEq)]
enum Running {
    Ours,
    Redb,
    /// A panic of redb's is on its way to [`guard`].
    Unwinding,
}

thread_local! {
    static RUNNING: Cell<Running> = const { Cell::new(Running::Ours) };
}

/// Keeps the panics that become errors off standard error. If redb panics again while it unwinds,
/// Rust would abort: `give_up` gets the damage to report instead, and must not return.
pub fn set_panic_hook(give_up: fn(StorageError) -> !) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match RUNNING.get() {
        Running::Ours => report(panic),
        Running::Redb => RUNNING.set(Running::Unwinding),
        Running::Unwinding => give_up(unusable_page(panic.payload())),
    }));
}

fn text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no reason given")
}

fn unusable_page(panic: &(dyn Any + Send)) -> StorageError {
    StorageError::Damaged(format!("chain.redb has a page that cannot be used ({})", text(panic)))
}

/// An error inside [`guard`]: redb's, or one of ours from a callback.
pub(in crate::store) struct Fault(StorageError);

impl<E: Into<redb::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self(match error.into() {
            redb::Error::Io(error) => match error.downcast::<StorageError>() {
                Ok(ours) => of_file(ours),
                // The backend's errors are all ours, so this is redb's verdict on the contents.
                Err(error) => damaged(&error),
            },
            error @ (redb::Error::PreviousIo
            | redb::Error::DatabaseClosed
            | redb::Error::LockPoisoned(_)
            | redb::Error::TransactionPoisoned
            | redb::Error::ValueTooLarge(_)) => StorageError::Database(error.to_string()),
            error @ (redb::Error::Corrupted(_)
            | redb::Error::UpgradeRequired(_)
            | redb::Error::UnorderedKey
            | redb::Error::TableDoesNotExist(_)
            | redb::Error::TableTypeMismatch(_)
            | redb::Error::TableIsMultimap(_)
            | redb::Error::TypeDefinitionChanged(_)) => damaged(&error),
            // The rest say how redb was called, such as with one table open twice.
            error => StorageError::Bug(error.to_string()),
        })
    }
}

fn damaged(what: &dyn std::fmt::Display) -> StorageError {
    StorageError::Damaged(format!("chain.redb: {what}"))
}

/// What a failure of the file means for the database.
pub(super) fn of_file(error: StorageError) -> StorageError {
    match &error {
        StorageError::Io { cause, .. }
            if matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidInput) =>
        {
            damaged(&"a page lies past the end of the file")
        }
        _ => error,
    }
}

/// Lets a callback's error pass through [`guard`].
pub(super) fn ours<T>(result: Result<T>) -> Result<T, Fault> {
    result.map_err(Fault)
}

/// Runs calls into redb. It checks no checksum on a read, and may panic on what it then finds.
pub(super) fn guard<T>(calls: impl FnOnce() -> Result<T, Fault>) -> Result<T> {
    let outer = RUNNING.replace(Running::Redb);
    let result = catch_unwind(AssertUnwindSafe(calls));
    let blame = |panic: Box<dyn Any + Send>| match RUNNING.get() {
        Running::Ours => StorageError::Bug(text(&*panic).into()),
        Running::Redb | Running::Unwinding => unusable_page(&*panic),
    };
    let result = result.map_err(blame);
    RUNNING.set(outer);
    result?.map_err(|fault| fault.0)
}

/// Runs code of ours inside [`guard`]. A panic in it says nothing about the disk.
pub(super) fn callback<T>(ours: impl FnOnce() -> T) -> T {
    let outer = RUNNING.replace(Running::Ours);
    let result = ours();
    RUNNING.set(outer);
    result
}

/// One of redb's objects. After a panic has poisoned a lock, even dropping one can panic.
pub(super) struct Guarded<T>(Option<T>);

impl<T> Guarded<T> {
    pub fn new(object: T) -> Self {
        Self(Some(object))
    }

    pub fn get(&self) -> Result<&T, Fault> {
        Ok(self.0.as_ref().ok_or(redb::Error::DatabaseClosed)?)
    }

    pub fn get_mut(&mut self) -> Result<&mut T, Fault> {
        Ok(self.0.as_mut().ok_or(redb::Error::DatabaseClosed)?)
    }

    pub fn take(mut self) -> Result<T, Fault> {
        Ok(self.0.take().ok_or(redb::Error::DatabaseClosed)?)
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        // Whatever poisoned the lock has been reported already.
        _ = guard(|| {
            drop(self.0.take());
            Ok(())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_is_open_twice_is_our_fault_and_no_damage() {
        let error = redb::Error::TableAlreadyOpen("records".into(), std::panic::Location::caller());
        assert!(matches!(Fault::from(error).0, StorageError::Bug(_)));
    }
}
