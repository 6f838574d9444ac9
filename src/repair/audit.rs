//! Checking a durability log against the order of writes. It shares no logic with the code that
//! it checks: it knows only the log's lines.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, Read};
use std::path::Path;

use serde::Serialize;

use crate::disk::{Line, Note, Op};
use crate::protocol::BlockId;

/// No line that the node writes comes near this.
const MAX_LINE_BYTES: u64 = 16 << 10;
/// redb makes a forced commit in two phases, each with its sync.
const SYNCS_PER_FORCED_COMMIT: u32 = 2;

#[derive(Debug, Default, Serialize)]
pub struct Audit {
    pub ok: bool,
    pub lines: u64,
    pub starts: u64,
    pub frames: u64,
    pub commits: u64,
    pub acknowledgements: u64,
    pub notes: Vec<String>,
    /// The first line that breaks a rule.
    pub violation: Option<Violation>,
}

#[derive(Debug, Serialize)]
pub struct Violation {
    pub line: u64,
    pub rule: String,
}

/// A segment's name and an offset in it. The names have a fixed width, so they sort as numbers do.
type Place = (String, u64);

/// What one process has done so far.
#[derive(Default)]
struct Run {
    /// The log begins in the middle of this run, so what came before is taken on trust.
    partial: bool,
    next_seq: u64,
    /// Files with unsynced changes, and the lowest offset of those.
    unsynced: BTreeMap<String, u64>,

    /// Segments whose names are not synced.
    unnamed: BTreeSet<String>,
    synced: BTreeSet<String>,
    /// What each thread has to sync next, after a rename or a truncation.
    owed: BTreeMap<String, String>,
    /// Where the frames end that no commit has indexed.
    uncommitted: BTreeMap<BlockId, Place>,
    cursor: Option<Place>,
    database_syncs: u32,
    commits: u64,
    stored_a_block: bool,
    /// For each file that was replaced: whether a forced commit has followed. `marks.json` may be a
    /// link, so its acknowledgement names it.
    replaced: BTreeMap<String, bool>,
}

pub fn audit(mut log: impl BufRead) -> io::Result<Audit> {
    let (mut audit, mut run, mut torn) = (Audit::default(), None::<Run>, None);
    let mut text = vec![];
    while audit.violation.is_none()
        && (&mut log).take(MAX_LINE_BYTES).read_until(b'\n', &mut text)? > 0
    {
        audit.lines += 1;
        let line = serde_json::from_slice::<Line>(&text).ok();
        let looks_torn = b"{\"seq\":".iter().zip(text.trim_ascii_end()).all(|(a, b)| a == b)
            || text.starts_with(&[0]);
        text.clear();
        // Only a crash tears a line, so the next one is a start.
        let unreadable = match (&line, torn.take()) {
            (Some(line), Some(number)) if line.note.op == Op::Start => {
                audit.notes.push(format!("line {number} was torn by a crash"));
                None
            }
            (_, Some(number)) => Some(number),
            (None, None) if !looks_torn => Some(audit.lines),
            _ => None,
        };
        if let Some(line) = unreadable {
            audit.violation =
                Some(Violation { line, rule: "it is not a line of a durability log".into() });
            break;
        }
        let Some(line) = line else {
            torn = Some(audit.lines);
            continue;
        };
        match line.note.op {
            Op::Start => (run, audit.starts) = (Some(Run::default()), audit.starts + 1),
            Op::Write => audit.frames += 1,
            Op::Commit => audit.commits += 1,
            Op::Ack => audit.acknowledgements += 1,
            _ => {}
        }
        let run = run.get_or_insert_with(|| {
            audit.notes.push(format!(
                "the log begins at seq {}, as after a rotation; earlier lines are not checked",
                line.seq
            ));
            Run {
                partial: true,
                next_seq: line.seq,
                commits: 1,
                stored_a_block: true,
                database_syncs: SYNCS_PER_FORCED_COMMIT,
                ..Run::default()
            }
        });
        audit.violation = run.check(line).err().map(|rule| Violation { line: audit.lines, rule });
    }
    audit.notes.extend(torn.map(|number| format!("the last line, {number}, is torn")));
    audit.ok = audit.violation.is_none();
    Ok(audit)
}

fn is_segment(file: &str) -> bool {
    file.starts_with("blocks/")
}

