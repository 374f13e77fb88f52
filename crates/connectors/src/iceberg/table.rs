//! One snapshot's rows, under the table's current schema, as Flink and Spark read them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema as ArrowSchema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::logical_expr::TableProviderFilterPushDown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::Expr;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use iceberg::arrow::{ArrowReader, schema_to_arrow_schema};
use iceberg::expr::{Bind, BoundPredicate};
use iceberg::scan::{FileScanTask, FileScanTaskDeleteFile};
use iceberg::spec::{DataContentType, DataFileFormat, NestedField, PrimitiveType, Schema, SnapshotRef, Transform};
use tieout_core::meaning::{Meaning, key};

use super::deletes::{EqualityDeletes, keys, sequence_of};
use super::evolution::{as_in_file, changed_columns, evolve, refuse_widened_partitions};
use super::fault;
use super::filters::Filters;
use crate::{Error, Meter, Share, streamed_table};

const BATCH_ROWS: usize = 8_192;
const FILES_AT_ONCE: usize = 8;
const BYTES_PER_FILE: usize = 1_024;
/// With this many deletes for each row that is read, it takes less memory to find the rows' keys first.
const DELETES_PER_ROW: u64 = 2;

#[derive(Clone)]
pub struct IcebergTable {
    table: iceberg::table::Table,
    snapshot: Option<SnapshotRef>,
    pub arrow_schema: SchemaRef,
    /// The current schema, and then the columns that have been dropped, which an equality delete may still name.
    schema: Arc<Schema>,
    /// The ids of the columns that have had another type.
    changed: Arc<HashSet<i32>>,
    /// Only the files that the snapshot itself added are read.
    has_only_new_rows: bool,
    share: Share,
    meter: Arc<Meter>,
}

/// A data file, with its position deletes, and the numbers of its scopes of equality deletes.
type DataFile = (FileScanTask, BTreeSet<usize>);

impl IcebergTable {
    pub fn new(table: iceberg::table::Table, snapshot: Option<SnapshotRef>, meter: Arc<Meter>) -> crate::Result<Self> {
        let current = table.current_schema_ref();
        let mut fields = current.as_struct().fields().to_vec();
        let described = |(arrow, field): (&Arc<Field>, &Arc<NestedField>)| {
            let is_uuid = field.field_type.as_primitive_type() == Some(&PrimitiveType::Uuid);
            let stated = HashMap::from_iter(is_uuid.then(|| (key::MEANING.to_owned(), Meaning::Uuid.to_string())));
            Field::new(arrow.name(), arrow.data_type().clone(), true).with_metadata(stated)
        };
        let arrow = schema_to_arrow_schema(&current).map_err(fault)?;
        let arrow_schema =
            Arc::new(ArrowSchema::new(arrow.fields().iter().zip(&fields).map(described).collect::<Vec<_>>()));
        let mut schemas: Vec<_> = table.metadata().schemas_iter().collect();
        schemas.sort_by_key(|schema| -schema.schema_id());
        for old in
            schemas.iter().flat_map(|schema| schema.as_struct().fields()).filter(|old| old.field_type.is_primitive())
        {
            if fields.iter().all(|field| field.id != old.id) {
                fields.push(
                    NestedField::optional(old.id, format!("_tieout_dropped_{}", old.id), (*old.field_type).clone())
                        .into(),
                );
            }
        }
        let schema = Arc::new(Schema::builder().with_fields(fields).build().map_err(fault)?);
        let changed = Arc::new(changed_columns(table.metadata()));
        let share = Share { index: 0, count: 1 };
        Ok(Self { table, snapshot, arrow_schema, schema, changed, has_only_new_rows: false, share, meter })
    }

    pub fn only(self, share: Share) -> Self {
        Self { share, ..self }
    }

    pub fn only_new_rows(self) -> Self {
        Self { has_only_new_rows: true, ..self }
    }

