//! The pipeline on CSV files, driven by a real scheduler and no service. There is one test binary, as linking DataFusion is
//! slow. Other systems are tested through the real binary, in `integration/tests/conformance`.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use tempfile::TempDir;
use tieout_core::comparison::{Cause, Kind};
use tieout_core::config::Document;
use tieout_core::{Duration, EventTime, SideName, WallTime, Window};
use tieout_engine::{Engine, Listing};
use tieout_ledger::failures::Failures;
use tieout_ledger::{Ledger, ReadState, SAVED_FOLDER};
use tieout_scheduler::{Outcome, Recheck, Scheduler, Task};

use crate::{AwaitedIds, Recorded, Result, Runner, SavedFiles, Settings, SideRows, kept_run};

const START: &str = "2026-03-02T10:00:00Z";
const NOW: &str = "2026-03-09T00:00:30Z";

fn settings(folder: &TempDir, check: &str, source: &str) -> Result<Settings> {
    let text = format!(
        "connections: {{ here: {{ type: files, path: . }} }}
checks:
  payments: {{ window: 1h, deadline: 1m, key: [id], {check}
    source: {{ connection: here, table: source.csv, time: at, {source} }},
    target: {{ connection: here, table: target.csv, time: at }} }}"
    );
    Settings::parse(&[Document::new(folder.path().join("tieout.yaml"), &text)], &tieout_connectors::systems())
}

struct Rig {
    folder: TempDir,
    runner: Runner,
    scheduler: Scheduler,
    saved: SavedFiles,
    failures: Arc<Failures>,
}

