//! The check of the older segments at opening.
//!
//! The cursor vouches for the last segment. For the others the database has the end of the last
//! indexed frame in each, so that the check reads no frame.

use std::collections::BTreeMap;

use super::blocks::{
    BlockFiles, BlockReader, Mend, SEGMENT_HEADER_BYTES, SegmentHeader, segment_name,
};
use super::layout::{SegmentEnds, View};
use crate::disk::Mode;
use crate::error::Result;

/// What is wrong with the segments before the cursor's.
#[derive(Default)]
pub struct OlderSegments {
    pub problems: Vec<String>,
    /// Lost headers before frames that are all good.
    pub mends: Vec<Mend>,
}

/// Checks each older segment's presence, header and length. Another chain's or format's is
/// refused. The blocks that a damaged one has lost become unreadable, and so are fetched again.
pub(super) fn check_older(
    expected: &mut SegmentEnds,
    files: &BlockFiles,
    view: &View,
    blocks: &BlockReader,
) -> Result<OlderSegments> {
    // For each damaged segment: its length, and whether its header is lost.
    let mut damaged = BTreeMap::new();
    for (&file, &end) in expected.ends.range(..view.metadata.cursor.file) {
        let (mut length, mut headless) = (0, false);
        if files.dir.exists(segment_name(file))? {
            let segment = files.dir.open(segment_name(file), Mode::Read)?;
            length = segment.length()?;
            headless = SegmentHeader::check(&segment, &files.chain_id)? == SegmentHeader::Lost;
        }
        damaged.extend((length != end || headless).then_some((file, (length, headless))));
    }
    let mut older = OlderSegments::default();
    if damaged.is_empty() {
        return Ok(older);
    }

    // Blocks that were supplied again lie elsewhere by now, so the ends may have come down.
    let ends = expected.ends.clone();
    expected.ends.retain(|file, _| !damaged.contains_key(file));
    expected.changed = true;
    let mut lost = BTreeMap::<u32, u64>::new();
    view.locations(|block, location| {
        let Some(&(length, headless)) = damaged.get(&location.file) else { return Ok(()) };
        expected.add(location.end());
        if location.end().offset > length
            || ((headless || length > ends[&location.file])
                && !blocks.is_sound(&block, &location)?)
        {
            blocks.unreadable().insert(block, location.file);
            *lost.entry(location.file).or_default() += 1;
        }
        Ok(())
    })?;
    for (file, (length, headless)) in damaged {
        if !lost.contains_key(&file) && length > ends[&file] {
            // What follows the last indexed frame does no harm, and need not be read again.
            expected.ends.insert(file, length);
        }
        let (path, end) = (files.dir.path(segment_name(file)), expected.ends.get(&file));
        let problem = match end.filter(|_| lost.contains_key(&file)) {
            None if headless && length >= SEGMENT_HEADER_BYTES => {
                older.mends.push(Mend::Header { file });
                continue;
            }
            None => continue,
            Some(_) if length == 0 => "is missing or empty".into(),
            Some(&end) if length != end => format!("has {length} bytes, and should have {end}"),
            Some(_) => "has lost its header and frames".into(),
        };
        older.problems.push(format!(
            "{} {problem}, which costs {} blocks. Stop the node and put the file back, or `ting \
                 import` a copy of them, or let a peer supply them",
            path.display(),
            lost[&file]
        ));
    }
    Ok(older)
}
