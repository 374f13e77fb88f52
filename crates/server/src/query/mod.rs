//! Read-only SQL over the public tables, within limits that keep a query from making a window late.

mod bounds;
mod failures;
mod gated;
mod ledger_rows;
mod parameters;
mod run_rows;
mod tables;
mod text;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SQLOptions, SessionContext};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tieout_ledger::tables::TABLES;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;

pub use self::parameters::{Statement, literal};
pub use self::tables::schemas;
pub use self::text::{csv_header, csv_rows, json_rows, text_rows};
use crate::access::{Caller, Right};
use crate::service::{MAX_QUERIES, Service};
use crate::{Error, Result};

const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_PLANNING_TIME: Duration = Duration::from_secs(120);
const MAX_TIME: Duration = Duration::from_secs(600);

pub struct Rows {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

pub async fn take_slot(service: &Service) -> Result<OwnedSemaphorePermit> {
    let slot = timeout(MAX_WAIT, service.query_slots.clone().acquire_owned()).await.ok().and_then(Result::ok);
    slot.ok_or(Error::Exhausted(format!("{MAX_QUERIES} queries are already running; try again later")))
}

/// What a caller may not read is not there at all.
fn session(service: &Arc<Service>, caller: &Caller) -> Result<SessionContext> {
    let session = service.queries.engine.session();
    bounds::restrain(&session)?;
    tables::register(&session, service, caller)?;
    if caller.may(Right::Read) {
        run_rows::register(&session, service);
    }
    gated::register(&session, service, caller);
    Ok(session)
}

pub fn right_to(table: &str) -> Right {
    match table {
        gated::NAME => Right::Gate,
        _ => TABLES.iter().find(|known| known.name == table).map_or(Right::Read, tables::right_to_read),
    }
}

/// Says why a table is not there, where the planner would only say that it is not.
fn check_tables(session: &SessionContext, sql: &str, caller: &Caller) -> Result<()> {
    let state = session.state();
    let statement = bounds::parse(&state, sql)?;
    for table in state.resolve_table_references(&statement)? {
        caller.need(right_to(table.table()), &format!("`{table}`"))?;
    }
    Ok(())
}

async fn plan(service: &Arc<Service>, sql: String, caller: &Caller) -> Result<DataFrame> {
    Statement::parse(&sql)?;
    let session = session(service, caller)?;
    let caller = caller.clone();
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    let planning = {
        let _threads = service.queries.threads.enter();
        SpawnedTask::spawn(async move {
            check_tables(&session, &sql, &caller)?;
            Ok::<_, Error>(session.sql_with_options(&sql, read_only).await?)
        })
    };
    let timed_out = |_| Error::TimedOut(format!("the query was not planned within {MAX_PLANNING_TIME:?}"));
    timeout(MAX_PLANNING_TIME, planning).await.map_err(timed_out)??
}

/// Nothing is read, and no gated read is recorded.
pub async fn describe(service: &Arc<Service>, sql: String, caller: &Caller) -> Result<(SchemaRef, LogicalPlan)> {
    caller.need(Right::Gate, "SQL")?;
    let _slot = take_slot(service).await?;
    let frame = plan(service, sql, caller).await?;
    Ok((plain_schema(frame.schema().as_arrow()), frame.into_unoptimized_plan()))
}

/// Dropping the batches cancels the query. An error before the first batch is returned here, where every client shows it.
pub async fn run(service: &Arc<Service>, sql: String, caller: &Caller) -> Result<Rows> {
    caller.need(Right::Gate, "SQL")?;
    let slot = take_slot(service).await?;
    let frame = plan(service, sql, caller).await?;
    let schema = plain_schema(frame.schema().as_arrow());
    let (sender, receiver) = mpsc::channel(2);
    let output = sender.clone();
    let plain = schema.clone();
    let produce = async move {
        let mut batches = frame.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            let _ = output.send(conform(&batch, &plain)).await;
        }
        Ok::<_, Error>(())
    };
    service.queries.threads.spawn(async move {
        // On a task of its own, so that a panic is an error and not an early end that looks like the whole result.
        let outcome = tokio::select! {
            outcome = timeout(MAX_TIME, SpawnedTask::spawn(produce)) => outcome,
            () = sender.closed() => return,
        };
        drop(slot);
        let timed_out = |_| Error::TimedOut(format!("the query did not finish within {MAX_TIME:?}"));
        if let Err(error) = outcome.map_err(timed_out).and_then(|joined| joined?) {
            let _ = sender.send(Err(error)).await;
        }
    });
    let mut batches = ReceiverStream::new(receiver);
    let first = batches.try_next().await?;
    Ok(Rows { schema, batches: futures::stream::iter(first.map(Ok)).chain(batches).boxed() })
}

/// Older clients cannot read views or dictionaries, and each slice of a view would resend all of its buffers.
fn plain_schema(schema: &Schema) -> SchemaRef {
    fn plain(field: &Field) -> Field {
        Field::new(field.name(), plain_type(field.data_type()), true)
    }
    fn plain_type(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            DataType::Dictionary(_, values) => plain_type(values),
            DataType::List(item) => DataType::List(Arc::new(plain(item))),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| plain(field)).collect()),
            other => other.clone(),
        }
    }
    Arc::new(Schema::new(schema.fields().iter().map(|field| plain(field)).collect::<Vec<_>>()))
}

fn exact_cast(array: &dyn arrow::array::Array, to: &DataType) -> Result<arrow::array::ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns =
        batch.columns().iter().zip(schema.fields()).map(|(array, field)| exact_cast(array, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)?)
}

/// A table function is called synchronously, and must give its schema at once.
fn wait<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(work))
}
