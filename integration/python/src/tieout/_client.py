"""The public calls."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from time import monotonic
from typing import Literal, Self

import pyarrow as pa
from pyarrow import flight

from tieout import _display, _ingest, _queries
from tieout import _messages as messages
from tieout._connection import Connection
from tieout._durations import Duration, seconds
from tieout._errors import Error, InvalidError, RefusedError
from tieout._ingest import Rows
from tieout._protobuf import encode
from tieout._routes import Channel
from tieout._times import Time, utc

Mode = Literal["strict", "label", "fallback"]
Keys = str | int | Iterable[str | int]


def connect(
    server: str | Sequence[str] | None = None,
    *,
    token: str | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    caller: str | None = None,
    timeout: float = 600,
    leader_wait: Duration | None = None,
) -> "Client":
    """Connects, and checks that the service answers and takes the token. In Jupyter, Arrow tables then show as HTML.

    Args:
        server: `host:port`, `grpc://host:port` or `grpc+tls://host:port`; else TIEOUT_SERVER, else 127.0.0.1:7470.
            For a leader and its standbys, give them all, as a list or with commas. Each call goes to the leader.
        token: else TIEOUT_TOKEN.
        tls_ca: a PEM file of the authorities to trust; else TIEOUT_TLS_CA. With one, a bare `host:port` uses TLS.
        caller: the name recorded with gated reads and with actions; else the login name.
        timeout: the seconds that each request may take, including the reading of its result. A gate's `wait` is added.
        leader_wait: how long to wait whenever there is no leader; else 30 seconds, or with one address not at all.
    """
    client = Client(Connection(server, token, tls_ca, caller, timeout, leader_wait))
    _display.install()
    return client


def bound(time: Time | None) -> datetime | None:
    return None if time is None else utc(time)


def key_list(keys: Keys) -> list[str]:
    """One key, or several. None at all is refused, since to a repair an empty list would mean every key."""
    several = keys if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]
    given = [key.as_py() if isinstance(key, pa.Scalar) else key for key in several]
    if not given:
        raise InvalidError("keys is empty; give at least one key")
    for key in given:
        if isinstance(key, bool) or not isinstance(key, str | int):
            raise InvalidError(f"{key!r} is not a key; give text, as the `differences` table has it")
    return [str(key) for key in given]


class Client:
    """Made by `connect`, and safe to share between threads. Leaving a `with` block closes it.

    A time is a `datetime` with a zone, or RFC 3339 text. A range includes its `start`, and not its `end`.
    A duration is a `timedelta`, a number of seconds, or text such as "10m".
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __repr__(self) -> str:
        return f"<tieout.Client of {self._connection.location}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.route.close()

    def sql(self, query: str, parameters: Sequence[object] = ()) -> pa.Table:
        """Runs a read-only query. `parameters` are the values of `?` or `$1`, and are never read as SQL."""
        return _queries.whole(self._connection, query, parameters)

    def stream(self, query: str, parameters: Sequence[object] = ()) -> AbstractContextManager[pa.RecordBatchReader]:
        """Like `sql`, a batch at a time: `with client.stream(query) as batches`. Leaving the block cancels the rest."""
        return _queries.stream(self._connection, query, parameters)

    def windows(
        self, check: str | None = None, *, start: Time | None = None, end: Time | None = None, state: str | None = None
    ) -> pa.Table:
        """The windows that start in the range, by check and time."""
        conditions: dict[str, object] = {
            "check_name = ?": check,
            "window_start >= ?": bound(start),
            "window_start < ?": bound(end),
            "state = ?": state,
        }
        return self.sql(*_queries.select("windows", conditions, "check_name, window_start"))

    def differences(
        self,
        check: str | None = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        key: str | None = None,
        include_resolved: bool = False,
    ) -> pa.Table:
        """The keys that differ now, in the windows that start in the range, by check, window and key."""
        conditions: dict[str, object] = {
            "check_name = ?": check,
            "window_start >= ?": bound(start),
            "window_start < ?": bound(end),
            "key = ?": key,
            "(resolved_at IS NULL) = ?": None if include_resolved else True,
        }
        return self.sql(*_queries.select("differences", conditions, "check_name, window_start, key"))

    def failures(
        self, check: str | None = None, *, start: Time | None = None, end: Time | None = None, key: str | None = None
    ) -> pa.Table:
        """The rows that the job rejected, by check and time: their `event_time`, or else when they were received."""
        time = "coalesce(event_time, received_at)"
        conditions: dict[str, object] = {
            "check_name = ?": check,
            f"{time} >= ?": bound(start),
            f"{time} < ?": bound(end),
            "key = ?": key,
        }
        return self.sql(*_queries.select("failures", conditions, f"check_name, {time}, rule, event_id"))

    def gated(self, check: str, start: Time, end: Time, *, mode: Mode | None = None) -> pa.Table:
        """The target's rows, as they were verified. A shut gate raises `RefusedError`. The read is recorded."""
        arguments = [check, utc(start), utc(end), *([] if mode is None else [mode])]
        return self.sql(f"SELECT * FROM gated({', '.join('?' * len(arguments))})", arguments)

    def gate(
        self,
        check: str,
        start: Time,
        end: Time,
        *,
        mode: Mode | None = None,
        wait: Duration | None = None,
        max_age: Duration | None = None,
    ) -> messages.GateReply:
        """Like `gated`, for a program that reads the target itself: gives each window's snapshot or tag.

        It waits up to `wait` for every window to be usable, and first runs again each one that was verified longer ago
        than `max_age`. A shut gate raises `RefusedError`, whose `windows` say whether more waiting can help.
        """
        wait_seconds, max_age_seconds = (None if length is None else seconds(length) for length in (wait, max_age))
        request = messages.GateRequest(check, utc(start), utc(end), mode, "", wait_seconds, max_age_seconds)
        first_sent: float | None = None

        def ask(channel: Channel) -> messages.GateAnswer:
            """The next leader is asked for only what is left of the wait."""
            nonlocal first_sent
            left = wait_seconds
            if first_sent is None:
                first_sent = monotonic()
            elif left:
                left = max(0.0, left - (monotonic() - first_sent))
            asked = flight.Action("ask_gate", encode(replace(request, wait_seconds=left)))
            return self._connection.act_on(channel, asked, messages.GateAnswer, left or 0)

        answer = self._connection.route.send(ask, is_repeatable=True)
        if answer.refused:
            raise RefusedError(answer.refused.error, windows=answer.refused.windows)
        if not answer.granted:
            raise Error("the gate's answer is neither a grant nor a refusal")
        return answer.granted

    def status(self) -> messages.StatusReply:
        """Each check's windows by state, the open incidents, and the disk use."""
        return self._connection.act("status", messages.StatusRequest(), messages.StatusReply, is_repeatable=True)

    def recheck(
        self,
        check: str,
        window_start: Time,
        *,
        rule_version: str | None = None,
        reason: str | None = None,
        allow_empty: bool = False,
    ) -> messages.WindowResult:
        """Runs a window now, and waits for the run. Another `rule_version`, or "current", needs a `reason`.

        So does `allow_empty`, which says that the source may be empty here although the job counted rows.
        """
        caller = self._connection.caller
        request = messages.RecheckRequest(check, utc(window_start), rule_version, reason, caller, allow_empty)
        return self._connection.act("recheck", request, messages.WindowResult)

    def recheck_range(
        self,
        check: str,
        start: Time,
        end: Time,
        *,
        rule_version: str | None = None,
        reason: str | None = None,
        allow_empty: bool = False,
    ) -> messages.BackfillReply:
        """Like `recheck`, for each window that overlaps the range. It starts a backfill, and returns at once."""
        caller = self._connection.caller
        request = messages.RecheckRangeRequest(check, utc(start), utc(end), rule_version, reason, caller, allow_empty)
        return self._connection.act("recheck_range", request, messages.BackfillReply)

    def ack(self, incident_id: int, reason: str) -> messages.AckReply:
        """Records who has seen an incident, and why. It changes no window's state."""
        request = messages.AckRequest(incident_id, self._connection.caller, reason)
        return self._connection.act("ack", request, messages.AckReply)

    def forget(
        self, check: str, partition: str | int | None = None, *, all: bool = False, reason: str
    ) -> messages.ForgetReply:
        """Says that a source partition is gone and holds nothing up, or with `all` that no more progress will come."""
        name = str(partition) if isinstance(partition, int) else partition
        request = messages.ForgetRequest(check, name, all, reason, self._connection.caller)
        return self._connection.act("forget", request, messages.ForgetReply)

    def accept(
        self, check: str, window_start: Time, keys: Keys, *, reason: str, seen_run_id: int | None = None
    ) -> messages.AcceptReply:
        """Says that these exact differences are expected, and waits for the run. All keys are taken, or none.

        The same call with another token is the next approval. With `seen_run_id`, a difference that a later run has
        changed is refused.
        """
        caller = self._connection.caller
        request = messages.AcceptRequest(check, utc(window_start), key_list(keys), reason, caller, seen_run_id)
        return self._connection.act("accept", request, messages.AcceptReply)

    def revoke(self, acceptance_id: int, *, reason: str) -> messages.AcceptReply:
        """Ends an acceptance, and waits for the run of its window."""
        request = messages.RevokeRequest("", acceptance_id, reason, self._connection.caller)
        return self._connection.act("revoke", request, messages.AcceptReply)

    def pause(self, check: str, duration: Duration, *, reason: str) -> messages.PauseReply:
        """Stops reads and alerts, for planned work. For a check that is paused already, it moves the end."""
        request = messages.PauseRequest(check, seconds(duration), reason, self._connection.caller)
        return self._connection.act("pause", request, messages.PauseReply)

    def resume(self, check: str, *, reason: str) -> messages.PauseReply:
        """Ends a pause early."""
        request = messages.ResumeRequest(check, reason, self._connection.caller)
        return self._connection.act("resume", request, messages.PauseReply)

    def freeze(
        self, check: str, before: Time | None = None, *, undo: bool = False, reason: str
    ) -> messages.FreezeReply:
        """Closes a period: the windows that end by `before` must have passed, and are never read again.

        With `undo`, it reopens the windows from `before` on, or all of them, and starts a backfill that runs them.
        """
        request = messages.FreezeRequest(check, bound(before), undo, reason, self._connection.caller)
        return self._connection.act("freeze", request, messages.FreezeReply)

    def repair(
        self,
        check: str,
        start: Time,
        end: Time | None = None,
        *,
        keys: Keys | None = None,
        with_sql: bool = False,
        apply: bool = False,
        reason: str = "",
    ) -> messages.RepairReply:
        """Plans, from a fresh read, what each differing key needs. With no `end`, `start` is that of one window.

        `with_sql` also writes the plan as statements. Only `apply`, which needs a `reason`, sends it by the check's
        `repair` route. A key that could not be sent raises nothing: see each one's `error`.
        """
        named, caller = [] if keys is None else key_list(keys), self._connection.caller
        request = messages.RepairRequest(check, utc(start), bound(end), named, with_sql, apply, reason, caller)
        return self._connection.act("repair", request, messages.RepairReply, is_repeatable=not apply)

    def report(
        self, check: str, start: Time, end: Time, *, format: Literal["html", "json", "csv"] = "html"
    ) -> messages.ReportReply:
        """One file for an auditor, on the windows that overlap the range."""
        request = messages.ReportRequest(check, utc(start), utc(end), format)
        return self._connection.act("report", request, messages.ReportReply, is_repeatable=True)

    def test_alerts(self) -> messages.TestAlertsReply:
        """Sends one message to each receiver of alerts, and waits for their answers."""
        request = messages.TestAlertsRequest(self._connection.caller)
        return self._connection.act("test_alerts", request, messages.TestAlertsReply)

    def backfill(self, check: str, start: Time, end: Time) -> messages.BackfillReply:
        """Starts a job that runs a past range, and returns at once."""
        request = messages.BackfillRequest(check, utc(start), utc(end), self._connection.caller)
        return self._connection.act("backfill", request, messages.BackfillReply)

    def cancel_backfill(self, backfill_id: int) -> messages.BackfillReply:
        """Stops a backfill, keeping what it has done."""
        return self._connection.act("cancel_backfill", messages.BackfillId(backfill_id), messages.BackfillReply)

    def resume_backfill(self, backfill_id: int) -> messages.BackfillReply:
        """Goes on with a cancelled backfill."""
        return self._connection.act("resume_backfill", messages.BackfillId(backfill_id), messages.BackfillReply)

    def replay(self, run_id: int) -> messages.ReplayReply:
        """Compares a run's data versions again, and says whether the answer is the same."""
        return self._connection.act("replay", messages.ReplayRequest(run_id), messages.ReplayReply, is_repeatable=True)

    def verify_audit(self) -> messages.VerifyAuditReply:
        """Checks that history has not been altered."""
        request = messages.VerifyAuditRequest()
        return self._connection.act("verify_audit", request, messages.VerifyAuditReply, is_repeatable=True)

    def send_failures(self, rows: Rows) -> messages.PutAck:
        """Reports rejected rows, and returns once they are on disk. Sending a row again changes nothing.

        `rows` is an Arrow table, a pandas or Polars frame, or dictionaries.
        """
        return _ingest.put(self._connection, "failures", rows)

    def send_closes(self, rows: Rows) -> messages.PutAck:
        """Closes windows. Takes and returns what `send_failures` does."""
        return _ingest.put(self._connection, "closes", rows)

    def send_progress(self, rows: Rows) -> messages.PutAck:
        """Reports how far each source partition has been read. Takes and returns what `send_failures` does."""
        return _ingest.put(self._connection, "progress", rows)

    def reconcile(self, closes: Rows) -> pa.Table:
        """Closes windows, and waits for their runs: one row for each, with its samples, by check and time."""
        return _ingest.reconcile(self._connection, closes)
