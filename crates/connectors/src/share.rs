//! What lets several machines each read a share of one pinned table.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;

use crate::{Error, Result};

/// Names a pinned version to another process. It is good for as long as it, and the table that gave it, are kept.
pub struct Ticket {
    pub text: String,
    /// For a table that cannot divide itself: one of its connection's slots for each reader, who is then to ask for a range of times.
    pub slots: Vec<OwnedSemaphorePermit>,
}

impl Ticket {
    pub(crate) fn of(version: &impl Serialize) -> Option<Self> {
        Some(Self { text: serde_json::to_string(version).ok()?, slots: Vec::new() })
    }

    pub(crate) fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
        serde_json::from_str(text).map_err(|error| Error::new(format!("its ticket cannot be read: {error}")))
    }
}

/// One of `count` parts, which together have each row once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    /// Of pieces that every reader numbers alike. Neighbours go to different readers, since a window's rows lie together.
    pub(crate) fn has(self, piece: usize) -> bool {
        piece % self.count == self.index
    }
}
