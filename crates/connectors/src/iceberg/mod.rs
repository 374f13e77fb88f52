//! Iceberg tables, through a REST catalog or in a Hadoop layout. The crate plans a scan and applies position deletes and deletion
//! vectors. `deletes` applies equality deletes, for which the crate would test every row against every deleted key.

mod catalog;
mod deleted_keys;
mod deletes;
mod evolution;
mod filters;
mod storage;
mod table;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::datasource::empty::EmptyTable;
use iceberg::spec::{FormatVersion, Operation, SnapshotRef};
use iceberg::{Runtime, TableIdent};
use parking_lot::Mutex;
use tieout_core::WallTime;
use tieout_core::config::Fields;
use tieout_core::reading::CommitMark;

use self::catalog::Catalog;
use self::storage::{Manifests, Storage};
use self::table::IcebergTable;
use crate::recent::Recent;
use crate::{
    Commit, Connector, Error, Lasting, Meter, Pinned, ReadSession, Result, Share, System, Table, Ticket, stores,
};

const MANIFEST_CACHE_BYTES: usize = 32 << 20;

pub const SYSTEM: System =
    System { shared_settings: stores::SETTINGS, ..System::new("iceberg", catalog::SETTINGS, read_settings) };

fn read_settings(fields: &Fields<'_>, folder: &Path) -> Option<Box<dyn Connector>> {
    let manifests = Arc::new(Mutex::new(Recent::new(MANIFEST_CACHE_BYTES)));
    Some(Box::new(Iceberg { catalog: Catalog::read(fields, folder)?, manifests }))
}

/// If the error began in reading a file, that says best what is wrong, and whether it may pass.
fn fault(error: iceberg::Error) -> Error {
    let causes = || std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    if let Some(own) = causes().find_map(|cause| cause.downcast_ref::<Error>()) {
        return if own.is_transient { Error::transient(own.message.clone()) } else { Error::new(own.message.clone()) };
    }
    // The crate's own text would add each error's context, which can quote a reply's headers.
    let mut parts: Vec<_> = causes()
        .map(|cause| {
            cause.downcast_ref::<iceberg::Error>().map_or_else(|| cause.to_string(), |it| it.message().to_owned())
        })
        .collect();
    parts.dedup_by(|later, earlier| earlier.contains(later.as_str()));
    match parts.join(": ") {
        // This one goes on to print the whole schema.
        text if text.contains("No column with source column id") => Error::new(
            "a column that it was once partitioned by has been dropped, and such a table cannot be read".into(),
        ),
        text => Error::new(text),
    }
}

struct Iceberg {
    catalog: Catalog,
    manifests: Manifests,
}

impl Iceberg {
    async fn open(&self, name: &str, meter: Arc<Meter>) -> Result<Snapshot> {
        let unnamed = |_| Error::new(format!("`{name}` is not like namespace.table"));
        let identifier = TableIdent::from_strs(name.split('.')).map_err(unnamed)?;
        let storage = Storage {
            stores: Some(self.catalog.stores()),
            manifests: Some(self.manifests.clone()),
            meter: meter.clone(),
        };
        let metadata = self.catalog.metadata(&identifier, &storage).await?;
        let builder = iceberg::table::Table::builder().identifier(identifier).metadata(metadata).readonly(true);
        let table = builder.file_io(storage.into_file_io()).runtime(Runtime::current()).build().map_err(fault)?;
        Ok(Snapshot { table, meter })
    }
}

#[async_trait]
impl Connector for Iceberg {
    async fn pin(&self, table: &str, session: &mut ReadSession) -> Result<Box<dyn Pinned>> {
        Ok(Box::new(self.open(table, session.limits.meter.clone()).await?))
    }

