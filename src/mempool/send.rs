//! What the operator asks for: to send a transaction, or to bump, cancel or drop one.
//!
//! Nonces are handed out here and nowhere else, and nothing is answered before it is on disk.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::Mempool;
use super::check::find_success;
use super::debit::Debit;
use super::deferred::{Item, NonceUse};
use super::pool::Entry;
use super::rejection::{NotTaken, Rejection, Verdict, verdict};
use super::report::Stage;
use super::weight::least_fee;
use crate::config::{list_keys, load_key};
use crate::error::Result;
use crate::programs::coin::{self, Account, CheckedKey, PublicKey, Purpose, SigningKey, Terms};
use crate::protocol::{BlockId, ContractId, RecordKey, Transaction, TxId};
use crate::store::View;
use crate::vm::State;

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Instruction {
    Send(Sending),
    /// Replaces a transaction by the same with a higher fee.
    Bump {
        id: TxId,
        fee: u64,
    },
    /// Replaces a transaction by one that does nothing, or drops it if that is as good.
    Cancel {
        id: TxId,
        fee: Option<u64>,
    },
    /// Forgets a transaction, whether or not peers have it.
    Drop(TxId),
}

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Sending {
    pub draft: Draft,
    /// The lowest height that it may be mined at.
    pub at_height: u64,
    /// A signed transaction is sent even if it would trap.
    pub insists: bool,
    /// Finds it again, should the node stop before it answers.
    pub token: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Draft {
    Whole(Transaction),
    /// For the key with this name to sign, with its next nonce.
    Unsigned {
        key: String,
        purpose: Purpose,
        fee: u64,
        compute_limit: u64,
        state_limit: u64,
    },
}

impl From<Transaction> for Sending {
    fn from(transaction: Transaction) -> Self {
        Self { draft: Draft::Whole(transaction), at_height: 0, insists: false, token: 0 }
    }
}

/// What came of an instruction.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    pub id: TxId,
    pub stage: Stage,
    /// What the operator should know.
    pub notes: Vec<String>,
}

/// A key's account after its waiting transactions.
struct Standing {
    account: Account,
    /// Why a transaction for the next block could not follow them.
    obstacle: Option<Rejection>,
}

fn impossible(why: impl ToString) -> NotTaken {
    Rejection::Impossible(why.to_string()).into()
}

impl Mempool {
    pub fn obey(&mut self, instruction: Instruction) -> Verdict<Sent> {
        let view = &self.catch_up()?;
        let (sent, is_simple) = match instruction {
            Instruction::Send(sending) => {
                (self.send(view, sending), self.warnings.read().is_empty())
            }
            Instruction::Bump { id, fee } => (self.bump(view, id, fee), false),
            Instruction::Cancel { id, fee } => (self.cancel(view, id, fee), false),
            Instruction::Drop(id) => {
                (self.unmined(id).and_then(|item| self.drop_item(&item)), false)
            }
        };
        let sent = verdict(sent)?;
        if !is_simple {
            self.offer(view)?;
        }
        Ok(sent)
    }

    fn send(
        &mut self,
        view: &View,
        Sending { draft, at_height, insists, token }: Sending,
    ) -> Result<Sent, NotTaken> {
        let is_signed_here = matches!(draft, Draft::Unsigned { .. });
        let transaction = match draft {
            Draft::Whole(transaction) => transaction,
            Draft::Unsigned { key, purpose, fee, compute_limit, state_limit } => {
                let key = load_key(&self.setup.dir, &key).map_err(impossible)?;
                if let Purpose::Transfer { recipient, .. } = &purpose {
                    check_recipient(view, recipient)?;
                }
                let nonce = self.next_nonce(view, &coin::public_key(&key), at_height)?;
                self.terms(nonce, fee, (compute_limit, state_limit))?.sign_for(&key, &purpose)
            }
        };
        let (id, debit, transaction) =
            (transaction.id(), Debit::of(self.coin, &transaction), Arc::new(transaction));
        let serial = self.deferred.next_serial();
        let item = Item {
            serial,
            token,
            id,
            transaction: Some(transaction.clone()),
            at_height,
            debit,
            ..Item::default()
        };
        let Some(debit) = debit else { return self.accept(view, item, None, false) };
        match self.send_signed(view, item.clone(), debit, is_signed_here, insists) {
            Err(NotTaken::Rejected(
                Rejection::SpentNonce { .. }
                | Rejection::NonceGap { .. }
                | Rejection::LowBalance { .. }
                | Rejection::Traps(_),
            )) if insists => {
                self.accept(view, Item { nonce: NonceUse::Ignored, ..item }, None, false)
            }
            sent => sent.map_err(|cause| self.blame_signature(&transaction, cause)),
        }
    }

