//! A side's `partition` condition, expanded to the partitions that a range of time touches.

use std::collections::BTreeSet;
use std::fmt::Write;

use chrono::NaiveDateTime;

use crate::{Duration, Window, Zone};

const PLACEHOLDER: &str = "{window_start:";
const MAX_PARTITIONS: usize = 10_000;
const MAX_STEPS: i64 = 1_000_000;

/// One condition for each partition that `range` touches in `zone`.
pub fn expand(template: &str, range: Window, zone: Zone) -> Result<Vec<String>, String> {
    // Every zone's offset, and every change of it, is a multiple of a quarter of an hour.
    let by_minute = ["%M", "%-M", "%R"].iter().any(|field| template.contains(field));
    let step = Duration::minutes(if by_minute { 1 } else { 15 });
    let too_many = || format!("the range {range} touches more than {MAX_PARTITIONS} partitions");
    if (range.end - range.start).0 / step.0 > MAX_STEPS {
        return Err(too_many());
    }
    let mut conditions = BTreeSet::new();
    let mut time = range.start - Duration(range.start.0.rem_euclid(step.0));
    while time < range.end {
        conditions.insert(render(template, zone.local(time))?);
        if conditions.len() > MAX_PARTITIONS {
            return Err(too_many());
        }
        time = time + step;
    }
    Ok(conditions.into_iter().collect())
}

/// Refuses a template that could not be expanded.
pub fn validate(template: &str) -> Result<(), String> {
    let moment = NaiveDateTime::default();
    if render(template, moment)? != render(template, moment + chrono::TimeDelta::seconds(1))? {
        return Err("a partition cannot be finer than a minute".into());
    }
    Ok(())
}

fn render(template: &str, local: NaiveDateTime) -> Result<String, String> {
    let mut rendered = String::new();
    let mut rest = template;
    while let Some(open) = rest.find('{') {
        rendered.push_str(&rest[..open]);
        let (format, after) = rest[open..]
            .strip_prefix(PLACEHOLDER)
            .and_then(|inside| inside.split_once('}'))
            .ok_or("the only placeholder is {window_start:FORMAT}, such as {window_start:%Y-%m-%d}")?;
        write!(rendered, "{}", local.format(format)).map_err(|_| format!("`{format}` is not a date format"))?;
        rest = after;
    }
    rendered.push_str(rest);
    Ok(rendered)
}
