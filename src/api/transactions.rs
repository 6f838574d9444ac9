//! Requests that prepare, send and look up transactions.

use std::time::Duration;

use super::command::PoolCommand;
use super::handle::Api;
use super::request::{AccountJson, Funds, Occurrences};
use crate::mempool::{Draft, Instruction, Lookup, Report, Sending, Sent, Stage, Submitted};
use crate::programs::coin::{Account, Coins};
use crate::protocol::{Action, Hash, Transaction, TxId};
use crate::query::{self, Allowance, Answer, CallResult, Contents, Kind, Page};
use crate::store::BlockKey;

/// How long a send waits for a node that has just started to hear from its peers.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(8);
const CATCH_UP_POLL: Duration = Duration::from_millis(20);

impl Api {
    pub fn submit(&self, transaction: Transaction) -> Answer<Submitted> {
        self.ask(&self.roles.mempool, |reply| PoolCommand::Submit(transaction, reply))?
    }

    pub fn obey(&self, instruction: Instruction) -> Answer<Sent> {
        if let Instruction::Send(Sending { draft: Draft::Unsigned { .. }, .. }) = instruction {
            self.wait_for_nonces()?;
            // Saves `had_peers` first, so that a node restored from a backup with this send in it
            // also waits for a peer.
            _ = self.remember_addresses();
        }
        let mut sent =
            self.ask(&self.roles.mempool, |reply| PoolCommand::Obey(instruction, reply))??;
        let is_dropped_for_sure = sent.stage == Stage::Dropped && sent.notes.is_empty();
        if is_dropped_for_sure && let Some(reason) = self.why_behind() {
            let doubt = "if this node was restored from a backup, it may have been mined since";
            sent.notes.push(format!("{doubt}: {reason}"));
        }
        Ok(sent)
    }

    /// Waits until the node has the chain and its peers' waiting transactions. Only then does it
    /// know a key's next nonce.
    fn wait_for_nonces(&self) -> Answer<()> {
        let deadline = self.setup.clock.uptime() + CATCH_UP_PATIENCE;
        loop {
            match self.why_behind() {
                Some(reason) if self.setup.clock.uptime() >= deadline => {
                    return Err(Kind::Unavailable.because(format!(
                        "nothing was sent: the node may be behind, and would sign with a nonce that is spent, as {reason}"
                    )));
                }
                None if !self.expects_a_peer() => return Ok(()),
                _ => self.check_wanted()?,
            }
            std::thread::sleep(CATCH_UP_POLL);
        }
    }

    fn why_behind(&self) -> Option<String> {
        let chain = self.shared.chain.get();
        let (height, best) = (chain.metadata.tip.height, chain.best_header.height);
        if self.shared.peers.listing.get().unheard {
            Some("it has heard from no configured peer since it started; see `ting peers`".into())
        } else if chain.behind || chain.moving || chain.blocked || chain.replay.is_some() {
            Some(format!("it is at height {height}, and catching up to height {best}"))
        } else {
            self.wrong_clock()
        }
    }

    pub(super) fn report(&self, lookup: Lookup) -> Answer<Vec<Report>> {
        self.ask(&self.roles.mempool, |reply| PoolCommand::Report(lookup, reply))
    }

    /// Returns once the mempool has caught up with the chain.
    pub(super) fn catch_up_mempool(&self) -> Answer<()> {
        self.report(Lookup::Id(TxId::ZERO)).map(drop)
    }

    pub(super) fn transaction(&self, id: TxId, from: u64, page: &Page) -> Answer<Occurrences> {
        // The pool is read before the chain, so that a transaction that is being mined shows in at
        // least one of them.
        let waiting = self.shared.pool.read().get(&id);
        let (view, coin) = (self.reader.view()?, self.setup.network.coin());
        let list = query::occurrences(&view, coin, id, from, page)?;
        let contents = match (&waiting, list.items.first()) {
            (Some(transaction), _) => Some(Contents::of(coin, transaction)),
            (None, Some(at)) => {
                let block = view.block(&BlockKey { height: at.height, id: at.block })?;
                block.transactions.get(at.position as usize).map(|mined| Contents::of(coin, mined))
            }
            (None, None) => None,
        };
        Ok(Occurrences { list, pending: waiting.is_some(), contents })
    }

    pub(super) fn account(&self, key: Hash) -> Answer<AccountJson> {
        let no_coin = || Kind::NotFound.because("this network has no `coin` program");
        let coin = self.setup.network.coin().ok_or_else(no_coin)?;
        // The pool is locked while the view is opened, so that no transaction leaves it for a block
        // that the view lacks.
        let pool = self.shared.pool.read();
        let view = self.reader.view()?;
        let at_tip = query::account(&view, &coin, &key.0)?;
        let funds = |Account { balance, nonce }| Funds { balance: Coins(balance), nonce };
        let pending = funds(pool.account_after(&key.0, at_tip, u64::MAX));
        Ok(AccountJson { key, height: view.metadata.tip.height, at_tip: funds(at_tip), pending })
    }

    pub(super) fn estimate(&self, action: Action) -> Answer<CallResult> {
        let run = |earlier: &[_], action| {
            query::call(&self.reader.view()?, &self.setup, earlier, action, Allowance::OPERATOR)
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
}
