//! Requests that prepare and send transactions.

use super::command::PoolCommand;
use super::handle::Api;
use crate::mempool::{Rejection, Sender, Submitted};
use crate::programs::coin::{Account, PublicKey};
use crate::protocol::{Action, Transaction, decode};
use crate::query::{self, Answer, CallResult, Kind, RecordRead};

impl Api {
    pub fn submit(&self, transaction: Transaction, sender: Sender) -> Answer<Submitted> {
        let verdict = self
            .ask(&self.roles.mempool, |reply| PoolCommand::Submit(transaction, sender, reply))??;
        verdict.map_err(|rejection| {
            let kind = match rejection {
                Rejection::Busy | Rejection::Full | Rejection::SenderLimit => Kind::Unavailable,
                Rejection::OnChain | Rejection::Underbid(_) => Kind::Conflict,
                _ => Kind::Invalid,
            };
            kind.because(rejection)
        })
    }

    /// Returns once the mempool has caught up with the chain.
    fn catch_up_mempool(&self) -> Answer<()> {
        self.ask(&self.roles.mempool, PoolCommand::Deferred).map(drop)
    }

    pub(super) fn estimate(&self, action: Action) -> Answer<CallResult> {
        let run = |earlier: &[_], action| {
            query::call(
                &self.reader.view()?,
                &self.setup.vm,
                self.setup.dir.time_ms(),
                earlier,
                action,
                u64::MAX,
            )
        };
        let at_tip = run(&[], action.clone())?;
        if at_tip.receipt.status == 0 {
            return Ok(at_tip);
        }
        // It may call a program whose deploy still waits.
        self.catch_up_mempool()?;
        let waiting = self.shared.pool.read().operators();
        run(&waiting, action)
    }

    pub(super) fn next_nonce(&self, key: &PublicKey) -> Answer<u64> {
        let coin = self
            .setup
            .network
            .coin()
            .ok_or_else(|| Kind::Invalid.because("this network has no `coin` program"))?;
        // A block between the two reads would take transactions from the pool that the account
        // had not counted yet, so they are repeated until the tip has stood still.
        loop {
            let view = self.reader.view()?;
            let record = query::record(
                &view,
                RecordRead { key: Account::record_key(&coin, key), height: None, proof: false },
            )?;
            let account: Account =
                record.value.and_then(|value| decode("account", &value.0).ok()).unwrap_or_default();
            let nonce = self.shared.pool.read().next_nonce(key, account.nonce);
            if self.reader.view()?.metadata.tip == view.metadata.tip {
                return Ok(nonce);
            }
        }
    }
}
