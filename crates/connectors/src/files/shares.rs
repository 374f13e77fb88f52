//! Lets other processes read the Parquet files that one has pinned.

use std::path::PathBuf;

use opendal_core::Operator;
use serde::{Deserialize, Serialize};

use super::handle::{Origin, object_version};
use super::parquet::{parquet_share, parquet_table};
use super::{DataFile, MAX_OPEN_FILES};
use crate::location::Location;
use crate::stores::fault;
use crate::{Error, Result, Share, Table, Ticket, blocking};

#[derive(Serialize, Deserialize)]
struct Listed {
    path: PathBuf,
    partitions: Vec<(String, Option<String>)>,
    length: u64,
    version: String,
}

/// Another machine that mounts the same folder sees other inodes, but the same time of modification.
fn version(file: &DataFile) -> String {
    match &file.origin {
        Origin::Local { stamp, .. } => format!("{:?}", stamp.modified),
        Origin::Object { etag, .. } => etag.clone(),
    }
}

/// The files are listed, since more may have come by the time that another process looks.
pub fn ticket(files: &[DataFile]) -> Option<Ticket> {
    let listed = |file: &DataFile| {
        let is_local = matches!(file.origin, Origin::Local { .. });
        let path = if is_local { std::path::absolute(&file.path).ok()? } else { file.path.clone() };
        Some(Listed { path, partitions: file.partitions.clone(), length: file.length, version: version(file) })
    };
    Ticket::of(&files.iter().map(listed).collect::<Option<Vec<_>>>()?)
}

pub async fn read(location: Location, ticket: &str, share: Share) -> Result<Table> {
    let listed: Vec<Listed> = Ticket::read(ticket)?;
    let holds_open = listed.len() <= MAX_OPEN_FILES;
    let pin = move |Listed { path, partitions, length, version: etag }| match &location {
        Location::Local(_) => match DataFile::pin(path, partitions, holds_open)? {
            file if (file.length, version(&file)) == (length, etag) => Ok(file),
            file => Err(Error::transient(format!("{} is not the file that the run began with", file.path.display()))),
        },
        Location::Remote { stores, .. } => {
            let url = path.to_string_lossy().into_owned();
            let (bucket, key) = stores.open(&url)?;
            let origin = Origin::Object { bucket, key: key.to_owned(), etag, was_replaced: Default::default() };
            Ok(DataFile { path, partitions, length, origin, meter: Default::default() })
        }
    };
    blocking(move || parquet_share(listed.into_iter().map(pin).collect::<Result<_>>()?, share)).await
}

/// Some Parquet objects as one table, or a share of it.
pub async fn open_objects(bucket: &Operator, keys: Vec<String>, share: Option<Share>) -> Result<Table> {
    let mut files = Vec::new();
    for key in keys {
        let path = PathBuf::from(&key);
        let object = bucket.stat(&key).await.map_err(fault(&path))?;
        let etag = object_version(&object).ok_or_else(|| Error::new(format!("{key} has no ETag to pin it by")))?;
        let origin = Origin::Object { bucket: bucket.clone(), key, etag, was_replaced: Default::default() };
        let length = object.content_length();
        files.push(DataFile { path, partitions: Vec::new(), length, origin, meter: Default::default() });
    }
    blocking(move || match share {
        Some(share) => parquet_share(files, share),
        None => parquet_table(files),
    })
    .await
}
