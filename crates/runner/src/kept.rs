//! A finished run's rows, in a saved file or, from release 0.1.0, under a tag: opened again, and in the end let go.

use tieout_core::comparison::{Kept, LeftOut};
use tieout_core::{PerSide, Rule, SideName};
use tieout_engine::{Engine, Table};
use tieout_ledger::ReadState;
use tieout_ledger::records::Run;
use tracing::warn;

use crate::error::{Error, Result};
use crate::runner::Runner;
use crate::saved::SavedFiles;

/// One side's rows in one window.
pub struct SideRows {
    pub table: Table,
    pub left_out: LeftOut,
}

/// A run whose rows are still kept, and its rule.
pub fn kept_run(ledger: &dyn ReadState, run_id: i64) -> Result<(Run, Rule)> {
    let run = ledger.run_record(run_id)?.ok_or(Error::Invalid(format!("there is no run {run_id}")))?;
    if run.source.is_none() {
        return Err(Error::Refused(format!("run {run_id} did not finish, so it kept no rows")));
    }
    if !ledger.is_data_kept(run_id)? {
        return Err(Error::Refused(format!(
            "the data of run {run_id} is no longer kept: a window keeps its first failing, latest, latest passing and \
             served runs, until they are past retention"
        )));
    }
    let rule = ledger.rule(&run.check, &run.rule_version)?;
    Ok((run, rule.ok_or(Error::Unavailable(format!("the rule of run {run_id} is missing")))?))
}

impl Runner {
    /// The engine that selects and compares rows as `run` did.
    pub(crate) fn engine_of(&self, run: &Run) -> Engine {
        self.engine.of_edition(run.comparison.as_ref().map(|comparison| comparison.edition).unwrap_or_default())
    }

    /// One side's rows as `run` read them. With `verifies`, a saved file is first checked against its digest.
    pub(crate) async fn reopen(
        &self,
        saved: &SavedFiles,
        run: &Run,
        rule: &Rule,
        side: SideName,
        verifies: bool,
    ) -> Result<SideRows> {
        let lost = |why: &dyn std::fmt::Display| {
            Error::Refused(format!("the {side}'s rows of run {} cannot be read: {why}", run.id))
        };
        let version = run.data_version(side).ok_or_else(|| lost(&"it kept none"))?;
        let left_out = version.left_out.clone();
        let table = match version.kept.as_ref().ok_or_else(|| lost(&"it kept none"))? {
            kept @ (Kept::Saved(_) | Kept::Parts(_)) => match saved.open(kept, verifies).await {
                Err(passing @ Error::Unavailable(_)) => return Err(passing),
                table => table.map_err(|error| lost(&error))?,
            },
            Kept::Tag { name } => {
                let connector = &self.job(&run.check, rule).connection(side)?.connector;
                let pinned = connector.reopen(&rule.side(side).table, name).await.map_err(|error| lost(&error))?;
                if pinned.snapshot().map(|snapshot| snapshot.id) != version.snapshot_id {
                    return Err(lost(&format_args!("the tag {name} has been moved to another snapshot")));
                }
                let rows = self.engine_of(run).rows(rule, side, pinned.table().await?, Some(run.window)).await?;
                let rows = self.engine.select(rows, |column| !left_out.contains(column)).await?;
                match &version.masked_by {
                    Some(sql) => self.engine.mask(rows, sql, self.masks.key).await?,
                    None => rows,
                }
            }
        };
        Ok(SideRows { table, left_out })
    }

    /// The same rows for a caller to see: with the check's mask as it is now, which may be newer than the run.
    pub async fn shown_rows(
        &self,
        saved: &SavedFiles,
        run: &Run,
        rule: &Rule,
        side: SideName,
        verifies: bool,
    ) -> Result<SideRows> {
        let SideRows { table, left_out } = self.reopen(saved, run, rule, side, verifies).await?;
        let masked_columns = self.masks.masked_columns(&run.check, rule);
        Ok(SideRows { table: self.engine.mask_shown(table, side, &masked_columns, self.masks.key).await?, left_out })
    }

    /// Saves the rows that `run` keeps by a tag, and gives the run as it then is. The files stay until they are removed.
    pub async fn save_tagged_rows(&self, saved: &SavedFiles, run: &Run, rule: &Rule) -> Result<Run> {
        let mut files = Vec::new();
        for side in SideName::BOTH {
            let Some(Kept::Tag { name }) = run.data_version(side).and_then(|version| version.kept.as_ref()) else {
                continue;
            };
            let saving = async {
                let rows = self.reopen(saved, run, rule, side, true).await?.table;
                let (file, _) = saved.save(self, side, &[rows], u64::MAX).await?;
                file.publish().await.map(|()| file)
            };
            files.push((side, name.clone(), self.job(&run.check, rule).guard(saving).await?));
        }
        let mut moved = run.clone();
        for (side, tag, file) in files {
            let mut versions = PerSide::new(moved.source.as_mut(), moved.target.as_mut());
            if let Some(version) = &mut versions[side] {
                // The file holds the hashes themselves.
                (version.kept, version.masked_by, version.former_tag) = (Some(file.keep()), None, Some(tag));
            }
        }
        Ok(moved)
    }

    /// Removes the run's files, and has each system let go of its tags. Only the latter needs the `rule`.
    pub async fn release(&self, saved: &SavedFiles, run: &Run, rule: Option<&Rule>) {
        for side in SideName::BOTH {
            let Some(version) = run.data_version(side) else { continue };
            version.kept.iter().for_each(|kept| saved.remove(kept));
            let tag =
                if let Some(Kept::Tag { name }) = &version.kept { Some(name) } else { version.former_tag.as_ref() };
            if let (Some(tag), Some(rule)) = (tag, rule)
                && let Err(error) = self.release_tags(&run.check, rule, side, std::slice::from_ref(tag)).await
            {
                warn!(tag, %error, "a tag could not be let go; its system will remove it when its retention ends");
            }
        }
    }

    /// Lets go of some of the `tags` of a side's table, and returns those that it has yet to.
    pub async fn release_tags(&self, check: &str, rule: &Rule, side: SideName, tags: &[String]) -> Result<Vec<String>> {
        let job = self.job(check, rule);
        job.guard(async { Ok(job.connection(side)?.connector.release(&rule.side(side).table, tags).await?) }).await
    }
}
