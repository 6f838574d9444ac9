//! What needs the operator. One rule: while the node does not follow the chain, or cannot answer
//! for it, a warning has a [`Cause`], and the log, the metrics and `/readyz` all give it.

/// Why a node is not ready. Its name is its label in the metrics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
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
