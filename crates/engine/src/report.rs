//! Runs the operator, and turns what it finds into a report.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use serde_json::{Map, Value};
use tieout_core::comparison::{Breakdown, Comparison, Counts, Finding, Kind, RowVersion, SeenRow, Total, total_name};
use tieout_core::meaning::{OFFSET_COLUMN, PARTITION_COLUMN};
use tieout_core::observation::Identifier;
use tieout_core::sorted::Sorted;
use tieout_core::{Amount, EventTime, PerSide, SideName, WallTime};

use crate::by_id::Sorter;
use crate::cell::{Cell, key_text};
use crate::diagnosis::Diagnosis;
use crate::operator::packed::{Row, digest, unpack};
use crate::operator::tally::{Group, Sums, Tally};
use crate::operator::{Differing, Job, ReconcileExec, differing_keys, mismatches, random_seed};
use crate::pairing::Column;
use crate::session::INPUT;
use crate::types::scale_of;
use crate::{Engine, Error, Pairing, Result, Table};

/// The values of one dimension that a report holds: those with most differences, and then most rows.
const MAX_BREAKDOWNS: usize = 1_000;
/// About what a kept key costs, beside its rows, by the time that it has been shown.
const BYTES_PER_FINDING: usize = 1_500;

/// Which differing keys a report holds. Those that are left out are still counted.
#[derive(Clone, Copy, Debug)]
pub enum Listing {
    /// This many of the smallest, with their rows.
    Smallest(usize),
    /// As many of the smallest; all in [`Report::by_id`], where only those have their rows; and digests of both sides.
    All { samples: usize },
}

#[derive(Debug)]
pub struct Report {
    pub comparison: Comparison,
    /// The smallest, in key order.
    pub findings: Vec<Finding>,
    pub by_id: Sorted<Finding>,
    pub breakdowns: Vec<Breakdown>,
}

impl Engine {
    /// Compares the source's `rows` with the target's.
    pub async fn compare(&self, pairing: &Pairing, rows: PerSide<Table>, listing: Listing) -> Result<Report> {
        let source = self.shape(pairing, SideName::Source, rows.source).await?;
        let target = self.shape(pairing, SideName::Target, rows.target).await?;
        let job = Arc::new(Job::new(pairing.clone(), matches!(listing, Listing::All { .. }), random_seed(), self));
        let operator = ReconcileExec::new(PerSide { source, target }, job.clone());
        let mut batches = operator.execute(0, self.state().task_ctx())?;
        let mut gathering = Gathering::new(self, pairing, listing);
        while let Some(batch) = batches.try_next().await? {
            gathering.add(differing_keys(&batch))?;
        }
        gathering.finish(&job.tally.lock())
    }

    pub(crate) async fn shape(&self, pairing: &Pairing, side: SideName, rows: Table) -> Result<Arc<dyn ExecutionPlan>> {
        let shape = self.query(rows, &pairing.shape_sql(side, INPUT, pairing.columns.len())).await?;
        Ok(shape.create_physical_plan().await?)
    }
}

/// The keys that differ, as they come.
pub(crate) struct Gathering<'a> {
    engine: &'a Engine,
    lists_all: bool,
    sorter: Sorter,
    ids: Identifier,
    smallest: Smallest<'a>,
    diagnosis: Diagnosis,
    reservation: MemoryReservation,
}

impl<'a> Gathering<'a> {
    pub fn new(engine: &'a Engine, pairing: &'a Pairing, listing: Listing) -> Self {
        let (Listing::Smallest(limit) | Listing::All { samples: limit }) = listing;
        Self {
            engine,
            lists_all: matches!(listing, Listing::All { .. }),
            sorter: Sorter::default(),
            ids: Identifier::default(),
            smallest: Smallest { pairing, limit, kept: Vec::new(), is_full: false },
            diagnosis: Diagnosis::default(),
            reservation: engine.reserve("differing keys"),
        }
    }

