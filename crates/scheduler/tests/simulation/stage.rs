//! Plays a world against the real scheduler and ledger, on a virtual clock. The job and the comparison are stand-ins.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use tieout_core::comparison::{Comparison, Finding, Kind, RowVersion, SeenRow};
use tieout_core::config::{Config, Unreviewed};
use tieout_core::lifecycle::{Close, Inputs};
use tieout_core::progress::Progress;
use tieout_core::rule::Tolerance;
use tieout_core::verdict::{LandedBasis, Landing};
use tieout_core::{EventTime, PerSide, WallTime, Window};
use tieout_ledger::Ledger;
use tieout_scheduler::{Compared, Outcome, RunTask, Scheduler, SweepOutcome, SweepTask, Task};

use crate::auditor::Auditor;
use crate::tables::{Tables, rows};
use crate::world::{Change, SECOND, World};

const CHECK: &str = "payments";

enum Event {
    Close { start: i64, watermark: i64 },
    Progress,
    Edit(i64),
    Stop,
    Start,
    Finish(Box<Task>),
}

pub fn config(world: &World, tolerance: i64) -> Arc<Config> {
    Arc::new(
        Config::parse(&world.configuration(tolerance), Path::new("tieout.yaml"), &|_| None, &mut Unreviewed).unwrap(),
    )
}

pub fn close(start: i64, end: i64, watermark: i64) -> (String, Close) {
    let window = Window { start: EventTime(start), end: EventTime(end) };
    (CHECK.into(), Close { window, watermark: Some(EventTime(watermark)), row_count: None, offsets: None })
}

fn script(world: &World, rng: &mut Rng) -> Vec<(i64, Event)> {
    let mut events = Vec::new();
    for start in (world.start / world.window - 1..world.end / world.window).map(|index| index * world.window) {
        let end = start + world.window;
        let watermark = end + rng.i64(0..SECOND);
        let sent = world.read_by_job(watermark);
        // Flink fires no empty window: heartbeats close it, so a job that sends none is given its closes anyway.
        if !world.closed_by_clock && (!world.sends_progress || world.orders_in(start..end).next().is_some()) {
            events.push((sent.max(world.start), Event::Close { start, watermark }));
            // After a restart the job closes old windows again, with other watermarks.
            if rng.u8(..4) == 0 {
                let watermark = end + rng.i64(-1_000..20 * SECOND);
                events.push((sent.max(world.start) + rng.i64(1..5 * world.window), Event::Close { start, watermark }));
            }
        }
    }
    events.extend(world.sends_progress.then_some((world.start, Event::Progress)));
    events.extend(world.edits.iter().map(|(at, tolerance)| (*at, Event::Edit(*tolerance))));
    events.extend(world.downtimes.iter().flat_map(|down| [(down.start, Event::Stop), (down.end, Event::Start)]));
    events
}

/// Returns the ledger's tables at the end, which the auditor has accepted.
pub fn play(world: &World, rng: &mut Rng) -> Result<Tables, String> {
    let mut queue: BTreeMap<(i64, usize), Event> =
        (0..).zip(script(world, rng)).map(|(order, (at, event))| ((at, order), event)).collect();
    let mut order = queue.len()..;
    let mut later = |queue: &mut BTreeMap<_, _>, at: i64, event| queue.insert((at, order.next().unwrap()), event);
    let mut tolerance = 0;
    let mut auditor = Auditor::new(world);
    let mut running =
        Ok(Scheduler::start(Ledger::in_memory().unwrap(), config(world, 0), WallTime(world.start)).unwrap());
    let mut wake_at = world.start;
    let mut unsent = Vec::new();

    loop {
        let due =
            queue.first_entry().filter(|entry| entry.key().0 <= wake_at).map(|entry| (entry.key().0, entry.remove()));
        let now = due.as_ref().map_or(wake_at, |(at, _)| *at);
        if now > world.end {
            break;
        }
        let clock = WallTime(now);
        let mut finished = None;
        match (due.map(|(_, event)| event), &mut running) {
            (Some(Event::Close { start, watermark }), _) => unsent.push((start, watermark)),
            (Some(Event::Progress), running) => {
                later(&mut queue, now + world.deadline / 4, Event::Progress);
                let is_silent =
                    world.outage.as_ref().is_some_and(|outage| outage.is_silent && outage.during.contains(&now));
                if let (Ok(scheduler), false) = (running, is_silent) {
                    scheduler.progress(vec![(CHECK.into(), progress(world, now))], clock).unwrap();
                    auditor.heard_progress(now);
                }
            }
            (Some(Event::Edit(edited)), running) => {
                tolerance = edited;
                if let Ok(scheduler) = running {
                    scheduler.reconfigure(config(world, tolerance), clock).unwrap();
                }
            }
            (Some(Event::Stop), _) => {
                queue.retain(|_, event| !matches!(event, Event::Finish(_)));
                running = running.and_then(|scheduler| Err(scheduler.into_ledger()));
            }
            (Some(Event::Start), _) if !world.is_down(now) => {
                running =
                    running.or_else(|ledger| Ok(Scheduler::start(ledger, config(world, tolerance), clock).unwrap()));
            }
            (Some(Event::Finish(task)), Ok(scheduler)) => match *task {
                Task::Run(task) => {
                    scheduler.finish_run(&task, compare(world, &task), clock).unwrap();
                    finished = Some(task.window.start.0);
                }
                Task::Sweep(task) => scheduler.finish_sweep(&task, sweep(world, &task), clock).unwrap(),
            },
            _ => {}
        }

        let Ok(scheduler) = &mut running else {
            wake_at = i64::MAX;
            continue;
        };
        for (start, watermark) in unsent.drain(..) {
            scheduler.close(&[close(start, start + world.window, watermark)], clock).unwrap();
            auditor.heard_close(start + world.window, watermark, now);
        }
        let tick = scheduler.tick(clock, 4).unwrap();
        wake_at = tick.wake_at.0.max(now + 1);
        for task in tick.tasks {
            later(&mut queue, now + world.read_gap + rng.i64(1..2 * SECOND), Event::Finish(Box::new(task)));
        }
        if finished.is_some() || rng.u8(..50) == 0 {
            let view = scheduler.ledger().view();
            auditor.check_passes(&Tables::windows(view, finished), || rows(view, "rules", &[], None), now)?;
        }
    }
    let ledger = running.map_or_else(|ledger| ledger, Scheduler::into_ledger);
    if let Some(fault) = ledger.view().audit().unwrap().fault {
        return Err(fault);
    }
    let tables = Tables::read(ledger.view());
    auditor.check_the_end(&tables).map(|()| tables)
}

