//! Catching up with the chain: mined transactions leave the pool, and disconnected ones return.

use super::Mempool;
use super::admit::Sender;
use crate::error::{Result, StorageError};
use crate::programs::coin::{self, Order};
use crate::protocol::{CheckedBlock, Transaction, TxId, encoded_len};
use crate::store::{BlockKey, View};

/// How many blocks are read from one view, and how deep transactions are taken back from.
const BLOCKS_AT_A_TIME: u64 = 256;

impl Mempool {
    pub fn catch_up(&mut self) -> Result<()> {
        let mut returning = vec![];
        loop {
            self.setup.vm.check_stop()?;
            let view = self.reader.view()?;
            let tip = view.metadata.tip;
            if self.tip == tip && returning.is_empty() {
                return Ok(());
            }
            self.step_back(&view, &mut returning)?;
            if self.pool.read().is_empty() && self.deferred.is_empty() && returning.is_empty() {
                self.tip = tip;
            }
            for height in self.tip.height + 1..=tip.height.min(self.tip.height + BLOCKS_AT_A_TIME) {
                self.tip = view.canonical_at(height)?;
                if let Some(block) = readable(&view, &self.tip)? {
                    self.remove_mined(&block, &mut returning)?;
                }
            }
            if self.tip == tip {
                for (id, transaction) in returning {
                    let operators = self.operators_mined.pop(&id).is_some();
                    _ = self.admit(
                        &view,
                        transaction,
                        if operators {
                            Sender::Operator { at_height: None }
                        } else {
                            Sender::Chain
                        },
                    )?;
                }
                return self.release_deferred(&view);
            }
        }
    }

    /// Goes back to the canonical chain, and gathers the transactions on the way, oldest first.
    fn step_back(&mut self, view: &View, returning: &mut Vec<(TxId, Transaction)>) -> Result<()> {
        let claim = self.coin.map(coin::claim_reward);
        let (mut room, mut depth) = (self.pool.read().largest_transaction_bytes(), 0);
        while !view.is_canonical(&self.tip)? {
            let Some(row) = view.stored(&self.tip)? else {
                self.tip = view.metadata.tip;
                break;
            };
            if depth < BLOCKS_AT_A_TIME
                && room > 0
                && let Some(block) = readable(view, &self.tip)?
            {
                let transactions =
                    block.transaction_ids().iter().copied().zip(block.transactions.iter().cloned());
                returning.splice(
                    ..0,
                    transactions.filter(|(_, transaction)| Some(transaction) != claim.as_ref()),
                );
                room = room.saturating_sub(encoded_len(&block.transactions));
            }
            (self.tip, depth) = (BlockKey::parent_of(&row.header), depth + 1);
        }
        Ok(())
    }

    fn remove_mined(
        &mut self,
        block: &CheckedBlock,
        returning: &mut Vec<(TxId, Transaction)>,
    ) -> Result<()> {
        let mut pool = self.pool.write();
        for ((id, transaction), receipt) in
            block.transaction_ids().iter().zip(&block.transactions).zip(&block.receipts)
        {
            if pool
                .rank_of(id)
                .and_then(|rank| pool.remove(&rank))
                .is_some_and(|entry| entry.operators)
            {
                self.operators_mined.put(*id, ());
            }
            if let Some(order) = self
                .coin
                .and_then(|coin| Order::of(&coin, transaction))
                .filter(|_| receipt.status == 0)
            {
                pool.remove_spent(&order);
            }
        }
        drop(pool);
        let mined: std::collections::BTreeSet<_> = block.transaction_ids().iter().collect();
        returning.retain(|(id, _)| !mined.contains(id));
        self.deferred.remove_mined(&self.setup.dir, |item| {
            item.at_height <= block.header.height && mined.contains(&item.id)
        })
    }
}

/// A block, unless its frame is damaged: the pool can do without it.
fn readable(view: &View, block: &BlockKey) -> Result<Option<CheckedBlock>> {
    match view.block(block) {
        Err(StorageError::Unreadable { .. }) => Ok(None),
        block => block.map(Some),
    }
}
