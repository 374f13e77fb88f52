//! One worker's buckets of packed rows, in memory until the pool refuses more, and then on disk.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use tieout_core::SideName;

use super::packed::Row;
use crate::spill::{SpillFile, SpillSpace};

pub const BUCKETS: usize = 256;
/// One more bucket, for rows that match nothing.
pub const NULL_KEYS: usize = BUCKETS;
const CHUNK_BYTES: usize = 32 << 10;
const FIRST_CHUNK_BYTES: usize = 256;
/// A worker may hold this much whatever the pool says: spilling less would make the pieces on disk too small to read fast.
const ALLOWANCE: usize = 12 << 20;

pub struct Store {
    pub side: SideName,
    /// The chunk of each bucket that is being filled. Chunks never grow, so no row is copied twice.
    open: Vec<Vec<u8>>,
    full: Vec<Vec<Vec<u8>>>,
    spare: Vec<Vec<u8>>,
    held_bytes: usize,
    reservation: MemoryReservation,
    space: Arc<SpillSpace>,
    spill: Option<Spill>,
}

struct Spill {
    file: SpillFile,
    /// For each bucket, the offsets and lengths of its pieces.
    pieces: Vec<Vec<(u64, usize)>>,
}

impl Spill {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read_at(offset, buffer).map_err(disk_error)
    }
}

fn disk_error(error: std::io::Error) -> DataFusionError {
    DataFusionError::ResourcesExhausted(format!("rows could not be spilled to disk: {error}"))
}

impl Store {
    pub fn new(side: SideName, space: Arc<SpillSpace>, context: &TaskContext) -> Self {
        Self {
            side,
            open: vec![Vec::new(); BUCKETS + 1],
            full: vec![Vec::new(); BUCKETS + 1],
            spare: Vec::new(),
            held_bytes: 0,
            reservation: MemoryConsumer::new("buckets").with_can_spill(true).register(context.memory_pool()),
            space,
            spill: None,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, bucket: usize, row: Row<'_>) {
        if self.open[bucket].capacity() - self.open[bucket].len() < row.room() {
            self.open_chunk(bucket, row.room());
        }
        row.write(&mut self.open[bucket]);
    }

    #[cold]
    fn open_chunk(&mut self, bucket: usize, room: usize) {
        let size = (self.open[bucket].capacity() * 4).clamp(FIRST_CHUNK_BYTES, CHUNK_BYTES).max(room);
        let spare = if size <= CHUNK_BYTES { self.spare.pop() } else { None };
        let chunk = spare.unwrap_or_else(|| {
            self.held_bytes += size;
            Vec::with_capacity(size)
        });
        let full = std::mem::replace(&mut self.open[bucket], chunk);
        self.full[bucket].push(full);
    }

    /// Call this between batches. After the first spill the worker lives within what it has, and reuses its chunks.
    pub fn stay_within_pool(&mut self) -> Result<()> {
        if self.held_bytes <= self.reservation.size() {
            return Ok(());
        }
        if self.held_bytes > ALLOWANCE && (self.has_spilled() || self.reservation.try_resize(self.held_bytes).is_err())
        {
            self.spill()?;
        }
        self.reservation.resize(self.held_bytes);
        Ok(())
    }

    /// The chunks that are full, each with its bucket.
    pub fn take_full(&mut self) -> Vec<(usize, Vec<u8>)> {
        let chunks =
            self.full.iter_mut().enumerate().flat_map(|(bucket, full)| full.drain(..).map(move |it| (bucket, it)));
        chunks
            .inspect(|(_, chunk)| self.held_bytes -= chunk.capacity())
            .filter(|(_, chunk)| !chunk.is_empty())
            .collect()
    }

    pub fn take_all(mut self) -> Vec<(usize, Vec<u8>)> {
        self.close_chunks();
        self.take_full()
    }

    fn close_chunks(&mut self) {
        self.full.iter_mut().zip(&mut self.open).for_each(|(full, open)| full.push(std::mem::take(open)));
    }

    /// Adds a chunk that another machine has filled.
    pub fn push_chunk(&mut self, bucket: usize, chunk: Vec<u8>) -> Result<()> {
        self.held_bytes -= self.spare.drain(..).map(|spare| spare.capacity()).sum::<usize>();
        self.held_bytes += chunk.capacity();
        self.full[bucket].push(chunk);
        self.stay_within_pool()
    }

    pub fn has_spilled(&self) -> bool {
        self.spill.is_some()
    }

    fn spill(&mut self) -> Result<()> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => {
                let file = self.space.file().map_err(disk_error)?;
                none.insert(Spill { file, pieces: vec![Vec::new(); BUCKETS + 1] })
            }
        };
        let mut offset = spill.file.length();
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES / 2, &mut spill.file);
        for (pieces, chunks) in spill.pieces.iter_mut().zip(&mut self.full) {
            let length = chunks.iter().map(Vec::len).sum();
            pieces.push((offset, length));
            offset += length as u64;
            for mut chunk in chunks.drain(..) {
                writer.write_all(&chunk).map_err(disk_error)?;
                chunk.clear();
                // Beyond the reservation, chunks are given back, or every spill would leave the worker a little larger.
                if chunk.capacity() == CHUNK_BYTES && self.held_bytes <= self.reservation.size().max(ALLOWANCE) {
                    self.spare.push(chunk);
                } else {
                    self.held_bytes -= chunk.capacity();
                }
            }
        }
        writer.flush().map_err(disk_error)
    }

    pub fn spill_and_release(&mut self) -> Result<()> {
        self.close_chunks();
        self.spill()?;
        self.spare = Vec::new();
        self.held_bytes = 0;
        self.reservation.free();
        Ok(())
    }

    pub fn bytes(&self, bucket: usize) -> usize {
        self.spilled_bytes(bucket) + self.chunks(bucket).map(<[u8]>::len).sum::<usize>()
    }

    pub fn spilled_bytes(&self, bucket: usize) -> usize {
        self.spill.iter().flat_map(|spill| &spill.pieces[bucket]).map(|(_, length)| length).sum()
    }

    /// Fills `buffer` with the bucket's rows that are on disk.
    pub fn read_spilled(&self, bucket: usize, buffer: &mut Vec<u8>) -> Result<()> {
        buffer.resize(self.spilled_bytes(bucket), 0);
        let Some(spill) = &self.spill else { return Ok(()) };
        let mut at = 0;
        for (offset, length) in &spill.pieces[bucket] {
            spill.read(*offset, &mut buffer[at..at + length])?;
            at += length;
        }
        Ok(())
    }

    /// Gives `take` all of the bucket's rows, a piece at a time.
    pub fn visit(&self, bucket: usize, mut take: impl FnMut(&[u8])) -> Result<()> {
        self.chunks(bucket).for_each(&mut take);
        let Some(spill) = &self.spill else { return Ok(()) };
        let mut buffer = Vec::new();
        for (offset, length) in &spill.pieces[bucket] {
            buffer.resize(*length, 0);
            spill.read(*offset, &mut buffer)?;
            take(&buffer);
        }
        Ok(())
    }

    /// The bucket's rows that are in memory.
    pub fn chunks(&self, bucket: usize) -> impl Iterator<Item = &[u8]> {
        self.full[bucket].iter().chain([&self.open[bucket]]).map(Vec::as_slice)
    }
}
