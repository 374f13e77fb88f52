//! Chooses which runs start, and records how they end.

use std::collections::{BTreeSet, HashMap};

use tieout_core::comparison::Comparison;
use tieout_core::config::{Check, Config};
use tieout_core::lifecycle::{Context, NewComparison, State, WindowRecord};
use tieout_core::{Duration, Rule, WallTime, Window};
use tieout_ledger::Backend;
use tieout_ledger::records::{IdKind, Run};

use crate::check::{Active, CheckState, Checks};
use crate::incidents::Notifier;
use crate::step::Step;
use crate::{Compared, Outcome, Result, RunTask, Scheduler, Task};

/// One check never takes more, so that its huge window cannot make another check late.
const RUNS_PER_CHECK: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// Its deadline is near.
    Live,
    Asked,
    Recheck,
    Backfill,
}

fn urgency(active: &Active, check: &CheckState, now: WallTime) -> Urgency {
    let WindowRecord { status, schedule, .. } = &active.record;
    match status.state {
        _ if schedule.requested_at.is_some() && schedule.backfill_id.is_none() => Urgency::Asked,
        _ if status.backfill => Urgency::Backfill,
        State::Passed => Urgency::Recheck,
        _ if now < status.deadline + check.rule.deadline => Urgency::Live,
        _ => Urgency::Recheck,
    }
}

/// The tasks that are running, in all and on each connection.
struct Load<'a> {
    config: &'a Config,
    tasks: usize,
    by_connection: HashMap<String, usize>,
}

impl Load<'_> {
    fn connections(rule: &Rule) -> BTreeSet<&String> {
        BTreeSet::from([&rule.source.connection, &rule.target.connection])
    }

    fn add(&mut self, rule: &Rule, tasks: usize) {
        self.tasks += tasks;
        for name in Self::connections(rule) {
            *self.by_connection.entry(name.clone()).or_default() += tasks;
        }
    }

    /// When checks share a connection, one check never uses all of its slots: a check that `is_busy` leaves one free.
    fn admits(&self, rule: &Rule, capacity: usize, is_busy: bool) -> bool {
        let has_room = |name: &String| {
            let limit = self.config.connections.get(name).map_or(1, |connection| connection.max_concurrency);
            let uses =
                |check: &&Check| [&check.rule.source, &check.rule.target].iter().any(|side| side.connection == *name);
            let is_shared = || self.config.checks.values().filter(uses).nth(1).is_some();
            self.by_connection.get(name).is_none_or(|tasks| *tasks + usize::from(is_busy && is_shared()) < limit)
        };
        self.tasks < capacity && Self::connections(rule).into_iter().all(has_room)
    }
}

/// Live windows come first. The others take at most half of `capacity`, and one run of each check.
pub fn start(checks: &mut Checks, step: &Step<'_>, capacity: usize) -> Result<Vec<Task>> {
    let mut load = Load { config: step.config, tasks: 0, by_connection: HashMap::new() };
    let mut due = Vec::new();
    for check in checks.0.values() {
        let running = &check.activity.running;
        load.add(&check.rule, running.len() + usize::from(check.activity.is_sweeping));
        let mut own: Vec<_> = (check.windows.values())
            .filter(|active| !running.contains(&active.record.window.start))
            .filter_map(|active| Some((active, active.run_at.filter(|at| *at <= step.now)?)))
            .map(|(active, at)| (urgency(active, check, step.now), at, Some(active.record.window)))
            .collect();
        own.sort_unstable();
        let limit = |urgency: Urgency| if urgency <= Urgency::Asked { RUNS_PER_CHECK } else { 1 };
        let allowed = (running.len()..).zip(own).take_while(|(others, (urgency, ..))| *others < limit(*urgency));
        let sweep = check.sweep_at().filter(|at| *at <= step.now).map(|at| (Urgency::Recheck, at, None));
        due.extend(allowed.map(|(_, run)| run).chain(sweep).map(|task| (task, check.name.clone())));
    }
    due.sort_unstable();

    let mut tasks = Vec::new();
    for ((urgency, _, window), name) in due {
        let check = checks.named(&name)?;
        let activity = &check.activity;
        let is_busy = !activity.running.is_empty()
            || activity.is_sweeping
            || tasks.iter().any(|task: &Task| task.check() == name);
        if load.admits(&check.rule, if urgency <= Urgency::Asked { capacity } else { capacity.div_ceil(2) }, is_busy) {
            load.add(&check.rule, 1);
            match window {
                Some(window) => tasks.extend(check.run_task(window, step)?.map(Task::Run)),
                None => tasks.push(Task::Sweep(check.sweep_task(step))),
            }
        }
    }
    Ok(tasks)
}

