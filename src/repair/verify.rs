//! `ting verify`: reading everything, and changing nothing.

use std::collections::BTreeSet;
use std::ops::ControlFlow::Continue;
use std::path::Path;

use serde::Serialize;

use super::Progress;
use crate::chain::{
    MARKS_FILE, Replay, ReplayJob, Setup, Temporary, convert, newer_marks, read_marks,
};
use crate::config::{FileError, KEYS_DIR, list_keys, read_key};
use crate::disk::{Mode, Site};
use crate::error::{Result, StorageError, ensure_sound};

use crate::mempool::check_deferred_file;
use crate::protocol::{Domain, Hash, encode, hasher};
use crate::store::{
    BlockKey, Found, HeaderRow, History, Lineage, Location, Numbered, Reader, RowCounts,
    SEGMENT_HEADER_BYTES, SegmentHeader, Status, View, describe_stray, segment_name,
    segment_numbers,
};

const FINDINGS_LISTED: usize = 100;

#[derive(Debug, Default, Serialize)]
pub struct Verified {
    pub ok: bool,
    pub height: u64,
    pub blocks: u64,
    pub records: u64,
    pub damage: Vec<String>,
    /// What is out of order, but changes no answer.
    pub notes: Vec<String>,
}

struct Verifier<'a> {
    setup: &'a Setup,
    progress: Progress<'a>,
    report: Verified,
    counts: RowCounts,
    unreadable: BTreeSet<Location>,
}

/// Checks the database's pages, every frame, every index and the state. `deep` also executes the
/// canonical chain again, in a temporary database. The caller holds the directory's lock.
pub fn verify(setup: &Setup, deep: bool, progress: Progress<'_>) -> Result<Verified> {
    progress("checking the database's pages", 0, 1);
    let mut verifier = Verifier {
        setup,
        progress,
        report: Verified::default(),
        counts: RowCounts::default(),
        unreadable: BTreeSet::new(),
    };
    drop_caches(setup)?;
    // An older format is checked by converting it, into a file that is removed again.
    let temporary;
    let opened = match setup.database().inspect(true) {
        Err(StorageError::OlderFormat) => {
            temporary = Temporary::beside(setup, "converted");
            match convert(setup, &temporary.0.options.file) {
                // Want of room is no damage.
                Err(refused @ StorageError::Refused(_)) => return Err(refused),
                converted => converted.and_then(|()| temporary.0.inspect(false)),
            }
        }
        opened => opened,
    };
    let reader = verifier.attempt(|_| opened)?;
    if let Some(reader) = &reader {
        verifier.attempt(|verifier| verifier.database(&reader.view()?))?;
    }
    let cursor =
        reader.as_ref().and_then(|reader| reader.view().ok()).map(|view| view.metadata.cursor);
    verifier.attempt(|verifier| verifier.segments(cursor.map(|cursor| cursor.file)))?;
    verifier.attempt(Verifier::small_files)?;
    if let Some(reader) = reader.filter(|_| deep && verifier.report.damage.is_empty()) {
        verifier.attempt(|verifier| verifier.execute_again(&reader))?;
    }
    Ok(Verified { ok: verifier.report.damage.is_empty(), ..verifier.report })
}

/// What the page cache shows may not be what the disk holds.
fn drop_caches(setup: &Setup) -> Result<()> {
    let (dir, database) = (&setup.dir, &setup.settings.store.file);
    let segments = segment_numbers(dir)?
        .into_iter()
        .map(|file| (segment_name(file).into(), Site::OpeningSegment));
    let keys = dir.list(KEYS_DIR)?.into_iter().map(|key| Path::new(KEYS_DIR).join(key));
    let others =
        keys.chain([database.clone(), MARKS_FILE.into()]).map(|name| (name, Site::OpeningDatabase));
    for (name, site) in segments.chain(others) {
        if dir.exists(&name)? {
            dir.open(name, Mode::Read)?.sync_and_drop_cache(site)?;
        }
    }
    Ok(())
}

