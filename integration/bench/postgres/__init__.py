"""`make bench-postgres`: times `tieout check` on a PostgreSQL table, against ADBC and DuckDB."""
