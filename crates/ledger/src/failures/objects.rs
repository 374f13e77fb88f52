//! Row failures in a shared ledger's storage. Each batch is one object, whose name has its checksum, so a leader that has lost its
//! lease cannot write over its successor's. The segment files of a copy are only a cache of these, with holes.

use std::path::Path;

use futures::{StreamExt, TryStreamExt};

use super::identities;
use super::segment::{self, Location};
use crate::layout::FAILURES_FOLDER;
use crate::shared::{Objects, wait};
use crate::{Error, Result};

/// How many batches are sent or fetched at once.
pub const AT_ONCE: usize = 16;

pub fn segment_folder(segment: i64) -> String {
    format!("{FAILURES_FOLDER}/{segment:08}/")
}

fn name(at: Location) -> String {
    format!("{}{:012}-{:016x}.arrows", segment_folder(at.segment), at.offset, at.checksum)
}

/// A segment only grows, so its count of rows says which it has.
fn identities_name(segment: i64, rows: usize) -> String {
    format!("{}{rows}.ids", segment_folder(segment))
}

/// Calls `work` on each of `locations`, a few at once.
fn each<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    (folder, objects): (&Path, &Objects),
    locations: Vec<Location>,
    work: fn(std::path::PathBuf, Objects, Location) -> F,
) -> Result<Vec<T>> {
    let (folder, objects) = (folder.to_owned(), objects.clone());
    let working = futures::stream::iter(locations).map(move |at| work(folder.clone(), objects.clone(), at));
    wait(working.buffer_unordered(AT_ONCE).try_collect())
}

/// Returns the damage of each batch that could not be read, and so was left out.
pub fn upload(folder: &Path, objects: &Objects, locations: Vec<Location>) -> Result<Vec<Error>> {
    let outcomes = each((folder, objects), locations, |folder, objects, at| async move {
        match segment::read_bytes(&folder, at) {
            Err(damage @ Error::Damaged { .. }) => Ok(Some(damage)),
            bytes => objects.put(&name(at), bytes?).await.map(|()| None),
        }
    });
    Ok(outcomes?.into_iter().flatten().collect())
}

/// Puts into the segment files those batches that they lack. It returns the damage of each that the storage has lost.
pub fn fetch(folder: &Path, objects: &Objects, locations: &[Location]) -> Result<Vec<Error>> {
    let lacking: Vec<_> = locations.iter().copied().filter(|at| segment::read_bytes(folder, *at).is_err()).collect();
    if lacking.is_empty() {
        return Ok(Vec::new());
    }
    let outcomes = each((folder, objects), lacking, |folder, objects, at| async move {
        let object = Path::new(&objects.label).join(name(at));
        match objects.get(&name(at)).await? {
            Some(bytes) if at.is_of(&bytes) => segment::put_back(&folder, at, &bytes).map(|()| None),
            Some(_) => Ok(Some(Error::damaged(&object, "it does not match its checksum"))),
            None => Ok(Some(Error::damaged(&object, "it is missing"))),
        }
    });
    Ok(outcomes?.into_iter().flatten().collect())
}

/// With this, a new leader knows a segment's rows without fetching them.
pub fn upload_identities(folder: &Path, objects: &Objects, segment: i64, rows: usize) -> Result<()> {
    let (path, objects) = (identities::path(folder, segment), objects.clone());
    wait(async move { objects.put_file(&identities_name(segment, rows), &path).await })
}

/// Those that the storage lacks are derived from their segments.
pub fn fetch_identities(folder: &Path, objects: &Objects, segments: &[(i64, usize)]) -> Result<()> {
    let (folder, objects) = (folder.to_owned(), objects.clone());
    let fetch = move |(segment, rows)| {
        let (path, objects) = (identities::path(&folder, segment), objects.clone());
        async move {
            if !path.exists()
                && let Some(bytes) = objects.get(&identities_name(segment, rows)).await?
            {
                tokio::fs::write(&path, bytes).await.map_err(Error::io(&path))?;
            }
            Ok(())
        }
    };
    wait(futures::stream::iter(segments.to_vec()).map(Ok).try_for_each_concurrent(4, fetch))
}

/// The number of each segment that has objects.
pub fn segments(objects: &Objects) -> Result<Vec<i64>> {
    let objects = objects.clone();
    wait(async move {
        let listed: Vec<_> = objects.list(&format!("{FAILURES_FOLDER}/")).await?.try_collect().await?;
        Ok(listed.iter().filter_map(|entry| Path::new(&entry.name).file_name()?.to_str()?.parse().ok()).collect())
    })
}
