//! The operator's two halves, for when they run on several machines. A *reader* packs its share of a side into buckets, and sends each
//! bucket's chunks to the *matcher* that owns it. A row is packed and hashed once, from its key in the type that both sides share.
//!
//! A stream that is cut short can look like one that has ended. So each reader ends by telling every matcher how much it sent, each
//! matcher ends with its tally, and nothing is concluded until all of these have come.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tieout_core::{PerSide, SideName};
use tokio::sync::mpsc::{Sender, channel};

use super::fill::Filler;
use super::store::Store;
use super::tally::Tally;
use super::{Job, differing_keys, join, match_buckets};
use crate::report::Gathering;
use crate::{Engine, Error, Listing, Pairing, Report, Result, Table};

/// What every task of one comparison is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pairing: Pairing,
    takes_digests: bool,
    /// Of the hash that picks a key's bucket.
    seed: u64,
    /// How many readers each side has, and how many matchers there are.
    tasks: usize,
}

/// What one task tells another.
pub enum Message {
    /// Packed rows of one bucket, or one differing key.
    Rows {
        bucket: u16,
        bytes: Vec<u8>,
    },
    Note(Note),
}

#[derive(Serialize, Deserialize)]
pub enum Note {
    /// Task `from` has sent task `to` all that it had for it.
    End {
        from: usize,
        to: usize,
        bytes: u64,
        tally: Option<Box<Tally>>,
    },
    Failure(Error),
}

/// Counts what has come from a stage's tasks.
#[derive(Default)]
struct Receipt {
    ended: BTreeSet<usize>,
    /// What has come, less what the tasks that have ended say that they sent.
    balance: i128,
}

fn cut_short() -> Error {
    Error::Unavailable("a worker's rows did not all arrive".into())
}

impl Receipt {
    fn note(&mut self, note: Note, own_task: usize, job: &Job) -> Result<()> {
        match note {
            Note::Failure(error) => Err(error),
            Note::End { from, to, bytes, tally } if to == own_task && self.ended.insert(from) => {
                self.balance -= i128::from(bytes);
                Ok(tally.map_or(Ok(()), |tally| job.tally.lock().merge(*tally))?)
            }
            Note::End { .. } => Err(cut_short()),
        }
    }

    fn finish(self, tasks: usize) -> Result<()> {
        if self.ended.len() == tasks && self.balance == 0 { Ok(()) } else { Err(cut_short()) }
    }
}

fn cancelled<T>(_: T) -> Error {
    Error::Unavailable("the comparison was cancelled".into())
}

impl Terms {
    pub fn new(pairing: &Pairing, listing: Listing, tasks: usize) -> Self {
        let takes_digests = matches!(listing, Listing::All { .. });
        Self { pairing: pairing.clone(), takes_digests, seed: super::random_seed(), tasks }
    }

    fn job(&self, engine: &Engine) -> Arc<Job> {
        Arc::new(Job::new(self.pairing.clone(), self.takes_digests, self.seed, engine))
    }

    fn end(&self, job: &Job, (from, to): (usize, usize), bytes: u64) -> Message {
        let tally = (to == 0).then(|| Box::new(std::mem::replace(&mut *job.tally.lock(), Tally::new(&self.pairing))));
        Message::Note(Note::End { from, to, bytes, tally })
    }
}

impl Engine {
    /// Reader number `task` of a side, whose share of the rows is `rows`; with `None`, it has none. Each list of messages is for the
    /// matcher whose number comes with it.
    pub async fn send_rows(
        &self,
        terms: &Terms,
        (side, task): (SideName, usize),
        rows: Option<Table>,
        output: &Sender<(usize, Vec<Message>)>,
    ) -> Result<()> {
        let (job, context, tasks) = (terms.job(self), self.state().task_ctx(), terms.tasks);
        let mut readers = JoinSet::new();
        if let Some(rows) = rows {
            let plan = self.shape(&terms.pairing, side, rows).await?;
            for partition in 0..plan.output_partitioning().partition_count() {
                let mut batches = plan.execute(partition, context.clone())?;
                let (job, context, output) = (job.clone(), context.clone(), output.clone());
                readers.spawn(async move {
                    let (mut filler, mut sent) = (Filler::new(&job, side, &context), vec![0; tasks]);
                    while let Some(batch) = batches.try_next().await? {
                        filler.add(&batch)?;
                        deal(filler.store.take_full(), &mut sent, &output).await?;
                    }
                    deal(filler.finish()?.take_all(), &mut sent, &output).await.map(|()| sent)
                });
            }
        }
        let sent = join(readers).await?;
        for matcher in 0..tasks {
            let end = terms.end(&job, (task, matcher), sent.iter().map(|sent| sent[matcher]).sum());
            output.send((matcher, vec![end])).await.map_err(cancelled)?;
        }
        Ok(())
    }

