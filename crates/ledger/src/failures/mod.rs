//! Row failures, as Arrow batches appended to segment files. A catalog says where each batch is.
//!
//! A batch is synced before the catalog's transaction commits, so a crash leaves at most some bytes that the catalog
//! does not know of, and the next batch overwrites them.

mod identities;
mod objects;
mod rows;
mod segment;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use rusqlite::{Connection, Params, params};
use tieout_core::cause::Rejection;
use tieout_core::{Duration, WallTime, Window};

use self::identities::{Identities, Identity};
use self::rows::Rows;
pub use self::rows::{FailureText, schema};
pub use self::segment::Location;
use crate::database::Database;
use crate::layout::{CATALOG, FAILURES_FOLDER};
use crate::shared::{Garbage, Objects};
use crate::store::{is_blank, open_database, open_read_only};
use crate::{Error, Result, View, migrations};

const SEGMENT_BYTES: u64 = 256 << 20;
const SEGMENT_ROWS: usize = 1_500_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub rows: u64,
    pub payloads_dropped: u64,
}

/// A batch with the table's [`schema`], and its rows' identities. It is made without the store's lock.
pub struct Incoming {
    batch: RecordBatch,
    identities: Vec<Identity>,
}

impl Incoming {
    pub fn new(batch: RecordBatch) -> Result<Self> {
        Ok(Self { identities: Rows::new(&batch)?.identities(), batch })
    }

    /// Columns share their message's buffer, so each is counted by the part that it uses.
    pub fn bytes(&self) -> usize {
        self.batch.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok()).sum()
    }
}

pub struct Failures {
    folder: PathBuf,
    store: Mutex<Store>,
    waiting: Mutex<Vec<Waiter>>,
    /// Of a shared ledger, whose storage has the batches.
    shared: Option<Arc<Garbage>>,
}

type Waiter = (Vec<Incoming>, mpsc::Sender<Result<Vec<Stored>>>);

struct Store {
    catalog: Database,
    /// Loaded by the first batch, so that start-up does not wait for it.
    identities: Option<Identities>,
    /// The end of a batch whose commit failed. A crash may yet show that it reached the disk, so its bytes must stay.
    in_doubt: (i64, u64),
}

impl Failures {
    /// The caller holds the data folder's lock, through its `Ledger`. With `must_exist`, a store is not made anew.
    pub fn open(data_folder: &Path, must_exist: bool) -> Result<Self> {
        let folder = data_folder.join(FAILURES_FOLDER);
        Self::open_folder(folder.clone(), must_exist).map_err(|error| error.in_database(&folder.join(CATALOG)))
    }

    fn open_folder(folder: PathBuf, must_exist: bool) -> Result<Self> {
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        let catalog_file = folder.join(CATALOG);
        if is_blank(&catalog_file) && (must_exist || !segment::numbers(&folder)?.is_empty()) {
            return Err(Error::damaged(&catalog_file, "it is missing or empty"));
        }
        let catalog = open_database(&catalog_file, migrations::CATALOG)?;
        let segments: Vec<(i64, u64)> = View(&catalog).rows("SELECT segment, length FROM segments", [])?;
        for (number, length) in segments.iter().filter(|(_, length)| *length > 0) {
            segment::check_length(&folder, *number, *length)?;
        }
        Self::with_catalog(folder, catalog.into(), None)
    }

    pub(crate) fn shared(copy_folder: &Path, catalog: Database, garbage: Arc<Garbage>) -> Result<Self> {
        Self::with_catalog(copy_folder.join(FAILURES_FOLDER), catalog, Some(garbage))
    }

    fn with_catalog(folder: PathBuf, catalog: Database, shared: Option<Arc<Garbage>>) -> Result<Self> {
        // A crash can come between dropping a segment from the catalog and removing its files.
        for number in dropped_among(&catalog.connection, segment::numbers(&folder)?)? {
            segment::remove(&folder, number)?;
        }
        let store = Mutex::new(Store { catalog, identities: None, in_doubt: (0, 0) });
        Ok(Self { folder, waiting: Mutex::default(), store, shared })
    }

    fn objects(&self) -> Option<&Objects> {
        self.shared.as_ref().map(|garbage| &garbage.objects)
    }

