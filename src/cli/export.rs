//! `ting export`.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::Context;
use super::args::Heights;
use super::connection::Connection;
use super::files::is_standard;
use super::output::{Output, plural};
use super::progress::Progress;
use crate::api::{Exported, Public, Request};
use crate::disk::{Dir, Mode, Site};
use crate::node::Home;
use crate::query::Status;
use crate::repair::OutputRoom;
use crate::store::{SegmentHeader, segment_header};

pub fn export(context: &Context, path: &Path, heights: &Heights) -> Result<()> {
    let (home, is_piped) = (context.home()?, is_standard(path, "stdout"));
    // The shell may have sent standard output anywhere.
    home.check_output(if is_piped { Path::new("/dev/stdout") } else { path })?;
    let mut stream = context.open_output(path)?;
    if stream.is_none() {
        check_replaceable(&home, path)?;
    }
    let (from, to, bytes) = context.connect(&home, |node| {
        let Status { height: tip, best_header_height: best, .. } = node.read(Public::Status)?;
        if heights.to.is_none() && best > tip {
            log::warn!("the export ends at height {tip}: the node has yet to connect up to {best}");
        }
        let (from, to) = (heights.from.unwrap_or(0), heights.to.unwrap_or(tip));
        ensure!(
            from <= to && to <= tip,
            "there are no blocks from height {from} to height {to}: the tip is at height {tip}"
        );
        let Some(stream) = &mut stream else {
            return Ok((from, to, write_file(context, &home, node, path, from..=to)?));
        };
        let cannot_write = || format!("the export to {} is not whole", path.display());
        let bytes = write_frames(&home, node, from..=to, |_, bytes| {
            stream.write_all(bytes).with_context(cannot_write)
        })?;
        stream.sync().with_context(cannot_write)?;
        Ok((from, to, bytes))
    })?;
    let blocks = to - from + 1;
    let report = json!({ "file": path.to_string_lossy(), "blocks": blocks, "from": from, "to": to, "bytes": bytes });
    Output { to_stderr: is_piped, ..context.output }.report(&report, |_| {
        format!("wrote {}, heights {from} to {to}, to {}", plural(blocks, "block"), path.display())
    })
}

/// An earlier export may be replaced, and nothing else.
fn check_replaceable(home: &Home, path: &Path) -> Result<()> {
    let here = Dir::os("");
    if here.length(path)? > 0 {
        let header = SegmentHeader::read(&here.open(path, Mode::Read)?, &home.network.chain_id)?;
        ensure!(
            matches!(header, SegmentHeader::Ours | SegmentHeader::OtherChain(_)),
            "{} exists and is not an export; choose another name",
            path.display()
        );
    }
    Ok(())
}

/// Writes under another name, and renames the file once it is whole: a file cut short would look
/// like an export of a shorter chain.
fn write_file(
    context: &Context,
    home: &Home,
    node: &mut Connection,
    path: &Path,
    heights: RangeInclusive<u64>,
) -> Result<u64> {
    let (dir, name) = Dir::os("").holding(&Dir::os("").resolve(path));
    let room = OutputRoom::new(&home.setup(&context.stop), &dir)?;
    let partial = name.with_added_extension("partial");
    home.check_output(&dir.path(&partial))?;
    let file = dir.open(&partial, Mode::Create)?;
    let written = write_frames(home, node, heights, |offset, bytes| {
        room.check(bytes.len() as u64)?;
        Ok(file.write_at(offset, bytes)?)
    });
    let named = written.and_then(|bytes| {
        file.sync(Site::CopiedFile)?;
        dir.rename(&partial, &name)?;
        Ok(bytes)
    });
    named.inspect_err(|_| _ = dir.remove(&partial))
}

/// Gives `write` each piece with its offset, and returns the length of all.
fn write_frames(
    home: &Home,
    node: &mut Connection,
    heights: RangeInclusive<u64>,
    mut write: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<u64> {
    let (header, (first, to)) = (segment_header(&home.network.chain_id), heights.into_inner());
    write(0, &header)?;
    let mut progress = Progress::new();
    let (mut from, mut after, mut offset) = (first, None, header.len() as u64);
    while from <= to {
        progress.show("exporting", from - first, to - first + 1);
        let response = node.request(Request::Export { from, to, after })?;
        let Exported { last } = response.parse()?;
        write(offset, &response.bytes)?;
        offset += response.bytes.len() as u64;
        (from, after) = (last.height + 1, Some(last.id));
    }
    Ok(offset)
}
