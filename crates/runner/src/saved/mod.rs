//! The whole life of a file of saved rows: it is written, kept or dropped, opened, checked, and in the end removed.
//!
//! A file is synced before the run that names it is recorded. So a crash can leave a file that no run names, which the
//! next start removes, but never a run whose file is missing.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, Type as PhysicalType, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use sha2::{Digest, Sha256};
use tieout_connectors::files::open_parquet;
use tieout_core::comparison::Kept;
use tieout_core::{Duration, SideName, WallTime};
use tieout_engine::Table;
use tieout_ledger::{ReadState, Reader, SAVED_FOLDER};
use tokio::task::spawn_blocking;
use tracing::warn;

use crate::error::{Error, Result};
use crate::runner::Runner;

const ROW_GROUP_BYTES: usize = 32 << 20;
const DICTIONARY_BYTES: usize = 16 << 10;
const SYNC_BYTES: usize = 8 << 20;
/// An inspection reads the ledger in short transactions, of this many runs each.
const RUNS_PER_READ: usize = 5_000;
/// An inspection reports at most this many damaged files.
const MAX_DAMAGED: usize = 100;

/// The saved rows in a data folder.
pub struct SavedFiles {
    data_folder: PathBuf,
    /// It is in the name of each file that this process saves, so that one still being written is not taken for a stray.
    process_mark: String,
}

/// A file that is removed when this is dropped, unless it is kept.
pub struct SavedFile {
    path: PathBuf,
    record: Kept,
    is_kept: bool,
}

pub enum SaveError {
    /// The rows could not be read, or have a type that Parquet cannot hold.
    Rows(tieout_engine::Error),
    Disk(Error),
}

impl From<SaveError> for Error {
    fn from(error: SaveError) -> Self {
        match error {
            SaveError::Rows(error) => error.into(),
            SaveError::Disk(error) => error,
        }
    }
}

impl SavedFile {
    pub fn keep(mut self) -> Kept {
        self.is_kept = true;
        self.record.clone()
    }

    /// Whether it has the same bytes as `other`.
    pub fn is_copy_of(&self, other: &Kept) -> bool {
        matches!((&self.record, other), (Kept::Saved { sha256: own, .. }, Kept::Saved { sha256, .. }) if own == sha256)
    }

    pub async fn open(&self) -> Result<Table> {
        let path = self.path.clone();
        Ok(spawn_blocking(move || open_parquet(path)).await??)
    }
}

impl Drop for SavedFile {
    fn drop(&mut self) {
        if !self.is_kept {
            remove_file(&self.path);
        }
    }
}

impl SavedFiles {
    pub fn new(data_folder: &Path) -> Self {
        Self { data_folder: data_folder.to_owned(), process_mark: random_mark() }
    }

    /// A file that is still to be made, in a folder that is there.
    fn new_file(&self, runner: &Runner, side: SideName) -> Result<(SavedFile, String)> {
        let now = (runner.clock)();
        let name = format!("{}-{}-{}-{side}", now.utc().format("%Y%m%dT%H%M%S"), self.process_mark, random_mark());
        let folder = format!("{SAVED_FOLDER}/{}", day_folder(now));
        let file = format!("{folder}/{name}.parquet");
        let path = self.data_folder.join(&file);
        fs::create_dir_all(self.data_folder.join(folder)).map_err(|error| about(&path, error))?;
        let record = Kept::Saved { file: file.clone(), bytes: 0, sha256: String::new() };
        Ok((SavedFile { path, record, is_kept: false }, file))
    }

    /// Saves the rows of all `parts` in the types of the first, and counts them. When this returns, the file is synced to disk.
    pub(crate) async fn save(
        &self,
        runner: &Runner,
        side: SideName,
        parts: &[Table],
    ) -> Result<(SavedFile, usize), SaveError> {
        let mut streams = Vec::new();
        for rows in parts {
            streams.push(runner.engine.read(rows.clone()).await.map_err(SaveError::Rows)?);
        }
        let (mut saved, file) = self.new_file(runner, side).map_err(SaveError::Disk)?;
        let path = saved.path.clone();
        let opened = File::create_new(&path).map_err(|error| SaveError::Disk(about(&path, error)))?;
        // In a task of its own, so that the two sides are written at once.
        let writing = SpawnedTask::spawn(write(streams, opened, path.clone()));
        let rows = writing.join().await.map_err(|error| SaveError::Disk(error.into()))??;
        let (bytes, sha256) = on_disk(&path, |path| sync_with_folders(path).and_then(|()| digest(path))).await?;
        saved.record = Kept::Saved { file, bytes, sha256 };
        Ok((saved, rows))
    }

