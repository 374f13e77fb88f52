//! Opening the data folder, and its transactions.

use std::fs::{self, File, TryLockError};
use std::ops::Deref;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Params, Statement, ToSql};
use serde::de::DeserializeOwned;
use tieout_core::WallTime;

use crate::backend::{Backend, ReadState, WriteState};
use crate::database::Database;
use crate::layout::{CATALOG, COPY_FOLDER, FAILURES_FOLDER, LEDGER_FILE, MOVED_FILE, SAVED_FOLDER};
use crate::migrations::{self, Migrations};
use crate::shared::Lease;
use crate::{Error, Result, packing};

const MAX_IDLE_READERS: usize = 4;

/// The one writer of a data folder, or of a shared ledger.
pub struct Ledger {
    database: Database,
    _lock: Option<Arc<File>>,
}

/// The ledger as of one moment.
#[derive(Clone, Copy)]
pub struct View<'a>(pub(crate) &'a Connection);

/// Changes that reach the disk together or not at all.
pub struct Transaction<'a> {
    view: View<'a>,
    pub now: WallTime,
}

impl<'a> Deref for Transaction<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &View<'a> {
        &self.view
    }
}

impl View<'_> {
    pub(crate) fn rows<T>(self, sql: &str, parameters: impl Params) -> Result<Vec<T>>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        Ok(self.0.prepare_cached(sql)?.query_map(parameters, |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    /// For a query whose one column is JSON.
    pub(crate) fn bodies<T: DeserializeOwned>(self, sql: &str, parameters: impl Params) -> Result<Vec<T>> {
        let mut statement = self.0.prepare_cached(sql)?;
        statement.query_and_then(parameters, |row| Ok(serde_json::from_str(&row.get::<_, String>(0)?)?))?.collect()
    }

    pub(crate) fn body<T: DeserializeOwned>(self, sql: &str, parameters: impl Params) -> Result<Option<T>> {
        Ok(self.bodies(sql, parameters)?.pop())
    }

    /// Binds those of the named `parameters` that `sql` uses, and gives the statement to `execute`.
    pub(crate) fn with_named<T>(
        self,
        sql: &str,
        parameters: &[(&str, &dyn ToSql)],
        execute: impl FnOnce(&mut Statement<'_>) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let mut statement = self.0.prepare_cached(sql)?;
        for (name, value) in parameters {
            if let Some(index) = statement.parameter_index(name)? {
                statement.raw_bind_parameter(index, value)?;
            }
        }
        Ok(execute(&mut statement)?)
    }
}

impl Transaction<'_> {
    pub(crate) fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(parameters)?)
    }
}

impl Ledger {
    pub fn open(folder: &Path) -> Result<Self> {
        let lock = lock_folder(folder)?;
        refuse_copy(folder)?;
        if folder.join(MOVED_FILE).exists() {
            return Err(Error::Refused(format!(
                "{} was moved to a shared ledger, so give --ledger and --storage; to serve it as it was before the move, remove its \
                 file `{MOVED_FILE}`",
                folder.display()
            )));
        }
        // The ledger is made before anything else, so a new one must not take the place of one that was lost.
        let file = folder.join(LEDGER_FILE);
        let catalog = folder.join(FAILURES_FOLDER).join(CATALOG);
        if is_blank(&file) && (catalog.exists() || folder.join(SAVED_FOLDER).exists()) {
            return Err(Error::damaged(&file, "it is missing or empty"));
        }
        let connection = open_database(&file, migrations::LEDGER)?;
        if connection.table_exists(None, "copy_of")? {
            return Err(Error::Refused(format!(
                "{} is only a copy of a shared ledger; `tieout backup --ledger` makes a folder that can be served",
                folder.display()
            )));
        }
        Ok(Self::of(connection.into(), Some(Arc::new(lock))))
    }

    pub(crate) fn of(database: Database, lock: Option<Arc<File>>) -> Self {
        Self { database, _lock: lock }
    }

    /// For simulations: the same tables and transactions, with no disk.
    pub fn in_memory() -> Result<Self> {
        let mut connection = Connection::open_in_memory()?;
        connection.set_prepared_statement_cache_capacity(128);
        packing::add_function(&connection)?;
        migrations::migrate(&mut connection, Path::new(LEDGER_FILE), migrations::LEDGER)?;
        Ok(Self::of(connection.into(), None))
    }

