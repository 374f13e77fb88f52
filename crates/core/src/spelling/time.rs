//! Dates and times as people write them.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};

use super::DateOrder;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// In UTC, if it was written with a zone.
    pub time: NaiveDateTime,
    pub has_clock: bool,
    pub has_zone: bool,
    /// Digits written after the seconds; more than six only if those are not zeros.
    pub decimals: usize,
}

/// `order` applies only where the day and the month are both numbers, the year is last, and the separator is not a point.
pub fn parse(text: &str, order: DateOrder) -> Option<Moment> {
    as_programs_write(text.as_bytes()).or_else(|| in_any_spelling(text, order))
}

/// A short cut for the commonest spelling: `2026-03-02T10:00:00`, perhaps with a fraction, and with `Z`, `+01:00` or no zone.
fn as_programs_write(text: &[u8]) -> Option<Moment> {
    let value = |digits: &[u8]| {
        digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0')))
    };
    let (start @ [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _], rest) =
        text.split_first_chunk()?
    else {
        return None;
    };
    let (fraction, zone) = match rest {
        [b'.', rest @ ..] => {
            rest.split_at(rest.iter().take(9).take_while(|byte| byte.is_ascii_digit()).count().max(1).min(rest.len()))
        }
        _ => (&[][..], rest),
    };
    let minutes_east = match zone {
        [] if rest != b"." => None,
        b"Z" => Some(0),
        [sign @ (b'+' | b'-'), _, _, b':', b'0'..=b'5', _] => {
            let minutes = value(&zone[1..3]).filter(|hours| *hours < 24)? * 60 + value(&zone[4..])?;
            Some(if *sign == b'+' { i64::from(minutes) } else { -i64::from(minutes) })
        }
        _ => return None,
    };
    let nanos = value(fraction)? * 10_u32.pow(9 - fraction.len() as u32);
    let date = NaiveDate::from_ymd_opt(value(&start[..4])?.cast_signed(), value(&start[5..7])?, value(&start[8..10])?)?;
    let local = date.and_hms_nano_opt(value(&start[11..13])?, value(&start[14..16])?, value(&start[17..])?, nanos)?;
    Some(Moment {
        time: match minutes_east {
            None | Some(0) => local,
            Some(minutes) => local.checked_sub_signed(TimeDelta::minutes(minutes))?,
        },
        has_clock: true,
        has_zone: minutes_east.is_some(),
        decimals: if nanos.is_multiple_of(1_000) { fraction.len().min(6) } else { fraction.len() },
    })
}

fn in_any_spelling(text: &str, order: DateOrder) -> Option<Moment> {
    let text = text.trim_ascii();
    // PostgreSQL writes the era last, after the zone. The year before 1 is 0 here.
    if let Some((year, rest)) = text.strip_suffix(" BC").and_then(|text| text.split_once('-')) {
        return parse(&format!("2000-{rest}"), order).and_then(|moment| {
            let first_day = |year| NaiveDate::from_ymd_opt(year, month_and_day(rest)?.0, month_and_day(rest)?.1);
            let shift = first_day(1 - number(year, 4..=4)?.cast_signed())? - first_day(2000)?;
            Some(Moment { time: moment.time.checked_add_signed(shift)?, ..moment })
        });
    }
    // East of UTC, that is how the last moment of 9999 is written. Both years are leap years.
    if let Some(rest) = text.strip_prefix("10000-").filter(|rest| rest.contains(':')) {
        let shift = NaiveDate::from_ymd_opt(10_000, 1, 1)? - NaiveDate::from_ymd_opt(2000, 1, 1)?;
        return parse(&format!("2000-{rest}"), order).map(|moment| Moment { time: moment.time + shift, ..moment });
    }
    let Some(colon) = text.find(':') else {
        return Some(Moment { time: date(text, order)?.into(), has_clock: false, has_zone: false, decimals: 0 });
    };
    let gap = text[..colon].rfind([' ', 'T'])?;
    let (clock, offset) = clock(&text[gap + 1..])?;
    let written =
        text[colon..].split(['.', ',']).nth(1).map_or(0, |rest| rest.bytes().take_while(u8::is_ascii_digit).count());
    let decimals = if clock.nanosecond() % 1_000 == 0 { written.min(6) } else { written };
    let local = date(text[..gap].trim_end_matches([' ', ',']), order)?.and_time(clock);
    Some(Moment {
        time: local.checked_sub_signed(offset.unwrap_or_default())?,
        has_clock: true,
        has_zone: offset.is_some(),
        decimals,
    })
}

fn number(text: &str, digits: std::ops::RangeInclusive<usize>) -> Option<u32> {
    (digits.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.parse().ok())?
}

fn month_and_day(text: &str) -> Option<(u32, u32)> {
    Some((number(text.get(..2)?, 2..=2)?, number(text.get(3..5)?, 2..=2)?))
}

fn month_named(text: &str) -> Option<u32> {
    let starts =
        |name: &&str| text.len() >= 3 && name.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
    Some(MONTHS.iter().position(starts)? as u32 + 1)
}

