use std::collections::BTreeSet;
use std::path::Path;

use rusqlite::types::Value;
use tieout_core::comparison::{Breakdown, DataVersion};
use tieout_core::config::Retention;
use tieout_core::lifecycle::WindowRecord;
use tieout_core::{Duration, EventTime, RuleVersion, WallTime, Window};

use crate::records::{Backfill, BackfillState, Run};
use crate::shared::testing::TestLedger;
use crate::{Error, Ledger, ReadState, Reader, Result, Transaction, View, WriteState};

pub(crate) fn day(number: i64) -> WallTime {
    WallTime(Duration::days(number).0)
}

/// Of every table, in no particular order.
pub(crate) fn every_row(view: View<'_>) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    let tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> 'copy_of'";
    for (table,) in view.rows::<(String,)>(tables, []).unwrap() {
        let mut statement = view.0.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let width = statement.column_count();
        let values = |row: &rusqlite::Row<'_>| (0..width).map(|at| row.get(at)).collect::<Result<Vec<Value>, _>>();
        all.extend(statement.query_map([], values).unwrap().map(|row| format!("{table} {:?}", row.unwrap())));
    }
    all
}

/// Afterwards, a new leader that has only PostgreSQL to go by must have what the embedded ledger has.
fn on_both_backends(test: impl Fn(&mut Ledger)) {
    let (mut embedded, shared) = (Ledger::in_memory().unwrap(), TestLedger::default());
    test(&mut embedded);
    test(&mut shared.lead().ledger);
    let [one, other] = [&embedded, &shared.lead().ledger].map(|ledger| every_row(ledger.view()));
    let unlike: Vec<_> = one.symmetric_difference(&other).filter(|row| !row.starts_with("mask_key")).collect();
    assert_eq!(unlike, [""; 0]);
}

/// One window on each.
fn add_three_days(ledger: &mut Ledger) {
    for now in [1, 2, 3].map(day) {
        let window = Window { start: now.as_event_time(), end: now.as_event_time() + Duration::minutes(5) };
        ledger.write(now, |tx| tx.put_window("payments", &WindowRecord::new(window, None, now), false)).unwrap();
    }
}

fn ledger(folder: &Path) -> Ledger {
    let mut ledger = Ledger::open(folder).unwrap();
    add_three_days(&mut ledger);
    ledger
}

fn fault_after(tampering: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    drop(ledger(folder.path()));
    tamper(folder.path(), tampering);
    Reader::open(folder.path()).unwrap().read(|view| view.audit()).unwrap().fault
}

fn tamper(folder: &Path, sql: &str) {
    let unguarded = "DROP TRIGGER history_is_never_rewritten; DROP TRIGGER history_is_dropped_by_retention_alone; \
                     DROP TRIGGER templates_are_never_rewritten;";
    let connection = rusqlite::Connection::open(folder.join("ledger.sqlite")).unwrap();
    crate::packing::add_function(&connection).unwrap();
    connection.execute_batch(&format!("{unguarded} {sql}")).unwrap();
}

#[test]
fn an_audit_names_the_first_thing_that_was_altered() {
    assert_eq!(fault_after(""), None);
    let passed = "packed = (SELECT replace(unpack(packed, text), '\"error\"', '\"passed\"') FROM templates \
                  WHERE segment = sequence)";
    let cases = [
        (
            format!("UPDATE history SET {passed} WHERE sequence >= 2"),
            "record 2 (window, payments, 1970-01-03T00:00:00Z) was altered",
        ),
        ("UPDATE history SET recorded_at = 0 WHERE sequence = 3".into(), "record 3"),
        ("UPDATE history SET packed = substr(packed, 1, 12) WHERE sequence = 3".into(), "record 3 (window"),
        ("UPDATE templates SET text = replace(text, 'error', 'EEEEE') WHERE segment = 2".into(), "record 2 (window"),
        ("DELETE FROM templates WHERE segment = 2".into(), "record 2 (window"),
        ("UPDATE windows SET packed = x'00'".into(), "the windows table does not agree with record 1"),
        ("DELETE FROM history WHERE sequence = 2".into(), "record 2 is missing"),
        ("DELETE FROM history WHERE sequence = 3".into(), "record 3 and all after it are missing"),
        (format!("UPDATE windows SET state = 'passed', {passed}"), "the windows table does not agree with record 1"),
        ("UPDATE windows SET state = 'passed'".into(), "the windows table does not agree with record 1"),
        ("UPDATE windows SET sequence = 3".into(), "the windows table has a row that history does not"),
        ("DELETE FROM windows WHERE sequence = 2".into(), "the windows table does not agree with record 2"),
    ];
    for (tampering, expected) in cases {
        let fault = fault_after(&tampering);
        assert!(fault.as_ref().is_some_and(|fault| fault.starts_with(expected)), "{tampering}: {fault:?}");
    }
}

