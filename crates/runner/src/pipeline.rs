//! The stages that every comparison shares: [`with_pinned_sides`] pins, [`Plan::new`] says what to read, and
//! `workers/choice.rs` compares it, here or on workers. A run of the service keeps the rows before it compares, and explains after.

use futures::future::BoxFuture;
use tieout_core::comparison::Kind;
use tieout_core::{PerSide, SideName, Window};
use tieout_engine::{EdgeRows, Pairing, Report, Table};

use crate::columns::{ColumnChoice, Unreadable, refuse_hidden_partners};
use crate::error::{Error, Result};
use crate::runner::Job;
use crate::sides::Sides;

/// A table that is written over in mid-read is read again, this many times in all.
const MAX_READS_OF_CHANGING_TABLE: usize = 3;

/// Why one read of the sides came to no result.
pub enum Stopped {
    Failed(Error),
    /// Another read may succeed without these columns, which the rule does not use.
    ReadAgainWithout(SideName, Unreadable),
    /// The next read is for workers.
    TooLarge,
}

impl<E: Into<Error>> From<E> for Stopped {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Pins both sides and gives them to `work`. It begins again if a side changed meanwhile, if an unused column could not
/// be read, or once if the window is large. Each other beginning gives up a column or uses up a read, so there is an end to them.
pub async fn with_pinned_sides<'a, T>(
    job: Job<'a>,
    work: impl for<'s> Fn(&'s Sides<'a>) -> BoxFuture<'s, Result<T, Stopped>>,
) -> Result<(T, Sides<'a>)> {
    let mut unreadable: PerSide<Vec<Unreadable>> = PerSide::default();
    let (mut reads, mut is_large) = (1, false);
    loop {
        let sides = Sides { is_large, ..Sides::pin(job, unreadable.clone()).await? };
        let outcome = work(&sides).await;
        // A log that is only ever appended to is read as far as it reached, if it will not hold still.
        let is_last_read = reads == MAX_READS_OF_CHANGING_TABLE;
        match (sides.confirm(is_last_read), outcome) {
            (Err(changed), _) if is_last_read => return Err(changed),
            (Err(_), _) => reads += 1,
            (Ok(()), Ok(result)) => return Ok((result, sides)),
            (Ok(()), Err(Stopped::Failed(error))) => return Err(error),
            (Ok(()), Err(Stopped::ReadAgainWithout(side, columns))) => unreadable[side].push(columns),
            (Ok(()), Err(Stopped::TooLarge)) => is_large = true,
        }
    }
}

/// What a comparison reads. Its tables are views, so making it reads no rows, except from a side that is read by key, and
/// those at the window's edges if one side's times are coarser.
pub struct Plan<'a> {
    pub sides: &'a Sides<'a>,
    /// `None` when whole tables are compared.
    pub window: Option<Window>,
    /// Whole, for looking beyond the window.
    pub tables: PerSide<Table>,
    /// Of `tables`.
    pub pairing: Pairing,
    pub columns: PerSide<ColumnChoice>,
    /// Every row of the window, with the columns that are kept, as the tables have them.
    pub plain_rows: PerSide<Table>,
    /// The rows that are kept and compared: those of `plain_rows` that are in the `sample`, after masking.
    pub rows: PerSide<Table>,
    /// Of `rows`.
    pub rows_pairing: Pairing,
    /// For each side that has something to mask, the SQL that does it.
    pub masked_by: PerSide<Option<String>>,
    /// The target's rows that were rounded across the window's edge, if any were.
    pub edges: Option<EdgeRows>,
}