    pub fn add<'k>(&mut self, keys: impl IntoIterator<Item = &'k [u8]>) -> Result<()> {
        let pairing = self.smallest.pairing;
        for packed in keys {
            self.smallest.offer(packed);
            self.diagnosis.see(packed, pairing);
            if self.lists_all
                && let Some(key) = Differing::unpack(packed, pairing)
            {
                self.sorter.push(self.engine, self.ids.id_of(&finding(key, false, pairing)), packed.to_vec())?;
            }
        }
        // The buckets may hold all of the pool, and are about to give it back.
        let count = self.smallest.kept.len();
        self.reservation.resize(count * BYTES_PER_FINDING);
        if self.reservation.size() > self.engine.pool_bytes() {
            return Err(Error::Exhausted(format!(
                "over {count} keys differ, too many to list within the memory limit"
            )));
        }
        Ok(())
    }

    pub fn finish(self, tally: &Tally) -> Result<Report> {
        let Self { engine, sorter, mut smallest, diagnosis, .. } = self;
        let pairing = smallest.pairing;
        smallest.trim();
        let differing = smallest.kept.iter().filter_map(|packed| Differing::unpack(packed, pairing));
        let findings = differing.map(|key| finding(key, true, pairing)).collect();
        let by_id = findings_by_id(sorter, smallest.kept, pairing.clone())?;
        let (breakdowns, notes) = breakdowns(tally, pairing)?;
        let assertions = pairing.assertions.iter().flatten().map(|(name, _)| name.clone());
        let mut comparison = Comparison {
            source_rows: tally.all.rows.source,
            target_rows: tally.all.rows.target,
            difference_count: tally.all.counts.iter().sum(),
            counts: counts(&tally.all).collect(),
            totals: totals(&tally.all, pairing)?,
            assertions: assertions.zip(tally.assertions.iter().flatten().copied()).collect(),
            notes: pairing.notes.iter().cloned().chain(notes).collect(),
            source_key_digest: tally.digests.source,
            target_digest: tally.digests.target,
            masked: pairing.masked.clone(),
            edition: engine.edition,
        };
        comparison.notes.extend(diagnosis.notes(&comparison, pairing));
        Ok(Report { comparison, findings, by_id, breakdowns })
    }
}

fn findings_by_id(sorter: Sorter, samples: Vec<Box<[u8]>>, pairing: Pairing) -> Result<Sorted<Finding>> {
    // Rows with a NULL key can be alike to the last byte.
    let mut copies_left: HashMap<Box<[u8]>, usize> = HashMap::new();
    samples.into_iter().for_each(|packed| *copies_left.entry(packed).or_default() += 1);
    Ok(Sorted::new(sorter.finish()?.map(move |record| {
        let (id, packed) = record?;
        let key = Differing::unpack(&packed, &pairing).ok_or(io::ErrorKind::InvalidData)?;
        let is_sample =
            copies_left.get_mut(packed.as_slice()).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
        Ok((id, finding(key, is_sample, &pairing)))
    })))
}

struct Smallest<'a> {
    pairing: &'a Pairing,
    limit: usize,
    kept: Vec<Box<[u8]>>,
    /// The first `limit` of `kept` are in order, so a key above the last of them is not wanted.
    is_full: bool,
}

impl Smallest<'_> {
    fn offer(&mut self, packed: &[u8]) {
        if self.limit == 0 || self.is_full && order(packed, &self.kept[self.limit - 1], self.pairing).is_ge() {
            return;
        }
        self.kept.push(packed.into());
        if self.kept.len() / 2 > self.limit {
            self.trim();
        }
    }

    fn trim(&mut self) {
        self.kept.sort_unstable_by(|a, b| order(a, b, self.pairing));
        self.kept.truncate(self.limit);
        self.is_full = self.kept.len() == self.limit;
    }
}

/// By the keys' values, with NULL last. Rows with the same NULL key are ordered by their bytes.
fn order(a: &[u8], b: &[u8], pairing: &Pairing) -> Ordering {
    let [first, second] =
        [a, b].map(|packed| Differing::unpack(packed, pairing).map(Differing::row).unwrap_or_default());
    let parts = pairing.columns[..pairing.keys_end].iter().zip(first.packed_cells().zip(second.packed_cells()));
    let mut orders = parts.map(|(key, (a, b))| key.class.order(unpack(a, key.class), unpack(b, key.class)));
    orders.find(|order| order.is_ne()).unwrap_or_else(|| a.cmp(b))
}

fn finding(key: Differing<'_>, is_sample: bool, pairing: &Pairing) -> Finding {
    let row = key.row();
    let cell = |index: usize| (pairing.columns[index].class, row.cell(index, pairing));
    let carried = |row: Row<'_>, index: Option<usize>| Some(row.number(index?, pairing)? as i64);
    let whereabouts = |name: &str| {
        let index = pairing.whereabouts(name);
        key.rows.iter().flatten().find_map(|row| carried(*row, index))
    };
    let seen = |side: SideName| {
        let row = key.rows[side]?;
        let version = carried(row, pairing.version);
        Some(SeenRow {
            digest: row.digest(pairing.values_end, pairing) ^ version.unwrap_or_default().cast_unsigned(),
            version: version.map(|v| {
                if pairing.version_is_time[side] { RowVersion::Time(WallTime(v)) } else { RowVersion::Number(v) }
            }),
            json: is_sample.then(|| json(row, pairing)),
        })
    };
    let (columns, value_pairs) = match key.rows {
        PerSide { source: Some(source), target: Some(target) } if key.kind == Kind::ValueMismatch => {
            let pair = |column: &Column, a, b| digest([(column.class, a), (column.class, b)].into_iter());
            mismatches(PerSide { source, target }, pairing)
                .map(|(column, (a, b))| (column.name.clone(), pair(column, a, b)))
                .unzip()
        }
        _ => Default::default(),
    };
    let (mut amounts, mut amounts_by_unit) = (Vec::new(), BTreeMap::new());
    for (unit, gaps) in key.gaps {
        for (gap, (name, index)) in gaps.iter().zip(&pairing.totals) {
            let amount = amount(i128::from_le_bytes(*gap), *index, pairing);
            match unit {
                [] => amounts.push(amount),
                unit => drop(amounts_by_unit.insert(name_in_unit(name, unit, pairing), amount)),
            }
        }
    }
    Finding {
        event_time: carried(row, pairing.time).map(EventTime),
        columns,
        value_pairs,
        source_count: key.counts.source,
        target_count: key.counts.target,
        source: seen(SideName::Source),
        target: seen(SideName::Target),
        dimensions: pairing
            .dimensions
            .iter()
            .map(|(_, index)| cell(*index))
            .map(|(class, cell)| class.text(cell))
            .collect(),
        amounts,
        amounts_by_unit,
        other_copies: key.counts.iter().any(|count| *count > 1).then_some(key.other_copies),
        source_partition: whereabouts(PARTITION_COLUMN).filter(|_| pairing.offset.is_none()).map(|it| it.to_string()),
        source_offset: match pairing.offset {
            Some(_) => key.rows.iter().flatten().find_map(|row| carried(*row, pairing.offset)),
            None => whereabouts(OFFSET_COLUMN),
        },
        ..Finding::new(key_text((0..if pairing.is_keyless() { 1 } else { pairing.keys_end }).map(cell)), key.kind)
    }
}

