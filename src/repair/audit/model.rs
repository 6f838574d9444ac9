//! What the disk is sure to hold after each line of a log, and whether recovery could get all
//! that was acknowledged from that alone. Times are line numbers.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{Audit, DATABASE, DEFERRED, KEPT, MARKS};
use crate::disk::{Line, Note, Op, Site};
use crate::protocol::BlockId;

const SEGMENT_HEADER_BYTES: u64 = 40;
/// The database's header is shorter than any of its pages.
const PAGE_BYTES: u64 = 4096;
const BEFORE_LOG: &str = "what was written before the log's first line";
const IN_PLACE: &str = "that no power cut came while a file was replaced in place";

/// A segment's number, and an offset in it.
type Place = (u32, u64);

#[derive(Default, Clone)]
struct File {
    changed: u64,
    synced: u64,
    /// When it got its name, and in which directory.
    named: Option<(u64, String)>,
    acknowledged: u64,
    /// Where the last write ended; 0 if it has since been cut.
    length: u64,
    /// The bytes that may no longer be written.
    kept_bytes: u64,
}

#[derive(Clone, Copy)]
struct Frame {
    end: u64,
    block: BlockId,
    /// When it was last written or found.
    seen: u64,
    /// A sync after this covers it.
    written: u64,
}

/// The database that a process has open.
#[derive(Default)]
struct Database {
    name: String,
    cursor: Place,
    /// The end of the furthest frame that it has indexed.
    indexed: Place,
    committed: u64,
    forced: u64,
    has_stored: bool,
    has_appended: bool,
    /// Since the last commit.
    syncs: u64,
    /// 1 once pages are synced, and 2 once the header has then been synced alone.
    phase: u8,
    unsynced_header: bool,
    unsynced_pages: bool,
}

/// What ends with a process.
#[derive(Default)]
struct Process {
    /// 0 if the log begins later. One that was killed may have made a change and not logged it, so
    /// anything counts as changed at this line.
    start: u64,
    next_seq: u64,

    database: Database,
    /// One that is being created, whose `open` line may give the name that it is to get.
    new_database: Option<String>,
    /// The cursor has passed the frames before this.
    passed: Place,
    /// Where the first frame was written, and where the next belongs.
    first_frame: Option<Place>,
    next_frame: Option<Place>,
    /// What each thread has to sync next, after a rename or a truncation.
    owed: HashMap<String, String>,
}

#[derive(Default)]
pub struct Model {
    now: u64,
    process: Process,
    files: HashMap<String, File>,
    /// The name in the data directory for each link's target.
    links: HashMap<String, String>,
    frames: BTreeMap<Place, Frame>,
    /// A commit has indexed the block files up to here, so nothing before it may change.
    kept: Place,
    /// The cursor that a power cut would leave in `chain.redb`, at the least.
    durable_cursor: Place,
    pub has_proved: bool,
    /// With the first line that needed it, and how many did.
    pub trusted: BTreeMap<&'static str, (u64, u64)>,
}

fn segment_name(number: u32) -> String {
    format!("blocks/{number:08}.dat")
}

fn segment(file: &str) -> Option<u32> {
    let number = file.strip_prefix("blocks/")?.strip_suffix(".dat")?.parse().ok()?;
    (segment_name(number) == file).then_some(number)
}

fn place(file: &str, offset: Option<u64>) -> Result<Place> {
    segment(file).zip(offset).context("it gives no segment and offset")
}

/// Without a trailing slash or a needless `./`.
fn normal(file: &str) -> String {
    let path: PathBuf = Path::new(file).components().collect();
    let path = path.strip_prefix(".").ok().filter(|rest| *rest != Path::new("")).unwrap_or(&path);
    path.to_string_lossy().into()
}

fn parent(file: &str) -> &str {
    Path::new(file).parent().and_then(Path::to_str).filter(|dir| !dir.is_empty()).unwrap_or(".")
}

