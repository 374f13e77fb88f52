//! Plays a world against the real scheduler and ledger, on a virtual clock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use tieout_core::config::{Config, Document, GateMode, Unreviewed};
use tieout_core::lifecycle::Close;
use tieout_core::{EventTime, WallTime, Window};
use tieout_ledger::Ledger;
use tieout_ledger::shared::testing::TestLedger;
use tieout_scheduler::{Compared, Error, GateTerms, Outcome, Scheduler, Task};

use crate::auditor::{Auditor, ServedRows};
use crate::stand_ins::{CHECK, compare, progress, served_rows, span, sweep, tolerance};
use crate::tables::{Row, Tables, rows};
use crate::world::{Deed, MINUTE, NEVER, SECOND, TIMEOUT, World};
use crate::{on_call, treasurers};

pub const STRICT: GateTerms = GateTerms { mode: Some(GateMode::Strict), verified_since: None };
const NEIGHBOURS_TIMEOUT: i64 = 5 * MINUTE;

enum Event {
    Close { start: i64, watermark: i64 },
    Progress,
    Edit,
    Stop,
    Start,
    OnCall,
    Decide(Deed),
    Finish(Box<Task>),
}

pub fn config(world: &World, at: i64) -> Arc<Config> {
    Arc::new(
        Config::parse(&[Document::new("tieout.yaml", &world.configuration(at))], &|_| None, &mut Unreviewed).unwrap(),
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
        let has_heartbeats = world.sends_progress && world.progress_ends == NEVER;
        if !world.closed_by_clock && (!has_heartbeats || world.orders_in(start..end).next().is_some()) {
            events.push((sent.max(world.start), Event::Close { start, watermark }));
            // After a restart the job closes old windows again, with other watermarks.
            if rng.u8(..4) == 0 {
                let watermark = end + rng.i64(-1_000..20 * SECOND);
                events.push((sent.max(world.start) + rng.i64(1..5 * world.window), Event::Close { start, watermark }));
            }
        }
    }
    events.extend(world.sends_progress.then_some((world.start, Event::Progress)));
    let edits = world.edits.iter().map(|(at, _)| *at).chain([world.connection_renamed_at, world.column_rename.end]);
    events.extend(edits.map(|at| (at, Event::Edit)));
    events.extend(world.decisions.iter().map(|(at, deed)| (*at, Event::Decide(*deed))));
    events.extend(world.downtimes.iter().flat_map(|down| [(down.start, Event::Stop), (down.end, Event::Start)]));
    if world.progress_ends < NEVER
        || world.column_rename.end < NEVER
        || world.partitions.iter().any(|one| one.during.end < NEVER)
    {
        events.extend((world.faults_end..world.end).step_by(MINUTE as usize).map(|at| (at, Event::OnCall)));
    }
    events
}

/// Returns the ledger's tables at the end, which the auditor has accepted.
pub fn play(world: &World, rng: &mut Rng) -> Result<Tables, String> {
    play_on(None, world, rng).map(|(tables, _)| tables)
}

/// With a `shared` ledger, each start is that of a new leader on a new machine.
pub fn play_on(shared: Option<&TestLedger>, world: &World, rng: &mut Rng) -> Result<(Tables, Ledger), String> {
    let mut queue: BTreeMap<(i64, usize), Event> =
        (0..).zip(script(world, rng)).map(|(order, (at, event))| ((at, order), event)).collect();
    let mut order = queue.len()..;
    let mut later = |queue: &mut BTreeMap<_, _>, at: i64, event| queue.insert((at, order.next().unwrap()), event);
    let mut auditor = Auditor::new(world);
    let start = |ledger, now| {
        Scheduler::start(shared.map_or(ledger, |shared| shared.lead().ledger), config(world, now), WallTime(now))
            .unwrap()
    };
    let mut running = Ok(start(Ledger::in_memory().unwrap(), world.start));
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
            (Some(Event::Progress), running) if now < world.progress_ends => {
                later(&mut queue, now + world.deadline / 4, Event::Progress);
                let is_silent =
                    world.outage.as_ref().is_some_and(|outage| outage.is_silent && outage.during.contains(&now));
                if let (Ok(scheduler), false) = (running, is_silent) {
                    scheduler.progress(progress(world, now), clock).unwrap();
                    auditor.heard_progress(now);
                }
            }
            (Some(Event::Edit), Ok(scheduler)) => scheduler.reconfigure(config(world, now), clock).unwrap(),
            (Some(Event::OnCall), Ok(scheduler)) => on_call::act(world, scheduler, now),
            (Some(Event::Decide(deed)), Ok(scheduler)) => {
                treasurers::act(deed, scheduler, &mut auditor, now, rng)?;
                // A decision must be right at once, before any run has followed it.
                let view = scheduler.ledger().view();
                auditor.check_passes(&Tables::windows(view, None), || rows(view, "rules", &[], None), now)?;
            }
            (Some(Event::Stop), _) => {
                queue.retain(|_, event| !matches!(event, Event::Finish(_)));
                running = running.and_then(|scheduler| Err(Box::new(scheduler.into_ledger())));
            }
            (Some(Event::Start), _) if !world.is_down(now) => {
                running = running.or_else(|ledger| Ok(start(*ledger, now)))
            }
            (Some(Event::Finish(task)), Ok(scheduler)) => {
                finished = finish(world, &task, scheduler, &mut auditor, now)?
            }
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
        if let Some(start) = finished.filter(|_| world.faults_end < NEVER && rng.bool()) {
            let range = start - rng.i64(0..4) * world.window..start + rng.i64(1..4) * world.window;
            read_strictly(world, range, scheduler, &mut auditor, now)?;
        }
        let tick = scheduler.tick(clock, 4).unwrap();
        wake_at = tick.wake_at.0.max(now + 1);
        for task in tick.tasks {
            match &task {
                Task::Run(run) if run.check == CHECK => auditor.check_start_of_task(Some(span(run.window)), now)?,
                Task::Sweep(_) if task.check() == CHECK => auditor.check_start_of_task(None, now)?,
                _ => {}
            }
            let usual = world.read_gap + rng.i64(1..2 * SECOND);
            let time = match task.check() {
                CHECK if world.hangs(now) => TIMEOUT,
                CHECK => usual,
                _ if world.neighbours_hang_from <= Some(now) => NEIGHBOURS_TIMEOUT,
                _ => usual,
            };
            later(&mut queue, now + time, Event::Finish(Box::new(task)));
        }
        if finished.is_some() || rng.u8(..50) == 0 {
            let view = scheduler.ledger().view();
            auditor.check_passes(&Tables::windows(view, finished), || rows(view, "rules", &[], None), now)?;
        }
    }
    let mut scheduler = running.map_err(|_| "tieout is down at the end")?;
    if let Some(fault) = scheduler.ledger().view().audit().unwrap().fault {
        return Err(fault);
    }
    let tables = Tables::read(scheduler.ledger().view());
    auditor.check_the_end(&tables)?;
    if world.faults_end < NEVER {
        for window in tables.windows.iter().filter(|window| window.text("state") == "passed") {
            let range = window.number("window_start")..window.number("window_end");
            let rows = read_strictly(world, range.clone(), &mut scheduler, &mut auditor, world.end)?;
            auditor.check_last_read(&range, rows.as_ref())?;
        }
    }
    Ok((Tables { strict_reads: auditor.strict_reads, ..tables }, scheduler.into_ledger()))
}

