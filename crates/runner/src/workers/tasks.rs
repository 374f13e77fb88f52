//! What a worker is asked to do, and does.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::Schema;
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tieout_connectors::files::open_objects;
use tieout_connectors::{ConnectionSettings, Share, Systems};
use tieout_core::comparison::SavedPart;
use tieout_core::{Duration, PerSide, SideName};
use tieout_engine::{Engine, Error, Message, Result, Step, Table, Terms};
use tokio::sync::mpsc::Sender;
use tokio::time::Instant;
use tracing::info;

use super::channels::Channels;
use super::plan::{Codec, to_json};
use crate::runner::Clock;
use crate::saved::{SaveError, Written, open_storage, write_parts};

#[derive(Serialize, Deserialize)]
pub enum Work {
    /// Send a share of a side's rows to those who match them.
    Read {
        terms: Terms,
        side: SideName,
        source: Source,
    },
    Match {
        terms: Terms,
    },
    /// Write a share of a side's rows to the storage.
    Save {
        source: Source,
        storage: String,
        stem: String,
    },
}

/// Where a side's rows are.
#[derive(Serialize, Deserialize)]
pub enum Source {
    Pinned(Box<PinnedTable>),
    Saved { storage: String, files: Vec<String> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PinnedTable {
    pub side: SideName,
    pub connection: ConnectionSettings,
    pub timeout: Duration,
    pub table: String,
    pub ticket: String,
    /// For a table that cannot divide itself: how each of the first few readers takes its range. The others read nothing.
    pub ranges: Option<Vec<Step>>,
    /// What makes the window's rows of the table's.
    pub steps: Vec<Step>,
    /// Of those rows, as the coordinator has them.
    pub columns: String,
}

#[derive(Serialize, Deserialize)]
pub struct SavedShare {
    pub task: usize,
    pub parts: Vec<SavedPart>,
    pub rows: u64,
}

pub fn describe_columns(schema: &Schema) -> String {
    Vec::from_iter(schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type()))).join(", ")
}

/// What a worker's tasks share.
pub struct Host {
    pub engine: Engine,
    pub systems: Systems,
    pub channels: Channels,
    /// For parts that are on their way to the storage.
    pub spill_folder: PathBuf,
    pub clock: Clock,
}

/// A task's errors go to the coordinator as the engine's, which keep what it needs to know of them.
fn as_engine_error(error: impl Into<crate::Error>) -> Error {
    match error.into() {
        crate::Error::Exhausted(why) => Error::Exhausted(why),
        crate::Error::Unavailable(why) | crate::Error::TimedOut(why) => Error::Unavailable(why),
        other => Error::Data(other.to_string()),
    }
}

impl Host {
    pub fn into_worker(self) -> Worker {
        let (runtime, host) = (self.engine.session().runtime_env(), Arc::new(self));
        let session = move |context: WorkerQueryContext| {
            let builder = context.builder.with_distributed_channel_resolver(host.channels.clone());
            std::future::ready(Ok(builder.with_distributed_user_codec(Codec(Some(host.clone()))).build()))
        };
        Worker::from_session_builder(session).with_runtime_env(runtime).with_version(format!("{:x}", fastrand::u64(..)))
    }

    async fn open(&self, source: &Source, share: Share) -> Result<Option<Table>> {
        match source {
            Source::Pinned(pinned) => self.open_pinned(pinned, share).await,
            Source::Saved { storage, files } => {
                let objects = open_storage(storage).map_err(as_engine_error)?;
                let opening =
                    open_objects(&objects.store, files.iter().map(|file| objects.key(file)).collect(), Some(share));
                opening
                    .await
                    .map(Some)
                    .map_err(|why| as_engine_error(why.within("a worker cannot read the saved rows")))
            }
        }
    }

    async fn open_pinned(&self, pinned: &PinnedTable, share: Share) -> Result<Option<Table>> {
        let PinnedTable { side, connection, timeout, table, ticket, ranges, steps, columns } = pinned;
        let range = match ranges {
            Some(ranges) if share.index >= ranges.len() => return Ok(None),
            Some(ranges) => &ranges[share.index..=share.index],
            None => &[],
        };
        let opening = async {
            let connection = self.systems.remake(connection)?;
            let mut session = connection.session((self.clock)(), Instant::now() + timeout.to_std());
            connection.connector.share(table, ticket, share, &mut session).await
        };
        let unreadable = |why: tieout_connectors::Error| why.within(format_args!("a worker cannot read the {side}"));
        let table = opening.await.map_err(unreadable).map_err(as_engine_error)?;
        let rows = self.engine.retrace(self.engine.retrace(table, range).await?, steps).await?;
        if describe_columns(&rows.schema()) != *columns {
            return Err(Error::Unavailable(format!("the {side}'s columns changed as the run began")));
        }
        Ok(Some(rows))
    }

    async fn save(&self, rows: Table, storage: &str, stem: &str) -> Result<(Vec<SavedPart>, u64)> {
        let objects = open_storage(storage).map_err(as_engine_error)?;
        objects.check_in_use().await.map_err(as_engine_error)?;
        let folder = tempfile::tempdir_in(&self.spill_folder);
        let folder = folder.map_err(|why| Error::Exhausted(format!("{}: {why}", self.spill_folder.display())))?;
        let Written { parts, rows, files: _files } =
            match write_parts(&self.engine, &[rows], (folder.path(), stem), u64::MAX).await {
                Ok(written) => written,
                Err(SaveError::Rows(error)) => return Err(error),
                Err(SaveError::Disk(error)) => return Err(as_engine_error(error)),
            };
        for SavedPart { file, .. } in &parts {
            objects.put_file(file, &folder.path().join(file)).await.map_err(as_engine_error)?;
        }
        Ok((parts, rows))
    }

    /// Each list of messages goes to the task whose number comes with it.
    pub(super) async fn perform(
        &self,
        work: &Work,
        share: Share,
        inputs: Vec<BoxStream<'static, Result<Message>>>,
        output: &Sender<(usize, Vec<Message>)>,
    ) -> Result<()> {
        let task = share.index;
        match work {
            Work::Read { terms, side, source } => {
                info!(task, of = share.count, %side, "reading");
                self.engine.send_rows(terms, (*side, task), self.open(source, share).await?, output).await
            }
            Work::Match { terms } => {
                let received = Arc::new(AtomicUsize::new(0));
                let counted = |input: BoxStream<'static, Result<Message>>| {
                    let received = received.clone();
                    let count = move |message: &Message| {
                        if let Message::Rows { bytes, .. } = message {
                            received.fetch_add(bytes.len(), Ordering::Relaxed);
                        }
                    };
                    input.inspect_ok(count).boxed()
                };
                let inputs =
                    <[_; 2]>::try_from(inputs).map_err(|_| Error::Data("a comparison has two sides".into()))?;
                self.engine.match_rows(terms, task, PerSide::from(inputs.map(counted)), output).await?;
                info!(task, of = share.count, bytes = received.load(Ordering::Relaxed), "matched");
                Ok(())
            }
            Work::Save { source, storage, stem } => {
                info!(task, of = share.count, "saving");
                let (parts, rows) = match self.open(source, share).await? {
                    Some(rows) => self.save(rows, storage, &format!("{stem}-w{task}")).await?,
                    None => Default::default(),
                };
                let saved = Message::Rows { bucket: 0, bytes: to_json(&SavedShare { task, parts, rows })? };
                output.send((0, vec![saved])).await.map_err(|_| Error::Unavailable("the run was cancelled".into()))
            }
        }
    }
}
