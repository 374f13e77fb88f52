//! A local copy of a topic's recent records, as rows. It has each partition's records from one offset to another, with none left out.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rdkafka::Offset;
use tieout_core::config::ByteSize;
use tieout_core::{Duration, WallTime};

use super::cluster::{Cluster, Offsets};
use super::columns::Columns;
use super::consumer::Consumer;
use super::formats::{Change, Decoder, Fault};
use super::records::Record;
use super::segment::{Builder, Disk, Place, Segment};
use super::skipped::Skipped;
use crate::fingerprint::{Fingerprint, fingerprint};
use crate::{Error, ReadLimits, Result};

const NEVER: WallTime = WallTime(i64::MIN);
/// Earlier records are fetched about this many at a time. A time-out or a full cache wastes no more than that.
const STEP_BACK: i64 = 500_000;
/// A record that is stamped this far ahead is named, if it keeps the cache from letting others go.
const FAR_AHEAD: Duration = Duration::hours(1);

/// What one run needs of a topic.
pub struct Fetch<'a> {
    pub cluster: &'a Cluster,
    pub topic: &'a str,
    pub offsets: &'a Offsets,
    /// Records that were stamped before this are not needed.
    pub since: WallTime,
    pub limits: &'a ReadLimits,
}

/// The offsets that have been read of one partition.
#[derive(Clone, Copy)]
struct Span {
    from: i64,
    to: i64,
    /// No record before `from` is taken to have been stamped after this.
    earlier_until: WallTime,
    /// The last record. It is fetched again each time, since a topic that was made again or truncated has another there.
    last: Option<(i64, Fingerprint)>,
}

/// Segments in the order in which they were read.
#[derive(Default)]
struct Records {
    sealed: VecDeque<Arc<Segment>>,
    open: Builder,
    /// Of those that cannot be read, the one with the latest timestamp, and why.
    unreadable: Option<(Place, String)>,
}

#[derive(Default)]
struct Contents {
    spans: BTreeMap<i32, Span>,
    records: Records,
    columns: Columns,
    disk: Disk,
    /// This many earlier records are known not to fit, so they are not fetched only to be thrown away.
    too_many: Option<i64>,
}

pub struct Mirror {
    decoder: Decoder,
    skipped: Vec<Skipped>,
    quota: ByteSize,
    consumer: Option<Consumer>,
    contents: Contents,
}

fn place(record: &Record<'_>, now: WallTime) -> Place {
    let stamp = record.millis.map_or(now, |millis| WallTime(millis.saturating_mul(1_000)));
    Place { partition: record.partition, offset: record.offset, stamp }
}

fn identity(record: &Record<'_>) -> (i64, Fingerprint) {
    let [one, other] = fingerprint(record.value.unwrap_or_default());
    (record.offset, [one, other ^ record.millis.unwrap_or(0).cast_unsigned()])
}

impl Records {
    fn bytes(&self) -> u64 {
        self.sealed.iter().map(|segment| segment.bytes).sum()
    }

    fn keep_latest(&mut self, unreadable: Option<(Place, String)>) {
        self.unreadable = self.unreadable.take().into_iter().chain(unreadable).max_by_key(|(place, _)| place.stamp);
    }
}

impl Mirror {
    pub fn new(decoder: Decoder, skipped: Vec<Skipped>, quota: ByteSize) -> Self {
        Self { decoder, skipped, quota, consumer: None, contents: Contents::default() }
    }

    /// This blocks. What it has fetched by a time-out is kept, so that the next run goes on from there.
    pub fn catch_up(&mut self, fetch: &Fetch<'_>) -> Result<()> {
        self.make_room(fetch)?;
        let connect = || Consumer::new(&fetch.cluster.brokers, "read_committed");
        let mut consumer = self.consumer.take().map_or_else(connect, Ok)?;
        if !self.is_continued(&consumer, fetch)? || !self.read_on(&consumer, fetch)? {
            (self.contents, consumer) = (Contents::default(), connect()?);
            self.decoder.forget_schemas();
            self.read_on(&consumer, fetch)?;
        }
        self.read_back(&consumer, fetch)?;
        self.consumer = Some(consumer);
        Ok(())
    }

    /// Whether the offsets allow that the topic goes on from where this copy ends.
    fn is_continued(&self, consumer: &Consumer, fetch: &Fetch<'_>) -> Result<bool> {
        let spans = &self.contents.spans;
        if spans.iter().any(|(id, span)| fetch.offsets.get(id).is_none_or(|offsets| offsets.start > span.to)) {
            return Ok(false);
        }
        // A run that was pinned later may have come here first.
        let ahead: Vec<_> =
            spans.iter().filter(|(id, span)| span.to > fetch.offsets[id].end).map(|(id, _)| *id).collect();
        let ends = consumer.offsets(fetch.topic, &ahead, Offset::End, fetch.limits)?;
        Ok(ends.iter().all(|(id, end)| *end >= spans[id].to))
    }

