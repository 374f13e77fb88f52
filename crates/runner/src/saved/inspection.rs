//! Holds the files of saved rows against the runs that name them.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use tieout_core::{Duration, WallTime};
use tieout_ledger::records::SavedFile;
use tieout_ledger::shared::Listed;
use tieout_ledger::{ReadState, Reader, SAVED_FOLDER};
use tokio::runtime::Handle;

use super::{SavedFiles, day_folder, remove_file};
use crate::error::Result;

/// The ledger is read in short transactions, of this many runs each.
const RUNS_PER_READ: usize = 5_000;
/// An inspection reports at most this many damaged files.
const MAX_DAMAGED: usize = 100;
/// No run takes this long from saving a file to being recorded.
const LONGEST_RUN: Duration = Duration::days(7);
/// A shared ledger's files stay on the leader's own disk for this long after they were last opened.
const CACHE_TIME: Duration = Duration::hours(1);

/// The files that runs name. There can be tens of millions, so only their hashes are held. One that collides keeps a stray file.
struct Named {
    hasher: RandomState,
    hashes: Vec<u64>,
}

impl Named {
    fn read(ledger: &Reader, mut see: impl FnMut(&SavedFile)) -> Result<Self> {
        let (hasher, mut hashes) = (RandomState::new(), Vec::new());
        let mut take = |file: SavedFile| {
            hashes.push(hasher.hash_one(Path::new(&file.name)));
            see(&file);
        };
        for first in ledger.read(|view| view.runs_with_data())?.step_by(RUNS_PER_READ) {
            ledger.read(|view| view.each_saved_file(first..first + RUNS_PER_READ as i64, &mut take))?;
        }
        hashes.sort_unstable();
        Ok(Self { hasher, hashes })
    }

    fn has(&self, name: &Path) -> bool {
        self.hashes.binary_search(&self.hasher.hash_one(name)).is_ok()
    }
}

impl SavedFiles {
    fn local_files(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.data_folder.join(SAVED_FOLDER)).flat_map(|day| entries(&day))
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

    /// Removes the files that no run names, and describes those that a run needs and that are missing or short. It blocks. A shared
    /// ledger's folder is only a cache, so nothing is done to it.
    pub fn inspect(&self, ledger: &Reader) -> Result<Vec<String>> {
        if self.storage.is_some() {
            return Ok(Vec::new());
        }
        let mut suspects = Vec::new();
        let named = Named::read(ledger, |file| {
            if file.is_kept && suspects.len() < MAX_DAMAGED {
                suspects.extend(damage(&self.data_folder.join(&file.name), file.bytes).map(|why| (file.run_id, why)));
            }
        })?;
        let mut damaged = Vec::new();
        for (run_id, why) in suspects {
            // Retention may have let go of it since.
            if ledger.read(|view| view.is_data_kept(run_id))? {
                damaged.push(format!(
                    "{why}; run {run_id} cannot be replayed or served, and `tieout recheck` makes a new one"
                ));
            }
        }
        for file in self.local_files() {
            let is_new = file.file_name().is_some_and(|name| name.to_string_lossy().contains(&self.process_mark));
            if !is_new && !named.has(file.strip_prefix(&self.data_folder).unwrap_or(&file)) {
                remove_file(&file);
            }
        }
        Ok(damaged)
    }

    /// Lets go of the objects that no run names, and that none ever will: an earlier leader's, and this one's that are old. It blocks.
    pub fn sweep_storage(&self, ledger: &Reader, now: WallTime) -> Result<()> {
        let Some(storage) = &self.storage else { return Ok(()) };
        let named = Named::read(ledger, |_| {})?;
        let is_stray = |Listed { name, written_at }: &Listed| {
            let may_be_recorded =
                name.contains(&self.process_mark) && written_at.is_none_or(|at| now - at < LONGEST_RUN);
            name.ends_with(".parquet") && !may_be_recorded && !named.has(Path::new(name))
        };
        let list = |folder: &str, is_wanted: &dyn Fn(&Listed) -> bool| {
            Handle::current().block_on(async {
                let wanted =
                    storage.garbage.objects.list(folder).await?.try_filter(|it| std::future::ready(is_wanted(it)));
                wanted.map_ok(|entry| entry.name).try_collect::<Vec<_>>().await
            })
        };
        for day in list(&format!("{SAVED_FOLDER}/"), &|entry| entry.name.ends_with('/'))? {
            storage.garbage.add(list(&day, &is_stray)?)?;
        }
        Ok(())
    }

    /// Frees a leader's disk of the files that the storage has, and that have not been opened lately. It blocks.
    /// A run's files are not in the storage until it ends, which its `timeout` bounds.
    pub fn trim_cache(&self, timeout: Duration) {
        let age = |file: &PathBuf| file.metadata().ok()?.modified().ok()?.elapsed().ok();
        if self.storage.is_some() {
            self.local_files()
                .filter(|file| age(file) > Some((CACHE_TIME + timeout * 2).to_std()))
                .for_each(|file| remove_file(&file));
        }
    }
}

fn damage(path: &Path, bytes: u64) -> Option<String> {
    match path.metadata().map(|file| file.len()) {
        Ok(length) if length == bytes => None,
        Ok(length) => Some(format!("{} is damaged: it has {length} of its {bytes} bytes", path.display())),
        Err(error) => Some(format!("{} is damaged: {error}", path.display())),
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
