//! `/metrics`. Figures are read from the ledger at each scrape, so counters outlast a restart, and each check has all of
//! its series from the start.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tieout_core::Duration;
use tieout_core::config::{Check, Config};
use tieout_core::lifecycle::State as WindowState;
use tieout_ledger::{ReadState, Totals, View};

use crate::access::{Caller, Right};
use crate::actions::decided_times;
use crate::service::{MAX_QUERIES, Service};
use crate::{Error, Result};

/// None has more than three significant digits, as the ledger counts lateness in such steps.
const LATENESS_SECONDS: [i64; 13] = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1_800, 3_600, 21_600];

type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
struct Families(BTreeMap<&'static str, MetricFamily>);

impl Families {
    fn add(&mut self, (name, help): (&'static str, &str), kind: MetricType, labels: Labels<'_>, mut metric: Metric) {
        let family = self.0.entry(name).or_default();
        family.set_name(format!("tieout_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).to_owned());
            pair.set_value((*value).to_owned());
            pair
        };
        metric.set_label(labels.iter().map(pair).collect());
        family.mut_metric().push(metric);
    }

    fn gauge(&mut self, name: &'static str, help: &str, labels: Labels<'_>, value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add((name, help), MetricType::GAUGE, labels, Metric::from_gauge(gauge));
    }

    fn counter(&mut self, name: &'static str, help: &str, labels: Labels<'_>, value: u64) {
        let mut counter = Counter::default();
        let mut metric = Metric::default();
        counter.set_value(value as f64);
        metric.set_counter(counter);
        self.add((name, help), MetricType::COUNTER, labels, metric);
    }
}

fn seconds(micros: i64) -> f64 {
    micros as f64 / 1e6
}

fn admit(config: &Config, headers: &HeaderMap) -> Result<()> {
    if config.access.public_metrics {
        Ok(())
    } else {
        Caller::identify(&config.access, headers)?.need(Right::Read, "/metrics")
    }
}

impl Families {
    /// Those that a standby has too.
    fn of_process(is_leader: bool, is_config_valid: bool) -> Self {
        let mut families = Self::default();
        families.gauge("build_info", "The version of tieout.", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        families.gauge("leader", "1 in the process that serves, and 0 in a standby.", &[], f64::from(is_leader));
        let help = "0 while the last edit of the configuration stands refused.";
        families.gauge("config_valid", help, &[], f64::from(is_config_valid));
        families
    }

    fn into_response(self) -> Result<Response> {
        let text = TextEncoder.encode_to_string(&Vec::from_iter(self.0.into_values()));
        Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text.map_err(|error| Error::Unavailable(error.to_string()))?)
            .into_response())
    }
}

pub fn of_standby(config: &Config, headers: &HeaderMap, is_config_valid: bool, is_following: bool) -> Result<Response> {
    admit(config, headers)?;
    let mut families = Families::of_process(false, is_config_valid);
    families.gauge("standby_following", "1 while a standby could take over at once.", &[], f64::from(is_following));
    families.into_response()
}

pub async fn export(State(service): State<Arc<Service>>, headers: HeaderMap) -> Result<Response> {
    let config = service.config();
    admit(&config, &headers)?;
    let reading = service.clone();
    let families = service.read(move |view| {
        let mut families = Families::of_process(true, reading.config_error.lock().is_none());
        let failures = reading.failures.counts()?;
        let incidents = view.open_incidents()?;
        of_service(&mut families, &reading, view)?;
        for (name, check) in &config.checks {
            let labels = &[("check", name.as_str())];
            let failures = failures.get(name).copied().unwrap_or_default();
            let open = incidents.iter().filter(|incident| incident.check == *name).count();
            families.gauge("open_incidents", "Incidents that are open.", labels, open as f64);
            families.counter("row_failures_total", "Row failures that the job reported.", labels, failures);
            let missed = reading.missed_looks.lock().get(name).copied().unwrap_or_default();
            let help = "Glances and rereads past watch that could not be made, since start-up.";
            families.counter("missed_looks_total", help, labels, missed);
            let (paused_until, _) = decided_times(view.check(name)?.as_ref(), reading.now());
            families.gauge(
                "paused",
                "1 while the check is paused for planned work.",
                labels,
                f64::from(paused_until.is_some()),
            );
            of_check(&mut families, name, check, view)?;
            of_totals(&mut families, name, &view.totals(name)?);
        }
        Ok(families)
    });
    families.await?.into_response()
}

fn of_service(families: &mut Families, service: &Service, view: View<'_>) -> Result<()> {
    let [free, size] = tieout_ledger::disk_space(&service.data)?;
    let tick = *service.last_tick.lock();
    let damaged = service.damage.lock().len();
    let offset = seconds(service.clock().offset().0);
    let queries = MAX_QUERIES - service.query_slots.available_permits();
    for (name, help, value) in [
        (
            "undelivered_notices",
            "Alerts and other notices that no receiver has taken, and that are still being tried.",
            view.undelivered_notices()? as f64,
        ),
        ("disk_free_bytes", "Room on the disk of the data folder.", free as f64),
        ("disk_size_bytes", "The size of the disk of the data folder.", size as f64),
        ("last_tick_timestamp_seconds", "When windows were last brought up to date.", seconds(tick.at.0)),
        ("next_tick_timestamp_seconds", "When the scheduler next has something to do.", seconds(tick.next_at.0)),
        ("tasks_running", "Runs and sweeps that are under way.", tick.tasks_running as f64),
        ("damaged_files", "Files of the data folder that were found damaged.", damaged as f64),
        ("clock_offset_seconds", "How far the machine's clock has jumped since start-up, ahead or back.", offset),
        ("queries_running", "Queries, replays and audits that are running.", queries as f64),
    ] {
        families.gauge(name, help, &[], value);
    }
    for (name, connection) in service.runner(&service.runs).settings.connections() {
        let (labels, meter) = (&[("connection", name)], &connection.meter);
        families.counter("rows_read_total", "Rows read through a connection since start-up.", labels, meter.rows());
        families.counter("bytes_read_total", "Bytes read through a connection since start-up.", labels, meter.bytes());
    }
    families.counter("notices_given_up_total", "Notices that a receiver never took.", &[], view.notices_given_up()?);
    Ok(())
}

fn of_check(families: &mut Families, name: &str, Check { rule, policy }: &Check, view: View<'_>) -> Result<()> {
    let check = ("check", name);
    let performance = view.performance(name)?;
    let version = rule.version().0;
    let owner = policy.owner.as_deref().unwrap_or_default();
    let about = [check, ("mode", policy.mode.as_str()), ("owner", owner), ("rule_version", &version)];
    families.gauge("check_info", "The mode, owner and rule version of a check.", &about, 1.0);
    for state in WindowState::ALL.iter().map(|state| state.as_str()) {
        let count = performance.windows_by_state.iter().find(|(held, _)| held == state).map_or(0, |(_, count)| *count);
        families.gauge("windows", "Windows within retention, by state.", &[check, ("state", state)], count as f64);
    }
    let on_time = performance.on_time_rate.unwrap_or(f64::NAN);
    let phantoms = performance.phantom_rate.unwrap_or(0.0);
    let p99 = performance.suggested_wait_seconds.unwrap_or(0.0);
    for (name, help, value) in [
        ("on_time_rate", "Windows passed by their deadline, over windows due, within retention.", on_time),
        (
            "phantom_rate",
            "Rows that landed after their window was sealed, over rows checked, within retention.",
            phantoms,
        ),
        ("lateness_p99_seconds", "The wait past the watermark that would have covered 99% of phantoms.", p99),
        ("window_seconds", "The size of a window.", seconds(rule.window.0)),
        ("deadline_seconds", "How long after its end a window must have passed.", seconds(rule.deadline.0)),
    ] {
        families.gauge(name, help, &[check], value);
    }
    Ok(())
}

fn of_totals(families: &mut Families, name: &str, totals: &Totals) {
    let check = ("check", name);
    let up_to =
        |limit: Duration| totals.phantoms.iter().filter(|(step, _)| *step <= limit).map(|(_, count)| count).sum();
    let phantoms = up_to(Duration(i64::MAX));
    for (name, help, value) in [
        ("windows_due_total", "Windows whose deadline has come.", totals.windows_due),
        ("deadline_missed_total", "Windows that had not passed by their deadline.", totals.deadlines_missed),
        ("rows_checked_total", "Source rows in the windows that were due.", totals.rows_checked),
        ("phantom_total", "Rows that landed after their window was sealed.", phantoms),
        ("delayed_write_total", "Rows that were written in time, and became visible late.", totals.delayed_writes),
        ("genuine_loss_total", "Rows that were still absent after loss_after.", totals.genuine_losses),
    ] {
        families.counter(name, help, &[check], value);
    }
    for (outcome, count) in ["agreed", "differed", "error"].into_iter().zip(totals.runs) {
        families.counter("runs_total", "Comparisons, by outcome.", &[check, ("outcome", outcome)], count);
    }
    let end = seconds(totals.last_passed_end.0);
    families.gauge("last_passed_window_end_timestamp_seconds", "The end of the latest window to pass.", &[check], end);

    let bucket = |limit: i64| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(limit as f64);
        bucket.set_cumulative_count(up_to(Duration::seconds(limit)));
        bucket
    };
    let mut histogram = Histogram::default();
    let mut metric = Metric::default();
    histogram.set_bucket(LATENESS_SECONDS.map(bucket).into());
    histogram.set_sample_count(phantoms);
    histogram.set_sample_sum(totals.lateness_seconds);
    metric.set_histogram(histogram);
    let lateness = ("lateness_seconds", "How long after the sealing watermark each phantom landed.");
    families.add(lateness, MetricType::HISTOGRAM, &[check], metric);
}
