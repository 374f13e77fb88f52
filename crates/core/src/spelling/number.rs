//! Numbers as people write them.

use std::borrow::Cow;

use super::DecimalMark;
use crate::Amount;

pub const CURRENCIES: [char; 8] = ['$', '€', '£', '¥', '￥', '₹', '₩', '₽'];

/// Locales group digits with a space that does not break, and some have a minus sign of their own.
fn plain(text: &str, grouping: u8) -> String {
    text.replace(['\u{a0}', '\u{202f}'], &char::from(grouping).to_string()).replace('\u{2212}', "-")
}

/// `None` for what is not plainly a number, such as `007`, `+8613` or `12e5`: those are codes.
pub fn parse(text: &str, mark: DecimalMark) -> Option<Amount> {
    let (point, grouping) = if mark == DecimalMark::Point { (b'.', b',') } else { (b',', b'.') };
    short_and_bare(text.as_bytes(), point).or_else(|| in_any_spelling(text, point, grouping))
}

/// A short cut for the commonest spelling: up to 18 digits, perhaps with a minus and a decimal mark.
fn short_and_bare(text: &[u8], point: u8) -> Option<Amount> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if digits.is_empty() || digits.len() > 18 || matches!(digits, [b'0', b'0'..=b'9', ..]) {
        return None;
    }
    let (mut units, mut scale) = (0_i64, 0);
    for (at, byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => units = units * 10 + i64::from(byte - b'0'),
            _ if *byte == point && scale == 0 && at > 0 && at + 1 < digits.len() => scale = digits.len() - at - 1,
            _ => return None,
        }
    }
    Some(Amount { units: if digits.len() < text.len() { -units } else { units }.into(), scale: scale as u8 })
}

fn in_any_spelling(text: &str, point: u8, grouping: u8) -> Option<Amount> {
    let text = text.trim_ascii();
    let text = if text.is_ascii() { Cow::Borrowed(text) } else { plain(text, grouping).into() };
    let text = text.as_bytes();
    let (is_negative, text) = text.strip_prefix(b"-").map_or((false, text), |rest| (true, rest));
    let split = |text: &'_ [u8], at: &dyn Fn(u8) -> bool| text.iter().position(|byte| at(*byte));
    let (digits, exponent) =
        split(text, &|byte| byte | 0x20 == b'e').map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])));
    let (whole, fraction) =
        split(digits, &|byte| byte == point).map_or((digits, None), |at| (&digits[..at], Some(&digits[at + 1..])));

    let mut groups = whole.split(|byte| *byte == grouping);
    let first = groups.next()?;
    let is_grouped = first.len() < whole.len();
    let is_bad_start = first.is_empty() || first[0] == b'0' && whole.len() > 1 || is_grouped && first.len() > 3;
    if is_bad_start || groups.any(|group| group.len() != 3) || fraction.is_some_and(<[u8]>::is_empty) {
        return None;
    }
    let mut units: i128 = 0;
    for byte in whole.iter().filter(|byte| **byte != grouping).chain(fraction.unwrap_or_default()) {
        units = units.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())?;
    }
    let mut scale = i32::try_from(fraction.map_or(0, <[u8]>::len)).ok()?;
    if let Some(exponent) = exponent {
        if fraction.is_none() && !matches!(exponent.first(), Some(b'+' | b'-')) {
            return None;
        }
        scale = scale.checked_sub(std::str::from_utf8(exponent).ok()?.parse().ok()?)?;
    }
    if scale < 0 {
        units = units.checked_mul(10_i128.checked_pow(scale.unsigned_abs())?)?;
    }
    let scale = u8::try_from(scale.max(0)).ok().filter(|scale| *scale <= 38)?;
    Some(Amount { units: if is_negative { -units } else { units }, scale })
}

/// As [`parse`], and also with a currency's symbol, and negative by brackets or by a minus at its end.
pub fn parse_money(text: &str, mark: DecimalMark) -> Option<Amount> {
    fn without_symbol(text: &str) -> &str {
        text.strip_prefix(CURRENCIES).or(text.strip_suffix(CURRENCIES)).unwrap_or(text).trim()
    }
    fn negated(text: &str) -> Option<&str> {
        let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        bracketed.or(text.strip_prefix('-')).or(text.strip_suffix('-')).map(str::trim)
    }
    parse(text, mark).or_else(|| {
        let text = text.trim();
        // That is zero in a spreadsheet's accounting format.
        if text != "-" && without_symbol(text) == "-" {
            return parse("0", mark);
        }
        let Some(digits) = negated(text).map(without_symbol).or(negated(without_symbol(text))) else {
            return parse(without_symbol(text), mark);
        };
        let amount = parse(digits, mark).filter(|amount| amount.units >= 0)?;
        Some(Amount { units: -amount.units, ..amount })
    })
}

