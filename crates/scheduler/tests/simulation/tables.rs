//! The public tables as plain text and numbers: all that the auditor sees of tieout.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use tieout_ledger::View;
use tieout_ledger::tables::{Filter, Literal, Relation, Source, TABLES};

use crate::stand_ins::CHECK;

#[derive(Clone, Debug, Default)]
pub struct Row(BTreeMap<String, String>);

impl Row {
    /// Empty for NULL.
    pub fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    pub fn optional(&self, column: &str) -> Option<i64> {
        self.text(column).parse().ok()
    }

    pub fn number(&self, column: &str) -> i64 {
        self.optional(column).unwrap_or_else(|| panic!("{column} is NULL in {self:?}"))
    }
}

#[derive(Default)]
pub struct Tables {
    pub windows: Vec<Row>,
    pub differences: Vec<Row>,
    pub incidents: Vec<Row>,
    pub notices: Vec<Row>,
    /// The `audit` table's records of notices, which say what window each was about.
    pub announcements: Vec<Row>,
    pub rules: Vec<Row>,
    pub acceptances: Vec<Row>,
    /// The `audit` table's records of partitions that were forgotten.
    pub forgettings: Vec<Row>,
    /// How many the gate served.
    pub strict_reads: u64,
}

pub fn every_public_row(view: View<'_>) -> BTreeSet<String> {
    let names = TABLES.iter().filter(|table| table.source != Source::Failures).map(|table| table.name);
    names.flat_map(|name| rows(view, name, &[], None).into_iter().map(move |row| format!("{name} {row:?}"))).collect()
}

/// The rows of the check that is audited. All columns, when `columns` is empty.
pub fn rows(view: View<'_>, name: &str, columns: &[&str], equal: Option<(&str, Literal)>) -> Vec<Row> {
    let table = TABLES.iter().find(|table| table.name == name).unwrap();
    let schema = table.schema();
    let wanted = |index: &usize| columns.is_empty() || columns.contains(&schema.field(*index).name().as_str());
    let projection: Vec<_> = (0..schema.fields().len()).filter(wanted).collect();
    let equal = equal.into_iter().chain([("check_name", Literal::Text(CHECK.into()))]);
    let filters: Vec<_> =
        equal.map(|(column, value)| Filter { column: column.into(), relation: Relation::Equal, value }).collect();
    let mut rows = Vec::new();
    let scanned = view.scan(table, &projection, &filters, |batch| {
        let mut more = vec![Row::default(); batch.num_rows()];
        for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
            let is_number = matches!(array.data_type(), DataType::Timestamp(..) | DataType::Boolean);
            let texts =
                cast(&if is_number { cast(array, &DataType::Int64).unwrap() } else { array.clone() }, &DataType::Utf8)
                    .unwrap();
            for (row, text) in more.iter_mut().zip(texts.as_string::<i32>()) {
                row.0.extend(text.map(|text| (field.name().clone(), text.to_owned())));
            }
        }
        rows.extend(more);
        true
    });
    scanned.map(|()| rows).unwrap()
}

impl Tables {
    /// One window, or all.
    pub fn windows(view: View<'_>, start: Option<i64>) -> Vec<Row> {
        let columns = ["window_start", "window_end", "state", "verified_as_of", "rule_version"];
        rows(view, "windows", &columns, start.map(|start| ("window_start", Literal::Integer(start))))
    }

    pub fn read(view: View<'_>) -> Self {
        let [mut windows, differences, incidents, notices, rules, acceptances] =
            ["windows", "differences", "incidents", "notices", "rules", "acceptances"]
                .map(|name| rows(view, name, &[], None));
        windows.sort_by_key(|window| window.number("window_start"));
        let [announcements, forgettings] = ["notice", "forget"].map(|kind| {
            let columns = ["sequence", "window_start", "recorded_at", "body"];
            let mut records = rows(view, "audit", &columns, Some(("kind", Literal::Text(kind.into()))));
            records.sort_by_key(|record| record.number("sequence"));
            records
        });
        Self {
            windows,
            differences,
            incidents,
            notices,
            announcements,
            rules,
            acceptances,
            forgettings,
            strict_reads: 0,
        }
    }

    pub fn resynced_keys(&self) -> impl Iterator<Item = (String, i64)> {
        self.notices.iter().filter(|notice| notice.text("kind") == "resync").flat_map(|notice| {
            let body: serde_json::Value = serde_json::from_str(notice.text("body")).unwrap();
            let keys = body["keys"].as_array().unwrap().iter();
            keys.map(|key| (key.as_str().unwrap().to_owned(), notice.number("created_at"))).collect::<Vec<_>>()
        })
    }
}
