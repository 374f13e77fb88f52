//! Finds a text column's type from all of its values, and converts them to it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Date32Array, Decimal128Array, Int64Array, NullArray, StringArray, make_array,
};
use arrow::datatypes::{DataType, Date32Type, Field, TimeUnit};

use super::{Value, number, time};
use crate::files::locale::{DateOrder, DecimalMark, Locale};

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// What a column's values allow it to be. Each reading is `None` once a value has ruled it out.
#[derive(Clone)]
pub struct Survey {
    has_values: bool,
    has_quoted_empty: bool,
    has_nested: bool,
    is_boolean: bool,
    /// By `MARKS`.
    numbers: [Option<Digits>; 2],
    with_point: Option<String>,
    /// The first value that is not plainly a number.
    not_a_number: Option<String>,
    with_comma: Option<String>,
    /// By `ORDERS`.
    times: [Option<Clocks>; 2],
    /// A date that each order reads differently.
    either_way: Option<String>,
}

#[derive(Clone, Copy, Default)]
struct Digits {
    whole: u8,
    scale: u8,
}

#[derive(Clone, Copy, Default)]
struct Clocks {
    has_clock: bool,
    has_zone: Option<bool>,
    decimals: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    Null,
    Boolean,
    Integer(DecimalMark),
    Decimal(DecimalMark, u8),
    Date(DateOrder),
    Timestamp {
        order: DateOrder,
        unit: TimeUnit,
        has_zone: bool,
    },
    Text {
        is_json: bool,
        not_a_number: Option<String>,
    },
    /// It is an error only if the column is read.
    Ambiguous(DataType, String),
}

impl Default for Survey {
    fn default() -> Self {
        Self {
            has_values: false,
            has_quoted_empty: false,
            has_nested: false,
            is_boolean: true,
            numbers: [Some(Digits::default()); 2],
            with_point: None,
            not_a_number: None,
            with_comma: None,
            times: [Some(Clocks::default()); 2],
            either_way: None,
        }
    }
}

fn boolean(text: &str) -> Option<bool> {
    [false, true].into_iter().find(|flag| text.trim_ascii().eq_ignore_ascii_case(if *flag { "true" } else { "false" }))
}

/// A string that is typed as one keeps its spelling, unless it is a date, or a time with its seconds.
fn is_strictly_iso(text: &str) -> bool {
    let fits = |(byte, shape): (u8, u8)| match shape {
        b'0' => byte.is_ascii_digit(),
        b'T' => matches!(byte, b'T' | b' '),
        _ => byte == shape,
    };
    (text.len() == 10 || text.len() >= 19) && text.bytes().zip(*b"0000-00-00T00:00:00").all(fits)
}

fn ambiguous_number(example: &str) -> Reading {
    let why =
        format!("`{example}` could have decimals or thousands; set `decimal_mark` (--decimal-mark) to comma or point");
    Reading::Ambiguous(DataType::Decimal128(38, 3), why)
}

impl Survey {
    pub fn see(&mut self, value: Value<'_>) {
        let text = match value {
            Value::QuotedEmpty => return self.has_quoted_empty = true,
            Value::Text(text) | Value::Number(text) | Value::Nested(text) => text,
            Value::String(text) => {
                (self.is_boolean, self.numbers) = (false, [None; 2]);
                if !is_strictly_iso(text) {
                    self.times = [None; 2];
                }
                text
            }
        };
        self.has_values = true;
        self.has_nested |= matches!(value, Value::Nested(_));
        self.is_boolean = self.is_boolean && boolean(text).is_some();
        if matches!(value, Value::Number(_)) {
            self.numbers[1] = None;
        }
        if self.numbers.iter().any(Option::is_some) {
            self.see_number(text);
        }
        if self.times.iter().any(Option::is_some) {
            self.see_time(text);
        }
    }

    fn see_number(&mut self, text: &str) {
        for (digits, mark) in self.numbers.iter_mut().zip(MARKS) {
            *digits = digits.and_then(|digits| {
                let amount = number::parse(text, mark)?;
                let all = amount.units.unsigned_abs().checked_ilog10().map_or(0, |log| log as u8 + 1);
                let wider = Digits {
                    whole: digits.whole.max(all.saturating_sub(amount.scale)),
                    scale: digits.scale.max(amount.scale),
                };
                (wider.whole + wider.scale <= 38).then_some(wider)
            });
        }
        if self.numbers.iter().all(Option::is_none) {
            self.not_a_number = Some(text.chars().take(50).collect());
        }
        if self.with_point.is_none() && text.contains('.') {
            self.with_point = Some(text.to_owned());
        }
        if self.with_comma.is_none() && text.contains(',') {
            self.with_comma = Some(text.to_owned());
        }
    }

    fn see_time(&mut self, text: &str) {
        let first = time::parse(text, ORDERS[0]);
        let starts_with_year = text.bytes().take(4).all(|byte| byte.is_ascii_digit());
        let moments = [first, if starts_with_year { first } else { time::parse(text, ORDERS[1]) }];
        for (clocks, moment) in self.times.iter_mut().zip(moments) {
            let agreeing = clocks
                .zip(moment)
                .filter(|(clocks, moment)| clocks.has_zone.is_none_or(|has_zone| has_zone == moment.has_zone));
            *clocks = agreeing.map(|(clocks, moment)| Clocks {
                has_clock: clocks.has_clock || moment.has_clock,
                has_zone: Some(moment.has_zone),
                decimals: clocks.decimals.max(moment.decimals),
            });
        }
        if self.either_way.is_none() && moments[0] != moments[1] {
            self.either_way = Some(text.to_owned());
        }
    }

