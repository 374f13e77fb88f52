//! Reads, saves and compares a huge window on other machines, by way of datafusion-distributed.
//!
//! ```text
//! coordinator ← NetworkCoalesceExec ← match × N ← NetworkShuffleExec ← read the source × N
//!                                               ← NetworkShuffleExec ← read the target × N
//! ```
//!
//! A task is shipped as what to do, not as a plan to do it: a worker opens its share of the pinned table, and plans the same SQL over
//! it. The coordinator stores nothing about workers, and they keep nothing between runs.

mod channels;
mod choice;
mod plan;
mod tasks;

use std::net::SocketAddr;

use futures::future::join_all;
use futures::{Stream, TryStreamExt};
use tieout_core::comparison::SavedPart;
use tieout_core::{PerSide, SideName};
use tieout_engine::{Engine, Error, Listing, Message, Note, Pairing, Report, Result, Terms};
use tracing::warn;
use url::Url;

pub use self::channels::{BUILD_HEADER, Channels};
pub use self::tasks::Host;
use self::tasks::{SavedShare, Source, Work};

/// Each owns at least one of the operator's buckets.
const MAX_WORKERS: usize = 256;
const MAX_ATTEMPTS: usize = 4;

/// The workers that a command has been told of.
pub struct Workers {
    addresses: Vec<Address>,
    channels: Channels,
    /// A side with no more rows than this is not sent to them.
    above_rows: u64,
}

/// A name, which stands for every machine that DNS gives for it.
#[derive(Clone, Debug)]
pub struct Address {
    host: String,
    port: u16,
    has_tls: bool,
}

/// A worker that answers, and the random name that it took when it started.
#[derive(Clone, PartialEq)]
struct Live {
    url: Url,
    instance: String,
}

impl std::str::FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("grpc", text.trim()));
        let parsed =
            rest.rsplit_once(':').filter(|(host, _)| !host.is_empty() && ["grpc", "grpc+tls"].contains(&scheme));
        let (host, port) = parsed
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?)))
            .ok_or("write a host and a port, such as 127.0.0.1:7472; with grpc+tls:// before it, for TLS")?;
        Ok(Self { host, port, has_tls: scheme == "grpc+tls" })
    }
}

impl Address {
    /// With TLS, each URL's user is the name that its certificate must have.
    async fn urls(&self) -> Result<Vec<Url>, String> {
        let Self { host, port, has_tls } = self;
        let found = tokio::time::timeout(channels::PATIENCE, tokio::net::lookup_host((host.as_str(), *port))).await;
        let found = found.unwrap_or_else(|late| Err(late.into())).map_err(|why| format!("{host}:{port}: {why}"))?;
        let mut found: Vec<SocketAddr> = found.collect();
        // A machine that has both kinds of address is one worker.
        if found.iter().any(SocketAddr::is_ipv4) {
            found.retain(SocketAddr::is_ipv4);
        }
        let start = if *has_tls && !host.contains(':') {
            format!("https://{host}@")
        } else if *has_tls {
            "https://".into()
        } else {
            "http://".into()
        };
        Ok(found.iter().filter_map(|address| format!("{start}{address}").parse().ok()).collect())
    }
}

impl Workers {
    pub fn new(addresses: Vec<Address>, channels: Channels, above_rows: u64) -> Self {
        Self { addresses, channels, above_rows }
    }

    /// Those that answer now. It is an error if none does.
    async fn live(&self) -> Result<Vec<Live>> {
        let (mut urls, mut faults, mut live) = (Vec::new(), Vec::new(), Vec::<Live>::new());
        for found in join_all(self.addresses.iter().map(Address::urls)).await {
            found.map_or_else(|why| faults.push(why), |found| urls.extend(found));
        }
        urls.truncate(MAX_WORKERS);
        for (url, answer) in urls.iter().zip(join_all(urls.iter().map(|url| self.channels.ask_name(url))).await) {
            match answer {
                Ok(instance) if live.iter().any(|other| other.instance == instance) => {}
                Ok(instance) => live.push(Live { url: url.clone(), instance }),
                Err(why) => faults.push(why),
            }
        }
        let faults = faults.join("; ");
        if live.is_empty() {
            return Err(Error::Unavailable(format!(
                "no worker can be used; start one, or leave out --workers: {faults}"
            )));
        }
        if !faults.is_empty() {
            warn!(faults, "some workers cannot be used");
        }
        Ok(live)
    }

