//! Requests that prepare and send transactions.

use super::command::PoolCommand;
use super::handle::Api;
use crate::mempool::{Rejection, Sender, Submitted};
use crate::programs::coin::{PublicKey, account_input};
use crate::protocol::{Action, Transaction, decode};
use crate::query::{self, Allowance, Answer, CallResult, Failure, Kind};

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        let kind = match rejection {
            Rejection::Busy | Rejection::Full | Rejection::SenderLimit => Kind::Unavailable,
            Rejection::OnChain | Rejection::Underbid(_) => Kind::Conflict,
            Rejection::DiskFull(_) => Kind::NeedsOperator,
            _ => Kind::Invalid,
        };
        kind.because(rejection)
    }
}

impl Api {
    pub fn submit(&self, transaction: Transaction, sender: Sender) -> Answer<Submitted> {
        let verdict = self
            .ask(&self.roles.mempool, |reply| PoolCommand::Submit(transaction, sender, reply))??;
        Ok(verdict?)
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
                Allowance::OPERATOR,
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

    /// The balance and the nonce.
    pub(super) fn waiting_account(&self, key: &PublicKey) -> Answer<(u64, u64)> {
        let program = self
            .setup
            .network
            .coin()
            .ok_or_else(|| Kind::Invalid.because("this network has no `coin` program"))?;
        self.catch_up_mempool()?;
        // Read before the view, so that none is in neither. One that is in both traps the second time.
        let waiting = self.shared.pool.read().signed_by(key);
        let (view, time_ms) = (self.reader.view()?, self.setup.dir.time_ms());
        let action = Action::Call { program, input: account_input(key) };
        let result =
            query::call(&view, &self.setup.vm, time_ms, &waiting, action, Allowance::OPERATOR)?;
        decode("account", &result.output.0).map_err(|error| Kind::Invalid.because(error))
    }
}
