//! One side of a rule, read against its table's columns.

use std::collections::BTreeSet;

use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
pub use tieout_core::meaning::fold_name;
use tieout_core::meaning::{Edition, key};
use tieout_core::{EventTime, PerSide, Rule, Side, SideName, Window, Zone, partition, unknown_name};

use crate::cell::{Class, per_second};
use crate::mask::{CARRIED, carried};
use crate::session::INPUT;
use crate::types::Term;
use crate::{Engine, Error, Result, Table, expression, sql};

/// An empty column that stands for any that a table lacks. A table with no fixed columns has it, and one
/// whose columns are not known at all, such as an empty JSON Lines file, has no other.
pub const NO_COLUMNS: &str = "_no_columns";

pub struct SideQuery<'a> {
    engine: &'a Engine,
    pub rule: &'a Rule,
    pub name: SideName,
    pub side: &'a Side,
    schema: DFSchema,
}

/// The exact name, or else the only one that differs from it just in case, or by spaces for underscores.
pub fn find_name<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Result<Option<&'a str>, String> {
    let folded = fold_name(name);
    let alike: Vec<_> = names.filter(|candidate| fold_name(candidate) == folded).collect();
    match (alike.iter().find(|candidate| **candidate == name), alike.as_slice()) {
        (Some(exact), _) | (None, [exact]) => Ok(Some(exact)),
        (None, []) => Ok(None),
        (None, [first, second, ..]) => Err(format!("`{name}` could be `{first}` or `{second}`")),
    }
}

impl<'a> SideQuery<'a> {
    pub fn new(engine: &'a Engine, rule: &'a Rule, name: SideName, schema: SchemaRef) -> Result<Self> {
        Ok(Self { engine, rule, name, side: rule.side(name), schema: DFSchema::try_from(schema)? })
    }

    pub fn both(engine: &'a Engine, rule: &'a Rule, schemas: &PerSide<SchemaRef>) -> Result<PerSide<Self>> {
        PerSide::try_from_fn(|side| Self::new(engine, rule, side, schemas[side].clone()))
    }

    pub fn setting(&self, key: &str) -> String {
        format!("{}.{key}", self.name)
    }

    pub fn is_grouped(&self) -> bool {
        !self.side.group_by.is_empty()
    }

    pub fn has_unknown_columns(&self) -> bool {
        self.table_columns().filter(|name| !self.whereabouts().any(|other| other == *name)).eq([NO_COLUMNS])
    }

    pub fn table_columns(&self) -> impl Iterator<Item = &str> {
        self.schema.fields().iter().map(|field| field.name().as_str()).filter(|name| !name.starts_with(CARRIED))
    }

    /// The columns that say where a row was found.
    pub fn whereabouts(&self) -> impl Iterator<Item = &str> {
        let fields = self.schema.fields().iter().filter(|field| field.metadata().contains_key(key::WHEREABOUTS));
        fields.map(|field| field.name().as_str())
    }

    pub fn every_name(&self) -> impl Iterator<Item = &str> {
        self.table_columns().chain(self.own_columns())
    }

    /// The column in which masked rows carry the value of `setting`.
    pub fn carried(&self, setting: &str) -> Option<String> {
        let name = carried(setting);
        self.schema.has_column_with_unqualified_name(&name).then(|| sql::identifier(&name))
    }

    fn own_columns(&self) -> impl Iterator<Item = &str> {
        self.side.columns.keys().map(String::as_str)
    }

    /// The names that a check can compare on this side.
    pub fn offered(&self) -> Vec<&str> {
        let is_replaced = |name: &&str| matches!(find_name(name, self.own_columns()), Ok(Some(_)));
        let from_table =
            self.table_columns().filter(|name| !is_replaced(name) && !self.is_grouped() && *name != NO_COLUMNS);
        from_table.chain(self.own_columns()).collect()
    }

    /// The names that the rule reads as NULL, because none of a table's items has them.
    pub fn absent_names(&self) -> BTreeSet<String> {
        if self.has_unknown_columns() || self.table_columns().all(|name| name != NO_COLUMNS) {
            return BTreeSet::new();
        }
        let texts = self.side.filter.iter().chain(self.side.columns.values()).chain(self.side.assertions.values());
        let names = texts.flat_map(|text| expression::columns(text)).filter(|name| !name.contains('.'));
        let names = names
            .chain(self.rule.compare.iter().flatten().chain(&self.rule.totals).chain(&self.rule.totals_by).cloned());
        names.filter(|name| matches!(find_name(name, self.every_name()), Ok(None))).collect()
    }

