//! One database's copy in SQLite, and how it catches up with PostgreSQL.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, params};

use super::lease::Lease;
use super::link::Link;
use super::postgres::{Postgres, Session};
use super::rows::Tables;
use crate::database::Database;
use crate::migrations::{self, Migrations};
use crate::store::{connect, create_private, use_write_ahead_log};
use crate::{Error, Result};

const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const ROWS_PER_PAGE: usize = 2_000;

/// The head, the last version of the copy's own term, and the next rows in the order of their versions. A row that changes moves to
/// the end of that order, so a copy that has reached the end is whole, however many pages that took.
const NEXT_PAGE: &str = "
    SELECT head.term, head.version, head.format, head.pruned, term.last_version,
      page.version, page.id, page.deleted_at IS NOT NULL, page.body
    FROM tieout_heads head
    LEFT JOIN LATERAL (
      SELECT coalesce((SELECT min(after_version) FROM tieout_terms later WHERE later.name = $1 AND later.epoch > own.epoch),
                      head.version) AS last_version
      FROM tieout_terms own WHERE own.name = $1 AND own.term = $2) term ON true
    LEFT JOIN LATERAL (
      SELECT * FROM tieout_rows WHERE name = $1 AND (version, id) > ($3, $4) ORDER BY version, id LIMIT $5) page ON true
    WHERE head.name = $1 ORDER BY page.version, page.id";

/// How far a copy has got. It is stored in the copy, by the transaction that gets it there.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Position {
    /// The head's term and version when it last looked.
    term: String,
    pub version: i64,
    /// It has every row up to this version and id.
    reached: (i64, String),
    /// The head's version when the copy was begun. It needs to hear of no deletion from before that.
    begun_at: i64,
}

impl Position {
    fn read(connection: &Connection) -> Result<Self> {
        let (term, version, reached, id, begun_at) =
            connection.prepare_cached("SELECT * FROM copy_of")?.query_row([], |row| row.try_into())?;
        Ok(Self { term, version, reached: (reached, id), begun_at })
    }

    /// Of a copy that has all of `version`.
    pub fn whole(term: &str, version: i64) -> Self {
        Self { term: term.to_owned(), version, reached: (version + 1, String::new()), begun_at: 0 }
    }

    pub fn store(&self, connection: &Connection) -> Result<()> {
        let sql = "UPDATE copy_of SET (term, version, reached_version, reached_id, begun_at) = (?, ?, ?, ?, ?)";
        let row = params![self.term, self.version, self.reached.0, self.reached.1, self.begun_at];
        Ok(connection.prepare_cached(sql)?.execute(row).map(drop)?)
    }
}

pub(super) enum Outcome {
    Whole(Position),
    /// The copy cannot catch up. It is of another ledger or format, too old, or ahead of a PostgreSQL that was restored.
    Unusable {
        format: usize,
    },
}

fn without_triggers<T>(connection: &mut Connection, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    let outcome = work(connection);
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, true)?;
    outcome
}

pub(super) fn format_of(connection: &Connection) -> Result<usize> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

pub(super) fn catch_up(connection: &mut Connection, name: &str, tables: &Tables, session: &Session) -> Result<Outcome> {
    loop {
        let before = Position::read(connection)?;
        let (term, (version, id)) = (before.term.as_str(), before.reached.clone());
        let limit = (ROWS_PER_PAGE as i64).into();
        let page = session.query(NEXT_PAGE, vec![name.into(), term.into(), version.into(), id.into(), limit])?;
        let (Some(head), Some(last)) = (page.first(), page.last()) else {
            return Err(Error::Refused("the ledger's tables in PostgreSQL have been emptied".into()));
        };
        let (format, pruned) = (head.try_get::<_, i32>(2)?.unsigned_abs() as usize, head.try_get::<_, i64>(3)?);
        let is_new = before.version == 0;
        let is_of_this_ledger = head.try_get::<_, Option<i64>>(4)? >= Some(before.version);
        let has_missed_none = pruned <= before.begun_at.max(before.reached.0 - 1);
        if format != format_of(connection)? || !(is_new || is_of_this_ledger && has_missed_none) {
            return Ok(Outcome::Unusable { format });
        }
        let mut after = Position::whole(head.try_get(0)?, head.try_get(1)?);
        let is_whole = page.len() < ROWS_PER_PAGE;
        if !is_whole {
            after.reached = (last.try_get(5)?, last.try_get(6)?);
            after.begun_at = if is_new { after.version } else { before.begun_at };
        }
        if after != before {
            without_triggers(connection, |connection| {
                let transaction = connection.transaction()?;
                for row in &page {
                    if let Some(body) = row.try_get(8)? {
                        tables.apply(&transaction, row.try_get(7)?, body)?;
                    }
                }
                after.store(&transaction)?;
                Ok(transaction.commit()?)
            })?;
        }
        if is_whole {
            return Ok(Outcome::Whole(after));
        }
    }
}

