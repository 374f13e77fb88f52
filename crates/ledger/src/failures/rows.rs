//! The rows of a batch of failures.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, BinaryArray, BooleanArray, RecordBatch, StringArray, UInt64Array};
use arrow::compute::{nullif, take_record_batch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimestampMicrosecondType};
use sha2::{Digest, Sha256};
use tieout_core::cause::Rejection;
use tieout_core::{EventTime, WallTime, Window};

use crate::tables::time_type;
use crate::{Error, Result};

const CHECK: usize = 0;
const RULE: usize = 1;
const RULE_VERSION: usize = 2;
const EVENT_ID: usize = 3;
const REASON: usize = 4;
const KEY: usize = 5;
const EVENT_TIME: usize = 6;
const PAYLOAD: usize = 7;
const PAYLOAD_DROPPED: usize = 8;
const PARTITION: usize = 9;
const OFFSET: usize = 10;
const RECEIVED_AT: usize = 11;

/// Of a stored batch.
pub fn schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let required = ["check_name", "rule", "rule_version", "event_id", "reason"];
        let mut fields = required.map(|name| Field::new(name, DataType::Utf8, false)).to_vec();
        fields.extend([
            Field::new("key", DataType::Utf8, true),
            Field::new("event_time", time_type(), true),
            Field::new("payload", DataType::Binary, true),
            Field::new("payload_dropped", DataType::Utf8, true),
            Field::new("source_partition", DataType::Utf8, true),
            Field::new("source_offset", DataType::Int64, true),
            Field::new("received_at", time_type(), false),
        ]);
        Arc::new(Schema::new(fields))
    });
    SCHEMA.clone()
}

/// The parts of a failure that can hold any of its row's values.
#[derive(Clone, Copy)]
pub struct FailureText<'a> {
    pub reason: &'a str,
    pub payload: Option<&'a [u8]>,
    pub was_dropped: bool,
}

impl<'a> FailureText<'a> {
    /// `batch` has the stored [`schema`].
    pub fn in_row(batch: &'a RecordBatch, row: usize) -> Self {
        let payloads = batch.column(PAYLOAD).as_binary::<i32>();
        Self {
            reason: batch.column(REASON).as_string::<i32>().value(row),
            payload: payloads.is_valid(row).then(|| payloads.value(row)),
            was_dropped: batch.column(PAYLOAD_DROPPED).is_valid(row),
        }
    }
}

pub struct Rows<'a>(&'a RecordBatch);

/// Some rows of one check, ready to store.
pub struct Part {
    pub batch: RecordBatch,
    pub first_time: i64,
    pub last_time: i64,
    pub payload_bytes: u64,
    pub payloads_dropped: u64,
}

impl<'a> Rows<'a> {
    pub fn new(batch: &'a RecordBatch) -> Result<Self> {
        if batch.schema() != schema() {
            return Err(Error::Refused("a batch of failures has the wrong columns".into()));
        }
        Ok(Self(batch))
    }

    fn text(&self, column: usize, row: usize) -> Option<&'a str> {
        let texts = self.0.column(column).as_string::<i32>();
        texts.is_valid(row).then(|| texts.value(row))
    }

    pub fn check(&self, row: usize) -> &'a str {
        self.text(CHECK, row).unwrap_or_default()
    }

    /// Half of a SHA-256 of the check, the rule and the event id, each after its length.
    pub fn identities(&self) -> Vec<u128> {
        let columns = [CHECK, RULE, EVENT_ID].map(|column| self.0.column(column).as_string::<i32>());
        let mut message = Vec::new();
        let identity = |row| {
            message.clear();
            for part in columns.map(|texts| texts.value(row)) {
                message.extend((part.len() as u32).to_be_bytes());
                message.extend(part.as_bytes());
            }
            let hash = Sha256::digest(&message);
            u128::from_le_bytes(std::array::from_fn(|index| hash[index]))
        };
        (0..self.0.num_rows()).map(identity).collect()
    }

    /// Gives a row's event time, or else its time of arrival.
    fn times(&self) -> impl Fn(usize) -> i64 {
        let [events, arrivals] =
            [EVENT_TIME, RECEIVED_AT].map(|column| self.0.column(column).as_primitive::<TimestampMicrosecondType>());
        move |row| if events.is_valid(row) { events.value(row) } else { arrivals.value(row) }
    }

    /// These rows, without the payloads that do not fit in `room` bytes.
    pub fn take(&self, rows: &[usize], room: u64) -> Result<Part> {
        let batch = match rows.len() == self.0.num_rows() {
            true => self.0.clone(),
            false => take_record_batch(self.0, &UInt64Array::from_iter_values(rows.iter().map(|row| *row as u64)))?,
        };
        let payloads: &BinaryArray = batch.column(PAYLOAD).as_binary();
        let mut payload_bytes = 0;
        let overflows = |payload: Option<&[u8]>| {
            let with_this = payload_bytes + payload.map_or(0, |payload| payload.len() as u64);
            if with_this <= room {
                payload_bytes = with_this;
            }
            Some(with_this > room)
        };
        let dropped: BooleanArray = payloads.iter().map(overflows).collect();
        let mut columns = batch.columns().to_vec();
        if dropped.true_count() > 0 {
            // `nullif` only masks: a copy leaves the bytes behind.
            let kept: BinaryArray = nullif(payloads, &dropped)?.as_binary::<i32>().iter().collect();
            let reasons = batch.column(PAYLOAD_DROPPED).as_string::<i32>().iter().zip(dropped.values());
            let reasons: StringArray =
                reasons.map(|(why, dropped)| if dropped { Some("quota") } else { why }).collect();
            columns[PAYLOAD] = Arc::new(kept);
            columns[PAYLOAD_DROPPED] = Arc::new(reasons);
        }
        let times = || rows.iter().copied().map(self.times());
        Ok(Part {
            batch: RecordBatch::try_new(schema(), columns)?,
            first_time: times().min().unwrap_or_default(),
            last_time: times().max().unwrap_or_default(),
            payload_bytes,
            payloads_dropped: dropped.true_count() as u64,
        })
    }

    pub fn rejections(
        &self,
        range: Window,
        wants: &impl Fn(&str) -> bool,
        tell: &impl Fn(FailureText<'_>) -> String,
    ) -> Vec<(String, Rejection)> {
        let offsets = self.0.column(OFFSET).as_primitive::<Int64Type>();
        let time = self.times();
        let rejection = |row: usize| {
            let key = self.text(KEY, row).filter(|key| wants(key) && range.contains(EventTime(time(row))))?;
            let rejection = Rejection {
                rule: self.text(RULE, row)?.to_owned(),
                rule_version: self.text(RULE_VERSION, row)?.to_owned(),
                reason: tell(FailureText::in_row(self.0, row)).chars().take(1_000).collect(),
                source_partition: self.text(PARTITION, row).map(str::to_owned),
                source_offset: offsets.is_valid(row).then(|| offsets.value(row)),
                received_at: WallTime(self.0.column(RECEIVED_AT).as_primitive::<TimestampMicrosecondType>().value(row)),
            };
            Some((key.to_owned(), rejection))
        };
        (0..self.0.num_rows()).filter_map(rejection).collect()
    }
}