    pub fn view(&self) -> View<'_> {
        View(&self.database.connection)
    }

    /// When this returns `Ok`, what `change` wrote is durable.
    pub fn write<T, E: From<Error>>(
        &mut self,
        now: WallTime,
        change: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.database.write(|transaction| change(&Transaction { view: View(transaction), now }))
    }
}

impl Backend for Ledger {
    fn transact<T, E: From<Error>>(
        &mut self,
        now: WallTime,
        change: impl FnOnce(&dyn ReadState, &dyn WriteState) -> Result<T, E>,
    ) -> Result<T, E> {
        self.write(now, |tx| change(&tx.view, tx))
    }
}

/// Reads a data folder without holding up its writer.
pub struct Reader {
    file: PathBuf,
    idle: Mutex<Vec<Connection>>,
    lease: Option<Arc<Lease>>,
}

impl Reader {
    pub fn open(folder: &Path) -> Result<Self> {
        refuse_copy(folder)?;
        let file = folder.join(LEDGER_FILE);
        if !file.exists() {
            return Err(Error::Refused(format!("{} is not a data folder: it has no {LEDGER_FILE}", folder.display())));
        }
        let reader = Self { file, idle: Mutex::default(), lease: None };
        reader.read(|view| migrations::format_of(view.0, &reader.file, migrations::LEDGER))?;
        Ok(reader)
    }

    /// For a leader's copy, which may be stale once its lease is lost.
    pub fn while_holding(self, lease: Option<Arc<Lease>>) -> Self {
        Self { lease, ..self }
    }

    pub fn read<T, E: From<Error>>(&self, query: impl FnOnce(View<'_>) -> Result<T, E>) -> Result<T, E> {
        self.lease.as_deref().map_or(Ok(()), Lease::check)?;
        let idle = self.idle.lock().pop();
        let mut connection = idle.map_or_else(|| open_read_only(&self.file), Ok)?;
        let outcome = query(View(&*connection.transaction().map_err(Error::from)?));
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_READERS {
            idle.push(connection);
        }
        outcome
    }
}

/// While the file that this gives is open, no other process serves or moves the folder.
pub(crate) fn lock_folder(folder: &Path) -> Result<File> {
    create_private(folder)?;
    let path = folder.join("lock");
    let lock = File::create(&path).map_err(Error::io(&path))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::Refused(format!("another tieout is serving {}", folder.display())),
        TryLockError::Error(error) => Error::io(&path)(error),
    })?;
    Ok(lock)
}

/// Someone who forgets `--ledger` must not get a new, empty ledger.
fn refuse_copy(folder: &Path) -> Result<()> {
    match folder.join(COPY_FOLDER).join(LEDGER_FILE).exists() && !folder.join(LEDGER_FILE).exists() {
        true => Err(Error::Refused(format!("{} belongs to a shared ledger: give --ledger", folder.display()))),
        false => Ok(()),
    }
}

pub(crate) fn is_blank(file: &Path) -> bool {
    fs::metadata(file).map_or(true, |file| file.len() == 0)
}

/// It will hold raw payloads, and the key of masks.
pub fn create_private(folder: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::io(folder))
}

/// The free and the total bytes of the disk that holds `folder`.
pub fn disk_space(folder: &Path) -> Result<[u64; 2]> {
    let disk = rustix::fs::statvfs(folder).map_err(|error| Error::io(folder)(error.into()))?;
    Ok([disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize)))
}

pub(crate) fn open_read_only(file: &Path) -> Result<Connection> {
    let connection = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    packing::add_function(&connection)?;
    Ok(connection)
}

pub(crate) fn connect(file: &Path) -> Result<Connection> {
    let connection = Connection::open(file)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(192);
    packing::add_function(&connection)?;
    Ok(connection)
}

pub(crate) fn use_write_ahead_log(connection: &Connection, synchronous: &str) -> Result<()> {
    Ok(connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous}; PRAGMA journal_size_limit = 67108864; \
         PRAGMA cache_size = -16384;"
    ))?)
}

/// Opens a database to write to it, after bringing it to the latest format.
pub(crate) fn open_database(file: &Path, migrations: Migrations<'_>) -> Result<Connection> {
    let mut connection = connect(file)?;
    migrations::migrate(&mut connection, file, migrations)?;
    use_write_ahead_log(&connection, "FULL").map(|()| connection)
}
