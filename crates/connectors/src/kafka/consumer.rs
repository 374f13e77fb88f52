//! A client that reads given ranges of offsets. It joins no group and commits nothing. Every call here blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use tieout_core::config::Secret;

use super::records::{Batch, Record};
use crate::{Error, ReadLimits, Result};

/// A request is given up after this long, and made again with twice the time, so that a refused login is heard of early.
const FIRST_ATTEMPT: Duration = Duration::from_secs(2);
/// How long the brokers may give no answer, or no record.
pub const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);
/// How far fetching may get ahead of decoding.
const BATCHES_AHEAD: usize = 4;

pub struct Brokers {
    pub addresses: String,
    /// For librdkafka, such as those of TLS and SASL.
    pub properties: BTreeMap<String, Secret>,
}

impl Brokers {
    /// The connection's `properties` outrank `defaults`.
    pub fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("client.id", "tieout").set("enable.metrics.push", "false");
        let properties = self.properties.iter().map(|(name, value)| (name.as_str(), value.expose()));
        for (name, value) in defaults.iter().copied().chain(properties) {
            config.set(name, value);
        }
        config.set("bootstrap.servers", &self.addresses).set("allow.auto.create.topics", "false");
        config
    }
}

pub fn refusal(error: KafkaError) -> Error {
    match error {
        // Its own message would quote the value.
        KafkaError::ClientConfig(_, _, name, _) => Error::new(format!("Kafka's client refuses the property `{name}`")),
        other => Error::new(other.to_string()),
    }
}

pub fn time_left(limits: &ReadLimits) -> Duration {
    limits.deadline.saturating_duration_since(tokio::time::Instant::now())
}

/// What librdkafka says only in the text of its errors.
#[derive(Default)]
struct Told {
    /// Why a connection last failed.
    fault: Mutex<Option<String>>,
    /// The offset at which a partition last came to its end.
    end: Mutex<Option<i64>>,
}

impl ClientContext for Told {
    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::PartitionEOF) => {
                let offset = reason.split_once("at offset ").and_then(|(_, rest)| rest.split(' ').next());
                *self.end.lock() = offset.and_then(|offset| offset.parse().ok());
            }
            Some(RDKafkaErrorCode::AllBrokersDown) => {}
            _ => *self.fault.lock() = Some(reason.to_owned()),
        }
    }
}

impl ConsumerContext for Told {}

/// librdkafka gets over these by itself.
fn may_pass(error: &KafkaError) -> bool {
    use RDKafkaErrorCode as Code;
    matches!(
        error.rdkafka_error_code(),
        Some(
            Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::LeaderNotAvailable
                | Code::NotLeaderForPartition
                | Code::OffsetNotAvailable
                // It looks up its group's coordinator, which it never needs.
                | Code::GroupAuthorizationFailed
        )
    )
}

pub struct Consumer {
    client: Arc<BaseConsumer<Told>>,
    addresses: String,
}

/// Closing a client waits for its threads, which may be waiting for a broker.
impl Drop for Consumer {
    fn drop(&mut self) {
        let client = self.client.clone();
        std::thread::spawn(move || {
            while Arc::strong_count(&client) > 1 {
                std::thread::sleep(POLL);
            }
        });
    }
}

impl Consumer {
    /// `isolation` is `read_committed` or `read_uncommitted`.
    pub fn new(brokers: &Brokers, isolation: &str) -> Result<Self> {
        let mut config = brokers.config(&[
            // librdkafka assigns no partition without one.
            ("group.id", "tieout"),
            ("fetch.wait.max.ms", "20"),
            ("fetch.queue.backoff.ms", "10"),
            ("queued.max.messages.kbytes", "16384"),
            ("check.crcs", "true"),
        ]);
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true").set("isolation.level", isolation);
        let client = config.create_with_context(Told::default()).map_err(refusal)?;
        Ok(Self { client: Arc::new(client), addresses: brokers.addresses.clone() })
    }

    fn fault(&self, error: impl std::fmt::Display) -> Error {
        let reason = self.client.context().fault.lock().take().map(|reason| format!(": {reason}")).unwrap_or_default();
        Error::transient(format!("{}: {error}{reason}", self.addresses))
    }

    /// Takes the events that have gathered while no partition was assigned, and returns one that will not pass.
    fn lasting_fault(&self) -> Option<KafkaError> {
        // With no time at all, a poll gives up at the first line of the client's log.
        let events = std::iter::from_fn(|| self.client.poll(Duration::from_millis(1))).take(10_000);
        events
            .filter_map(Result::err)
            .filter(|error| !may_pass(error) && !matches!(error, KafkaError::PartitionEOF(_)))
            .last()
    }

    fn ask<T>(&self, limits: &ReadLimits, request: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        // A little is left of the time, so that the run can give the reason.
        let end = Instant::now() + PATIENCE.min(time_left(limits).mul_f32(0.9));
        let mut attempt = FIRST_ATTEMPT;
        loop {
            let outcome = request(attempt.min(end.saturating_duration_since(Instant::now())));
            attempt *= 2;
            match (outcome, self.lasting_fault()) {
                (Ok(answer), _) => {
                    *self.client.context().fault.lock() = None;
                    return Ok(answer);
                }
                (Err(_), Some(cause)) => return Err(self.fault(cause)),
                (Err(error), None) if !may_pass(&error) || Instant::now() + POLL >= end => {
                    return Err(self.fault(error));
                }
                _ => std::thread::sleep(POLL),
            }
        }
    }

