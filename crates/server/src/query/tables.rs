//! The ledger's tables and the row failures, as DataFusion tables.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::TableType;
use datafusion::logical_expr::{BinaryExpr, Operator, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::prelude::{Expr, SessionContext};
use futures::StreamExt;
use tieout_connectors::streamed_table;
use tieout_ledger::tables::{Filter, Literal, Relation, Source, TABLES, Table};

use super::{failures, ledger_rows};
use crate::access::{Caller, Right};
use crate::service::Service;

pub fn right_to_read(table: &Table) -> Right {
    if table.is_unmasked() { Right::RawPayloads } else { Right::Read }
}

fn readable_by(caller: &Caller) -> impl Iterator<Item = &'static Table> {
    TABLES.iter().filter(|table| caller.may(right_to_read(table)))
}

/// The tables that `caller` may read.
pub fn schemas(caller: &Caller) -> Vec<(&'static str, SchemaRef)> {
    readable_by(caller).map(|table| (table.name, table.schema())).collect()
}

pub fn register(session: &SessionContext, service: &Arc<Service>, caller: &Caller) -> Result<()> {
    for table in readable_by(caller) {
        let stored =
            Stored { service: service.clone(), table, schema: table.schema(), is_for_admin: caller.may(Right::Act) };
        session.register_table(table.name, Arc::new(stored))?;
    }
    Ok(())
}

struct Stored {
    service: Arc<Service>,
    table: &'static Table,
    schema: SchemaRef,
    is_for_admin: bool,
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.table.name)
    }
}

impl Stored {
    /// A filter that keeps at least the rows that `expression` does, if an index can answer it.
    fn filter(&self, expression: &Expr) -> Option<Filter> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expression else { return None };
        let (Expr::Column(column), Expr::Literal(value, _)) = (&**left, &**right) else { return None };
        let relation = match op {
            Operator::Eq => Relation::Equal,
            Operator::Gt | Operator::GtEq => Relation::AtLeast,
            Operator::Lt | Operator::LtEq => Relation::AtMost,
            _ => return None,
        };
        let value = match value {
            ScalarValue::Int64(number) | ScalarValue::TimestampMicrosecond(number, _) => Literal::Integer((*number)?),
            text => Literal::Text(text.try_as_str()??.to_owned()),
        };
        self.table.indexed.contains(&column.name.as_str()).then(|| Filter {
            column: column.name.clone(),
            relation,
            value,
        })
    }
}

#[async_trait]
impl TableProvider for Stored {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let filters: Vec<_> = filters.iter().filter_map(|filter| self.filter(filter)).collect();
        let service = self.service.clone();
        let table = self.table;
        let is_for_admin = self.is_for_admin;
        let schema = Arc::new(self.schema.project(&projection)?);
        let rows = streamed_table(schema.clone(), move || {
            let mut batches = RecordBatchReceiverStreamBuilder::new(schema.clone(), 2);
            let sender = batches.tx();
            let service = service.clone();
            let projection = projection.clone();
            let filters = filters.clone();
            let send = move |batch| sender.blocking_send(Ok(batch)).is_ok();
            batches.spawn_blocking(move || {
                Ok(match table.source {
                    Source::Ledger(_) => ledger_rows::scan(&service, table, &projection, &filters, send),
                    Source::Failures => failures::scan(&service, table, is_for_admin, &projection, &filters, send),
                }?)
            });
            batches.build().boxed()
        });
        rows?.scan(state, None, &[], limit).await
    }
}
