//! Writes rows as Parquet: in one file, or if there are many, in one for each core.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, Type as PhysicalType, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tieout_core::comparison::SavedPart;
use tieout_engine::{Engine, Table};
use tokio::sync::{Mutex, Notify};

use super::{SaveError, about, digest, on_disk, remove_file, sync_with_folders};

const ROW_GROUP_BYTES: usize = 32 << 20;
const DICTIONARY_BYTES: usize = 16 << 10;
const SYNC_BYTES: usize = 8 << 20;
/// Up to this many rows go to one file. Tests have fewer.
const ROWS_FOR_ONE_WRITER: u64 = if cfg!(test) { 10_000 } else { 1_000_000 };
/// Each holds a row group in memory.
const MAX_WRITERS: usize = 8;

/// Local files that are removed when this is dropped.
#[derive(Default)]
pub struct Temporary(pub Vec<PathBuf>);

impl Drop for Temporary {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| remove_file(path));
    }
}

pub struct Written {
    /// They are synced to disk.
    pub files: Temporary,
    pub parts: Vec<SavedPart>,
    pub rows: u64,
}

/// The rows, of which each writer takes the next batch when it is ready for one.
struct Supply {
    schema: SchemaRef,
    batches: Mutex<BoxStream<'static, datafusion::error::Result<RecordBatch>>>,
    rows: AtomicU64,
    most_rows: u64,
    is_large: Notify,
}

impl Supply {
    async fn next(&self) -> tieout_engine::Result<Option<RecordBatch>> {
        let Some(batch) = self.batches.lock().await.try_next().await? else { return Ok(None) };
        let count = batch.num_rows() as u64;
        match self.rows.fetch_add(count, Ordering::Relaxed) + count {
            rows if rows > self.most_rows => return Err(tieout_engine::Error::TooLarge),
            rows if rows > ROWS_FOR_ONE_WRITER => self.is_large.notify_one(),
            _ => {}
        }
        Ok(Some(conform(batch, &self.schema)?))
    }
}

/// Writes the rows of all `tables`, in the types of the first, to files in `folder` whose names begin with `stem`. It gives up
/// after `most_rows`.
pub async fn write_parts(
    engine: &Engine,
    tables: &[Table],
    (folder, stem): (&Path, &str),
    most_rows: u64,
) -> Result<Written, SaveError> {
    let mut streams = Vec::new();
    for rows in tables {
        streams.push(engine.read(rows.clone()).await.map_err(SaveError::Rows)?);
    }
    let schema = streams[0].schema();
    let batches = Mutex::new(futures::stream::iter(streams).flatten().fuse().boxed());
    let supply = Arc::new(Supply { schema, batches, rows: AtomicU64::new(0), most_rows, is_large: Notify::new() });
    let (mut files, mut parts, mut writers) = (Temporary::default(), Vec::new(), JoinSet::new());
    let mut start = |writers: &mut JoinSet<_>, name: String| {
        let path = folder.join(&name);
        let opened = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| File::create_new(&path));
        let opened = opened.map_err(|error| SaveError::Disk(about(&path, error)))?;
        files.0.push(path.clone());
        writers.spawn(write(supply.clone(), opened, path, name));
        Ok(())
    };
    start(&mut writers, format!("{stem}.parquet"))?;
    let mut may_add_writers = true;
    loop {
        tokio::select! {
            written = writers.join_next() => match written {
                Some(part) => parts.push(part.map_err(|error| SaveError::Disk(error.into()))??),
                None => break,
            },
            () = supply.is_large.notified(), if may_add_writers && parts.is_empty() => {
                may_add_writers = false;
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                (1..cores.min(MAX_WRITERS)).try_for_each(|part| start(&mut writers, format!("{stem}-{part}.parquet")))?;
            }
        }
    }
    Ok(Written { files, parts, rows: supply.rows.load(Ordering::Relaxed) })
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

async fn write(supply: Arc<Supply>, file: File, path: PathBuf, name: String) -> Result<SavedPart, SaveError> {
    let path = path.as_path();
    let disk_error = |error: io::Error| SaveError::Disk(about(path, error));
    let parquet_error = |error: ParquetError| match error {
        ParquetError::External(error) => SaveError::Disk(about(path, error)),
        other => SaveError::Rows(tieout_engine::Error::Data(format!("the rows cannot be saved as Parquet: {other}"))),
    };
    let properties = writer_properties(&supply.schema).map_err(parquet_error)?;
    let mut writer = ArrowWriter::try_new(file, supply.schema.clone(), Some(properties)).map_err(parquet_error)?;
    let mut synced = 0;
    while let Some(batch) = supply.next().await.map_err(SaveError::Rows)? {
        writer.write(&batch).map_err(parquet_error)?;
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
    writer.close().map_err(|error| SaveError::Disk(about(path, error)))?;
    let (bytes, sha256) = on_disk(path, |path| sync_with_folders(path).and_then(|()| digest(path))).await?;
    Ok(SavedPart { file: name, bytes, sha256 })
}