impl Model {
    pub fn replay(&mut self, audit: &mut Audit, Line { seq, thread, note }: Line) -> Result<()> {
        self.now = audit.lines;
        if note.op == Op::Start {
            ensure!(
                note.version.is_some(),
                "Ting 0.1.0 wrote this, and logged too little to check; begin a new log"
            );
            self.process = Process { start: self.now, ..Process::default() };
            // A power cut may have taken these. Recovery says which it finds.
            self.frames.split_off(&self.kept);
        } else if self.now == 1 && seq > 0 {
            audit.notes.push(format!("the log begins at seq {seq}, as after a rotation"));
            let database = Database { name: DATABASE.into(), syncs: 2, phase: 2, ..<_>::default() };
            self.process = Process { next_seq: seq, database, ..Process::default() };
        } else if self.now == 1 {
            bail!("the first line of a process is not its start");
        }
        let process = &mut self.process;
        let expected = std::mem::replace(&mut process.next_seq, seq.saturating_add(1));
        ensure!(seq == expected, "a gap: seq {seq} comes where {expected} should");

        let file = note.file.as_deref().unwrap_or_default();
        // The `open` line that named the database was rotated away.
        if process.start == 0 && file.contains(".redb") && matches!(note.op, Op::Modify | Op::Sync)
        {
            process.database.name = file.into();
        }
        if let Some(owed) = process.owed.remove(&thread) {
            let is_paid = note.op == Op::Sync && file == owed;
            ensure!(is_paid, "a rename or a truncation is not followed by a sync of {owed:?}");
        }
        let file = &self.links.get(file).cloned().unwrap_or_else(|| normal(file));
        audit.starts += u64::from(note.op == Op::Start);
        audit.frames += u64::from(note.op == Op::Write);
        audit.commits += u64::from(note.op == Op::Commit);
        audit.acknowledgements += u64::from(note.op == Op::Ack);
        audit.marks += u64::from(note.op == Op::Ack && file == MARKS);
        audit.transactions += u64::from(note.op == Op::Ack && file == DEFERRED);
        match note.op {
            Op::Start => {}
            Op::Open => self.open(place(file, note.offset)?, note.to)?,
            Op::Create => self.create(file)?,
            Op::Write | Op::Found => self.frame(file, &note)?,
            Op::Modify | Op::Resize => self.modify(file, &note)?,
            Op::Sync => self.sync(file, note.site),
            Op::Truncate => {
                self.destroy(file, place(file, note.offset)?.1)?;
                self.file(file).changed = self.now;
                self.process.owed.insert(thread, file.into());
            }
            Op::Rename => self.rename(file, &note, thread)?,
            // From here on the database passes for closed.
            Op::Remove if file == "chain.redb.open" => {
                let changed = self.file(DATABASE).changed;
                ensure!(self.is_synced(DATABASE, changed), "the database is closed, and not synced")
            }
            Op::Remove => self.destroy(file, 0).map(|()| self.remove(file))?,
            Op::Commit => self.commit(place(file, note.offset)?, &note)?,
            Op::Ack if note.block.is_some() => self.acknowledge_block(file, &note)?,
            Op::Ack => self.acknowledge_file(file)?,
        }
        Ok(())
    }

    fn trust(&mut self, what: &'static str) {
        self.trusted.entry(what).or_insert((self.now, 0)).1 += 1;
    }

    fn file(&mut self, name: &str) -> &mut File {
        self.files.entry(name.into()).or_default()
    }

    fn is_synced(&self, name: &str, since: u64) -> bool {
        self.files.get(name).map_or(0, |file| file.synced) >= since
    }

    /// Whether this process has synced all that the file holds.
    fn is_clean(&self, name: &str) -> bool {
        let changed = self.files.get(name).map_or(0, |file| file.changed);
        self.is_synced(name, changed.max(self.process.start))
    }