    fn unknown(&self, name: &str) -> String {
        let names = self.every_name().filter(|name| self.whereabouts().all(|other| other != *name));
        format!("in the {}, {}", self.name, unknown_name("column", name, names))
    }

    fn table_column(&self, name: &str) -> Result<Option<String>, String> {
        let stand_in = self.table_columns().find(|name| *name == NO_COLUMNS);
        Ok(find_name(name, self.table_columns())?.or(stand_in).map(sql::identifier))
    }

    pub fn own_column(&self, name: &str) -> Result<Option<(&str, &str)>, String> {
        let name = find_name(name, self.own_columns())?;
        Ok(name.map(|name| (name, self.side.columns[name].as_str())))
    }

    fn over_table(&self, text: &str) -> Result<String, String> {
        // Text has no fields, but for those that a JSON file gives as columns.
        for path in expression::columns(text) {
            let outer = path.split_once('.').and_then(|(outer, _)| self.schema.field_with_unqualified_name(outer).ok());
            if outer.is_some_and(|outer| outer.data_type().is_string()) && self.table_column(&path)?.is_none() {
                return Err(self.unknown(&path));
            }
        }
        expression::rewrite(text, &|name| self.table_column(name)?.ok_or_else(|| self.unknown(name)))
    }

    fn typed(&self, sql: String, setting: &str) -> Result<Term> {
        if self.has_unknown_columns() && !self.is_grouped() {
            return Ok(Term::null());
        }
        let refuse = |why: &str| Error::rule(setting, format!("{setting}: {why}"));
        let planned =
            self.engine.state().create_logical_expr(&sql, &self.schema).map_err(|error| refuse(&error.message()))?;
        let is_unsteady = |part: &Expr| {
            Ok(matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
        };
        if planned.exists(is_unsteady)? {
            return Err(refuse("it would give another value in each run, and in each replay"));
        }
        let (_, field) = planned.to_field(&self.schema).map_err(|error| refuse(&error.message()))?;
        Ok(Term::new(sql, &field, self.side.timezone, self.engine.edition))
    }

    /// What the check calls `name`: an entry of `columns`, or else the table's column.
    pub fn find(&self, name: &str, setting: &str) -> Result<Option<Term>> {
        let refuse = |why| Error::rule(setting, why);
        if let Some((name, text)) = self.own_column(name).map_err(refuse)? {
            let entry = format!("columns.{name}");
            let sql = self.carried(&entry).map_or_else(|| self.over_table(text), Ok);
            let setting = self.setting(&entry);
            return self
                .typed(sql.map_err(|why| Error::rule(&setting, format!("{setting}: {why}")))?, &setting)
                .map(Some);
        }
        let nested = || name.contains('.').then(|| self.over_table(name).ok()).flatten();
        self.table_column(name).map_err(refuse)?.or_else(nested).map(|sql| self.typed(sql, setting)).transpose()
    }

    /// One of the table's own columns, even if an entry of `columns` has its name.
    pub fn stored_term(&self, column: &str) -> Result<Term> {
        self.typed(sql::identifier(column), &self.setting("table"))
    }

    pub fn column(&self, name: &str, setting: &str) -> Result<Term> {
        self.find(name, setting)?.ok_or_else(|| Error::rule(setting, self.unknown(name)))
    }

    /// In a condition, a name is the table's column, or else an entry of `columns`.
    pub fn condition(&self, text: &str, setting: &str) -> Result<String> {
        let column = |name: &str| match (self.table_column(name)?, self.own_column(name)?) {
            (Some(sql), _) => Ok(sql),
            (None, Some((_, text))) => self.over_table(text),
            (None, None) => Err(self.unknown(name)),
        };
        let term = self.typed(expression::rewrite(text, &column).map_err(|why| Error::rule(setting, why))?, setting)?;
        match term.data_type {
            DataType::Boolean => Ok(term.sql),
            DataType::Null => Ok(format!("CAST({} AS BOOLEAN)", term.sql)),
            other => Err(Error::rule(setting, format!("{setting} must be a condition, and this is {other}"))),
        }
    }

    pub fn filter(&self) -> Result<Option<String>> {
        self.side.filter.as_ref().map(|text| self.condition(text, &self.setting("where"))).transpose()
    }

    /// A timestamp or a date that is known to be an instant.
    pub fn instant(&self, name: &str, key: &str) -> Result<Term> {
        let setting = self.setting(key);
        let term = self.column(name, &setting)?;
        if !term.data_type.is_null() && !matches!(term.class(), Some(Class::Date | Class::Timestamp { .. })) {
            let advice =
                if term.is_inferred { ", or declare it under `types` to be told which cell is at fault" } else { "" };
            let message =
                format!("{setting}: `{name}` is {}, not a time; convert it under `columns`{advice}", term.data_type);
            return Err(Error::rule(&setting, message));
        }
        if term.is_local_time() && term.zone.is_none() {
            let message = format!("{setting}: `{name}` has no time zone, so the {} needs a `timezone`", self.name);
            return Err(Error::rule(&setting, message));
        }
        Ok(term)
    }

    pub fn time(&self) -> Result<Option<Term>> {
        self.side.time.as_ref().map(|name| self.instant(name, "time")).transpose()
    }

    /// The `version` column, and whether it is a time rather than a number.
    pub fn version(&self) -> Result<Option<(Term, bool)>> {
        let Some(name) = &self.side.version else { return Ok(None) };
        let term = self.column(name, &self.setting("version"))?;
        if matches!(term.class(), Some(Class::Integer | Class::Decimal { scale: 0 })) {
            return Ok(Some((term, false)));
        }
        Ok(Some((self.instant(name, "version")?, true)))
    }

    fn partitions(&self, range: Window) -> Result<Option<String>> {
        let Some(template) = &self.side.partition else { return Ok(None) };
        let setting = self.setting("partition");
        let conditions = partition::expand(template, range, self.side.timezone.unwrap_or(Zone::UTC));
        let conditions = conditions.map_err(|why| Error::rule(&setting, why))?;
        Ok(Some(sql::any(conditions.iter().map(|text| self.condition(text, &setting)).collect::<Result<Vec<_>>>()?)))
    }

    /// The condition on the table's rows whose time is in `range`.
    pub fn in_range(&self, range: Option<Window>) -> Result<Vec<String>> {
        let Some((range, time)) = range.zip(self.time()?) else { return Ok(Vec::new()) };
        Ok(self.partitions(range)?.into_iter().chain([between(&time, range)]).collect())
    }

    /// The table's current rows in `range`, before `where`: what follows FROM in a query, ending in a condition.
    pub fn current(&self, range: Option<Window>) -> Result<String> {
        let Some(changelog) = &self.side.changelog else {
            return Ok(format!("{INPUT} WHERE {}", sql::all(self.in_range(range)?)));
        };
        let column = |name: &str, key: &str| self.column(name, &self.setting(&format!("changelog.{key}")));
        let order = column(&changelog.order, "order")?.sql;
        let operation = column(&changelog.operation, "operation")?.sql;
        let operation = format!("coalesce(lower(tieout_text({operation})), '')");
        let deletes = sql::any(changelog.deletes.iter().map(|name| format!("{operation} = {}", sql::literal(name))));
        let keys = self.rule.key.iter().map(|name| Ok(self.column(name, &format!("key.{name}"))?.sql));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        // A key's last event may have moved it to another time, and a delete may have no time at all.
        let mut nearby = Vec::new();
        let mut inside = Vec::new();
        if let Some((range, time)) = range.zip(self.time()?) {
            let around = range.widened(self.rule.lookaround);
            nearby.extend(self.partitions(around)?);
            nearby.push(format!("({} OR {} IS NULL)", between(&time, around), time.sql));
            inside.push(between(&time, range));
        }
        // Of events with the same order, a delete comes after an update, and that after an insert. Any that still tie are
        // all kept, and so show as a duplicate, unless they are copies of one event.
        let is_update = sql::any(["+u", "u", "update"].map(|name| format!("{operation} = '{name}'")));
        let latest_first =
            format!("ORDER BY {order} DESC NULLS LAST, {operation} = '-u', {deletes} DESC, {is_update} DESC");
        let event = match &changelog.event_id {
            Some(name) => column(name, "event_id")?.sql,
            None => sql::list(self.table_columns().map(|name| format!("tieout_text({})", sql::identifier(name)))),
        };
        let is_last = sql::any(
            keys.iter().map(|key| format!("{key} IS NULL")).chain(["(_tieout_rank = 1 AND _tieout_copy = 1)".into()]),
        );
        let keys = sql::list(keys);
        Ok(format!(
            "(SELECT *, rank() OVER (PARTITION BY {keys} {latest_first}) AS _tieout_rank, \
             row_number() OVER (PARTITION BY {keys}, {event} {latest_first}) AS _tieout_copy FROM {INPUT} WHERE {}) WHERE {}",
            sql::all(nearby),
            sql::all([is_last, format!("NOT {deletes}")].into_iter().chain(inside))
        ))
    }
}

/// Compares the column with literals of its own type, so that files and partitions are pruned.
pub fn from_time(term: &Term, time: EventTime, relation: &str) -> String {
    let Some(zone) = term.zone.filter(|_| term.is_local_time()) else { return from_reading(term, time, relation) };
    let offset = zone.offset_at(time);
    let Some((jump, gap)) = zone.gap_before(time).filter(|_| term.edition() != Edition::First) else {
        return from_reading(term, time + offset, relation);
    };
    // Two readings stand for this instant: one that the clocks showed, and an earlier one that they skipped.
    let skipped =
        format!("{} AND {}", from_reading(term, time + offset - gap, ">="), from_reading(term, jump + offset, "<"));
    match relation {
        ">=" => format!("({} OR {skipped})", from_reading(term, time + offset, ">=")),
        _ => format!("({} AND NOT ({skipped}))", from_reading(term, time + offset, "<")),
    }
}

/// `reading` is what the column would hold, as if that were UTC.
pub fn from_reading(term: &Term, reading: EventTime, relation: &str) -> String {
    let micros = i128::from(reading.0);
    let round_up = |multiple: i128, divisor: i128| {
        (multiple + divisor - 1).div_euclid(divisor).clamp((i64::MIN + 1).into(), i64::MAX.into())
    };
    let mut data_type = &term.data_type;
    while let DataType::Dictionary(_, values) = data_type {
        data_type = values;
    }
    let ticks = match data_type {
        DataType::Timestamp(unit, _) => round_up(micros * i128::from(per_second(*unit)), 1_000_000),
        DataType::Date32 => round_up(micros, 86_400_000_000),
        DataType::Date64 => round_up(micros, 1_000),
        _ => return "FALSE".into(),
    };
    // An integer becomes a zoned timestamp as it is, with no shift.
    format!("{} {relation} arrow_cast({ticks}, {})", term.sql, sql::literal(&data_type.to_string()))
}

pub fn between(time: &Term, range: Window) -> String {
    format!("({} AND {})", from_time(time, range.start, ">="), from_time(time, range.end, "<"))
}

/// The instant as microseconds.
pub fn micros(term: &Term) -> String {
    format!("CAST({} AS BIGINT)", term.time(TimeUnit::Microsecond, true))
}

impl Engine {
    /// A side's rows in `window`, or all of them: the table's own columns, after `partition`, `changelog` and `where`.
    pub async fn rows(&self, rule: &Rule, side: SideName, table: Table, window: Option<Window>) -> Result<Table> {
        let query = SideQuery::new(self, rule, side, table.schema())?;
        if window.is_none() && query.side.changelog.is_none() && query.side.filter.is_none() {
            return Ok(table);
        }
        if query.time()?.is_some_and(|time| time.data_type.is_null())
            && self.row(table.clone(), &format!("SELECT 1 FROM {INPUT} LIMIT 1")).await?.is_some()
        {
            let setting = query.setting("time");
            return Err(Error::rule(&setting, format!("{setting}: no row has a time, so no window would hold any")));
        }
        let columns = sql::list(query.table_columns().map(sql::identifier));
        let filter = query.filter()?.unwrap_or("TRUE".into());
        let sql = format!("SELECT {columns} FROM {} AND {filter}", query.current(window)?);
        self.view(table, &sql).await
    }

    /// Those of a side's `rows` whose time is in `range`.
    pub async fn narrow(&self, rule: &Rule, side: SideName, rows: Table, range: Window) -> Result<Table> {
        let Some(time) = SideQuery::new(self, rule, side, rows.schema())?.time()? else { return Ok(rows) };
        self.view(rows, &format!("SELECT * FROM {INPUT} WHERE {}", between(&time, range))).await
    }
}
