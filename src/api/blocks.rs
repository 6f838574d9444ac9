//! Requests that bring blocks, take them away, or override their validity.

use std::collections::BTreeSet;
use std::time::Duration;

use super::handle::Api;
use super::request::{Exported, Imported, Marked, Outcome, PushResult, Pushed, Response};
use crate::chain::{
    Accepted, Arrival, BlockBatch, ChainCommand, MarkError, Refusal, Source, Summary,
};
use crate::error::StorageError;
use crate::protocol::{BlockId, CheckedBlock};
use crate::query::{Answer, Failure, Fate, Fates, Kind};
use crate::signal::Reply;
use crate::store::{BlockKey, push_frame};

/// How long an answer waits for the tip to settle. The node carries on regardless.
const PATIENCE: Duration = Duration::from_secs(30);
/// The same, where the client asks again and shows progress in between.
const SHORT_PATIENCE: Duration = Duration::from_millis(500);
const PROBLEMS_LISTED: usize = 20;
const EXPORT_BYTES: usize = 4 << 20;

fn is_settled(chain: &Summary) -> bool {
    !chain.moving && chain.replay.is_none()
}

fn refused(block: BlockKey, refusal: &Refusal) -> Failure {
    let (kind, code) = match refusal {
        Refusal::NoRoom => (Kind::Unavailable, "disk_full"),
        Refusal::UnknownParent(_) => (Kind::Conflict, "unknown_parent"),
        Refusal::Marked => (Kind::Conflict, "marked_block"),
        Refusal::Header(_) | Refusal::Failed => (Kind::Invalid, "invalid_block"),
    };
    kind.coded(code, format!("{block} is refused: {refusal}"))
}

impl Api {
    /// Hands blocks to the chain. It answers once those that it stores are committed.
    pub fn accept(&self, blocks: Vec<Arrival>, source: Source) -> Answer<Vec<Accepted>> {
        self.ask(&self.roles.chain.blocks, |reply| BlockBatch { blocks, source, reply })
    }

    /// Hands one block to the chain, and waits to see whether it is connected.
    pub fn connect(
        &self,
        block: CheckedBlock,
        source: Source,
        patience: Duration,
    ) -> Answer<PushResult> {
        let key = BlockKey::of(&block.header, block.id());
        match self.accept(vec![block.into()], source)?.first() {
            Some(Accepted::Stored) => {}
            Some(Accepted::Held) => return Ok(PushResult::Held),
            Some(Accepted::Refused(refusal)) => return Err(refused(key, refusal)),
            Some(Accepted::Known) | None => return Ok(PushResult::Known),
        }
        self.wait(patience, |chain| Ok(!chain.moving || self.reader.view()?.is_canonical(&key)?))?;
        let fate = Fates::new(&self.reader.view()?)?.of(&key)?;
        match self.problem(fate) {
            Some(problem) => Err(Kind::Invalid.coded("invalid_block", problem)),
            None => {
                Ok(if fate == Fate::Canonical { PushResult::Connected } else { PushResult::Stored })
            }
        }
    }

    fn problem(&self, fate: Fate) -> Option<String> {
        match fate {
            Fate::Failed(block) => Some(
                match self.shared.chain.get().faults.iter().find(|(failed, _)| *failed == block) {
                    Some((_, fault)) => format!("{block} is invalid: {fault}"),
                    None => format!("{block} is invalid: its execution failed"),
                },
            ),
            Fate::Marked(block) => Some(refused(block, &Refusal::Marked).message),
            Fate::Canonical | Fate::Side => None,
        }
    }

    pub(super) fn push(&self, bytes: Vec<u8>) -> Answer<Pushed> {
        let block = CheckedBlock::decode(bytes).map_err(|error| Kind::Invalid.because(error))?;
        let (id, height) = (block.id(), block.header.height);
        Ok(Pushed { result: self.connect(block, Source::Pushed, PATIENCE)?, id, height })
    }

