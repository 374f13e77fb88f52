//! What only a shared ledger does. The crate's other tests run on one too, by `on_both_backends`.

use std::sync::Arc;
use std::time::Duration;

use tieout_core::lifecycle::WindowRecord;
use tieout_core::{EventTime, Window};

use super::copy::Copy;
use super::postgres::PATIENCE;
use super::testing::TestLedger;
use super::{Holder, Leader, Lease, audit};
use crate::failures::Failures;
use crate::failures::tests::{failures, stored};
use crate::tests::{add_windows, day, every_row, expire};
use crate::{Error, Ledger, ReadState, Result, View, WriteState, migrations};

fn put(ledger: &mut Ledger, minute: i64) -> Result<()> {
    let start = EventTime(minute * 60_000_000);
    let record = WindowRecord::new(Window { start, end: EventTime(start.0 + 1) }, None, day(1));
    ledger.write(day(1), |tx| tx.put_window("payments", &record, true))
}

fn minutes(ledger: &Ledger) -> Vec<i64> {
    assert_eq!(ledger.view().audit().unwrap().fault, None);
    ledger.view().active_windows("payments").unwrap().iter().map(|it| it.window.start.0 / 60_000_000).collect()
}

/// A broken promise of a foreign key makes the copy's own commit fail, after PostgreSQL's.
fn fail_commits_of_minute_2(ledger: &Ledger) {
    let setup = "PRAGMA foreign_keys = ON; CREATE TEMP TABLE parent (id PRIMARY KEY); \
                 CREATE TEMP TABLE child (id REFERENCES parent DEFERRABLE INITIALLY DEFERRED); \
                 CREATE TEMP TRIGGER fail AFTER INSERT ON main.windows WHEN NEW.window_start = 120000000 \
                 BEGIN INSERT INTO child VALUES (1); END";
    ledger.view().0.execute_batch(setup).unwrap();
}

#[test]
fn only_one_process_leads_until_it_hands_over() {
    let test = TestLedger::default();
    let (first, mut second) = (test.lead(), test.standby());
    assert_eq!(second.follow().unwrap(), Some(Holder::Process("a test".into())));
    assert!(second.try_to_lead("second", PATIENCE).unwrap().is_none());
    first.lease.hand_over();
    assert_eq!(second.try_to_lead("second", PATIENCE).unwrap().unwrap().lease.epoch, first.lease.epoch + 1);
}

#[test]
fn a_leader_that_has_not_heard_of_its_successor_writes_nothing() {
    let test = TestLedger::default();
    let [mut one, other] = [(); 2].map(|()| test.lead());
    let mut successor = test.lead();
    put(&mut successor.ledger, 1).unwrap();
    assert_eq!([one.lease.why_lost(), other.lease.why_lost()], [None, None]);
    assert!(matches!(put(&mut one.ledger, 2), Err(Error::Unreachable(_))));
    assert!(other.failures.put(vec![failures(&["a"])], |_| 99, day(1)).is_err());
    assert!(one.lease.why_lost().is_some() && other.lease.why_lost().is_some());
    let Leader { ledger, failures, .. } = test.lead();
    assert_eq!((minutes(&ledger), stored(&failures, "event_id").len()), (vec![1], 0));
}

#[test]
fn a_write_that_landed_unheard_is_found_before_the_next() {
    let test = TestLedger::default();
    let mut leader = test.lead();
    put(&mut leader.ledger, 1).unwrap();
    fail_commits_of_minute_2(&leader.ledger);
    assert!(matches!(put(&mut leader.ledger, 2), Err(Error::Unreachable(_))));
    leader.ledger.view().0.execute_batch("DROP TRIGGER fail").unwrap();
    assert_eq!(minutes(&leader.ledger), [1]);
    put(&mut leader.ledger, 3).unwrap();
    assert_eq!(minutes(&leader.ledger), [1, 2, 3]);
    assert_eq!(every_row(test.lead().ledger.view()), every_row(leader.ledger.view()));
}