impl Rig {
    /// In the files, `@` stands for the window's start.
    fn new(check: &str, source_settings: &str, source: &str, target: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("source.csv"), source.replace('@', START)).unwrap();
        fs::write(folder.path().join("target.csv"), target.replace('@', START)).unwrap();
        let now = AtomicI64::new(NOW.parse::<EventTime>().unwrap().0);
        let clock = Arc::new(move || WallTime(now.fetch_add(1, Ordering::Relaxed)));
        let engine = Arc::new(Engine::new(1 << 30, None).unwrap());
        let runner = Runner::standalone(engine, settings(&folder, check, source_settings).unwrap(), clock).unwrap();
        Self {
            scheduler: Scheduler::start(Ledger::in_memory().unwrap(), runner.settings.config.clone(), (runner.clock)())
                .unwrap(),
            saved: SavedFiles::new(folder.path()),
            failures: Arc::new(Failures::open(folder.path(), false).unwrap()),
            runner,
            folder,
        }
    }

    fn window(&self) -> Window {
        let start = START.parse().unwrap();
        Window { start, end: start + Duration::hours(1) }
    }

    /// Rechecks the window, and returns the id of the run behind its state.
    async fn run(&mut self) -> Result<i64> {
        let start = self.window().start;
        let recheck = Recheck { check: "payments", window_start: start, terms: Default::default() };
        self.scheduler.recheck(&recheck, (self.runner.clock)()).unwrap();
        // No test here has a row land.
        let awaited: AwaitedIds = Arc::new(|_, _| Ok(Vec::new()));
        for task in self.scheduler.tick((self.runner.clock)(), 4).unwrap().tasks {
            let Task::Run(task) = task else { panic!("there is no version to sweep by") };
            let outcome = match task.window.start == start {
                true => self.runner.run(&task, &self.saved, &self.failures, &awaited).await?,
                false => Outcome::NotReady,
            };
            self.scheduler.finish_run(&task, outcome, (self.runner.clock)()).unwrap();
        }
        Ok(self.scheduler.ledger().view().window("payments", start).unwrap().unwrap().run_id().unwrap())
    }

    async fn rows(&mut self, run_id: i64, side: SideName) -> SideRows {
        let (run, rule) = kept_run(&self.scheduler.ledger().view(), run_id).unwrap();
        self.runner.shown_rows(&self.saved, &run, &rule, side, true).await.unwrap()
    }

    async fn columns(&mut self, run_id: i64, side: SideName) -> String {
        let schema = self.rows(run_id, side).await.table.schema();
        schema.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(" ")
    }

    async fn disagreements_of_replay(&mut self, run_id: i64) -> Vec<String> {
        let view = self.scheduler.ledger().view();
        let (run, rule) = kept_run(&view, run_id).unwrap();
        let history = Recorded::read(view, &run).unwrap();
        self.runner.replay(&self.saved, &run, &rule, history).await.unwrap().disagreements
    }

    fn saved_files(&self) -> Vec<PathBuf> {
        let days = fs::read_dir(self.folder.path().join(SAVED_FOLDER)).unwrap();
        days.flat_map(|day| fs::read_dir(day.unwrap().path()).unwrap()).map(|file| file.unwrap().path()).collect()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_a_check_and_a_replay_find_the_same() {
    let source = "id,v,at\n1,10,@\n2,20,@\n3,30,@\n";
    let mut rig = Rig::new("totals: [v],", "", source, "id,v,at\n1,10,@\n2,21,@\n3,30,2026-03-02T11:00:00Z\n");
    let run_id = rig.run().await.unwrap();
    let window = rig.window();
    let view = rig.scheduler.ledger().view();
    let (run, rule) = kept_run(&view, run_id).unwrap();
    let differences = view.differences("payments", window.start, "", 9).unwrap();
    let found: Vec<_> = differences.iter().map(|found| (found.finding.kind, found.finding.cause)).collect();
    assert_eq!(found, [(Kind::ValueMismatch, None), (Kind::MissingInTarget, Some(Cause::OtherWindow))]);

    let checked = rig.runner.check("payments", &rule, Some(window), Listing::All { samples: 0 }).await.unwrap();
    assert_eq!(Some(checked.report.comparison), run.comparison);
    fs::remove_file(rig.folder.path().join("target.csv")).unwrap();
    assert_eq!(rig.disagreements_of_replay(run_id).await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn keep_named_saves_every_column_that_the_rule_uses_and_no_other() {
    let source = "id,Paid,refund,status,dt,ok,note,card,at\n1,10,1,PAID,2026-03-02,true,a,4111,@\n";
    let side = "columns: { v: paid - refund }, where: \"status <> 'TEST'\", assert: { fine: ok }, \
                partition: \"dt = '{window_start:%Y-%m-%d}'\", keep: ";
    for (keep, saved) in [("named", "at"), ("[NOTE]", "note at"), ("all", "note card at")] {
        let mut rig = Rig::new("mask: [card],", &format!("{side}{keep}"), source, "id,v,at\n1,9,@\n");
        let run_id = rig.run().await.unwrap();
        assert_eq!(rig.columns(run_id, SideName::Source).await, format!("id Paid refund status dt ok {saved}"));
        assert_eq!(rig.disagreements_of_replay(run_id).await, [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_is_skipped_until_a_side_or_its_keep_changes() {
    let mut rig = Rig::new("", "keep: named", "id,v,note,at\n1,10,a,@\n", "id,v,at\n1,10,@\n");
    let first = rig.run().await.unwrap();
    assert_eq!(rig.run().await.unwrap(), first);
    assert_eq!(rig.rows(first, SideName::Source).await.left_out.not_kept, ["note"]);
    rig.runner.settings = Arc::new(settings(&rig.folder, "", "").unwrap());
    let second = rig.run().await.unwrap();
    assert_eq!(rig.columns(second, SideName::Source).await, "id v note at");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recheck_replaces_a_saved_file_that_is_damaged_or_gone() {
    let rows = "id,v,at\n1,10,@\n";
    for damage in [|file| fs::write(file, "cut short"), fs::remove_file::<PathBuf>] {
        let mut rig = Rig::new("", "", rows, rows);
        let first = rig.run().await.unwrap();
        damage(rig.saved_files().remove(0)).unwrap();
        let second = rig.run().await.unwrap();
        assert_ne!(second, first);
        assert_eq!(rig.disagreements_of_replay(second).await, [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unreadable_column_fails_a_run_only_if_the_rule_uses_it() {
    let rows = "id,v,due,note,at\n1,10,02/03/2026,a,@\n";
    let mut rig = Rig::new("compare: [v],", "", rows, rows);
    let run_id = rig.run().await.unwrap();
    assert_eq!(rig.columns(run_id, SideName::Target).await, "id v note at");
    assert_eq!(rig.rows(run_id, SideName::Target).await.left_out.unreadable, ["due"]);
    assert_eq!(rig.saved_files().len(), 2, "the reads that failed left a file behind");

    let mut rig = Rig::new("compare: [due],", "", rows, rows);
    assert!(rig.run().await.unwrap_err().to_string().contains("`date_order`"));
    assert_eq!(rig.saved_files(), [] as [PathBuf; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_log_gives_up_a_column_only_if_its_events_have_ids() {
    let log = "id,v,due,seq,op,event,at\n1,10,03/04/2026,1,c,a,@\n1,10,05/06/2026,1,c,a,@\n";
    let side = |more| format!("changelog: {{ order: seq, operation: op, {more} }},");
    let mut rig = Rig::new("compare: [v],", &side("event_id: event"), log, "id,v,at\n1,10,@\n");
    let run_id = rig.run().await.unwrap();
    assert_eq!(rig.rows(run_id, SideName::Source).await.left_out.unreadable, ["due"]);

    let mut rig = Rig::new("compare: [v],", &side(""), log, "id,v,at\n1,10,@\n");
    let rule = rig.runner.settings.config.checks["payments"].rule.clone();
    let checked = rig.runner.check("payments", &rule, Some(rig.window()), Listing::All { samples: 0 }).await;
    for error in [checked.err().unwrap().to_string(), rig.run().await.unwrap_err().to_string()] {
        assert!(error.contains("`due`") && error.contains("`event_id`") && !error.contains("2026"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sampled_run_saves_only_its_sample() {
    let rows = format!("id,at\n{}", (0..1_000).map(|id| format!("{id},@\n")).collect::<String>());
    let mut rig = Rig::new("sample: 10%,", "", &rows, &rows);
    let run_id = rig.run().await.unwrap();
    let table = rig.rows(run_id, SideName::Source).await.table;
    let saved = rig.runner.engine.session().read_table(table).unwrap().count().await.unwrap() as u64;
    let compared = rig.scheduler.ledger().view().run_record(run_id).unwrap().unwrap().comparison.unwrap().source_rows;
    assert!(saved == compared && (50..150).contains(&saved), "{saved} saved, and {compared} compared");
}

#[test]
fn one_reading_of_a_configuration_reports_its_keys_urls_and_sql_together() {
    let text = "connections: { shop: { type: postgres, url: \"postgres://db/shop?sslmode=often\", timout: 1s },
  here: { type: files, path: . } }
checks:
  payments: { window: 1h, deadline: 1m, key: [id],
    source: { connection: shop, table: a, time: at, where: \"v > (\" },
    target: { connection: here, table: b, time: at, index: by_hour } }";
    let problems = Settings::parse(&[Document::new("tieout.yaml", text)], &tieout_connectors::systems())
        .err()
        .unwrap()
        .to_string();
    let lines: Vec<_> = problems.lines().map(|problem| problem.split(':').nth(1).unwrap()).collect();
    assert_eq!(lines, ["1", "1", "5", "6"], "{problems}");
}

#[test]
fn an_edit_keeps_the_connections_that_it_leaves_alone() {
    let parse = |path: &str| {
        let text = format!(
            "connections: {{ a: {{ type: files, path: a }}, b: {{ type: files, path: {path} }} }}\nchecks: {{}}"
        );
        Settings::parse(&[Document::new("tieout.yaml", &text)], &tieout_connectors::systems()).unwrap()
    };
    let running = parse("old");
    let edited = parse("new").replacing(&running);
    let is_same = |name| std::ptr::eq(edited.connection(name).unwrap(), running.connection(name).unwrap());
    assert_eq!([is_same("a"), is_same("b")], [true, false]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_side_is_saved_in_parts_that_are_replayed_linked_and_removed_together() {
    let rows = |count| (0..count).fold("id,at\n".to_owned(), |text, id| text + &format!("{id},@\n"));
    let mut rig = Rig::new("", "", &rows(80_000), &rows(79_999));
    let run_id = rig.run().await.unwrap();
    let (run, _) = kept_run(&rig.scheduler.ledger().view(), run_id).unwrap();
    let kept = run.source.as_ref().and_then(|version| version.kept.as_ref()).unwrap();
    assert_eq!(kept.files().len(), std::thread::available_parallelism().unwrap().get().min(8));
    assert_eq!(run.comparison.as_ref().map(|it| (it.source_rows, it.difference_count)), Some((80_000, 1)));
    assert_eq!(rig.disagreements_of_replay(run_id).await, [""; 0]);

    let linked = rig.saved.link(&rig.runner, SideName::Source, kept).await.unwrap();
    rig.runner.release(&rig.saved, &run, None).await;
    let table = rig.runner.engine.session().read_table(linked.open().await.unwrap()).unwrap();
    assert_eq!(table.count().await.unwrap(), 80_000);
    let open = |path| tieout_connectors::files::open_parquet(vec![path]).unwrap();
    let part = rig.folder.path().join(&linked.files()[0].file);
    let part = [tokio::task::spawn_blocking(move || open(part)).await.unwrap()];
    let save = async || rig.saved.save(&rig.runner, SideName::Source, &part, u64::MAX).await.ok().unwrap().0;
    let (first, second) = (save().await.keep(), save().await);
    assert!(second.is_copy_of(&first), "the same rows are dealt to the same parts");
    rig.saved.remove(&first);
    drop((linked, second));
    assert_eq!(rig.saved_files(), Vec::<PathBuf>::new());
}
