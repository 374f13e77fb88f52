//! The commands that talk to a running service.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use tieout_core::EventTime;
use tieout_core::config::ByteSize;
use tieout_core::summary::counted;
use tieout_server::proto::*;
use tieout_server::{Error, Result, csv_header, csv_rows, json_rows, text_rows};

use crate::arguments::{Ack, Backfill, Forget, Format, Gate, Recheck, Remote, Replay, RowFormat, Sql, Verify};
use crate::client::Client;
use crate::output::{self, or_blank};
use crate::{Answer, progress};

/// A table is laid out in memory. JSON and CSV are streamed, and have no limit.
const MAX_TABLE_ROWS: usize = 100_000;

impl Remote {
    pub async fn act<R: prost::Message + Default>(&self, action: &str, request: impl prost::Message) -> Result<R> {
        progress::waiting("waiting for the service", Client::connect(&self.server).await?.act(action, request)).await
    }

    pub fn print<R: serde::Serialize>(&self, reply: &R, as_text: impl FnOnce(&R) -> Result<()>) -> Result<()> {
        if self.format == Format::Json { output::json(reply) } else { as_text(reply) }
    }
}

/// A refusal by the gate, or of a decision, is an answer, not a fault.
pub fn refusal_is_failure(outcome: Result<Answer>) -> Result<Answer> {
    match outcome {
        Err(Error::Refused(why)) => {
            eprintln!("tieout: {}", output::printable(&why));
            Ok(Answer::Failed)
        }
        other => other,
    }
}

pub async fn sql(arguments: Sql) -> Result<Answer> {
    refusal_is_failure(print_rows(arguments).await.map(|()| Answer::Passed))
}

async fn print_rows(Sql { query, server, caller, format }: Sql) -> Result<()> {
    let mut batches = Client::connect(&server).await?.query(query, caller.caller.as_deref()).await?;
    let mut batch = batches.try_next().await?;
    let header: Vec<_> =
        batches.schema().iter().flat_map(|schema| schema.fields()).map(|field| field.name().clone()).collect();
    if format == RowFormat::Csv {
        batches.schema().map(|schema| output::text(csv_header(schema))).transpose()?;
    }
    let mut table = Vec::new();
    let mut separator = "[";
    while let Some(rows) = batch {
        match format {
            RowFormat::Json => {
                let lines = json_rows(&rows)?
                    .into_iter()
                    .map(|row| format!("{}\n{row}", std::mem::replace(&mut separator, ",")));
                output::text(lines.collect::<String>())?;
            }
            RowFormat::Csv => output::text(csv_rows(&rows)?)?,
            RowFormat::Table if table.len() + rows.num_rows() > MAX_TABLE_ROWS => {
                return Err(Error::Invalid(format!(
                    "a table shows at most {MAX_TABLE_ROWS} rows; use --format csv or json"
                )));
            }
            RowFormat::Table => {
                table.extend(text_rows(&rows)?.into_iter().map(|row| row.into_iter().map(or_blank).collect()))
            }
        }
        batch = batches.try_next().await?;
    }
    match format {
        RowFormat::Json => output::line(if separator == "[" { "[]" } else { "\n]" }),
        RowFormat::Table if table.is_empty() => output::line("no rows"),
        RowFormat::Table => output::table(&header, table),
        RowFormat::Csv => Ok(()),
    }
}

