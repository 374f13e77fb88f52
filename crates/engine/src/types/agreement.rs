//! When two values of a column agree. It is defined twice, in SQL and in code, and property tests hold the two equal.

use tieout_core::rule::Tolerance;
use tieout_core::spelling::span::Span;
use tieout_core::spelling::{DateOrder, time};
use tieout_core::{Amount, PerSide, SideName, named_enum};

use super::scale_of;
use crate::cell::{Cell, Class, float_of, per_second};
use crate::sql;

const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

/// How unequal values may still agree.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum ColumnTolerance {
    None,
    /// In the column's own units, or its measure's.
    Within(i128),
    WithinFloat(Amount),
    Text {
        trims: bool,
        ignores_case: bool,
    },
}

named_enum! {
    /// What a text column's cells are, each in its one spelling, so that a distance can be taken between two.
    pub enum Measure { Number = "number", Time = "time", Span = "span" }
}

/// One side holds only multiples of `step`, in the column's own units or its measure's.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Rounding {
    pub coarser: SideName,
    pub step: i128,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Column {
    pub name: String,
    pub class: Class,
    pub tolerance: ColumnTolerance,
    /// An expression over the side's rows.
    pub sql: PerSide<String>,
    pub measure: Option<Measure>,
    pub rounding: Option<Rounding>,
    /// As `sql`, but the same for two values that agree by `rounding`.
    pub sql_to_hash: PerSide<String>,
}

impl Measure {
    /// Keeps apart what no tolerance may join: local times from instants, and spans with unlike months.
    const APART: i128 = 10_i128.pow(27);

    /// A number cut to its undeclared scale, or nanoseconds.
    pub fn of(self, text: &str) -> Option<i128> {
        let units = match self {
            Self::Number => {
                let end = text.find('.').map_or(text.len(), |point| point + 1 + usize::from(Amount::UNDECLARED_SCALE));
                let (held, rest) = text.split_at_checked(end.min(text.len()))?;
                let amount = held.parse::<Amount>().ok().filter(|_| rest.bytes().all(|byte| byte.is_ascii_digit()))?;
                amount.units_at(Amount::UNDECLARED_SCALE)?
            }
            Self::Time => {
                let moment = time::parse(text, DateOrder::DayFirst)?;
                let time = moment.time.and_utc();
                let nanos = i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos());
                nanos + i128::from(moment.has_zone) * Self::APART
            }
            Self::Span => {
                Span::parse(text).and_then(|span| span.months.checked_mul(Self::APART)?.checked_add(span.nanos))?
            }
        };
        // The difference of two must fit 38 digits.
        Some(units).filter(|units| units.unsigned_abs() < 10_u128.pow(37))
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

impl Column {
    pub fn new(name: &str, class: Class, sql: PerSide<String>) -> Self {
        let tolerance = ColumnTolerance::None;
        Self { name: name.to_owned(), class, tolerance, sql_to_hash: sql.clone(), sql, measure: None, rounding: None }
    }

    /// `None` if the column cannot have such a tolerance.
    pub fn within(&self, tolerance: Tolerance) -> Option<ColumnTolerance> {
        let rescale = |units: i128, per_whole: i128, of_column: i128| {
            Some(ColumnTolerance::Within(units.checked_mul(of_column)? / per_whole))
        };
        let amount =
            |Amount { units, scale }, to: u8| rescale(units, 10_i128.pow(scale.into()), 10_i128.pow(to.into()));
        match (self.class, tolerance) {
            (Class::Float, Tolerance::Amount(amount)) => Some(ColumnTolerance::WithinFloat(amount)),
            (Class::Integer | Class::Decimal { .. }, Tolerance::Amount(limit)) => amount(limit, scale_of(self.class)),
            (Class::Timestamp { unit, .. }, Tolerance::Time(duration)) => {
                rescale(duration.0.into(), 1_000_000, per_second(unit).into())
            }
            (Class::Date, Tolerance::Time(duration)) => rescale(duration.0.into(), 86_400_000_000, 1),
            (Class::Text, Tolerance::Amount(limit)) if self.measure == Some(Measure::Number) => {
                amount(limit, Amount::UNDECLARED_SCALE)
            }
            (Class::Text, Tolerance::Time(duration)) if matches!(self.measure, Some(Measure::Time | Measure::Span)) => {
                rescale(duration.0.into(), 1, 1_000)
            }
            // Neither side has a value, or both have text: values that differ at all are reported.
            (Class::Text, _) => Some(ColumnTolerance::None),
            _ => None,
        }
    }

