//! redb's file, on our [`Disk`](crate::disk::Disk).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::file::DatabaseFile;
use crate::disk::Handle;
use crate::error::Result;

const PAGE_BYTES: u64 = 4096;

/// It offers redb no locks: the caller holds the file's own for as long as this lives.
pub struct Backend {
    pub(super) file: Arc<DatabaseFile>,
    scratch: Option<Mutex<Scratch>>,
}

/// Writes kept in memory. redb writes even to open a database, and an inspection must not.
struct Scratch {
    pages: BTreeMap<u64, Vec<u8>>,
    length: u64,
    /// How much of the file still shows through.
    file_bytes: u64,
}

impl Backend {
    pub fn writing(file: Handle) -> Self {
        Self { file: DatabaseFile::new(file), scratch: None }
    }

    /// A backend that never changes the file.
    pub fn inspecting(file: Handle) -> Result<Self> {
        let length = file.length()?;
        let scratch = Scratch { pages: BTreeMap::new(), length, file_bytes: length };
        Ok(Self { file: DatabaseFile::new(file), scratch: Some(Mutex::new(scratch)) })
    }

    /// Runs `on_file`, or `on_scratch` if this is an inspection.
    fn either<A, T>(
        &self,
        argument: A,
        on_file: impl FnOnce(&Handle, A) -> Result<T>,
        on_scratch: impl FnOnce(&mut Scratch, A) -> Result<T>,
    ) -> Result<T, BackendError> {
        let result = match &self.scratch {
            None => on_file(&self.file.handle, argument),
            Some(scratch) => on_scratch(&mut scratch.lock(), argument),
        };
        result
            .inspect_err(|error| self.file.note_failure(error))
            .map_err(|error| BackendError::Io(io::Error::other(error)))
    }
}

impl Scratch {
    fn page(&self, file: &Handle, number: u64) -> Result<Vec<u8>> {
        if let Some(page) = self.pages.get(&number) {
            return Ok(page.clone());
        }
        let mut page = vec![0; PAGE_BYTES as usize];
        let shown = self.file_bytes.saturating_sub(number * PAGE_BYTES).min(PAGE_BYTES);
        file.read_at(number * PAGE_BYTES, &mut page[..shown as usize])?;
        Ok(page)
    }

    fn read(&self, file: &Handle, offset: u64, out: &mut [u8]) -> Result<()> {
        let end = offset.saturating_add(out.len() as u64);
        let touched = self.pages.range(offset / PAGE_BYTES..=end / PAGE_BYTES).next().is_some();
        if end > self.length || (!touched && end <= self.file_bytes) {
            return file.read_at(offset, out);
        }
        for (number, start, span) in pieces(offset, out.len()) {
            let length = span.len();
            out[span].copy_from_slice(&self.page(file, number)?[start..][..length]);
        }
        Ok(())
    }

    fn write(&mut self, file: &Handle, offset: u64, bytes: &[u8]) -> Result<()> {
        for (number, start, span) in pieces(offset, bytes.len()) {
            let mut page = self.page(file, number)?;
            page[start..][..span.len()].copy_from_slice(&bytes[span]);
            self.pages.insert(number, page);
        }
        Ok(())
    }
}

/// Splits a buffer at page boundaries: each page's number, where in it, and the buffer's span.
fn pieces(
    offset: u64,
    length: usize,
) -> impl Iterator<Item = (u64, usize, std::ops::Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset + done as u64;
        let start = (at % PAGE_BYTES) as usize;
        let span = done..length.min(done + PAGE_BYTES as usize - start);
        done = span.end;
        (!span.is_empty()).then_some((at / PAGE_BYTES, start, span))
    })
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        self.either((), |file, ()| file.length(), |scratch, ()| Ok(scratch.length))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.either(
            out,
            |_, out| self.file.read(offset, out),
            |scratch, out| scratch.read(&self.file.handle, offset, out),
        )
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.either(
            (),
            |_, ()| self.file.write(offset, bytes),
            |scratch, ()| scratch.write(&self.file.handle, offset, bytes),
        )
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let resize = |scratch: &mut Scratch, ()| {
            scratch.pages.split_off(&length.div_ceil(PAGE_BYTES));
            (scratch.length, scratch.file_bytes) = (length, scratch.file_bytes.min(length));
            Ok(())
        };
        self.either((), |file, ()| file.set_length(length), resize)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.either((), |_, ()| self.file.sync(), |_, ()| Ok(()))
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.handle.path().fmt(f)
    }
}
