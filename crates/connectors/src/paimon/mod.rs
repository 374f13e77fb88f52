//! Paimon tables in a warehouse, or behind a REST catalog. They are opened by path: the crate's catalog would create `default.db` there.

mod cache;
mod catalog;
mod commits;
mod filters;
mod merged;
mod options;
mod share;
mod shared;
mod tags;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::datasource::empty::EmptyTable;
use opendal_core::{ErrorKind, Operator};
use paimon::catalog::Identifier;
use paimon::io::{FileIOBuilder, FileIOProvider};
use paimon::table::SchemaManager;
use paimon_datafusion::PaimonTableProvider;
use parking_lot::Mutex;
use tieout_core::config::Fields;
use tieout_core::reading::CommitMark;
use tieout_core::{EventTime, Side, WallTime};

use self::cache::{BLOCK_BYTES, Blocks, MeteredBlocks};
use self::catalog::Catalog;
use self::commits::WrittenRows;
use self::merged::MergedTable;
use self::shared::SharedScans;
use crate::location::Location;
use crate::recent::Recent;
use crate::stores::{self, Address, Kind, Stores};
use crate::{
    Commit, Connector, Error, Lasting, Meter, Pinned, ReadSession, Recognized, Result, Share, System, Table, Ticket,
};

/// What a connection keeps in memory, of its files' blocks and again of its commits' rows.
const CACHE_BYTES: usize = 24 << 20;

pub const SYSTEM: System = System {
    shared_settings: stores::SETTINGS,
    recognize,
    ..System::new("paimon", &["warehouse", "catalog", "token", "read_only", "orc_written_in_utc"], read_settings)
};

fn read_settings(fields: &Fields<'_>, folder: &Path) -> Option<Box<dyn Connector>> {
    // A catalog keeps its own list of tags, which a file written behind its back would not be in.
    let read_only = fields.optional("read_only").unwrap_or(false) || fields.has("catalog");
    let is_orc_in_utc = fields.optional("orc_written_in_utc").unwrap_or(false);
    if fields.has("token") {
        fields.require("catalog");
    }
    let home = match fields.has("catalog") {
        true => Home::Catalog(Box::new(Catalog::read(fields, folder)?)),
        false => Home::Folder(Location::read(fields, "warehouse", folder)?),
    };
    let memory = Memory {
        blocks: Arc::new(Mutex::new(Recent::new(CACHE_BYTES))),
        written: Arc::new(Mutex::new(Recent::new(CACHE_BYTES))),
        scans: Arc::default(),
    };
    Some(Box::new(Warehouse { home, read_only, is_orc_in_utc, memory, tagging: Default::default() }))
}

fn recognize(address: &str, table: Option<&str>) -> Option<Recognized> {
    let table =
        table.filter(|table| Path::new(address).join(table.replacen('.', ".db/", 1)).join("schema").is_dir())?;
    Some(Recognized { setting: "warehouse", folder: Some(address.into()), table: Some(table.to_owned()) })
}

enum Home {
    Folder(Location),
    Catalog(Box<Catalog>),
}

struct Warehouse {
    home: Home,
    read_only: bool,
    is_orc_in_utc: bool,
    memory: Memory,
    /// Tags are counted and then made, so one call does that at a time.
    tagging: tokio::sync::Mutex<()>,
}

/// What one read leaves for the next.
#[derive(Clone)]
struct Memory {
    blocks: Blocks,
    written: WrittenRows,
    scans: Arc<SharedScans>,
}

#[async_trait]
impl Connector for Warehouse {
    async fn pin(&self, table: &str, session: &mut ReadSession) -> Result<Box<dyn Pinned>> {
        let current = Snapshot::open(self, table, session.limits.meter.clone()).await?;
        if let Some(why) =
            options::misread(&current.table, self.is_orc_in_utc).await.map_err(Error::about(&current.folder))?
        {
            return Err(Error::new(format!("`{table}` {why}")));
        }
        let listed = match &self.home {
            Home::Catalog(catalog) => catalog.latest_snapshot(current.table.identifier()).await?,
            Home::Folder(_) => None,
        };
        let latest = match listed {
            Some(id) => Ok(Some(id)),
            None => current.table.snapshot_manager().get_latest_snapshot_id().await,
        };
        Ok(Box::new(match latest.map_err(Error::about(&current.folder))? {
            Some(id) => current.travel("scan.snapshot-id", id.to_string()).await?,
            None => current,
        }))
    }