    /// Lets go of the objects of segments that were dropped just before a crash.
    pub fn sweep_storage(&self) -> Result<()> {
        let Some(garbage) = &self.shared else { return Ok(()) };
        let listed = objects::segments(&garbage.objects)?;
        let dropped = dropped_among(&self.store.lock().catalog.connection, listed)?;
        garbage.add(dropped.into_iter().map(objects::segment_folder).collect())
    }

    /// Copies every batch to the storage of a shared ledger. It returns how many it copied, and how many were damaged.
    pub(crate) fn upload_all(&self, objects: &Objects) -> Result<(u64, u64)> {
        let catalog = &self.store.lock().catalog.connection;
        self.load_identities(catalog)?;
        let mut segments = segment_rows(catalog)?;
        let (mut count, mut damaged) = (0, 0);
        for (segment, _) in &segments {
            let batches = locations(catalog, "segment = ?", [segment])?;
            count += batches.len() as u64;
            damaged += objects::upload(&self.folder, objects, batches)?.len() as u64;
        }
        segments.pop();
        segments
            .into_iter()
            .try_for_each(|(segment, rows)| objects::upload_identities(&self.folder, objects, segment, rows))?;
        Ok((count - damaged, damaged))
    }

    /// Gives `take` each batch's location once a shared ledger's copy has it, unless its storage has lost it.
    fn each_fetched(&self, locations: &[Location], mut take: impl FnMut(Location) -> Result<()>) -> Result<()> {
        locations.chunks(objects::AT_ONCE).try_for_each(|some| {
            self.objects().map(|objects| objects::fetch(&self.folder, objects, some)).transpose()?;
            some.iter().try_for_each(|location| take(*location))
        })
    }

    fn read_stored(&self, location: Location) -> Result<RecordBatch> {
        segment::read(&self.folder, location).or_else(|error| {
            let damage = objects::fetch(&self.folder, self.objects().ok_or(error)?, &[location])?.pop();
            damage.map_or_else(|| segment::read(&self.folder, location), Err)
        })
    }

    /// Stores the rows that are not already held. When this returns `Ok` they are on disk. Whoever gets the lock stores
    /// the batches of all who are waiting for it, with one sync.
    pub fn put(&self, batches: Vec<Incoming>, quota: impl Fn(&str) -> u64, now: WallTime) -> Result<Vec<Stored>> {
        let (sender, answer) = mpsc::channel();
        self.waiting.lock().push((batches, sender));
        let store = &mut *self.store.lock();
        if let Ok(answer) = answer.try_recv() {
            return answer;
        }
        let group = std::mem::take(&mut *self.waiting.lock());
        let batches: Vec<_> = group.iter().flat_map(|(batches, _)| batches).collect();
        let mut stored =
            self.commit(store, &batches, quota, now).map_err(|error| error.in_database(&self.folder.join(CATALOG)));
        for (batches, sender) in &group {
            let _ = sender
                .send(stored.as_mut().map(|all| all.drain(..batches.len()).collect()).map_err(|error| error.clone()));
        }
        answer.try_recv().unwrap_or(Err(Error::Unavailable("the batch was dropped by a write that stopped".into())))
    }

    fn commit(
        &self,
        store: &mut Store,
        batches: &[&Incoming],
        quota: impl Fn(&str) -> u64,
        now: WallTime,
    ) -> Result<Vec<Stored>> {
        store.catalog.settle()?;
        // On an error that leaves them in doubt, the identities are not put back, and so are loaded again.
        let held = store.identities.take().filter(|held| !held.is_worn());
        let mut held = held.map_or_else(|| self.load_identities(&store.catalog.connection), Ok)?;
        let at = self.open_segment(&mut store.catalog, &mut held, now)?.max(store.in_doubt);
        let new =
            batches.iter().map(|batch| Ok((*batch, held.add_new(&batch.identities)?))).collect::<Result<Vec<_>>>()?;
        let stored = self.append(store, at, &new, quota, now);
        if stored.is_err() {
            // PostgreSQL may have these rows all the same.
            if self.shared.is_some() {
                return stored;
            }
            held.take_back(new.iter().flat_map(|(batch, rows)| rows.iter().map(|row| batch.identities[*row])));
        }
        store.identities = Some(held);
        stored
    }

