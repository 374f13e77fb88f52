//! Copies a data folder while it is being served. Each database is copied as of one moment, and then the files that the
//! copy refers to; the service removes no file in between.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::layout::{CATALOG, FAILURES_FOLDER, LEDGER_FILE};
use crate::store::{create_private, open_read_only};
use crate::{Error, Reader, Result, View, failures};

const LOCK: &str = "backup.lock";

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Backup {
    pub files: u64,
    pub bytes: u64,
}

fn lock_file(folder: &Path) -> Result<File> {
    let path = folder.join(LOCK);
    File::open(&path).or_else(|_| File::create(&path)).map_err(Error::io(&path))
}

/// While the file that this gives is open, no backup runs, and files may be removed.
pub fn unless_backing_up(folder: &Path) -> Result<Option<File>> {
    let lock = lock_file(folder)?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(Error::io(folder)(error)),
    }
}

pub fn back_up(folder: &Path, destination: &Path) -> Result<Backup> {
    Reader::open(folder)?;
    into_new_folder(destination, |partial| {
        let lock = lock_file(folder)?;
        lock.lock_shared().map_err(Error::io(folder))?;
        let mut copier = Copier { from: folder, to: partial, made: Backup::default() };
        copier.copy_all().map(|()| copier.made)
    })
}

/// `destination` appears only once `fill` has made it whole and synced.
pub(crate) fn into_new_folder(destination: &Path, fill: impl FnOnce(&Path) -> Result<Backup>) -> Result<Backup> {
    if fs::read_dir(destination).map_or(destination.exists(), |mut entries| entries.next().is_some()) {
        return Err(Error::Refused(format!(
            "{} is in the way: name a new folder for the backup",
            destination.display()
        )));
    }
    let partial = std::path::absolute(destination).map_err(Error::io(destination))?.with_added_extension("partial");
    if partial.exists() {
        return Err(Error::Refused(format!("{} is another backup, unfinished; remove it", partial.display())));
    }
    let outcome = fill(&partial).and_then(|made| {
        fs::rename(&partial, destination).map_err(Error::io(destination))?;
        partial.parent().map_or(Ok(()), sync_folder).map(|()| made)
    });
    if outcome.is_err() {
        let _ = fs::remove_dir_all(&partial);
    }
    outcome
}

pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|open| open.sync_all()).map_err(Error::io(folder))
}

struct Copier<'a> {
    from: &'a Path,
    to: &'a Path,
    made: Backup,
}

impl Copier<'_> {
    /// The ledger is first, so that the copy has every failure that one of its runs cites.
    fn copy_all(&mut self) -> Result<()> {
        let mut files: Vec<(PathBuf, u64)> = Vec::new();
        let ledger = self.database(Path::new(LEDGER_FILE))?;
        View(&ledger)
            .each_saved_file(0..i64::MAX, |file| files.extend(file.is_kept.then(|| (file.name.into(), file.bytes))))?;
        let catalog = self.database(&Path::new(FAILURES_FOLDER).join(CATALOG))?;
        files.extend(failures::files(View(&catalog))?);

        let mut folders = std::collections::BTreeSet::from([self.to.join(FAILURES_FOLDER)]);
        for (file, bytes) in files {
            let from = self.from.join(&file);
            let to = self.to.join(&file);
            to.parent().map(create_private).transpose()?;
            let mut source = File::open(&from).map_err(|error| Error::damaged(&from, error))?.take(bytes);
            let copied = File::create_new(&to).and_then(|mut copy| io::copy(&mut source, &mut copy));
            if copied.map_err(Error::io(&to))? < bytes {
                return Err(Error::damaged(&from, "it is cut short"));
            }
            self.finish(&to)?;
            folders.extend(file.ancestors().skip(1).map(|folder| self.to.join(folder)));
        }
        folders.insert(self.to.to_owned());
        folders.iter().try_for_each(|folder| sync_folder(folder))
    }

    fn database(&mut self, file: &Path) -> Result<rusqlite::Connection> {
        let to = self.to.join(file);
        to.parent().map(create_private).transpose()?;
        let name = to.to_str().ok_or(Error::Refused("the backup's path must be UTF-8".into()))?;
        open_read_only(&self.from.join(file))?.execute("VACUUM INTO ?", [name])?;
        self.finish(&to)?;
        open_read_only(&to)
    }

    fn finish(&mut self, file: &Path) -> Result<()> {
        let synced = File::open(file).and_then(|open| open.sync_all().and_then(|()| open.metadata()));
        self.made =
            Backup { files: self.made.files + 1, bytes: self.made.bytes + synced.map_err(Error::io(file))?.len() };
        Ok(())
    }
}
