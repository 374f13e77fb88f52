//! The flags that name a shared ledger, and `tieout migrate`.

use std::path::PathBuf;

use clap::Args;
use tieout_connectors::PostgresServer;
use tieout_core::summary::counted;
use tieout_ledger::Postgres;
use tieout_ledger::shared::Shared;
use tieout_runner::open_storage;
use tieout_server::{Error, Result};

use crate::arguments::Format;
use crate::{Answer, output, progress};

#[derive(Args)]
pub struct LedgerFlags {
    /// Keep the ledger in this PostgreSQL database, such as postgres://tieout:PASSWORD@db/tieout; other users can see a flag, but
    /// not the variable
    #[arg(long, value_name = "URL", env = "TIEOUT_LEDGER", hide_env_values = true)]
    pub ledger: Option<String>,
    /// The PEM certificate to trust for it
    #[arg(long, value_name = "FILE", env = "TIEOUT_LEDGER_CA")]
    pub ledger_ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct SharedFlags {
    #[command(flatten)]
    pub ledger: LedgerFlags,
    /// Where that ledger keeps saved rows and row failures: s3://bucket/prefix?region=REGION, or a folder that every process shares
    #[arg(long, value_name = "URL|DIR", env = "TIEOUT_STORAGE", hide_env_values = true)]
    pub storage: Option<String>,
}

#[derive(Args)]
pub struct Migrate {
    /// The folder to move, which must not be being served
    #[arg(long, value_name = "DIR", default_value = "tieout-data")]
    pub data: PathBuf,
    #[command(flatten)]
    pub shared: SharedFlags,
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
}

impl LedgerFlags {
    pub fn open(&self) -> Result<Option<Postgres>> {
        let Some(url) = self.ledger.as_deref().filter(|url| !url.is_empty()) else { return Ok(None) };
        let server = PostgresServer::new(url, self.ledger_ca.clone());
        let server = server.map_err(|why| {
            Error::Invalid(why.message.replace("the connection's `url`", "--ledger").replace("`url`", "--ledger"))
        })?;
        let fault = |why: tieout_connectors::Error| match why.is_transient {
            true => tieout_ledger::Error::Unreachable(format!("the ledger's PostgreSQL cannot be reached: {why}")),
            false => tieout_ledger::Error::Refused(format!("the ledger's PostgreSQL refused: {why}")),
        };
        Ok(Some(Postgres::new(move || {
            let server = server.clone();
            Box::pin(async move { server.connect().await.map_err(fault) })
        })))
    }
}

impl SharedFlags {
    pub fn open(&self) -> Result<Option<Shared>> {
        match (self.ledger.open()?, self.storage.as_deref().filter(|storage| !storage.is_empty())) {
            (Some(postgres), Some(storage)) => Ok(Some(Shared { postgres, objects: open_storage(storage)? })),
            (None, None) => Ok(None),
            _ => Err(Error::Invalid(
                "--ledger and --storage go together: the first has the records, and the second their files".into(),
            )),
        }
    }
}

pub async fn migrate(Migrate { data, shared, format }: Migrate) -> Result<Answer> {
    let shared = shared.open()?.ok_or(Error::Invalid("give the --ledger and the --storage to move to".into()))?;
    let moved = progress::waiting("moving", tokio::task::spawn_blocking(move || shared.move_folder(&data))).await??;
    if format == Format::Json {
        return output::json(&moved).map(|()| Answer::Passed);
    }
    let (records, files) = (counted(moved.records, "record"), counted(moved.files, "file"));
    output::line(format_args!("moved {records} and {files}; history ends in {}, as it did", moved.head))?;
    if let Some(fault) = &moved.fault {
        output::line(format_args!("history was not sound, and is moved as it was: {}", output::printable(fault)))?;
    }
    if moved.damaged > 0 {
        output::line(format_args!("{} could not be read, and stayed behind", counted(moved.damaged, "file")))?;
    }
    Ok(Answer::Passed)
}