/// Lets go of all that is over a day old, and returns how many rows the largest transaction changed.
pub(crate) fn expire(ledger: &mut Ledger, now: WallTime) -> u64 {
    let retention = Retention { data: Duration::days(1), history: Duration::days(1) };
    let mut most = 0;
    let mut step = |ledger: &mut Ledger, change: &dyn Fn(&Transaction<'_>) -> Result<bool>| {
        let before = ledger.view().0.total_changes();
        let has_more = ledger.write(now, change).unwrap();
        most = most.max(ledger.view().0.total_changes() - before);
        has_more
    };
    while step(ledger, &|tx| tx.expire(retention)) {}
    while let Some(mut cleanup) = ledger.view().cleanup().unwrap() {
        while !cleanup.is_finished() {
            cleanup = ledger.view().search(cleanup).unwrap();
            step(ledger, &|tx| tx.clean_up(&cleanup).map(|()| true));
        }
    }
    most
}

pub(crate) fn add_windows(ledger: &mut Ledger, count: i64) {
    let add = |tx: &Transaction<'_>| {
        (1..=count).try_for_each(|second| {
            let start = day(1).as_event_time() + Duration::seconds(second);
            let window = Window { start, end: start + Duration::seconds(1) };
            tx.put_window("many", &WindowRecord::new(window, None, day(1)), false)
        })
    };
    ledger.write(day(1), add).unwrap();
}

#[test]
fn a_large_day_is_dropped_in_small_transactions() {
    on_both_backends(|ledger| {
        add_windows(ledger, 4_500);
        // A window's row and its tally count as two changes. A copy also notes three keys for them, and then forgets those.
        let most = if ledger.view().0.table_exists(None, "copy_of").unwrap() { 16_001 } else { 4_000 };
        assert!(expire(ledger, day(4)) <= most);
        let count = |table| ledger.view().rows::<(u64,)>(&format!("SELECT count(*) FROM {table}"), []).unwrap()[0].0;
        assert_eq!([count("windows"), count("history"), count("templates")], [0, 1, 0]);
        assert_eq!(ledger.view().audit().unwrap().fault, None);
    });
}

#[test]
fn reading_a_large_ledger_in_parts_finds_a_damaged_page() {
    let folder = tempfile::tempdir().unwrap();
    let mut ledger = Ledger::open(folder.path()).unwrap();
    add_windows(&mut ledger, 6_000);
    let last_page = "SELECT max(pageno) * pgsize FROM dbstat WHERE name = 'history'";
    let (end,) = ledger.view().rows::<(usize,)>(last_page, []).unwrap()[0];
    drop(ledger);
    Reader::open(folder.path()).unwrap().read_every_row().unwrap();

    let file = folder.path().join("ledger.sqlite");
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[end - 4_096..end].fill(0xff);
    std::fs::write(file, bytes).unwrap();
    assert!(matches!(Reader::open(folder.path()).unwrap().read_every_row(), Err(Error::Damaged { .. })));
}

#[test]
fn retention_drops_whole_days_and_the_chain_still_verifies() {
    on_both_backends(|ledger| {
        add_three_days(ledger);
        expire(ledger, day(4));
        let kept =
            [1, 2, 3].map(|number| ledger.view().window("payments", EventTime(day(number).0)).unwrap().is_some());
        assert_eq!(kept, [false, false, true]);
        assert_eq!(ledger.view().audit().unwrap().fault, None);
    });
}

#[test]
fn a_body_that_was_damaged_is_an_error_and_never_another_body() {
    let folder = tempfile::tempdir().unwrap();
    drop(ledger(folder.path()));
    tamper(folder.path(), "UPDATE templates SET text = replace(text, 'false', 'true ')");
    let read = Reader::open(folder.path()).unwrap().read(|view| view.window("payments", EventTime(day(1).0)));
    assert!(matches!(&read, Err(Error::Damaged { why, .. }) if why.contains("unpacked")), "{read:?}");
}

fn run(id: i64, now: WallTime, sql: String) -> Run {
    Run {
        assertion_sql: Default::default(),
        id,
        check: "payments".into(),
        window: Window { start: now.as_event_time(), end: now.as_event_time() + Duration::minutes(5) },
        rule_version: RuleVersion("rule".into()),
        started_at: now,
        finished_at: now,
        error: None,
        comparison: Some(Default::default()),
        scope: "all rows".into(),
        source: Some(DataVersion { label: id.to_string(), ..DataVersion::default() }),
        target: None,
        sealing_watermark: None,
        sql: Some(sql),
        first_record: None,
        tieout_version: "0".into(),
    }
}