    /// Matcher number `task`, with what each side's readers send it.
    pub async fn match_rows(
        &self,
        terms: &Terms,
        task: usize,
        inputs: PerSide<BoxStream<'static, Result<Message>>>,
        output: &Sender<(usize, Vec<Message>)>,
    ) -> Result<()> {
        let (job, context) = (terms.job(self), self.state().task_ctx());
        let receive =
            |side, messages| receive(messages, Store::new(side, job.spill.clone(), &context), task, terms, &job);
        let (source, target) =
            futures::try_join!(receive(SideName::Source, inputs.source), receive(SideName::Target, inputs.target))?;
        let (sender, mut batches) = channel(4);
        let matching = async { Ok(match_buckets(vec![source, target], job.clone(), context.clone(), sender).await?) };
        let sending = async {
            let mut sent = 0;
            while let Some(batch) = batches.recv().await.transpose()? {
                let keys = differing_keys(&batch).inspect(|key| sent += key.len() as u64);
                let messages = keys.map(|key| Message::Rows { bucket: 0, bytes: key.to_vec() }).collect();
                output.send((0, messages)).await.map_err(cancelled)?;
            }
            Ok::<_, Error>(sent)
        };
        let ((), sent) = futures::try_join!(matching, sending)?;
        output.send((0, vec![terms.end(&job, (task, 0), sent)])).await.map_err(cancelled)
    }

    /// The report, from what all of the matchers send.
    pub async fn gather(
        &self,
        terms: &Terms,
        listing: Listing,
        mut messages: impl Stream<Item = Result<Message>> + Unpin,
    ) -> Result<Report> {
        let (job, mut receipt) = (terms.job(self), Receipt::default());
        let mut gathering = Gathering::new(self, &terms.pairing, listing);
        while let Some(message) = messages.next().await {
            match message? {
                Message::Note(note) => receipt.note(note, 0, &job)?,
                Message::Rows { bytes, .. } => {
                    receipt.balance += bytes.len() as i128;
                    gathering.add([bytes.as_slice()])?;
                }
            }
        }
        receipt.finish(terms.tasks)?;
        gathering.finish(&job.tally.lock())
    }
}

async fn deal(
    chunks: Vec<(usize, Vec<u8>)>,
    sent: &mut [u64],
    output: &Sender<(usize, Vec<Message>)>,
) -> datafusion::error::Result<()> {
    let mut piles: Vec<_> = sent.iter().map(|_| Vec::new()).collect();
    for (bucket, bytes) in chunks {
        let matcher = bucket % sent.len();
        sent[matcher] += bytes.len() as u64;
        piles[matcher].push(Message::Rows { bucket: bucket as u16, bytes });
    }
    for pile in piles.into_iter().enumerate().filter(|(_, pile)| !pile.is_empty()) {
        output
            .send(pile)
            .await
            .map_err(|_| datafusion::common::exec_datafusion_err!("the comparison was cancelled"))?;
    }
    // Batches may always be ready, and other runs share these threads.
    tokio::task::yield_now().await;
    Ok(())
}

async fn receive(
    mut messages: BoxStream<'static, Result<Message>>,
    mut store: Store,
    task: usize,
    terms: &Terms,
    job: &Job,
) -> Result<Store> {
    let mut receipt = Receipt::default();
    while let Some(message) = messages.try_next().await? {
        match message {
            Message::Note(note) => receipt.note(note, task, job)?,
            Message::Rows { bucket, bytes } if usize::from(bucket) % terms.tasks == task => {
                receipt.balance += bytes.len() as i128;
                store.push_chunk(bucket.into(), bytes)?;
            }
            Message::Rows { .. } => return Err(cut_short()),
        }
    }
    receipt.finish(terms.tasks).map(|()| store)
}
