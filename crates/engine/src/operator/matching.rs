//! Pairs the keys of one bucket. A count and one row for each side give missing, extra and duplicate keys together.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayBuilder, AsArray, LargeBinaryBuilder, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use hashbrown::HashMap;
use hashbrown::hash_table::{Entry, HashTable};
use tieout_core::comparison::Kind;
use tieout_core::{PerSide, SideName};
use tokio::sync::mpsc::Sender;

use super::Job;
use super::fill::hash;
use super::gaps::{Gaps, PackedGaps};
use super::packed::{Row, are_same, unpack};
use super::store::{NULL_KEYS, Store};
use super::tally::{Tally, add};
use crate::Pairing;
use crate::pairing::Column;

const BATCH_BYTES: usize = 256 << 10;
/// A bucket that would not stay in cache is copied into parts of about this size. Tests have smaller buckets.
const PART_BYTES: usize = if cfg!(test) { 8 << 10 } else { 512 << 10 };
/// For fewer, the copy costs more than it saves.
const MIN_PARTS: usize = 4;
const MAX_PARTS: usize = 256;
/// These bits of a key's hash pick neither its bucket nor its place in the table.
const PART_SHIFT: u32 = 48;

/// One column, of packed [`Differing`] keys: only the few that are shown are ever decoded.
pub fn schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> =
        LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("difference", DataType::LargeBinary, false)])));
    SCHEMA.clone()
}

/// A key that differs. Packed, it is its kind, both counts, the digest of other copies, its gaps, and the row of each side that
/// has one.
#[derive(Clone, Copy)]
pub struct Differing<'a> {
    pub kind: Kind,
    pub counts: PerSide<u64>,
    pub rows: PerSide<Option<Row<'a>>>,
    /// For a repeated key, a digest of the rows that are not in `rows`.
    pub other_copies: u64,
    pub gaps: PackedGaps<'a>,
}

impl<'a> Differing<'a> {
    pub fn unpack(packed: &'a [u8], pairing: &Pairing) -> Option<Self> {
        let (kind, rest) = packed.split_first()?;
        let (source_count, rest) = rest.split_first_chunk()?;
        let (target_count, rest) = rest.split_first_chunk()?;
        let (other_copies, mut rest) = rest.split_first_chunk()?;
        let gaps = PackedGaps::take(&mut rest, pairing)?;
        let counts = PerSide::new(source_count, target_count).map(|count| u64::from_le_bytes(*count));
        let rows = counts.map(|count| if count > 0 { Row::take(&mut rest) } else { None });
        Some(Self {
            kind: *Kind::ALL.get(usize::from(*kind))?,
            counts,
            rows,
            other_copies: u64::from_le_bytes(*other_copies),
            gaps,
        })
    }

    /// The source's row, if it has one.
    pub fn row(self) -> Row<'a> {
        self.rows.source.or(self.rows.target).unwrap_or_default()
    }
}

pub fn differing_keys(batch: &RecordBatch) -> impl Iterator<Item = &[u8]> {
    let packed = batch.column(0).as_binary::<i64>();
    (0..packed.len()).map(|row| packed.value(row))
}

/// A key's rows. Where a side has several, the least is kept, so that every run shows the same one.
struct Key<'a> {
    rows: PerSide<Row<'a>>,
    counts: PerSide<u64>,
    /// Whether the first two rows have the same bytes. It is found out while both are in the cache.
    are_alike: bool,
}

/// What is kept of a repeated key's rows, beside the one of each side that is shown.
#[derive(Default)]
struct OtherCopies {
    gaps: Gaps,
    digest: u64,
}

pub struct Matcher<'a> {
    job: &'a Job,
    output: Output<'a>,
    table: HashTable<u32>,
    /// For each store, its rows that were on disk.
    buffers: Vec<Vec<u8>>,
    reservation: MemoryReservation,
    /// What this worker may take even while others hold the pool.
    fair_share: usize,
}

struct Output<'a> {
    pairing: &'a Pairing,
    sender: &'a Sender<Result<RecordBatch>>,
    tally: Tally,
    batch: LargeBinaryBuilder,
    packed: Vec<u8>,
    gaps: Gaps,
}

