//! Drives the real scheduler and ledger on a virtual clock. `TIEOUT_SEEDS=0..10000` chooses the seeds.

#![expect(clippy::unwrap_used, reason = "these are tests, and their helpers")]

mod auditor;
mod scenarios;
mod stage;
mod tables;
mod world;

use std::sync::Mutex;

use fastrand::Rng;

#[test]
fn no_seed_gives_a_false_pass_a_false_alert_or_an_unnoticed_window() {
    let seeds = std::env::var("TIEOUT_SEEDS").unwrap_or("0..200".into());
    let (from, to) = seeds.split_once("..").expect("TIEOUT_SEEDS is a range, such as 0..200");
    let seeds = Mutex::new(from.parse::<u64>().unwrap()..to.parse().unwrap());
    let complaints = Mutex::new(Vec::new());
    let seen = Mutex::new(std::collections::BTreeMap::new());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
                    let mut rng = Rng::with_seed(seed);
                    match stage::play(&world::World::from_seed(&mut rng), &mut rng) {
                        Ok(tables) => {
                            let columns = [
                                (&tables.windows, "state"),
                                (&tables.differences, "verdict"),
                                (&tables.incidents, "reason"),
                            ];
                            let names = columns.into_iter().flat_map(|(rows, column)| {
                                rows.iter().map(move |row| format!("{column} {}", row.text(column)))
                            });
                            names.for_each(|name| *seen.lock().unwrap().entry(name).or_insert(0_u64) += 1);
                        }
                        Err(complaint) => complaints.lock().unwrap().push(format!("seed {seed}: {complaint}")),
                    }
                }
            });
        }
    });
    println!("seen: {:#?}", seen.lock().unwrap());
    let complaints = complaints.into_inner().unwrap();
    assert!(
        complaints.is_empty(),
        "{} seeds failed:\n{}",
        complaints.len(),
        complaints[..complaints.len().min(10)].join("\n")
    );
}
