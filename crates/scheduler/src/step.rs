//! What every decision of the scheduler is made with.

use tieout_core::WallTime;
use tieout_core::config::Config;
use tieout_ledger::{ReadState, WriteState};

/// One transaction on the ledger, at one moment and under one configuration.
pub struct Step<'a> {
    pub read: &'a dyn ReadState,
    pub write: &'a dyn WriteState,
    pub now: WallTime,
    pub config: &'a Config,
    /// When this process began to serve.
    pub serving_since: WallTime,
}
