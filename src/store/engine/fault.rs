//! Turning redb's errors, and its panics on damaged pages, into ours.

use std::cell::Cell;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Result, StorageError};

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread is about to be reported as damage, and needs no other report.
pub fn panic_is_expected() -> bool {
    GUARDED.get()
}

/// An error inside [`guard`]: redb's, or one of ours from a callback.
pub(super) struct Fault(StorageError);

impl<E: Into<redb::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        let damaged =
            |what: &dyn std::fmt::Display| StorageError::Damaged(format!("chain.redb: {what}"));
        Self(match error.into() {
            redb::Error::Io(error) => match error.downcast::<StorageError>() {
                Ok(StorageError::Io { cause, .. })
                    if matches!(
                        cause.kind(),
                        ErrorKind::UnexpectedEof | ErrorKind::InvalidInput
                    ) =>
                {
                    damaged(&"a page lies past the end of the file")
                }
                Ok(ours) => ours,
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

/// Lets a callback's error pass through [`guard`].
pub(super) fn ours<T>(result: Result<T>) -> Result<T, Fault> {
    result.map_err(Fault)
}

/// Runs calls into redb. It checks no checksum on a read, and may panic on what it then finds.
pub(super) fn guard<T>(calls: impl FnOnce() -> Result<T, Fault>) -> Result<T> {
    let outer = GUARDED.replace(true);
    let result = catch_unwind(AssertUnwindSafe(calls));
    GUARDED.set(outer);
    match result {
        Ok(result) => result.map_err(|fault| fault.0),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no reason given");
            Err(StorageError::Damaged(format!(
                "chain.redb has a page that cannot be used ({text})"
            )))
        }
    }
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
