//! The target's rows as they are now, which the gate serves for a window that no run has verified.

use std::collections::HashSet;

use tieout_core::config::Keep;
use tieout_core::{PerSide, Rule, SideName, Window};
use tieout_engine::Table;

use crate::columns::ColumnChoice;
use crate::error::{Error, Result};
use crate::kept::SideRows;
use crate::runner::{Job, Runner};
use crate::sides::{PinnedSide, Sessions};

/// The whole target, pinned once for all the windows of a gated read.
pub struct CurrentTarget<'a> {
    job: Job<'a>,
    table: Table,
    columns: ColumnChoice,
}

impl Runner {
    pub async fn current_target<'a>(
        &'a self,
        check: &'a str,
        rule: &'a Rule,
        range: Window,
    ) -> Result<CurrentTarget<'a>> {
        let job = self.job(check, rule);
        CurrentTarget::pin(job, range).await.map_err(|error| job.redact(error))
    }
}

impl<'a> CurrentTarget<'a> {
    async fn pin(job: Job<'a>, range: Window) -> Result<Self> {
        let Job { engine, rule, .. } = job;
        let mut sessions = Sessions::new(job, job.timeout(SideName::Target)?);
        let (target, table) = list(&mut sessions, rule, SideName::Target, range).await?;

        // The source may be what is broken, so it is opened only if its columns are needed.
        let masked_columns = job.masked_columns();
        let mut schemas = vec![(SideName::Target, table.schema())];
        let keeps_shared_columns = rule.compare.is_none() && *job.keep(SideName::Target) != Keep::All;
        let mut compared = Vec::new();
        if keeps_shared_columns || engine.check_mask(rule, &masked_columns, &schemas).is_err() {
            let source = list(&mut sessions, rule, SideName::Source, range).await?.1.schema();
            schemas.push((SideName::Source, source.clone()));
            engine.check_mask(rule, &masked_columns, &schemas)?;
            if keeps_shared_columns {
                compared = engine.pair(rule, PerSide::new(source, table.schema()))?.compared_names();
            }
        }
        let columns = target.choose_columns(&table, &compared)?;
        Ok(Self { job, table: engine.select(table, |name| columns.is_readable(name)).await?, columns })
    }

    /// With the columns that a run would keep, masked.
    pub async fn rows(&self, window: Window) -> Result<SideRows> {
        let Job { runner, engine, rule, .. } = self.job;
        let planning = async {
            let rows = engine.rows(rule, SideName::Target, self.table.clone(), Some(window)).await?;
            let rows = engine.select(rows, |name| self.columns.is_kept(name)).await?;
            engine.mask_shown(rows, SideName::Target, &self.job.masked_columns(), runner.masks.key).await
        };
        let table = planning.await.map_err(|error| self.job.redact(error.into()))?;
        Ok(SideRows { table, left_out: self.columns.left_out() })
    }
}

/// A side with every row of `range`. Whatever keeps it from being read is no fault of the gate's caller, who may try again.
async fn list<'a>(
    sessions: &mut Sessions<'a>,
    rule: &Rule,
    name: SideName,
    range: Window,
) -> Result<(PinnedSide<'a>, Table)> {
    let unavailable = |error: Error| Error::Unavailable(error.to_string());
    let side = sessions.pin(name, Vec::new()).await.map_err(unavailable)?;
    if side.pinned.is_read_by_key() && rule.side(name).index.is_none() {
        return Err(Error::Refused(format!(
            "the {name} has no `index`, so the rows of a window that has not passed cannot be listed"
        )));
    }
    let table = side.table(Some(range), HashSet::new()).await.map_err(unavailable)?;
    Ok((side, table))
}
