//! What every piece of work starts from.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tieout_connectors::Connection;
use tieout_core::config::Keep;
use tieout_core::{Duration, Rule, SideName, WallTime};
use tieout_engine::{Engine, MaskedColumns};
use tokio::time::{Instant, timeout, timeout_at};

use crate::error::{Error, Result};
use crate::masks::Masks;
use crate::settings::Settings;
use crate::workers::Workers;

const LONGEST_SEARCH: Duration = Duration::seconds(30);

pub type Clock = Arc<dyn Fn() -> WallTime + Send + Sync>;

/// A runner is cheap to make. The service makes one for each task, so that an edit never changes a task halfway.
#[derive(Clone)]
pub struct Runner {
    pub engine: Arc<Engine>,
    pub settings: Arc<Settings>,
    pub masks: Arc<Masks>,
    pub clock: Clock,
    pub workers: Option<Arc<Workers>>,
}

impl Runner {
    /// For a command that keeps nothing, and so can mask with a key of its own.
    pub fn standalone(engine: Arc<Engine>, settings: Settings, clock: Clock) -> Result<Self> {
        let masks = Arc::new(Masks::with_random_key(&settings.config)?);
        Ok(Self { engine, settings: Arc::new(settings), masks, clock, workers: None })
    }

    pub(crate) fn job<'a>(&'a self, check: &'a str, rule: &'a Rule) -> Job<'a> {
        Job { runner: self, engine: &self.engine, check, rule }
    }
}

/// One check under one version of its rule, which may be older than the configuration's.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub runner: &'a Runner,
    pub engine: &'a Engine,
    pub check: &'a str,
    pub rule: &'a Rule,
}

impl<'a> Job<'a> {
    /// Like a mask, `keep` is always the configuration's, whatever the version of the rule. A check that has just
    /// left the configuration keeps as little as it can.
    pub fn keep(self, side: SideName) -> &'a Keep {
        static NAMED: Keep = Keep::NamedAnd(Vec::new());
        self.runner.settings.config.checks.get(self.check).map_or(&NAMED, |check| &check.policy.keep[side])
    }

    pub fn masked_columns(self) -> MaskedColumns {
        self.runner.masks.masked_columns(self.check, self.rule)
    }

    pub fn connection_name(self, side: SideName) -> &'a str {
        self.runner.settings.config.connection_of(self.check, self.rule, side)
    }

    /// For people. Those of shards are listed with commas.
    pub fn connection_names(self, side: SideName) -> String {
        Vec::from_iter(self.runner.settings.config.connections_of(self.check, self.rule, side)).join(",")
    }

    pub fn connection(self, side: SideName) -> Result<&'a Connection> {
        self.runner.settings.connection(self.connection_name(side))
    }

    /// Whether the check has come to read other tables than this rule does.
    pub fn has_old_tables(self) -> bool {
        let current = self.runner.settings.config.checks.get(self.check);
        current.is_some_and(|check| {
            SideName::BOTH.iter().any(|side| !check.rule.side(*side).has_same_tables(self.rule.side(*side)))
        })
    }

    /// The shortest `timeout` of a side's connections.
    pub fn timeout(self, side: SideName) -> Result<Duration> {
        let settings = &self.runner.settings;
        let mut names = settings.config.connections_of(self.check, self.rule, side).into_iter();
        let first = self.connection(side)?.limits.timeout;
        names.try_fold(first, |least, name| Ok(least.min(settings.connection(name)?.limits.timeout)))
    }

    /// The shorter of the two sides' `timeout`s.
    pub fn time_limit(self) -> Result<Duration> {
        Ok(self.timeout(SideName::Source)?.min(self.timeout(SideName::Target)?))
    }

    /// The time for a search outside the window, which a run can do without.
    pub fn search_time(self) -> Result<Duration> {
        Ok(LONGEST_SEARCH.min(self.time_limit()? / 4))
    }

    /// Ends such a search at its time, and keeps masked values out of its error.
    pub async fn guard_search<T>(self, search: impl Future<Output = Result<T>>) -> Result<T> {
        let time = self.search_time()?;
        let outcome = timeout(time.to_std(), search).await;
        outcome.unwrap_or_else(|_| Err(Error::TimedOut(format!("it took over {time}")))).map_err(|why| self.redact(why))
    }

    /// Ends `work` at the time limit, and keeps masked values out of its error.
    pub async fn guard<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.guard_until(&AtomicBool::new(false), work).await
    }

    /// The same, but there is no time limit once `is_read` has been set.
    pub async fn guard_until<T>(self, is_read: &AtomicBool, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = pin!(work);
        let limit = self.time_limit()?;
        let deadline = Instant::now() + limit.to_std();
        match timeout_at(deadline, &mut work).await {
            Err(_) if is_read.load(Ordering::Relaxed) => work.await.map_err(|error| self.redact(error)),
            // A server that was told of the same limit may report it first, in words of its own.
            Ok(outcome) if outcome.is_ok() || Instant::now() < deadline => outcome.map_err(|error| self.redact(error)),
            _ => Err(Error::TimedOut(format!(
                "the sides could not be read within the connection's `timeout` of {limit}"
            ))),
        }
    }

    pub fn redact(self, error: Error) -> Error {
        self.runner.masks.redact(self.check, self.rule, error)
    }

    /// Starts `message` with the position of `setting` in the file, unless the file has moved on to another rule.
    pub fn at_setting(self, setting: &str, message: &str) -> String {
        let config = &self.runner.settings.config;
        let is_current = config.checks.get(self.check).is_some_and(|check| check.rule == *self.rule);
        if is_current { config.locate(self.check, setting, message) } else { message.to_owned() }
    }

    /// Gives an error in the rule its position.
    pub fn locate(self, error: tieout_engine::Error) -> Error {
        match error {
            tieout_engine::Error::Rule { setting, message } => Error::Misfit(self.at_setting(&setting, &message)),
            other => other.into(),
        }
    }
}