impl CheckState {
    fn run_task(&mut self, window: Window, step: &Step<'_>) -> Result<Option<RunTask>> {
        self.review(window, step)?;
        let Some(record) = self.find(window, step)? else { return Ok(None) };
        let rule = self.rule_of(&record, step)?;
        let context = self.context(&rule, step);
        let Some(attempt) = record.begin(&context) else { return Ok(None) };
        let sealing_watermark = record.status.seal.map(|seal| seal.watermark);

        // A loss is declared by a run of its own, so that replaying that run shows it.
        let declares_loss = record.next_loss(&rule).is_some_and(|due| due <= step.now);
        let previous_run = match record.current_result() {
            Some(result) if step.read.is_data_kept(result.run_id)? => step.read.run_record(result.run_id)?,
            _ => None,
        };
        let reusable = record.current_result().filter(|_| previous_run.is_some() && !declares_loss);
        Ok(Some(RunTask {
            check: self.name.clone(),
            window,
            max_samples: self.policy.max_samples,
            await_watermark: record.snapshot_to_await(&context),
            unchanged_if: reusable.map(|result| result.inputs.clone()),
            previous_run: previous_run.map(Box::new),
            is_requested: record.schedule.requested_at.is_some(),
            awaited: step.read.awaited_keys(&self.name, window.start)?,
            previous_snapshot: record.status.result.as_ref().and_then(|result| result.target_snapshot),
            attempt,
            sealing_watermark,
            rule,
        }))
    }
}

impl<L: Backend> Scheduler<L> {
    /// Every task must be finished, with an error if need be: until then its window has no other run.
    pub fn finish_run(&mut self, task: &RunTask, outcome: Outcome, now: WallTime) -> Result<()> {
        if let Some(check) = self.checks.0.get_mut(&task.check) {
            check.activity.running.remove(&task.window.start);
            if matches!(outcome, Outcome::Compared(_)) {
                let usual = check.activity.run_time;
                let this = now - task.attempt.started_at;
                check.activity.run_time = this.max((usual * 7 + this) / 8).max(Duration::ZERO);
            }
        }
        self.change(now, |checks, step| match checks.0.get_mut(&task.check) {
            Some(check) => check.update(task.window, step, |record, context, notifier| {
                take_outcome(task, outcome, record, context, notifier)?;
                Ok(step.write.release_data(&task.check, task.window.start, record.runs_to_keep())?)
            }),
            None => match outcome {
                Outcome::Compared(compared) => record_only(task, &compared, None, step).map(drop),
                _ => Ok(()),
            },
        })
    }
}

