//! Restarts: from whatever reached the disk to a chain that can serve.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::early::Early;
use super::intake::{Accepted, Refusal, Source};
use super::marks::{MARKS_FILE, newer_marks, read_marks, write_marks};
use super::plan::Plan;
use super::replay::{self, Replay};
use super::settings::Setup;
use super::summary::Recovery;
use super::{Chain, create, pace};
use crate::disk::{Op, Site};
use crate::error::{Result, StorageError};
use crate::protocol::{CheckedBlock, check_clock};
use crate::store::{
    BlockKey, BlockReader, BlockWriter, GENESIS_FRAME, Inspected, Mend, Reason, SyncedFrame,
    SyncedSegments, Tail, describe_stray, segment_name,
};

/// Opening connects for this long, which is more than a crash can leave to do again. A longer
/// backlog is connected while the node serves.
const CONNECT_TIME: Duration = Duration::from_secs(11);

/// How far opening moves the tip.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    /// Back to where it was.
    Connect,
    /// Not at all, so that a mark can come before a block that should not be executed.
    Hold,
}

/// Opens the chain in a data directory, creating it if there is none. The caller holds the lock.
pub fn open(setup: Setup, opening: Opening) -> Result<(Chain, BlockWriter)> {
    let (dir, clock, file) = (setup.dir.clone(), setup.clock.clone(), &setup.settings.store.file);
    let deadline = clock.uptime() + CONNECT_TIME;
    // A killed node may have renamed a file, and not lived to sync that.
    dir.sync_dir(".", Site::OpeningDirectory)?;
    dir.sync_link(file)?;
    dir.sync_link(MARKS_FILE)?;
    create::create(&setup)?;

    // Whatever can be refused is refused before anything is opened for writing.
    let files = setup.block_files();
    let inspect = || Inspected::new(setup.database(), Arc::new(BlockReader::new(dir.clone())));
    let mut inspected = create::converting(&setup, inspect)?;
    let cursor = inspected.cursor()?;
    let (older, numbered) = (inspected.check_older(&files)?, files.list(Some(cursor.file))?);
    let mut tail = Tail::open(&files, &numbered.segments, cursor)?;
    tail.foreign = inspected.foreign(&files, &numbered.segments)?;
    let mut store = inspected.open()?;
    replay::remove_leftovers(&dir)?;

    // Mend the block files, and fill any table that was missing.
    let mut recovery = Recovery::default();
    older.problems.into_iter().for_each(|problem| recovery.repair(problem));
    let strays: Vec<_> = numbered.strays.iter().map(|file| describe_stray(&dir, *file)).collect();
    strays.iter().for_each(|stray| log::warn!("{stray}"));
    older.mends.iter().try_for_each(|mend| mend.apply(&files))?;
    let (writer, mends) = tail.mend()?;
    for mend in older.mends.into_iter().chain(mends) {
        let outcome = match mend {
            Mend::Header { .. } => "written again",
            Mend::Truncate { bytes, .. } => {
                recovery.truncated_bytes += bytes;
                "truncated"
            }
            Mend::Skip { .. } => "skipped",
        };
        recovery.repair(format!("{mend}: {outcome}"));
    }
    for name in store.metadata().fills.names() {
        recovery.repair(format!("filling {name}, which the database lacked"));
    }
    while store.metadata().fills.names().next().is_some() {
        setup.vm.check_stop()?;
        setup
            .database()
            .fill(&mut store, &setup.network.genesis, &mut |gap| recovery.repair(gap))?;
    }

    let mut chain = Chain::load(setup, store)?;
    load_marks(&mut chain)?.into_iter().for_each(|repair| recovery.repair(repair));
    (chain.publisher.recovery, chain.publisher.strays) = (recovery, strays);
    chain.execution.pace.step_time = pace::OPENING_STEP;
    let connecting = opening == Opening::Connect;
    recover(&mut chain, &mut tail, &mut |chain, _| Ok(connecting && chain.step(&|| false)?))?;
    // The deadline shortens the last step, but never gives one up: that could cost the old tip.
    while connecting && let Some(left) = deadline.checked_sub(clock.uptime()) {
        chain.execution.pace.step_time = left.min(pace::OPENING_STEP);
        if !chain.step(&|| false)? {
            break;
        }
        chain.setup.vm.check_stop()?;
    }
    chain.execution.pace.step_time = pace::LONG_STEP;
    chain.force(Reason::Opening)?;
    chain.check_disk()?;
    Ok((chain, writer))
}

