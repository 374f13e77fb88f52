//! Removes what is past its retention, and what the scheduler has let go of. No step holds the scheduler's lock for long.

use std::sync::Arc;

use tieout_core::incident::Incident;
use tieout_core::{Duration, WallTime};
use tieout_ledger::ReadState;
use tieout_ledger::records::Run;
use tieout_ledger::shared::Garbage;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::warn;

use crate::Result;
use crate::service::Service;

const REMOVALS_AT_ONCE: usize = 500;
/// A sweep lists the whole storage.
const SWEEP_INTERVAL: Duration = Duration::days(1);

pub async fn tidy(service: Arc<Service>) -> Result<()> {
    futures::try_join!(expire_from_time_to_time(&service), remove_every_second(&service)).map(drop)
}

/// Removes from a shared ledger's storage what was let go more than `grace` ago, and looks for what a crash left there.
pub async fn tidy_storage(service: Arc<Service>, garbage: Arc<Garbage>, grace: std::time::Duration) -> Result<()> {
    let interval = (grace / 4).clamp(Duration::seconds(1).to_std(), Duration::minutes(1).to_std());
    let mut swept_at = None;
    loop {
        sleep(interval).await;
        let (service, garbage, now) = (service.clone(), garbage.clone(), service.now());
        let sweeps = swept_at.is_none_or(|at| now - at > SWEEP_INTERVAL);
        let tidying = spawn_blocking(move || {
            let longest_timeout = service.config().connections.values().map(|connection| connection.timeout).max();
            service.saved.trim_cache(longest_timeout.unwrap_or(Duration::ZERO));
            service.saved.report_removals()?;
            while garbage
                .collect(grace)
                .inspect_err(|error| warn!(%error, "old files could not be removed"))
                .is_ok_and(|more| more)
            {}
            if sweeps {
                service.saved.sweep_storage(&service.reader, now)?;
                service.failures.sweep_storage()?;
            }
            Ok::<_, crate::Error>(())
        });
        match tidying.await? {
            Ok(()) if sweeps => swept_at = Some(now),
            Ok(()) => {}
            Err(error) => warn!(%error, "the storage could not be swept"),
        }
    }
}

/// The first time is at once, or a service that is often restarted never would.
async fn expire_from_time_to_time(service: &Arc<Service>) -> Result<()> {
    let mut expired_at = WallTime(i64::MIN);
    loop {
        let interval = (service.config().retention.data / 4).clamp(Duration::seconds(1), Duration::minutes(10));
        let now = service.now();
        if !(expired_at..expired_at + interval).contains(&now) && may_expire(service).await? {
            expired_at = now;
            if let Err(error) = expire(service).await {
                warn!(%error, "old history could not be removed");
            }
        }
        sleep(Duration::seconds(1).to_std()).await;
    }
}

async fn may_expire(service: &Arc<Service>) -> Result<bool> {
    service.with_scheduler(|scheduler, now| Ok(scheduler.may_expire(now))).await
}

async fn remove_every_second(service: &Arc<Service>) -> Result<()> {
    loop {
        if let Err(error) = remove_old(service).await {
            warn!(%error, "old data could not be removed");
            sleep(Duration::seconds(5).to_std()).await;
        }
        sleep(Duration::seconds(1).to_std()).await;
    }
}

async fn remove_old(service: &Arc<Service>) -> Result<()> {
    let Some(_no_backup) = tieout_ledger::unless_backing_up(&service.data)? else { return Ok(()) };
    let released = remove_released(service).await;
    if may_expire(service).await? {
        let (store, now) = (service.clone(), service.now());
        let config = service.config();
        // A run looks this far for the failures that explain its differences.
        let needed = |incident: Incident| {
            let lookaround = config.checks.get(&incident.check).map_or(Duration::ZERO, |check| check.rule.lookaround);
            (incident.check, incident.range.widened(lookaround))
        };
        let needed: Vec<_> = service.read(|view| Ok(view.open_incidents()?)).await?.into_iter().map(needed).collect();
        spawn_blocking(move || store.failures.expire(now - config.retention.data, &needed)).await??;
    }
    released
}

/// Removes the rows of the runs that the ledger has let go of, and then records that they are gone.
async fn remove_released(service: &Arc<Service>) -> Result<()> {
    let released = service.read(|view| {
        let with_rule = |run: Run| Ok((view.rule(&run.check, &run.rule_version)?, run));
        view.released_runs(REMOVALS_AT_ONCE)?.into_iter().map(with_rule).collect::<Result<Vec<_>>>()
    });
    let released = released.await?;
    if released.is_empty() {
        return Ok(());
    }
    let runner = service.runner(&service.runs);
    for (rule, run) in &released {
        runner.release(&service.saved, run, rule.as_ref()).await;
    }
    service.saved.remove_empty_days(service.now());
    let store = service.clone();
    spawn_blocking(move || store.saved.report_removals()).await??;
    service.write(move |tx| released.iter().try_for_each(|(_, run)| tx.forget_data(run.id))).await
}

/// Lets go of old runs' rows and of old history, and then of the rows that only that history spoke of.
async fn expire(service: &Arc<Service>) -> Result<()> {
    let retention = service.config().retention;
    while service.write(move |tx| tx.expire(retention)).await? {}
    let Some(mut cleanup) = service.read(|view| Ok(view.cleanup()?)).await? else { return Ok(()) };
    while !cleanup.is_finished() {
        cleanup = service.read(move |view| Ok(view.search(cleanup)?)).await?;
        if cleanup.has_work() {
            let found = cleanup.clone();
            service.write(move |tx| tx.clean_up(&found)).await?;
        }
    }
    Ok(())
}
