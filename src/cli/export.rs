//! `ting export`.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Context;
use super::args::Heights;
use super::connection::Connection;
use super::output::plural;
use super::progress::Progress;
use crate::api::{Exported, Public, Request};
use crate::disk::{Dir, Handle, Mode, Site};
use crate::protocol::ChainId;
use crate::query::Status;
use crate::store::{BLOCKS_DIR, SEGMENT_HEADER_BYTES, SegmentHeader, segment_header};

pub fn export(context: &Context, path: &Path, heights: &Heights) -> Result<()> {
    let home = context.home()?;
    let (dir, name) = context.dir.holding(path);
    check_replaceable(&dir, &name, &home.network.chain_id)?;
    let (from, to, bytes) = context.connect(&home, |node| {
        let tip = node.read::<Status>(Public::Status)?.height;
        let (from, to) = (heights.from.unwrap_or(0), heights.to.unwrap_or(tip));
        ensure!(
            from <= to && to <= tip,
            "there are no blocks from height {from} to height {to}: the tip is at height {tip}"
        );
        // A file cut short would look like an export of a shorter chain, so it is named when whole.
        let partial = name.with_added_extension("partial");
        let file = dir.open(&partial, Mode::Create)?;
        file.write_at(0, &segment_header(&home.network.chain_id))?;
        let bytes =
            write_frames(node, &file, from, to).inspect_err(|_| _ = dir.remove(&partial))?;
        dir.rename(partial, &name)?;
        Ok((from, to, bytes))
    })?;
    let report = json!({ "file": path.to_string_lossy(), "blocks": to - from + 1, "from": from, "to": to, "bytes": bytes });
    context.output.report(&report, |_| {
        format!(
            "wrote {}, heights {from} to {to}, to {}",
            plural(to - from + 1, "block"),
            path.display()
        )
    })
}

/// An earlier export may be replaced. Nothing else may, and least of all a node's own block file.
fn check_replaceable(dir: &Dir, name: &Path, chain_id: &ChainId) -> Result<()> {
    let path = dir.path(name);
    let among_segments = dir.root().canonicalize().is_ok_and(|real| real.ends_with(BLOCKS_DIR))
        && name.file_stem().and_then(|stem| stem.to_str()?.parse::<u32>().ok()).is_some();
    ensure!(
        !among_segments,
        "{} is named as a node's block file is; export to another place",
        path.display()
    );
    if dir.exists(name)? {
        ensure!(path.is_file(), "{} is not a regular file; export to one", path.display());
        let file = dir.open(name, Mode::Read)?;
        let exported = matches!(
            SegmentHeader::read(&file, chain_id)?,
            SegmentHeader::Ours | SegmentHeader::OtherChain(_)
        );
        ensure!(
            exported || file.length()? == 0,
            "{} exists and is not an export; choose another name",
            path.display()
        );
    }
    Ok(())
}

fn write_frames(node: &mut Connection, file: &Handle, first: u64, to: u64) -> Result<u64> {
    let (mut progress, mut from, mut after, mut offset) =
        (Progress::new(), first, None, SEGMENT_HEADER_BYTES);
    while from <= to {
        progress.show("exporting", from - first, to - first + 1);
        let response = node.request(Request::Export { from, to, after })?;
        let Exported { last } = response.parse()?;
        file.write_at(offset, &response.bytes)?;
        (from, after, offset) =
            (last.height + 1, Some(last.id), offset + response.bytes.len() as u64);
    }
    file.sync(Site::CopiedFile)?;
    Ok(offset)
}