/// Builds the database that `setup` names from these segments, or carries on with one begun
/// before. It changes no block file. `progress` gets the bytes of them passed, and in all.
pub fn rebuild(
    setup: Setup,
    segments: &[u32],
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Chain> {
    replay::remove_leftovers(&setup.dir)?;
    if !setup.dir.exists(&setup.settings.store.file)? {
        create::database(&setup, SyncedSegments::new(setup.dir.clone()).frame(GENESIS_FRAME)?)?;
    }
    let (store, files) = (setup.database().open()?, setup.block_files());
    let mut tail = Tail::open(&files, segments, store.metadata().cursor)?;
    tail.foreign = files.breaks(segments)?;
    for name in tail.foreign.iter().map(|file| segment_name(*file)) {
        log::warn!(
            "{name} does not continue the file before it, so it is read as a peer's blocks are"
        );
    }
    let mut chain = Chain::load(setup, store)?;
    // A new database has no marks yet, so giving it those of the file is no repair.
    load_marks(&mut chain)?;
    let mut step = |chain: &mut Chain, tail: &Tail| {
        let (passed, total) = tail.progress();
        progress(passed, total);
        chain.setup.check_room("a reindex", 0)?;
        step_or_replay(chain)
    };
    recover(&mut chain, &mut tail, &mut step)?;
    while step(&mut chain, &tail)? {}
    for damage in tail.damage() {
        chain.publisher.recovery.repair(format!("{damage}: skipped"));
    }
    chain.force(Reason::Shutdown)?;
    // The next start would take the cursor's file for its own, and append to it.
    if segments.last().is_some_and(|last| tail.foreign.contains(last)) {
        tail.writer()?;
    }
    Ok(chain)
}

/// Takes a step, or else runs the replay that is wanted, here and now.
fn step_or_replay(chain: &mut Chain) -> Result<bool> {
    chain.setup.vm.check_stop()?;
    let stepped = chain.step(&|| false)?;
    if chain.room.is_blocked() {
        return Err(StorageError::NoRoom);
    }
    let Some(job) = chain.replays.wanted().filter(|_| !stepped) else { return Ok(stepped) };
    let rebuilt = Replay::run(&chain.setup, chain.reader().clone(), job)?;
    chain.replays.ended(job, Ok(rebuilt), chain.setup.clock.uptime());
    Ok(true)
}

/// Brings the older of `marks.json` and the database's marks up to the newer, and says so.
fn load_marks(chain: &mut Chain) -> Result<Option<String>> {
    let (file, table) = (read_marks(&chain.setup.dir)?, chain.reader().view()?.marks()?);
    let (marks, repair) = newer_marks(file.clone(), table.clone());
    if file.as_ref() != Ok(&marks) {
        write_marks(&chain.setup.dir, &marks)?;
    }
    if table != marks {
        chain.commit_marks(marks, BTreeSet::new(), None)?;
    }
    chain.intake.review_refused(&chain.index).map(|()| repair)
}

/// Takes a step, or declines to.
type Stepper<'a> = dyn FnMut(&mut Chain, &Tail) -> Result<bool> + 'a;

/// Stores again the frames past the cursor, in the order that they were written.
fn recover(chain: &mut Chain, tail: &mut Tail, step: &mut Stepper<'_>) -> Result<()> {
    let (Setup { dir, clock, vm, .. }, mut early) = (chain.setup.clone(), Early::default());
    let (mut last, mut replayed, mut passed_over) = (None, 0, 0);
    chain.retention.expects_frames = true;
    while let Some((frame, bytes)) = next_frame(chain, tail, &mut early)? {
        vm.check_stop()?;
        // A frame that may be none of ours is trusted as a peer's block is.
        let is_trusted = |block: &CheckedBlock| {
            !tail.is_in_doubt() || check_clock(&block.header, clock.time_ms()).is_ok()
        };
        let Some(block) = CheckedBlock::decode(bytes).ok().filter(is_trusted) else {
            passed_over += 1;
            continue;
        };
        let (key, parent) =
            (BlockKey::of(&block.header, block.id()), BlockKey::parent_of(&block.header));
        dir.note(|| frame.location().note(Op::Found, key.id));
        // The margin favours the tip that came first, so it is connected before its rival is seen.
        let forks = last.is_some_and(|last| last != parent) && chain.index.get(&parent).is_some();
        if forks || !chain.wants_blocks() {
            let unindexed = early.iter().map(|(_, frame)| frame).chain([&frame]);
            chain.intake.queue.synced.cursor_limit =
                unindexed.map(|frame| frame.location().start()).min();
            while (forks || !chain.wants_blocks()) && step(chain, tail)? {
                vm.check_stop()?;
            }
        }
        match chain.accept(block.into(), Source::OnDisk(frame))? {
            Accepted::Refused(Refusal::UnknownParent(parent)) => {
                early.park(parent, key.id, (key, frame))
            }
            Accepted::Refused(_) => passed_over += 1,
            accepted => {
                replayed += u64::from(accepted == Accepted::Stored);
                early.accepted(key.id);
                last = Some(key);
            }
        }
    }
    (chain.retention.expects_frames, chain.intake.queue.synced.cursor_limit) = (false, None);
    chain.publisher.recovery.replayed_frames = replayed;
    chain.publisher.recovery.passed_over_frames = passed_over + early.iter().count() as u64;
    if replayed > 0 {
        log::info!("stored {replayed} frames again that lay past the cursor");
        chain.take_step(Some(Plan::Index), None, &|| false)?;
    }
    Ok(())
}

/// A frame whose parent has come by now, or else the next in the files.
fn next_frame(
    chain: &Chain,
    tail: &mut Tail,
    early: &mut Early<(BlockKey, SyncedFrame)>,
) -> Result<Option<(SyncedFrame, Vec<u8>)>> {
    let Some((key, frame)) = early.pop_ready() else { return tail.next_frame() };
    let bytes = chain.reader().blocks.read_back(&key, &frame.location())?;
    Ok(Some((frame, bytes.ok_or_else(|| StorageError::Unreadable { block: key.to_string() })?)))
}