    pub fn partitions(&self, topic: &str, limits: &ReadLimits) -> Result<Vec<i32>> {
        let metadata = self.ask(limits, |time| self.client.fetch_metadata(Some(topic), time))?;
        let found = metadata.topics().first();
        match found.and_then(|topic| topic.error()).map(RDKafkaErrorCode::from) {
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Err(Error::new("there is no such topic".into())),
            Some(code) => Err(self.fault(code)),
            None => {
                let partitions: Vec<_> = found.iter().flat_map(|topic| topic.partitions()).map(|it| it.id()).collect();
                if partitions.is_empty() { Err(self.fault("it has no partitions yet")) } else { Ok(partitions) }
            }
        }
    }

    /// `wanted` is the beginning, the end, or a time in milliseconds. A partition with no record from that time on is left out.
    pub fn offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        wanted: Offset,
        limits: &ReadLimits,
    ) -> Result<BTreeMap<i32, i64>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        self.ask(limits, |time| {
            let found = self.client.offsets_for_times(list(topic, partitions.iter().map(|id| (*id, wanted)))?, time)?;
            let mut offsets = BTreeMap::new();
            for element in found.elements() {
                element.error()?;
                match (element.offset(), wanted) {
                    (Offset::Offset(offset), _) => drop(offsets.insert(element.partition(), offset)),
                    (Offset::End, Offset::Offset(_)) => {}
                    _ => return Err(KafkaError::MetadataFetch(RDKafkaErrorCode::OffsetNotAvailable)),
                }
            }
            Ok(offsets)
        })
    }

    /// Gives `take` every record of `ranges`, in order within each partition. Another thread fetches them meanwhile. After an
    /// error, this consumer is not to be used again.
    pub fn read(
        &self,
        topic: &str,
        ranges: BTreeMap<i32, Range<i64>>,
        limits: &ReadLimits,
        mut take: impl FnMut(&Record<'_>) -> Result<()>,
    ) -> Result<()> {
        std::thread::scope(|threads| {
            let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
            let fetching = threads.spawn(move || {
                let mut batch = Batch::default();
                let outcome = self.fetch(topic, ranges, limits, &mut batch, &sender);
                let _ = sender.send(batch);
                outcome
            });
            for batch in batches {
                batch.records().try_for_each(|record| take(&record))?;
            }
            fetching.join().unwrap_or_else(|_| Err(self.fault("its records could not be fetched")))
        })
    }

    /// Leaves the last records in `batch`. It stops early if they are no longer being taken.
    fn fetch(
        &self,
        topic: &str,
        mut ranges: BTreeMap<i32, Range<i64>>,
        limits: &ReadLimits,
        batch: &mut Batch,
        sender: &mpsc::SyncSender<Batch>,
    ) -> Result<()> {
        ranges.retain(|_, range| !range.is_empty());
        self.lasting_fault();
        let starts = list(topic, ranges.iter().map(|(id, range)| (*id, Offset::Offset(range.start))));
        starts.and_then(|starts| self.client.incremental_assign(&starts)).map_err(|error| self.fault(error))?;
        let (mut heard_at, deadline) = (Instant::now(), limits.deadline.into_std());
        while !ranges.is_empty() {
            let polled = self.client.poll(POLL);
            let now = Instant::now();
            let has_record = matches!(polled, Some(Ok(_)));
            // Transaction markers and aborted records take offsets too, so the last offset of a range may hold nothing.
            let finished = match polled {
                _ if now >= deadline => return Err(self.fault("its records were not all fetched within the `timeout`")),
                Some(Ok(record)) => {
                    heard_at = now;
                    let Some(range) = ranges.get(&record.partition()) else { continue };
                    if range.contains(&record.offset()) {
                        batch.push(&record);
                    }
                    (record.offset() + 1 >= range.end).then_some(record.partition())
                }
                // A follower, or a leader that was just elected, can end short of the offsets that were pinned.
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    let end = self.client.context().end.lock().take();
                    ranges.get(&partition).filter(|range| end >= Some(range.end)).map(|_| partition)
                }
                Some(Err(error)) if !may_pass(&error) => return Err(self.fault(error)),
                _ if now.saturating_duration_since(heard_at) > PATIENCE => {
                    return Err(self.fault("the brokers have stopped sending records"));
                }
                _ => None,
            };
            if let Some(partition) = finished.filter(|partition| ranges.remove(partition).is_some()) {
                let finished = list(topic, [(partition, Offset::Invalid)]);
                finished.and_then(|it| self.client.incremental_unassign(&it)).map_err(|error| self.fault(error))?;
            }
            if batch.is_full() || !has_record {
                if sender.send(std::mem::take(batch)).is_err() {
                    break;
                }
                // Waiting for the decoder is no silence of the brokers.
                heard_at += now.elapsed();
            }
        }
        Ok(())
    }
}

fn list(topic: &str, offsets: impl IntoIterator<Item = (i32, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition, offset)?;
    }
    Ok(list)
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use tieout_core::WallTime;
    use tokio::sync::Semaphore;

    use super::*;
    use crate::ReadSession;

    #[test]
    fn a_broker_that_ends_short_of_the_pinned_offsets_has_not_been_read() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("orders", 1, 1).unwrap();
        let brokers = Brokers { addresses: cluster.bootstrap_servers(), properties: BTreeMap::new() };
        let deadline = tokio::time::Instant::now() + Duration::from_secs(3);
        let session = ReadSession::new(WallTime(0), deadline, Arc::default(), Arc::new(Semaphore::new(1)));
        let consumer = Consumer::new(&brokers, "read_committed").unwrap();
        let reading = consumer.read("orders", BTreeMap::from([(0, 0..1)]), &session.limits, |_| Ok(()));
        assert!(reading.unwrap_err().message.contains("not all fetched"));
    }
}