    fn load_identities(&self, catalog: &Connection) -> Result<Identities> {
        let segments = segment_rows(catalog)?;
        if let Some((objects, (_, sealed))) = self.objects().zip(segments.split_last()) {
            objects::fetch_identities(&self.folder, objects, sealed)?;
        }
        Identities::load(&self.folder, &segments, |segment| {
            let mut identities = Vec::new();
            self.each_fetched(&locations(catalog, "segment = ?", [segment])?, |location| {
                match self.read_stored(location) {
                    // A read names it, and its rows are taken again if they are sent again.
                    Err(Error::Damaged { .. }) => {}
                    batch => identities.extend(Rows::new(&batch?)?.identities()),
                }
                Ok(())
            })?;
            Ok(identities)
        })
    }

    /// The segment to append to, and its length. Each holds at most a day, so that retention can drop it whole.
    fn open_segment(&self, catalog: &mut Database, held: &mut Identities, now: WallTime) -> Result<(i64, u64)> {
        let last = "SELECT segment, length, row_count, opened_at FROM segments ORDER BY segment DESC LIMIT 1";
        let last = View(&catalog.connection).rows::<(i64, u64, usize, i64)>(last, [])?.pop();
        if let Some((segment, length, rows, opened_at)) = last {
            // A new leader fetches each batch of the open segment before it takes any.
            let longest = if self.shared.is_some() { Duration::hours(1) } else { Duration::days(1) };
            if length < SEGMENT_BYTES && rows < SEGMENT_ROWS && now - WallTime(opened_at) < longest {
                return Ok((segment, length));
            }
            held.seal(segment)?;
            self.objects()
                .map(|objects| objects::upload_identities(&self.folder, objects, segment, rows))
                .transpose()?;
        }
        catalog.write(|catalog| {
            catalog.execute("INSERT INTO segments VALUES (NULL, ?1, ?1, 0, 0)", [now.0])?;
            Ok((catalog.last_insert_rowid(), 0))
        })
    }

    /// `new` has each batch, and its rows that are to be stored.
    fn append(
        &self,
        store: &mut Store,
        (segment, end): (i64, u64),
        new: &[(&Incoming, Vec<usize>)],
        quota: impl Fn(&str) -> u64,
        now: WallTime,
    ) -> Result<Vec<Stored>> {
        let count: usize = new.iter().map(|(_, rows)| rows.len()).sum();
        if count == 0 {
            return Ok(vec![Stored::default(); new.len()]);
        }
        let mut synced_end = None;
        let stored = store.catalog.write(|transaction| {
            let mut writer = segment::Writer::open(&self.folder, segment, end)?;
            let write = |(incoming, rows): &(&Incoming, Vec<usize>)| {
                write_rows(transaction, &mut writer, &incoming.batch, rows, &quota)
            };
            let stored = new.iter().map(write).collect::<Result<_>>()?;
            match self.objects() {
                Some(objects) => objects::upload(&self.folder, objects, writer.written)?.pop().map_or(Ok(()), Err)?,
                None => synced_end = writer.sync().map(|()| Some(writer.end))?,
            }
            let extend = "UPDATE segments SET length = ?, row_count = row_count + ?, written_at = max(written_at, ?) \
                          WHERE segment = ?";
            transaction.prepare_cached(extend)?.execute(params![writer.end, count, now.0, segment])?;
            Ok(stored)
        });
        if let (Err(Error::Unavailable(_)), Some(end)) = (&stored, synced_end) {
            store.in_doubt = (segment, end);
        }
        stored
    }

    /// Reads everything but a shared ledger's storage. A damaged catalog is an error; each damaged segment goes to `report`.
    pub fn inspect(&self, mut report: impl FnMut(Error)) -> Result<()> {
        let file = self.folder.join(CATALOG);
        let catalog = open_read_only(&file)?;
        View(&catalog).check_pages().map_err(|error| error.in_database(&file))?;
        if self.shared.is_some() {
            return Ok(());
        }
        for (segment,) in View(&catalog).rows::<(i64,)>("SELECT segment FROM segments", [])? {
            let mut errors =
                locations(&catalog, "segment = ?", [segment])?.into_iter().filter_map(|at| self.read(at).err());
            if let Some(damage @ Error::Damaged { .. }) = errors.next() {
                report(damage);
            }
        }
        Ok(())
    }

