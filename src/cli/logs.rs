//! Log lines on standard error. `TING_LOG` chooses which.

use std::io::Write;

use log::Level;

use super::output::printable;

pub fn start(default_filter: &str) {
    let journal = goes_to_journal();
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("TING_LOG", default_filter))
        .format(move |out, record| {
            // Parts of a message may be a peer's or a program's, and must not forge a line.
            let message = printable(&record.args().to_string()).replace('\n', "\\n");
            match journal {
                true => writeln!(out, "<{}>{message}", priority(record.level())),
                false => writeln!(out, "[{} {:<5}] {message}", out.timestamp(), record.level()),
            }
        })
        .init();
}

/// The journal adds its own time, and takes a priority. Children inherit the variable, so it
/// counts only if it names this very stream.
fn goes_to_journal() -> bool {
    let stream = rustix::fs::fstat(std::io::stderr());
    let stream = stream.map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
    std::env::var("JOURNAL_STREAM").is_ok_and(|journal| stream == Ok(journal))
}

fn priority(level: Level) -> u8 {
    match level {
        Level::Error => 3,
        Level::Warn => 4,
        Level::Info => 6,
        Level::Debug | Level::Trace => 7,
    }
}
