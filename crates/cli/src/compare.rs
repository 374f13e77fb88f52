//! `tieout diff` and `tieout check`: the service's own comparison, with no service.

use serde_json::{Map, Value, json};
use tieout_connectors::Systems;
use tieout_connectors::files;
use tieout_core::comparison::{Finding, Kind, SeenRow};
use tieout_core::config;
use tieout_core::summary::counted;
use tieout_core::{Duration, PerSide, Rule, Side, SideName, unknown_name};
use tieout_engine::{Listing, Report};
use tieout_runner::Settings;
use tieout_server::{Error, Result};

use crate::arguments::{Check, Diff, Format, Output, READING_FLAGS, WindowChoice, with_flags};
use crate::{Answer, clock, output, progress, runner};

const BREAKDOWNS_SHOWN: usize = 20;
/// `diff` has no `timeout` setting, and takes as long as its files need.
const NO_TIMEOUT: Duration = Duration::days(365);

/// The flags of `diff` alone.
const RULE_FLAGS: [(&str, &str); 6] = [
    ("columns", "--column, --source-column or --target-column NAME=SQL"),
    ("types", "--type NAME=TYPE"),
    ("compare", "--compare"),
    ("trim", "--trim"),
    ("ignore_case", "--ignore-case"),
    ("tolerance", "--tolerance NAME=LIMIT"),
];

struct Compared {
    report: Report,
    scope: String,
    /// What was compared, for a check.
    about: Map<String, Value>,
}

pub async fn diff(arguments: Diff, systems: &Systems) -> Result<Answer> {
    let advise = |text: &str| with_flags(&with_flags(text, &READING_FLAGS), &RULE_FLAGS);
    let mut outcome = compare_files(&arguments, systems).await;
    match &mut outcome {
        Ok(compared) => compared.report.comparison.notes.iter_mut().for_each(|note| *note = advise(note)),
        Err(Error::Invalid(message) | Error::Misfit(message)) => *message = advise(message),
        Err(_) => {}
    }
    print(outcome, &arguments.output)
}

pub async fn check(arguments: Check, systems: &Systems) -> Result<Answer> {
    print(compare_window(&arguments, systems).await, &arguments.output)
}

async fn compare_files(arguments: &Diff, systems: &Systems) -> Result<Compared> {
    let Diff { source, target, key, compare, totals, totals_by, dimensions, trim, ignore_case, output, .. } = arguments;
    let once_each = |names: &[String]| {
        names
            .iter()
            .enumerate()
            .filter(|(at, name)| !names[..*at].contains(name))
            .map(|(_, name)| name.trim().to_owned())
            .collect()
    };
    let side = |side: SideName, table: &String, own_columns: &[(String, String)]| Side {
        connection: side.to_string(),
        table: table.clone(),
        timezone: arguments.zones.of(side),
        columns: arguments.column.iter().chain(own_columns).cloned().collect(),
        types: arguments.types.iter().cloned().collect(),
        ..Side::default()
    };
    let rule = Rule {
        key: once_each(key),
        compare: compare.as_deref().map(once_each),
        totals: once_each(totals),
        totals_by: once_each(totals_by),
        dimensions: once_each(dimensions),
        trim: once_each(trim),
        ignore_case: once_each(ignore_case),
        tolerance: arguments.tolerance.iter().cloned().collect(),
        source: side(SideName::Source, source, &arguments.source_column),
        target: side(SideName::Target, target, &arguments.target_column),
        ..Rule::default()
    };
    let connection = |side: SideName| {
        (side.as_str(), files::here(arguments.text.of(side), config::Connection::with_timeout(NO_TIMEOUT)))
    };
    let mut runner = runner(Settings::of_connections(SideName::BOTH.map(connection)), &output.memory)?;
    runner.workers = output.workers.open(systems)?;
    let checked =
        progress::comparing(&runner.engine, runner.check("", &rule, None, Listing::Smallest(output.samples))).await?;
    Ok(Compared { report: checked.report, scope: checked.scope, about: Map::new() })
}

async fn compare_window(arguments: &Check, systems: &Systems) -> Result<Compared> {
    let Check { name, window: choice, config: file, output } = arguments;
    let mut runner = runner(Settings::load(file, systems)?, &output.memory)?;
    runner.workers = output.workers.open(systems)?;
    let config = &runner.settings.config;
    let unknown = || Error::Invalid(unknown_name("check", name, config.checks.keys().map(String::as_str)));
    let rule = &config.checks.get(name).ok_or_else(unknown)?.rule;
    let started_at = clock();
    let window = rule.grid().window_at(match choice {
        WindowChoice::At(time) => *time,
        WindowChoice::Last => rule.grid().window_at((started_at - rule.settle).as_event_time()).start - Duration(1),
    });
    let checking = runner.check(name, rule, Some(window), Listing::Smallest(output.samples));
    let checked = progress::comparing(&runner.engine, checking).await?;
    if checked.report.comparison.agrees() && started_at < window.end.on_the_clock() + rule.settle {
        return Err(Error::Unavailable(format!("the sides agree so far, but {window} has not yet ended and settled")));
    }
    let PerSide { source: source_version, target: target_version } = checked.versions;
    let about = [
        ("check_name", name.clone()),
        ("window_start", window.start.to_string()),
        ("window_end", window.end.to_string()),
        ("rule_version", rule.version().0),
        ("source_version", source_version),
        ("target_version", target_version),
    ];
    let about = about.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect();
    Ok(Compared { report: checked.report, scope: checked.scope, about })
}

