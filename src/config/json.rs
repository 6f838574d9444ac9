//! JSON as people save it, with errors that say where to look.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk::Dir;
use crate::error::StorageError;

/// Room for a genesis with dozens of the largest programs, in hex.
pub const MAX_FILE_BYTES: u64 = 64 << 20;

/// Ends the name of a file that was set aside.
pub const CORRUPT: &str = ".corrupt";

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{}: {cause}", path.display())]
    Malformed { path: PathBuf, cause: String },
}

/// The object in a JSON file, or `None` if there is no such file.
pub fn read<T: DeserializeOwned>(
    dir: &Dir,
    name: impl AsRef<Path>,
) -> Result<Option<T>, FileError> {
    let Some(bytes) = dir.read(&name, MAX_FILE_BYTES)? else { return Ok(None) };
    parse(&bytes).map(Some).map_err(|cause| FileError::Malformed { path: dir.path(name), cause })
}

/// What was `read` from a file that the node writes itself, and can do without. A file that did
/// not parse is set aside, and counts as empty.
pub fn or_set_aside<T: Default>(
    dir: &Dir,
    name: &str,
    read: Result<T, FileError>,
) -> Result<T, StorageError> {
    match read {
        Ok(value) => Ok(value),
        Err(FileError::Storage(error)) => Err(error),
        Err(malformed) => set_aside(dir, name, &malformed).map(|()| T::default()),
    }
}

/// Moves a file to `NAME.corrupt`, beside any earlier one, and says why.
pub fn set_aside(dir: &Dir, name: &str, problem: &FileError) -> Result<(), StorageError> {
    let corrupt = dir.set_aside(name, CORRUPT)?;
    log::warn!("{problem}; moved it to {corrupt}, and going on without it");
    Ok(())
}

/// What to say of a file that begins with these bytes, if it is compressed or an archive.
pub fn compression(start: &[u8]) -> Option<String> {
    let kind =
        infer::get(start).filter(|kind| kind.matcher_type() == infer::MatcherType::Archive)?;
    let tool = match kind.extension() {
        "gz" => "gzip",
        "bz2" => "bzip2",
        "zst" => "zstd",
        name @ ("xz" | "lz4" | "lz" | "zip" | "7z" | "rar" | "tar" | "Z") => name,
        _ => return None,
    };
    Some(format!("it is compressed or packed, with {tool}; unpack it first"))
}

/// Parses one JSON object. An error names the key, the line and, for a misspelling, the fix.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    compression(bytes).map_or(Ok(()), Err)?;
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        return Err(format!("it is not valid {} text; save it as UTF-8", encoding.name()));
    }
    // serde would also fill a struct from a list, by position.
    if !text.trim_start().starts_with('{') {
        let found = text.trim_start();
        let line = 1 + text[..text.len() - found.len()].matches('\n').count();
        let cause = in_plain_words("expected a JSON object, which begins with `{`", found);
        return Err(format!("line {line}: {cause}"));
    }
    let mut json = serde_json::Deserializer::from_str(&text);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let (key, error) = (error.path().to_string(), error.into_inner());
        explain(&text, &error, error.is_data().then_some(key).filter(|key| key != "."))
    })?;
    json.end().map_err(|error| explain(&text, &error, None))?;
    Ok(value)
}

fn explain(text: &str, error: &serde_json::Error, key: Option<String>) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let (before, rest) = split_at(text, error);
    // These are found only once the parser has moved on, to the bracket that ends their object.
    let found_late = error.is_data() || cause == "trailing comma";
    let line = match found_late {
        true => before.trim_end_matches([' ', '\t', '\r', '\n', '}', ']']).lines().count().max(1),
        false => error.line(),
    };
    let cause = &*in_plain_words(cause, rest.trim_start());
    let cause = match (misspelling(cause), key) {
        (Some(advice), _) => advice,
        (None, Some(key)) => format!("`{key}`: {cause}"),
        (None, None) if error.is_data() => cause.into(),
        (None, None) => format!("not valid JSON: {cause}"),
    };
    let printable: String = cause.chars().filter(|c| !c.is_control()).take(400).collect();
    format!("line {line}: {printable}")
}

/// The text up to and including the character that the parser stopped at, and from that one on.
fn split_at<'a>(text: &'a str, error: &serde_json::Error) -> (&'a str, &'a str) {
    let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let end = lines.map(str::len).sum::<usize>() + error.column();
    (
        &text[..text.ceil_char_boundary(end)],
        &text[text.floor_char_boundary(end.saturating_sub(1))..],
    )
}

/// Rewords serde's message, which names Rust's types, and adds advice on the usual slips. `found`
/// is the text at the error.
fn in_plain_words(cause: &str, found: &str) -> String {
    let plain = cause.replace("expected u64", "expected a whole number");
    let plain = plain.replace("expected u16", "expected a small whole number");
    let is_unquoted = plain.ends_with("number") || plain.ends_with("a boolean");
    let advice = match found.chars().next() {
        _ if is_unquoted && cause.starts_with("invalid type: string") => ", without quotes",
        Some('/' | '#') => "; JSON has no comments",
        Some('\'' | '“' | '”' | '‘') => "; use plain double quotes",
        _ => "",
    };
    plain + advice
}

/// serde lists the valid keys after the unknown one, each in backquotes.
fn misspelling(cause: &str) -> Option<String> {
    let (unknown, valid) = cause.strip_prefix("unknown field `")?.rsplit_once("`, expected")?;
    let unknown: String = unknown.chars().take(100).collect();
    let valid = valid.split('`').skip(1).step_by(2);
    let nearest =
        valid.min_by_key(|key| strsim::damerau_levenshtein(key, &unknown.to_lowercase()))?;
    Some(format!("unknown key `{unknown}`; the nearest valid key is `{nearest}`"))
}

/// The bytes of a JSON file that a person may open.
pub fn pretty(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(value).unwrap_or_default();
    bytes.push(b'\n');
    bytes
}
