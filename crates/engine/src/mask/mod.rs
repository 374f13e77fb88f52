//! Masks. A side's rows are masked before they are saved or compared, so nothing later sees a masked value.
//!
//! A compared column is hashed after its type is reconciled and its text folded, so two hashes agree just when the values
//! would have. What the rule computes from a masked column cannot be computed from its hash, so masked rows carry that in
//! columns of their own, which a [`SideQuery`] prefers to the rule's expressions.

mod columns;
mod text;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::common::plan_err;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tieout_core::{PerSide, Rule, SideName, unknown_name};

pub use self::columns::MaskedColumns;
pub use self::text::{FieldMask, without_values};
use crate::session::INPUT;
use crate::side::{NO_COLUMNS, SideQuery, find_name};
use crate::{Engine, Error, Pairing, Result, Table, cell, sql};

/// Begins the name of each column that masked rows carry beside the table's own.
pub(crate) const CARRIED: &str = "_tieout_masked.";
/// In the metadata of a column of hashes.
const IS_MASKED: &str = "tieout.masked";
const PREFIX: &str = "masked:";

#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct MaskKey(pub [u8; 32]);

impl fmt::Debug for MaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl MaskKey {
    fn hide(&self, text: &str) -> String {
        format!("{PREFIX}{}", &blake3::keyed_hash(&self.0, text.as_bytes()).to_hex()[..32])
    }
}

fn is_hash(text: &str) -> bool {
    text.strip_prefix(PREFIX).is_some_and(|hex| hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The name of the column that carries a `setting`, such as `columns.area_code`.
pub(crate) fn carried(setting: &str) -> String {
    format!("{CARRIED}{setting}")
}

impl Engine {
    /// The SQL that masks each side's rows; none for a side that has nothing to mask.
    pub fn masking(
        &self,
        rule: &Rule,
        masked_columns: &MaskedColumns,
        pairing: &Pairing,
        schemas: PerSide<SchemaRef>,
    ) -> Result<PerSide<Option<String>>> {
        let sides = SideQuery::both(self, rule, &schemas)?;
        PerSide::try_from_fn(|side| side_sql(&sides[side], masked_columns, pairing))
    }

    /// Refuses a mask that names a column which none of `tables` has: misspelt, it would hide nothing.
    pub fn check_mask(
        &self,
        rule: &Rule,
        masked_columns: &MaskedColumns,
        tables: &[(SideName, SchemaRef)],
    ) -> Result<()> {
        let sides = tables.iter().map(|(side, schema)| SideQuery::new(self, rule, *side, schema.clone()));
        let sides = sides.collect::<Result<Vec<_>>>()?;
        let known = || sides.iter().flat_map(SideQuery::every_name);
        // A table that has no schema may have the column in rows that were not read.
        let mut listed = masked_columns.listed.iter().filter(|_| known().all(|name| name != NO_COLUMNS));
        match listed.find(|name| matches!(find_name(name, known()), Ok(None))) {
            Some(name) => Err(Error::rule(&format!("mask.{name}"), unknown_name("column", name, known()))),
            None => Ok(()),
        }
    }

    /// `sql` is from [`Self::masking`]. Only this session has the hash function: a caller who had it could test guesses.
    pub async fn mask(&self, rows: Table, sql: &str, key: MaskKey) -> Result<Table> {
        let session = self.session();
        session
            .register_udf(ScalarUDF::new_from_impl(Hash { key, signature: Signature::any(1, Volatility::Immutable) }));
        session.register_table(INPUT, rows.clone())?;
        Ok(crate::view::remembered(&rows, sql, Some(key), session.sql(sql).await?))
    }

    /// Masks what is not yet masked, in rows that are only shown: a target as it is now, or a run from before the mask.
    pub async fn mask_shown(
        &self,
        rows: Table,
        side: SideName,
        masked_columns: &MaskedColumns,
        key: MaskKey,
    ) -> Result<Table> {
        let schema = rows.schema();
        let is_bare = |field: &FieldRef| {
            masked_columns.has_column(side, field.name()) && !field.metadata().contains_key(IS_MASKED)
        };
        if !schema.fields().iter().any(is_bare) {
            return Ok(rows);
        }
        let column = |field: &FieldRef| {
            let name = sql::identifier(field.name());
            if is_bare(field) { format!("tieout_mask({name}) AS {name}") } else { name }
        };
        self.mask(rows, &format!("SELECT {} FROM {INPUT}", sql::list(schema.fields().iter().map(column))), key).await
    }
}

fn side_sql(query: &SideQuery<'_>, masked_columns: &MaskedColumns, pairing: &Pairing) -> Result<Option<String>> {
    let mut in_place = HashMap::new();
    let mut added = Vec::new();
    for column in pairing.columns[..pairing.shown_end].iter().filter(|column| masked_columns.has_name(&column.name)) {
        let hash = format!("tieout_mask({})", column.tolerance.fold(&column.sql_to_hash[query.name]));
        let refuse = |why| Error::rule("mask", why);
        match query.own_column(&column.name).map_err(refuse)? {
            Some((name, _)) => added.push((format!("columns.{name}"), hash)),
            None => in_place.extend(find_name(&column.name, query.table_columns()).map_err(refuse)?.zip(Some(hash))),
        }
    }
    for (name, text) in query.side.assertions.iter().filter(|(_, text)| masked_columns.is_read_by(query.name, text)) {
        let setting = format!("assert.{name}");
        let condition = query.condition(text, &query.setting(&setting))?;
        added.push((setting, format!("coalesce({condition}, FALSE)")));
    }
    let is_masked = |name: &str| masked_columns.has_column(query.name, name);
    if added.is_empty() && !query.table_columns().any(is_masked) {
        return Ok(None);
    }
    let column = |name: &str| match (in_place.get(name), sql::identifier(name)) {
        (Some(hash), name) => format!("{hash} AS {name}"),
        (None, quoted) if is_masked(name) => format!("tieout_mask({quoted}) AS {quoted}"),
        (None, quoted) => quoted,
    };
    let added = added.iter().map(|(setting, value)| format!("{value} AS {}", sql::identifier(&carried(setting))));
    Ok(Some(format!("SELECT {} FROM {INPUT}", sql::list(query.table_columns().map(column).chain(added)))))
}

/// `tieout_mask(value)`: a keyed hash of the value's text.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Hash {
    key: MaskKey,
    signature: Signature,
}

impl ScalarUDFImpl for Hash {
    fn name(&self) -> &str {
        "tieout_mask"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        plan_err!("tieout_mask returns a field")
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs<'_>) -> datafusion::error::Result<FieldRef> {
        let metadata = HashMap::from([(IS_MASKED.to_owned(), String::new())]);
        Ok(Arc::new(Field::new(self.name(), DataType::Utf8, true).with_metadata(metadata)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let values = args.args[0].to_array(args.number_rows)?;
        let hashes: StringArray =
            cell::texts(&values)?.iter().map(|text| Some(self.key.hide(text.as_ref()?))).collect();
        Ok(ColumnarValue::Array(Arc::new(hashes)))
    }
}