    /// Its nonce may be any, unless it was signed here: the caller may be retrying or replacing.
    fn send_signed(
        &mut self,
        view: &View,
        mut item: Item,
        debit: Debit,
        is_signed_here: bool,
        insists: bool,
    ) -> Result<Sent, NotTaken> {
        let (id, next) = (item.id, self.account(view, &debit.sender)?.nonce);
        let known = |stage| Ok(Sent { id, stage, notes: vec![] });
        if debit.nonce < next {
            return match find_success(view, id)? {
                Some(_) if !insists => known(Stage::Mined),
                _ => Err(Rejection::SpentNonce { nonce: debit.nonce, next }.into()),
            };
        }
        if let Some(holder) = self.deferred.holder(&debit.sender, debit.nonce).cloned() {
            if holder.id == id {
                return known(self.stage(&holder).0);
            }
            let transaction = item.transaction.as_deref().cloned();
            let item = Item { token: item.token, cancels: false, ..holder };
            return self.replace(view, item, transaction.ok_or(Rejection::NotOwn(id))?);
        }
        if self.pool.read().get(&id).is_none() {
            self.check_bid(&debit)?;
        }
        // One that failed and is signed again, to the same bytes, is still one transaction.
        item.serial =
            self.deferred.with_id(id, false).next().map_or(item.serial, |failed| failed.serial);
        let account = self.standing(view, &debit.sender, debit.nonce, item.at_height)?.account;
        self.accept(view, item, Some((debit, account)), is_signed_here)
    }

    /// Checks an item, stores it, and puts it in the pool if its time has come.
    fn accept(
        &mut self,
        view: &View,
        mut item: Item,
        signed: Option<(Debit, Account)>,
        may_renumber: bool,
    ) -> Result<Sent, NotTaken> {
        let (next, mut notes) = (self.next_block(view)?, vec![]);
        let is_due = item.at_height <= next.height;
        let checked = match (is_due, &item.transaction) {
            (false, Some(transaction)) => {
                let entry = Entry::new(item.id, transaction.clone(), Some(item.serial));
                // What an unsigned one will do at its height cannot be told yet.
                if signed.is_some() {
                    self.check(view, entry, signed)
                } else {
                    self.check_size(view, transaction).map(|()| entry)
                }
            }
            _ => self.entry_of(view, &item, signed),
        };
        let entry = match verdict(checked)? {
            Ok(entry) => Some(entry),
            Err(unfit @ Rejection::NeverFits(_)) => {
                notes.push(format!("{unfit}. It is deferred until votes raise a limit"));
                item.limits = Some(next.limits);
                item.nonce = if may_renumber { NonceUse::Open } else { item.nonce };
                None
            }
            Err(rejection) => return Err(rejection.into()),
        };
        notes.extend(entry.iter().flat_map(|entry| self.notes_on(entry)));
        let (id, entry) = (item.id, entry.filter(|_| is_due));
        item.offered = entry.is_some();
        self.deferred.store(item, self.tip)?;
        let stage = match entry.map(|entry| self.pool.write().insert(entry)) {
            Some(_) => Stage::Waiting,
            None => Stage::Deferred,
        };
        Ok(Sent { id, stage, notes })
    }

    fn fee_note(&self, entry: &Entry) -> Option<String> {
        let (id, least_fee) = (entry.id, least_fee(self.min_fee, entry.weight));
        (entry.fee() < least_fee).then(|| match entry.debit {
            Some(_) => format!(
                "its share of a block takes a fee of {least_fee}, so only this node will mine it, unless \
                 you `ting tx bump {id} --fee {least_fee}`"
            ),
            None => "with no --fee, only this node will mine the transaction".into(),
        })
    }

    fn notes_on(&self, entry: &Entry) -> Vec<String> {
        let twin = entry.debit.filter(|debit| debit.transfer.is_some()).and_then(|debit| {
            let is_twin = |item: &&Item| {
                item.holds_nonce()
                    && item.debit.is_some_and(|other| {
                        other.transfer == debit.transfer && other.nonce != debit.nonce
                    })
            };
            self.deferred.of_sender(&debit.sender, 0..=u64::MAX).find(is_twin)
        });
        let twin = twin.map(|twin| {
            format!(
                "the same payment still waits as {}, and both will be paid. To pay once, `ting tx cancel {}`; to hurry the first, `ting tx bump {0} --fee N`",
                twin.id, entry.id
            )
        });
        self.fee_note(entry).into_iter().chain(twin).collect()
    }

