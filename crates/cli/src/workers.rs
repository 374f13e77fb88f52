//! `tieout worker`, and the flags that send work to it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use tieout_connectors::{Systems, Trust};
use tieout_core::config::{ByteSize, Tls};
use tieout_engine::Engine;
use tieout_runner::workers::{Address, Channels, Host, Workers};
use tieout_server::{Error, Result, WorkerPort};
use tracing::info;

use crate::arguments::{LogFormat, Memory, address};
use crate::serve::{StopSignals, start_logs};
use crate::{Answer, clock, output};

/// How workers are called, by a coordinator and by one another.
#[derive(Args)]
pub struct Calling {
    /// The token that workers ask for; other users can see a flag, but not the variable
    #[arg(long, value_name = "TOKEN", env = "TIEOUT_WORKER_TOKEN", hide_env_values = true)]
    pub worker_token: Option<String>,
    /// The PEM certificate to trust for workers [default: the system's]
    #[arg(long, value_name = "FILE", env = "TIEOUT_WORKER_CA")]
    pub worker_ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct WorkerFlags {
    /// Send large windows to these workers. A name stands for every address that DNS gives for it; with grpc+tls:// before it, for TLS
    #[arg(long, value_name = "HOST:PORT", env = "TIEOUT_WORKERS", value_delimiter = ',')]
    pub workers: Vec<Address>,
    /// A window is large once a side has more rows than this
    #[arg(long, value_name = "ROWS", default_value = "1000000")]
    pub workers_above: u64,
    #[command(flatten)]
    pub calling: Calling,
}

#[derive(Args)]
pub struct Worker {
    /// Where to take work
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7472", value_parser = address)]
    pub listen: SocketAddr,
    /// Serve TLS with this PEM certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_certificate: Option<PathBuf>,
    /// Its PEM key
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    pub tls_key: Option<PathBuf>,
    /// The folder for rows that do not fit in memory, and for parts on their way to the storage [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    pub spill: Option<PathBuf>,
    /// The most that comparisons may spill at once, such as 20GiB [default: half of its disk]
    #[arg(long, value_name = "SIZE")]
    pub spill_limit: Option<ByteSize>,
    /// How to write logs, which go to standard error
    #[arg(long, value_enum, env = "TIEOUT_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub memory: Memory,
    #[command(flatten)]
    pub calling: Calling,
}

/// A program with other connectors is another build.
fn build(systems: &Systems) -> String {
    format!("{}+{}.{}", env!("CARGO_PKG_VERSION"), env!("TIEOUT_BUILD"), systems.names().len())
}

impl Calling {
    fn token(&self) -> Option<&str> {
        self.worker_token.as_deref().map(str::trim).filter(|token| !token.is_empty())
    }

    fn channels(&self, systems: &Systems) -> Result<Channels> {
        let trust = Trust::new(self.worker_ca.as_deref(), "--worker-ca").map_err(tieout_runner::Error::from)?;
        Ok(Channels::new(&build(systems), self.token(), trust)?)
    }
}

impl WorkerFlags {
    pub fn open(&self, systems: &Systems) -> Result<Option<Arc<Workers>>> {
        if self.workers.is_empty() {
            return Ok(None);
        }
        Ok(Some(Arc::new(Workers::new(self.workers.clone(), self.calling.channels(systems)?, self.workers_above))))
    }
}

pub async fn worker(arguments: Worker, systems: Systems) -> Result<Answer> {
    let Worker { listen, tls_certificate, tls_key, spill, spill_limit, log_format, memory, calling } = arguments;
    start_logs(log_format);
    let mut stop = StopSignals::new()?;
    let tls = tls_certificate.zip(tls_key).map(|(certificate, key)| Tls { certificate, key });
    let port = WorkerPort::open(listen, calling.token().map(str::to_owned), tls).await?;
    // Workers may share `spill`, so each has a folder of its own there, which only one process at a time can be listening for.
    let own = format!("tieout-worker-{}", port.url.rsplit('/').next().unwrap_or_default().replace(':', "-"));
    let spill_folder = spill.unwrap_or_else(std::env::temp_dir).join(own);
    let _ = std::fs::remove_dir_all(&spill_folder);
    tieout_ledger::create_private(&spill_folder)?;
    let spill_limit = spill_limit.map_or(tieout_ledger::disk_space(&spill_folder)?[1] / 2, |size| size.0);
    let engine = Engine::with_spill_limit(memory.bytes(), Some(&spill_folder), spill_limit)?;
    let (build, channels) = (build(&systems), calling.channels(&systems)?);
    let host = Host { engine, systems, channels, spill_folder: spill_folder.clone(), clock: Arc::new(clock) };
    info!(build, listen = port.url, "working");
    output::line(format_args!("tieout worker is ready: {}", port.url))?;
    let outcome = tokio::select! {
        outcome = port.serve(host, build) => outcome.and(Err(Error::Unavailable("the worker stopped".into()))),
        () = stop.wait() => Ok(Answer::Passed),
    };
    let _ = std::fs::remove_dir_all(&spill_folder);
    outcome
}
