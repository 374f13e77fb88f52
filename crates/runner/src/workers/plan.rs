//! Tasks as nodes of a distributed plan, and their messages as Arrow batches.

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, LargeBinaryArray, RecordBatch, UInt16Array, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt16Type, UInt32Type};
use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result as PlanResult, exec_datafusion_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_distributed::{
    DistributedExt, DistributedTaskContext, NetworkCoalesceExec, NetworkShuffleExec, SessionStateBuilderExt,
    WorkerResolver,
};
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tieout_connectors::Share;
use tieout_core::PerSide;
use tieout_engine::{Engine, Error, Message, Note, Result};
use url::Url;

use super::channels::{Channels, in_plain_words};
use super::tasks::{Host, Work};

/// A message is a chunk of up to 32 KiB, so a batch of the usual 8,192 would be huge.
const MESSAGES_PER_BATCH: usize = 16;
const BYTES_AHEAD: usize = 4 << 20;

/// A message with no `bucket` is a note, as JSON. The shuffle hashes `route` to pick the task that gets it.
static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("route", DataType::UInt32, false),
        Field::new("bucket", DataType::UInt16, true),
        Field::new("bytes", DataType::LargeBinary, false),
    ]))
});

type Plan = Arc<dyn ExecutionPlan>;

/// With one task in all, the library would run the plan on the coordinator.
pub fn tasks_for(workers: &[Url]) -> usize {
    workers.len().max(2)
}

pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::Unavailable(format!("a worker's message cannot be read: {error}")))
}

pub fn to_json(value: &impl serde::Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::Data(format!("a message to a worker cannot be written: {error}")))
}

fn by_route() -> Vec<Arc<dyn PhysicalExpr>> {
    vec![Arc::new(Column::new("route", 0))]
}

fn batch(route: u32, messages: Vec<Message>) -> Result<RecordBatch> {
    let parts = messages.into_iter().map(|message| match message {
        Message::Rows { bucket, bytes } => Ok((Some(bucket), bytes)),
        Message::Note(note) => Ok((None, to_json(&note)?)),
    });
    let (buckets, bytes): (Vec<_>, Vec<_>) = parts.collect::<Result<_>>()?;
    let routes = Arc::new(UInt32Array::from_value(route, buckets.len()));
    let bytes = Arc::new(LargeBinaryArray::from_vec(bytes.iter().map(Vec::as_slice).collect()));
    Ok(RecordBatch::try_new(SCHEMA.clone(), vec![routes, Arc::new(UInt16Array::from(buckets)), bytes])?)
}

/// For each task, a value of `route` that the shuffle sends there. Hashing the buckets' own numbers would deal them unevenly.
fn routes(tasks: usize) -> Result<Vec<u32>> {
    let candidates = UInt32Array::from_iter_values(0..tasks as u32 * 64);
    let mut found = vec![0; tasks];
    let mut partitioner = BatchPartitioner::new_hash_partitioner(by_route(), tasks, Default::default())?;
    partitioner.partition(RecordBatch::try_from_iter([("route", Arc::new(candidates) as _)])?, |task, batch| {
        found[task] = batch.column(0).as_primitive::<UInt32Type>().value(0);
        Ok(())
    })?;
    Ok(found)
}

/// A task's own failure comes as a note, so an error of the stream is the network's, or a dead worker's.
fn messages(batches: SendableRecordBatchStream) -> BoxStream<'static, Result<Message>> {
    let unpack = |batch: RecordBatch| {
        stream::iter(0..batch.num_rows()).map(move |row| {
            let (buckets, bytes) = (batch.column(1).as_primitive::<UInt16Type>(), batch.column(2).as_binary::<i64>());
            match buckets.is_valid(row) {
                true => Ok(Message::Rows { bucket: buckets.value(row), bytes: bytes.value(row).to_vec() }),
                false => from_json(bytes.value(row)).map(Message::Note),
            }
        })
    };
    let lost = |error| Error::Unavailable(format!("a worker failed: {}", in_plain_words(&error)));
    batches.map_err(lost).map_ok(unpack).try_flatten().boxed()
}

struct TaskExec {
    work: Arc<Work>,
    inputs: Vec<Plan>,
    /// A coordinator only ships the node, and has none.
    host: Option<Arc<Host>>,
    properties: Arc<PlanProperties>,
}

fn task(work: Arc<Work>, inputs: Vec<Plan>, host: Option<Arc<Host>>) -> Plan {
    let (columns, one) = (EquivalenceProperties::new(SCHEMA.clone()), Partitioning::UnknownPartitioning(1));
    let properties = Arc::new(PlanProperties::new(columns, one, EmissionType::Incremental, Boundedness::Bounded));
    Arc::new(TaskExec { work, inputs, host, properties })
}