fn json(row: Row<'_>, pairing: &Pairing) -> String {
    let cells = pairing.columns[..pairing.shown_end].iter().zip(row.packed_cells()).enumerate();
    let fields =
        cells.skip(if pairing.is_keyless() { pairing.keys_end } else { 0 }).filter_map(|(index, (column, packed))| {
            let cell = unpack(packed, column.class);
            let value = column.class.infinity(cell).map_or_else(|| column.class.json(cell), Value::from);
            (index < pairing.whereabouts_start || !value.is_null()).then(|| (column.name.clone(), value))
        });
    Value::Object(fields.collect::<Map<_, _>>()).to_string()
}

fn amount(units: i128, column: usize, pairing: &Pairing) -> Amount {
    Amount { units, scale: scale_of(pairing.columns[column].class) }.shown()
}

fn name_in_unit(total: &str, unit: &[u8], pairing: &Pairing) -> String {
    let cells =
        pairing.units.iter().map(|index| pairing.columns[*index].class).zip(Row::new(unit, 0, 0).packed_cells());
    total_name(total, &cells.map(|(class, packed)| class.text(unpack(packed, class))).collect::<Vec<_>>())
}

fn counts(group: &Group) -> impl Iterator<Item = (Kind, u64)> {
    Kind::ALL.iter().copied().zip(group.counts)
}

fn totals(group: &Group, pairing: &Pairing) -> Result<BTreeMap<String, Total>> {
    let total = |unit: &[u8], (name, index): &(String, usize), sums: &Sums| {
        let net = sums
            .sides
            .target
            .checked_sub(sums.sides.source)
            .ok_or(Error::Data(format!("the total of `{name}` has more than 38 digits")))?;
        let [source, target, net, gross] =
            [sums.sides.source, sums.sides.target, net, sums.gross].map(|units| amount(units, *index, pairing));
        Ok((name_in_unit(name, unit, pairing), Total { source, target, net, gross }))
    };
    let with_no_unit = pairing.units.is_empty().then_some((&[][..], &group.totals));
    let units = group.totals_by_unit.iter().map(|(unit, sums)| (unit.as_slice(), sums)).chain(with_no_unit);
    let each =
        units.flat_map(|(unit, sums)| pairing.totals.iter().zip(sums).map(move |(column, sums)| (unit, column, sums)));
    each.map(|(unit, column, sums)| total(unit, column, sums)).collect()
}

fn breakdowns(tally: &Tally, pairing: &Pairing) -> Result<(Vec<Breakdown>, Vec<String>)> {
    let mut breakdowns = Vec::new();
    let mut notes = Vec::new();
    for ((name, index), values) in pairing.dimensions.iter().zip(&tally.by_value) {
        let class = pairing.columns[*index].class;
        let mut groups: Vec<(Cell<'_>, &Group)> =
            values.iter().map(|(packed, group)| (unpack(packed, class), group)).collect();
        groups.sort_unstable_by_key(|(value, group)| (Reverse((group.counts.iter().sum::<u64>(), group.rows)), *value));
        if groups.len() > MAX_BREAKDOWNS {
            notes.push(format!(
                "`{name}` has {} values; the {MAX_BREAKDOWNS} with most differences are kept",
                groups.len()
            ));
        }
        for (value, group) in groups.into_iter().take(MAX_BREAKDOWNS) {
            breakdowns.push(Breakdown {
                dimension: name.clone(),
                value: class.text(value),
                source_rows: group.rows.source,
                target_rows: group.rows.target,
                difference_count: group.counts.iter().sum(),
                counts: counts(group).filter(|(_, count)| *count > 0).collect::<Counts>(),
                totals: totals(group, pairing)?,
            });
        }
    }
    Ok((breakdowns, notes))
}
