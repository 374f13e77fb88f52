//! What differs from one SQL database to the next.

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use tieout_core::WallTime;

use super::address::Address;
use super::pushdown::Dialect;
use super::rows::{Column, Output};
use super::statements::Syntax;
use crate::{ColumnAccess, Error, Replication, Result, Script};

#[async_trait]
pub trait Database: Send + Sync + 'static {
    /// Logs in.
    async fn connect(&self, address: &Address) -> Result<Box<dyn Driver>>;
}

#[derive(Clone, Copy)]
pub struct CensusSql {
    /// Given a date or a timestamp, its microseconds since 1970, with no shift for any zone.
    pub micros: fn(&str) -> String,
    /// What to cast a number to, to have all of its digits.
    pub text_type: &'static str,
}

/// One connection to a server.
#[async_trait]
pub trait Driver: Send {
    fn dialect(&self) -> Dialect;

    fn syntax(&self) -> Syntax;

    /// Runs a repair. The server is to give up after `limit`, even if it is waiting for a lock.
    async fn execute(&mut self, _script: &Script, _limit: Duration) -> Result<()> {
        Err(Error::new("a repair needs a transaction; give the connection a mysql:// URL".into()))
    }

    /// How far the server has got, if it is a replica. It is asked just before [`Driver::begin`], so that the snapshot holds at
    /// least what this says. `now` is from before this call.
    async fn replication(&mut self, _now: WallTime) -> Result<Replication> {
        Ok(Replication::Primary)
    }

    /// Begins a read-only snapshot, if the database has them. It returns what a run records as the version that it read.
    async fn begin(&mut self, now: WallTime) -> Result<String> {
        Ok(format!("read at {now}"))
    }

    /// Whether other connections can read from this one's snapshot.
    fn shares_snapshots(&self) -> bool {
        false
    }

    /// A name for the snapshot, which is good until it ends.
    async fn export_snapshot(&mut self) -> Result<String> {
        Err(Error::new("this database cannot share a snapshot".into()))
    }

    /// Leaves its own snapshot for the one that another connection has exported.
    async fn join_snapshot(&mut self, _name: &str) -> Result<()> {
        Err(Error::new("this database cannot share a snapshot".into()))
    }

    /// Ends the snapshot, and returns whether the connection can be used again.
    async fn end(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Returns once the server has let go of the connection.
    async fn close(self: Box<Self>) {}

    /// How to ask for a window's census, if the server is known to add versions up exactly.
    fn census_sql(&self) -> Option<CensusSql> {
        None
    }

    /// Whether the server rounds a time to its column's precision. Otherwise it cuts it.
    fn rounds_times(&self) -> bool {
        true
    }

    /// The name of a side's `table` in a query.
    fn table_name(&self, table: &str) -> String {
        self.dialect().quote_path(table)
    }

    /// Has the server stop any statement that runs longer than this.
    async fn limit_time(&mut self, limit: Duration) -> Result<()>;

    /// `table` is from [`Driver::table_name`].
    async fn describe(&mut self, table: &str) -> Result<(Vec<Column>, ColumnAccess)>;

    /// An `Ok` says that the server has sent every row, or that `output` has closed, which may leave rows unread.
    async fn read(&mut self, select: &str, schema: SchemaRef, output: &Output) -> Result<()>;

    /// Whether the server can find a range of `column` without scanning the whole table.
    async fn is_indexed(&mut self, table: &str, column: &str) -> Result<bool>;
}
