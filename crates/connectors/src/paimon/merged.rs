//! Scans of a primary-key table whose files are merged as they are read. The crate reads every file of a partition for a filter on
//! time, since any of them may hold a later version of a row. This leaves out the files that can be shown to hold none.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::TableType;
use datafusion::logical_expr::TableProviderFilterPushDown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::Expr;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use paimon::spec::{DataFileMeta, MergeEngine, Predicate};
use paimon::table::DataSplit;
use paimon_datafusion::to_datafusion_error;

use super::filters::{self, Bound, Extent};
use super::share;
use super::shared::SharedScans;
use crate::stream::Partition;
use crate::{Meter, Share, Table};

#[derive(Clone)]
pub struct MergedTable {
    pub table: paimon::Table,
    /// The crate's own, for a scan that this cannot narrow.
    pub whole: Table,
    pub shared: Arc<SharedScans>,
    pub meter: Arc<Meter>,
    /// A worker reads its share of any table in this way, even of one that is not merged.
    pub share: Option<Share>,
    pub is_merged: bool,
}

impl fmt::Debug for MergedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MergedTable")
    }
}

pub fn bytes_of<'a>(splits: impl IntoIterator<Item = &'a DataSplit>) -> i64 {
    splits.into_iter().flat_map(DataSplit::data_files).map(|file| file.file_size).sum()
}

/// The same columns, in the types of `schema`.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(array, field)| cast(array, field.data_type()));
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
}

fn with_files(split: &DataSplit, files: Vec<DataFileMeta>) -> Result<DataSplit> {
    if files.len() == split.data_files().len() {
        return Ok(split.clone());
    }
    DataSplit::builder()
        .with_snapshot(split.snapshot_id())
        .with_partition(split.partition().clone())
        .with_bucket(split.bucket())
        .with_bucket_path(split.bucket_path().to_owned())
        .with_total_buckets(split.total_buckets())
        .with_data_files(files)
        .with_raw_convertible(false)
        .build()
        .map_err(to_datafusion_error)
}

impl MergedTable {
    fn read(
        &self,
        splits: &[DataSplit],
        schema: SchemaRef,
        predicate: Option<Predicate>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let begin = || {
            let mut builder = self.table.new_read_builder();
            builder.with_projection(&schema.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>())?;
            if let Some(predicate) = predicate {
                builder.with_filter(predicate);
            }
            builder.new_read()?.to_arrow(splits)
        };
        let batches = futures::stream::iter([begin()]).try_flatten().map_err(to_datafusion_error);
        let meter = self.meter.clone();
        batches
            .inspect_ok(move |batch| meter.add(batch.num_rows(), 0))
            .map(move |batch| conform(&batch?, &schema))
            .boxed()
    }

    /// The splits' merged rows, read in up to `parts` streams.
    pub fn table_of(
        &self,
        splits: &[DataSplit],
        schema: &SchemaRef,
        predicate: Option<Predicate>,
        parts: usize,
    ) -> Result<Table> {
        let parts = parts.min(splits.len()).max(1);
        let partition = |part: usize| {
            let splits: Vec<_> = splits.iter().skip(part).step_by(parts).cloned().collect();
            let (table, read_schema, predicate) = (self.clone(), schema.clone(), predicate.clone());
            let start = Box::new(move || table.read(&splits, read_schema.clone(), predicate.clone()));
            Arc::new(Partition { schema: schema.clone(), start }) as _
        };
        Ok(Arc::new(StreamingTable::try_new(schema.clone(), (0..parts).map(partition).collect())?))
    }

    /// Of the split's files, those that may hold a row within `bounds`, and those that may hold a later version of such a row.
    async fn narrow(
        &self,
        split: &DataSplit,
        bounds: &[Bound],
        predicate: &Option<Predicate>,
    ) -> Result<Option<DataSplit>> {
        let schema = self.table.schema();
        let options = schema.core_options();
        // Other merge engines make one row out of several.
        if options.merge_engine().map_err(to_datafusion_error)? != MergeEngine::Deduplicate {
            return Ok(Some(split.clone()));
        }
        let may_match = |file: &DataFileMeta| {
            bounds.iter().all(|bound| bound.test.may_hold(&Extent::of(file, &bound.column, schema)))
        };
        let (matching, mut others): (Vec<_>, Vec<_>) = split.data_files().iter().cloned().partition(may_match);
        let Some(first_written) = matching.iter().map(|file| file.min_sequence_number).min() else { return Ok(None) };
        let size = |files: &[DataFileMeta]| files.iter().map(|file| file.file_size).sum::<i64>();
        match options.sequence_fields()[..] {
            [] => others.retain(|file| file.max_sequence_number >= first_written),
            [field] if options.sequence_field_sort_order_is_ascending() && size(&others) > size(&matching) => {
                match self.least_of(field, with_files(split, matching.clone())?, predicate.clone()).await? {
                    None => return Ok(None),
                    Some(least) => {
                        others.retain(|file| Extent::of(file, field, schema).greatest.is_none_or(|it| it >= least))
                    }
                }
            }
            _ => {}
        }
        with_files(split, [matching, others].concat()).map(Some)
    }

