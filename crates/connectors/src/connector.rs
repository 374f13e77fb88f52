//! What a system must provide to be a side of a check. Only [`Connector::pin`], [`Pinned::label`] and [`Pinned::table`]
//! are required. Each default is the safe answer, and overriding it makes runs cheaper or verdicts more exact.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::prelude::Expr;
use tieout_core::meaning::ColumnUse;
use tieout_core::reading::{Census, CommitMark};
use tieout_core::replica::ReplicaPosition;
use tieout_core::{Duration, EventTime, Rule, Side, WallTime, Window};

use crate::error::{Error, Result};
use crate::session::{ReadLimits, ReadSession};
use crate::share::{Share, Ticket};
use crate::write::{ScriptWriter, Write};

pub type Table = Arc<dyn TableProvider>;

/// One entry of `connections`. It lasts until that entry is edited, so it can hold what all of its reads share.
#[async_trait]
pub trait Connector: Send + Sync {
    /// Fixes `table` at its present version. This should be cheap: rows are read later, and perhaps not at all.
    async fn pin(&self, table: &str, session: &mut ReadSession) -> Result<Box<dyn Pinned>>;

    /// A share of the version that another process has pinned, and that `ticket` names. If its [`Ticket`] has slots, it is all of that
    /// version.
    async fn share(&self, _table: &str, _ticket: &str, _share: Share, _session: &mut ReadSession) -> Result<Table> {
        Err(Error::new("this type of connection cannot be read by workers".into()))
    }

    /// The names of the tables that the account can see, if the system lists them.
    async fn tables(&self, _session: &mut ReadSession) -> Result<Option<Vec<TableName>>> {
        Ok(None)
    }

    /// Whether the table's own watermark says that rows from before `watermark` are still to be committed.
    async fn is_behind(&self, _table: &str, _watermark: EventTime) -> Result<bool> {
        Ok(false)
    }

    /// Whether its tables have snapshots, which the gate can name for a program that reads them directly.
    fn has_snapshots(&self) -> bool {
        false
    }

    /// Makes a snapshot outlast its usual life, for such a program.
    async fn make_last(&self, _table: &str, _snapshot: CommitMark, _now: WallTime) -> Result<Lasting> {
        Ok(Lasting::Gone)
    }

    /// Opens the version that has this tag.
    async fn reopen(&self, _table: &str, _tag: &str) -> Result<Box<dyn Pinned>> {
        Err(has_no_tags())
    }

    /// Lets go of some of `tags`: as many as the system can bear at once. It returns those that it has yet to let go of.
    async fn release(&self, _table: &str, _tags: &[String]) -> Result<Vec<String>> {
        Err(has_no_tags())
    }

    /// Returns once the system has stored it. It is called only for the [`crate::System::repair_routes`].
    async fn write(&self, _write: Write<'_>, _limits: &ReadLimits) -> Result<()> {
        Err(Error::new("this type of connection cannot be written to".into()))
    }
}

fn has_no_tags() -> Error {
    Error::new("the connection is now of a type that has no tags".into())
}

#[derive(Clone, Debug)]
pub struct TableName {
    pub schema: String,
    pub name: String,
    /// The name alone finds it.
    pub is_in_default_schema: bool,
    /// If it is a partition: the schema and the name of the table that has its rows too.
    pub parent: Option<String>,
}

/// How far back a log of records is needed.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    /// Rows with an earlier time are not needed.
    pub from: EventTime,
    /// How long before its row's time a record may have been written.
    pub lookaround: Duration,
    /// The rows will be compared, so it is an error if some may be gone.
    pub needs_every_row: bool,
}

/// How long a snapshot can still be read.
#[derive(Clone, Debug)]
pub enum Lasting {
    Gone,
    /// Until its table lets it expire.
    Untagged,
    Tag(String),
}

/// A table at one version. Every read of it must give the same rows, or else [`Pinned::confirm`] must fail.
#[async_trait]
pub trait Pinned: Send + Sync {
    /// The version for people, such as `snapshot 12`.
    fn label(&self) -> String;

    /// The whole table. The engine scans it with the columns that it needs, and with conditions on time, partition and
    /// key. It applies every condition again, so a table may ignore them, but must never drop a row that meets them.
    async fn table(&self) -> Result<Table>;

    /// The table for one rule, where its columns or their types depend on that.
    async fn table_for(&self, _use: &ColumnUse) -> Result<Table> {
        self.table().await
    }

    /// The same, but a log of records may leave out what is beyond `reach`.
    async fn table_within(&self, used: &ColumnUse, _reach: Reach) -> Result<Table> {
        self.table_for(used).await
    }

