//! Pairs the two sides' columns, and gives the SQL that brings each side into their shared shape.

use arrow::datatypes::SchemaRef;
use tieout_core::rule::{Sample, Tolerance};
use tieout_core::{Amount, PerSide, Rule, SideName, unknown_name};

use crate::cell::{Cell, Class, float_of, per_second};
use crate::session::INPUT;
use crate::side::{SideQuery, find_name, micros};
use crate::types::{Term, reconcile, scale_of};
use crate::{Engine, Error, MaskedColumns, Result, Table, sql};

const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

/// How unequal values may still agree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnTolerance {
    None,
    /// In the column's own units.
    Within(i128),
    WithinFloat(Amount),
    Text {
        trims: bool,
        ignores_case: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub class: Class,
    pub tolerance: ColumnTolerance,
    /// An expression over the side's rows.
    pub sql: PerSide<String>,
}

/// The shape that both sides are brought into. Its columns are the keys, the compared values, what is only shown, and
/// what is only carried, in that order; then each side's assertions, as counts of rows that break them.
#[derive(Clone, Debug)]
pub struct Pairing {
    pub(crate) columns: Vec<Column>,
    pub(crate) keys_end: usize,
    pub(crate) values_end: usize,
    pub(crate) shown_end: usize,
    /// By the rule's name for each, in the rule's order.
    pub(crate) totals: Vec<(String, usize)>,
    pub(crate) dimensions: Vec<(String, usize)>,
    pub(crate) time: Option<usize>,
    pub(crate) version: Option<usize>,
    pub(crate) offset: Option<usize>,
    pub(crate) version_is_time: PerSide<bool>,
    pub(crate) assertions: PerSide<Vec<(String, String)>>,
    pub(crate) notes: Vec<String>,
    pub(crate) masked: Vec<String>,
    /// What a rule with no `compare` has found on both sides. A side with no rows may have no known columns, and shares none.
    pub shared: Vec<String>,
    /// The columns that are not compared because only one side has them.
    pub alone: PerSide<Vec<String>>,
    group_by: Vec<String>,
    sample: Option<Sample>,
}

impl Engine {
    pub fn pair(&self, rule: &Rule, schemas: PerSide<SchemaRef>) -> Result<Pairing> {
        let sides = SideQuery::both(self, rule, &schemas)?;
        let mut pairing = Pairing {
            columns: Vec::new(),
            keys_end: 0,
            values_end: 0,
            shown_end: 0,
            totals: Vec::new(),
            dimensions: Vec::new(),
            time: None,
            version: None,
            offset: None,
            version_is_time: PerSide::default(),
            assertions: Default::default(),
            notes: Vec::new(),
            masked: Vec::new(),
            shared: Vec::new(),
            alone: PerSide::default(),
            group_by: Vec::new(),
            sample: rule.sample,
        };
        for name in &rule.key {
            pairing.add(&sides, name, "key")?;
        }
        pairing.keys_end = pairing.columns.len();
        pairing.add_values(rule, &sides)?;
        pairing.values_end = pairing.columns.len();
        if pairing.values_end == pairing.keys_end {
            pairing.notes.push("only the keys are compared".into());
        }
        pairing.apply_tolerances(rule)?;
        pairing.add_dimensions(rule, &sides)?;
        pairing.shown_end = pairing.columns.len();
        pairing.add_carried(&sides)?;
        for name in &rule.source.group_by {
            pairing.group_by.push(sides.source.column(name, &format!("source.group_by.{name}"))?.sql);
        }
        Ok(pairing)
    }

    /// Those of a side's `rows` that are in the rule's `sample`.
    pub async fn sampled(&self, pairing: &Pairing, side: SideName, rows: Table) -> Result<Table> {
        let Some(condition) = pairing.sample_sql(side) else { return Ok(rows) };
        Ok(self.query(rows, &format!("SELECT * FROM {INPUT} WHERE {condition}")).await?.into_view())
    }
}