    /// `None` if the split has no row that meets the predicate. A value that has no order counts as the least of all.
    async fn least_of(&self, column: &str, split: DataSplit, predicate: Option<Predicate>) -> Result<Option<i128>> {
        let schema = self.schema();
        let mut batches = self.read(&[split], Arc::new(schema.project(&[schema.index_of(column)?])?), predicate);
        let mut least = None;
        while let Some(batch) = batches.try_next().await? {
            let values = batch.column(0);
            for row in 0..values.len() {
                let place = filters::place(&ScalarValue::try_from_array(values, row)?).unwrap_or(i128::MIN);
                least = Some(least.map_or(place, |least: i128| least.min(place)));
            }
        }
        Ok(least)
    }
}

#[async_trait]
impl TableProvider for MergedTable {
    fn schema(&self) -> SchemaRef {
        self.whole.schema()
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
        let table_schema = self.table.schema();
        let reads_any =
            |filter: &Expr, names: &[String]| filter.column_refs().iter().any(|it| names.contains(&it.name));
        let reads_only =
            |filter: &Expr, names: &[String]| filter.column_refs().iter().all(|it| names.contains(&it.name));
        let all_of = |is_wanted: &dyn Fn(&Expr) -> bool| {
            let said =
                filters.iter().filter(|filter| is_wanted(filter)).filter_map(|it| filters::predicate(it, table_schema));
            Some(said.collect::<Vec<_>>()).filter(|said| !said.is_empty()).map(Predicate::and)
        };
        let (partition_keys, primary_keys) = (table_schema.partition_keys(), table_schema.primary_keys());
        let bounds: Vec<_> =
            filters.iter().filter_map(Bound::of).filter(|it| !partition_keys.contains(&it.column)).collect();
        let is_unsaid =
            |filter: &Expr| reads_any(filter, partition_keys) && filters::predicate(filter, table_schema).is_none();
        if self.share.is_none() && (bounds.is_empty() || filters.iter().any(is_unsaid)) {
            return self.whole.scan(state, projection, filters, limit).await;
        }

        let mut builder = self.table.new_read_builder();
        let predicate = all_of(&|_| true);
        let by_key = all_of(&|filter| reads_only(filter, primary_keys) || reads_only(filter, partition_keys));
        if let Some(for_files) = if self.is_merged { by_key } else { predicate.clone() } {
            builder.with_filter(for_files);
        }
        let mut splits = builder.new_scan().plan().await.map_err(to_datafusion_error)?.into_splits();
        let schema = projection.map_or(Ok(self.schema()), |columns| self.schema().project(columns).map(Arc::new))?;
        let parts = state.config().target_partitions();
        match self.share {
            Some(share) if primary_keys.is_empty() => splits = share::by_file(&splits, share)?,
            Some(share) => splits = share::by_bucket(splits, share),
            None => {}
        }
        if !self.is_merged || bounds.is_empty() {
            return self.table_of(&splits, &schema, predicate, parts)?.scan(state, None, &[], limit).await;
        }
        let mut narrowed = Vec::new();
        for split in &splits {
            narrowed.extend(self.narrow(split, &bounds, &predicate).await?);
        }

        let is_for_keys =
            filters.iter().any(|filter| reads_any(filter, primary_keys) && !reads_only(filter, partition_keys));
        let is_worth_sharing = self.share.is_none() && !is_for_keys && bytes_of(&narrowed) * 2 > bytes_of(&splits);
        let shared =
            if is_worth_sharing { self.shared.rows(self, state, &splits, &schema, &bounds).await } else { None };
        shared
            .map_or_else(|| self.table_of(&narrowed, &schema, predicate, parts), Ok)?
            .scan(state, None, &[], limit)
            .await
    }
}
