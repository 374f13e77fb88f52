//! Single values, and the one way in which each is written as text and as JSON.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Decimal128Array, Int64Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use arrow::error::ArrowError;
use chrono::{DateTime, SecondsFormat};
use serde_json::{Map, Number, Value};
use tieout_core::Amount;
use tieout_core::time::ZERO_DATE_SECONDS;

pub const LOCAL_TIME: &str = "%Y-%m-%dT%H:%M:%S%.f";

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(remote = "TimeUnit")]
enum UnitName {
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

/// How a column's values are held and shown. Every class but `Text` and `Binary` is held as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Class {
    Boolean,
    Integer,
    Decimal {
        scale: u8,
    },
    /// As its bits, with one NaN and one zero.
    Float,
    Date,
    Timestamp {
        #[serde(with = "UnitName")]
        unit: TimeUnit,
        is_zoned: bool,
    },
    Text,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell<'a> {
    Number(i128),
    Bytes(&'a [u8]),
    Null,
}

pub fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

pub fn canonical_float(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

pub fn float_of(bits: i128) -> f64 {
    f64::from_bits(bits as u64)
}

/// A cast that fails rather than turn a value into NULL.
pub fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

impl Class {
    /// `None` for nested types, and for those that are compared by their text.
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Boolean => Self::Boolean,
            UInt64 => Self::Decimal { scale: 0 },
            integer if integer.is_integer() => Self::Integer,
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
                Self::Decimal { scale: (*scale).max(0).unsigned_abs() }
            }
            Float16 | Float32 | Float64 => Self::Float,
            Date32 | Date64 => Self::Date,
            Timestamp(unit, zone) => Self::Timestamp { unit: *unit, is_zoned: zone.is_some() },
            Null | Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Binary,
            Dictionary(_, values) => return Self::of(values),
            _ => return None,
        })
    }

    pub fn order(self, a: Cell<'_>, b: Cell<'_>) -> Ordering {
        match (self, a, b) {
            (Self::Float, Cell::Number(a), Cell::Number(b)) => float_of(a).total_cmp(&float_of(b)),
            _ => a.cmp(&b),
        }
    }

    /// A decimal keeps its scale.
    pub fn text(self, cell: Cell<'_>) -> Option<String> {
        Some(match (self, cell) {
            (_, Cell::Null) => return None,
            (Self::Binary, Cell::Bytes(bytes)) => {
                bytes.iter().fold("\\x".into(), |text, byte| text + &format!("{byte:02x}"))
            }
            (_, Cell::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
            (Self::Boolean, Cell::Number(number)) => (number != 0).to_string(),
            (Self::Decimal { scale }, Cell::Number(units)) => Amount { units, scale }.shown().to_string(),
            (Self::Float, Cell::Number(bits)) => float_of(bits).to_string(),
            (Self::Date, Cell::Number(days)) if days == (ZERO_DATE_SECONDS / 86_400).into() => "0000-00-00".into(),
            (Self::Date, Cell::Number(days)) => match DateTime::from_timestamp(days as i64 * 86_400, 0) {
                Some(midnight) => midnight.date_naive().to_string(),
                None => format!("{days} days after 1970"),
            },
            (Self::Timestamp { unit, is_zoned }, Cell::Number(ticks)) => {
                let ticks = ticks as i64;
                let per_second = per_second(unit);
                if ticks.div_euclid(per_second) == ZERO_DATE_SECONDS {
                    return Some("0000-00-00 00:00:00".into());
                }
                let nanos = ticks.rem_euclid(per_second) * (1_000_000_000 / per_second);
                match DateTime::from_timestamp(ticks.div_euclid(per_second), nanos as u32) {
                    Some(time) if is_zoned => time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
                    Some(time) => time.naive_utc().format(LOCAL_TIME).to_string(),
                    None => format!("{ticks}/{per_second} seconds after 1970"),
                }
            }
            (_, Cell::Number(number)) => number.to_string(),
        })
    }

    /// A time or a float that stands for no end, as PostgreSQL and DuckDB write it.
    pub fn infinity(self, cell: Cell<'_>) -> Option<&'static str> {
        let Cell::Number(number) = cell else { return None };
        let (is_infinite, is_negative) = match self {
            Self::Float => (float_of(number).is_infinite(), float_of(number) < 0.0),
            Self::Date => (number.abs() >= i32::MAX.into(), number < 0),
            Self::Timestamp { .. } => (number.abs() >= i64::MAX.into(), number < 0),
            _ => (false, false),
        };
        is_infinite.then_some(if is_negative { "-infinity" } else { "infinity" })
    }

    /// The same for equal values, whatever their scale.
    pub fn canonical_text(self, cell: Cell<'_>) -> Option<String> {
        match (self, cell) {
            (Self::Decimal { scale }, Cell::Number(units)) => Some(Amount { units, scale }.normalized().to_string()),
            _ => self.text(cell),
        }
    }

    /// Decimals are strings, so that no reader takes them for floats.
    pub fn json(self, cell: Cell<'_>) -> Value {
        match (self, cell) {
            (Self::Boolean, Cell::Number(number)) => Value::Bool(number != 0),
            (Self::Integer, Cell::Number(number)) => Value::from(number as i64),
            (Self::Float, Cell::Number(bits)) if float_of(bits).is_finite() => Value::from(float_of(bits)),
            _ => self.text(cell).map_or(Value::Null, Value::String),
        }
    }

    /// Numbers are numbers, and the same for equal values.
    fn canonical_json(self, cell: Cell<'_>) -> Value {
        let number = || self.canonical_text(cell)?.parse::<Number>().ok();
        match self {
            Self::Decimal { .. } | Self::Float => number().map_or_else(|| self.json(cell), Value::Number),
            _ => self.json(cell),
        }
    }
}

/// A key as users see it: the value, or a JSON array of its parts.
pub fn key_text<'a>(mut parts: impl ExactSizeIterator<Item = (Class, Cell<'a>)>) -> Option<String> {
    if parts.len() == 1 {
        return parts.next().and_then(|(class, cell)| class.canonical_text(cell));
    }
    Some(Value::Array(parts.map(|(class, cell)| class.canonical_json(cell)).collect()).to_string())
}

