//! A database's table, as a DataFusion table that sends the server its columns and what it safely can of a filter.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session as PlanningSession, TableProvider};
use datafusion::datasource::TableType;
use datafusion::logical_expr::TableProviderFilterPushDown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::prelude::Expr;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tieout_core::Side;
use tieout_core::meaning::{ColumnUse, fold_name, key};
use tieout_core::reading::Census;
use tieout_core::row_change::RowChange;

use super::rows::Column;
use super::session::Session;
use super::statements::Writer;
use crate::{
    ColumnAccess, Error, Meter, Pinned, Replication, Result, Script, ScriptWriter, Table, Ticket, streamed_table,
};

#[derive(Clone)]
pub struct DatabaseTable {
    session: Arc<Session>,
    /// Quoted.
    name: String,
    columns: Vec<Column>,
    access: ColumnAccess,
    /// It is set by [`Self::showing`].
    schema: SchemaRef,
    /// How a scan's statement ends, if it asks for only a few rows.
    limit: Option<String>,
    meter: Arc<Meter>,
    is_read: Arc<AtomicBool>,
}

impl DatabaseTable {
    pub(crate) async fn describe(session: Arc<Session>, table: &str, meter: Arc<Meter>) -> Result<Self> {
        let table = table.to_owned();
        let describing = session.with_driver(|driver| {
            let name = driver.table_name(&table);
            async move { Ok((driver.describe(&name).await?, name)) }.boxed()
        });
        let ((columns, access), name) = describing.await?;
        session.add_table();
        if columns.is_empty() {
            return Err(Error::new(format!("{name} has no columns")));
        }
        let mark = |column: Column| match column.field.data_type() {
            DataType::Timestamp(..) if session.rounds_times => column.stating(key::ROUNDS, ""),
            _ => column,
        };
        let columns = columns.into_iter().map(mark).collect();
        Ok(Self {
            session,
            name,
            columns,
            access,
            schema: Arc::new(Schema::empty()),
            limit: None,
            meter,
            is_read: Arc::default(),
        })
    }

    /// With its visible columns, and the invisible ones in `names`.
    fn showing(&self, names: &[String]) -> Table {
        let mut table = self.clone();
        table.columns.retain(|column| !column.is_invisible || names.contains(&fold_name(column.field.name())));
        table.schema =
            Arc::new(Schema::new(table.columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>()));
        Arc::new(table)
    }

    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.field.name().eq_ignore_ascii_case(name))
    }

    async fn is_indexed(&self, column: &str) -> Result<bool> {
        let Some(column) = self.column(column) else { return Ok(false) };
        let (table, column) = (self.name.clone(), column.field.name().clone());
        self.session.with_driver(|driver| async move { driver.is_indexed(&table, &column).await }.boxed()).await
    }

    /// What the server can be trusted with of `filters`, as a `WHERE` clause if there is any.
    fn where_clause(&self, filters: &[Expr]) -> String {
        let conditions: Vec<_> =
            filters.iter().filter_map(|filter| self.session.dialect.condition(filter, &self.columns)).collect();
        if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) }
    }

    fn read(&self, select: String, schema: SchemaRef) -> BoxStream<'static, datafusion::error::Result<RecordBatch>> {
        let mut batches = RecordBatchReceiverStreamBuilder::new(schema.clone(), 4);
        let (output, session, meter) = (batches.tx(), self.session.clone(), self.meter.clone());
        batches.spawn(async move {
            let reading = session.with_driver(|driver| {
                async move {
                    driver.read(&select, schema, &output).await?;
                    // Nobody hears this error. It keeps a connection with unread rows from being used again.
                    if output.is_closed() { Err(Error::transient("the read was given up".into())) } else { Ok(()) }
                }
                .boxed()
            });
            Ok(reading.await?)
        });
        let count = move |batch: &RecordBatch| {
            let sizes = batch.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok());
            meter.add(batch.num_rows(), sizes.sum());
        };
        batches.build().inspect_ok(count).boxed()
    }
}

#[async_trait]
impl Pinned for DatabaseTable {
    fn label(&self) -> String {
        self.session.label.clone()
    }

    async fn table(&self) -> Result<Table> {
        Ok(self.showing(&[]))
    }

    async fn table_for(&self, used: &ColumnUse) -> Result<Table> {
        Ok(self.showing(&used.names.iter().map(|name| fold_name(name)).collect::<Vec<_>>()))
    }

    fn first_rows(&self, used: &ColumnUse, rows: usize, indexed_column: Option<&str>) -> Option<Table> {
        let column = indexed_column.and_then(|name| self.column(name));
        // With its table's name, it cannot be taken for a converted column of the select list.
        let order =
            column.map(|column| format!(" ORDER BY {}.{}", self.name, self.session.dialect.quote(column.field.name())));
        Some(
            Self { limit: Some(format!("{} LIMIT {rows}", order.unwrap_or_default())), ..self.clone() }
                .showing(&used.names.iter().map(|name| fold_name(name)).collect::<Vec<_>>()),
        )
    }

