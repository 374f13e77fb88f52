//! Moves a data folder into a shared ledger, and copies a shared ledger out as a data folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use rusqlite::Connection;

use super::copy::{Copy, format_of};
use super::postgres::{PATIENCE, Session};
use super::rows::Tables;
use super::{Copies, Holder, Lease, Link, OWNER, Shared, lease, wait};
use crate::backup::{Backup, into_new_folder, sync_folder};
use crate::failures::{self, Failures};
use crate::layout::{CATALOG, FAILURES_FOLDER, LEDGER_FILE, MOVED_FILE};
use crate::records::SavedFile;
use crate::store::{lock_folder, open_database};
use crate::{Audit, Error, Postgres, Reader, Result, View, migrations};

const LEASE_TIME: Duration = Duration::from_secs(15);
const ROWS_PER_WRITE: usize = 2_000;
const BYTES_PER_WRITE: usize = 8 << 20;
const FILES_AT_ONCE: usize = 8;
const RUNS_PER_READ: i64 = 5_000;
/// Every copy of what an unfinished migration wrote is then unusable.
const START_AGAIN: &str = "
    WITH head AS (
      UPDATE tieout_heads SET version = version + 1, pruned = version + 1 WHERE name = $1 AND term = $2 RETURNING version),
    emptied AS (DELETE FROM tieout_rows USING head WHERE name = $1)
    SELECT version FROM head";

#[derive(serde::Serialize)]
pub struct Moved {
    pub records: u64,
    /// The hash of the last history record, which is the same in the folder and in PostgreSQL.
    pub head: String,
    /// What an audit of the folder finds, and of the shared ledger too.
    pub fault: Option<String>,
    pub files: u64,
    /// Files that the folder had lost already.
    pub damaged: u64,
}

fn existing(postgres: &Postgres) -> Result<(Session, String)> {
    let session = postgres.session(PATIENCE);
    let (id, _) =
        session.find_tables()?.ok_or(Error::Refused("this PostgreSQL database has no tieout ledger".into()))?;
    Ok((session, id))
}

fn refuse_unfinished(session: &Session) -> Result<()> {
    match lease::holder(session)? {
        Some(Holder::Migration) => Err(Error::Refused("`tieout migrate` has not finished with this ledger".into())),
        _ => Ok(()),
    }
}

fn audit_new_copy(session: &Session, scratch: &Path) -> Result<Audit> {
    let folder = tempfile::tempdir_in(scratch).map_err(Error::io(scratch))?;
    let mut copy = Copy::new("ledger", folder.path().join(LEDGER_FILE), migrations::LEDGER);
    copy.follow(session)?;
    let connection = copy.detach()?;
    match format_of(&connection)? {
        0 => Err(Error::Refused("no tieout has led this ledger yet".into())),
        _ => View(&connection).audit(),
    }
}

/// Audits the rows that PostgreSQL holds, where a service audits its own copy of them.
pub fn audit(postgres: &Postgres) -> Result<Audit> {
    let (session, _) = existing(postgres)?;
    refuse_unfinished(&session)?;
    audit_new_copy(&session, &std::env::temp_dir())
}

/// Calls `work` on each file of rows that a run still keeps, a few at once. It returns how many it did, and how many were damaged.
fn each_kept_file<F: Future<Output = Result<()>> + Send>(
    ledger: &Connection,
    work: impl Fn(SavedFile) -> F + Clone + Send + 'static,
) -> Result<(u64, Vec<Error>)> {
    let (mut done, mut damaged) = (0, Vec::new());
    for first in View(ledger).runs_with_data()?.step_by(RUNS_PER_READ as usize) {
        let (mut files, work) = (Vec::new(), work.clone());
        View(ledger)
            .each_saved_file(first..first + RUNS_PER_READ, |file| files.extend(file.is_kept.then_some(file)))?;
        let outcomes =
            futures::stream::iter(files).map(work).buffer_unordered(FILES_AT_ONCE).map(|outcome| match outcome {
                Err(damage @ Error::Damaged { .. }) => Ok(Some(damage)),
                outcome => outcome.map(|()| None),
            });
        for outcome in wait(outcomes.try_collect::<Vec<_>>())? {
            done += u64::from(outcome.is_none());
            damaged.extend(outcome);
        }
    }
    Ok((done, damaged))
}

