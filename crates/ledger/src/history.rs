//! The append-only log. Each record's hash covers the one before, so no record can change unnoticed.

use rusqlite::params;
use sha2::{Digest, Sha256};
use tieout_core::{Duration, EventTime};

use crate::packing::Packed;
use crate::records::RecordKind;
use crate::{Result, Transaction};

pub(crate) struct Record<'a> {
    pub sequence: i64,
    /// The UTC day, counted from 1970, which is stored as `segment`. It never goes back, whatever the clock does.
    pub day: i64,
    pub recorded_at: i64,
    pub kind: &'a str,
    pub check: Option<&'a str>,
    pub window_start: Option<i64>,
    pub body: &'a str,
}

impl Record<'_> {
    /// SHA-256 of the fields as text, each after its length as 8 big-endian bytes. An absent field is empty.
    pub fn hash(&self, previous: &str) -> String {
        let numbers = [Some(self.sequence), Some(self.day), Some(self.recorded_at), self.window_start];
        let [sequence, day, recorded_at, start] = numbers.map(|n| n.map(|n| n.to_string()).unwrap_or_default());
        let mut hasher = Sha256::new();
        let check = self.check.unwrap_or_default();
        for field in [previous, &sequence, &day, &recorded_at, self.kind, check, &start, self.body] {
            hasher.update((field.len() as u64).to_be_bytes());
            hasher.update(field);
        }
        hex::encode(hasher.finalize())
    }
}

impl Transaction<'_> {
    /// The day that a record written now belongs to.
    pub(crate) fn day(&self) -> Result<i64> {
        let head: i64 = self.0.prepare_cached("SELECT head_segment FROM chain")?.query_row([], |row| row.get(0))?;
        Ok(head.max(self.now.0.div_euclid(Duration::days(1).0)))
    }

    pub(crate) fn append(
        &self,
        kind: RecordKind,
        check: Option<&str>,
        start: Option<EventTime>,
        body: &str,
    ) -> Result<i64> {
        self.append_packed(kind, check, start, body, &Packed::plain(body))
    }

    /// The hash covers `body`, however it is packed.
    pub(crate) fn append_packed(
        &self,
        kind: RecordKind,
        check: Option<&str>,
        start: Option<EventTime>,
        body: &str,
        packed: &Packed,
    ) -> Result<i64> {
        let (head, previous): (i64, String) =
            self.0.prepare_cached("SELECT head_sequence, head_hash FROM chain")?.query_row([], |row| row.try_into())?;
        let sequence = head + 1;
        let recorded_at = self.now.0;
        let window_start = start.map(|start| start.0);
        let day = self.day()?;
        let kind = kind.as_str();
        let hash = Record { sequence, day, recorded_at, kind, check, window_start, body }.hash(&previous);
        self.run(
            "INSERT INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![sequence, day, recorded_at, kind, check, window_start, packed.template, packed.value, hash],
        )?;
        self.run("UPDATE chain SET head_sequence = ?, head_hash = ?, head_segment = ?", params![sequence, hash, day])?;
        Ok(sequence)
    }
}