    /// Gives a sound file a second name, so that each of two runs can let go of its own.
    pub(crate) async fn link(&self, runner: &Runner, side: SideName, kept: &Kept) -> Result<SavedFile> {
        let Kept::Saved { file: original, bytes, sha256 } = kept else {
            return Err(Error::Invalid("it is no file".into()));
        };
        self.open(original, Some(sha256.clone())).await?;
        let (mut saved, file) = self.new_file(runner, side)?;
        let original = self.data_folder.join(original);
        on_disk(&saved.path, move |path| fs::hard_link(original, path).and_then(|()| sync_with_folders(path))).await?;
        saved.record = Kept::Saved { file, bytes: *bytes, sha256: sha256.clone() };
        Ok(saved)
    }

    /// With `sha256`, the file is first checked against it.
    pub(crate) async fn open(&self, file: &str, sha256: Option<String>) -> Result<Table> {
        let path = self.data_folder.join(file);
        let opening = spawn_blocking(move || {
            if let Some(expected) = sha256
                && digest(&path).map_err(|error| about(&path, error))?.1 != expected
            {
                return Err(Error::Invalid(format!("{} has been altered since it was saved", path.display())));
            }
            Ok(open_parquet(path)?)
        });
        opening.await?
    }

    /// Removes the file, if `kept` is one. What cannot be removed now is a stray at the next start.
    pub fn remove(&self, kept: &Kept) {
        if let Kept::Saved { file, .. } = kept {
            remove_file(&self.data_folder.join(file));
        }
    }

    /// Leaves yesterday's and today's, which a run may be about to write to.
    pub fn remove_empty_days(&self, now: WallTime) {
        let yesterday = day_folder(now - Duration::days(1));
        for day in entries(&self.data_folder.join(SAVED_FOLDER)) {
            if day.file_name().is_some_and(|name| *name < *yesterday) {
                // This fails for a folder that is not empty.
                let _ = fs::remove_dir(day);
            }
        }
    }

    /// Removes the files that no run names, and describes those that a run needs and that are missing or short. It blocks.
    pub fn inspect(&self, ledger: &Reader) -> Result<Vec<String>> {
        // There can be tens of millions of names, so only their hashes are held. One that collides keeps a stray file.
        let hasher = RandomState::new();
        let mut known = Vec::new();
        let mut suspects = Vec::new();
        let mut take = |file: tieout_ledger::records::SavedFile| {
            let path = self.data_folder.join(&file.name);
            known.push(hasher.hash_one(&path));
            if file.is_kept && suspects.len() < MAX_DAMAGED {
                suspects.extend(damage(&path, file.bytes).map(|why| (file.run_id, why)));
            }
        };
        for first in ledger.read(|view| view.runs_with_data())?.step_by(RUNS_PER_READ) {
            ledger.read(|view| view.each_saved_file(first..first + RUNS_PER_READ as i64, &mut take))?;
        }
        let mut damaged = Vec::new();
        for (run_id, why) in suspects {
            // Retention may have let go of it since.
            if ledger.read(|view| view.is_data_kept(run_id))? {
                damaged.push(format!(
                    "{why}; run {run_id} cannot be replayed or served, and `tieout recheck` makes a new one"
                ));
            }
        }
        known.sort_unstable();
        for file in entries(&self.data_folder.join(SAVED_FOLDER)).flat_map(|day| entries(&day)) {
            let is_new = file.file_name().is_some_and(|name| name.to_string_lossy().contains(&self.process_mark));
            if !is_new && known.binary_search(&hasher.hash_one(&file)).is_err() {
                remove_file(&file);
            }
        }
        Ok(damaged)
    }
}