    /// For each of `partitions`, an empty span at the first record that is needed.
    fn starts(consumer: &Consumer, fetch: &Fetch<'_>, partitions: &[i32]) -> Result<BTreeMap<i32, Span>> {
        let since = Offset::Offset((fetch.since.0 / 1_000).max(0));
        let found = consumer.offsets(fetch.topic, partitions, since, fetch.limits)?;
        let start = |id: &i32| {
            let retained = &fetch.offsets[id];
            let from = found.get(id).map_or(retained.end, |offset| *offset.min(&retained.end));
            let earlier_until = match from {
                0 => NEVER,
                _ if from > retained.start => fetch.since - Duration(1),
                _ => fetch.limits.started_at,
            };
            (*id, Span { from, to: from, earlier_until, last: None })
        };
        Ok(partitions.iter().map(start).collect())
    }

    /// Returns false if the topic no longer has the records that were read last.
    fn read_on(&mut self, consumer: &Consumer, fetch: &Fetch<'_>) -> Result<bool> {
        let new: Vec<_> = fetch.offsets.keys().filter(|id| !self.contents.spans.contains_key(id)).copied().collect();
        self.contents.spans.extend(Self::starts(consumer, fetch, &new)?);
        let mut expected = BTreeMap::new();
        let mut ranges = Offsets::new();
        for (id, retained) in fetch.offsets {
            let span = self.contents.spans[id];
            let last = span.last.filter(|(offset, _)| *offset >= retained.start);
            ranges.insert(*id, last.map_or(span.to, |(offset, _)| offset)..retained.end.max(span.to));
            expected.extend(last.map(|last| (*id, last)));
        }
        let mut is_another_topic = false;
        let reading = consumer.read(fetch.topic, ranges.clone(), fetch.limits, |record| {
            if let Some(last) = expected.remove(&record.partition) {
                is_another_topic = last != identity(record);
                return if is_another_topic { Err(Error::transient("it has been made again".into())) } else { Ok(()) };
            }
            let place = place(record, fetch.limits.started_at);
            self.add(record, fetch, None)?;
            if let Some(span) = self.contents.spans.get_mut(&place.partition) {
                if span.last.is_none() {
                    span.earlier_until = span.earlier_until.min(place.stamp);
                }
                (span.to, span.last) = (place.offset + 1, Some(identity(record)));
            }
            let Contents { records, disk, .. } = &mut self.contents;
            if records.open.is_full() {
                records.sealed.push_back(records.open.seal(disk)?);
                self.make_room(fetch)?;
            }
            Ok(())
        });
        if is_another_topic || reading.map(|()| !expected.is_empty())? {
            return Ok(false);
        }
        self.contents.spans.iter_mut().for_each(|(id, span)| span.to = ranges[id].end);
        Ok(true)
    }

    /// Fetches the records that are needed from before those that are held, in steps from the latest to the earliest.
    fn read_back(&mut self, consumer: &Consumer, fetch: &Fetch<'_>) -> Result<()> {
        let may_lack =
            |(id, span): &(&i32, &Span)| span.earlier_until >= fetch.since && span.from > fetch.offsets[id].start;
        let partitions: Vec<_> = self.contents.spans.iter().filter(may_lack).map(|(id, _)| *id).collect();
        let mut starts = Self::starts(consumer, fetch, &partitions)?;
        let lacking = |spans: &BTreeMap<i32, Span>, id: &i32, start: &Span| (spans[id].from - start.from).max(0);
        let count: i64 = starts.iter().map(|(id, start)| lacking(&self.contents.spans, id, start)).sum();
        if self.contents.too_many.is_some_and(|too_many| count >= too_many) {
            return Err(self.too_large());
        }
        for steps_left in (1..=(count + STEP_BACK - 1) / STEP_BACK).rev() {
            let spans = &self.contents.spans;
            let step = |(id, start): (&i32, &Span)| {
                (*id, spans[id].from - lacking(spans, id, start) / steps_left..spans[id].from)
            };
            for (id, stamp) in self.read_step(consumer, fetch, starts.iter().map(step).collect())? {
                let is_first = |start: &&mut Span| start.from == self.contents.spans[&id].from;
                if let Some(start) = starts.get_mut(&id).filter(is_first) {
                    start.earlier_until = start.earlier_until.min(stamp);
                }
            }
        }
        for (id, span) in &mut self.contents.spans {
            span.earlier_until =
                starts.get(id).map_or(span.earlier_until, |start| span.earlier_until.min(start.earlier_until));
        }
        Ok(())
    }