impl Pairing {
    fn position(&self, name: &str, is_exact: bool) -> Option<usize> {
        let found = find_name(name, self.columns.iter().map(|column| column.name.as_str())).ok()??;
        self.columns.iter().position(|column| column.name == found && (!is_exact || found == name))
    }

    /// Adds a column that both sides must have, unless the shape has it under this or another spelling.
    fn add(&mut self, sides: &PerSide<SideQuery<'_>>, name: &str, list: &str) -> Result<usize> {
        let setting = format!("{list}.{name}");
        self.add_terms(name, PerSide::try_from_fn(|side| sides[side].column(name, &setting))?, &setting)
    }

    fn add_terms(&mut self, name: &str, terms: PerSide<Term>, setting: &str) -> Result<usize> {
        let reconciled = reconcile(name, &terms).map_err(|why| Error::rule(setting, why))?;
        let same = self.position(name, false).filter(|index| self.columns[*index].sql == reconciled.sql);
        if let Some(index) = self.position(name, true).or(same) {
            return Ok(index);
        }
        self.notes.extend(reconciled.note);
        self.columns.push(Column {
            name: name.to_owned(),
            class: reconciled.class,
            tolerance: ColumnTolerance::None,
            sql: reconciled.sql,
        });
        Ok(self.columns.len() - 1)
    }

