//! What the brokers say of a topic: its offsets, its open transactions and its settings.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use tieout_core::replica::ReplicaPosition;
use tieout_core::{Duration, WallTime};

use super::consumer::{Brokers, Consumer, PATIENCE, refusal, time_left};
use crate::{Error, ReadLimits, Replication, Result};

const MAX_SIGHTINGS: usize = 256;

/// By partition: from the first record that is retained, to the last stable offset.
pub type Offsets = BTreeMap<i32, Range<i64>>;

pub struct Cluster {
    pub brokers: Brokers,
    /// They are made again after any failure.
    clients: Mutex<Option<Clients>>,
    admin: Mutex<Option<Arc<AdminClient<DefaultClientContext>>>>,
}

struct Clients {
    committed: Consumer,
    uncommitted: Consumer,
    by_topic: HashMap<String, Transactions>,
}

/// A record's own timestamp may be any that its producer chose, so tieout also keeps track of what it saw, and when.
#[derive(Default)]
struct Transactions {
    /// Each partition's end at some moment, with the records that were not committed yet. Oldest first.
    sightings: VecDeque<(WallTime, BTreeMap<i32, i64>)>,
    /// Every record written before this is committed or aborted.
    settled_until: Option<WallTime>,
}

pub struct TopicSettings {
    pub is_compacted: bool,
    pub retention: Option<Duration>,
}

impl Cluster {
    pub fn new(brokers: Brokers) -> Self {
        Self { brokers, clients: Mutex::default(), admin: Mutex::default() }
    }

    /// This blocks. A topic with an open transaction hides the records behind it, as a replica that lags hides changes.
    pub fn pin(&self, topic: &str, limits: &ReadLimits) -> Result<(Offsets, Replication)> {
        let silent = || Error::transient(format!("{}: no answer within the `timeout`", self.brokers.addresses));
        let mut kept = self.clients.try_lock_until(limits.deadline.into_std()).ok_or_else(silent)?;
        let mut clients = match kept.take() {
            Some(clients) => clients,
            None => Clients {
                committed: Consumer::new(&self.brokers, "read_committed")?,
                uncommitted: Consumer::new(&self.brokers, "read_uncommitted")?,
                by_topic: HashMap::new(),
            },
        };
        let outcome = clients.pin(topic, limits);
        *kept = Some(clients).filter(|_| !outcome.as_ref().is_err_and(|error| error.is_transient));
        outcome
    }

    pub async fn settings(&self, topic: &str, limits: &ReadLimits) -> Result<TopicSettings> {
        let kept = self.admin.lock().clone();
        let admin = match kept {
            Some(admin) => admin,
            None => Arc::new(self.brokers.config(&[]).create().map_err(refusal)?),
        };
        *self.admin.lock() = Some(admin.clone());
        let options = AdminOptions::new().request_timeout(Some(PATIENCE.min(time_left(limits))));
        let wanted = [ResourceSpecifier::Topic(topic)];
        let asking = admin.describe_configs(&wanted, &options);
        let described =
            asking.await.map_err(|error| Error::transient(format!("its settings cannot be read: {error}")))?;
        let setting = |name: &str| described.first()?.as_ref().ok()?.get(name)?.value.clone();
        let denied = || Error::new("its settings cannot be read; the account needs DescribeConfigs on it".into());
        let millis =
            setting("retention.ms").and_then(|millis| millis.parse::<i64>().ok()).filter(|millis| *millis >= 0);
        Ok(TopicSettings {
            is_compacted: setting("cleanup.policy").ok_or_else(denied)?.contains("compact"),
            retention: millis.map(|millis| Duration(millis.saturating_mul(1_000)).min(Duration::days(36_500))),
        })
    }
}

impl Clients {
    fn pin(&mut self, topic: &str, limits: &ReadLimits) -> Result<(Offsets, Replication)> {
        let partitions = self.committed.partitions(topic, limits)?;
        let written = self.uncommitted.offsets(topic, &partitions, Offset::End, limits)?;
        let first = self.committed.offsets(topic, &partitions, Offset::Beginning, limits)?;
        let stable = self.committed.offsets(topic, &partitions, Offset::End, limits)?;
        let offsets: Offsets =
            first.iter().zip(stable.values()).map(|((id, first), end)| (*id, *first..*end)).collect();

        let is_settled = |ends: &BTreeMap<i32, i64>| ends.iter().all(|(id, end)| stable.get(id) >= Some(end));
        let open = stable.iter().filter(|(id, end)| written.get(id) > Some(end));
        let open: Offsets = open.map(|(id, end)| (*id, *end..end + 1)).collect();
        let Transactions { sightings, settled_until } = self.by_topic.entry(topic.to_owned()).or_default();
        sightings.truncate(MAX_SIGHTINGS - 1);
        sightings.push_back((limits.started_at, written));
        *settled_until =
            sightings.iter().filter(|(_, ends)| is_settled(ends)).map(|(at, _)| *at).chain(*settled_until).max();
        sightings.retain(|(at, _)| Some(*at) > *settled_until);
        let Some((partition, at)) = open.first_key_value() else { return Ok((offsets, Replication::Primary)) };

        let hindrance = Some(format!("a transaction is open at {topic}/{partition}/{}", at.start));
        let mut stamps = Vec::new();
        self.uncommitted.read(topic, open.clone(), limits, |record| {
            stamps.push(record.millis.map(|millis| WallTime(millis.saturating_mul(1_000))));
            Ok(())
        })?;
        let is_credible = |stamp: &WallTime| stamps.len() == open.len() && *stamp <= limits.started_at;
        let applied_until = stamps.iter().copied().min().flatten().filter(is_credible).max(*settled_until);
        let position = ReplicaPosition { applied_until, hindrance, subject: Some("a topic of"), ..Default::default() };
        Ok((offsets, Replication::Replica(position)))
    }
}
