//! Why a transaction is not taken, or an instruction of the operator's not carried out.

use crate::error::{Result, StorageError};
use crate::protocol::{Capacity, TxId};
use crate::query::{Failure, Kind};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("the transaction has {bytes} bytes, and mempool_mib allows {limit}")]
    TooLarge { bytes: u64, limit: u64 },
    #[error("the transaction fits in no block: it passes a block's {0} limit")]
    NeverFits(Capacity),
    #[error(
        "the transaction pays a fee of {fee}, and this node asks {least_fee} for its share of a block (min_fee)"
    )]
    Unpaid { fee: u64, least_fee: u64 },
    #[error(
        "the signature is wrong: it must be the sender's, and cover this chain, `coin` and both limits"
    )]
    BadSignature,
    #[error(
        "nonce {nonce} is spent by another transaction, which is mined; the key's next is {next}"
    )]
    SpentNonce { nonce: u64, next: u64 },
    #[error(
        "its nonce is spent, and it occurs too often to tell by what; look through its occurrences"
    )]
    Untraced,
    #[error("nonce {nonce} leaves a gap: the key's next is {next}")]
    NonceGap { nonce: u64, next: u64 },
    #[error(
        "the key has {balance} coins after its waiting transactions, which does not cover the amount and the fee, {needed} together"
    )]
    LowBalance { balance: u64, needed: u128 },
    #[error("the transaction traps: {0}")]
    Traps(String),
    #[error(
        "a transaction with this key and nonce already waits; replacing it takes a fee above {0}"
    )]
    Underbid(u64),
    #[error(
        "this node's operator has a transaction with this key and nonce, and only they can replace it"
    )]
    NonceTaken,
    #[error("{0} transactions of this key already wait")]
    SenderLimit(usize),
    #[error("the transaction is already on the chain")]
    OnChain,
    #[error("the mempool is full of transactions that pay as much or more (mempool_mib)")]
    Full,
    #[error("too many transactions are being checked; try again in a moment")]
    Busy,
    #[error("{0}; make room, and try again")]
    DiskFull(String),

    // Only the operator meets the rest.
    #[error(
        "deferred.json is full, with {0}; wait for more blocks, or make room with `ting tx cancel`"
    )]
    DeferredFull(String),
    #[error(
        "this key's transaction {id} comes first, and waits for height {at_height}. Add `--at-height \
         {at_height}`, send from another key, or `ting tx cancel` that one"
    )]
    BehindScheduled { id: TxId, at_height: u64 },
    #[error(
        "this key's transaction {id} comes first, and is stuck: {reason}. Mend that, or `ting tx cancel` it"
    )]
    BehindStuck { id: TxId, reason: String },
    #[error(
        "transaction {0} is none that this node follows: it was sent elsewhere, dropped or long confirmed; `ting tx list` shows those that wait"
    )]
    NotOwn(TxId),
    #[error("{0}")]
    Impossible(String),
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        use Rejection::*;
        let (kind, code) = match rejection {
            TooLarge { .. } => (Kind::Invalid, "too_large"),
            NeverFits(_) => (Kind::Invalid, "fits_no_block"),
            Unpaid { .. } => (Kind::Invalid, "fee_too_low"),
            BadSignature => (Kind::Invalid, "bad_signature"),
            SpentNonce { .. } => (Kind::Invalid, "nonce_spent"),
            Untraced => (Kind::Conflict, "untraced"),
            NonceGap { .. } => (Kind::Invalid, "nonce_gap"),
            LowBalance { .. } => (Kind::Invalid, "balance_too_low"),
            Traps(_) => (Kind::Invalid, "traps"),
            Underbid(_) | NonceTaken => (Kind::Conflict, "nonce_taken"),
            SenderLimit(_) => (Kind::Unavailable, "too_many_waiting"),
            Full => (Kind::Unavailable, "mempool_full"),
            Busy => (Kind::Unavailable, "busy"),
            DiskFull(_) => (Kind::NeedsOperator, "disk_full"),
            NotOwn(_) => return Kind::NotFound.because(rejection),
            OnChain
            | DeferredFull(_)
            | BehindScheduled { .. }
            | BehindStuck { .. }
            | Impossible(_) => {
                return Kind::Conflict.because(rejection);
            }
        };
        kind.coded(code, rejection)
    }
}

/// The outer error is the node's own failure, which says nothing about the transaction.
pub type Verdict<T> = Result<Result<T, Rejection>>;

/// Either error of a [`Verdict`], so that `?` passes both on.
#[derive(Debug, thiserror::Error)]
pub(super) enum NotTaken {
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    Failed(#[from] StorageError),
}

pub(super) fn verdict<T>(result: Result<T, NotTaken>) -> Verdict<T> {
    match result {
        Ok(taken) => Ok(Ok(taken)),
        Err(NotTaken::Rejected(rejection)) => Ok(Err(rejection)),
        Err(NotTaken::Failed(error)) => Err(error),
    }
}

pub(super) fn impossible(why: impl ToString) -> NotTaken {
    Rejection::Impossible(why.to_string()).into()
}
