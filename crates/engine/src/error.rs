use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use tieout_core::comparison::UnreadableValue;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// The rule does not fit the tables. `setting` is its path in the check, such as `source.columns.amount`.
    #[error("{message}")]
    Rule { setting: String, message: String },
    /// A side's data is at fault.
    #[error("{0}")]
    Data(String),
    /// A value of one column is at fault, and the side's other columns may be fine.
    #[error(transparent)]
    Unreadable(UnreadableValue),
    /// A side could not be reached, or gave up.
    #[error("{0}")]
    Unavailable(String),
    /// Memory or disk ran out. The data may be fine.
    #[error("{0}")]
    Exhausted(String),
    /// A side has more rows than [`crate::Engine::giving_up_after`] allows.
    #[error("the window is too large for one machine")]
    TooLarge,
}

impl Error {
    pub(crate) fn rule(setting: &str, message: impl Into<String>) -> Self {
        Self::Rule { setting: setting.to_owned(), message: message.into() }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::ResourcesExhausted(why) => Self::Exhausted(format!("too little memory or disk: {why}")),
            DataFusionError::IoError(why) => Self::Unavailable(why.to_string()),
            DataFusionError::External(inner) if let Some(value) = inner.downcast_ref::<UnreadableValue>() => {
                Self::Unreadable(value.clone())
            }
            DataFusionError::External(inner) if matches!(inner.downcast_ref(), Some(Self::TooLarge)) => Self::TooLarge,
            _ => Self::Data(error.message().into_owned()),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Data(error.to_string())
    }
}
