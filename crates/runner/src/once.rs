//! The pipeline with nothing kept, for `tieout check`, `diff`, `validate --connect` and `init`.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{FutureExt, TryStreamExt};
use tieout_connectors::matching_tables;
use tieout_core::config::Keep;
use tieout_core::replica::Freshness;
use tieout_core::{Duration, PerSide, Rule, SideName, Window};
use tieout_engine::{Listing, Report};
use tokio::time::{Instant, timeout};

use crate::error::{Error, Result};
use crate::estimate::describe_day;
use crate::pipeline::{Plan, schemas, with_pinned_sides};
use crate::runner::{Job, Runner};
use crate::sides::Sides;

const LONGEST_ESTIMATE: Duration = Duration::seconds(10);

pub struct Checked {
    pub report: Report,
    /// The label of each side's version.
    pub versions: PerSide<String>,
    pub scope: String,
}

/// What there is to say of a check that would run.
#[derive(Default)]
pub struct Tried {
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    /// What each side would be asked for in a day.
    pub estimates: Vec<String>,
}

impl Runner {
    /// Compares one window, or with `None` the whole tables.
    pub async fn check(&self, check: &str, rule: &Rule, window: Option<Window>, listing: Listing) -> Result<Checked> {
        let job = self.job(check, rule);
        let now = (self.clock)();
        let settled_at = window.map_or(now, |window| now.min(window.end.on_the_clock() + rule.settle));
        let freshness = Freshness { changes_until: settled_at.max(now - rule.deadline / 4), trusts_a_quiet_link: true };
        let comparing = with_pinned_sides(job, move |sides| {
            async move {
                if let Some(why) = sides.replica_lag(freshness) {
                    return Err(Error::Unavailable(why).into());
                }
                let plan = Plan::new(sides, window).await?;
                plan.compare_unsaved(listing).await
            }
            .boxed()
        });
        let (report, sides) = job.guard(comparing).await?;
        Ok(Checked {
            report,
            versions: sides.each.as_ref().map(|side| side.pinned.label()),
            scope: sides.scope(window),
        })
    }

    /// Opens a check's tables and plans a run, but compares no rows. It counts those of one window.
    pub async fn try_check(&self, check: &str, rule: &Rule) -> Result<Tried> {
        let job = self.job(check, rule);
        let trying = job.guard(async {
            let sides = Sides::pin(job, PerSide::default()).await?;
            // A window in the future has no keys to look up.
            let window = rule.grid().window_at(((self.clock)() + rule.window * 2).as_event_time());
            let plan = Plan::new(&sides, Some(window)).await?;
            let mut tried = Tried::default();
            tried.warnings.extend(self.engine.narrower_columns(rule, &plan.pairing, &schemas(&plan.tables))?);
            for side in SideName::BOTH {
                let alone = plan.pairing.alone[side].join(", ");
                // A rule that lists its columns has left the others out on purpose.
                let list = if rule.compare.is_none() { &mut tried.warnings } else { &mut tried.notes };
                list.extend((!alone.is_empty()).then(|| format!("not compared, as only the {side} has them: {alone}")));
                let pinned = &sides.each[side].pinned;
                if let Some(message) = plan.columns[side].unavailable_message() {
                    return Err(Error::Misfit(job.at_setting(&format!("{side}.keep"), &message)));
                }
                tried.warnings.extend(pinned.notes());
                if let Some(why) = pinned.full_scan(rule.side(side)).await? {
                    let warning = format!("each run would scan the whole {side}: {why}");
                    tried.warnings.push(job.at_setting(&format!("{side}.time"), &warning));
                }
                if let Some((text, looks_like_replica)) = sides.each[side].unknown_lag() {
                    let list = if looks_like_replica { &mut tried.warnings } else { &mut tried.notes };
                    list.extend((!list.contains(&text)).then_some(text));
                }
                let unused = plan.columns[side].kept_unused().join(", ");
                let advice = "give the side `keep: named`, or a list, to leave them out";
                if *job.keep(side) != Keep::All {
                    continue;
                }
                if pinned.is_read_by_key() {
                    tried
                        .notes
                        .push(format!("each run saves whatever other attributes the {side}'s items have; {advice}"));
                } else if !unused.is_empty() {
                    tried.notes.push(format!(
                        "each run saves columns of the {side} that the rule does not use: {unused}; {advice}"
                    ));
                }
            }
            Ok(tried)
        });
        let tried = trying.await?;
        let limit = LONGEST_ESTIMATE.min(job.time_limit()?);
        let estimates = timeout(limit.to_std(), job.guard(self.estimate(job))).await;
        let estimates =
            estimates.unwrap_or_else(|_| Err(Error::TimedOut(format!("one window took over {limit} to read"))));
        Ok(Tried {
            estimates: estimates.unwrap_or_else(|why| vec![format!("a day's reads could not be estimated: {why}")]),
            ..tried
        })
    }

    async fn estimate(&self, job: Job<'_>) -> Result<Vec<String>> {
        let window = job.rule.grid().window_at(((self.clock)() - job.rule.window).as_event_time());
        let sides = Sides::pin(job, PerSide::default()).await?;
        let plan = Plan::new(&sides, Some(window)).await?;
        Ok(vec![
            describe_day(&plan, SideName::Source, window).await?,
            describe_day(&plan, SideName::Target, window).await?,
        ])
    }

    /// The tables of a database that match `pattern`.
    pub async fn tables(&self, connection: &str, pattern: &str) -> Result<Vec<String>> {
        let connection = self.settings.connection(connection)?;
        let mut session = connection.session((self.clock)(), Instant::now() + connection.limits.timeout.to_std());
        Ok(matching_tables(connection.connector.as_ref(), pattern, &mut session).await?)
    }

    /// Up to `limit` rows of a table, with every column that the account may read.
    pub async fn first_rows(
        &self,
        connection: &str,
        table: &str,
        limit: usize,
    ) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let connection = self.settings.connection(connection)?;
        let mut session = connection.session((self.clock)(), Instant::now() + connection.limits.timeout.to_std());
        let pinned = connection.connector.pin(table, &mut session).await?;
        let denied = pinned.column_access().denied;
        let table =
            self.engine.select(pinned.table().await?, |name| !denied.iter().any(|column| column == name)).await?;
        let batches = self.engine.session().read_table(table.clone())?.limit(0, Some(limit))?.execute_stream().await?;
        Ok((table.schema(), batches.try_collect().await?))
    }
}
