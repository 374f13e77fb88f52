//! Drives the real scheduler and ledger on a virtual clock. `TIEOUT_SEEDS=0..10000` chooses the seeds; with one,
//! its world is printed.

#![expect(clippy::unwrap_used, reason = "these are tests, and their helpers")]

mod auditor;
mod on_call;
mod scenarios;
mod seeds;
mod stage;
mod stand_ins;
mod tables;
mod treasurers;
mod world;

use std::sync::Mutex;

use fastrand::Rng;
use tieout_ledger::shared::testing::TestLedger;

use crate::world::World;

#[test]
fn no_seed_gives_a_false_pass_a_false_alert_or_an_unnoticed_window() {
    play_seeds("0..100", World::from_seed);
}

#[test]
fn no_seed_has_an_acceptance_cover_another_difference_or_open_a_gate_unseen() {
    play_seeds("0..40", |rng| World::from_seed(rng).with_decisions(rng));
}

#[test]
fn a_ledger_in_postgresql_plays_each_seed_to_the_same_public_tables() {
    for seed in seeds("0..4") {
        let play = |shared| {
            let rng = &mut Rng::with_seed(seed);
            let world = if seed % 2 == 0 { World::from_seed(rng) } else { World::from_seed(rng).with_decisions(rng) };
            stage::play_on(shared, &world, rng).unwrap_or_else(|complaint| panic!("seed {seed}: {complaint}")).1
        };
        let shared = TestLedger::default();
        play(Some(&shared));
        let [one, other] = [play(None), shared.lead().ledger].map(|ledger| tables::every_public_row(ledger.view()));
        assert_eq!((one.symmetric_difference(&other).next(), one.is_empty()), (None, false), "seed {seed}");
    }
}

fn seeds(by_default: &str) -> std::ops::Range<u64> {
    let seeds = std::env::var("TIEOUT_SEEDS").unwrap_or(by_default.into());
    let (from, to) = seeds.split_once("..").expect("TIEOUT_SEEDS is a range, such as 0..200");
    from.parse().unwrap()..to.parse().unwrap()
}

fn play_seeds(by_default: &str, draw: impl Fn(&mut Rng) -> World + Sync) {
    let seeds = seeds(by_default);
    let is_one_seed = seeds.end - seeds.start == 1;
    let seeds = Mutex::new(seeds);
    let complaints = Mutex::new(Vec::new());
    let seen = Mutex::new(std::collections::BTreeMap::new());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
                    let mut rng = Rng::with_seed(seed);
                    let world = draw(&mut rng);
                    if is_one_seed {
                        println!("{world:?}");
                    }
                    match stage::play(&world, &mut rng) {
                        Ok(tables) => {
                            let columns = [
                                (&tables.windows, "state"),
                                (&tables.differences, "verdict"),
                                (&tables.incidents, "reason"),
                                (&tables.acceptances, "state"),
                                (&tables.windows, "frozen"),
                                (&tables.windows, "accepted_count"),
                            ];
                            let names = columns.into_iter().flat_map(|(rows, column)| {
                                rows.iter().map(move |row| format!("{column} {}", row.text(column)))
                            });
                            names.for_each(|name| *seen.lock().unwrap().entry(name).or_insert(0_u64) += 1);
                            let counts = [
                                ("strict reads", tables.strict_reads),
                                ("forgettings", tables.forgettings.len() as u64),
                            ];
                            for (name, count) in counts {
                                *seen.lock().unwrap().entry(name.into()).or_insert(0) += count;
                            }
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