    pub(super) fn import(&self, blocks: Vec<Vec<u8>>) -> Answer<Vec<Imported>> {
        let checked: Vec<_> = blocks
            .into_iter()
            .map(|bytes| CheckedBlock::decode(bytes).map(Arrival::from))
            .collect();
        let mut accepted =
            self.accept(checked.iter().flatten().cloned().collect(), Source::Imported)?.into_iter();
        let imported = checked.into_iter().map(|block| match block.map(|_| accepted.next()) {
            Err(bad_copy) => Ok(Imported::BadCopy(bad_copy.to_string())),
            Ok(Some(Accepted::Stored)) => Ok(Imported::Stored),
            Ok(Some(Accepted::Refused(Refusal::UnknownParent(_)))) => Ok(Imported::Early),
            Ok(Some(Accepted::Refused(Refusal::NoRoom))) => {
                Err(Kind::NeedsOperator.because(Refusal::NoRoom))
            }
            Ok(Some(Accepted::Refused(refusal))) => Ok(Imported::Refused(refusal.to_string())),
            Ok(_) => Ok(Imported::Known),
        });
        imported.collect()
    }

    pub(super) fn outcome(&self, blocks: &[BlockId]) -> Answer<Outcome> {
        let mut settled = self.wait(SHORT_PATIENCE, |chain| Ok(is_settled(chain)))?;
        let view = self.reader.view()?;
        let mut side = vec![];
        for id in blocks {
            // One that is not found lay far enough behind to be forgotten already.
            if let Some(block) = view.find(id)?
                && !view.is_canonical(&block)?
            {
                side.push(block);
            }
        }
        // A node that syncs may not come to rest for a long time, but these blocks are done with.
        settled |= side.is_empty() && !blocks.is_empty();
        let (mut fates, mut invalid) = (Fates::new(&view)?, BTreeSet::new());
        for block in side.iter().filter(|_| settled) {
            invalid.insert(fates.of(block)?);
        }
        if invalid.contains(&Fate::Side) && self.shared.chain.get().blocked {
            return Err(StorageError::NoRoom.into());
        }
        let mut problems: Vec<_> = invalid
            .into_iter()
            .filter_map(|fate| self.problem(fate))
            .take(PROBLEMS_LISTED)
            .collect();
        let failure = self.shared.chain.get().replay_failure.clone().filter(|_| !side.is_empty());
        problems.extend(
            failure.map(|cause| format!("the best branch needs a replay, which failed: {cause}")),
        );
        Ok(Outcome {
            settled,
            tip: view.metadata.tip,
            state_root: view.metadata.state_root,
            problems,
        })
    }

    pub(super) fn export(&self, from: u64, to: u64, after: Option<BlockId>) -> Answer<Response> {
        let view = self.reader.view()?;
        let overtaken = || {
            Kind::Conflict.because(
                "a reorganization replaced blocks while they were being exported; export again",
            )
        };
        let (mut last, mut bytes) = (view.canonical(from)?.ok_or_else(overtaken)?, vec![]);
        if after.is_some_and(|after| view.header(&last).is_ok_and(|row| row.header.parent != after))
        {
            return Err(overtaken());
        }
        loop {
            push_frame(&mut bytes, &view.block_bytes(&last)?);
            match view.canonical(last.height + 1)? {
                Some(next) if next.height <= to && bytes.len() < EXPORT_BYTES => last = next,
                _ => return Ok(Response { bytes, ..Response::of(&Exported { last })? }),
            }
        }
    }

    pub(super) fn mark(
        &self,
        command: impl FnOnce(Reply<Result<BlockId, MarkError>>) -> ChainCommand,
    ) -> Answer<Marked> {
        let id = self.ask(&self.roles.chain.commands, command)?.map_err(|error| match error {
            MarkError::DiskFull(_) => Kind::NeedsOperator.because(error),
            _ => Kind::Invalid.because(error),
        })?;
        let settled = self.wait(PATIENCE, |chain| Ok(is_settled(chain)))?;
        let chain = self.shared.chain.get();
        let tip = chain.metadata.tip;
        Ok(Marked {
            id,
            settled: settled && chain.replay_failure.is_none() && !chain.blocked,
            height: tip.height,
            tip: tip.id,
        })
    }
}
