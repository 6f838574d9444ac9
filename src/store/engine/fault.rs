//! Turning redb's errors, and its panics on damaged pages, into ours.

use std::any::Any;
use std::cell::Cell;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Result, StorageError};

thread_local! {
    /// Inside [`guard`], whether a panic is unwinding toward it.
    static UNWINDING: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Keeps the panics that become errors off standard error. If redb panics again while it unwinds,
/// Rust would abort: `give_up` gets the damage to report instead, and must not return.
pub fn set_panic_hook(give_up: fn(StorageError) -> !) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match UNWINDING.get() {
        None => report(panic),
        Some(false) => UNWINDING.set(Some(true)),
        Some(true) => give_up(unusable_page(panic.payload())),
    }));
}

fn unusable_page(panic: &(dyn Any + Send)) -> StorageError {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no reason given");
    StorageError::Damaged(format!("chain.redb has a page that cannot be used ({text})"))
}

/// An error inside [`guard`]: redb's, or one of ours from a callback.
pub(super) struct Fault(StorageError);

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
            | redb::Error::ValueTooLarge(_)) => StorageError::Database(error.to_string()),
            error => damaged(&error),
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
    let outer = UNWINDING.replace(Some(false));
    let result = catch_unwind(AssertUnwindSafe(calls));
    UNWINDING.set(outer);
    result.map_err(|panic| unusable_page(&*panic))?.map_err(|fault| fault.0)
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
