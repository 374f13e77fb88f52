//! One reader's use of one connection.

use std::any::Any;
use std::sync::Arc;

use tieout_core::WallTime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::error::{Error, Result};
use crate::meter::Meter;

/// A run, a sweep or a gated read has one session for each connection that it uses.
pub struct ReadSession {
    pub limits: ReadLimits,
    shared: Option<Arc<dyn Any + Send + Sync>>,
}

#[derive(Clone)]
pub struct ReadLimits {
    pub started_at: WallTime,
    /// When the connection's `timeout` ends. A server should be told to stop its work by then.
    pub deadline: Instant,
    /// Of the table that is being pinned. Add to it what the system sends.
    pub meter: Arc<Meter>,
    slots: Arc<Semaphore>,
}

impl ReadLimits {
    /// Those that are free, less one that is left to other runs.
    pub fn spare_slots(&self) -> usize {
        self.slots.available_permits().saturating_sub(1)
    }

    pub fn take_spare_slots(&self, most: usize) -> Vec<OwnedSemaphorePermit> {
        (0..most.min(self.spare_slots())).map_while(|_| self.slots.clone().try_acquire_owned().ok()).collect()
    }

    /// Waits for one of the connection's `max_concurrency` slots. Hold it for as long as the server is being used.
    pub async fn take_slot(&self) -> Result<OwnedSemaphorePermit> {
        let slot = timeout_at(self.deadline, self.slots.clone().acquire_owned()).await.ok().and_then(Result::ok);
        slot.ok_or_else(|| {
            Error::transient("the connection stayed at its `max_concurrency` for all of its `timeout`".into())
        })
    }
}

impl ReadSession {
    pub(crate) fn new(started_at: WallTime, deadline: Instant, meter: Arc<Meter>, slots: Arc<Semaphore>) -> Self {
        Self { limits: ReadLimits { started_at, deadline, meter, slots }, shared: None }
    }

    /// What the session's tables share, such as one transaction. Only the first call awaits `open`.
    pub async fn shared<T: Send + Sync + 'static>(&mut self, open: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        if let Some(Ok(shared)) = self.shared.clone().map(Arc::downcast) {
            return Ok(shared);
        }
        let opened = Arc::new(open.await?);
        self.shared = Some(opened.clone());
        Ok(opened)
    }
}