fn progress(world: &World, now: i64) -> Progress {
    let (position, is_behind) = world.position(now);
    Progress {
        source_partition: "0".into(),
        observed_at: WallTime(now),
        received_at: WallTime(now),
        source_offset: Some(position),
        backlog: Some(i64::from(is_behind)),
        watermark: Some(EventTime(position)),
        waiting_since: None,
        is_advancing: false,
    }
}

pub fn compare(world: &World, task: &RunTask) -> Outcome {
    let source_at = task.attempt.started_at.0;
    let target_at = task.attempt.started_at.0 + world.read_gap;
    if world.cannot_be_read(source_at) {
        return Outcome::Error("the target cannot be read".into());
    }
    let Some(Tolerance::Amount(tolerance)) = task.rule.tolerance.get("amount") else {
        panic!("the rule has a tolerance")
    };
    let awaited: std::collections::HashSet<_> = task.awaited.iter().collect();
    let mut compared = Compared { scope: task.rule.scope(Some(task.window)), ..Compared::default() };
    let mut versions = [0_i64; 2];
    for order in world.orders_in(task.window.start.0..task.window.end.0) {
        let source = order.in_source(source_at);
        let target = order.in_target(target_at);
        for (sum, row) in versions.iter_mut().zip([source, target]) {
            *sum += row.map_or(0, |row| row.amount);
        }
        compared.comparison.source_rows += u64::from(source.is_some());
        compared.comparison.target_rows += u64::from(target.is_some());
        if let Some(row) = target.filter(|_| awaited.contains(&order.key)) {
            compared
                .landings
                .insert(order.key.clone(), Landing { at: WallTime(row.written), basis: LandedBasis::WrittenAt });
        }
        let kind = match (source, target) {
            (Some(_), None) => Kind::MissingInTarget,
            (None, Some(_)) => Kind::ExtraInTarget,
            (Some(a), Some(b)) if i128::from((a.amount - b.amount).abs()) > tolerance.units => Kind::ValueMismatch,
            _ => continue,
        };
        let read_before = task.previous_run.as_ref().and_then(|run| order.in_target(run.started_at.0 + world.read_gap));
        if kind == Kind::ValueMismatch && read_before.map(|row| row.amount) == target.map(|row| row.amount) {
            compared.unmoved_keys.insert(order.key.clone());
        }
        let seen = |row: &Change| SeenRow {
            digest: row.amount as u64,
            version: Some(RowVersion::Time(WallTime(row.committed))),
            json: None,
        };
        compared.findings.push(Finding {
            source: source.map(seen),
            target: target.map(seen),
            ..Finding::new(Some(order.key.clone()), kind)
        });
    }
    if world.closed_by_clock && !compared.findings.is_empty() {
        let later = || world.orders_in(task.window.end.0..i64::MAX);
        compared.target_is_lagging = later().any(|order| order.in_source(source_at).is_some())
            && later().all(|order| order.in_target(target_at).is_none());
    }
    compared.inputs = Inputs {
        versions: PerSide::from(versions).map(|version| Some(format!("{version} {}", compared.target_is_lagging))),
        failures: None,
        was_sealed: task.sealing_watermark.is_some(),
    };
    if task.unchanged_if.as_ref().is_some_and(|earlier| earlier.are_unchanged(&compared.inputs)) {
        return Outcome::Unchanged;
    }
    let difference_count = compared.findings.len() as u64;
    compared.comparison = Comparison { difference_count, target_digest: versions[1] as u64, ..compared.comparison };
    Outcome::Compared(Box::new(compared))
}

fn sweep(world: &World, task: &SweepTask) -> Result<SweepOutcome, String> {
    let now = task.started_at.0;
    if world.cannot_be_read(now) {
        return Err("the target cannot be read".into());
    }
    let has_changed = |row: Option<&Change>| row.is_some_and(|row| row.committed >= task.changed_after.0);
    let changed =
        world.orders.iter().filter(|order| has_changed(order.in_source(now)) || has_changed(order.in_target(now)));
    Ok(SweepOutcome {
        changed: changed.map(|order| task.calendar.window_at(EventTime(order.time)).start).collect(),
        ..Default::default()
    })
}