fn print(outcome: Result<Compared>, output: &Output) -> Result<Answer> {
    match (&outcome, output.format) {
        (Ok(compared), Format::Json) => output::json(&as_json(compared))?,
        (Ok(compared), Format::Table) => print_tables(compared)?,
        (Err(error), Format::Json) => output::json(&json!({ "state": "error", "reason": error.to_string() }))?,
        (Err(_), Format::Table) => {}
    }
    Ok(outcome?.report.comparison.agrees().into())
}

fn state(report: &Report) -> &'static str {
    if report.comparison.agrees() { "passed" } else { "failed" }
}

fn row(seen: &Option<SeenRow>) -> Value {
    seen.as_ref().and_then(|row| serde_json::from_str(row.json.as_ref()?).ok()).unwrap_or_default()
}

fn as_json(Compared { report, scope, about }: &Compared) -> Value {
    let difference = |finding: &Finding| {
        json!({
            "key": finding.key,
            "kind": finding.kind,
            "columns": finding.columns,
            "source": row(&finding.source),
            "target": row(&finding.target),
            "source_count": finding.source_count,
            "target_count": finding.target_count,
        })
    };
    let mut result = json!({
        "state": state(report),
        "source_rows": report.comparison.source_rows,
        "target_rows": report.comparison.target_rows,
        "counts": report.comparison.counts,
        "totals": report.comparison.totals,
        "breakdowns": report.breakdowns,
        "assertions": report.comparison.assertions,
        "notes": report.comparison.notes,
        "scope": scope,
        "differences": report.findings.iter().map(difference).collect::<Vec<_>>(),
    });
    if let Some(fields) = result.as_object_mut() {
        fields.extend(about.clone());
    }
    result
}

fn detail(finding: &Finding) -> String {
    let source = row(&finding.source);
    let target = row(&finding.target);
    match finding.kind {
        Kind::ValueMismatch => finding
            .columns
            .iter()
            .map(|name| output::unmistakable(&format!("{name}: {} → {}", source[name], target[name])))
            .collect::<Vec<_>>()
            .join(", "),
        Kind::DuplicateInSource | Kind::DuplicateInTarget => {
            format!("{} in the source, {} in the target", finding.source_count, finding.target_count)
        }
        _ if source.is_null() => format!("target has {target}"),
        _ => format!("source has {source}"),
    }
}

fn print_tables(Compared { report, scope, about }: &Compared) -> Result<()> {
    let comparison = &report.comparison;
    let source = counted(comparison.source_rows, "source row");
    let target = counted(comparison.target_rows, "target row");
    let differences = counted(comparison.difference_count, "difference");
    output::line(format_args!("{}: {source}, {target}, {differences} ({scope})", state(report)))?;
    about
        .iter()
        .try_for_each(|(name, value)| output::line(format_args!("{name}: {}", value.as_str().unwrap_or_default())))?;
    comparison.notes.iter().try_for_each(|note| output::line(format_args!("note: {}", output::printable(note))))?;

    let counts = comparison.counts.iter().filter(|(_, count)| **count > 0);
    output::section(&["kind", "count"], counts.map(|(kind, count)| vec![kind.to_string(), count.to_string()]))?;
    output::section(
        &["assertion", "rows that break it"],
        comparison.broken_assertions().map(|(name, rows)| vec![name.clone(), rows.to_string()]),
    )?;
    let totals = comparison.totals.iter().map(|(name, total)| {
        [name.clone()]
            .into_iter()
            .chain([total.source, total.target, total.net, total.gross].map(String::from))
            .collect()
    });
    output::section(&["total", "source", "target", "net", "gross"], totals)?;
    let breakdowns =
        report.breakdowns.iter().filter(|breakdown| breakdown.difference_count > 0).take(BREAKDOWNS_SHOWN).map(
            |breakdown| {
                let counts = [breakdown.source_rows, breakdown.target_rows, breakdown.difference_count]
                    .map(|count| count.to_string());
                [breakdown.dimension.clone(), breakdown.value.clone().unwrap_or("NULL".into())]
                    .into_iter()
                    .chain(counts)
                    .collect()
            },
        );
    output::section(&["dimension", "value", "source rows", "target rows", "differences"], breakdowns)?;
    let samples = report.findings.iter().map(|finding| {
        vec![output::unmistakable(finding.key.as_deref().unwrap_or("NULL")), finding.kind.to_string(), detail(finding)]
    });
    output::section(&["key", "kind", "detail"], samples)?;
    match comparison.difference_count - report.findings.len() as u64 {
        0 => Ok(()),
        others => output::line(format_args!("and {others} more; --samples all lists them")),
    }
}
