//! Calls to PostgreSQL. Each is one statement, so a process that is frozen or cut off never holds a lock there.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::threads::{FOR_LEASE, FOR_POSTGRES, Threads, wait_on};
use crate::{Error, Result};

const LAYOUT: i32 = 1;
/// For a call that no lease depends on.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
/// An acknowledgement says that the server has the write on disk, whatever its defaults. Writes rely on seeing the latest head.
const SETTINGS: &str = "SET statement_timeout = '10min'; SET default_transaction_isolation = 'read committed'; \
                        SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// A client, and the task that serves its socket.
type Connected = (Client, JoinHandle<()>);
type Connect = dyn Fn() -> BoxFuture<'static, Result<Connected>> + Send + Sync;

/// How to reach the server.
#[derive(Clone)]
pub struct Postgres(Arc<Connect>);

struct Connection {
    client: Client,
    socket: JoinHandle<()>,
}

/// A server that does not answer would keep the socket open for ever.
impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

/// One connection, which is made again after any failure.
pub(super) struct Session {
    postgres: Postgres,
    patience: Duration,
    threads: &'static Threads,
    connection: Mutex<Option<Connection>>,
}

pub(super) struct Parameter(Box<dyn ToSql + Send + Sync>, Type);

macro_rules! parameters {
    ($($rust:ty => $sql:ident),*) => {$(
        impl From<$rust> for Parameter {
            fn from(value: $rust) -> Self {
                Self(Box::new(value), Type::$sql)
            }
        }
    )*};
}

parameters!(String => TEXT, i64 => INT8, f64 => FLOAT8, bool => BOOL, Vec<String> => TEXT_ARRAY, Vec<bool> => BOOL_ARRAY);

impl From<&str> for Parameter {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            // A missing right, or no schema to make tables in.
            Some(refusal) if ["42501", "3F000"].contains(&refusal.code().code()) => Self::Refused(format!(
                "the ledger's PostgreSQL refused: {}; its account needs a schema of its own to make tables in",
                refusal.message()
            )),
            Some(refusal) => Self::Unreachable(format!("the ledger's PostgreSQL failed: {}", refusal.message())),
            None => Self::Unreachable(format!("the ledger's PostgreSQL cannot be reached: {error}")),
        }
    }
}

impl Postgres {
    pub fn new(connect: impl Fn() -> BoxFuture<'static, Result<Connected>> + Send + Sync + 'static) -> Self {
        Self(Arc::new(connect))
    }

    /// `patience` bounds each call, with its connecting.
    pub(super) fn session(&self, patience: Duration) -> Session {
        Session { postgres: self.clone(), patience, threads: &FOR_POSTGRES, connection: Mutex::default() }
    }

    /// It has logged in already, so that none of the lease is spent on that.
    pub(super) fn session_for_lease(&self, patience: Duration) -> Result<Session> {
        let session = Session { threads: &FOR_LEASE, ..self.session(patience) };
        session.slow_query(PATIENCE, "SELECT 1", vec![]).map(|_| session)
    }
}

impl Session {
    fn call<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl for<'a> FnOnce(&'a Client) -> BoxFuture<'a, Result<T, tokio_postgres::Error>> + Send + 'static,
    ) -> Result<T> {
        let mut kept = self.connection.lock();
        let open = kept.take().filter(|connection| !connection.client.is_closed());
        let postgres = self.postgres.clone();
        let calling = async move {
            let connection = match open {
                Some(connection) => connection,
                None => {
                    let (client, socket) = postgres.0().await?;
                    let connection = Connection { client, socket };
                    connection.client.batch_execute(SETTINGS).await?;
                    connection
                }
            };
            Ok((work(&connection.client).await?, connection))
        };
        let too_slow = move |_| Error::Unreachable(format!("the ledger's PostgreSQL gave no answer in {patience:?}"));
        let (answer, connection) =
            wait_on(self.threads, async move { tokio::time::timeout(patience, calling).await.map_err(too_slow)? })?;
        *kept = Some(connection);
        Ok(answer)
    }

    /// After an error, the statement may or may not have been committed.
    pub fn query(&self, sql: &'static str, parameters: Vec<Parameter>) -> Result<Vec<Row>> {
        self.slow_query(Duration::ZERO, sql, parameters)
    }

    /// The same, with `more` time than usual.
    pub fn slow_query(&self, more: Duration, sql: &'static str, parameters: Vec<Parameter>) -> Result<Vec<Row>> {
        self.call(self.patience + more, move |client| {
            Box::pin(async move {
                let typed: Vec<_> =
                    parameters.iter().map(|it| (it.0.as_ref() as &(dyn ToSql + Sync), it.1.clone())).collect();
                client.query_typed(sql, &typed).await
            })
        })
    }

    pub fn query_one(&self, sql: &'static str, parameters: Vec<Parameter>) -> Result<Row> {
        let missing = || Error::Refused("the ledger's tables in PostgreSQL have been emptied".into());
        self.query(sql, parameters)?.pop().ok_or_else(missing)
    }

    /// The ledger's id, and whether it has been given a storage; or `None` if the database has no ledger.
    pub fn find_tables(&self) -> Result<Option<(String, bool)>> {
        if self.query_one("SELECT to_regclass('tieout_lease') IS NULL", vec![])?.try_get(0)? {
            return Ok(None);
        }
        let lease = self.query_one("SELECT layout, ledger_id, has_storage FROM tieout_lease", vec![])?;
        match lease.try_get::<_, i32>(0)? {
            LAYOUT => Ok(Some((lease.try_get(1)?, lease.try_get(2)?))),
            other => Err(Error::Refused(format!(
                "the ledger in PostgreSQL has layout {other}, and this tieout reads layout {LAYOUT}: upgrade tieout"
            ))),
        }
    }

    pub fn create_tables(&self) -> Result<(String, bool)> {
        if let Some(found) = self.find_tables()? {
            return Ok(found);
        }
        self.call(self.patience, |client| Box::pin(client.batch_execute(include_str!("tables.sql"))))?;
        self.find_tables()?.ok_or(Error::Unreachable("the ledger's tables were made, and are not there".into()))
    }
}
