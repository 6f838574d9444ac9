//! Checking a durability log. It shares no logic with the code that it checks: `model` knows only
//! the log's lines, and `trace` only the system calls.

mod model;
mod trace;

use std::io::{self, BufRead, Read};

use serde::Serialize;

use crate::disk::{Line, Op};

/// No line of a log or a trace comes near this.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// Besides the segments, the files that keep what was acknowledged.
const KEPT: [&str; 3] = [DATABASE, MARKS, DEFERRED];
const DATABASE: &str = "chain.redb";
const MARKS: &str = "marks.json";
const DEFERRED: &str = "deferred.json";

#[derive(Debug, Default, Serialize)]
pub struct Audit {
    pub ok: bool,
    pub lines: u64,
    pub starts: u64,
    pub frames: u64,
    pub commits: u64,
    /// Of blocks, marks and transactions together.
    pub acknowledgements: u64,
    pub marks: u64,
    pub transactions: u64,
    /// The lines that were held against a trace.
    pub traced_lines: u64,
    pub notes: Vec<String>,
    /// What could not be checked.
    pub trusted: Vec<String>,
    /// The first line that breaks a rule.
    pub violation: Option<Violation>,
}

#[derive(Debug, Serialize)]
pub struct Violation {
    pub line: u64,
    pub rule: String,
}

impl Violation {
    fn at(line: u64, rule: impl ToString) -> Option<Self> {
        Some(Self { line, rule: rule.to_string() })
    }
}

/// `trace` is what `strace` wrote while the node ran.
pub fn audit(mut log: impl BufRead, trace: Option<&mut dyn BufRead>) -> io::Result<Audit> {
    let (mut audit, mut model) = (Audit::default(), model::Model::default());
    let (mut text, mut digests, mut torn) = (vec![], vec![], None);
    while audit.violation.is_none() && read_line(&mut log, &mut text)? {
        audit.lines += 1;
        let (line, earlier) = (serde_json::from_slice::<Line>(&text).ok(), torn.take());
        let follows_end = line.as_ref().is_none_or(|line| line.note.op == Op::Start);
        digests.extend(trace.is_some().then(|| (trace::digest(&text), follows_end)));
        let looks_torn = b"{\"seq\":".iter().zip(text.trim_ascii_end()).all(|(a, b)| a == b)
            || text.starts_with(&[0]);
        // Only a crash tears a line, so the next one is a start.
        let unreadable = |line| Violation::at(line, "it is not a line of a durability log");
        audit.violation = match (line, earlier) {
            (Some(line), _) if earlier.is_none() || line.note.op == Op::Start => {
                audit.notes.extend(earlier.map(|line| format!("line {line} was torn by a crash")));
                model
                    .replay(&mut audit, line)
                    .err()
                    .and_then(|rule| Violation::at(audit.lines, rule))
            }
            (_, Some(line)) => unreadable(line),
            _ if looks_torn => {
                torn = Some(audit.lines);
                None
            }
            _ => unreadable(audit.lines),
        };
    }
    audit.notes.extend(torn.map(|number| format!("the last line, {number}, is torn")));
    if audit.violation.is_none() && !model.has_proved {
        let rule = "the log has no commit or acknowledgement to check, so it proves nothing";
        audit.violation = Violation::at(audit.lines, rule);
    }
    audit.trusted.extend(model.trusted.iter().map(|(what, (line, count))| match count {
        1 => format!("{what} (line {line})"),
        _ => format!("{what} ({count} times, from line {line})"),
    }));
    if let Some(trace) = trace.filter(|_| audit.violation.is_none()) {
        trace::compare(trace, digests, &mut audit)?;
    }
    if audit.traced_lines < audit.lines {
        let lines = audit.lines - audit.traced_lines;
        audit.trusted.push(format!("that {lines} lines tell the truth: no trace covers them"));
    }
    audit.ok = audit.violation.is_none();
    Ok(audit)
}

fn read_line(input: &mut dyn BufRead, text: &mut Vec<u8>) -> io::Result<bool> {
    text.clear();
    Ok(input.take(MAX_LINE_BYTES).read_until(b'\n', text)? > 0)
}