    async fn plan(&self, filters: &[Expr], memory: &MemoryReservation) -> Result<(Vec<DataFile>, EqualityDeletes)> {
        let (mut files, mut deletes) = (Vec::new(), EqualityDeletes::default());
        let Some(snapshot) = &self.snapshot else { return Ok((files, deletes)) };
        refuse_widened_partitions(&self.table, snapshot, &self.changed).await?;
        let metadata = self.table.metadata();
        let planned = snapshot.schema(metadata).map_err(fault)?;
        let mut scan = self.table.scan().snapshot_id(snapshot.snapshot_id()).select_empty();
        if let Some(for_files) = (Filters { metadata, planned: &planned, left_out: Vec::new() }).all(filters) {
            scan = scan.with_filter(for_files);
        }
        // A file that came from Hive does not store the column of its partition, and the crate would find that no row matches.
        let parts = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let left_out = parts.filter(|part| part.transform == Transform::Identity).map(|part| part.source_id).collect();
        let for_rows = Filters { metadata, planned: &planned, left_out }.all(filters);
        let for_rows = for_rows.map(|predicate| predicate.bind(planned, true)).transpose().map_err(fault)?;
        let mut tasks = scan.build().map_err(fault)?.plan_files().await.map_err(fault)?;
        if self.share.count > 1 {
            // They are planned side by side, and so come in no fixed order.
            let mut all = Vec::new();
            while let Some(task) = tasks.try_next().await.map_err(fault)? {
                memory.try_grow(BYTES_PER_FILE)?;
                all.push(task);
            }
            all.sort_by(|a, b| (a.data_file_path(), a.start()).cmp(&(b.data_file_path(), b.start())));
            let share = self.share;
            let own = all.into_iter().enumerate().filter(move |(number, _)| share.has(*number));
            tasks = stream::iter(own.map(|(_, task)| Ok(task))).boxed();
        }
        while let Some(task) = tasks.try_next().await.map_err(fault)? {
            if self.has_only_new_rows && sequence_of(&task) != snapshot.sequence_number() {
                continue;
            }
            let of_deletes = task.deletes().iter().map(|file| (file.file_path.as_str(), file.file_format));
            let mut formats = of_deletes.chain([(task.data_file_path(), task.data_file_format())]);
            if let Some((path, format)) =
                formats.find(|(_, it)| matches!(it, DataFileFormat::Orc | DataFileFormat::Avro))
            {
                let format = format.to_string().to_uppercase();
                return Err(
                    Error::new(format!("{path} is {format}, and only Iceberg's Parquet files can be read")).into()
                );
            }
            memory.try_grow(BYTES_PER_FILE)?;
            files.push((
                filtered_task(&task, &self.schema, Vec::new(), for_rows.clone())?,
                deletes.add(&task, metadata),
            ));
        }
        let is_column = |id: &i32| self.schema.as_struct().field_by_id(*id).is_some();
        if deletes.scopes.iter().any(|scope| scope.field_ids.is_empty() || !scope.field_ids.iter().all(is_column)) {
            return Err(
                Error::new("an equality delete names a nested or unknown field, and cannot be applied".into()).into()
            );
        }
        Ok((files, deletes))
    }

    fn delete_task(&self, file: &FileScanTaskDeleteFile, field_ids: Vec<i32>) -> Result<FileScanTask> {
        let task = FileScanTask::builder()
            .with_data_file_path(file.file_path.clone())
            .with_data_file_format(file.file_format)
            .with_file_size_in_bytes(file.file_size_in_bytes)
            .with_start(0)
            .with_length(file.file_size_in_bytes)
            .with_schema(self.schema.clone())
            .with_project_field_ids(field_ids)
            .with_case_sensitive(true)
            .with_key_metadata(file.key_metadata.clone());
        Ok(task.build().map_err(fault)?)
    }

