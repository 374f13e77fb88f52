-- Format 1. Times are UTC microseconds. A `body` is the JSON of the type that the comment names, and a `sequence` is the
-- history record that last wrote the row. A `segment` is a UTC day, counted from 1970.
--
-- A table that grows with every window has `packed` in place of `body`: the JSON itself if it is text, and otherwise a
-- Zstandard frame whose raw dictionary is the text of `template`, if there is one. The views at the end give its `body`.

CREATE TABLE history (
  sequence INTEGER PRIMARY KEY, segment INTEGER NOT NULL, recorded_at INTEGER NOT NULL, kind TEXT NOT NULL,
  check_name TEXT, window_start INTEGER, template INTEGER, packed ANY NOT NULL, hash TEXT NOT NULL
) STRICT;
CREATE INDEX history_by_window ON history (check_name, window_start);

-- The anchor is the last record that retention dropped.
CREATE TABLE chain (
  anchor_sequence INTEGER NOT NULL, anchor_hash TEXT NOT NULL,
  head_sequence INTEGER NOT NULL, head_hash TEXT NOT NULL, head_segment INTEGER NOT NULL
) STRICT;
INSERT INTO chain VALUES (0, '', 0, '', 0);

CREATE TRIGGER history_is_never_rewritten BEFORE UPDATE ON history
BEGIN SELECT RAISE(ABORT, 'history is append-only'); END;
CREATE TRIGGER history_is_dropped_by_retention_alone BEFORE DELETE ON history
WHEN OLD.sequence > (SELECT anchor_sequence FROM chain)
BEGIN SELECT RAISE(ABORT, 'history is append-only'); END;

CREATE TABLE templates (
  template INTEGER PRIMARY KEY, segment INTEGER NOT NULL, check_name TEXT NOT NULL, shape TEXT NOT NULL,
  text TEXT NOT NULL, UNIQUE (segment, check_name, shape)
) STRICT;
CREATE TRIGGER templates_are_never_rewritten BEFORE UPDATE ON templates
BEGIN SELECT RAISE(ABORT, 'history is append-only'); END;

-- Ids are never used twice, even after retention has emptied their table.
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- The key of masked columns' hashes.
CREATE TABLE mask_key (bytes BLOB NOT NULL) STRICT;
INSERT INTO mask_key VALUES (randomblob(32));

