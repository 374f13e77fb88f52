//! Lets go of what is past its retention, but never of what an open incident needs.

use rusqlite::params;
use serde_json::json;
use tieout_core::config::Retention;
use tieout_core::{Duration, WallTime};

use crate::error::Result;
use crate::records::RecordKind;
use crate::store::Transaction;
use crate::tables::{Lifetime, TABLES};

/// Rows of the stored tables that are not public, which go once the public tables' rows have. `:anchor` is the last
/// history record that was dropped, and `:day` its day.
const INTERNAL_ROWS: [(&str, &str); 3] = [
    (
        "closes",
        "sequence <= :anchor AND NOT EXISTS (SELECT 1 FROM windows \
         WHERE windows.check_name = closes.check_name AND windows.window_start = closes.window_start)",
    ),
    (
        "templates",
        "segment <= :day AND template NOT IN (SELECT template FROM windows WHERE sequence <= :anchor \
         UNION SELECT template FROM runs WHERE sequence <= :anchor \
         UNION SELECT breakdowns.template FROM runs JOIN breakdowns USING (run_id) WHERE sequence <= :anchor)",
    ),
    ("deliveries", "notice_id NOT IN (SELECT notice_id FROM notices)"),
];

pub(crate) fn expire(tx: &Transaction<'_>, retention: Retention) -> Result<()> {
    tx.run(
        "UPDATE runs SET data = 'released' WHERE data <> 'gone' AND data = 'kept' AND finished_at < ? \
         AND NOT EXISTS (SELECT 1 FROM incidents WHERE open AND incidents.check_name = runs.check_name \
         AND runs.window_start >= incidents.body ->> '$.range.start' AND runs.window_start < range_end)",
        [(tx.now - retention.data).0],
    )?;
    let needed = tx.open_incidents()?.into_iter().map(|open| open.opened_at.min(open.range.start.on_the_clock()));
    drop_oldest_day(tx, needed.fold(tx.now - retention.history, WallTime::min))
}

/// One day of history is dropped in a call, so that no transaction is long.
fn drop_oldest_day(tx: &Transaction<'_>, before: WallTime) -> Result<()> {
    let oldest: Vec<(i64,)> = tx.rows("SELECT segment FROM history ORDER BY sequence LIMIT 1", [])?;
    let Some(&(day,)) = oldest.first().filter(|(day,)| *day < before.0.div_euclid(Duration::days(1).0)) else {
        return Ok(());
    };
    tx.append(RecordKind::Retention, None, None, &json!({ "dropped_segment": day }).to_string())?;
    let last = "SELECT sequence, hash FROM history WHERE sequence = \
                (SELECT sequence - 1 FROM history WHERE segment > ? ORDER BY sequence LIMIT 1)";
    let (anchor, hash): (i64, String) = tx.0.query_row(last, [day], |row| row.try_into())?;
    tx.run("UPDATE chain SET anchor_sequence = ?, anchor_hash = ?", params![anchor, hash])?;
    tx.run("DELETE FROM history WHERE sequence <= ?", [anchor])?;

    let public_rows = TABLES.iter().filter_map(|table| match table.lifetime {
        Lifetime::Until { condition } => Some((table.name, condition)),
        Lifetime::History | Lifetime::Data | Lifetime::ForEver => None,
    });
    for (table, condition) in public_rows.chain(INTERNAL_ROWS) {
        let sql = format!("DELETE FROM {table} WHERE {condition}");
        tx.with_named(&sql, &[(":anchor", &anchor), (":day", &day)], |statement| statement.raw_execute())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ledger;

    /// These have a bounded number of rows for each check, or are `history` itself.
    const NEVER_GROW_WITH_TIME: [&str; 9] =
        ["chain", "checks", "counters", "fingerprints", "history", "mask_key", "tallies", "totals", "verdicts"];

    #[test]
    fn every_stored_table_has_a_lifetime() {
        let ledger = Ledger::in_memory().unwrap();
        for (name,) in
            ledger.view().rows::<(String,)>("SELECT name FROM sqlite_schema WHERE type = 'table'", []).unwrap()
        {
            let described = TABLES.iter().map(|table| table.name).chain(INTERNAL_ROWS.map(|(table, _)| table));
            assert!(described.chain(NEVER_GROW_WITH_TIME).any(|table| table == name), "{name} would grow for ever");
        }
    }
}
