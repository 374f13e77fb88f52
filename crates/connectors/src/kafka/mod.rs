//! Kafka: a topic as a side, and as the route of a repair.
//!
//! A run pins each partition at its last stable offset. Records are fetched once, into a `mirror` on the local disk, and every scan is
//! answered from there. `formats` turns records into rows, and `table` finds the last row of each key.

mod avro;
mod cluster;
mod columns;
mod consumer;
mod formats;
mod json;
mod logical;
mod mirror;
mod producer;
mod records;
mod segment;
mod skipped;
mod table;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tieout_core::config::{ByteSize, Fields};
use tieout_core::meaning::ColumnUse;
use tieout_core::repair::RouteName;
use tieout_core::rule::RecordFormat;
use tieout_core::{Duration, EventTime, Rule, SideName, WallTime};

use self::avro::Registry;
use self::cluster::{Cluster, Offsets};
use self::consumer::Brokers;
use self::formats::{Decoder, Layout};
use self::mirror::{Fetch, Mirror};
use self::skipped::Skipped;
use self::table::TopicTable;
use crate::system::{needless_index, needless_shards};
use crate::{
    Connector, Error, Misfit, Pinned, Reach, ReadLimits, ReadSession, Replication, Result, System, Table, Write,
    blocking,
};

const DEFAULT_CACHE_SIZE: ByteSize = ByteSize(4 << 30);
/// Compaction forgets a delete after a day by default, so a copy that has not been kept up for long cannot be trusted.
const LONGEST_IDLE: Duration = Duration::hours(12);

#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "brokers", "properties", "allow_writes", "schema_registry", "ca_file", "cache_size", "skip_records", "removed_only_by_age",
];

pub const SYSTEM: System =
    System { misfits, repair_routes: &[RouteName::Kafka], ..System::new("kafka", SETTINGS, read_settings) };

fn misfits(rule: &Rule, name: SideName) -> Vec<Misfit> {
    let side = rule.side(name);
    let has_events =
        matches!(side.format, Some(RecordFormat::DebeziumJson | RecordFormat::DebeziumAvro | RecordFormat::CanalJson));
    let is_applied_twice = has_events && side.changelog.is_some();
    let twice = is_applied_twice
        .then_some(("changelog", "this `format` gives each row's last event, and takes no `changelog`"));
    [needless_index(side), needless_shards(side), twice].into_iter().flatten().collect()
}

fn read_settings(fields: &Fields<'_>, folder: &Path) -> Option<Box<dyn Connector>> {
    let properties = fields.named("properties", Fields::optional);
    let ca_file = fields.optional::<PathBuf>("ca_file").map(|file| folder.join(file));
    if ca_file.is_some() && !fields.has("schema_registry") {
        fields.refuse(
            "ca_file",
            "`ca_file` is for the `schema_registry`; for the brokers, set ssl.ca.location under `properties`",
        );
    }
    let registry = fields.optional("schema_registry").map(|url| Arc::new(Registry::new(url, ca_file)));
    let cache_size = fields.optional("cache_size").unwrap_or(DEFAULT_CACHE_SIZE);
    let skipped = fields.values("skip_records").unwrap_or_default();
    let is_removed_only_by_age = fields.optional("removed_only_by_age").unwrap_or(false);
    fields.require("brokers");
    let cluster = Cluster::new(Brokers { addresses: fields.list("brokers")?.join(","), properties });
    let mirrors = Mutex::default();
    Some(Box::new(Arc::new(Kafka { cluster, registry, cache_size, skipped, is_removed_only_by_age, mirrors })))
}

struct Kafka {
    cluster: Cluster,
    registry: Option<Arc<Registry>>,
    cache_size: ByteSize,
    skipped: Vec<Skipped>,
    is_removed_only_by_age: bool,
    /// Checks that read a topic in the same way share one.
    mirrors: Mutex<HashMap<(String, Layout), Kept>>,
}

struct Kept {
    mirror: Arc<Mutex<Mirror>>,
    used_at: WallTime,
}

impl Kafka {
    fn mirror(&self, topic: &str, layout: Layout, now: WallTime) -> Result<Arc<Mutex<Mirror>>> {
        let decoder = Decoder::new(layout.clone(), self.registry.clone())?;
        let skipped = self.skipped.iter().filter(|skipped| skipped.topic == topic).cloned().collect();
        let mut mirrors = self.mirrors.lock();
        mirrors.retain(|_, kept| now - kept.used_at < LONGEST_IDLE);
        let kept = mirrors.entry((topic.to_owned(), layout)).or_insert_with(|| Kept {
            mirror: Arc::new(Mutex::new(Mirror::new(decoder, skipped, self.cache_size))),
            used_at: now,
        });
        kept.used_at = now;
        Ok(kept.mirror.clone())
    }
}

