//! The one pass over a side: packs its rows into buckets, and takes its counts, totals and assertions.

use std::hash::{BuildHasher, Hasher};

use arrow::array::RecordBatch;
use arrow::buffer::NullBuffer;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use tieout_core::SideName;

use super::Job;
use super::packed::{self, Row, SLACK};
use super::store::{BUCKETS, NULL_KEYS, Store};
use super::tally::{Tally, add};
use crate::Pairing;
use crate::cell::{Cell, Cells};

/// Rows are packed a column at a time, this many at once, so that they stay in the first-level cache.
const STRIP_ROWS: usize = 256;

pub struct Filler<'a> {
    job: &'a Job,
    pub store: Store,
    tally: Tally,
    scratch: Vec<u8>,
}

#[inline(always)]
pub fn hash(job: &Job, key: &[u8]) -> u64 {
    let mut hasher = job.hasher.build_hasher();
    // The hasher is fastest on pieces of at most 16 bytes.
    match key.split_first_chunk::<16>() {
        Some((start, rest)) if rest.len() <= 16 => {
            hasher.write_u128(u128::from_ne_bytes(*start));
            hasher.write(rest);
        }
        _ => hasher.write(key),
    }
    hasher.finish()
}

#[inline]
fn number(cells: &Cells, row: usize) -> i128 {
    if let Cell::Number(number) = cells.get(row) { number } else { 0 }
}

/// These are added up a column at a time. Those that have units need whole rows.
fn totals_with_no_unit(pairing: &Pairing) -> &[(String, usize)] {
    if pairing.units.is_empty() { &pairing.totals } else { &[] }
}

impl<'a> Filler<'a> {
    pub fn new(job: &'a Job, side: SideName, context: &TaskContext) -> Self {
        Self {
            job,
            store: Store::new(side, job.spill.clone(), context),
            tally: Tally::new(&job.pairing),
            scratch: Vec::new(),
        }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let pairing = &self.job.pairing;
        let side = self.store.side;
        let rows = batch.num_rows();
        let mut columns = Vec::new();
        for (index, array) in batch.columns().iter().enumerate() {
            let (class, cells) = Cells::new(array)?;
            // Bytes of unlike types could be equal while their values are not.
            if let Some(column) = pairing.columns.get(index).filter(|column| column.class != class) {
                return internal_err!("`{}` was read as {}, not as {:?}", column.name, array.data_type(), column.class);
            }
            columns.push(cells);
        }
        let (columns, assertions) = columns.split_at(pairing.columns.len());

        self.tally.all.rows[side] += rows as u64;
        for (sums, (_, index)) in self.tally.all.totals.iter_mut().zip(totals_with_no_unit(pairing)) {
            (0..rows).try_for_each(|row| add(&mut sums.sides[side], number(&columns[*index], row)))?;
        }
        for (broken, cells) in self.tally.assertions[side].iter_mut().zip(assertions) {
            *broken += (0..rows).map(|row| number(cells, row)).sum::<i128>() as u64;
        }
        let keys = columns[..pairing.keys_end].iter().map(|cells| cells.array().nulls());
        let key_nulls = keys.fold(None, |nulls, more| NullBuffer::union(nulls.as_ref(), more));
        for first_row in (0..rows).step_by(STRIP_ROWS) {
            self.add_strip(columns, key_nulls.as_ref(), first_row, STRIP_ROWS.min(rows - first_row))?;
        }
        self.tally.check_size(pairing)
    }

    fn add_strip(
        &mut self,
        columns: &[Cells],
        key_nulls: Option<&NullBuffer>,
        first_row: usize,
        rows: usize,
    ) -> Result<()> {
        let job = self.job;
        let side = self.store.side;
        let pairing = &job.pairing;
        let mut starts = [SLACK; STRIP_ROWS];
        columns.iter().for_each(|cells| packed::measure(cells, first_row, &mut starts[..rows]));
        let size = starts[..rows].iter_mut().fold(0, |at, start| at + std::mem::replace(start, at));
        if self.scratch.len() < size {
            self.scratch.resize(size, 0);
        }

        let mut ends = starts;
        let mut keys_ends = starts;
        let mut values_ends = starts;
        let mut digests = [0_u64; STRIP_ROWS];
        let digested = if side == SideName::Source { pairing.keys_end } else { pairing.values_end };
        for (index, cells) in columns.iter().enumerate() {
            let is_digested = job.takes_digests && index < digested;
            let dimension = pairing.dimensions.iter().position(|(_, column)| *column == index);
            let cell_starts = (is_digested || dimension.is_some()).then_some(ends);
            packed::pack(cells, first_row, &mut ends[..rows], &mut self.scratch);
            // A column at a time, so that the processor can work on several rows' digests at once.
            if let Some(cell_starts) = cell_starts.as_ref().filter(|_| is_digested) {
                let class = pairing.columns[index].class;
                for (row, digest) in digests[..rows].iter_mut().enumerate() {
                    let cell = cells.get(first_row + row);
                    *digest = packed::digest_on(*digest, class, cell, &self.scratch[cell_starts[row]..ends[row]]);
                }
            }
            if let Some((dimension, cell_starts)) = dimension.zip(cell_starts.as_ref()) {
                for row in 0..rows {
                    let group = self.tally.group(dimension, &self.scratch[cell_starts[row]..ends[row]]);
                    group.rows[side] += 1;
                    for (sums, (_, total)) in group.totals.iter_mut().zip(totals_with_no_unit(pairing)) {
                        add(&mut sums.sides[side], number(&columns[*total], first_row + row))?;
                    }
                }
            }
            if index + 1 == pairing.keys_end {
                keys_ends = ends;
            }
            if index + 1 == pairing.values_end {
                values_ends = ends;
            }
        }

        self.tally.digests[side] = digests.into_iter().fold(self.tally.digests[side], u64::wrapping_add);

        let mut unit = Vec::new();
        for at in 0..rows {
            let start = starts[at];
            let row = Row::new(
                &self.scratch[start..ends[at]],
                (keys_ends[at] - start) as u32,
                (values_ends[at] - start) as u32,
            );
            if !pairing.units.is_empty() {
                row.write_unit(pairing, &mut unit);
                self.tally.add_in_unit(row, side, &unit, pairing)?;
            }
            // The table inside a bucket uses the hash's lowest and highest bits, so the bucket takes others.
            let has_key = key_nulls.is_none_or(|nulls| nulls.is_valid(first_row + at));
            self.store.push(if has_key { (hash(job, row.key()) >> 40) as usize % BUCKETS } else { NULL_KEYS }, row);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Store> {
        self.job.tally.lock().merge(self.tally)?;
        Ok(self.store)
    }
}
