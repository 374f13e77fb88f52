//! Pairs the two sides' columns, and gives the SQL that brings each side into their shared shape.

use arrow::datatypes::SchemaRef;
use tieout_core::rule::Sample;
use tieout_core::{PerSide, Rule, SideName, unknown_name};

use crate::cell::Class;
use crate::session::INPUT;
use crate::side::{SideQuery, find_name, micros};
pub use crate::types::{Column, ColumnTolerance};
use crate::types::{Term, reconcile};
use crate::{Engine, Error, MaskedColumns, Result, Table, sql};

/// The shape that both sides are brought into. Its columns are the keys, the compared values, what is only shown, and
/// what is only carried, in that order; then each side's assertions, as counts of rows that break them.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Pairing {
    pub(crate) columns: Vec<Column>,
    pub(crate) keys_end: usize,
    pub(crate) values_end: usize,
    pub(crate) shown_end: usize,
    /// The shown columns from here on say where a row was found.
    pub(crate) whereabouts_start: usize,
    /// By the rule's name for each, in the rule's order.
    pub(crate) totals: Vec<(String, usize)>,
    /// The columns of `totals_by`. They are compared, as the same number in another unit is another amount.
    pub(crate) units: Vec<usize>,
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
            whereabouts_start: 0,
            totals: Vec::new(),
            units: Vec::new(),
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
        if rule.key.is_empty() {
            let parts = [("_tieout_row", Class::Text), ("_tieout_copy", Class::Integer)];
            pairing.columns.extend(parts.map(|(name, class)| Column::new(name, class, PerSide::default())));
        }
        pairing.keys_end = pairing.columns.len();
        pairing.add_values(rule, &sides)?;
        pairing.values_end = pairing.columns.len();
        if pairing.values_end == pairing.keys_end {
            pairing.notes.push("only the keys are compared".into());
        }
        pairing.apply_tolerances(rule)?;
        if rule.key.is_empty() {
            pairing.key_by_values();
        }
        pairing.add_dimensions(rule, &sides)?;
        pairing.whereabouts_start = pairing.columns.len();
        pairing.add_whereabouts(&sides)?;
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
        self.view(rows, &format!("SELECT * FROM {INPUT} WHERE {condition}")).await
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
        let same = self.position(name, false).filter(|index| self.columns[*index].sql_to_hash == reconciled.sql);
        if let Some(index) = self.position(name, true).or(same) {
            return Ok(index);
        }
        self.notes.extend(reconciled.note);
        let mut column = Column { measure: reconciled.measure, ..Column::new(name, reconciled.class, reconciled.sql) };
        let is_key = self.keys_end == 0;
        if let Some((class, sql, rounding)) = reconciled.unrounded.filter(|_| !is_key) {
            column = Column { class, sql, rounding: Some(rounding), ..column };
        }
        self.columns.push(column);
        Ok(self.columns.len() - 1)
    }

    /// With no key, the sides are multisets: a row is known by all of its values, and by which copy of them it is.
    fn key_by_values(&mut self) {
        for side in SideName::BOTH {
            let values =
                self.columns[self.keys_end..].iter().map(|column| column.tolerance.fold(&column.sql_to_hash[side]));
            let row = format!("tieout_row({})", sql::list(values));
            self.columns[1].sql[side] = format!("CAST(row_number() OVER (PARTITION BY {row}) AS BIGINT)");
            self.columns[0].sql[side] = row;
        }
    }

    pub(crate) fn is_keyless(&self) -> bool {
        self.columns[0].name == "_tieout_row"
    }

    fn add_values(&mut self, rule: &Rule, sides: &PerSide<SideQuery<'_>>) -> Result<()> {
        let shared = if rule.compare.is_none() { self.shared_columns(sides)? } else { Vec::new() };
        if !sides.iter().any(SideQuery::has_unknown_columns) {
            self.shared.clone_from(&shared);
        }
        for name in rule.compare.as_ref().unwrap_or(&shared) {
            self.add(sides, name, "compare")?;
        }
        let unpaired: Vec<_> = self.unpaired(sides).iter().flatten().copied().collect();
        if rule.key.is_empty() && rule.compare.is_none() && !unpaired.is_empty() {
            let why = format!(
                "whole rows cannot be compared, as only one side has {}; list `compare`, and give columns one name under `columns`",
                unpaired.join(", ")
            );
            return Err(Error::rule("compare", why));
        }
        for name in &rule.totals_by {
            let index = self.add(sides, name, "totals_by")?;
            self.units.push(index);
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
                    let cell = side.column(name, "totals").ok()?.not_a_number?;
                    Some(format!(
                        ": the {} has `{cell}`. If that is an amount, declare the column a decimal under `types`; if it stands for NULL, list it in `null_values`",
                        side.name
                    ))
                };
                let culprit = sides
                    .iter()
                    .find_map(culprit)
                    .unwrap_or(format!(
                        "; in a text file or a topic, declare it a decimal under `types`; elsewhere, cast it under `columns`, as \
                         CAST({name} AS DECIMAL(18, 2))"
                    ));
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
                "the sides share only the key: the source has {source}, and the target {target}; give the columns to compare one name under `columns`"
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
            let fitted = self.columns[index].within(*tolerance).filter(|_| index >= self.keys_end);
            let why = format!(
                "`{name}` cannot have a tolerance of {tolerance}: an amount is for numbers, a duration for times, and a key has none"
            );
            self.columns[index].tolerance = fitted.ok_or(Error::rule(&format!("tolerance.{name}"), why))?;
        }
        for (list, names) in [("trim", &rule.trim), ("ignore_case", &rule.ignore_case)] {
            for name in names {
                let index = compared(self, list, name)?;
                // A text file's column of digits is text all the same, with nothing to trim or fold.
                if self.columns[index].class == Class::Text
                    && !matches!(self.columns[index].tolerance, ColumnTolerance::Within(_))
                {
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

    fn add_whereabouts(&mut self, sides: &PerSide<SideQuery<'_>>) -> Result<()> {
        for name in sides.iter().filter(|side| !side.is_grouped()).flat_map(SideQuery::whereabouts) {
            let term =
                |side: SideName| match sides[side].whereabouts().any(|own| own == name) && !sides[side].is_grouped() {
                    true => sides[side].stored_term(name),
                    false => Ok(Term::null()),
                };
            if self.position(name, false).is_none() {
                self.add_terms(name, PerSide::try_from_fn(term)?, "table")?;
            }
        }
        Ok(())
    }

    /// The column of this name, if it is a number that says where a row was found.
    pub(crate) fn whereabouts(&self, name: &str) -> Option<usize> {
        let is_it = |index: &usize| self.columns[*index].name == name && self.columns[*index].class == Class::Integer;
        (self.whereabouts_start..self.shown_end).find(is_it)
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
                self.columns.push(Column::new(&format!("_tieout_{name}"), Class::Integer, sql));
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
    let mut journey: Vec<&str> = sides.iter().flat_map(SideQuery::whereabouts).collect();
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
