
-- Collections.

CREATE OR REPLACE FUNCTION vdb_create_collection(regclass, segment_rows bigint DEFAULT '-9223372036854775808',
    ttl interval DEFAULT '-178000000 years') RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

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