    fn why_not_shared(&self) -> Option<&'static str> {
        if !self.session.shares_snapshots {
            return Some("its database cannot share a snapshot");
        }
        (self.session.limits.spare_slots() == 0)
            .then_some("its connection's `max_concurrency` leaves no slot for a worker")
    }

    async fn ticket(&self, readers: usize) -> Result<Option<Ticket>> {
        // Where both sides are on one connection, the first leaves some for the second.
        let own = self.session.limits.spare_slots().div_ceil(self.session.unread_tables());
        let slots = self.session.limits.take_spare_slots(readers.min(own));
        if slots.is_empty() {
            return Ok(None);
        }
        Ok(Some(Ticket { text: self.session.with_driver(|driver| driver.export_snapshot()).await?, slots }))
    }

    fn is_queried(&self) -> bool {
        true
    }

    fn finish_reading(&self) {
        if !self.is_read.swap(true, Ordering::Relaxed) {
            self.session.finish_table();
        }
    }

    async fn census(&self, filters: &[Expr], version_column: Option<&str>) -> Result<Option<Census>> {
        let filter = self.where_clause(filters);
        let Some(sql) = self.session.census_sql.filter(|_| !filter.is_empty()) else { return Ok(None) };
        let version = self.columns.iter().find(|column| Some(column.field.name().as_str()) == version_column);
        let version = version.map(|column| match column.field.data_type() {
            DataType::Timestamp(..) | DataType::Date32 => (sql.micros)(&column.sql),
            _ => column.sql.clone(),
        });
        let of_versions = version.iter().flat_map(|version| [format!("sum({version})"), format!("max({version})")]);
        let list: Vec<_> = ["count(*)".into()]
            .into_iter()
            .chain(of_versions)
            .map(|it| format!("CAST({it} AS {})", sql.text_type))
            .collect();
        let schema = Schema::new(list.iter().map(|name| Field::new(name, DataType::Utf8, true)).collect::<Vec<_>>());
        let select = format!("SELECT {} FROM {}{filter}", list.join(", "), self.name);
        let batches: Vec<_> = self.read(select, Arc::new(schema)).try_collect().await.map_err(Error::with_causes)?;
        let Some(row) = batches.iter().find(|batch| batch.num_rows() == 1) else { return Ok(None) };
        // A sum that is no number, such as an infinite one, gives no census.
        let number =
            |column: usize| match row.columns().get(column).and_then(|texts| texts.as_string::<i32>().iter().next()?) {
                Some(text) => text.parse::<i128>().ok().map(|number| Some(number as i64)),
                None => Some(None),
            };
        let (Some(Some(rows)), Some(version_sum), Some(newest_version)) = (number(0), number(1), number(2)) else {
            return Ok(None);
        };
        Ok(Some(Census { rows: rows.unsigned_abs(), version_sum, newest_version }))
    }

    fn column_access(&self) -> ColumnAccess {
        self.access.clone()
    }

    fn replication(&self) -> Replication {
        self.session.replication.clone()
    }

    async fn can_look_up(&self, column: &str) -> Result<bool> {
        self.is_indexed(column).await
    }

    fn script_writer(&self) -> Option<&dyn ScriptWriter> {
        Some(self)
    }

    async fn full_scan(&self, side: &Side) -> Result<Option<String>> {
        let time = side.time.as_deref().unwrap_or_default();
        if side.partition.is_some() {
            return Ok(None);
        }
        if side.columns.contains_key(time) {
            return Ok(Some(format!("`{time}` is an expression, which is not sent to the server")));
        }
        Ok((!self.is_indexed(time).await?).then(|| format!("no index starts with `{time}`")))
    }
}

impl ScriptWriter for DatabaseTable {
    fn script(&self, changes: &[RowChange]) -> Result<Script> {
        let writer = Writer { dialect: self.session.dialect, syntax: self.session.syntax };
        let statements = changes.iter().map(|change| writer.statement(&self.name, &self.columns, change));
        Ok(writer.script(statements.collect::<Result<_>>()?))
    }
}

impl fmt::Debug for DatabaseTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl TableProvider for DatabaseTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Never exact: what the server keeps is filtered again, by the rule's own meaning.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn PlanningSession,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        // To count rows, some column must still be read.
        let readable = self.columns.iter().position(|column| !self.access.denied.contains(column.field.name()));
        let (read, kept) = match projection {
            Some(none) if none.is_empty() => (vec![readable.unwrap_or(0)], Some(none)),
            _ => (projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect()), None),
        };
        let list: Vec<_> = read.iter().map(|index| self.columns[*index].sql.as_str()).collect();
        let filter = self.where_clause(filters);
        let select = format!(
            "SELECT {} FROM {}{filter}{}",
            list.join(", "),
            self.name,
            self.limit.clone().or(limit.map(|rows| format!(" LIMIT {rows}"))).unwrap_or_default()
        );

        let table = self.clone();
        let schema = Arc::new(self.schema.project(&read)?);
        let rows = streamed_table(schema.clone(), move || table.read(select.clone(), schema.clone()));
        rows?.scan(state, kept, &[], limit).await
    }
}