#[async_trait]
impl Connector for Arc<Kafka> {
    async fn pin(&self, topic: &str, session: &mut ReadSession) -> Result<Box<dyn Pinned>> {
        let (kafka, name, limits) = (self.clone(), topic.to_owned(), session.limits.clone());
        let slot = limits.take_slot().await?;
        let pinning = blocking(move || {
            let _slot = slot;
            let (offsets, replication) = kafka.cluster.pin(&name, &limits)?;
            Ok(Topic { kafka, name, offsets, replication, limits, removed: Arc::default() })
        });
        Ok(Box::new(pinning.await.map_err(|error| error.within(format_args!("topic {topic}")))?))
    }

    async fn write(&self, write: Write<'_>, limits: &ReadLimits) -> Result<()> {
        let Write::Events { topic, events } = write else { return Err(Error::new("Kafka takes only events".into())) };
        producer::send(&self.cluster.brokers, topic, events, limits).await
    }
}

#[derive(Clone)]
struct Topic {
    kafka: Arc<Kafka>,
    name: String,
    offsets: Offsets,
    replication: Replication,
    limits: ReadLimits,
    /// Names the records that are gone from the `lookaround` before the window that was read.
    removed: Arc<Mutex<Option<String>>>,
}

impl Topic {
    /// If that is known: a time before which every record that the brokers have removed was stamped.
    async fn check_settings(&self, layout: &Layout) -> Result<Option<WallTime>> {
        if layout.has_keys() && !self.kafka.is_removed_only_by_age {
            return Ok(None);
        }
        let settings = self.kafka.cluster.settings(&self.name, &self.limits).await?;
        if settings.is_compacted && !layout.has_keys() {
            return Err(Error::new(
                "it is compacted, so a record that is gone could be taken for a loss; if the last record of each key is its row, \
                 give the side `format: upsert-json` or `upsert-avro`"
                    .into(),
            ));
        }
        Ok(settings.retention.filter(|_| self.kafka.is_removed_only_by_age).map(|age| self.limits.started_at - age))
    }

    async fn read(&self, used: &ColumnUse, reach: Option<Reach>) -> Result<Table> {
        let layout = Layout::of(used);
        let has_keys = layout.has_keys();
        let expired_before = self.check_settings(&layout).await?;
        let mirror = self.kafka.mirror(&self.name, layout, self.limits.started_at)?;
        let (topic, used) = (self.clone(), used.clone());
        let slot = self.limits.take_slot().await?;
        blocking(move || {
            let _slot = slot;
            let Topic { kafka, name, offsets, limits, .. } = &topic;
            let busy = || Error::transient("another run was fetching its records for all of the `timeout`".into());
            let mut mirror = mirror.try_lock_until(limits.deadline.into_std()).ok_or_else(busy)?;
            let since = reach.map_or(EventTime(0), |reach| reach.from - reach.lookaround).on_the_clock();
            mirror.catch_up(&Fetch { cluster: &kafka.cluster, topic: name, offsets, since, limits })?;
            if let Some(reach) = reach.filter(|reach| reach.needs_every_row) {
                mirror.check_whole(name, reach.from.on_the_clock(), expired_before)?;
                *topic.removed.lock() = mirror.removed_since(since, expired_before);
            }
            let (segments, columns) = mirror.contents()?;
            let table = TopicTable::new(name, segments, columns.readers(&used)?, offsets.clone(), has_keys);
            Ok(Arc::new(table) as Table)
        })
        .await
    }
}

#[async_trait]
impl Pinned for Topic {
    fn label(&self) -> String {
        let ends: Vec<_> =
            self.offsets.iter().map(|(partition, offsets)| format!("{partition}:{}", offsets.end)).collect();
        format!("offsets {}", ends.join(","))
    }

    async fn table(&self) -> Result<Table> {
        self.table_for(&ColumnUse::default()).await
    }

    async fn table_for(&self, used: &ColumnUse) -> Result<Table> {
        self.read(used, None).await.map_err(|error| error.within(format_args!("topic {}", self.name)))
    }

    async fn table_within(&self, used: &ColumnUse, reach: Reach) -> Result<Table> {
        self.read(used, Some(reach)).await.map_err(|error| error.within(format_args!("topic {}", self.name)))
    }

    fn is_copied_locally(&self) -> bool {
        true
    }

    fn notes(&self) -> Vec<String> {
        let skipped = self.kafka.skipped.iter().filter(|skipped| skipped.topic == self.name);
        let skipped: Vec<_> = skipped.map(ToString::to_string).collect();
        Vec::from_iter((!skipped.is_empty()).then(|| format!("not read, by `skip_records`: {}", skipped.join(", "))))
    }

    fn why_rows_may_be_unseen(&self) -> Option<String> {
        let removed = self.removed.lock().clone()?;
        Some(format!(
            "topic {}: {removed}, which were within `lookaround` of this window; if no record is sent that long before its \
             row's time, shorten `lookaround`",
            self.name
        ))
    }

    fn replication(&self) -> Replication {
        self.replication.clone()
    }
}
