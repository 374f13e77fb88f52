//! A run of the service: the whole pipeline, for one of the scheduler's tasks.

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::{self, AtomicBool};

use futures::{FutureExt, TryStreamExt, try_join};
use tieout_core::comparison::{DataVersion, Kind};
use tieout_core::config::Keep;
use tieout_core::lifecycle::Inputs;
use tieout_core::reading::{Depth, Reading};
use tieout_core::{PerSide, SideName};
use tieout_engine::{Listing, Report};
use tieout_ledger::failures::Failures;
use tieout_scheduler::{Compared, Outcome, RunTask};

use crate::columns::refuse_vanished_columns;
use crate::error::{Error, Result};
use crate::evidence::{AwaitedIds, Evidence};
use crate::holding::{Held, Holder};
use crate::landings;
use crate::moved::MoveFinder;
use crate::pipeline::{Plan, Stopped, with_pinned_sides};
use crate::runner::{Job, Runner};
use crate::saved::SavedFiles;
use crate::sides::{Sides, cannot_be_read};

/// A read of the sides that came to its end, and has yet to be confirmed.
enum Finished {
    Skipped(Outcome),
    Compared(Box<Compared>, Box<PerSide<Held>>),
    /// A light read found a difference that a change which it missed could explain.
    InDoubt,
}

struct Run<'a> {
    task: &'a RunTask,
    depth: Depth,
    saved: &'a SavedFiles,
    failures: &'a Arc<Failures>,
    awaited: &'a AwaitedIds,
    /// What is left is local work, or has a time limit of its own.
    is_read: AtomicBool,
}

impl Runner {
    /// When this returns [`Outcome::Compared`], the rows that were compared are kept durably. Otherwise no file is left.
    pub async fn run(
        &self,
        task: &RunTask,
        saved: &SavedFiles,
        failures: &Arc<Failures>,
        awaited: &AwaitedIds,
    ) -> Result<Outcome> {
        let job = self.job(&task.check, &task.rule);
        let mut run =
            Run { task, depth: task.attempt.depth, saved, failures, awaited, is_read: AtomicBool::new(false) };
        loop {
            let reading = async {
                if is_awaiting_snapshot(job, task).await? {
                    return Ok(Finished::Skipped(Outcome::NotReady));
                }
                Ok(with_pinned_sides(job, |sides| run.read_and_compare(sides).boxed()).await?.0)
            };
            return match job.guard_until(&run.is_read, reading).await {
                Ok(Finished::Skipped(outcome)) => Ok(outcome),
                Ok(Finished::Compared(mut compared, held)) => {
                    // Nothing can fail from here on, so the files stop being removed when they are dropped.
                    let PerSide { source, target } = held.map(|held| Some(held.file.keep()));
                    (compared.source.kept, compared.target.kept) = (source, target);
                    Ok(Outcome::Compared(compared))
                }
                Ok(Finished::InDoubt) => {
                    run.depth = Depth::Exact;
                    continue;
                }
                Err(Error::Misfit(message)) => Ok(Outcome::Misfit(message)),
                Err(Error::Invalid(message)) if job.has_old_tables() => Ok(Outcome::Misfit(message)),
                Err(error) => Err(error),
            };
        }
    }
}