pub async fn status(remote: Remote) -> Result<Answer> {
    remote.print(&remote.act("status", StatusRequest {}).await?, |status: &StatusReply| {
        let now = ByteSize(status.disk_bytes);
        let projected = ByteSize(status.projected_disk_bytes);
        output::line(format_args!(
            "tieout {}, using {now} of disk; about {projected} once retention is reached",
            status.version
        ))?;
        if let Some(error) = &status.configuration_error {
            output::line(format_args!("the last edit was refused, and the old rules are running:\n{error}"))?;
        }
        status.warnings.iter().try_for_each(|warning| output::line(format_args!("warning: {warning}")))?;
        if status.undelivered_notices > 0 {
            output::line(format_args!("{} not yet delivered", counted(status.undelivered_notices, "notice")))?;
        }
        let checks = status.checks.iter().map(|check| {
            let windows: Vec<_> =
                check.windows_by_state.iter().map(|(state, count)| format!("{count} {state}")).collect();
            let on_time = or_blank(check.on_time_rate.map(|rate| format!("{:.1}%", (rate * 1_000.0).floor() / 10.0)));
            let wait = or_blank(check.suggested_wait_seconds.map(|seconds| format!("{seconds:.1}s")));
            let frozen = or_blank(check.frozen_before.map(EventTime));
            vec![check.check_name.clone(), check.rule_version.clone(), windows.join(", "), on_time, wait, frozen]
        });
        output::section(&["check", "rule", "windows", "on time", "suggested wait", "frozen before"], checks)?;
        let warnings = status
            .checks
            .iter()
            .flat_map(|check| check.warnings.iter().map(|warning| vec![check.check_name.clone(), warning.clone()]));
        output::section(&["check", "warning"], warnings)?;
        let incidents = status.incidents.iter().map(|incident| {
            let related = incident.related_incident_id.map(|id| format!(" (with {id})")).unwrap_or_default();
            vec![
                format!("{}{related}", incident.incident_id),
                incident.reason.clone(),
                or_blank(incident.acknowledged_by.as_ref()),
                incident.summary.clone(),
            ]
        });
        output::section(&["incident", "reason", "acknowledged by", "summary"], incidents)
    })?;
    Ok(Answer::Passed)
}

pub async fn recheck(arguments: Recheck) -> Result<Answer> {
    let Recheck { name: check_name, window, from, to, allow_empty, rule: rule_version, reason, person, remote } =
        arguments;
    let requested_by = person.by;
    let Some(window) = window else {
        let [from, to] = [from, to].map(|time| time.unwrap_or_default().0);
        let request = RecheckRangeRequest { check_name, from, to, rule_version, reason, requested_by, allow_empty };
        let reply: BackfillReply = remote.act("recheck_range", request).await?;
        return wait_for_backfill(&remote, reply.backfill_id).await;
    };
    let request =
        RecheckRequest { check_name, window_start: window.0, rule_version, reason, requested_by, allow_empty };
    let result: WindowResult = remote.act("recheck", request).await?;
    remote.print(&result, print_window)?;
    Ok(match result.state.as_str() {
        // With a reason, the pass is an earlier run's.
        "passed" if result.reason.is_none() => Answer::Passed,
        "failed" => Answer::Failed,
        "pending" if result.difference_count > Some(0) => Answer::Failed,
        _ => Answer::CouldNotTell,
    })
}

pub fn print_window(result: &WindowResult) -> Result<()> {
    let count = |count: Option<u64>, what| count.filter(|count| *count > 0).map(|count| format!("{count} {what}"));
    let marks = [
        result.rule_changed.then(|| "rule_changed".to_owned()),
        count(result.accepted_count, "accepted"),
        count(result.in_flight_count, "still in flight"),
        result.scope.clone(),
        result.reason.clone(),
    ];
    let marks: String = marks.iter().flatten().map(|mark| format!("; {}", output::printable(mark))).collect();
    let (window, run, rule) =
        (EventTime(result.window_start), or_blank(result.run_id), or_blank(result.rule_version.as_ref()));
    output::line(format_args!("{} {window}: {} (run {run}, rule {rule}){marks}", result.check_name, result.state))
}