    async fn share(&self, table: &str, ticket: &str, share: Share, session: &mut ReadSession) -> Result<Table> {
        let mut pinned = Snapshot::open(self, table, session.limits.meter.clone()).await?;
        let snapshot: Option<CommitMark> = Ticket::read(ticket)?;
        if let Some(snapshot) = snapshot {
            pinned = pinned.travel("scan.snapshot-id", snapshot.id.to_string()).await?;
        }
        if pinned.snapshot() != snapshot {
            return Err(Error::transient(format!("`{table}` was rolled back or made again as the run began")));
        }
        pinned.rows(Some(share))
    }

    /// Flink's committer writes the least 64-bit value until it has had a watermark; other writers write none.
    async fn is_behind(&self, table: &str, wanted: EventTime) -> Result<bool> {
        let current = Snapshot::open(self, table, Arc::default()).await?;
        let latest =
            current.table.snapshot_manager().get_latest_snapshot().await.map_err(Error::about(&current.folder))?;
        let is_below = |millis: i64| EventTime(millis.saturating_mul(1_000)) < wanted;
        Ok(latest.is_none_or(|snapshot| snapshot.watermark().is_some_and(is_below)))
    }

    fn has_snapshots(&self) -> bool {
        true
    }

    async fn make_last(&self, table: &str, snapshot: CommitMark, now: WallTime) -> Result<Lasting> {
        let _turn = self.tagging.lock().await;
        Snapshot::open(self, table, Arc::default()).await?.make_last(snapshot, !self.read_only, now).await
    }

    async fn reopen(&self, table: &str, tag: &str) -> Result<Box<dyn Pinned>> {
        Ok(Box::new(Snapshot::open(self, table, Arc::default()).await?.travel("scan.tag-name", tag.to_owned()).await?))
    }

    async fn release(&self, table: &str, tags: &[String]) -> Result<Vec<String>> {
        if self.read_only {
            Ok(Vec::new())
        } else {
            Snapshot::open(self, table, Arc::default()).await?.let_go(tags).await
        }
    }
}

/// A table at one snapshot, or with none yet.
#[derive(Clone)]
struct Snapshot {
    table: paimon::Table,
    folder: PathBuf,
    /// `None` for a local folder.
    stores: Option<Arc<Stores>>,
    memory: Memory,
    meter: Arc<Meter>,
}

impl Snapshot {
    /// The table as it is defined now, pinned to nothing.
    async fn open(warehouse: &Warehouse, name: &str, meter: Arc<Meter>) -> Result<Self> {
        let (database, table) = name.split_once('.').unwrap_or(("default", name));
        let (location, stores) = match &warehouse.home {
            Home::Folder(root @ Location::Local(_)) => (root.join(&format!("{database}.db/{table}"))?, None),
            Home::Folder(root @ Location::Remote { stores, .. }) => {
                (root.join(&format!("{database}.db/{table}"))?, Some(stores.clone()))
            }
            Home::Catalog(catalog) => {
                let path = catalog.path(&Identifier::new(database, table)).await?;
                match Address::parse(&path).filter(|address| address.kind == Kind::Local) {
                    Some(local) => (format!("/{}", local.key), None),
                    None => (path, Some(catalog.stores.clone())),
                }
            }
        };
        let builder = match &stores {
            Some(stores) => FileIOBuilder::new("s3").with_provider(Arc::new(Buckets(stores.clone()))),
            None => FileIOBuilder::new("file"),
        };
        let folder = PathBuf::from(&location);
        let blocks = Arc::new(MeteredBlocks { blocks: warehouse.memory.blocks.clone(), meter: meter.clone() });
        let io = builder
            .build()
            .and_then(|io| io.with_file_block_cache(blocks, BLOCK_BYTES, "*"))
            .map_err(Error::about(&folder))?;
        let missing = || Error::new(format!("there is no Paimon table `{name}` at {location}"));
        if stores.is_none() && !folder.join("schema").try_exists().map_err(Error::about(&folder))? {
            return Err(missing());
        }
        let schema = SchemaManager::new(io.clone(), location.clone()).latest().await.map_err(Error::about(&folder))?;
        let schema = schema.ok_or_else(missing)?;
        if let Some(format) =
            schema.options().get("manifest.format").filter(|format| !format.eq_ignore_ascii_case("avro"))
        {
            return Err(Error::new(format!(
                "`{name}` has manifest.format = {format}, and only avro manifests can be read"
            )));
        }
        Ok(Self {
            table: paimon::Table::new(
                io,
                Identifier::new(database, table),
                location,
                options::without_start_up(&schema),
                None,
            ),
            folder,
            stores,
            memory: warehouse.memory.clone(),
            meter,
        })
    }

