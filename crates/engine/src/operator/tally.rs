//! Counts and sums, for the whole comparison and for each value of each dimension.

use datafusion::common::{Result, exec_datafusion_err};
use hashbrown::HashMap;
use tieout_core::comparison::Kind;
use tieout_core::{PerSide, SideName};

use super::packed::Row;
use crate::Pairing;

const MAX_DIMENSION_VALUES: usize = 200_000;
const MAX_UNITS: usize = 1_000;

/// In the units of the total's column.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Sums {
    pub sides: PerSide<i128>,
    pub gross: i128,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Group {
    pub rows: PerSide<u64>,
    /// By `Kind`, in its order.
    pub counts: [u64; Kind::ALL.len()],
    pub totals: Vec<Sums>,
    /// Under `totals_by`, these take the place of `totals`. A unit is its columns' packed cells.
    pub totals_by_unit: ByCells<Vec<Sums>>,
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    pub all: Group,
    /// For each dimension, by packed value.
    pub by_value: Vec<ByCells<Group>>,
    pub assertions: PerSide<Vec<u64>>,
    /// Of the source's keys, and of the target's keys and values.
    pub digests: PerSide<u64>,
}

/// By packed cells. As JSON it is a list of pairs, since its keys are not text.
#[derive(Clone, Debug)]
pub struct ByCells<T>(HashMap<Vec<u8>, T>);

impl<T> Default for ByCells<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> std::ops::Deref for ByCells<T> {
    type Target = HashMap<Vec<u8>, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: serde::Serialize> serde::Serialize for ByCells<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de, T: serde::Deserialize<'de>> serde::Deserialize<'de> for ByCells<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Vec::deserialize(deserializer)?.into_iter().collect()))
    }
}

pub fn add(sum: &mut i128, term: i128) -> Result<()> {
    *sum = sum.checked_add(term).ok_or_else(|| exec_datafusion_err!("a total has more than 38 digits"))?;
    Ok(())
}

impl Group {
    fn new(totals: usize) -> Self {
        let (rows, counts, totals_by_unit) = Default::default();
        Self { rows, counts, totals: vec![Sums::default(); totals], totals_by_unit }
    }

    /// `unit` is empty for a rule with no `totals_by`.
    #[inline]
    pub fn sums_in(&mut self, unit: &[u8]) -> &mut [Sums] {
        if unit.is_empty() {
            return &mut self.totals;
        }
        self.totals_by_unit.0.entry_ref(unit).or_insert_with(|| vec![Sums::default(); self.totals.len()])
    }

    fn merge(&mut self, other: &Self) -> Result<()> {
        self.rows = PerSide::from_fn(|side| self.rows[side] + other.rows[side]);
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        let by_unit = other.totals_by_unit.iter().map(|(unit, sums)| (unit.as_slice(), sums));
        for (unit, others) in by_unit.chain([(&[][..], &other.totals)]) {
            for (sums, more) in self.sums_in(unit).iter_mut().zip(others) {
                add(&mut sums.sides.source, more.sides.source)?;
                add(&mut sums.sides.target, more.sides.target)?;
                add(&mut sums.gross, more.gross)?;
            }
        }
        Ok(())
    }
}

impl Tally {
    pub fn new(pairing: &Pairing) -> Self {
        Self {
            all: Group::new(pairing.totals.len()),
            by_value: vec![ByCells::default(); pairing.dimensions.len()],
            assertions: pairing.assertions.as_ref().map(|assertions| vec![0; assertions.len()]),
            digests: PerSide::default(),
        }
    }

    #[inline]
    pub fn group(&mut self, dimension: usize, packed: &[u8]) -> &mut Group {
        let totals = self.all.totals.len();
        self.by_value[dimension].0.entry_ref(packed).or_insert_with(|| Group::new(totals))
    }

    /// Adds a row's amounts to the totals of its unit: those of the whole side, and those of each of its dimensions' values.
    pub fn add_in_unit(&mut self, row: Row<'_>, side: SideName, unit: &[u8], pairing: &Pairing) -> Result<()> {
        let add_to = |group: &mut Group| {
            let mut totals = group.sums_in(unit).iter_mut().zip(&pairing.totals);
            totals
                .try_for_each(|(sums, (_, index))| add(&mut sums.sides[side], row.number(*index, pairing).unwrap_or(0)))
        };
        add_to(&mut self.all)?;
        for (dimension, (_, index)) in pairing.dimensions.iter().enumerate() {
            add_to(self.group(dimension, row.packed_cells().nth(*index).unwrap_or_default()))?;
        }
        Ok(())
    }

    pub fn check_size(&self, pairing: &Pairing) -> Result<()> {
        if self.all.totals_by_unit.len() > MAX_UNITS {
            return Err(exec_datafusion_err!("`totals_by` has more than {MAX_UNITS} values, too many to be units"));
        }
        match self.by_value.iter().position(|values| values.len() > MAX_DIMENSION_VALUES) {
            Some(index) => Err(exec_datafusion_err!(
                "the dimension `{}` has more than {MAX_DIMENSION_VALUES} values, too many to break a result down by",
                pairing.dimensions[index].0
            )),
            None => Ok(()),
        }
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.all.merge(&other.all)?;
        for (dimension, values) in other.by_value.iter().enumerate() {
            values.iter().try_for_each(|(packed, group)| self.group(dimension, packed).merge(group))?;
        }
        let assertions =
            self.assertions.source.iter_mut().chain(&mut self.assertions.target).zip(other.assertions.iter().flatten());
        assertions.for_each(|(rows, more)| *rows += more);
        self.digests = PerSide::from_fn(|side| self.digests[side].wrapping_add(other.digests[side]));
        Ok(())
    }
}
