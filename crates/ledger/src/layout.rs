//! The names of what is in a data folder.

pub(crate) const LEDGER_FILE: &str = "ledger.sqlite";
pub const FAILURES_FOLDER: &str = "failures";
/// In [`FAILURES_FOLDER`].
pub(crate) const CATALOG: &str = "catalog.sqlite";
/// Holds the copy of a shared ledger, which is laid out as a data folder is.
pub(crate) const COPY_FOLDER: &str = "copy";
/// Marks a folder whose ledger has been moved to PostgreSQL.
pub(crate) const MOVED_FILE: &str = "moved";
pub const SAVED_FOLDER: &str = "saved";