/// A column in one of the three forms that hold every class.
pub enum Cells {
    Narrow(Int64Array),
    Wide(Decimal128Array),
    Bytes(BinaryViewArray),
}

impl Cells {
    pub fn new(array: &dyn Array) -> Result<(Class, Self), ArrowError> {
        if let DataType::Dictionary(_, values) = array.data_type() {
            return Self::new(&cast(array, values)?);
        }
        let narrow = |array: &dyn Array| {
            Ok::<_, ArrowError>(Self::Narrow(cast(array, &DataType::Int64)?.as_primitive().clone()))
        };
        let class = Class::of(array.data_type());
        let cells = match class {
            Some(Class::Boolean | Class::Integer | Class::Timestamp { .. }) => narrow(array)?,
            Some(Class::Date) => narrow(&cast(array, &DataType::Date32)?)?,
            Some(Class::Float) => {
                let floats = cast(array, &DataType::Float64)?;
                Self::Narrow(
                    floats.as_primitive::<Float64Type>().unary(|value| canonical_float(value).to_bits().cast_signed()),
                )
            }
            Some(Class::Decimal { scale }) => Self::Wide(match array.data_type() {
                DataType::Decimal128(_, 0..) => array.as_primitive().clone(),
                _ => cast(array, &DataType::Decimal128(38, scale.cast_signed()))?.as_primitive().clone(),
            }),
            Some(Class::Binary) => Self::Bytes(cast(array, &DataType::BinaryView)?.as_binary_view().clone()),
            Some(Class::Text) | None => {
                Self::Bytes(cast(array, &DataType::Utf8View)?.as_string_view().clone().to_binary_view())
            }
        };
        Ok((class.unwrap_or(Class::Text), cells))
    }

    pub fn array(&self) -> &dyn Array {
        match self {
            Self::Narrow(array) => array,
            Self::Wide(array) => array,
            Self::Bytes(array) => array,
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Cell<'_> {
        match self {
            Self::Narrow(array) if array.is_valid(row) => Cell::Number(array.value(row).into()),
            Self::Wide(array) if array.is_valid(row) => Cell::Number(array.value(row)),
            Self::Bytes(array) if array.is_valid(row) => Cell::Bytes(array.value(row)),
            _ => Cell::Null,
        }
    }
}

/// As [`Cells::new`], and with text for decimals that are too wide to be held as numbers.
fn shown_cells(array: &dyn Array) -> Result<(Class, Cells), ArrowError> {
    match Cells::new(array) {
        Err(_) if matches!(array.data_type(), DataType::Decimal256(..)) => Cells::new(&cast(array, &DataType::Utf8)?),
        cells => cells,
    }
}

/// Each value as text. Nested values are JSON.
pub fn texts(array: &dyn Array) -> Result<Vec<Option<String>>, ArrowError> {
    if array.data_type().is_nested() && Class::of(array.data_type()).is_none() {
        return Ok(json_values(array)?
            .into_iter()
            .map(|value| (!value.is_null()).then(|| value.to_string()))
            .collect());
    }
    let (class, cells) = shown_cells(array)?;
    Ok((0..array.len()).map(|row| class.text(cells.get(row))).collect())
}

/// Each value as JSON, with decimals as strings.
pub fn json_values(array: &dyn Array) -> Result<Vec<Value>, ArrowError> {
    nested_json(array, Class::json)
}

/// Each value as JSON, with every number as a number.
pub fn canonical_json_values(array: &dyn Array) -> Result<Vec<Value>, ArrowError> {
    nested_json(array, Class::canonical_json)
}

fn nested_json(array: &dyn Array, leaf: fn(Class, Cell<'_>) -> Value) -> Result<Vec<Value>, ArrowError> {
    let each = |value: &dyn Fn(usize) -> Result<Value, ArrowError>| {
        (0..array.len()).map(|row| if array.is_null(row) { Ok(Value::Null) } else { value(row) }).collect()
    };
    match array.data_type() {
        DataType::List(_) => each(&|row| nested_json(&array.as_list::<i32>().value(row), leaf).map(Value::Array)),
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            nested_json(&cast(array, &DataType::List(item.clone()))?, leaf)
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(|column| nested_json(column, leaf));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            let object = |row: usize| {
                fields.iter().zip(&columns).map(move |(field, values)| (field.name().clone(), values[row].clone()))
            };
            each(&|row| Ok(Value::Object(object(row).collect())))
        }
        DataType::Map(..) => each(&|row| {
            let entries = array.as_map().value(row);
            let names = texts(entries.column(0))?.into_iter().map(Option::unwrap_or_default);
            Ok(Value::Object(names.zip(nested_json(entries.column(1), leaf)?).collect::<Map<_, _>>()))
        }),
        _ => {
            let (class, cells) = shown_cells(array)?;
            Ok((0..array.len()).map(|row| leaf(class, cells.get(row))).collect())
        }
    }
}
