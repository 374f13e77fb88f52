//! What a mask reaches, and what it leaves of payloads and messages.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::util::pretty::pretty_format_batches;
use fastrand::Rng;
use futures::TryStreamExt;
use tieout_core::{Rule, Side};

use super::{KEY, batch, engine, masked, names, table};
use crate::{FieldMask, MaskedColumns, Table, without_values};

const MARKER: &str = "zq7marker";

fn one_row(columns: &[(&str, &str)]) -> Table {
    let column =
        |(name, text): &(&'_ str, &str)| (name.to_string(), Arc::new(StringArray::from(vec![*text])) as ArrayRef);
    let columns: Vec<_> = columns.iter().map(column).collect();
    table(&batch(columns.iter().map(|(name, array)| (name.as_str(), array.clone())).collect()), 1)
}

fn side(columns: &[(&str, &str)]) -> Side {
    Side { columns: columns.iter().map(|(name, sql)| (name.to_string(), sql.to_string())).collect(), ..Side::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mask_reaches_what_a_column_is_made_from_and_what_is_made_from_it() {
    let source = side(&[("tail", "right(phone, 9) || note")]);
    let target = side(&[("phone", "mobile"), ("tail", "last")]);
    let engine = engine();
    let rule = Rule { key: names(&["id"]), source, target, ..Rule::default() };
    let tables = [
        one_row(&[("id", "o-1"), ("PHONE", MARKER), ("note", "plain")]),
        one_row(&[("id", "o-1"), ("mobile", MARKER), ("last", MARKER), ("note", "plain")]),
    ];
    for rows in masked(&engine, &rule, &["phone"], tables.clone()).await.unwrap() {
        let batches: Vec<_> = engine.read(rows).await.unwrap().try_collect().await.unwrap();
        let shown = pretty_format_batches(&batches).unwrap().to_string();
        assert!(!shown.contains(MARKER) && shown.contains("| plain ") && shown.contains("o-1"), "{shown}");
    }
    let typo = masked(&engine, &rule, &["phnoe"], tables).await.unwrap_err().to_string();
    assert!(typo.starts_with("unknown column `phnoe`"), "{typo}");
    assert!(engine.session().sql("SELECT tieout_mask('guess')").await.is_err());
}

#[test]
fn a_key_that_is_made_from_a_masked_column_is_refused() {
    let rule = Rule { key: names(&["id"]), source: side(&[("id", "md5(phone)")]), ..Rule::default() };
    assert!(
        MaskedColumns::of(&rule, &names(&["phone"]))
            .check(&rule)
            .unwrap_err()
            .to_string()
            .contains("a key is never masked")
    );
}

#[test]
fn no_payload_or_reason_keeps_a_masked_value() {
    let mask = FieldMask::new(["phone_number"], KEY);
    let payloads = [
        r#"{"id": "o-1", "phoneNumber": "@"}"#,
        r#"{"id": "o-1", "after": [{"PHONE_NUMBER": {"national": "@"}}], "note": "call @"}"#,
        r#"{"id": "o-1", "phone_number": "@", "phone_number": "@"}"#,
        r#"{"id": "o-1", "inner": "{\"phone_number\": \"@\"}"}"#,
        r#"{"id": "o-1", "line": "id=1, phone_number=@"}"#,
        r#"{"id": "o-1", "phone_number": "@"#,
        r#"["o-1", "@"]"#,
        "o-1,@",
    ];
    for (index, payload) in payloads.map(|payload| payload.replace('@', MARKER)).iter().enumerate() {
        let reason = if index == 4 { "bad line".into() } else { format!("'{MARKER}' is not a number") };
        let (shown, reason) = mask.failure(Some(payload.as_bytes()), false, &reason);
        assert_eq!(shown.as_ref().is_some_and(|shown| shown.contains("o-1")), index < 5, "{payload}");
        assert!(!format!("{shown:?} {reason}").contains(MARKER), "{payload}: {shown:?} {reason}");
    }
    assert_eq!(mask.failure(None, false, "status 'X' is unknown").1, "status 'X' is unknown");
    assert!(mask.failure(None, true, "cannot read Main Street").1.starts_with("(withheld"));
}

#[test]
fn a_quoted_value_is_left_out_whatever_it_holds() {
    let is_name = |name: &str| name == "phone";
    assert_eq!(
        without_values("the file's `phone`, line 12: `a` is bad", &is_name),
        "the file's `phone`, line 12: `…` is bad"
    );
    let pieces = ["'", "\"", "`", "`phone`", "O'Brien", " ", "é", "\\", "1234567", MARKER];
    for seed in 0..5_000 {
        let rng = &mut Rng::with_seed(seed);
        let value: String = (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let quote = pieces[rng.usize(..3)];
        let shown =
            without_values(&format!("column `phone`: cannot cast {quote}x{value}{quote} to a number"), &is_name);
        assert!(!shown.contains(MARKER) && shown.starts_with("column `phone`: cannot cast "), "{value}: {shown}");
    }
}
