//! Log lines and errors on standard error. `TING_LOG` chooses which lines.
//!
//! A running node writes them from a thread of its own, so that a reader who stops reading holds up
//! nothing else. Lines that then find no room are dropped, and counted.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use crossbeam::channel::{Sender, bounded};
use log::Level;

use super::output::printable;

const WAITING_LINES: usize = 4_096;
/// How long the last lines may keep the process from ending.
const LAST_LINES_TIME: Duration = Duration::from_secs(1);

enum Item {
    Line(Vec<u8>),
    /// Answered once all before it is written.
    Flush(Sender<()>),
}

static WRITER: OnceLock<Sender<Item>> = OnceLock::new();
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

/// The journal adds its own time, and takes a priority. Children inherit the variable, so it
/// counts only if it names this very stream.
static GOES_TO_JOURNAL: LazyLock<bool> = LazyLock::new(|| {
    let stream = rustix::fs::fstat(io::stderr());
    let stream = stream.map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
    std::env::var("JOURNAL_STREAM").is_ok_and(|journal| stream == Ok(journal))
});

/// Takes one whole line at a time.
struct Lines;

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match WRITER.get().map(|writer| writer.try_send(Item::Line(line.into()))) {
            Some(sent) => _ = DROPPED_LINES.fetch_add(sent.is_err().into(), Ordering::Relaxed),
            None => io::stderr().write_all(line)?,
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(default_filter: &str) {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("TING_LOG", default_filter))
        .format(move |out, record| {
            // Parts of a message may be a peer's or a program's, and must not forge a line.
            let message = printable(&record.args().to_string()).replace('\n', "\\n");
            match *GOES_TO_JOURNAL {
                true => writeln!(out, "<{}>{message}", priority(record.level())),
                false => writeln!(out, "[{} {:<5}] {message}", out.timestamp(), record.level()),
            }
        })
        .target(env_logger::Target::Pipe(Box::new(Lines)))
        .init();
}

/// From here on, no thread waits for standard error.
pub fn detach() -> io::Result<()> {
    let (sender, items) = bounded(WAITING_LINES);
    std::thread::Builder::new().name("log".into()).spawn(move || {
        for item in &items {
            match item {
                Item::Line(line) => _ = io::stderr().write_all(&line),
                Item::Flush(done) => _ = done.send(()),
            }
            if items.is_empty()
                && let dropped @ 1.. = DROPPED_LINES.swap(0, Ordering::Relaxed)
            {
                log::warn!("{dropped} lines of this log were dropped while nobody read it");
            }
        }
    })?;
    _ = WRITER.set(sender);
    Ok(())
}

/// Call it before the process ends.
pub fn finish() {
    let (done, written) = bounded(1);
    let Some(writer) = WRITER.get() else { return };
    if writer.send_timeout(Item::Flush(done), LAST_LINES_TIME).is_ok() {
        _ = written.recv_timeout(LAST_LINES_TIME);
    }
}

/// Reports an error, whatever `TING_LOG` says. Later lines are indented, so none passes for another message.
pub fn complain(message: &str) {
    let start =
        if *GOES_TO_JOURNAL { format!("<{}>", priority(Level::Error)) } else { String::new() };
    let text = printable(message).replace('\n', &format!("\n{start}  "));
    _ = Lines.write(format!("{start}error: {text}\n").as_bytes());
}

fn priority(level: Level) -> u8 {
    match level {
        Level::Error => 3,
        Level::Warn => 4,
        Level::Info => 6,
        Level::Debug | Level::Trace => 7,
    }
}
