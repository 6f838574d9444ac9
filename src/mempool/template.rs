//! A block template: the best transactions that fit, executed on the tip.

use std::collections::BTreeSet;

use super::Mempool;
use super::pool::{Entry, Rank};
use crate::chain::Lineage;
use crate::error::Result;
use crate::execute::{Proved, context};
use crate::programs::coin;
use crate::protocol::{Block, Header, Limits, Transaction, Usage, encoded_len};
use crate::store::View;
use crate::vm::{Applied, Run};

/// Each transaction that turns out not to fit may have cost all that was left of the block.
const MISFITS_TRIED: usize = 8;

/// A block being filled.
struct Draft<'a> {
    run: Run<'a>,
    block: Block,
    usage: Usage,
    limits: Limits,
}

#[derive(PartialEq)]
enum Fit {
    Added,
    NoRoom,
    /// It trapped, and so pays nothing.
    Unpaid,
}

impl Draft<'_> {
    fn add(&mut self, transaction: &Transaction, must_pay: bool) -> Result<Fit> {
        let data = self.usage.data + encoded_len(transaction);
        if data > self.limits.data {
            return Ok(Fit::NoRoom);
        }
        let Applied::Done(outcome) = self.run.apply(transaction)? else { return Ok(Fit::NoRoom) };
        let mut usage = Usage { data: data + encoded_len(&outcome.receipt), ..self.usage };
        usage.add(&outcome.receipt);
        let unpaid = must_pay && outcome.receipt.status != 0;
        if unpaid || usage.exceeded(&self.limits).is_some() {
            self.run.revert_last();
            return Ok(if unpaid { Fit::Unpaid } else { Fit::NoRoom });
        }
        self.usage = usage;
        self.block.transactions.push(transaction.clone());
        self.block.receipts.push(outcome.receipt);
        Ok(Fit::Added)
    }
}

impl Mempool {
    /// A child of the tip that lacks only its nonce.
    pub fn template(&mut self) -> Result<Block> {
        let view = loop {
            self.catch_up()?;
            let view = self.reader.view()?;
            if view.metadata.tip == self.tip {
                break view;
            }
        };
        let (empty, limits) = self.empty_block(&view)?;
        // A damaged record must not make this node publish an invalid block.
        let state = Proved::new(&view, view.metadata.state_root);
        let (vm, producer_data) = (self.setup.vm.clone(), empty.producer_data.clone());
        let run = Run::new(&vm, &state, context(&empty.header, &producer_data, limits));
        let mut draft = Draft {
            run,
            usage: Usage { data: encoded_len(&empty), ..Usage::default() },
            block: empty,
            limits,
        };
        if let Some(coin) = self.coin.filter(|_| self.reward_to.is_some()) {
            draft.add(&coin::claim_reward(coin), true)?;
        }
        self.fill(&mut draft)?;

        let Draft { run, mut block, .. } = draft;
        block.header.state_root = state.root_after(&run.finish())?;
        block.commit_to_body();
        Ok(block)
    }

    fn empty_block(&self, view: &View) -> Result<(Block, Limits)> {
        let (genesis, parent) = (&self.setup.network.genesis, view.metadata.tip);
        let ancestry = view.ancestry(&parent)?;
        let earliest_ms = ancestry.earliest_time_ms(genesis).try_into().unwrap_or(u64::MAX);
        let header = Header {
            height: parent.height + 1,
            parent: parent.id,
            time_ms: self.setup.dir.time_ms().max(earliest_ms),
            target: ancestry.target(genesis),
            votes: self.votes,
            nonce: 0,
            ..ancestry.parent
        };
        let producer_data = self.reward_to.map_or(vec![], |key| key.0.into());
        Ok((
            Block { header, producer_data, transactions: vec![], receipts: vec![] },
            view.child_limits(genesis, &parent)?,
        ))
    }

    fn fill(&mut self, draft: &mut Draft<'_>) -> Result<()> {
        let (alone, mut misfits, mut stuck_senders) =
            (draft.block.transactions.len(), 0, BTreeSet::new());
        for (rank, entry) in self.mining_order() {
            let sender = entry.order.map(|order| order.sender);
            if sender.is_some_and(|sender| stuck_senders.contains(&sender)) {
                continue;
            }
            let must_pay = self.must_pay(&entry) || (sender.is_some() && !entry.operators);
            let fit = draft.add(&entry.transaction, must_pay)?;
            if fit == Fit::Added {
                continue;
            }
            stuck_senders.extend(sender);
            let never_fits = fit == Fit::NoRoom && draft.block.transactions.len() == alone;
            let deferred = match never_fits && entry.operators {
                true => self.defer(entry.clone(), 0, Some(draft.limits))?.map(drop),
                false => Ok(()),
            };
            match deferred {
                Ok(()) if fit == Fit::Unpaid || never_fits => _ = self.pool.write().remove(&rank),
                Ok(()) => {}
                Err(rejection) => log::warn!(
                    "transaction {} fits in no block, and cannot be deferred yet: {rejection}",
                    entry.id
                ),
            }
            misfits += usize::from(fit == Fit::NoRoom);
            // The operator's run in the order sent, so none passes one that waits for the next block.
            if misfits == MISFITS_TRIED || (entry.operators && !never_fits) {
                break;
            }
        }
        Ok(())
    }

    /// Best first, except that each sender's come by nonce.
    fn mining_order(&self) -> Vec<(Rank, Entry)> {
        let (pool, mut listed) = (self.pool.read(), BTreeSet::new());
        let with_earlier = pool.ranked().flat_map(|(rank, entry)| match &entry.order {
            Some(order) => pool.of_sender(order).collect(),
            None => vec![(rank, entry)],
        });
        with_earlier
            .filter(|(rank, _)| listed.insert(*rank))
            .map(|(rank, entry)| (rank, entry.clone()))
            .collect()
    }
}
