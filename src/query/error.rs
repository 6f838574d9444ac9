//! Why a request got no answer.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::error::StorageError;

pub type Answer<T> = Result<T, Failure>;

/// What a caller can do about a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Kind {
    /// The request is malformed, or what it brings is refused.
    Invalid,
    NotFound,
    /// It is at odds with the chain as that is now.
    Conflict,
    /// It may succeed later.
    Unavailable,
    /// The node failed.
    Storage,
    /// The node failed, and will again until its operator acts.
    NeedsOperator,
    /// As `NeedsOperator`, because the database is damaged.
    Damaged,
}

/// Why a request got no answer.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
    /// Where to go on after a reorganization overtook the client.
    pub resume_height: Option<u64>,
}

impl Kind {
    pub fn because(self, message: impl fmt::Display) -> Failure {
        Failure { kind: self, message: message.to_string(), resume_height: None }
    }
}

impl From<StorageError> for Failure {
    fn from(error: StorageError) -> Self {
        let kind = match &error {
            StorageError::Interrupted => Kind::Unavailable,
            StorageError::Damaged(_) => Kind::Damaged,
            error if error.needs_operator() => Kind::NeedsOperator,
            _ => Kind::Storage,
        };
        kind.because(error)
    }
}
