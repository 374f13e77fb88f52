use std::fs;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray, TimestampMicrosecondArray, new_null_array,
};
use tieout_core::Window;

use crate::Error;
use crate::failures::{self, Failures, Incoming};
use crate::shared::testing::TestLedger;
use crate::tests::day;

pub(crate) fn failures(event_ids: &[&str]) -> Incoming {
    Incoming::new(batch(event_ids)).unwrap()
}

/// Each has a payload of ten bytes.
fn batch(event_ids: &[&str]) -> RecordBatch {
    let schema = failures::schema();
    let rows = event_ids.len();
    let column = |field: &Arc<arrow::datatypes::Field>| -> ArrayRef {
        match field.name().as_str() {
            "event_id" => Arc::new(StringArray::from(event_ids.to_vec())),
            "payload" => Arc::new(BinaryArray::from_iter_values(vec![[b'x'; 10]; rows])),
            "received_at" => Arc::new(TimestampMicrosecondArray::from_value(day(1).0, rows).with_timezone("UTC")),
            _ if field.is_nullable() => new_null_array(field.data_type(), rows),
            _ => Arc::new(StringArray::from(vec!["payments"; rows])),
        }
    };
    RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect()).unwrap()
}

pub(crate) fn stored(store: &Failures, column: &str) -> Vec<String> {
    let batches = store.locate(None, None).unwrap().into_iter().map(|location| store.read(location).unwrap());
    let texts = |batch: RecordBatch| {
        batch[column].as_string::<i32>().iter().map(|text| text.unwrap_or("").to_owned()).collect::<Vec<_>>()
    };
    batches.flat_map(texts).collect()
}

/// Afterwards, a new leader that has only PostgreSQL and the storage to go by must read what the last one did.
fn on_both_backends(test: impl Fn(&Failures)) {
    let (folder, shared) = (tempfile::tempdir().unwrap(), TestLedger::default());
    test(&Failures::open(folder.path(), false).unwrap());
    let store = shared.lead().failures;
    test(&store);
    assert_eq!(stored(&shared.lead().failures, "event_id"), stored(&store, "event_id"));
}

#[test]
fn each_new_leader_knows_every_failure_and_names_one_that_the_storage_has_lost() {
    let shared = TestLedger::default();
    let put = |ids: &[&str], now| shared.lead().failures.put(vec![failures(ids)], |_| 0, day(now)).unwrap()[0].rows;
    assert_eq!([put(&["a", "b"], 1), put(&["b", "c"], 1), put(&["a", "d"], 2), put(&["a", "c", "d"], 2)], [2, 1, 1, 0]);

    let objects =
        fs::read_dir(shared.folder.path().join("storage/failures/00000001")).unwrap().map(|it| it.unwrap().path());
    objects.filter(|path| path.extension().unwrap() == "arrows").for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(put(&["a", "b", "c"], 2), 0, "a sealed segment's identities are an object of their own");
    let store = shared.lead().failures;
    assert!(
        matches!(store.read(store.locate(None, None).unwrap()[0]), Err(Error::Damaged { why, .. }) if why == "it is missing")
    );
}

#[test]
fn a_failure_is_stored_once_and_only_its_payload_is_subject_to_the_quota() {
    on_both_backends(|store| {
        assert_eq!(store.put(vec![failures(&["a", "b", "a"])], |_| 35, day(1)).unwrap()[0].rows, 2);
        let second = store.put(vec![failures(&["b", "c", "d"])], |_| 35, day(1)).unwrap()[0];
        assert_eq!((second.rows, second.payloads_dropped), (2, 1));
        assert_eq!(stored(store, "event_id"), ["a", "b", "c", "d"]);
        assert_eq!(stored(store, "payload_dropped"), ["", "", "", "quota"]);

        let located = store.locate(None, None).unwrap()[0];
        store.expire(day(2), &[]).unwrap();
        assert_eq!(store.read(located).unwrap().num_rows(), 0);
        assert_eq!(store.put(vec![failures(&["e"])], |_| 35, day(2)).unwrap()[0].payloads_dropped, 0);
        assert_eq!(stored(store, "event_id"), ["e"]);
    });
}

