//! Each small parser reads back what is written, and takes any other text without a panic.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use fastrand::Rng;

use crate::config::ByteSize;
use crate::rule::{Sample, Tolerance};
use crate::{Amount, Duration, EventTime, Rule, Side, Window, Zone, partition};

const SEEDS: u64 = 3_000;

#[rustfmt::skip]
const PIECES: [&str; 24] = [
    "0", "1", "9", "99999999999999999999", "-", "+", ".", "%", " ", "s", "ms", "d", "MiB", "e", "é", "2026-03-02", "T",
    "10:00", ":60", "Z", "{window_start:", "}", "%Y", "%z",
];

fn noise(rng: &mut Rng) -> String {
    (0..rng.usize(..7)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}

fn reads_back<T: FromStr<Err: Debug> + Display + PartialEq + Debug>(any: impl Fn(&mut Rng) -> T) {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        for value in [Some(any(rng)), noise(rng).parse().ok()].into_iter().flatten() {
            assert_eq!(value.to_string().parse::<T>().unwrap(), value, "seed {seed}");
        }
    }
}

fn amount(rng: &mut Rng) -> Amount {
    Amount { units: rng.i128(..) >> rng.u32(2..128), scale: rng.u8(..=38) }
}

fn duration(rng: &mut Rng) -> Duration {
    Duration(rng.i64(0..36_000) * [1, 1_000, 1_000_000, 86_400_000_000][rng.usize(..4)])
}

#[test]
fn what_is_written_is_read_back() {
    reads_back(amount);
    reads_back(duration);
    reads_back(|rng| EventTime(rng.i64(-62_000_000_000_000_000..253_000_000_000_000_000)));
    reads_back(|rng| Sample(rng.u32(1..1_000_000)));
    reads_back(|rng| match rng.bool() {
        true => Tolerance::Time(duration(rng)),
        false => Tolerance::Amount(Amount { units: rng.i128(0..1 << 100), ..amount(rng) }.normalized()),
    });
}

#[test]
fn a_size_is_its_number_times_its_unit() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let number = rng.u64(..1 << 20);
        let (unit, bytes) = [("", 1), ("kB", 1_000), (" MiB", 1 << 20), ("g", 1 << 30)][rng.usize(..4)];
        assert_eq!(format!("{number}.5{unit}").parse(), Ok(ByteSize(number * bytes + bytes / 2)));
        assert!(noise(rng).parse::<ByteSize>().err().is_none_or(|why| why.contains("is not a size")));
    }
}

#[test]
fn a_partition_template_names_the_partition_of_every_moment_in_its_range() {
    let zones =
        ["UTC", "Asia/Kathmandu", "America/New_York", "Australia/Lord_Howe"].map(|name| name.parse::<Zone>().unwrap());
    for seed in 0..SEEDS / 10 {
        let rng = &mut Rng::with_seed(seed);
        let start = EventTime(1_767_225_600_000_000 + rng.i64(0..Duration::days(365).0));
        let range = Window { start, end: start + Duration(rng.i64(1..Duration::days(2).0)) };
        let zone = zones[rng.usize(..4)];
        let named = partition::expand("h = {window_start:%Y%m%d%H}", range, zone).unwrap();
        for moment in [range.start, range.end - Duration(1), EventTime(rng.i64(range.start.0..range.end.0))] {
            assert!(named.contains(&format!("h = {}", zone.local(moment).format("%Y%m%d%H"))), "seed {seed}");
        }
        let template = noise(rng);
        assert!(
            partition::validate(&template).is_err() || partition::expand(&template, range, zone).is_ok(),
            "{template}"
        );
    }
}

#[test]
fn a_rule_s_version_ignores_the_spacing_of_its_sql_and_nothing_else() {
    let words = ["a", "=", "'x  -- y'", "'x -- y'", "\"b /* */\"", "1", "é"];
    let gaps = [" ", "\n\t", " -- it's\n", "/* ' */"];
    let version =
        |sql: String| Rule { source: Side { filter: Some(sql), ..Side::default() }, ..Rule::default() }.version();
    for seed in 0..SEEDS / 10 {
        let rng = &mut Rng::with_seed(seed);
        let [first, second] =
            [(); 2].map(|()| (0..rng.usize(1..3)).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>());
        let spaced: String = second.iter().flat_map(|word| [gaps[rng.usize(..gaps.len())], word]).collect();
        assert_eq!(version(first.join(" ")) == version(spaced), first == second, "seed {seed}");
    }
}
