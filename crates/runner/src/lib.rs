//! Everything that reads users' tables. It needs no service: a [`Runner`] is an engine, a configuration and a clock.
//!
//! A comparison is one pipeline, in `pipeline.rs`: pin → read → keep → compare → explain. `tieout serve` does all of it.
//! `tieout check` and `tieout diff` keep and explain nothing, and `tieout replay` starts from what was kept.

mod causes;
mod columns;
mod current;
mod documents;
mod earlier;
mod error;
mod estimate;
mod evidence;
mod holding;
mod kept;
mod landings;
mod masks;
mod moved;
mod once;
mod pipeline;
mod repair;
mod replay;
mod replicas;
mod run;
mod runner;
mod saved;
mod settings;
mod sides;
mod snapshots;
mod sweep;
pub mod workers;

pub use self::current::CurrentTarget;
pub use self::documents::{read_documents, read_text};
pub use self::error::{Error, Result};
pub use self::evidence::AwaitedIds;
pub use self::kept::{SideRows, kept_run};
pub use self::masks::Masks;
pub use self::once::{Checked, Tried};
pub use self::repair::{Fix, RepairRows};
pub use self::replay::{Recorded, Replayed};
pub use self::runner::{Clock, Runner};
pub use self::saved::{SavedFiles, open_storage};
pub use self::settings::Settings;
pub use self::snapshots::{Naming, SnapshotNames};

#[cfg(test)]
mod tests;
