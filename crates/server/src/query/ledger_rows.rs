//! Reads a public table from the ledger. History is never rewritten, so a mask that is newer than a stored value is
//! applied here, as the value is read. Each table's description says what its columns can hold.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use serde_json::Value;
use tieout_engine::FieldMask;
use tieout_ledger::records::RecordKind;
use tieout_ledger::tables::{Filter, Holds, Table};
use tieout_runner::Masks;

use crate::Result;
use crate::service::Service;

pub fn scan(
    service: &Service,
    table: &Table,
    projection: &[usize],
    filters: &[Filter],
    send: impl Fn(RecordBatch) -> bool,
) -> Result<()> {
    let masks = service.masks();
    let holds: Vec<_> = projection.iter().map(|index| table.columns[*index].holds()).collect();
    if masks.is_empty() || holds.iter().all(|holds| matches!(holds, Holds::NoMaskedValue | Holds::Sentence)) {
        return Ok(service.reader.read(|view| view.scan(table, projection, filters, send))?);
    }
    // These say which mask applies to a row, and how.
    let schema = table.schema();
    let context = ["check_name", "dimension", "kind"].into_iter().filter_map(|name| schema.index_of(name).ok());
    let wider: Vec<_> = projection.iter().copied().chain(context).collect();
    let mut outcome = Ok(());
    service.reader.read(|view| {
        view.scan(table, &wider, filters, |batch| match mask_batch(&batch, &holds, &masks) {
            Ok(masked) => send(masked),
            Err(error) => {
                outcome = Err(error);
                false
            }
        })
    })?;
    outcome
}

/// `holds` describes the first columns of `batch`. The others are context, and are left out.
fn mask_batch(batch: &RecordBatch, holds: &[Holds], masks: &Masks) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    for (column, holds) in columns.iter_mut().zip(holds) {
        let Some(texts) = column.as_string_opt::<i32>() else { continue };
        let masked = texts.iter().enumerate().map(|(row, text)| {
            let context = |name| batch.column_by_name(name).map_or("", |column| column.as_string::<i32>().value(row));
            let text = text?;
            let mask = masks.fields(context("check_name"));
            match holds {
                _ if mask.is_empty() => Some(text.to_owned()),
                Holds::NoMaskedValue | Holds::Sentence | Holds::Unmasked => Some(text.to_owned()),
                Holds::Row => Some(mask.row(text)),
                Holds::DimensionValue if mask.has(context("dimension")) => Some(mask.value(text)),
                Holds::DimensionValue => Some(text.to_owned()),
                Holds::HistoryRecord => Some(mask_record(context("kind").parse().ok()?, text, mask)),
                Holds::FailureReason | Holds::FailurePayload => None,
            }
        });
        *column = Arc::new(masked.collect::<StringArray>());
    }
    Ok(RecordBatch::try_new(batch.schema(), columns)?.project(&(0..holds.len()).collect::<Vec<_>>())?)
}

/// Every kind is listed, so that a new one cannot be added without deciding what its mask is.
fn mask_record(kind: RecordKind, body: &str, mask: &FieldMask) -> String {
    use RecordKind::*;
    match kind {
        Differences => mask_differences(body, mask).unwrap_or_else(|| body.to_owned()),
        Rule | Window | Close | IgnoredClose | Run | Incident | Notice | Read | Backfill | Retention | RuleLoaded
        | MaskChanged | CheckRemoved | WindowsSkipped | Recheck => body.to_owned(),
    }
}

/// `None` if the record hides all that it must, and so is shown byte for byte.
fn mask_differences(body: &str, mask: &FieldMask) -> Option<String> {
    let mut differences: Vec<Value> = serde_json::from_str(body).ok()?;
    let mut has_changed = false;
    for finding in differences.iter_mut().filter_map(|difference| difference.get_mut("finding")) {
        let mut is_from_before_mask = false;
        for place in ["/source/json", "/target/json"] {
            if let Some(Value::String(row)) = finding.pointer_mut(place) {
                let masked = mask.row(row);
                is_from_before_mask |= std::mem::replace(row, masked) != *row;
            }
        }
        // These values have no names, so any may be masked now.
        if is_from_before_mask && let Some(dimensions) = finding.get_mut("dimensions") {
            *dimensions = Value::Null;
        }
        has_changed |= is_from_before_mask;
    }
    has_changed.then(|| Value::Array(differences).to_string())
}