    pub fn conclude(&self, locale: Locale, delimiter: u8) -> Reading {
        match (self.has_values, self.has_quoted_empty) {
            (false, false) => Reading::Null,
            (true, _) if self.is_boolean => Reading::Boolean,
            (true, _) if let Some(number) = self.number(locale.decimal_mark, delimiter) => number,
            (true, _) if let Some(time) = self.time(locale.date_order) => time,
            _ => Reading::Text { is_json: self.has_nested, not_a_number: self.not_a_number.clone() },
        }
    }

    fn number(&self, stated: Option<DecimalMark>, delimiter: u8) -> Option<Reading> {
        let read = |mark: DecimalMark| {
            let Digits { whole, scale } = self.numbers[mark as usize]?;
            Some(if scale == 0 && whole <= 18 { Reading::Integer(mark) } else { Reading::Decimal(mark, scale) })
        };
        match (read(DecimalMark::Point), read(DecimalMark::Comma), &self.with_comma) {
            (point, comma, _) if let Some(mark) = stated => {
                if mark == DecimalMark::Point {
                    point
                } else {
                    comma
                }
            }
            // Semicolons are the habit of those who group thousands with a point.
            (Some(_), Some(_), None) if delimiter == b';' && self.with_point.is_some() => {
                self.with_point.as_deref().map(ambiguous_number)
            }
            (point, _, None) => point,
            // Between commas, `"1,234"` may well be a list.
            (point, _, Some(_)) if delimiter == b',' => point.filter(|_| self.with_point.is_some()),
            (Some(_), Some(_), Some(example)) => Some(ambiguous_number(example)),
            (point, comma, _) => point.or(comma),
        }
    }

    fn time(&self, stated: Option<DateOrder>) -> Option<Reading> {
        let read = |order: DateOrder| {
            let clocks = self.times[order as usize]?;
            // Whole seconds may be chance, so they do not claim to be the column's precision.
            let unit = match clocks.decimals {
                1..=3 => TimeUnit::Millisecond,
                7.. => TimeUnit::Nanosecond,
                _ => TimeUnit::Microsecond,
            };
            Some(if clocks.has_clock {
                Reading::Timestamp { order, unit, has_zone: clocks.has_zone? }
            } else {
                Reading::Date(order)
            })
        };
        match (read(DateOrder::DayFirst), read(DateOrder::MonthFirst), &self.either_way) {
            _ if let Some(order) = stated => read(order),
            (Some(reading), Some(_), Some(example)) => Some(Reading::Ambiguous(
                reading.data_type(),
                format!(
                    "`{example}` could have its day or its month first; set `date_order` (--date-order) to day_first or month_first"
                ),
            )),
            (day_first, month_first, _) => day_first.or(month_first),
        }
    }
}

impl Reading {
    fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Integer(_) => DataType::Int64,
            Self::Decimal(_, scale) => DataType::Decimal128(38, scale.cast_signed()),
            Self::Date(_) => DataType::Date32,
            Self::Timestamp { unit, has_zone, .. } => DataType::Timestamp(*unit, has_zone.then(|| "UTC".into())),
            Self::Text { .. } => DataType::Utf8,
            Self::Ambiguous(data_type, _) => data_type.clone(),
        }
    }

    pub fn field(&self, name: &str) -> Field {
        let json = matches!(self, Self::Text { is_json: true, .. }).then_some(("ARROW:extension:name", "arrow.json"));
        let culprit = if let Self::Text { not_a_number: Some(value), .. } = self { value } else { "" };
        let metadata = [("tieout.inferred", culprit)].into_iter().chain(json);
        Field::new(name, self.data_type(), true)
            .with_metadata(metadata.map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn convert(&self, texts: StringArray) -> Result<ArrayRef, String> {
        fn each<T, A: FromIterator<Option<T>>>(
            texts: &StringArray,
            parse: impl Fn(&str) -> Option<T>,
        ) -> Result<A, String> {
            let parse =
                |text: &str| parse(text).ok_or_else(|| format!("`{text}` is out of range, or the file has changed"));
            texts.iter().map(|text| text.map(parse).transpose()).collect()
        }
        let units = |text: &str, mark, scale| number::parse(text, mark)?.units_at(scale);
        Ok(match self {
            Self::Null => Arc::new(NullArray::new(texts.len())),
            Self::Text { .. } => Arc::new(texts),
            Self::Ambiguous(_, why) => return Err(why.clone()),
            Self::Boolean => Arc::new(each::<_, BooleanArray>(&texts, boolean)?),
            Self::Integer(mark) => {
                Arc::new(each::<i64, Int64Array>(&texts, |text| units(text, *mark, 0)?.try_into().ok())?)
            }
            Self::Decimal(mark, scale) => Arc::new(
                each::<_, Decimal128Array>(&texts, |text| units(text, *mark, *scale))?.with_data_type(self.data_type()),
            ),
            Self::Date(order) => Arc::new(each::<_, Date32Array>(&texts, |text| {
                Some(Date32Type::from_naive_date(time::parse(text, *order)?.time.date()))
            })?),
            Self::Timestamp { order, unit, .. } => {
                let ticks: Int64Array = each(&texts, |text| {
                    let time = time::parse(text, *order)?.time.and_utc();
                    match unit {
                        TimeUnit::Nanosecond => time.timestamp_nanos_opt(),
                        TimeUnit::Millisecond => Some(time.timestamp_millis()),
                        _ => Some(time.timestamp_micros()),
                    }
                })?;
                make_array(
                    ticks
                        .into_data()
                        .into_builder()
                        .data_type(self.data_type())
                        .build()
                        .map_err(|error| error.to_string())?,
                )
            }
        })
    }
}
