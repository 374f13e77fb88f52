//! Follows the edits of the configuration's files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tieout_connectors::Systems;
use tieout_core::config::{Config, Document};
use tieout_runner::{Settings, read_documents};
use tracing::{error, info};

use crate::service::Service;
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The ports are open already, and stay as they are.
pub fn parse_edit(documents: &[Document], systems: &Systems, running: &Config) -> Result<Settings> {
    let settings = Settings::parse(documents, systems)?;
    let config = &settings.config;
    // A file that is saved in parts may end before its `access`.
    if config.access.tokens.is_empty() && !running.access.tokens.is_empty() {
        return Err(Error::Invalid("the edit removes every token, which takes a restart".into()));
    }
    if config.access.tls != running.access.tls {
        return Err(Error::Invalid(
            "a change to `access.tls` takes a restart; new contents of its files do not".into(),
        ));
    }
    Ok(settings)
}

/// An edit is taken once two polls in a row have seen it, so that half of a file being written is not taken for a whole.
pub async fn watch(service: Arc<Service>, file: PathBuf, systems: Systems, documents: Vec<Document>) -> Result<()> {
    let mut applied = Ok(documents.clone());
    let mut seen = Ok(documents);
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let path = file.clone();
        let now = tokio::task::spawn_blocking(move || read_documents(&path)).await?.map_err(|error| error.to_string());
        if std::mem::replace(&mut seen, now) != seen || seen == applied {
            continue;
        }
        applied = seen.clone();
        let edit =
            |documents: Vec<_>| parse_edit(&documents, &systems, &service.config()).map_err(|error| error.to_string());
        let refusal = match applied.clone().and_then(edit) {
            Ok(settings) => {
                match service.reconfigure(settings).await {
                    Ok(()) => info!("the configuration was reloaded"),
                    Err(error) => {
                        error!(%error, "the new configuration will take effect when the ledger can be written")
                    }
                }
                None
            }
            Err(error) => {
                error!(error, "the edit was refused, and the old rules are still running");
                Some(error)
            }
        };
        *service.config_error.lock() = refusal;
    }
}
