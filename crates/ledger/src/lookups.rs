//! The reads that the service makes beside the scheduler's: for replies, replays, masks and the care of the data folder.

use std::collections::BTreeMap;
use std::path::Path;

use rusqlite::params;
use serde_json::from_str;
use tieout_core::difference::Difference;
use tieout_core::incident::Incident;
use tieout_core::{EventTime, Rule};

use crate::layout::LEDGER_FILE;
use crate::records::{Run, SavedFile};
use crate::{Error, Result, View};

impl View<'_> {
    /// The first `limit` keys that differ now, taking those whose rows were stored first.
    pub fn open_differences(self, check: &str, start: EventTime, limit: usize) -> Result<Vec<Difference>> {
        let sql = "SELECT body FROM differences WHERE check_name = ? AND window_start = ? AND open \
                   ORDER BY coalesce(body ->> '$.finding.source.json', body ->> '$.finding.target.json') IS NULL, id \
                   LIMIT ?";
        self.bodies(sql, params![check, start.0, limit])
    }

    /// A window's differences as history had them when `run` was recorded.
    pub fn differences_as_of(self, run: &Run) -> Result<Vec<Difference>> {
        let sql = "SELECT body FROM plain_history WHERE check_name = ? AND window_start = ? AND kind = 'differences' \
                   AND sequence < (SELECT sequence FROM runs WHERE run_id = ?) ORDER BY sequence";
        let mut statement = self.0.prepare_cached(sql)?;
        let mut records = statement.query(params![run.check, run.window.start.0, run.id])?;
        let mut latest = BTreeMap::new();
        while let Some(record) = records.next()? {
            let chunk: Vec<Difference> = from_str(&record.get::<_, String>(0)?)?;
            latest.extend(chunk.into_iter().map(|difference| (difference.id.clone(), difference)));
        }
        Ok(latest.into_values().collect())
    }

    /// Runs whose files and tags are still to be removed.
    pub fn released_runs(self, limit: usize) -> Result<Vec<Run>> {
        self.bodies("SELECT body FROM plain_runs WHERE data <> 'gone' AND data = 'released' LIMIT ?", [limit])
    }

    /// Every file of saved rows that a run refers to.
    pub fn each_saved_file(self, mut take: impl FnMut(SavedFile)) -> Result<()> {
        let sql = "SELECT run_id, data = 'kept', body ->> '$.source.kept.saved.file', body ->> '$.source.kept.saved.bytes', \
                   body ->> '$.target.kept.saved.file', body ->> '$.target.kept.saved.bytes' \
                   FROM plain_runs WHERE data <> 'gone'";
        let mut statement = self.0.prepare(sql)?;
        let mut runs = statement.query([])?;
        while let Some(run) = runs.next()? {
            for column in [2, 4] {
                if let Some(name) = run.get(column)? {
                    take(SavedFile { run_id: run.get(0)?, is_kept: run.get(1)?, name, bytes: run.get(column + 1)? });
                }
            }
        }
        Ok(())
    }

    /// Reads the whole database.
    pub fn check_pages(self) -> Result<()> {
        match self.0.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
            verdict if verdict == "ok" => Ok(()),
            fault => Err(Error::damaged(Path::new(LEDGER_FILE), fault.replace('\n', " "))),
        }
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

    pub fn open_incidents(self) -> Result<Vec<Incident>> {
        self.bodies("SELECT body FROM incidents INDEXED BY open_incidents WHERE open ORDER BY incident_id", [])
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
