//! A rule's two tables, each pinned at one version.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use tieout_connectors::{Connection, KeyRequest, Meter, Pinned, Reach, ReadSession, Shards};
use tieout_core::reading::{CommitMark, Cost};
use tieout_core::summary::counted;
use tieout_core::{Duration, EventTime, PerSide, SideName, WallTime, Window};
use tieout_engine::{Pairing, Table, column_use};
use tokio::time::Instant;

use crate::columns::{ColumnChoice, Unreadable};
use crate::error::{Error, Result};
use crate::runner::Job;

/// About what a key costs in memory while it is looked up.
const BYTES_PER_KEY: usize = 400;
/// How many of the source's later keys are looked up, to see whether a target that is read by key has moved on.
const KEYS_TO_TRY: usize = 100;
/// How many rows a server is first asked for, to see whether it has any. Its side's `where` may reject them all.
const ROWS_TO_TRY: [usize; 3] = [4, 256, 16_384];

/// The sessions of one read. Two sides on one connection share theirs.
pub struct Sessions<'a> {
    job: Job<'a>,
    now: WallTime,
    deadline: Instant,
    by_connection: HashMap<&'a str, ReadSession>,
}

impl<'a> Sessions<'a> {
    pub fn new(job: Job<'a>, time_limit: Duration) -> Self {
        let deadline = Instant::now() + time_limit.to_std();
        Self { job, now: (job.runner.clock)(), deadline, by_connection: HashMap::new() }
    }

    /// What is read through it adds to `meter` too.
    fn session(&mut self, name: &'a str, meter: &Arc<Meter>) -> Result<(&'a Connection, &mut ReadSession)> {
        let connection = self.job.runner.settings.connection(name)?;
        let session = self.by_connection.entry(name).or_insert_with(|| connection.session(self.now, self.deadline));
        session.limits.meter = connection.meter.part_shared_with(meter);
        Ok((connection, session))
    }

    pub async fn pin(&mut self, name: SideName, unreadable: Vec<Unreadable>) -> Result<PinnedSide<'a>> {
        let side = self.job.rule.side(name);
        let meter = Arc::default();
        let pinned = if side.shards.is_empty() {
            let (connection, session) = self.session(self.job.connection_name(name), &meter)?;
            connection.connector.pin(&side.table, session).await.map_err(cannot_be_read(name))?
        } else {
            let mut shards = Shards::default();
            for shard in &side.shards {
                let (connection, session) = self.session(&shard.connection, &meter)?;
                shards.add(connection.connector.as_ref(), shard, session).await.map_err(cannot_be_read(name))?;
            }
            Box::new(shards)
        };
        Ok(PinnedSide { job: self.job, name, pinned, meter, unreadable })
    }
}

pub fn cannot_be_read(side: SideName) -> impl Fn(tieout_connectors::Error) -> Error {
    move |error| error.within(format_args!("the {side} cannot be read")).into()
}

pub struct PinnedSide<'a> {
    pub job: Job<'a>,
    pub name: SideName,
    pub pinned: Box<dyn Pinned>,
    pub meter: Arc<Meter>,
    /// The columns that earlier reads of this run have given up on.
    pub unreadable: Vec<Unreadable>,
}