fn gathered(stage: Plan, tasks: usize) -> Result<Plan> {
    Ok(Arc::new(CoalescePartitionsExec::new(Arc::new(NetworkCoalesceExec::try_new(stage, tasks, 1)?))))
}

pub fn alone(work: Work, tasks: usize) -> Result<Plan> {
    gathered(task(work.into(), Vec::new(), None), tasks)
}

/// The shuffles are placed by hand, since the library knows nothing of what the operator needs.
pub fn comparing(reads: PerSide<Work>, matching: Work, tasks: usize) -> Result<Plan> {
    let shuffled = |read: Work| -> Result<Plan> {
        let dealt = RepartitionExec::try_new(task(read.into(), Vec::new(), None), Partitioning::Hash(by_route(), 1))?;
        Ok(Arc::new(NetworkShuffleExec::try_new(Arc::new(dealt), tasks)?))
    };
    gathered(task(matching.into(), vec![shuffled(reads.source)?, shuffled(reads.target)?], None), tasks)
}

/// Stands where DataFusion's planner would, for a plan that has been made already.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &SessionState) -> PlanResult<Plan> {
        Ok(self.0.clone())
    }
}

struct Chosen(Vec<Url>);

impl WorkerResolver for Chosen {
    fn get_urls(&self) -> PlanResult<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// Dropping the stream stops the workers.
pub async fn run(
    engine: &Engine,
    plan: Plan,
    workers: Vec<Url>,
    channels: &Channels,
) -> Result<BoxStream<'static, Result<Message>>> {
    let state = SessionStateBuilder::new()
        .with_runtime_env(engine.session().runtime_env())
        .with_query_planner(Arc::new(Planned(plan)))
        .with_distributed_planner()
        .with_distributed_worker_resolver(Chosen(workers))
        .with_distributed_channel_resolver(channels.clone())
        .with_distributed_user_codec(Codec(None))
        .with_distributed_metrics_collection(false)?
        // Packed rows shrink little, and compressing them would take longer than reading them.
        .with_distributed_compression(None)?
        .with_distributed_shuffle_batch_size(MESSAGES_PER_BATCH)?
        .with_distributed_worker_connection_buffer_budget_bytes(BYTES_AHEAD)?
        .build();
    let distributed = state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
    Ok(messages(distributed.execute(0, state.task_ctx())?))
}

impl fmt::Debug for TaskExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "TaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> PlanResult<Plan> {
        Ok(task(self.work.clone(), inputs, self.host.clone()))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let host = self.host.clone().ok_or_else(|| exec_datafusion_err!("only a worker runs a task"))?;
        let DistributedTaskContext { task_index: index, task_count: count } =
            *DistributedTaskContext::from_ctx(&context);
        let inputs = self.inputs.iter().map(|input| input.execute(0, context.clone()).map(messages));
        let (work, inputs) = (self.work.clone(), inputs.collect::<PlanResult<Vec<_>>>()?);
        let mut output = RecordBatchReceiverStreamBuilder::new(SCHEMA.clone(), 2);
        let (sender, mut piles) = tokio::sync::mpsc::channel(2);
        output.spawn(async move {
            if let Err(error) = host.perform(&work, Share { index, count }, inputs, &sender).await {
                let _ = sender.send((0, vec![Message::Note(Note::Failure(error))])).await;
            }
            Ok(())
        });
        let batches = output.tx();
        let sending = async move {
            let routes = routes(count)?;
            while let Some((to, pile)) = piles.recv().await
                && batches.send(Ok(batch(routes[to], pile)?)).await.is_ok()
            {}
            Ok(())
        };
        output.spawn(async { sending.await.map_err(|error: Error| DataFusionError::Execution(error.to_string())) });
        Ok(output.build())
    }
}

pub struct Codec(pub Option<Arc<Host>>);

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(&self, bytes: &[u8], inputs: &[Plan], _: &TaskContext) -> PlanResult<Plan> {
        let work = from_json::<Work>(bytes).map_err(|error| exec_datafusion_err!("{error}"))?;
        Ok(task(work.into(), inputs.to_vec(), self.0.clone()))
    }

    fn try_encode(&self, node: Plan, bytes: &mut Vec<u8>) -> PlanResult<()> {
        let node = node.downcast_ref::<TaskExec>().ok_or_else(|| exec_datafusion_err!("it is no task"))?;
        serde_json::to_writer(bytes, node.work.as_ref()).map_err(|error| exec_datafusion_err!("{error}"))
    }
}
