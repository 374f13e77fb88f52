//! Parquet files as one table. Every footer is read first, so that a damaged file is named rather than pruned away.

mod columns;
mod footer;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DataFusionError, ScalarValue, exec_datafusion_err};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::prelude::Expr;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;

use self::columns::Columns;
use super::{DataFile, partition_names};
use crate::{Result, Share, Table};

#[derive(Debug)]
struct ParquetTable {
    schema: TableSchema,
    files: Arc<Footers>,
}

#[derive(Debug)]
struct Footers(Vec<(DataFile, Arc<ParquetMetaData>)>);

pub fn parquet_table(files: Vec<DataFile>) -> Result<Table> {
    parquet_share(files, Share { index: 0, count: 1 })
}

/// Some of the row groups, with the columns of all.
pub fn parquet_share(files: Vec<DataFile>, share: Share) -> Result<Table> {
    let mut columns = Columns::default();
    let mut footers = Vec::new();
    for file in &files {
        let footer = footer::read(file, |name, siblings| columns.spelling(name, siblings))?;
        columns.add(file, &footer)?;
        footers.push((file.clone(), Arc::new(footer)));
    }
    let fields = columns.finish(&footers)?;
    if share.count > 1 {
        let mut numbers = 0..;
        for (_, footer) in &mut footers {
            let groups = footer.row_groups().iter().zip(&mut numbers).filter(|(_, number)| share.has(*number));
            let groups = groups.map(|(group, _)| group.clone()).collect();
            *footer = Arc::new(ParquetMetaData::new(footer.file_metadata().clone(), groups));
        }
    }
    let partitions = partition_names(&files, fields.iter().map(|field| field.name().as_str()));
    let partitions = partitions.into_iter().map(|name| Arc::new(Field::new(name, DataType::Utf8, true))).collect();
    let schema = TableSchema::new(Arc::new(Schema::new(fields)), partitions);
    Ok(Arc::new(ParquetTable { schema, files: Arc::new(Footers(footers)) }))
}

#[async_trait]
impl TableProvider for ParquetTable {
    fn schema(&self) -> SchemaRef {
        self.schema.table_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters reach the files through the physical optimizer.
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let files = self.files.0.iter().enumerate().map(|(index, (file, _))| {
            let value = |column: &Arc<Field>| ScalarValue::Utf8(file.partition(column.name()).map(str::to_owned));
            let values = self.schema.table_partition_cols().iter().map(value).collect();
            PartitionedFile::new(index.to_string(), file.length).with_partition_values(values)
        });
        let groups = files.collect::<FileGroup>().split_files(state.config().target_partitions());
        let source = ParquetSource::new(self.schema.clone())
            .with_parquet_file_reader_factory(self.files.clone())
            .with_enable_page_index(false)
            .with_bloom_filter_on_read(false);
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(groups)
            .with_projection_indices(projection.cloned())?;
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

impl ParquetFileReaderFactory for Footers {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let pinned = file.path().as_ref().parse().ok().and_then(|index: usize| self.0.get(index));
        let (file, footer) = pinned.ok_or_else(|| exec_datafusion_err!("{} was not pinned", file.path()))?;
        Ok(Box::new(Reader { file: file.clone(), footer: footer.clone() }))
    }
}

struct Reader {
    file: DataFile,
    footer: Arc<ParquetMetaData>,
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        self.file.read(range).map_err(|error| ParquetError::External(Box::new(DataFusionError::from(error)))).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, parquet::errors::Result<Arc<ParquetMetaData>>> {
        futures::future::ok(self.footer.clone()).boxed()
    }
}
