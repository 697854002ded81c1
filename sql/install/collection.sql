
-- Collections. The table has no unique index, so that it cannot stop logical replication of all
-- tables. Anybody may read it, or pg_dump would fail for them.

CREATE TABLE vdb_collections (
    table_name regclass NOT NULL,
    segment_rows bigint NOT NULL,
    ttl interval
);
ALTER TABLE vdb_collections REPLICA IDENTITY FULL;
GRANT SELECT ON vdb_collections TO PUBLIC;
SELECT pg_catalog.pg_extension_config_dump('vdb_collections',
    'WHERE EXISTS (SELECT FROM pg_catalog.pg_class c WHERE c.oid = table_name::oid)');

-- The defaults are invalid values that stand for an omitted argument, since NULL removes the ttl.
CREATE FUNCTION vdb_create_collection(regclass, segment_rows bigint DEFAULT '-9223372036854775808',
    ttl interval DEFAULT '-178000000 years') RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
CREATE FUNCTION vdb_drop_collection(regclass) RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_seal(regclass) RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

CREATE FUNCTION vdb_is_sealed(regclass) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT STABLE;

CREATE FUNCTION vdb_remote_statistics(oid[], OUT segment oid, OUT rows bigint, OUT bytes bigint,
                                      OUT progress float8) RETURNS SETOF record
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

CREATE VIEW vdb_segments AS
WITH indexes AS (
    SELECT table_name::oid AS segment, max(rows) AS rows,
           min(indexed_rows::float8 / nullif(rows, 0)::float8) AS progress
    FROM vdb_indexes GROUP BY 1
), tables AS (
    SELECT coalesce(pg_catalog.pg_partition_root(indrelid)::oid, indrelid) AS oid
    FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid
    WHERE relam IN (SELECT oid FROM vdb_methods)
    UNION SELECT table_name::oid FROM vdb_collections
)
SELECT t.oid::regclass AS table_name, c.oid::regclass AS partition_name,
       CASE WHEN vdb_is_sealed(c.oid::regclass) THEN 'sealed' ELSE 'growing' END AS state,
       coalesce(s.srvname, 'local') AS node,
       substring(pg_catalog.pg_get_expr(c.relpartbound, 0) FROM '^FOR VALUES (.*)') AS key_range,
       coalesce(i.rows, r.rows, nullif(c.reltuples, '-1')::bigint) AS rows,
       CASE c.relkind WHEN 'f' THEN r.bytes ELSE pg_catalog.pg_total_relation_size(c.oid) END AS bytes,
       coalesce(i.progress, r.progress) AS index_progress
FROM pg_catalog.pg_class c
JOIN tables t ON t.oid = coalesce(pg_catalog.pg_partition_root(c.oid)::oid, c.oid)
LEFT JOIN indexes i ON i.segment = c.oid
LEFT JOIN pg_catalog.pg_foreign_table f ON f.ftrelid = c.oid
LEFT JOIN pg_catalog.pg_foreign_server s ON s.oid = f.ftserver
LEFT JOIN vdb_remote_statistics(ARRAY(
    SELECT ftrelid FROM pg_catalog.pg_foreign_table
    WHERE pg_catalog.pg_partition_root(ftrelid)::oid IN (TABLE tables))) r ON r.segment = c.oid
WHERE c.relkind IN ('r', 'f', 'm') AND vdb_may_see(c.oid::regclass);

GRANT SELECT ON vdb_segments TO PUBLIC;

-- A restore inserts into vdb_collections directly. No row expires until its session ends.
CREATE FUNCTION vdb_note_restored_ttl() RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;
REVOKE ALL ON FUNCTION vdb_note_restored_ttl() FROM PUBLIC;
CREATE TRIGGER vdb_note_restored_ttl AFTER INSERT ON vdb_collections
    FOR EACH ROW WHEN (NEW.ttl IS NOT NULL) EXECUTE FUNCTION vdb_note_restored_ttl();

-- The table is unlogged so that no publication includes it. A standby cannot read such a table, so
-- the view reads it through a function.
CREATE UNLOGGED TABLE vdb_collection_failures (
    segment oid NOT NULL,
    operation text NOT NULL,
    error text NOT NULL,
    sqlstate text NOT NULL,
    hint text,
    since timestamptz NOT NULL
);
CREATE FUNCTION vdb_collection_failure_report() RETURNS SETOF vdb_collection_failures
    AS 'MODULE_PATHNAME' LANGUAGE C ROWS 5;
CREATE VIEW vdb_collection_errors AS
SELECT pg_catalog.pg_partition_root(segment::regclass) AS table_name,
       segment::regclass AS partition_name, operation, error, sqlstate, hint, since
FROM vdb_collection_failure_report();
GRANT SELECT ON vdb_collection_errors TO PUBLIC;