    /// Goes through a key's waiting transactions up to the nonce `below`, or to the first that is missing.
    fn standing(
        &self,
        view: &View,
        sender: &PublicKey,
        below: u64,
        at_height: u64,
    ) -> Result<Standing> {
        let (mut account, mut obstacle, pool) =
            (self.account(view, sender)?, None, self.pool.read());
        let height = at_height.max(view.metadata.tip.height + 1);
        loop {
            account = pool.account_after(sender, account, below);
            let Some(item) =
                self.deferred.holder(sender, account.nonce).filter(|_| account.nonce < below)
            else {
                return Ok(Standing { account, obstacle });
            };
            match self.stage(item) {
                (Stage::Stuck, Some(reason)) => {
                    obstacle = Some(Rejection::BehindStuck { id: item.id, reason })
                }
                _ if item.at_height > height
                    && !matches!(obstacle, Some(Rejection::BehindStuck { .. })) =>
                {
                    obstacle =
                        Some(Rejection::BehindScheduled { id: item.id, at_height: item.at_height });
                }
                _ => {}
            }
            let spent = Account { balance: 0, nonce: account.nonce + 1 };
            account = item.debit.and_then(|debit| debit.after(account)).unwrap_or(spent);
        }
    }

    fn next_nonce(&self, view: &View, sender: &PublicKey, at_height: u64) -> Result<u64, NotTaken> {
        let Standing { account, obstacle } = self.standing(view, sender, u64::MAX, at_height)?;
        obstacle.map_or(Ok(account.nonce), |obstacle| Err(obstacle.into()))
    }

    fn terms(
        &self,
        nonce: u64,
        fee: u64,
        (compute_limit, state_limit): (u64, u64),
    ) -> Result<Terms, NotTaken> {
        let coin = self.coin.ok_or_else(|| impossible("this network has no `coin` program"))?;
        Ok(Terms {
            chain_id: self.setup.network.chain_id,
            coin,
            nonce,
            fee,
            compute_limit,
            state_limit,
        })
    }

    fn key_of(&self, sender: &PublicKey) -> Result<SigningKey, NotTaken> {
        let dir = &self.setup.dir;
        let names = list_keys(dir).map_err(impossible)?;
        let mut keys = names.iter().filter_map(|name| load_key(dir, name).ok());
        keys.find(|key| coin::public_key(key) == *sender)
            .ok_or_else(|| impossible(format!("its key, {}, is not in keys/", CheckedKey(*sender))))
    }

    /// The item's transaction, signed again with another nonce or fee.
    fn sign_again(
        &self,
        item: &Item,
        sender: &PublicKey,
        nonce: u64,
        fee: u64,
    ) -> Result<Transaction, NotTaken> {
        let old = self.coin.zip(item.transaction.as_deref());
        let (purpose, old) = old
            .and_then(|(coin, old)| Some((Purpose::of(&coin, old)?, old)))
            .ok_or(Rejection::NotOwn(item.id))?;
        Ok(self
            .terms(nonce, fee, (old.compute_limit, old.state_limit))?
            .sign_for(&self.key_of(sender)?, &purpose))
    }

    /// Gives a transaction that waited for higher limits its key's next nonce, if it now fits.
    pub(super) fn renumber(&mut self, view: &View, mut item: Item) -> Result<(), NotTaken> {
        let debit = item.debit.ok_or(Rejection::NotOwn(item.id))?;
        let debit = Debit { nonce: self.next_nonce(view, &debit.sender, 0)?, ..debit };
        item.replace(self.sign_again(&item, &debit.sender, debit.nonce, debit.fee)?);
        let account = self.standing(view, &debit.sender, debit.nonce, 0)?.account;
        let entry = self.entry_of(view, &item, Some((debit, account)))?;
        self.deferred
            .store(Item { nonce: NonceUse::Held, limits: None, offered: true, ..item }, self.tip)?;
        self.pool.write().insert(entry);
        Ok(())
    }

    fn unmined(&self, id: TxId) -> Result<Item, NotTaken> {
        let item = self.deferred.find(id).ok_or(Rejection::NotOwn(id))?;
        match item.mined {
            Some(mined) if mined.cancelled => {
                Err(impossible(format!("transaction {id} is cancelled already")))
            }
            Some(mined) => Err(impossible(format!(
                "transaction {} is mined already, at height {}",
                mined.id, mined.block.height
            ))),
            None => Ok(item.clone()),
        }
    }

    fn bump(&mut self, view: &View, id: TxId, fee: u64) -> Result<Sent, NotTaken> {
        let item = self.unmined(id)?;
        if let Some(reason) = &item.failure {
            return Err(impossible(format!("transaction {id} has failed: {reason}")));
        }
        let Some(debit) = item.by_nonce().filter(|_| item.holds_nonce()) else {
            return Err(impossible(format!(
                "no fee can hurry transaction {id}; `ting tx cancel` it, and send it again with --fee"
            )));
        };
        let transaction = self.sign_again(&item, &debit.sender, debit.nonce, fee)?;
        self.replace(view, item, transaction)
    }

