//! `gated(check, from, to [, mode])`. A client has a query planned several times, so the gate is asked again, and the read
//! recorded, when the rows are fetched.

mod columns;
mod read;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::datasource::TableType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::prelude::{Expr, SessionContext};
use futures::StreamExt;
use tieout_connectors::streamed_table;
use tieout_core::{EventTime, Window};
use tieout_engine::Table;
use tieout_ledger::tables::time_type;

use self::columns::GatedColumns;
use self::read::GatedRead;
use crate::access::Caller;
use crate::service::Service;
use crate::{Error, Result};

pub const NAME: &str = "gated";
const USAGE: &str = "gated takes a check, two times and perhaps a mode, such as \
                     gated('payments', '2026-03-02T10:00:00Z', '2026-03-02T11:00:00Z', 'label')";

struct Gated {
    service: Arc<Service>,
    caller: Caller,
}

struct GatedTable {
    read: GatedRead,
    columns: GatedColumns,
    caller: String,
}

pub fn register(session: &SessionContext, service: &Arc<Service>, caller: &Caller) {
    session.register_udtf(NAME, Arc::new(Gated { service: service.clone(), caller: caller.clone() }));
}

impl fmt::Debug for Gated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAME)
    }
}

fn text(argument: &Expr) -> Result<&str> {
    argument.as_literal().and_then(|value| value.try_as_str()).flatten().ok_or(Error::Invalid(USAGE.into()))
}

fn time(argument: &Expr) -> Result<EventTime> {
    match argument.as_literal().filter(|value| value.data_type().is_temporal()).map(|value| value.cast_to(&time_type()))
    {
        Some(Ok(ScalarValue::TimestampMicrosecond(Some(micros), _))) => Ok(EventTime(micros)),
        _ => text(argument)?.parse().map_err(Error::Invalid),
    }
}

impl TableFunctionImpl for Gated {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> datafusion::error::Result<Table> {
        let ([check, from, to], mode) =
            args.exprs().split_first_chunk().filter(|(_, rest)| rest.len() < 2).ok_or(Error::Invalid(USAGE.into()))?;
        let mode = self.caller.gate_mode(mode.first().map(text).transpose()?)?;
        let range = Window { start: time(from)?, end: time(to)? };
        let read = GatedRead { service: self.service.clone(), check: text(check)?.to_owned(), range, mode };
        let columns = super::wait(read.columns())?;
        Ok(Arc::new(GatedTable { read, columns, caller: self.caller.name("") }))
    }
}

impl fmt::Debug for GatedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAME)
    }
}

#[async_trait]
impl TableProvider for GatedTable {
    fn schema(&self) -> SchemaRef {
        self.columns.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.columns.schema.fields().len()).collect());
        self.columns.check_readable(&self.read.check, &projection)?;
        let schema = Arc::new(self.columns.schema.project(&projection)?);
        let read = self.read.clone();
        let columns = self.columns.clone();
        let caller = self.caller.clone();
        let rows = streamed_table(schema.clone(), move || {
            let mut batches = RecordBatchReceiverStreamBuilder::new(schema.clone(), 2);
            let serving = read.clone().serve(caller.clone(), columns.clone(), projection.clone(), batches.tx());
            batches.spawn(async move { Ok(serving.await?) });
            batches.build().boxed()
        });
        rows?.scan(state, None, &[], limit).await
    }
}
