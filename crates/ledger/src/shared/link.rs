//! Sends the leader's transactions to PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, Transaction};

use super::copy::{Outcome, Position, catch_up};
use super::lease::Lease;
use super::postgres::Session;
use super::rows::{Change, Tables};
use crate::migrations::{self, Migrations};
use crate::{Error, Result};

/// A write is given a second more for each this many bytes.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;

/// No row is written unless the head is still this leader's, and at the version that its copy has.
const WRITE: &str = "
    WITH head AS (
      UPDATE tieout_heads SET version = version + 1, format = $5
      WHERE name = $1 AND epoch = $2 AND term = $3 AND version = $4 RETURNING version),
    written AS (
      INSERT INTO tieout_rows
      SELECT $1, id, head.version, $2, CASE WHEN is_deleted THEN clock_timestamp() END, body
      FROM head, unnest($6, $7, $8) AS changed (id, is_deleted, body)
      ON CONFLICT (name, id) DO UPDATE
      SET (version, epoch, deleted_at, body) = (excluded.version, excluded.epoch, excluded.deleted_at, excluded.body))
    SELECT version FROM head";
/// A write that got no answer may still be on its way. After this, it has either landed or never will.
const SKIP_A_VERSION: &str =
    "UPDATE tieout_heads SET version = version + 1 WHERE name = $1 AND term = $2 AND version >= $3 RETURNING 1";

pub(crate) struct Link {
    name: &'static str,
    session: Session,
    lease: Arc<Lease>,
    tables: Tables,
    version: i64,
    format: usize,
    /// PostgreSQL may have a transaction that the copy lacks.
    is_in_doubt: bool,
}

impl Link {
    pub(super) fn new(
        name: &'static str,
        session: Session,
        lease: Arc<Lease>,
        tables: Tables,
        version: i64,
        format: usize,
    ) -> Self {
        Self { name, session, lease, tables, version, format, is_in_doubt: false }
    }

    /// Call this before each transaction. When it returns `Ok`, the copy is as PostgreSQL has it.
    pub fn settle(&mut self, connection: &mut Connection) -> Result<()> {
        self.lease.check()?;
        if !self.is_in_doubt {
            return Ok(());
        }
        let head = vec![self.name.into(), self.lease.term.as_str().into(), self.version.into()];
        let is_ours = !self.session.query(SKIP_A_VERSION, head)?.is_empty();
        match is_ours.then(|| catch_up(connection, self.name, &self.tables, &self.session)) {
            Some(Err(away @ Error::Unreachable(_))) => return Err(away),
            // A standby may have a sound disk.
            Some(Err(fault)) => self.lease.lose(&format!("its copy cannot be written: {fault}")),
            Some(Ok(Outcome::Whole(position))) => {
                Tables::forget_changes(connection)?;
                (self.version, self.is_in_doubt) = (position.version, false);
            }
            _ => self.lease.lose("PostgreSQL has another leader, or has gone back to an earlier state"),
        }
        self.lease.check()
    }

    pub fn commit(&mut self, transaction: Transaction<'_>) -> Result<()> {
        let changes = self.tables.take_changes(&transaction)?;
        if changes.is_empty() {
            return self.lease.check();
        }
        self.commit_changes(transaction, changes)
    }

    fn commit_changes(&mut self, transaction: Transaction<'_>, changes: Vec<Change>) -> Result<()> {
        Position::whole(&self.lease.term, self.version + 1).store(&transaction)?;
        self.is_in_doubt = true;
        self.send(changes)?;
        // Even a full disk does not undo it now.
        let lacking = |error| Error::Unreachable(format!("the ledger's copy could not be written: {error}"));
        transaction.commit().map_err(lacking)?;
        self.is_in_doubt = false;
        Ok(())
    }

    pub(super) fn send(&mut self, changes: Vec<Change>) -> Result<()> {
        self.lease.check()?;
        let rows = changes.into_iter().map(|Change { id, is_deleted, body }| (id, is_deleted, body));
        let (ids, are_deleted, bodies): (Vec<_>, Vec<_>, Vec<_>) = rows.collect();
        let more_time =
            Duration::from_secs(bodies.iter().map(String::len).sum::<usize>() as u64 / SLOWEST_BYTES_PER_SECOND);
        let Lease { epoch, term, .. } = self.lease.as_ref();
        let parameters = vec![
            self.name.into(),
            (*epoch).into(),
            term.as_str().into(),
            self.version.into(),
            (self.format as i64).into(),
            ids.into(),
            are_deleted.into(),
            bodies.into(),
        ];
        if self.session.slow_query(more_time, WRITE, parameters)?.is_empty() {
            self.lease.lose("PostgreSQL has another leader, or has gone back to an earlier state");
            return self.lease.check();
        }
        self.version += 1;
        Ok(())
    }

    /// Applies the migrations that the database has not had, as one write.
    pub(super) fn migrate(&mut self, connection: &mut Connection, migrations: Migrations<'_>) -> Result<()> {
        if self.format == migrations.len() {
            return Ok(());
        }
        let transaction = connection.transaction()?;
        migrations::apply(&transaction, migrations, self.format)?;
        let earlier = std::mem::replace(&mut self.tables, Tables::read(&transaction)?);
        self.tables.note_new_tables(&transaction, &earlier)?;
        self.tables.watch(&transaction)?;
        self.format = migrations.len();
        let changes = self.tables.take_changes(&transaction)?;
        self.commit_changes(transaction, changes)
    }
}
