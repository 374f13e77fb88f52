//! Looks over the whole data folder at each start: names what is damaged, and removes what a crash left behind.

use std::sync::Arc;

use tokio::task::spawn_blocking;
use tracing::error;

use crate::service::Service;
use crate::{Error, Result};

/// A folder with more than this is looked over while it is being served, so that start-up does not grow with it.
const SMALL_FOLDER_BYTES: u64 = 4 << 20;
const MAX_NAMED: usize = 100;

/// Returns what is left to do. That ends only with a damaged database, which must not be written to.
pub async fn start(service: Arc<Service>) -> Result<impl Future<Output = Result<()>>> {
    let is_small = service.reader.read(|view| view.bytes())? + service.failures.bytes()? <= SMALL_FOLDER_BYTES;
    let inspection = spawn_blocking(move || match inspect(&service) {
        Err(damage @ Error::Invalid(_)) if service.is_shared() => {
            let _ = std::fs::remove_dir_all(&service.data);
            Err(Error::Unavailable(format!("{damage}; it is only a copy, and will be made anew")))
        }
        outcome => outcome,
    });
    let rest = if is_small { inspection.await?.map(|()| None)? } else { Some(inspection) };
    Ok(async move {
        if let Some(inspection) = rest {
            inspection.await??;
        }
        std::future::pending().await
    })
}

fn inspect(service: &Service) -> Result<()> {
    service.reader.inspect()?;
    let report = |damage: String| {
        let mut named = service.damage.lock();
        if named.len() < MAX_NAMED {
            error!("{damage}");
            named.push(damage);
        }
    };
    service.failures.inspect(|damage| report(damage.to_string()))?;
    service.saved.inspect(&service.reader)?.into_iter().for_each(report);
    service.saved.remove_empty_days(service.now());
    Ok(())
}
