//! After `watch`, a window is run again only when a sweep finds that its rows have changed.

use std::collections::BTreeSet;

use tieout_core::comparison::RowVersion;
use tieout_core::lifecycle::WindowRecord;
use tieout_core::{Duration, SideName, WallTime, Window};
use tieout_ledger::Backend;

use crate::check::CheckState;
use crate::step::Step;
use crate::{Result, Scheduler, SweepOutcome, SweepTask};

const MAX_RECENT_WINDOWS: i64 = 10_000;

impl CheckState {
    pub fn sweep_at(&self) -> Option<WallTime> {
        let has_version = self.rule.source.version.is_some() || self.rule.target.version.is_some();
        let interval = self.rule.deadline.max(self.policy.watch / 4);
        (has_version && !self.activity.is_sweeping).then(|| self.record.sweep.attempted_at + interval)
    }

    /// A transaction can commit after one with a later version, so each sweep goes back over part of the one before.
    pub fn sweep_task(&self, step: &Step<'_>) -> SweepTask {
        let sweep = &self.record.sweep;
        let number = |[before_last, last]: [Option<RowVersion>; 2]| match before_last.or(last) {
            Some(RowVersion::Number(number)) => Some(number),
            _ => None,
        };
        let boundary = |ago: Duration| self.record.calendar.window_at((step.now - ago).as_event_time()).start;
        let watched = self.rule.deadline + self.policy.watch;
        let depth = (self.rule.lookaround * 2).min(self.rule.window * MAX_RECENT_WINDOWS);
        SweepTask {
            recent: Window { start: boundary(watched + depth), end: boundary(watched) },
            check: self.name.clone(),
            rule: self.rule.clone(),
            calendar: self.record.calendar.clone(),
            range: Window {
                start: (step.now - step.config.retention.history).as_event_time(),
                end: step.now.as_event_time(),
            },
            changed_after: sweep.swept_at - self.rule.deadline,
            changed_above: sweep.greatest.map(number),
            started_at: step.now,
        }
    }
}

impl<L: Backend> Scheduler<L> {
    pub fn finish_sweep(
        &mut self,
        task: &SweepTask,
        outcome: Result<SweepOutcome, String>,
        now: WallTime,
    ) -> Result<()> {
        if let Some(check) = self.checks.0.get_mut(&task.check) {
            check.activity.is_sweeping = false;
        }
        self.change(now, |checks, step| {
            let Some(check) = checks.0.get_mut(&task.check) else { return Ok(()) };
            let sweep = &mut check.record.sweep;
            sweep.attempted_at = task.started_at;
            sweep.error = outcome.as_ref().err().cloned();
            if let Ok(outcome) = outcome {
                sweep.swept_at = task.started_at;
                sweep.rows_without_time = Some(outcome.rows_without_time);
                for side in SideName::BOTH {
                    let [_, last] = sweep.greatest[side];
                    sweep.greatest[side] = [last, outcome.greatest[side].or(last)];
                }
                let mut changed = BTreeSet::from_iter(outcome.changed);
                let before = step.read.fingerprints(&task.check)?;
                let starts =
                    before.keys().chain(outcome.fingerprints.keys()).filter(|start| task.recent.contains(**start));
                changed.extend(starts.filter(|start| before.get(start) != outcome.fingerprints.get(start)));
                if before != outcome.fingerprints {
                    step.write.put_fingerprints(&task.check, &outcome.fingerprints)?;
                }
                for start in changed {
                    let window = check.record.calendar.window_at(start);
                    let is_past_watch = |record: &WindowRecord| {
                        record.schedule.attempted_at.is_some() && now >= record.status.deadline + check.policy.watch
                    };
                    if check.find(window, step)?.as_ref().is_some_and(is_past_watch) {
                        check.request(window, step, |_| ())?;
                    }
                }
            }
            Ok(step.write.put_check(&check.name, &check.record)?)
        })
    }
}
