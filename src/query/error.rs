//! Why a request got no answer.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::error::StorageError;

pub type Answer<T> = Result<T, Failure>;

/// The code of a request that the node's end cut short. It may have taken effect.
pub const STOPPING: &str = "stopping";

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
    /// Names the cause for programs, and never changes. `docs/rest.md` lists them.
    pub code: String,
    pub message: String,
    /// Where to go on after a reorganization overtook the client.
    pub resume_height: Option<u64>,
}

impl Kind {
    pub fn because(self, message: impl fmt::Display) -> Failure {
        let code = match self {
            Self::Invalid => "invalid",
            Self::NotFound => "not_found",
            Self::Conflict => "conflict",
            Self::Unavailable => "unavailable",
            Self::Storage | Self::NeedsOperator | Self::Damaged => "storage",
        };
        self.coded(code, message)
    }

    /// For a cause that a program may want to tell from the others of its kind.
    pub fn coded(self, code: &str, message: impl fmt::Display) -> Failure {
        Failure { kind: self, code: code.into(), message: message.to_string(), resume_height: None }
    }
}

impl From<StorageError> for Failure {
    fn from(error: StorageError) -> Self {
        let kind = match &error {
            StorageError::Interrupted => return Kind::Unavailable.coded(STOPPING, error),
            StorageError::Damaged(_) => Kind::Damaged,
            error if error.needs_operator() => Kind::NeedsOperator,
            _ => Kind::Storage,
        };
        kind.because(error)
    }
}