/// This is asked every second, so it opens no side that has no watermark.
async fn is_awaiting_snapshot(job: Job<'_>, task: &RunTask) -> Result<bool> {
    let Some(watermark) = task.await_watermark else { return Ok(false) };
    for side in SideName::BOTH {
        let settings = job.rule.side(side);
        let whole = settings.shards.is_empty().then(|| (job.connection_name(side), &settings.table));
        let shards = settings.shards.iter().map(|shard| (shard.connection.as_str(), &shard.table));
        for (connection, table) in Vec::from_iter(shards.chain(whole)) {
            let asking = job.runner.settings.connection(connection)?.connector.is_behind(table, watermark);
            if asking.await.map_err(cannot_be_read(side))? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn unchanged(reading: Reading) -> Finished {
    Finished::Skipped(Outcome::Unchanged(Box::new(reading)))
}

impl Run<'_> {
    async fn read_and_compare(&self, sides: &Sides<'_>) -> Result<Finished, Stopped> {
        let Self { task, depth, saved, .. } = *self;
        self.is_read.store(false, atomic::Ordering::Relaxed);
        if let Some(why) = sides.replica_lag(task.attempt.freshness) {
            return Ok(Finished::Skipped(Outcome::Behind(why)));
        }
        let inputs = self.inputs(sides).await?;
        if task.unchanged_if.as_ref().is_some_and(|earlier| earlier.are_unchanged(&inputs))
            && self.can_reuse(sides).await
        {
            return Ok(unchanged(Reading { marks: task.marks.clone(), is_light: false }));
        }
        // Every item that such a side is asked for is paid for, and it cannot say which have changed.
        if depth == Depth::Glance && sides.each.iter().any(|side| side.pinned.is_read_by_key()) {
            return Ok(unchanged(Reading { marks: task.marks.clone(), is_light: true }));
        }

        let plan = Plan::new(sides, Some(task.window)).await?;
        refuse_vanished_columns(&plan, &task.shared_columns)?;
        let holders = PerSide::from_fn(|side| Holder { plan: &plan, task, depth, saved, side });
        let (source, target) = try_join!(holders.source.ask(), holders.target.ask())?;
        // A difference is compared again even so, since its cause may have changed outside the window.
        let had_agreed =
            task.previous_run().and_then(|run| run.comparison.as_ref()).is_some_and(|it| it.difference_count == 0);
        let may_skip = had_agreed && task.unchanged_if.as_ref().is_some_and(|it| it.was_sealed == inputs.was_sealed);
        if may_skip && source.is_nothing() && target.is_nothing() {
            let is_light = source.partial.1 || target.partial.1;
            return Ok(unchanged(Reading {
                marks: PerSide::new(source, target).map(|news| Some(news.partial.0)),
                is_light,
            }));
        }
        let (source, target) =
            try_join!(holders.source.ask_about_edits(source), holders.target.ask_about_edits(target))?;
        let (source, target) = try_join!(holders.source.hold(source), holders.target.hold(target))?;
        let held = PerSide { source, target };
        let is_same = |side: &SideName| {
            let has_same_layout = task.marks[*side].as_ref().is_some_and(|then| then.layout == held[*side].mark.layout);
            has_same_layout && holders[*side].earlier_file().is_some_and(|kept| held[*side].file.is_copy_of(kept))
        };
        if may_skip
            && depth.is_light()
            && SideName::BOTH.iter().all(is_same)
            && self.are_earlier_rows_sound(sides).await
        {
            return Ok(unchanged(reading_of(&held)));
        }
        self.compare(&plan, held, inputs).await
    }

    async fn compare(&self, plan: &Plan<'_>, held: PerSide<Held>, mut inputs: Inputs) -> Result<Finished, Stopped> {
        let Self { task, saved, failures, awaited, .. } = *self;
        let reading = reading_of(&held);
        let report = plan.compare_saved(&held, saved, Listing::All { samples: task.max_samples }).await?;
        if reading.is_light && !is_shown_by_versions(&report) {
            return Ok(Finished::InDoubt);
        }
        let Report { mut comparison, by_id, breakdowns, .. } = report;
        inputs.failures = inputs.failures.filter(|_| comparison.difference_count > 0);
        for side in SideName::BOTH.into_iter().filter(|side| held[*side].is_light) {
            inputs.versions[side] = None;
        }

        let has_only_excluded_rows = comparison.source_rows == 0 && has_excluded_rows(plan, task).await?;
        let is_lagging = landings::is_target_lagging(plan, task.window, &mut comparison).await;
        let moved_keys = MoveFinder { plan, task, saved, source: &held.source.rows }.find(&mut comparison).await?;
        self.is_read.store(true, atomic::Ordering::Relaxed);
        let evidence = Evidence { plan, task, saved, failures, awaited, target: &held.target.rows };
        let gathered = evidence.gather(by_id, &mut comparison).await?;
        try_join!(held.source.file.publish(), held.target.file.publish())?;

        let PerSide { source, target } = PerSide::from_fn(|name| {
            let side = &plan.sides.each[name];
            DataVersion {
                label: side.pinned.label(),
                snapshot_id: side.pinned.snapshot().map(|snapshot| snapshot.id),
                snapshot_at: side.pinned.snapshot().map(|snapshot| snapshot.at),
                left_out: plan.columns[name].left_out(),
                is_light: held[name].is_light,
                cost: Some(side.cost()),
                ..DataVersion::default()
            }
        });
        let compared = Compared {
            observed: gathered.observed,
            target_is_lagging: is_lagging && gathered.awaits_landing,
            shared_columns: plan.pairing.shared.clone(),
            scope: plan.sides.scope(Some(task.window)),
            sql: plan.rows_pairing.sql_to_paste(),
            assertion_sql: plan.rows_pairing.assertion_sql(&comparison),
            has_only_excluded_rows,
            moved_keys,
            times_elsewhere: gathered.times_elsewhere,
            reading,
            inputs,
            source,
            target,
            comparison,
            breakdowns,
        };
        Ok(Finished::Compared(Box::new(compared), Box::new(held)))
    }

    /// A recheck that was asked for always mends a damaged file or a lost tag.
    async fn can_reuse(&self, sides: &Sides<'_>) -> bool {
        !self.task.is_requested || self.are_earlier_rows_sound(sides).await
    }

    async fn are_earlier_rows_sound(&self, sides: &Sides<'_>) -> bool {
        let Some(run) = self.task.previous_run() else { return true };
        for side in SideName::BOTH {
            if sides.job.runner.reopen(self.saved, run, &self.task.rule, side, true).await.is_err() {
                return false;
            }
        }
        true
    }

    async fn inputs(&self, sides: &Sides<'_>) -> Result<Inputs> {
        let versions = sides.each.as_ref().map(|side| {
            // Columns that were given up on a guess are tried again by the next run.
            let version = side.pinned.version().filter(|_| side.unreadable.iter().all(|columns| columns.is_certain))?;
            Some(match sides.job.keep(side.name) {
                Keep::All => version,
                Keep::NamedAnd(listed) => format!("{version} keeping named and {listed:?}"),
            })
        });
        let failures = self.failures.clone();
        let check = self.task.check.clone();
        let generation = tokio::task::spawn_blocking(move || failures.generation(&check)).await??;
        Ok(Inputs { versions, failures: Some(generation), was_sealed: self.task.sealing_watermark.is_some() })
    }
}

fn reading_of(held: &PerSide<Held>) -> Reading {
    Reading {
        marks: held.as_ref().map(|held| Some(held.mark.clone())),
        is_light: held.iter().any(|held| held.is_light),
    }
}

/// Whether every key that differs has two versions, of which one side has yet to get the later.
fn is_shown_by_versions(report: &Report) -> bool {
    let has_two_versions = |order: Option<Ordering>| order.is_some_and(Ordering::is_ne);
    report.findings.len() as u64 == report.comparison.difference_count
        && report
            .findings
            .iter()
            .all(|found| found.kind == Kind::ValueMismatch && has_two_versions(found.version_order()))
}

async fn has_excluded_rows(plan: &Plan<'_>, task: &RunTask) -> Result<bool> {
    let rule = &task.rule;
    let can_exclude = rule.source.filter.is_some() || rule.source.changelog.is_some();
    let asking =
        plan.sides.job.engine.has_unfiltered_rows(rule, SideName::Source, plan.tables.source.clone(), task.window);
    if !can_exclude || !asking.await? {
        return Ok(false);
    }
    // A database has answered that from a later snapshot, in which rows that are not excluded may have come.
    let mut batches = plan.sides.job.engine.read(plan.rows.source.clone()).await?;
    while let Some(batch) = batches.try_next().await? {
        if batch.num_rows() > 0 {
            return Ok(false);
        }
    }
    Ok(true)
}
