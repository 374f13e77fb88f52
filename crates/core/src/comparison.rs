//! What one comparison of two sides finds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::meaning::Edition;
use crate::reading::Cost;
use crate::{Amount, EventTime, Rule, WallTime};

named_enum! {
    /// What differs. A duplicate outranks the rest, and the source's duplicate the target's.
    pub enum Kind {
        MissingInTarget = "missing_in_target",
        ExtraInTarget = "extra_in_target",
        ValueMismatch = "value_mismatch",
        DuplicateInSource = "duplicate_in_source",
        DuplicateInTarget = "duplicate_in_target",
        NullKey = "null_key",
    }
}

named_enum! {
    /// What the evidence says.
    pub enum Cause { Rejected = "rejected", OtherWindow = "other_window", Filtered = "filtered", Stale = "stale" }
}

/// A row's `version` column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowVersion {
    Time(WallTime),
    Number(i64),
}

impl RowVersion {
    /// `None` when one is a time and the other a number.
    pub fn compare(self, other: Self) -> Option<std::cmp::Ordering> {
        match (self, other) {
            (Self::Time(a), Self::Time(b)) => Some(a.cmp(&b)),
            (Self::Number(a), Self::Number(b)) => Some(a.cmp(&b)),
            _ => None,
        }
    }
}

/// One side's row for a differing key. Where the side has several, it is the same one in every run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenRow {
    /// Of the compared values and the version: it changes when the row does.
    pub digest: u64,
    pub version: Option<RowVersion>,
    /// A JSON object. Absent past the run's cap on samples.
    pub json: Option<String>,
}

/// A key that differs in one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub key: Option<String>,
    pub kind: Kind,
    pub event_time: Option<EventTime>,
    /// The columns of a value mismatch.
    pub columns: Vec<String>,
    /// For each of those, a digest of both values.
    pub value_pairs: Vec<u64>,
    pub source_count: u64,
    pub target_count: u64,
    pub source: Option<SeenRow>,
    pub target: Option<SeenRow>,
    /// By the rule's `dimensions`, from the source's row if there is one.
    pub dimensions: Vec<Option<String>>,
    /// By the rule's `totals`: how far this key's two sides are apart.
    pub amounts: Vec<Amount>,
    /// Under `totals_by`, this takes the place of `amounts`. Its keys are from [`total_name`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub amounts_by_unit: BTreeMap<String, Amount>,
    /// Of a repeated key, a digest of the rows other than `source` and `target`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_copies: Option<u64>,
    pub cause: Option<Cause>,
    pub evidence: Option<String>,
    pub source_partition: Option<String>,
    pub source_offset: Option<i64>,
}

impl Finding {
    pub fn new(key: Option<String>, kind: Kind) -> Self {
        Self {
            key,
            kind,
            event_time: None,
            columns: Vec::new(),
            value_pairs: Vec::new(),
            source_count: 0,
            target_count: 0,
            source: None,
            target: None,
            dimensions: Vec::new(),
            amounts: Vec::new(),
            amounts_by_unit: BTreeMap::new(),
            other_copies: None,
            cause: None,
            evidence: None,
            source_partition: None,
            source_offset: None,
        }
    }

    /// How far this key's two sides are apart, by the names that the totals have.
    pub fn named_amounts<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = (String, Amount)> + 'a {
        let named = rule.totals.iter().zip(&self.amounts).chain(&self.amounts_by_unit);
        named.map(|(name, amount)| (name.clone(), *amount))
    }

    /// How the source's `version` compares with the target's.
    pub fn version_order(&self) -> Option<std::cmp::Ordering> {
        self.source.as_ref()?.version?.compare(self.target.as_ref()?.version?)
    }

    /// Whether a row is absent with nothing to show that the target has it elsewhere, so that it is late or lost.
    pub fn awaits_landing(&self) -> bool {
        self.kind == Kind::MissingInTarget && !matches!(self.cause, Some(Cause::OtherWindow | Cause::Filtered))
    }
}

