//! What a service is started with.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tieout_connectors::Systems;
use tieout_core::WallTime;
use tieout_ledger::shared::Shared;
use tieout_runner::workers::Workers;

pub struct Options {
    pub config: PathBuf,
    /// The types of connection that the configuration may name.
    pub systems: Systems,
    pub data: PathBuf,
    pub flight: SocketAddr,
    pub http: SocketAddr,
    pub memory_limit: usize,
    /// `None` is half of the data folder's disk.
    pub spill_limit: Option<u64>,
    /// The machine's clock.
    pub clock: fn() -> WallTime,
    pub shared: Option<SharedOptions>,
    pub workers: Option<Arc<Workers>>,
}

/// For a ledger in PostgreSQL.
pub struct SharedOptions {
    pub place: Shared,
    /// As it was given, with its settings.
    pub storage_address: String,
    pub lease: Duration,
    /// How long a file stays in the storage after the ledger has let go of it.
    pub storage_grace: Duration,
    /// Tells people where the leader is.
    pub machine: String,
}
