//! Holds what tieout says against the truth. It shares no code with `tieout_core`, and sees only the public tables.

use std::collections::HashMap;
use std::ops::Range;

use crate::tables::{Row, Tables};
use crate::world::{HEALTHY_DELAY, NEVER, Order, SECOND, World};

/// From a run's start to its result, at the slowest.
const RUN_TIME: i64 = 3 * SECOND;

macro_rules! require {
    ($holds:expr, $($complaint:tt)+) => {
        if !$holds {
            return Err(format!($($complaint)+));
        }
    };
}

pub struct Auditor<'a> {
    world: &'a World,
    /// Each close that reached tieout: its window's end, its watermark, and when.
    closes: Vec<(i64, i64, i64)>,
    /// When tieout heard that the job had no backlog.
    heartbeats: Vec<i64>,
}

fn span(window: &Row) -> Range<i64> {
    window.number("window_start")..window.number("window_end")
}

fn overlaps(a: &Range<i64>, b: &Range<i64>) -> bool {
    a.start < b.end && b.start < a.end
}

fn tolerance(window: &Row, rules: &[Row]) -> i64 {
    let rule = rules.iter().find(|rule| rule.text("rule_version") == window.text("rule_version"));
    if rule.is_some_and(|rule| rule.text("text").contains(r#""amount": "5""#)) { 5 } else { 0 }
}

/// Whether the sides are further apart than `tolerance`, each as it was at its own time.
fn differs(order: &Order, [source_at, target_at]: [i64; 2], tolerance: i64) -> bool {
    match (order.in_source(source_at), order.in_target(target_at)) {
        (Some(source), Some(target)) => (source.amount - target.amount).abs() > tolerance,
        (source, target) => source.is_some() != target.is_some(),
    }
}

impl<'a> Auditor<'a> {
    pub fn new(world: &'a World) -> Self {
        Self { world, closes: Vec::new(), heartbeats: Vec::new() }
    }

    pub fn heard_close(&mut self, end: i64, watermark: i64, now: i64) {
        self.closes.push((end, watermark, now));
    }

    pub fn heard_progress(&mut self, now: i64) {
        self.heartbeats.extend((!self.world.position(now).1).then_some(now));
    }

    /// When tieout first had reason to think that the window ending at `end` was whole.
    fn closed_at(&self, end: i64) -> i64 {
        let closes = self.closes.iter().filter(|(closed, ..)| *closed >= end).map(|(.., at)| *at);
        let heartbeats = self.heartbeats.iter().copied().filter(|at| *at >= end + self.world.settle);
        closes.chain(heartbeats).chain(self.world.closed_by_clock.then_some(end)).min().unwrap_or(NEVER)
    }

    /// No false pass.
    pub fn check_passes(&self, windows: &[Row], rules: impl FnOnce() -> Vec<Row>, now: i64) -> Result<(), String> {
        let passed: Vec<_> = windows.iter().filter(|window| window.text("state") == "passed").collect();
        let world = self.world;
        let rules = if passed.is_empty() { Vec::new() } else { rules() };
        for window in passed {
            let span = span(window);
            let at = window.optional("verified_as_of").unwrap_or(NEVER);
            require!(
                at <= now && !world.cannot_be_read(at) && !world.is_down(at),
                "false pass: no run can have seen {window:?}"
            );
            require!(at >= span.end + world.settle, "false pass: {window:?} had not settled");
            require!(at >= self.closed_at(span.end), "false pass: {window:?} had not been closed");
            for order in world
                .orders_in(span.clone())
                .filter(|order| differs(order, [at, at + world.read_gap], tolerance(window, &rules)))
            {
                let is_in_flight =
                    order.in_source(at).zip(order.in_target(at + world.read_gap)).is_some_and(|(source, target)| {
                        target.committed > source.committed
                            || source.committed >= span.end && at - source.committed < world.deadline
                    });
                require!(is_in_flight, "false pass: {window:?} holds {order:?}");
            }
        }
        Ok(())
    }

    /// The stretches of time in which something was truly wrong with a window.
    fn faults(&self, window: &Range<i64>) -> Vec<Range<i64>> {
        let changes = self.world.orders_in(window.clone()).flat_map(|order| &order.changes);
        let stretches =
            changes.map(
                |change| if change.committed == NEVER { change.landed..NEVER } else { change.committed..change.landed },
            );
        let mut faults: Vec<_> = stretches.filter(|fault| fault.end - fault.start > HEALTHY_DELAY).collect();
        if let Some(outage) = &self.world.outage {
            let caught_up = outage.during.end + (outage.during.end - outage.during.start) / (outage.catch_up_speed - 1);
            faults.push(outage.during.start..caught_up + self.world.deadline / 2);
        }
        faults
    }

    pub fn check_the_end(&self, tables: &Tables) -> Result<(), String> {
        self.check_alerts(tables)?;
        self.check_losses(tables)?;
        self.check_verdicts(tables)?;
        self.check_windows(tables)
    }

    /// No false alert.
    fn check_alerts(&self, tables: &Tables) -> Result<(), String> {
        let world = self.world;
        for (notice, record) in
            tables.notices.iter().zip(&tables.announcements).filter(|(notice, _)| notice.text("kind") == "alert")
        {
            let window =
                tables.windows.iter().find(|window| window.number("window_start") == record.number("window_start"));
            let window = span(window.ok_or("an alert is about no window")?);
            let at = notice.number("created_at");
            require!(at >= window.end + world.deadline, "false alert, before the deadline: {notice:?}");
            let lately = at - world.deadline - RUN_TIME..at;
            let is_true = match notice.text("body") {
                body if body.contains(r#""reason":"error""#) => {
                    world.failing_reads.iter().any(|failing| failing.start < at)
                }
                body if body.contains(r#""reason":"not_run""#) => world.downtimes.iter().any(|down| down.end <= at),
                _ => self.faults(&window).iter().any(|fault| overlaps(fault, &lately)),
            };
            require!(is_true, "false alert: {notice:?} about {window:?}");
        }
        Ok(())
    }

    fn check_losses(&self, tables: &Tables) -> Result<(), String> {
        let world = self.world;
        let resynced: HashMap<_, _> = tables.resynced_keys().collect();
        let lost = tables.differences.iter().filter(|difference| difference.text("verdict") == "genuine_loss");
        let lost: HashMap<_, _> = lost.map(|difference| (difference.text("key"), difference)).collect();
        let first_live = world.start - world.deadline;
        for order in &world.orders {
            let first = &order.changes[0];
            let Some(loss) = lost.get(order.key.as_str()) else {
                let is_watched = tables
                    .windows
                    .iter()
                    .any(|window| span(window).contains(&order.time) && span(window).end > first_live);
                require!(first.landed != NEVER || !is_watched, "unnoticed loss: {order:?}");
                require!(!resynced.contains_key(&order.key), "false re-sync request: {order:?}");
                continue;
            };
            let at = loss.number("lost_at");
            let end = loss.number("window_end");
            require!(first.landed > at, "false loss, as it had landed: {loss:?}");
            require!(
                at >= (end + world.deadline).max(self.closed_at(end)) + world.loss_after,
                "false loss, too soon: {loss:?}"
            );
            // Without progress, a row that commits after its window's close looks lost in an outage.
            let is_excused = order.was_mishandled || !world.sends_progress && first.committed >= end;
            require!(is_excused, "false loss, in an outage: {loss:?}");
            require!(resynced.contains_key(&order.key), "no re-sync request for {loss:?}");
        }
        Ok(())
    }

    fn check_verdicts(&self, tables: &Tables) -> Result<(), String> {
        for window in tables.windows.iter().filter(|window| window.text("closed_by") == "job") {
            let first =
                self.closes.iter().find(|(end, ..)| *end == span(window).end).map(|(_, watermark, _)| *watermark);
            require!(
                window.optional("sealing_watermark") == first,
                "not the first close's watermark, {first:?}: {window:?}"
            );
        }
        for difference in &tables.differences {
            let (Some(landed_at), Some(watermark)) =
                (difference.optional("landed_at"), difference.optional("sealing_watermark"))
            else {
                continue;
            };
            let expected = if landed_at > watermark { "phantom" } else { "delayed_write" };
            require!([expected, "genuine_loss"].contains(&difference.text("verdict")), "wrong verdict: {difference:?}");
        }
        Ok(())
    }

    /// No unnoticed window: once faults stop, each has the state that the truth gives it.
    fn check_windows(&self, tables: &Tables) -> Result<(), String> {
        let world = self.world;
        let live: Vec<_> = tables.windows.iter().filter(|window| window.number("backfill") == 0).collect();
        require!(
            live.first().is_some_and(|first| span(first).start <= world.start - world.deadline),
            "no first window"
        );
        require!(live.last().is_some_and(|last| span(last).end > world.end - world.window), "no last window");
        require!(live.windows(2).all(|pair| span(pair[0]).end == span(pair[1]).start), "windows have a gap or overlap");

        for window in live.into_iter().filter(|window| window.number("deadline") + RUN_TIME < world.end) {
            let span = span(window);
            let deadline = window.number("deadline");
            let tolerance = tolerance(window, &tables.rules);
            let orders = || world.orders_in(span.clone());
            let is_bad = orders().any(|order| differs(order, [world.end; 2], tolerance));
            let expected = if is_bad { "failed" } else { "passed" };
            require!(window.text("state") == expected, "unnoticed window, which should be {expected}: {window:?}");
            let is_open =
                |incident: &&Row| incident.optional("closed_at").is_none() && incident.text("reason") != "genuine_loss";
            let is_announced =
                tables.incidents.iter().filter(is_open).any(|incident| overlaps(&self::span(incident), &span));
            require!(is_announced || !is_bad, "unnoticed window, in no open incident: {window:?}");

            let was_late = orders()
                .any(|order| order.changes[0].committed <= span.end && order.changes[0].landed > deadline + RUN_TIME);
            let missed = window.number("deadline_missed") == 1;
            require!(
                missed || !was_late && self.closed_at(span.end) <= deadline,
                "a missed deadline is not recorded: {window:?}"
            );
            let before = span.end - RUN_TIME..deadline;
            let had_cause = [&self.faults(&span), &world.downtimes, &world.failing_reads]
                .into_iter()
                .flatten()
                .any(|fault| overlaps(fault, &before));
            require!(!missed || had_cause || world.start > span.end, "a deadline was missed for no reason: {window:?}");
        }
        let is_all_well =
            tables.windows.iter().all(|window| !["failed", "error", "not_run"].contains(&window.text("state")));
        for incident in tables.incidents.iter().filter(|incident| incident.optional("closed_at").is_none()) {
            require!(
                !is_all_well || incident.text("reason") == "genuine_loss",
                "no recovery was announced: {incident:?}"
            );
        }
        Ok(())
    }
}