    /// Fails unless a power cut would leave the file's name, and what was written up to `since`.
    fn require(&self, name: &str, since: u64) -> Result<()> {
        ensure!(self.is_synced(name, since), "it relies on bytes of {name:?} that are not synced");
        let named = self.files.get(name).and_then(|file| file.named.as_ref());
        let is_named = self.is_synced(parent(name), self.process.start)
            && named.is_none_or(|(since, dir)| self.is_synced(dir, *since));
        ensure!(is_named, "it relies on {name:?}, whose directory is not synced");
        Ok(())
    }

    /// Fails unless the file can be spared from `offset` on.
    fn destroy(&self, name: &str, offset: u64) -> Result<()> {
        let last = self.frames.last_key_value().map(|(start, frame)| (start.0, frame.end));
        let is_needed = match segment(name) {
            Some(number) => (number, offset) < self.kept.max(last.unwrap_or_default()),
            None => KEPT.contains(&name) || ["genesis.json", "blocks", "."].contains(&name),
        };
        ensure!(!is_needed, "it destroys what {name:?} has to keep, from offset {offset}");
        Ok(())
    }

    fn remove(&mut self, name: &str) {
        self.files.remove(name);
        // Or it would pass for one that is older than the log.
        if segment(name).is_some() {
            self.file(name).named = Some((u64::MAX, parent(name).into()));
        }
    }

    /// No rename can replace a mount, so that is overwritten while its new contents lie beside it.
    fn has_copy(&self, name: &str) -> bool {
        let copy = format!("{name}.new");
        self.files.get(&copy).is_some_and(|copy| copy.length > 0 || self.process.start == 0)
            && self.is_clean(&copy)
    }

    fn create(&mut self, name: &str) -> Result<()> {
        let mut named = Some((self.now, parent(name).into()));
        let is_closed = name == DATABASE && self.process.database.name != name;
        if is_closed || ([MARKS, DEFERRED].contains(&name) && self.has_copy(name)) {
            self.trust(IN_PLACE);
            named = self.file(name).named.take();
            if is_closed {
                // The open one is copied here. With none open, that is a copy which a crash cut
                // short, or else the file stays empty until it is replaced.
                let Database { name, cursor, .. } = &self.process.database;
                if !name.is_empty() {
                    self.durable_cursor = *cursor;
                } else if !self.files.contains_key("chain.redb.new") {
                    self.durable_cursor = (u32::MAX, u64::MAX);
                }
            }
        } else {
            self.destroy(name, 0)?;
        }
        if name == self.process.database.name {
            self.process.database = Database::default();
        }
        if let Some(number) = segment(name) {
            let last = self.process.next_frame.map(|next| next.0).or(number.checked_sub(1));
            if let Some(last) = last.map(segment_name).filter(|last| last != name) {
                ensure!(self.is_clean(&last), "{name:?} is begun before {last:?} is synced");
            }
            self.process.next_frame = Some((number, SEGMENT_HEADER_BYTES));
        }
        *self.file(name) = File { changed: self.now, named, ..File::default() };
        Ok(())
    }