#[test]
fn a_standby_that_missed_deletions_makes_its_copy_anew() {
    let test = TestLedger::default();
    let mut leader = test.lead();
    add_windows(&mut leader.ledger, 50);
    let (mut away, mut following) = (test.standby(), test.standby());
    expire(&mut leader.ledger, day(4));
    following.follow().unwrap();
    assert!(test.execute("UPDATE tieout_rows SET deleted_at = deleted_at - interval '2 days' RETURNING 1") > 100);
    leader.garbage.collect(PATIENCE).unwrap();
    assert_eq!(test.execute("SELECT FROM tieout_rows WHERE deleted_at IS NOT NULL"), 0);
    let expected = every_row(leader.ledger.view());
    for standby in [&mut away, &mut following] {
        assert_eq!(every_row(test.promote(standby).ledger.view()), expected);
    }
}

#[test]
fn no_copy_keeps_what_a_restored_postgresql_lacks() {
    let test = TestLedger::default();
    let mut leader = test.lead();
    put(&mut leader.ledger, 1).unwrap();
    test.execute("CREATE TABLE dump AS SELECT * FROM tieout_rows");
    test.execute("CREATE TABLE dumped_heads AS SELECT * FROM tieout_heads");
    put(&mut leader.ledger, 2).unwrap();
    let mut ahead = test.standby();
    test.execute("DELETE FROM tieout_rows");
    test.execute("INSERT INTO tieout_rows SELECT * FROM dump");
    test.execute("UPDATE tieout_heads now SET version = old.version FROM dumped_heads old WHERE old.name = now.name");
    assert!(put(&mut leader.ledger, 3).is_err());
    // By the time that the standby looks again, PostgreSQL is past its version.
    let mut successor = test.lead();
    [4, 5, 6].into_iter().try_for_each(|minute| put(&mut successor.ledger, minute)).unwrap();
    assert_eq!(minutes(&test.promote(&mut ahead).ledger), [1, 4, 5, 6]);
}

#[test]
fn a_newer_leader_migrates_the_ledger_and_an_older_standby_says_so() {
    let test = TestLedger::default();
    test.standby();
    let session = test.shared.postgres.session(PATIENCE);
    let lease: Arc<Lease> = Lease::take(&test.shared.postgres, "old", PATIENCE, false).unwrap().unwrap();
    let mut old = Copy::new("ledger", test.folder.path().join("old/ledger.sqlite"), &migrations::LEDGER[..1]);
    let mut ledger = Ledger::of(old.lead(&test.shared.postgres, &lease).unwrap(), None);
    put(&mut ledger, 1).unwrap();
    ledger.write(day(1), |tx| tx.run("INSERT INTO backfills VALUES (7, 'payments', 0, '{}')", [])).unwrap();
    drop(ledger);

    let (newer, fresh) = (test.lead(), test.lead());
    assert_eq!(minutes(&fresh.ledger), [1]);
    assert_eq!(
        fresh.ledger.view().rows::<(i64, i64)>("SELECT backfill_id, sequence FROM backfills", []).unwrap(),
        [(7, 1)]
    );
    assert_eq!(every_row(fresh.ledger.view()), every_row(newer.ledger.view()));
    assert!(matches!(old.follow(&session), Err(Error::Refused(why)) if why.contains("upgrade tieout")));
}