impl<'a> Matcher<'a> {
    pub fn new(job: &'a Job, context: &TaskContext, sender: &'a Sender<Result<RecordBatch>>) -> Self {
        let pairing = &job.pairing;
        let pool = context.memory_pool();
        let limit = if let MemoryLimit::Finite(limit) = pool.memory_limit() { limit } else { usize::MAX };
        Self {
            job,
            output: Output {
                pairing,
                sender,
                tally: Tally::new(pairing),
                batch: LargeBinaryBuilder::new(),
                packed: Vec::new(),
                gaps: Gaps::default(),
            },
            table: HashTable::new(),
            buffers: Vec::new(),
            reservation: MemoryConsumer::new("one bucket of rows").register(pool),
            fair_share: limit / context.session_config().target_partitions(),
        }
    }

    /// `stores` has the source's first.
    pub fn pair_keys(&mut self, bucket: usize, stores: &[Store]) -> Result<()> {
        let spilled = stores.iter().map(|store| store.spilled_bytes(bucket)).sum::<usize>();
        // A part that a repeated key makes outgrow its room can take twice its size.
        let bytes = stores.iter().map(|store| store.bytes(bucket)).sum::<usize>();
        if bucket != NULL_KEYS && bytes >= MIN_PARTS * PART_BYTES && bytes * 2 <= self.fair_share {
            self.buffers.clear();
            self.reservation.resize(bytes * 2);
            let parts = self.read_in_parts(bucket, stores, (bytes / PART_BYTES).next_power_of_two().min(MAX_PARTS))?;
            for part in &parts {
                self.pair_rows(bucket, SideName::BOTH.into_iter().map(|side| (side, part[side].as_slice())))?;
            }
            return Ok(());
        }
        if spilled <= self.fair_share {
            self.reservation.resize(spilled);
        } else {
            self.reservation.try_resize(spilled)?;
        }
        let mut buffers = std::mem::take(&mut self.buffers);
        buffers.resize(stores.len(), Vec::new());
        stores.iter().zip(&mut buffers).try_for_each(|(store, buffer)| store.read_spilled(bucket, buffer))?;
        let chunks = stores.iter().zip(&buffers).flat_map(|(store, buffer)| {
            store.chunks(bucket).chain([buffer.as_slice()]).map(|chunk| (store.side, chunk))
        });
        self.pair_rows(bucket, chunks)?;
        self.buffers = buffers;
        Ok(())
    }

    /// Each part has the source's rows and the target's. `count` is a power of two.
    fn read_in_parts(&self, bucket: usize, stores: &[Store], count: usize) -> Result<Vec<PerSide<Vec<u8>>>> {
        let room = |side| {
            let of_side = stores.iter().filter(|store| store.side == side);
            of_side.map(|store| store.bytes(bucket)).sum::<usize>() / count / 8 * 9
        };
        let rooms = PerSide::from_fn(room);
        let mut parts: Vec<_> = (0..count).map(|_| rooms.map(Vec::with_capacity)).collect();
        for store in stores {
            store.visit(bucket, |mut rows| {
                while let Some(row) = Row::take(&mut rows) {
                    let part = (hash(self.job, row.key()) >> PART_SHIFT) as usize & (count - 1);
                    row.write(&mut parts[part][store.side]);
                }
            })?;
        }
        Ok(parts)
    }