pub async fn backfill(Backfill { name, from, to, cancel, resume, wait, person, remote }: Backfill) -> Result<Answer> {
    let reply: BackfillReply = match (cancel, resume) {
        (Some(backfill_id), _) => remote.act("cancel_backfill", BackfillId { backfill_id }).await?,
        (_, Some(backfill_id)) => remote.act("resume_backfill", BackfillId { backfill_id }).await?,
        _ => {
            let from = from.unwrap_or_default().0;
            let to = to.unwrap_or_default().0;
            remote
                .act(
                    "backfill",
                    BackfillRequest { check_name: name.unwrap_or_default(), from, to, requested_by: person.by },
                )
                .await?
        }
    };
    if !wait {
        remote
            .print(&reply, |reply| output::line(format_args!("backfill {} is {}", reply.backfill_id, reply.state)))?;
        return Ok(Answer::Passed);
    }
    wait_for_backfill(&remote, reply.backfill_id).await
}

async fn wait_for_backfill(remote: &Remote, id: i64) -> Result<Answer> {
    let per_mille = AtomicU64::new(0);
    let stage = || (format!("backfill {id}"), Some([per_mille.load(Ordering::Relaxed), 1_000]));
    let job = progress::show(follow_backfill(remote, id, &per_mille), stage).await?;
    let state = job["state"].as_str().unwrap_or_default();
    let passed = &job["windows_passed"];
    let others = &job["windows_not_passed"];
    remote
        .print(&job, |_| output::line(format_args!("backfill {id} is {state}: {passed} passed, {others} did not")))?;
    if *others != 0 {
        eprintln!("note: the `windows` table has each window's `state` and `reason`, and so has the page");
    }
    Ok((state == "finished" && *others == 0).into())
}