    fn modify(&mut self, name: &str, note: &Note) -> Result<()> {
        let offset = note.offset.context("it gives no offset")?;
        let end = offset.saturating_add(note.length.unwrap_or(0));
        // A power cut can take the log's last lines, and with them a replacement by a shorter file.
        let (start, file) = (self.process.start, self.file(name));
        if name == DEFERRED && file.changed < start && (1..file.kept_bytes).contains(&offset) {
            file.kept_bytes = offset;
            self.trust("that deferred.json is shorter because it was replaced outside the log");
        }
        let (database, is_resize) = (&mut self.process.database, note.op == Op::Resize);
        if name == database.name && !is_resize {
            database.unsynced_header |= offset == 0;
            database.unsynced_pages |= end >= PAGE_BYTES || note.writes != Some(1);
        }
        let is_recovering = database.committed == 0;
        let is_harmless = match name {
            _ if name == DATABASE || name == database.name => !is_resize || offset > PAGE_BYTES,
            MARKS => self.has_copy(name),
            DEFERRED if is_resize && !self.has_copy(name) => false,
            DEFERRED => offset >= self.file(name).kept_bytes,
            _ if segment(name).is_none() => true,
            _ => {
                let file = self.file(name);
                let is_new = file.named.as_ref().is_some_and(|named| named.0 == file.changed);
                if !is_new {
                    self.trust("that a segment had lost its header when that was written again");
                }
                (is_new || is_recovering) && !is_resize && end <= SEGMENT_HEADER_BYTES
            }
        };
        if name == MARKS {
            self.trust(IN_PLACE);
        }
        ensure!(is_harmless, "it destroys what {name:?} has to keep, from offset {offset}");
        let (now, file) = (self.now, self.file(name));
        let uncut = if offset < file.length { 0 } else { file.length };
        (file.changed, file.length) = (now, if is_resize { uncut } else { end });
        Ok(())
    }

    fn sync(&mut self, name: &str, site: Option<Site>) {
        self.file(name).synced = self.now;
        let database = &mut self.process.database;
        if site == Some(Site::Database) {
            self.process.new_database = name.ends_with(".new").then(|| name.into());
        }
        if name == database.name {
            database.phase = match (database.unsynced_header, database.unsynced_pages) {
                (true, true) => 1,
                (true, false) if database.phase > 0 => 2,
                (_, pages) => database.phase.max(pages.into()),
            };
            (database.unsynced_header, database.unsynced_pages) = (false, false);
            database.syncs += 1;
        }
    }

    fn rename(&mut self, from: &str, note: &Note, thread: String) -> Result<()> {
        let to = &normal(note.to.as_deref().context("it gives no new name")?)[..];
        let name = &note.link.as_deref().map_or(to.into(), normal)[..];
        if name != to {
            self.destroy(to, 0)?;
        }
        let is_its_copy = ![MARKS, DEFERRED].contains(&name) || from == format!("{to}.new");
        ensure!(is_its_copy, "{name:?} is replaced by {from:?}");
        if from == DEFERRED && to.starts_with("deferred.json.corrupt") {
            self.trust("that deferred.json was damaged from outside when it was set aside");
        } else {
            self.destroy(from, 0)?;
        }
        let (file, is_kept) = (self.file(from).clone(), KEPT.contains(&name));
        let is_synced = if is_kept { self.is_clean(from) } else { file.synced >= file.changed };
        ensure!(is_synced, "{from:?} is renamed before it is synced");
        let is_known_empty = self.process.start > 0 && file.length == 0;
        ensure!(!is_kept || !is_known_empty, "{name:?} is replaced by nothing");
        if name == DATABASE {
            let database = std::mem::take(&mut self.process.database);
            let is_built = database.name == from || self.process.start == 0;
            ensure!(is_built, "{name:?} is replaced by a file that is not the open database");
            self.durable_cursor = database.cursor;
        } else if !is_kept {
            self.destroy(name, 0)?;
        }
        self.remove(from);
        let named = Some((self.now, parent(to).into()));
        *self.file(name) = File { named, kept_bytes: file.length, ..file };
        self.links.extend(is_kept.then(|| (to.into(), name.into())));
        self.process.owed.insert(thread, parent(to).into());
        Ok(())
    }