    fn rows(&self, share: Option<Share>) -> Result<Table> {
        let provider = PaimonTableProvider::try_new(self.table.clone()).map_err(Error::about(&self.folder))?;
        let merged = |provider| MergedTable {
            table: self.table.clone(),
            whole: Arc::new(provider),
            shared: self.memory.scans.clone(),
            meter: self.meter.clone(),
            share,
            is_merged: self.is_merged_on_read(),
        };
        // With no snapshot to pin, the provider would read whatever is committed next.
        let table: Table = match self.snapshot() {
            None => Arc::new(EmptyTable::new(provider.schema())),
            Some(_) if self.is_merged_on_read() || share.is_some() => Arc::new(merged(provider)),
            Some(_) => Arc::new(provider),
        };
        options::with_precisions(table, self.table.schema()).map_err(Error::about(&self.folder))
    }

    /// The other way to travel hides a failed look-up, and reads the latest snapshot instead.
    async fn travel(&self, option: &str, value: String) -> Result<Self> {
        let table = self.table.copy_with_time_travel_strict(HashMap::from([(option.to_owned(), value)])).await;
        Ok(Self { table: table.map_err(Error::about(&self.folder))?, ..self.clone() })
    }
}

#[async_trait]
impl Pinned for Snapshot {
    fn label(&self) -> String {
        self.snapshot().map_or("no snapshot".into(), |snapshot| format!("snapshot {}", snapshot.id))
    }

    /// The commit's time tells the snapshot from one of the same number in a table that was dropped and made again.
    fn version(&self) -> Option<String> {
        Some(self.snapshot().map_or_else(|| self.label(), |snapshot| format!("{} of {}", self.label(), snapshot.at)))
    }

    fn snapshot(&self) -> Option<CommitMark> {
        self.table.travel_snapshot().map(mark_of)
    }

    /// Merging a primary-key table keeps statistics from pruning most files, so a filter on time alone reads them.
    async fn full_scan(&self, side: &Side) -> Result<Option<String>> {
        let needs_partition = side.partition.is_none() && !self.table.schema().primary_keys().is_empty();
        Ok(needs_partition.then(|| "a primary-key table needs a `partition`".into()))
    }

    async fn table(&self) -> Result<Table> {
        self.rows(None)
    }

    fn why_not_shared(&self) -> Option<&'static str> {
        let is_on =
            |option| self.table.schema().options().get(option).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        is_on("data-evolution.enabled").then_some("with data evolution, its files cannot be read apart")
    }

    async fn ticket(&self, _: usize) -> Result<Option<Ticket>> {
        Ok(Ticket::of(&self.snapshot()))
    }

    fn followed_key(&self) -> Option<Vec<String>> {
        let schema = self.table.schema();
        // Where the key leaves the partition out, a row that moves is deleted from one partition and written to another.
        let key = schema.primary_keys();
        let has_partition = schema.partition_keys().iter().all(|name| key.contains(name));
        // Under any other engine a commit has only a part of a row, which may not say what window it is in.
        let writes_whole_rows =
            schema.core_options().merge_engine().is_ok_and(|it| it == paimon::spec::MergeEngine::Deduplicate);
        (self.is_merged_on_read() && has_partition && writes_whole_rows).then(|| key.to_vec())
    }

    async fn written_since(&self, snapshot: CommitMark, columns: &[String]) -> Result<Option<Table>> {
        self.commits_since(snapshot, columns).await
    }

    async fn commit(&self, id: i64) -> Result<Option<Commit>> {
        self.one_commit(id).await
    }
}

/// Whether a commit cannot be read however often it is tried: it has expired, or is of a kind that the crate does not read.
fn is_for_good(error: &paimon::Error) -> bool {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.any(|cause| match cause.downcast_ref() {
        Some(paimon::Error::SnapshotNotExist { .. } | paimon::Error::Unsupported { .. }) => true,
        Some(paimon::Error::IoUnexpected { source, .. }) => source.kind() == ErrorKind::NotFound,
        _ => false,
    })
}

fn mark_of(snapshot: &paimon::spec::Snapshot) -> CommitMark {
    CommitMark { id: snapshot.id(), at: WallTime(snapshot.time_millis().cast_signed().saturating_mul(1_000)) }
}

/// The crate's own support for stores would be a second client, with settings of its own.
#[derive(Debug)]
struct Buckets(Arc<Stores>);

#[async_trait]
impl FileIOProvider for Buckets {
    async fn create(&self, path: &str) -> paimon::Result<(Operator, String)> {
        let (store, key) =
            self.0.open(path).map_err(|error| paimon::Error::ConfigInvalid { message: error.message })?;
        Ok((store, key.to_owned()))
    }

    async fn create_with_cache_namespace(&self, path: &str) -> paimon::Result<(Operator, String, Option<String>)> {
        let bucket = Address::parse(path).map(|address| address.root.to_owned());
        self.create(path).await.map(|(store, key)| (store, key, bucket))
    }
}