#[test]
fn a_folder_that_is_moved_in_and_backed_up_again_is_the_same() {
    let test = TestLedger::default();
    let [folder, backup] = ["embedded", "backup"].map(|name| test.folder.path().join(name));
    let mut ledger = Ledger::open(&folder).unwrap();
    add_windows(&mut ledger, 1_100);
    let store = Failures::open(&folder, false).unwrap();
    for (ids, on_day) in [(["a", "b"], 1), (["c", "d"], 3)] {
        store.put(vec![failures(&ids)], |_| 99, day(on_day)).unwrap();
    }
    let (rows, head) = (every_row(ledger.view()), ledger.view().audit().unwrap().head);
    assert!(matches!(test.shared.move_folder(&folder), Err(Error::Refused(why)) if why.contains("another tieout")));
    drop((ledger, store));

    assert_eq!(test.shared.move_folder(&folder).unwrap().head, head);
    assert!(matches!(Ledger::open(&folder), Err(Error::Refused(why)) if why.contains("was moved")));
    assert!(
        matches!(test.shared.move_folder(&folder), Err(Error::Refused(why)) if why.contains("has a ledger already"))
    );
    let another = TestLedger::default();
    assert!(matches!(another.shared.move_folder(&folder), Err(Error::Refused(why)) if why.contains("another ledger")));
    let leader = test.lead();
    assert_eq!(every_row(leader.ledger.view()), rows);
    assert_eq!(leader.failures.put(vec![failures(&["a", "c", "e"])], |_| 99, day(3)).unwrap()[0].rows, 1);

    test.shared.back_up(&backup).unwrap();
    assert_eq!(every_row(Ledger::open(&backup).unwrap().view()), rows);
    assert_eq!(stored(&Failures::open(&backup, true).unwrap(), "event_id"), ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_data_folder_is_never_taken_for_a_storage() {
    let test = TestLedger::default();
    let folder = test.folder.path().join("storage");
    drop(Ledger::open(&folder).unwrap());
    assert!(matches!(test.shared.move_folder(&folder), Err(Error::Refused(why)) if why.contains("empty --storage")));
}

#[test]
fn a_leader_whose_copy_cannot_be_written_gives_way() {
    let test = TestLedger::default();
    let mut leader = test.lead();
    fail_commits_of_minute_2(&leader.ledger);
    assert!(put(&mut leader.ledger, 2).is_err() && put(&mut leader.ledger, 3).is_err());
    assert!(leader.lease.why_lost().unwrap().contains("its copy cannot be written"));
}

#[test]
fn an_audit_finds_a_row_that_was_altered_in_postgresql() {
    let test = TestLedger::default();
    put(&mut test.lead().ledger, 1).unwrap();
    assert_eq!(audit(&test.shared.postgres).unwrap().fault, None);
    test.execute(
        "UPDATE tieout_rows SET body = replace(body, '\"error\"', '\"passed\"') WHERE id LIKE '[\"windows\"%'",
    );
    assert!(audit(&test.shared.postgres).unwrap().fault.unwrap().contains("the windows table"));
}

#[test]
fn a_storage_serves_one_ledger_and_loses_a_file_only_after_its_grace() {
    let (test, other) = (TestLedger::default(), TestLedger::default());
    let leader = test.lead();
    for (postgres, objects, complaint) in [(&other, &test, "another ledger"), (&test, &other, "elsewhere")] {
        let mixed =
            super::Shared { postgres: postgres.shared.postgres.clone(), objects: objects.shared.objects.clone() };
        let outcome = super::Standby::open(mixed, &other.folder.path().join("data")).unwrap().follow();
        assert!(matches!(outcome, Err(Error::Refused(why)) if why.contains(complaint)));
    }

    leader.failures.put(vec![failures(&["a"])], |_| 99, day(1)).unwrap();
    leader.failures.expire(day(2), &[]).unwrap();
    let segment = test.folder.path().join("storage/failures/00000001");
    leader.garbage.collect(PATIENCE).unwrap();
    assert_eq!(std::fs::read_dir(&segment).unwrap().count(), 1);
    // As if the leader had been killed before it said so.
    test.execute("DELETE FROM tieout_garbage");
    let successor = test.lead();
    successor.failures.sweep_storage().unwrap();
    successor.garbage.collect(Duration::ZERO).unwrap();
    assert!(!segment.exists());
    assert!(leader.garbage.add(vec!["saved/".into()]).is_err());
    assert_eq!(test.execute("SELECT FROM tieout_garbage"), 0);
}

#[test]
fn a_key_of_any_length_or_characters_is_shared() {
    let test = TestLedger::default();
    let mut leader = test.lead();
    let long: String = (0..9_000).map(|_| fastrand::alphanumeric()).collect();
    for partition in [long.as_str(), "nul \0 \"quoted\" \\ 列"] {
        leader.ledger.write(day(1), |tx| tx.run("INSERT INTO progress VALUES ('c', ?, '{}')", [partition])).unwrap();
    }
    let count = |view: View<'_>| view.rows::<(String,)>("SELECT source_partition FROM progress", []).unwrap().len();
    let mut standby = test.standby();
    leader.ledger.write(day(1), |tx| tx.remove_progress("c", &long)).unwrap();
    let successor = test.promote(&mut standby);
    assert_eq!(
        (count(successor.ledger.view()), every_row(successor.ledger.view())),
        (1, every_row(leader.ledger.view()))
    );
}
