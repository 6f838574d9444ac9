//! `ting import`. This process reads the files, and hands their blocks to the node in batches.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::connection::Connection;
use super::files::{is_regular, is_standard};
use super::frames::Frames;
use super::logs::complain;
use super::output::{Fields, plural};
use super::progress::Progress;
use super::{Context, Reported};
use crate::api::{Imported, Outcome, Request};
use crate::chain::{Early, Setup};
use crate::control::MAX_MESSAGE_BYTES;

use crate::protocol::{BlockId, HEADER_BYTES, Hash, Header, decode};
use crate::store::{BlockKey, Found};

/// Each batch is one commit, and the ids of a large one share more pages of `block_heights`.
const BATCH_BLOCKS: usize = 32_768;
const BATCH_BYTES: usize = 8 << 20;
const PROBLEMS_LISTED: usize = 20;

/// Where a frame is in the files being imported.
#[derive(Debug, Clone, Copy)]
struct Place {
    file: usize,
    offset: u64,
    length: u64,
}

#[derive(Clone, Copy)]
struct Frame {
    block: BlockKey,
    parent: BlockId,
    place: Place,
}

#[derive(Default, Serialize)]
struct Report {
    stored: u64,
    known: u64,
    refused: u64,
    problems: Vec<String>,
    height: u64,
    tip: BlockId,
    state_root: Hash,
}

struct Importer<'a> {
    context: &'a Context,
    node: Setup,
    paths: &'a [PathBuf],
    /// Those opened so far. The last is being read.
    files: Vec<Frames>,
    bytes_read: u64,
    early: Early<Frame>,
    /// The ends of the branches that the files hold.
    leaves: BTreeSet<BlockId>,
    highest: u64,
    report: Report,
}

pub fn import(context: &Context, paths: &[PathBuf]) -> Result<()> {
    let home = context.home()?;
    let (node, mut total_bytes) = (home.setup(&context.stop), 0);
    // A pipe can be looked at only in its turn.
    for path in paths.iter().filter(|path| {
        is_regular(path) || !(path.exists() || is_standard(path, "stdin")) || path.is_dir()
    }) {
        Frames::open(context, &node, path)?;
        total_bytes += path.metadata()?.len();
    }
    let (early, leaves, report) = Default::default();
    let mut importer = Importer {
        context,
        node,
        paths,
        files: vec![],
        bytes_read: 0,
        early,
        leaves,
        highest: 0,
        report,
    };
    // Files with no block in them should leave the data directory untouched.
    let mut batch = importer.next_batch()?;
    if !batch.is_empty() || importer.report.problems.is_empty() {
        context.connect(&home, |node| {
            let mut progress = Progress::new();
            while !batch.is_empty() {
                importer.send(node, batch)?;
                progress.show(
                    "importing",
                    importer.bytes_read,
                    total_bytes.max(importer.bytes_read),
                );
                batch = importer.next_batch()?;
            }
            importer.finish(node, &mut progress)
        })?;
        context.output.report(&importer.report, |report| {
            let counts = format!(
                "{} stored, {} known, {} refused",
                report.stored, report.known, report.refused
            );
            Fields::default()
                .add("blocks", counts)
                .add("height", report.height)
                .add("tip", report.tip)
                .add("state root", report.state_root)
                .end()
        })?;
    }
    importer.report.problems.iter().for_each(|problem| complain(problem));
    if importer.report.problems.is_empty() { Ok(()) } else { Err(Reported.into()) }
}