impl Verifier<'_> {
    /// Runs a check. Damage goes in the report, and any other failure ends the run.
    fn attempt<T>(&mut self, check: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.setup.vm.check_stop()?;
        let finding = match check(self) {
            Ok(result) => return Ok(Some(result)),
            Err(StorageError::Damaged(finding) | StorageError::Refused(finding)) => finding,
            Err(
                unreadable @ (StorageError::Unreadable { .. }
                | StorageError::Io { operation: "read", .. }),
            ) => unreadable.to_string(),
            Err(error) => return Err(error),
        };
        list(&mut self.report.damage, finding);
        Ok(None)
    }

    fn database(&mut self, view: &View) -> Result<()> {
        let metadata = &view.metadata;
        (self.report.height, self.report.records) = (metadata.tip.height, metadata.records);
        let total = view.stored_blocks()?;
        view.headers(&BlockKey::default(), |block, row| {
            (self.progress)("checking blocks", self.report.blocks, total);
            self.report.blocks += 1;
            self.attempt(|verifier| verifier.block(view, &block, &row)).map(|_| Continue(()))
        })?;
        for block in view.side_blocks()? {
            let is_aside = !view.is_canonical(&block)? && view.stored(&block)?.is_some();
            ensure_sound!(is_aside, "side_blocks lists {block}, which is not a stored side block");
        }
        for block in view.redo_blocks()? {
            let is_valid_aside =
                !view.is_canonical(&block)? && view.header(&block)?.status == Status::Valid;
            self.counts.check_redo(view, &block, is_valid_aside)?;
        }
        self.attempt(|verifier| verifier.state(view))?;
        if let (_, Some(repair)) = newer_marks(read_marks(&self.setup.dir)?, view.marks()?) {
            list(&mut self.report.notes, format!("at the next start, {repair}"));
        }
        // After other damage the counts would only repeat it.
        if self.report.damage.is_empty() { self.counts.compare(view) } else { Ok(()) }
    }

    fn block(&mut self, view: &View, block: &BlockKey, row: &HeaderRow) -> Result<()> {
        let genesis = &self.setup.network.genesis;
        let (canonical, executed, parent) = (
            view.is_canonical(block)?,
            row.status == Status::Valid,
            BlockKey::parent_of(&row.header),
        );
        self.counts.add_block(canonical);
        row.check(
            block,
            &self.setup.network.chain_id,
            view.stored(&parent)?.map(|parent| parent.work),
        )?;
        ensure_sound!(
            view.find(&block.id)? == Some(*block),
            "the height stored for {block} is another block's"
        );
        ensure_sound!(
            !canonical || (executed && (block.height == 0 || view.is_canonical(&parent)?)),
            "canonical {block} is not valid, or does not follow the one before it"
        );
        if canonical
            && block.height > 0
            && let Err(error) = view.ancestry(&parent)?.check(genesis, &row.header, &block.id)
        {
            return Err(StorageError::Damaged(format!(
                "canonical {block} breaks a header rule: {error}"
            )));
        }
        if executed && block.height > 0 {
            let limits = match view.child_limits(genesis, &parent) {
                // A side branch may have lost the blocks below this one.
                Err(StorageError::Damaged(_)) if !canonical => None,
                limits => Some(limits?),
            };
            ensure_sound!(
                limits.is_none() || limits == Some(view.executed_limits(block)?),
                "the limits stored for {block} do not follow from the votes"
            );
        }
        if canonical && block.height > view.metadata.undo_pruned {
            self.counts.check_undo(view, block)?;
        }
        let location = view.location(block)?;
        let Some(body) = view.blocks.block(block, &location)? else {
            self.unreadable.insert(location);
            let place = format!(
                "{block}, in {} at offset {},",
                segment_name(location.file),
                location.offset
            );
            ensure_sound!(
                canonical,
                "{place} no longer reads back. It is on a side branch, and `ting reindex` drops it"
            );
            return Err(StorageError::Unreadable { block: place });
        };
        if executed {
            let mut history = History::default();
            history.add(&body);
            self.counts.check_executed(view, block, &history)?;
        }
        Ok(())
    }

    fn state(&mut self, view: &View) -> Result<()> {
        self.counts.check_state(view, |records| {
            (self.progress)("checking records", records, view.metadata.records);
            self.setup.vm.check_stop()
        })
    }

    /// Those that nothing can rebuild.
    fn small_files(&mut self) -> Result<()> {
        let dir = &self.setup.dir;
        let keys = list_keys(dir)?
            .into_iter()
            .map(|name| read_key(dir, &format!("{KEYS_DIR}/{name}.key")).map(drop));
        let deferred = check_deferred_file(dir).map_err(|error| match error {
            FileError::Malformed { path, cause } => {
                let cause = format!("{cause}. The next start sets it aside, and says what to do");
                FileError::Malformed { path, cause }
            }
            error => error,
        });
        for checked in keys.chain([deferred]) {
            match checked {
                Err(FileError::Storage(error)) => return Err(error),
                Err(malformed) => list(&mut self.report.damage, malformed.to_string()),
                Ok(_) => {}
            }
        }
        Ok(())
    }

    /// Looks between the frames that the database refers to, and after them.
    fn segments(&mut self, indexed: Option<u32>) -> Result<()> {
        let (dir, chain_id, block_files) =
            (&self.setup.dir, self.setup.network.chain_id, self.setup.block_files());
        let Numbered { segments: files, strays } = block_files.list(indexed)?;
        strays.iter().for_each(|file| list(&mut self.report.notes, describe_stray(dir, *file)));
        for (done, &file) in files.iter().enumerate() {
            (self.progress)("checking block files", done as u64, files.len() as u64);
            let (name, segment) = (segment_name(file), dir.open(segment_name(file), Mode::Read)?);
            if self.attempt(|_| SegmentHeader::check(&segment, &chain_id))?
                == Some(SegmentHeader::Lost)
            {
                list(&mut self.report.notes, format!("{name} has lost its header"));
            }
            let mut scan = block_files.scan(file, SEGMENT_HEADER_BYTES)?;
            let at = |offset| Location { file, offset, length: 0 };
            while let Some(found) = scan.read_next()? {
                self.setup.vm.check_stop()?;
                if let Found::Damage { offset, length, .. } = found
                    && self.unreadable.range(at(offset)..at(offset + length)).next().is_none()
                {
                    let note = format!(
                        "{name} has {length} bytes at offset {offset} that are no frame; nothing refers to them"
                    );
                    list(&mut self.report.notes, note);
                }
            }
        }
        Ok(())
    }

    /// Replays the canonical chain, which checks every receipt and root, and compares undo data.
    fn execute_again(&mut self, reader: &Reader) -> Result<()> {
        let view = reader.view()?;
        let (top, fork_height) = (view.metadata.tip, view.metadata.undo_pruned);
        let mut replay =
            Replay::start(self.setup, reader.clone(), ReplayJob { serial: 0, fork_height, top })?;
        while !replay.advance(&|| false)? {
            self.setup.vm.check_stop()?;
            (self.progress)("executing blocks", replay.height(), top.height);
        }
        let rebuilt = replay.finish();
        let replayed = rebuilt.reader().view()?;
        for height in fork_height + 1..=top.height {
            let block = view.canonical_at(height)?;
            ensure_sound!(
                undo_hash(&view, &block)? == undo_hash(&replayed, &block)?,
                "the undo data of {block} is not what executing it gives"
            );
        }
        Ok(())
    }
}

fn undo_hash(view: &View, block: &BlockKey) -> Result<Hash> {
    let mut hasher = hasher(Domain::Value);
    view.replaced_digests(block, |key, digest| {
        hasher.update(&encode(&(key, digest.map(|digest| digest.hash()))));
        Ok(Continue(()))
    })?;
    Ok(hasher.finalize().into())
}

fn list(findings: &mut Vec<String>, finding: String) {
    match findings.len() {
        ..FINDINGS_LISTED => findings.push(finding),
        FINDINGS_LISTED => findings.push("and more".into()),
        _ => {}
    }
}