fn date(text: &str, order: DateOrder) -> Option<NaiveDate> {
    let mut parts = text.split(['-', '/', '.', ' ', ',']).filter(|part| !part.is_empty());
    let (Some(first), Some(second), Some(third), None) = (parts.next(), parts.next(), parts.next(), parts.next())
    else {
        return None;
    };
    let small = |part: &str| number(part, 1..=2);
    let (year, month, day) = match (month_named(first), month_named(second)) {
        (Some(month), _) => (third, month, second),
        (_, Some(month)) => (third, month, first),
        // Three numbers with spaces or commas between them are a code, and `2024.1.2` is a version.
        _ if text.contains([' ', ',']) || text.len() != first.len() + second.len() + third.len() + 2 => return None,
        _ if first.len() == 4 && text.contains('.') => return None,
        _ if first.len() == 4 => (first, small(second)?, third),
        _ if order == DateOrder::DayFirst || text.contains('.') => (third, small(second)?, first),
        _ => (third, small(first)?, second),
    };
    NaiveDate::from_ymd_opt(number(year, 4..=4)?.cast_signed(), month, small(day)?)
}

fn clock(text: &str) -> Option<(NaiveTime, Option<TimeDelta>)> {
    let (digits, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len()));
    let (digits, fraction) =
        digits.split_once(['.', ',']).map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
    let mut parts = digits.split(':');
    let mut hour = number(parts.next()?, 1..=2)?;
    let minute = number(parts.next()?, 2..=2)?;
    let second = parts.next().map_or(fraction.is_none().then_some(0), |second| number(second, 2..=2))?;
    let nanos =
        fraction.map_or(Some(0), |fraction| Some(number(fraction, 1..=9)? * 10_u32.pow(9 - fraction.len() as u32)))?;

    let mut suffix = suffix.trim_start();
    if let Some(half) =
        ["AM", "PM"].iter().position(|half| suffix.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(half)))
    {
        hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * half as u32;
        suffix = suffix[2..].trim_start();
    }
    let offset = match suffix {
        "" => None,
        "Z" | "z" | "UTC" | "GMT" => Some(TimeDelta::zero()),
        _ => {
            let (sign, rest) =
                suffix.strip_prefix('+').map(|rest| (1, rest)).or(suffix.strip_prefix('-').map(|rest| (-1, rest)))?;
            let (hours, minutes) = rest.split_at_checked(2)?;
            // A zone's offset had seconds before its clocks were standardised.
            let with_seconds = minutes.strip_prefix(':').and_then(|rest| rest.split_once(':'));
            let (minutes, seconds) = with_seconds.unwrap_or((minutes, "00"));
            let minutes =
                if minutes.is_empty() { 0 } else { number(minutes.strip_prefix(':').unwrap_or(minutes), 2..=2)? };
            let hours = number(hours, 2..=2).filter(|hours| *hours < 24 && minutes < 60)?;
            Some(TimeDelta::seconds(sign * i64::from((hours * 60 + minutes) * 60 + number(seconds, 2..=2)?)))
        }
    };
    parts.next().is_none().then_some((NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)?, offset))
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, FixedOffset};

    use super::*;

    #[test]
    fn postgresql_s_oldest_times_are_read() {
        let read = |text| parse(text, DateOrder::DayFirst).unwrap().time.to_string();
        assert_eq!(read("0044-03-15 BC"), "-0043-03-15 00:00:00");
        assert_eq!(read("0001-03-01 00:10:00+00:53:28 BC"), "0000-02-29 23:16:32");
    }

    #[test]
    fn the_short_cut_reads_nothing_otherwise_than_the_long_way() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..50_000 {
            let fraction = &".123000000987"[..rng.usize(..12)];
            let zone = ["", "Z", "+00:00", "-03:30", "+23:59", "+05"][rng.usize(..6)];
            let mut text = format!("2024-02-29T23:50:50{fraction}{zone}").into_bytes();
            for _ in 0..rng.usize(..3) {
                let at = rng.usize(..text.len());
                text[at] = *rng.choice(b"0123456789-+:.,TZ x").unwrap();
            }
            if let Some(moment) = as_programs_write(&text) {
                let text = str::from_utf8(&text).unwrap();
                assert_eq!(Some(moment), in_any_spelling(text, DateOrder::MonthFirst), "{text}");
                taken += 1;
            }
        }
        assert!(taken > 10_000);
    }

    #[test]
    fn any_instant_is_read_exactly_in_each_spelling() {
        let spellings = [
            ("%Y-%m-%dT%H:%M:%S%.f%:z", DateOrder::DayFirst),
            ("%d.%m.%Y %H:%M:%S%.9f %z", DateOrder::MonthFirst),
            ("%-d/%-m/%Y %-H:%M:%S%.f%z", DateOrder::DayFirst),
            ("%-m/%-d/%Y %-I:%M:%S%.f %p %:z", DateOrder::MonthFirst),
            ("%B %-d, %Y, %I:%M:%S%.f%P %z", DateOrder::DayFirst),
            ("%d-%b-%Y %H:%M:%S%.f%:z", DateOrder::MonthFirst),
        ];
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let instant = DateTime::from_timestamp_nanos(rng.i64(..));
            let local = instant.with_timezone(&FixedOffset::east_opt(rng.i32(-48..=56) * 900).unwrap());
            for (format, order) in spellings {
                let text = local.format(format).to_string();
                assert_eq!(parse(&text, order).map(|moment| moment.time), Some(instant.naive_utc()), "{text}");
            }
        }
    }
}