    /// `chunks` come with their sides, and hold every row of each of their keys, the source's first.
    fn pair_rows<'b>(&mut self, bucket: usize, chunks: impl Iterator<Item = (SideName, &'b [u8])>) -> Result<()> {
        let job = self.job;
        let pairing = &self.job.pairing;
        let mut keys: Vec<Key<'_>> = Vec::with_capacity(self.table.len() + self.table.len() / 8);
        let mut repeats: HashMap<u32, OtherCopies> = HashMap::new();
        self.table.clear();
        for (side, mut chunk) in chunks {
            while let Some(row) = Row::take(&mut chunk) {
                let alone = || Key {
                    rows: PerSide::new(row, row),
                    counts: PerSide::from_fn(|each| u64::from(each == side)),
                    are_alike: false,
                };
                if bucket == NULL_KEYS {
                    self.output.judge(&alone(), Some(Kind::NullKey), None)?;
                    continue;
                }
                let key_of = |index: &u32| keys[*index as usize].rows.source.key();
                match self.table.entry(
                    hash(job, row.key()),
                    |index| are_same(key_of(index), row.key()),
                    |index| hash(job, key_of(index)),
                ) {
                    Entry::Vacant(vacancy) => {
                        vacancy.insert(keys.len() as u32);
                        keys.push(alone());
                    }
                    Entry::Occupied(found) => {
                        let key = &mut keys[*found.get() as usize];
                        key.counts[side] += 1;
                        if key.counts[side] == 1 {
                            key.are_alike = are_same(key.rows[side].key_and_values(), row.key_and_values());
                            key.rows[side] = row;
                            continue;
                        }
                        let other = if row.cells < key.rows[side].cells {
                            std::mem::replace(&mut key.rows[side], row)
                        } else {
                            row
                        };
                        let copies = repeats.entry(*found.get()).or_default();
                        copies.gaps.add(other, side, pairing)?;
                        if job.takes_digests {
                            let digest = other.digest(pairing.values_end, pairing).rotate_left(side as u32);
                            copies.digest = copies.digest.wrapping_add(digest);
                        }
                    }
                }
            }
        }

        for (index, key) in (0..).zip(&keys) {
            let kind = match [key.counts.source, key.counts.target] {
                [1, 1] if key.are_alike => continue,
                [1, 1] => mismatches(key.rows, pairing).next().map(|_| Kind::ValueMismatch),
                [(2..), _] => Some(Kind::DuplicateInSource),
                [_, (2..)] => Some(Kind::DuplicateInTarget),
                [_, 0] => Some(Kind::MissingInTarget),
                [0, _] => Some(Kind::ExtraInTarget),
            };
            self.output.judge(key, kind, repeats.get(&index))?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.output.flush()?;
        self.job.tally.lock().merge(self.output.tally)
    }
}

/// The columns in which two rows disagree, with both packed values.
pub fn mismatches<'a>(
    rows: PerSide<Row<'a>>,
    pairing: &'a Pairing,
) -> impl Iterator<Item = (&'a Column, (&'a [u8], &'a [u8]))> {
    let cells =
        pairing.columns[..pairing.values_end].iter().zip(rows.source.packed_cells().zip(rows.target.packed_cells()));
    cells.filter(|(column, (a, b))| a != b && !column.agrees(unpack(a, column.class), unpack(b, column.class)))
}

impl Output<'_> {
    /// A key with no `kind` agrees within its tolerances, and still adds to the gross difference.
    fn judge(&mut self, key: &Key<'_>, kind: Option<Kind>, repeats: Option<&OtherCopies>) -> Result<()> {
        let pairing = self.pairing;
        let present = || SideName::BOTH.into_iter().filter(|side| key.counts[*side] > 0);
        match repeats {
            Some(copies) => self.gaps.clone_from(&copies.gaps),
            None => self.gaps.clear(),
        }
        present().try_for_each(|side| self.gaps.add(key.rows[side], side, pairing))?;

        let count = |group: &mut super::tally::Group| {
            if let Some(kind) = kind {
                group.counts[kind as usize] += 1;
            }
            self.gaps.each().try_for_each(|(unit, gaps)| {
                group.sums_in(unit).iter_mut().zip(gaps).try_for_each(|(sums, gap)| add(&mut sums.gross, gap))
            })
        };
        count(&mut self.tally.all)?;
        let row = key.rows[present().next().unwrap_or(SideName::Source)];
        for (dimension, (_, index)) in pairing.dimensions.iter().enumerate() {
            count(self.tally.group(dimension, row.packed_cells().nth(*index).unwrap_or_default()))?;
        }

        let Some(kind) = kind else { return Ok(()) };
        self.packed.clear();
        self.packed.push(kind as u8);
        key.counts.iter().for_each(|count| self.packed.extend_from_slice(&count.to_le_bytes()));
        self.packed.extend_from_slice(&repeats.map_or(0, |copies| copies.digest).to_le_bytes());
        self.gaps.write(&mut self.packed);
        present().for_each(|side| key.rows[side].write(&mut self.packed));
        self.batch.append_value(&self.packed);
        if self.batch.values_slice().len() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let batch = RecordBatch::try_new(schema(), vec![Arc::new(self.batch.finish())])?;
        self.sender.blocking_send(Ok(batch)).map_err(|_| exec_datafusion_err!("the comparison was cancelled"))
    }
}