    fn add_values(&mut self, rule: &Rule, sides: &PerSide<SideQuery<'_>>) -> Result<()> {
        let shared = if rule.compare.is_none() { self.shared_columns(sides)? } else { Vec::new() };
        if !sides.iter().any(SideQuery::has_unknown_columns) {
            self.shared.clone_from(&shared);
        }
        for name in rule.compare.as_ref().unwrap_or(&shared) {
            self.add(sides, name, "compare")?;
        }
        self.note_unpaired(sides);
        for name in &rule.totals {
            let index = self.add(sides, name, "totals")?;
            let is_empty =
                |side: &SideQuery<'_>| side.column(name, "totals").is_ok_and(|term| term.data_type.is_null());
            if sides.iter().all(is_empty) {
                let column = &mut self.columns[index];
                column.class = Class::Integer;
                column.sql = PerSide::from_fn(|_| "CAST(NULL AS BIGINT)".into());
            }
            if !matches!(self.columns[index].class, Class::Integer | Class::Decimal { .. }) {
                let culprit = |side: &SideQuery<'_>| {
                    Some(format!(": the {} has `{}`", side.name, side.column(name, "totals").ok()?.not_a_number?))
                };
                let culprit = sides.iter().find_map(culprit).unwrap_or_default();
                let why =
                    format!("`{name}` is not an integer or a decimal on both sides, so it has no exact total{culprit}");
                return Err(Error::rule(&format!("totals.{name}"), why));
            }
            self.totals.push((name.clone(), index));
        }
        Ok(())
    }

    /// Every column that both sides have.
    fn shared_columns(&self, sides: &PerSide<SideQuery<'_>>) -> Result<Vec<String>> {
        let offered = comparable(sides);
        let mut shared = Vec::new();
        for name in &offered.source {
            let twin = find_name(name, offered.target.iter().copied()).map_err(|why| Error::rule("compare", why))?;
            let Some(twin) = twin else { continue };
            find_name(twin, offered.source.iter().copied()).map_err(|why| Error::rule("compare", why))?;
            shared.push((*name).to_owned());
        }
        let unpaired = self.unpaired(sides);
        if unpaired.iter().all(|names| !names.is_empty())
            && shared.iter().all(|name| self.position(name, false).is_some())
        {
            let PerSide { source, target } = unpaired.map(|names| names.join(", "));
            let why = format!(
                "the sides share only the key: the source has {source}, and the target {target}; give the columns to `compare` one name"
            );
            return Err(Error::rule("compare", why));
        }
        Ok(shared)
    }

    /// For each side, the columns that it alone has, and that the shape lacks so far.
    fn unpaired<'a>(&self, sides: &'a PerSide<SideQuery<'_>>) -> PerSide<Vec<&'a str>> {
        let offered = comparable(sides);
        PerSide::from_fn(|side| {
            let is_alone = |name: &&str| matches!(find_name(name, offered[side.other()].iter().copied()), Ok(None));
            offered[side].iter().copied().filter(is_alone).filter(|name| self.position(name, false).is_none()).collect()
        })
    }

    fn note_unpaired(&mut self, sides: &PerSide<SideQuery<'_>>) {
        for (query, alone) in sides.iter().zip(self.unpaired(sides).iter()) {
            let side = query.name;
            let absent = Vec::from_iter(query.absent_names());
            self.alone[side] = alone.iter().map(|name| (*name).to_owned()).collect();
            if !alone.is_empty() {
                self.notes.push(format!("not compared, as only the {side} has them: {}", alone.join(", ")));
            }
            if !absent.is_empty() {
                self.notes.push(format!("read as NULL, as no item of the {side} has them: {}", absent.join(", ")));
            }
        }
    }

    fn apply_tolerances(&mut self, rule: &Rule) -> Result<()> {
        let compared = |pairing: &Self, list: &str, name: &str| {
            let names = pairing.columns.iter().map(|column| column.name.as_str());
            let unknown = || Error::rule(&format!("{list}.{name}"), unknown_name("compared column", name, names));
            pairing.position(name, false).ok_or_else(unknown)
        };
        for (name, tolerance) in &rule.tolerance {
            let index = compared(self, "tolerance", name)?;
            let fitted = within(self.columns[index].class, *tolerance).filter(|_| index >= self.keys_end);
            let why = format!(
                "`{name}` cannot have a tolerance of {tolerance}: an amount is for numbers, a duration for times, and a key has none"
            );
            self.columns[index].tolerance = fitted.ok_or(Error::rule(&format!("tolerance.{name}"), why))?;
        }
        for (list, names) in [("trim", &rule.trim), ("ignore_case", &rule.ignore_case)] {
            for name in names {
                let index = compared(self, list, name)?;
                // A text file's column of digits is text all the same, with nothing to trim or fold.
                if self.columns[index].class == Class::Text {
                    let is_listed =
                        |names: &[String]| names.iter().any(|name| self.position(name, false) == Some(index));
                    self.columns[index].tolerance = ColumnTolerance::Text {
                        trims: is_listed(&rule.trim),
                        ignores_case: is_listed(&rule.ignore_case),
                    };
                }
            }
        }
        for key in &mut self.columns[..self.keys_end] {
            let tolerance = std::mem::replace(&mut key.tolerance, ColumnTolerance::None);
            key.sql = key.sql.as_ref().map(|sql| tolerance.fold(sql));
        }
        Ok(())
    }

    fn add_dimensions(&mut self, rule: &Rule, sides: &PerSide<SideQuery<'_>>) -> Result<()> {
        for name in &rule.dimensions {
            let setting = format!("dimensions.{name}");
            let index = match (
                self.position(name, false),
                sides.source.find(name, &setting)?,
                sides.target.find(name, &setting)?,
            ) {
                (Some(index), ..) => index,
                (None, source, target) if source.is_some() != target.is_some() => {
                    let side = if source.is_some() { SideName::Target } else { SideName::Source };
                    self.notes.push(format!("the {side} has no `{name}`, so its rows are broken down under NULL"));
                    self.add_terms(
                        name,
                        PerSide { source, target }.map(|term| term.unwrap_or_else(Term::null)),
                        &setting,
                    )?
                }
                _ => self.add(sides, name, "dimensions")?,
            };
            self.dimensions.push((name.clone(), index));
        }
        Ok(())
    }

    fn add_carried(&mut self, sides: &PerSide<SideQuery<'_>>) -> Result<()> {
        let [mut time, mut version, mut offset]: [PerSide<Option<String>>; 3] = Default::default();
        for query in sides.iter() {
            let side = query.name;
            let of_group =
                |function: &str, sql: String| if query.is_grouped() { format!("{function}({sql})") } else { sql };
            let integer = |term: &Term| format!("CAST({} AS BIGINT)", term.sql);
            time[side] = query.time()?.map(|term| of_group("min", micros(&term)));
            if let Some((term, is_time)) = query.version()? {
                self.version_is_time[side] = is_time;
                version[side] = Some(of_group("max", if is_time { micros(&term) } else { integer(&term) }));
            }
            if let Some(name) = &query.side.offset {
                offset[side] = Some(of_group("min", integer(&query.column(name, &query.setting("offset"))?)));
            }
            if let Some(name) = &query.side.written_at {
                query.instant(name, "written_at")?;
            }
            for (name, text) in &query.side.assertions {
                let setting = format!("assert.{name}");
                let condition =
                    query.carried(&setting).map_or_else(|| query.condition(text, &query.setting(&setting)), Ok)?;
                let broken = of_group("sum", format!("CASE WHEN {condition} THEN 0 ELSE 1 END"));
                self.assertions[side].push((format!("{}.{name}", query.name), broken));
            }
        }
        let mut carry = |name: &str, sql: PerSide<Option<String>>| {
            let is_carried = sql.iter().any(Option::is_some);
            is_carried.then(|| {
                let sql = sql.map(|sql| sql.unwrap_or("CAST(NULL AS BIGINT)".into()));
                self.columns.push(Column {
                    name: format!("_tieout_{name}"),
                    class: Class::Integer,
                    tolerance: ColumnTolerance::None,
                    sql,
                });
                self.columns.len() - 1
            })
        };
        self.time = carry("time", time);
        self.version = carry("version", version);
        self.offset = carry("offset", offset);
        Ok(())
    }

    /// Masked rows no longer show which types were reconciled, so their pairing takes the notes of the rows as they were.
    pub fn masked_from(self, unmasked: &Self, masked_columns: &MaskedColumns) -> Self {
        let names = self.compared_names().into_iter();
        Self {
            notes: unmasked.notes.clone(),
            masked: names.filter(|name| masked_columns.has_name(name)).collect(),
            ..self
        }
    }

    pub(crate) fn key_sql(&self, side: SideName) -> String {
        sql::list(self.columns[..self.keys_end].iter().map(|key| key.sql[side].clone()))
    }

    /// The condition on a side's rows that are in the rule's `sample`, if it has one.
    fn sample_sql(&self, side: SideName) -> Option<String> {
        self.sample.map(|Sample(parts)| format!("tieout_sample({}) < {parts}", self.key_sql(side)))
    }

    /// The key's columns, and then those that are compared.
    fn compared_names(&self) -> Vec<String> {
        self.columns[..self.values_end].iter().map(|column| column.name.clone()).collect()
    }

    /// The shape of `rows`, a relation with that side's rows: its first `width` columns, and its assertions if that is all.
    pub(crate) fn shape_sql(&self, side: SideName, rows: &str, width: usize) -> String {
        let columns = self.columns[..width]
            .iter()
            .map(|column| format!("{} AS {}", column.sql[side], sql::identifier(&column.name)));
        let assertions = self.assertions[side].iter().enumerate().filter(|_| width == self.columns.len());
        let assertions = assertions.map(|(index, (_, broken))| format!("{broken} AS _tieout_assertion_{index}"));
        let mut shape = format!("SELECT {} FROM {rows}", sql::list(columns.chain(assertions)));
        if let Some(condition) = self.sample_sql(side) {
            shape += &format!(" WHERE {condition}");
        }
        if side == SideName::Source && !self.group_by.is_empty() {
            shape += &format!(" GROUP BY {}", sql::list(self.group_by.clone()));
        }
        shape
    }
}

