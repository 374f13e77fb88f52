//! Gets a side's rows into a saved file, reading as little as the run's depth allows. A side that has not changed keeps its file,
//! one in which a few rows have changed has those put in, and any other is read whole.

use std::collections::HashSet;

use sha2::{Digest, Sha256};
use tieout_core::comparison::Kept;
use tieout_core::reading::{Census, Depth, Mark};
use tieout_core::{Duration, SideName, Window};
use tieout_engine::{CensusRequest, EdgeRows, RowKey, Table};
use tieout_scheduler::RunTask;

use crate::error::{Error, Result};
use crate::pipeline::{Plan, Stopped, schemas};
use crate::runner::Job;
use crate::saved::{SaveError, SavedFile, SavedFiles};
use crate::sides::{PinnedSide, cannot_be_read};

/// One side of one run.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub plan: &'a Plan<'a>,
    pub task: &'a RunTask,
    pub depth: Depth,
    pub saved: &'a SavedFiles,
    pub side: SideName,
}

/// What has happened to a side since its rows were saved.
pub struct News {
    change: Change,
    /// How the side stands now.
    mark: Mark,
    /// How it stands as far as this run will know, if it is not read whole; and whether that may miss a change.
    pub partial: (Mark, bool),
    request: Option<CensusRequest>,
    /// A glance has not asked about edits, so a row may be newer than its saved copy.
    may_hide_edits: bool,
}

enum Change {
    Nothing,
    /// Only rows with at least this version have changed, if the proof holds for them.
    Since(i64, RowKey, Proof),
    Unknown,
}

enum Proof {
    /// They make the first census into the second.
    Census(Census, Census),
    /// They include all of these keys.
    Keys(HashSet<String>),
}

pub struct Held {
    pub rows: Table,
    pub file: SavedFile,
    pub mark: Mark,
    /// A change that counts and versions do not show may have been missed.
    pub is_light: bool,
}