    /// The task's fields, in its order. Each has its type in the table's schema, whatever the file's is.
    fn read(&self, reader: &ArrowReader, task: Result<FileScanTask>) -> BoxStream<'static, Result<RecordBatch>> {
        let starting = task.and_then(|task| {
            let all = schema_to_arrow_schema(&self.schema).map_err(fault)?;
            let position = |id: &i32| self.schema.as_struct().fields().iter().position(|field| field.id == *id);
            let fields = task
                .project_field_ids()
                .iter()
                .filter_map(position)
                .map(|at| all.field(at).clone().with_nullable(true));
            let schema = Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>()));
            let (path, meter) = (task.data_file_path().to_owned(), self.meter.clone());
            let batches = reader.clone().read(stream::iter([Ok(task)]).boxed()).map_err(fault)?.stream();
            Ok(batches.map(move |batch| {
                let batch = batch
                    .map_err(fault)
                    .map_err(|it| if it.message.contains(&path) { it } else { it.within(&path) })?;
                meter.add(batch.num_rows(), 0);
                conform(&batch, &schema)
            }))
        });
        stream::iter([starting]).try_flatten().boxed()
    }

    fn read_data(
        &self,
        reader: &ArrowReader,
        task: FileScanTask,
        ids: Vec<i32>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (table, reader) = (self.clone(), reader.clone());
        let opening = async move {
            let has_changed_inside = |id: &i32| {
                table.changed.contains(id)
                    && table.schema.field_by_id(*id).is_some_and(|field| field.field_type.is_nested())
            };
            let nested: Vec<_> = ids.iter().copied().filter(has_changed_inside).collect();
            let schema = match nested.is_empty() {
                true => table.schema.clone(),
                false => {
                    as_in_file(&table.table, &table.schema, &nested, task.data_file_path(), task.file_size_in_bytes())
                        .await?
                }
            };
            Result::<_>::Ok(table.read(&reader, data_task(&task, &schema, ids)))
        };
        stream::once(opening).try_flatten().boxed()
    }

    async fn load(
        &self,
        reader: &ArrowReader,
        files: &[DataFile],
        deletes: &mut EqualityDeletes,
        (memory, pool_bytes): (&MemoryReservation, usize),
    ) -> Result<()> {
        for (number, scope) in deletes.scopes.iter_mut().enumerate() {
            if scope.deleted_rows() > scope.data_rows * DELETES_PER_ROW {
                scope.narrow();
                let inside = files.iter().filter(|(_, scopes)| scopes.contains(&number));
                let tasks: Vec<_> =
                    inside.map(|(task, _)| data_task(task, &self.schema, scope.field_ids.clone())).collect();
                let mut batches = stream::iter(tasks).flat_map_unordered(FILES_AT_ONCE, |task| self.read(reader, task));
                while let Some(batch) = batches.try_next().await? {
                    scope.watch(&keys(batch.columns())?, memory)?;
                }
            } else {
                scope.expect_deletes(memory, pool_bytes / 4);
            }
            let tasks: Vec<_> = scope
                .files
                .values()
                .map(|(file, until)| (self.delete_task(file, scope.field_ids.clone()), *until))
                .collect();
            let read = |(task, until): (_, i64)| self.read(reader, task).map_ok(move |batch| (batch, until));
            let mut batches = stream::iter(tasks).flat_map_unordered(FILES_AT_ONCE, read);
            while let Some((batch, until)) = batches.try_next().await? {
                scope.delete(&keys(batch.columns())?, until, memory)?;
            }
        }
        Ok(())
    }

    async fn rows(
        self,
        columns: Vec<usize>,
        filters: Vec<Expr>,
        pool: Arc<dyn MemoryPool>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let memory = MemoryConsumer::new("the deleted keys of an Iceberg table").register(&pool);
        let pool_bytes = if let MemoryLimit::Finite(bytes) = pool.memory_limit() { bytes } else { 0 };
        let reader =
            self.table.reader_builder().with_batch_size(BATCH_ROWS).with_data_file_concurrency_limit(1).build();
        let (files, mut deletes) = self.plan(&filters, &memory).await?;
        self.load(&reader, &files, &mut deletes, (&memory, pool_bytes)).await?;
        let output = Arc::new(self.arrow_schema.project(&columns)?);
        let held = Arc::new((deletes, memory));
        let read = move |(task, scopes): DataFile| {
            // To count rows, some column must still be read.
            let fields = self.schema.as_struct().fields();
            let mut ids: Vec<_> =
                columns.iter().chain(columns.is_empty().then_some(&0)).map(|at| fields[*at].id).collect();
            let mut position = |id: &i32| {
                ids.extend((!ids.contains(id)).then_some(*id));
                ids.iter().take_while(|other| *other != id).count()
            };
            let with_positions =
                |number: usize| (number, Vec::from_iter(held.0.scopes[number].field_ids.iter().map(&mut position)));
            let scopes: Vec<_> = scopes.into_iter().map(with_positions).collect();
            let (held, output, sequence) = (held.clone(), output.clone(), sequence_of(&task));
            self.read_data(&reader, task, ids).map(move |batch| {
                let mut batch = batch?;
                for (number, positions) in &scopes {
                    let keys = keys(batch.project(positions)?.columns())?;
                    batch = filter_record_batch(&batch, &held.0.scopes[*number].survivors(&keys, sequence))?;
                }
                conform(&batch, &output)
            })
        };
        Ok(stream::iter(files).flat_map_unordered(FILES_AT_ONCE, read).boxed())
    }
}

