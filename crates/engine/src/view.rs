//! A view that remembers the SQL that made it, so that a worker can make it again over its own share of the table.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::TableType;
use datafusion::logical_expr::{LogicalPlan, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{DataFrame, Expr};
use serde::{Deserialize, Serialize};
use tieout_core::{Rule, SideName, Window};

use crate::session::INPUT;
use crate::side::{SideQuery, from_time};
use crate::{Engine, MaskKey, Pairing, Result, Table, sql};

/// One query, over the result of the one before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    sql: String,
    mask_key: Option<MaskKey>,
}

#[derive(Debug)]
struct View {
    planned: Table,
    steps: Vec<Step>,
}

pub(crate) fn remembered(input: &Table, sql: &str, mask_key: Option<MaskKey>, planned: DataFrame) -> Table {
    let mut steps = steps_of(input);
    steps.push(Step { sql: sql.to_owned(), mask_key });
    Arc::new(View { planned: planned.into_view(), steps })
}

/// What was done to a connector's table to give this one.
pub fn steps_of(table: &Table) -> Vec<Step> {
    table.downcast_ref::<View>().map_or_else(Vec::new, |view| view.steps.clone())
}

impl Engine {
    /// The result of `sql`, in which `table` is called [`INPUT`].
    pub(crate) async fn view(&self, table: Table, sql: &str) -> Result<Table> {
        Ok(remembered(&table, sql, None, self.query(table.clone(), sql).await?))
    }

    pub async fn retrace(&self, mut table: Table, steps: &[Step]) -> Result<Table> {
        for Step { sql, mask_key } in steps {
            table = match mask_key {
                Some(key) => self.mask(table, sql, *key).await?,
                None => self.view(table, sql).await?,
            };
        }
        Ok(table)
    }

    /// Whether each of these rows, and with a `pairing` each row of their shape, comes from one row of the table. Only then can each
    /// share of the table be read by itself.
    pub async fn goes_row_by_row(&self, rows: Table, shape: Option<(&Pairing, SideName)>) -> Result<bool> {
        let all = format!("SELECT * FROM {INPUT}");
        let sql = shape.map_or(all, |(pairing, side)| pairing.shape_sql(side, INPUT, pairing.columns.len()));
        let joins_rows = |step: &LogicalPlan| {
            use LogicalPlan::{EmptyRelation, Filter, Projection, SubqueryAlias, TableScan};
            let is_empty = matches!(step, EmptyRelation(relation) if !relation.produce_one_row);
            Ok(!is_empty && !matches!(step, Projection(_) | Filter(_) | SubqueryAlias(_) | TableScan(_)))
        };
        Ok(!self.query(rows, &sql).await?.into_optimized_plan()?.exists(joins_rows)?)
    }

    /// Steps that each take one of `count` ranges of the window from a side's table. Every row that has a time is in just one, even
    /// outside the window, and where clocks go back.
    pub fn time_ranges(
        &self,
        (rule, side): (&Rule, SideName),
        schema: SchemaRef,
        window: Option<Window>,
        count: usize,
    ) -> Result<Vec<Step>> {
        let Some((time, window)) = SideQuery::new(self, rule, side, schema)?.time()?.zip(window) else {
            return Ok(vec![Step { sql: format!("SELECT * FROM {INPUT}"), mask_key: None }]);
        };
        let cut = |at: usize| window.start + (window.end - window.start) / count as i64 * at as i64;
        let range = |at: usize| {
            let from = (at > 0).then(|| from_time(&time, cut(at), ">="));
            let before_each_later = (at + 1..count).map(|later| from_time(&time, cut(later), "<"));
            let sql = format!("SELECT * FROM {INPUT} WHERE {}", sql::all(from.into_iter().chain(before_each_later)));
            Step { sql, mask_key: None }
        };
        Ok((0..count).map(range).collect())
    }
}

#[async_trait]
impl TableProvider for View {
    fn schema(&self) -> SchemaRef {
        self.planned.schema()
    }

    fn table_type(&self) -> TableType {
        self.planned.table_type()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.planned.get_logical_plan()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        self.planned.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        self.planned.scan(state, projection, filters, limit).await
    }
}
