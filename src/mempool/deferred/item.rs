//! One transaction of the operator's, with all that is stored about it.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::mempool::debit::Debit;
use crate::programs::coin::Purpose;
use crate::protocol::{
    Capacity, ContractId, Hex, Limits, Transaction, TxId, decode, encode, encoded_len,
};
use crate::store::BlockKey;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Item {
    /// Gives the order in which they were sent.
    pub serial: u64,
    /// Chosen by the command that sent it, so that the command can find it after a crash.
    pub token: u64,
    pub id: TxId,
    /// `None` for a large one that is mined: its block has it.
    #[serde(serialize_with = "to_hex", deserialize_with = "from_hex")]
    pub transaction: Option<Arc<Transaction>>,
    /// The lowest height that it may be mined at.
    pub at_height: u64,
    /// The limits that it did not fit under, if that is what it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// It has been in the pool, so any node may have it.
    pub offered: bool,
    #[serde(skip_serializing_if = "NonceUse::is_held")]
    pub nonce: NonceUse,
    /// The earlier transactions for the same nonce. Any of them may still be the one that is mined.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<TxId>,
    /// The present transaction does nothing, and is there to cancel those in `replaced`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancels: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mined: Option<Mined>,
    /// Why it can no longer be mined. It is then never offered again, whatever a reorganization
    /// brings, since its sender may have paid another way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Why it is not in the pool, though its time has come.
    #[serde(skip)]
    pub obstacle: Option<Obstacle>,
    #[serde(skip)]
    pub debit: Option<Debit>,
}

/// What a signed transaction's nonce stands for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NonceUse {
    /// No other transaction gets it.
    #[default]
    Held,
    /// The transaction fits in no block, and must not hold up its key. It is signed again, with the
    /// key's next nonce, once it does.
    Open,
    /// The nonce was `Open`, and the transaction has been signed again. It now counts as `Held`.
    Renumbered,
    /// The operator insists on a transaction that traps. It is mined once, as an unsigned one is,
    /// and has then failed.
    Ignored,
}

impl NonceUse {
    fn is_held(&self) -> bool {
        *self == Self::Held
    }
}

/// Where an item's transaction, or one that stands for it, is on the canonical chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mined {
    pub id: TxId,
    pub block: BlockKey,
    pub position: u32,
    /// What was mined is the cancellation.
    pub cancelled: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    /// The item only waits for its turn, for this reason.
    Turn(String),
    /// The item may never be mined, for this reason.
    Stuck(String),
}

impl Item {
    /// Every id that it has had, the present one last.
    pub fn ids(&self) -> impl Iterator<Item = TxId> {
        self.replaced.iter().copied().chain([self.id])
    }

    /// The length of its transaction, if that is kept.
    pub fn bytes(&self) -> u64 {
        self.transaction.as_deref().map_or(0, encoded_len)
    }

    /// The item's debit, if the item is finished once its nonce is spent, by whichever transaction.
    /// Any other item is finished once its own transaction is in a block.
    pub fn by_nonce(&self) -> Option<Debit> {
        self.debit.filter(|_| matches!(self.nonce, NonceUse::Held | NonceUse::Renumbered))
    }

    /// Whether it keeps later transactions of its key from taking its nonce.
    pub fn holds_nonce(&self) -> bool {
        self.by_nonce().is_some()
            && self.failure.is_none()
            && (self.offered || self.limits.is_none())
    }

    /// Whether it may go in a block at this height and under these limits.
    pub fn is_due(&self, height: u64, limits: &Limits) -> bool {
        let has_risen = |old: Limits| {
            Capacity::ALL.into_iter().any(|capacity| limits[capacity] > old[capacity])
        };
        self.at_height <= height && self.limits.is_none_or(has_risen)
    }

    /// Whether a signed transaction does the same as this one, whatever its nonce and fee.
    pub fn has_purpose_of(&self, coin: Option<ContractId>, other: &Transaction) -> bool {
        let purpose = |transaction| Purpose::of(&coin?, transaction);
        purpose(other)
            .is_some_and(|other| self.transaction.as_deref().and_then(purpose) == Some(other))
    }

    /// Puts another transaction in place of the present one.
    pub fn replace(&mut self, transaction: Transaction) {
        let id = transaction.id();
        self.replaced.extend(Some(self.id).filter(|old| *old != id));
        (self.id, self.transaction) = (id, Some(Arc::new(transaction)));
    }
}

fn to_hex<S: Serializer>(
    transaction: &Option<Arc<Transaction>>,
    out: S,
) -> Result<S::Ok, S::Error> {
    transaction.as_deref().map(|transaction| Hex(encode(transaction))).serialize(out)
}

fn from_hex<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Arc<Transaction>>, D::Error> {
    let decoded = Option::<Hex>::deserialize(input)?
        .map(|bytes| decode("transaction", &bytes.0).map(Arc::new));
    decoded.transpose().map_err(serde::de::Error::custom)
}
