//! Numbers as people write them.

use std::borrow::Cow;

use tieout_core::Amount;

use crate::files::locale::DecimalMark;

/// Locales group digits with a space that does not break, and some have a minus sign of their own.
fn plain(text: &str, grouping: u8) -> String {
    text.replace(['\u{a0}', '\u{202f}'], &char::from(grouping).to_string()).replace('\u{2212}', "-")
}

/// `None` for what is not plainly a number, such as `007`, `+8613` or `12e5`: those are codes.
pub fn parse(text: &str, mark: DecimalMark) -> Option<Amount> {
    let (point, grouping) = if mark == DecimalMark::Point { (b'.', b',') } else { (b',', b'.') };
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

#[cfg(test)]
mod tests {
    use super::*;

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
