//! Writes rows as Parquet: in one file, or if there are many, in one for each core.

use std::fs::{self, File};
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
use tieout_core::comparison::SavedPart;
use tieout_engine::{Engine, Table};
use tokio::sync::mpsc::{Receiver, channel};

use super::{SaveError, about, digest, on_disk, remove_file, sync_with_folders};

const ROW_GROUP_BYTES: usize = 32 << 20;
const DICTIONARY_BYTES: usize = 16 << 10;
const SYNC_BYTES: usize = 8 << 20;
/// Up to this many rows go to one file. Tests have fewer.
const ROWS_FOR_ONE_WRITER: u64 = if cfg!(test) { 10_000 } else { 1_000_000 };
/// Each holds a row group in memory.
const MAX_WRITERS: usize = 8;
const BATCHES_AHEAD: usize = 1;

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
    let writers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WRITERS);
    let names: Vec<_> = (0..writers).map(|number| part_name(stem, number)).collect();
    let mut files = Temporary(names.iter().map(|name| folder.join(name)).collect());
    let first = create(&files.0[0])?;
    // In a task of its own, so that the two sides are read at once.
    let dealing = SpawnedTask::spawn(deal(streams, first, files.0.iter().cloned().zip(names).collect(), most_rows));
    let (parts, rows) = dealing.join().await.map_err(|error| SaveError::Disk(error.into()))??;
    files.0.truncate(parts.len());
    Ok(Written { files, parts, rows })
}

pub fn part_name(stem: &str, number: usize) -> String {
    if number == 0 { format!("{stem}.parquet") } else { format!("{stem}-{number}.parquet") }
}

fn create(path: &Path) -> Result<File, SaveError> {
    let created = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(path));
    created.map_err(|error| SaveError::Disk(about(path, error)))
}

/// The writers get batches in strict turns, so the same rows in the same order give the same bytes, by which a run knows that a side
/// has not changed.
async fn deal(
    streams: Vec<SendableRecordBatchStream>,
    first: File,
    places: Vec<(PathBuf, String)>,
    most_rows: u64,
) -> Result<(Vec<SavedPart>, u64), SaveError> {
    let schema = streams[0].schema();
    let start = |file: File, (path, name): &(PathBuf, String)| {
        let (sender, batches) = channel(BATCHES_AHEAD);
        (sender, SpawnedTask::spawn(write(batches, schema.clone(), file, path.clone(), name.clone())))
    };
    let (mut writers, mut rows, mut turn) = (vec![start(first, &places[0])], 0, 0);
    let mut batches = futures::stream::iter(streams).flatten();
    while let Some(batch) = batches.try_next().await.map_err(|error| SaveError::Rows(error.into()))? {
        rows += batch.num_rows() as u64;
        if rows > most_rows {
            return Err(SaveError::Rows(tieout_engine::Error::TooLarge));
        }
        if rows > ROWS_FOR_ONE_WRITER {
            turn = (turn + 1) % places.len();
        }
        if turn == writers.len() {
            writers.push(start(create(&places[turn].0)?, &places[turn]));
        }
        // A writer stops only with an error, which is returned below.
        if writers[turn].0.send(batch).await.is_err() {
            break;
        }
    }
    let mut parts = Vec::new();
    for writer in Vec::from_iter(writers.into_iter().map(|(_, writer)| writer)) {
        parts.push(writer.join().await.map_err(|error| SaveError::Disk(error.into()))??);
    }
    Ok((parts, rows))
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

async fn write(
    mut batches: Receiver<RecordBatch>,
    schema: SchemaRef,
    file: File,
    path: PathBuf,
    name: String,
) -> Result<SavedPart, SaveError> {
    let path = path.as_path();
    let disk_error = |error: io::Error| SaveError::Disk(about(path, error));
    let parquet_error = |error: ParquetError| match error {
        ParquetError::External(error) => SaveError::Disk(about(path, error)),
        other => SaveError::Rows(tieout_engine::Error::Data(format!("the rows cannot be saved as Parquet: {other}"))),
    };
    let properties = writer_properties(&schema).map_err(parquet_error)?;
    let mut writer = ArrowWriter::try_new(file, schema.clone(), Some(properties)).map_err(parquet_error)?;
    let mut synced = 0;
    while let Some(batch) = batches.recv().await {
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
    writer.close().map_err(|error| SaveError::Disk(about(path, error)))?;
    let (bytes, sha256) = on_disk(path, |path| sync_with_folders(path).and_then(|()| digest(path))).await?;
    Ok(SavedPart { file: name, bytes, sha256 })
}
