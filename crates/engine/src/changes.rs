//! Brings saved rows up to date with a few changed ones, in place of reading a whole window again.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::MemTable;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::TryStreamExt;
use tieout_core::reading::Census;
use tieout_core::{Duration, EventTime, Rule, SideName, Window};
use twox_hash::XxHash64;

use crate::cell::per_second;
use crate::session::INPUT;
use crate::side::{SideQuery, between, from_reading};
use crate::{ColumnNames, Engine, Pairing, Result, Table, sql};

/// With more changed rows than this, reading the window again is simpler.
const MAX_CHANGED_ROWS: usize = 10_000;
const MAX_CHANGED_BYTES: usize = 32 << 20;

/// What tells one row of a side from another, as SQL that gives text.
pub struct RowKey(String);

impl RowKey {
    pub fn of_rule(pairing: &Pairing, side: SideName) -> Self {
        Self(format!("tieout_key({})", pairing.key_sql(side)))
    }

    pub fn of_columns(names: &[String]) -> Self {
        Self(format!("tieout_key({})", sql::list(names.iter().map(|name| sql::identifier(name)))))
    }

    fn is_among(&self, keys: &HashSet<String>) -> String {
        match keys.is_empty() {
            true => "FALSE".into(),
            false => {
                format!("coalesce({} IN ({}), FALSE)", self.0, sql::list(keys.iter().map(|key| sql::literal(key))))
            }
        }
    }
}

/// What a database needs to take a window's [`Census`].
pub struct CensusRequest {
    pub filters: Vec<Expr>,
    pub version_column: Option<String>,
    /// Two changes this close together can have the same version.
    pub version_tick: Duration,
}

/// The rows of a window that some commits wrote to.
#[derive(Default)]
pub struct Touched {
    pub keys: HashSet<String>,
    /// The least version that they wrote, if they all wrote one.
    pub oldest_version: Option<i64>,
}

/// As a [`Census`] has them.
fn stored_versions(array: &dyn Array) -> Result<Int64Array> {
    let (multiple, divisor) = match array.data_type() {
        DataType::Timestamp(unit, _) => {
            ((1_000_000 / per_second(*unit)).max(1), (per_second(*unit) / 1_000_000).max(1))
        }
        DataType::Date32 => (Duration::days(1).0, 1),
        _ => (1, 1),
    };
    let ticks = cast(array, &DataType::Int64)?;
    Ok(ticks.as_primitive::<Int64Type>().unary(|ticks| ticks.saturating_mul(multiple).div_euclid(divisor)))
}

impl SideQuery<'_> {
    fn version_sql(&self) -> Result<String> {
        Ok(self.version()?.map_or("NULL".into(), |(version, _)| version.sql))
    }

    /// The table's column that `sql` is, if it is no more than that.
    fn plain_column(&self, sql: &str) -> Option<String> {
        self.table_columns().find(|name| sql::identifier(name) == sql).map(str::to_owned)
    }
}