    pub fn bytes(&self) -> Result<u64> {
        let lengths = View(&self.store.lock().catalog.connection).rows::<(u64,)>("SELECT length FROM segments", [])?;
        Ok(lengths.iter().map(|(length,)| length).sum())
    }

    /// How many failures each check has ever had.
    pub fn counts(&self) -> Result<HashMap<String, u64>> {
        let rows = View(&self.store.lock().catalog.connection).rows("SELECT check_name, rows_ever FROM usage", [])?;
        Ok(rows.into_iter().collect())
    }

    /// A number that grows whenever the check gains a failure.
    pub fn generation(&self, check: &str) -> Result<i64> {
        let store = self.store.lock();
        let rows: Vec<(i64,)> =
            View(&store.catalog.connection).rows("SELECT last_batch FROM usage WHERE check_name = ?", [check])?;
        Ok(rows.first().map_or(0, |row| row.0))
    }

    /// The batches that may hold rows of `check` whose event time, or else time of arrival, is in `range`; oldest first.
    pub fn locate(&self, check: Option<&str>, range: Option<Window>) -> Result<Vec<Location>> {
        let (from, to) = range.map_or((i64::MIN, i64::MAX), |range| (range.start.0, range.end.0));
        let of_check = if check.is_some() { "check_name = ?1" } else { "?1 IS NULL" };
        let condition = format!("{of_check} AND last_time >= ?2 AND first_time < ?3");
        locations(&self.store.lock().catalog.connection, &condition, params![check, from, to])
    }

    /// No rows, if retention has dropped the batch since it was located.
    pub fn read(&self, location: Location) -> Result<RecordBatch> {
        segment::read(&self.folder, location).or_else(|_| {
            let is_dropped =
                locations(&self.store.lock().catalog.connection, "segment = ?", [location.segment])?.is_empty();
            if is_dropped { Ok(RecordBatch::new_empty(schema())) } else { self.read_stored(location) }
        })
    }

