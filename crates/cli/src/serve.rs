//! `tieout serve`.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;

use tieout_connectors::Systems;
use tieout_server::{Ending, Error, Options, Result, Server, SharedOptions};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

use crate::arguments::{LogFormat, Serve};
use crate::{Answer, clock, output};

pub fn start_logs(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,tieout=info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn new() -> Result<Self> {
        let listen =
            |kind| signal(kind).map_err(|error| Error::Unavailable(format!("signals cannot be handled: {error}")));
        Ok(Self { terminate: listen(SignalKind::terminate())?, interrupt: listen(SignalKind::interrupt())? })
    }

    pub async fn wait(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
        info!("stopping");
    }
}

fn options(arguments: Serve, systems: Systems) -> Result<Options> {
    let Serve { config, data, flight, http, memory, spill_limit, shared, lease, storage_grace, workers, .. } =
        arguments;
    let workers = workers.open(&systems)?;
    let shared = shared.open()?.map(|place| SharedOptions {
        place,
        storage_address: shared.storage.unwrap_or_default(),
        lease: lease.to_std(),
        storage_grace: storage_grace.to_std(),
        machine: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned(),
    });
    if workers.is_some() && shared.is_none() {
        return Err(Error::Invalid("workers save their own rows, so --workers needs --ledger and --storage".into()));
    }
    let (memory_limit, spill_limit) = (memory.bytes(), spill_limit.map(|size| size.0));
    Ok(Options { config, systems, data, flight, http, memory_limit, spill_limit, clock, shared, workers })
}

pub async fn serve(arguments: Serve, systems: Systems) -> Result<Answer> {
    start_logs(arguments.log_format);
    let mut stop = StopSignals::new()?;
    let options = options(arguments, systems)?;
    let is_shared = options.shared.is_some();
    let standing_by =
        |flight: &str, http: &str| output::line(format_args!("tieout is standing by: flight={flight} http={http}"));
    let mut server = tokio::select! {
        server = Server::start(options, standing_by) => match server {
            // PostgreSQL can go away between taking the lease and using it.
            Err(Error::Unavailable(why)) if is_shared => return stand_by_again(&why, &mut stop).await,
            server => server?,
        },
        () = stop.wait(), if is_shared => return Ok(Answer::Passed),
    };
    info!(version = env!("CARGO_PKG_VERSION"), flight = server.flight_url, http = server.http_url, "serving");
    output::line(format_args!("tieout is ready: flight={} http={}", server.flight_url, server.http_url))?;
    let ending = tokio::select! {
        ending = server.run() => Some(ending),
        () = stop.wait() => None,
    };
    match ending {
        Some(Ending::LostLease(why)) => {
            drop(server);
            stand_by_again(&why, &mut stop).await
        }
        Some(Ending::Failed(Error::Unavailable(why))) if is_shared => {
            server.stop().await?;
            stand_by_again(&why, &mut stop).await
        }
        Some(Ending::Failed(error)) => server.stop().await.and(Err(error)),
        None => server.stop().await.map(|()| Answer::Passed),
    }
}

/// Starts the program afresh in this same process, so that no thread, connection or memory of its time as leader is left.
async fn stand_by_again(why: &str, stop: &mut StopSignals) -> Result<Answer> {
    warn!(why, "no longer leading; starting again as a standby");
    // So that a fault which lasts does not make it spin.
    if tokio::time::timeout(std::time::Duration::from_millis(250), stop.wait()).await.is_ok() {
        return Ok(Answer::Passed);
    }
    let mut arguments = std::env::args_os();
    let error = std::process::Command::new(arguments.next().unwrap_or_default()).args(arguments).exec();
    Err(Error::Unavailable(format!("tieout has stopped leading, and cannot start again as a standby: {error}")))
}
