//! The rows of any SQLite table, as PostgreSQL holds them: how changes to them are noticed, written down, and made again.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Row, params_from_iter};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use crate::{Error, Result, View};

/// No table's key has more columns.
const KEY_COLUMNS: usize = 4;
/// PostgreSQL's indexes take no long values, so a longer key is known by its hash.
const MAX_ID_BYTES: usize = 500;
/// SQLite's own record of the ids that it has given. It can have no trigger, and is so small that every write includes it.
const SEQUENCES: &str = "sqlite_sequence";

/// One row, as `tieout_rows` has it.
pub(super) struct Change {
    pub id: String,
    pub is_deleted: bool,
    pub body: String,
}

struct Table {
    columns: Vec<String>,
    /// The positions of the key's columns.
    key: Vec<usize>,
}

/// All but the table in which a copy notes how far it has got.
pub(super) struct Tables(BTreeMap<String, Table>);

fn to_json(value: ValueRef<'_>) -> Json {
    match value {
        ValueRef::Null => Json::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => json!({ "real": number.to_string() }),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
    }
}

fn from_json(value: Json) -> Option<Value> {
    Some(match value {
        Json::Null => Value::Null,
        Json::Number(number) => Value::Integer(number.as_i64()?),
        Json::String(text) => Value::Text(text),
        _ if let Some(number) = value["real"].as_str() => Value::Real(number.parse().ok()?),
        _ => Value::Blob(BASE64_STANDARD.decode(value["base64"].as_str()?).ok()?),
    })
}

fn change(table: &str, key: Vec<Json>, values: Option<Vec<Json>>) -> Change {
    let with_table = |values: Vec<Json>| Json::from_iter([table.into()].into_iter().chain(values)).to_string();
    let key = with_table(key);
    let id = if key.len() > MAX_ID_BYTES { hex::encode(Sha256::digest(&key)) } else { key.clone() };
    Change { id, is_deleted: values.is_none(), body: values.map_or(key, with_table) }
}

impl Table {
    fn list(&self, count: usize) -> String {
        self.columns[..count].join(", ")
    }

    fn has_key(&self) -> String {
        Vec::from_iter(self.key.iter().map(|at| format!("{} = ?", self.columns[*at]))).join(" AND ")
    }

    /// A row for `temp.changed`, of the key's columns with `prefix` before each.
    fn noted(&self, name: &str, prefix: &str) -> String {
        let column =
            |part: usize| self.key.get(part).map_or("NULL".into(), |at| format!("{prefix}{}", self.columns[*at]));
        format!("'{name}', {}", Vec::from_iter((0..KEY_COLUMNS).map(column)).join(", "))
    }

    fn change(&self, name: &str, row: &Row<'_>) -> Result<Change> {
        let values = (0..self.columns.len()).map(|at| Ok(to_json(row.get_ref(at)?))).collect::<Result<Vec<_>>>()?;
        Ok(change(name, self.key.iter().map(|at| values[*at].clone()).collect(), Some(values)))
    }

    fn each_row(&self, connection: &Connection, name: &str, take: &mut dyn FnMut(Change) -> Result<()>) -> Result<()> {
        let mut statement =
            connection.prepare_cached(&format!("SELECT {} FROM {name}", self.list(self.columns.len())))?;
        statement.query_and_then([], |row| self.change(name, row))?.try_for_each(|change| take(change?))
    }
}

impl Tables {
    pub fn read(connection: &Connection) -> Result<Self> {
        let sql = "SELECT t.name, c.name, c.pk FROM sqlite_schema t, pragma_table_info(t.name) c \
                   WHERE t.type = 'table' AND t.name <> 'copy_of' ORDER BY t.name, c.cid";
        let mut tables = BTreeMap::new();
        for (name, column, place_in_key) in View(connection).rows::<(String, String, i64)>(sql, [])? {
            let is_key = place_in_key > 0 || name == SEQUENCES && column == "name";
            let table = tables.entry(name).or_insert(Table { columns: Vec::new(), key: Vec::new() });
            table.key.extend(is_key.then_some(table.columns.len()));
            table.columns.push(format!("\"{column}\""));
        }
        for (name, table) in &mut tables {
            if table.key.is_empty() {
                table.columns.insert(0, "rowid".into());
                table.key.push(0);
            } else if table.key.len() > KEY_COLUMNS {
                return Err(Error::Refused(format!("the key of `{name}` has too many columns to be shared")));
            }
        }
        Ok(Self(tables))
    }

