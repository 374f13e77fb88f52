//! Scans the local copy of a topic, up to the offsets that were pinned.
//!
//! A condition is true of a row, not of its history. So a scan first finds the records that meet its conditions, passing over the
//! segments that have none, and then leaves out each one whose key has a later record, whatever that record holds.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, filter, prep_null_mask_filter};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, DFSchema, Statistics};
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Accumulator, TableProviderFilterPushDown};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion::prelude::Expr;
use foldhash::HashMap;
use futures::future::ready;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tieout_core::meaning::{OFFSET_COLUMN, PARTITION_COLUMN, key};

use super::cluster::Offsets;
use super::columns::ColumnReader;
use super::formats::TABLE_COLUMN;
use super::segment::{Index, Place, Segment};
use crate::fingerprint::Fingerprint;
use crate::{Error, blocking, streamed_table};

/// With room for the hash table to grow.
const BYTES_PER_KEY: usize = 96;

#[derive(Clone, Debug)]
pub struct TopicTable(Arc<Contents>);

#[derive(Debug)]
struct Contents {
    topic: String,
    segments: Vec<Arc<Segment>>,
    /// Of the first columns of `schema`. The others say where each record is.
    readers: Vec<ColumnReader>,
    schema: SchemaRef,
    offsets: Offsets,
    has_keys: bool,
}

/// A scan's conditions, over just the columns that they read.
struct Condition {
    columns: Vec<usize>,
    schema: SchemaRef,
    test: Arc<dyn PhysicalExpr>,
}

impl TopicTable {
    pub fn new(
        topic: &str,
        segments: Vec<Arc<Segment>>,
        readers: Vec<ColumnReader>,
        offsets: Offsets,
        has_keys: bool,
    ) -> Self {
        let mut fields: Vec<_> = readers.iter().map(|reader| reader.field.clone()).collect();
        if fields.is_empty() {
            fields.push(Field::new("_no_columns", DataType::Null, true));
        }
        let stamp = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let places = [(PARTITION_COLUMN, DataType::Int32), (OFFSET_COLUMN, DataType::Int64), ("_timestamp", stamp)];
        let own = fields.len();
        for (name, data_type) in places {
            if fields.iter().all(|field| field.name() != name) {
                fields.push(Field::new(name, data_type, true));
            }
        }
        for (_, field) in fields.iter_mut().enumerate().filter(|(at, field)| *at >= own || field.name() == TABLE_COLUMN)
        {
            field.metadata_mut().insert(key::WHEREABOUTS.to_owned(), String::new());
        }
        let schema = Arc::new(Schema::new(fields));
        Self(Arc::new(Contents { topic: topic.to_owned(), segments, readers, schema, offsets, has_keys }))
    }
}

impl Contents {
    fn is_pinned(&self, index: &Index, row: usize) -> bool {
        self.offsets.get(&index.partitions.value(row)).is_some_and(|offsets| index.offsets.value(row) < offsets.end)
    }

    fn column(&self, segment: &Segment, index: &Index, number: usize, rows: &BooleanArray) -> Result<ArrayRef> {
        let field = self.schema.field(number);
        let Some(reader) = self.readers.get(number) else {
            return Ok(match field.data_type() {
                DataType::Null => Arc::new(NullArray::new(rows.true_count())),
                DataType::Int32 => filter(&index.partitions, rows)?,
                DataType::Int64 => filter(&index.offsets, rows)?,
                stamp => cast(&filter(&index.stamps, rows)?, stamp)?,
            });
        };
        let texts = segment.texts(number)?;
        reader.convert(filter(&texts, rows)?.as_string().clone()).ok_or_else(|| {
            let row = rows.values().set_indices().find(|row| reader.convert(texts.slice(*row, 1)).is_none());
            let record = index.place(row.unwrap_or_default()).describe(&self.topic);
            let name = field.name();
            let advice = "if the other records are like it, declare another type under `types`, or none, and convert it under `columns`; \
                          if not, list it in the connection's `skip_records`";
            Error::new(format!("`{name}` of {record} is not exactly a value of its column's type; {advice}"))
                .in_column(name)
                .into()
        })
    }

