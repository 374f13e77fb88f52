use super::*;

fn at(time: &str) -> EventTime {
    time.parse().unwrap()
}

fn grid(size: &str, zone: &str) -> Grid {
    Grid { size: size.parse().unwrap(), zone: zone.parse().unwrap(), local_zones: Vec::new() }
}

#[test]
fn windows_tile_time_in_any_zone_across_any_change_of_the_clocks() {
    let changes = [
        ("America/New_York", "2026-03-08T07:00:00Z"),
        ("America/New_York", "2026-11-01T06:00:00Z"),
        ("Australia/Lord_Howe", "2026-04-04T15:00:00Z"),
        ("America/Havana", "2026-03-08T05:00:00Z"),
        ("America/Havana", "2026-11-01T05:00:00Z"),
        ("Pacific/Apia", "2011-12-30T10:00:00Z"),
        ("Asia/Kathmandu", "2026-01-01T00:00:00Z"),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for (zone, change) in changes {
        for size in ["1s", "7m", "30m", "1h", "2h", "1d", "7d"] {
            for local_zones in [vec![], vec![zone.parse().unwrap()]] {
                let grid = Grid { local_zones, ..grid(size, zone) };
                for _ in 0..20 {
                    let time = at(change) + Duration(rng.i64(-3..3) * rng.i64(0..grid.size.0));
                    let window = grid.window_at(time);
                    assert!(window.contains(time), "{grid:?} at {time}");
                    let edges = [window.start, window.end - INSTANT].map(|edge| grid.window_at(edge));
                    assert_eq!(
                        (edges, grid.window_at(window.end).start),
                        ([window; 2], window.end),
                        "{grid:?} at {time}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_day_starts_at_midnight_in_its_zone() {
    let day = grid("1d", "Asia/Shanghai").window_at(at("2026-03-02T10:00:00Z"));
    assert_eq!(day, Window { start: at("2026-03-01T16:00:00Z"), end: at("2026-03-02T16:00:00Z") });
}

#[test]
fn a_new_size_starts_at_the_next_boundary_that_both_share() {
    let mut calendar = Calendar::new(grid("2m", "UTC"));
    calendar.change(grid("5m", "UTC"), at("2026-03-02T10:06:00Z"));
    let range = Window { start: at("2026-03-02T10:06:00Z"), end: at("2026-03-02T10:16:00Z") };
    let labels: Vec<_> = calendar.windows_in(range).map(|window| window.label(Zone::UTC)).collect();
    assert_eq!(labels, ["10:06–10:08", "10:08–10:10", "10:10–10:15", "10:15–10:20"]);
}

#[test]
fn a_partition_expands_to_every_local_day_that_a_window_touches() {
    let window = Window { start: at("2026-03-02T15:00:00Z"), end: at("2026-03-02T17:00:00Z") };
    let days =
        |zone: &str| crate::partition::expand("dt = '{window_start:%Y-%m-%d}'", window, zone.parse().unwrap()).unwrap();
    assert_eq!(days("Asia/Shanghai"), ["dt = '2026-03-02'", "dt = '2026-03-03'"]);
    assert_eq!(days("UTC"), ["dt = '2026-03-02'"]);
}
