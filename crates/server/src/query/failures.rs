//! Reads a public table from the files of row failures. Payloads are stored as they were sent, and masked as they are read.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, RecordBatch, RecordBatchOptions, StringBuilder};
use tieout_engine::FieldMask;
use tieout_ledger::failures::FailureText;
use tieout_ledger::tables::{Column, Filter, Holds, Literal, Relation, Table};
use tieout_runner::Masks;

use crate::Result;
use crate::service::Service;

/// The one column that is not stored.
const WITHHELD: &str = "payload_withheld";

/// A stored batch's reasons and payloads, as they may be shown.
struct Shown {
    reasons: ArrayRef,
    payloads: ArrayRef,
    withheld: ArrayRef,
}

/// A payload that cannot be parsed may hold anything. Unless `shows_unparsed`, it is withheld even if its check has no mask.
pub fn scan(
    service: &Service,
    table: &Table,
    shows_unparsed: bool,
    projection: &[usize],
    filters: &[Filter],
    send: impl Fn(RecordBatch) -> bool,
) -> Result<()> {
    let check = filters.iter().find_map(|filter| match (&filter.value, filter.relation) {
        (Literal::Text(check), Relation::Equal) => Some(check.as_str()),
        _ => None,
    });
    let schema = Arc::new(table.schema().project(projection)?);
    let masks = service.masks();
    for location in service.failures.locate(check, None)? {
        let batch = service.failures.read(location)?;
        let shown = std::cell::LazyCell::new(|| shown(&batch, &masks, shows_unparsed));
        let column = |column: &Column| match column.holds() {
            Holds::NoMaskedValue if column.name == WITHHELD => shown.withheld.clone(),
            Holds::NoMaskedValue | Holds::Sentence | Holds::Unmasked => batch[column.name].clone(),
            Holds::FailureReason => shown.reasons.clone(),
            Holds::FailurePayload => shown.payloads.clone(),
            Holds::Row | Holds::DimensionValue | Holds::HistoryRecord => {
                arrow::array::new_null_array(batch[column.name].data_type(), batch.num_rows())
            }
        };
        let columns = projection.iter().map(|index| column(&table.columns[*index])).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        if !send(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?) {
            break;
        }
    }
    Ok(())
}

/// The rows of a stored batch are all of one check.
fn shown(batch: &RecordBatch, masks: &Masks, shows_unparsed: bool) -> Shown {
    let mask = masks.fields(batch["check_name"].as_string::<i32>().iter().flatten().next().unwrap_or_default());
    let mut reasons = StringBuilder::new();
    let mut payloads = BinaryBuilder::new();
    let mut withheld = BooleanBuilder::new();
    for row in 0..batch.num_rows() {
        let FailureText { reason, payload, was_dropped } = FailureText::in_row(batch, row);
        let (visible, reason) = if mask.is_empty() {
            let is_visible = |payload: &&[u8]| shows_unparsed || FieldMask::can_parse(payload);
            (payload.filter(is_visible).map(Cow::from), Cow::from(reason))
        } else {
            let (payload, reason) = mask.failure(payload, was_dropped, reason);
            (payload.map(|text| text.into_bytes().into()), reason.into())
        };
        reasons.append_value(reason);
        withheld.append_value(payload.is_some() && visible.is_none());
        payloads.append_option(visible);
    }
    Shown {
        reasons: Arc::new(reasons.finish()),
        payloads: Arc::new(payloads.finish()),
        withheld: Arc::new(withheld.finish()),
    }
}