impl PinnedSide<'_> {
    /// A table with at least the rows of `window` that have one of `keys`, or that the side can list by itself.
    pub async fn table(&self, window: Option<Window>, keys: HashSet<String>) -> Result<Table> {
        let rule = self.job.rule;
        let table = match window {
            Some(window) if self.pinned.is_read_by_key() => {
                self.pinned.fetch(KeyRequest { side: rule.side(self.name), rule, window, keys }).await
            }
            Some(window) => return self.table_from(window.start, true).await,
            None => self.pinned.table_for(&column_use(rule, self.name)).await,
        };
        table.map_err(cannot_be_read(self.name))
    }

    /// A table that may lack the rows from before `from`.
    pub async fn table_from(&self, from: EventTime, needs_every_row: bool) -> Result<Table> {
        let rule = self.job.rule;
        let reach = Reach { from, lookaround: rule.lookaround, needs_every_row };
        self.pinned.table_within(&column_use(rule, self.name), reach).await.map_err(cannot_be_read(self.name))
    }

    /// `shared` names the columns that a rule with no `compare` has found on both sides.
    pub fn choose_columns(&self, table: &Table, shared: &[String]) -> Result<ColumnChoice> {
        ColumnChoice::new(self.job, self.name, table.schema(), shared, &self.pinned.column_access(), &self.unreadable)
    }

    /// `table` without the columns that cannot be read, so that no query touches them.
    pub async fn readable(&self, table: &Table) -> Result<Table> {
        let columns = self.choose_columns(table, &[])?;
        Ok(self.job.engine.select(table.clone(), |name| columns.is_readable(name)).await?)
    }

    pub fn cost(&self) -> Cost {
        Cost { connection: self.job.connection_names(self.name), rows: self.meter.rows(), bytes: self.meter.bytes() }
    }

    /// The table's own key, if its commits show every change to a window. A change log's rows depend on those of other windows.
    pub fn followed_key(&self) -> Option<Vec<String>> {
        self.pinned.followed_key().filter(|_| self.job.rule.side(self.name).changelog.is_none())
    }

    /// The key, time and version of each row that has been written since `commit`, if that can be told. `table` is the side's.
    pub async fn written_since(&self, commit: Option<CommitMark>, table: &Table) -> Result<Option<Table>> {
        let (Some(commit), Some(key)) = (commit, self.followed_key()) else { return Ok(None) };
        let mut columns = self.job.engine.dating_columns(self.job.rule, self.name, table.schema())?;
        columns.extend(key);
        self.pinned.written_since(commit, &Vec::from_iter(columns)).await.map_err(cannot_be_read(self.name))
    }

    /// Whether an index, or the like, finds rows of `table` by their keys.
    pub async fn can_seek(&self, pairing: &Pairing, table: &Table) -> Result<bool> {
        for part in self.job.engine.seekable_parts((self.job.rule, pairing), self.name, table)? {
            if self.pinned.can_look_up(part).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The side's `time`, if that is a column that a server has an index on.
    pub async fn indexed_time(&self) -> Result<Option<&str>> {
        let side = self.job.rule.side(self.name);
        let Some(time) = side.time.as_deref().filter(|time| !side.columns.contains_key(*time)) else { return Ok(None) };
        Ok(self.pinned.can_look_up(time).await?.then_some(time))
    }

    /// Whether `table`, which is the side's, has a row in `range`.
    async fn has_rows(&self, table: Table, range: Window) -> Result<bool> {
        let Job { engine, rule, .. } = self.job;
        let time = self.indexed_time().await?;
        for limit in ROWS_TO_TRY {
            let Some(few) = self.pinned.first_rows(&column_use(rule, self.name), limit, time) else { break };
            let before = self.meter.rows();
            let has_rows = engine.has_rows(rule, self.name, few, range).await?;
            if has_rows || self.meter.rows() - before < limit as u64 {
                return Ok(has_rows);
            }
        }
        Ok(engine.has_rows(rule, self.name, table, range).await?)
    }

    /// The keys that `table` has in `window`. It stops once it has `enough`.
    async fn keys(&self, table: &Table, window: Option<Window>, enough: usize) -> Result<HashSet<String>> {
        let Job { engine, rule, .. } = self.job;
        let locate = |error| self.job.locate(error);
        let rows = engine.rows(rule, self.name, self.readable(table).await?, window).await.map_err(locate)?;
        let needed = engine.identifying_columns(rule, self.name, rows.schema()).map_err(locate)?;
        let rows = engine.select(rows, |name| needed.contains(name)).await?;
        let keys_of = engine.key_reader(rule, self.name, rows.schema()).map_err(locate)?;

        let mut batches = engine.read(rows).await?;
        let mut keys = HashSet::new();
        let memory = engine.reserve("keys to look up");
        while keys.len() < enough
            && let Some(batch) = batches.try_next().await?
        {
            keys.extend(keys_of(&batch)?.iter().flatten().take(enough - keys.len()).map(str::to_owned));
            memory.try_resize(keys.len() * BYTES_PER_KEY)?;
        }
        Ok(keys)
    }

    /// Notes on what the comparison itself would hide.
    pub async fn notes(&self, table: &Table, window: Window) -> Result<Vec<String>> {
        let Job { engine, rule, .. } = self.job;
        let repeated = engine.repeated_events(rule, self.name, table.clone(), window).await;
        let mut notes = Vec::from_iter(repeated.map_err(|error| self.job.locate(error))?);
        notes.extend(self.unknown_lag().filter(|(_, looks_like_replica)| *looks_like_replica).map(|(text, _)| text));
        // The sweep counts these for a side that it can scan.
        if self.pinned.is_read_by_key() {
            let timeless = engine.rows_without_time(rule, self.name, table.clone()).await?;
            if timeless > 0 {
                notes.push(format!(
                    "the {} has {} with no time, which no window holds",
                    self.name,
                    counted(timeless, "item")
                ));
            }
        }
        Ok(notes)
    }
}

pub struct Sides<'a> {
    pub job: Job<'a>,
    pub each: PerSide<PinnedSide<'a>>,
    /// An earlier read of this run has found a side to be large enough for workers.
    pub is_large: bool,
}