/// Each side's columns, but for those that describe a row's journey rather than the row.
fn comparable<'a>(sides: &'a PerSide<SideQuery<'_>>) -> PerSide<Vec<&'a str>> {
    let mut journey: Vec<&str> = Vec::new();
    for side in sides.iter().map(|query| query.side) {
        journey.extend(side.written_at.iter().chain(&side.offset).map(String::as_str));
        let log = side.changelog.iter().flat_map(|log| [&log.order, &log.operation].into_iter().chain(&log.event_id));
        journey.extend(log.map(String::as_str));
    }
    let mut offered = sides.as_ref().map(SideQuery::offered);
    for side in SideName::BOTH {
        if sides[side].has_unknown_columns() {
            offered[side] = offered[side.other()].clone();
        }
        offered[side].retain(|name| !matches!(find_name(name, journey.iter().copied()), Ok(Some(_))));
    }
    offered
}

fn within(class: Class, tolerance: Tolerance) -> Option<ColumnTolerance> {
    let rescale = |units: i128, per_whole: i128, of_column: i128| {
        Some(ColumnTolerance::Within(units.checked_mul(of_column)? / per_whole))
    };
    match (class, tolerance) {
        (Class::Float, Tolerance::Amount(amount)) => Some(ColumnTolerance::WithinFloat(amount)),
        (Class::Integer | Class::Decimal { .. }, Tolerance::Amount(Amount { units, scale })) => {
            rescale(units, 10_i128.pow(scale.into()), 10_i128.pow(scale_of(class).into()))
        }
        (Class::Timestamp { unit, .. }, Tolerance::Time(duration)) => {
            rescale(duration.0.into(), 1_000_000, per_second(unit).into())
        }
        (Class::Date, Tolerance::Time(duration)) => rescale(duration.0.into(), 86_400_000_000, 1),
        // Neither side has a value, or one has values that are not numbers: those that differ at all are reported.
        (Class::Text, _) => Some(ColumnTolerance::None),
        _ => None,
    }
}