impl Shared {
    /// The folder is left whole, but marked so that it is not served by mistake. A migration that stops can be run again.
    pub fn move_folder(&self, folder: &Path) -> Result<Moved> {
        Reader::open(folder)?;
        let _lock = lock_folder(folder)?;
        let ledger = open_database(&folder.join(LEDGER_FILE), migrations::LEDGER)?;
        let failures = Failures::open(folder, false)?;
        let catalog = open_database(&folder.join(FAILURES_FOLDER).join(CATALOG), migrations::CATALOG)?;
        let before = View(&ledger).audit()?;

        let session = self.postgres.session(PATIENCE);
        let (marker, (id, _)) = (folder.join(MOVED_FILE), session.create_tables()?);
        if fs::read_to_string(&marker).is_ok_and(|note| !note.contains(&id)) {
            return Err(Error::Refused(format!(
                "{} was moved to another ledger, and lacks all that came after; move a `tieout backup` of that one, or to go back \
                 to this state, remove the file `{MOVED_FILE}`",
                folder.display()
            )));
        }
        self.set_up(&session)?;
        let Some(lease) = Lease::take(&self.postgres, "tieout migrate", LEASE_TIME, true)? else {
            return Err(Error::Refused(match lease::holder(&session)? {
                Some(Holder::Migration) => {
                    format!("another `tieout migrate` is at work, or stopped less than {LEASE_TIME:?} ago")
                }
                _ => "this PostgreSQL database has a ledger already; give a new database, and a new --storage".into(),
            }));
        };
        let (objects, from) = (self.objects.clone(), folder.to_owned());
        let (saved, damaged) = each_kept_file(&ledger, move |file| {
            let (objects, path) = (objects.clone(), from.join(&file.name));
            async move {
                if path.metadata().map_err(|error| Error::damaged(&path, error))?.len() != file.bytes {
                    return Err(Error::damaged(&path, "it is cut short"));
                }
                objects.put_file(&file.name, &path).await
            }
        })?;
        let (batches, damaged_batches) = failures.upload_all(&self.objects)?;
        for (name, database) in [("ledger", &ledger), ("catalog", &catalog)] {
            let version = session.query_one(START_AGAIN, vec![name.into(), lease.term.as_str().into()])?.try_get(0)?;
            let (writer, format) = (self.postgres.session(PATIENCE), format_of(database)?);
            send_all(database, Link::new(name, writer, lease.clone(), Tables::read(database)?, version, format))?;
        }
        if audit_new_copy(&session, folder)? != before {
            return Err(Error::Unreachable(
                "the ledger in PostgreSQL does not read as the folder's; run this again".into(),
            ));
        }

        let note =
            format!("This folder was moved to the shared ledger {id}, whose files are in {}.\n", self.objects.label);
        fs::write(&marker, note).map_err(Error::io(&marker))?;
        sync_folder(folder)?;
        let finish = "UPDATE tieout_lease SET is_being_moved = false WHERE term = $1 RETURNING 1";
        if session.query(finish, vec![lease.term.as_str().into()])?.is_empty() {
            return Err(Error::Unreachable("another `tieout migrate` has taken over".into()));
        }
        lease.hand_over();
        let Audit { records, head, fault } = before;
        Ok(Moved { records, head, fault, files: saved + batches, damaged: damaged.len() as u64 + damaged_batches })
    }

    /// Makes an ordinary data folder. It must end within the storage's grace time, or files that it needs may be gone.
    pub fn back_up(&self, destination: &Path) -> Result<Backup> {
        let (session, id) = existing(&self.postgres)?;
        refuse_unfinished(&session)?;
        let objects = self.objects.clone();
        if wait(async move { objects.get(OWNER).await })? != Some(id.into_bytes()) {
            return Err(Error::Refused(format!("{} is not this ledger's storage", self.objects.label)));
        }
        into_new_folder(destination, |folder| {
            let mut copies = Copies::new(folder);
            copies.follow(&session)?;
            let (ledger, catalog) = (copies.ledger.detach()?, copies.catalog.detach()?);
            if format_of(&catalog)? == 0 {
                return Err(Error::Refused("no tieout has led this ledger yet".into()));
            }
            let (objects, to) = (self.objects.clone(), folder.to_owned());
            let (_, damaged) = each_kept_file(&ledger, move |file| {
                let (objects, path) = (objects.clone(), to.join(&file.name));
                async move { objects.get_file(&file.name, file.bytes, &path).await }
            })?;
            damaged.into_iter().next().map_or(Ok(()), Err)?;
            failures::download_all(&folder.join(FAILURES_FOLDER), View(&catalog), &self.objects)?;
            drop((ledger, catalog));
            sync_all(folder.to_owned())
        })
    }
}

fn send_all(database: &Connection, mut link: Link) -> Result<()> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    Tables::read(database)?.each_row(database, |row| {
        bytes += row.body.len();
        page.push(row);
        if page.len() < ROWS_PER_WRITE && bytes < BYTES_PER_WRITE {
            return Ok(());
        }
        bytes = 0;
        link.send(std::mem::take(&mut page))
    })?;
    link.send(page)
}

/// Syncs everything below `path`, and counts it.
fn sync_all(path: PathBuf) -> Result<Backup> {
    sync_folder(&path)?;
    let metadata = path.metadata().map_err(Error::io(&path))?;
    if metadata.is_file() {
        return Ok(Backup { files: 1, bytes: metadata.len() });
    }
    fs::read_dir(&path).map_err(Error::io(&path))?.try_fold(Backup::default(), |sum, entry| {
        let more = sync_all(entry.map_err(Error::io(&path))?.path())?;
        Ok(Backup { files: sum.files + more.files, bytes: sum.bytes + more.bytes })
    })
}
