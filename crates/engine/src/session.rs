//! DataFusion, set up to be exact and to stay within a memory limit.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};

use tieout_core::meaning::Edition;

use crate::operator::Meter;
use crate::spill::SpillSpace;
use crate::{Result, functions};

const MAX_SORT_SPILL_BYTES: u64 = 100 << 30;

pub type Table = Arc<dyn TableProvider>;

/// What a side's table is called in the SQL that reads it.
pub(crate) const INPUT: &str = "input";

#[derive(Clone)]
pub struct Engine {
    /// It has no catalog, so that each session made from it gets one of its own.
    template: SessionState,
    pub(crate) meter: Arc<Meter>,
    pub(crate) spill: Arc<SpillSpace>,
    pub(crate) edition: Edition,
    pub(crate) most_rows: u64,
}

impl Engine {
    /// Spills to `spill_folder`, or else to the system's temporary folder.
    pub fn new(memory_limit: usize, spill_folder: Option<&Path>) -> Result<Self> {
        Self::with_spill_limit(memory_limit, spill_folder, u64::MAX)
    }

    /// `spill_limit` holds for comparisons. DataFusion's own sorts and joins have a quarter as much again.
    pub fn with_spill_limit(memory_limit: usize, spill_folder: Option<&Path>, spill_limit: u64) -> Result<Self> {
        let sort_limit = MAX_SORT_SPILL_BYTES.min(spill_limit / 4);
        let disk = DiskManagerBuilder::default().with_max_temp_directory_size(sort_limit);
        let mode = spill_folder
            .map_or(DiskManagerMode::OsTmpDirectory, |folder| DiskManagerMode::Directories(vec![folder.into()]));
        // The rest is for what no pool counts: pages being decoded, batches on their way, and what the allocator keeps.
        let runtime: Arc<RuntimeEnv> = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(GreedyMemoryPool::new(memory_limit / 3 * 2)))
            .with_disk_manager_builder(disk.with_mode(mode))
            .build_arc()?;
        let mut config = SessionConfig::new()
            .with_create_default_catalog_and_schema(false)
            .with_default_catalog_and_schema("tieout", "public")
            .with_information_schema(true);
        let options = config.options_mut();
        options.sql_parser.parse_float_as_decimal = true;
        options.optimizer.enable_round_robin_repartition = false;
        options.execution.sort_spill_reservation_bytes =
            options.execution.sort_spill_reservation_bytes.min(memory_limit / 32);
        let mut builder =
            SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
        builder.scalar_functions().get_or_insert_default().extend(functions::all());
        builder.expr_planners().get_or_insert_default().insert(0, Arc::new(functions::CheckedArithmetic));
        let spill =
            Arc::new(SpillSpace::new(spill_folder.map_or_else(std::env::temp_dir, Path::to_owned), spill_limit));
        Ok(Self {
            template: builder.build(),
            meter: Arc::default(),
            spill,
            edition: Edition::CURRENT,
            most_rows: u64::MAX,
        })
    }

    /// The same engine and memory, comparing as a run of that edition did.
    pub fn of_edition(&self, edition: Edition) -> Self {
        Self { edition, ..self.clone() }
    }

    /// The same engine and memory, whose comparisons end in [`crate::Error::TooLarge`] once a side has more rows than this.
    pub fn giving_up_after(&self, most_rows: u64) -> Self {
        Self { most_rows, ..self.clone() }
    }

    /// For an engine that makes one comparison: the rows read so far, and the buckets matched and in all.
    pub fn progress(&self) -> (u64, [u64; 2]) {
        self.meter.read()
    }

    /// A session with no tables, whose SQL means what a rule's SQL means.
    pub fn session(&self) -> SessionContext {
        let catalogs = Arc::new(datafusion::catalog::MemoryCatalogProviderList::new());
        let config = self.template.config().clone().with_create_default_catalog_and_schema(true);
        let builder = SessionStateBuilder::new_from_existing(self.template.clone());
        SessionContext::new_with_state(builder.with_catalog_list(catalogs).with_config(config).build())
    }

    /// A share of the memory limit.
    pub fn reserve(&self, purpose: &str) -> MemoryReservation {
        MemoryConsumer::new(purpose).register(&self.template.runtime_env().memory_pool)
    }

    pub async fn read(&self, table: Table) -> Result<SendableRecordBatchStream> {
        Ok(self.session().read_table(table)?.execute_stream().await?)
    }

    /// What all of its work may hold at once.
    pub fn pool_bytes(&self) -> usize {
        match self.template.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            _ => usize::MAX,
        }
    }

    pub(crate) fn state(&self) -> &SessionState {
        &self.template
    }

    /// Plans `sql`, in which `table` is called [`INPUT`].
    pub(crate) async fn query(&self, table: Table, sql: &str) -> Result<DataFrame> {
        let session = self.session();
        session.register_table(INPUT, table)?;
        Ok(session.sql(sql).await?)
    }

    /// For a query that gives at most one row.
    pub(crate) async fn row(&self, table: Table, sql: &str) -> Result<Option<RecordBatch>> {
        Ok(self.query(table, sql).await?.collect().await?.into_iter().find(|batch| batch.num_rows() > 0))
    }
}
