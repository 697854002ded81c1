
-- Nodes.

CREATE FUNCTION vdb_move_segment(segment regclass, server name) RETURNS void
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_leftovers(server name) RETURNS SETOF text
    AS 'MODULE_PATHNAME', 'vdb_leftover_tables' LANGUAGE C STRICT;
CREATE FUNCTION vdb_clean_node(server name) RETURNS integer AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_freeze_copy(regclass) RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_node_health(server name, OUT latency_ms float8, OUT error text)
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
CREATE FUNCTION vdb_adopt_node(server name, previous_owner text DEFAULT NULL) RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE C;
CREATE FUNCTION vdb_check_segment_write() RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;

-- The tables of expired segments that are still to be dropped on their nodes.
CREATE TABLE vdb_expired_segments (
    server_id oid NOT NULL,
    role_id oid NOT NULL,
    table_name text NOT NULL
);
ALTER TABLE vdb_expired_segments REPLICA IDENTITY FULL;
GRANT SELECT ON vdb_expired_segments TO PUBLIC;

CREATE VIEW vdb_nodes AS
WITH nodes AS MATERIALIZED (
    SELECT srvname AS node,
           ARRAY(SELECT ftrelid::regclass FROM pg_catalog.pg_foreign_table
                 WHERE ftserver = s.oid AND pg_catalog.pg_partition_root(ftrelid) IS NOT NULL
                   AND vdb_may_see(ftrelid::regclass) ORDER BY 1) AS segments
    FROM pg_catalog.pg_foreign_server s
    JOIN pg_catalog.pg_foreign_data_wrapper w ON w.oid = srvfdw
    JOIN pg_catalog.pg_proc p ON p.oid = fdwhandler::oid AND proname = 'postgres_fdw_handler'
    WHERE pg_catalog.has_server_privilege(s.oid, 'USAGE')
)
SELECT node, error IS NULL AS healthy, latency_ms, segments, error FROM nodes, vdb_node_health(node);

GRANT SELECT ON vdb_nodes TO PUBLIC;

CREATE FUNCTION vdb_follow_ddl() RETURNS event_trigger AS 'MODULE_PATHNAME' LANGUAGE C;
CREATE EVENT TRIGGER vdb_after_ddl ON ddl_command_end
    WHEN TAG IN ('ALTER DOMAIN', 'ALTER FOREIGN TABLE', 'ALTER TABLE', 'ALTER TYPE',
                 'CREATE FOREIGN TABLE', 'CREATE INDEX')
    EXECUTE FUNCTION vdb_follow_ddl();
ALTER EVENT TRIGGER vdb_after_ddl ENABLE ALWAYS;
