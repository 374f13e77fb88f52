//! The comparison as a DataFusion operator. A hash join cannot spill, and reads each side twice to count duplicates; this
//! decodes each side once, and spills.
//!
//! 1. [`fill`]: each input partition packs its rows into buckets by key hash, taking counts and totals on the way.
//! 2. [`matching`]: each bucket, or each part of a large one, stays in cache while its keys are paired.

mod fill;
mod gaps;
mod matching;
pub mod packed;
pub mod shuffle;
mod store;
pub mod tally;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use foldhash::fast::FixedState;
use futures::TryStreamExt;
use parking_lot::Mutex;
use tieout_core::{PerSide, SideName};
use tokio::sync::mpsc::Sender;

use self::fill::Filler;
use self::matching::Matcher;
pub use self::matching::{Differing, differing_keys, mismatches};
use self::store::{BUCKETS, Store};
use self::tally::Tally;
use crate::spill::SpillSpace;
use crate::{Engine, Error, Pairing};

/// Streams one row for each differing key. When the stream has ended, `tally` is complete.
#[derive(Debug)]
pub struct ReconcileExec {
    sides: PerSide<Arc<dyn ExecutionPlan>>,
    job: Arc<Job>,
    properties: Arc<PlanProperties>,
}

#[derive(Debug)]
pub struct Job {
    pub pairing: Pairing,
    pub takes_digests: bool,
    pub tally: Mutex<Tally>,
    /// Seeded anew for each comparison, so that no set of keys is slow every time.
    hasher: FixedState,
    most_rows: u64,
    meter: Arc<Meter>,
    spill: Arc<SpillSpace>,
}

#[derive(Debug, Default)]
pub struct Meter {
    rows: AtomicU64,
    buckets: AtomicU64,
}

impl Meter {
    pub fn read(&self) -> (u64, [u64; 2]) {
        (self.rows.load(Ordering::Relaxed), [self.buckets.load(Ordering::Relaxed), BUCKETS as u64 + 1])
    }
}

pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0)
}

impl Job {
    pub fn new(pairing: Pairing, takes_digests: bool, seed: u64, engine: &Engine) -> Self {
        let (meter, spill) = (engine.meter.clone(), engine.spill.clone());
        Self {
            tally: Mutex::new(Tally::new(&pairing)),
            pairing,
            takes_digests,
            hasher: FixedState::with_seed(seed),
            most_rows: engine.most_rows,
            meter,
            spill,
        }
    }
}

impl ReconcileExec {
    /// `sides` give the source's shape and the target's.
    pub fn new(sides: PerSide<Arc<dyn ExecutionPlan>>, job: Arc<Job>) -> Self {
        let equivalence = EquivalenceProperties::new(matching::schema());
        let partitioning = Partitioning::UnknownPartitioning(1);
        let properties =
            Arc::new(PlanProperties::new(equivalence, partitioning, EmissionType::Final, Boundedness::Bounded));
        Self { sides, job, properties }
    }
}

impl DisplayAs for ReconcileExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReconcileExec: buckets={BUCKETS}")
    }
}

impl ExecutionPlan for ReconcileExec {
    fn name(&self) -> &str {
        "ReconcileExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.sides.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let Ok(sides) = <[_; 2]>::try_from(children) else { return plan_err!("ReconcileExec takes two inputs") };
        Ok(Arc::new(Self::new(sides.into(), self.job.clone())))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut output = RecordBatchReceiverStreamBuilder::new(matching::schema(), 4);
        let sender = output.tx();
        let sides = self.sides.clone();
        let job = self.job.clone();
        output.spawn(
            async move { match_buckets(fill_buckets(sides, &job, &context).await?, job, context, sender).await },
        );
        Ok(output.build())
    }
}

async fn match_buckets(
    mut stores: Vec<Store>,
    job: Arc<Job>,
    context: Arc<TaskContext>,
    sender: Sender<Result<RecordBatch>>,
) -> Result<()> {
    // Once anything has spilled, all of the pool is needed to read buckets back.
    if stores.iter().any(Store::has_spilled) {
        stores.iter_mut().try_for_each(Store::spill_and_release)?;
    }
    stores.sort_by_key(|store| store.side);
    let (stores, next_bucket) = (Arc::new(stores), Arc::new(AtomicUsize::new(0)));
    let mut workers = JoinSet::new();
    for _ in 0..context.session_config().target_partitions() {
        let (job, stores, next_bucket) = (job.clone(), stores.clone(), next_bucket.clone());
        let (sender, context) = (sender.clone(), context.clone());
        workers.spawn_blocking(move || {
            let mut matcher = Matcher::new(&job, &context, &sender);
            let buckets = std::iter::repeat_with(|| next_bucket.fetch_add(1, Ordering::Relaxed));
            for bucket in buckets.take_while(|bucket| *bucket <= BUCKETS && !sender.is_closed()) {
                matcher.pair_keys(bucket, &stores)?;
                job.meter.buckets.fetch_add(1, Ordering::Relaxed);
            }
            matcher.finish()
        });
    }
    join(workers).await.map(drop)
}

async fn fill_buckets(
    sides: PerSide<Arc<dyn ExecutionPlan>>,
    job: &Arc<Job>,
    context: &Arc<TaskContext>,
) -> Result<Vec<Store>> {
    let mut workers = JoinSet::new();
    for side in SideName::BOTH {
        let (plan, rows) = (&sides[side], Arc::new(AtomicU64::new(0)));
        for partition in 0..plan.output_partitioning().partition_count() {
            let mut batches = plan.execute(partition, context.clone())?;
            let (job, context, rows) = (job.clone(), context.clone(), rows.clone());
            workers.spawn(async move {
                let mut filler = Filler::new(&job, side, &context);
                while let Some(batch) = batches.try_next().await? {
                    let count = batch.num_rows() as u64;
                    if rows.fetch_add(count, Ordering::Relaxed) + count > job.most_rows {
                        return Err(DataFusionError::External(Box::new(Error::TooLarge)));
                    }
                    filler.add(&batch)?;
                    filler.store.stay_within_pool()?;
                    job.meter.rows.fetch_add(count, Ordering::Relaxed);
                    // Batches may always be ready, and other runs share these threads.
                    tokio::task::yield_now().await;
                }
                filler.finish()
            });
        }
    }
    join(workers).await
}

async fn join<T: Send + 'static>(mut workers: JoinSet<Result<T>>) -> Result<Vec<T>> {
    let mut results = Vec::new();
    while let Some(result) = workers.join_next().await {
        results.push(result.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??);
    }
    Ok(results)
}
