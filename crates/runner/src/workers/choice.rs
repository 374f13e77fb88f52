//! Decides what is sent to workers. Nothing says beforehand how many rows a window has, so every read begins on the coordinator, and
//! starts again on the workers once a side turns out to be large. A small window thus costs nothing more than without them.

use tieout_connectors::Ticket;
use tieout_core::summary::counted;
use tieout_core::{PerSide, SideName};
use tieout_engine::{Listing, Report, Table, steps_of};

use super::Workers;
use super::tasks::{PinnedTable, Source, describe_columns};
use crate::error::{Error, Result};
use crate::holding::Held;
use crate::pipeline::{Plan, Stopped};
use crate::runner::Job;
use crate::saved::{SaveError, SavedFile, SavedFiles};
use crate::sides::cannot_be_read;

const NOT_ROW_BY_ROW: &str =
    "a change log, a `group_by` or a comparison with no key needs all of a side's rows in one place";
const NO_SLOT: &str = "a connection's `max_concurrency` left no slot for a worker";

/// A side that workers may read for as long as this is kept.
struct Lent {
    ticket: Ticket,
    table: PinnedTable,
}

impl Plan<'_> {
    fn workers(&self) -> Option<&Workers> {
        self.sides.job.runner.workers.as_deref()
    }

    /// `with_shape` is for when they would go on to compare it.
    async fn why_read_here(&self, side: SideName, with_shape: bool) -> Result<Option<&'static str>> {
        if let Some(why) = self.sides.each[side].pinned.why_not_shared() {
            return Ok(Some(why));
        }
        let shape = with_shape.then_some((&self.rows_pairing, side));
        Ok((!self.sides.job.engine.goes_row_by_row(self.rows[side].clone(), shape).await?).then_some(NOT_ROW_BY_ROW))
    }

    async fn lend(&self, side: SideName, workers: &Workers) -> Result<Option<Lent>> {
        let (job, settings) = (self.sides.job, self.sides.job.rule.side(side));
        // A server is not sent a condition on an expression, so each reader would ask it for the whole window.
        let has_stored_time = settings.time.as_ref().is_some_and(|time| !settings.columns.contains_key(time));
        let readers =
            if has_stored_time && self.sides.each[side].pinned.is_queried() { workers.live().await?.len() } else { 1 };
        let Some(ticket) = self.sides.each[side].pinned.ticket(readers).await.map_err(cannot_be_read(side))? else {
            return Ok(None);
        };
        let table = PinnedTable {
            side,
            connection: job.connection(side)?.settings.clone(),
            timeout: job.time_limit()?,
            table: settings.table.clone(),
            ticket: ticket.text.clone(),
            ranges: None,
            steps: steps_of(&self.rows[side]),
            columns: describe_columns(&self.rows[side].schema()),
        };
        Ok(Some(Lent { ticket, table }))
    }

    fn source(&self, Lent { ticket, table }: &Lent, tasks: usize) -> tieout_engine::Result<Source> {
        let Job { engine, rule, .. } = self.sides.job;
        let mut table = table.clone();
        if !ticket.slots.is_empty() {
            let (schema, readers) = (self.tables[table.side].schema(), ticket.slots.len().min(tasks));
            table.ranges = Some(engine.time_ranges((rule, table.side), schema, self.window, readers)?);
        }
        Ok(Source::Pinned(Box::new(table)))
    }

    /// Compares on this machine. With a reason `why_here`, it does so however large the window is.
    async fn compare_here(
        &self,
        rows: PerSide<Table>,
        listing: Listing,
        why_here: Option<&str>,
    ) -> tieout_engine::Result<Report> {
        let above = self.workers().map_or(u64::MAX, |workers| workers.above_rows);
        let engine = self.sides.job.engine.giving_up_after(if why_here.is_some() { u64::MAX } else { above });
        let mut report = engine.compare(&self.rows_pairing, rows, listing).await?;
        let is_large = report.comparison.source_rows.max(report.comparison.target_rows) > above;
        report
            .comparison
            .notes
            .extend(why_here.filter(|_| is_large).map(|why| format!("not compared by workers: {why}")));
        Ok(report)
    }

    async fn compare_there(
        &self,
        workers: &Workers,
        listing: Listing,
        sources: impl Fn(SideName, usize) -> tieout_engine::Result<Source>,
    ) -> tieout_engine::Result<Report> {
        let (mut report, count) =
            workers.compare(self.sides.job.engine, (&self.rows_pairing, listing), sources).await?;
        report.comparison.notes.push(format!("compared by {}", counted(count as u64, "worker")));
        Ok(report)
    }

    /// Compares the rows as they are read, and keeps none.
    pub async fn compare_unsaved(&self, listing: Listing) -> Result<Report, Stopped> {
        let mut why_here = None;
        for side in SideName::BOTH.into_iter().filter(|_| self.workers().is_some()) {
            why_here = why_here.or(self.why_read_here(side, true).await?);
        }
        if let Some(workers) = self.workers().filter(|_| self.sides.is_large && why_here.is_none()) {
            let lent = (self.lend(SideName::Source, workers).await?, self.lend(SideName::Target, workers).await?);
            if let (Some(source), Some(target)) = lent {
                let lent = PerSide { source, target };
                let compared =
                    self.compare_there(workers, listing, |side, tasks| self.source(&lent[side], tasks)).await;
                return Ok(self.conclude(compared).await?);
            }
            why_here = Some(NO_SLOT);
        }
        match self.compare_here(self.rows.clone(), listing, why_here).await {
            Err(tieout_engine::Error::TooLarge) => Err(Stopped::TooLarge),
            compared => Ok(self.conclude(compared).await?),
        }
    }

    /// Reads and saves all of a side's rows, and counts them.
    pub async fn save_side(&self, side: SideName, saved: &SavedFiles) -> Result<(SavedFile, u64), Stopped> {
        let Job { runner, engine, .. } = self.sides.job;
        let mut most_rows = u64::MAX;
        if let Some((workers, storage)) = self.workers().zip(saved.storage_address())
            && self.why_read_here(side, false).await?.is_none()
        {
            if !self.sides.is_large {
                most_rows = workers.above_rows;
            } else if let Some(lent) = self.lend(side, workers).await? {
                let place = (storage, || saved.new_stem(runner, side));
                let saving = workers.save(engine, place, |tasks| self.source(&lent, tasks));
                let (parts, rows) = saving.await.map_err(|error| self.stopped_by(side, error))?;
                return Ok((saved.adopt(parts), rows));
            }
        }
        let saving = saved.save(runner, side, std::slice::from_ref(&self.rows[side]), most_rows);
        saving.await.map_err(|error| match error {
            SaveError::Rows(tieout_engine::Error::TooLarge) => Stopped::TooLarge,
            SaveError::Rows(error) => self.stopped_by(side, error),
            disk => Error::from(disk).into(),
        })
    }

    /// Workers can compare the saved rows of any side, whoever read them.
    pub async fn compare_saved(&self, held: &PerSide<Held>, saved: &SavedFiles, listing: Listing) -> Result<Report> {
        let (engine, rows) = (self.sides.job.engine, held.as_ref().map(|held| held.rows.clone()));
        let Some((workers, storage)) = self.workers().zip(saved.storage_address()) else {
            return self.conclude(engine.compare(&self.rows_pairing, rows, listing).await).await;
        };
        let mut why_here = None;
        for side in SideName::BOTH {
            let is_row_by_row = engine.goes_row_by_row(rows[side].clone(), Some((&self.rows_pairing, side))).await?;
            why_here = why_here.or((!is_row_by_row).then_some(NOT_ROW_BY_ROW));
        }
        if !self.sides.is_large || why_here.is_some() {
            match self.compare_here(rows, listing, why_here).await {
                Err(tieout_engine::Error::TooLarge) => {}
                compared => return self.conclude(compared).await,
            }
        }
        futures::try_join!(held.source.file.publish(), held.target.file.publish())?;
        let source = |side: SideName, _| {
            let files = held[side].file.files().iter().map(|part| part.file.clone()).collect();
            Ok(Source::Saved { storage: storage.to_owned(), files })
        };
        self.conclude(self.compare_there(workers, listing, source).await).await
    }
}