    fn cancel(&mut self, view: &View, id: TxId, fee: Option<u64>) -> Result<Sent, NotTaken> {
        let item = self.unmined(id)?;
        let is_bound = item.holds_nonce() && (item.offered || self.follower(&item).is_some());
        let Some(debit) = item.debit.filter(|_| is_bound) else { return self.drop_item(&item) };
        if item.cancels && fee.is_none() {
            return Ok(Sent { id: item.id, stage: self.stage(&item).0, notes: vec![] });
        }
        let fee = fee.unwrap_or(debit.fee.saturating_add(1).max(self.min_fee));
        let terms = self.terms(debit.nonce, fee, (coin::COMPUTE_LIMIT, coin::STATE_LIMIT))?;
        let nothing = terms.transfer(&self.key_of(&debit.sender)?, &debit.sender, 0);
        self.replace(view, Item { cancels: true, limits: None, ..item }, nothing)
    }

    /// Stores a transaction in place of an item's, with the same nonce and a higher fee.
    fn replace(
        &mut self,
        view: &View,
        mut item: Item,
        transaction: Transaction,
    ) -> Result<Sent, NotTaken> {
        let (old, new) =
            item.debit.zip(Debit::of(self.coin, &transaction)).ok_or(Rejection::NotOwn(item.id))?;
        if new.fee <= old.fee {
            return Err(Rejection::Underbid(old.fee).into());
        }
        // The key's later transactions must stay covered too.
        let left = self.standing(view, &new.sender, u64::MAX, 0)?.account.balance;
        if new.needs() > old.needs() + u128::from(left) {
            return Err(
                Rejection::LowBalance { balance: left, needed: new.needs() - old.needs() }.into()
            );
        }
        let account =
            Account { nonce: new.nonce, ..self.standing(view, &new.sender, new.nonce, 0)?.account };
        let entry = Entry::new(transaction.id(), Arc::new(transaction.clone()), Some(item.serial));
        let notes =
            self.check(view, entry, Some((new, account))).map(|entry| self.fee_note(&entry))?;
        item.replace(transaction);
        self.deferred.store(Item { obstacle: None, limits: None, ..item.clone() }, self.tip)?;
        self.withdraw(&item);
        self.offer_signed(view, &new.sender)?;
        let stage =
            self.deferred.get(item.serial).map_or(Stage::Waiting, |item| self.stage(item).0);
        Ok(Sent { id: item.id, stage, notes: notes.into_iter().collect() })
    }

    /// A later transaction of the same key, which needs this one's nonce spent.
    fn follower(&self, item: &Item) -> Option<TxId> {
        let debit = item.debit.filter(|_| item.holds_nonce())?;
        let mut later =
            self.deferred.of_sender(&debit.sender, debit.nonce.checked_add(1)?..=u64::MAX);
        later.find(|later| later.holds_nonce()).map(|later| later.id)
    }

    fn drop_item(&mut self, item: &Item) -> Result<Sent, NotTaken> {
        if let Some(later) = self.follower(item) {
            return Err(impossible(format!(
                "transaction {later} of the same key comes after it, and would be stuck; `ting tx cancel {}` replaces it instead",
                item.id
            )));
        }
        self.deferred.discard(item.serial, self.tip)?;
        self.withdraw(item);
        let may_be_mined = item.offered && item.failure.is_none();
        let notes = may_be_mined.then(|| "a peer that has it already may still mine it".into());
        Ok(Sent { id: item.id, stage: Stage::Dropped, notes: notes.into_iter().collect() })
    }
}

/// Refuses what is surely no key of anyone's: coins that are sent there are lost.
fn check_recipient(view: &View, recipient: &PublicKey) -> Result<(), NotTaken> {
    let problem = if view.find(&BlockId(*recipient))?.is_some() {
        "is a block's id, and no key"
    } else if State::length(view, &RecordKey::manifest(&ContractId(*recipient)))?.is_some() {
        "is a program's id, and a program cannot spend coins"
    } else if super::check::find_occurrence(view, TxId(*recipient), 0..=u64::MAX, |_| Ok(true))?
        .is_some()
    {
        "is a transaction's id, and no key"
    } else if !CheckedKey(*recipient).can_have_an_owner() {
        "is no public key: it is not a point of prime order, so either nobody or anybody could spend from it"
    } else {
        return Ok(());
    };
    Err(impossible(format!(
        "the recipient, {}, {problem}. Nothing was sent",
        crate::protocol::Hash(*recipient)
    )))
}