impl<'a> Sides<'a> {
    /// The source is pinned first, so that the target has had every chance to hold its rows.
    pub async fn pin(job: Job<'a>, unreadable: PerSide<Vec<Unreadable>>) -> Result<Self> {
        let mut sessions = Sessions::new(job, job.time_limit()?);
        let source = sessions.pin(SideName::Source, unreadable.source).await?;
        let target = sessions.pin(SideName::Target, unreadable.target).await?;
        Ok(Self { job, each: PerSide { source, target }, is_large: false })
    }

    /// Tables that hold at least the rows of `window`. A side that is read by key is asked for the other's keys.
    pub async fn tables(&self, window: Option<Window>) -> Result<PerSide<Table>> {
        let PerSide { source, target } = &self.each;
        if !source.pinned.is_read_by_key() && !target.pinned.is_read_by_key() {
            let (source, target) =
                futures::try_join!(source.table(window, HashSet::new()), target.table(window, HashSet::new()))?;
            return Ok(PerSide { source, target });
        }
        let mut source_table = source.table(window, HashSet::new()).await?;
        let source_keys = source.keys(&source_table, window, usize::MAX).await?;
        let target_table = target.table(window, source_keys.clone()).await?;
        if source.pinned.is_read_by_key() {
            let other_keys = &target.keys(&target_table, window, usize::MAX).await? - &source_keys;
            if !other_keys.is_empty() {
                source_table = source.table(window, other_keys).await?;
            }
        }
        Ok(PerSide::new(source_table, target_table))
    }

    /// Whether the source has rows in `range`, and the target has none.
    pub async fn is_target_without(&self, tables: &PerSide<Table>, range: Window) -> Result<bool> {
        let rule = self.job.rule;
        let mut target = tables.target.clone();
        if self.each.target.pinned.is_read_by_key() {
            // The earliest rows are the likeliest to have landed.
            let next = Some(Window { end: range.start + rule.window, ..range });
            let mut keys = self.each.source.keys(&tables.source, next, KEYS_TO_TRY).await?;
            keys.extend(self.each.source.keys(&tables.source, Some(range), KEYS_TO_TRY).await?);
            target = self.each.target.table(next, keys).await?;
        }
        Ok(!self.each.target.has_rows(target, range).await?
            && self.each.source.has_rows(tables.source.clone(), range).await?)
    }

    /// What a result covers, in words, with what these systems keep it from seeing.
    pub fn scope(&self, window: Option<Window>) -> String {
        let mut scope = self.job.rule.scope(window);
        if self.each.source.pinned.is_read_by_key() {
            scope += "; the source was listed by an index, which can lag";
        }
        if self.each.target.pinned.is_read_by_key() && self.job.rule.target.index.is_none() {
            scope += "; the target was read by key, so extra rows in it cannot be seen";
        }
        scope
    }

    /// Fails if a side has been written over since it was pinned.
    pub fn confirm(&self, may_have_grown: bool) -> Result<()> {
        self.each.iter().try_for_each(|side| side.pinned.confirm(may_have_grown).map_err(cannot_be_read(side.name)))
    }
}
