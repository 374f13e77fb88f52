//! Saved rows in a shared ledger's storage.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use futures::TryStreamExt;
use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};
use sha2::{Digest, Sha256};
use tieout_connectors::Storage;
use tieout_connectors::files::open_objects;
use tieout_core::comparison::SavedPart;
use tieout_engine::Table;
use tieout_ledger::shared::{Garbage, Objects};

use super::altered;
use crate::error::Result;

/// If PostgreSQL is away for so long that more gather, the next sweep finds them.
const MAX_UNREPORTED: usize = 100_000;

/// `address` is as `--storage` takes it.
pub fn open_storage(address: &str) -> Result<Objects> {
    let Storage { store, prefix, label, folder } = Storage::open(address)?;
    Ok(Objects { store, prefix, label, folder })
}

pub struct SharedStorage {
    pub garbage: Arc<Garbage>,
    pub address: String,
    unreported: Mutex<Vec<String>>,
}

impl SharedStorage {
    pub fn new(garbage: Arc<Garbage>, address: String) -> Self {
        // A worker has another working folder.
        let address = garbage.objects.folder.as_ref().map_or(address, |folder| folder.display().to_string());
        Self { garbage, address, unreported: Mutex::default() }
    }

    pub fn place(&self, part: &SavedPart) -> String {
        format!("{}/{}", self.garbage.objects.label, part.file)
    }

    pub async fn open(&self, parts: &[SavedPart]) -> Result<Table> {
        let objects = &self.garbage.objects;
        Ok(open_objects(&objects.store, parts.iter().map(|part| objects.key(&part.file)).collect(), None).await?)
    }

    pub async fn verify(&self, part: &SavedPart) -> Result<()> {
        let (mut hasher, mut pieces) = (Sha256::new(), self.garbage.objects.pieces(&part.file, part.bytes));
        while let Some(piece) = pieces.try_next().await? {
            piece.for_each(|bytes| hasher.update(bytes));
        }
        if hex::encode(hasher.finalize()) == part.sha256 { Ok(()) } else { Err(altered(self.place(part))) }
    }

    /// Makes sure that `path` has the part, and marks it as just used.
    pub async fn cache(&self, part: &SavedPart, path: &Path) -> Result<()> {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        match File::open(path).ok().filter(|file| file.metadata().is_ok_and(|file| file.len() == part.bytes)) {
            Some(file) if futimens(&file, &Timestamps { last_access: now, last_modification: now }).is_ok() => Ok(()),
            _ => Ok(self.garbage.objects.get_file(&part.file, part.bytes, path).await?),
        }
    }

    pub fn let_go(&self, parts: &[SavedPart]) {
        let mut names = self.unreported.lock().unwrap_or_else(PoisonError::into_inner);
        if names.len() < MAX_UNREPORTED {
            names.extend(parts.iter().map(|part| part.file.clone()));
        }
    }

    pub fn report(&self) -> Result<()> {
        let names = std::mem::take(&mut *self.unreported.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(self.garbage.add(names)?)
    }
}
