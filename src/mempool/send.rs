//! What the operator asks for, and sending. Nothing is answered before it is on disk.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::Mempool;
use super::check::{find_success, is_on_chain};
use super::debit::Debit;
use super::deferred::{DEFERRED_FILE, Item, NonceUse};
use super::pool::Entry;
use super::rejection::{NotTaken, Rejection, Verdict, impossible, verdict};
use super::report::Stage;
use super::weight::least_fee;
use crate::config::load_key;
use crate::disk::{Note, Op};
use crate::error::Result;
use crate::programs::coin::{self, Account, CheckedKey, PublicKey, Purpose};
use crate::protocol::{BlockId, ContractId, Hash, RecordKey, Transaction, TxId};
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
    /// A random number by which the sender finds the transaction, should the node stop before it
    /// answers.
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
    /// It is a transaction of its own, which the token finds, and no retry or replacement.
    pub is_new: bool,
    /// What the operator should know.
    pub notes: Vec<String>,
}

impl Sent {
    /// The answer about a transaction that the node had before this instruction.
    pub(super) fn known(id: TxId, stage: Stage, note: Option<String>) -> Self {
        Self { id, stage, is_new: false, notes: note.into_iter().collect() }
    }
}

impl Mempool {
    pub fn obey(&mut self, instruction: Instruction) -> Verdict<Sent> {
        let view = &self.catch_up()?;
        let serial = self.deferred.next_serial();
        let sent = verdict(match instruction {
            Instruction::Send(sending) => self.send(view, sending),
            Instruction::Bump { id, fee } => self.bump(view, id, fee),
            Instruction::Cancel { id, fee } => self.cancel(view, id, fee),
            Instruction::Drop(id) => self.unmined(id).and_then(|item| self.drop_item(view, &item)),
        })?;
        // A new transaction that has its nonce to itself, and comes last, changes nothing for the others.
        let is_last = |item: &Item| {
            item.by_nonce().is_none_or(|debit| {
                self.deferred.of_sender(&debit.sender, debit.nonce..=u64::MAX).nth(1).is_none()
            })
        };
        if !self.deferred.get(serial).is_some_and(is_last) {
            self.offer(view)?;
        }
        Ok(sent)
    }