impl Importer<'_> {
    fn next_batch(&mut self) -> Result<Vec<(Frame, Vec<u8>)>> {
        let (mut batch, mut bytes) = (vec![], 0);
        while batch.len() < BATCH_BLOCKS && bytes < BATCH_BYTES {
            let Some((place, block)) = self.next_frame()? else { break };
            if place.length > MAX_MESSAGE_BYTES - 2 * BATCH_BYTES as u64 {
                self.problem(
                    &place,
                    format!("a block of {} bytes is too large to import", place.length),
                );
                continue;
            }
            let header: Header = decode("header", &block[..HEADER_BYTES])?;
            bytes += block.len();
            batch.push((
                Frame { block: BlockKey::of(&header, header.id()), parent: header.parent, place },
                block,
            ));
        }
        Ok(batch)
    }

    /// A block whose parent has come by now, or else the next in the files.
    fn next_frame(&mut self) -> Result<Option<(Place, Vec<u8>)>> {
        if let Some(Frame { place, .. }) = self.early.pop_ready() {
            return Ok(Some((
                place,
                self.files[place.file].read_again(place.offset, place.length)?,
            )));
        }
        loop {
            let file = self.files.len().wrapping_sub(1);
            let found = match self.files.last_mut() {
                Some(frames) => {
                    let (before, found) = (frames.offset, frames.next()?);
                    self.bytes_read += frames.offset - before;
                    found
                }
                None => None,
            };
            match found {
                Some(Found::Frame { offset, block }) => {
                    return Ok(Some((Place { file, offset, length: block.len() as u64 }, block)));
                }
                Some(Found::Damage { offset, length, tail }) => {
                    let cause = if tail {
                        "is cut short or fails its checksum"
                    } else {
                        "has a wrong length or checksum"
                    };
                    self.problem(
                        &Place { file, offset, length },
                        format!("a frame {cause}; {} skipped", plural(length, "byte")),
                    );
                }
                None => match self.paths.get(self.files.len()) {
                    Some(path) => self.files.push(Frames::open(self.context, &self.node, path)?),
                    None => return Ok(None),
                },
            }
        }
    }

    fn send(&mut self, node: &mut Connection, batch: Vec<(Frame, Vec<u8>)>) -> Result<()> {
        let (frames, blocks): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let piped = frames
            .iter()
            .zip(&blocks)
            .map(|(frame, block)| self.files[frame.place.file].is_pipe.then(|| block.clone()));
        let piped: Vec<_> = piped.collect();
        let answers = node.ask::<Vec<Imported>>(Request::Import(blocks))?;
        for ((frame, piped), imported) in frames.into_iter().zip(piped).zip(answers) {
            match imported {
                Imported::Stored => self.report.stored += 1,
                Imported::Known => self.report.known += 1,
                Imported::Early => {
                    if let Some(block) = piped {
                        self.files[frame.place.file].keep(frame.place.offset, &block)?;
                    }
                    self.early.park(frame.parent, frame.block.id, frame);
                    continue;
                }
                Imported::BadCopy(cause) | Imported::Refused(cause) => {
                    self.report.refused += 1;
                    self.problem(&frame.place, format!("{} is refused: {cause}", frame.block));
                    continue;
                }
            }
            self.leaves.remove(&frame.parent);
            self.leaves.insert(frame.block.id);
            self.highest = self.highest.max(frame.block.height);
            self.early.accepted(frame.block.id);
        }
        Ok(())
    }

    /// Waits until the node has connected what it is going to, and learns what was invalid.
    fn finish(&mut self, node: &mut Connection, progress: &mut Progress) -> Result<()> {
        if let Some(lowest) = self.early.iter().copied().min_by_key(|frame| frame.block) {
            let count = self.early.iter().count() as u64;
            self.report.refused += count;
            let cause = format!(
                "its parent {} is neither stored nor accepted from these files",
                lowest.parent
            );
            self.problem(
                &lowest.place,
                format!("{} is refused, with {} more: {cause}", lowest.block, count - 1),
            );
        }
        loop {
            let Outcome { settled, tip, state_root, problems } =
                node.ask(Request::Outcome(self.leaves.iter().copied().collect()))?;
            progress.show("connecting", tip.height, self.highest.max(tip.height));
            if settled {
                (self.report.height, self.report.tip, self.report.state_root) =
                    (tip.height, tip.id, state_root);
                self.report.problems.splice(..0, problems);
                return Ok(());
            }
        }
    }

    fn problem(&mut self, place: &Place, problem: String) {
        let problems = &mut self.report.problems;
        match problems.len() {
            ..PROBLEMS_LISTED => problems.push(format!(
                "{}, offset {}: {problem}",
                self.paths[place.file].display(),
                place.offset
            )),
            PROBLEMS_LISTED => problems.push("and more".into()),
            _ => {}
        }
    }
}
