//! Says in one sentence what is wrong with a window.

use std::collections::BTreeMap;

use crate::comparison::{Cause, Comparison, Kind};
use crate::difference::Difference;
use crate::verdict::Verdict;
use crate::{Amount, Rule, cause};

/// "channel wechat is missing 3 orders, amount 412.50 (2 awaited, 1 rejected by status_known)"
pub fn describe(rule: &Rule, comparison: &Comparison, differences: &[&Difference]) -> String {
    let mut parts = Vec::new();
    for kind in Kind::ALL {
        let group: Vec<_> = differences.iter().copied().filter(|found| found.finding.kind == *kind).collect();
        if !group.is_empty() {
            parts.push(describe_kind(rule, *kind, &group));
        }
    }
    for (name, rows) in comparison.broken_assertions() {
        parts.push(format!("assertion {name} fails on {}", counted(rows, "row")));
    }
    parts.join("; ")
}

pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// A key named `order_id` counts orders.
fn noun(rule: &Rule) -> &str {
    match rule.key.as_slice() {
        [key] => key.strip_suffix("_id").filter(|noun| !noun.is_empty()).unwrap_or("row"),
        _ => "row",
    }
}

fn describe_kind(rule: &Rule, kind: Kind, group: &[&Difference]) -> String {
    let count = group.len() as u64;
    let things = counted(count, noun(rule));
    let concentration = concentration(rule, group);
    let only = concentration.as_ref().filter(|(_, values)| values.len() == 1);
    let subject = |side: &str| match only {
        Some((dimension, values)) => format!("{dimension} {}", values[0].0),
        None => format!("the {side}"),
    };
    let mut text = match kind {
        Kind::MissingInTarget => format!("{} is missing {things}", subject("target")),
        Kind::ExtraInTarget => format!("{} has {things} that the source lacks", subject("target")),
        Kind::ValueMismatch => format!("{} has {things} with different values", subject("target")),
        Kind::DuplicateInSource => format!("{} has {things} repeated in the source", subject("window")),
        Kind::DuplicateInTarget => format!("{} has {things} repeated in the target", subject("window")),
        Kind::NullKey => format!("{} has {} with a NULL key", subject("window"), counted(count, "row")),
    };
    for (index, total) in rule.totals.iter().enumerate() {
        let mut amounts = group.iter().filter_map(|difference| difference.finding.amounts.get(index));
        let sum = amounts.try_fold(Amount::default(), |sum, amount| sum.checked_add(*amount));
        if let Some(sum) = sum.filter(|sum| sum.units != 0) {
            text += &format!(", {total} {sum}");
        }
    }
    let explanations = ranked(group.iter().filter_map(|difference| explanation(difference)));
    if !explanations.is_empty() {
        let listed: Vec<_> = explanations.iter().take(4).map(|(why, count)| format!("{count} {why}")).collect();
        text += &format!(" ({})", listed.join(", "));
    }
    if let Some((dimension, values)) = concentration.filter(|(_, values)| values.len() > 1) {
        let listed: Vec<_> = values.iter().take(3).map(|(value, count)| format!("{value} {count}")).collect();
        text += &format!(", by {dimension}: {}{}", listed.join(", "), if values.len() > 3 { ", …" } else { "" });
    }
    text
}

/// The dimension with the fewest values among the differences, and those values by count.
fn concentration<'a>(rule: &'a Rule, group: &[&Difference]) -> Option<(&'a str, Vec<(String, u64)>)> {
    let values = |index: usize| {
        let value = |difference: &&Difference| difference.finding.dimensions.get(index).cloned().flatten();
        ranked(group.iter().map(|difference| value(difference).unwrap_or("NULL".into())))
    };
    let dimensions = rule.dimensions.iter().enumerate().map(|(index, name)| (name.as_str(), values(index)));
    dimensions.min_by_key(|(_, values)| values.len())
}

fn ranked(items: impl Iterator<Item = String>) -> Vec<(String, u64)> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_insert(0) += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts
}

fn explanation(difference: &Difference) -> Option<String> {
    let finding = &difference.finding;
    Some(match (finding.cause, difference.verdict) {
        (Some(Cause::Rejected), _) => {
            format!("rejected by {}", cause::rejecting_rule(finding).unwrap_or("the job"))
        }
        (Some(Cause::OtherWindow), _) => "in another window".into(),
        (Some(cause), _) => cause.to_string(),
        (None, Some(Verdict::Awaited)) if finding.awaits_landing() => "awaited".into(),
        (None, Some(Verdict::GenuineLoss)) if finding.awaits_landing() => "lost".into(),
        (None, _) => return None,
    })
}
