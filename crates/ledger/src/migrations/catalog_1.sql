-- Format 1 of the catalog of row failures. A segment is one file, and a batch is a range of its bytes.

CREATE TABLE segments (segment INTEGER PRIMARY KEY AUTOINCREMENT, opened_at INTEGER NOT NULL,
  written_at INTEGER NOT NULL, length INTEGER NOT NULL, row_count INTEGER NOT NULL) STRICT;
CREATE TABLE batches (batch_id INTEGER PRIMARY KEY AUTOINCREMENT, check_name TEXT NOT NULL, segment INTEGER NOT NULL,
  offset INTEGER NOT NULL, length INTEGER NOT NULL, checksum INTEGER NOT NULL, first_time INTEGER NOT NULL,
  last_time INTEGER NOT NULL, payload_bytes INTEGER NOT NULL) STRICT;
CREATE INDEX batches_by_time ON batches (check_name, last_time);
CREATE TABLE usage (check_name TEXT PRIMARY KEY, payload_bytes INTEGER NOT NULL, last_batch INTEGER NOT NULL,
  rows_ever INTEGER NOT NULL) STRICT;