    fn frame(&mut self, name: &str, note: &Note) -> Result<()> {
        let start = place(name, note.offset)?;
        let end = note.length.and_then(|length| start.1.checked_add(length));
        let (end, block) = end.filter(|end| *end > start.1).zip(note.block).context("no frame")?;
        let mut written = self.now;
        if note.op == Op::Write {
            self.destroy(name, start.1)?;
            self.process.first_frame.get_or_insert(start);
            let next = self.process.next_frame.replace((start.0, end)).unwrap_or(start);
            ensure!(start == next, "the frame does not follow the last, which ends at {}", next.1);

            (self.file(name).changed, self.process.database.has_appended) = (self.now, true);
        } else {
            ensure!(!self.process.database.has_appended, "a frame is found after recovery");
            written = self.process.start;
            let before = self.frames.range(..(start.0, end)).next_back();
            if let Some((at, other)) = before.filter(|(at, other)| (at.0, other.end) > start) {
                let is_same = (*at, other.end, other.block) == (start, end, block);
                ensure!(is_same, "a frame is found where block {} was", other.block);
                written = written.max(other.written);
            }
        }
        self.frames.insert(start, Frame { end, block, seen: self.now, written });
        Ok(())
    }

    /// Fails unless the frame is durable, and this process knows what it holds.
    fn require_frame(&self, start: Place, frame: &Frame) -> Result<()> {
        let block = frame.block;
        ensure!(frame.seen > self.process.start, "recovery has not found block {block} again");
        self.require(&segment_name(start.0), frame.written)
    }

    fn frame_ending(&self, end: Place) -> Option<(&Place, &Frame)> {
        self.frames.range(..end).next_back().filter(|(at, frame)| (at.0, frame.end) == end)
    }

    /// Whether the frame that ends here came before the log's first line.
    fn is_before_log(&self, end: Place) -> bool {
        self.process.start == 0 && self.process.first_frame.is_none_or(|first| end <= first)
    }

    fn open(&mut self, cursor: Place, name: Option<String>) -> Result<()> {
        let name = self.process.new_database.take().or(name).context("it names no database")?;
        let (last, old) = (self.frames.range(..cursor).next_back(), &self.process.database.name);
        let is_left = name == DATABASE && old.ends_with(".new") && self.files.contains_key(old);
        ensure!(!is_left, "the database is opened before {old:?} has got its name");
        let is_inside = last.is_some_and(|(at, last)| (at.0, last.end) > cursor);
        ensure!(!is_inside, "the cursor is inside a frame");
        if name == DATABASE {
            ensure!(cursor >= self.durable_cursor, "it opens behind its last forced commit");
            let file = self.file(&segment_name(cursor.0));
            let is_synced = file.synced >= file.changed || cursor <= self.kept;
            ensure!(is_synced, "the cursor is past bytes that are not synced");
            self.durable_cursor = cursor;
        }
        if name == DATABASE && cursor > self.kept {
            if self.frame_ending(cursor).is_none() {
                self.trust("the frames before the cursor that the database opened with");
            }
            self.kept = cursor;
        }
        self.process.database = Database { name, cursor, indexed: cursor, ..Database::default() };
        Ok(())
    }

