//! Finds the mismatching keys whose target rows are still the ones that the window's previous run read. If such a key agreed
//! in that run, the gate may go on serving its row. A row's `version` is no proof of this: damage can leave it as it was.

use std::collections::HashSet;

use tieout_core::comparison::{Finding, Kind};
use tieout_core::{PerSide, SideName};
use tieout_engine::Table;
use tieout_ledger::records::Run;
use tieout_scheduler::RunTask;
use tracing::warn;

use crate::error::Result;
use crate::pipeline::{Plan, schemas};
use crate::saved::SavedFiles;

pub struct UnmovedFinder<'a> {
    pub plan: &'a Plan<'a>,
    pub task: &'a RunTask,
    pub saved: &'a SavedFiles,
    /// The target's rows that this run compared.
    pub target: &'a Table,
}

impl UnmovedFinder<'_> {
    /// With no proof to be had, no key is unmoved, and the gate keeps to the rows of an earlier run.
    pub async fn find(&self, findings: &[Finding]) -> HashSet<String> {
        let Some(previous) = &self.task.previous_run else { return HashSet::new() };
        let mismatches = findings.iter().filter(|finding| finding.kind == Kind::ValueMismatch);
        let keys: HashSet<_> = mismatches.filter_map(|finding| finding.key.as_deref()).collect();
        if keys.is_empty() {
            return HashSet::new();
        }
        self.same_as_in(previous, &keys).await.unwrap_or_else(|error| {
            let error = self.plan.sides.job.redact(error);
            warn!(check = self.task.check, %error, "the previous run's rows could not be compared with this run's");
            HashSet::new()
        })
    }

    async fn same_as_in(&self, previous: &Run, keys: &HashSet<&str>) -> Result<HashSet<String>> {
        let job = self.plan.sides.job;
        // Only the source's columns are needed: they say which of the target's were compared then.
        let source = job.runner.reopen(self.saved, previous, job.rule, SideName::Source, false).await?.table;
        let target = job.runner.reopen(self.saved, previous, job.rule, SideName::Target, true).await?.table;
        let rows = PerSide { source, target };
        let pairing = job.engine.pair(job.rule, schemas(&rows))?;
        let before = job.engine.value_digests(&pairing, SideName::Target, rows.target, keys).await?;
        let now =
            job.engine.value_digests(&self.plan.rows_pairing, SideName::Target, self.target.clone(), keys).await?;
        Ok(now.into_iter().filter(|(key, digest)| before.get(key) == Some(digest)).map(|(key, _)| key).collect())
    }
}
