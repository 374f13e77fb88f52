//! One test binary, as linking DataFusion is slow.

mod cases;
mod masks;
mod properties;
mod rounding;
mod shuffle;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::datasource::MemTable;
use tieout_core::{PerSide, Rule, SideName, Window};

use crate::{Engine, Listing, MaskKey, MaskedColumns, Report, Result, Table};

const KEY: MaskKey = MaskKey([7; 32]);

fn engine() -> Engine {
    Engine::new(1 << 30, None).unwrap()
}

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true))).unwrap()
}

/// In two partitions, of batches of at most `batch_rows`.
fn table(rows: &RecordBatch, batch_rows: usize) -> Table {
    let mut partitions = vec![Vec::new(), Vec::new()];
    for (index, start) in (0..rows.num_rows()).step_by(batch_rows).enumerate() {
        partitions[index % 2].push(rows.slice(start, batch_rows.min(rows.num_rows() - start)));
    }
    Arc::new(MemTable::try_new(rows.schema(), partitions).unwrap())
}

fn schemas(tables: &[Table; 2]) -> PerSide<SchemaRef> {
    tables.each_ref().map(|table| table.schema()).into()
}

async fn rows(
    engine: &Engine,
    rule: &Rule,
    [source, target]: [Table; 2],
    window: Option<Window>,
) -> Result<[Table; 2]> {
    Ok([
        engine.rows(rule, SideName::Source, source, window).await?,
        engine.rows(rule, SideName::Target, target, window).await?,
    ])
}

async fn compare(
    engine: &Engine,
    rule: &Rule,
    tables: [Table; 2],
    window: Option<Window>,
    keep: Listing,
) -> Result<Report> {
    let pairing = engine.pair(rule, schemas(&tables))?;
    engine.compare(&pairing, rows(engine, rule, tables, window).await?.into(), keep).await
}

async fn masked(engine: &Engine, rule: &Rule, mask: &[&str], mut rows: [Table; 2]) -> Result<[Table; 2]> {
    let schemas = schemas(&rows);
    let masked_columns = MaskedColumns::of(rule, &names(mask));
    masked_columns.check(rule)?;
    engine.check_mask(rule, &masked_columns, &SideName::BOTH.map(|side| (side, schemas[side].clone())))?;
    let sql = engine.masking(rule, &masked_columns, &engine.pair(rule, schemas.clone())?, schemas)?;
    for (rows, sql) in rows.iter_mut().zip([sql.source, sql.target]) {
        if let Some(sql) = sql {
            *rows = engine.mask(rows.clone(), &sql, KEY).await?;
        }
    }
    Ok(rows)
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}