    /// Puts all of the records of `ranges` before those that are held, or none. Returns the timestamp of each partition's first.
    fn read_step(
        &mut self,
        consumer: &Consumer,
        fetch: &Fetch<'_>,
        ranges: Offsets,
    ) -> Result<BTreeMap<i32, WallTime>> {
        let (mut earlier, mut first_stamps, mut count) = (Records::default(), BTreeMap::new(), 0);
        consumer.read(fetch.topic, ranges.clone(), fetch.limits, |record| {
            first_stamps.entry(record.partition).or_insert_with(|| place(record, fetch.limits.started_at).stamp);
            count += 1;
            self.add(record, fetch, Some(&mut earlier))?;
            if earlier.open.is_full() {
                earlier.sealed.push_back(earlier.open.seal(&mut self.contents.disk)?);
                if earlier.bytes() + self.contents.records.bytes() > self.quota.0 {
                    self.contents.too_many = Some(count);
                    return Err(self.too_large());
                }
            }
            Ok(())
        })?;
        if !earlier.open.is_empty() {
            earlier.sealed.push_back(earlier.open.seal(&mut self.contents.disk)?);
        }
        let Contents { records, spans, .. } = &mut self.contents;
        records.keep_latest(earlier.unreadable);
        earlier.sealed.into_iter().rev().for_each(|segment| records.sealed.push_front(segment));
        for (id, span) in spans {
            span.from = ranges.get(id).map_or(span.from, |range| range.start);
        }
        Ok(first_stamps)
    }

    /// Puts the record's rows in `earlier`, or else after all others.
    fn add(&mut self, record: &Record<'_>, fetch: &Fetch<'_>, earlier: Option<&mut Records>) -> Result<()> {
        let place = place(record, fetch.limits.started_at);
        fetch.limits.meter.add(1, record.bytes());
        if self.skipped.iter().any(|it| it.partition == place.partition && it.offsets.contains(&place.offset)) {
            return Ok(());
        }
        let Contents { records, columns, .. } = &mut self.contents;
        let records = earlier.unwrap_or(records);
        let mut take = |change: &Change<'_>| records.open.push(place, change, columns);
        match self.decoder.decode(record.key, record.value, &mut take) {
            Ok(()) => {}
            Err(Fault::Unreadable(why)) => records.keep_latest(Some((place, why))),
            Err(Fault::Registry(error)) => return Err(error.within(place.describe(fetch.topic))),
        }
        Ok(())
    }

    fn too_large(&self) -> Error {
        Error::new(format!(
            "its records since `lookaround` before the window take more than the connection's `cache_size` of {}; raise that, or \
             shorten `lookaround`",
            self.quota
        ))
    }

    fn make_room(&mut self, fetch: &Fetch<'_>) -> Result<()> {
        while self.contents.records.bytes() > self.quota.0 {
            let Contents { records, spans, too_many, .. } = &mut self.contents;
            let Some(oldest) = records.sealed.pop_front_if(|oldest| oldest.newest_stamp < fetch.since) else {
                let newest = records.sealed.front().map(|oldest| oldest.newest()).transpose()?.flatten();
                let Some(record) = newest.filter(|it| it.stamp > fetch.limits.started_at + FAR_AHEAD) else {
                    return Err(self.too_large());
                };
                return Err(Error::new(format!(
                    "{} is stamped in the future, so all later ones are kept too, and they take more than the connection's \
                     `cache_size` of {}; raise that, or list the record in `skip_records`",
                    record.describe(fetch.topic),
                    self.quota
                )));
            };
            *too_many = Some(1);
            for (id, span) in spans.iter_mut() {
                if let Some(last) = oldest.last_offsets.get(id) {
                    (span.from, span.earlier_until) = (last + 1, span.earlier_until.max(oldest.newest_stamp));
                }
            }
        }
        Ok(())
    }

    /// Names the records that are gone, if any of them may have been stamped at `time` or later.
    pub fn removed_since(&self, time: WallTime, expired_before: Option<WallTime>) -> Option<String> {
        let until = |span: &Span| expired_before.map_or(span.earlier_until, |time| time.min(span.earlier_until));
        let (id, span) = self.contents.spans.iter().find(|(_, span)| until(span) >= time)?;
        Some(format!("retention has removed the records of partition {id} before offset {}", span.from))
    }

    /// Fails if a row of a window that begins at `start` may be in a record that is gone, or that cannot be read.
    pub fn check_whole(&self, topic: &str, start: WallTime, expired_before: Option<WallTime>) -> Result<()> {
        if let Some(removed) = self.removed_since(start, expired_before) {
            return Err(Error::new(format!(
                "{removed}, which may have held rows of this window; \
                 give the check a `freeze_after` shorter than the topic's retention, or if the partition is only quiet, set \
                 `removed_only_by_age`"
            )));
        }
        match &self.contents.records.unreadable {
            Some((place, why)) if place.stamp >= start => Err(Error::new(format!(
                "{} cannot be read: {why}; check the side's `format`, or list it in the connection's `skip_records`",
                place.describe(topic)
            ))),
            _ => Ok(()),
        }
    }

    pub fn contents(&self) -> Result<(Vec<Arc<Segment>>, &Columns)> {
        let Records { sealed, open, .. } = &self.contents.records;
        let open = (!open.is_empty()).then(|| open.copy()).transpose()?;
        Ok((sealed.iter().cloned().chain(open).collect(), &self.contents.columns))
    }
}
