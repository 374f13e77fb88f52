-- Format 4. A large window's rows may now be saved in several parts. That needs no new table, but an older tieout would take the
-- parts for stray files and remove them, and so must refuse the folder.
SELECT 1;
