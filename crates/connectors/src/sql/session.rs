//! One read's use of a database. Its tables share a snapshot until they have all been read. Each statement after that has a short
//! transaction of its own, so that no lock is held while rows are compared.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::driver::{CensusSql, Driver};
use super::pool::{Lease, Pool};
use super::pushdown::Dialect;
use super::statements::Syntax;
use crate::{Error, ReadLimits, Replication, Result};

pub struct Session {
    /// `None` once the snapshot has ended.
    snapshot: parking_lot::Mutex<Option<Arc<Mutex<Lease>>>>,
    unread_tables: AtomicUsize,
    pub dialect: Dialect,
    pub syntax: Syntax,
    pub census_sql: Option<CensusSql>,
    pub label: String,
    pub rounds_times: bool,
    pub shares_snapshots: bool,
    pub replication: Replication,
    pool: Arc<Pool>,
    pub limits: ReadLimits,
}

async fn lease(pool: &Arc<Pool>, limits: &ReadLimits, asks_lag: bool) -> Result<Lease> {
    let slot = limits.take_slot().await?;
    pool.address.explain(timeout_at(limits.deadline, pool.lease(limits, slot, asks_lag)).await)
}

impl Session {
    pub async fn open(pool: Arc<Pool>, limits: ReadLimits) -> Result<Self> {
        let mut lease = lease(&pool, &limits, true).await?;
        Ok(Self {
            dialect: lease.driver()?.dialect(),
            syntax: lease.driver()?.syntax(),
            census_sql: lease.driver()?.census_sql(),
            rounds_times: lease.driver()?.rounds_times(),
            shares_snapshots: lease.driver()?.shares_snapshots(),
            label: lease.label.clone(),
            replication: lease.replication.clone(),
            snapshot: Some(Arc::new(Mutex::new(lease))).into(),
            unread_tables: AtomicUsize::new(0),
            pool,
            limits,
        })
    }

    pub fn add_table(&self) {
        self.unread_tables.fetch_add(1, Ordering::Relaxed);
    }

    pub fn unread_tables(&self) -> usize {
        self.unread_tables.load(Ordering::Relaxed).max(1)
    }

    /// Call this once for each table.
    pub fn finish_table(&self) {
        if self.unread_tables.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.snapshot.lock().take();
        }
    }

    /// Gives `work` the driver, for statements that the server will end by the deadline.
    pub async fn with_driver<T>(
        &self,
        work: impl for<'d> FnOnce(&'d mut dyn Driver) -> BoxFuture<'d, Result<T>>,
    ) -> Result<T> {
        let snapshot = self.snapshot.lock().clone();
        let lease = match snapshot {
            Some(snapshot) => snapshot,
            None => Arc::new(Mutex::new(lease(&self.pool, &self.limits, false).await?)),
        };
        let deadline = self.limits.deadline;
        let working = async {
            let mut lease = lease.lock().await;
            // Once a statement has been broken off, the connection is never trusted with another read.
            let was_busy = std::mem::replace(&mut lease.is_busy, true);
            let driver = lease.driver()?;
            driver.limit_time(deadline.saturating_duration_since(Instant::now()) + Duration::from_millis(20)).await?;
            let outcome = work(driver).await?;
            lease.is_busy = was_busy;
            Ok::<_, Error>(outcome)
        };
        self.pool.address.explain(timeout_at(deadline, working).await)
    }
}