/// Returns the start of the window, if the task was a run of the check that is audited.
fn finish(
    world: &World,
    task: &Task,
    scheduler: &mut Scheduler,
    auditor: &mut Auditor<'_>,
    now: i64,
) -> Result<Option<i64>, String> {
    let config = scheduler.config().clone();
    match task {
        Task::Run(task) if task.check != CHECK => {
            let has_hung = world.neighbours_hang_from <= Some(task.attempt.started_at.0);
            let outcome = if has_hung {
                Outcome::Error("timed out".into())
            } else {
                Outcome::Compared(Box::<Compared>::default())
            };
            scheduler.finish_run(task, outcome, WallTime(now)).unwrap();
            Ok(None)
        }
        Task::Run(task) => {
            let outcome = compare(world, &config, task);
            let has_read = matches!(outcome, Outcome::Compared(_) | Outcome::Unchanged(_));
            let is_light = matches!(&outcome, Outcome::Unchanged(reading) if reading.is_light);
            scheduler.finish_run(task, outcome, WallTime(now)).unwrap();
            let start = task.window.start.0;
            let is_its_rule = |window: &Row| window.text("rule_version") == task.attempt.rule_version.0;
            if has_read && Tables::windows(scheduler.ledger().view(), Some(start)).iter().any(is_its_rule) {
                auditor.heard_run(span(task.window), task.attempt.started_at.0, is_light);
            }
            Ok(Some(start))
        }
        Task::Sweep(task) => {
            let outcome = sweep(world, &config, task);
            if let Ok((_, changed)) = &outcome {
                auditor.check_sweep(changed, task.started_at.0)?;
            }
            scheduler.finish_sweep(task, outcome.map(|(outcome, _)| outcome), WallTime(now)).unwrap();
            Ok(None)
        }
    }
}

/// The rows, unless the gate refuses.
fn read_strictly<'a>(
    world: &'a World,
    range: Range<i64>,
    scheduler: &mut Scheduler,
    auditor: &mut Auditor<'_>,
    now: i64,
) -> Result<Option<ServedRows<'a>>, String> {
    let asked = Window { start: EventTime(range.start), end: EventTime(range.end) };
    let decision = match scheduler.gate(CHECK, asked, STRICT, None, WallTime(now)) {
        Err(Error::Shut(..)) => return Ok(None),
        decision => decision.unwrap().ok().unwrap(),
    };
    let named: Vec<_> = decision.acceptances.iter().map(|acceptance| acceptance.id).collect();
    for (run, rule) in decision.windows.iter().filter_map(|served| served.verified.as_ref()) {
        let (seen, rule) = ((&span(run.window), run.started_at.0), (run.rule_version.0.as_str(), tolerance(rule)));
        auditor.check_exceptions(seen, rule, &named)?;
    }
    let accepted = decision.acceptances.iter().map(|acceptance| acceptance.key.clone()).collect();
    let rows = ServedRows { rows: served_rows(world, &decision), accepted };
    let as_of = decision.windows.iter().map(|served| served.verified_as_of.unwrap().0).min().unwrap();
    auditor.check_read(&range, &rows, as_of..now)?;
    Ok(Some(rows))
}
