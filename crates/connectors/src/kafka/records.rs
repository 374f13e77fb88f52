//! Fetched records, copied end to end so that they can go from the thread that fetches to the one that decodes.

use std::ops::Range;

use rdkafka::Message;

const MAX_RECORDS: usize = 2_048;
const MAX_BYTES: usize = 256 << 10;

pub struct Record<'a> {
    pub partition: i32,
    pub offset: i64,
    /// Its timestamp.
    pub millis: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl Record<'_> {
    pub fn bytes(&self) -> usize {
        self.key.iter().chain(&self.value).map(|part| part.len()).sum()
    }
}

struct Head {
    partition: i32,
    offset: i64,
    millis: Option<i64>,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
}

#[derive(Default)]
pub struct Batch {
    heads: Vec<Head>,
    bytes: Vec<u8>,
}

impl Batch {
    pub fn push(&mut self, record: &impl Message) {
        let mut copy = |part: &[u8]| {
            self.bytes.extend_from_slice(part);
            self.bytes.len() - part.len()..self.bytes.len()
        };
        let (key, value) = (record.key().map(&mut copy), record.payload().map(&mut copy));
        let millis = record.timestamp().to_millis();
        self.heads.push(Head { partition: record.partition(), offset: record.offset(), millis, key, value });
    }

    pub fn is_full(&self) -> bool {
        self.heads.len() >= MAX_RECORDS || self.bytes.len() >= MAX_BYTES
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let part = |range: &Option<Range<usize>>| range.clone().map(|range| &self.bytes[range]);
        self.heads.iter().map(move |Head { partition, offset, millis, key, value }| Record {
            partition: *partition,
            offset: *offset,
            millis: *millis,
            key: part(key),
            value: part(value),
        })
    }
}
