//! Removes what a shared ledger has let go of, once a grace time has passed. Until then a backup that is under way, or a
//! PostgreSQL that is restored, still finds every file that it refers to.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;

use super::postgres::{PATIENCE, Session};
use super::{Lease, Objects, Shared, wait};
use crate::Result;

const REMOVALS_PER_STEP: usize = 500;
const REMOVALS_AT_ONCE: usize = 16;

/// A process that has lost its lease may not know what the ledger now refers to.
const LET_GO: &str = "
    WITH leading_now AS (SELECT FROM tieout_lease WHERE term = $1),
    added AS (INSERT INTO tieout_garbage (path) SELECT path FROM leading_now, unnest($2) AS path ON CONFLICT DO NOTHING)
    SELECT FROM leading_now";
/// A copy that has been away for longer than a day is made anew. Terms are kept for a month, for people.
const PRUNE: &str = "
    WITH forgotten AS (
      DELETE FROM tieout_rows WHERE deleted_at IS NOT NULL AND (name, id) IN (
        SELECT name, id FROM tieout_rows WHERE deleted_at < now() - interval '1 day' LIMIT 10000)
      RETURNING name, version),
    old_terms AS (
      DELETE FROM tieout_terms old WHERE EXISTS (
        SELECT FROM tieout_terms later WHERE later.epoch > old.epoch AND later.began_at < now() - interval '30 days'))
    UPDATE tieout_heads SET pruned = greatest(pruned, last.version)
    FROM (SELECT name, max(version) AS version FROM forgotten GROUP BY name) last WHERE last.name = tieout_heads.name";

/// What could not be removed goes to the back, so that it holds up nothing else.
const SETTLE: &str = "
    WITH removed AS (DELETE FROM tieout_garbage WHERE path = ANY ($1))
    UPDATE tieout_garbage SET since = now() WHERE path = ANY ($2)";

pub struct Garbage {
    pub objects: Objects,
    session: Session,
    lease: Arc<Lease>,
}

/// Every call here blocks.
impl Garbage {
    pub(super) fn new(shared: &Shared, lease: Arc<Lease>) -> Self {
        Self { objects: shared.objects.clone(), session: shared.postgres.session(PATIENCE), lease }
    }

    /// Nothing refers to these objects, and nothing will. A name that ends in a slash stands for all below it.
    pub fn add(&self, names: Vec<String>) -> Result<()> {
        if !names.is_empty()
            && self.session.query(LET_GO, vec![self.lease.term.as_str().into(), names.into()])?.is_empty()
        {
            self.lease.lose("another process has taken its lease");
        }
        self.lease.check()
    }

    /// Removes some of what was let go more than `grace` ago. It returns whether there may be more.
    pub fn collect(&self, grace: Duration) -> Result<bool> {
        self.lease.check()?;
        self.session.query(PRUNE, vec![])?;
        let due =
            "SELECT path FROM tieout_garbage WHERE since < now() - $1 * interval '1 second' ORDER BY since LIMIT $2";
        let due = self.session.query(due, vec![grace.as_secs_f64().into(), (REMOVALS_PER_STEP as i64).into()])?;
        let names = due.iter().map(|row| row.try_get(0)).collect::<Result<Vec<String>, _>>()?;
        if names.is_empty() {
            return Ok(false);
        }
        let (objects, has_more) = (self.objects.clone(), names.len() == REMOVALS_PER_STEP);
        let outcomes: Vec<_> = wait(async move {
            let remove = |name: String| {
                let objects = &objects;
                async move { (objects.remove(&name).await, name) }
            };
            Ok(futures::stream::iter(names).map(remove).buffer_unordered(REMOVALS_AT_ONCE).collect().await)
        })?;
        let names = |are_removed: bool| -> Vec<String> {
            outcomes
                .iter()
                .filter(|(outcome, _)| outcome.is_ok() == are_removed)
                .map(|(_, name)| name.clone())
                .collect()
        };
        self.session.query(SETTLE, vec![names(true).into(), names(false).into()])?;
        outcomes.into_iter().try_for_each(|(outcome, _)| outcome).map(|()| has_more)
    }
}
