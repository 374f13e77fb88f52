//! What must last. History is an append-only, hash-chained log in SQLite; the other tables say how things stand now,
//! and change in the same transaction as the record that explains them. Row failures are Arrow batches in files.
//! [`shared`] puts both in PostgreSQL and object storage instead.

mod audit;
mod backend;
mod backup;
mod database;
mod error;
pub mod failures;
mod figures;
mod history;
mod inspection;
mod layout;
mod lineage;
mod lookups;
mod migrations;
mod outbox;
mod packing;
mod period;
mod queries;
pub mod records;
mod repairs;
mod retention;
pub mod shared;
mod store;
pub mod tables;
mod updates;

pub use audit::Audit;
pub use backend::{Backend, ReadState, WriteState};
pub use backup::{Backup, back_up, unless_backing_up};
pub use error::{Error, Result};
pub use figures::{Performance, Totals, WindowSummary};
pub use layout::{FAILURES_FOLDER, SAVED_FOLDER};
pub use lineage::WindowChange;
pub use outbox::{Delivery, Refusal};
pub use period::{PastEvent, Period};
pub use retention::Cleanup;
pub use shared::Postgres;
pub use store::{Ledger, Reader, Transaction, View, create_private, disk_space};

#[cfg(test)]
mod tests;
