//! Holding a log against the output of `strace -f -y -xx`. The trace has the log's own writes, so
//! each line must follow the call that it tells of, in the same thread. With `-xx` every path and
//! string is in hex, and so has no punctuation.

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{Audit, DATABASE, KEPT, Violation, read_line};
use crate::disk::{Line, Note, Op};

/// Parts of the names of the calls that change no byte and no name.
const HARMLESS: &str = "read stat seek fadvise flock fcntl close getdents access mkdir chmod";

/// A call that changes a file or syncs it.
#[derive(Debug, PartialEq)]
enum Call {
    Create,
    Frames(Range<u64>),
    Sync,
    SetLength(u64),
    Rename(PathBuf),
    Remove,
}

/// Writes that no `modify` line has told of yet.
#[derive(Default)]
struct Writes {
    /// Their number and bytes, for each thread.
    by_thread: HashMap<u32, (u64, u64)>,
    /// Those that raced the last line.
    late: (u64, u64),
    lowest: Option<u64>,
}

#[derive(Default)]
struct Trace {
    now: u64,
    /// Of the lines that the node logged.
    digests: Vec<[u8; 16]>,
    /// The directory in which each thread last opened `lock`, and the one of the node that logs.
    locked: HashMap<u32, PathBuf>,
    root: Option<PathBuf>,

    /// The path that was asked for, by descriptor; and by real path, for the files that matter.
    opened: HashMap<String, PathBuf>,
    /// For each thread, a call that has begun and when, and one that it has yet to log.
    unfinished: HashMap<u32, (String, u64)>,
    unlogged: HashMap<u32, (PathBuf, Call, u64)>,
    writes: HashMap<PathBuf, Writes>,
    /// When a change to a file was last logged. After a failed sync, no other counts.
    changed: HashMap<PathBuf, u64>,
    /// Or it stopped after a failure.
    was_killed: bool,
}