/// Without the plus or the leading zeros that would make a number a code.
pub fn unpadded(text: &str) -> String {
    let text = text.trim_ascii();
    let (sign, mut digits) =
        text.strip_prefix('-').map_or(("", text.strip_prefix('+').unwrap_or(text)), |rest| ("-", rest));
    while let [b'0', b'0'..=b'9', ..] = digits.as_bytes() {
        digits = &digits[1..];
    }
    format!("{sign}{digits}")
}

/// The float that `text` spells, if a float can stand for it: `9007199254740993` would become another number.
pub fn parse_float(text: &str, mark: DecimalMark) -> Option<f64> {
    const MOST_DIGITS: usize = 17;
    let plain = parse(text, mark).map(|amount| amount.normalized().to_string());
    let has_exponent = text.contains(['e', 'E']);
    let text = plain.as_deref().unwrap_or(text.trim_ascii());
    let value: f64 = text.parse().ok()?;
    let mantissa = text.split(['e', 'E']).next()?;
    let significant = |mantissa: &str| mantissa.replace(['-', '+', '.'], "").trim_matches('0').to_owned();
    let digits = significant(mantissa).len();
    let has_its_digits = || {
        let rounded = format!("{value:.*e}", digits.saturating_sub(1));
        rounded.split('e').next().map(significant) == Some(significant(mantissa))
    };
    let is_word = !text.contains(|c: char| c.is_ascii_digit());
    let is_held = match plain {
        _ if value.to_string() == text => true,
        Some(_) if !text.contains('.') && !has_exponent => false,
        Some(_) => digits <= MOST_DIGITS && has_its_digits(),
        // What is left is a code, such as `007`, unless it has an exponent that no decimal could hold.
        None => {
            is_word || mantissa != text && value.is_finite() && digits <= MOST_DIGITS && (value != 0.0 || digits == 0)
        }
    };
    is_held.then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_reads_nothing_otherwise_than_the_long_way() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..50_000 {
            let text: String = (0..rng.usize(..22))
                .map(|_| rng.choice("00001234567899999.,-".chars().collect::<Vec<_>>()).unwrap())
                .collect();
            if let Some(Amount { units, scale }) = short_and_bare(text.as_bytes(), b'.') {
                assert_eq!(
                    Some((units, scale)),
                    in_any_spelling(&text, b'.', b',').map(|it| (it.units, it.scale)),
                    "{text}"
                );
                taken += 1;
            }
        }
        assert!(taken > 5_000);
    }

    #[test]
    fn money_is_read_as_finance_writes_it() {
        let read = |text| parse_money(text, DecimalMark::Point).map(|amount| amount.to_string());
        for text in ["(42.00)", "42.00-", "-$42.00", "$-42.00", "($42.00)", "$(42.00)", "-42.00 €"] {
            assert_eq!(read(text).as_deref(), Some("-42.00"), "{text}");
        }
        assert_eq!(read(" $-   ").as_deref(), Some("0"));
        assert_eq!(read("$1,250.50").as_deref(), Some("1250.50"));
        assert_eq!(["--1", "(-1)", "$", "-", "$$1", "1-2"].map(read), [const { None }; 6]);
    }

    #[test]
    fn no_float_stands_for_a_number_that_it_would_change() {
        let read = |text| parse_float(text, DecimalMark::Point);
        assert_eq!(
            ["0.10000000000000001", "1e+308", "5e-324", "-Infinity"].map(read),
            [0.1, 1e308, 5e-324, f64::NEG_INFINITY].map(Some)
        );
        assert_eq!(
            ["9007199254740993", "1234567890123456.1", "0.123456789012345678", "1e999", "1e-999", "007"].map(read),
            [None; 6]
        );
    }

    #[test]
    fn any_amount_is_read_exactly_in_each_spelling() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..3_000 {
            let amount = Amount { units: rng.i128(..) >> rng.u32(2..128), scale: rng.u8(..12) };
            let plain = amount.to_string();
            let mut grouped = plain.clone();
            let first = usize::from(amount.units < 0);
            let point = plain.find('.').unwrap_or(plain.len());
            (first + 1..point).rev().skip(2).step_by(3).for_each(|at| grouped.insert(at, '_'));
            let spellings = [
                (plain, DecimalMark::Point),
                (grouped.replace('_', ","), DecimalMark::Point),
                (grouped.replace('.', ",").replace('_', "."), DecimalMark::Comma),
                (grouped.replace('.', ",").replace('_', "\u{202f}").replace('-', "\u{2212}"), DecimalMark::Comma),
                (format!("{}e-{}", amount.units, amount.scale), DecimalMark::Point),
            ];
            spellings.iter().for_each(|(text, mark)| assert_eq!(parse(text, *mark), Some(amount), "{text}"));
        }
    }
}
