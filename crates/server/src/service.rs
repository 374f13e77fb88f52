//! What every part of the service shares.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard, RwLock};
use tieout_core::clock::SteadyClock;
use tieout_core::config::Config;
use tieout_core::lifecycle::WindowRecord;
use tieout_core::{Duration, EventTime, WallTime};
use tieout_engine::Engine;
use tieout_ledger::failures::Failures;
use tieout_ledger::shared::{Leader, Lease};
use tieout_ledger::{Ledger, ReadState, Reader, Transaction, View};
use tieout_runner::{Masks, Runner, SavedFiles, Settings, SnapshotNames};
use tieout_scheduler::{PendingResult, Scheduler};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Notify, Semaphore, broadcast, watch};
use tokio::task::spawn_blocking;

use crate::Result;
use crate::gate_waiting::MAX_WAITING_READS;
use crate::options::Options;
use crate::pool::Pool;
use crate::query::Workers;

/// About what a scan holds while it waits for its reader. No pool counts that.
const BYTES_PER_SCAN: usize = 8 << 20;
/// How many queries, replays and audits run at once.
pub const MAX_QUERIES: usize = 8;

pub struct Service {
    scheduler: Mutex<Scheduler>,
    settings: RwLock<Arc<Settings>>,
    masks: RwLock<Arc<Masks>>,
    /// Why the last edit of the configuration was refused, if it was.
    pub config_error: Mutex<Option<String>>,
    pub reader: Reader,
    pub failures: Arc<Failures>,
    pub saved: SavedFiles,
    /// Of a shared ledger.
    lease: Option<Arc<Lease>>,
    /// Other machines, for large windows.
    window_workers: Option<Arc<tieout_runner::workers::Workers>>,
    pub data: PathBuf,
    pub http_url: String,
    clock: Arc<Clock>,
    /// The files that were found damaged after start-up, and how.
    pub damage: Mutex<Vec<String>>,
    /// A result could not be stored, so the next should not be made at once.
    pub must_back_off: AtomicBool,
    /// Runs and ad-hoc queries each have threads and memory of their own: neither can starve the other, or ingest.
    pub runs: Pool,
    /// For the scans that queries ask for. The rest of a query is done by `workers`.
    pub queries: Pool,
    pub workers: Workers,
    pub query_slots: Arc<Semaphore>,
    /// One for each read of a run's or a gate's rows that a query has open.
    pub scan_slots: Arc<Semaphore>,
    /// One for each read that is waiting at the gate.
    pub gate_slots: Semaphore,
    /// By check, for those that have a repair under way.
    pub repair_turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// The ids of the latest queries that were cancelled.
    pub cancelled: watch::Sender<VecDeque<u64>>,
    pub last_tick: Mutex<LastTick>,
    /// For each check, the routine looks at passed windows that could not be made. No run records them.
    pub missed_looks: Mutex<HashMap<String, u64>>,
    pub snapshot_names: SnapshotNames,
    /// The scheduler may have new work.
    pub wake_up: Notify,
    /// The windows whose runs have just ended.
    pub finished: broadcast::Sender<(String, EventTime)>,
}

/// When the scheduler last brought every window up to date, and what it said.
#[derive(Clone, Copy)]
pub struct LastTick {
    pub at: WallTime,
    pub next_at: WallTime,
    pub tasks_running: usize,
}

/// The machine's clock, less any leap ahead that is not yet believed.
struct Clock {
    machine: fn() -> WallTime,
    started: Instant,
    steady: Mutex<SteadyClock>,
}

impl Clock {
    fn now(&self) -> WallTime {
        let mut steady = self.steady.lock();
        steady.read((self.machine)(), Duration(self.started.elapsed().as_micros() as i64))
    }
}

impl Service {
    pub fn open(options: &Options, settings: Settings, http_url: String, leader: Option<Leader>) -> Result<Self> {
        let config = settings.config.clone();
        let (data, saved, lease, ledger, failures) = match leader.zip(options.shared.as_ref()) {
            Some((Leader { ledger, failures, lease, garbage, folder }, shared)) => {
                let saved = SavedFiles::new(&folder).with_storage(garbage, shared.storage_address.clone());
                (folder, saved, Some(lease), ledger, failures)
            }
            None => {
                let ledger = Ledger::open(&options.data)?;
                let failures = Failures::open(&options.data, ledger.view().last_recorded_at()?.is_some())?;
                (options.data.clone(), SavedFiles::new(&options.data), None, ledger, failures)
            }
        };
        let masks = Masks::stored(ledger.view())?.with(&config);
        // Only a process that was killed leaves anything here.
        let spill = data.join("spill");
        let _ = std::fs::remove_dir_all(&spill);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let [_, disk_bytes] = tieout_ledger::disk_space(&data)?;
        let spill_limit = options.spill_limit.unwrap_or(disk_bytes / 2);
        let engine = |memory_limit, spill_limit| Engine::with_spill_limit(memory_limit, Some(&spill), spill_limit);
        Ok(Self {
            // A huge run keeps two threads busy for each core. With more than that, a small run never waits for one.
            runs: Pool::new("tieout-run", cores * 4, engine(options.memory_limit / 4 * 3, spill_limit / 4 * 3)?)?,
            queries: Pool::new("tieout-query", cores, engine(options.memory_limit / 4, spill_limit / 4)?)?,
            scan_slots: Arc::new(Semaphore::new((options.memory_limit / 4 / BYTES_PER_SCAN).max(2 * MAX_QUERIES))),
            workers: Workers::new(options.memory_limit, spill.clone()),
            scheduler: Mutex::new(Scheduler::start(ledger, config, (options.clock)())?),
            settings: RwLock::new(Arc::new(settings)),
            masks: RwLock::new(Arc::new(masks)),
            config_error: Mutex::default(),
            missed_looks: Mutex::default(),
            reader: Reader::open(&data)?.while_holding(lease.clone()),
            failures: Arc::new(failures),
            saved,
            lease,
            window_workers: options.workers.clone(),
            data,
            http_url,
            gate_slots: Semaphore::new(MAX_WAITING_READS),
            repair_turns: Mutex::default(),
            clock: Arc::new(Clock {
                machine: options.clock,
                started: Instant::now(),
                steady: Mutex::new(SteadyClock::new((options.clock)(), Duration::ZERO)),
            }),
            damage: Mutex::default(),
            must_back_off: AtomicBool::new(false),
            query_slots: Arc::new(Semaphore::new(MAX_QUERIES)),
            cancelled: watch::Sender::default(),
            last_tick: Mutex::new(LastTick { at: (options.clock)(), next_at: (options.clock)(), tasks_running: 0 }),
            snapshot_names: SnapshotNames::default(),
            wake_up: Notify::new(),
            finished: broadcast::channel(1_024).0,
        })
    }

