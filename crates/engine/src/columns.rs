//! Finds which of a table's columns a rule uses, and cuts rows down to some of their columns.

use std::collections::BTreeSet;

use arrow::datatypes::SchemaRef;
use tieout_core::meaning::{ColumnUse, fold_name};
use tieout_core::{EventTime, Rule, SideName, Window, Zone, partition};

use crate::session::INPUT;
use crate::side::{NO_COLUMNS, SideQuery, find_name};
use crate::{Engine, Result, Table, expression, sql};

/// As a table spells them.
pub type ColumnNames = BTreeSet<String>;

/// The column of `schema` that a rule means by `name`, which may differ from it in case.
pub fn column_named(schema: &SchemaRef, name: &str) -> Option<String> {
    find_name(name, schema.fields().iter().map(|field| field.name().as_str())).ok()?.map(str::to_owned)
}

/// Whether the table's rows have no fixed columns, so that a column which `schema` lacks is NULL in all of them.
pub fn is_schemaless(schema: &SchemaRef) -> bool {
    schema.column_with_name(NO_COLUMNS).is_some()
}

/// It is worked out from the rule alone, before the table's columns are known.
pub fn column_use(rule: &Rule, side: SideName) -> ColumnUse {
    let side = rule.side(side);
    let changelog = side.changelog.iter().flat_map(|log| [&log.order, &log.operation].into_iter().chain(&log.event_id));
    let partition = side.partition.iter().flat_map(|template| one_partition(template));
    let conditions = side.filter.iter().chain(side.assertions.values()).chain(side.columns.values());
    let expressions: Vec<_> = conditions.cloned().chain(partition).collect();
    let times = [&side.time, &side.version, &side.written_at, &side.offset].into_iter().flatten();
    let calculated = rule.totals.iter().chain(rule.tolerance.keys()).chain(times).chain(changelog).cloned();
    let calculated: Vec<_> = calculated.chain(expressions.iter().flat_map(|text| expression::columns(text))).collect();
    let others = rule.key.iter().chain(rule.compare.iter().flatten()).chain(&rule.dimensions).chain(&rule.totals_by);
    let names: BTreeSet<_> = others.chain(side.types.keys()).chain(&calculated).cloned().collect();
    let behind = |name: &String| match find_name(name, side.columns.keys().map(String::as_str)) {
        Ok(Some(entry)) => Vec::from_iter(expression::columns(&side.columns[entry])),
        _ => vec![name.clone()],
    };
    ColumnUse {
        key: rule.key.iter().flat_map(behind).collect(),
        compares_all: rule.compare.is_none(),
        format: side.format,
        types: side.types.clone(),
        calculated: calculated.iter().map(|name| fold_name(name)).collect(),
        text: names.iter().chain(&expressions).map(String::as_str).collect(),
        names,
    }
}

/// Every partition's condition reads the same columns, so any one moment will do.
fn one_partition(template: &str) -> Vec<String> {
    partition::expand(template, Window { start: EventTime(0), end: EventTime(1) }, Zone::UTC).unwrap_or_default()
}

impl SideQuery<'_> {
    fn stored_column(&self, name: &str) -> Option<String> {
        find_name(name, self.table_columns()).ok()?.map(str::to_owned)
    }

    /// The table's columns that the entry `name` of `columns` reads, if there is such an entry.
    fn behind_entry(&self, name: &str) -> Option<Vec<String>> {
        let (_, text) = self.own_column(name).ok()??;
        Some(expression::columns(text).iter().filter_map(|input| self.stored_column(input)).collect())
    }

    /// Resolves `name` as [`Self::find`] does.
    pub fn behind_name(&self, name: &str) -> Vec<String> {
        let outer = || self.stored_column(name.split_once('.')?.0);
        self.behind_entry(name).unwrap_or_else(|| self.stored_column(name).or_else(outer).into_iter().collect())
    }

    /// Resolves the names in `text` as [`Self::condition`] does.
    fn behind_condition(&self, text: &str) -> Vec<String> {
        let behind =
            |name: &String| self.stored_column(name).map(|column| vec![column]).or_else(|| self.behind_entry(name));
        expression::columns(text).iter().filter_map(behind).flatten().collect()
    }
}

impl Engine {
    /// The columns without which a side's rows could not be compared, or compared again in a replay. `shared` names the
    /// columns that a rule with no `compare` has found on both sides.
    pub fn used_columns(
        &self,
        rule: &Rule,
        side: SideName,
        schema: SchemaRef,
        shared: &[String],
    ) -> Result<ColumnNames> {
        let query = SideQuery::new(self, rule, side, schema)?;
        let settings = query.side;
        let mut names: Vec<&String> = rule.key.iter().chain(shared).chain(rule.compare.iter().flatten()).collect();
        names.extend(rule.tolerance.keys().chain(&rule.trim).chain(&rule.ignore_case));
        names.extend(rule.totals.iter().chain(&rule.totals_by).chain(&rule.dimensions).chain(&settings.group_by));
        names.extend([&settings.time, &settings.version, &settings.written_at, &settings.offset].into_iter().flatten());
        if rule.compare.is_none() {
            names.extend(settings.columns.keys());
        }
        if let Some(changelog) = &settings.changelog {
            names.extend([&changelog.order, &changelog.operation].into_iter().chain(&changelog.event_id));
        }

        let mut conditions: Vec<String> = settings.filter.iter().chain(settings.assertions.values()).cloned().collect();
        conditions.extend(settings.partition.iter().flat_map(|template| one_partition(template)));

        let mut used: ColumnNames = names.into_iter().flat_map(|name| query.behind_name(name)).collect();
        used.extend(conditions.iter().flat_map(|text| query.behind_condition(text)));
        used.extend(query.stored_column(NO_COLUMNS));
        used.extend(query.whereabouts().map(str::to_owned));
        Ok(used)
    }

    /// The columns that give a row its key and its business time.
    pub fn identifying_columns(&self, rule: &Rule, side: SideName, schema: SchemaRef) -> Result<ColumnNames> {
        let query = SideQuery::new(self, rule, side, schema)?;
        let names = rule.key.iter().chain(&query.side.time);
        Ok(names.flat_map(|name| query.behind_name(name)).chain(query.stored_column(NO_COLUMNS)).collect())
    }

    /// `table` with only the columns that `is_wanted` accepts. The others are not read.
    pub async fn select(&self, table: Table, is_wanted: impl Fn(&str) -> bool) -> Result<Table> {
        let schema = table.schema();
        let wanted: Vec<_> = schema.fields().iter().map(|field| field.name()).filter(|name| is_wanted(name)).collect();
        if wanted.len() == schema.fields().len() {
            return Ok(table);
        }
        let list = sql::list(wanted.into_iter().map(|name| sql::identifier(name)));
        self.view(table, &format!("SELECT {list} FROM {INPUT}")).await
    }
}