/// The backfill's row, once it is no longer running.
async fn follow_backfill(remote: &Remote, id: i64, per_mille: &AtomicU64) -> Result<serde_json::Value> {
    loop {
        let sql = format!("SELECT * FROM backfills WHERE backfill_id = {id}");
        let batch = Client::connect(&remote.server).await?.query(sql, None).await?.try_next().await?;
        let job = batch.as_ref().map(json_rows).transpose()?.and_then(|mut rows| rows.pop());
        let job = job.ok_or(Error::Unavailable(format!("backfill {id} is gone")))?;
        if job["state"] != "running" {
            return Ok(job);
        }
        per_mille.store((job["share_done"].as_f64().unwrap_or_default() * 1_000.0) as u64, Ordering::Relaxed);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// A service that is restarting is asked again, for as long as the wait lasts.
async fn ask_gate(remote: &Remote, mut request: GateRequest) -> Result<GateAnswer> {
    let began = tokio::time::Instant::now();
    let wait = request.wait_seconds.unwrap_or_default();
    loop {
        match remote.act("ask_gate", request.clone()).await {
            Err(Error::Unavailable(_)) if began.elapsed().as_secs_f64() + 1.0 < wait => {
                tokio::time::sleep(Duration::from_secs(1)).await;
                request.wait_seconds = Some((wait - began.elapsed().as_secs_f64()).max(0.0));
            }
            answer => return answer,
        }
    }
}

pub async fn gate(Gate { name, from, to, mode, wait, max_age, caller, remote }: Gate) -> Result<Answer> {
    let (mode, caller) = (mode.map(|mode| mode.to_string()), caller.caller.unwrap_or_default());
    let [wait_seconds, max_age_seconds] = [wait, max_age].map(|duration| Some(duration?.to_std().as_secs_f64()));
    let request = GateRequest { check_name: name, from: from.0, to: to.0, mode, caller, wait_seconds, max_age_seconds };
    let GateAnswer { granted, refused } = ask_gate(&remote, request).await?;
    let refused = refused.unwrap_or_default();
    if granted.is_none() && remote.format == Format::Json {
        output::json(&refused)?;
    }
    let reply = granted.ok_or(Error::Refused(refused.error));
    let as_text = |reply: &GateReply| {
        let from = EventTime(reply.covers_from);
        let to = EventTime(reply.covers_to);
        let completeness = if reply.complete { "complete" } else { "not complete" };
        output::line(format_args!(
            "read {} ({}) covers [{from}, {to}), and is {completeness}",
            reply.read_id, reply.mode
        ))?;
        let windows = reply.windows.iter().map(|window| {
            let snapshot = window.snapshot_id.map(|id| id.to_string());
            let texts =
                [&window.target_version, &snapshot, &window.tag, &window.reason].map(|text| or_blank(text.as_ref()));
            [EventTime(window.window_start).to_string(), window.state.clone(), or_blank(window.run_id)]
                .into_iter()
                .chain(texts)
                .collect()
        });
        output::section(&["window", "state", "run", "target version", "snapshot", "tag", "reason"], windows)?;
        crate::decisions::print_acceptances(&reply.acceptances)
    };
    refusal_is_failure(reply.and_then(|reply| remote.print(&reply, as_text)).map(|()| Answer::Passed))
}

pub async fn ack(Ack { incident, reason, person, remote }: Ack) -> Result<Answer> {
    remote.print(
        &remote.act("ack", AckRequest { incident_id: incident, by: person.by, reason }).await?,
        |reply: &AckReply| {
            let state = if reply.closed { "is closed" } else { "stays open until its windows recover" };
            output::line(format_args!("incident {incident} is acknowledged, and {state}"))
        },
    )?;
    Ok(Answer::Passed)
}

pub async fn forget(Forget { name, partition, all, reason, person, remote }: Forget) -> Result<Answer> {
    let request = ForgetRequest { check_name: name, partition, all, reason, by: person.by };
    remote.print(&remote.act("forget", request).await?, |reply: &ForgetReply| {
        output::line(format_args!("forgot {}", counted(reply.partitions.len() as u64, "partition")))?;
        output::section(&["partition"], reply.partitions.iter().map(|name| vec![name.clone()]))
    })?;
    Ok(Answer::Passed)
}

pub async fn replay(Replay { run_id, remote }: Replay) -> Result<Answer> {
    let reply: ReplayReply = remote.act("replay", ReplayRequest { run_id }).await?;
    remote.print(&reply, |reply| {
        let verdict = if reply.matches { "replays as recorded" } else { "does not replay as recorded" };
        let differences = counted(reply.difference_count, "difference");
        output::line(format_args!("run {run_id} {verdict}, under rule {}: {differences}", reply.rule_version))?;
        output::section(&["disagreement"], reply.disagreements.iter().map(|what| vec![what.clone()]))?;
        let differences = reply.differences.iter().map(|found| {
            let resolved = if found.resolved { "yes" } else { "" };
            vec![
                or_blank(found.key.as_ref()),
                found.kind.clone(),
                or_blank(found.cause.as_ref()),
                or_blank(found.verdict.as_ref()),
                resolved.into(),
            ]
        });
        output::section(&["key", "kind", "cause", "verdict", "resolved"], differences)
    })?;
    Ok(reply.matches.into())
}

pub async fn verify(Verify { data, ledger, remote }: Verify) -> Result<Answer> {
    let reply: VerifyAuditReply = match data {
        Some(folder) => {
            let audit =
                tokio::task::spawn_blocking(move || tieout_ledger::Reader::open(&folder)?.read(|view| view.audit()));
            progress::waiting("reading history", audit).await??.into()
        }
        None if let Some(postgres) = ledger.open()? => {
            let audit = tokio::task::spawn_blocking(move || tieout_ledger::shared::audit(&postgres));
            progress::waiting("reading history", audit).await??.into()
        }
        None => remote.act("verify_audit", VerifyAuditRequest {}).await?,
    };
    remote.print(&reply, |reply| match &reply.fault {
        Some(fault) => output::line(format_args!("history is not sound: {}", output::printable(fault))),
        None => output::line(format_args!(
            "history is sound: {}, ending in {}",
            counted(reply.records, "record"),
            reply.head
        )),
    })?;
    Ok(reply.fault.is_none().into())
}