    fn batch(&self, segment: &Segment, index: &Index, columns: &[usize], rows: &BooleanArray) -> Result<RecordBatch> {
        let arrays = columns.iter().map(|number| self.column(segment, index, *number, rows)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.true_count()));
        Ok(RecordBatch::try_new_with_options(Arc::new(self.schema.project(columns)?), arrays, &options)?)
    }

    /// Those that are not known yet are taken from `batch`, which has all of the segment's rows.
    fn statistics(segment: &Segment, condition: &Condition, batch: Option<&RecordBatch>) -> Statistics {
        let measure = |values: &ArrayRef| -> Result<ColumnStatistics> {
            let (mut least, mut most) =
                (MinAccumulator::try_new(values.data_type())?, MaxAccumulator::try_new(values.data_type())?);
            least.update_batch(std::slice::from_ref(values))?;
            most.update_batch(std::slice::from_ref(values))?;
            Ok(ColumnStatistics::new_unknown()
                .with_min_value(Precision::Exact(least.evaluate()?))
                .with_max_value(Precision::Exact(most.evaluate()?))
                .with_null_count(Precision::Exact(values.logical_null_count())))
        };
        let mut known = segment.statistics.lock();
        let column =
            |(at, field): (usize, &Arc<Field>)| match known.entry((field.name().clone(), field.data_type().clone())) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(vacancy) => match batch.filter(|_| !field.data_type().is_floating()) {
                    Some(batch) => vacancy.insert(measure(batch.column(at)).unwrap_or_default()).clone(),
                    None => ColumnStatistics::new_unknown(),
                },
            };
        let column_statistics = condition.schema.fields().iter().enumerate().map(column).collect();
        Statistics { num_rows: Precision::Exact(segment.rows), total_byte_size: Precision::Absent, column_statistics }
    }

    /// The numbers of the segments that may have a row that meets `condition`. Each is judged alone, since DataFusion uses no
    /// statistics at all if one segment's are unknown, as the newest one's always are.
    fn prune(&self, condition: Option<&Condition>) -> Vec<usize> {
        let pruner =
            condition.and_then(|it| Some((it, PruningPredicate::try_new(it.test.clone(), it.schema.clone()).ok()?)));
        let may_match = |number: &usize| {
            let Some((condition, predicate)) = &pruner else { return true };
            let statistics = Arc::new(Self::statistics(&self.segments[*number], condition, None));
            let statistics = PrunableStatistics::new(vec![statistics], condition.schema.clone());
            !predicate.prune(&statistics).is_ok_and(|may_match| may_match == [false])
        };
        (0..self.segments.len()).filter(may_match).collect()
    }

    /// The rows that may meet `condition`. A value that it cannot be tested on matters only if its row is not replaced later.
    fn matching(&self, segment: &Segment, index: &Index, condition: Option<&Condition>) -> BooleanArray {
        let tested = condition.and_then(|condition| {
            let batch = self.batch(segment, index, &condition.columns, &index.are_rows).ok()?;
            Self::statistics(segment, condition, Some(&batch));
            let outcome = condition.test.evaluate(&batch).ok()?.into_array(batch.num_rows()).ok()?;
            let outcome = outcome.as_boolean_opt()?;
            Some(if outcome.null_count() > 0 { prep_null_mask_filter(outcome) } else { outcome.clone() })
        });
        let mut outcomes = tested.iter().flat_map(BooleanArray::values);
        let is_match = |row| index.are_rows.value(row) && outcomes.next().unwrap_or(true) && self.is_pinned(index, row);
        BooleanArray::from(Vec::from_iter((0..segment.length).map(is_match)))
    }

    /// Takes out of `found` each row whose key has a later record. `found` is by the segment's number.
    fn keep_last(&self, found: &mut BTreeMap<usize, BooleanArray>, memory: &MemoryReservation) -> Result<()> {
        let Some(first) = found.keys().next().copied() else { return Ok(()) };
        let mut last = HashMap::<Fingerprint, (Place, u32, u32)>::default();
        let keys = found.values().map(BooleanArray::true_count).sum::<usize>();
        memory.try_resize(keys * BYTES_PER_KEY)?;
        last.reserve(keys);
        let mut oldest_stamp = None;
        for (number, rows) in found.iter() {
            let index = self.segments[*number].index()?;
            for row in rows.values().set_indices() {
                let place = index.place(row);
                oldest_stamp = oldest_stamp.into_iter().chain([place.stamp]).min();
                last.entry(index.key(row)).or_insert((place, *number as u32, row as u32));
            }
        }
        for (number, segment) in self.segments.iter().enumerate() {
            // An earlier segment can hold a later record only of a key that has moved to another partition.
            if number < first && Some(segment.newest_stamp) < oldest_stamp {
                continue;
            }
            let index = segment.index()?;
            for row in (0..segment.length).filter(|row| self.is_pinned(&index, *row)) {
                let place = index.place(row);
                if let Some(known) = last.get_mut(&index.key(row)).filter(|known| place.is_at_or_after(known.0)) {
                    *known = (place, number as u32, row as u32);
                }
            }
        }
        let mut are_last: BTreeMap<_, _> =
            found.iter().map(|(number, rows)| (*number, vec![false; rows.len()])).collect();
        for (_, number, row) in last.into_values() {
            if let Some(rows) = are_last.get_mut(&(number as usize)) {
                rows[row as usize] = found[&(number as usize)].value(row as usize);
            }
        }
        *found = are_last.into_iter().map(|(number, rows)| (number, rows.into())).collect();
        memory.free();
        Ok(())
    }

    /// Converts up to `threads` segments at once.
    async fn scan(
        self: Arc<Self>,
        columns: Vec<usize>,
        condition: Option<Arc<Condition>>,
        memory: MemoryReservation,
        threads: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let contents = self.clone();
        let matching = stream::iter(self.prune(condition.as_deref())).map(move |number| {
            let (contents, condition) = (contents.clone(), condition.clone());
            on_thread(move || {
                let segment = &contents.segments[number];
                Ok((number, contents.matching(segment, &segment.index()?, condition.as_deref())))
            })
        });
        let mut found = matching.buffered(threads).try_filter(|(_, rows)| ready(rows.true_count() > 0)).boxed();
        if self.has_keys {
            let (contents, mut all) = (self.clone(), found.try_collect().await?);
            let last = on_thread(move || contents.keep_last(&mut all, &memory).map(|()| all)).await?;
            found = stream::iter(last).map(Ok).boxed();
        }
        let batches = found.map_ok(move |(number, rows)| {
            let (contents, columns) = (self.clone(), columns.clone());
            on_thread(move || {
                let segment = &contents.segments[number];
                contents.batch(segment, &segment.index()?, &columns, &rows)
            })
        });
        Ok(batches.try_buffered(threads).boxed())
    }
}