    /// How far apart two numbers may be, if unequal ones can agree at all.
    fn limit(&self) -> Option<i128> {
        match self.tolerance {
            ColumnTolerance::Within(units) => Some(units),
            _ => self.rounding.map(|_| 0),
        }
    }

    /// `a` is the source's value, and `b` the target's.
    pub fn agrees_sql(&self, a: &str, b: &str) -> String {
        let equal = format!("({} IS NOT DISTINCT FROM {})", self.tolerance.fold(a), self.tolerance.fold(b));
        let is_near = match (self.tolerance, self.limit()) {
            (ColumnTolerance::WithinFloat(amount), _) => format!("abs({a} - {b}) <= CAST('{amount}' AS DOUBLE)"),
            (_, Some(units)) => self.is_near_sql(PerSide::new(a, b), units),
            _ => return equal,
        };
        format!("({equal} OR coalesce({is_near}, FALSE))")
    }

    fn is_near_sql(&self, values: PerSide<&str>, units: i128) -> String {
        let scale = scale_of(self.class);
        let numbers = values.map(|sql| match (self.class, self.measure) {
            (_, Some(measure)) => format!("tieout_measure({sql}, '{measure}')"),
            (Class::Decimal { .. }, _) => format!("CAST({sql} AS DECIMAL(38, {scale}))"),
            _ => format!("CAST(CAST({sql} AS BIGINT) AS DECIMAL(38, 0))"),
        });
        let is_near =
            |a: &str, b: &str| format!("abs({a} - {b}) <= CAST('{}' AS DECIMAL(38, {scale}))", Amount { units, scale });
        let Some(Rounding { coarser, step }) = self.rounding else { return is_near(&numbers.source, &numbers.target) };
        let fine = &numbers[coarser.other()];
        let stored = |half: i128| match self.measure {
            Some(Measure::Span) => {
                let moved = format!("({fine} + CASE WHEN {fine} < 0 THEN -{half} ELSE {half} END)");
                format!("({moved} - {moved} % {step})")
            }
            _ => format!("({fine} + {half} - (({fine} + {half}) % {step} + {step}) % {step})"),
        };
        sql::any([0, step / 2].map(|half| is_near(&stored(half), &numbers[coarser])))
    }

    pub fn agrees(&self, a: Cell<'_>, b: Cell<'_>) -> bool {
        let is_alike = match (self.tolerance, a, b) {
            _ if a == b => true,
            (ColumnTolerance::WithinFloat(amount), Cell::Number(a), Cell::Number(b)) => {
                amount.to_string().parse().is_ok_and(|limit: f64| (float_of(a) - float_of(b)).abs() <= limit)
            }
            (ColumnTolerance::Text { trims, ignores_case }, Cell::Bytes(a), Cell::Bytes(b)) => {
                let [a, b] = [a, b].map(String::from_utf8_lossy);
                let [a, b] = [&a, &b].map(|text| if trims { text.trim_matches(BLANKS) } else { text });
                a == b || ignores_case && a.to_lowercase() == b.to_lowercase()
            }
            _ => false,
        };
        is_alike || self.is_near(PerSide::new(a, b)).unwrap_or(false)
    }

    fn is_near(&self, cells: PerSide<Cell<'_>>) -> Option<bool> {
        let limit = self.limit()?.unsigned_abs();
        let number = |side: SideName| match cells[side] {
            Cell::Number(number) => Some(number),
            Cell::Bytes(text) => self.measure?.of(str::from_utf8(text).ok()?),
            Cell::Null => None,
        };
        let Some(Rounding { coarser, step }) = self.rounding else {
            return Some(number(SideName::Source)?.abs_diff(number(SideName::Target)?) <= limit);
        };
        let (fine, coarse) = (number(coarser.other())?, number(coarser)?);
        // A negative span is cut toward zero. A time before 1970 is cut as any other is.
        let stored = |half: i128| match self.measure {
            Some(Measure::Span) => (fine + fine.signum() * half) / step * step,
            _ => (fine + half).div_euclid(step) * step,
        };
        Some([0, step / 2].into_iter().any(|half| stored(half).abs_diff(coarse) <= limit))
    }
}