    async fn share(&self, table: &str, ticket: &str, share: Share, session: &mut ReadSession) -> Result<Table> {
        let (definition, id): (String, Option<i64>) = Ticket::read(ticket)?;
        let now = self.open(table, session.limits.meter.clone()).await?;
        let snapshot = id.and_then(|id| now.table.metadata().snapshot_by_id(id)).cloned();
        if now.definition() != definition || snapshot.is_some() != id.is_some() {
            return Err(Error::transient(format!("`{table}` was altered, or its snapshot expired, as the run began")));
        }
        Ok(Arc::new(IcebergTable::new(now.table, snapshot, now.meter)?.only(share)))
    }

    fn has_snapshots(&self) -> bool {
        true
    }

    async fn make_last(&self, table: &str, snapshot: CommitMark, _: WallTime) -> Result<Lasting> {
        let now = self.open(table, Arc::default()).await?;
        Ok(now.table.metadata().snapshot_by_id(snapshot.id).map_or(Lasting::Gone, |_| Lasting::Untagged))
    }
}

/// A table's metadata never changes once it has been read, so its current snapshot is the pinned one.
struct Snapshot {
    table: iceberg::table::Table,
    meter: Arc<Meter>,
}

impl Snapshot {
    fn definition(&self) -> String {
        let metadata = self.table.metadata();
        format!("{} with schema {}", metadata.uuid(), metadata.current_schema_id())
    }
}

fn mark_of(snapshot: &SnapshotRef) -> CommitMark {
    CommitMark { id: snapshot.snapshot_id(), at: WallTime(snapshot.timestamp_ms().saturating_mul(1_000)) }
}

#[async_trait]
impl Pinned for Snapshot {
    fn label(&self) -> String {
        self.snapshot().map_or("no snapshot".into(), |snapshot| format!("snapshot {}", snapshot.id))
    }

    fn version(&self) -> Option<String> {
        Some(format!("{} of {}", self.label(), self.definition()))
    }

    fn why_not_shared(&self) -> Option<&'static str> {
        None
    }

    async fn ticket(&self, _: usize) -> Result<Option<Ticket>> {
        Ok(Ticket::of(&(self.definition(), self.snapshot().map(|snapshot| snapshot.id))))
    }

    fn snapshot(&self) -> Option<CommitMark> {
        self.table.metadata().current_snapshot().map(mark_of)
    }

    async fn table(&self) -> Result<Table> {
        let snapshot = self.table.metadata().current_snapshot().cloned();
        Ok(Arc::new(IcebergTable::new(self.table.clone(), snapshot, self.meter.clone())?))
    }

    fn snapshots_after(&self, earlier: Option<i64>, most: usize) -> Vec<i64> {
        let metadata = self.table.metadata();
        let parent = |snapshot: &&SnapshotRef| metadata.snapshot_by_id(snapshot.parent_snapshot_id()?);
        let ancestors = std::iter::successors(metadata.current_snapshot(), parent).take(most);
        let later: Vec<_> = ancestors.take_while(|snapshot| Some(snapshot.snapshot_id()) != earlier).collect();
        // After a rollback or an expiry, the commits that are left may not include a row's first.
        let is_unbroken = later.last().is_some_and(|first| first.parent_snapshot_id() == earlier);
        later.iter().rev().filter(|_| is_unbroken).map(|snapshot| snapshot.snapshot_id()).collect()
    }

    /// A commit's files are known by its sequence number, which a table of format 1 does not have.
    async fn commit(&self, id: i64) -> Result<Option<Commit>> {
        let metadata = self.table.metadata();
        let snapshot = metadata.snapshot_by_id(id).filter(|_| metadata.format_version() != FormatVersion::V1);
        let Some(snapshot) = snapshot else { return Ok(None) };
        let table = IcebergTable::new(self.table.clone(), Some(snapshot.clone()), self.meter.clone())?;
        let rows: Table = match snapshot.summary().operation {
            Operation::Append | Operation::Overwrite => Arc::new(table.only_new_rows()),
            Operation::Replace | Operation::Delete => Arc::new(EmptyTable::new(table.arrow_schema)),
        };
        Ok(Some(Commit { at: mark_of(snapshot).at, rows }))
    }
}
