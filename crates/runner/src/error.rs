//! Why a read or a comparison could not finish, by what its caller should do next.

use datafusion::error::DataFusionError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Fix the configuration or the data.
    #[error("{0}")]
    Invalid(String),
    /// Fix the rule, which does not fit its tables. The message holds names, and no row's values.
    #[error("{0}")]
    Misfit(String),
    /// The request is sound, but cannot be met as things stand.
    #[error("{0}")]
    Refused(String),
    /// Memory or disk ran out.
    #[error("{0}")]
    Exhausted(String),
    #[error("{0}")]
    TimedOut(String),
    /// Try again later.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// For a temporary file that cannot be read back.
    pub(crate) fn spilled(error: std::io::Error) -> Self {
        Self::Unavailable(format!("spilled rows cannot be read: {error}"))
    }
}

impl From<tieout_connectors::Error> for Error {
    fn from(error: tieout_connectors::Error) -> Self {
        if error.is_transient { Self::Unavailable(error.message) } else { Self::Invalid(error.message) }
    }
}

impl From<tieout_engine::Error> for Error {
    fn from(error: tieout_engine::Error) -> Self {
        match error {
            tieout_engine::Error::Exhausted(message) => Self::Exhausted(message),
            tieout_engine::Error::TooLarge => Self::Exhausted(error.to_string()),
            tieout_engine::Error::Unavailable(message) => Self::Unavailable(message),
            tieout_engine::Error::Rule { message, .. } => Self::Misfit(message),
            tieout_engine::Error::Data(message) => Self::Invalid(message),
            tieout_engine::Error::Unreadable(value) => Self::Invalid(value.message),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        tieout_engine::Error::from(error).into()
    }
}

impl From<tieout_ledger::Error> for Error {
    fn from(error: tieout_ledger::Error) -> Self {
        use tieout_ledger::Error::*;
        match error {
            Refused(_) | Damaged { .. } => Self::Invalid(error.to_string()),
            Full => Self::Exhausted(error.to_string()),
            Unavailable(_) | Unreachable(_) => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Unavailable(format!("tieout stopped this work unexpectedly: {error}"))
    }
}