/// The name of a column's total in one unit, such as `amount (EUR)`. `unit` has the values of the `totals_by` columns. Any but a
/// plain word is quoted, so that no two units share a name.
pub fn total_name(column: &str, unit: &[Option<String>]) -> String {
    let part = |value: &Option<String>| match value {
        None => "NULL".to_owned(),
        Some(text) if !text.is_empty() && text != "NULL" && text.chars().all(char::is_alphanumeric) => text.clone(),
        Some(text) => format!("{text:?}"),
    };
    match unit {
        [] => column.to_owned(),
        _ => format!("{column} ({})", unit.iter().map(part).collect::<Vec<_>>().join(", ")),
    }
}

pub type Counts = BTreeMap<Kind, u64>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    pub source: Amount,
    pub target: Amount,
    /// Target minus source.
    pub net: Amount,
    /// The sum of each key's absolute difference: unlike `net`, errors do not cancel.
    pub gross: Amount,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breakdown {
    pub dimension: String,
    pub value: Option<String>,
    pub source_rows: u64,
    pub target_rows: u64,
    pub difference_count: u64,
    pub counts: Counts,
    pub totals: BTreeMap<String, Total>,
}

/// A finished comparison, without its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison {
    pub source_rows: u64,
    pub target_rows: u64,
    pub difference_count: u64,
    pub counts: Counts,
    pub totals: BTreeMap<String, Total>,
    /// Rows that break each assertion, by `side.name`.
    pub assertions: BTreeMap<String, u64>,
    pub notes: Vec<String>,
    /// Of the target's keys and compared values, in any order.
    pub target_digest: u64,
    /// Of the source's keys alone.
    pub source_key_digest: u64,
    /// The columns that were compared as hashes. Digests are of what was compared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masked: Vec<String>,
    #[serde(default)]
    pub edition: Edition,
}

impl Comparison {
    pub fn broken_assertions(&self) -> impl Iterator<Item = (&String, u64)> {
        self.assertions.iter().map(|(name, rows)| (name, *rows)).filter(|(_, rows)| *rows > 0)
    }

    pub fn agrees(&self) -> bool {
        self.difference_count == 0 && self.broken_assertions().next().is_none()
    }
}

/// One side as a run read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataVersion {
    /// For people, such as `snapshot 12`.
    pub label: String,
    pub snapshot_id: Option<i64>,
    /// When that snapshot was committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_at: Option<WallTime>,
    pub kept: Option<Kept>,
    /// For a tag, whose rows are the table's own: the SQL that masked them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masked_by: Option<String>,
    #[serde(default, skip_serializing_if = "LeftOut::is_nothing")]
    pub left_out: LeftOut,
    /// The rows are an earlier run's, with the changes that were seen since. The snapshot may have others that were not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_light: bool,
    /// The tag that retained these rows, before they were saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_tag: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
}

/// The columns that a table had, and that a run's rows lack. The gate needs these so as never to serve them as NULL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeftOut {
    /// The side's `keep` does not ask for these, or the account may not read them.
    pub not_kept: Vec<String>,
    /// These were to be kept, but a value could not be read.
    pub unreadable: Vec<String>,
    /// The table has still other columns, whose names the system hides from the account.
    pub has_hidden: bool,
}

impl LeftOut {
    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    pub fn contains(&self, column: &str) -> bool {
        self.not_kept.iter().chain(&self.unreadable).any(|name| name == column)
    }
}

/// How a data version outlasts changes to its table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kept {
    /// The system itself retains the version, under this name. Only release 0.1.0 kept a run's rows in this way.
    Tag { name: String },
    /// The rows were written to one file.
    Saved(SavedPart),
    /// There were so many that several threads or workers each wrote some.
    Parts(Vec<SavedPart>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedPart {
    /// Relative to the data folder, or to a shared ledger's storage.
    pub file: String,
    pub bytes: u64,
    pub sha256: String,
}

impl Kept {
    pub fn files(&self) -> &[SavedPart] {
        match self {
            Self::Tag { .. } => &[],
            Self::Saved(file) => std::slice::from_ref(file),
            Self::Parts(parts) => parts,
        }
    }
}

/// A connector's error for a value that it cannot read. It names the column, so that a run which does not need that column
/// can go on without it.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct UnreadableValue {
    pub column: String,
    pub message: String,
}