impl Engine {
    /// `None` if the side's time or version is an expression, or if its rows in `range` depend on rows outside it.
    pub async fn census_request(
        &self,
        rule: &Rule,
        side: SideName,
        table: Table,
        range: Window,
    ) -> Result<Option<CensusRequest>> {
        let query = SideQuery::new(self, rule, side, table.schema())?;
        let version = query.version()?.map(|(version, _)| version);
        let version_column = version.as_ref().and_then(|version| query.plain_column(&version.sql));
        let has_plain_time = query.time()?.is_some_and(|time| query.plain_column(&time.sql).is_some());
        if !has_plain_time || version.is_some() && version_column.is_none() || query.side.changelog.is_some() {
            return Ok(None);
        }
        let version_tick = match version.map(|version| version.data_type) {
            Some(DataType::Timestamp(unit, _)) if per_second(unit) == 1 => Duration::seconds(1),
            Some(DataType::Date32) => Duration::days(1),
            _ => Duration::ZERO,
        };
        let sql = format!("SELECT 1 FROM {INPUT} WHERE {}", sql::all(query.in_range(Some(range))?));
        let mut filters = Vec::new();
        self.query(table, &sql).await?.into_optimized_plan()?.apply(|step| {
            if let LogicalPlan::TableScan(scan) = step {
                filters.clone_from(&scan.filters);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Some(CensusRequest { filters, version_column, version_tick }))
    }

    /// Of all of a side's `rows`, or of those `among` some keys.
    pub async fn census(
        &self,
        rule: &Rule,
        side: SideName,
        rows: Table,
        among: Option<(&RowKey, &HashSet<String>)>,
    ) -> Result<Census> {
        let query = SideQuery::new(self, rule, side, rows.schema())?;
        let condition = among.map_or("TRUE".into(), |(key, keys)| key.is_among(keys));
        let sql = format!("SELECT {} FROM {INPUT} WHERE {condition}", query.version_sql()?);
        let mut census = Census::default();
        let mut batches = self.query(rows, &sql).await?.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            census.rows += batch.num_rows() as u64;
            for version in stored_versions(batch.column(0))?.iter().flatten() {
                census.version_sum = Some(census.version_sum.unwrap_or(0).wrapping_add(version));
                census.newest_version = census.newest_version.max(Some(version));
            }
        }
        Ok(census)
    }

    /// Reads those of a side's `rows` whose version is at least `oldest`, and gives them with their keys. It is `None` if there are
    /// too many, or if the keys do not tell them apart.
    pub async fn rows_since(
        &self,
        rule: &Rule,
        side: SideName,
        rows: Table,
        oldest: i64,
        key: &RowKey,
    ) -> Result<Option<(Table, HashSet<String>)>> {
        let condition = match SideQuery::new(self, rule, side, rows.schema())?.version()? {
            Some((version, true)) => from_reading(&version, EventTime(oldest), ">="),
            Some((version, false)) => format!("{} >= {oldest}", version.sql),
            None => return Ok(None),
        };
        let sql = format!("SELECT *, {} AS _tieout_row_key FROM {INPUT} WHERE {condition}", key.0);
        let mut batches = self.query(rows.clone(), &sql).await?.execute_stream().await?;
        let (mut changed, mut keys, mut bytes) = (Vec::new(), HashSet::new(), 0);
        while let Some(mut batch) = batches.try_next().await? {
            let found = batch.remove_column(batch.num_columns() - 1);
            let are_new = found.as_string::<i32>().iter().all(|key| key.is_some_and(|key| keys.insert(key.to_owned())));
            bytes += batch.get_array_memory_size();
            if !are_new || keys.len() > MAX_CHANGED_ROWS || bytes > MAX_CHANGED_BYTES {
                return Ok(None);
            }
            changed.push(RecordBatch::try_new(rows.schema(), batch.columns().to_vec())?);
        }
        Ok(Some((Arc::new(MemTable::try_new(rows.schema(), vec![changed])?), keys)))
    }

    pub async fn rows_without(&self, rows: Table, key: &RowKey, keys: &HashSet<String>) -> Result<Table> {
        self.view(rows, &format!("SELECT * FROM {INPUT} WHERE NOT {}", key.is_among(keys))).await
    }

    /// The columns of a table that give a row its business time and its version.
    pub fn dating_columns(&self, rule: &Rule, side: SideName, schema: SchemaRef) -> Result<ColumnNames> {
        let query = SideQuery::new(self, rule, side, schema)?;
        Ok(query.side.time.iter().chain(&query.side.version).flat_map(|name| query.behind_name(name)).collect())
    }

    /// Of the rows that were `written`, those with a time in `range` and those that are among the `saved` rows. It is `None` if
    /// there are too many.
    pub async fn touched(
        &self,
        (rule, side): (&Rule, SideName),
        written: Table,
        saved: Table,
        key: &RowKey,
        range: Window,
    ) -> Result<Option<Touched>> {
        let query = SideQuery::new(self, rule, side, written.schema())?;
        let Some(time) = query.time()? else { return Ok(None) };
        let hash = |key: &str| XxHash64::oneshot(0, key.as_bytes());
        let memory = self.reserve("the keys of a window");
        let mut held = Vec::new();
        let mut batches = self.query(saved, &format!("SELECT {} FROM {INPUT}", key.0)).await?.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            memory.try_grow(batch.num_rows() * size_of::<u64>())?;
            held.extend(batch.column(0).as_string::<i32>().iter().flatten().map(hash));
        }
        held.sort_unstable();

        let (is_inside, version) = (between(&time, range), query.version_sql()?);
        let sql = format!("SELECT {} AS k, coalesce({is_inside}, FALSE) AS i, {version} AS v FROM {INPUT}", key.0);
        let mut touched = Touched { keys: HashSet::new(), oldest_version: Some(i64::MAX) };
        let mut batches = self.query(written, &sql).await?.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            let versions = stored_versions(batch.column(2))?;
            let rows = batch.column(0).as_string::<i32>().iter().zip(batch.column(1).as_boolean()).zip(&versions);
            for ((key, is_inside), version) in rows {
                let key = key.unwrap_or_default();
                if is_inside == Some(true) || held.binary_search(&hash(key)).is_ok() {
                    touched.keys.insert(key.to_owned());
                    touched.oldest_version = touched.oldest_version.min(version);
                }
            }
            if touched.keys.len() > MAX_CHANGED_ROWS {
                return Ok(None);
            }
        }
        Ok(Some(touched))
    }

    /// A digest of these columns of `rows`, in any order of the rows.
    pub async fn digest_of(&self, rows: Table, columns: &[&String]) -> Result<u64> {
        let schema = rows.schema();
        let column = |(index, name): (usize, &&String)| match schema.field_with_name(name) {
            Ok(field) if field.data_type().is_primitive() => format!("{} AS c{index}", sql::identifier(name)),
            _ => format!("tieout_text({}) AS c{index}", sql::identifier(name)),
        };
        let sql = format!("SELECT {} FROM {INPUT}", sql::list(columns.iter().enumerate().map(column)));
        let mut batches = self.query(rows, &sql).await?.execute_stream().await?;
        let fields = batches.schema().fields().iter().map(|field| SortField::new(field.data_type().clone())).collect();
        let converter = RowConverter::new(fields)?;
        let mut digest = 0_u64;
        while let Some(batch) = batches.try_next().await? {
            let rows = converter.convert_columns(batch.columns())?;
            digest = rows.iter().fold(digest, |sum, row| sum.wrapping_add(XxHash64::oneshot(0, row.as_ref())));
        }
        Ok(digest)
    }
}