    pub fn is_shared(&self) -> bool {
        self.lease.is_some()
    }

    /// For the start of a call. A process that has just lost its lease answers as a standby does.
    pub fn check_leading(&self) -> Result<()> {
        self.lease
            .as_ref()
            .and_then(|lease| lease.why_lost())
            .map_or(Ok(()), |why| Err(crate::standby::not_the_leader(why)))
    }

    pub fn now(&self) -> WallTime {
        self.clock.now()
    }

    pub fn clock(&self) -> SteadyClock {
        *self.clock.steady.lock()
    }

    /// What is wrong with the service itself, rather than with a check.
    pub fn troubles(&self) -> Vec<String> {
        self.clock().warning().into_iter().chain(self.damage.lock().clone()).collect()
    }

    pub fn config(&self) -> Arc<Config> {
        self.settings.read().config.clone()
    }

    pub fn masks(&self) -> Arc<Masks> {
        self.masks.read().clone()
    }

    /// A runner with the present configuration, which uses the memory of `pool`.
    pub fn runner(&self, pool: &Pool) -> Runner {
        let clock = self.clock.clone();
        // An edit changes the masks first, so reading them last never pairs new settings with old masks.
        let settings = self.settings.read().clone();
        let (engine, workers) = (pool.engine.clone(), self.window_workers.clone());
        Runner { engine, settings, masks: self.masks(), clock: Arc::new(move || clock.now()), workers }
    }

    pub async fn reconfigure(self: &Arc<Self>, settings: Settings) -> Result<()> {
        let settings = settings.replacing(&self.settings.read());
        let config = settings.config.clone();
        let masks = Masks::clone(&self.masks()).with(&config);
        *self.masks.write() = Arc::new(masks);
        *self.settings.write() = Arc::new(settings);
        self.schedule(move |scheduler, now| scheduler.reconfigure(config, now)).await
    }

    /// The clock is read under the lock, so that the scheduler never sees time go back for want of it.
    pub async fn with_scheduler<T: Send + 'static>(
        self: &Arc<Self>,
        act: impl FnOnce(&mut Scheduler, WallTime) -> tieout_scheduler::Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.clone();
        let locked = move || {
            let mut scheduler = service.scheduler.lock();
            let outcome = act(&mut scheduler, service.now());
            // Work that takes many steps would otherwise get the lock back before those who wait for it.
            MutexGuard::unlock_fair(scheduler);
            outcome
        };
        Ok(spawn_blocking(locked).await??)
    }

    /// For a call that can change what is due.
    pub async fn schedule<T: Send + 'static>(
        self: &Arc<Self>,
        act: impl FnOnce(&mut Scheduler, WallTime) -> tieout_scheduler::Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.clone();
        // The wake-up is sent from inside, as the caller may have hung up by the time that the change is made.
        self.with_scheduler(move |scheduler, now| {
            service.wake_up.notify_one();
            act(scheduler, now)
        })
        .await
    }

    /// For a change to the ledger that the scheduler need not know of.
    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Transaction<'_>) -> tieout_ledger::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_scheduler(move |scheduler, now| Ok(scheduler.ledger().write(now, change)?)).await
    }

    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(View<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.clone();
        spawn_blocking(move || service.reader.read(query)).await?
    }

    /// The window once it has the result, or when the time limit runs out; and whether it has the result.
    pub async fn wait_for(self: &Arc<Self>, pending: &PendingResult) -> Result<(Option<WindowRecord>, bool)> {
        let mut finished = self.finished.subscribe();
        let give_up = tokio::time::Instant::now() + pending.time_limit.to_std();
        loop {
            let asked = pending.clone();
            let (record, is_answered) = self.read(move |view| Ok(asked.poll(&view)?)).await?;
            if is_answered || tokio::time::Instant::now() >= give_up {
                return Ok((record, is_answered));
            }
            let is_other = |news: &Result<(String, EventTime), RecvError>| {
                news.as_ref().is_ok_and(|(check, start)| *check != pending.check || *start != pending.window.start)
            };
            while tokio::time::timeout_at(give_up, finished.recv()).await.is_ok_and(|news| is_other(&news)) {}
        }
    }
}
