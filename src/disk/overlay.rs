//! A file that can be written without changing it: the writes stay in memory.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;

use super::{File, Site};

const PAGE_BYTES: u64 = 4096;

pub(super) struct Overlay {
    file: Arc<dyn File>,
    written: RwLock<Written>,
}

struct Written {
    pages: BTreeMap<u64, Vec<u8>>,
    length: u64,
    /// How much of the file still shows through.
    file_bytes: u64,
}

impl Overlay {
    pub fn new(file: Arc<dyn File>) -> io::Result<Self> {
        let length = file.length()?;
        let written = Written { pages: BTreeMap::new(), length, file_bytes: length };
        Ok(Self { file, written: RwLock::new(written) })
    }

    fn page(&self, written: &Written, number: u64) -> io::Result<Vec<u8>> {
        if let Some(page) = written.pages.get(&number) {
            return Ok(page.clone());
        }
        let mut page = vec![0; PAGE_BYTES as usize];
        let shown = written.file_bytes.saturating_sub(number * PAGE_BYTES).min(PAGE_BYTES);
        self.file.read_at(number * PAGE_BYTES, &mut page[..shown as usize])?;
        Ok(page)
    }
}

/// Splits a buffer at page boundaries: each page's number, where in it, and the buffer's span.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset + done as u64;
        let start = (at % PAGE_BYTES) as usize;
        let span = done..length.min(done + PAGE_BYTES as usize - start);
        done = span.end;
        (!span.is_empty()).then_some((at / PAGE_BYTES, start, span))
    })
}

impl File for Overlay {
    fn length(&self) -> io::Result<u64> {
        Ok(self.written.read().length)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let (written, end) = (self.written.read(), offset.saturating_add(out.len() as u64));
        if end > written.length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let touched = written.pages.range(offset / PAGE_BYTES..=end / PAGE_BYTES).next().is_some();
        if !touched && end <= written.file_bytes {
            return self.file.read_at(offset, out);
        }
        for (number, start, span) in pieces(offset, out.len()) {
            let length = span.len();
            out[span].copy_from_slice(&self.page(&written, number)?[start..][..length]);
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let written = &mut *self.written.write();
        for (number, start, span) in pieces(offset, bytes.len()) {
            let mut page = match span.len() as u64 {
                PAGE_BYTES => vec![0; span.len()],
                _ => self.page(written, number)?,
            };
            page[start..][..span.len()].copy_from_slice(&bytes[span]);
            written.pages.insert(number, page);
        }
        written.length = written.length.max(offset + bytes.len() as u64);
        Ok(())
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        let written = &mut *self.written.write();
        written.pages.split_off(&length.div_ceil(PAGE_BYTES));
        (written.length, written.file_bytes) = (length, written.file_bytes.min(length));
        Ok(())
    }

    fn sync(&self, _: Site) -> io::Result<()> {
        Ok(())
    }

    fn drop_cache(&self) -> io::Result<()> {
        self.file.drop_cache()
    }

    fn try_lock(&self, _: bool) -> io::Result<bool> {
        self.file.try_lock(false)
    }
}
