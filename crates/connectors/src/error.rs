//! Why a table cannot be read.

use std::path::Path;

use datafusion::error::DataFusionError;
use tieout_core::comparison::UnreadableValue;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The message names the table or the file, and never holds a secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    /// The system could not be reached, or gave up: the same read may work later.
    pub is_transient: bool,
    /// The column whose value could not be read, if the fault lies in one.
    column: Option<String>,
}

impl Error {
    /// For a fault that will last until someone mends it.
    pub fn new(message: String) -> Self {
        Self { message, is_transient: false, column: None }
    }

    pub fn transient(message: String) -> Self {
        Self { is_transient: true, ..Self::new(message) }
    }

    /// Says that the other columns may well be readable.
    pub fn in_column(self, name: &str) -> Self {
        Self { column: Some(name.to_owned()), ..self }
    }

    pub fn within(self, context: impl std::fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Turns any error into one that names `path`.
    pub fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Self {
        move |error| {
            // OpenDAL goes on for many lines, and quotes the server's response.
            let text = error.to_string();
            let first_line = text.split('\n').next().unwrap_or_default();
            Self::new(format!("{}: {}", path.display(), first_line.split(", context: {").next().unwrap_or_default()))
        }
    }

    /// A transient error from a network library, which keeps what went wrong in the error's sources.
    pub fn with_causes(error: impl std::error::Error) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
            if !message.contains(&cause) {
                message += &format!(": {cause}");
            }
        }
        Self::transient(message)
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error {
            Error { is_transient: true, .. } => Self::IoError(std::io::Error::other(error)),
            Error { column: Some(column), message, .. } => {
                Self::External(Box::new(UnreadableValue { column, message }))
            }
            Error { message, .. } => Self::Execution(message),
        }
    }
}

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::new(format!("a read stopped unexpectedly: {error}")))?
}
