//! One file or object, as it was when it was pinned.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Buf, Bytes};
use opendal_core::{Buffer, ErrorKind, Operator};
use tieout_core::{Duration, WallTime};

use crate::{Error, Meter, Result};

/// Writes this close together may be given the same modification time.
const TIMESTAMP_GRAIN: Duration = Duration::millis(20);
/// For a store that is not read over HTTP, whose client has no time-out of its own.
const READ_TIMEOUT: Duration = Duration::minutes(2);
const BLOCK_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct DataFile {
    pub path: PathBuf,
    pub partitions: Vec<(String, Option<String>)>,
    pub length: u64,
    pub(super) origin: Origin,
    pub(super) meter: Arc<Meter>,
}

#[derive(Clone, Debug)]
pub(super) enum Origin {
    Local { stamp: Stamp, held: Option<Arc<File>> },
    Object { bucket: Operator, key: String, etag: String, was_replaced: Arc<AtomicBool> },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    /// Unlike the modification time, no program can set this back.
    changed_at: WallTime,
    pub modified: (i64, i64),
    inode: u64,
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        let changed_at = WallTime(file.ctime().saturating_mul(1_000_000) + file.ctime_nsec() / 1_000);
        Self { changed_at, modified: (file.mtime(), file.mtime_nsec()), inode: file.ino() }
    }
}

/// What tells one version of an object from the next. HDFS has no ETag.
pub(super) fn object_version(object: &opendal_core::Metadata) -> Option<String> {
    let stamp = || Some(format!("{} bytes at {}", object.content_length(), object.last_modified()?));
    object.etag().map(str::to_owned).or_else(stamp)
}

async fn read_version(bucket: &Operator, key: &str, version: &str, range: Range<u64>) -> opendal_core::Result<Buffer> {
    if bucket.info().capability().read_with_if_match {
        return bucket.read_with(key).range(range).if_match(version).await;
    }
    let reading =
        async { Ok::<_, opendal_core::Error>((bucket.read_with(key).range(range).await, bucket.stat(key).await?)) };
    let too_slow = |_| opendal_core::Error::new(ErrorKind::Unexpected, "the read timed out").set_temporary();
    match tokio::time::timeout(READ_TIMEOUT.to_std(), reading).await.map_err(too_slow)?? {
        (bytes, now) if object_version(&now).as_deref() == Some(version) => bytes,
        _ => Err(opendal_core::Error::new(ErrorKind::ConditionNotMatch, "it has been replaced")),
    }
}

impl DataFile {
    pub fn pin(path: PathBuf, partitions: Vec<(String, Option<String>)>, holds_open: bool) -> Result<Self> {
        let mut metadata = path.metadata().map_err(Error::about(&path))?;
        if !metadata.is_file() {
            return Err(Error::new(format!(
                "{} is not a regular file, and it must be read more than once",
                path.display()
            )));
        }
        let held = holds_open.then(|| File::open(&path).map(Arc::new)).transpose().map_err(Error::about(&path))?;
        if let Some(file) = &held {
            metadata = file.metadata().map_err(Error::about(&path))?;
        }
        let origin = Origin::Local { stamp: (&metadata).into(), held };
        Ok(Self { path, partitions, length: metadata.len(), origin, meter: Arc::default() })
    }

    /// A file that has no name, and is called `label` in messages.
    pub fn unnamed(file: File, label: PathBuf) -> Result<Self> {
        let metadata = file.metadata().map_err(Error::about(&label))?;
        let origin = Origin::Local { stamp: (&metadata).into(), held: Some(Arc::new(file)) };
        Ok(Self { path: label, partitions: Vec::new(), length: metadata.len(), origin, meter: Arc::default() })
    }

    /// Text that differs whenever the contents may.
    pub fn identity(&self, now: WallTime) -> String {
        match &self.origin {
            Origin::Local { stamp, .. } => {
                let is_fresh = (now - stamp.changed_at).0.abs() < TIMESTAMP_GRAIN.0;
                format!("{:?}", (&self.path, self.length, stamp, is_fresh.then_some(now)))
            }
            Origin::Object { etag, .. } => format!("{:?}", (&self.path, self.length, etag)),
        }
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.fetch(range).await.inspect(|bytes| self.meter.add(0, bytes.len()))
    }

    async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        match &self.origin {
            _ if range.start > range.end || range.end > self.length => {
                Err(Error::new(format!("{} points past its own end", self.path.display())))
            }
            _ if range.is_empty() => Ok(Bytes::new()),
            Origin::Local { held, .. } => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                let file = held.clone().map_or_else(|| File::open(&self.path).map(Arc::new), Ok);
                file.and_then(|file| file.read_exact_at(&mut bytes, range.start)).map_err(Error::about(&self.path))?;
                Ok(bytes.into())
            }
            Origin::Object { bucket, key, etag, was_replaced } => {
                let bytes = read_version(bucket, key, etag, range.clone()).await;
                let is_gone = |error: &opendal_core::Error| {
                    matches!(error.kind(), ErrorKind::ConditionNotMatch | ErrorKind::NotFound)
                };
                was_replaced.fetch_or(bytes.as_ref().is_err_and(is_gone), Ordering::Relaxed);
                let bytes = bytes.map_err(crate::stores::fault(&self.path))?;
                let short = || Error::transient(format!("{} arrived cut short", self.path.display()));
                Some(bytes.to_bytes()).filter(|bytes| bytes.len() as u64 == range.end - range.start).ok_or_else(short)
            }
        }
    }

    /// For a thread that may block.
    pub fn read_blocking(&self, range: Range<u64>) -> Result<Bytes> {
        tokio::runtime::Handle::current().block_on(self.read(range))
    }

    /// Reads no further than the file reached when it was pinned.
    pub fn reader(&self) -> impl Read + Send + use<> {
        Cursor { file: self.clone(), at: 0, block: Bytes::new() }
    }

    pub fn confirm(&self, may_have_grown: bool) -> Result<()> {
        let changed = Error::transient(format!("{} changed while it was being read", self.path.display()));
        let (then, held) = match &self.origin {
            Origin::Local { stamp, held } => (stamp, held),
            Origin::Object { was_replaced, .. } => {
                return if was_replaced.load(Ordering::Relaxed) { Err(changed) } else { Ok(()) };
            }
        };
        let metadata = held
            .as_ref()
            .map_or_else(|| self.path.metadata(), |file| file.metadata())
            .map_err(Error::about(&self.path))?;
        let now = Stamp::from(&metadata);
        let is_same = (metadata.len(), now.modified) == (self.length, then.modified);
        if now.inode == then.inode && (is_same || may_have_grown && metadata.len() > self.length) {
            return Ok(());
        }
        Err(changed)
    }

    pub fn partition(&self, name: &str) -> Option<&str> {
        self.partitions.iter().find(|(partition, _)| partition == name)?.1.as_deref()
    }

    /// Looks past a final `.gz`.
    pub fn has_extension(&self, extensions: &[&str]) -> bool {
        let name = self.path.to_string_lossy().to_lowercase();
        name.trim_end_matches(".gz").rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension))
    }

    pub fn starts_with(&self, magic: &[u8]) -> Result<bool> {
        Ok(self.read_blocking(0..self.length.min(magic.len() as u64))? == magic)
    }
}

struct Cursor {
    file: DataFile,
    at: u64,
    block: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.is_empty() {
            let end = self.file.length.min(self.at + BLOCK_BYTES);
            self.block = self.file.read_blocking(self.at..end).map_err(io::Error::other)?;
            self.at = end;
        }
        let length = buffer.len().min(self.block.len());
        self.block.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