impl ColumnTolerance {
    pub fn fold(self, sql: &str) -> String {
        let Self::Text { trims, ignores_case } = self else { return sql.to_owned() };
        let trimmed =
            if trims { format!("btrim({sql}, concat(' ', chr(9), chr(13), chr(10)))") } else { sql.to_owned() };
        if ignores_case { format!("lower({trimmed})") } else { trimmed }
    }
}

/// The two definitions of agreement, side by side. Property tests hold them equal.
impl Column {
    pub fn agrees_sql(&self, a: &str, b: &str) -> String {
        let equal = format!("({} IS NOT DISTINCT FROM {})", self.tolerance.fold(a), self.tolerance.fold(b));
        let is_near = match self.tolerance {
            ColumnTolerance::Within(units) => {
                let scale = scale_of(self.class);
                let number = |sql: &str| match self.class {
                    Class::Decimal { .. } => format!("CAST({sql} AS DECIMAL(38, {scale}))"),
                    _ => format!("CAST(CAST({sql} AS BIGINT) AS DECIMAL(38, 0))"),
                };
                format!(
                    "abs({} - {}) <= CAST('{}' AS DECIMAL(38, {scale}))",
                    number(a),
                    number(b),
                    Amount { units, scale }
                )
            }
            ColumnTolerance::WithinFloat(amount) => format!("abs({a} - {b}) <= CAST('{amount}' AS DOUBLE)"),
            ColumnTolerance::None | ColumnTolerance::Text { .. } => return equal,
        };
        format!("({equal} OR coalesce({is_near}, FALSE))")
    }

    pub fn agrees(&self, a: Cell<'_>, b: Cell<'_>) -> bool {
        match (self.tolerance, a, b) {
            _ if a == b => true,
            (ColumnTolerance::Within(units), Cell::Number(a), Cell::Number(b)) => a.abs_diff(b) <= units.unsigned_abs(),
            (ColumnTolerance::WithinFloat(amount), Cell::Number(a), Cell::Number(b)) => {
                amount.to_string().parse().is_ok_and(|limit: f64| (float_of(a) - float_of(b)).abs() <= limit)
            }
            (ColumnTolerance::Text { trims, ignores_case }, Cell::Bytes(a), Cell::Bytes(b)) => {
                let [a, b] = [a, b].map(String::from_utf8_lossy);
                let [a, b] = [&a, &b].map(|text| if trims { text.trim_matches(BLANKS) } else { text });
                a == b || ignores_case && a.to_lowercase() == b.to_lowercase()
            }
            _ => false,
        }
    }
}
