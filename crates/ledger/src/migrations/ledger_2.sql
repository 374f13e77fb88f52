-- Format 2.
--
-- A run's data versions may now name columns that were left out of its rows. That needs no new table, but a tieout that
-- knows only format 1 would serve those columns as NULL, and so must refuse the folder.

-- A backfill's `sequence` is the history record of its last change of state, so that retention can drop it. Those from
-- before this format count as having changed now.
ALTER TABLE backfills ADD COLUMN sequence INTEGER NOT NULL DEFAULT 0;
UPDATE backfills SET sequence = (SELECT head_sequence FROM chain);
