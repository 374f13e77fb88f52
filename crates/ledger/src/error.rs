use std::path::{Path, PathBuf};

use crate::layout::LEDGER_FILE;

/// Begins the error of a damaged body: SQLite passes on a function's message or its code, but not both.
pub(crate) const UNPACK_FAULT: &str = "a record cannot be unpacked";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The folder is not one that this process may use. Trying again will not help.
    #[error("{0}")]
    Refused(String),
    #[error("{} is damaged: {why}", file.display())]
    Damaged { file: PathBuf, why: String },
    #[error("the disk that holds the data folder is full")]
    Full,
    #[error("the data folder could not be used: {0}")]
    Unavailable(String),
    /// A shared ledger's PostgreSQL or storage failed, or this process no longer leads.
    #[error("{0}")]
    Unreachable(String),
}

impl Error {
    pub(crate) fn io(file: &Path) -> impl Fn(std::io::Error) -> Self {
        move |error| match error.kind() {
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Unavailable(format!("{}: {error}", file.display())),
        }
    }

    pub(crate) fn damaged(file: &Path, why: impl ToString) -> Self {
        Self::Damaged { file: file.to_owned(), why: why.to_string() }
    }

    /// SQLite does not say which database is damaged, so it is taken for the ledger until this says otherwise.
    pub(crate) fn in_database(self, database: &Path) -> Self {
        match self {
            Self::Damaged { file, why } if file == Path::new(LEDGER_FILE) => Self::damaged(database, why),
            other => other,
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => Self::Full,
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
                Self::damaged(Path::new(LEDGER_FILE), error)
            }
            _ if error.to_string().starts_with(UNPACK_FAULT) => Self::damaged(Path::new(LEDGER_FILE), error),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unavailable(format!("a stored record cannot be read: {error}"))
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Unavailable(error.to_string())
    }
}
