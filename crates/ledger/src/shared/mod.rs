//! A ledger that several machines share. Its rows are in PostgreSQL, and its files in object storage.
//!
//! Each process keeps a *copy* of the rows in SQLite, and reads only that, so both forms of the ledger have one set of queries. The
//! leader makes each transaction in its copy, sends PostgreSQL the rows that changed, and commits the copy last. A standby follows
//! those rows. A copy holds nothing that PostgreSQL lacks, and is made again whenever it is in doubt.

mod copy;
mod garbage;
mod lease;
mod link;
mod moving;
mod objects;
mod postgres;
mod rows;
// A feature for it would have the tests and the program each build every crate above this one.
#[doc(hidden)]
pub mod testing;
#[cfg(test)]
mod tests;
mod threads;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::copy::Copy;
pub use self::garbage::Garbage;
pub use self::lease::{Holder, Lease};
pub(crate) use self::link::Link;
pub use self::moving::{Moved, audit};
pub use self::objects::{Listed, Objects};
pub use self::postgres::Postgres;
use self::postgres::Session;
pub(crate) use self::threads::wait;
use crate::database::Database;
use crate::failures::Failures;
use crate::layout::{CATALOG, COPY_FOLDER, FAILURES_FOLDER, LEDGER_FILE, MOVED_FILE, SAVED_FOLDER};
use crate::store::lock_folder;
use crate::{Error, Ledger, Result, migrations};

/// The object that says which ledger a storage belongs to.
pub(crate) const OWNER: &str = "ledger-id";

/// Where a shared ledger is.
#[derive(Clone)]
pub struct Shared {
    pub postgres: Postgres,
    pub objects: Objects,
}

/// The copies of a ledger's two databases, laid out as in a data folder.
struct Copies {
    ledger: Copy,
    catalog: Copy,
}

impl Copies {
    fn new(folder: &Path) -> Self {
        let catalog = folder.join(FAILURES_FOLDER).join(CATALOG);
        Self {
            ledger: Copy::new("ledger", folder.join(LEDGER_FILE), migrations::LEDGER),
            catalog: Copy::new("catalog", catalog, migrations::CATALOG).with_files_beside(),
        }
    }

    /// The ledger is first, so that the catalog has every failure that one of its runs cites.
    fn follow(&mut self, session: &Session) -> Result<()> {
        self.ledger.follow(session).and_then(|()| self.catalog.follow(session))
    }
}

/// A process that keeps its copy up to date, and leads when it can.
pub struct Standby {
    shared: Shared,
    session: Session,
    folder: PathBuf,
    copies: Copies,
    is_set_up: bool,
    lock: Arc<File>,
}

/// What a leader writes through.
pub struct Leader {
    pub ledger: Ledger,
    pub failures: Failures,
    pub lease: Arc<Lease>,
    pub garbage: Arc<Garbage>,
    /// Of the copy, which is laid out as a data folder.
    pub folder: PathBuf,
}

impl Shared {
    /// Makes the tables if need be, and refuses a storage that is not this ledger's, since each removes what it does not know.
    fn set_up(&self, session: &Session) -> Result<()> {
        let (id, has_storage) = session.create_tables()?;
        let objects = self.objects.clone();
        let owner = wait(async move { objects.get(OWNER).await })?.filter(|owner| !owner.is_empty());
        let storage = &self.objects.label;
        match owner {
            Some(owner) if owner == id.as_bytes() => {}
            Some(_) => {
                return Err(Error::Refused(format!(
                    "{storage} holds the files of another ledger; check --ledger, or give this one a --storage of its own"
                )));
            }
            None if has_storage => {
                return Err(Error::Refused(format!(
                    "this ledger keeps its files elsewhere: {storage} has no `{OWNER}`; give every process the same --storage"
                )));
            }
            None => {
                let objects = self.objects.clone();
                if wait(async move { objects.has_any_of(&[SAVED_FOLDER, FAILURES_FOLDER, LEDGER_FILE]).await })? {
                    return Err(Error::Refused(format!(
                        "{storage} already has a tieout's files, which this ledger would remove; give it an empty --storage"
                    )));
                }
                let objects = self.objects.clone();
                wait(async move { objects.put(OWNER, id.into_bytes()).await })?;
            }
        }
        if has_storage { Ok(()) } else { session.query("UPDATE tieout_lease SET has_storage = true", vec![]).map(drop) }
    }
}

impl Standby {
    /// This calls neither PostgreSQL nor the storage.
    pub fn open(shared: Shared, data_folder: &Path) -> Result<Self> {
        let lock = Arc::new(lock_folder(data_folder)?);
        if data_folder.join(LEDGER_FILE).exists() && !data_folder.join(MOVED_FILE).exists() {
            return Err(Error::Refused(format!(
                "{} has a ledger of its own; move it with `tieout migrate`, or give another --data",
                data_folder.display()
            )));
        }
        let folder = data_folder.join(COPY_FOLDER);
        let whole = std::path::absolute(&folder).map_err(Error::io(&folder))?;
        if shared.objects.folder.as_ref().is_some_and(|storage| storage.starts_with(whole)) {
            return Err(Error::Refused(format!("{} is only a cache, so --storage cannot be there", folder.display())));
        }
        let (session, copies) = (shared.postgres.session(postgres::PATIENCE), Copies::new(&folder));
        Ok(Self { shared, session, folder, copies, is_set_up: false, lock })
    }

    /// Brings the copy up to date, and says who leads. The first call can take as long as reading the whole ledger.
    pub fn follow(&mut self) -> Result<Option<Holder>> {
        if !self.is_set_up {
            self.shared.set_up(&self.session)?;
            self.is_set_up = true;
        }
        self.copies.follow(&self.session)?;
        lease::holder(&self.session)
    }

    /// `None` if another process has the lease. `name` tells people which process this is.
    pub fn try_to_lead(&mut self, name: &str, lease_time: Duration) -> Result<Option<Leader>> {
        let Some(lease) = Lease::take(&self.shared.postgres, name, lease_time, false)? else {
            return Ok(None);
        };
        self.copies.follow(&self.session)?;
        let lead = |copy: &mut Copy| -> Result<Database> { copy.lead(&self.shared.postgres, &lease) };
        let (ledger, catalog) = (lead(&mut self.copies.ledger)?, lead(&mut self.copies.catalog)?);
        let garbage = Arc::new(Garbage::new(&self.shared, lease.clone()));
        Ok(Some(Leader {
            ledger: Ledger::of(ledger, Some(self.lock.clone())),
            failures: Failures::shared(&self.folder, catalog, garbage.clone())?,
            lease,
            garbage,
            folder: self.folder.clone(),
        }))
    }
}
