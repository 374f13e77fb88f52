//! Decides the cause of a difference. The runner gathers the evidence, and this is the only place that weighs it.

use std::cmp::Ordering;

use crate::comparison::{Cause, Finding, Kind, RowVersion};
use crate::{EventTime, Rule, SideName, WallTime, Window};

/// A row that has a key which was looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub time: Option<EventTime>,
    /// Whether the side's `where` accepts the row.
    pub is_included: bool,
    pub written_at: Option<WallTime>,
}

impl Sighting {
    pub fn is_in_another_window(&self, window: Window) -> bool {
        self.is_included && self.time.is_some_and(|time| !window.contains(time))
    }
}

/// A row failure that the job reported for a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub rule: String,
    pub rule_version: String,
    pub reason: String,
    pub source_partition: Option<String>,
    pub source_offset: Option<i64>,
    pub received_at: WallTime,
}

/// What was found about one differing key, within `lookaround` of its window.
#[derive(Clone, Copy, Default)]
pub struct KeyEvidence<'a> {
    /// The key's rows on the side that lacks it in this window.
    pub on_lacking_side: &'a [Sighting],
    /// The key's rows on the side that has it in this window.
    pub on_holding_side: &'a [Sighting],
    pub rejection: Option<&'a Rejection>,
}

/// The side that lacks a key with this kind of difference, if one does.
pub fn lacking_side(kind: Kind) -> Option<SideName> {
    match kind {
        Kind::MissingInTarget => Some(SideName::Target),
        Kind::ExtraInTarget => Some(SideName::Source),
        _ => None,
    }
}

/// Whether a row that the job rejected can lead to this kind of difference.
pub fn can_be_rejected(kind: Kind) -> bool {
    matches!(kind, Kind::MissingInTarget | Kind::ExtraInTarget | Kind::ValueMismatch)
}

/// Gives `finding` the first cause that the evidence supports: another window, a filter, a rejection, or a stale row.
pub fn explain(finding: &mut Finding, evidence: KeyEvidence<'_>, rule: &Rule, window: Window) {
    if let Some((cause, text)) = present_but_not_compared(finding.kind, evidence, rule, window) {
        finding.cause = Some(cause);
        finding.evidence = Some(text);
    } else if let Some(rejection) = evidence.rejection.filter(|rejection| is_explained_by(finding, rejection)) {
        finding.cause = Some(Cause::Rejected);
        finding.evidence =
            Some(format!("{} (version {}): {}", rejection.rule, rejection.rule_version, rejection.reason));
        finding.source_partition = rejection.source_partition.clone();
        finding.source_offset = rejection.source_offset.or(finding.source_offset);
    } else if finding.kind == Kind::ValueMismatch && finding.version_order() == Some(Ordering::Greater) {
        finding.cause = Some(Cause::Stale);
    }
}

/// The name of the job's rule, from the `evidence` of a rejected row.
pub fn rejecting_rule(finding: &Finding) -> Option<&str> {
    finding.evidence.as_deref()?.split(" (").next()
}

/// The side that seems to lack the key does have it, but in another window or behind its `where`.
fn present_but_not_compared(
    kind: Kind,
    evidence: KeyEvidence<'_>,
    rule: &Rule,
    window: Window,
) -> Option<(Cause, String)> {
    let side = lacking_side(kind)?;
    let elsewhere = evidence.on_lacking_side.iter().filter(|row| row.is_in_another_window(window));
    // If the holding side has the key in other windows too, the key recurs, and a row elsewhere is not this row.
    let recurs = evidence.on_holding_side.iter().any(|row| row.is_in_another_window(window));
    if !recurs && let Some(time) = elsewhere.filter_map(|row| row.time).min() {
        return Some((Cause::OtherWindow, format!("the {side} has it at {time}")));
    }
    let is_this_row = |row: &Sighting| !recurs || row.time.is_some_and(|time| window.contains(time));
    let is_filtered = evidence.on_lacking_side.iter().any(|row| !row.is_included && is_this_row(row));
    let filter = rule.side(side).filter.as_deref().unwrap_or_default();
    is_filtered.then(|| (Cause::Filtered, format!("the {side}'s `where` excludes it: {filter}")))
}

/// If the target has taken a later change of the row, the rejection is not why the row differs now.
fn is_explained_by(finding: &Finding, rejection: &Rejection) -> bool {
    let target_version = finding.target.as_ref().and_then(|row| row.version);
    let has_moved_on = matches!(target_version, Some(RowVersion::Time(version)) if version > rejection.received_at);
    can_be_rejected(finding.kind) && !has_moved_on
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::comparison::SeenRow;

    const WINDOW: Window = Window { start: EventTime(100), end: EventTime(200) };
    const ELSEWHERE: Sighting = Sighting { time: Some(EventTime(250)), is_included: true, written_at: None };
    const EXCLUDED: Sighting = Sighting { time: Some(EventTime(150)), is_included: false, written_at: None };

    fn rejection() -> Rejection {
        Rejection {
            rule: "status_known".into(),
            rule_version: "1".into(),
            reason: "unknown status".into(),
            source_partition: None,
            source_offset: Some(7),
            received_at: WallTime(500),
        }
    }

    fn cause(mut finding: Finding, evidence: KeyEvidence<'_>) -> Option<Cause> {
        explain(&mut finding, evidence, &Rule::default(), WINDOW);
        finding.cause
    }

    #[test]
    fn the_first_cause_that_holds_is_given() {
        let rejection = rejection();
        let of_missing_key = |on_lacking_side, on_holding_side| {
            let evidence = KeyEvidence { on_lacking_side, on_holding_side, rejection: Some(&rejection) };
            cause(Finding::new(Some("k".into()), Kind::MissingInTarget), evidence)
        };
        assert_eq!(of_missing_key(&[EXCLUDED, ELSEWHERE], &[]), Some(Cause::OtherWindow));
        assert_eq!(of_missing_key(&[EXCLUDED, ELSEWHERE], &[ELSEWHERE]), Some(Cause::Filtered));
        assert_eq!(of_missing_key(&[ELSEWHERE], &[ELSEWHERE]), Some(Cause::Rejected));
    }

    #[test]
    fn a_rejection_does_not_explain_a_row_that_has_changed_since() {
        let rejection = rejection();
        let with_target_version = |at| {
            let row = |at| Some(SeenRow { version: Some(RowVersion::Time(WallTime(at))), ..SeenRow::default() });
            let finding = Finding { source: row(900), target: row(at), ..Finding::new(None, Kind::ValueMismatch) };
            cause(finding, KeyEvidence { rejection: Some(&rejection), ..KeyEvidence::default() })
        };
        assert_eq!([400, 600, 900].map(with_target_version), [Some(Cause::Rejected), Some(Cause::Stale), None]);
    }
}
