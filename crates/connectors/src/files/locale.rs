//! Settles what a text file's own values leave ambiguous.

use tieout_core::named_enum;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Locale {
    pub decimal_mark: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
}

named_enum! {
    pub enum DecimalMark { Point = "point", Comma = "comma" }
}

named_enum! {
    pub enum DateOrder { DayFirst = "day_first", MonthFirst = "month_first" }
}