    /// From now on, this connection notes the key of each row that it changes.
    pub fn watch(&self, connection: &Connection) -> Result<()> {
        connection.execute_batch("CREATE TEMP TABLE IF NOT EXISTS changed (name, a, b, c, d)")?;
        for (name, table) in self.0.iter().filter(|(name, _)| *name != SEQUENCES) {
            let [old, new] = ["OLD.", "NEW."].map(|prefix| table.noted(name, prefix));
            for (event, rows) in [("INSERT", new.clone()), ("UPDATE", format!("{old}), ({new}")), ("DELETE", old)] {
                connection.execute_batch(&format!(
                    "CREATE TEMP TRIGGER IF NOT EXISTS note_{event}_{name} AFTER {event} ON main.{name} \
                     BEGIN INSERT INTO changed VALUES ({rows}); END"
                ))?;
            }
        }
        Ok(())
    }

    /// Notes every row of the tables that are not among the `earlier` ones.
    pub fn note_new_tables(&self, connection: &Connection, earlier: &Self) -> Result<()> {
        for (name, table) in self.0.iter().filter(|(name, _)| !earlier.0.contains_key(*name) && *name != SEQUENCES) {
            connection
                .execute(&format!("INSERT INTO temp.changed SELECT {} FROM {name}", table.noted(name, "")), [])?;
        }
        Ok(())
    }

    /// The rows that have been noted since the last call, as they are now.
    pub fn take_changes(&self, connection: &Connection) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        let noted = View(connection).rows("SELECT DISTINCT * FROM temp.changed", [])?;
        for (name, a, b, c, d) in noted as Vec<(String, Value, Value, Value, Value)> {
            let (table, parts) = (&self.0[&name], [a, b, c, d]);
            let key = &parts[..table.key.len()];
            let sql = format!("SELECT {} FROM {name} WHERE {}", table.list(table.columns.len()), table.has_key());
            changes.push(match connection.prepare_cached(&sql)?.query(params_from_iter(key))?.next()? {
                Some(row) => table.change(&name, row)?,
                None => change(&name, key.iter().map(|part| to_json(part.into())).collect(), None),
            });
        }
        if changes.is_empty() {
            return Ok(changes);
        }
        Self::forget_changes(connection)?;
        if let Some(sequences) = self.0.get(SEQUENCES) {
            sequences.each_row(connection, SEQUENCES, &mut |change| {
                changes.push(change);
                Ok(())
            })?;
        }
        Ok(changes)
    }

    pub fn forget_changes(connection: &Connection) -> Result<()> {
        Ok(connection.prepare_cached("DELETE FROM temp.changed")?.execute([]).map(drop)?)
    }

    pub fn each_row(&self, connection: &Connection, mut take: impl FnMut(Change) -> Result<()>) -> Result<()> {
        self.0.iter().try_for_each(|(name, table)| table.each_row(connection, name, &mut take))
    }

    pub fn delete_all(&self, connection: &Connection) -> Result<()> {
        self.0.keys().try_for_each(|name| Ok(connection.execute_batch(&format!("DELETE FROM {name}"))?))
    }

    /// The tables' own triggers must be off, since what they wrote comes as rows too. A row from before a migration added a column
    /// gets that column's default.
    pub fn apply(&self, connection: &Connection, is_deleted: bool, body: &str) -> Result<()> {
        let unreadable = || {
            let start: String = body.chars().take(60).collect();
            Error::Refused(format!("a row of `tieout_rows` in PostgreSQL was not written by tieout: {start}"))
        };
        let values: Vec<Json> = serde_json::from_str(body).map_err(|_| unreadable())?;
        let values = values.into_iter().map(from_json).collect::<Option<Vec<_>>>().ok_or_else(unreadable)?;
        let Some((Value::Text(name), values)) = values.split_first() else { return Err(unreadable()) };
        let table = self.0.get(name).filter(|table| (1..=table.columns.len()).contains(&values.len()));
        let table = table.ok_or_else(unreadable)?;
        if is_deleted || name == SEQUENCES {
            let mut delete = connection.prepare_cached(&format!("DELETE FROM {name} WHERE {}", table.has_key()))?;
            delete.execute(params_from_iter(values.iter().take(table.key.len())))?;
        }
        if !is_deleted {
            let marks = vec!["?"; values.len()].join(", ");
            let sql = format!("REPLACE INTO {name} ({}) VALUES ({marks})", table.list(values.len()));
            connection.prepare_cached(&sql)?.execute(params_from_iter(values))?;
        }
        Ok(())
    }
}
