//! `deferred.json`: a line of JSON for each change, so that a send costs one append and one sync
//! however many transactions wait.
//!
//! ```text
//! {"crc32":…,"change":{"tip":…,"items":[…],"removed":[…]}}
//! ```
//!
//! The first line has all the items, and is put there by replacing the file. A crash can tear only
//! the last line, which was then never acknowledged. Damage at the end would look the same, so a
//! clean stop rewrites the file as one line.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::item::Item;
use crate::config::{self, CORRUPT, FileError};
use crate::disk::{Dir, Mode, Site};
use crate::error::{Result, StorageError};
use crate::mempool::rejection::{NotTaken, Rejection};
use crate::store::BlockKey;

pub const DEFERRED_FILE: &str = "deferred.json";
/// Above what the largest `mempool_mib` can come to.
pub const MAX_DEFERRED_FILE_BYTES: u64 = 16 << 30;

const LINE_START: &[u8] = br#"{"crc32":"#;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    /// Of the text of `change`.
    crc32: u32,
    #[serde(borrow)]
    change: &'a RawValue,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Change {
    /// The chain has been followed up to this block: every item mined by then says so.
    pub tip: BlockKey,
    /// New items, and changed ones, which replace the item with their serial number.
    pub items: Vec<Item>,
    pub removed: Vec<u64>,
}

/// The file as 0.1.0 wrote it: one object, whose items have only an id, a transaction and what they wait for.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FirstRelease {
    transactions: Vec<Item>,
}

#[derive(Default)]
pub(super) struct Contents {
    pub items: BTreeMap<u64, Item>,
    /// `None` if the file does not say.
    pub tip: Option<BlockKey>,
    is_appendable: bool,
    is_appended: bool,
    /// The last appended line is not whole, and was passed over.
    is_torn: bool,
}

/// The file, as this node last left it.
pub(super) struct File {
    dir: Dir,
    /// `None` after a write that failed.
    length: Option<u64>,
    /// It ends with a whole line, so another can follow.
    is_appendable: bool,
    /// It has more than its first line.
    pub is_appended: bool,
}

impl File {
    /// Reads the file. One that is malformed is set aside, and counts as empty.
    pub fn open(dir: &Dir) -> Result<(Self, Contents)> {
        let contents = config::or_set_aside(dir, DEFERRED_FILE, read(dir))?;
        let Contents { is_appendable, is_appended, is_torn, .. } = contents;
        if is_torn {
            log::warn!(
                "{DEFERRED_FILE} ends in part of a line, as a crash leaves it; passed over that"
            );
        }
        let length = Some(dir.length(DEFERRED_FILE)?);
        Ok((Self { dir: dir.clone(), length, is_appendable, is_appended }, contents))
    }

    /// Where the next line goes. `None` if the file has to be replaced first.
    pub fn end(&self) -> Result<Option<u64>> {
        let found = self.dir.length(DEFERRED_FILE)?;
        Ok(self.length.filter(|length| self.is_appendable && *length == found))
    }

    /// Replaces the file by one that has only this change, and returns its end. A file that
    /// someone else has put there is set aside first.
    pub fn replace(&mut self, all: &Change) -> Result<u64, NotTaken> {
        let (dir, found) = (&self.dir, self.dir.length(DEFERRED_FILE)?);
        if self.length.take().is_some_and(|length| found > 0 && found != length) {
            let (path, cause) = (dir.path(DEFERRED_FILE), "it changed while the node ran".into());
            config::set_aside(dir, DEFERRED_FILE, &FileError::Malformed { path, cause })?;
        }
        let line = line_of(all)?;
        unless_full(dir.replace(DEFERRED_FILE, Mode::Create, &line))?;
        Ok(line.len() as u64)
    }

    /// Appends a change at the file's `end`, and syncs it.
    pub fn append(&mut self, end: u64, change: &Change) -> Result<(), NotTaken> {
        (self.length, self.is_appended) = (None, true);
        let line = line_of(change)?;
        let file = unless_full(self.dir.open(DEFERRED_FILE, Mode::Write))?;
        // A write that fails leaves a torn line, so the change is refused for good. After a sync
        // that fails the line may or may not be there, so the node stops.
        unless_full(file.write_at(end, &line))?;
        file.sync(Site::Deferred)?;
        (self.length, self.is_appendable) = (Some(end + line.len() as u64), true);
        Ok(())
    }
}

