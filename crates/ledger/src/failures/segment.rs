//! A segment file: Arrow IPC streams of one batch each, end to end.

use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use twox_hash::XxHash64;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Location {
    pub(super) segment: i64,
    pub(super) offset: u64,
    pub(super) length: u64,
    pub(super) checksum: i64,
}

impl Location {
    pub(super) fn is_of(self, bytes: &[u8]) -> bool {
        checksum(bytes) == self.checksum
    }
}

pub fn path(folder: &Path, segment: i64) -> PathBuf {
    folder.join(format!("{segment:08}.arrows"))
}

fn checksum(bytes: &[u8]) -> i64 {
    XxHash64::oneshot(0, bytes).cast_signed()
}

struct Checksummed<'a> {
    file: BufWriter<&'a File>,
    hasher: XxHash64,
}

impl Write for Checksummed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|written| self.hasher.write(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub struct Writer {
    path: PathBuf,
    file: File,
    segment: i64,
    /// The segment's length.
    pub end: u64,
    pub written: Vec<Location>,
}

impl Writer {
    pub fn open(folder: &Path, segment: i64, end: u64) -> Result<Self> {
        let path = path(folder, segment);
        let open = || {
            let mut file = File::options().write(true).create(true).truncate(false).open(&path)?;
            file.seek(SeekFrom::Start(end))?;
            if end == 0 {
                File::open(folder)?.sync_all()?;
            }
            Ok(file)
        };
        let file = open().map_err(Error::io(&path))?;
        Ok(Self { path, file, segment, end, written: Vec::new() })
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<Location> {
        let mut sink = Checksummed { file: BufWriter::new(&self.file), hasher: XxHash64::with_seed(0) };
        let written = StreamWriter::try_new(&mut sink, &batch.schema())
            .and_then(|mut stream| stream.write(batch).and_then(|()| stream.finish()))
            .and_then(|()| Ok(sink.flush()?));
        written.map_err(|error| match error {
            ArrowError::IoError(_, error) => Error::io(&self.path)(error),
            other => other.into(),
        })?;
        let offset = self.end;
        let length = sink.hasher.total_len();
        self.end += length;
        let location = Location { segment: self.segment, offset, length, checksum: sink.hasher.finish().cast_signed() };
        self.written.push(location);
        Ok(location)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(Error::io(&self.path))
    }
}

pub fn read_bytes(folder: &Path, location: Location) -> Result<Vec<u8>> {
    let path = path(folder, location.segment);
    let mut bytes = Vec::new();
    let mut read = || {
        let mut file = File::open(&path)?;
        file.seek(SeekFrom::Start(location.offset))?;
        file.take(location.length).read_to_end(&mut bytes)
    };
    read().map_err(Error::io(&path))?;
    if location.is_of(&bytes) { Ok(bytes) } else { Err(damaged(folder, location)) }
}

fn damaged(folder: &Path, location: Location) -> Error {
    let why = format!("the batch at byte {} does not match its checksum", location.offset);
    Error::damaged(&path(folder, location.segment), why)
}

pub fn read(folder: &Path, location: Location) -> Result<RecordBatch> {
    let bytes = read_bytes(folder, location)?;
    Ok(StreamReader::try_new(bytes.as_slice(), None)?.next().ok_or_else(|| damaged(folder, location))??)
}

/// Writes a batch that was fetched from elsewhere into its place.
pub fn put_back(folder: &Path, location: Location, bytes: &[u8]) -> Result<()> {
    let path = path(folder, location.segment);
    let file = File::options().write(true).create(true).truncate(false).open(&path);
    file.and_then(|file| file.write_all_at(bytes, location.offset)).map_err(Error::io(&path))
}

pub fn check_length(folder: &Path, segment: i64, expected: u64) -> Result<()> {
    let path = path(folder, segment);
    match fs::metadata(&path).map_err(|error| Error::damaged(&path, error))?.len() {
        length if length < expected => Err(Error::damaged(&path, format!("it has {length} of its {expected} bytes"))),
        _ => Ok(()),
    }
}

/// Of the segments that have a file.
pub fn numbers(folder: &Path) -> Result<Vec<i64>> {
    let files = fs::read_dir(folder).map_err(Error::io(folder))?.flatten();
    Ok(files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".arrows")?.parse().ok()).collect())
}

pub fn remove(folder: &Path, segment: i64) -> Result<()> {
    [super::identities::path(folder, segment), path(folder, segment)].iter().try_for_each(|path| match fs::remove_file(
        path,
    ) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::io(path)(error)),
        _ => Ok(()),
    })
}
