//! What SQL databases share. A database's own module gives its URL schemes and implements [`Database`] and [`Driver`].

mod address;
mod driver;
mod listing;
mod pool;
mod pushdown;
mod rows;
mod session;
mod signal;
mod statements;
mod table;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use tieout_core::config::{Fields, Secret};
use tieout_core::repair::RouteName;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::address::{Address, Scheme, SslMode};
pub use self::driver::{CensusSql, Database, Driver};
use self::pool::{LINGER, Pool};
pub use self::pushdown::Dialect;
pub use self::rows::{Builder, Column, Output, Rows};
use self::session::Session;
pub use self::statements::Syntax;
use self::statements::Writer;
use self::table::DatabaseTable;
use crate::{Connector, Error, Pinned, ReadLimits, ReadSession, Recognized, Result, Share, Table, TableName, Write};

pub const SETTINGS: &[&str] = &["url", "ca_file", "allow_writes"];
/// For a database that says whether it is a replica.
pub const REPLICATED_SETTINGS: &[&str] = &["url", "ca_file", "allow_writes", "ignore_replica_lag"];
pub const REPAIR_ROUTES: &[RouteName] = &[RouteName::Sql, RouteName::DebeziumSignal];

struct SqlConnector(Arc<Pool>);

pub fn connector(
    database: impl Database,
    schemes: &[Scheme],
    fields: &Fields<'_>,
    folder: &Path,
) -> Option<Box<dyn Connector>> {
    let ca_file = fields.optional::<PathBuf>("ca_file").map(|file| folder.join(file));
    let ignores_lag = fields.optional("ignore_replica_lag").unwrap_or(false);
    let url: Secret = fields.required("url")?;
    let address =
        Address::parse(url.expose(), schemes, ca_file).map_err(|why| fields.refuse("url", why.message)).ok()?;
    Some(Box::new(SqlConnector(Arc::new(Pool::new(Box::new(database), Address { ignores_lag, ..address })))))
}

pub fn recognize(schemes: &[Scheme], address: &str, table: Option<&str>) -> Option<Recognized> {
    Scheme::of(address, schemes).map(|_| Recognized { setting: "url", folder: None, table: table.map(str::to_owned) })
}

#[async_trait]
impl Connector for SqlConnector {
    /// Two tables on one connection share a session, and so a snapshot.
    async fn pin(&self, table: &str, session: &mut ReadSession) -> Result<Box<dyn Pinned>> {
        let open = Session::open(self.0.clone(), session.limits.clone());
        let meter = session.limits.meter.clone();
        Ok(Box::new(DatabaseTable::describe(session.shared(open).await?, table, meter).await?))
    }

    async fn share(&self, table: &str, ticket: &str, _: Share, session: &mut ReadSession) -> Result<Table> {
        let (joined, name) = (Session::open(self.0.clone(), session.limits.clone()).await?, ticket.to_owned());
        joined.with_driver(|driver| async move { driver.join_snapshot(&name).await }.boxed()).await?;
        DatabaseTable::describe(Arc::new(joined), table, session.limits.meter.clone()).await?.table().await
    }

    async fn tables(&self, session: &mut ReadSession) -> Result<Option<Vec<TableName>>> {
        let open = Session::open(self.0.clone(), session.limits.clone());
        listing::tables(&*session.shared(open).await?, &self.0.address.database).await.map(Some)
    }

    /// Each write has a connection of its own. If that is lost or closed before the commit, the server undoes everything.
    async fn write(&self, write: Write<'_>, limits: &ReadLimits) -> Result<()> {
        let _slot = limits.take_slot().await?;
        let writing = async {
            let mut driver = self.0.connect().await?;
            let writer = Writer { dialect: driver.dialect(), syntax: driver.syntax() };
            let script = match write {
                Write::Script(script) if script.opening == writer.script(Vec::new()).opening => script,
                Write::Signal(signal) => {
                    &writer.script(signal::statements(&writer, &driver.table_name(signal.table), &signal)?)
                }
                _ => return Err(Error::new("this is not the type of database that the repair was written for".into())),
            };
            let outcome = driver.execute(script, limits.deadline.saturating_duration_since(Instant::now())).await;
            let _ = timeout(LINGER, driver.close()).await;
            outcome
        };
        self.0.address.explain(timeout_at(limits.deadline, writing).await)
    }
}
