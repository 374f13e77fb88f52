//! Keeps a target's row in the window of the source's, when one side has rounded its time across the window's edge. 10:04:59.7 is
//! stored as 10:05:00 by a column of whole seconds, which holds the same for 10:05:00.2, so only the key shows that this happened.

use std::collections::{BTreeSet, HashSet};

use arrow::array::AsArray;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use tieout_core::{Duration, EventTime, PerSide, Rule, SideName, Window};

use crate::session::INPUT;
use crate::side::{SideQuery, from_time};
use crate::types::coarser_side;
use crate::{Engine, Error, Pairing, Result, Table, sql};

const MAX_KEYS: usize = 200_000;

/// The target's rows that belong to another window than their own time says. Each range has the keys of some of its rows.
pub struct EdgeRows {
    /// They are just inside the window, and belong to the next one or the one before.
    leaving: (Window, HashSet<String>),
    /// They are just outside, and belong to it.
    joining: (Window, HashSet<String>),
}

impl EdgeRows {
    /// Text that is the same whenever the same rows leave and join.
    pub fn describe(&self) -> String {
        format!("{:?}", [&self.leaving.1, &self.joining.1].map(BTreeSet::from_iter))
    }
}

fn coarser_time(sides: &PerSide<SideQuery<'_>>) -> Result<Option<(SideName, u32)>> {
    let (Some(source), Some(target)) = (sides.source.time()?, sides.target.time()?) else { return Ok(None) };
    Ok(coarser_side(&PerSide { source, target }).filter(|_| !sides.source.is_grouped()))
}

impl Engine {
    /// `None` if there are none. That takes no query if the sides' times are equally precise.
    pub async fn edge_rows(
        &self,
        (rule, pairing): (&Rule, &Pairing),
        tables: &PerSide<Table>,
        window: Window,
    ) -> Result<Option<EdgeRows>> {
        let sides = SideQuery::both(self, rule, &tables.as_ref().map(|table| table.schema()))?;
        let Some((side, decimals)) = coarser_time(&sides)? else { return Ok(None) };
        let step = Duration::seconds(1) / 10_i64.pow(decimals);
        let rounded_up_to = async |edge: EventTime| {
            let mut ranges = PerSide::from([Window { start: edge - step / 2, end: edge }; 2]);
            ranges[side] = Window { start: edge, end: edge + step };
            let keys_of = |side: SideName| self.keys_in(&sides[side], pairing, &tables[side], ranges[side]);
            let mut keys = keys_of(side.other()).await?;
            if !keys.is_empty() {
                let stored = keys_of(side).await?;
                keys.retain(|key| stored.contains(key));
            }
            Ok::<_, Error>((ranges.target, keys))
        };
        let (first, last) = (rounded_up_to(window.start).await?, rounded_up_to(window.end).await?);
        let (leaving, joining) = if side == SideName::Target { (first, last) } else { (last, first) };
        Ok((!leaving.1.is_empty() || !joining.1.is_empty()).then_some(EdgeRows { leaving, joining }))
    }

    /// Whether a target's row can be in another window than its own time says.
    pub fn has_edges(&self, rule: &Rule, schemas: &PerSide<SchemaRef>) -> Result<bool> {
        Ok(coarser_time(&SideQuery::both(self, rule, schemas)?)?.is_some())
    }

    async fn keys_in(
        &self,
        query: &SideQuery<'_>,
        pairing: &Pairing,
        table: &Table,
        range: Window,
    ) -> Result<HashSet<String>> {
        let sql = format!("SELECT tieout_key({}) FROM {}", pairing.key_sql(query.name), query.current(Some(range))?);
        let mut batches = self.query(table.clone(), &sql).await?.execute_stream().await?;
        let mut keys = HashSet::new();
        while let Some(batch) = batches.try_next().await? {
            keys.extend(batch.column(0).as_string::<i32>().iter().flatten().map(str::to_owned));
            if keys.len() > MAX_KEYS {
                return Err(Error::Exhausted(format!(
                    "over {MAX_KEYS} rows are so near {} that one side may have rounded their times across it; give both \
                     `time` columns one precision under `columns`",
                    range.start
                )));
            }
        }
        Ok(keys)
    }

    /// As [`Self::rows`], for a target that has `edges`.
    pub async fn rows_with_edges(
        &self,
        (rule, pairing): (&Rule, &Pairing),
        edges: &EdgeRows,
        table: Table,
        window: Window,
    ) -> Result<Table> {
        let rows = self.rows(rule, SideName::Target, table, Some(window.hull(edges.joining.0))).await?;
        let Some(time) = SideQuery::new(self, rule, SideName::Target, rows.schema())?.time()? else { return Ok(rows) };
        let is_in =
            |Window { start, end }| format!("{} AND {}", from_time(&time, start, ">="), from_time(&time, end, "<"));
        let is_among = |(range, keys): &(Window, HashSet<String>)| match keys.is_empty() {
            true => "FALSE".into(),
            false => {
                let listed = sql::list(keys.iter().map(|key| sql::literal(key)));
                let key = pairing.key_sql(SideName::Target);
                format!("coalesce({} AND tieout_key({key}) IN ({listed}), FALSE)", is_in(*range))
            }
        };
        let sql = format!(
            "SELECT * FROM {INPUT} WHERE CASE WHEN {} THEN NOT {} ELSE {} END",
            is_in(window),
            is_among(&edges.leaving),
            is_among(&edges.joining)
        );
        self.view(rows, &sql).await
    }
}