    fn commit(&mut self, cursor: Place, note: &Note) -> Result<()> {
        let mut old = std::mem::take(&mut self.process.database);
        let (forced, is_new) = (note.forced == Some(true), old.name.ends_with(".new"));
        let indexed =
            note.indexed.as_ref().map_or(Ok(cursor), |(file, at)| place(file, Some(*at)))?;
        let (stores, is_whole) = (indexed > old.indexed, self.process.start > 0);
        ensure!(!old.name.is_empty(), "no database is open");
        ensure!(cursor >= old.cursor && indexed >= old.indexed.max(cursor), "the cursor goes back");
        let is_at_frame = self.frames.contains_key(&cursor) || self.frame_ending(cursor).is_some();
        let is_known = [old.cursor, indexed].contains(&cursor) || self.is_before_log(cursor);
        ensure!(is_at_frame || is_known, "the cursor is not at a frame");
        match self.frame_ending(indexed).filter(|(_, last)| last.seen > self.process.start) {
            Some((at, last)) if stores => self.require_frame(*at, last)?,
            // A new database begins with genesis, which may be older than the log.
            _ if !stores || (is_new && !old.has_stored) => {}
            _ if self.is_before_log(indexed) => self.trust(BEFORE_LOG),

            _ => bail!("it indexes up to offset {}, where no frame is known to end", indexed.1),
        }
        // Recovery never again looks behind the cursor.
        if old.name == DATABASE {
            let from = old.cursor.max(self.process.passed).min(cursor);
            let mut passed = self.frames.range(from..cursor);
            passed.try_for_each(|(at, frame)| self.require_frame(*at, frame))?;
            self.process.passed = self.process.passed.max(cursor);
            self.durable_cursor = if forced { cursor } else { self.durable_cursor };
        }
        if old.name == DATABASE && stores {
            self.require(DATABASE, 0)?;
        }
        // Pages may follow the header's sync: redb has by then begun its next commit.
        let is_true = !forced || (old.syncs >= 2 && old.phase == 2 && !old.unsynced_header);
        ensure!(is_true, "it is called forced, but its pages and then its header were not synced");
        for (applies, commit) in [
            (is_whole && old.committed == 0, "the first commit after opening"),
            (is_whole && stores && !old.has_stored, "the commit of the first block after opening"),
            (old.committed > 0 && indexed.0 > old.indexed.0, "a segment's first commit"),
        ] {
            ensure!(forced || !applies, "{commit} is not forced");
        }
        self.has_proved |= !self.is_before_log(indexed);
        // Creation may still start over.
        self.kept = if is_new { self.kept } else { self.kept.max(indexed) };
        (old.committed, old.syncs, old.phase) = (self.now, 0, 0);
        old.forced = if forced { self.now } else { old.forced };
        old.has_stored |= stores;
        self.process.database = Database { cursor, indexed, ..old };
        Ok(())
    }

    fn acknowledge_block(&mut self, name: &str, note: &Note) -> Result<()> {
        let block = note.block.context("it gives no block")?;
        let start = place(name, note.offset)?;
        let end = start.1.saturating_add(note.length.context("it gives no length")?);
        let (database, frame) = (&self.process.database, self.frames.get(&start));
        let is_committed = database.committed > frame.map_or(0, |frame| frame.seen)
            && (start.0, end) <= database.indexed;
        match frame.filter(|frame| (frame.block, frame.end) == (block, end)) {
            Some(frame) => self.require_frame(start, frame)?,
            // Its commit may be before the log too.
            None if self.is_before_log((start.0, end)) => {
                self.trust(BEFORE_LOG);
                return Ok(());
            }
            None => bail!("block {block} is acknowledged, but is not written at that place"),
        }
        ensure!(is_committed, "block {block} is acknowledged before its commit");
        self.has_proved = true;
        Ok(())
    }

    fn acknowledge_file(&mut self, name: &str) -> Result<()> {
        let (file, process) = (self.file(name).clone(), &self.process);
        let (named, before) =
            (file.named.map_or(0, |named| named.0), file.acknowledged.max(process.start));
        let (changed, forced) = (named.max(file.changed), process.database.forced);
        // If it is a link, no `rename` line of a rotated log need say so.
        let is_marks = name == MARKS || process.start == 0;
        let (is_done, steps) = match name {
            DEFERRED => (
                file.changed > before.max(named) && file.length > file.kept_bytes,
                "a line is appended to deferred.json",
            ),
            _ if !is_marks => bail!("it acknowledges no block, mark or transaction"),
            _ => (
                changed > before && forced > changed && (file.length > 0 || process.start == 0),
                "marks.json is replaced and a commit forced",
            ),
        };
        if before.max(changed) == 0 {
            self.trust(BEFORE_LOG);
        } else {
            ensure!(is_done, "it acknowledges before {steps}");
            self.require(name, file.changed)?;
            self.has_proved = true;
        }
        (self.file(name).acknowledged, self.file(name).kept_bytes) = (self.now, file.length);
        Ok(())
    }
}
