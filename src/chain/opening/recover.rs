//! Storing again the frames past the cursor, in the order that they were written.

use std::collections::VecDeque;

use crate::chain::{Accepted, ByParent, Chain, Refusal, Source};
use crate::error::{Result, StorageError};
use crate::protocol::{CheckedBlock, check_clock};
use crate::store::{Action, BlockKey, SyncedFrame, Tail};

/// Takes a step, or declines to.
type Stepper<'a> = dyn FnMut(&mut Chain, &Tail) -> Result<bool> + 'a;

/// Frames whose parent comes in a later frame.
type Early = ByParent<(BlockKey, SyncedFrame)>;

impl Chain {
    pub(super) fn recover(&mut self, tail: &mut Tail, step: &mut Stepper<'_>) -> Result<()> {
        self.expecting_frames = true;
        let (mut early, mut released, mut last) = (Early::default(), VecDeque::new(), None);
        while let Some((frame, bytes)) = self.next_frame(tail, &mut released)? {
            self.setup.vm.check_stop()?;
            // A frame that may be none of ours is trusted as a peer's block is.
            let is_trusted = |block: &CheckedBlock| {
                !tail.is_in_doubt()
                    || check_clock(&block.header, self.setup.clock.time_ms()).is_ok()
            };
            let Some(block) = CheckedBlock::decode(bytes).ok().filter(is_trusted) else {
                self.recovery.passed_over_frames += 1;
                continue;
            };
            let (key, parent) =
                (BlockKey::of(&block.header, block.id()), BlockKey::parent_of(&block.header));
            self.setup.dir.note(|| frame.location().note(crate::disk::Op::Found, key.id));
            // The margin favours the tip that came first, so it is connected before its rival is seen.
            let forks =
                last.is_some_and(|last| last != parent) && self.index.get(&parent).is_some();
            if forks || !self.wants_blocks() {
                let unindexed = early
                    .iter()
                    .map(|(_, _, place)| place)
                    .chain(&released)
                    .map(|(_, frame)| frame);
                self.unwritten.unindexed =
                    unindexed.chain([&frame]).map(|frame| frame.location().start()).min();
                while (forks || !self.wants_blocks()) && step(self, tail)? {
                    self.setup.vm.check_stop()?;
                }
            }
            match self.accept(block.into(), Source::OnDisk(frame))? {
                Accepted::Refused(Refusal::UnknownParent(parent)) => {
                    early.park(parent, key.id, (key, frame))
                }
                Accepted::Refused(_) => self.recovery.passed_over_frames += 1,
                accepted => {
                    self.recovery.replayed_frames += u64::from(accepted == Accepted::Stored);
                    released.extend(early.release(&key.id).into_iter().map(|(_, place)| place));
                    last = Some(key);
                }
            }
        }
        self.recovery.passed_over_frames += early.iter().count() as u64;
        (self.expecting_frames, self.unwritten.unindexed) = (false, None);
        if self.recovery.replayed_frames > 0 {
            log::info!(
                "stored {} frames again that lay past the cursor",
                self.recovery.replayed_frames
            );
            self.commit(Action::None, self.setup.clock.uptime(), None)?;
        }
        Ok(())
    }

    /// A frame whose parent has come by now, or else the next in the files.
    fn next_frame(
        &self,
        tail: &mut Tail,
        released: &mut VecDeque<(BlockKey, SyncedFrame)>,
    ) -> Result<Option<(SyncedFrame, Vec<u8>)>> {
        let Some((key, frame)) = released.pop_front() else { return tail.next_frame() };
        let bytes = self.reader().blocks.read_back(&key, &frame.location())?;
        Ok(Some((frame, bytes.ok_or_else(|| StorageError::Unreadable { block: key.to_string() })?)))
    }
}