async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    blocking(move || Ok(work())).await?
}

#[async_trait]
impl TableProvider for TopicTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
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
        let all = &self.0.schema;
        let condition = conjunction(filters.to_vec()).map(|filter| -> Result<_> {
            let names: HashSet<_> = filter.column_refs().iter().map(|column| column.name.clone()).collect();
            let columns = names.iter().map(|name| all.index_of(name)).collect::<Result<Vec<_>, _>>()?;
            let schema = Arc::new(all.project(&columns)?);
            let test = state.create_physical_expr(filter, &DFSchema::try_from(schema.clone())?)?;
            Ok(Arc::new(Condition { columns, schema, test }))
        });
        let condition = condition.transpose()?;
        let columns = projection.cloned().unwrap_or_else(|| (0..all.fields().len()).collect());
        let schema = Arc::new(all.project(&columns)?);
        let (contents, pool) = (self.0.clone(), state.runtime_env().memory_pool.clone());
        let threads = state.config().target_partitions();
        let rows = streamed_table(schema, move || {
            let memory = MemoryConsumer::new("the keys of a topic").register(&pool);
            stream::once(contents.clone().scan(columns.clone(), condition.clone(), memory, threads))
                .try_flatten()
                .boxed()
        });
        rows?.scan(state, None, &[], limit).await
    }
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::{SessionContext, col, lit};
    use tieout_core::WallTime;
    use tieout_core::meaning::ColumnUse;

    use super::super::columns::Columns;
    use super::super::formats::Change;
    use super::super::logical::{Cell, Logical};
    use super::super::segment::Builder;
    use super::*;

    /// A record of one key: its partition, its timestamp, and its `v`, which a delete lacks.
    type Record = (i32, i64, Option<i64>);

    fn topic(segments: &[&[Record]]) -> TopicTable {
        let (mut columns, mut offsets) = (Columns::default(), 0..);
        let mut segment = |records: &[Record]| {
            let mut builder = Builder::default();
            for ((partition, stamp, v), offset) in records.iter().copied().zip(&mut offsets) {
                let row =
                    v.map(|v| vec![("v".into(), Some(Cell { text: v.to_string().into(), logical: Logical::Number }))]);
                let place = Place { partition, offset, stamp: WallTime(stamp) };
                builder.push(place, &Change { key: [0; 2], row }, &mut columns).unwrap();
            }
            builder.copy().unwrap()
        };
        let segments = segments.iter().map(|records| segment(records)).collect();
        let offsets = Offsets::from([(0, 0..100), (1, 0..100)]);
        TopicTable::new("orders", segments, columns.readers(&ColumnUse::default()).unwrap(), offsets, true)
    }

    #[tokio::test]
    async fn a_delete_in_another_partition_counts_whichever_was_fetched_first() {
        for deleted_at in [5, 6] {
            let (row, delete) = ((0, 5, Some(1)), (1, deleted_at, None));
            let orders: [&[&[Record]]; 4] =
                [&[&[row, delete]], &[&[delete, row]], &[&[row], &[delete]], &[&[delete], &[row]]];
            for segments in orders {
                let rows = SessionContext::new().read_table(Arc::new(topic(segments))).unwrap().count().await;
                assert_eq!(rows.unwrap(), 0, "{segments:?}");
            }
        }
    }

    #[test]
    fn a_segment_is_passed_over_although_another_has_not_been_measured() {
        let TopicTable(contents) = topic(&[&[(0, 1, Some(1))], &[(0, 2, Some(2))], &[(0, 3, Some(3))]]);
        let schema = Arc::new(contents.schema.project(&[0]).unwrap());
        let test =
            SessionContext::new().create_physical_expr(col("v").eq(lit(2_i64)), &schema.clone().try_into().unwrap());
        let condition = Condition { columns: vec![0], schema, test: test.unwrap() };
        for segment in &contents.segments[..2] {
            contents.matching(segment, &segment.index().unwrap(), Some(&condition));
        }
        assert_eq!(contents.prune(Some(&condition)), [1, 2]);
    }
}