pub(super) struct Copy {
    name: &'static str,
    file: PathBuf,
    migrations: Migrations<'static>,
    /// The rest of its folder was derived from it, and goes when it does.
    has_files_beside: bool,
    open: Option<(Connection, Tables)>,
}

impl Copy {
    pub fn new(name: &'static str, file: PathBuf, migrations: Migrations<'static>) -> Self {
        Self { name, file, migrations, has_files_beside: false, open: None }
    }

    pub fn with_files_beside(self) -> Self {
        Self { has_files_beside: true, ..self }
    }

    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    /// A crash may lose a copy's last transactions, which PostgreSQL has, but cannot damage it.
    fn connect(&self) -> Result<Connection> {
        create_private(self.folder())?;
        let connection = connect(&self.file)?;
        use_write_ahead_log(&connection, "NORMAL")?;
        connection.execute_batch("PRAGMA temp_store = MEMORY")?;
        Ok(connection)
    }

    fn open_existing(&self) -> Result<(Connection, Tables)> {
        let connection = self.connect()?;
        Position::read(&connection)?;
        let tables = Tables::read(&connection)?;
        Ok((connection, tables))
    }

    /// An empty copy of this format.
    fn make_anew(&mut self, format: usize) -> Result<(Connection, Tables)> {
        let Some(scripts) = self.migrations.get(..format) else {
            let known = self.migrations.len();
            return Err(Error::Refused(format!(
                "the {} in PostgreSQL has format {format}, and this tieout reads formats up to {known}: upgrade tieout",
                self.name
            )));
        };
        if self.has_files_beside {
            let _ = fs::remove_dir_all(self.folder());
        }
        for suffix in ["", "-wal", "-shm"] {
            let _ = fs::remove_file(format!("{}{suffix}", self.file.display()));
        }
        let mut connection = self.connect()?;
        let tables = without_triggers(&mut connection, |connection| {
            let transaction = connection.transaction()?;
            migrations::apply(&transaction, scripts, 0)?;
            let tables = Tables::read(&transaction)?;
            tables.delete_all(&transaction)?;
            transaction.execute_batch(
                "CREATE TABLE copy_of (term, version, reached_version, reached_id, begun_at); \
                 INSERT INTO copy_of VALUES ('', 0, 0, '', 0)",
            )?;
            transaction.commit().map(|()| tables).map_err(Error::from)
        })?;
        Ok((connection, tables))
    }

    fn whole(&mut self, session: &Session) -> Result<(Connection, Tables, Position)> {
        let existing = self.open.take().map_or_else(|| self.open_existing(), Ok);
        let (mut connection, mut tables) = existing.or_else(|_| self.make_anew(0))?;
        // A new copy can be outdated too, by a migration or a restore while it is being made.
        for _ in 0..4 {
            let format = match catch_up(&mut connection, self.name, &tables, session) {
                Ok(Outcome::Whole(position)) => return Ok((connection, tables, position)),
                Ok(Outcome::Unusable { format }) => format,
                Err(Error::Damaged { .. }) => 0,
                Err(error) => return Err(error),
            };
            drop(connection);
            (connection, tables) = self.make_anew(format)?;
        }
        Err(Error::Unreachable(format!("the {} in PostgreSQL keeps changing under its copy", self.name)))
    }

    pub fn follow(&mut self, session: &Session) -> Result<()> {
        let (connection, tables, _) = self.whole(session)?;
        self.open = Some((connection, tables));
        Ok(())
    }

    /// Makes it the database that the holder of `lease` writes to, in the latest format.
    pub fn lead(&mut self, postgres: &Postgres, lease: &Arc<Lease>) -> Result<Database> {
        // Every caller waits behind a write, so a connection that has gone silent is not waited on for long.
        let session = postgres.session(lease.time.max(LEAST_PATIENCE));
        let (mut connection, tables, position) = self.whole(&session)?;
        tables.watch(&connection)?;
        let mut link = Link::new(self.name, session, lease.clone(), tables, position.version, format_of(&connection)?);
        link.migrate(&mut connection, self.migrations)?;
        Ok(Database { connection, link: Some(Box::new(link)) })
    }

    /// Makes it an ordinary database, which is no longer a copy of anything.
    pub fn detach(&mut self) -> Result<Connection> {
        let (connection, _) = self.open.take().map_or_else(|| self.open_existing(), Ok)?;
        connection.execute_batch("DROP TABLE copy_of; PRAGMA synchronous = FULL; PRAGMA journal_mode = DELETE")?;
        Ok(connection)
    }
}