fn digest(text: &str) -> u64 {
    Sha256::digest(text).first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

impl News {
    pub fn is_nothing(&self) -> bool {
        matches!(self.change, Change::Nothing)
    }
}

impl<'a> Holder<'a> {
    fn pinned(self) -> &'a PinnedSide<'a> {
        &self.plan.sides.each[self.side]
    }

    /// Where a side rounds its times, a row of the window can be just outside it.
    fn range(self) -> Result<Window> {
        let Job { engine, rule, .. } = self.plan.sides.job;
        Ok(self.task.window.widened(Duration::seconds(engine.has_edges(rule, &schemas(&self.plan.tables))?.into())))
    }

    fn layout(self) -> u64 {
        let Self { plan, side, .. } = self;
        let schema = plan.rows[side].schema();
        let columns: Vec<_> =
            schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).collect();
        let edges = plan.edges.as_ref().filter(|_| side == SideName::Target).map(EdgeRows::describe);
        let connection = plan.sides.job.connection_name(side);
        digest(&format!("{:?}", (connection, columns, &plan.masked_by[side], plan.columns[side].left_out(), edges)))
    }

    pub fn earlier_file(self) -> Option<&'a Kept> {
        self.task.previous_run()?.data_version(self.side)?.kept.as_ref().filter(|kept| !kept.files().is_empty())
    }

    async fn earlier_rows(self, verifies: bool) -> Option<Table> {
        let Job { runner, rule, .. } = self.plan.sides.job;
        runner
            .reopen(self.saved, self.task.previous_run()?, rule, self.side, verifies)
            .await
            .ok()
            .map(|rows| rows.table)
    }

    async fn census(self, request: &CensusRequest) -> Result<Option<Census>> {
        let asking = self.pinned().pinned.census(&request.filters, request.version_column.as_deref());
        asking.await.map_err(cannot_be_read(self.side))
    }

    /// Asks the side what has changed, in the cheapest way that it has.
    pub async fn ask(self) -> Result<News> {
        let Job { engine, rule, .. } = self.plan.sides.job;
        let pinned = &self.pinned().pinned;
        let request = match pinned.is_queried() {
            true => engine.census_request(rule, self.side, self.plan.tables[self.side].clone(), self.range()?).await?,
            false => None,
        };
        let mark = Mark {
            layout: self.layout(),
            version: pinned.version().as_deref().map(digest),
            commit: pinned.snapshot(),
            is_unsettled: request.as_ref().is_some_and(|request| request.version_tick > Duration::ZERO),
            census: None,
            is_exact: true,
        };
        let mut news =
            News { change: Change::Unknown, partial: (mark.clone(), true), mark, request, may_hide_edits: false };
        let is_usable = |then: &&Mark| {
            let is_enough = self.depth.is_light() || self.depth == Depth::Exact && then.is_exact;
            is_enough && then.layout == news.mark.layout && self.earlier_file().is_some()
        };
        let Some(then) = self.task.marks[self.side].as_ref().filter(is_usable) else { return Ok(news) };
        let is_swept = rule.side(self.side).version.is_some();
        if then.version.is_some() && then.version == news.mark.version {
            (news.change, news.partial) = (Change::Nothing, (then.clone(), !then.is_exact));
        } else if self.depth == Depth::Glance && is_swept && self.pinned().followed_key().is_some() {
            (news.change, news.partial) = (Change::Nothing, (then.clone(), true));
            news.may_hide_edits = true;
        } else if let Some(key) = self.pinned().followed_key() {
            self.ask_commits(then, &key, &mut news).await?;
        } else if self.depth.is_light() {
            self.ask_census(then, &mut news).await?;
        }
        Ok(news)
    }

    /// For when the other side has changed. Against saved rows, an edit that has reached both sides would look like a difference.
    pub async fn ask_about_edits(self, news: News) -> Result<News> {
        match news.may_hide_edits {
            true => Self { depth: Depth::Changes, ..self }.ask().await,
            false => Ok(news),
        }
    }

    async fn ask_commits(self, then: &Mark, key: &[String], news: &mut News) -> Result<()> {
        let Self { plan, side, .. } = self;
        let Job { engine, rule, .. } = plan.sides.job;
        let masked = plan.sides.job.masked_columns();
        if !key.iter().all(|name| plan.columns[side].is_kept(name) && !masked.has_column(side, name)) {
            return Ok(());
        }
        // A sweep goes by the times of the rows that were written, so it does not see one that has left this window.
        let swept = self.task.news.and_then(|news| news[side]).filter(|_| self.depth.is_light());
        let since = then.commit.max(swept);
        let is_exact = then.is_exact && since == then.commit;
        let Some(written) = self.pinned().written_since(since, &plan.tables[side]).await? else { return Ok(()) };
        let Some(earlier) = self.earlier_rows(false).await else { return Ok(()) };
        let key = RowKey::of_columns(key);
        // If that cannot be told, the whole read that follows says what is wrong, if anything still is.
        news.change = match engine.touched((rule, side), written, earlier, &key, self.range()?).await.ok().flatten() {
            Some(touched) if touched.keys.is_empty() => Change::Nothing,
            Some(touched) if let Some(oldest) = touched.oldest_version => {
                Change::Since(oldest, key, Proof::Keys(touched.keys))
            }
            _ => Change::Unknown,
        };
        news.partial = (Mark { is_exact, ..news.mark.clone() }, !is_exact);
        Ok(())
    }

    async fn ask_census(self, then: &Mark, news: &mut News) -> Result<()> {
        // A count alone sees no edit, which is too little during `watch`.
        let is_enough = |request: &&CensusRequest| request.version_column.is_some() || self.depth == Depth::Glance;
        let (Some(request), Some(before)) = (news.request.as_ref().filter(is_enough), then.census) else {
            return Ok(());
        };
        let Some(now) = self.census(request).await? else { return Ok(()) };
        news.change = match before.newest_version {
            _ if now == before && (!then.is_unsettled || now.rows == 0) => Change::Nothing,
            Some(newest) if now.rows >= before.rows => {
                Change::Since(newest, RowKey::of_rule(&self.plan.rows_pairing, self.side), Proof::Census(before, now))
            }
            _ => Change::Unknown,
        };
        let has_version = self.plan.sides.job.rule.side(self.side).version.is_some();
        news.may_hide_edits = has_version && request.version_column.is_none();
        news.mark.census = Some(now);
        news.mark.is_unsettled &= now != before || request.version_tick > Duration::seconds(1);
        news.partial = (Mark { is_exact: false, ..news.mark.clone() }, true);
        Ok(())
    }

    /// What is compared is what was saved, so that a replay and the gate see exactly these rows.
    pub async fn hold(self, news: News) -> Result<Held, Stopped> {
        let Job { runner, engine, rule, .. } = self.plan.sides.job;
        let pinned = self.pinned();
        let partial = match (&news.change, self.earlier_file()) {
            (Change::Nothing, Some(kept)) => self.saved.link(runner, self.side, kept).await.ok(),
            (Change::Since(oldest, key, proof), _) => self.patch(*oldest, key, proof).await?,
            _ => None,
        };
        if let Some(file) = partial {
            pinned.pinned.finish_reading();
            let (mark, is_light) = news.partial;
            return Ok(Held { rows: file.open().await?, file, mark, is_light });
        }

        let mut mark = news.mark;
        let settings = rule.side(self.side);
        let request = news.request.filter(|_| mark.census.is_none());
        // Otherwise the saved rows are just those that the server would count, which spares it a second visit to each.
        let has_other_rows = settings.filter.is_some()
            || settings.partition.is_some()
            || rule.sample.is_some()
            || self.range()? != self.task.window;
        if let Some(request) = request.as_ref().filter(|_| has_other_rows) {
            mark.census = self.census(request).await?;
        }
        let rows_before = pinned.meter.rows();
        let (file, count) = self.plan.save_side(self.side, self.saved).await?;
        pinned.pinned.finish_reading();
        if pinned.meter.rows() == rows_before && !pinned.pinned.is_copied_locally() {
            pinned.meter.add(count as usize, 0);
        }
        let rows = file.open().await?;
        if request.is_some() && !has_other_rows {
            mark.census = Some(engine.census(rule, self.side, rows.clone(), None).await?);
        }
        Ok(Held { rows, file, mark, is_light: false })
    }

    /// `None` if the changed rows turn out not to be all that has changed.
    async fn patch(self, oldest: i64, key: &RowKey, proof: &Proof) -> Result<Option<SavedFile>, Stopped> {
        let Self { plan, side, .. } = self;
        let Job { engine, rule, .. } = plan.sides.job;
        let Some(earlier) = self.earlier_rows(true).await else { return Ok(None) };
        let changed = engine.rows_since(rule, side, plan.rows[side].clone(), oldest, key).await;
        let Some((changed, keys)) = changed.map_err(|error| plan.stopped_by(side, error))? else { return Ok(None) };
        let is_all = match proof {
            Proof::Keys(touched) => touched.is_subset(&keys),
            Proof::Census(before, now) => {
                let replaced = engine.census(rule, side, earlier.clone(), Some((key, &keys))).await?;
                before.becomes(*now, replaced, engine.census(rule, side, changed.clone(), None).await?)
            }
        };
        if !is_all {
            return Ok(None);
        }
        let others = engine.rows_without(earlier, key, &keys).await?;
        match self.saved.save(plan.sides.job.runner, side, &[changed, others], u64::MAX).await {
            Ok((file, _)) => Ok(Some(file)),
            Err(SaveError::Rows(error)) => Err(plan.stopped_by(side, error)),
            Err(disk) => Err(Error::from(disk).into()),
        }
    }
}
