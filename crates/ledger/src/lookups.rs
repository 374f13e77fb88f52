//! The reads that the service makes beside the scheduler's: for replies, replays, masks and the care of the data folder.

use std::ops::Range;

use rusqlite::params;
use serde_json::from_str;
use tieout_core::comparison::{Kept, SavedPart};
use tieout_core::difference::Difference;
use tieout_core::{EventTime, Rule};

use crate::records::{Run, SavedFile};
use crate::{Result, View};

impl View<'_> {
    /// The first `limit` keys that differ now, taking those whose rows were stored first.
    pub fn open_differences(self, check: &str, start: EventTime, limit: usize) -> Result<Vec<Difference>> {
        let sql = "SELECT body FROM differences WHERE check_name = ? AND window_start = ? AND open \
                   ORDER BY coalesce(body ->> '$.finding.source.json', body ->> '$.finding.target.json') IS NULL, id \
                   LIMIT ?";
        self.bodies(sql, params![check, start.0, limit])
    }

    /// The ids of the keys that the target lacked in the window's last run: the first `limit` that come `after` an id.
    pub fn awaited_ids(self, check: &str, start: EventTime, after: &str, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT id FROM differences WHERE check_name = ? AND window_start = ? AND id > ? AND awaited \
                   ORDER BY id LIMIT ?";
        Ok(self.rows::<(String,)>(sql, params![check, start.0, after, limit])?.into_iter().map(|(id,)| id).collect())
    }

    /// Gives `take` each state that history has of the window's differences from before `run` was recorded, oldest first.
    pub fn each_difference_before(self, run: &Run, mut take: impl FnMut(Difference)) -> Result<()> {
        let sql = "SELECT body FROM plain_history WHERE check_name = ? AND window_start = ? AND kind = 'differences' \
                   AND sequence < coalesce(?, (SELECT sequence FROM runs WHERE run_id = ?)) ORDER BY sequence";
        let mut statement = self.0.prepare_cached(sql)?;
        let mut records = statement.query(params![run.check, run.window.start.0, run.first_record, run.id])?;
        while let Some(record) = records.next()? {
            from_str::<Vec<Difference>>(&record.get::<_, String>(0)?)?.into_iter().for_each(&mut take);
        }
        Ok(())
    }

    /// The ids between which are all of the runs that have files or tags.
    pub fn runs_with_data(self) -> Result<Range<i64>> {
        let sql = "SELECT min(run_id), max(run_id) FROM runs INDEXED BY runs_with_data WHERE data <> 'gone'";
        let (first, last): (Option<i64>, Option<i64>) = self.0.query_row(sql, [], |row| row.try_into())?;
        Ok(first.zip(last).map_or(0..0, |(first, last)| first..last + 1))
    }

    /// No later run kept its rows by a tag.
    pub fn last_tagged_run(self) -> Result<i64> {
        Ok(self.0.query_row("SELECT value FROM counters WHERE name = 'last_tagged_run'", [], |row| row.get(0))?)
    }

    /// Of the runs in `ids` whose rows are kept, those that have a tag or once had.
    pub fn tagged_runs(self, ids: Range<i64>) -> Result<Vec<Run>> {
        let sql = "SELECT body FROM plain_runs WHERE run_id >= ? AND run_id < ? AND +data = 'kept' \
                   AND coalesce(body -> '$.source.kept.tag', body -> '$.target.kept.tag', \
                   body -> '$.source.former_tag', body -> '$.target.former_tag') IS NOT NULL ORDER BY run_id";
        self.bodies(sql, [ids.start, ids.end])
    }

    /// Runs whose files and tags are still to be removed.
    pub fn released_runs(self, limit: usize) -> Result<Vec<Run>> {
        self.bodies("SELECT body FROM plain_runs WHERE data <> 'gone' AND data = 'released' LIMIT ?", [limit])
    }

    /// Every file of saved rows that a run in `ids` refers to.
    pub fn each_saved_file(self, ids: Range<i64>, mut take: impl FnMut(SavedFile)) -> Result<()> {
        let sql = "SELECT run_id, data = 'kept', body ->> '$.source.kept', body ->> '$.target.kept' \
                   FROM plain_runs WHERE run_id >= ? AND run_id < ? AND +data <> 'gone'";
        let mut statement = self.0.prepare(sql)?;
        let mut runs = statement.query([ids.start, ids.end])?;
        while let Some(run) = runs.next()? {
            let (run_id, is_kept, source, target): (_, _, Option<String>, _) = run.try_into()?;
            for kept in [source, target].into_iter().flatten() {
                for SavedPart { file, bytes, .. } in from_str::<Kept>(&kept)?.files() {
                    take(SavedFile { run_id, is_kept, name: file.clone(), bytes: *bytes });
                }
            }
        }
        Ok(())
    }

    /// The size of the files that runs refer to.
    pub fn saved_bytes(self) -> Result<u64> {
        Ok(self
            .rows::<(u64,)>("SELECT value FROM counters WHERE name = 'saved_bytes'", [])?
            .first()
            .map_or(0, |bytes| bytes.0))
    }

    /// The size of the ledger itself, without its write-ahead log.
    pub fn bytes(self) -> Result<u64> {
        Ok(self.0.query_row("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", [], |row| {
            row.get(0)
        })?)
    }

    pub fn mask_key(self) -> Result<[u8; 32]> {
        Ok(self.0.query_row("SELECT bytes FROM mask_key", [], |row| row.get(0))?)
    }

    /// Every version of the check's rule, in the order that they were first loaded.
    pub fn rules(self, check: &str) -> Result<Vec<Rule>> {
        self.bodies("SELECT body FROM rules WHERE check_name = ? ORDER BY sequence", [check])
    }

    /// When the oldest record that is still held was made.
    pub fn first_recorded_at(self) -> Result<Option<i64>> {
        let rows: Vec<(i64,)> = self.rows("SELECT recorded_at FROM history ORDER BY sequence LIMIT 1", [])?;
        Ok(rows.first().map(|(at,)| *at))
    }
}
