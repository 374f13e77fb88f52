//! Compares two tables under a rule.
//!
//! Each side passes through two layers of SQL. Its *rows* are the table's own columns, cut down to a window: they are
//! what a run saves and the gate serves. Its *shape* has the check's columns, in types that both sides share. Plain SQL
//! over the two shapes defines the answer, and the operator computes the same answer faster and in bounded memory.

mod by_id;
mod cell;
mod changes;
mod columns;
mod diagnosis;
mod edges;
mod error;
mod expression;
mod fit;
mod functions;
mod lookup;
mod mask;
mod operator;
mod pairing;
mod plain;
mod reading;
mod repair;
mod report;
mod session;
mod side;
mod spill;
mod sql;
mod types;
mod view;

pub use cell::{json_values, texts};
pub use changes::{CensusRequest, RowKey, Touched};
pub use columns::{ColumnNames, column_named, column_use, is_schemaless};
pub use edges::EdgeRows;
pub use error::{Error, Result};
pub use expression::syntax_errors;
pub use lookup::{Changes, Timeless};
pub use mask::{FieldMask, MaskKey, MaskedColumns, without_values};
pub use operator::shuffle::{Message, Note, Terms};
pub use pairing::Pairing;
pub use reading::likenesses;
pub use repair::{Field, Reversal};
pub use report::{Listing, Report};
pub use session::{Engine, Table};
pub use spill::Spool;
pub use sql::{identifier, literal as quote};
pub use types::common_schema;
pub use view::{Step, steps_of};

#[cfg(test)]
mod tests;