    /// The latest failure in `range` of each key that `wants` accepts, with the reason that `tell` makes of its text.
    pub fn rejections(
        &self,
        check: &str,
        range: Window,
        wants: impl Fn(&str) -> bool,
        tell: impl Fn(FailureText<'_>) -> String,
    ) -> Result<HashMap<String, Rejection>> {
        let mut found = HashMap::new();
        self.each_fetched(&self.locate(Some(check), Some(range))?, |location| {
            found.extend(Rows::new(&self.read(location)?)?.rejections(range, &wants, &tell));
            Ok(())
        })?;
        Ok(found)
    }

    /// Drops the oldest segment that all arrived before `before`, and has no row of a `needed` check and range.
    pub fn expire(&self, before: WallTime, needed: &[(String, Window)]) -> Result<()> {
        let store = &mut *self.store.lock();
        let dropped = store.catalog.write(|catalog| drop_oldest_segment(catalog, before, needed));
        let Some(segment) = dropped.inspect_err(|_| store.identities = None)? else { return Ok(()) };
        store.identities.take_if(|held| !held.forget(segment));
        segment::remove(&self.folder, segment)?;
        self.shared.as_ref().map_or(Ok(()), |garbage| garbage.add(vec![objects::segment_folder(segment)]))
    }
}

fn drop_oldest_segment(catalog: &Connection, before: WallTime, needed: &[(String, Window)]) -> Result<Option<i64>> {
    let old = "SELECT segment FROM segments WHERE written_at < ? ORDER BY segment";
    let mut old: Vec<(i64,)> = View(catalog).rows(old, [before.0])?;
    for (check, range) in needed {
        if old.is_empty() {
            break;
        }
        let sql = "SELECT DISTINCT segment FROM batches WHERE check_name = ? AND last_time >= ? AND first_time < ?";
        let held: Vec<(i64,)> = View(catalog).rows(sql, params![check, range.start.0, range.end.0])?;
        old.retain(|segment| !held.contains(segment));
    }
    let Some(&(segment,)) = old.first() else { return Ok(None) };
    catalog.execute(
        "UPDATE usage SET payload_bytes = payload_bytes - (SELECT coalesce(sum(payload_bytes), 0) FROM batches \
         WHERE batches.check_name = usage.check_name AND segment = ?)",
        [segment],
    )?;
    for table in ["batches", "segments"] {
        catalog.execute(&format!("DELETE FROM {table} WHERE segment = ?"), [segment])?;
    }
    Ok(Some(segment))
}

/// Those of these segments that the catalog once had, and has no more.
fn dropped_among(catalog: &Connection, mut numbers: Vec<i64>) -> Result<Vec<i64>> {
    let last: Vec<(i64,)> = View(catalog).rows("SELECT seq FROM sqlite_sequence WHERE name = 'segments'", [])?;
    let segments = segment_rows(catalog)?;
    numbers.retain(|number| Some(&(*number,)) <= last.first() && segments.iter().all(|(held, _)| held != number));
    Ok(numbers)
}

/// Each segment and its count of rows, oldest first.
fn segment_rows(catalog: &Connection) -> Result<Vec<(i64, usize)>> {
    View(catalog).rows("SELECT segment, row_count FROM segments ORDER BY segment", [])
}

/// Makes whole segment files in `folder`, from a shared ledger's storage.
pub(crate) fn download_all(folder: &Path, catalog: View<'_>, objects: &Objects) -> Result<()> {
    segment_rows(catalog.0)?.into_iter().try_for_each(|(segment, _)| {
        objects::fetch(folder, objects, &locations(catalog.0, "segment = ?", [segment])?)?.pop().map_or(Ok(()), Err)
    })
}

/// Writes one stored batch for each check among these rows.
fn write_rows(
    catalog: &Connection,
    writer: &mut segment::Writer,
    batch: &RecordBatch,
    new: &[usize],
    quota: &impl Fn(&str) -> u64,
) -> Result<Stored> {
    let rows = Rows::new(batch)?;
    let mut payloads_dropped = 0;
    let mut by_check: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for run in new.chunk_by(|a, b| rows.check(*a) == rows.check(*b)) {
        by_check.entry(rows.check(run[0])).or_default().extend(run);
    }
    for (check, new) in by_check {
        let used: Vec<(u64,)> = View(catalog).rows("SELECT payload_bytes FROM usage WHERE check_name = ?", [check])?;
        let part = rows.take(&new, quota(check).saturating_sub(used.first().map_or(0, |used| used.0)))?;
        let at = writer.append(&part.batch)?;
        let first = part.first_time;
        let last = part.last_time;
        let payload_bytes = part.payload_bytes;
        let batch_id = catalog
            .prepare_cached("INSERT INTO batches VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .insert(params![check, at.segment, at.offset, at.length, at.checksum, first, last, payload_bytes])?;
        let usage = "INSERT INTO usage VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE \
                     SET payload_bytes = payload_bytes + ?2, last_batch = ?3, rows_ever = rows_ever + ?4";
        catalog.prepare_cached(usage)?.execute(params![check, payload_bytes, batch_id, new.len()])?;
        payloads_dropped += part.payloads_dropped;
    }
    Ok(Stored { rows: new.len() as u64, payloads_dropped })
}

fn locations(catalog: &Connection, condition: &str, parameters: impl Params) -> Result<Vec<Location>> {
    let sql = format!("SELECT segment, offset, length, checksum FROM batches WHERE {condition} ORDER BY batch_id");
    let location = |(segment, offset, length, checksum)| Location { segment, offset, length, checksum };
    Ok(View(catalog).rows(&sql, parameters)?.into_iter().map(location).collect())
}

/// The segments of a catalog, from the data folder, with their lengths.
pub(crate) fn files(catalog: View<'_>) -> Result<Vec<(PathBuf, u64)>> {
    let segments = catalog.rows("SELECT segment, length FROM segments WHERE length > 0", [])?;
    Ok(segments
        .into_iter()
        .map(|(number, length)| (segment::path(Path::new(FAILURES_FOLDER), number), length))
        .collect())
}

#[cfg(test)]
pub(crate) mod tests;