impl<'a> Plan<'a> {
    pub async fn new(sides: &'a Sides<'a>, window: Option<Window>) -> Result<Self> {
        let job = sides.job;
        let Job { engine, rule, .. } = job;
        let locate = |error| job.locate(error);

        // Columns are paired before any is left out, so that a grant cannot quietly narrow what is compared.
        let mut tables = sides.tables(window).await?;
        let mut pairing = engine.pair(rule, schemas(&tables)).map_err(locate)?;
        let columns = PerSide::try_from_fn(|side| sides.each[side].choose_columns(&tables[side], &pairing.shared))?;
        refuse_hidden_partners(job, &columns, &pairing)?;
        let masked_columns = job.masked_columns();
        masked_columns.check(rule).map_err(locate)?;
        engine
            .check_mask(rule, &masked_columns, &SideName::BOTH.map(|side| (side, tables[side].schema())))
            .map_err(locate)?;

        for side in SideName::BOTH {
            tables[side] = engine.select(tables[side].clone(), |name| columns[side].is_readable(name)).await?;
        }
        let edges = match window.filter(|_| sides.each.iter().all(|side| !side.pinned.is_read_by_key())) {
            Some(window) => engine.edge_rows((rule, &pairing), &tables, window).await.map_err(locate)?,
            None => None,
        };
        let mut plain_rows = tables.clone();
        let mut rows = tables.clone();
        for side in SideName::BOTH {
            let in_window = match edges.as_ref().filter(|_| side == SideName::Target).zip(window) {
                Some((edges, window)) => {
                    engine.rows_with_edges((rule, &pairing), edges, tables[side].clone(), window).await
                }
                None => engine.rows(rule, side, tables[side].clone(), window).await,
            };
            let in_window = in_window.map_err(locate)?;
            plain_rows[side] = engine.select(in_window, |name| columns[side].is_kept(name)).await?;
            rows[side] = engine.sampled(&pairing, side, plain_rows[side].clone()).await?;
        }

        let mut masked_by = PerSide::default();
        let mut rows_pairing = pairing.clone();
        // Against a side with no known columns, all of the other's were paired, whether or not they are kept.
        if rule.compare.is_none() && pairing.shared.is_empty() {
            pairing = engine.pair(rule, schemas(&tables)).map_err(locate)?;
            rows_pairing = engine.pair(rule, schemas(&rows)).map_err(locate)?;
        }
        if !masked_columns.is_empty() {
            masked_by = engine.masking(rule, &masked_columns, &rows_pairing, schemas(&rows)).map_err(locate)?;
            for side in SideName::BOTH {
                if let Some(sql) = &masked_by[side] {
                    rows[side] = engine.mask(rows[side].clone(), sql, job.runner.masks.key).await?;
                }
            }
            rows_pairing =
                engine.pair(rule, schemas(&rows)).map_err(locate)?.masked_from(&rows_pairing, &masked_columns);
        }
        Ok(Self { sides, window, tables, pairing, columns, plain_rows, rows, rows_pairing, masked_by, edges })
    }

    /// Adds what only the sides know to a comparison of [`Self::rows`], or of saved copies of them.
    pub async fn conclude(&self, compared: tieout_engine::Result<Report>) -> Result<Report> {
        let job = self.sides.job;
        let mut report = compared.map_err(|error| self.explained(error))?;
        for (side, lacking) in [(SideName::Source, Kind::ExtraInTarget), (SideName::Target, Kind::MissingInTarget)] {
            let lacks_rows = report.comparison.counts.get(&lacking).is_some_and(|count| *count > 0);
            if let Some(why) = self.sides.each[side].pinned.why_rows_may_be_unseen().filter(|_| lacks_rows) {
                return Err(Error::Invalid(format!("the {side} lacks rows, but may have had them: {why}")));
            }
            report.comparison.notes.extend(self.columns[side].notes(job));
            report.comparison.notes.extend(self.sides.each[side].pinned.notes());
            if let Some(window) = self.window {
                report.comparison.notes.extend(self.sides.each[side].notes(&self.tables[side], window).await?);
            }
        }
        Ok(report)
    }

    /// For an error in reading all of the columns that `side` keeps.
    pub fn stopped_by(&self, side: SideName, error: tieout_engine::Error) -> Stopped {
        match self.columns[side].blame(&error) {
            Some(columns) => Stopped::ReadAgainWithout(side, columns),
            None => self.explained(error).into(),
        }
    }

    fn explained(&self, error: tieout_engine::Error) -> Error {
        if let tieout_engine::Error::Unreadable(value) = &error
            && !self.columns.iter().any(|columns| columns.is_used(&value.column))
            && let Some(advice) = self.columns.iter().find_map(|columns| columns.needed_for_copies(&value.column))
        {
            // The system's own message quotes the value, and this column may be one that is not to be kept.
            return Error::Invalid(format!("a value of `{}` cannot be read, and {advice}", value.column));
        }
        error.into()
    }
}

pub fn schemas(tables: &PerSide<Table>) -> PerSide<arrow::datatypes::SchemaRef> {
    tables.as_ref().map(|table| table.schema())
}