fn take_outcome(
    task: &RunTask,
    outcome: Outcome,
    record: &mut WindowRecord,
    context: &Context<'_>,
    notifier: &Notifier<'_>,
) -> Result<()> {
    let step = notifier.step;
    let attempt = &task.attempt;
    let contradiction = |comparison: &Comparison| record.contradiction(comparison, task.rule.sample.is_some());
    let error = match &outcome {
        Outcome::Compared(compared) => contradiction(&compared.comparison),
        Outcome::Unchanged => record.current_result().and_then(|result| contradiction(&result.comparison)),
        Outcome::NotReady => None,
        Outcome::Error(message) => Some(message.clone()),
    };
    match (outcome, error) {
        (Outcome::Compared(compared), error) if !record.accepts(attempt) => {
            record_only(task, &compared, error, step)?;
        }
        _ if !record.accepts(attempt) => {}
        (Outcome::Compared(compared), Some(message)) => {
            record.record_error(attempt, record_only(task, &compared, Some(message.clone()), step)?, message);
        }
        (_, Some(message)) => {
            let run = Run { error: Some(message.clone()), ..new_run(task, step)? };
            step.write.add_run(&run, &[])?;
            record.record_error(attempt, run.id, message);
        }
        (Outcome::Compared(compared), None) => {
            let run = compared_run(task, &compared, step)?;
            let Compared {
                comparison,
                findings,
                breakdowns,
                landings,
                unmoved_keys,
                inputs,
                target,
                target_is_lagging,
                ..
            } = *compared;
            let target_snapshot = target.snapshot_id;
            let run_id = run.id;
            let scope = run.scope.clone();
            let new = NewComparison {
                run_id,
                scope,
                comparison,
                findings,
                landings,
                unmoved_keys,
                inputs,
                target_snapshot,
                target_is_lagging,
            };
            take_result(task, Some(new), record, context, notifier)?;
            let sealing_watermark = record.status.seal.map(|seal| seal.watermark);
            step.write.add_run(&Run { sealing_watermark, ..run }, &breakdowns)?;
        }
        (Outcome::Unchanged, None) => take_result(task, None, record, context, notifier)?,
        (Outcome::NotReady | Outcome::Error(_), None) => record.record_postponement(attempt),
    }
    Ok(())
}

fn take_result(
    task: &RunTask,
    new: Option<NewComparison>,
    record: &mut WindowRecord,
    context: &Context<'_>,
    notifier: &Notifier<'_>,
) -> Result<()> {
    let step = notifier.step;
    let earlier = step.read.differences(&task.check, task.window.start)?;
    let Some(tracked) = record.record_result(&task.attempt, new, earlier, context) else { return Ok(()) };
    let changed: Vec<_> = tracked.changed.iter().map(|index| &tracked.differences[*index]).collect();
    step.write.put_differences(&task.check, task.window, &changed)?;
    notifier.report_losses(record, context, &tracked)
}

fn new_run(task: &RunTask, step: &Step<'_>) -> Result<Run> {
    Ok(Run {
        id: step.write.next_id(IdKind::Run)?,
        check: task.check.clone(),
        window: task.window,
        rule_version: task.attempt.rule_version.clone(),
        started_at: task.attempt.started_at,
        finished_at: step.now,
        error: None,
        comparison: None,
        scope: task.rule.scope(Some(task.window)),
        source: None,
        target: None,
        sealing_watermark: task.sealing_watermark,
        sql: None,
        tieout_version: env!("CARGO_PKG_VERSION").to_owned(),
    })
}

fn compared_run(task: &RunTask, compared: &Compared, step: &Step<'_>) -> Result<Run> {
    let run = new_run(task, step)?;
    Ok(Run {
        scope: compared.scope.clone(),
        comparison: Some(compared.comparison.clone()),
        source: Some(compared.source.clone()),
        target: Some(compared.target.clone()),
        sql: Some(compared.sql.join(&run.id.to_string())),
        ..run
    })
}

/// Records a comparison that decides nothing, so that the files and tags that it made are found and removed.
fn record_only(task: &RunTask, compared: &Compared, error: Option<String>, step: &Step<'_>) -> Result<i64> {
    let error = error.or(Some("the window's rule changed while this run was being made".into()));
    let run = Run { error, ..compared_run(task, compared, step)? };
    step.write.add_run(&run, &[])?;
    Ok(run.id)
}
