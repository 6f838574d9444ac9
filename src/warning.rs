//! What needs the operator. One rule: while the node does not follow the chain, or cannot answer
//! for it, a warning has a [`Cause`], and the log, the metrics and `/readyz` all give it.

/// Why a node is not ready.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Clock,
    Damage,
    Disk,
    FailedBranch,
    MissingBlock,
    Peers,
    Replay,
    Stuck,
}

impl Cause {
    /// With the label that each has in the metrics.
    pub const ALL: [(Self, &str); 8] = [
        (Self::Clock, "clock"),
        (Self::Damage, "damage"),
        (Self::Disk, "disk"),
        (Self::FailedBranch, "failed_branch"),
        (Self::MissingBlock, "missing_block"),
        (Self::Peers, "peers"),
        (Self::Replay, "replay"),
        (Self::Stuck, "stuck"),
    ];

    pub fn warning(self, text: String) -> Warning {
        Warning { text, cause: Some(self) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Warning {
    pub text: String,
    /// `None` if the node is ready all the same.
    pub cause: Option<Cause>,
}

impl Warning {
    /// Whether both are about the same trouble, though the figures in them may differ.
    pub fn is_like(&self, other: &Self) -> bool {
        let opening = |warning: &Self| warning.text.split(' ').take(2).collect::<String>();
        self.cause == other.cause && (self.cause.is_some() || opening(self) == opening(other))
    }
}

impl From<String> for Warning {
    fn from(text: String) -> Self {
        Self { text, cause: None }
    }
}
