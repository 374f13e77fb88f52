//! Proposes a check's columns from their names, their types and a sample of their values.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use tieout_core::PerSide;
use tieout_server::{Error, Result};

const MAX_DIMENSION_VALUES: usize = 20;
/// Parts of names, the likeliest first.
const BUSINESS_TIME: [&str; 5] = ["paid", "event", "occur", "order", "creat"];
const VERSION: [&str; 3] = ["updat", "modif", "version"];
const BOOKKEEPING: [&str; 6] = ["etl", "load", "ingest", "sync", "insert", "written"];

pub struct Sample(Vec<Column>);

struct Column {
    name: String,
    data_type: DataType,
    values: Vec<Option<String>>,
}

pub struct Proposal {
    pub key: Vec<String>,
    pub compare: Vec<String>,
    pub totals: Vec<String>,
    pub dimensions: Vec<String>,
    pub sides: PerSide<SideProposal>,
}

pub struct SideProposal {
    pub time: String,
    pub version: Option<String>,
    pub has_local_times: bool,
}

impl Sample {
    pub fn new(schema: &Schema, batches: &[RecordBatch]) -> Result<Self> {
        let mut columns = Vec::new();
        for (index, field) in schema.fields().iter().enumerate() {
            let values =
                batches.iter().map(|batch| tieout_engine::texts(batch.column(index))).collect::<Result<Vec<_>, _>>()?;
            columns.push(Column {
                name: field.name().clone(),
                data_type: field.data_type().clone(),
                values: values.concat(),
            });
        }
        Ok(Self(columns))
    }

    fn named(&self, name: &str) -> Option<&Column> {
        let fold = |name: &str| name.to_lowercase().replace(' ', "_");
        self.0.iter().find(|column| fold(&column.name) == fold(name))
    }

    /// The same column as the other side's is preferred, or rows would fall into different windows.
    fn propose(&self, other: &Self, side: &str) -> Result<SideProposal> {
        let rank = |column: &&Column| {
            let is_afterthought = column.rank(&VERSION).is_some() || column.rank(&BOOKKEEPING).is_some();
            let is_date = !matches!(column.data_type, DataType::Timestamp(..));
            (
                is_afterthought,
                other.named(&column.name).is_none(),
                is_date,
                column.rank(&BUSINESS_TIME).unwrap_or(usize::MAX),
                column.name.to_lowercase(),
            )
        };
        let time = self.0.iter().filter(|column| column.is_time()).min_by_key(rank);
        let time =
            time.ok_or(Error::Invalid(format!("the {side} has no timestamp or date column to cut windows by")))?;
        let is_version =
            |column: &&Column| (column.is_time() || column.data_type.is_integer()) && column.rank(&VERSION).is_some();
        let version = self.0.iter().filter(is_version).find(|column| column.name != time.name);
        let meets_a_zone =
            |column: &&Column| other.named(&column.name).is_some_and(|twin| twin.is_time() && !twin.is_local_time());
        let has_local_times =
            self.0.iter().filter(meets_a_zone).chain([time]).chain(version).any(Column::is_local_time);
        Ok(SideProposal {
            time: time.name.clone(),
            version: version.map(|column| column.name.clone()),
            has_local_times,
        })
    }
}

impl Column {
    fn rank(&self, parts: &[&str]) -> Option<usize> {
        parts.iter().position(|part| self.name.to_lowercase().contains(part))
    }

    fn is_time(&self) -> bool {
        matches!(self.data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
    }

    fn is_local_time(&self) -> bool {
        self.is_time() && !matches!(self.data_type, DataType::Timestamp(_, Some(_)))
    }

    fn is_amount(&self) -> bool {
        matches!(self.data_type, DataType::Decimal128(_, 1..))
    }

    fn is_named_like_a_key(&self) -> bool {
        ["id", "key", "no", "number", "ref"].iter().any(|ending| self.name.to_lowercase().ends_with(ending))
    }
}

/// The share of rows that the columns tell apart. The data may have a few duplicates: that is what the check is for.
fn uniqueness(columns: &[&Column]) -> f64 {
    let rows = columns[0].values.len();
    let keys = (0..rows)
        .filter_map(|row| columns.iter().map(|column| column.values[row].as_ref()).collect::<Option<Vec<_>>>());
    if rows == 0 { 1.0 } else { keys.collect::<HashSet<_>>().len() as f64 / rows as f64 }
}

impl Proposal {
    pub fn new(PerSide { source, target }: PerSide<Sample>) -> Result<Self> {
        let shared: Vec<_> = source
            .0
            .iter()
            .filter(|column| {
                target.named(&column.name).is_some() && !(column.is_time() && column.rank(&BOOKKEEPING).is_some())
            })
            .collect();
        let mut candidates: Vec<_> = shared
            .iter()
            .copied()
            .filter(|column| !column.is_time() && !column.is_amount() && !column.data_type.is_floating())
            .collect();
        candidates.sort_by_key(|column| !column.is_named_like_a_key());
        candidates.truncate(12);
        let pairs = candidates
            .iter()
            .enumerate()
            .flat_map(|(at, first)| candidates[at + 1..].iter().map(|second| vec![*first, *second]));
        let key =
            candidates.iter().map(|column| vec![*column]).chain(pairs).find(|columns| uniqueness(columns) >= 0.99);
        let key = key.ok_or(Error::Invalid(
            "no column or pair of columns that both sides have tells the source's rows apart".into(),
        ))?;

        let values = || shared.iter().copied().filter(|column| !key.iter().any(|part| part.name == column.name));
        let is_exact_on_both = |column: &&Column| {
            column.is_amount()
                && target
                    .named(&column.name)
                    .is_some_and(|twin| twin.data_type.is_numeric() && !twin.data_type.is_floating())
        };
        let is_dimension = |column: &&Column| {
            let distinct = column.values.iter().collect::<HashSet<_>>().len();
            column.data_type.is_string() && distinct <= MAX_DIMENSION_VALUES && distinct * 2 <= column.values.len()
        };
        let name = |column: &Column| column.name.clone();
        Ok(Self {
            compare: values().map(name).collect(),
            totals: values().filter(is_exact_on_both).map(name).collect(),
            dimensions: values().filter(is_dimension).take(2).map(name).collect(),
            sides: PerSide::new(source.propose(&target, "source")?, target.propose(&source, "target")?),
            key: key.iter().copied().map(name).collect(),
        })
    }
}
