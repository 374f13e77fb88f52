//! The whole life of a side's saved rows: they are written, kept or dropped, opened, checked, and in the end removed.
//!
//! A file is durable before the run that names it is recorded. So a crash can leave a file that no run names, which is removed
//! later, but never a run whose file is missing. With a shared ledger the files are in its storage, and the folder is a cache.

mod inspection;
mod storage;
mod writing;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sha2::{Digest, Sha256};
use tieout_connectors::files::open_parquet;
use tieout_core::comparison::{Kept, SavedPart};
use tieout_core::{SideName, WallTime};
use tieout_engine::Table;
use tieout_ledger::SAVED_FOLDER;
use tieout_ledger::shared::Garbage;
use tokio::task::spawn_blocking;
use tracing::warn;

use self::storage::SharedStorage;
pub use self::storage::open_storage;
use self::writing::{Temporary, part_name};
pub(crate) use self::writing::{Written, write_parts};
use crate::error::{Error, Result};
use crate::runner::Runner;

/// The saved rows in a data folder, or in a shared ledger's storage.
pub struct SavedFiles {
    data_folder: PathBuf,
    /// It is in the name of each file that this process saves, so that one still being written is not taken for a stray.
    process_mark: String,
    storage: Option<Arc<SharedStorage>>,
}

/// One side's files, which are removed when this is dropped, unless they are kept.
pub struct SavedFile {
    record: Kept,
    /// None, if they are only in the storage.
    local: Temporary,
    data_folder: PathBuf,
    storage: Option<Arc<SharedStorage>>,
    /// The storage has them, and is to let go of them when this is dropped.
    is_in_storage: AtomicBool,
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
    /// Call [`Self::publish`] first.
    pub fn keep(mut self) -> Kept {
        self.local.0.clear();
        *self.is_in_storage.get_mut() = false;
        self.record.clone()
    }

    pub fn files(&self) -> &[SavedPart] {
        self.record.files()
    }

    /// Whether it has the same bytes as `other`.
    pub fn is_copy_of(&self, other: &Kept) -> bool {
        self.files().iter().map(|file| &file.sha256).eq(other.files().iter().map(|file| &file.sha256))
    }

    /// Puts it in a shared ledger's storage. Most reads find nothing new, so this waits until the rows are needed there.
    pub async fn publish(&self) -> Result<()> {
        let is_new = |_: &&Arc<SharedStorage>| !self.is_in_storage.swap(true, Ordering::Relaxed);
        let Some(storage) = self.storage.as_ref().filter(is_new) else { return Ok(()) };
        for SavedPart { file, .. } in self.files() {
            storage.garbage.objects.put_file(file, &self.data_folder.join(file)).await?;
        }
        Ok(())
    }

    pub async fn open(&self) -> Result<Table> {
        match &self.storage {
            Some(storage) if self.local.0.is_empty() => storage.open(self.files()).await,
            _ => open_local(self.local.0.clone()).await,
        }
    }
}

impl Drop for SavedFile {
    fn drop(&mut self) {
        if let Some(storage) = self.storage.as_ref().filter(|_| self.is_in_storage.load(Ordering::Relaxed)) {
            storage.let_go(self.files());
        }
    }
}

async fn open_local(paths: Vec<PathBuf>) -> Result<Table> {
    Ok(spawn_blocking(move || open_parquet(paths)).await??)
}

fn altered(file: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{file} has been altered since it was saved"))
}

impl SavedFiles {
    pub fn new(data_folder: &Path) -> Self {
        Self { data_folder: data_folder.to_owned(), process_mark: random_mark(), storage: None }
    }

    /// `address` is how workers open the same storage.
    pub fn with_storage(self, garbage: Arc<Garbage>, address: String) -> Self {
        Self { storage: Some(Arc::new(SharedStorage::new(garbage, address))), ..self }
    }

    pub(crate) fn storage_address(&self) -> Option<&str> {
        self.storage.as_ref().map(|storage| storage.address.as_str())
    }

    /// The beginning of names that no other file has.
    pub(crate) fn new_stem(&self, runner: &Runner, side: SideName) -> String {
        let now = (runner.clock)();
        let (day, time) = (day_folder(now), now.utc().format("%Y%m%dT%H%M%S"));
        format!("{SAVED_FOLDER}/{day}/{time}-{}-{}-{side}", self.process_mark, random_mark())
    }