    fn send(&mut self, view: &View, sending: Sending) -> Result<Sent, NotTaken> {
        let Sending { draft, at_height, insists, token } = sending;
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
                trap @ (Rejection::SpentNonce { .. }
                | Rejection::NonceGap { .. }
                | Rejection::LowBalance { .. }
                | Rejection::Traps(_)),
            )) if insists => {
                let sent =
                    self.accept(view, Item { nonce: NonceUse::Ignored, ..item }, None, false)?;
                let note = format!(
                    "it is sent as asked, but would not be paid as things are: {trap}. It shares its nonce with the key's next transaction"
                );
                Ok(Sent { notes: vec![note], ..sent })
            }
            sent => sent.map_err(|cause| self.blame_signature(&transaction, cause)),
        }
    }

    /// Sends a signed transaction. If the caller signed it, its nonce may be spent or taken: the
    /// caller may be retrying or replacing.
    fn send_signed(
        &mut self,
        view: &View,
        mut item: Item,
        debit: Debit,
        is_signed_here: bool,
        insists: bool,
    ) -> Result<Sent, NotTaken> {
        let (id, next) = (item.id, self.account(view, &debit.sender)?.nonce);
        if debit.nonce < next {
            return match find_success(view, id, usize::MAX)? {
                Ok(Some(_)) if !insists => Ok(Sent::known(id, Stage::Mined, None)),
                _ => Err(Rejection::SpentNonce { nonce: debit.nonce, next }.into()),
            };
        }
        if let Some(holder) = self.deferred.holder(&debit.sender, debit.nonce).cloned() {
            if holder.id == id {
                return Ok(Sent::known(id, self.stage(&holder).0, None));
            }
            return self.send_in_place_of(view, item, debit, holder);
        }
        if self.pool.read().get(&id).is_none() {
            self.check_bid(&debit)?;
        }
        // One that failed and is signed again, to the same bytes, is still one transaction.
        let failed = self.deferred.with_id(id, false).find(|item| item.failure.is_some());
        item.serial = failed.map_or(item.serial, |failed| failed.serial);
        let account = self.account_at(view, &debit.sender, debit.nonce)?;
        self.accept(view, item, Some((debit, account)), is_signed_here)
    }

    /// The caller has signed another transaction with the nonce of one that waits.
    fn send_in_place_of(
        &mut self,
        view: &View,
        item: Item,
        debit: Debit,
        holder: Item,
    ) -> Result<Sent, NotTaken> {
        let transaction = item.transaction.as_deref().ok_or(Rejection::NotOwn(item.id))?;
        if !holder.cancels && holder.has_purpose_of(self.coin, transaction) {
            return self.replace(view, holder, transaction.clone());
        }
        let old_fee = holder.debit.map_or(0, |old| old.fee);
        if debit.fee <= old_fee {
            return Err(Rejection::Underbid(old_fee).into());
        }
        let account = self.account_at(view, &debit.sender, debit.nonce)?;
        // The failure is not saved by itself: `accept` writes it in one line with the new item.
        let why =
            format!("it is replaced by transaction {}, unless a peer mines it first", item.id);
        self.fail(holder.serial, why);
        let sent = self.accept(view, item, Some((debit, account)), false);
        sent.inspect_err(|_| self.deferred.update(holder.serial, |item| item.failure = None))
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
        if let Some(entry) = &entry {
            notes.extend(self.fee_note(entry).into_iter().chain(self.twin_note(entry)));
        }
        let (id, entry) = (item.id, entry.filter(|_| is_due));
        item.offered = entry.is_some();
        self.deferred.store(item, self.tip)?;
        let stage = if entry.is_some() { Stage::Waiting } else { Stage::Deferred };
        if let Some(entry) = entry {
            // If the pool has no room after all, the next `offer` tries again.
            _ = self.pool.write().insert(entry);
        }
        self.setup.dir.note(|| Note::on(Op::Ack, DEFERRED_FILE));
        Ok(Sent { id, stage, is_new: true, notes })
    }

    pub(super) fn fee_note(&self, entry: &Entry) -> Option<String> {
        let (id, least_fee) = (entry.id, least_fee(self.min_fee, entry.weight));
        (entry.fee() < least_fee).then(|| match entry.debit {
            Some(_) => format!(
                "its share of a block takes a fee of {least_fee}, so only this node will mine it, unless \
                 you `ting tx bump {id} --fee {least_fee}`"
            ),
            None => "with no --fee, only this node will mine the transaction".into(),
        })
    }

    /// Warns of a transfer that repeats one that still waits, which may be a retry by mistake.
    fn twin_note(&self, entry: &Entry) -> Option<String> {
        let debit = entry.debit.filter(|debit| debit.transfer.is_some())?;
        let is_twin = |other: Debit| other.transfer == debit.transfer && other.nonce != debit.nonce;
        let mut waiting = self.deferred.of_sender(&debit.sender, 0..=u64::MAX);
        let twin = waiting.find(|item| item.holds_nonce() && item.debit.is_some_and(is_twin))?;
        Some(format!(
            "the same payment still waits as {}, and both will be paid. To pay once, `ting tx cancel {}`; to hurry the first, `ting tx bump {0} --fee N`",
            twin.id, entry.id
        ))
    }
}

/// Refuses what is surely no key of anyone's: coins that are sent there are lost.
fn check_recipient(view: &View, recipient: &PublicKey) -> Result<(), NotTaken> {
    let problem = if view.find(&BlockId(*recipient))?.is_some() {
        "is a block's id, and no key"
    } else if State::length(view, &RecordKey::manifest(&ContractId(*recipient)))?.is_some() {
        "is a program's id, and a program cannot spend coins"
    } else if is_on_chain(view, TxId(*recipient))? {
        "is a transaction's id, and no key"
    } else if !CheckedKey(*recipient).can_have_an_owner() {
        "is no public key: it is not a point of prime order, so either nobody or anybody could spend from it"
    } else {
        return Ok(());
    };
    Err(impossible(format!("the recipient, {}, {problem}. Nothing was sent", Hash(*recipient))))
}