/// What is in the file as the disk has it.
fn read(dir: &Dir) -> Result<Contents, FileError> {
    if !dir.exists(DEFERRED_FILE)? {
        return Ok(Contents::default());
    }
    let file = dir.open(DEFERRED_FILE, Mode::Read)?;
    file.sync_and_drop_cache(Site::OpeningDeferred)?;
    dir.sync_link(DEFERRED_FILE)?;
    let malformed = |cause| FileError::Malformed { path: dir.path(DEFERRED_FILE), cause };
    let contents = parse(&file.read_all(MAX_DEFERRED_FILE_BYTES)?).map_err(malformed)?;
    let is_sound =
        |item: &Item| item.transaction.as_ref().is_none_or(|found| found.id() == item.id);
    match contents.items.values().all(is_sound) {
        true => Ok(contents),
        false => Err(malformed("a transaction does not match its id".into())),
    }
}

/// Fails if the next start would have to set the file aside.
pub fn check_deferred_file(dir: &Dir) -> Result<(), FileError> {
    read(dir).map(drop)
}

/// What to tell the operator for as long as a file that was set aside is there.
pub fn set_aside_warning(dir: &Dir) -> Result<Option<String>> {
    let start = format!("{DEFERRED_FILE}{CORRUPT}");
    Ok(dir.list(".")?.into_iter().find(|name| name.starts_with(&start)).map(|name| {
        format!(
            "{name} may have transactions that are no longer offered; look each up with `ting tx`, and remove it"
        )
    }))
}

fn parse(bytes: &[u8]) -> Result<Contents, String> {
    if !bytes.starts_with(LINE_START) {
        let numbered = (0..).zip(config::parse::<FirstRelease>(bytes)?.transactions);
        let items = numbered.map(|(serial, item)| (serial, Item { serial, ..item })).collect();
        return Ok(Contents { items, ..Contents::default() });
    }
    let mut contents = Contents::default();
    let mut lines = (1..).zip(bytes.split_inclusive(|&byte| byte == b'\n')).peekable();
    while let Some((number, line)) = lines.next() {
        // Sectors that a crash kept from the disk read as zeros, and no whole line has one.
        let is_cut = !line.ends_with(b"\n") && parse_line(&line[..line.len() - 1]).is_err();
        let is_torn = is_cut || line.contains(&0);
        contents.is_appended = number > 1;
        if is_torn && contents.is_appended && lines.peek().is_none() {
            return Ok(Contents { is_appendable: false, is_torn, ..contents });
        }
        let change = parse_line(line).map_err(|cause| format!("line {number}: {cause}"))?;
        change.removed.iter().for_each(|serial| _ = contents.items.remove(serial));
        contents.items.extend(change.items.into_iter().map(|item| (item.serial, item)));
        contents.tip = Some(change.tip);
        contents.is_appendable = line.ends_with(b"\n");
    }
    Ok(contents)
}

fn parse_line(line: &[u8]) -> Result<Change, String> {
    let Line { crc32, change } = serde_json::from_slice(line).map_err(|error| error.to_string())?;
    if crc32 != crc32fast::hash(change.get().as_bytes()) {
        return Err("it fails its checksum".into());
    }
    serde_json::from_str(change.get()).map_err(|error| error.to_string())
}

fn line_of(change: &Change) -> Result<Vec<u8>> {
    let bug = |error: serde_json::Error| StorageError::Bug(error.to_string());
    let change = &serde_json::value::to_raw_value(change).map_err(bug)?;
    let crc32 = crc32fast::hash(change.get().as_bytes());
    let mut line = serde_json::to_vec(&Line { crc32, change }).map_err(bug)?;
    line.push(b'\n');
    Ok(line)
}

/// A full disk is no reason to stop the node.
fn unless_full<T>(written: Result<T>) -> Result<T, NotTaken> {
    written.map_err(|error| match error.is_disk_full() {
        true => Rejection::DiskFull(error.to_string()).into(),
        false => error.into(),
    })
}