    /// Makes `attempt` on the live workers. If it fails, and one of them turns out to have gone, it is made again on the others.
    async fn on_live_workers<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn(Vec<Url>) -> F,
    ) -> Result<(T, usize)> {
        let mut workers = self.live().await?;
        let mut attempts_left = MAX_ATTEMPTS;
        loop {
            attempts_left -= 1;
            let error = match attempt(workers.iter().map(|worker| worker.url.clone()).collect()).await {
                Err(error @ Error::Unavailable(_)) if attempts_left > 0 => error,
                outcome => return outcome.map(|done| (done, workers.len())),
            };
            let before = std::mem::replace(&mut workers, self.live().await?);
            if before.iter().all(|worker| workers.contains(worker)) {
                return Err(error);
            }
            warn!(%error, workers = workers.len(), "a worker has gone, so the work starts again on the others");
        }
    }

    /// `sources` gives each side's rows for a number of readers. This also returns how many workers took part.
    async fn compare(
        &self,
        engine: &Engine,
        (pairing, listing): (&Pairing, Listing),
        sources: impl Fn(SideName, usize) -> Result<Source>,
    ) -> Result<(Report, usize)> {
        self.on_live_workers(|urls| async {
            let tasks = plan::tasks_for(&urls);
            let terms = Terms::new(pairing, listing, tasks);
            let read = |side| Ok::<_, Error>(Work::Read { terms: terms.clone(), side, source: sources(side, tasks)? });
            let plan = plan::comparing(PerSide::try_from_fn(read)?, Work::Match { terms: terms.clone() }, tasks)?;
            engine.gather(&terms, listing, plan::run(engine, plan, urls, &self.channels).await?).await
        })
        .await
    }

    /// Has each worker save its share of a side in `storage`, under names that begin with a new `stem`. It returns the parts and
    /// their count of rows.
    async fn save(
        &self,
        engine: &Engine,
        (storage, stem): (&str, impl Fn() -> String),
        source: impl Fn(usize) -> Result<Source>,
    ) -> Result<(Vec<SavedPart>, u64)> {
        let saving = self.on_live_workers(|urls| async {
            let tasks = plan::tasks_for(&urls);
            let plan =
                plan::alone(Work::Save { source: source(tasks)?, storage: storage.to_owned(), stem: stem() }, tasks)?;
            all_shares(plan::run(engine, plan, urls, &self.channels).await?, tasks).await
        });
        saving.await.map(|(saved, _)| saved)
    }
}

async fn all_shares(
    mut messages: impl Stream<Item = Result<Message>> + Unpin,
    tasks: usize,
) -> Result<(Vec<SavedPart>, u64)> {
    let mut shares = Vec::new();
    while let Some(message) = messages.try_next().await? {
        match message {
            Message::Rows { bytes, .. } => shares.push(plan::from_json::<SavedShare>(&bytes)?),
            Message::Note(Note::Failure(error)) => return Err(error),
            Message::Note(Note::End { .. }) => {}
        }
    }
    shares.sort_by_key(|share| share.task);
    if !shares.iter().map(|share| share.task).eq(0..tasks) {
        return Err(Error::Unavailable("a worker did not say that it had saved its rows".into()));
    }
    let rows = shares.iter().map(|share| share.rows).sum();
    Ok((shares.into_iter().flat_map(|share| share.parts).collect(), rows))
}