/// The same columns, in the types of `schema`.
fn conform(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, arrow::error::ArrowError> {
    if batch.schema() == *schema {
        return Ok(batch);
    }
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(array, field)| cast_with_options(array, field.data_type(), &exactly));
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)
}

/// A dictionary that outgrows the processor's cache takes longer than all the rest of the writing. A column with more values than
/// fit in a small one is written without.
fn writer_properties(schema: &SchemaRef) -> Result<WriterProperties, ParquetError> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES);
    for column in ArrowSchemaConverter::new().convert(schema)?.columns() {
        if matches!(column.physical_type(), PhysicalType::INT32 | PhysicalType::INT64) {
            properties = properties.set_column_encoding(column.path().clone(), Encoding::DELTA_BINARY_PACKED);
        }
    }
    Ok(properties.build())
}

async fn write(parts: Vec<SendableRecordBatchStream>, file: File, path: PathBuf) -> Result<usize, SaveError> {
    let path = path.as_path();
    let schema = parts[0].schema();
    let mut batches = futures::stream::iter(parts).flatten();
    let disk_error = |error: io::Error| SaveError::Disk(about(path, error));
    let parquet_error = |error: ParquetError| match error {
        ParquetError::External(error) => SaveError::Disk(about(path, error)),
        other => SaveError::Rows(tieout_engine::Error::Data(format!("the rows cannot be saved as Parquet: {other}"))),
    };
    let properties = writer_properties(&schema).map_err(parquet_error)?;
    let mut writer = ArrowWriter::try_new(file, schema.clone(), Some(properties)).map_err(parquet_error)?;
    let (mut synced, mut rows) = (0, 0);
    while let Some(batch) = batches.try_next().await.map_err(|error| SaveError::Rows(error.into()))? {
        rows += batch.num_rows();
        writer
            .write(&conform(batch, &schema).map_err(|error| SaveError::Rows(error.into()))?)
            .map_err(parquet_error)?;
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush().map_err(|error| SaveError::Disk(about(path, error)))?;
        }
        // One sync of a huge file would hold up every other on its disk, the ledger's too.
        if writer.bytes_written() > synced + SYNC_BYTES {
            let file = writer.inner().try_clone().map_err(disk_error)?;
            on_disk(path, move |_| file.sync_data()).await?;
            synced = writer.bytes_written();
        }
        tokio::task::yield_now().await;
    }
    writer.close().map(|_| rows).map_err(|error| SaveError::Disk(about(path, error)))
}

async fn on_disk<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, SaveError> {
    let path = path.to_owned();
    let done = spawn_blocking(move || work(&path).map_err(|error| about(&path, error))).await;
    done.map_err(Error::from).flatten().map_err(SaveError::Disk)
}

fn about(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{}: {error}", path.display()))
}

fn random_mark() -> String {
    format!("{:012x}", fastrand::u64(..) >> 16)
}

fn day_folder(time: WallTime) -> String {
    time.utc().format("%Y%m%d").to_string()
}

/// The file's length and SHA-256.
fn digest(path: &Path) -> io::Result<(u64, String)> {
    let mut hasher = Sha256::new();
    let bytes = io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok((bytes, hex::encode(hasher.finalize())))
}

/// Syncs a new file, its day's folder, and the folder that holds that.
fn sync_with_folders(path: &Path) -> io::Result<()> {
    path.ancestors().take(3).try_for_each(|part| File::open(part)?.sync_all())
}

fn damage(path: &Path, bytes: u64) -> Option<String> {
    match path.metadata().map(|file| file.len()) {
        Ok(length) if length == bytes => None,
        Ok(length) => Some(format!("{} is damaged: it has {length} of its {bytes} bytes", path.display())),
        Err(error) => Some(format!("{} is damaged: {error}", path.display())),
    }
}

fn remove_file(path: &Path) {
    if let Some(error) = fs::remove_file(path).err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        warn!(file = %path.display(), %error, "saved rows could not be removed");
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
