//! Gathers the evidence that `tieout_core::cause` decides a cause from. Each look-up is one scan, however many keys it has.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use tieout_core::cause::{self, KeyEvidence, Rejection, Sighting};
use tieout_core::comparison::Finding;
use tieout_core::{PerSide, SideName, Window};
use tieout_ledger::failures::{FailureText, Failures};

use crate::error::Result;
use crate::pipeline::Plan;
use crate::runner::Job;

type Sightings = HashMap<String, Vec<Sighting>>;

pub struct CauseFinder<'a> {
    pub plan: &'a Plan<'a>,
    pub window: Window,
    pub failures: &'a Arc<Failures>,
}

/// About the keys that one side lacks in the window: their rows on that side, and on the other.
#[derive(Default)]
struct Elsewhere {
    on_lacking_side: Sightings,
    on_holding_side: Sightings,
}

impl CauseFinder<'_> {
    pub async fn explain(&self, findings: &mut [Finding]) -> Result<()> {
        let rule = self.plan.sides.job.rule;
        let target = self.look_elsewhere(findings, SideName::Target).await?;
        let source = self.look_elsewhere(findings, SideName::Source).await?;
        let elsewhere = PerSide { source, target };
        let rejections = self.rejections(findings).await?;

        for finding in findings {
            let mut evidence = KeyEvidence::default();
            if let Some(key) = &finding.key {
                evidence.rejection = rejections.get(&plain_key(key, rule.key.len() > 1));
                if let Some(side) = cause::lacking_side(finding.kind) {
                    evidence.on_lacking_side = elsewhere[side].on_lacking_side.get(key).map_or(&[], Vec::as_slice);
                    evidence.on_holding_side = elsewhere[side].on_holding_side.get(key).map_or(&[], Vec::as_slice);
                }
            }
            cause::explain(finding, evidence, rule, self.window);
        }
        Ok(())
    }

    async fn look_elsewhere(&self, findings: &[Finding], lacking_side: SideName) -> Result<Elsewhere> {
        let lacked = findings.iter().filter(|finding| cause::lacking_side(finding.kind) == Some(lacking_side));
        let keys = lacked.filter_map(|finding| finding.key.as_deref()).collect();
        let on_lacking_side = self.sightings(lacking_side, &keys).await?;

        // Only for a key that was found in another window does it matter whether the holding side has it there too.
        let is_elsewhere = |rows: &[Sighting]| rows.iter().any(|row| row.is_in_another_window(self.window));
        let moved =
            on_lacking_side.iter().filter(|(_, rows)| is_elsewhere(rows)).map(|(key, _)| key.as_str()).collect();
        let on_holding_side = self.sightings(lacking_side.other(), &moved).await?;
        Ok(Elsewhere { on_lacking_side, on_holding_side })
    }

    async fn sightings(&self, side: SideName, keys: &HashSet<&str>) -> Result<Sightings> {
        let Job { engine, rule, .. } = self.plan.sides.job;
        // An aggregate's keys come again in every window, so being in another says nothing.
        let range = if rule.source.group_by.is_empty() { self.window.widened(rule.lookaround) } else { self.window };
        Ok(engine.sightings((rule, &self.plan.pairing), side, self.plan.tables[side].clone(), range, keys).await?)
    }

    /// The latest row failure of each differing key, by its [`plain_key`].
    async fn rejections(&self, findings: &[Finding]) -> Result<HashMap<String, Rejection>> {
        let Job { runner, check, rule, .. } = self.plan.sides.job;
        let is_composite = rule.key.len() > 1;
        let candidates = findings.iter().filter(|finding| cause::can_be_rejected(finding.kind));
        let wanted: HashSet<_> =
            candidates.filter_map(|finding| Some(plain_key(finding.key.as_ref()?, is_composite))).collect();
        if wanted.is_empty() {
            return Ok(HashMap::new());
        }
        let failures = self.failures.clone();
        let mask = runner.masks.fields(check).clone();
        let check = check.to_owned();
        let range = self.window.widened(rule.lookaround);
        let search = move || {
            let reason = |text: FailureText<'_>| match mask.is_empty() {
                true => text.reason.to_owned(),
                false => mask.failure(text.payload, text.was_dropped, text.reason).1,
            };
            failures.rejections(&check, range, |key| wanted.contains(&plain_key(key, is_composite)), reason)
        };
        let found = tokio::task::spawn_blocking(search).await??;
        Ok(found.into_iter().map(|(key, rejection)| (plain_key(&key, is_composite), rejection)).collect())
    }
}

/// A job may write a composite key with other spacing, or a number where the table has text.
fn plain_key(key: &str, is_composite: bool) -> String {
    let parts = is_composite.then(|| serde_json::from_str::<Vec<Value>>(key).ok()).flatten();
    let as_text = |part: Value| if part.is_string() { part } else { Value::String(part.to_string()) };
    parts.map_or_else(|| key.to_owned(), |parts| Value::Array(parts.into_iter().map(as_text).collect()).to_string())
}
