//! How long each segment must be, and the check of the older ones at opening.
//!
//! The cursor vouches for the last segment. For the others, the row `segment_ends` has the end of
//! the last indexed frame in each, so that the check reads no frame and no other row.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::blocks::{
    BlockFiles, BlockReader, Cursor, Location, Mend, SEGMENT_HEADER_BYTES, SegmentHeader,
    segment_name,
};
use super::engine::{Table, Tables};
use super::rows::{BlockKey, SEGMENT_ENDS_KEY, seal};
use super::view::{View, sealed};
use crate::disk::Mode;
use crate::error::Result;

#[derive(Debug, Clone, Default)]
pub(super) struct SegmentEnds {
    ends: BTreeMap<u32, u64>,
    /// The row needs writing. The growth of the last segment does not count.
    changed: bool,
}

/// What is wrong with the segments before the cursor's.
#[derive(Default)]
pub struct Older {
    pub problems: Vec<String>,
    /// Lost headers before frames that are all good.
    pub mends: Vec<Mend>,
}

/// Visits every stored block's location, which takes time in proportion to the chain.
fn locations(view: &View, mut visit: impl FnMut(BlockKey, Location) -> Result<()>) -> Result<()> {
    view.by_block(Table::BlockLocations, &BlockKey::default(), |block, location| {
        visit(block, location).map(ControlFlow::Continue)
    })
}

impl SegmentEnds {
    /// A database whose row is missing or behind its cursor has it worked out again, once.
    pub fn load(view: &View) -> Result<Self> {
        let cursor = view.metadata.cursor;
        let ends = sealed(&view.snapshot, Table::Metadata, SEGMENT_ENDS_KEY)?.unwrap_or_default();
        let mut this = Self { ends, changed: false };
        if this.last_file() < cursor.file {
            locations(view, |_, location| {
                this.add(location.end());
                Ok(())
            })?;
        }
        this.add(cursor);
        Ok(this)
    }

    fn last_file(&self) -> u32 {
        self.ends.last_key_value().map_or(0, |(file, _)| *file)
    }

    /// A frame that ends here is indexed.
    pub fn add(&mut self, Cursor { file, offset }: Cursor) {
        let (last_file, end) = (self.last_file(), self.ends.entry(file).or_default());
        self.changed |= offset > *end && file != last_file;
        *end = offset.max(*end);
    }

    pub fn write(&self, tables: &mut Tables<'_>) -> Result<()> {
        match self.changed {
            true => tables.insert(
                Table::Metadata,
                SEGMENT_ENDS_KEY,
                &seal(SEGMENT_ENDS_KEY, &self.ends),
            ),
            false => Ok(()),
        }
    }

    pub fn committed(&mut self) {
        self.changed = false;
    }

    /// Checks each older segment's presence, header and length. Another chain's or format's is
    /// refused. The blocks that a damaged one has lost become unreadable, and so are fetched again.
    pub fn check(
        &mut self,
        files: &BlockFiles,
        view: &View,
        blocks: &BlockReader,
    ) -> Result<Older> {
        // For each damaged segment: its length, and whether its header is lost.
        let mut damaged = BTreeMap::new();
        for (&file, &end) in self.ends.range(..view.metadata.cursor.file) {
            let (mut length, mut headless) = (0, false);
            if files.dir.exists(segment_name(file))? {
                let segment = files.dir.open(segment_name(file), Mode::Read)?;
                length = segment.length()?;
                headless = SegmentHeader::check(&segment, &files.chain_id)? == SegmentHeader::Lost;
            }
            damaged.extend((length != end || headless).then_some((file, (length, headless))));
        }
        let mut older = Older::default();
        if damaged.is_empty() {
            return Ok(older);
        }

        // Blocks that were supplied again lie elsewhere by now, so the ends may have come down.
        let ends = self.ends.clone();
        self.ends.retain(|file, _| !damaged.contains_key(file));
        self.changed = true;
        let mut lost = BTreeMap::<u32, u64>::new();
        locations(view, |block, location| {
            let Some(&(length, headless)) = damaged.get(&location.file) else { return Ok(()) };
            self.add(location.end());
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
                self.ends.insert(file, length);
            }
            let (path, end) = (files.dir.path(segment_name(file)), self.ends.get(&file));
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
}
