-- Layout 1 of a shared ledger in PostgreSQL. The lock keeps two processes that start together from both making the tables.
SELECT pg_advisory_xact_lock(7470);

-- One row. `epoch` counts the leaders, and `term` is the present one's random name, which no restore can bring about twice.
CREATE TABLE IF NOT EXISTS tieout_lease (
  is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row), layout integer NOT NULL, ledger_id text NOT NULL,
  has_storage boolean NOT NULL DEFAULT false, is_being_moved boolean NOT NULL DEFAULT false,
  epoch bigint NOT NULL DEFAULT 0, term text NOT NULL DEFAULT '', holder text NOT NULL DEFAULT '',
  expires_at timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO tieout_lease (layout, ledger_id) VALUES (1, md5(random()::text || clock_timestamp()::text)) ON CONFLICT DO NOTHING;

-- One row for each database: the ledger, and the catalog of row failures. Every write updates it, and is refused unless its epoch,
-- term and version are the writer's. `version` counts writes, `format` counts migrations, and deleted rows up to version `pruned`
-- have been forgotten.
CREATE TABLE IF NOT EXISTS tieout_heads (
  name text PRIMARY KEY, epoch bigint NOT NULL DEFAULT 0, term text NOT NULL DEFAULT '', version bigint NOT NULL DEFAULT 0,
  format integer NOT NULL DEFAULT 0, pruned bigint NOT NULL DEFAULT 0
);
INSERT INTO tieout_heads (name) VALUES ('ledger'), ('catalog') ON CONFLICT DO NOTHING;

-- Each leader, and the version that it began after.
CREATE TABLE IF NOT EXISTS tieout_terms (
  name text NOT NULL, epoch bigint NOT NULL, term text NOT NULL, holder text NOT NULL, began_at timestamptz NOT NULL,
  after_version bigint NOT NULL, PRIMARY KEY (name, epoch)
);

-- Each row of each table, as it was last written. `id` is its table and key. `body` is a JSON array of its table and its values, or
-- of its key's alone if it was deleted.
CREATE TABLE IF NOT EXISTS tieout_rows (
  name text NOT NULL, id text COLLATE "C" NOT NULL, version bigint NOT NULL, epoch bigint NOT NULL, deleted_at timestamptz,
  body text NOT NULL, PRIMARY KEY (name, id)
);
CREATE INDEX IF NOT EXISTS tieout_rows_in_order ON tieout_rows (name, version, id);
CREATE INDEX IF NOT EXISTS tieout_rows_deleted ON tieout_rows (deleted_at) WHERE deleted_at IS NOT NULL;

-- Objects that nothing refers to, and since when. A path that ends in a slash stands for all below it.
CREATE TABLE IF NOT EXISTS tieout_garbage (path text PRIMARY KEY, since timestamptz NOT NULL DEFAULT clock_timestamp());
CREATE INDEX IF NOT EXISTS tieout_garbage_by_age ON tieout_garbage (since);
