//! A process that shares a ledger, until it leads. It follows the ledger and the configuration, and tells callers to go elsewhere.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::get;
use parking_lot::RwLock;
use tieout_core::config::{Config, Document};
use tieout_ledger::shared::{Holder, Leader, Standby};
use tieout_runner::{Settings, read_documents};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tracing::{info, warn};

use crate::options::{Options, SharedOptions};
use crate::port::Port;
use crate::{Error, Result, http, reload};

const POLLS_PER_LEASE: u32 = 20;
const LONGEST_POLL: Duration = Duration::from_millis(500);

/// Clients take this beginning to mean that nothing was done, and that the call can be sent to another address.
pub fn not_the_leader(why: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("this tieout is not the leader: {why}"))
}

/// What the ports answer from.
struct Standing {
    config: Arc<Config>,
    is_config_valid: bool,
    /// Its copy is whole, so it could take over at once.
    is_following: bool,
}

type Shown = Arc<RwLock<Standing>>;

fn refusal() -> Error {
    not_the_leader("it is standing by; list every address, or use one that reaches the leader")
}

async fn metrics(State(shown): State<Shown>, headers: HeaderMap) -> Result<Response> {
    let Standing { config, is_config_valid, is_following } = &*shown.read();
    http::metrics::of_standby(config, &headers, *is_config_valid, *is_following)
}

/// The ports are served until the sender is dropped. Their connections are then asked to close, so that clients reach the leader.
async fn answer(flight: Port, http: Port, shown: Shown) -> watch::Sender<()> {
    let (serving, watcher) = watch::channel(());
    let has_ended = |mut watcher: watch::Receiver<()>| async move { drop(watcher.changed().await) };
    let (reporter, health) = tonic_health::server::health_reporter();
    for service in ["", crate::flight::SERVICE_NAME] {
        reporter.set_service_status(service, ServingStatus::NotServing).await;
    }
    let refuse = async || tonic::Status::from(refusal()).into_http::<axum::body::Body>();
    let calls = Routes::from(Routes::new(health).into_axum_router().fallback(refuse));
    let flight_server = tonic::transport::Server::builder().add_routes(calls);
    tokio::spawn(flight_server.serve_with_incoming_shutdown(flight.into_connections(), has_ended(watcher.clone())));
    let routes = Router::new()
        .route("/-/healthy", get(async || "tieout is healthy\n"))
        .route("/-/ready", get(async || (StatusCode::SERVICE_UNAVAILABLE, "tieout is standing by\n")))
        .route("/metrics", get(metrics))
        .fallback(async || refusal())
        .with_state(shown);
    tokio::spawn(axum::serve(http, routes).with_graceful_shutdown(has_ended(watcher)).into_future());
    serving
}

/// What leads, or else what to tell people.
fn poll(standby: &mut Standby, name: &str, lease: Duration) -> tieout_ledger::Result<Result<Leader, String>> {
    Ok(match standby.follow()? {
        Some(Holder::Process(leader)) => Err(format!("{leader} leads")),
        Some(Holder::Migration) => {
            Err("`tieout migrate` has not finished with this ledger; if it has stopped, run it again".into())
        }
        None => standby.try_to_lead(name, lease)?.ok_or_else(|| "another process has just taken the lease".into()),
    })
}

/// Returns once this process has the lease, with the latest valid configuration in `loaded`. `announce` is called if it has to wait.
pub async fn until_leading(
    (options, shared): (&Options, &SharedOptions),
    ports: [&Port; 2],
    loaded: &mut (Vec<Document>, Settings),
    announce: impl FnOnce() -> Result<()>,
) -> Result<Leader> {
    let mut standby = Standby::open(shared.place.clone(), &options.data)?;
    let config = loaded.1.config.clone();
    let shown = Arc::new(RwLock::new(Standing { config, is_config_valid: true, is_following: false }));
    let _serving = answer(ports[0].twin()?, ports[1].twin()?, shown.clone()).await;
    let name = format!("{} (process {}, flight {})", shared.machine, std::process::id(), ports[0].address);
    let (mut announce, mut last_told, mut seen) = (Some(announce), String::new(), None);
    loop {
        // As a leader does, it takes an edit only once two polls in a row have seen it.
        let documents = read_documents(&options.config).ok();
        if std::mem::replace(&mut seen, documents.clone()) == documents {
            let edit = documents.filter(|documents| *documents != loaded.0).map(|documents| {
                reload::parse_edit(&documents, &options.systems, &loaded.1.config)
                    .map(|settings| *loaded = (documents, settings))
            });
            let mut shown = shown.write();
            (shown.config, shown.is_config_valid) =
                (loaded.1.config.clone(), seen.is_some() && !matches!(edit, Some(Err(_))));
        }
        let (name, lease) = (name.clone(), shared.lease);
        let outcome;
        (outcome, standby) = spawn_blocking(move || (poll(&mut standby, &name, lease), standby)).await?;
        shown.write().is_following = outcome.is_ok();
        match outcome {
            Ok(Ok(leader)) => return Ok(leader),
            Err(refused @ tieout_ledger::Error::Refused(_)) => return Err(refused.into()),
            Ok(Err(why)) if why != last_told => {
                info!(why, "standing by");
                last_told = why;
            }
            Err(error) if error.to_string() != last_told => {
                warn!(%error, "standing by, and unable to lead");
                last_told = error.to_string();
            }
            _ => {}
        }
        announce.take().map_or(Ok(()), |announce| announce())?;
        tokio::time::sleep((shared.lease / POLLS_PER_LEASE).min(LONGEST_POLL)).await;
    }
}
