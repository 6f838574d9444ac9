//! Printing results, for a person or as JSON.

use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
    /// Standard output carries something else.
    pub to_stderr: bool,
}

impl Output {
    /// Prints `value` as JSON, or what `for_people` makes of it.
    pub fn report<T: Serialize>(
        self,
        value: &T,
        for_people: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let text = if self.json {
            // serde escapes only ASCII's controls. The others can be nowhere but in a string.
            escaped(&serde_json::to_string(value)?, |c| format!("\\u{:04x}", u32::from(c)))
        } else {
            printable(for_people(value).trim_end())
        };
        match self.to_stderr {
            true => Ok(writeln!(io::stderr(), "{text}")?),
            false => write(format!("{text}\n").as_bytes()),
        }
    }
}

pub fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        // As in `ting events kv | head`: the reader has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Names, values and file contents are anyone's text, and must not be able to steer a terminal.
pub fn printable(text: &str) -> String {
    escaped(text, |c| c.escape_default().to_string())
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    let steers = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars().map(|c| if steers(c) { escape(c) } else { c.into() }).collect()
}

/// Lines of a label and its value.
#[derive(Default)]
pub struct Fields(String);

impl Fields {
    pub fn add(mut self, label: &str, value: impl Display) -> Self {
        _ = writeln!(self.0, "{label:<15} {}", value.to_string().replace('\n', "\\n"));
        self
    }

    pub fn add_all(self, label: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        values.into_iter().fold(self, |fields, value| fields.add(label, value))
    }

    pub fn end(self) -> String {
        self.0
    }
}

/// Columns under a heading, each as wide as it needs to be.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        // The last column may be very long in one row, and needs no padding.
        let cells =
            row.iter().zip(widths).take(N - 1).map(|(cell, width)| format!("{cell:<width$}  "));
        cells.chain(row.last().cloned()).collect::<String>() + "\n"
    };
    rows.iter().map(line).collect()
}

/// `count` and the noun, with an `s` unless there is one.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
