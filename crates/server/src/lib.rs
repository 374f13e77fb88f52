//! The service: Flight, Flight SQL and HTTP in front of the scheduler, and the delivery of its alerts. The runs
//! that the scheduler asks for are made by `tieout_runner`.

mod access;
mod actions;
mod alerts;
mod decisions;
mod driver;
mod error;
mod flight;
mod gate;
mod gate_waiting;
mod http;
mod inspection;
mod options;
mod pool;
mod port;
pub mod proto;
mod query;
mod reload;
mod repair;
mod report;
mod retention;
mod service;
mod standby;
mod tagged_runs;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use tieout_ledger::shared::Lease;
use tieout_runner::{Settings, read_documents};
use tokio::task::JoinSet;

pub use self::access::CALLER_HEADER;
pub use self::alerts::test_receivers;
pub use self::error::{Error, Result};
pub use self::flight::MAX_MESSAGE_BYTES;
pub use self::options::{Options, SharedOptions};
use self::port::Port;
pub use self::port::check_tls;
pub use self::query::worker as query_worker;
pub use self::query::{csv_header, csv_rows, json_rows, text_rows};
use self::service::Service;
pub use self::worker::WorkerPort;

const LEASE_POLL: Duration = Duration::from_millis(50);

/// A service whose ports accept calls.
pub struct Server {
    pub flight_url: String,
    pub http_url: String,
    parts: JoinSet<Result<()>>,
    lease: Option<Arc<Lease>>,
}

pub enum Ending {
    Failed(Error),
    /// Why this process may no longer lead a shared ledger.
    LostLease(String),
}

impl Server {
    /// With a shared ledger, this returns once the process leads. If it must wait, `standing_by` is given its Flight and HTTP URLs.
    pub async fn start(options: Options, standing_by: impl FnOnce(&str, &str) -> Result<()>) -> Result<Self> {
        let documents = read_documents(&options.config)?;
        let settings = Settings::parse(&documents, &options.systems)?;
        let config = settings.config.clone();
        port::check_exposure(options.flight, &config.access)?;
        port::check_exposure(options.http, &config.access)?;
        let flight = Port::open(options.flight, &config.access, port::HTTP_2).await?;
        let http = Port::open(options.http, &config.access, port::HTTP_1).await?;
        let flight_url = flight.url(["grpc", "grpc+tls"]);
        let http_url = http.url(["http", "https"]);
        let mut loaded = (documents, settings);
        let mut leader = None;
        if let Some(shared) = &options.shared {
            let announce = || standing_by(&flight_url, &http_url);
            leader = Some(standby::until_leading((&options, shared), [&flight, &http], &mut loaded, announce).await?);
        }
        let (documents, settings) = loaded;
        let (lease, garbage) = leader.as_ref().map(|leader| (leader.lease.clone(), leader.garbage.clone())).unzip();
        let service = Arc::new(Service::open(&options, settings, http_url.clone(), leader)?);

        let mut parts = JoinSet::new();
        if let Some((garbage, shared)) = garbage.zip(options.shared.as_ref()) {
            parts.spawn(retention::tidy_storage(service.clone(), garbage, shared.storage_grace));
        }
        parts.spawn(inspection::start(service.clone()).await?);
        parts.spawn(alerts::lineage::start(service.clone()).await?);
        parts.spawn(flight::serve(service.clone(), flight));
        parts.spawn(http::serve(service.clone(), http));
        parts.spawn(driver::drive(service.clone()));
        parts.spawn(retention::tidy(service.clone()));
        parts.spawn(tagged_runs::save_and_let_go(service.clone()));
        parts.spawn(query::retire_idle_worker(service.clone()));
        parts.spawn(alerts::deliver(service.clone()));
        parts.spawn(repair::tend(service.clone()));
        parts.spawn(reload::watch(service, options.config, options.systems, documents));
        Ok(Self { flight_url, http_url, parts, lease })
    }

    /// Returns only if a part of the service has stopped, or its lease is lost.
    pub async fn run(&mut self) -> Ending {
        loop {
            let poll = if self.lease.is_some() { LEASE_POLL } else { Duration::from_hours(1) };
            let stopped = tokio::time::timeout(poll, self.parts.join_next()).await;
            return match (self.lease.as_ref().and_then(|lease| lease.why_lost()), stopped) {
                (Some(why), _) => Ending::LostLease(why),
                (None, Ok(Some(Ok(Err(error))))) => Ending::Failed(error),
                (None, Ok(Some(Err(panic)))) => Ending::Failed(panic.into()),
                (None, Ok(_)) => Ending::Failed(Error::Unavailable("the service stopped".into())),
                (None, Err(_)) => continue,
            };
        }
    }

    /// All that was acknowledged is durable already, so this has only a lease to hand over.
    pub async fn stop(self) -> Result<()> {
        let Some(lease) = self.lease else { return Ok(()) };
        Ok(tokio::task::spawn_blocking(move || lease.hand_over()).await?)
    }
}