    fn holding(&self, parts: Vec<SavedPart>, local: Temporary) -> SavedFile {
        SavedFile {
            is_in_storage: AtomicBool::new(local.0.is_empty()),
            record: <[_; 1]>::try_from(parts).map_or_else(Kept::Parts, |[only]| Kept::Saved(only)),
            local,
            data_folder: self.data_folder.clone(),
            storage: self.storage.clone(),
        }
    }

    /// Takes charge of parts that are in the storage already.
    pub(crate) fn adopt(&self, parts: Vec<SavedPart>) -> SavedFile {
        self.holding(parts, Temporary::default())
    }

    /// Saves the rows of all `tables` in the types of the first, and counts them. It gives up after `most_rows`.
    pub(crate) async fn save(
        &self,
        runner: &Runner,
        side: SideName,
        tables: &[Table],
        most_rows: u64,
    ) -> Result<(SavedFile, u64), SaveError> {
        let place = (self.data_folder.as_path(), &*self.new_stem(runner, side));
        let Written { files, parts, rows } = write_parts(&runner.engine, tables, place, most_rows).await?;
        Ok((self.holding(parts, files), rows))
    }

    /// Gives sound files second names, so that each of two runs can let go of its own.
    pub(crate) async fn link(&self, runner: &Runner, side: SideName, kept: &Kept) -> Result<SavedFile> {
        self.open(kept, true).await?;
        let stem = self.new_stem(runner, side);
        let renamed =
            |(number, part): (usize, &SavedPart)| SavedPart { file: part_name(&stem, number), ..part.clone() };
        let parts: Vec<_> = kept.files().iter().enumerate().map(renamed).collect();
        if let Some(storage) = self.read_in_place(kept) {
            let copies = self.adopt(parts);
            for (original, copy) in kept.files().iter().zip(copies.files()) {
                storage.garbage.objects.copy(&original.file, &copy.file).await?;
            }
            return Ok(copies);
        }
        let mut links = Temporary::default();
        for (original, link) in kept.files().iter().zip(&parts) {
            let (original, link) = (self.data_folder.join(&original.file), self.data_folder.join(&link.file));
            links.0.push(link.clone());
            let linking = move |link: &Path| {
                link.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::hard_link(original, link).and_then(|()| sync_with_folders(link))
            };
            on_disk(&link, linking).await?;
        }
        Ok(self.holding(parts, links))
    }

    /// Parts are large, so they are read where they are. One file is fetched whole, which takes one request.
    fn read_in_place(&self, kept: &Kept) -> Option<&SharedStorage> {
        self.storage.as_deref().filter(|_| matches!(kept, Kept::Parts(_)))
    }

    /// With `verifies`, each file is first checked against its digest.
    pub(crate) async fn open(&self, kept: &Kept, verifies: bool) -> Result<Table> {
        if let Some(storage) = self.read_in_place(kept) {
            for part in kept.files().iter().filter(|_| verifies) {
                storage.verify(part).await?;
            }
            return storage.open(kept.files()).await;
        }
        let mut paths = Vec::new();
        for part in kept.files() {
            let path = self.data_folder.join(&part.file);
            if let Some(storage) = &self.storage {
                storage.cache(part, &path).await?;
            }
            if verifies && on_disk(&path, digest).await?.1 != part.sha256 {
                let Some(storage) = &self.storage else { return Err(altered(path.display())) };
                // The fault may be the cache's alone, so the next read fetches it again.
                remove_file(&path);
                return Err(altered(storage.place(part)));
            }
            paths.push(path);
        }
        open_local(paths).await
    }

    /// Removes its files. What cannot be removed now is a stray later.
    pub fn remove(&self, kept: &Kept) {
        kept.files().iter().for_each(|part| remove_file(&self.data_folder.join(&part.file)));
        self.storage.iter().for_each(|storage| storage.let_go(kept.files()));
    }

    /// Tells a shared ledger of the files that have been removed since the last call. It blocks.
    pub fn report_removals(&self) -> Result<()> {
        self.storage.as_ref().map_or(Ok(()), |storage| storage.report())
    }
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

fn remove_file(path: &Path) {
    if let Some(error) = fs::remove_file(path).err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        warn!(file = %path.display(), %error, "saved rows could not be removed");
    }
}
