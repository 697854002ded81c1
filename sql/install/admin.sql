
-- Each takes an index or a table, partitioned or not, and checks that the caller owns it.

CREATE FUNCTION vdb_flush(regclass) RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_wait(regclass) RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_compact(regclass) RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_check(regclass) RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_load(regclass) RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_release(regclass) RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_retry(regclass) RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

-- The views. Their functions check privileges too, since anybody may call them.
--
-- Here and in the other scripts, operands and unqualified functions' arguments have the exact types.
-- Otherwise a better match, planted by whoever can create objects on the search path, would be run.

CREATE FUNCTION vdb_may_see(regclass) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT STABLE;

CREATE FUNCTION vdb_index_report(regclass) RETURNS TABLE (
    dimensions bigint, metric text, runs bigint, log_rows bigint, flat_rows bigint,
    indexed_rows bigint, dead_rows bigint, bytes bigint, retired_bytes bigint, cached_bytes bigint,
    since timestamptz, rows_built bigint, rows_inserted bigint, rows_flushed bigint,
    bytes_flushed bigint, rows_deleted bigint, rows_discarded bigint, messages bigint,
    messages_discarded bigint, size_flushes bigint, idle_flushes bigint, age_flushes bigint,
    manual_flushes bigint, builds bigint, log_started timestamptz,
    queued boolean)
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT ROWS 1;

CREATE FUNCTION vdb_run_report(regclass) RETURNS TABLE (
    run bigint, state text, rows bigint, dead_rows bigint, lists bigint, shards bigint, bytes bigint,
    task bigint, created timestamptz, format_version bigint, faiss_version text)
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT ROWS 5;

CREATE FUNCTION vdb_task_report(regclass) RETURNS TABLE (
    task bigint, kind text, state text, phase text, attempts bigint, pid integer, runs bigint,
    rows bigint, bytes_written bigint, updated timestamptz, retry_at timestamptz, error text)
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT ROWS 5;

CREATE FUNCTION vdb_is_method(oid) RETURNS boolean
    AS 'MODULE_PATHNAME', 'vdb_method_is_ours' LANGUAGE C STRICT STABLE;

CREATE VIEW vdb_methods AS
SELECT oid FROM pg_catalog.pg_am WHERE vdb_is_method(oid);

CREATE VIEW vdb_visible_indexes AS
SELECT i.indexrelid::regclass AS index_name, i.indrelid::regclass AS table_name
FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class c ON c.oid = i.indexrelid
WHERE c.relam IN (SELECT oid FROM vdb_methods) AND c.relkind = 'i'
  AND vdb_may_see(i.indrelid::regclass);

CREATE VIEW vdb_indexes AS
SELECT i.*, (SELECT amname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_am a ON a.oid = relam
             WHERE c.oid = index_name::oid) AS method,
       dimensions, metric, runs, log_rows + flat_rows + indexed_rows AS rows,
       log_rows, flat_rows, indexed_rows, dead_rows, bytes, retired_bytes, cached_bytes
FROM vdb_visible_indexes i LEFT JOIN vdb_index_report(index_name) ON true;

CREATE VIEW vdb_runs AS
SELECT * FROM vdb_visible_indexes, vdb_run_report(index_name);

CREATE VIEW vdb_tasks AS
SELECT * FROM vdb_visible_indexes, vdb_task_report(index_name);

CREATE VIEW vdb_stat_pipeline AS
SELECT i.*, since, rows_built, rows_inserted, rows_flushed, bytes_flushed, rows_deleted,
       rows_discarded, messages, messages_discarded, queued,
       size_flushes, idle_flushes, age_flushes, manual_flushes, builds,
       rows_inserted::float8 / seconds AS inserts_per_second,
       rows_deleted::float8 / seconds AS deletes_per_second,
       rows_inserted - rows_flushed AS lag_rows,
       coalesce(clock_timestamp() - log_started, '0') AS lag
FROM vdb_visible_indexes i, vdb_index_report(index_name),
     LATERAL (SELECT nullif(date_part('epoch', clock_timestamp() - since), '0') AS seconds) s;

GRANT SELECT ON vdb_indexes, vdb_runs, vdb_tasks, vdb_stat_pipeline TO PUBLIC;