    /// Why workers cannot read it, if they cannot.
    fn why_not_shared(&self) -> Option<&'static str> {
        Some("workers read only Parquet files, Paimon, Iceberg and PostgreSQL")
    }

    /// For up to `readers` workers. It is asked for only if [`Pinned::why_not_shared`] gives no reason, and before any row is read.
    async fn ticket(&self, _readers: usize) -> Result<Option<Ticket>> {
        Ok(None)
    }

    /// Whether scans are answered from a local copy, so that the system sends each row once.
    fn is_copied_locally(&self) -> bool {
        false
    }

    /// What a run should say about how the table was read. It is asked for after the rows.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// If a row that was not read may have been there once: why. A run that finds one lacking is then an error, not a loss.
    fn why_rows_may_be_unseen(&self) -> Option<String> {
        None
    }

    /// Text that stays the same only while the rows do, even if the table is dropped and made again. With it, a run whose
    /// sides have not changed is skipped.
    fn version(&self) -> Option<String> {
        None
    }

    fn column_access(&self) -> ColumnAccess {
        ColumnAccess::default()
    }

    /// As it was just before the table was pinned. A run waits for a replica that is behind.
    fn replication(&self) -> Replication {
        Replication::Primary
    }

    /// Whether the table cannot be scanned, so that its rows come from [`Pinned::fetch`] alone.
    fn is_read_by_key(&self) -> bool {
        false
    }

    /// For a table that is read by key: at least the rows that `request` asks for.
    async fn fetch(&self, _request: KeyRequest<'_>) -> Result<Table> {
        self.table().await
    }

    /// Called after reading. It fails if the table was written over meanwhile, and the run then begins again. With
    /// `may_have_grown`, rows that were only appended are no fault.
    fn confirm(&self, _may_have_grown: bool) -> Result<()> {
        Ok(())
    }

    /// The rows to compare have been read. Later reads only look for evidence, and may see a later version.
    fn finish_reading(&self) {}

    /// Whether each read is a query that a server answers, so that asking for less costs it less.
    fn is_queried(&self) -> bool {
        false
    }

    /// As [`Pinned::table_for`], but each scan stops after `rows` of those that the server finds. They are sought in the
    /// order of `indexed_column`, or a server would pass over its index and scan the table for them.
    fn first_rows(&self, _use: &ColumnUse, _rows: usize, _indexed_column: Option<&str>) -> Option<Table> {
        None
    }

    /// Of the rows that meet `filters`, or of more, but always the same ones. With it, a window is read again only as far as it has
    /// changed.
    async fn census(&self, _filters: &[Expr], _version_column: Option<&str>) -> Result<Option<Census>> {
        Ok(None)
    }

    /// This version, in a table that has commits. Those of a table with a [`Pinned::followed_key`] are numbered one after another.
    fn snapshot(&self) -> Option<CommitMark> {
        None
    }

    /// The columns that tell the table's rows apart, if [`Pinned::written_since`] can say which rows have changed.
    fn followed_key(&self) -> Option<Vec<String>> {
        None
    }

    /// These `columns` of every row that was written or deleted since `snapshot`. A row with another key is as it was then. It is
    /// `None` if that cannot be told.
    async fn written_since(&self, _snapshot: CommitMark, _columns: &[String]) -> Result<Option<Table>> {
        Ok(None)
    }

    /// The snapshots after `earlier` up to this one, oldest first. There are none if that cannot be told, or would be over `most`.
    fn snapshots_after(&self, earlier: Option<i64>, most: usize) -> Vec<i64> {
        let ids = self.snapshot().map(|last| earlier.unwrap_or(0).saturating_add(1)..=last.id);
        ids.filter(|ids| ids.end().saturating_sub(*ids.start()) < most as i64).into_iter().flatten().collect()
    }

    /// The commit that made snapshot `id`, which dates a late row. It is `None` once the system has forgotten it. A
    /// fault that may pass must be a transient error, here and in reading its rows, as `None` can change a verdict.
    async fn commit(&self, _id: i64) -> Result<Option<Commit>> {
        Ok(None)
    }

    /// Whether rows can be looked up by `column` without a scan that would burden a server.
    async fn can_look_up(&self, _column: &str) -> Result<bool> {
        Ok(true)
    }

    fn script_writer(&self) -> Option<&dyn ScriptWriter> {
        None
    }

    /// Why one window of `side` would cost a scan of the whole table, if it would. `validate --connect` warns of it.
    async fn full_scan(&self, _side: &Side) -> Result<Option<String>> {
        Ok(None)
    }
}

/// Whether a server is a copy of another.
#[derive(Clone, Debug)]
pub enum Replication {
    Primary,
    Replica(ReplicaPosition),
    /// The server would not say, for the reason `why`.
    Unknown {
        why: String,
        looks_like_replica: bool,
    },
}

/// What the account's grants keep from it.
#[derive(Clone, Debug, Default)]
pub struct ColumnAccess {
    /// Columns that are in the table's schema, but that the account may not read.
    pub denied: Vec<String>,
    /// The table has further columns, whose names the account is not told.
    pub has_hidden: bool,
}

/// The rows that are wanted from a table that is read by key.
pub struct KeyRequest<'a> {
    pub side: &'a Side,
    pub rule: &'a Rule,
    /// If the side has an `index`, the rows that it lists for this range are wanted too.
    pub window: Window,
    /// Written as in the `key` column of `differences`.
    pub keys: HashSet<String>,
}

pub struct Commit {
    pub at: WallTime,
    /// The rows that it added or changed.
    pub rows: Table,
}