-- Counts that retention does not lower, for metrics.
CREATE TABLE totals (
  check_name TEXT PRIMARY KEY, windows_due INTEGER NOT NULL DEFAULT 0, deadlines_missed INTEGER NOT NULL DEFAULT 0,
  rows_checked INTEGER NOT NULL DEFAULT 0, last_passed_end INTEGER NOT NULL DEFAULT 0,
  runs_agreed INTEGER NOT NULL DEFAULT 0, runs_differed INTEGER NOT NULL DEFAULT 0, runs_in_error INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

-- CheckRecord
CREATE TABLE checks (check_name TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;

-- Fingerprints
CREATE TABLE fingerprints (check_name TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;

-- Rule
CREATE TABLE rules (
  check_name TEXT NOT NULL, rule_version TEXT NOT NULL, first_loaded_at INTEGER NOT NULL, text TEXT NOT NULL,
  body TEXT NOT NULL, sequence INTEGER NOT NULL, PRIMARY KEY (check_name, rule_version)
) STRICT;

-- WindowStatus, and in `agenda` its Schedule. An active window has a run or an alert still to come.
CREATE TABLE windows (
  check_name TEXT NOT NULL, window_start INTEGER NOT NULL, window_end INTEGER NOT NULL, state TEXT NOT NULL,
  active INTEGER NOT NULL, due INTEGER NOT NULL, missed INTEGER NOT NULL, source_rows INTEGER NOT NULL,
  sequence INTEGER NOT NULL, agenda TEXT NOT NULL, template INTEGER NOT NULL, packed ANY NOT NULL,
  PRIMARY KEY (check_name, window_start)
) STRICT;
CREATE INDEX active_windows ON windows (check_name, window_start) WHERE active;

-- Counts of windows, so that a status takes no longer as the ledger grows.
CREATE TABLE tallies (
  check_name TEXT NOT NULL, state TEXT NOT NULL, due INTEGER NOT NULL, missed INTEGER NOT NULL,
  windows INTEGER NOT NULL, source_rows INTEGER NOT NULL, PRIMARY KEY (check_name, state, due, missed)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER tally_insert AFTER INSERT ON windows BEGIN
  INSERT INTO tallies VALUES (NEW.check_name, NEW.state, NEW.due, NEW.missed, 1, NEW.source_rows)
  ON CONFLICT DO UPDATE SET windows = windows + 1, source_rows = source_rows + excluded.source_rows;
END;
CREATE TRIGGER tally_update AFTER UPDATE ON windows
WHEN (OLD.state, OLD.due, OLD.missed, OLD.source_rows) <> (NEW.state, NEW.due, NEW.missed, NEW.source_rows) BEGIN
  UPDATE tallies SET windows = windows - 1, source_rows = source_rows - OLD.source_rows
  WHERE (check_name, state, due, missed) = (OLD.check_name, OLD.state, OLD.due, OLD.missed);
  INSERT INTO tallies VALUES (NEW.check_name, NEW.state, NEW.due, NEW.missed, 1, NEW.source_rows)
  ON CONFLICT DO UPDATE SET windows = windows + 1, source_rows = source_rows + excluded.source_rows;
END;
CREATE TRIGGER total_insert AFTER INSERT ON windows BEGIN
  INSERT INTO totals (check_name) VALUES (NEW.check_name) ON CONFLICT DO NOTHING;
  UPDATE totals SET windows_due = windows_due + NEW.due, deadlines_missed = deadlines_missed + NEW.due * NEW.missed,
    rows_checked = rows_checked + NEW.due * NEW.source_rows,
    last_passed_end = max(last_passed_end, (NEW.state = 'passed') * NEW.window_end)
  WHERE check_name = NEW.check_name;
END;
CREATE TRIGGER total_update AFTER UPDATE ON windows
WHEN (OLD.state, OLD.due, OLD.missed, OLD.source_rows) <> (NEW.state, NEW.due, NEW.missed, NEW.source_rows) BEGIN
  UPDATE totals SET windows_due = windows_due + (NEW.due > OLD.due),
    deadlines_missed = deadlines_missed + (NEW.due * NEW.missed > OLD.due * OLD.missed),
    rows_checked = rows_checked + max(0, NEW.due * NEW.source_rows - OLD.due * OLD.source_rows),
    last_passed_end = max(last_passed_end, (NEW.state = 'passed') * NEW.window_end)
  WHERE check_name = NEW.check_name;
END;
CREATE TRIGGER tally_delete AFTER DELETE ON windows BEGIN
  UPDATE tallies SET windows = windows - 1, source_rows = source_rows - OLD.source_rows
  WHERE (check_name, state, due, missed) = (OLD.check_name, OLD.state, OLD.due, OLD.missed);
END;

-- Close
CREATE TABLE closes (
  check_name TEXT NOT NULL, window_start INTEGER NOT NULL, window_end INTEGER NOT NULL, obeyed INTEGER NOT NULL,
  body TEXT NOT NULL, sequence INTEGER NOT NULL, PRIMARY KEY (check_name, window_start, window_end)
) STRICT;

-- Progress
CREATE TABLE progress (
  check_name TEXT NOT NULL, source_partition TEXT NOT NULL, body TEXT NOT NULL,
  PRIMARY KEY (check_name, source_partition)
) STRICT;

-- Difference. `lateness` is NULL for a row that landed through an outage, a backfill or a re-sync. `step` is NULL for a
-- verdict that is not counted; a phantom's lateness, rounded up to three digits; and otherwise 0.
CREATE TABLE differences (
  check_name TEXT NOT NULL, window_start INTEGER NOT NULL, id TEXT NOT NULL, window_end INTEGER NOT NULL, key TEXT,
  open INTEGER NOT NULL, awaited INTEGER NOT NULL, verdict TEXT, lateness INTEGER, sequence INTEGER NOT NULL,
  step INTEGER, body TEXT NOT NULL, PRIMARY KEY (check_name, window_start, id)
) STRICT;
CREATE INDEX differences_by_verdict ON differences (check_name, verdict) WHERE verdict IS NOT NULL;
CREATE INDEX differences_by_key ON differences (key);

-- Counts of verdicts: those that are `held` now, and all that there have `ever` been, with the sum of their lateness.
CREATE TABLE verdicts (
  check_name TEXT NOT NULL, verdict TEXT NOT NULL, step INTEGER NOT NULL, held INTEGER NOT NULL, ever INTEGER NOT NULL,
  seconds REAL NOT NULL, PRIMARY KEY (check_name, verdict, step)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER verdict_insert AFTER INSERT ON differences WHEN NEW.step IS NOT NULL BEGIN
  INSERT INTO verdicts VALUES (NEW.check_name, NEW.verdict, NEW.step, 1, 1, coalesce(NEW.lateness, 0) / 1e6)
  ON CONFLICT DO UPDATE SET held = held + 1, ever = ever + 1, seconds = seconds + excluded.seconds;
END;
CREATE TRIGGER verdict_update AFTER UPDATE ON differences
WHEN OLD.verdict IS NOT NEW.verdict OR OLD.step IS NOT NEW.step BEGIN
  UPDATE verdicts SET held = held - 1 WHERE (check_name, verdict, step) = (OLD.check_name, OLD.verdict, OLD.step);
  INSERT INTO verdicts SELECT NEW.check_name, NEW.verdict, NEW.step, 1, 1, coalesce(NEW.lateness, 0) / 1e6
  WHERE NEW.step IS NOT NULL
  ON CONFLICT DO UPDATE SET held = held + 1, ever = ever + 1, seconds = seconds + excluded.seconds;
END;
CREATE TRIGGER verdict_delete AFTER DELETE ON differences WHEN OLD.step IS NOT NULL BEGIN
  UPDATE verdicts SET held = held - 1 WHERE (check_name, verdict, step) = (OLD.check_name, OLD.verdict, OLD.step);
END;

-- Run. `data` is 'kept', 'released' (still to be removed) or 'gone'.
CREATE TABLE runs (
  run_id INTEGER PRIMARY KEY, check_name TEXT NOT NULL, window_start INTEGER NOT NULL, finished_at INTEGER NOT NULL,
  data TEXT NOT NULL, served INTEGER NOT NULL, saved_bytes INTEGER NOT NULL, sequence INTEGER NOT NULL,
  template INTEGER NOT NULL, packed ANY NOT NULL
) STRICT;
CREATE INDEX runs_by_window ON runs (check_name, window_start, data);
CREATE INDEX runs_with_data ON runs (data, finished_at) WHERE data <> 'gone';
INSERT INTO counters VALUES ('saved_bytes', 0);
CREATE TRIGGER count_saved_bytes AFTER INSERT ON runs WHEN NEW.data <> 'gone' BEGIN
  UPDATE counters SET value = value + NEW.saved_bytes WHERE name = 'saved_bytes';
END;
CREATE TRIGGER uncount_saved_bytes AFTER UPDATE OF data ON runs WHEN OLD.data <> 'gone' AND NEW.data = 'gone' BEGIN
  UPDATE counters SET value = value - NEW.saved_bytes WHERE name = 'saved_bytes';
END;

-- An array of Breakdown
CREATE TABLE breakdowns (run_id INTEGER PRIMARY KEY, template INTEGER NOT NULL, packed ANY NOT NULL) STRICT;

-- Incident
CREATE TABLE incidents (
  incident_id INTEGER PRIMARY KEY, check_name TEXT NOT NULL, open INTEGER NOT NULL, range_end INTEGER NOT NULL,
  sequence INTEGER NOT NULL, body TEXT NOT NULL
) STRICT;
CREATE INDEX open_incidents ON incidents (check_name) WHERE open;
CREATE INDEX incidents_by_end ON incidents (check_name, range_end);

-- Notice, and each channel that has yet to take it.
CREATE TABLE notices (
  notice_id INTEGER PRIMARY KEY, check_name TEXT NOT NULL, sequence INTEGER NOT NULL, body TEXT NOT NULL
) STRICT;
CREATE TABLE deliveries (
  notice_id INTEGER NOT NULL, channel TEXT NOT NULL, owner TEXT NOT NULL, attempts INTEGER NOT NULL,
  next_attempt_at INTEGER, last_error TEXT, PRIMARY KEY (notice_id, channel)
) STRICT;

-- Read
CREATE TABLE reads (
  read_id INTEGER NOT NULL, check_name TEXT NOT NULL, window_start INTEGER NOT NULL, changed INTEGER NOT NULL,
  sequence INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (check_name, window_start, read_id)
) STRICT;

-- Backfill
CREATE TABLE backfills (
  backfill_id INTEGER PRIMARY KEY, check_name TEXT NOT NULL, running INTEGER NOT NULL, body TEXT NOT NULL
) STRICT;

-- `unpack` is tieout's own function.
CREATE VIEW plain_history AS
  SELECT history.*, unpack(packed, text) AS body FROM history LEFT JOIN templates USING (template);
CREATE VIEW plain_windows AS
  SELECT windows.*, unpack(packed, text) AS body FROM windows LEFT JOIN templates USING (template);
CREATE VIEW plain_runs AS
  SELECT runs.*, unpack(packed, text) AS body FROM runs LEFT JOIN templates USING (template);
CREATE VIEW plain_breakdowns AS
  SELECT breakdowns.*, unpack(packed, text) AS body FROM breakdowns LEFT JOIN templates USING (template);
