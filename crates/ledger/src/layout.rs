//! The names of what is in a data folder.

pub(crate) const LEDGER_FILE: &str = "ledger.sqlite";
pub const FAILURES_FOLDER: &str = "failures";
/// In [`FAILURES_FOLDER`].
pub(crate) const CATALOG: &str = "catalog.sqlite";
pub const SAVED_FOLDER: &str = "saved";