/// Text that does not compress well by itself, in characters of more than one byte.
fn long_sql(columns: u64) -> String {
    (0..columns).map(|column| format!("列{}, ", column.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect()
}

#[test]
fn what_runs_have_in_common_is_stored_once() {
    on_both_backends(|ledger| {
        let sql = long_sql(400);
        let runs: Vec<_> = (1..=500).map(|id| run(id, day(1) + Duration::minutes(id), format!("{sql} {id}"))).collect();
        let empty = ledger.view().bytes().unwrap();
        ledger.write(day(1), |tx| runs.iter().try_for_each(|run| tx.add_run(run, &[]))).unwrap();
        assert!(runs.iter().all(|run| ledger.view().run_record(run.id).unwrap().as_ref() == Some(run)));
        assert!((ledger.view().bytes().unwrap() - empty) / 500 < sql.len() as u64 / 10);
    });
}

#[test]
fn a_body_longer_than_a_template_comes_back_whole() {
    on_both_backends(|ledger| {
        for (id, padding) in [(1, ""), (2, "a"), (3, "aa")] {
            let run = run(id, day(id), padding.to_owned() + &"列".repeat(99_999));
            ledger.write(day(id), |tx| tx.add_run(&run, &[])).unwrap();
            assert_eq!(ledger.view().run_record(id).unwrap(), Some(run));
        }
    });
}

#[test]
fn a_template_outlasts_its_day_for_as_long_as_a_row_needs_it() {
    on_both_backends(|ledger| {
        let run = run(1, day(1), long_sql(9));
        let record = WindowRecord::new(run.window, None, day(1));
        let breakdown = Breakdown {
            dimension: "channel".into(),
            value: None,
            source_rows: 3,
            target_rows: 3,
            difference_count: 0,
            counts: Default::default(),
            totals: Default::default(),
        };
        ledger.write(day(1), |tx| tx.put_window("payments", &record, true)).unwrap();
        ledger.write(day(1), |tx| tx.add_run(&run, std::slice::from_ref(&breakdown))).unwrap();
        let texts = |ledger: &Ledger, sql| ledger.view().rows::<(String,)>(sql, []).unwrap();

        expire(ledger, day(4));
        assert_eq!(texts(ledger, "SELECT kind FROM history"), [("retention".into(),)]);
        assert_eq!(ledger.view().window("payments", run.window.start).unwrap().as_ref(), Some(&record));
        assert_eq!(ledger.view().run_record(1).unwrap(), Some(run));
        assert_eq!(
            texts(ledger, "SELECT body FROM plain_breakdowns"),
            [(serde_json::to_string(&[breakdown]).unwrap(),)]
        );

        ledger
            .write(day(4), |tx| tx.put_schedule("payments", &record, false).and_then(|()| tx.forget_data(1)))
            .unwrap();
        expire(ledger, day(7));
        assert_eq!(texts(ledger, "SELECT shape FROM templates"), []);
    });
}

#[test]
fn a_folder_in_use_or_of_a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let first = ledger(folder.path());
    assert!(matches!(Ledger::open(folder.path()), Err(Error::Refused(why)) if why.contains("another tieout")));
    drop(first);
    rusqlite::Connection::open(folder.path().join("ledger.sqlite"))
        .unwrap()
        .execute_batch("PRAGMA user_version = 99")
        .unwrap();
    assert!(matches!(Ledger::open(folder.path()), Err(Error::Refused(why)) if why.contains("format 99")));
}

#[test]
fn a_backfill_goes_with_its_history_unless_it_is_running() {
    on_both_backends(|ledger| {
        let backfill = |id, state| Backfill {
            id,
            check: "payments".into(),
            range: Window { start: EventTime(0), end: EventTime(1) },
            state,
            next: EventTime(0),
            asked_at: None,
            passed: 0,
            not_passed: 0,
            requested_at: day(1),
            requested_by: "someone".into(),
            finished_at: None,
            recheck: None,
        };
        let jobs = [(1, BackfillState::Running, 1), (2, BackfillState::Finished, 1), (3, BackfillState::Finished, 4)];
        for (id, state, on_day) in jobs {
            ledger.write(day(on_day), |tx| tx.put_backfill(&backfill(id, state))).unwrap();
        }
        expire(ledger, day(4));
        assert_eq!([1, 2, 3].map(|id| ledger.view().backfill(id).unwrap().is_some()), [true, false, true]);
    });
}