pub fn digest(line: &[u8]) -> [u8; 16] {
    let hash = blake3::hash(line.trim_ascii_end());
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// `log` has the digest of each line, and whether a process ends before it. It may have other
/// processes before and after those traced.
pub fn compare(
    input: &mut dyn BufRead,
    log: Vec<([u8; 16], bool)>,
    audit: &mut Audit,
) -> io::Result<()> {
    let (log, ends): (Vec<_>, Vec<_>) = log.into_iter().unzip();
    let (mut trace, mut text, mut outcome) = (Trace::default(), vec![], Ok(()));
    while outcome.is_ok() && read_line(input, &mut text)? {
        trace.now += 1;
        outcome = trace.read(&String::from_utf8_lossy(&text));
    }
    outcome = outcome.and_then(|()| trace.end(&mut audit.trusted));
    let find = |lines: usize| {
        memchr::memmem::find(log.as_flattened(), trace.digests[..lines].as_flattened())
    };
    let counts: Vec<_> = (1..=trace.digests.len()).collect();
    let matched = counts.partition_point(|lines| find(*lines).is_some());
    let end = (find(matched).unwrap_or(0) / 16 + matched) as u64;
    audit.traced_lines = matched as u64;
    audit.violation = match outcome {
        _ if matched < counts.len() => Violation::at(end + 1, "the trace shows another line here"),
        Err(rule) => Violation::at(end.max(1), format!("{rule} (line {} of the trace)", trace.now)),
        // A kill may hide the last write of the log from the trace.
        Ok(())
            if ends.iter().skip(end as usize).take_while(|ends| !**ends).count()
                > trace.was_killed.into() =>
        {
            Violation::at(end + 1, "the trace ends before this line")
        }
        Ok(()) => None,
    };
    Ok(())
}

/// The bytes of `"\x2f\x74"`, or of the path in `5<\x2f\x74>`.
fn unhex(argument: &str) -> Option<String> {
    let bytes = const_hex::decode(argument.split(['"', '<', '>']).nth(1)?.replace("\\x", ""));
    Some(String::from_utf8_lossy(&bytes.ok()?).into())
}

impl Trace {
    /// The name of a file whose every change must be in the log.
    fn guarded<'a>(&self, path: &'a Path) -> Option<&'a str> {
        let name = path.strip_prefix(self.root.as_ref()?).ok()?.to_str()?;
        let is_kept = KEPT.contains(&name.strip_suffix(".new").unwrap_or(name));
        (is_kept || Path::new(name).starts_with("blocks")).then_some(name)
    }

    fn path(&self, argument: &str) -> Option<PathBuf> {
        let shown = unhex(argument)?;
        let opened = self.opened.get(&shown).or(self.opened.get(argument));
        Some(opened.cloned().unwrap_or(shown.into()))
    }

    fn read(&mut self, text: &str) -> Result<()> {
        let split =
            text.split_once(' ').and_then(|(id, rest)| Some((id.parse().ok()?, rest.trim())));
        let (thread, text) = split.context("the trace is not from `strace -f -o`")?;
        if let Some(begun) = text.strip_suffix(" <unfinished ...>") {
            self.unfinished.insert(thread, (begun.into(), self.now));
        } else if let Some((_, rest)) = text.split_once(" resumed>") {
            let (begun, when) =
                self.unfinished.remove(&thread).context("a call has no beginning")?;
            self.call(thread, &(begun + rest), when)?;
        } else if text.starts_with("+++") || text.starts_with("---") {
            self.was_killed |= text.starts_with("+++") && !text.contains("exited with 0");
        } else {
            self.call(thread, text, self.now)?;
        }
        Ok(())
    }

    fn call(&mut self, thread: u32, text: &str, began: u64) -> Result<()> {
        let parts = text
            .rsplit_once(" = ")
            .and_then(|(call, result)| Some((call.split_once('(')?, result)));
        let ((name, arguments), result) = parts.context("it is no system call")?;
        let arguments: Vec<_> = arguments.trim_end_matches([' ', ')']).split(", ").collect();
        let number = |index: usize| arguments.get(index).and_then(|text| text.parse::<u64>().ok());
        let mut paths = arguments
            .iter()
            .filter(|text| !text.starts_with("AT_FDCWD"))
            .filter_map(|text| self.path(text));
        let Some(path) = paths.next() else { return Ok(()) };
        let (second, guarded) = (paths.next(), self.guarded(&path).map(String::from));
        let call = match name {
            // The process was killed in the call.
            _ if result.starts_with('?') => return Ok(()),
            "fsync" | "fdatasync" if result.starts_with('-') => {
                self.changed.insert(path, u64::MAX);
                return Ok(());
            }
            _ if result.starts_with('-') => return Ok(()),
            "write" if guarded.is_none() => {
                let line = arguments.get(1).and_then(|text| unhex(text)).unwrap_or_default();
                return if line.starts_with("{\"seq\":") {
                    self.line(thread, &line)
                } else {
                    Ok(())
                };
            }
            "open" | "openat" => {
                if path.ends_with("lock") {
                    self.locked.insert(thread, path.with_file_name(""));
                }
                self.opened.extend(
                    unhex(result).filter(|_| guarded.is_some()).map(|real| (real, path.clone())),
                );
                self.opened.insert(result.into(), path.clone());
                if !text.contains("O_TRUNC") {
                    return Ok(());
                }
                Call::Create
            }
            "pwrite64" => {
                let (offset, bytes) =
                    number(3).zip(result.parse().ok()).context("a write has no place")?;
                if offset > 0 && guarded.is_some_and(|name| name.starts_with("blocks")) {
                    Call::Frames(offset..offset.saturating_add(bytes))
                } else {
                    let writes = self.writes.entry(path).or_default();
                    let own = writes.by_thread.entry(thread).or_default();
                    *own = (own.0 + 1, own.1.saturating_add(bytes));
                    writes.lowest = Some(writes.lowest.unwrap_or(offset).min(offset));
                    return Ok(());
                }
            }
            "fsync" | "fdatasync" => Call::Sync,
            "ftruncate" => Call::SetLength(number(1).context("a truncation has no length")?),
            "rename" | "renameat" | "renameat2" => Call::Rename(second.unwrap_or_default()),
            "unlink" | "unlinkat" | "rmdir" => Call::Remove,
            _ => {
                let touches =
                    [Some(path), second].iter().flatten().any(|path| self.guarded(path).is_some());
                let is_harmless = !touches || HARMLESS.split(' ').any(|part| name.contains(part));
                ensure!(is_harmless, "the log hides a call of {name:?}");
                return Ok(());
            }
        };
        match self.unlogged.insert(thread, (path, call, began)) {
            Some(earlier) if self.must_be_logged(&earlier) => bail!(hidden(&earlier)),
            _ => Ok(()),
        }
    }

    fn must_be_logged(&self, (path, call, _): &(PathBuf, Call, u64)) -> bool {
        match call {
            Call::Sync => false,
            Call::Rename(to) if self.guarded(to).is_some() => true,

            _ => self.guarded(path).is_some(),
        }
    }

    fn line(&mut self, thread: u32, text: &str) -> Result<()> {
        let Line { note, .. } =
            serde_json::from_str(text).context("a line is cut short; raise -s")?;
        self.digests.push(digest(text.as_bytes()));
        if note.op == Op::Start {
            self.root = self.locked.remove(&thread);
        }
        let root = self.root.as_ref().context("the trace lacks the node's start")?;
        let full = |name: &Option<String>| root.join(name.as_deref().unwrap_or_default());
        let (path, offset) = (full(&note.file), note.offset.unwrap_or(0));
        let is_plain = self.guarded(&path).is_none_or(|name| Some(name) == note.file.as_deref());
        ensure!(is_plain, "it gives {path:?} another name");
        let told = match note.op {
            Op::Create => Call::Create,
            Op::Write => Call::Frames(offset..offset.saturating_add(note.length.unwrap_or(0))),
            Op::Sync => Call::Sync,
            Op::Truncate | Op::Resize => Call::SetLength(offset),
            Op::Rename => {
                // As `path` gave it: the target of a link goes by the link's name.
                let to = full(&note.to);
                Call::Rename(self.opened.get(&*to.to_string_lossy()).cloned().unwrap_or(to))
            }
            Op::Remove => Call::Remove,
            Op::Modify => return self.modify(thread, path, &note),
            Op::Start | Op::Open | Op::Found | Op::Commit | Op::Ack => {
                let call = self.unlogged.remove(&thread).filter(|call| self.must_be_logged(call));
                ensure!(call.is_none(), call.as_ref().map(hidden).unwrap_or_default());
                let relied_on =
                    if note.op == Op::Commit { full(&Some(DATABASE.into())) } else { path };
                return self.check_writes(thread, &relied_on);
            }
        };
        let made = self.unlogged.remove(&thread).filter(|made| made.0 == path);
        let (_, made, began) =
            made.with_context(|| format!("no call on {path:?} comes before it"))?;
        match (&told, &made) {
            // Neighbouring frames share a call.
            (Call::Frames(told), Call::Frames(made))
                if told.start == made.start && told.end < made.end =>
            {
                self.unlogged
                    .insert(thread, (path.clone(), Call::Frames(told.end..made.end), began));
            }
            _ => ensure!(told == made, "it tells of {told:?}, but the call was {made:?}"),
        }
        let changed = self.changed.entry(path.clone()).or_default();
        match told {
            Call::Sync => {
                ensure!(*changed < began, "the sync began too early, or follows one that failed")
            }
            Call::SetLength(_) => return Ok(()),
            Call::Create => *changed = self.now,
            _ => *changed = self.now.max(*changed),
        }
        self.check_writes(thread, &path)
    }

    /// Fails if the thread has written to the file, and the log has not said so.
    fn check_writes(&self, thread: u32, path: &Path) -> Result<()> {
        let has_written =
            self.writes.get(path).is_some_and(|writes| writes.by_thread.contains_key(&thread));
        ensure!(!has_written, "the log hides a write to {path:?}");
        Ok(())
    }

    fn modify(&mut self, thread: u32, path: PathBuf, note: &Note) -> Result<()> {
        let Writes { by_thread, late, lowest } = self.writes.remove(&path).unwrap_or_default();
        let all =
            by_thread.values().fold(late, |sum, own| (sum.0 + own.0, sum.1.saturating_add(own.1)));
        let left = all
            .0
            .checked_sub(note.writes.unwrap_or(0))
            .zip(all.1.checked_sub(note.length.unwrap_or(0)));
        // Each other thread may have finished one write that it has yet to count.
        let others = by_thread.keys().filter(|other| **other != thread).count() as u64 + late.0;
        let left = left.filter(|left| match left.0 {
            0 => left.1 == 0 && (late.0 > 0 || lowest == note.offset),
            writes => writes <= others,
        });
        let late =
            left.with_context(|| format!("{path:?} had {} writes, of {} bytes", all.0, all.1))?;
        self.writes.insert(path.clone(), Writes { late, ..Writes::default() });
        self.changed.entry(path).and_modify(|when| *when = self.now.max(*when)).or_insert(self.now);
        Ok(())
    }

    /// A kill may come between a call and its line.
    fn end(&self, trusted: &mut Vec<String>) -> Result<()> {
        ensure!(
            !self.digests.is_empty(),
            "the trace has no line of a log; docs/audit.md gives the command"
        );
        let calls = self.unlogged.values().filter(|call| self.must_be_logged(call)).map(hidden);
        let writes = self.writes.iter().filter(|(path, writes)| {
            (writes.late.0 > 0 || writes.lowest.is_some()) && self.guarded(path).is_some()
        });
        for rule in
            calls.chain(writes.map(|(path, _)| format!("the log hides a write to {path:?}")))
        {
            ensure!(self.was_killed, rule);
            trusted.push(format!("that only a sudden end is why {rule}"));
        }
        Ok(())
    }
}

fn hidden((path, call, _): &(PathBuf, Call, u64)) -> String {
    format!("the log hides {call:?} on {path:?}")
}
