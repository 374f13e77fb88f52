//! Decides what a reader may have, and records the read in the same transaction.

use std::sync::Arc;

use tieout_core::config::{GateMode, Mode};
use tieout_core::lifecycle::{State, WindowRecord};
use tieout_core::{Duration, Rule, WallTime, Window};
use tieout_ledger::Backend;
use tieout_ledger::records::{IdKind, Read, Run};

use crate::check::CheckState;
use crate::step::Step;
use crate::upstream::{first_bad_hop, unmade};
use crate::{Error, Result, Scheduler};

/// In one read, and in the search for a fallback.
const MAX_WINDOWS: usize = 50_000;
const WINDOWS_NAMED: usize = 10;

/// A read that the gate allows.
#[derive(Clone, Debug)]
pub struct GateDecision {
    pub read_id: i64,
    pub mode: GateMode,
    pub covers: Window,
    /// The check's present rule, for the windows that have no verified rows.
    pub rule: Arc<Rule>,
    pub windows: Vec<Served>,
}

#[derive(Clone, Debug)]
pub struct Served {
    pub window: Window,
    pub state: State,
    /// Why the window is not complete, if it is not.
    pub refusal: Option<String>,
    /// The run that passed, and its rule. Without one, the reader gets the target's current rows.
    pub verified: Option<(Run, Arc<Rule>)>,
    pub verified_as_of: Option<WallTime>,
    target_digest: Option<u64>,
}

impl<L: Backend> Scheduler<L> {
    /// With no `caller` this only looks ahead, as a query's planning does, and records nothing.
    pub fn gate(
        &mut self,
        check: &str,
        range: Window,
        mode: Option<GateMode>,
        caller: Option<&str>,
        now: WallTime,
    ) -> Result<GateDecision> {
        if range.start >= range.end || !range.start.is_plausible() || !range.end.is_plausible() {
            return Err(Error::Invalid(format!("{range} is not a range: `from` must be before `to`")));
        }
        self.change(now, |checks, step| {
            for name in step.config.upstream_of(check).into_iter().chain([check]) {
                checks.named(name)?.catch_up(step)?;
            }
            let check = checks.named(check)?;
            let mode = mode.unwrap_or(check.policy.gate);
            let windows: Vec<_> = check.record.calendar.windows_in(range).take(MAX_WINDOWS + 1).collect();
            if windows.len() > MAX_WINDOWS {
                return Err(Error::Invalid(format!("{range} holds more than {MAX_WINDOWS} windows; read it in parts")));
            }
            let asked = windows.into_iter().map(|window| check.assess(window, step)).collect::<Result<Vec<_>>>()?;
            let is_blocked = check.policy.mode == Mode::Enforce && asked.iter().any(|served| served.refusal.is_some());
            let (covers, windows) = match mode {
                GateMode::Strict if is_blocked => return Err(refusal(&check.name, &asked)),
                GateMode::Fallback if is_blocked => {
                    check.fallback(range, step)?.ok_or_else(|| refusal(&check.name, &asked))?
                }
                _ => (range, asked),
            };
            let mut decision = GateDecision { read_id: 0, mode, covers, rule: check.rule.clone(), windows };
            if let Some(caller) = caller {
                decision.read_id = step.write.next_id(IdKind::Read)?;
                check.record_read(&decision, caller, step)?;
            }
            Ok(decision)
        })
    }
}

fn refusal(check: &str, windows: &[Served]) -> Error {
    let mut bad: Vec<_> = windows
        .iter()
        .filter_map(|served| Some(format!("{} is {}", served.window, served.refusal.as_ref()?)))
        .collect();
    if bad.len() > WINDOWS_NAMED {
        let others = bad.split_off(WINDOWS_NAMED).len();
        bad.push(format!("and {others} more"));
    }
    Error::Refused(format!("{check} is not safe to read: {}", bad.join("; ")))
}

impl CheckState {
    fn assess(&mut self, window: Window, step: &Step<'_>) -> Result<Served> {
        let Some(record) = self.find(window, step)? else {
            let (state, why) = unmade(window, step.now);
            return Ok(Served {
                window,
                state,
                refusal: Some(why),
                verified: None,
                verified_as_of: None,
                target_digest: None,
            });
        };
        let WindowRecord { status, schedule, .. } = &record;
        let result = record.current_result();
        let servable = status.servable;
        let mut served = Served {
            window,
            state: status.state,
            refusal: record.gate_refusal(),
            verified: None,
            verified_as_of: schedule.verified_as_of,
            target_digest: servable
                .map(|run| run.target_digest)
                .or(result.map(|result| result.comparison.target_digest)),
        };
        if served.refusal.is_none() {
            served.refusal =
                first_bad_hop(&self.name, window, step)?.map(|hop| format!("passed, but depends on {hop}"));
        }
        if let Some(servable) = servable.filter(|_| served.refusal.is_none()) {
            match step.read.run_record(servable.run_id)? {
                Some(run) if step.read.is_data_kept(run.id)? => {
                    let rule = self.rule_named(&run.rule_version, step)?;
                    if result.is_none_or(|result| result.run_id != run.id || result.unproven > 0) {
                        served.verified_as_of = Some(run.started_at);
                    }
                    served.verified = Some((run, rule));
                }
                _ => {
                    let why = "passed, but its verified rows are past retention; `tieout recheck` verifies it again";
                    served.refusal = Some(why.into());
                }
            }
        }
        Ok(served)
    }

    /// The latest unbroken stretch of usable windows that ends by the end of `range`, and is no longer than it.
    fn fallback(&mut self, range: Window, step: &Step<'_>) -> Result<Option<(Window, Vec<Served>)>> {
        let mut windows: Vec<Served> = Vec::new();
        let mut before = range.end;
        for _ in 0..MAX_WINDOWS {
            let Some(record) = step.read.passed_window_before(&self.name, before)? else { break };
            let served = self.assess(record.window, step)?;
            if let Some(latest) = windows.first() {
                let is_enough = latest.window.end.min(range.end) - before >= range.end - range.start;
                if is_enough || served.window.end != before || served.refusal.is_some() {
                    break;
                }
            }
            before = served.window.start;
            windows.extend(served.refusal.is_none().then_some(served));
        }
        windows.reverse();
        let (Some(first), Some(last)) = (windows.first(), windows.last()) else { return Ok(None) };
        let end = last.window.end.min(range.end);
        let length: Duration = range.end - range.start;
        Ok(Some((Window { start: first.window.start.max(end - length), end }, windows)))
    }

    fn record_read(&mut self, decision: &GateDecision, caller: &str, step: &Step<'_>) -> Result<()> {
        for served in &decision.windows {
            let read = Read {
                id: decision.read_id,
                window: served.window,
                caller: caller.to_owned(),
                mode: decision.mode,
                read_at: step.now,
                state: served.state,
                run_id: served.verified.as_ref().map(|(run, _)| run.id),
                target_digest: served.target_digest,
                changed_at: None,
                change: None,
            };
            step.write.put_read(&self.name, &read)?;
            if self.find(served.window, step)?.is_some_and(|record| !record.schedule.has_readers) {
                self.update(served.window, step, |record, _, _| {
                    record.schedule.has_readers = true;
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}