impl Run {
    fn check(&mut self, Line { seq, thread, note }: Line) -> Result<(), String> {
        let expected = std::mem::replace(&mut self.next_seq, seq.saturating_add(1));
        if seq != expected {
            return Err(format!("a gap: seq {seq} comes where {expected} should"));
        }
        let (file, offset) = (note.file.clone().unwrap_or_default(), note.offset.unwrap_or(0));
        if let Some(owed) =
            self.owed.remove(&thread).filter(|owed| note.op != Op::Sync || file != *owed)
        {
            return Err(format!("a rename or a truncation is not followed by a sync of {owed:?}"));
        }
        match note.op {
            Op::Start | Op::Found => {}
            Op::Open => {
                (self.cursor, self.commits, self.stored_a_block, self.database_syncs) =
                    (Some((file, offset)), 0, false, 0)
            }
            Op::Create => {
                if is_segment(&file) {
                    if let Some(last) =
                        self.unsynced.keys().find(|other| is_segment(other) && **other != file)
                    {
                        return Err(format!("{file:?} is begun before {last:?} is synced"));
                    }
                    self.unnamed.insert(file.clone());
                }
                self.unsynced.insert(file, 0);
            }
            Op::Write => {
                self.unsynced.entry(file.clone()).or_insert(offset);
                self.uncommitted.extend(
                    note.block.map(|block| {
                        (block, (file, offset.saturating_add(note.length.unwrap_or(0))))
                    }),
                );
            }
            Op::Truncate => _ = self.owed.insert(thread, file),
            Op::Sync => {
                self.unsynced.remove(&file);

                self.unnamed.retain(|_| file != "blocks");
                self.database_syncs =
                    self.database_syncs.saturating_add(file.contains(".redb").into());
                self.synced.insert(file);
            }
            Op::Rename => {
                if self.unsynced.contains_key(&file) {
                    return Err(format!("{file:?} is renamed before it is synced"));
                }
                let to = note.to.unwrap_or_default();
                self.replaced.insert(to.clone(), false);
                let dir =
                    Path::new(&to).parent().and_then(Path::to_str).filter(|dir| !dir.is_empty());
                self.owed.insert(thread, dir.unwrap_or(".").into());
            }
            Op::Commit => self.commit((file, offset), note.forced == Some(true))?,
            Op::Ack => self.acknowledge(&note)?,
        }
        Ok(())
    }

    fn commit(&mut self, cursor: Place, forced: bool) -> Result<(), String> {
        let before = self.cursor.replace(cursor.clone()).unwrap_or(cursor.clone());
        let behind =
            |file: &String, offset: u64| is_segment(file) && (file, offset) < (&cursor.0, cursor.1);
        if let Some((file, offset)) =
            self.unsynced.iter().find(|(file, offset)| behind(file, **offset))
        {
            return Err(format!(
                "the commit refers to {file:?} past offset {offset}, which is not synced"
            ));
        }
        if let Some(file) = self.unnamed.iter().find(|file| behind(file, 0)) {
            return Err(format!(
                "the commit refers to {file:?}, whose directory has not been synced since it was made"
            ));
        }
        let stores = cursor > before;
        if let Some(file) = [&cursor.0[..], "blocks"]
            .iter()
            .find(|file| stores && !self.partial && !self.synced.contains(**file))
        {
            return Err(format!(
                "the commit relies on {file:?}, which this process has never synced"
            ));
        }
        if forced && self.database_syncs < SYNCS_PER_FORCED_COMMIT {
            return Err("the commit is called forced, but the database was not synced for both of its phases".into());
        }
        let demands = [
            (self.commits == 0, "the first commit after opening"),
            (stores && !self.stored_a_block, "the commit of the first block after opening"),
            (cursor.0 > before.0, "the commit of a segment's first block"),
        ];
        if let Some((_, commit)) = demands.iter().find(|(applies, _)| *applies && !forced) {
            return Err(format!("{commit} is not forced"));
        }
        self.uncommitted.retain(|_, end| *end > cursor);
        self.replaced.values_mut().for_each(|already| *already |= forced);
        (self.commits, self.stored_a_block, self.database_syncs) =
            (self.commits + 1, self.stored_a_block || stores, 0);
        Ok(())
    }

    fn acknowledge(&mut self, note: &Note) -> Result<(), String> {
        match note.block {
            Some(block) if self.uncommitted.contains_key(&block) => Err(format!("block {block} is acknowledged before its commit")),
            Some(_) => Ok(()),
            None => match self.replaced.remove(note.file.as_deref().unwrap_or_default()) {
                Some(true) => Ok(()),
                None if self.partial => Ok(()),
                _ => Err("a change of marks is acknowledged before marks.json is replaced and a commit forced".into()),
            },
        }
    }
}