#[test]
fn a_failure_is_known_in_any_segment_after_a_restart_and_without_its_index() {
    let folder = tempfile::tempdir().unwrap();
    let put = |store: &Failures, ids: std::ops::Range<u32>, now| {
        let ids: Vec<_> = ids.map(|id| id.to_string()).collect();
        store.put(vec![failures(&ids.iter().map(String::as_str).collect::<Vec<_>>())], |_| 0, day(now)).unwrap()[0].rows
    };
    let store = Failures::open(folder.path(), false).unwrap();
    assert_eq!([put(&store, 0..1_000, 1), put(&store, 500..2_000, 2), put(&store, 0..2_001, 3)], [1_000, 1_000, 1]);
    drop(store);
    assert_eq!(put(&Failures::open(folder.path(), false).unwrap(), 0..2_002, 3), 1);

    let index = |segment: u32| folder.path().join(format!("failures/0000000{segment}.ids"));
    fs::remove_file(index(1)).unwrap();
    fs::write(index(2), vec![7; fs::read(index(2)).unwrap().len()]).unwrap();
    let store = Failures::open(folder.path(), false).unwrap();
    assert_eq!(put(&store, 0..2_003, 3), 1);

    store.expire(day(2), &[]).unwrap();
    assert!(!index(1).exists());
    assert_eq!(put(&store, 0..2_003, 3), 1_000);
    assert_eq!(store.counts().unwrap()["payments"], 3_003);
}

#[test]
fn an_open_incident_keeps_the_segments_that_it_needs_and_no_other() {
    on_both_backends(|store| {
        let mut other = batch(&["b"]).columns().to_vec();
        other[0] = Arc::new(StringArray::from(vec!["refunds"]));
        let other = Incoming::new(RecordBatch::try_new(failures::schema(), other).unwrap()).unwrap();
        store.put(vec![failures(&["a"])], |_| 0, day(1)).unwrap();
        store.put(vec![other], |_| 0, day(2)).unwrap();
        let needed = [("payments".to_owned(), Window { start: day(1).as_event_time(), end: day(2).as_event_time() })];
        (0..2).for_each(|_| store.expire(day(9), &needed).unwrap());
        assert_eq!(stored(store, "event_id"), ["a"]);
        assert_eq!(store.put(vec![failures(&["a", "c"])], |_| 0, day(9)).unwrap()[0].rows, 1);
    });
}

#[test]
fn senders_that_share_a_sync_each_hear_of_their_own_rows() {
    on_both_backends(|store| {
        let send = |sender: usize| {
            for round in 0..10 {
                let ids: Vec<_> = (0..=sender).map(|row| format!("{sender} {round} {row}")).collect();
                let batch = || failures(&ids.iter().map(String::as_str).collect::<Vec<_>>());
                let acks = store.put(vec![batch(), batch()], |_| 0, day(1)).unwrap();
                assert_eq!([acks[0].rows, acks[1].rows], [sender as u64 + 1, 0]);
            }
        };
        std::thread::scope(|threads| (0..8).for_each(|sender| drop(threads.spawn(move || send(sender)))));
        assert_eq!(stored(store, "event_id").len(), 360);
    });
}

#[test]
fn a_torn_append_is_overwritten_and_damage_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let segment = folder.path().join("failures/00000001.arrows");
    Failures::open(folder.path(), false).unwrap().put(vec![failures(&["a"])], |_| 99, day(1)).unwrap();
    fs::write(&segment, [fs::read(&segment).unwrap(), vec![0xff; 77]].concat()).unwrap();
    let store = Failures::open(folder.path(), false).unwrap();
    store.put(vec![failures(&["b"])], |_| 99, day(1)).unwrap();
    assert_eq!(stored(&store, "event_id"), ["a", "b"]);

    let mut bytes = fs::read(&segment).unwrap();
    bytes[40] ^= 1;
    fs::write(&segment, &bytes).unwrap();
    assert!(
        matches!(store.read(store.locate(None, None).unwrap()[0]), Err(Error::Damaged { file, .. }) if file == segment)
    );
    fs::write(&segment, &bytes[1..]).unwrap();
    assert!(matches!(Failures::open(folder.path(), false), Err(Error::Damaged { file, .. }) if file == segment));
}