/// The same file, with these fields, and with no equality deletes.
fn data_task(task: &FileScanTask, schema: &Arc<Schema>, field_ids: Vec<i32>) -> Result<FileScanTask> {
    filtered_task(task, schema, field_ids, task.predicate().cloned())
}

fn filtered_task(
    task: &FileScanTask,
    schema: &Arc<Schema>,
    field_ids: Vec<i32>,
    predicate: Option<BoundPredicate>,
) -> Result<FileScanTask> {
    let by_position = task.deletes().iter().filter(|file| file.file_type != DataContentType::EqualityDeletes);
    let task = FileScanTask::builder()
        .with_data_file_path(task.data_file_path().to_owned())
        .with_data_file_format(task.data_file_format())
        .with_file_size_in_bytes(task.file_size_in_bytes())
        .with_start(task.start())
        .with_length(task.length())
        .with_record_count(task.record_count())
        .with_data_sequence_number(task.data_sequence_number())
        .with_schema(schema.clone())
        .with_project_field_ids(field_ids)
        .with_predicate(predicate)
        .with_deletes(by_position.cloned().collect())
        .with_partition(task.partition().cloned())
        .with_partition_spec(task.partition_spec().cloned())
        .with_name_mapping(task.name_mapping().cloned())
        .with_case_sensitive(true)
        .with_key_metadata(task.key_metadata().map(Box::from));
    Ok(task.build().map_err(fault)?)
}

/// The first columns of `batch`, as those of `schema`.
fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| evolve(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
}

impl fmt::Debug for IcebergTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.table.identifier())
    }
}

#[async_trait]
impl TableProvider for IcebergTable {
    fn schema(&self) -> SchemaRef {
        self.arrow_schema.clone()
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
        let columns = projection.cloned().unwrap_or_else(|| (0..self.arrow_schema.fields().len()).collect());
        let (table, filters, pool) = (self.clone(), filters.to_vec(), state.runtime_env().memory_pool.clone());
        let rows = streamed_table(Arc::new(self.arrow_schema.project(&columns)?), move || {
            stream::once(table.clone().rows(columns.clone(), filters.clone(), pool.clone())).try_flatten().boxed()
        });
        rows?.scan(state, None, &[], limit).await
    }
}
